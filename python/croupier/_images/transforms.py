"""Recognising torchvision's own transforms, and reading their settings."""

import sys
from collections.abc import Hashable
from enum import Enum
from functools import lru_cache
from itertools import chain, product, starmap
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._images import geometry
from croupier._torch.unpatched import is_from


class _Row(NamedTuple):
    # All the attributes of the class. A version may lack some.
    attributes: str = ""
    # Set if it moves pixels. Any other changes each byte by itself.
    move: geometry.StepMaker | None = None
    resizes: bool = False
    may_pad: bool = False


_RESAMPLING = " interpolation antialias"
_PADDING = " padding fill _fill padding_mode"
# The classes that have a kernel.
_TABLE = {
    **dict.fromkeys(("ToTensor", "PILToTensor", "ToImage", "ToPureTensor"), _Row()),
    "ToPILImage": _Row("mode"),
    "ToDtype": _Row("dtype scale"),
    "ConvertImageDtype": _Row("dtype"),
    "Normalize": _Row("mean std inplace"),
    "Resize": _Row("size max_size" + _RESAMPLING, geometry.resize, resizes=True),
    "RandomResizedCrop": _Row(
        "size scale ratio _log_ratio" + _RESAMPLING, geometry.random_resized_crop, resizes=True
    ),
    "CenterCrop": _Row("size", geometry.center_crop, may_pad=True),
    "RandomCrop": _Row("size pad_if_needed" + _PADDING, geometry.random_crop, may_pad=True),
    "Pad": _Row(_PADDING, geometry.pad, may_pad=True),
    "RandomHorizontalFlip": _Row("p", geometry.horizontal_flip),
    "RandomVerticalFlip": _Row("p", geometry.vertical_flip),
    "Compose": _Row("transforms"),
}
_DRAWING = """
    AugMix AutoAugment ColorJitter ElasticTransform GaussianBlur JPEG RandAugment
    RandomAdjustSharpness RandomAffine RandomApply RandomAutocontrast RandomChannelPermutation
    RandomChoice RandomCrop RandomEqualize RandomErasing RandomGrayscale RandomHorizontalFlip
    RandomInvert RandomIoUCrop RandomOrder RandomPerspective RandomPhotometricDistort
    RandomPosterize RandomResize RandomResizedCrop RandomRotation RandomShortestSize RandomSolarize
    RandomVerticalFlip RandomZoomOut ScaleJitter TrivialAugmentWide
"""
# Those that draw one augmentation for each call, with a kernel or without.
DRAWING = frozenset(_DRAWING.split())
_ATTRIBUTES = {name: row.attributes.split() for name, row in _TABLE.items()}

# What any module has. Hooks show as a difference from this.
_OF_A_NEW_MODULE = vars(torch.nn.Module())
# What those classes call. If one is patched, they are the user's own code.
_METHODS = ("__call__", "forward", "get_params", "make_params", "transform")
_FUNCTIONS = (
    *("to_tensor", "pil_to_tensor", "to_image", "to_pil_image", "to_dtype", "normalize"),
    *("convert_image_dtype", "resize", "resized_crop", "center_crop", "crop", "pad"),
    *("hflip", "vflip", "horizontal_flip", "vertical_flip"),
)
_MODULES = ("torchvision.transforms.functional", "torchvision.transforms.v2.functional")


class Description(NamedTuple):
    """Equal for two transforms that do the same."""

    name: str
    is_v2: bool
    settings: tuple[Hashable, ...]
    move: geometry.StepMaker | None
    resizes: bool
    may_pad: bool

    @property
    def draws(self) -> bool:
        return self.name in DRAWING


def is_of_torchvision(value: object) -> bool:
    return str(type(value).__module__).startswith("torchvision.transforms.")


def steps_of(transform: Any) -> list[Any]:
    """The transforms that run, in order, with each `Compose` opened."""
    is_compose = type(transform).__name__ == "Compose" and _is_as_shipped(transform)
    if not is_compose or type(transform.transforms) not in (list, tuple):
        return [transform]
    return [step for each in transform.transforms for step in steps_of(each)]


