"""Python objects that each sample has: the items of lists, and their parts."""

import inspect
import operator
import weakref
from collections import namedtuple
from collections.abc import Callable
from itertools import chain, islice, repeat
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch

from croupier import _core
from croupier._graph.examples import ARRAY_TYPES, dtype_of, example_like, shape_of
from croupier._graph.nodes import SOURCES, GuardFailedError, Mode, Register
from croupier._graph.probes import Guard, Summary, signature
from croupier._graph.symbols import Array, Item, Memory, Positions, Shared, UnprovenError
from croupier._graph.trace import Trace
from croupier._inspect.arrays import TORCH_DTYPES, is_raw_cpu_tensor
from croupier._inspect.samples import leaves_of, map_leaves
from croupier._torch.memory import on_heap
from croupier.collate._context import current_allocator
from croupier.collate._default import NUMBER_DTYPES, stack_small_tensors

_SUBSCRIPTABLE = (list, tuple, dict, str, np.str_, *ARRAY_TYPES)
_MOST_FIELDS = 16
# A loop over more of a sample's items runs for each sample.
MOST_UNROLLED = 32
_SMALL_BYTES = 2**14
STORED_IN_SLOTS = (MemberDescriptorType, type(vars(namedtuple("Record", "field"))["field"]))


class _Outline(Summary, tuple[Any, ...]):
    """The types and lengths of a few items."""


def examples_in(trace: Trace, source: Any) -> list[Any]:
    """A few items of a list, tuple, dict or array of objects. Their types go into the proof."""
    if type(source) is Shared:
        trace.ask(Guard.NONE, _outline_of_few, source)
        source = source.value
    if not (examples := _few_of(source)):
        raise UnprovenError("a list is empty")
    return examples


