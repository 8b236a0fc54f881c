"""Calls of Python's built-in functions, and of the methods of its containers."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from croupier._graph.front.objects import Objects, Super
from croupier._graph.ops.subscripts import look_up
from croupier._graph.ops.table import METHODS, OPERATOR_METHODS, MethodCall, operate
from croupier._graph.probes import MISSING, Guard, is_constant
from croupier._graph.symbols import (
    Array,
    BoundFunction,
    Cells,
    Item,
    Memory,
    Method,
    Shared,
    UnprovenError,
    is_per_sample,
    value_of,
)

# A mapping that inherits these has them through its `__iter__` and `__getitem__`.
MAPPING_METHODS = {getattr(Mapping, name): name for name in ("items", "keys", "values", "get")}

# For the containers that the code has built: how many arguments have to be constants.
_LOCAL_METHODS: dict[type, dict[str, int]] = {
    list: {"append": 0, "copy": 0, "insert": 1, "pop": 1},
    dict: {"copy": 0, "items": 0, "keys": 0, "values": 0, "get": 1, "pop": 1, "setdefault": 1},
}


class Builtins:
    def __init__(self, objects: Objects) -> None:
        trace, iterate = objects.trace, objects.iterate
        self._trace, self._objects = trace, objects
        self.functions: dict[Any, Callable[..., Any]] = {
            len: objects.length,
            list: self._list,
            tuple: lambda parts=(): tuple(iterate(parts)),
            dict: self._dict,
            iter: lambda parts: iter(iterate(parts)),
            zip: lambda *parts, **options: zip(*map(iterate, parts), **options),  # noqa: B905
            enumerate: lambda parts, start=0: enumerate(iterate(parts), trace.constant(start)),
            range: lambda *bounds: range(*trace.constant(bounds)),
            slice: slice,
            str: lambda value: str(trace.constant(value)),
            type: self._type,
            isinstance: self._isinstance,
            callable: self._callable,
            getattr: lambda owner, name, *default: objects.attribute(
                owner, trace.constant(name), *default
            ),
            hasattr: lambda owner, name: (
                objects.attribute(owner, trace.constant(name), self) is not self
            ),
            super: Super,
            torch.is_tensor: lambda value: self._isinstance(value, torch.Tensor),
        }

    def _list(self, parts: Any = ()) -> Any:
        if type(parts) not in (Item, Array) or self._objects.type_of(parts) is not list:
            return list(self._objects.iterate(parts))
        if type(parts) is Item:
            return parts.copy()
        return parts.retyped(parts.example, memory=Memory(is_fresh=True))

    def _dict(self, given: Any = (), /, **more: Any) -> dict[Any, Any]:
        objects = self._objects
        if type(given) in (dict, Item) or hasattr(type(value_of(given)), "keys"):
            return objects.mapping(given) | more
        pairs = map(objects.iterate, objects.iterate(given))
        return {self._trace.constant(key): value for key, value in pairs} | more

    def _type(self, value: Any) -> Any:
        if type(value) is Shared:
            return self._trace.ask(Guard.NONE, type, value)
        return self._trace.constant(self._objects.type_of(value))

    def _isinstance(self, value: Any, classes: Any) -> bool:
        each = self._objects.iterate(classes) if type(value_of(classes)) is tuple else [classes]
        given = tuple(map(value_of, each))
        # A class may have its own rule, which could look at more than the type.
        if not all(type(cls).__module__ in ("builtins", "abc", "torch._C") for cls in given):
            raise UnprovenError("isinstance is given a class with a metaclass of its own")
        if any(type(cls).__name__ == "tensortype" for cls in given):
            raise UnprovenError("isinstance is given a legacy tensor type")
        return issubclass(self._objects.type_of(value), given)

    def _callable(self, value: Any) -> bool:
        if type(value) in (BoundFunction, Method):
            return True
        return any("__call__" in vars(base) for base in self._objects.type_of(value).__mro__)

    def call_method(self, method: Method, arguments: list[Any], options: dict[str, Any]) -> Any:
        trace, objects, (owner, name) = self._trace, self._objects, method
        if type(owner) in _LOCAL_METHODS and not options:
            return self._on_local(owner, name, arguments)
        if type(owner) is str:
            return trace.constant(getattr(owner, name)(*trace.constant(arguments), **options))
        value = owner.example if type(owner) is Item else value_of(owner)
        if isinstance(value, Mapping) and name in ("items", "keys", "values", "get", "copy"):
            is_shared_dict = type(owner) is Shared and type(value).__getitem__ is dict.__getitem__
            if is_shared_dict and name == "get":
                return self._get(owner, *arguments)
            if name == "copy" and type(value) is not dict:
                raise UnprovenError(f"it copies a {type(value).__name__}")
            return self._on_local(objects.mapping(owner), name, arguments)
        if type(owner) is Item and type(value) is list and name == "copy":
            return self._list(owner)
        is_array = type(owner) in (Array, Item, Cells, Shared) or is_constant(owner)
        is_array &= not isinstance(value, list | tuple | dict | str)
        if not (is_array and name in METHODS | OPERATOR_METHODS):
            raise UnprovenError(f"the method {name} is not known")
        return operate(trace, MethodCall(name), [owner, *arguments], options)

    def _get(self, table: Shared, key: Any, default: Any = None) -> Any:
        if is_per_sample(key):
            return look_up(self._trace, table, key, default)
        found = self._trace.entry(table, self._trace.constant(key), f"{table.name}[{key!r}]")
        return default if found is MISSING else found

    def _on_local(self, container: Any, name: str, arguments: list[Any]) -> Any:
        if (type(container), name) == (list, "extend"):
            return container.extend(self._objects.iterate(*arguments))
        if (type(container), name) == (dict, "update"):
            return container.update(self._dict(*arguments))
        if (constants := _LOCAL_METHODS[type(container)].get(name)) is None:
            raise UnprovenError(f"the method {name} is not known")
        keys = self._trace.constant(arguments[:constants])
        return getattr(container, name)(*keys, *arguments[constants:])
