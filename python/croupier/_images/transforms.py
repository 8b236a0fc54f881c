"""Recognising the transforms of torchvision and timm, and reading their settings."""

import sys
from collections.abc import Hashable, Iterator
from enum import Enum
from functools import lru_cache
from itertools import chain, product, starmap
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._images import table
from croupier._images.table import Row
from croupier._inspect.samples import is_builtin_container, leaves_of
from croupier._torch.unpatched import is_from

_TIMM = tuple(f"timm.data.{name}" for name in ("transforms", "auto_augment", "random_erasing"))
# What any module has. Hooks show as a difference from this.
_OF_A_NEW_MODULE = vars(torch.nn.Module())


class Description(NamedTuple):
    """A transform's class and settings. It is equal for two transforms that do the same."""

    cls: type
    settings: tuple[Hashable, ...]
    row: Row
    suits_masks: bool


def is_library_transform(value: object) -> bool:
    if type(value) is torch.nn.Sequential:
        return len(value) > 0 and all(map(is_library_transform, value))
    module = str(type(value).__module__)
    return module.startswith("torchvision.transforms.") or module in _TIMM


def row_of(step: object) -> Row | None:
    cls = type(step)
    if cls in table.OF_TORCH:
        return table.OF_TORCH[cls]
    if cls.__module__ in _TIMM:
        return table.OF_TIMM.get(cls.__name__) or table.PARTS.get(cls.__name__)
    return table.OF_TORCHVISION.get(cls.__name__) if is_library_transform(step) else None


def draws(step: object) -> bool:
    if type(step).__module__ in _TIMM:
        return (row := row_of(step)) is None or row.make is not None
    return type(step).__name__ in table.DRAWING


def steps_of(transform: Any) -> list[Any]:
    """The transforms that run, in order, with each `Compose` opened."""
    if type(transform) is torch.nn.Sequential and _is_as_shipped(transform):
        return [step for each in transform for step in steps_of(each)]
    is_compose = type(transform).__name__ == "Compose" and _is_as_shipped(transform)
    if not is_compose or type(transform.transforms) not in (list, tuple):
        return [transform]
    return [step for each in transform.transforms for step in steps_of(each)]


def is_lambda(step: Any) -> bool:
    """Whether it is v1's `Lambda`, which only calls its function. v2's first looks at types."""
    cls = type(step)
    is_named = (cls.__module__, cls.__name__) == ("torchvision.transforms.transforms", "Lambda")
    return is_named and _is_of_library(cls.__call__)


def describe(steps: list[Any]) -> tuple[Description | None, ...]:
    """A description of each step, or None for one that is the user's own code."""
    if not _are_as_shipped(*_functions()):
        return (None,) * len(steps)
    return tuple(map(_describe, steps))


def _functions() -> list[Any]:
    modules = ((sys.modules.get(module), names) for module, names in table.FUNCTIONS.items())
    return [*chain.from_iterable(map(vars(each).get, names) for each, names in modules if each)]


class TransformWatch:
    """Tells whether `steps_of` and `describe` would give the same, in a tenth of their time."""

    def __init__(self, transform: Any) -> None:
        self._transform, self._parts = transform, list(_known_parts(transform))
        classes = dict.fromkeys(map(type, self._parts))
        self._methods = [(cls, name, None) for cls, name in product(classes, table.METHODS)]
        self._arrays: list[Any] = []
        # A policy of v2 has its operations in its class.
        spaces = (getattr(cls, "_AUGMENTATION_SPACE", None) for cls in classes)
        self._spaces = list(filter(None, spaces))
        self._attributes = self._copied(self._namespaces())
        self._others = self._read_others()

    def _namespaces(self) -> list[Any]:
        return [*map(vars, self._parts), *self._spaces]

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
            return is_same and self._namespaces() == self._attributes
        except (RuntimeError, ValueError):  # An array has taken a setting's place.
            return False


def _known_parts(transform: Any) -> Iterator[Any]:
    if row_of(transform) is not None:
        yield transform
        for inner in leaves_of(vars(transform), is_builtin_container):
            yield from _known_parts(inner)


def _describe(step: Any) -> Description | None:
    if (row := row_of(step)) is None or not _is_as_shipped(step):
        return None
    try:
        settings = tuple(_frozen(getattr(step, name, None)) for name in row.attributes.split())
    except _UnknownSettingError:
        return None
    rows = filter(None, map(row_of, _known_parts(step)))
    return Description(type(step), settings, row, all(each.suits_masks for each in rows))


def _is_as_shipped(step: Any) -> bool:
    methods = (getattr(type(step), name, None) for name in table.METHODS)
    return row_of(step) is not None and not unknown_attribute(step) and _are_as_shipped(*methods)


def unknown_attribute(step: Any) -> str | None:
    """The name of an attribute that its class's row does not list, such as a hook."""
    if (row := row_of(step)) is None:
        return None
    known, new = [*row.attributes.split(), "training"], _OF_A_NEW_MODULE
    for name, value in vars(step).items():
        if not (name in known or (name in new and value == new[name])):
            return str(name)
    return None


def _are_as_shipped(*functions: Any) -> bool:
    try:
        return _all_from_libraries(functions)
    except TypeError:  # A replacement need not be hashable.
        return False


@lru_cache
def _all_from_libraries(functions: tuple[Any, ...]) -> bool:
    return all(each is None or _is_of_library(each) for each in functions)


def _is_of_library(function: object) -> bool:
    return is_from(function, "torchvision", "torch.nn", "timm")


class _UnknownSettingError(Exception):
    """It is code of the user's, or could change unseen."""


def _frozen(value: Any) -> Hashable:
    cls: Any = type(value)
    if isinstance(value, int | float | str | Enum | torch.dtype | torch.device | np.generic | None):
        return cls, value
    if cls in (tuple, list, torch.Size):
        return cls, *map(_frozen, value)
    if isinstance(value, dict):
        return cls, *value, *map(_frozen, value.values())
    if isinstance(value, torch.Tensor | np.ndarray):
        return cls, value.dtype, _frozen(value.tolist())
    if _is_of_library(value):
        return value  # type: ignore[no-any-return]
    if (inner := _describe(value)) is None:
        raise _UnknownSettingError
    return inner
