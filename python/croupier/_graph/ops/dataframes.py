"""Rows of pandas objects. Each batch reads them anew through pandas' public interface."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from croupier._graph.examples import dtype_of, example_like, shape_of
from croupier._graph.nodes import GuardFailedError
from croupier._graph.ops.casts import EXACT_INTEGERS, cast, within
from croupier._graph.ops.positions import key_in_span, positions, rows_of_windows, span_of
from croupier._graph.ops.shapes import select
from croupier._graph.probes import Guard, Summary
from croupier._graph.symbols import Array, Cells, Item, Memory, Positions, Shared, UnprovenError
from croupier._graph.trace import Trace, index_type_error
from croupier._inspect.arrays import TORCH_DTYPES

ACCESSORS = ("iloc", "loc", "iat", "at")

# Above this, taking the rows of the whole table is faster than fetching each column.
_FEW_COLUMNS = 4
# Checking a table's dtypes and fetching its columns costs as much as reading this many rows.
_FEWEST_SAMPLES = 3


def is_table(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and type(value) in (pandas.DataFrame, pandas.Series)


class _Schema(Summary):
    def __init__(self, table: Any) -> None:
        self.columns: Any = table.columns if table.ndim == 2 else None
        self.dtypes = table.dtypes.tolist() if table.ndim == 2 else [table.dtype]

    def __eq__(self, other: Any) -> bool:
        return (
            type(other) is _Schema
            and self.dtypes == other.dtypes
            and (self.columns is other.columns or self.columns.identical(other.columns))
        )

    def __hash__(self) -> int:
        return len(self.dtypes)


def row_of(trace: Trace, table: Shared, accessor: str | None, key: Any) -> Any:
    """`table.<accessor>[key]`, where the first part of the key differs between samples."""
    row, *rest = key if type(key) is tuple else (key,)
    rest, span = trace.constant(rest), span_of(trace, row)
    if span is None:
        raise UnprovenError("pandas is given a slice of no fixed length")
    if isinstance(span.start.example, torch.Tensor):
        raise index_type_error("a tensor")
    is_by_label = accessor in ("loc", "at") or (accessor is None and span.window is None)
    is_column = accessor is None and span.window is None and table.value.ndim == 2
    if is_column or (is_by_label and span.window):
        raise UnprovenError("it takes a slice of labels, or a column for each sample")
    schema = trace.ask(Guard.RECOMPUTED, _Schema, table)
    # The dtype of a row would then depend on whether it has a missing value.
    if any(_is_numeric(getattr(each, "categories", np.array("")).dtype) for each in schema.dtypes):
        raise UnprovenError(f"{table.name} has a column of numeric categories")
    rows, trace.fewest_samples = positions(trace, span.start), _FEWEST_SAMPLES
    needs_labels = is_by_label or accessor is None
    if needs_labels and not trace.ask(Guard.RECOMPUTED, _has_unique_integer_labels, table):
        raise UnprovenError(f"the labels of {table.name} are not unique integers")
    if is_by_label:
        rows = trace.step(_rows_of_labels, table, rows)
    elif span.window:
        rows = trace.step(_rows_in_windows, table, rows, span.window)
    small = table.value.iloc[: span.window or 1].reset_index(drop=True)
    if len(small) < (span.window or 1):
        raise UnprovenError(f"{table.name} has too few rows")
    numbers = np.arange(small.size).reshape(small.shape)
    numbering = type(small)(numbers, *small.axes)
    first = key_in_span(trace, row)
    key = (first, *rest) if type(key) is tuple else first
    trace.unread[table.answer, rows] = partial(trace.step, _require_rows, table, rows)
    cells = Cells(table, rows, span.window or 0, small, numbering)
    return _selected(trace, cells, partial(part_of, accessor=accessor, key=key))


def _require_rows(table: Any, rows: Positions) -> None:
    if rows.min() < -len(table) or rows.max() >= len(table):
        raise GuardFailedError


def part_of(owner: Any, accessor: str | None, key: Any) -> Any:
    return (owner if accessor is None else getattr(owner, accessor))[key]


def subscript(trace: Trace, cells: Cells, accessor: str | None, key: Any) -> Any:
    """`cells.<accessor>[key]`, for a constant key."""
    is_column = accessor is None and np.ndim(cells.numbering) == 2
    is_by_position = accessor in ("iloc", "iat") or (accessor is None and type(key) is slice)
    # Only the columns have the same labels in every window.
    if cells.window and is_table(cells.example) and not (is_column or is_by_position):
        raise UnprovenError("it looks up a label in a window")
    return _selected(trace, cells, partial(part_of, accessor=accessor, key=key))


def rearranged(trace: Trace, cells: Cells, move: Callable[[Any], Any]) -> Any:
    if cells.window and is_table(cells.example):
        raise UnprovenError("it rearranges a window of a pandas object")
    return _selected(trace, cells, move)


def _selected(trace: Trace, cells: Cells, move: Callable[[Any], Any]) -> Any:
    return _settled(trace, cells, move(cells.example), move(cells.numbering))


def converted(trace: Trace, cells: Cells, convert: Callable[[Any], Any]) -> Any:
    example, numbering = convert(cells.example), cells.numbering
    if is_table(cells.example) and isinstance(example, torch.Tensor):
        raise UnprovenError("torch reads a Series by its labels; give it .to_numpy()")
    if not is_table(example):
        numbering = np.asarray(numbering).reshape(np.shape(example))
    return _settled(trace, cells, example, numbering)


def _settled(trace: Trace, cells: Cells, example: Any, numbering: Any) -> Any:
    """An `Array` or an `Item`, once the cells have left pandas and have one dtype."""
    is_one_cell = np.ndim(numbering) == 0
    if is_one_cell and not _is_numeric(_column_dtypes(cells, [int(numbering)])[0]):
        return _objects(trace, cells, example, int(numbering))
    kinds = set(example.dtypes) if is_table(example) and example.ndim == 2 else None
    dtype: Any = kinds.pop() if kinds and len(kinds) == 1 else getattr(example, "dtype", None)
    dtypes = (*cells.dtypes, dtype) if _is_numeric(dtype) else cells.dtypes
    cells = replace(cells, example=example, numbering=numbering, dtypes=dtypes)
    if is_table(example) or type(example) is list or (dtype == np.object_ and not is_one_cell):
        if not (dtype is None or _is_numeric(dtype) or dtype == np.object_):
            raise UnprovenError(f"a row has the dtype {dtype}")
        return cells
    return as_array(trace, cells)


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype in TORCH_DTYPES


def _column_dtypes(cells: Cells, numbers: Any) -> list[Any]:
    dtypes = _Schema(cells.table.value).dtypes
    return [dtypes[number % len(dtypes)] for number in numbers]


def as_array(trace: Trace, cells: Cells) -> Array:
    example, numbers = example_like(cells.example), np.asarray(cells.numbering)
    width = len(_Schema(cells.table.value).dtypes)
    columns, places = np.unique(numbers % width, return_inverse=True)
    if not all(map(_is_numeric, stored := _column_dtypes(cells, columns))):
        raise UnprovenError(f"a column of {cells.table.name} does not have a numeric NumPy dtype")
    common, shape = np.result_type(*stored), (cells.window or 1, len(columns))
    trace.unread.pop((cells.table.answer, cells.rows), None)
    register = trace.step(_read, cells.table, cells.rows, tuple(columns.tolist()), common, shape)
    last = dtype_of(example)
    if common.kind == "f" and len(set(stored)) > 1 and not last.is_floating_point:
        register = trace.step(within, register, -EXACT_INTEGERS, EXACT_INTEGERS, is_view=True)
    array = Array.of(np.ones(1, common), register)
    for result in (*(np.ones(1, dtype) for dtype in cells.dtypes), example):
        array = Array.of(result, cast(trace, array, result, is_number=True))
    numbers = numbers // width * len(columns) + places.reshape(numbers.shape)
    numbers = np.asarray(numbers).reshape(shape_of(example))
    register = select(trace, array.register, shape, numbers, example)
    return Array.of(example, register, memory=Memory(is_fresh=False))


def _column(table: Any, position: int) -> Any:
    if table.ndim == 1:
        return table
    columns = table.columns
    # A label is found sooner than a position.
    is_flat = columns.is_unique and columns.nlevels == 1
    return table[columns[position]] if is_flat else table.iloc[:, position]


def _read(
    table: Any, rows: Positions, columns: tuple[int, ...], dtype: Any, shape: tuple[int, int]
) -> torch.Tensor:
    out = np.empty((len(rows), len(columns)), dtype)
    if len(columns) <= _FEW_COLUMNS:
        for at, position in enumerate(columns):
            out[:, at] = _column(table, position).to_numpy()[rows]
    else:
        part, first, last = table.take(rows), columns[0], columns[-1]
        if len(columns) < part.shape[1]:
            is_run = last - first + 1 == len(columns)
            part = part.iloc[:, slice(first, last + 1) if is_run else list(columns)]
        out[...] = part.to_numpy(dtype)
    return torch.from_numpy(out.reshape(-1, *shape))


def _objects(trace: Trace, cells: Cells, example: Any, number: int) -> Item:
    (dtype,) = _column_dtypes(cells, [number])
    is_text = type(example) is str
    if cells.window or cells.dtypes or not (is_text or dtype == np.object_):
        raise UnprovenError(f"a column has the dtype {dtype}")
    column = _column(cells.table.value, number)
    examples = [example, *(column.iloc[at] for at in (len(column) // 2, -1))]
    trace.unread.pop((cells.table.answer, cells.rows), None)
    return Item.of(examples, trace.step(_read_objects, cells.table, cells.rows, number))


def _read_objects(table: Any, rows: Positions, position: int) -> list[Any]:
    column = _column(table, position)
    array = column.array
    # Arrow's `take` joins all the chunks of a column first.
    is_arrow = isinstance(array, sys.modules["pandas"].arrays.ArrowExtensionArray)
    if is_arrow and (chunks := array.__arrow_array__()).num_chunks > 1:
        objects = [chunks[row].as_py() for row in rows.tolist()]
    else:
        objects = np.asarray(array.take(rows), object).tolist()
    if column.dtype != np.object_ and set(map(type, objects)) != {str}:
        raise GuardFailedError
    return objects


def _has_unique_integer_labels(table: Any) -> bool:
    index = table.index
    return _is_numeric(index.dtype) and index.dtype.kind == "i" and bool(index.is_unique)


def _rows_of_labels(table: Any, labels: Positions) -> Positions:
    index = table.index
    is_default = getattr(index, "start", None) == 0 and index.step == 1
    rows: Positions = labels if is_default else index.get_indexer(labels)
    if rows.min() < 0:
        raise GuardFailedError
    return rows


def _rows_in_windows(table: Any, starts: Positions, window: int) -> Positions:
    return rows_of_windows(starts, window, len(table)).ravel()
