"""Columns whose rows lie end to end in buffers: those of an `ArrayDataset`, and Arrow's."""

from typing import Any

import numpy as np
import torch

from croupier._core import PackedRows
from croupier._graph.examples import dtype_of
from croupier._graph.nodes import GuardFailedError, Register
from croupier._graph.probes import Guard
from croupier._graph.symbols import Array, Item, Memory, Positions, Shared, UnprovenError
from croupier._graph.trace import Trace
from croupier._inspect.arrays import is_raw_cpu_tensor
from croupier._torch.memory import on_heap
from croupier.dataset._packed import ImageArray, RaggedArray, StringArray

PACKED_TYPES = (RaggedArray, StringArray, ImageArray)


def row_of(trace: Trace, column: Shared, rows: Register) -> Array | Item:
    namespace = trace.ask(Guard.NONE, vars, column)
    values, offsets = trace.item(namespace, "values"), trace.item(namespace, "offsets")
    if not trace.ask(Guard.NONE, _is_plain_memory, values):
        raise UnprovenError(f"the rows of {column.name} are empty, or not plain CPU memory")
    reader = trace.step(_open, values, offsets, is_setup=True)
    if type(column.value) is StringArray:
        return strings(trace, reader, rows)
    if not (lengths := trace.ask(Guard.NONE, _some_lengths, offsets)):
        raise UnprovenError(f"{column.name} has only empty rows")
    model = values.value
    shape = (lengths[0], *model.shape[1:])
    ones = model.new_ones(shape) if isinstance(model, torch.Tensor) else np.ones(shape, model.dtype)
    array = ragged_rows(trace, reader, rows, ones, varies=len(lengths) > 1)
    return as_lists(trace, array) if trace.item(namespace, "has_lists") else array


def strings(trace: Trace, reader: Register, rows: Register) -> Item:
    return Item.of([""], trace.step(PackedRows.strings, reader, rows))


def ragged_rows(
    trace: Trace, reader: Register, rows: Register, example: Any, *, varies: bool
) -> Array:
    both = trace.step(join, reader, rows, dtype_of(example), tuple(example.shape[1:]))
    values, lengths = (trace.step(tuple.__getitem__, both, part) for part in range(2))
    return Array.of(example, values, memory=Memory(is_fresh=False), lengths=lengths, varies=varies)


def as_lists(trace: Trace, array: Array) -> Array:
    lengths = trace.step(without_empty_rows, array.lengths)
    return array.retyped(array.example.tolist(), lengths=lengths, memory=Memory(is_fresh=True))


def without_empty_rows(lengths: Positions) -> Positions:
    """Refuses a batch with an empty list, which has no dtype of its own."""
    if not lengths.all():
        raise GuardFailedError
    return lengths


def join(
    reader: PackedRows, rows: Positions, dtype: torch.dtype, shape: tuple[int, ...]
) -> tuple[torch.Tensor, Positions]:
    return reader.join(rows, lambda total: on_heap((total, *shape), dtype))


def distinct_lengths(lengths: Any) -> tuple[int, ...]:
    """Up to two different lengths, neither of them 0."""
    return tuple(np.unique(lengths[lengths > 0])[:2].tolist())


def _some_lengths(offsets: Positions) -> tuple[int, ...]:
    return distinct_lengths(np.diff(offsets[:65]))


def _is_plain_memory(values: Any) -> bool:
    if 0 in values.shape[1:]:
        return False
    if isinstance(values, torch.Tensor):
        return is_raw_cpu_tensor(values) and values.is_contiguous()
    return bool(values.flags.c_contiguous)


def _open(values: Any, offsets: Positions) -> PackedRows:
    flat = values.reshape(-1)
    data = flat.view(torch.uint8).numpy() if isinstance(flat, torch.Tensor) else flat.view(np.uint8)
    return PackedRows([(offsets, data)], [len(offsets) - 1], values[:1].nbytes)
