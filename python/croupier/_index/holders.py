"""The objects with `state_dict` and `load_state_dict` that take part in loading."""

from collections import Counter
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import torch

from croupier._index.user_state import is_same, is_stateful, load_state, state_of
from croupier._inspect.datasets import datasets_within
from croupier._inspect.objects import Reach, Test, loading_objects
from croupier._inspect.source_code import is_library

# Set while an object that was found is asked for its state. A loader then refuses to give its own.
IS_ON_TRIAL = ContextVar("is_on_trial", default=False)


class Holders:
    """`listed` are samplers or datasets. `others` are what those hold, such as transforms.

    Their states are a list with one for each that is listed, and then a dict with the others'.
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
        others = {name: state_of(each) for name, each in self.others.items()}
        return [*map(state_of, self.listed), others]

    def load(self, states: list[Any]) -> None:
        """One of the others may not exist yet, if the first read makes it."""
        *listed, named = states
        others = [(each, named[name]) for name, each in self.others.items() if name in named]
        for holder, state in (*zip(self.listed, listed, strict=True), *others):
            if not is_same(holder.state_dict(), state):
                load_state(holder, state)


def other_holders(
    roots: Iterable[Any], reach: Reach, skip: Test = lambda _: False, prefix: str = ""
) -> dict[str, Any]:
    """By a name that each process finds again."""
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
    """Every module has the two methods, but a library's transforms keep only constants."""
    if not isinstance(value, torch.nn.Module):
        return is_stateful(value)
    cls, base = type(value), torch.nn.Module
    has_own = (
        cls.state_dict is not base.state_dict or cls.get_extra_state is not base.get_extra_state
    )
    has_buffers = next(value.buffers(recurse=False), None) is not None
    return (has_own or has_buffers) and not is_library(cls.__module__)


def _gives_own_state(holder: Any) -> bool:
    """Not if it asks the loader for its state, as the loader's owner may."""
    token = IS_ON_TRIAL.set(True)
    try:
        holder.state_dict()
    except Exception:
        return False
    finally:
        IS_ON_TRIAL.reset(token)
    return True
