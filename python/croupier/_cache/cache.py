"""A cache's budget, its file, and one fetcher's use of it."""

import contextlib
import json
import mmap
import multiprocessing.context
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from croupier import _core
from croupier._inputs.numbers import integer

# `python -m croupier --cache` names its cache here, for the processes that the program starts.
SHARED = "CROUPIER_CACHE"

_FILE_NAME = "croupier-cache-1"
_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*([KMGT]?)(I?)B?\s*")
_SMALLEST = 1024


def bytes_in(size: object) -> int:
    if not isinstance(size, str):
        return integer("cache", size)
    if (match := _SIZE.fullmatch(size.upper())) is None:
        raise ValueError(f"cache is {size!r}; give a size such as '16GB', or a number of bytes")
    number, unit, is_binary = match.groups()
    return int(float(number) * (1024 if is_binary else 1000) ** " KMGT".index(unit or " "))


class Cache:
    """A store of at most `budget` bytes, in memory or in a file of `folder`.

    A copy of one in memory starts empty, unless it is made for a worker.
    """

    def __init__(self, budget: int, folder: str | None) -> None:
        if os.name != "posix":
            raise NotImplementedError("cache= needs Linux or macOS")
        if budget < _SMALLEST:
            raise ValueError(f"cache is {budget} bytes, which holds nothing; try '16GB'")
        self.budget, self.folder = budget, folder
        self._opened: tuple[int, _core.Store | None] = 0, None
        self._mapped = memoryview(b"")
        self._path, self._inode = (
            self._in_memory() if folder is None else _in_folder(folder, budget)
        )

    def _in_memory(self) -> tuple[str, int]:
        _core.require_room(self.budget, "the cache")
        if hasattr(os, "memfd_create"):  # Unlike /dev/shm, it is as large as the memory.
            descriptor = os.memfd_create("croupier-cache")
            os.fchmod(descriptor, 0o600)
            path = f"/proc/{os.getpid()}/fd/{descriptor}"
        else:
            descriptor, path = tempfile.mkstemp()
            weakref.finalize(self, _remove, path, os.getpid())
        weakref.finalize(self, os.close, descriptor)
        return path, os.fstat(descriptor).st_ino

    @property
    def address(self) -> tuple[Any, ...]:
        """What another process needs to share it."""
        return self.budget, self.folder, self._path, self._inode

    @staticmethod
    def at(*address: Any) -> "Cache":
        shared = object.__new__(Cache)
        shared.budget, shared.folder, shared._path, shared._inode = address
        shared._opened, shared._mapped = (0, None), memoryview(b"")
        return shared

    def __reduce__(self) -> tuple[Any, ...]:
        is_for_worker = multiprocessing.context.get_spawning_popen() is not None
        return (Cache.at, self.address) if is_for_worker else (Cache, (self.budget, self.folder))

    def store(self) -> "_core.Store | None":
        """None if the file cannot be had, which costs only time."""
        is_gone = self.folder is not None and not os.path.exists(self._path)
        if self._opened[0] != os.getpid() or is_gone:
            self._opened = os.getpid(), self._open()
        return self._opened[1]

    def _open(self) -> "_core.Store | None":
        with contextlib.suppress(OSError):
            if self.folder is not None:
                os.makedirs(self.folder, 0o700, exist_ok=True)
            # The descriptor in the path may be another file's by now.
            if self.folder is not None or os.stat(self._path).st_ino == self._inode:
                return _core.Store(self._path, self.budget)
        return None

    def size(self) -> int:
        return 0 if (store := self.store()) is None else store.size()

    def view(self, store: "_core.Store", place: slice) -> memoryview | None:
        """A value in memory. No write to it reaches the file."""
        if place.stop > len(mapped := self._mapped):
            try:
                mapping = mmap.mmap(store.fileno(), 0, access=mmap.ACCESS_COPY)
            except OSError:
                return None
            mapped = self._mapped = memoryview(mapping)
        return mapped[place]


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        os.remove(path)


def _in_folder(folder: str, budget: int) -> tuple[str, int]:
    os.makedirs(folder, 0o700, exist_ok=True)
    if budget > (total := shutil.disk_usage(folder).total):
        raise ValueError(f"cache is {budget} bytes, but the disk of {folder!r} has only {total}")
    # No other user can read it, and its layout depends on the budget.
    path = os.path.join(folder, f"{_FILE_NAME}-{os.getuid()}-{budget}")
    if not os.access(folder, os.W_OK) or (os.path.lexists(path) and not _is_private(path)):
        raise PermissionError(f"cache_dir cannot be written, or others can use {path!r}")
    return path, 0


def _is_private(path: str) -> bool:
    status = os.lstat(path)
    return status.st_uid == os.getuid() and not status.st_mode & 0o077


def cache_for(size: object, folder: Any, present: Cache | None) -> Cache | None:
    """The cache that a loader's options name. If they are unchanged, that is `present`."""
    if size is None:
        if folder is not None:
            raise ValueError("cache_dir needs a budget too, such as cache='16GB'")
        return _shared_cache(address) if (address := os.environ.get(SHARED)) else None
    if (budget := bytes_in(size)) == 0:
        return None
    folder = folder if folder is None else os.path.abspath(os.path.expanduser(folder))
    is_same = present is not None and (present.budget, present.folder) == (budget, folder)
    return present if is_same else Cache(budget, folder)


@cache
def _shared_cache(address: str) -> Cache:
    return Cache.at(*json.loads(address))


@dataclass(slots=True)
class Use:
    """A cache as one batch uses it, with that batch's counts."""

    cache: Cache
    store: "_core.Store | None"
    hits: int = 0
    misses: int = 0
    bytes_put: int = 0
    # Why some work cannot be kept, in a clause.
    refusal: str | None = None

    def look_up(self, family: bytes, names: Sequence[bytes], *, is_lent: bool) -> list[Any]:
        """The bytes under each name, or None. Lent ones are not copied, and are only to be read."""
        # Another program could change a file under a mapping.
        is_mapped = is_lent and self.cache.folder is None
        values = self.store.look_up(family, names, is_mapped) if self.store else [None] * len(names)
        if is_mapped and self.store:
            values = [
                self.cache.view(self.store, each) if type(each) is slice else each
                for each in values
            ]
        return values

    def count(self, hits: int, misses: int) -> None:
        self.hits, self.misses = self.hits + hits, self.misses + misses

    def put(self, family: bytes, name: bytes, parts: Sequence[Any]) -> bool:
        self.bytes_put += sum(map(len, parts))
        return self.store is not None and self.store.put(family, name, parts)

    def room(self) -> int:
        return self.cache.budget - self.store.size() if self.store else 0


# Set while a loader with a cache makes a batch.
USE: ContextVar[Use | None] = ContextVar("use", default=None)
