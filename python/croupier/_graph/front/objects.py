"""Python's own protocols, on symbols: attributes, lengths, truth and iteration."""

import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, KeysView, MappingView
from enum import EnumType
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._graph.examples import ARRAY_TYPES, shape_of
from croupier._graph.ops import dataframes, items, ragged, rules, shapes, text
from croupier._graph.ops.numbers import as_array
from croupier._graph.ops.subscripts import DICTS, is_data, subscript
from croupier._graph.ops.table import METHODS, OPERATOR_METHODS
from croupier._graph.probes import MISSING, Guard, is_constant, is_of_library
from croupier._graph.symbols import (
    PER_SAMPLE,
    Accessor,
    Array,
    BoundFunction,
    Cells,
    Item,
    Method,
    Picture,
    Shared,
    UnprovenError,
    value_of,
)
from croupier._graph.trace import Trace
from croupier._text.tokenizers import is_tokenizer

_PLAIN_LOOKUPS = [
    vars(cls).get("__getattribute__") for cls in (object, dict, list, tuple, SimpleNamespace)
]
_LOCAL = (tuple, list, dict, str, bytes, range, torch.Size)
_LAYOUT = ("shape", "ndim", "dtype", "device")


class Super(NamedTuple):
    """The result of `super(cls, receiver)`."""

    cls: Any
    receiver: Any


def class_attribute(value: Any, name: str, after: type | None = None) -> Any:
    """The attribute of the value's class as it is stored, so no descriptor runs. Or `MISSING`."""
    bases = type(value).__mro__
    for base in bases if after is None else bases[bases.index(after) + 1 :]:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def _has_plain_lookup(value: Any) -> bool:
    return any(class_attribute(value, "__getattribute__") is each for each in _PLAIN_LOOKUPS)


def _has_true_class(value: Any) -> bool:
    return class_attribute(value, "__class__") is vars(object)["__class__"]


def _is_builtin_method(value: Any, name: str) -> bool:
    """Whether a dict, list or tuple has this method from its built-in class."""
    owner = getattr(class_attribute(value, name), "__objclass__", None)
    return owner in (*DICTS, list, tuple)


def _required(found: Any, name: str) -> Any:
    if found is MISSING:
        raise UnprovenError(f"the attribute {name} is missing or not known")
    return found


