"""Changing the dtype of a batch, to the same bits as for each sample."""

from typing import Any

import numpy as np
import torch

from croupier._graph.examples import dtype_of, form_of
from croupier._graph.nodes import GuardFailedError, Register
from croupier._graph.symbols import Array, UnprovenError
from croupier._graph.trace import Trace
from croupier._inspect.arrays import TORCH_DTYPES
from croupier.collate._columnar import Form

REAL_DTYPES = {torch.bfloat16, *(each for each in TORCH_DTYPES.values() if not each.is_complex)}
# Up to here, a float64 holds every integer, and no other rounds to it.
EXACT_INTEGERS = 2**53 - 1

# The C base class of `Tensor`, whose methods cannot be patched.
_TENSOR: Any = torch.Tensor.__base__
_QUICKER_THAN_TO = {torch.float32: _TENSOR.float, torch.int64: _TENSOR.long}

PLAIN_CASTS = (_TENSOR.to, *_QUICKER_THAN_TO.values())


def cast(trace: Trace, array: Array, result: Any, *, is_number: bool = False) -> Register:
    """The array in the dtype of the example `result`.

    A number or a list is converted by other code than an array is, which checks ranges and goes
    through float64. `is_number` says that the array is converted as one.
    """
    old, new = dtype_of(array.example), dtype_of(result)
    if old == new:
        return array.register
    if not REAL_DTYPES.issuperset((old, new)):
        raise UnprovenError(f"it converts {old} to {new}")
    is_number |= not isinstance(array.example, torch.Tensor | np.ndarray)
    register = array.register
    if limits := _limits(old, new, is_number or form_of(result) is Form.PYTHON):
        register = trace.step(within, register, *limits, is_view=True)
    if old is torch.bool and isinstance(array.example, np.ndarray) and new is not torch.uint8:
        register = trace.step(_as_bytes, register)
    # torch rounds twice, by way of float32.
    if (old, new, form_of(result)) == (torch.float64, torch.float16, Form.NUMPY):
        return trace.step(_to_half, register)
    if new in _QUICKER_THAN_TO:
        return trace.step(_QUICKER_THAN_TO[new], register)
    return trace.step(_TENSOR.to, register, new)


def _limits(old: torch.dtype, new: torch.dtype, is_number: bool) -> tuple[float, float] | None:
    """The range in which every way of converting agrees, unless they all do for any value."""
    if torch.bool in (old, new):
        return None
    if new.is_floating_point:
        if is_number and new.itemsize == 2:
            largest = min(torch.finfo(new).max, EXACT_INTEGERS)
            return -largest, largest
        is_rounded_twice = is_number and old in (torch.int64, torch.uint64) and new.itemsize < 8
        return (-EXACT_INTEGERS, EXACT_INTEGERS) if is_rounded_twice else None
    low, high = torch.iinfo(new).min, min(torch.iinfo(new).max, 2**63 - 1)
    if old.is_floating_point:  # Outside the range, the result depends on the instructions used.
        return low, high
    fits = low <= torch.iinfo(old).min and torch.iinfo(old).max <= high
    return (low, high) if is_number and not fits else None


def within(batch: torch.Tensor, low: float, high: float) -> torch.Tensor:
    values = (batch.float() if batch.dtype == torch.bfloat16 else batch).numpy(force=True)
    if not (low <= values.min().item() and values.max().item() <= high):
        raise GuardFailedError
    return batch


def _as_bytes(batch: torch.Tensor) -> torch.Tensor:
    """Booleans as uint8, which torch converts with vector code."""
    return batch.view(torch.uint8).clamp_max(1)


def _to_half(batch: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(batch.numpy().astype(np.float16))
