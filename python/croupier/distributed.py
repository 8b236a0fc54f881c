"""Sampling across ranks: stands in for `torch.utils.data.distributed`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import torch.utils.data as theirs

from croupier._core import Stream
from croupier._drop_in import DropIn, forward_to
from croupier._inputs import integer, plain
from croupier.sampler._generators import draws_on_cpu, private_generator
from croupier.sampler._passes import IndexPass, register

__all__ = ["DistributedSampler"]

T_co = TypeVar("T_co", covariant=True)


class DistributedSampler(theirs.DistributedSampler[T_co], DropIn):
    """One rank's share of a dataset, with torch's indices. Call `set_epoch` before each epoch."""

    def __init__(
        self,
        dataset: theirs.Dataset[Any],
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is not None:
            num_replicas = integer("num_replicas", num_replicas)
        if rank is not None:
            rank = integer("rank", rank)
        super().__init__(dataset, num_replicas, rank, shuffle, plain(seed), drop_last)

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
    is_shuffled = sampler.shuffle

    def streams() -> Iterator[Stream]:
        whole = (
            Stream.shuffle(n, n, private_generator(seed)) if is_shuffled else Stream.sequential(n)
        )
        yield whole.shard(rank, ranks, total)

    return IndexPass(streams())


register(_distributed_pass, theirs.DistributedSampler, DistributedSampler)

if not TYPE_CHECKING:
    __getattr__ = forward_to(theirs.distributed, __name__)
