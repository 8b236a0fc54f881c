"""Taking back what a trial run did to a sampler, so that a peek or `len()` changes nothing.

One rule: every list, dict, set and array that the sampler leads to is copied, and so are the
attributes of every object on the way. The walk stops at datasets and models, which a sampler reads.
"""

import copy
from collections import deque
from collections.abc import Iterable
from operator import is_
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data

from croupier._index.user_state import is_same, is_stateful, load_state, state_of
from croupier._inspect.arrays import is_dense
from croupier._inspect.objects import (
    ATOMS,
    CONTAINERS,
    has_type,
    is_users,
    namespace_of,
    reachable,
    sample_members,
)
from croupier._inspect.samples import leaves_of, parts_of

# Under these names, torch's samplers and their subclasses keep the dataset.
_DATA = ("data_source", "dataset")
# Of a larger table of floats or of rows, such as embeddings, only so many elements are compared.
_MOST_BYTES, _SAMPLED = 2**26, 4096
_ABSENT = object()

_TABLES = (list, dict, set, deque, np.ndarray, torch.Tensor)


def _members(holder: Any) -> Iterable[Any]:
    parts: Iterable[Any] = ()
    if has_type(holder, CONTAINERS):
        parts = () if len(holder) > _SAMPLED and _is_flat(holder) else parts_of(holder)
    elif not has_type(holder, _TABLES):
        parts = [each for name, each in namespace_of(holder).items() if name not in _DATA]
    return filter(_may_be_edited, parts)


def _is_flat(container: Any) -> bool:
    members = leaves_of(tuple(sample_members(container)), _is_tuple)
    return all(has_type(each, ATOMS) for each in members)


def _is_tuple(value: Any) -> bool:
    return has_type(value, tuple)


def _may_be_edited(value: Any) -> bool:
    if has_type(value, torch.Tensor):
        return is_dense(value) and not value.is_meta
    if has_type(value, (*_TABLES, tuple)):
        return True
    is_own = has_type(value, torch_data.Sampler) or is_users(type(value))
    is_read = has_type(value, (torch.nn.Module, type)) or hasattr(type(value), "__getitem__")
    return is_own and not is_read and bool(namespace_of(value))


def _is_sampled(table: Any) -> bool:
    if not isinstance(table, np.ndarray | torch.Tensor) or table.nbytes <= _MOST_BYTES:
        return False
    return table.ndim > 1 or table.itemsize < 4 or isinstance(table, np.memmap)


def _contents(table: Any) -> Any:
    if _is_sampled(table):
        flat = np.linspace(0, np.prod(table.shape) - 1, _SAMPLED).astype(np.int64)
        return table[np.unravel_index(flat, table.shape)]
    if isinstance(table, torch.Tensor):
        return table.detach().clone()
    return np.array(table) if isinstance(table, np.ndarray) else copy.copy(table)


def _is_unchanged(old: Any, new: Any) -> bool:
    """A shallow comparison. Each mutable member has a copy, and a comparison, of its own."""
    if isinstance(old, dict):
        return list(old) == list(new) and _is_unchanged([*old.values()], [*new.values()])
    if isinstance(old, np.ndarray) and old.dtype.hasobject and not old.dtype.names:
        return _is_unchanged([*old.flat], [*new.flat])
    if isinstance(old, list | deque):
        return len(old) == len(new) and (
            all(map(is_, old, new)) or all(map(_is_same_member, old, new))
        )
    return is_same(old, new)


def _is_same_member(old: Any, new: Any) -> bool:
    return old is new or (isinstance(old, ATOMS) and is_same(old, new))


class Snapshot:
    """Copies of what `samplers` could edit, and the `state_dict` of each of `stateful`."""

    def __init__(self, samplers: Iterable[Any], stateful: Iterable[Any] = ()) -> None:
        samplers = [
            each for each in samplers if isinstance(each, _TABLES) or hasattr(each, "__dict__")
        ]
        holders = (each for each in reachable(samplers, _members) if not _is_tuple(each))
        self._tables = [each if isinstance(each, _TABLES) else vars(each) for each in holders]
        self._stateful = list({id(x): x for x in (*samplers, *stateful) if is_stateful(x)}.values())
        self._take()

    def _take(self) -> None:
        self._states = list(map(state_of, self._stateful))
        self._contents = list(map(_contents, self._tables))

    def again(self) -> "Snapshot":
        """A new snapshot of the same objects."""
        twin = copy.copy(self)
        twin._take()
        return twin

    def equals(self, other: "Snapshot") -> bool:
        has_same_tables = all(map(_is_unchanged, self._contents, other._contents))
        return has_same_tables and is_same(self._states, other._states)

    def revert(self, after: "Snapshot") -> None:
        """Undoes the changes from this snapshot to `after`, but none that was edited since."""
        now = after.again()
        versions = zip(self._tables, self._contents, after._contents, now._contents, strict=True)
        for table, before, changed, current in versions:
            if _is_unchanged(before, changed):
                continue
            if isinstance(table, dict):
                _revert_entries(table, before, changed)
            elif _is_unchanged(changed, current):
                _refill(table, before)
        states = zip(self._stateful, self._states, after._states, now._states, strict=True)
        for holder, before, changed, current in states:
            if is_same(changed, current) and not is_same(before, holder.state_dict()):
                load_state(holder, before)


def _revert_entries(table: dict[Any, Any], before: dict[Any, Any], changed: dict[Any, Any]) -> None:
    """Reverts key by key, since the user may have set another attribute in the meantime."""
    if _is_unchanged(changed, table):
        table.clear()
        changed = {}
    for key in [*before, *changed]:
        if _is_same_member(changed.get(key, _ABSENT), table.get(key, _ABSENT)):
            if key in before:
                table[key] = before[key]
            else:
                table.pop(key, None)


def _refill(table: Any, contents: Any) -> None:
    """Puts `contents` back in place. Raises if they are only a sample of the table."""
    if _is_sampled(table):
        raise RuntimeError(
            f"the sampler edits an array of {table.nbytes} bytes in place, which is too large to "
            "put back after a peek or len(); let it work on a copy, or on an array of indices"
        )
    if isinstance(table, np.ndarray | torch.Tensor):
        table[...] = contents
    else:
        table.clear()
        (table.update if isinstance(table, set) else table.extend)(contents)


class Trial:
    """Records the changes to some objects from now until `seal()`, so that they can be undone."""

    def __init__(self, samplers: Iterable[Any], stateful: Iterable[Any] = ()) -> None:
        self._before: Snapshot | None = Snapshot(samplers, stateful)
        self._after: Snapshot | None = None

    def seal(self) -> None:
        if self._before is not None and self._after is None:
            self._after = self._before.again()

    def has_changed(self) -> bool:
        self.seal()
        return bool(self._before and self._after and not self._before.equals(self._after))

    def undo(self) -> None:
        if (before := self._before) is not None:
            after, self._before, self._after = self._after or before.again(), None, None
            before.revert(after)
