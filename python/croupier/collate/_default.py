"""torch's collate rules, with arrays and numbers stacked in Rust."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data

from croupier import _core
from croupier._inputs.numbers import NUMPY_ARRAYS
from croupier._inspect.arrays import TORCH_DTYPES, is_raw_cpu_tensor, stacks_channels_last
from croupier._torch.collate_rules import (
    BUILTIN_RULES,
    apply_collate_rule,
    collate_rule,
    has_builtin_collate_rule,
)
from croupier._torch.memory import HUGE_BYTES, on_heap
from croupier._torch.private import MISSING, Need
from croupier._torch.tensors import default_device_type, intercepts_operations
from croupier.collate._columnar import Packed
from croupier.collate._context import current_allocator
from croupier.collate._walk import CONTAINER, Field, refuse_none, walk

NUMBER_DTYPES = {int: torch.int64, float: torch.float64, bool: torch.bool}

SMALL_TENSOR_BYTES = 2**14
# Below this, `torch.stack` is quicker than checking the first tensor and allocating a batch.
_FEWEST_TENSORS = 48
_IS_LEFT_TO_TORCH = Need.COLLATE in MISSING


def default_collate(batch: Any) -> Any:
    """A faster `default_collate`. It honours torch's `default_collate_fn_map`.

    >>> default_collate([{'x': 1}, {'x': 2}])
    {'x': tensor([1, 2])}
    """
    if intercepts_operations() or default_device_type() != "cpu" or _IS_LEFT_TO_TORCH:
        return torch_data.default_collate(batch)
    return walk(batch, Field(batch), default_leaf)


def default_leaf(column: Any, field: Field) -> Any:
    if type(column) is Packed:
        if (values := column.stacked()) is not None:
            return values
        column = list(column)
    cls = type(column[0])
    rule = collate_rule(cls)
    if rule is None:
        return CONTAINER
    kind, stack = _STACKERS.get(id(rule), ((), None))
    # Users may give one type the built-in rule of another, such as the float rule to ints.
    if stack is None or not issubclass(cls, kind) or type(column) not in (list, tuple):
        try:
            return apply_collate_rule(rule, column)
        except Exception as error:
            # The user's rule is not run again to find the sample.
            error.add_note(f"Raised by the collate rule for {field}, from {field.sample(0)} on")
            raise
    try:
        stacked = stack(column)
        # torch's rule covers the rest, such as promotion among mixed dtypes.
        return apply_collate_rule(rule, column) if stacked is None else stacked
    except (RuntimeError, TypeError, ValueError, OverflowError, AttributeError) as error:
        refuse_none(column, field, RuntimeError if isinstance(error, RuntimeError) else TypeError)
        if all(map(_has_shape, column)):
            field.refuse_unequal("shape", [tuple(sample.shape) for sample in column])
        sample = field.sample(_first_refused(rule, column))
        error.args = (f"cannot collate {field}, at {sample}: {error}",)
        raise


def _first_refused(rule: Callable[..., Any], column: Any) -> int:
    for position, sample in enumerate(column):
        try:
            apply_collate_rule(rule, [column[0], sample])
        except Exception:
            return position
    return 0


def _has_shape(sample: object) -> bool:
    return isinstance(sample, np.ndarray) or (
        isinstance(sample, torch.Tensor) and not sample.is_nested
    )


def _keeps_its_format(first: Any) -> bool:
    # In a worker, torch stacks into a contiguous tensor whatever the samples are.
    return stacks_channels_last(first) and torch_data.get_worker_info() is None


def _stack_tensors(column: Any) -> torch.Tensor | None:
    first, allocate = column[0], current_allocator()
    if allocate is on_heap and len(column) < _FEWEST_TENSORS:
        return None
    if not is_raw_cpu_tensor(first) or _keeps_its_format(first):
        return None
    is_plain_memory = allocate is on_heap and first.nbytes * len(column) < HUGE_BYTES
    if is_plain_memory and first.nbytes > SMALL_TENSOR_BYTES:
        return None
    out = allocate((len(column), *first.shape), first.dtype)
    if stack_small_tensors(out, column, False):
        return out
    if (
        is_plain_memory
        or set(map(type, column)) != {torch.Tensor}
        or any(sample.dtype is not first.dtype or sample.requires_grad for sample in column)
    ):
        return None
    return torch.stack(column, out=out)


def stack_small_tensors(out: torch.Tensor, tensors: Any, is_ragged: bool) -> bool:
    """Stacks into `out`. False if they differ, are strided, or are large enough for threads."""
    is_small = out.nbytes <= SMALL_TENSOR_BYTES * len(tensors)
    return is_small and _core.stack_tensors(out, tensors, is_ragged)


def _stack_arrays(column: Any) -> torch.Tensor | None:
    first = column[0]
    dtype = TORCH_DTYPES.get(first.dtype) if type(first) in NUMPY_ARRAYS else None
    if dtype is None or _keeps_its_format(first) or not has_builtin_collate_rule(torch.Tensor):
        return None
    out = current_allocator()((len(column), *first.shape), dtype)
    return out if _core.stack_arrays(out, column, False) else None


def _stack_numpy_scalars(column: Any) -> torch.Tensor | None:
    dtype = TORCH_DTYPES.get(column[0].dtype)
    if dtype is None:
        return None
    out = current_allocator()((len(column),), dtype)
    return out if _core.stack_scalars(out, column) else None


def _stack_numbers(column: Any) -> torch.Tensor | None:
    kind = type(column[0])
    if kind not in NUMBER_DTYPES:
        return None
    out = current_allocator()((len(column),), NUMBER_DTYPES[kind])
    return out if _core.write_numbers(out, [list(column)], kind, False) else None


# By id, since a user's rule need not be hashable.
_STACKERS: dict[int, tuple[Any, Callable[[Any], torch.Tensor | None]]] = {
    id(BUILTIN_RULES.tensors): (torch.Tensor, _stack_tensors),
    id(BUILTIN_RULES.arrays): (np.ndarray, _stack_arrays),
    id(BUILTIN_RULES.numpy_scalars): (np.generic, _stack_numpy_scalars),
    id(BUILTIN_RULES.ints): (int, _stack_numbers),
    id(BUILTIN_RULES.floats): (float, _stack_numbers),
}
