"""Warnings that point at the user's line, however deep in the loader they arise."""

import inspect
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_LOADER_PACKAGES = ("croupier.", "torch.utils.data.")


def warn_caller(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_LOADER_PACKAGES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


# Two threads inside `catch_warnings` could leave all warnings off. A fork waits for one to leave.
_silencing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_silencing.acquire,
        after_in_parent=_silencing.release,
        after_in_child=_silencing.release,
    )


@contextmanager
def silenced() -> Iterator[None]:
    """For a check that must leave no warning behind."""
    with _silencing, warnings.catch_warnings(action="ignore"):
        yield
