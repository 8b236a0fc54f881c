"""The kinds of function that have a batched form. `table.py` says which is which."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from croupier._graph.examples import (
    device_of,
    dtype_of,
    is_nested,
    shape_of,
    shares_memory,
    size_of,
)
from croupier._graph.ops import dataframes, items, packed, ragged, shapes
from croupier._graph.ops.casts import cast
from croupier._graph.ops.numbers import as_array, refuse_unless_same_device
from croupier._graph.symbols import Array, Cells, Item, Memory, UnprovenError
from croupier._graph.trace import Trace
from croupier._inspect.samples import leaves_of, map_leaves

_CONVERSION_OPTIONS = {"dtype", "copy", "device", "ndmin", "non_blocking", "memory_format", "order"}


@dataclass(frozen=True)
class Call:
    """A function with all its arguments but the first, which are constants."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def __call__(self, subject: Any) -> Any:
        return self.function(subject, *self.arguments, **self.options)

    @property
    def name(self) -> str:
        return str(getattr(self.function, "name", None) or self.function.__name__)

    @property
    def constants(self) -> list[Any]:
        return list(leaves_of([*self.arguments, *self.options.values()], is_nested))


Rule = Callable[[Trace, Call, Any], Any]


def convert(trace: Trace, call: Call, subject: Any) -> Any:
    """The same numbers, in another type or dtype."""
    if unknown := call.options.keys() - _CONVERSION_OPTIONS:
        raise UnprovenError(f"the argument {unknown.pop()} is not known")
    if type(subject) is Cells:
        if len(call.arguments) > 1:
            raise UnprovenError("a conversion has more arguments than a dtype")
        return dataframes.converted(trace, subject, call)
    if type(subject) in (list, tuple):
        return _from_parts(trace, call, subject)
    if type(subject) is Item and _makes_floats(call, subject):
        array = items.as_array(trace, subject, as_floats=True)
    else:
        array = as_array(trace, subject)
    result = _converted(call, example := array.example)
    if shape_of(result) != shape_of(example):
        array = ragged.fixed(trace, array)
    is_copy = not shares_memory(result, example)
    facts: dict[str, Any] = {"memory": Memory(is_fresh=True) if is_copy else array.memory}
    if (dtype_of(result), shape_of(result)) != (dtype_of(example), shape_of(example)):
        register = cast(trace, array, result)
        register = shapes.reshaped(trace, register, shape_of(example), shape_of(result))
        array = array.like(result, register, **facts)
    if array.lengths and type(result) is list:
        facts["lengths"] = trace.step(packed.without_empty_rows, array.lengths)
    return array.retyped(result, **facts)


def to_number(trace: Trace, call: Call, subject: Any) -> Any:
    """`int`, `float` and `bool`, of a number."""
    example = getattr(subject, "example", subject)
    if type(example) in (list, tuple, dict) or isinstance(example, str):
        raise UnprovenError("it converts a string or a container")
    return convert(trace, call, subject)


def make_contiguous(trace: Trace, call: Call, subject: Any) -> Any:
    """`contiguous` and its kin. They copy only some samples, so the result counts as a view."""
    array = as_array(trace, subject)
    result = convert(trace, call, array)
    return result.retyped(result.example, memory=array.memory)


def construct(trace: Trace, call: Call, subject: Any) -> Any:
    """`torch.FloatTensor` and its kin, which take a single number as a size."""
    is_built = type(subject) in (list, tuple, Cells)
    if call.constants or not (is_built or shape_of(subject.example)):
        raise UnprovenError("it gives a size to a tensor's constructor")
    return convert(trace, call, subject)


def _converted(call: Call, example: Any) -> Any:
    # Running a move to a GPU would start CUDA, which a later fork cannot survive.
    is_to = call.name == "to"
    devices: list[Any] = [call.options.get("device"), *(call.arguments if is_to else ())]
    for device in devices:
        is_device = isinstance(device, str | int | torch.device) and type(device) is not bool
        if is_device and torch.device(device) != device_of(example):
            raise UnprovenError("it moves numbers between devices")
    result = call(example)
    refuse_unless_same_device(example, result)
    if size_of(result) != size_of(example):
        raise UnprovenError("a conversion changes the number of elements")
    return result


def _makes_floats(call: Call, item: Item) -> bool:
    """Whether Python's ints and floats give the same result, so that a list may mix them."""
    if not {int, float}.issuperset(map(type, leaves_of(item.example, is_nested))):
        return False
    ones = map_leaves(lambda _: 1, item.example), map_leaves(lambda _: 1.0, item.example)
    one, other = (dtype_of(_converted(call, each)) for each in ones)
    return one == other and one.is_floating_point


