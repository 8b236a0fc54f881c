import os
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeVar

import numpy as np
import torch
import torch.distributed as dist
import torch.utils.data as theirs

from croupier._inputs import integer, positive
from croupier.sampler._nesting import revision, samplers_within
from croupier.sampler._order_of import order_of
from croupier.sampler._orders import IndexOrder, Order, end_of_dealing
from croupier.sampler._passes import IndexPass, is_registered, register
from croupier.sampler._seeding import hash_key

T_co = TypeVar("T_co", covariant=True)


class ShardedSampler(theirs.DistributedSampler[T_co]):
    """One rank's share of any sampler or batch sampler.

    Every rank derives the same order from `seed` and the epoch, and takes every `num_replicas`-th
    item of it. Until `set_epoch` is called, Croupier's loader advances the epoch by itself.

    Args:
        tail: What happens if the items do not divide evenly. "pad" repeats the first few, "drop"
            leaves out the last few, and "uneven" gives some ranks one item more.
    """

    shuffle = True

    def __init__(
        self,
        sampler: Iterable[T_co],
        num_replicas: int | None = None,
        rank: int | None = None,
        *,
        seed: int = 0,
        tail: Literal["pad", "drop", "uneven"] = "pad",
    ) -> None:
        if isinstance(sampler, Iterator) and type(sampler).__module__ in ("builtins", "itertools"):
            raise TypeError("sampler is an iterator or a generator, which has only one epoch in it")
        if isinstance(sampler, theirs.Dataset) or not isinstance(sampler, Iterable):
            raise TypeError(
                f"sampler is of type {type(sampler).__name__}; "
                "to shard a dataset, pass RandomSampler(dataset)"
            )
        if any(isinstance(each, theirs.DistributedSampler) for each in samplers_within(sampler)):
            raise ValueError("sampler is already sharded, and would be sharded twice")
        if tail not in ("pad", "drop", "uneven"):
            raise ValueError(f"tail is {tail!r}; it must be 'pad', 'drop' or 'uneven'")
        self.sampler = sampler
        self._num_replicas, self._rank = num_replicas, rank
        self.seed = integer("seed", seed)
        self.tail = tail
        self.epoch = 0
        self.is_epoch_set = False
        self._foreign: tuple[list[Any], Order] | None = None
        if num_replicas is not None and rank is not None:
            self.rank  # noqa: B018  (reading it checks both)

    # Left unset, these are read when needed: a framework may start its process group later.
    @property
    def num_replicas(self) -> int:
        count = self._num_replicas
        return positive(
            "num_replicas", _place_in_group()[1] if count is None else count, below=2**63
        )

    @num_replicas.setter
    def num_replicas(self, count: int) -> None:
        self._num_replicas = count

    @property
    def rank(self) -> int:
        if self._rank is None and self.num_replicas > 1 and not _is_group_started():
            raise RuntimeError("rank is unknown; pass it, or call init_process_group first")
        rank = integer("rank", _place_in_group()[0] if self._rank is None else self._rank)
        if not 0 <= rank < self.num_replicas:
            raise ValueError(
                f"rank is {rank}; it must be from 0 to {self.num_replicas - 1}, "
                f"since num_replicas is {self.num_replicas}"
            )
        return rank

    @rank.setter
    def rank(self, rank: int) -> None:
        self._rank = rank

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self.is_epoch_set = integer("epoch", epoch), True

    def order(self, epoch: int) -> Order:
        """The items of all ranks."""
        # A sampler that is not ours runs once for `len`, a peek and the pass. That saves time, and
        # keeps the ranks together even if running it changes it.
        if self._foreign is not None and self._foreign[0] == self._revision(epoch):
            return self._foreign[1]
        order = order_of(self.sampler, hash_key("shard", self.seed, epoch), epoch)
        if order.is_foreign and not isinstance(self.sampler, list | np.ndarray | torch.Tensor):
            order.count()
            self._foreign = self._revision(epoch), order
        return order

    def _revision(self, epoch: int) -> list[Any]:
        return [self.seed, epoch, id(self.sampler), *revision(self.sampler)]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_foreign": None}

    def _positions(self, count: int) -> range:
        return range(
            self.rank, end_of_dealing(count, 0, self.num_replicas, self.tail), self.num_replicas
        )

    def _count(self) -> int:
        return self.order(self.epoch).count()

    def __len__(self) -> int:
        return len(self._positions(self._count()))

    @property
    def num_padding(self) -> int:
        """How many of this rank's last items are repeats."""
        count = self._count()
        return (
            len(self._positions(count)) - len(range(self.rank, count, self.num_replicas))
            if self.tail == "pad"
            else 0
        )

    @property
    def num_samples(self) -> int:  # type: ignore[override]
        return len(self)

    @property
    def total_size(self) -> int:  # type: ignore[override]
        return self._positions(self._count()).stop

    @property
    def drop_last(self) -> bool:  # type: ignore[override]
        return self.tail == "drop"

    def __iter__(self) -> Iterator[T_co]:
        order = self.order(self.epoch)
        yield from order.items(self._positions(order.count()))


def _sharded_pass(sampler: ShardedSampler[Any]) -> IndexPass | None:
    if not is_registered(sampler.sampler):
        return None
    order = sampler.order(sampler.epoch)
    return order.share(sampler._positions(order.count())) if isinstance(order, IndexOrder) else None


register(_sharded_pass, ShardedSampler)


def _is_group_started() -> bool:
    return dist.is_available() and dist.is_initialized()


def _place_in_group() -> tuple[int, int]:
    if _is_group_started():
        return dist.get_rank(), dist.get_world_size()
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise RuntimeError(
            "WORLD_SIZE is set; call init_process_group first, or pass num_replicas and rank"
        )
    return 0, 1
