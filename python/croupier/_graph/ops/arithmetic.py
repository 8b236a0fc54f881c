"""Arithmetic and comparisons.

Only operations that IEEE 754 rounds exactly are here. Others, such as `exp`, can give other bits in
a vector instruction than for one number.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from croupier._graph.examples import ARRAY_TYPES, dtype_of, example_like, form_of, shape_of
from croupier._graph.nodes import GuardFailedError, Register
from croupier._graph.ops import ragged
from croupier._graph.ops.casts import EXACT_INTEGERS, REAL_DTYPES, cast, within
from croupier._graph.ops.numbers import as_array, refuse_unless_same_device
from croupier._graph.ops.positions import affine_of, base_positions, is_integer
from croupier._graph.ops.shapes import reshaped
from croupier._graph.symbols import Affine, Array, Positions, Shared, UnprovenError, is_per_sample
from croupier._graph.trace import MOST_INDICES, Trace
from croupier.collate._columnar import Form

Operator = Callable[..., Any]

EXACT = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg)
ON_INTEGERS = (operator.floordiv, operator.mod)
_IN_PLACE = {
    operator.add: operator.iadd,
    operator.sub: operator.isub,
    operator.mul: operator.imul,
    operator.truediv: operator.itruediv,
}
_NUMPY_PROMOTES_BY_VALUE = np.__version__.startswith("1.")


def calculate(trace: Trace, function: Operator, *given: Any) -> Array:
    operands = [_operand(trace, each) for each in given]
    if function is operator.pow and _is_square(*operands):
        return calculate(trace, operator.mul, operands[0], operands[0])
    examples = list(map(_example_of, operands))
    with np.errstate(all="ignore"):
        result = function(*examples)
    if isinstance(result, list | tuple | str | bytes):
        raise UnprovenError("it repeats or formats a sequence")
    # In a narrower dtype, the end of a window could wrap around.
    is_wide = is_integer(result) and dtype_of(result) in (torch.int32, torch.int64)
    affine = _affine(function, operands) if is_wide else None
    if affine is not None and _is_worked_out_later(trace, affine, result):
        return Array(lambda: result, partial(_affine_batch, trace, affine), affine=affine)
    affine = affine if affine and affine.base and dtype_of(result) == torch.int32 else None
    _require_exact(function, operands, examples, result)

    ndim, arrays = len(shape_of(result)), [each for each in operands if type(each) is Array]
    others = [each for each, kind in zip(examples, operands, strict=True) if kind is not arrays[0]]
    # Then the operation does the same to each row, however many there are.
    is_rowwise = len(arrays) == 1 and all(np.ndim(each) < ndim for each in others)
    lengths = arrays[0].lengths if is_rowwise and len(shape_of(arrays[0].example)) == ndim else None
    inputs = []
    for each in operands:
        if type(each) is Array:
            array = each if lengths else ragged.fixed(trace, each)
            shape = shape_of(array.example)
            each = cast(trace, array, result)
            if type(array.example) is int and form_of(result) is Form.PYTHON:
                most = 2**31 if function is operator.mul else EXACT_INTEGERS
                each = trace.step(within, each, -most, most, is_view=True)
            each = reshaped(trace, each, shape, (1,) * (ndim - len(shape)) + shape)
        inputs.append(each)
    varying = tuple(type(each) is Array for each in operands)
    register = trace.step(_KERNELS[form_of(result)], function, dtype_of(result), varying, *inputs)
    return Array.of(result, register, lengths=lengths, varies=arrays[0].varies, affine=affine)


def _is_square(base: Any, exponent: Any) -> bool:
    """Whether it squares an array of floats, which both libraries do by multiplying."""
    if type(base) is not Array or type(exponent) is not int or exponent != 2:
        return False
    is_array = type(base.example) in ARRAY_TYPES and bool(shape_of(base.example))
    return is_array and dtype_of(base.example).is_floating_point


def calculate_in_place(trace: Trace, function: Operator, array: Array, other: Any) -> Array:
    if not array.memory.is_fresh or function not in _IN_PLACE:
        raise UnprovenError("it changes an array in place, which may be the dataset's own", None)
    example = example_like(array.example)
    _IN_PLACE[function](example, _example_of(_operand(trace, other)))
    result = calculate(trace, function, array, other)
    register = cast(trace, result, example)
    trace.note_edit(array.memory)
    return result.like(example, register, memory=array.memory)


def _operand(trace: Trace, value: Any) -> Any:
    if is_per_sample(value):
        array = as_array(trace, value)
        if type(array.example) in (list, tuple):
            raise UnprovenError("it joins or repeats a list")
        return array
    if type(value) is Shared and type(value.value) in ARRAY_TYPES:
        trace.shape(value)
        return value
    return trace.constant(value)


def _example_of(operand: Any) -> Any:
    if type(operand) is Shared:
        return example_like(operand.value)
    return operand.example if type(operand) is Array else operand


def _require_exact(
    function: Operator, operands: list[Any], examples: list[Any], result: Any
) -> None:
    dtype, form = dtype_of(result), form_of(result)
    is_on_integers = function in ON_INTEGERS and not dtype.is_floating_point
    if not (function in EXACT or (is_on_integers and type(operands[1]) is int)):
        raise UnprovenError(f"the operator {function.__name__} is not known")
    # torch computes these in float32 where an operand is a single number.
    if dtype not in REAL_DTYPES or (dtype.is_floating_point and dtype.itemsize == 2):
        raise UnprovenError(f"it computes in {dtype}")
    scalars = [each for each in operands if type(each) is Array and not shape_of(each.example)]
    if form is Form.TENSOR:
        left, right = examples[0], examples[-1]
        refuse_unless_same_device(result, *(each for each in examples if torch.is_tensor(each)))
        # `number / tensor` multiplies by the reciprocal.
        is_reciprocal = function is operator.truediv and not torch.is_tensor(left)
        if (
            isinstance(left, np.ndarray | np.generic)
            or isinstance(right, np.ndarray | list | tuple)
            or (is_reciprocal and type(operands[0]) is Array)
            or (not result.is_cpu and any(not torch.is_tensor(each.example) for each in scalars))
        ):
            raise UnprovenError("it mixes a tensor with a NumPy array or another sample's number")
    elif any(map(torch.is_tensor, examples)):
        raise UnprovenError("it mixes a tensor with a NumPy array")
    elif _NUMPY_PROMOTES_BY_VALUE and scalars and shape_of(result):
        raise UnprovenError("NumPy 1 chooses the dtype by the value of each sample's number")
    elif form is Form.PYTHON and any(abs(each) > 2**31 for each in operands if type(each) is int):
        raise UnprovenError("an integer is large")


def _affine(function: Operator, operands: list[Any]) -> Affine | None:
    """The result as a multiple of one integer, plus a constant. That is how windows are found."""
    if len(operands) != 2 or not all(is_integer(_example_of(each)) for each in operands):
        return None
    if any(type(each) is Shared for each in operands):
        return None
    affines = [affine_of(each) for each in operands if type(each) is Array]
    (a, b), (c, d) = (
        affine_of(each)[1:] if type(each) is Array else (0, int(each)) for each in operands
    )
    if len({affine.base for affine in affines}) > 1:
        return None
    if function in (operator.add, operator.sub):
        return Affine(affines[0].base, function(a, c), function(b, d))
    is_linear = function is operator.mul and not a * c
    return Affine(affines[0].base, a * d + c * b, b * d) if is_linear else None


def _is_worked_out_later(trace: Trace, affine: Affine, result: Any) -> bool:
    """Whether the values can wait until they are used. A subscript needs only scale and offset."""
    if affine.base is None:
        trace.limit_index()
    is_small = abs(affine.scale) < 2**20 and abs(affine.offset) < 2**60
    return is_small and dtype_of(result) == torch.int64


def _affine_batch(trace: Trace, affine: Affine) -> Register:
    base = base_positions(trace, affine)
    return trace.step(_scale, base, affine.scale, affine.offset, bool(affine.base))


def _scale(base: Positions, scale: int, offset: int, may_overflow: bool) -> torch.Tensor:
    if may_overflow and max(-int(base.min()), int(base.max())) * abs(scale) > 2**62:
        raise GuardFailedError
    return torch.from_numpy(base * scale + offset)


def in_torch(function: Operator, dtype: torch.dtype, _: Any, *operands: Any) -> torch.Tensor:
    if (result := function(*operands)).dtype is not dtype:
        raise GuardFailedError
    return result  # type: ignore[no-any-return]


def _in_numpy(function: Operator, dtype: torch.dtype, varying: Any, *operands: Any) -> torch.Tensor:
    arrays = [
        each.numpy() if is_batch else each for each, is_batch in zip(operands, varying, strict=True)
    ]
    return in_torch(torch.from_numpy, dtype, None, function(*arrays))


def _in_python(
    function: Operator, dtype: torch.dtype, varying: Any, *operands: Any
) -> torch.Tensor:
    # Python refuses any division by zero, but NumPy does not flag that of NaN or infinity.
    if function is operator.truediv and not np.asarray(operands[1]).all():
        raise GuardFailedError
    with np.errstate(all="raise"):
        return _in_numpy(function, dtype, varying, *operands)


_KERNELS: dict[Form, Operator] = {
    Form.TENSOR: in_torch,
    Form.NUMPY: _in_numpy,
    Form.PYTHON: _in_python,
}


def compare(trace: Trace, function: Operator, left: Any, right: Any) -> Array | bool:
    """A comparison of the index gives a constant, and limits the proof to where that holds."""
    operands = [_operand(trace, each) for each in (left, right)]
    affine = _affine(operator.sub, operands)
    if affine is not None and affine.base is None:
        return _decide(trace, function, affine)
    array, other = operands
    if (
        type(array) is not Array
        or type(other) not in (int, float)
        or (type(array.example), type(other)) == (int, float)
    ):
        raise UnprovenError("it compares a value that differs between samples")
    if torch.tensor(other, dtype=torch.float64).to(dtype_of(array.example)).item() != other:
        raise UnprovenError("it compares with a number that the dtype cannot hold")
    result = function(array.example, other)
    kernel = _KERNELS[form_of(result)]
    register = trace.step(kernel, function, torch.bool, (True, False), array.register, other)
    return array.like(result, register)


def _decide(trace: Trace, function: Operator, difference: Affine) -> bool:
    def holds_at(index: int) -> bool:
        return bool(function(difference.scale * index + difference.offset, 0))

    # It can change only where the difference passes zero.
    zero = -difference.offset // (difference.scale or 1)
    changes = (at for at in (zero, zero + 1) if at > 0 and holds_at(at) != holds_at(0))
    trace.skip_code()
    trace.limit_index(min(changes, default=MOST_INDICES))
    return holds_at(0)
