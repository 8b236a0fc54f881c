"""Operations that only move elements about: subscripts, reshapes, permutations and joins.

Running one on numbered elements shows where each goes, so one rule serves them all.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from croupier._graph.examples import device_of, dtype_of, shape_of
from croupier._graph.layouts import View
from croupier._graph.nodes import Register
from croupier._graph.ops import ragged
from croupier._graph.ops.rows import lazy_rows
from croupier._graph.symbols import Array, UnprovenError
from croupier._graph.trace import Trace

Numbers = NDArray[np.int64]

# Picking more takes longer than the library's own function does for one sample.
_MOST_SINGLE_ELEMENTS = 1024


def numbered(example: Any, first: int = 0, shape: tuple[int, ...] | None = None) -> Any:
    """An object of the example's type whose elements count up from `first`."""
    shape = shape_of(example) if shape is None else shape
    numbers = np.arange(first, first + math.prod(shape)).reshape(shape)
    if isinstance(example, torch.Tensor):
        return torch.from_numpy(numbers)
    if isinstance(example, np.ndarray):
        return numbers
    return numbers[()] if isinstance(example, np.generic) else numbers.tolist()


def as_numbers(result: Any) -> Numbers:
    return result.contiguous().numpy() if isinstance(result, torch.Tensor) else np.asarray(result)


def rearranged(trace: Trace, array: Array, move: Callable[[Any], Any]) -> Array:
    array = ragged.fixed(trace, array)
    example = move(array.example)
    if dtype_of(example) != dtype_of(array.example):
        raise UnprovenError("it reads an array's bytes as another dtype")
    numbers = as_numbers(move(numbered(array.example)))
    if (rows := array.rows) and (view := rows.layout.view.select(numbers)):
        is_whole = rows.layout.is_whole and view == rows.layout.view
        rows = rows._replace(layout=rows.layout._replace(view=view, is_whole=is_whole))
        return lazy_rows(trace, rows, lambda: example, array.memory)
    register = select(trace, array.register, shape_of(array.example), numbers, example)
    return Array.of(example, register, memory=array.memory)


def rearranged_rows(trace: Trace, array: Array, move: Callable[[Any], Any]) -> Array:
    """`rearranged` for a ragged array. The move does the same to each row, however many."""
    example, row_shape = move(array.example), shape_of(array.example)[1:]
    numbers = as_numbers(move(numbered(array.example, shape=(2, *row_shape))))[0]
    register = select(trace, array.register, row_shape, np.asarray(numbers), example)
    return array.like(example, register, memory=array.memory)


def keeps_first_axis(array: Array, reshape: Callable[[Any], Any]) -> bool:
    """Whether it keeps any length. One that keeps two different lengths has -1 there."""
    shapes = [(length, *shape_of(array.example)[1:]) for length in (2, 3)]
    try:
        return all(reshape(numbered(array.example, 0, s)).shape[:1] == s[:1] for s in shapes)
    except (RuntimeError, ValueError):
        return False


def select(
    trace: Trace, register: Register, shape: tuple[int, ...], numbers: Numbers, example: Any
) -> Register:
    """For each sample of `shape`, the elements that have these numbers."""
    if (size := math.prod(shape)) == 0 or numbers.size == 0:
        raise UnprovenError("an array is empty")
    if np.array_equal(numbers.ravel(), np.arange(size)):
        return reshaped(trace, register, shape, numbers.shape)
    if view := View(0, (size,), (1,)).select(numbers):
        return trace.step(copy_view, register, size, view)
    if numbers.size > _MOST_SINGLE_ELEMENTS and device_of(example).type == "cpu":
        raise UnprovenError("it moves too many elements one by one")
    order = torch.from_numpy(numbers.flatten()).to(device_of(example))
    return trace.step(copy_elements, register, order, numbers.shape)


def reshaped(
    trace: Trace, register: Register, old: tuple[int, ...], new: tuple[int, ...]
) -> Register:
    if old == new:
        return register
    return trace.step(torch.Tensor.reshape, register, -1, *new, is_view=True)


def copy_view(batch: torch.Tensor, size: int, view: View) -> torch.Tensor:
    batch = batch.contiguous()
    shape, strides = (batch.shape[0], *view.shape), (size, *view.strides)
    selected = batch.as_strided(shape, strides, batch.storage_offset() + view.offset)
    return selected.clone(memory_format=torch.contiguous_format)


def copy_elements(batch: torch.Tensor, order: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    return batch.reshape(batch.shape[0], -1).index_select(1, order).view(-1, *shape)


def side_by_side(*batches: torch.Tensor) -> torch.Tensor:
    return torch.cat([batch.reshape(batch.shape[0], -1) for batch in batches], dim=1)
