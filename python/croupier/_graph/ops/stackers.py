"""The calls with which a `collate_fn` joins a field, for a field that is held whole.

Each form takes a `Packed` or the samples themselves. It returns None where it cannot be sure of the
library's result, which the library's function then gives.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from croupier import _core
from croupier._graph.probes import is_constant
from croupier._inspect.arrays import is_raw_cpu_tensor, stacks_channels_last
from croupier._torch.collate_rules import DEFAULT_COLLATE
from croupier._torch.memory import on_heap
from croupier._torch.tensors import default_device_type, intercepts_operations
from croupier._torch.unpatched import origin_of
from croupier.collate._columnar import Form, Packed, Records
from croupier.collate._default import (
    NUMBER_DTYPES,
    SMALL_TENSOR_BYTES,
    default_collate,
    stack_small_tensors,
)
from croupier.collate._padding import fits

_FLOATS = (torch.float32, torch.float64)
# Numbers of these dtypes come through `torch.tensor` unchanged.
_KEPT_DTYPES = (*_FLOATS, torch.int64, torch.bool)


class Collated(NamedTuple):
    """The samples, for a `collate_fn` that only hands them to `default_collate`."""

    batch: Any


class Stacker(NamedTuple):
    batched: Callable[..., Any]
    # Samples with more axes could pass their strides on to the result.
    most_axes: int = 64
    # If not, its only arguments may be the field and an axis of 0.
    has_options: bool = False


def _stack(column: Any, dim: int = 0) -> torch.Tensor | None:
    if type(column) is Packed:
        return column.rectangle() if column.form is Form.TENSOR else None
    if not _are_small_tensors(column) or stacks_channels_last(first := column[0]):
        return None
    out = on_heap((len(column), *first.shape), first.dtype)
    return out if stack_small_tensors(out, column, False) else None


def _are_small_tensors(column: Any) -> bool:
    """Whether the first sample is a small CPU tensor. The copy checks the others."""
    has_first = type(column) in (list, tuple) and bool(column) and is_raw_cpu_tensor(column[0])
    return has_first and column[0].nbytes <= SMALL_TENSOR_BYTES


def _cat(column: Any, dim: int = 0) -> torch.Tensor | None:
    is_usual = type(column) is Packed and column.form is Form.TENSOR and column.sample_axes > 0
    return column.taken(column.rows) if is_usual and column.values.numel() else None


def _tensor(column: Any, dtype: Any = None, **others: Any) -> torch.Tensor | None:
    packed = column if type(column) is Packed else _packed_numbers(column)
    if packed is None or others or (packed.form is not Form.PYTHON and packed.sample_axes > 0):
        return None
    given = packed.values.dtype
    if dtype is None:
        is_default = packed.form is Form.PYTHON and given.is_floating_point
        dtype = torch.get_default_dtype() if is_default else given
    if not packed.values.is_cpu or given not in _KEPT_DTYPES or dtype not in (given, *_FLOATS):
        return None
    if (values := packed.rectangle()) is None or dtype is given:
        return values
    return values.double().to(dtype)  # As torch reads each number.


def _legacy_tensor(dtype: torch.dtype | None, column: Any) -> torch.Tensor | None:
    is_python = column.form is Form.PYTHON if type(column) is Packed else type(column) is list
    return _tensor(column, dtype or torch.get_default_dtype()) if is_python else None


def _packed_numbers(column: Any) -> Packed | None:
    """Packs numbers of one type, or lists of them that have one length."""
    if type(column) not in (list, tuple) or not column:
        return None
    is_nested = type(column[0]) is list
    rows = column if is_nested else [list(column)]
    if not rows[0] or (kind := type(rows[0][0])) not in NUMBER_DTYPES:
        return None
    if is_nested and not (_core.has_only_type(list(rows), list) and len(set(map(len, rows))) == 1):
        return None
    out = on_heap((len(rows), len(rows[0])) if is_nested else (len(column),), NUMBER_DTYPES[kind])
    return Packed(out, None, Form.PYTHON) if _core.join_numbers(out, rows, kind, False) else None


def _array(column: Any, axis: int = 0) -> Any:
    is_usual = type(column) is Packed and column.form is not Form.TENSOR
    values = column.rectangle() if is_usual else None
    return None if values is None else values.numpy()


def _pad(
    column: Any, batch_first: Any = False, padding_value: Any = 0, padding_side: Any = "right"
) -> torch.Tensor | None:
    is_packed = type(column) is Packed
    if is_packed and column.form is Form.TENSOR and column.sample_axes > 0:
        model, lengths = column.rows, column.lengths
    elif _are_small_tensors(column) and _core.has_only_type(column := list(column), torch.Tensor):
        model, lengths = column[0], _core.lengths_of(column).tolist() if column[0].ndim else []
    else:
        return None
    # torch passes the value on as a double.
    is_exact = type(padding_value) in (int, float) and float(padding_value) == padding_value
    is_usual = type(batch_first) is bool and padding_side in ("left", "right") and any(lengths)
    if not (is_exact and is_usual and model.is_cpu and fits(padding_value, model.dtype)):
        return None
    width, is_left = max(lengths), padding_side == "left"
    out = on_heap((len(lengths), width, *model.shape[1:]), model.dtype).fill_(padding_value)
    if is_packed:
        _core.spread_rows(out, model.contiguous(), lengths, width, is_left)
    elif not _core.pad_tensors(out, column, is_left):
        return None
    return out if batch_first else (out := out.transpose(0, 1)).new_empty(out.shape).copy_(out)


_TENSOR = Stacker(_tensor, has_options=True)
_LEGACY = {torch.Tensor: None, torch.FloatTensor: torch.float32, torch.LongTensor: torch.int64}
_OF_LIBRARIES: dict[Any, Stacker] = {
    torch.stack: Stacker(_stack),
    torch.cat: Stacker(_cat, most_axes=3),
    torch.tensor: _TENSOR,
    torch.as_tensor: _TENSOR,
    **{cls: Stacker(partial(_legacy_tensor, dtype)) for cls, dtype in _LEGACY.items()},
    np.array: Stacker(_array),
    np.asarray: Stacker(_array),
    np.stack: Stacker(_array, most_axes=1),
}
COLLATE = Stacker(default_collate)
# By id, since a callee need not be hashable. One that was replaced before this import is left out.
STACKERS: dict[int, Stacker] = {
    **{id(function): row for function, row in _OF_LIBRARIES.items() if is_constant(function)},
    id(default_collate): COLLATE,
    id(DEFAULT_COLLATE): COLLATE,
}
if origin_of(pad_sequence) == ("torch.nn.utils.rnn", "pad_sequence"):
    STACKERS[id(pad_sequence)] = Stacker(_pad, has_options=True)


def join(function: Callable[..., Any], column: Any, /, *arguments: Any, **options: Any) -> Any:
    """`function(column, ...)`."""
    if type(column) is Collated:
        return column.batch
    if (stacker := STACKERS.get(id(function))) is COLLATE:
        return default_collate(column, *arguments, **options)
    if stacker is not None and default_device_type() == "cpu" and not intercepts_operations():
        # For a wrong argument, the library's function has the better message.
        with contextlib.suppress(TypeError, OverflowError):
            if (result := stacker.batched(column, *arguments, **options)) is not None:
                return result
    samples = list(column) if type(column) in (Packed, Records) else column
    return function(samples, *arguments, **options)
