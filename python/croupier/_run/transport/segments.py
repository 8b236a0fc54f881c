"""Shared memory in which a worker's large tensors cross, and which is then used again.

Fresh pages cost more than most batches take to make. A segment's first byte is set while the main
process has a tensor in it.
"""

import itertools
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from multiprocessing.reduction import DupFd
from typing import IO, Any

import numpy as np
import torch

from croupier._core import populate
from croupier._torch.memory import INLINE_BYTES, on_heap

# Tensors begin here, so as to be aligned like torch's.
_START = 64
# A segment that so many messages in a row have not used is given up.
_PATIENCE = 32
# For one worker. Each takes a file descriptor there, and one in the main process.
_MOST_SEGMENTS = 24


def file_in_memory() -> IO[bytes]:
    """An unnamed file. On Linux it is outside /dev/shm, which is small in a container."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("croupier"), "w+b")
    return tempfile.TemporaryFile()


class Segment:
    """A piece of shared memory, as its worker sees it."""

    def __init__(self, number: int, capacity: int) -> None:
        self.number, self.capacity, self.idle, self.is_known = number, capacity, 0, False
        self._file = file_in_memory()
        weakref.finalize(self, self._file.close)
        self._file.truncate(_START + capacity)
        self._memory = mmap.mmap(self._file.fileno(), 0)
        self._in_worker: Any = lambda: None
        self.address = self._populated = 0

    @property
    def is_lent(self) -> bool:
        return self._memory[0] != 0

    @property
    def is_free(self) -> bool:
        return not self.is_lent and self._in_worker() is None

    def taken(self, size: int) -> torch.Tensor:
        array = np.frombuffer(self._memory, np.uint8, size, _START)
        tensor, self._in_worker, self.idle = torch.from_numpy(array), weakref.ref(array), 0
        if size > self._populated:
            populate(tensor)
        self.address, self._populated = tensor.data_ptr(), max(size, self._populated)
        return tensor

    def handle(self) -> Any:
        return None if self.is_known else DupFd(self._file.fileno())

    def note_sent(self) -> None:
        self._memory[0], self.is_known, self.idle = 1, True, 0
        self._file.close()


class Segments:
    """One worker's segments."""

    def __init__(self) -> None:
        self.live: list[Segment] = []
        # The error of the system, if it has refused one.
        self.refusal: str | None = None
        self._numbers = itertools.count()

    def empty(self, size: int) -> torch.Tensor | None:
        """`size` bytes in a free segment, if one can be had. Unwritten pages take no memory."""
        capacity = 1 << (size - 1).bit_length()
        free = (each for each in self.live if each.capacity == capacity and each.is_free)
        if (segment := next(free, None)) is None:
            if len(self.live) >= _MOST_SEGMENTS:
                return None
            try:
                self.live.append(segment := Segment(next(self._numbers), capacity))
            except OSError as error:
                self.refusal = str(error)
                return None
        return segment.taken(size)

    def holding(self, tensor: torch.Tensor) -> Segment | None:
        """The segment that `tensor` lies in, unless the main process may still be using it."""
        address = tensor.untyped_storage().data_ptr()
        found = (each for each in self.live if each.address == address and not each.is_lent)
        return next(found, None)

    def note_message(self, sent: Sequence[Segment]) -> None:
        for segment in self.live:
            segment.idle += 1
        for segment in sent:
            segment.note_sent()
        self.live = [each for each in self.live if each.idle < _PATIENCE]


_OF_PROCESS: dict[int, Segments] = {}


def own_segments() -> Segments:
    return _OF_PROCESS.get(os.getpid()) or _OF_PROCESS.setdefault(os.getpid(), Segments())


def for_the_main_process(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """The allocator of a worker."""
    size = math.prod(shape) * dtype.itemsize
    memory = own_segments().empty(size) if size > INLINE_BYTES and os.name == "posix" else None
    return on_heap(shape, dtype) if memory is None else memory.view(dtype).view(shape)


# In the main process: one worker's segments, by number.
Mappings = dict[int, mmap.mmap]
MAPPINGS: ContextVar[Mappings] = ContextVar("mappings")
_forks = 0


def borrowed(number: int, size: int, handle: Any, live: list[int]) -> torch.Tensor:
    """The bytes in a segment, which is free again once their last view is gone."""
    mappings = MAPPINGS.get()
    if handle is not None:
        with open(handle.detach(), "r+b") as file:
            mappings[number] = mmap.mmap(file.fileno(), 0)
    array = np.frombuffer(mappings[number], np.uint8, size, _START)
    weakref.finalize(array, _give_back, mappings[number], _forks)
    for given_up in mappings.keys() - live:
        del mappings[given_up]
    tensor = torch.from_numpy(array)
    # `share_memory_` moves a storage's bytes, while NumPy's views of it stay here.
    weakref.finalize(tensor.untyped_storage(), id, array)
    return tensor


def _give_back(memory: mmap.mmap, forks_before: int) -> None:
    """Frees a segment, unless a process was forked since, which may still have the tensor."""
    if _forks == forks_before:
        memory[0] = 0


def _note_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_fork)
