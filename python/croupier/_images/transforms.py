"""Recognising torchvision's own transforms, and reading their settings."""

import sys
from collections.abc import Hashable
from enum import Enum
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch

# For each known class, all its attributes. A version may lack some.
_ON_VALUES = {
    "ToTensor": (),
    "PILToTensor": (),
    "ToImage": (),
    "ToPureTensor": (),
    "ToPILImage": ("mode",),
    "ToDtype": ("dtype", "scale"),
    "ConvertImageDtype": ("dtype",),
    "Normalize": ("mean", "std", "inplace"),
}
_ON_PLACES = {
    "Resize": ("size", "max_size", "interpolation", "antialias"),
    "RandomResizedCrop": ("size", "scale", "ratio", "_log_ratio", "interpolation", "antialias"),
    "CenterCrop": ("size",),
    "RandomCrop": ("size", "padding", "pad_if_needed", "fill", "_fill", "padding_mode"),
    "Pad": ("padding", "fill", "_fill", "padding_mode"),
    "RandomHorizontalFlip": ("p",),
    "RandomVerticalFlip": ("p",),
}
_ATTRIBUTES = _ON_VALUES | _ON_PLACES | {"Compose": ("transforms",)}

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

    @property
    def moves_pixels(self) -> bool:
        return self.name in _ON_PLACES

    @property
    def resizes(self) -> bool:
        return self.name in ("Resize", "RandomResizedCrop")

    @property
    def may_pad(self) -> bool:
        return self.name in ("Pad", "RandomCrop", "CenterCrop")

    @property
    def draws(self) -> bool:
        return self.name.startswith("Random")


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
    functions = (vars(sys.modules[name]) for name in _MODULES if name in sys.modules)
    if not _are_as_shipped(*(each for names in functions for each in map(names.get, _FUNCTIONS))):
        return (None,) * len(steps)
    return tuple(map(_describe, steps))


def _describe(step: Any) -> Description | None:
    cls = type(step)
    if cls.__name__ == "Compose" or not _is_as_shipped(step):
        return None
    settings = tuple(_frozen(vars(step).get(name)) for name in _ATTRIBUTES[cls.__name__])
    return Description(cls.__name__, ".v2." in cls.__module__, settings)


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
    modules = (
        each.__globals__.get("__name__", "") if type(each) is FunctionType else ""
        for each in functions
        if each is not None
    )
    return all(name.startswith(("torchvision.", "torch.nn.")) for name in modules)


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
