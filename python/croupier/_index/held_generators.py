"""Finding the random generators that a sampler, a dataset or a transform holds."""

from collections.abc import Callable, Iterable
from typing import Any

import torch.utils.data as torch_data

from croupier._index.seeding import as_seedable
from croupier._inspect.objects import held_objects


def held_generators(
    holders: Iterable[Any], skip: Callable[[Any], bool] = lambda _: False
) -> list[Any]:
    return list(held_objects(holders, as_seedable, skip))


def generators_of_samplers(samplers: Iterable[Any]) -> list[Any]:
    """Those of a dataset that a sampler holds are left out: they belong to the fetching."""
    return held_generators(samplers, lambda each: isinstance(each, torch_data.Dataset))
