"""The objects with `state_dict` and `load_state_dict` that take part in loading."""

import contextlib
import copy
import pickle
import weakref
from collections import Counter
from collections.abc import Iterable
from contextvars import ContextVar
from itertools import islice
from typing import Any

import torch

from croupier._index.user_state import is_same, is_stateful, load_state, state_of
from croupier._inspect.datasets import datasets_within
from croupier._inspect.fingerprint import fingerprint
from croupier._inspect.objects import Reach, Test, has_type, is_users, loading_objects, never
from croupier._inspect.samples import is_container, parts_of
from croupier._inspect.sketch import sketch_of

# Set while an object that was found is asked for its state. A loader then refuses to give its own.
IS_ON_TRIAL = ContextVar("is_on_trial", default=False)
_LARGE_BYTES = 2**16
# By the id of each object with a large state: its outline at first sight, or None once it changed.
_FIRST_OUTLINES: dict[int, object] = {}


class Holders:
    """Stateful samplers or datasets (`listed`), and what they hold, such as transforms (`others`).

    Their states form a list: one entry for each of `listed`, and then a dict for `others`.
    """

    def __init__(self, listed: list[Any], others: dict[str, Any]) -> None:
        self.listed, self.others = listed, others
        self.all = [*listed, *others.values()]

    @classmethod
    def of_fetching(cls, dataset: Any, collate_fn: object, reach: Reach) -> "Holders":
        datasets = datasets_within(dataset)
        others = other_holders([*datasets, [collate_fn]], reach)
        return cls(list(filter(is_stateful, datasets)), others)

    def __bool__(self) -> bool:
        return bool(self.all)

    def states(self) -> list[Any]:
        others = {name: state_of(each) for name, each in self.others.items() if not _is_table(each)}
        return [*map(state_of, self.listed), others]

    def load(self, states: list[Any]) -> None:
        """Loads each state that differs. It skips one whose holder the first read will create."""
        *listed, named = states
        others = [(each, named[name]) for name, each in self.others.items() if name in named]
        for holder, state in (*zip(self.listed, listed, strict=True), *others):
            if not is_same(holder.state_dict(), state):
                load_state(holder, state)
                _note_change(holder)


def other_holders(
    roots: Iterable[Any], reach: Reach, skip: Test = never, prefix: str = ""
) -> dict[str, Any]:
    """The objects with a state that `roots` hold, each by a name that every process finds again."""
    if reach < Reach.EVERYWHERE:
        return {}
    root_ids, counts = set(map(id, roots := list(roots))), Counter[str]()
    others = {}
    for each in loading_objects(roots, _could_have_state, skip):
        if id(each) not in root_ids and _could_have_state(each) and _gives_own_state(each):
            counts[name := type(each).__name__] += 1
            others[f"{prefix}{name} {counts[name]}"] = each
    return others


def _could_have_state(value: Any) -> bool:
    """Like `is_stateful`, but a module counts only if it is the user's and adds a state.

    Every module has the two methods, but a library's transforms keep only constants.
    """
    if not has_type(value, torch.nn.Module):
        return is_stateful(value)
    cls, base = type(value), torch.nn.Module
    has_own = (
        cls.state_dict is not base.state_dict or cls.get_extra_state is not base.get_extra_state
    )
    with contextlib.suppress(AttributeError):  # It may never have called `Module.__init__`.
        return is_users(cls) and (has_own or next(value.buffers(recurse=False), None) is not None)
    return False


def _gives_own_state(holder: Any) -> bool:
    """Whether its state pickles, and does not include the loader's, as its owner's may."""
    if id(holder) in _FIRST_OUTLINES:
        return True
    token = IS_ON_TRIAL.set(True)
    try:
        is_large = len(pickle.dumps(state := holder.state_dict())) > _LARGE_BYTES
        copy.deepcopy(None if is_large else state)
    except Exception:
        return False
    finally:
        IS_ON_TRIAL.reset(token)
    if is_large and hasattr(holder, "__weakref__"):
        _FIRST_OUTLINES[id(holder)] = _outline(state)
        weakref.finalize(holder, _FIRST_OUTLINES.pop, id(holder))
    return True


def _is_table(holder: Any) -> bool:
    """Whether its state is large and so far constant, like a vocabulary, and so is not saved."""
    first = _FIRST_OUTLINES.get(id(holder))
    if first is not None and first != _outline(holder.state_dict()):
        _note_change(holder)
    return _FIRST_OUTLINES.get(id(holder)) is not None


def _note_change(holder: Any) -> None:
    if id(holder) in _FIRST_OUTLINES:
        _FIRST_OUTLINES[id(holder)] = None


def _outline(state: Any) -> object:
    """The lengths of its containers, and a few members of each container and array."""
    parts = islice(parts_of(state), 128) if is_container(state) else ()
    return [len(each) for each in parts if is_container(each)], fingerprint(sketch_of(state))
