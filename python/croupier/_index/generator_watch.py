"""Noticing whether code has drawn random numbers."""

import contextlib
import pickle
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch

from croupier._index.seeding import as_seedable, mark_of_global_generators


class GeneratorWatch:
    """Follows the global generators, those in `held`, and those that the code of `users` sees."""

    def __init__(self, users: Iterable[Any], held: Iterable[Any] = ()) -> None:
        generators = {id(each): each for each in (*held, *_variables_in_scope(users))}
        # A module such as `random` stands for a global generator.
        own = (each for each in generators.values() if not isinstance(each, ModuleType))
        self._generators = list(filter(None, map(as_seedable, own)))
        self._mark = self._new_mark()

    def _new_mark(self) -> object:
        states = [each.get_state() for each in self._generators]
        held = pickle.dumps([each.numpy() if torch.is_tensor(each) else each for each in states])
        return mark_of_global_generators(), held

    def has_moved(self) -> bool:
        """Since the last call."""
        before, self._mark = self._mark, self._new_mark()
        return before != self._mark


def _variables_in_scope(users: Iterable[Any]) -> Iterator[Any]:
    """The globals and closures of their methods, and of the functions that they hold."""
    members = []
    for cls, user in {type(each): each for each in users}.items():
        members += [user, *getattr(user, "__dict__", {}).values()]
        members += [each for base in cls.__mro__ for each in vars(base).values()]
    functions = [each for each in members if type(each) is FunctionType]
    for names in {id(each.__globals__): each.__globals__ for each in functions}.values():
        yield from list(names.values())
    for cell in (cell for each in functions for cell in each.__closure__ or ()):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
