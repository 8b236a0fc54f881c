"""Keeping the epochs of a `ShardedSampler` equal on all ranks while the loader counts them.

Each rank flags the passes that it makes in the group's store. A collective that ends after a pass
shows that the others have got that far, so a flag that is still missing will never come.
"""

import weakref
from typing import Any
from weakref import WeakKeyDictionary

import torch.distributed as dist

from croupier._index.distributed import peers_for
from croupier._index.group import Peers, peers_of
from croupier._index.seeding import hash_key
from croupier._index.source import IndexSource
from croupier._inspect.datasets import datasets_within
from croupier._resume.blocks import Blocks
from croupier._resume.identity import subset_checksum


def require_same_subsets(source: IndexSource, blocks: Blocks | None, dataset: Any) -> None:
    """Raises if ranks shard one order over `Subset`s that differ."""
    if blocks is not None:
        peers = peers_of(blocks.shard.ranks)
    else:
        sharding = (each for each in source.within() if each.is_distributed or each.is_sharded)
        peers = next(map(peers_for, sharding), None)
    if peers is None or (own := subset_checksum(datasets_within(dataset))) is None:
        return
    if peers.first_value(f"subset/{len(dataset)}", own) != own:
        raise ValueError(
            f"the dataset's Subset has other indices on rank {dist.get_rank()} than on another, so "
            "their shares would overlap. If it comes from random_split, give that a generator with "
            "the same seed on every rank"
        )


class RankWatch:
    """One sampler's passes, as far as the other ranks are not known to have made them too."""

    def __init__(self, source: IndexSource, peers: Peers) -> None:
        settings = str(hash_key(source.settings()))
        self.peers, self.name = peers, f"{settings}/{peers.count_on_this_rank(settings)}"
        self.collectives_wait = peers.collectives_wait()
        self.unconfirmed: list[RankPass] = []
        self.newest: RankPass | None = None

    def first_lone_epoch(self) -> int | None:
        """The epoch to go back to, if some ranks took no part in a pass of it."""
        while self.unconfirmed and self.peers.have_all_raised(self.unconfirmed[0].topic):
            del self.unconfirmed[0]
        for each in self.unconfirmed.copy():
            each.close_if_dropped()
        first = self.unconfirmed[0] if self.unconfirmed else None
        if first is None or first.is_open or first.clock == self.peers.clock():
            return None
        self.unconfirmed.clear()
        return first.epoch


# Loaders that share a sampler share its watch.
_watches: WeakKeyDictionary[object, RankWatch] = WeakKeyDictionary()


def watch_of(source: IndexSource) -> RankWatch | None:
    if (peers := peers_for(source)) is None:
        return None
    if (watch := _watches.get(source.sampler)) is None or watch.peers.group is not peers.group:
        watch = _watches[source.sampler] = RankWatch(source, peers)
    return watch


class RankPass:
    """One pass, as the other ranks see it. It counts as dropped once `reader` is freed."""

    def __init__(self, watch: RankWatch, epoch: int, reader: object) -> None:
        self._watch, self.epoch, self.clock = watch, epoch, watch.peers.clock()
        self.topic = f"{watch.name}/{self.clock}/{epoch}"
        self.is_open, self._is_joint = True, False
        # The drop is noticed only later, when the clock may have moved on.
        clocks = self._clock_at_drop = list[int | None]()
        self._reader = weakref.ref(reader, lambda _: clocks.append(watch.peers.clock()))
        watch.newest = self

    def use(self) -> None:
        self._watch.peers.raise_flag(self.topic)
        if not self._is_joint:
            self._watch.unconfirmed.append(self)

    def step(self) -> None:
        """Compares the ranks' epochs once a collective shows that they train together."""
        peers = self._watch.peers
        if self._is_joint or peers.clock() in (self.clock, None):
            return
        self._confirm()
        if self._watch.newest is not self:
            return
        if (agreed := peers.agree(f"{self._watch.name}/{self.clock}", self.epoch)) != self.epoch:
            raise RuntimeError(
                f"ShardedSampler is in epoch {self.epoch} on rank {dist.get_rank()}, but in epoch "
                f"{agreed} on another, so their shares overlap. If some ranks made a pass alone, "
                "call loader.set_epoch(epoch) before each epoch. If you resumed, load the state on "
                "every rank"
            )

    def close_if_dropped(self) -> None:
        """Closes a dropped pass, since its own loader may never run again to do so."""
        if self.is_open and self._clock_at_drop:
            self.close(is_short=False)

    def close(self, *, is_short: bool) -> None:
        self.is_open = False
        clock = self._clock_at_drop[0] if self._clock_at_drop else self._watch.peers.clock()
        # Under NCCL a rank can run ahead, so a missing flag does not prove a short pass a lone one.
        if not self._watch.collectives_wait and (is_short or clock != self.clock):
            self._confirm()

    def _confirm(self) -> None:
        self._is_joint = True
        if self in self._watch.unconfirmed:
            self._watch.unconfirmed.remove(self)
