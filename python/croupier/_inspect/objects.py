"""The walk over the objects that a sampler, a dataset or a transform holds."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data

# A longer list or dict holds data, and looking through it would take as long as an epoch.
_MOST_MEMBERS = 256
# Enough for a generator in a step of a `Compose` inside another.
_DEEPEST = 8

_HOLDS_NONE = (
    *(str, bytes, int, float, type(None), torch.Tensor, np.ndarray, np.generic),
    *(type, ModuleType, FunctionType, torch_data.DataLoader),
)


def held_objects(
    holders: Iterable[Any],
    is_wanted: Callable[[Any], object],
    skip: Callable[[Any], bool] = lambda _: False,
) -> Iterator[Any]:
    """Each once, in an order that every process finds again. It does not look inside those."""
    level = list(holders)
    seen = set(map(id, level))
    for _ in range(_DEEPEST):
        members = [member for holder in level for member in _members(holder, is_wanted)]
        level = []
        for member in members:
            if not (isinstance(member, _HOLDS_NONE) or id(member) in seen or skip(member)):
                seen.add(id(member))
                if is_wanted(member):
                    yield member
                else:
                    level.append(member)


def _members(holder: Any, is_wanted: Callable[[Any], object]) -> Iterable[Any]:
    if isinstance(holder, list | tuple | dict):
        members = holder.values() if isinstance(holder, dict) else holder
        return members if len(holder) <= _MOST_MEMBERS else ()
    if isinstance(holder, partial):
        return [holder.func, holder.args, holder.keywords]
    if isinstance(holder, MethodType):
        return [holder.__self__]
    if isinstance(holder, FunctionType):
        return ()
    # Unlike `vars`, this also reads slots.
    state = object.__getstate__(holder) if hasattr(holder, "__slots__") else None
    namespaces = [getattr(holder, "__dict__", {}), state[1] if isinstance(state, tuple) else {}]
    shared = (value for cls in type(holder).__mro__[:-1] for value in vars(cls).values())
    return [
        *(each for names in namespaces for each in names.values()),
        *filter(is_wanted, shared),
    ]
