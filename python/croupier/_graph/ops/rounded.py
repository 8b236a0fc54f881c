"""Element-wise functions and reductions, whose rounding is each library's own affair.

Those in the table run the same kernel for a row as for a batch. A build could differ, so each is
also compared once. If it differs, it runs for each sample.
"""

from collections.abc import Callable
from functools import cache
from operator import methodcaller
from typing import Any

import numpy as np
import torch

from croupier._graph.examples import dtype_of, form_of, size_of
from croupier._graph.nodes import GuardFailedError
from croupier._graph.ops import ragged
from croupier._graph.ops.items import is_contiguous
from croupier._graph.ops.numbers import as_array
from croupier._graph.ops.rules import Call
from croupier._graph.symbols import Array, UnprovenError
from croupier._graph.trace import Trace
from croupier._torch.warnings import silenced
from croupier.collate._columnar import Form

_DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool)
# A longer row may be summed in pieces, by several threads or through a buffer.
_LONGEST_REDUCED_ROW = 4096


def elementwise(trace: Trace, call: Call, subject: Any) -> Array:
    array = _operand(trace, call, subject)
    is_tensor, result = torch.is_tensor(array.example), call(array.example)
    _require_same_bits(on_elements, call.function, is_tensor, dtype_of(array.example), 3)
    return array.like(result, trace.step(on_elements, call.function, is_tensor, array.register))


def reduction(trace: Trace, call: Call, subject: Any) -> Array:
    """A reduction over all of a sample's elements."""
    array = ragged.fixed(trace, _operand(trace, call, subject))
    example, name = array.example, call.name
    is_tensor, size = torch.is_tensor(example), size_of(example)
    # torch has one algorithm for the variance of a whole tensor, and another for that of rows.
    is_variance = is_tensor and name in ("std", "var")
    if is_variance or not 1 < size <= _LONGEST_REDUCED_ROW:
        raise UnprovenError(f"{name} could round otherwise for a batch")
    result = call(example)
    _require_same_bits(_on_rows, name, is_tensor, dtype_of(example), size)
    return Array.of(result, trace.step(_on_rows, name, is_tensor, array.register))


def _operand(trace: Trace, call: Call, subject: Any) -> Array:
    array = as_array(trace, subject)
    example = array.example
    is_usual = form_of(example) is not Form.PYTHON and dtype_of(example) in _DTYPES
    is_plain = is_usual and is_contiguous(example) and getattr(example, "is_cpu", True)
    if call.constants or not is_plain:
        raise UnprovenError(f"{call.name} could round otherwise for a batch")
    if torch.is_tensor(call(example)) != torch.is_tensor(example):
        raise UnprovenError(f"{call.name} is given the other library's array")
    return array


def on_elements(function: Callable[..., Any], is_tensor: bool, batch: torch.Tensor) -> Any:
    batch = batch.contiguous()
    return function(batch) if is_tensor else torch.from_numpy(function(batch.numpy()))


def _on_rows(name: str, is_tensor: bool, batch: torch.Tensor) -> torch.Tensor:
    rows = batch.contiguous().view(len(batch), -1)
    method = f"a{name}" if is_tensor and name in ("max", "min") else name
    result = (
        getattr(rows, method)(1) if is_tensor else torch.from_numpy(getattr(rows.numpy(), name)(1))
    )
    # Which of two zeros, or of two NaNs, is the largest depends on the order of comparing them.
    may_tie = name in ("max", "min") and rows.is_floating_point() and not (result.abs() > 0).all()
    if may_tie and (result.isnan().any() or (rows.signbit() & (rows == 0)).any()):
        raise GuardFailedError
    return result


def _require_same_bits(*case: Any) -> None:
    if not _has_same_bits(*case):
        raise UnprovenError("this build of the library rounds a batch otherwise than a sample")


@cache
def _has_same_bits(
    batched: Any, operation: Any, is_tensor: bool, dtype: torch.dtype, size: int
) -> bool:
    """Whether a batch of rows of this size gets the bits that each row gets by itself."""
    shape = max(1024 // size, 32), size
    batch = torch.from_numpy(np.random.default_rng(0).lognormal(0, 1.5, shape)).to(dtype)
    function = methodcaller(operation) if isinstance(operation, str) else operation
    with silenced():
        whole = batched(operation, is_tensor, batch)
        rows = [np.asarray(function(row)) for row in (batch if is_tensor else batch.numpy())]
    return bool(whole.numpy().tobytes() == np.array(rows).tobytes())
