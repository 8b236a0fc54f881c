"""Sampling across ranks: stands in for `torch.utils.data.distributed`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch.utils.data as torch_data

from croupier._index.adapter import register, source_of
from croupier._index.distributed import DistributedSource, ignored_sampler
from croupier._inputs.numbers import Indexable, integer, positive, to_python_scalar
from croupier._torch.drop_in import DropIn, forward_to
from croupier.sampler._sharded import ShardedSampler

__all__ = ["DistributedSampler", "ShardedSampler"]

T_co = TypeVar("T_co", covariant=True)


class DistributedSampler(torch_data.DistributedSampler[T_co], DropIn):
    """One rank's share of a dataset, with torch's indices. Call `set_epoch` before each epoch.

    >>> list(DistributedSampler(range(6), num_replicas=2, rank=1, shuffle=False))
    [1, 3, 5]
    """

    def __init__(
        self: "DistributedSampler[int]",
        dataset: Indexable[Any],
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        # A subclass with its own `__iter__` may well read the sampler.
        if source_of(self).is_distributed and (message := ignored_sampler(dataset)):
            raise TypeError(message)
        if num_replicas is not None:
            num_replicas = positive("num_replicas", num_replicas, below=2**63)
        if rank is not None:
            rank = integer("rank", rank)
        super().__init__(
            cast(torch_data.Dataset[Any], dataset),
            num_replicas,
            rank,
            shuffle,
            to_python_scalar(seed),
            drop_last,
        )

    def __iter__(self) -> Iterator[T_co]:
        return iter(DistributedSource(self).stream())


register(DistributedSource, torch_data.DistributedSampler, DistributedSampler)

if not TYPE_CHECKING:
    __getattr__ = forward_to(torch_data.distributed, __name__)
