"""Where a `ResumableDataLoader` is: which epoch, and how far into it."""

from collections.abc import Iterator
from typing import Any

from croupier.dataloader._checkpoint import Checkpoint
from croupier.dataloader._fingerprint import fingerprint, revision
from croupier.dataloader._indices import item_sampler
from croupier.dataloader._per_sample import Seeded
from croupier.dataloader._tracking import EpochKeeper
from croupier.distributed import ShardedSampler, distributed_order, is_stock_distributed
from croupier.sampler._orders import LONGEST, Order, end_of_dealing, order_of
from croupier.sampler._seeding import hash_key


class Progress:
    """It holds no reference to the loader, so that iterators can hold one to it."""

    def __init__(self, key: int, dataset: Any, index_sampler: Any) -> None:
        self.key, self.dataset, self.index_sampler = key, dataset, index_sampler
        self.epoch = 0
        self.keeper = EpochKeeper()
        # A loaded position, until a pass has delivered from it.
        self.loaded: Checkpoint | None = None
        self.current: EpochPass | None = None
        self._fingerprint: tuple[list[Any], str] | None = None

    @property
    def sampler(self) -> Any:
        return item_sampler(self.index_sampler)

    @property
    def is_distributed(self) -> bool:
        return is_stock_distributed(self.sampler)

    def fingerprint(self, *, afresh: bool) -> str:
        """Hashing the weights takes too long to do at every step."""
        now = revision(self.sampler)
        if afresh or self._fingerprint is None or self._fingerprint[0] != now:
            batched = "" if self.sampler is self.index_sampler else "batches of "
            self._fingerprint = now, batched + fingerprint(self.sampler)
        return self._fingerprint[1]

    def dataset_len(self) -> int | None:
        return len(self.dataset) if hasattr(self.dataset, "__len__") else None

    def checkpoint(self) -> Checkpoint:
        if self.current is not None and self.current.steps > 0:
            return self.current.checkpoint()
        sampler_epoch = int(self.sampler.epoch) if self.is_distributed else None
        return self.loaded or Checkpoint(
            self.key,
            self.epoch,
            0,
            sampler_epoch,
            None,
            self.dataset_len(),
            self.fingerprint(afresh=False),
        )

    def load(self, saved: Checkpoint) -> None:
        for name, then, now in (
            ("a dataset of length", saved.dataset_len, self.dataset_len()),
            ("the sampler", saved.sampler, self.fingerprint(afresh=True)),
        ):
            if then != now:
                raise ValueError(
                    f"the state is for {name} {then}, but this loader has {name} {now}"
                )
        self.key, self.epoch, self.current = saved.key, saved.epoch, None
        self.loaded = saved if saved.position > 0 else None
        if self.is_distributed:
            self.sampler.epoch = saved.sampler_epoch

    def begin(self) -> "EpochPass":
        # A pass that was cut short counts as an epoch, or a loop with a step limit would see the
        # same samples for ever. Ranks, though, must stay in step when only one of them peeks.
        if self.current is not None and self.current.steps > 0 and not self.is_distributed:
            self.epoch += 1
        self.current = None
        deal = Deal(self)
        # With larger batches or more ranks, `drop_last` may leave nothing of a resumed epoch. A
        # loop that sets the epochs itself would take the next one for that, so it gets none.
        is_ours_to_advance = not self.is_distributed or not getattr(
            self.sampler, "is_epoch_set", True
        )
        is_spent = deal.start.position > 0 and not deal.has_step(0)
        if is_spent and is_ours_to_advance and getattr(self.sampler, "tail", None) != "uneven":
            self.finish()
            deal = Deal(self)
        self.current = EpochPass(self, deal)
        return self.current

    def finish(self) -> None:
        self.epoch, self.loaded, self.current = self.epoch + 1, None, None
        if self.is_distributed and self.sampler.shuffle:
            self.keeper.finished(self.sampler)

    def __getstate__(self) -> dict[str, Any]:
        """A copy resumes where this is."""
        state = self.checkpoint()
        return vars(self) | {"current": None, "loaded": state if state.position else None}


