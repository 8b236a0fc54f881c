"""The sources that deal one order to several ranks. Their own seed stands in for the key."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch.distributed as dist
import torch.utils.data as torch_data

from croupier._core import Stream
from croupier._index.adapter import WrapperSource
from croupier._index.cursors import Cursor, Take
from croupier._index.group import Peers, peers_of
from croupier._index.orders import IndexOrder, Order, one_stream, sequential_order
from croupier._index.replayed import ReplayedOrder
from croupier._index.rounds import next_round
from croupier._index.seeding import hash_key
from croupier._index.source import IndexSource, Item, Shard, settings_text, source_mismatch
from croupier._index.torch_draws import private_generator
from croupier._inputs.numbers import to_python_scalar


def ignored_sampler(dataset: object) -> str | None:
    """A message, if a `DistributedSampler` was given a sampler whose indices would be lost."""
    if not isinstance(dataset, torch_data.Sampler):
        return None
    return (
        f"DistributedSampler uses only the length of this {type(dataset).__name__}, not its "
        "indices; to shard a sampler, use ShardedSampler"
    )


def peers_for(source: IndexSource) -> Peers | None:
    """The live ranks that share a distributed or sharded source's order, if there are any."""
    sampler = source.sampler
    return peers_of(sampler.num_replicas, sampler.group if source.is_sharded else None)


class DistributedSource(IndexSource):
    """torch's `DistributedSampler`, with torch's indices."""

    is_distributed = True

    @property
    def is_shuffled(self) -> bool:
        return bool(self.sampler.shuffle)

    def stream(self, *, as_arrays: bool = False) -> Cursor:
        sampler = self.sampler
        n, total = len(sampler.dataset), sampler.total_size
        rank, ranks = sampler.rank, sampler.num_replicas
        is_consistent = (
            (total <= n if sampler.drop_last else total >= n > 0)
            and 0 <= rank < ranks
            and len(range(rank, total, ranks)) == sampler.num_samples
            and isinstance(self._seed(sampler.epoch), int | None)
        )
        if not is_consistent:  # torch's own code says what is wrong.
            return Cursor(torch_data.DistributedSampler.__iter__(sampler))
        return self.order(0, sampler.epoch).cursor(range(rank, total, ranks))

    def _seed(self, epoch: int) -> Any:
        return to_python_scalar(self.sampler.seed + epoch) if self.sampler.shuffle else None

    def order(self, key: int, epoch: int) -> Order:
        n, seed = len(self.sampler.dataset), self._seed(epoch)
        if seed is None:
            return sequential_order(n)
        return IndexOrder(lambda: one_stream(Stream.shuffle, n, n, private_generator(seed)), n)

    def total(self) -> int:
        return len(self.sampler.dataset)

    def shard(self) -> Shard:
        sampler = self.sampler
        total, ranks = sampler.total_size, sampler.num_replicas
        # People set `total_size` to the dataset's length to evaluate without padding.
        is_unpadded = total == len(sampler.dataset) and total % ranks
        tail = "drop" if sampler.drop_last else "uneven" if is_unpadded else "pad"
        return Shard(sampler.rank, ranks, tail)

    def length_mismatch(self, dataset: Any) -> str | None:
        given = self.sampler.dataset
        return ignored_sampler(given) or source_mismatch(self.sampler, "dataset", len(dataset))

    def settings(self) -> str:
        n, seed = len(self.sampler.dataset), self.sampler.seed
        return settings_text("DistributedSampler", n=n, shuffle=self.is_shuffled, seed=seed)


class ShardedSource(WrapperSource):
    is_distributed = is_sharded = True

    def __init__(self, sampler: Any) -> None:
        super().__init__(sampler)
        inner = self._inner
        self.is_batch_sampler, self.gives_arrays = inner.is_batch_sampler, inner.gives_arrays

    @property
    def item(self) -> Item:
        return self._inner.item

    def length_mismatch(self, dataset: Any) -> str | None:
        return self._inner.length_mismatch(dataset)

    def shard(self) -> Shard:
        return Shard(self.sampler.rank, self.sampler.num_replicas, self.sampler.tail)

    def settings(self) -> str:
        # The rank and the number of ranks are left out, since they may change.
        inner = self._inner.settings()
        return settings_text("ShardedSampler", sampler=inner, seed=self.sampler.seed)

    def stream(self, *, as_arrays: bool = False) -> Cursor:
        return _LateCursor(self, as_arrays)

    def open(self, as_arrays: bool) -> Cursor:
        shard, order = self.shard(), self.later_order(0, *next_round(self.sampler))
        positions = shard.positions(order.count())
        return order.dealt(0, shard.ranks).cursor(positions, as_arrays=as_arrays)

    def order(self, key: int, epoch: int) -> Order:
        return self.later_order(key, epoch, 0)

    def later_order(self, key: int, epoch: int, round_number: int) -> Order:
        if self.is_shuffled and (peers := peers_for(self)) is not None:
            seed = self.sampler.seed
            kind = f"{type(self._inner.sampler).__name__}/{self._inner.count()}"
            if (first := peers.first_value(f"seed/{kind}", seed)) != seed:
                raise ValueError(
                    f"ShardedSampler has seed={seed} on rank {dist.get_rank()}, but seed={first} "
                    "on another, so their shares would overlap; give every rank the same seed"
                )
        key = self._key(epoch, round_number)
        order = self._inner.order(key, epoch + round_number)
        if isinstance(order, ReplayedOrder):
            self.sampler._runs.begin(key, order)
        return order

    def _key(self, epoch: int, round_number: int = 0) -> int:
        return hash_key("shard", self.sampler.seed, epoch, *[round_number] * (round_number > 0))

    def total(self) -> int:
        if (count := self._inner.count()) is not None:
            return count
        key = self._key(epoch := self.sampler.epoch)
        return int(self.sampler._runs.count(key, ReplayedOrder(self._inner, key, epoch)))


class _LateCursor(Cursor):
    """Reads the epoch at the first item, since `set_epoch` may come after `iter`."""

    def __init__(self, source: ShardedSource, as_arrays: bool) -> None:
        self._open = partial(source.open, as_arrays)

    def __iter__(self) -> Iterator[Any]:
        yield from self._open()

    def taker(self, *, as_arrays: bool) -> Take:
        return self._open().taker(as_arrays=as_arrays)
