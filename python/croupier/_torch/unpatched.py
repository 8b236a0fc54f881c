"""Telling the code that a fast path stands in for from a user's replacement of it."""

import sys
from types import FunctionType, ModuleType


def unpatched(owner: type | ModuleType | None, name: str) -> object:
    """The function `owner.name` as its authors wrote it, or a value that nothing is identical to.

    Comparing with the result at each pass catches overrides and later monkeypatches. This check
    catches the monkeypatches that were made before Croupier was imported.
    """
    if (function := getattr(owner, name, None)) is None:
        return object()
    if isinstance(owner, type):
        author = next(base for base in owner.__mro__ if name in vars(base))
        owner = sys.modules[author.__module__]
    if isinstance(function, FunctionType) and function.__globals__ is getattr(
        owner, "__dict__", None
    ):
        return function
    return object()
