"""The walk over a sample's containers, and new ones of the same types, by torch's rules."""

import copy
from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    MutableSequence,
    Sequence,
)
from typing import Any

import numpy as np
import torch

_PLAIN_LEAVES = (
    int,
    float,
    bool,
    str,
    bytes,
    torch.Tensor,
    np.ndarray,
    np.memmap,
    np.str_,
    np.bool_,
)


def is_namedtuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def attributes_of(value: object) -> dict[str, Any]:
    """Its attributes, from its `__dict__` and from its slots."""
    state: Any = object.__getstate__(value)
    parts = state if isinstance(state, tuple) else [state]
    return {name: part for each in parts if each for name, part in each.items()}


def mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """`items` in the type of `model`. Copying keeps what a constructor loses, such as a factory."""
    cls: Any = type(model)
    if cls is dict:
        return items
    try:
        if not isinstance(model, MutableMapping):
            return cls(items)
        twin = copy.copy(model)
        twin.update(items)
    except TypeError:
        return items
    return twin


def sequence_like(model: Sequence[Any], items: list[Any]) -> Any:
    cls: Any = type(model)
    if cls is list:
        return items
    if is_namedtuple(model):
        return cls(*items)
    try:
        if not isinstance(model, MutableSequence):
            return cls(items)
        twin = copy.copy(model)
        for position, item in enumerate(items):
            twin[position] = item
    except TypeError:
        return items
    return twin


def collated_sequence(model: Sequence[Any], items: list[Any]) -> Any:
    """Like `sequence_like`, but a tuple without named fields gives a list."""
    is_plain_tuple = isinstance(model, tuple) and not is_namedtuple(model)
    return items if is_plain_tuple else sequence_like(model, items)


def is_container(value: object) -> bool:
    return isinstance(value, Mapping | Sequence) and not isinstance(value, str | bytes)


def is_builtin_container(value: object) -> bool:
    return type(value) in (list, tuple, dict)


def parts_of(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, Mapping) else container


def named_parts(container: Any) -> Iterable[tuple[Hashable, Any]]:
    """Each part with its key, its field's name or its position."""
    if isinstance(container, Mapping):
        return container.items()
    return zip(getattr(container, "_fields", range(len(container))), container, strict=True)


def leaves_of(nested: Any, opens: Callable[[Any], bool] = is_container) -> Iterator[Any]:
    """All that is in the containers which `opens` accepts, at any depth."""
    if opens(nested):
        for part in parts_of(nested):
            yield from leaves_of(part, opens)
    else:
        yield nested


def map_leaves(
    function: Callable[[Any], Any], nested: Any, opens: Callable[[Any], bool] = is_container
) -> Any:
    """The same containers, with `function` of each of those leaves."""
    if not opens(nested):
        return function(nested)
    parts = [map_leaves(function, part, opens) for part in parts_of(nested)]
    if isinstance(nested, Mapping):
        return mapping_like(nested, dict(zip(nested, parts, strict=True)))
    return sequence_like(nested, parts)


def is_plain_data(sample: Any) -> bool:
    """Whether collating it runs none of the user's code."""
    leaves = leaves_of(sample, lambda each: is_builtin_container(each) or is_namedtuple(each))
    return all(type(each) in _PLAIN_LEAVES or isinstance(each, np.number) for each in leaves)
