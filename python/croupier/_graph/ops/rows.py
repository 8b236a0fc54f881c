"""Reading the rows of the dataset's arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from croupier._graph.examples import dtype_of, example_for, shape_of
from croupier._graph.layouts import RowLayout, View
from croupier._graph.lower.builder import BatchLayout, PlanBuilder
from croupier._graph.lower.columns import column_of
from croupier._graph.nodes import GuardFailedError, Register
from croupier._graph.ops.positions import Span, base_positions, positions, rows_of_windows
from croupier._graph.symbols import (
    Array,
    Memory,
    Positions,
    RowLookup,
    Rows,
    Shared,
    UnprovenError,
)
from croupier._graph.trace import Input, Trace


def rows_at(
    trace: Trace, source: Shared, axis: int, span: Span, *, keeps_axis: bool = False
) -> Array:
    """Each sample's row or window along `axis`. With `keeps_axis`, a row is a window of one."""
    column_of(source.value, source.name)
    if axis > 0:
        trace.shape(source)
    _, shape, strides = View.of(source.value)
    view = View(0, shape[1:], strides[1:])
    if keeps_axis:
        view = View(0, (*shape[:axis], span.window or 1, *shape[axis + 1 :]), strides)
    layout = RowLayout(view, axis, span.window, is_whole=not keeps_axis)
    rows = Rows(RowLookup(source, span.start), layout)
    trace.unread[rows.lookup] = partial(_read_nothing, trace, rows)
    array = lazy_rows(trace, rows, lambda: example_for(source.value, view), Memory(is_fresh=False))
    array.is_raw_row = not keeps_axis
    return array


def rows_at_each(trace: Trace, source: Shared, key: Array) -> Array:
    """`source[key]`, where each sample's key is an array of row numbers."""
    column_of(source.value, source.name)
    _, shape, strides = View.of(source.value)
    example = example_for(source.value, View(0, (2, *shape[1:]), strides))[key.example]
    # NumPy takes a tensor of one element for an integer, and torch takes nested lists for a tuple.
    is_plain = type(key.example) is not torch.Tensor or type(source.value) is torch.Tensor
    is_plain &= type(key.example) is not list or len(shape_of(key.example)) == 1
    if not is_plain or dtype_of(key.example) not in (torch.int64, torch.int32):
        raise UnprovenError("a subscript is not a plain array of integers")
    layout = RowLayout(View(0, shape[1:], strides[1:]))
    reader = trace.step(reader_of, source, layout, is_setup=source.register is None)
    return key.like(example, trace.step(_read_each, reader, positions(trace, key)))


def _read_each(reader: tuple[Any, Any], rows: Positions) -> Any:
    batch = read_rows(reader, rows.ravel())
    return batch.view(*rows.shape, *batch.shape[1:])


def lazy_rows(trace: Trace, rows: Rows, make_example: Callable[[], Any], memory: Memory) -> Array:
    return Array(make_example, lambda: read(trace, rows), memory, rows=rows)


def input_for(trace: Trace, rows: Rows) -> Input | None:
    """The column of the dataset's own gather that has these rows, if the index leads to them."""
    source, affine = rows.lookup.source, rows.lookup.start.affine
    if source.register or affine is None or affine.base or affine.scale < 1 or affine.offset < 0:
        return None
    layout = rows.layout._replace(step=affine.scale, start=affine.offset)
    if not layout.wraps:
        trace.limit_index()
    return Input(source.answer, layout, source.name)


def read(trace: Trace, rows: Rows) -> Register:
    trace.unread.pop(rows.lookup, None)
    source = rows.lookup.source
    if (column := input_for(trace, rows)) is not None:
        return trace.input(column)
    layout, affine = rows.layout, rows.lookup.start.affine
    if affine is not None and affine.scale > 0 and affine.offset >= 0:
        layout = layout._replace(step=affine.scale, start=affine.offset)
        at = base_positions(trace, affine)
    else:
        at = positions(trace, rows.lookup.start)
    reader = trace.step(reader_of, source, layout, is_setup=source.register is None)
    return trace.step(read_rows, reader, at)


def _read_nothing(trace: Trace, rows: Rows) -> None:
    """Only checks that the rows exist."""
    nothing = View(0, (0,), (rows.lookup.source.value.itemsize,))
    read(trace, Rows(rows.lookup, rows.layout._replace(view=nothing, is_whole=False)))


def reader_of(array: Any, layout: RowLayout) -> tuple[Any, Any]:
    builder = PlanBuilder(BatchLayout.COLLATE_IN_A_WORKER)
    node = builder.array(layout.all_samples(array), "an array")
    builder.tree.watch_array(node.number, array)
    compiled = builder.finish(node if layout.wraps else builder.without_negatives(node))
    return compiled.gather.columns, compiled.assembler()


def read_rows(reader: tuple[Any, Any], rows: Positions) -> Any:
    gather, assemble = reader
    if (columns := gather(np.ascontiguousarray(rows))) is None:
        raise GuardFailedError
    return assemble(columns)


def nested_rows(trace: Trace, source: Shared, first: Array, second: Span) -> Array:
    """`source[first][second]`, without copying all of `source[first]`."""
    _, shape, strides = View.of(source.value)
    view = View(0, shape[2:], strides[2:])
    if second.window is not None:
        view = View(0, (second.window, *shape[2:]), strides[1:])
    starts = [positions(trace, each) for each in (first, second.start)]
    register = trace.step(_take_nested, source, second.window, *starts)
    return Array.of(example_for(source.value, view), register, memory=Memory(is_fresh=False))


def _take_nested(array: Any, window: int | None, first: Positions, second: Positions) -> Any:
    key: Sequence[Positions] = first, second
    if window is not None:
        key = first[:, None], rows_of_windows(second, window, array.shape[1])
    if isinstance(array, torch.Tensor):
        return array[tuple(map(torch.from_numpy, key))].contiguous()
    return torch.from_numpy(np.ascontiguousarray(array[tuple(key)]))
