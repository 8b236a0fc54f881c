"""`owner[key]`, for every kind of data."""

import copy
import operator
from collections import OrderedDict, defaultdict
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch

from croupier import _core
from croupier._graph.examples import ARRAY_TYPES
from croupier._graph.nodes import GuardFailedError
from croupier._graph.ops import arrow, dataframes, hdf5, items, packed, pictures, ragged, shapes
from croupier._graph.ops.numbers import as_array
from croupier._graph.ops.positions import Span, integer, is_integer, key_in_span, positions, span_of
from croupier._graph.ops.rows import nested_rows, rows_at, rows_at_each
from croupier._graph.probes import MISSING, Guard, is_constant
from croupier._graph.symbols import (
    Accessor,
    Array,
    Cells,
    Item,
    Memory,
    Positions,
    Shared,
    UnprovenError,
    is_per_sample,
)
from croupier._graph.trace import Input, Trace
from croupier.dataset._packed import ImageArray

DICTS = (dict, OrderedDict, defaultdict)


def is_data(value: Any) -> bool:
    """Whether it is a container whose subscripts are known without reading their code."""
    return (
        type(value) in (list, tuple, *DICTS, *ARRAY_TYPES, *packed.PACKED_TYPES)
        or hdf5.is_object(value)
        or dataframes.is_table(value)
        or arrow.is_arrow_dataset(value)
    )


def subscript(trace: Trace, owner: Any, key: Any) -> Any:
    accessor = None
    if type(owner) is Shared:
        owner.is_fresh = False  # The result may be a view of it.
    if type(owner) is Accessor:
        owner, accessor = owner
    if type(owner) is Cells:
        return dataframes.subscript(trace, owner, accessor, trace.constant(key))
    if type(owner) is Shared and hdf5.is_object(owner.value):
        return _in_hdf5(trace, owner, key)
    if not is_per_sample(key):
        value = owner.value if type(owner) is Shared else getattr(owner, "example", None)
        is_array = isinstance(value, ARRAY_TYPES)
        return _by_constant(trace, owner, accessor, trace.constant(key, is_key=is_array))
    value = owner.value if type(owner) is Shared else None
    if dataframes.is_table(value):
        return dataframes.row_of(trace, owner, accessor, key)
    if arrow.is_arrow_dataset(value):
        return arrow.row_of(trace, owner, integer(trace, key))
    if type(value) is ImageArray:
        return pictures.stored(trace, owner, positions(trace, integer(trace, key)))
    if type(value) in packed.PACKED_TYPES:
        return packed.row_of(trace, owner, positions(trace, integer(trace, key)))
    if type(value) in ARRAY_TYPES:
        return _in_shared_array(trace, owner, key)
    if isinstance(value, dict) or type(owner) is dict:
        return look_up(trace, owner, key)
    if type(owner) is Array:
        return _in_row(trace, owner, key)
    if type(owner) is Item:
        raise UnprovenError("an item's subscript differs between samples")
    return _in_sequence(trace, owner if type(owner) is Shared else trace.constant(owner), key)


def _in_hdf5(trace: Trace, owner: Shared, key: Any) -> Any:
    is_open = trace.ask(Guard.EQUAL, bool, owner)
    if not (is_open and trace.ask(Guard.NONE, hdf5.is_read_only, owner)):
        raise UnprovenError(f"{owner.name} is closed, or may be written")
    if type(key) is str and not hdf5.is_dataset(owner.value):
        return trace.ask(Guard.NONE, operator.getitem, owner, key, name=f"{owner.name}[{key!r}]")
    first, *rest = key if type(key) is tuple else (key,)
    is_rows = type(first) is not slice or first.step is None
    is_whole = all(each in (slice(None), ...) for each in rest)
    if not (hdf5.is_dataset(owner.value) and is_rows and is_whole):
        raise UnprovenError("it takes part of a row of an HDF5 file")
    array = trace.ask(Guard.NONE, hdf5.mapped, owner, name=owner.name)
    span = None if array is None else span_of(trace, first)
    if span is None or isinstance(span.start.example, torch.Tensor):
        raise UnprovenError("the rows of an HDF5 dataset do not lie plainly in its file")
    trace.is_memory_mapped = True
    rows = _in_shared_array(trace, array, key)
    # h5py gives each sample a copy.
    return rows.retyped(copy.copy(rows.example), memory=Memory(is_fresh=True), rows=rows.rows)


def _by_constant(trace: Trace, owner: Any, accessor: str | None, key: Any) -> Any:
    if type(owner) is Item:
        first = key[0] if type(key) is tuple and key else key
        is_numeric = type(owner.example) in ARRAY_TYPES and owner.example.dtype != np.object_
        is_ragged = is_numeric and len({each.shape for each in owner.examples}) > 1
        is_large = not all(map(items.is_small, owner.examples))
        if not is_numeric or is_large or (is_ragged and type(first) is not slice):
            return items.mapped(trace, owner, operator.getitem, key)
        owner = items.as_array(trace, owner)
    if type(owner) is Array:
        return _in_array(trace, owner, key)
    if type(owner) is not Shared:
        return owner[key]
    if isinstance(owner.value, dict):
        if (found := trace.entry(owner, key, f"{owner.name}[{key!r}]")) is MISSING:
            raise UnprovenError(f"{owner.name} lacks the key {key!r}")
        return found
    if isinstance(owner.value, list | tuple) and type(key) is not slice:
        return trace.item(owner, key)
    if type(owner.value) in packed.PACKED_TYPES or arrow.is_arrow_dataset(owner.value):
        raise UnprovenError(f"it takes one row or column of {owner.name}")
    name = f"part of {owner.name}"
    return trace.ask(Guard.RECOMPUTED, dataframes.part_of, owner, accessor, key, name=name)