def _few_of(source: Any) -> list[Any]:
    if isinstance(source, dict):
        return list(islice(source.values(), 3))
    return [source[at] for at in (0, len(source) // 2, -1)] if len(source) else []


def _outline_of_few(source: Any) -> _Outline:
    return _Outline(map(_outline, _few_of(source)))


def _outline(value: Any) -> Any:
    cls = type(value)
    if cls is dict and len(value) <= _MOST_FIELDS:
        return tuple(value), *map(_outline, value.values())
    if cls is list or cls is tuple:
        parts = value if cls is tuple and len(value) <= _MOST_FIELDS else value[:2]
        return cls, len(value), *map(_outline, parts)
    if cls is torch.Tensor:
        return value.dtype, value.is_nested or value.shape
    if cls is np.ndarray:
        return value.dtype, value.shape
    return cls if cls in (int, float, bool, str) else signature(cls)


def repeated(trace: Trace, value: Any) -> Register:
    """A list that has the value once for each sample."""
    return trace.step(_repeat, value, trace.batch_size())


def _repeat(value: Any, count: int) -> list[Any]:
    return [value] * count


def picked(trace: Trace, picks: Register) -> Register:
    trace.unread.pop(picks, None)
    return trace.step(_core.pick_from, SOURCES, picks)


def picked_numbers(trace: Trace, item: Item, otherwise: Callable[..., Any]) -> Register | None:
    """A list's ints or floats as one tensor, with no list of them in between.

    `otherwise` is given the objects of a batch in which they are not all of that type.
    """
    kinds = set(map(type, item.examples))
    if item.picks is None or kinds not in ({int}, {float}):
        return None
    trace.unread.pop(item.picks, None)
    return trace.step(_pick_numbers, SOURCES, item.picks, kinds.pop(), otherwise)


def _pick_numbers(lists: list[Any], picks: Any, kind: type, otherwise: Callable[..., Any]) -> Any:
    out = current_allocator()((len(picks),), NUMBER_DTYPES[kind])
    is_read = _core.pick_numbers(out, lists, picks, kind)
    return out if is_read else otherwise(_core.pick_from(lists, picks))


def _refuse(_: list[Any]) -> NoReturn:
    raise GuardFailedError


def _as_floats(numbers: list[Any]) -> torch.Tensor:
    return _join_numbers([numbers], float, False)


def checked(trace: Trace, item: Item) -> Register:
    """The objects, for batches in which they all have the example's type."""
    if len(types := {type(each).__name__ for each in item.examples}) > 1:
        raise UnprovenError(f"a list mixes the types {' and '.join(sorted(types))}")
    return trace.map(_of_type, item.register, weakref.ref(type(item.example)))


def _of_type(objects: list[Any], cls: Callable[[], Any]) -> list[Any]:
    """`cls` is a weak reference, since a proof must not keep a class of the user's alive."""
    if not _core.has_only_type(objects, cls()):
        raise GuardFailedError
    return objects


def mapped(trace: Trace, item: Item, function: Callable[..., Any], *constants: Any) -> Item:
    """`function(item, *constants)`, called for each sample. It has no side effects."""
    if type(item.example) not in _SUBSCRIPTABLE and not _is_record(item.example):
        raise UnprovenError(f"an item is of type {type(item.example).__name__}")
    given = checked(trace, item)
    objects = trace.step(map_each, given, function, *constants, mode=Mode.EACH, rows=[given])
    examples = [function(each, *constants) for each in item.examples]
    if type(item.example) in ARRAY_TYPES:  # The result may be a view.
        return Item.of(examples, objects, memory=item.memory)
    is_copy = type(item.example) is list and type(constants[0] if constants else None) is slice
    return Item.of(examples, objects, memory=Memory(is_fresh=is_copy))


def is_stored(value: Any, name: str) -> bool:
    """Whether reading the attribute just finds it in the object's dict, slot or named field."""
    cls: Any = type(value)
    in_class = inspect.getattr_static(cls, name, None)
    if cls.__getattribute__ not in (
        each.__getattribute__ for each in (object, tuple, SimpleNamespace)
    ):
        return False
    is_in_dict = not inspect.isdatadescriptor(in_class) and name in getattr(value, "__dict__", ())
    return type(in_class) in STORED_IN_SLOTS or (is_in_dict and not hasattr(cls, "__getattr__"))


def attribute(trace: Trace, item: Item, name: str) -> Item:
    objects = trace.step(_stored_attributes, checked(trace, item), name)
    return Item.of([getattr(each, name) for each in item.examples], objects)


def _stored_attributes(objects: list[Any], name: str) -> list[Any]:
    if not is_stored(objects[0], name):
        raise GuardFailedError
    return list(map(operator.attrgetter(name), objects))


def _is_record(value: Any) -> bool:
    return isinstance(value, tuple) and type(value).__getitem__ is tuple.__getitem__


def map_each(objects: list[Any], function: Callable[..., Any], *constants: Any) -> list[Any]:
    return list(map(function, objects, *map(repeat, constants)))


def parts_of(trace: Trace, item: Item) -> list[Item]:
    """The items of a tuple or a list, which has the example's length in every sample."""
    if len({len(each) for each in item.examples}) > 1 or len(item.example) > MOST_UNROLLED:
        raise UnprovenError("it goes through a long or ragged list")
    cls, length = weakref.ref(type(item.example)), len(item.example)
    objects = trace.map(_of_length, item.register, cls, length)
    return [
        Item.of([each[at] for each in item.examples], trace.map(column_of, objects, at))
        for at in range(length)
    ]


def column_of(rows: list[Any], at: int) -> list[Any]:
    return list(map(operator.itemgetter(at), rows))


def fields_of(trace: Trace, item: Item) -> dict[Any, Item]:
    """The items of a dict, which has the example's keys in every sample."""
    keys = trace.constant(tuple(item.example))
    same = trace.step(_with_keys, checked(trace, item), keys)
    return {key: mapped(trace, Item.of(item.examples, same), operator.getitem, key) for key in keys}


def _with_keys(objects: list[Any], keys: tuple[Any, ...]) -> list[Any]:
    if list(map(tuple, objects)).count(keys) < len(objects):
        raise GuardFailedError
    return objects


def lengths_of(trace: Trace, item: Item) -> Register:
    len(item.example)  # It raises for an item that has no length.
    if type(item.example) not in _SUBSCRIPTABLE:
        raise UnprovenError(f"it asks a {type(item.example).__name__} for its length")
    return trace.step(_core.lengths_of, checked(trace, item))


def is_small(value: Any) -> bool:
    """Whether copying it takes less time than calling a function on it."""
    return type(value) not in ARRAY_TYPES or value.nbytes <= _SMALL_BYTES


def as_array(trace: Trace, item: Item, *, as_floats: bool = False) -> Array:
    """The items' numbers as one batch. With `as_floats`, ints and floats may be mixed."""
    if not all(map(is_small, item.examples)):
        raise UnprovenError("a list holds arrays that are too large to copy for one operation")
    example = map_leaves(lambda _: 1.0, item.example) if as_floats else example_like(item.example)
    memory = item.memory
    if not (shape := shape_of(example)):
        if as_floats:
            register = trace.step(_as_floats, item.register)
        else:
            numbers = picked_numbers(trace, item, _refuse)
            register = numbers or _stack(trace, checked(trace, item), example)
        return Array.of(example, register, memory=memory)
    if 0 in shape:
        raise UnprovenError("the first item is empty")
    lengths, objects = lengths_of(trace, item), checked(trace, item)
    if type(example) in ARRAY_TYPES:
        strides = None if is_contiguous(item.example) else _strides_of(item.example)
        rows = trace.step(_join_arrays, objects, lengths, dtype_of(example), shape[1:], strides)
    else:
        rows = _join_lists(trace, objects, example, set(map(type, leaves_of(example))), as_floats)
        rows = trace.step(_as_rows, rows, lengths, shape[1:])
    varies = len({len(each) for each in item.examples}) > 1
    return Array.of(example, rows, memory=memory, lengths=lengths, varies=varies)


def _stack(trace: Trace, objects: Register, example: Any) -> Register:
    return trace.step(_stack_each, objects, type(example), dtype_of(example), shape_of(example))


def _join_lists(
    trace: Trace, lists: Register, example: Any, kinds: set[type], as_floats: bool
) -> Register:
    """The leaves of nested lists, end to end. Only the outermost lists may differ in length."""
    if type(example) is tuple:
        lists = trace.step(map_each, lists, list)
    if type(example[0]) in NUMBER_DTYPES and NUMBER_DTYPES.keys() >= kinds:
        kind = float if float in kinds else type(example[0])
        return trace.step(_join_numbers, lists, kind, kind is float and not as_floats)
    parts, cls = trace.step(_flatten, lists), weakref.ref(type(example[0]))
    if type(example[0]) not in (list, tuple):
        return _stack(trace, trace.step(_of_type, parts, cls), example[0])
    parts = trace.step(_of_length, parts, cls, len(example[0]))
    return _join_lists(trace, parts, example[0], kinds, as_floats)


def _flatten(lists: list[Any]) -> list[Any]:
    return list(chain.from_iterable(lists))


def _of_length(objects: list[Any], cls: Callable[[], Any], length: int) -> list[Any]:
    if set(map(len, _of_type(objects, cls))) != {length}:
        raise GuardFailedError
    return objects


def _as_rows(leaves: torch.Tensor, lengths: Positions, shape: tuple[int, ...]) -> torch.Tensor:
    if not lengths.all():
        raise GuardFailedError  # An empty list has no dtype of its own.
    return leaves.view(-1, *shape) if shape or leaves.ndim > 1 else leaves


def _join_numbers(lists: list[Any], kind: type, needs_a_float: bool) -> torch.Tensor:
    out = on_heap((sum(map(len, lists)),), NUMBER_DTYPES[kind])
    if not _core.join_numbers(out, lists, kind, needs_a_float):
        raise GuardFailedError
    return out


def _stack_each(
    objects: list[Any], cls: type, dtype: torch.dtype, shape: tuple[int, ...]
) -> torch.Tensor:
    if cls in NUMBER_DTYPES:
        return _join_numbers([objects], cls, False)
    out = on_heap((len(objects), *shape), dtype)
    if cls in ARRAY_TYPES and objects[0].shape == shape:
        return _fill(out, objects, is_ragged=False)
    if not _core.stack_scalars(out, objects):
        raise GuardFailedError
    return out


def _join_arrays(
    arrays: list[Any],
    lengths: Positions,
    dtype: torch.dtype,
    row_shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
) -> torch.Tensor:
    """Concatenates them. Later nodes rely on their having `strides`, or being contiguous."""
    if (first := arrays[0]).shape[1:] != row_shape:
        raise GuardFailedError
    out = on_heap((int(lengths.sum()), *row_shape), dtype)
    # That copy takes only contiguous tensors, and finds out sooner than Python could.
    if strides is None and first.dtype is dtype and stack_small_tensors(out, arrays, True):
        return out
    if strides is None:
        fits = all(map(is_contiguous, arrays))
    else:
        fits = set(map(_strides_of, arrays)) == {strides}
    if not fits:
        raise GuardFailedError
    return _fill(out, arrays, is_ragged=True)


def is_contiguous(array: Any) -> bool:
    return array.is_contiguous() if isinstance(array, torch.Tensor) else array.flags.c_contiguous


def _strides_of(array: Any) -> tuple[int, ...]:
    return tuple(array.strides if isinstance(array, np.ndarray) else array.stride())


def _fill(out: torch.Tensor, arrays: list[Any], *, is_ragged: bool) -> torch.Tensor:
    first = arrays[0]
    if TORCH_DTYPES.get(first.dtype, first.dtype) != out.dtype:
        raise GuardFailedError
    if not isinstance(first, torch.Tensor):
        if not _core.stack_arrays(out, arrays, is_ragged):
            raise GuardFailedError
    elif not stack_small_tensors(out, arrays, is_ragged):
        if not all(is_raw_cpu_tensor(each) and each.dtype == out.dtype for each in arrays):
            raise GuardFailedError
        (torch.cat if is_ragged else torch.stack)(arrays, out=out)
    return out
