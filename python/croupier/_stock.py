"""Telling the code that a fast path stands in for from a user's replacement of it."""

import sys
from types import FunctionType, ModuleType


def stock(owner: type | ModuleType, name: str) -> object:
    """The function `owner.name` as its authors wrote it, or a value that nothing is identical to.

    Comparing with the result at each pass catches overrides and later monkeypatches. This check
    catches the monkeypatches that were made before Croupier was imported.
    """
    function = getattr(owner, name)
    module = owner if isinstance(owner, ModuleType) else sys.modules[owner.__module__]
    if isinstance(function, FunctionType) and function.__globals__ is vars(module):
        return function
    return object()