def _in_array(trace: Trace, array: Array, key: Any) -> Array:
    first, *rest = key if type(key) is tuple and key else (key,)
    is_basic = all(type(part) in (int, slice) or part in (None, ...) for part in rest)
    if array.lengths is None or type(first) is not slice or not is_basic:
        return shapes.rearranged(trace, array, operator.itemgetter(key))
    array.example[key]  # It raises for a key that does not fit.
    array = ragged.sliced(trace, array, first)
    in_rows = operator.itemgetter((slice(None), *rest))
    return shapes.rearranged_rows(trace, array, in_rows) if rest else array


def _in_shared_array(trace: Trace, source: Shared, key: Any) -> Any:
    parts = list(key) if type(key) is tuple else [key]
    varying = [at for at, part in enumerate(parts) if is_per_sample(part)]
    if getattr(source.value.dtype, "kind", "f") in "OUS":
        rows = positions(trace, integer(trace, key))
        return Item.of(items.examples_in(trace, source), trace.step(_objects_at, source, rows))
    if varying == [0, 1]:
        row = rows_at(trace, source, 0, Span(integer(trace, parts[0])))
        return _in_row(trace, row, tuple(parts[1:]), is_one_subscript=True)
    if len(varying) > 1:
        raise UnprovenError("several subscripts differ between samples")
    (at,) = varying
    if type(key) is Item and type(key.example) is tuple:
        raise UnprovenError("a tuple of subscripts differs between samples")
    if type(key) in (Array, Item, list) and key is not trace.index:
        if not is_integer((key := as_array(trace, key)).example):
            return rows_at_each(trace, source, key)
        parts = [key]
    before, after = trace.constant((parts[:at], parts[at + 1 :]), is_key=True)
    axis = source.value.ndim - 1 - _axes_taken(after) if ... in before else _axes_taken(before)
    if (span := span_of(trace, parts[at])) is None:
        raise UnprovenError("a slice has no fixed length")
    if type(key) is not tuple and span.window is None:
        return rows_at(trace, source, 0, span)
    own = key_in_span(trace, parts[at])
    window = rows_at(trace, source, axis, span, keeps_axis=True)
    return shapes.rearranged(trace, window, operator.itemgetter((*before, own, *after)))


def _axes_taken(parts: list[Any]) -> int:
    """How many of an array's axes these parts of a subscript index. A mask takes all its own."""
    indices = (np.asarray(part) for part in parts if part is not None and part is not ...)
    return sum(each.ndim if each.dtype == np.bool_ else 1 for each in indices)


def _objects_at(array: Any, rows: Positions) -> list[Any]:
    return list(array[rows])


def _in_row(trace: Trace, row: Array, key: Any, *, is_one_subscript: bool = False) -> Array:
    """`source[i][key]`, or `source[i, *key]`, where the key's first part also varies."""
    first, *rest = key if type(key) is tuple else (key,)
    if not row.is_raw_row or row.rows is None or (span := span_of(trace, first)) is None:
        raise UnprovenError("a row's subscript differs between samples")
    array = nested_rows(trace, row.rows.lookup.source, row.rows.lookup.start, span)
    if span.window is None and not rest:
        return array
    # The integers stay in the key, since they decide where NumPy puts an advanced index's axis.
    new_axes = (None,) * (is_one_subscript + (span.window is None))
    key = (*[0] * is_one_subscript, key_in_span(trace, first), *trace.constant(rest))
    return shapes.rearranged(trace, array, lambda each: each[new_axes][key])


def _in_sequence(trace: Trace, sequence: Any, key: Any) -> Item:
    value = sequence.value if type(sequence) is Shared else sequence
    if type(value) not in (list, tuple, range):
        raise UnprovenError(f"it takes an item of a {type(value).__name__}")
    examples = items.examples_in(trace, sequence)
    index = integer(trace, key)
    is_in_gather = type(sequence) is Shared and type(value) is list and not sequence.register
    if is_in_gather and index is trace.index:
        picks = trace.input(Input(sequence.answer))
        trace.unread[picks] = load = partial(items.picked, trace, picks)
        return Item(examples, load, picks)
    return Item.of(examples, trace.step(_core.pick, sequence, positions(trace, index)))


def look_up(trace: Trace, table: Any, key: Any, default: Any = MISSING) -> Item:
    """A dict's value for a string or an integer that differs between samples."""
    if type(table) is dict and not all(map(is_constant, table.values())):
        raise UnprovenError("it chooses between values by a key")
    if type(key) is Item and type(key.example) in (str, np.str_):
        keys = items.checked(trace, key)
    elif isinstance((index := integer(trace, key)).example, torch.Tensor):
        raise UnprovenError("a dict is given a tensor as its key")
    else:
        keys = trace.step(np.ndarray.tolist, positions(trace, index))
    if type(table) is dict:
        examples = list(table.values())[:1]
        table = trace.step(dict, list(table.items()), is_setup=True)
    else:
        examples = items.examples_in(trace, table)
    return Item.of(examples, trace.step(_values_of, table, keys, trace.constant(default)))


def _values_of(table: dict[Any, Any], keys: list[Any], default: Any) -> list[Any]:
    values = list(map(dict.get, repeat(table), keys, repeat(default)))
    if default is MISSING and id(MISSING) in map(id, values):
        raise GuardFailedError
    return values
