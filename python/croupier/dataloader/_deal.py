"""How the rest of an epoch goes to one rank."""

from collections.abc import Iterator
from typing import Any

from croupier.dataloader._checkpoint import Checkpoint
from croupier.dataloader._indices import item_sampler
from croupier.dataloader._per_sample import Seeded
from croupier.distributed import distributed_order, is_stock_distributed, tail_of
from croupier.sampler._order_of import order_of
from croupier.sampler._orders import LONGEST, end_of_dealing
from croupier.sampler._seeding import hash_key


class Deal:
    """The steps that follow `start`. Each takes `size` items, or one if the items are batches."""

    def __init__(self, index_sampler: Any, start: Checkpoint) -> None:
        sampler, self._start = item_sampler(index_sampler), start
        is_batched = sampler is not index_sampler
        self._size: int | None = min(index_sampler.batch_size, LONGEST) if is_batched else None
        self._fewest = self._size if self._size and index_sampler.drop_last else 1
        self._rank: int
        self._ranks: int
        epoch = start.epoch if start.sampler_epoch is None else start.sampler_epoch
        if is_stock_distributed(sampler):
            self._order, self._rank, self._ranks = (
                distributed_order(sampler, epoch),
                sampler.rank,
                sampler.num_replicas,
            )
            self._stop = end_of_dealing(
                self._order.count(), start.position, self._ranks, tail_of(sampler)
            )
        else:
            self._order, self._rank, self._ranks = (
                order_of(sampler, hash_key("epoch", start.key, start.epoch), epoch),
                0,
                1,
            )
            self._stop = LONGEST if self._order.is_foreign else self._order.count()
        if start.position > 0:
            self._check_replay(sampler)

    def _check_replay(self, sampler: Any) -> None:
        self.forget(0)
        then, now = self._start.replay_checksum, self._order.checksum(self._start.position)
        if then != now:
            raise RuntimeError(
                f"{type(sampler).__name__} gave other indices when it was replayed: their checksum "
                f"was {then}, and is now {now}. A sampler must keep no state between passes, and "
                "draw only from its `generator` and the global generators. If it shards, load "
                "each rank's own state, or put a ShardedSampler outside it"
            )

    def _position_after(self, steps: int) -> int:
        return self._start.position + steps * (self._size or 1) * self._ranks

    def has_step(self, step: int) -> bool:
        last = self._position_after(step) + self._rank + (self._fewest - 1) * self._ranks
        return last < (self._order.count(last + 1) if self._stop == LONGEST else self._stop)

    def steps(self, *, compact: bool, seeded: bool) -> Iterator[Any]:
        start = self._start
        positions = range(start.position + self._rank, self._stop, self._ranks)
        if self._size is None:
            steps = self._order.items(positions, compact=compact)
        else:
            steps = self._order.batches(positions, self._size, compact=compact)
        stem = start.key, start.epoch, str(start.sampler_epoch), self._rank
        for step, keys in enumerate(steps):
            if not self.has_step(step):
                return
            yield Seeded(keys, hash_key(*stem, self._position_after(step))) if seeded else keys

    def forget(self, steps: int) -> None:
        """Lets go of what the first `steps` delivered, if the sampler may be endless."""
        if self._stop == LONGEST:
            self._order.forget(self._position_after(steps))

    def checkpoint_after(self, steps: int) -> Checkpoint:
        position = self._position_after(steps)
        return self._start._replace(
            position=position, replay_checksum=self._order.checksum(position)
        )
