"""The rows of a Hugging Face `datasets.Dataset`, read from its Arrow buffers."""

import math
import sys
import weakref
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._core import PackedRows
from croupier._graph.examples import dtype_of, form_of, is_nested
from croupier._graph.nodes import Register
from croupier._graph.ops import packed, ragged
from croupier._graph.ops.casts import cast
from croupier._graph.ops.positions import positions
from croupier._graph.probes import Guard, Summary
from croupier._graph.symbols import Array, Item, Memory, Positions, Shared, UnprovenError
from croupier._graph.trace import Trace, index_type_error
from croupier._inspect.samples import leaves_of
from croupier._torch.private import lacks
from croupier._torch.unpatched import unpatched
from croupier.collate._columnar import Form

_PLAIN_FEATURES = ("Value", "ClassLabel", "List", "LargeList", "Sequence")
_ARRAY_FEATURES = ("Array2D", "Array3D", "Array4D", "Array5D")

_ATTRIBUTES_READ = (
    *("_data", "_indices", "_output_all_columns"),
    *("_format_type", "_format_columns", "_format_kwargs"),
)
_ATTRIBUTES_KNOWN = {*_ATTRIBUTES_READ, "_info", "_split", "_indexes", "_fingerprint"}

# What is known of each live table, by its id. A table never changes, and may have many chunks.
_KNOWN: dict[int, dict[Any, Any]] = {}


class _Column(NamedTuple):
    name: str
    # The dtype in the buffers. None for text.
    stored: np.dtype[Any] | None
    # Up to two of the lengths that the first rows have. Empty unless each row is a list.
    lengths: tuple[int, ...]
    # What the format makes of it.
    form: Form
    dtype: torch.dtype | None
    # Set if each row is an array of this shape.
    shape: tuple[int, ...] = ()


class _Columns(Summary, tuple[_Column, ...]):
    pass


def is_arrow_dataset(value: Any) -> bool:
    datasets = sys.modules.get("datasets")
    return type(value) is getattr(datasets, "Dataset", None)


def row_of(trace: Trace, dataset: Shared, index: Array) -> dict[str, Any]:
    if fault := trace.ask(Guard.NONE, _unknown_about, dataset):
        raise UnprovenError(fault)
    namespace = trace.ask(Guard.NONE, vars, dataset)
    settings = (trace.item(namespace, name) for name in _ATTRIBUTES_READ)
    table, order, has_all, kind, names, options = settings
    has_options = options is not None and trace.ask(Guard.EQUAL, len, options)
    if (
        kind not in (None, "numpy", "torch")
        or has_options
        or not trace.ask(Guard.NONE, _is_unpatched, dataset)
    ):
        raise UnprovenError("it has a transform, or a format that is not a plain one", None)
    if isinstance(index.example, torch.Tensor):
        raise index_type_error("a tensor")
    trace.is_memory_mapped |= trace.ask(Guard.NONE, _has_files, dataset)
    # The NumPy format widens a number in a batch, but not in a single row.
    is_batch = dataset is trace.dataset and trace.context.reads_batches
    names = names and tuple(trace.constant(names))
    rows = positions(trace, index)
    if order is not None:
        rows = trace.step(_look_up, trace.step(_reader, order, 0, is_setup=True), rows)
    columns = trace.ask(Guard.NONE, _columns, dataset, (kind, names, has_all, is_batch))
    if isinstance(columns, str):
        raise UnprovenError(columns)
    formatted = () if kind is None else names or [each.name for each in columns]
    return {each.name: _read(trace, table, each, rows, each.name in formatted) for each in columns}


def _read(
    trace: Trace, table: Shared, column: _Column, rows: Register, is_formatted: bool
) -> Array | Item:
    reader = trace.step(_reader, table, column.name, is_setup=True)
    if column.stored is None:
        text = packed.strings(trace, reader, rows)
        if not is_formatted:
            return text
        # A format passes text through a NumPy array, which drops trailing NULs.
        cls = np.str_ if column.form is Form.NUMPY else str
        return Item.of([cls()], trace.step(_without_trailing_nuls, text.register, cls))
    stored = np.ones(column.shape or column.lengths[:1] or 1, column.stored)
    array = packed.ragged_rows(trace, reader, rows, stored, varies=len(column.lengths) > 1)
    example: Any = torch.ones(stored.shape if column.lengths else (), dtype=column.dtype)
    if column.form is not Form.TENSOR:
        example = example.numpy()[()]
    register = cast(trace, array, example, is_number=column.stored == np.uint64)
    if not column.lengths:
        return Array.of(example.item() if column.form is Form.PYTHON else example, register)
    array = array.like(example, register)
    if column.shape:
        array = ragged.fixed(trace, array)
        is_listed = column.form is Form.PYTHON
        example = example.tolist() if is_listed else example
        return array.retyped(example, memory=Memory(is_fresh=is_listed))
    return packed.as_lists(trace, array) if column.form is Form.PYTHON else array


def _without_trailing_nuls(strings: list[str], cls: type) -> list[Any]:
    return [cls(each.rstrip("\0")) for each in strings]


def _unknown_about(dataset: Any) -> str | None:
    """A newer release may have renamed an attribute, or added one that changes the rows."""
    for name in ("_getitem", *_ATTRIBUTES_READ):
        if not hasattr(dataset, name):
            return lacks("datasets", f"Dataset.{name}")
    unknown = vars(dataset).keys() - _ATTRIBUTES_KNOWN
    return f"Croupier does not know its attribute {min(unknown)}" if unknown else None


def _is_unpatched(dataset: Any) -> bool:
    cls, names = type(dataset), ("__getitem__", "__getitems__", "_getitem")
    return all(getattr(dataset, name).__func__ is unpatched(cls, name) for name in names)


