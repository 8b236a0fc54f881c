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

# A container with more members may hold rows, and so is opened only if a sample of them leads to
# what is wanted. The lower bound is for members that are alike, and no functions.
_FEW, _MANY = 16, 256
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


def never(_: object) -> bool:
    return False


def reachable(
    roots: Iterable[Any], members: Callable[[Any], Iterable[Any]], depth: int = sys.maxsize
) -> Iterator[Any]:
    """The roots, their members and so on: each once, in an order that every process finds again."""
    found = {id(each): each for each in roots}
    queue = deque((each, 0) for each in found.values())
    while queue:
        holder, distance = queue.popleft()
        yield holder
        for member in members(holder) if distance < depth else ():
            if id(member) not in found:
                queue.append((found.setdefault(id(member), member), distance + 1))


def held_objects(
    holders: Iterable[Any], is_wanted: Test, skip: Test = never, reach: Reach = Reach.EVERYWHERE
) -> list[Any]:
    """The wanted objects that `holders` lead to, the near ones first. `skip` prunes the walk."""
    roots = {id(each): each for each in holders}
    near = _near(roots.values(), is_wanted, skip) if reach >= Reach.NEAR else ()
    far = loading_objects(roots.values(), is_wanted, skip) if reach > Reach.NEAR else ()
    found = {id(each): each for each in (*near, *far) if id(each) not in roots and is_wanted(each)}
    return list(found.values())


def has_type(value: object, classes: type | tuple[type, ...]) -> bool:
    """Like `isinstance`, but it runs no code of a proxy or a lazy module to ask for its class."""
    return issubclass(type(value), classes)


def _near(roots: Iterable[Any], is_wanted: Test, skip: Test) -> Iterator[Any]:
    def members(holder: Any) -> Iterable[Any]:
        if has_type(holder, (list, tuple, dict)):
            parts = parts_of(holder) if len(holder) <= _MANY else ()
        elif is_wanted(holder) or type(holder) is FunctionType:
            parts = ()
        else:
            shared = (value for cls in type(holder).__mro__[:-1] for value in vars(cls).values())
            parts = _bound_to(holder) or [*_attributes(holder), *filter(is_wanted, shared)]
        closed = (*_HOLDS_NONE, type, ModuleType, FunctionType)
        return [each for each in parts if not (has_type(each, closed) or skip(each))]

    return reachable(roots, members, _NEAR_DEPTH)


def loading_objects(
    roots: Iterable[Any], is_wanted: Test = never, skip: Test = never
) -> Iterator[Any]:
    """All that the roots' code can reach, short of a library's insides and of the training loop."""
    roots = list(roots)
    root_ids, probed = set(map(id, roots)), set[int]()

    def members(holder: Any) -> Iterable[Any]:
        parts: Iterable[Any]
        if has_type(holder, CONTAINERS):
            parts = parts_of(holder) if not _could_be_rows(holder) or is_promising(holder) else ()
        elif type(holder) is FunctionType:
            parts = _variables_of(holder)
        elif has_type(holder, type):
            parts = [*_members_of(holder), *holder.__bases__] if is_users(holder) else ()
        elif not (parts := _bound_to(holder, with_code=True)):
            is_open = id(holder) in root_ids or _may_load(holder)
            parts = [*_attributes(holder), type(holder)] if is_open else ()
        return filter(is_entered, parts)

    def is_entered(value: Any) -> bool:
        is_closed = has_type(value, (*_HOLDS_NONE, ModuleType))
        return not (is_closed or skip(value) or _belongs_to_training(value))

    def is_promising(container: Any) -> bool:
        if id(container) in probed:
            return False
        probed.add(id(container))
        # A row may refer back to its dataset.
        inside = reachable(
            filter(is_entered, sample_members(container)),
            lambda each: () if id(each) in root_ids else members(each),
        )
        return any(id(each) not in root_ids and is_wanted(each) for each in inside)

    return reachable(roots, members)


def own_members(holder: Any) -> Iterable[Any]:
    """Its direct members, arrays included. Of a long container, it gives only a few."""
    if has_type(holder, CONTAINERS):
        return sample_members(holder) if len(holder) > _MANY else parts_of(holder)
    return _variables_of(holder) if type(holder) is FunctionType else _attributes(holder)


def _could_be_rows(container: Any) -> bool:
    if not _FEW < len(container) <= _MANY:
        return len(container) > _MANY
    members = sample_members(container)
    return len(set(map(type, members))) == 1 and not callable(members[0])


def sample_members(container: Any) -> list[Any]:
    """The first, the last and, unless it is a dict, the middle member of one that is not empty."""
    if has_type(container, dict):
        return [next(iter(dict.values(container))), next(reversed(dict.values(container)))]
    base: Any = next(each for each in CONTAINERS if has_type(container, each))
    return [base.__getitem__(container, at) for at in (0, base.__len__(container) // 2, -1)]


def namespace_of(holder: Any) -> dict[str, Any]:
    """Its `__dict__`, or an empty one."""
    with contextlib.suppress(Exception):
        if type(found := object.__getattribute__(holder, "__dict__")) is dict:
            return found
    return {}


def _attributes(holder: Any) -> Iterable[Any]:
    with contextlib.suppress(Exception):
        if hasattr(type(holder), "__slots__"):
            return attributes_of(holder).values()
    return namespace_of(holder).values()


def _bound_to(holder: Any, *, with_code: bool = False) -> list[Any]:
    if has_type(holder, partial):
        return [holder.func, holder.args, holder.keywords]
    if type(holder) is MethodType:
        return [holder.__self__, holder.__func__] if with_code else [holder.__self__]
    return [holder.__self__] if with_code and has_type(holder, BuiltinFunctionType) else []


def _members_of(cls: type) -> Iterator[Any]:
    for member in vars(cls).values():
        if has_type(member, (staticmethod, classmethod)):
            yield member.__func__
        else:
            yield member.fget if has_type(member, property) else member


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


def is_users(cls: type) -> bool:
    """Whether the user defined the class. One that `exec` made may claim to be a built-in."""
    is_from_exec = cls.__module__ == "builtins" and cls.__flags__ & _HEAP_TYPE
    return bool(is_from_exec) or not is_library(cls.__module__)


def _may_load(value: Any) -> bool:
    """Whether it is the user's, or a library's dataset, sampler, container or transform."""
    return callable(value) or has_type(value, _FOR_LOADING) or is_users(type(value))


def _belongs_to_training(value: Any) -> bool:
    """Whether it is a model, an optimizer or a loader, or owns one. The user saves those."""
    owned = () if has_type(value, (*_FOR_LOADING, type)) else _attributes(value)
    return any(has_type(each, _FOR_TRAINING) or _has_parameters(each) for each in (value, *owned))


def _has_parameters(value: Any) -> bool:
    with contextlib.suppress(Exception):  # A transform may never have called `Module.__init__`.
        return has_type(value, torch.nn.Module) and next(value.parameters(), None) is not None
    return False