class Objects:
    """The protocols. `call` runs the properties and the special methods of the user's classes."""

    def __init__(self, trace: Trace, call: Callable[..., Any]) -> None:
        self.trace, self._call = trace, call

    # Attributes

    def attribute(self, owner: Any, name: str, default: Any = MISSING) -> Any:
        found = self._find(owner, name)
        return _required(default if found is MISSING else found, name)

    def _find(self, owner: Any, name: str) -> Any:
        trace, value = self.trace, value_of(owner)
        if type(owner) is ModuleType:
            found = _required(trace.entry(vars(owner), name), name)
            return found if is_of_library(owner.__name__) else trace.from_outside(found)
        if type(owner) is Super:
            found = trace.ask(Guard.NONE, class_attribute, owner.receiver, name, owner.cls)
            if type(value_of(found)) is not FunctionType:
                raise UnprovenError(f"super().{name} is not a method written in Python")
            return BoundFunction(found, owner.receiver)
        if type(owner) is Picture and name == "convert":
            return Method(owner, name)
        if isinstance(owner, PER_SAMPLE):
            return self._of_sample(owner, name)
        if type(owner) is dict and trace.is_encoding(owner):
            if name not in (*owner, "items", "keys", "values", "get", "pop", "update"):
                raise UnprovenError(f"a tokenizer's {name} is not known")
            return owner.get(name) or Method(owner, name)
        if is_tokenizer(value):
            return self._of_tokenizer(owner, name)
        if type(owner) is not Shared or type(value) in (list, tuple, *DICTS):
            return self._of_plain_value(owner, name)
        if type(value) in ARRAY_TYPES or dataframes.is_table(value):
            return self._of_data(owner, name)
        if name == "__class__" and trace.ask(Guard.NONE, _has_true_class, owner):
            return trace.ask(Guard.NONE, type, owner)
        if isinstance(value, type):
            return self._of_class(owner, name)
        return self._of_instance(owner, name)

    def _of_plain_value(self, owner: Any, name: str) -> Any:
        value = value_of(owner)
        if not (is_constant(owner) or type(value) in (*_LOCAL, *DICTS, slice)):
            raise UnprovenError(f"the attribute {name} is not known")
        if (found := getattr(value, name, MISSING)) is MISSING:
            return MISSING
        if inspect.isroutine(found) and not isinstance(value, type | FunctionType):
            return Method(owner, name)
        if type(owner) is Shared or isinstance(value, type | FunctionType):
            raise UnprovenError(f"the attribute {name} is not known")
        return found if type(value) is slice else self.trace.constant(found)

    def _of_instance(self, owner: Shared, name: str) -> Any:
        trace, label = self.trace, f"{owner.name}.{name}"
        if not trace.ask(Guard.NONE, _has_plain_lookup, owner):
            raise UnprovenError(f"{owner.name} has its own attribute lookup")
        in_class = trace.ask(Guard.NONE, class_attribute, owner, name)
        if type(value_of(in_class)) is property:
            return self._call(trace.ask(Guard.NONE, getattr, in_class, "fget"), owner)
        if type(value_of(in_class)) in items.STORED_IN_SLOTS:
            return trace.ask(Guard.SAME_OBJECT, getattr, owner, name, name=label)
        if inspect.isdatadescriptor(value_of(in_class)):
            raise UnprovenError(f"{label} is a descriptor")
        if type(owner.value).__dictoffset__:
            namespace = trace.ask(Guard.NONE, vars, owner)
            if (found := trace.entry(namespace, name, label)) is not MISSING:
                return found
        if in_class is not MISSING:
            return self._bound(in_class, owner, name)
        fallback = self.special(owner, "__getattr__")
        return MISSING if fallback is MISSING else self._call(fallback, name)

    def _of_tokenizer(self, owner: Shared, name: str) -> Any:
        text.require_known(self.trace, owner)
        if name in text.BATCHED_METHODS + text.PURE_METHODS and hasattr(owner.value, name):
            return Method(owner, name)
        if not text.is_setting(name):
            raise UnprovenError(f"a tokenizer's {name} is not known")
        return self.trace.ask(Guard.RECOMPUTED, getattr, owner, name, name=name)

    def _bound(self, found: Any, owner: Any, name: str) -> Any:
        trace, value = self.trace, value_of(found)
        if type(value) is FunctionType:
            return BoundFunction(found, owner)
        if type(value) in (staticmethod, classmethod):
            function = trace.ask(Guard.NONE, getattr, found, "__func__")
            cls = trace.ask(Guard.NONE, type, owner)
            return function if type(value) is staticmethod else BoundFunction(function, cls)
        if value is MISSING:
            return MISSING
        if trace.ask(Guard.NONE, _is_builtin_method, owner, name):
            return Method(owner, name)
        if hasattr(type(value), "__get__"):
            raise UnprovenError(f"{name} is a descriptor")
        cls, label = trace.ask(Guard.NONE, type, owner), f"{owner.name}.{name}"
        return trace.from_outside(trace.ask(Guard.SAME_OBJECT, getattr, cls, name, name=label))

    def _of_class(self, owner: Shared, name: str) -> Any:
        stored = self.trace.ask(Guard.NONE, inspect.getattr_static, owner, name, MISSING)
        is_plain = type(value_of(stored)) in (FunctionType, staticmethod)
        is_plain |= stored is not MISSING and not hasattr(type(value_of(stored)), "__get__")
        if not (is_plain or type(owner.value) is EnumType):
            raise UnprovenError(f"{name} is not a plain attribute of its class")
        found = self.trace.ask(Guard.SAME_OBJECT, getattr, owner, name, name=name)
        return found if type(owner.value) is EnumType else self.trace.from_outside(found)

    def _of_data(self, owner: Shared, name: str) -> Any:
        trace, value, label = self.trace, owner.value, f"{owner.name}.{name}"
        is_table = dataframes.is_table(value)
        if is_table and name in dataframes.ACCESSORS:
            return Accessor(owner, name)
        is_layout = name in _LAYOUT or (name == "size" and type(value) is not torch.Tensor)
        if is_layout and not is_table:
            return trace.ask(Guard.EQUAL, getattr, owner, name)
        if name in METHODS and callable(getattr(type(value), name, None)):
            return Method(owner, name)
        is_column = is_table and not hasattr(type(value), name)
        if not (is_column or hasattr(value, name)):
            return MISSING
        if is_column or name in ("T", "shape", "ndim") or (is_table and name == "values"):
            return trace.ask(Guard.RECOMPUTED, getattr, owner, name, name=label)
        raise UnprovenError(f"{name} is not a known operation")

    def _of_sample(self, owner: Any, name: str) -> Any:
        trace, example = self.trace, owner.example
        if type(owner) is Item:
            items.checked(trace, owner)
            if type(example) not in (*_LOCAL, *ARRAY_TYPES) and items.is_stored(example, name):
                return items.attribute(trace, owner, name)
        if type(owner) is Cells and dataframes.is_table(example):
            if name in dataframes.ACCESSORS:
                return Accessor(owner, name)
            if name == "values":
                return dataframes.converted(trace, owner, operator.attrgetter(name))
            if not hasattr(type(example), name) and (example.ndim == 2 or not owner.window):
                getattr(example, name)  # It raises for a name that is no label.
                return dataframes.subscript(trace, owner, None, name)
        if not hasattr(type(example), name):
            is_closed = type(example) in (*_LOCAL, int, float, np.ndarray) or type(owner) is Array
            return MISSING if is_closed else _required(MISSING, name)
        if type(owner) is Item and type(example) in (dict, list, str):
            return Method(owner, name)
        if name == "shape":
            return rules.shape_with_length(trace, as_array(trace, owner))
        if name in _LAYOUT:
            return getattr(as_array(trace, owner).example, name)
        if name in ("T", "mT"):
            return shapes.rearranged(trace, as_array(trace, owner), operator.attrgetter(name))
        if (name in METHODS or name in OPERATOR_METHODS) and callable(getattr(example, name)):
            return Method(owner, name)
        raise UnprovenError(f"{name} is not a known operation")

    def special(self, owner: Shared, name: str) -> Any:
        """A method that Python looks up on the class alone."""
        return self._bound(self.trace.ask(Guard.NONE, class_attribute, owner, name), owner, name)

    def _written_in_python(self, owner: Any, name: str) -> Any:
        """The special method, unless the object is data or has that of a built-in class."""
        if type(owner) is not Shared or is_data(owner.value):
            return None
        if self.trace.ask(Guard.NONE, _is_builtin_method, owner, name):
            return None
        found = self.trace.ask(Guard.NONE, class_attribute, owner, name)
        if type(value_of(found)) is not FunctionType:
            raise UnprovenError(f"{owner.name} is of type {type(owner.value).__name__}")
        return BoundFunction(found, owner)

    # Containers

    def subscript(self, owner: Any, key: Any) -> Any:
        if method := self._written_in_python(owner, "__getitem__"):
            return self._call(method, key)
        return subscript(self.trace, owner, key)

    def length(self, owner: Any) -> Any:
        trace, value = self.trace, value_of(owner)
        if method := self._written_in_python(owner, "__len__"):
            return operator.index(trace.constant(self._call(method)))
        if type(owner) is Shared:
            if type(value) in ARRAY_TYPES:
                return trace.shape(owner)[0]
            is_builtin = isinstance(value, list | tuple | dict)
            return trace.ask(Guard.EQUAL if is_builtin else Guard.RECOMPUTED, len, owner)
        if type(owner) is Item:
            if type(owner.example) in (tuple, dict):
                return len(list(self.iterate(owner)))
            return ragged.length_of(trace, items.lengths_of(trace, owner))
        if type(owner) is Array and owner.lengths:
            return ragged.length_of(trace, owner.lengths)
        if type(owner) in (Array, Cells):
            return len(owner.example)
        return len(self._local(owner))

    @staticmethod
    def _local(value: Any) -> Any:
        if type(value) not in _LOCAL and not isinstance(value, Iterator | MappingView):
            raise UnprovenError("a value is not a known container")
        return value

    def truth(self, value: Any) -> bool:
        if isinstance(value, PER_SAMPLE):
            raise UnprovenError("a branch differs between samples")
        if type(value) is not Shared:
            return bool(value)
        if type(value.value) in ARRAY_TYPES or dataframes.is_table(value.value):
            return bool(self.trace.ask(Guard.RECOMPUTED, bool, value))
        if (method := self.special(value, "__bool__")) is not MISSING:
            return self.trace.constant(self._call(method)) is True
        has_length = self.trace.ask(Guard.NONE, class_attribute, value, "__len__") is not MISSING
        return not has_length or self.length(value) > 0

    def iterate(self, owner: Any) -> Iterable[Any]:
        trace, value = self.trace, value_of(owner)
        if method := self._written_in_python(owner, "__iter__"):
            return self.iterate(self._call(method))
        if type(owner) is Shared and isinstance(value, dict):
            return self._local(trace.ask(Guard.EQUAL, tuple, owner))  # type: ignore[no-any-return]
        if type(owner) is Shared and isinstance(value, list | tuple):
            return trace.items(owner)
        if type(owner) is Item and type(owner.example) is dict:
            return items.fields_of(trace, owner)
        if type(owner) is Item and isinstance(owner.example, list | tuple):
            return items.parts_of(trace, owner)
        if type(owner) is Cells and np.ndim(owner.numbering) == 1:
            listed = dataframes.converted(trace, owner, list)
            return [subscript(trace, listed, at) for at in range(len(owner.example))]
        if type(owner) in (Array, Item):
            array = ragged.fixed(trace, as_array(trace, owner))
            if (length := shape_of(array.example)[0]) <= items.MOST_UNROLLED:
                return [subscript(trace, array, at) for at in range(length)]
        return self._local(owner)  # type: ignore[no-any-return]

    def mapping(self, owner: Any) -> dict[Any, Any]:
        """The keys and the values, in a dict."""
        if type(owner) is dict:
            return owner
        if type(owner) is Item and type(owner.example) is dict:
            return items.fields_of(self.trace, owner)
        if type(owner) is not Shared or not hasattr(type(owner.value), "keys"):
            raise UnprovenError("a value is not a known mapping")
        # A dict's own `items` goes past whatever a subclass overrides.
        overrides = (self._written_in_python(owner, name) for name in ("__getitem__", "__iter__"))
        if isinstance(owner.value, dict) and any(overrides):
            raise UnprovenError(f"{owner.name} is a dict with methods of its own")
        return {key: self.subscript(owner, key) for key in self.iterate(owner)}

    def contains(self, owner: Any, key: Any) -> bool:
        trace, key = self.trace, self.trace.constant(key)
        if method := self._written_in_python(owner, "__contains__"):
            return self.truth(self._call(method, key))
        if type(owner) is Shared and isinstance(owner.value, dict):
            return trace.entry(owner, key) is not MISSING
        if type(owner) is Shared and dataframes.is_table(owner.value):
            return bool(trace.ask(Guard.RECOMPUTED, operator.contains, owner, key))
        if type(owner) in (dict, Item) or isinstance(owner, KeysView):
            return key in (self.mapping(owner) if type(owner) is Item else owner)
        return key in trace.constant(owner)

    def type_of(self, symbol: Any) -> type:
        """The value's type. For a sample's object, a step checks that every sample has it."""
        if self.trace.is_encoding(symbol):
            return text.encoding_class()  # type: ignore[no-any-return]
        if type(symbol) is Picture and symbol.kind and not symbol.transforms:
            return sys.modules["PIL.Image"].Image  # type: ignore[no-any-return]
        if type(symbol) is Item:
            items.checked(self.trace, symbol)
        if isinstance(symbol, PER_SAMPLE):
            return type(symbol.example)
        if type(symbol) not in (Shared, *_LOCAL) and not is_constant(symbol):
            raise UnprovenError("it asks for the type of a method or an iterator")
        return type(value_of(symbol))