def _from_parts(trace: Trace, call: Call, nested: Any) -> Array:
    """As in `torch.tensor([x, y])`."""
    arrays: list[Array] = []

    def example(part: Any) -> Any:
        arrays.append(ragged.fixed(trace, as_array(trace, part)))
        return arrays[-1].example

    result = call(map_leaves(example, nested, is_nested))
    if size_of(result) != sum(size_of(each.example) for each in arrays):
        raise UnprovenError("a conversion changes the number of elements")
    return _joined(trace, arrays, result, shapes.numbered(np.empty(shape_of(result))), True)


def join(trace: Trace, call: Call, parts: Any) -> Array:
    """Several arrays, stacked or concatenated."""
    _require_integers(call)
    if type(parts) not in (list, tuple):
        raise UnprovenError("it joins the arrays of a list that differs between samples")
    arrays = [ragged.fixed(trace, as_array(trace, part)) for part in parts]
    examples = [each.example for each in arrays]
    firsts = accumulate(map(size_of, examples), initial=0)
    numbers = shapes.as_numbers(call(list(map(shapes.numbered, examples, firsts))))
    return _joined(trace, arrays, call(examples), numbers, False)


def _joined(trace: Trace, arrays: list[Array], result: Any, numbers: Any, is_number: bool) -> Array:
    refuse_unless_same_device(result, *(each.example for each in arrays))
    first, *others = (cast(trace, each, result, is_number=is_number) for each in arrays)
    shape = shape_of(arrays[0].example)
    if others:
        first = trace.step(shapes.side_by_side, first, *others)
        shape = (sum(size_of(each.example) for each in arrays),)
    return Array.of(result, shapes.select(trace, first, shape, numbers, result))


def rearrange(trace: Trace, call: Call, subject: Any) -> Any:
    """The same elements, in other places."""
    if type(subject) is Cells:
        return dataframes.rearranged(trace, subject, call)
    _require_integers(call)
    return shapes.rearranged(trace, as_array(trace, subject), call)


def reshape(trace: Trace, call: Call, subject: Any) -> Any:
    """The same elements in the same order, so ragged rows may stay ragged."""
    if type(subject) is not Cells and (subject := as_array(trace, subject)).lengths:
        _require_integers(call)
        if shapes.keeps_first_axis(subject, call):
            return shapes.rearranged_rows(trace, subject, call)
    return rearrange(trace, call, subject)


def _require_integers(call: Call) -> None:
    """Refuses other arguments, since a string could name an order of the elements in memory."""
    if not all(isinstance(each, int | np.integer | torch.Size | None) for each in call.constants):
        raise UnprovenError("an argument is not an integer")


def limit(trace: Trace, call: Call, subject: Any) -> Array:
    """`abs`, `clamp` and their kin, which round nothing."""
    array = as_array(trace, subject)
    example, result = array.example, call(array.example)
    is_array = isinstance(example, torch.Tensor | np.ndarray) and shape_of(example)
    bounds = *call.arguments, *call.options.values()
    is_scalar = all(type(each) in (int, float, type(None)) for each in bounds)
    is_alike = type(result) is type(example) and dtype_of(result) == dtype_of(example)
    if not (is_array and is_scalar and is_alike):
        raise UnprovenError("it limits a single number, or to bounds of another type")
    given = call.function, call.arguments, tuple(call.options.items())
    return array.like(result, trace.step(_apply, *given, torch.is_tensor(example), array.register))


def _apply(
    function: Callable[..., Any], arguments: Any, options: Any, is_tensor: bool, batch: torch.Tensor
) -> Any:
    result = function(batch if is_tensor else batch.numpy(), *arguments, **dict(options))
    return result if is_tensor else torch.from_numpy(result)


def fill_like(trace: Trace, call: Call, subject: Any) -> Array:
    array = as_array(trace, subject)
    if call.arguments or call.options.keys() - {"dtype"}:
        raise UnprovenError("it is given more than a dtype")
    result = call(array.example)
    value = result.reshape(-1)[0].item()
    return array.like(result, trace.step(_filled, array.register, value, dtype_of(result)))


def _filled(batch: torch.Tensor, value: Any, dtype: torch.dtype) -> torch.Tensor:
    return batch.new_full(batch.shape, value, dtype=dtype)


def measure(trace: Trace, call: Call, subject: Any) -> Any:
    """`size`, `dim` and `numel`, which the example answers."""
    array = as_array(trace, subject)
    if array.lengths and call.name == "size":
        call(array.example)
        shape = shape_with_length(trace, array)
        return operator.getitem(shape, *call.constants) if call.constants else shape
    return call(ragged.fixed(trace, array).example)


def shape_with_length(trace: Trace, array: Array) -> Any:
    shape = array.example.shape
    return (ragged.length_of(trace, array.lengths), *shape[1:]) if array.lengths else shape


def on_constants(trace: Trace, call: Call, subject: Any) -> Any:
    """A function that is known only where it gives the same for every sample."""
    raise UnprovenError("its argument differs between samples")
