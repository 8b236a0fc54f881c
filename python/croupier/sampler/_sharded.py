import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import torch.distributed as dist
import torch.utils.data as torch_data

from croupier._index.adapter import register, source_of
from croupier._index.distributed import ShardedSource
from croupier._index.group import is_group_live
from croupier._index.seeding import claim_global_generators
from croupier._index.sharded_runs import ShardedRuns
from croupier._inputs.numbers import integer, positive

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

T_co = TypeVar("T_co", covariant=True)


class ShardedSampler(torch_data.DistributedSampler[T_co]):
    """One rank's share of any sampler or batch sampler.

    Every rank derives the same order from `seed` and the epoch, and the ranks take its items in
    turn. Until `set_epoch` is called, Croupier's loader advances the epoch by itself.

    Args:
        tail: What happens if the items do not divide evenly. "pad" repeats the first few, "drop"
            leaves out the last few, and "uneven" gives some ranks one item more.
        group: The ranks that read different data, as a process group or a one-dimensional
            `DeviceMesh`. By default, all. Those with the same place in their groups read alike.

    >>> list(ShardedSampler([5, 6, 7], num_replicas=2, rank=1))
    [6, 5]
    """

    shuffle = True
    group: "dist.ProcessGroup | None" = None

    def __init__(
        self,
        sampler: Iterable[T_co],
        num_replicas: int | None = None,
        rank: int | None = None,
        *,
        seed: int = 0,
        tail: Literal["pad", "drop", "uneven"] = "pad",
        group: "dist.ProcessGroup | DeviceMesh | None" = None,
    ) -> None:
        if isinstance(sampler, Iterator) and type(sampler).__module__ in ("builtins", "itertools"):
            raise TypeError("sampler is an iterator or a generator, which has only one epoch in it")
        if isinstance(sampler, torch_data.Dataset) or not isinstance(sampler, Iterable):
            raise TypeError(
                f"sampler is of type {type(sampler).__name__}; "
                "to shard a dataset, pass RandomSampler(dataset)"
            )
        within = source_of(sampler).within()
        if any(isinstance(each.sampler, torch_data.DistributedSampler) for each in within):
            raise ValueError("sampler is already sharded, and would be sharded twice")
        if any(each.is_live for each in within):
            raise ValueError(
                "a PrioritySampler cannot be sharded, since each rank updates its own priorities; "
                "give each rank its own PrioritySampler, with another seed"
            )
        if tail not in ("pad", "drop", "uneven"):
            raise ValueError(f"tail is {tail!r}; it must be 'pad', 'drop' or 'uneven'")
        if group is not None:
            if (num_replicas, rank) != (None, None):
                raise ValueError("group= gives num_replicas and rank, so pass either it or those")
            self.group = _process_group(group)
            num_replicas, rank = dist.get_world_size(self.group), dist.get_rank(self.group)
        self.sampler = sampler
        self._num_replicas, self._rank = num_replicas, rank
        self.seed = integer("seed", seed)
        self.tail = tail
        self.epoch = 0
        self.is_epoch_set = False
        claim_global_generators()
        if num_replicas is not None and rank is not None:
            self.rank  # noqa: B018  (reading it checks both)

    # Left unset, these are read when needed: a framework may start its process group later.
    @property
    def num_replicas(self) -> int:
        count = _place_in_group()[1] if self._num_replicas is None else self._num_replicas
        return positive("num_replicas", count, below=2**63)

    @num_replicas.setter
    def num_replicas(self, count: int) -> None:
        self._num_replicas = count

    @property
    def rank(self) -> int:
        if self._rank is None and self.num_replicas > 1 and not is_group_live():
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

    @property
    def epoch(self) -> int:
        attributes = vars(self)
        if (promise := attributes.get("_promise")) is not None and promise[0]() is None:
            self.epoch = promise[1]
        return attributes["epoch"]  # type: ignore[no-any-return]

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        vars(self).update(epoch=epoch, _promise=None)

    def _move_on_after(self, current_pass: Callable[[], object], epoch: int) -> None:
        """Moves to `epoch` once the weak reference `current_pass` dies, for any loader."""
        vars(self)["_promise"] = current_pass, epoch

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the process group, which cannot be copied. The rank within it is kept."""
        return vars(self) | {"epoch": self.epoch, "_promise": None, "group": None}

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self.is_epoch_set = integer("epoch", epoch), True

    @cached_property
    def _runs(self) -> ShardedRuns:
        return ShardedRuns()

    def _positions(self) -> range:
        source = ShardedSource(self)
        return source.shard().positions(source.total())

    def __len__(self) -> int:
        return len(self._positions())

    @property
    def num_padding(self) -> int:
        """How many of this rank's last items are repeats."""
        unpadded = range(self.rank, ShardedSource(self).total(), self.num_replicas)
        return max(len(self) - len(unpadded), 0)

    @property
    def num_samples(self) -> int:  # type: ignore[override]
        return len(self)

    @property
    def total_size(self) -> int:  # type: ignore[override]
        return self._positions().stop

    @property
    def drop_last(self) -> bool:  # type: ignore[override]
        return self.tail == "drop"

    def __iter__(self) -> Iterator[T_co]:
        return iter(ShardedSource(self).stream())


register(ShardedSource, ShardedSampler)


def _place_in_group() -> tuple[int, int]:
    if is_group_live():
        return dist.get_rank(), dist.get_world_size()
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise RuntimeError(
            "WORLD_SIZE is set; call init_process_group first, or pass num_replicas and rank"
        )
    return 0, 1


def _process_group(group: Any) -> "dist.ProcessGroup":
    if hasattr(group, "get_group"):
        if group.ndim != 1:
            raise ValueError(
                f"group is a DeviceMesh of {group.ndim} dimensions; pass the one along which the "
                "data differs, such as mesh['dp']"
            )
        group = group.get_group()
    if not isinstance(group, dist.ProcessGroup):
        raise TypeError(
            f"group is {group!r}; it must be a process group that has this rank, or a DeviceMesh"
        )
    return group
