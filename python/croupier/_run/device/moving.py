"""Finding the tensors of a batch, in whatever holds them."""

import copy
import dataclasses
from array import array
from collections import UserString
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from croupier._inspect.samples import (
    attributes_of,
    is_container,
    mapping_like,
    parts_of,
    sequence_like,
)

_ATOMS = (str, bytes, bytearray, memoryview, array, UserString, range, int, float, type, type(None))


def move(value: Any, transfer: Callable[[Any], Any]) -> Any:
    """`value`, with `transfer` applied to each tensor and to each object that has a `to` method."""
    if isinstance(value, torch.Tensor):
        return transfer(value)
    if type(value) is list:
        return [move(part, transfer) for part in value]
    if isinstance(value, _ATOMS):
        return value
    # Its own `to` goes first: a `TensorDict` notes its device, and a `PackedSequence` keeps its
    # batch sizes on the CPU.
    if _has_to(value):
        moved = transfer(value)
        return value if moved is None else moved  # Some move themselves in place.
    if isinstance(value, Mapping):
        twin = mapping_like(value, {key: move(part, transfer) for key, part in value.items()})
    elif isinstance(value, Sequence):
        twin = sequence_like(value, [move(part, transfer) for part in value])
    else:
        twin = value
    if type(twin) in (dict, list, tuple):
        return twin
    held = {name: part for name, part in attributes_of(twin).items() if _holds_tensors(part)}
    if held and twin is value:
        twin = copy.copy(value)
    for name, part in held.items():
        object.__setattr__(twin, name, move(part, transfer))
    return twin


def _has_to(value: object) -> bool:
    return callable(getattr(type(value), "to", None))


def _holds_tensors(value: Any) -> bool:
    """Looks only into containers and dataclasses. Another object could be the model."""
    if isinstance(value, torch.Tensor):
        return True
    if isinstance(value, _ATOMS):
        return False
    if dataclasses.is_dataclass(value):
        value = attributes_of(value)
    return is_container(value) and any(map(_holds_tensors, parts_of(value)))
