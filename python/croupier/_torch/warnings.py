"""Warnings that point at the user's line, however deep in the loader they arise."""

import inspect
import warnings

_LOADER_PACKAGES = ("croupier.", "torch.utils.data.")


def warn_caller(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_LOADER_PACKAGES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