class Deal:
    """How one epoch's remaining items go to this rank."""

    def __init__(self, progress: Progress) -> None:
        sampler, loaded = progress.sampler, progress.loaded
        is_batched = sampler is not progress.index_sampler
        self.size: int | None = (
            min(progress.index_sampler.batch_size, LONGEST) if is_batched else None
        )
        drops_last = is_batched and progress.index_sampler.drop_last
        sampler_epoch = None
        if progress.is_distributed:
            sampler_epoch = int(sampler.epoch) if loaded is None else loaded.sampler_epoch
        self.start = loaded or Checkpoint(
            progress.key,
            progress.epoch,
            0,
            sampler_epoch,
            None,
            progress.dataset_len(),
            progress.fingerprint(afresh=True),
        )

        position = self.start.position
        self.order: Order
        if sampler_epoch is None:
            self.order = order_of(
                sampler, hash_key("epoch", progress.key, progress.epoch), progress.epoch
            )
            self.rank, self.ranks, stop = 0, 1, LONGEST
        else:
            self.order = distributed_order(sampler, sampler_epoch)
            self.rank, self.ranks = sampler.rank, sampler.num_replicas
            tail = (
                sampler.tail
                if isinstance(sampler, ShardedSampler)
                else "drop"
                if sampler.drop_last
                else "pad"
            )
            stop = end_of_dealing(self.order.count(), position, self.ranks, tail)
        if sampler_epoch is None and not self.order.is_foreign:
            stop = self.order.count()
        self.positions = range(position + self.rank, stop, self.ranks)
        self._is_open_ended = stop == LONGEST
        self._needed = self.size if drops_last and self.size else 1
        if loaded is not None and loaded.replay_checksum != (
            replayed := self.order.checksum(position)
        ):
            raise RuntimeError(
                f"{type(sampler).__name__} gave other indices when it was replayed: their checksum "
                f"was {loaded.replay_checksum}, and is now {replayed}. A sampler may draw only "
                "from its `generator` and from the global generators of torch, NumPy and random"
            )

    def position_after(self, steps: int) -> int:
        return self.start.position + steps * (self.size or 1) * self.ranks

    def has_step(self, step: int) -> bool:
        last = self.position_after(step) + self.rank + (self._needed - 1) * self.ranks
        return last < (self.order.count(last + 1) if self._is_open_ended else self.positions.stop)

    def steps(self, *, compact: bool) -> Iterator[Any]:
        if self.size is None:
            return self.order.items(self.positions, compact=compact)
        return self.order.batches(self.positions, self.size, compact=compact)


class EpochPass:
    """One pass of the loader. Only the newest moves the loader's progress."""

    def __init__(self, progress: Progress, deal: Deal) -> None:
        self._progress, self._deal = progress, deal
        self.steps = 0

    def indices(self, *, compact: bool, seeded: bool) -> Iterator[Any]:
        deal = self._deal
        for step, keys in enumerate(deal.steps(compact=compact)):
            if not deal.has_step(step):
                return
            if seeded:
                start = deal.start
                keys = Seeded(
                    keys,
                    hash_key(
                        start.key,
                        start.epoch,
                        str(start.sampler_epoch),
                        deal.rank,
                        deal.position_after(step),
                    ),
                )
            yield keys

    def checkpoint(self) -> Checkpoint:
        position = self._deal.position_after(self.steps)
        return self._deal.start._replace(
            position=position, replay_checksum=self._deal.order.checksum(position)
        )

    def delivered(self, batches: int) -> None:
        progress = self._progress
        if progress.current is not self:
            return
        if self.steps == 0 and progress.is_distributed:
            progress.keeper.began(progress.sampler)
        self.steps, progress.loaded = batches, None
        if not self._deal.has_step(batches):
            progress.finish()

    def ended(self) -> None:
        if self._progress.current is self:
            self._progress.finish()


class EpochIndices:
    """What torch's iterator takes for the loader's sampler. Persistent workers keep it for good."""

    def __init__(self, progress: Progress, *, compact: bool, seeded: bool) -> None:
        self._progress, self._seeded = progress, seeded
        sampler = progress.sampler
        is_batched = sampler is not progress.index_sampler
        # A foreign batch sampler's own arrays must not pass for ours.
        self.is_compact = compact and (
            is_batched
            or order_of(
                getattr(sampler, "sampler", None)
                if isinstance(sampler, ShardedSampler)
                else sampler,
                0,
                0,
            ).has_compact_items
        )

    def __len__(self) -> int:
        return len(self._progress.index_sampler)

    def __iter__(self) -> Iterator[Any]:
        current = self._progress.current
        return (
            iter(())
            if current is None
            else current.indices(compact=self.is_compact, seeded=self._seeded)
        )
