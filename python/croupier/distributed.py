"""Sampling across ranks: stands in for `torch.utils.data.distributed`."""

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch.utils.data as theirs

from croupier._core import Stream
from croupier._drop_in import DropIn, forward_to
from croupier._inputs import Indexable, integer, plain, positive
from croupier.sampler._generators import draws_on_cpu, private_generator
from croupier.sampler._orders import IndexOrder, Order
from croupier.sampler._passes import IndexPass, is_registered, register
from croupier.sampler._sharded import ShardedSampler

__all__ = ["DistributedSampler", "ShardedSampler"]

T_co = TypeVar("T_co", covariant=True)


class DistributedSampler(theirs.DistributedSampler[T_co], DropIn):
    """One rank's share of a dataset, with torch's indices. Call `set_epoch` before each epoch."""

    def __init__(
        self: "DistributedSampler[int]",
        dataset: Indexable[Any],
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if isinstance(dataset, theirs.Sampler):
            warnings.warn(
                f"DistributedSampler uses only the length of this {type(dataset).__name__}, not "
                "its indices; to shard a sampler, use ShardedSampler",
                stacklevel=2,
            )
        if num_replicas is not None:
            num_replicas = positive("num_replicas", num_replicas, below=2**63)
        if rank is not None:
            rank = integer("rank", rank)
        super().__init__(
            cast(theirs.Dataset[Any], dataset), num_replicas, rank, shuffle, plain(seed), drop_last
        )

    def __iter__(self) -> Iterator[T_co]:
        indices = _distributed_pass(self)
        return super().__iter__() if indices is None else iter(indices)


def _distributed_pass(sampler: Any) -> IndexPass | None:
    n, total = len(sampler.dataset), sampler.total_size
    rank, ranks = sampler.rank, sampler.num_replicas
    seed = plain(sampler.seed + sampler.epoch) if sampler.shuffle else 0
    is_consistent = (
        (total <= n if sampler.drop_last else total >= n > 0)
        and 0 <= rank < ranks
        and len(range(rank, total, ranks)) == sampler.num_samples
        and isinstance(seed, int)
    )
    if not (is_consistent and draws_on_cpu(None)):
        return None  # torch's own code says what is wrong.
    return _plain_order(sampler, sampler.epoch).share(range(rank, total, ranks))


def _plain_order(sampler: Any, epoch: int) -> IndexOrder:
    n, seed = len(sampler.dataset), plain(sampler.seed + epoch) if sampler.shuffle else None

    def streams() -> Iterator[Stream]:
        yield (
            Stream.sequential(n) if seed is None else Stream.shuffle(n, n, private_generator(seed))
        )

    return IndexOrder(lambda: IndexPass(streams()), n)


def is_stock_distributed(sampler: object) -> bool:
    """Whether `distributed_order` knows what all the ranks of this sampler are dealt from."""
    return isinstance(sampler, theirs.DistributedSampler) and is_registered(sampler)


def tail_of(sampler: Any) -> str:
    if isinstance(sampler, ShardedSampler):
        return sampler.tail
    # People set `total_size` to the dataset's length to evaluate without padding.
    is_unpadded = (
        sampler.total_size == len(sampler.dataset) and sampler.total_size % sampler.num_replicas
    )
    return "drop" if sampler.drop_last else "uneven" if is_unpadded else "pad"


def distributed_order(sampler: Any, epoch: int) -> Order:
    return (
        sampler.order(epoch)
        if isinstance(sampler, ShardedSampler)
        else _plain_order(sampler, epoch)
    )


register(_distributed_pass, theirs.DistributedSampler, DistributedSampler)

if not TYPE_CHECKING:
    __getattr__ = forward_to(theirs.distributed, __name__)
