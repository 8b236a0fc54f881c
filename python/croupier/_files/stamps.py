"""Noting the files that some code reads, so that a stored result can be checked against them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from croupier import _core

# Each file with its stamp from before it was read. None means that a change could go unnoticed.
Stamps = dict[str, bytes | None]
# While they are set: the files that one of the cache's entries depends on, and one whole batch.
READ: ContextVar[Stamps | None] = ContextVar("read", default=None)
READ_FOR_BATCH: ContextVar[Stamps | None] = ContextVar("read_for_batch", default=None)
# A worker process keeps its own, and so does a thread that takes the place of one.
WORKING_DIRECTORY = ContextVar("working_directory", default="")


def located(paths: list[Any]) -> list[Any]:
    directory = WORKING_DIRECTORY.get()
    return [os.path.join(directory, each) for each in paths] if directory else paths


def stamps_of(paths: list[Any]) -> list[bytes | None]:
    stamps = _core.stamps(located(paths))
    if (read := READ_FOR_BATCH.get()) is not None:
        for path, stamp in zip(paths, stamps, strict=True):
            read.setdefault(os.fsdecode(path), stamp)
    return stamps


@contextmanager
def noting(variable: ContextVar[Stamps | None]) -> Iterator[Stamps]:
    read: Stamps = {}
    token = variable.set(read)
    try:
        yield read
    finally:
        variable.reset(token)


def note_read(path: Any, *, by_contents: bool = False) -> None:
    """None stands for unknown files. A write through a mapping shows only in the contents."""
    if (read := READ.get()) is not None:
        name = "" if path is None else os.fsdecode(path) + "\0" * by_contents
        read.setdefault(name, stamps_of([name])[0] if name else None)
