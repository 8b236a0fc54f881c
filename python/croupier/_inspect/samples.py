"""New contents in a container of the user's own type, by the rules of torch's collate."""

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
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
    """Those in its `__dict__` and those in its slots."""
    state: Any = object.__getstate__(value)
    parts = state if isinstance(state, tuple) else [state]
    return {name: part for each in parts if each for name, part in each.items()}


def mapping_like(model: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """A copy keeps what a constructor cannot, such as a `defaultdict`'s factory."""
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


def map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    """The same mappings and sequences, with `function` of everything else in them."""
    if isinstance(nested, Mapping):
        return mapping_like(
            nested, {key: map_leaves(function, part) for key, part in nested.items()}
        )
    if isinstance(nested, Sequence) and not isinstance(nested, str | bytes):
        return sequence_like(nested, [map_leaves(function, part) for part in nested])
    return function(nested)


def is_plain_data(sample: Any) -> bool:
    """Whether collating it runs none of the user's code."""
    if type(sample) in (list, tuple, dict) or is_namedtuple(sample):
        return all(map(is_plain_data, sample.values() if type(sample) is dict else sample))
    return type(sample) in _PLAIN_LEAVES or isinstance(sample, np.number)
