"""Telling Croupier's options from the attributes of a subclass that has the same names.

A subclass that was written for torch's loader may keep its own `device` or `batch_transform`. What
counts is who defines or assigns the attribute.
"""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any, TypeVar, cast

Init = TypeVar("Init", bound=Callable[..., None])

OPTION_NAMES = frozenset({"device", "batch_transform", "worker_method", "cache", "cache_dir"})
# Under this key a loader has a dict, which says of each name that was set whether it is an option.
_IS_OPTION = "_croupier_is_option"


def notes_options(init: Init) -> Init:
    """Makes a constructor note the options that it is passed, even as None."""

    @wraps(init)
    def noting(self: object, /, *arguments: Any, **options: Any) -> None:
        if passed := OPTION_NAMES.intersection(options):
            _note(self, dict.fromkeys(passed, True))
        init(self, *arguments, **options)

    return cast(Init, noting)


_CONSTRUCTOR = notes_options(lambda _: None).__code__


def note_assignment(loader: object, name: str) -> None:
    """The first assignment decides."""
    if name not in vars(loader).get(_IS_OPTION, ()):
        classes = _subclasses_of(loader)
        is_own = any(name in vars(cls) for cls in classes) or _is_running(classes, loader)
        _note(loader, {name: not is_own})


def take_as_option(loader: object, name: str) -> None:
    _note(loader, {name: True})


def is_option(loader: object, name: str) -> bool:
    is_noted: bool | None = vars(loader).get(_IS_OPTION, {}).get(name)
    return not _subclasses_of(loader) if is_noted is None else is_noted


def _note(loader: object, news: dict[str, bool]) -> None:
    # A new dict, since a shallow copy of the loader shares the old one.
    vars(loader)[_IS_OPTION] = vars(loader).get(_IS_OPTION, {}) | news


def _subclasses_of(loader: object) -> list[type]:
    theirs = "croupier", "torch", "typing", "builtins"
    return [cls for cls in type(loader).__mro__ if cls.__module__.partition(".")[0] not in theirs]


def _is_running(classes: list[type], loader: object) -> bool:
    """Whether a method of these classes has been called on `loader`, and has yet to return."""
    members: list[Any] = [
        member.fset if isinstance(member, property) else member
        for cls in classes
        for name, member in vars(cls).items()
        if name != "__setattr__"  # It only passes on what another has assigned.
    ]
    functions = [
        each
        for member in members
        if inspect.isfunction(member)
        for each in (member, inspect.unwrap(member))
    ]
    codes = {getattr(each, "__code__", None) for each in functions}
    frame: FrameType | None = sys._getframe() if codes else None
    # What Croupier's constructor assigns, or has torch's assign, is not the subclass's doing.
    while frame is not None and frame.f_code is not _CONSTRUCTOR:
        if frame.f_code in codes and any(each is loader for each in frame.f_locals.values()):
            return True
        frame = frame.f_back
    return False
