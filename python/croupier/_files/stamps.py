"""Noting the files that some code reads, so that a stored result can be checked against them."""

import os
from contextvars import ContextVar
from typing import Any

from croupier import _core

# While it is set: each file that is read, with its stamp from before the read. A stamp of None
# means that a later change could go unnoticed.
READ: ContextVar[dict[str, bytes | None] | None] = ContextVar("read", default=None)
# A worker process keeps its own, and so does a thread that takes the place of one.
WORKING_DIRECTORY = ContextVar("working_directory", default="")


def located(paths: list[Any]) -> list[Any]:
    directory = WORKING_DIRECTORY.get()
    return [os.path.join(directory, each) for each in paths] if directory else paths


def stamps_of(paths: list[Any]) -> list[bytes | None]:
    return _core.stamps(located(paths))


def note_read(path: Any) -> None:
    """None stands for files that are not known."""
    if (read := READ.get()) is not None:
        name = "" if path is None else os.fsdecode(path)
        read.setdefault(name, stamps_of([name])[0] if name else None)
