"""Which rank a state belongs to."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import torch.distributed as dist

from croupier._index.group import is_group_live
from croupier._index.source import IndexSource
from croupier._resume.passes import Parts


class Rank(NamedTuple):
    number: int
    ranks: int
    # Whether one order, which Croupier knows, is dealt to all.
    shares_order: bool = False

    def __str__(self) -> str:
        return f"rank {self.number} of {self.ranks}"


def rank_of_process() -> Rank:
    if is_group_live():
        return Rank(dist.get_rank(), dist.get_world_size())
    return Rank(int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1")))


def rank_of(parts: Parts) -> Rank:
    """The loader's rank among those that read different data, as far as its sampler shows."""
    items = parts.items
    if parts.blocks is not None or items.is_distributed:
        shard = items.shard() if parts.blocks is None else parts.blocks.shard
        return Rank(shard.rank, shard.ranks, shares_order=True)
    process = rank_of_process()
    if (number := rank_attribute(items)) is None:
        return process
    ranks = _first_int(items.within(), "num_replicas")
    return Rank(number, process.ranks if ranks is None else ranks)


def rank_attribute(items: IndexSource) -> int | None:
    """The rank of a sampler that shards by its own code."""
    return None if items.is_distributed else _first_int(items.within(), "rank")


def _first_int(sources: Iterable[IndexSource], attribute: str) -> int | None:
    values = (getattr(each.sampler, attribute, None) for each in sources)
    return next((each for each in values if isinstance(each, int)), None)
