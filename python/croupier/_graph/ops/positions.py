"""Integers that each sample uses as a subscript."""

from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._graph.nodes import GuardFailedError, Register
from croupier._graph.ops import items
from croupier._graph.ops.casts import cast
from croupier._graph.symbols import Affine, Array, Item, Positions, UnprovenError
from croupier._graph.trace import Trace


class Span(NamedTuple):
    """One row, or with `window` that many, from `start` on."""

    start: Array
    window: int | None = None


def is_integer(example: Any) -> bool:
    """Whether it indexes by position. A bool and a uint8 tensor are masks."""
    if type(example) is torch.Tensor:
        is_scalar = example.ndim == 0 and example.is_cpu
        return is_scalar and example.dtype in (torch.int64, torch.int32)
    return type(example) is int or isinstance(example, np.integer)


def integer(trace: Trace, value: Any) -> Array:
    array = items.as_array(trace, value) if type(value) is Item else value
    if array is not trace.index and not (type(array) is Array and is_integer(array.example)):
        raise UnprovenError("a subscript is not a single integer")
    return array


def affine_of(array: Array) -> Affine:
    return array.affine or Affine(array.register)


def span_of(trace: Trace, key: Any) -> Span | None:
    """None for a slice whose length is not the same for every sample."""
    if type(key) is not slice:
        return Span(integer(trace, key))
    if not all(type(bound) in (Array, Item) for bound in (key.start, key.stop)):
        return None
    start, stop = integer(trace, key.start), integer(trace, key.stop)
    first, last = affine_of(start), affine_of(stop)
    if first[:2] != last[:2] or last.offset <= first.offset:
        return None
    return Span(start, last.offset - first.offset)


def key_in_span(trace: Trace, key: Any) -> int | slice:
    """The constant that does to the rows of `span_of(key)` what `key` does to the whole array."""
    if type(key) is not slice:
        return 0
    if (step := trace.constant(key.step)) is not None and step < 1:
        raise UnprovenError("a window runs backwards")
    return slice(None, None, step)


def positions(trace: Trace, array: Array) -> Register:
    """The integers of the batch, as an int64 array."""
    if array is trace.index:
        return trace.indices()
    return trace.step(torch.Tensor.numpy, cast(trace, array, np.int64(1), is_number=True))


def base_positions(trace: Trace, affine: Affine) -> Register:
    return trace.indices() if affine.base is None else trace.step(_as_positions, affine.base)


def _as_positions(batch: torch.Tensor) -> Positions:
    return batch.numpy().astype(np.int64, casting="safe", copy=False)


def rows_of_windows(starts: Positions, window: int, length: int) -> Positions:
    """One row of positions for each window. A slice that reaches past an end would be shorter."""
    if starts.min() < 0 or starts.max() > length - window:
        raise GuardFailedError
    return starts[:, None] + np.arange(window)
