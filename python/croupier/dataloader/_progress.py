"""Where a `ResumableDataLoader` is: which epoch, and how far into it."""

from collections.abc import Iterator
from typing import Any

from croupier._inputs import integer, plain
from croupier.dataloader._checkpoint import Checkpoint
from croupier.dataloader._deal import Deal
from croupier.dataloader._fingerprint import fingerprint
from croupier.dataloader._indices import item_sampler, unsharded
from croupier.dataloader._tracking import EpochKeeper
from croupier.distributed import is_stock_distributed, tail_of
from croupier.sampler._nesting import revision, samplers_within
from croupier.sampler._order_of import order_of


class Progress:
    """It holds no reference to the loader, so that iterators can hold one to it."""

    def __init__(self, key: int, dataset: Any, index_sampler: Any) -> None:
        self._key, self._dataset, self.index_sampler = key, dataset, index_sampler
        self._epoch = 0
        self._keeper = EpochKeeper()
        # A position in mid-epoch that the next pass starts from.
        self._loaded: Checkpoint | None = None
        self._is_load_checked = True
        self.current: EpochPass | None = None
        self._fingerprint: tuple[list[Any], str] | None = None
        # A foreign sampler gets our epochs, unless the user is seen to set their own.
        self._unremarkable_epochs = {self._epoch_in_sampler()}
        self._user_sets_epochs = False

    @property
    def sampler(self) -> Any:
        return item_sampler(self.index_sampler)

    def _epoch_in_sampler(self) -> int | None:
        settable = (each for each in samplers_within(self.sampler) if hasattr(each, "set_epoch"))
        epoch = plain(getattr(next(settable, None), "epoch", None))
        return epoch if isinstance(epoch, int) else None

    @property
    def epoch(self) -> int:
        self._settle()
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """For a framework that counts the epochs. A loaded position comes first."""
        if self._loaded is None:
            self._epoch, self.current = integer("epoch", epoch), None

    def _settle(self) -> None:
        """Ends an epoch that turns out to be over."""
        is_distributed = is_stock_distributed(self.sampler)
        current = self.current
        if (
            is_distributed
            and current
            and current.steps
            and current.sampler_epoch != self.sampler.epoch
        ):
            self._next_epoch()  # The pass was cut short, and the user has moved on.
        if self._loaded is not None and not self._is_load_checked:
            # With larger batches or more ranks, `drop_last` may leave nothing of a resumed epoch.
            # A loop that sets the epochs itself would take the next one for that, so it gets none.
            is_ours = not is_distributed or not (
                getattr(self.sampler, "is_epoch_set", True) or tail_of(self.sampler) == "uneven"
            )
            is_known = not order_of(unsharded(self.sampler), 0, 0).is_foreign
            self._is_load_checked = True
            if is_ours and is_known and not Deal(self.index_sampler, self._loaded).has_step(0):
                self.finish()

    def _start_of_epoch(self, *, afresh: bool) -> Checkpoint:
        # Hashing the weights takes too long to do at every call.
        now = revision(self.sampler)
        if afresh or self._fingerprint is None or self._fingerprint[0] != now:
            batched = "" if self.sampler is self.index_sampler else "batches of "
            self._fingerprint = now, batched + fingerprint(self.sampler)
        sampler_epoch = self._epoch_in_sampler()
        self._user_sets_epochs |= sampler_epoch not in (*self._unremarkable_epochs, self._epoch)
        if not (self._user_sets_epochs or is_stock_distributed(self.sampler)):
            sampler_epoch = None
        length = len(self._dataset) if hasattr(self._dataset, "__len__") else None
        return Checkpoint(
            self._key, self._epoch, 0, sampler_epoch, None, length, self._fingerprint[1]
        )

    def checkpoint(self) -> Checkpoint:
        self._settle()
        if self.current is not None and self.current.steps > 0:
            return self.current.deal.checkpoint_after(self.current.steps)
        return self._loaded or self._start_of_epoch(afresh=False)

    def load(self, saved: Checkpoint) -> None:
        here = self._start_of_epoch(afresh=True)
        for name, then, now in (
            ("a dataset of length", saved.dataset_len, here.dataset_len),
            ("indices from", saved.sampler, here.sampler),
        ):
            if then != now:
                raise ValueError(
                    f"the state is for {name} {then}, but this loader has {name} {now}"
                )
        self._key, self._epoch, self.current = saved.key, saved.epoch, None
        self._loaded, self._is_load_checked = saved if saved.position > 0 else None, False
        if is_stock_distributed(self.sampler):
            self.sampler.epoch = saved.sampler_epoch

    def abandon(self) -> None:
        """A pass that was cut short counts as an epoch, or a loop with a step limit would see the
        same samples for ever. Ranks, though, must stay in step when only one of them peeks."""
        self._settle()
        if self.current and self.current.steps and not is_stock_distributed(self.sampler):
            self._next_epoch()
        self.current = None

    def begin(self) -> "EpochPass":
        self.abandon()
        start = self._loaded or self._start_of_epoch(afresh=True)
        given = start.epoch if start.sampler_epoch is None else start.sampler_epoch
        self._unremarkable_epochs = {self._epoch_in_sampler(), given}
        self.current = EpochPass(self, Deal(self.index_sampler, start))
        return self.current

    def began_delivering(self) -> None:
        if is_stock_distributed(self.sampler):
            self._keeper.began(self.sampler)

    def finish(self) -> None:
        self._next_epoch()
        if is_stock_distributed(self.sampler) and self.sampler.shuffle:
            self._keeper.finished(self.sampler)

    def _next_epoch(self) -> None:
        self._epoch += 1
        self._loaded = self.current = self._fingerprint = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy resumes where this is."""
        state = self.checkpoint()
        return vars(self) | {"current": None, "_loaded": state if state.position else None}


class EpochPass:
    """One pass of the loader. Only the newest moves the loader's progress."""

    def __init__(self, progress: Progress, deal: Deal) -> None:
        self._progress, self.deal = progress, deal
        self.sampler_epoch = getattr(progress.sampler, "epoch", None)
        self.steps = 0

    def delivered(self, batches: int) -> None:
        self.deal.forget(batches)
        if self._progress.current is self:
            if self.steps == 0:
                self._progress.began_delivering()
            self.steps = batches
            if not self.deal.has_step(batches):
                self._progress.finish()

    def ended(self) -> None:
        if self._progress.current is self:
            self._progress.finish()


class EpochIndices:
    """What torch's iterator takes for the loader's sampler. Persistent workers keep it for good."""

    def __init__(self, progress: Progress, *, compact: bool, seeded: bool) -> None:
        self._progress, self._seeded = progress, seeded
        sampler = progress.sampler
        # A foreign batch sampler's own arrays must not pass for ours.
        is_ours = (
            sampler is not progress.index_sampler
            or order_of(unsharded(sampler), 0, 0).has_compact_items
        )
        self.is_compact = compact and is_ours

    def __len__(self) -> int:
        return len(self._progress.index_sampler)

    def __iter__(self) -> Iterator[Any]:
        if (current := self._progress.current) is None:
            return iter(())
        return current.deal.steps(compact=self.is_compact, seeded=self._seeded)