def describe(steps: list[Any]) -> tuple[Description | None, ...]:
    """None stands for the user's own code."""
    if not _are_as_shipped(*_functions()):
        return (None,) * len(steps)
    return tuple(map(_describe, steps))


def _functions() -> list[Any]:
    modules = filter(None, map(sys.modules.get, _MODULES))
    return [*chain.from_iterable(map(vars(each).get, _FUNCTIONS) for each in modules)]


class TransformWatch:
    """Tells whether `steps_of` and `describe` would give the same, in a tenth of their time."""

    def __init__(self, transform: Any) -> None:
        self._transform, self._parts = transform, _known_parts(transform)
        classes = dict.fromkeys(map(type, self._parts))
        self._methods = [(cls, name, None) for cls, name in product(classes, _METHODS)]
        self._arrays: list[Any] = []
        self._attributes = [self._copied(vars(each)) for each in self._parts]
        self._others = self._read_others()

    def _copied(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._copied(each) for name, each in value.items()}
        if type(value) in (list, tuple, set):
            return type(value)(map(self._copied, value))
        self._arrays += [value] if isinstance(value, torch.Tensor | np.ndarray) else []
        return value

    def _read_others(self) -> list[Any]:
        code = [*map(type, self._parts), *starmap(getattr, self._methods), *_functions()]
        return [*code, torch.get_default_dtype(), *(each.tolist() for each in self._arrays)]

    def is_unchanged(self, transform: Any) -> bool:
        try:
            is_same = transform is self._transform and self._read_others() == self._others
            return is_same and list(map(vars, self._parts)) == self._attributes
        except (RuntimeError, ValueError):  # An array has taken a setting's place.
            return False


def _known_parts(transform: Any) -> list[Any]:
    if type(transform).__name__ not in _TABLE or not is_of_torchvision(transform):
        return []
    inner = vars(transform).get("transforms")
    inner = inner if isinstance(inner, list | tuple) else ()
    return [transform, *chain.from_iterable(map(_known_parts, inner))]


def _describe(step: Any) -> Description | None:
    cls = type(step)
    if cls.__name__ == "Compose" or not _is_as_shipped(step):
        return None
    settings = tuple(_frozen(vars(step).get(name)) for name in _ATTRIBUTES[cls.__name__])
    return Description(cls.__name__, ".v2." in cls.__module__, settings, *_TABLE[cls.__name__][1:])


def _is_as_shipped(step: Any) -> bool:
    cls = type(step)
    if cls.__name__ not in _ATTRIBUTES or not is_of_torchvision(step):
        return False
    return not unknown_attribute(step) and _are_as_shipped(
        *(getattr(cls, name, None) for name in _METHODS)
    )


def unknown_attribute(step: Any) -> str | None:
    """One that a transform of a known class has besides its known settings, such as a hook."""
    if (known := _ATTRIBUTES.get(type(step).__name__)) is not None and is_of_torchvision(step):
        for name, value in vars(step).items():
            is_usual = name in _OF_A_NEW_MODULE and value == _OF_A_NEW_MODULE[name]
            if not (is_usual or name in known or name == "training"):
                return str(name)
    return None


def _are_as_shipped(*functions: Any) -> bool:
    try:
        return _all_from_libraries(functions)
    except TypeError:  # A replacement need not be hashable.
        return False


@lru_cache
def _all_from_libraries(functions: tuple[Any, ...]) -> bool:
    return all(each is None or is_from(each, "torchvision", "torch.nn") for each in functions)


def _frozen(value: Any) -> Hashable:
    cls: Any = type(value)
    if cls in (tuple, list, torch.Size):
        return cls, *map(_frozen, value)
    if isinstance(value, dict):
        return cls, *value, *map(_frozen, value.values())
    if isinstance(value, torch.Tensor | np.ndarray):
        return cls, value.dtype, _frozen(value.tolist())
    is_constant = isinstance(value, int | float | str | Enum | torch.dtype | np.generic | None)
    # Anything else could change unseen, so it equals nothing.
    return (cls, value) if is_constant else object()
