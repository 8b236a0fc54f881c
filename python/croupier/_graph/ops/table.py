"""The one table of known operations. To add one, give it a row here and a case in the tests."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import MethodDescriptorType
from typing import Any

import numpy as np
import torch

from croupier._graph.ops import arithmetic, rounded, rules
from croupier._graph.ops.subscripts import is_data
from croupier._graph.probes import Guard, is_constant
from croupier._graph.symbols import Shared, UnprovenError, is_per_sample
from croupier._graph.trace import Trace

_ELEMENTWISE = (
    "exp expm1 log log1p log2 log10 sqrt square sin cos tanh floor ceil sign isnan isfinite"
)
_REDUCTIONS = "sum mean std var max min argmax argmin any all"
_LIMITS = "abs clamp clip nan_to_num"
_FACTORIES = "zeros ones full arange eye"

# For each rule: methods of arrays and pandas objects, and functions of torch, NumPy and Python.
# None of them has a side effect or draws a random number.
_TABLE: dict[rules.Rule, tuple[str, str, str, list[Any]]] = {
    rules.convert: (
        "astype to type float double half bfloat16 long int short char byte bool item tolist "
        "to_list numpy to_numpy clone copy detach cpu",
        "tensor as_tensor asarray from_numpy clone",
        "array asarray copy float16 float32 float64 int8 int16 int32 int64 uint8 uint16 bool_",
        [],
    ),
    rules.to_number: ("", "", "", [int, float, bool]),
    rules.make_contiguous: ("contiguous", "", "ascontiguousarray", []),
    rules.construct: (
        "",
        "Tensor FloatTensor DoubleTensor HalfTensor LongTensor IntTensor ShortTensor CharTensor "
        "ByteTensor BoolTensor",
        "",
        [],
    ),
    rules.reshape: (
        "reshape view flatten ravel unsqueeze",
        "reshape flatten ravel unsqueeze",
        "reshape ravel expand_dims",
        [],
    ),
    rules.rearrange: (
        "squeeze permute transpose t swapaxes movedim flip repeat tile expand drop",
        "squeeze permute transpose t swapaxes movedim flip tile",
        "squeeze transpose swapaxes moveaxis flip fliplr flipud repeat tile",
        [],
    ),
    rules.limit: (_LIMITS, _LIMITS, "abs clip nan_to_num", []),
    rounded.elementwise: (_ELEMENTWISE, _ELEMENTWISE, _ELEMENTWISE, []),
    rounded.reduction: (_REDUCTIONS, _REDUCTIONS, _REDUCTIONS, []),
    rules.fill_like: ("", "zeros_like ones_like", "zeros_like ones_like", []),
    rules.join: ("", "cat concat stack hstack vstack", "concatenate stack hstack vstack", []),
    rules.measure: ("size dim numel", "", "", []),
    rules.on_constants: ("", _FACTORIES, _FACTORIES, [min, max, abs, round]),
}

# Tensor methods that are other names for an operator.
OPERATOR_METHODS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "lt": operator.lt,
}

METHODS = {name: rule for rule, (names, *_) in _TABLE.items() for name in names.split()}
FUNCTIONS = {
    function: rule
    for rule, (_, of_torch, of_numpy, builtins) in _TABLE.items()
    for function in (
        *(getattr(torch, name) for name in of_torch.split()),
        *(getattr(np, name) for name in of_numpy.split()),
        *builtins,
    )
    if is_constant(function)  # One that was replaced before this import is the user's own code.
}


@dataclass(frozen=True)
class MethodCall:
    name: str

    def __call__(self, subject: Any, *arguments: Any, **options: Any) -> Any:
        return getattr(subject, self.name)(*arguments, **options)


def is_patched(name: str) -> bool:
    method = getattr(torch.Tensor, name, None)
    return not (is_constant(method) or isinstance(method, MethodDescriptorType))


def operate(
    trace: Trace, function: Callable[..., Any], arguments: list[Any], options: dict[str, Any]
) -> Any:
    """The result of a call of a function or a method in the table."""
    method = function.name if type(function) is MethodCall else None
    if method and trace.ask(Guard.NONE, is_patched, method):
        raise UnprovenError(f"Tensor.{method} is patched")
    trace.ask(Guard.SAME_OBJECT, torch.get_default_dtype)
    if method in OPERATOR_METHODS:
        return _with_operator(trace, OPERATOR_METHODS[method], *arguments, **options)
    rule = METHODS[method] if method else FUNCTIONS[function]
    options = {name: trace.constant(value) for name, value in options.items()}
    # NumPy's `nan_to_num` works in place if its second argument is false.
    may_edit = rule is rules.limit and (
        "copy" in options or (function is np.nan_to_num and arguments[1:])
    )
    if may_edit or options.keys() & {"out", "inplace"} or not arguments:
        raise UnprovenError("it works in place, or names its first argument")
    subject, rest = arguments[0], tuple(trace.constant(arguments[1:]))
    if is_per_sample(subject):
        return rule(trace, rules.Call(function, rest, options), subject)
    if type(subject) is not Shared or not is_data(subject.value):
        subject = trace.constant(subject)
    is_size = rule is rules.construct and (
        rest or isinstance(subject, int | np.integer | torch.Size)
    )
    devices = (*rest, *options.values()) if rule is rules.convert else [options.get("device")]
    if is_size or any(isinstance(each, torch.device) or "cuda" in str(each) for each in devices):
        raise UnprovenError("it makes a tensor that is unset, or on another device")
    if is_constant(subject) and is_constant(value := function(subject, *rest, **options)):
        return value
    call = partial(_call, function, tuple(options))
    result = trace.ask(Guard.RECOMPUTED, call, subject, *rest, *options.values())
    if type(result) is Shared:
        result.is_fresh = rule is rules.on_constants and function not in (min, max)
    return result


def _with_operator(trace: Trace, function: Callable[..., Any], tensor: Any, other: Any) -> Any:
    is_plain = type(other) in (int, float) or torch.is_tensor(getattr(other, "value", None))
    if not (is_plain and is_per_sample(tensor) and isinstance(tensor.example, torch.Tensor)):
        raise UnprovenError("a tensor's method is given more than a number or a shared tensor")
    rule = arithmetic.calculate if function in arithmetic.EXACT else arithmetic.compare
    return rule(trace, function, tensor, other)


def _call(function: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    split = len(values) - len(names)
    return function(*values[:split], **dict(zip(names, values[split:], strict=True)))
