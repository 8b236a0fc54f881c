"""Finding the random generators that a sampler, a dataset or a transform holds."""

import pickle
from collections.abc import Iterable
from itertools import islice
from typing import Any

import torch
import torch.utils.data as torch_data

from croupier._index.seeding import as_seedable, is_global, mark_of_global_generators
from croupier._inspect.objects import Reach, Test, has_type, held_objects, loading_objects, never


def held_generators(
    holders: Iterable[Any], reach: Reach = Reach.EVERYWHERE, skip: Test = never
) -> list[Any]:
    found = held_objects(holders := list(holders), as_seedable, skip, reach)
    if reach < Reach.EVERYWHERE or not any(map(is_global, found)):
        return found
    # Code that imports a function of `random` by name holds the global generator.
    near = held_generators(holders, Reach.NEAR, skip)
    return near + [each for each in found[len(near) :] if not is_global(each)]


def generators_of_samplers(samplers: Iterable[Any], reach: Reach) -> list[Any]:
    """The samplers' own generators. Those of a dataset that they hold belong to fetching."""
    return held_generators(samplers, reach, is_dataset)


def is_dataset(value: object) -> bool:
    return has_type(value, torch_data.Dataset)


class GeneratorWatch:
    """Notices draws from the global generators, and from those among the first `most` objects."""

    def __init__(self, holders: Iterable[Any], most: int | None = None) -> None:
        if most is None:
            found: Iterable[Any] = held_generators(holders)
        else:
            found = islice(loading_objects(holders, as_seedable), most)
        self._generators = [each for x in found if not is_global(x) and (each := as_seedable(x))]
        self._mark = self._new_mark()

    def _new_mark(self) -> object:
        states = [each.get_state() for each in self._generators]
        held = pickle.dumps([each.numpy() if torch.is_tensor(each) else each for each in states])
        return mark_of_global_generators(), held

    def has_moved(self) -> bool:
        """Whether any of them has drawn since the last call."""
        before, self._mark = self._mark, self._new_mark()
        return before != self._mark
