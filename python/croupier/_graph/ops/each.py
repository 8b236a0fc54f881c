"""Running pure code once for each sample, inside a batch that is otherwise whole."""

import copy
import math
import operator
import re
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from enum import Enum
from itertools import compress, islice, repeat
from pathlib import Path, PurePath
from types import FunctionType
from typing import Any

import numpy as np
import torch

from croupier._graph.examples import ARRAY_TYPES, form_of
from croupier._graph.layouts import View
from croupier._graph.nodes import GuardFailedError, Mode, Node, Register
from croupier._graph.ops import hdf5, items
from croupier._graph.ops.draws import is_generator
from croupier._graph.ops.items import is_contiguous
from croupier._graph.ops.numbers import as_array
from croupier._graph.ops.positions import positions
from croupier._graph.probes import Guard, is_constant
from croupier._graph.symbols import (
    Array,
    Cells,
    Item,
    Picture,
    Positions,
    Shared,
    UnprovenError,
    is_per_sample,
)
from croupier._graph.trace import Trace
from croupier._images.pixels import is_pillow
from croupier._text.tokenizers import is_tokenizer
from croupier.collate._columnar import Form, Packed

# No operation on these runs code of the user's, or changes them unasked.
_LEAVES = frozenset(
    {int, float, bool, str, bytes, range, type(None), torch.Size, re.Pattern, *ARRAY_TYPES}
    | {type(Path()), type(PurePath())}
)
_CONTAINERS = frozenset({list, tuple, dict, set, frozenset, OrderedDict, Counter})
_PLAIN = _LEAVES | _CONTAINERS | set(np.sctypeDict.values()) - {np.object_}
_ITEMS_LOOKED_AT = 8
_DEEPEST = 4
# A strided sample is imitated only if it spans at most this many times its own size.
_WIDEST_GAPS = 64


def is_plain(value: Any, depth: int = _DEEPEST) -> bool:
    """Whether it is only data. Of a long container, the first items speak for the rest."""
    if type(value) not in _CONTAINERS:
        if _is_opened(value) or isinstance(value, Enum):
            return True
        is_of_objects = isinstance(value, np.ndarray) and value.dtype.hasobject
        needs_grad = getattr(value, "requires_grad", False) if type(value) in _PLAIN else True
        return not (is_of_objects or needs_grad)
    parts = islice(value.values() if isinstance(value, dict) else value, _ITEMS_LOOKED_AT)
    return depth > 0 and all(is_plain(part, depth - 1) for part in parts)


def _is_opened(value: Any) -> bool:
    """Whether it is a library's object for the contents of a file, which the code can only read."""
    is_image = is_pillow(value) and type(value).__module__.startswith("PIL.")
    return (
        is_image
        or type(value) is np.lib.npyio.NpzFile
        or (hdf5.is_object(value) and hdf5.is_read_only(value))
    )


def call_for_each(
    trace: Trace, function: Callable[..., Any], given: list[Any], edited: set[int], mode: Mode
) -> Register:
    """`function(*given)` for each sample. It may edit the arguments at the positions `edited`."""
    is_varying = tuple(at in edited or is_per_sample(each) for at, each in enumerate(given))
    arguments = [
        objects_of(trace, each, is_edited=at in edited) if varies else _same_for_all(trace, each)
        for at, (each, varies) in enumerate(zip(given, is_varying, strict=True))
    ]
    step, rows = (_calls, []) if mode.draws else (_results, list(compress(arguments, is_varying)))
    count = None if any(is_varying) else trace.batch_size()
    return trace.step(step, function, count, is_varying, *arguments, mode=mode, rows=rows)


def is_call(node: Node) -> bool:
    return node.function in (_calls, _results)


def _calls(
    function: Any, count: int | None, is_varying: tuple[bool, ...], *given: Any
) -> Iterator[Any]:
    columns = [
        each if varies else repeat(each) for each, varies in zip(given, is_varying, strict=True)
    ]
    return islice(map(operator.call, repeat(function), *columns), count)


def _results(*arguments: Any) -> list[Any]:
    return list(_calls(*arguments))


def _same_for_all(trace: Trace, value: Any) -> Any:
    if type(value) is Shared:
        kinds = is_plain, is_generator, is_tokenizer
        if not any(trace.ask(Guard.NONE, is_kind, value) for is_kind in kinds):
            name = type(value.value).__name__
            raise UnprovenError(f"{value.name} is of type {name}, not plain data")
        return value
    if is_constant(value) or type(value) in (FunctionType, Register):
        return value
    # The code has built this container, of values that all samples share.
    build, parts = _builder_of(trace, value)
    return trace.step(build, *(_same_for_all(trace, part) for part in parts))


