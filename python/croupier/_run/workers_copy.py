"""A copy of a dataset that is what a worker process would have: later edits do not reach it.

The main process gathers from such a copy when it does the work of `num_workers` itself. Only the
objects that a batch reads are copied, and none of the user's code runs.
"""

import copy
import multiprocessing
import re
from collections import OrderedDict, defaultdict
from enum import Enum
from functools import cached_property
from operator import itemgetter
from pathlib import Path, PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._graph.lower.builder import CompiledDataset
from croupier._graph.ops.arrow import is_arrow_dataset
from croupier._graph.ops.dataframes import is_table
from croupier._images.fused import unfused
from croupier._images.transforms import is_library_transform
from croupier._inspect.samples import attributes_of
from croupier._torch.memory import on_heap
from croupier.collate._pad import PadCollate
from croupier.dataset._packed import ImageArray

# Copying more takes longer than forking workers, which share the data's pages.
MOST_BYTES = 200_000_000
# Checking and copying one item of a list takes as long as copying so many bytes of an array.
_BYTES_FOR_AN_ITEM = 100
_SCALARS = (int, float, str, bytes, np.generic, type(None))
_IMMUTABLE = (*_SCALARS, range, Enum, PurePath, torch.dtype, torch.Size)
_CODE = (FunctionType, ModuleType, type)


class NotCopiedError(Exception):
    """Says in a clause why real workers are needed."""


def why_not_copied(dataset: Any, compiled: CompiledDataset) -> str | None:
    """A clause, if the dataset cannot be copied. Finding out copies no data."""
    try:
        _Copier(compiled, copies_data=False).copy_of(dataset)
    except NotCopiedError as error:
        return str(error)
    return None


class WorkersCopy(NamedTuple):
    dataset: Any
    collate_fn: Any
    # The loader's own, of which `collate_fn` is a copy.
    given_collate_fn: Any

    @staticmethod
    def of(dataset: Any, collate_fn: Any, compiled: CompiledDataset) -> "WorkersCopy":
        """Copies a dataset to which `why_not_copied` has no objection."""
        frozen = collate_fn._frozen() if isinstance(collate_fn, PadCollate) else collate_fn
        return WorkersCopy(_Copier(compiled, copies_data=True).copy_of(dataset), frozen, collate_fn)


class _Copier:
    def __init__(self, compiled: CompiledDataset, *, copies_data: bool) -> None:
        self._copies_data, self._bytes = copies_data, 0
        # A batch may read any item of the data, but only known parts of a holder.
        self._data = set(map(id, (*compiled.arrays, *compiled.operands, *compiled.tables)))
        self._read = self._data.union(map(id, compiled.holders))
        self._copies: dict[int, Any] = {}

    def copy_of(self, value: Any) -> Any:
        if id(value) not in self._read or isinstance(value, _IMMUTABLE + _CODE):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = self._new_copy(value)
        return self._copies[id(value)]

    def _new_copy(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor | np.ndarray):
            return self._array(value)
        if is_table(value):
            return self._table(value)
        if isinstance(value, list | tuple | dict):
            return self._container(value)
        if is_library_transform(unfused(value)):
            return copy.deepcopy(value) if self._copies_data else value
        never_changes = type(value) is ImageArray or type(value).__module__ == "datasets.table"
        return value if never_changes else self._instance(value)

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > MOST_BYTES:
            raise NotCopiedError("the data is too large to copy")

    def _array(self, array: Any) -> Any:
        if self._is_shared_with_workers(array):
            return array
        if isinstance(array, np.ndarray) and array.dtype.hasobject:
            self._require_immutable(array.ravel())
        self._count(array.nbytes)
        if not self._copies_data:
            return array
        if isinstance(array, np.ndarray):
            return array.copy("K")
        is_plain = array.is_contiguous() and array.ndim > 0
        return on_heap(array.shape, array.dtype).copy_(array) if is_plain else array.clone()

    def _is_shared_with_workers(self, array: Any) -> bool:
        """Whether workers would see what is written to it."""
        method = multiprocessing.get_start_method(allow_none=True)
        is_forked = (method or multiprocessing.get_all_start_methods()[0]) == "fork"
        if isinstance(array, torch.Tensor):
            # A tensor that is sent to a spawned worker moves to shared memory.
            if not is_forked or not array.is_cpu or array.is_shared():
                return True
            address, is_borrowed = array.data_ptr(), not array.untyped_storage().resizable()
        else:
            owner = array.base if isinstance(array.base, np.ndarray) else array
            address, is_borrowed = array.ctypes.data, not owner.flags.owndata
        return is_forked and is_borrowed and any(address in each for each in self._shared_pages)

    @cached_property
    def _shared_pages(self) -> list[range]:
        """The shared mappings, from the kernel: a tensor does not say whose buffer it has."""
        try:
            mappings = Path("/proc/self/maps").read_bytes()
        except OSError:
            raise NotCopiedError("an array may lie in shared memory") from None
        spans = re.findall(rb"(?m)^(\w+)-(\w+) ...s ", mappings)
        return [range(int(start, 16), int(end, 16)) for start, end in spans]

    def _table(self, table: Any) -> Any:
        for _, column in table.items() if table.ndim == 2 else [(None, table)]:
            if column.dtype == np.object_:
                self._require_immutable(column.to_numpy())
        self._count(int(np.sum(table.memory_usage())))
        return table.copy() if self._copies_data else table

    def _container(self, container: Any) -> Any:
        cls, is_dict = type(container), isinstance(container, dict)
        if not (isinstance(container, tuple) or cls in (list, dict, OrderedDict, defaultdict)):
            raise NotCopiedError(f"a {cls.__name__} cannot be copied")
        members = container.values() if is_dict else container
        if id(container) in self._data:
            self._require_immutable(members)
            needs_copy = self._copies_data and not isinstance(container, tuple)
            return container.copy() if needs_copy else container
        if isinstance(container, tuple):
            return tuple.__new__(cls, map(self.copy_of, container))
        twin = container.copy()
        if not self._read.isdisjoint(map(id, members)):
            for key, part in container.items() if is_dict else enumerate(container):
                twin[key] = self.copy_of(part)
        return twin

    def _require_immutable(self, items: Any) -> None:
        """Also refuses mixed types: a second one could take a branch that was not traced."""
        if not self._copies_data:
            self._count(_BYTES_FOR_AN_ITEM * len(items))
            if not _are_immutable(items):
                raise NotCopiedError("a list holds more than numbers or strings of one type")

    def _instance(self, instance: Any) -> Any:
        cls: Any = type(instance)
        # A copy's `__del__` could close what the original still needs.
        is_plain = cls.__new__ in (object.__new__, SimpleNamespace.__new__)
        if not is_plain or (hasattr(cls, "__del__") and not is_arrow_dataset(instance)):
            raise NotCopiedError(f"a {cls.__name__} cannot be copied")
        twin = self._copies[id(instance)] = cls.__new__(cls)
        stored = getattr(instance, "__dict__", {})
        for name, value in attributes_of(instance).items():
            if name in stored:  # A property of the same name must not run.
                vars(twin)[name] = self.copy_of(value)
            else:
                object.__setattr__(twin, name, self.copy_of(value))
        return twin


def _are_immutable(items: Any) -> bool:
    """Whether they are of one type that cannot be edited, or are tuples of such columns."""
    types = set(map(type, items))
    if types != {tuple} or len(lengths := set(map(len, items))) > 1:
        return len(types) <= 1 and all(issubclass(cls, _IMMUTABLE) for cls in types)
    return all(_are_immutable(list(map(itemgetter(at), items))) for at in range(lengths.pop()))