def _has_files(dataset: Any) -> bool:
    if "has_files" not in (known := _known(dataset.data)):
        known["has_files"] = bool(dataset.cache_files)
    return bool(known["has_files"])


def _known(table: Any) -> dict[Any, Any]:
    if id(table) not in _KNOWN:
        weakref.finalize(table, _KNOWN.pop, id(table), None)
    return _KNOWN.setdefault(id(table), {})


def _columns(dataset: Any, settings: tuple[Any, ...]) -> _Columns | str:
    """The columns of a row under this format, or why one cannot be read."""
    known, (*_, has_all, is_batch) = _known(dataset.data), settings
    if settings not in known:
        shown = dataset.column_names if has_all else dataset.format["columns"]
        faults = [fault for name in shown if (fault := _fault_of(dataset, name))]
        if faults or len(dataset) == 0:
            return faults[0] if faults else "it is empty"
        # The library says what its format gives. Only the types are looked at.
        sample = dataset.__getitems__([0])[0] if is_batch else dataset[0]
        known[settings] = _Columns(_describe(dataset.data.column(n), n, sample[n]) for n in sample)
    return known[settings]  # type: ignore[no-any-return]


def _fault_of(dataset: Any, name: str) -> str | None:
    import pyarrow as pa

    column, feature = dataset.data.column(name), dataset.features[name]
    inner, chunks = column.type, column.chunks
    if type(feature).__name__ in _ARRAY_FEATURES and None not in feature.shape:
        is_whole = all(_elements(chunk) is not None for chunk in chunks)
        return None if is_whole else f"its column {name!r} has nulls, or more than numbers"
    if _is_list(inner):
        inner, chunks = inner.value_type, [chunk.values for chunk in chunks]
    is_number = pa.types.is_integer(inner) or pa.types.is_floating(inner) or inner == pa.bool_()
    if not (is_number or _is_text(column.type)) or type(feature).__name__ not in _PLAIN_FEATURES:
        return f"its column {name!r} is neither text, numbers nor flat lists of numbers"
    has_nulls = column.null_count or any(chunk.null_count for chunk in chunks)
    return f"its column {name!r} has nulls" if has_nulls else None


def _shape_of(arrow_type: Any) -> tuple[int, ...]:
    """The shape of an `Array2D` or its kin. It is empty for any other type."""
    return tuple(getattr(arrow_type, "shape", ()))


def _elements(chunk: Any) -> Any:
    """The elements of fixed-shape arrays, end to end. None if any is missing, or is no number."""
    values, count = chunk.storage, len(chunk)
    for side in _shape_of(chunk.type):
        if values.null_count or len(values := values.flatten()) != (count := count * side):
            return None
    return None if values.null_count or _is_text(values.type) else values


def _is_list(arrow_type: Any) -> bool:
    import pyarrow as pa

    return isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _is_text(arrow_type: Any) -> bool:
    return str(arrow_type) in ("string", "large_string")


def _describe(column: Any, name: str, value: Any) -> _Column:
    if _is_text(column.type):
        return _Column(name, None, (), form_of(value), None)
    stored, lengths = _stored_dtype(column.type), ()
    if shape := _shape_of(column.type):
        leaf = next(leaves_of(value, is_nested))
        return _Column(name, stored, shape[:1], form_of(value), dtype_of(leaf), shape)
    if _is_list(column.type):
        first = column.slice(0, 64).combine_chunks()
        lengths = packed.distinct_lengths(first.value_lengths().to_numpy()) or (1,)  # type: ignore[assignment]
    dtype = dtype_of(np.ones((), stored).item() if type(value) is list else value)
    return _Column(name, stored, lengths, form_of(value), dtype)


def _stored_dtype(arrow_type: Any) -> np.dtype[Any]:
    inner = getattr(arrow_type, "storage_type", arrow_type)
    while _is_list(inner):
        inner = inner.value_type
    return np.dtype(inner.to_pandas_dtype())  # type: ignore[no-any-return]


def _reader(table: Any, name: str | int) -> PackedRows:
    known = _known(table)
    if ("reader", name) not in known:
        column = table.column(name)
        chunks = [chunk for chunk in column.chunks if len(chunk)]
        unit = 1 if _is_text(column.type) else _stored_dtype(column.type).itemsize
        unit *= math.prod(_shape_of(column.type)[1:])
        ends = list(accumulate(map(len, chunks)))
        known["reader", name] = PackedRows(list(map(_buffers, chunks)), ends, unit)
    return known["reader", name]  # type: ignore[no-any-return]


def _buffers(chunk: Any) -> tuple[Any, Any]:
    if _is_text(chunk.type):
        _, offsets, data = chunk.buffers()
        width = np.int32 if str(chunk.type) == "string" else np.int64
        offsets = np.frombuffer(offsets, width, chunk.offset + len(chunk) + 1)
        return offsets[chunk.offset :], np.frombuffer(data or b"", np.uint8)
    offsets, values = 1, chunk
    if shape := _shape_of(chunk.type):
        offsets, values = shape[0], _elements(chunk)
    elif hasattr(chunk.type, "list_size"):
        offsets, values = chunk.type.list_size, chunk.flatten()
    elif _is_list(chunk.type):
        offsets, values = chunk.offsets.to_numpy(), chunk.values
    # Only booleans, which Arrow packs into bits, are copied.
    return offsets, values.to_numpy(zero_copy_only=False).view(np.uint8)


def _look_up(order: PackedRows, rows: Positions) -> Positions:
    return packed.join(order, rows, torch.int64, ())[0].numpy()