def _builder_of(trace: Trace, container: Any) -> tuple[Callable[..., Any], list[Any]]:
    if trace.is_encoding(container):
        raise UnprovenError("a tokenizer's result is used in a way that is not known")
    if type(container) is slice:
        return slice, [container.start, container.stop, container.step]
    if type(container) is dict:
        return _dict_of, [tuple(container), *container.values()]
    if type(container) not in (list, tuple):
        raise UnprovenError("a value is not plain data")
    return (list_of if type(container) is list else _tuple_of), list(container)


def _tuple_of(*parts: Any) -> tuple[Any, ...]:
    return parts


def list_of(*parts: Any) -> list[Any]:
    return list(parts)


def _dict_of(keys: tuple[Any, ...], *parts: Any) -> dict[Any, Any]:
    return dict(zip(keys, parts, strict=True))


def objects_of(trace: Trace, value: Any, *, is_edited: bool) -> Register:
    """A list with each sample's own object. Edits go to copies, since other nodes read these."""
    if type(value) is Item:
        if not all(map(is_plain, value.examples)):
            raise UnprovenError(f"an item of type {type(value.example).__name__} is not plain data")
        if is_edited:
            return _copies_to_edit(trace, items.checked(trace, value))
        return trace.map(_only_plain, own_objects(trace, value))
    if type(value) is Picture and value.reopen is not None and not is_edited:
        return value.reopen()
    if type(value) is Shared:
        same = items.repeated(trace, _same_for_all(trace, value))
        return trace.step(_copies, same, len(trace.nodes))
    if type(value) is Array or (type(value) is Cells and type(value.example) in _PLAIN):
        return _samples_of(trace, as_array(trace, value), is_edited)
    build, parts = _builder_of(trace, value)
    objects = call_for_each(trace, build, parts, set(), Mode.EACH)
    return _copies_to_edit(trace, objects) if is_edited else objects


def _copies_to_edit(trace: Trace, objects: Register) -> Register:
    copies = trace.map(_copies, objects, len(trace.nodes))
    trace.sizes[copies] = sys.maxsize  # So no chain ends with them, and no cache lends them.
    return copies


def own_objects(trace: Trace, item: Item) -> Register:
    """The objects, for code that may keep or edit them: any put-off copy is made now."""
    if not item.is_copy:
        return item.register
    return trace.map(_copies, items.checked(trace, item), trace.number_of(item))


def _only_plain(objects: list[Any]) -> list[Any]:
    if not (_PLAIN.issuperset(map(type, objects)) or all(map(_is_opened, objects))):
        raise GuardFailedError
    return objects


def _copies(objects: list[Any], _: int) -> list[Any]:
    """Shallow copies. The number keeps two edited values from sharing one step."""
    return list(map(torch.Tensor.clone if type(objects[0]) is torch.Tensor else copy.copy, objects))


def _samples_of(trace: Trace, array: Array, is_edited: bool) -> Register:
    """Splits a batch into samples with the example's strides, which can decide how a sum rounds."""
    example, rows = array.example, array.rows
    form = form_of(example)
    if form is Form.NUMPY and isinstance(example, np.ndarray) and not example.ndim:
        form = Form.NUMPY_WITHOUT_AXES
    if type(example) is tuple or (type(example) is list and len(set(map(type, example))) > 1):
        raise UnprovenError("a list mixes types")
    is_compact = form is Form.PYTHON or is_contiguous(example)
    if rows and array.is_raw_row and not (is_compact and items.is_small(example)):
        trace.unread.pop(rows.lookup, None)
        return trace.step(_rows_in_place, rows.lookup.source, positions(trace, rows.lookup.start))
    register = array.register
    if not is_compact:
        _, shape, byte_strides = View.of(example)
        strides = [stride // example.itemsize for stride in byte_strides]
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if array.lengths or min(strides) <= 0 or not 1 <= span / math.prod(shape) <= _WIDEST_GAPS:
            raise UnprovenError("an array has strides that a batch cannot imitate")
        register = trace.step(_with_strides, register, (span, *strides), len(trace.nodes))
    elif is_edited:
        register = trace.step(_cloned, register, len(trace.nodes))
    return trace.step(list, trace.step(Packed, register, array.lengths, form))


def _rows_in_place(source: Any, rows: Positions) -> list[Any]:
    return list(map(source.__getitem__, rows.tolist()))


def _with_strides(batch: torch.Tensor, strides: tuple[int, ...], _: int) -> torch.Tensor:
    return batch.new_empty_strided(batch.shape, strides).copy_(batch)


def _cloned(batch: torch.Tensor, _: int) -> torch.Tensor:
    return batch.clone()
