"""Noting the files that some code reads, so that a stored result can be checked against them."""

import os
from contextvars import ContextVar
from typing import Any

from croupier._core import stamps

# While it is set: each file that is read, with its stamp from before the read. A stamp of None
# means that a later change could go unnoticed.
READ: ContextVar[dict[str, bytes | None] | None] = ContextVar("read", default=None)


def note_read(path: Any) -> None:
    """None stands for files that are not known."""
    if (read := READ.get()) is not None:
        name = "" if path is None else os.fsdecode(path)
        read.setdefault(name, stamps([name])[0] if name else None)
