"""Finding the random generators that a sampler, a dataset or a transform holds."""

import pickle
from collections.abc import Iterable
from typing import Any

import torch
import torch.utils.data as torch_data

from croupier._index.seeding import as_seedable, is_global, mark_of_global_generators
from croupier._inspect.objects import Reach, Test, held_objects


def held_generators(
    holders: Iterable[Any], reach: Reach = Reach.EVERYWHERE, skip: Test = lambda _: False
) -> list[Any]:
    holders = list(holders)
    near = held_objects(holders, as_seedable, skip, min(reach, Reach.NEAR))
    # Code that imports a function of `random` by name holds the global generator.
    far = held_objects(holders, as_seedable, skip, reach)[len(near) :] if reach > Reach.NEAR else []
    return near + [each for each in far if not is_global(each)]


def generators_of_samplers(samplers: Iterable[Any], reach: Reach) -> list[Any]:
    """Those of a dataset that a sampler holds are left out: they belong to the fetching."""
    return held_generators(samplers, reach, is_dataset)


def is_dataset(value: object) -> bool:
    return isinstance(value, torch_data.Dataset)


class GeneratorWatch:
    """Notices draws from the global generators, and from those that `holders` hold."""

    def __init__(self, holders: Iterable[Any]) -> None:
        self._generators = list(filter(None, map(as_seedable, held_generators(holders))))
        self._mark = self._new_mark()

    def _new_mark(self) -> object:
        states = [each.get_state() for each in self._generators]
        held = pickle.dumps([each.numpy() if torch.is_tensor(each) else each for each in states])
        return mark_of_global_generators(), held

    def has_moved(self) -> bool:
        """Since the last call."""
        before, self._mark = self._mark, self._new_mark()
        return before != self._mark
