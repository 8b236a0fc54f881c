"""The walk over the objects that a sampler, a dataset or a transform holds."""

import contextlib
import dis
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum, auto
from functools import lru_cache, partial
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data

from croupier._inspect.samples import attributes_of, parts_of
from croupier._inspect.source_code import is_library

Test = Callable[[Any], object]

# A longer container is opened only if one at its ends or in its middle leads to what is wanted.
_MANY = 256
_NEAR_DEPTH = 8
_HEAP_TYPE = 1 << 9

ATOMS = (str, bytes, int, float, type(None), np.generic)
CONTAINERS = (list, tuple, dict, deque)
_HOLDS_NONE = (*ATOMS, torch.Tensor, np.ndarray, torch_data.DataLoader)
_FOR_TRAINING = (torch_data.DataLoader, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler)
_FOR_LOADING = (torch_data.Dataset, torch_data.Sampler, SimpleNamespace, *CONTAINERS)


class Reach(IntEnum):
    """How far a search goes. A run keeps its reach, since its seeds go to what was found."""

    NOWHERE = auto()
    # Attributes and short containers, a few levels deep.
    NEAR = auto()
    # Also closures, globals and long containers, at any depth.
    EVERYWHERE = auto()


def reachable(
    roots: Iterable[Any], members: Callable[[Any], Iterable[Any]], depth: int = sys.maxsize
) -> Iterator[Any]:
    """The roots, their members and so on: each once, in an order that every process finds again."""
    found = {id(each): each for each in roots}
    level = list(found.values())
    while level:
        yield from level
        inner = (member for each in (level if depth else ()) for member in members(each))
        level = [found.setdefault(id(each), each) for each in inner if id(each) not in found]
        depth -= 1


def held_objects(
    holders: Iterable[Any],
    is_wanted: Test,
    skip: Test = lambda _: False,
    reach: Reach = Reach.EVERYWHERE,
) -> list[Any]:
    """The near ones come first. None of `holders` is among them."""
    roots = {id(each): each for each in holders}
    near = _near(roots.values(), is_wanted, skip) if reach >= Reach.NEAR else ()
    far = loading_objects(roots.values(), is_wanted, skip) if reach > Reach.NEAR else ()
    found = {id(each): each for each in (*near, *far) if id(each) not in roots and is_wanted(each)}
    return list(found.values())


def _near(roots: Iterable[Any], is_wanted: Test, skip: Test) -> Iterator[Any]:
    def members(holder: Any) -> Iterable[Any]:
        if isinstance(holder, list | tuple | dict):
            parts = parts_of(holder) if len(holder) <= _MANY else ()
        elif is_wanted(holder) or isinstance(holder, FunctionType):
            parts = ()
        else:
            shared = (value for cls in type(holder).__mro__[:-1] for value in vars(cls).values())
            parts = _bound_to(holder) or [*_attributes(holder), *filter(is_wanted, shared)]
        closed = (*_HOLDS_NONE, type, ModuleType, FunctionType)
        return [each for each in parts if not (isinstance(each, closed) or skip(each))]

    return reachable(roots, members, _NEAR_DEPTH)


def loading_objects(roots: Iterable[Any], is_wanted: Test, skip: Test) -> Iterator[Any]:
    """All that the roots' code can reach, short of a library's insides and of the training loop."""
    roots = list(roots)
    root_ids, probed = set(map(id, roots)), set[int]()

    def members(holder: Any) -> Iterable[Any]:
        parts: Iterable[Any]
        if isinstance(holder, CONTAINERS):
            parts = parts_of(holder) if len(holder) <= _MANY or is_promising(holder) else ()
        elif isinstance(holder, FunctionType):
            parts = _variables_of(holder)
        elif isinstance(holder, type):
            parts = () if _is_librarys(holder) else [*_members_of(holder), *holder.__bases__]
        elif not (parts := _bound_to(holder, with_code=True)):
            is_open = id(holder) in root_ids or _may_load(holder)
            parts = [*_attributes(holder), type(holder)] if is_open else ()
        return filter(is_entered, parts)

    def is_entered(value: Any) -> bool:
        return not (isinstance(value, (*_HOLDS_NONE, ModuleType)) or skip(value) or _trains(value))

    def is_promising(container: Any) -> bool:
        if id(container) in probed:
            return False
        probed.add(id(container))
        # A row may refer back to its dataset.
        inside = reachable(
            filter(is_entered, few_of(container)),
            lambda each: () if id(each) in root_ids else members(each),
        )
        return any(id(each) not in root_ids and is_wanted(each) for each in inside)

    return reachable(roots, members)


def few_of(container: Any) -> list[Any]:
    """They stand for the members of one that is not empty."""
    if isinstance(container, dict):
        return [next(iter(dict.values(container))), next(reversed(dict.values(container)))]
    return [container[at] for at in (0, len(container) // 2, -1)]


def _attributes(holder: Any) -> Iterable[Any]:
    has_slots = hasattr(type(holder), "__slots__")
    return (attributes_of(holder) if has_slots else getattr(holder, "__dict__", {})).values()


def _bound_to(holder: Any, *, with_code: bool = False) -> list[Any]:
    if isinstance(holder, partial):
        return [holder.func, holder.args, holder.keywords]
    if isinstance(holder, MethodType):
        return [holder.__self__, *[holder.__func__] * with_code]
    return [holder.__self__] if with_code and isinstance(holder, BuiltinFunctionType) else []


def _members_of(cls: type) -> Iterator[Any]:
    for member in vars(cls).values():
        if isinstance(member, staticmethod | classmethod):
            yield member.__func__
        else:
            yield member.fget if isinstance(member, property) else member


def _variables_of(function: FunctionType) -> Iterator[Any]:
    """Its enclosed variables and defaults and, if it is the user's, the globals that it reads."""
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
    yield from (function.__defaults__, function.__kwdefaults__)
    if not is_library(function.__globals__.get("__name__")):
        for first, *attributes in _global_paths(function.__code__):
            value = function.__globals__.get(first)
            for name in attributes:
                if type(value) is not ModuleType or is_library(value.__name__):
                    break
                value = vars(value).get(name)
            yield value


@lru_cache(maxsize=1024)
def _global_paths(code: CodeType) -> list[list[str]]:
    """Each global that it loads, followed by the attributes that it takes from that."""
    paths, path = [], list[str]()
    for each in dis.get_instructions(code):
        if each.opname == "LOAD_GLOBAL":
            paths.append(path := [each.argval])
        elif each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(each.argval)
        elif each.opname != "EXTENDED_ARG":
            path = []
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return paths + [path for each in inner for path in _global_paths(each)]


def _is_librarys(cls: type) -> bool:
    """A class that `exec` has made may name the built-ins as its module."""
    return is_library(cls.__module__) and not (
        cls.__module__ == "builtins" and cls.__flags__ & _HEAP_TYPE
    )


def _may_load(value: Any) -> bool:
    """Of a library's objects, only datasets, samplers and transforms take part in loading."""
    is_part = callable(value) or isinstance(value, _FOR_LOADING)
    return is_part or not _is_librarys(type(value))


def _trains(value: Any) -> bool:
    """Whether it is a model, an optimizer or a loader, or owns one. The user saves those."""
    is_owner = not isinstance(value, (*_FOR_LOADING, type))
    return any(
        isinstance(each, _FOR_TRAINING)
        or (isinstance(each, torch.nn.Module) and next(each.parameters(), None) is not None)
        for each in (value, *(_attributes(value) if is_owner else ()))
    )
