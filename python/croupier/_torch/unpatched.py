"""Telling the code that a fast path stands in for from a user's replacement of it.

All go by the module whose globals a function has, which `functools.wraps` cannot copy.
"""

from functools import lru_cache
from types import FunctionType, ModuleType


def origin_of(function: object) -> tuple[str, str]:
    """Its module and its name. Both are empty unless it is written in Python."""
    if type(function) is not FunctionType:
        return "", ""
    return str(function.__globals__.get("__name__")), function.__code__.co_qualname


def is_from(function: object, *packages: str) -> bool:
    """Whether one of these modules, or one inside them, has defined it."""
    if type(function) is not FunctionType:
        return False
    return _is_within(str(function.__globals__.get("__name__")), packages)


@lru_cache(maxsize=1024)
def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    return f"{module}.".startswith(tuple(f"{each}." for each in packages))


def unpatched(owner: type | ModuleType | None, name: str) -> object:
    """The function `owner.name` as its authors wrote it, or a value that nothing is identical to.

    Comparing with the result at each pass catches overrides and later monkeypatches. This check
    catches the monkeypatches that were made before Croupier was imported.
    """
    if owner is None or (function := getattr(owner, name, None)) is None:
        return object()
    authors = (base.__module__ for base in getattr(owner, "__mro__", ()) if name in vars(base))
    return function if origin_of(function)[0] == next(authors, owner.__name__) else object()
