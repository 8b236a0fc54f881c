"""The epochs of a `ResumableDataLoader`, with saving and loading."""

from collections.abc import Callable
from typing import Any

from croupier._index.rounds import has_set_epoch
from croupier._index.source import IndexSource
from croupier._inputs.numbers import integer
from croupier._inspect.datasets import datasets_within
from croupier._resume.checkpoint import EDITION, Checkpoint, HeldStates
from croupier._resume.epochs import PEEKS_THAT_MOVE_ON, Epochs
from croupier._resume.held_states import Holders, live_sampler
from croupier._resume.identity import Identity
from croupier._resume.loading import restore_objects
from croupier._resume.passes import EpochPass, Fetching, Place
from croupier._resume.resumable_pass import ResumablePass


class Progress(Epochs):
    is_resumable = True

    def __init__(self, key: int, dataset: Any, source: IndexSource, *, is_persistent: bool) -> None:
        super().__init__()
        self.key, self._dataset, self._is_persistent = key, dataset, is_persistent
        self._first_version = EDITION
        # What persistent workers take into the next epoch.
        self._worker_states: list[list[Any] | None] = []
        self._last_loaded: Place | None = None
        # The state, until a pass is used or the sampler is told an epoch.
        self._just_loaded: Checkpoint | None = None
        # The epoch that a call of `sampler.set_epoch(0)` stands for.
        self._first_epoch = 0
        self.has_loaded = self.has_begun = False
        self._is_rest_empty: bool | None = None
        # For a framework that reads one batch ahead of its training.
        self.is_read_ahead = False
        self.before_last_batch: Checkpoint | None = None
        self._follow(source)
        if not (self._in_sampler.sharded or self._caller_counts):
            # Its `epoch` may be a default or the caller's choice, so counting starts there.
            self._in_sampler.accept()
            self._next = Place(0, max(self._in_sampler.known or 0, 0))

    def _follow(self, source: IndexSource) -> None:
        items, sources = source.unbatched()[0], source.within()
        settable = [each for each in sources if has_set_epoch(each.sampler)]
        settable.sort(key=lambda each: (not each.is_sharded, not hasattr(each.sampler, "epoch")))
        self._source, self._in_sampler.source = source, settable[0] if settable else None
        # As in torch, only the caller moves a `DistributedSampler`.
        self._caller_counts |= items.is_distributed and not items.is_sharded

    def on_sampler_set_epoch(self, epoch: int, method: Callable[[int], object] | None) -> None:
        epoch, loaded = integer("epoch", epoch), self._just_loaded
        self._just_loaded = None
        # Only a framework calls a `set_epoch` that the sampler's class lacks.
        self.has_rounds |= method is None
        if loaded is not None and loaded.first_version > 1 and not self.are_epochs_restored:
            self._first_epoch = loaded.epoch_of_order + loaded.is_order_used if epoch == 0 else 0
        number = self._first_epoch + epoch
        self.set_epoch(self._source, number, lambda _: method and method(number))  # type: ignore[arg-type]
        if loaded is not None and loaded.is_order_used and number == loaded.epoch_of_order:
            self._next = Place(loaded.epoch, number, None, loaded.round_number)

    def _place_for(self, epoch: int) -> Place:
        if self._first_version == 1 and self._in_sampler.source is not None:
            # Format 1 counts passes apart from the sampler's epoch, and its seeds depend on both.
            return Place(self._next.epoch, epoch)
        return Place(epoch, epoch)

    def _go_back_to(self, epoch: int) -> None:
        super()._go_back_to(epoch)
        if self._last_loaded is not None and self._last_loaded.sampler_epoch == epoch:
            self._next = self._last_loaded

    def epoch(self, source: IndexSource) -> int:
        self._sync(source)
        place = self._place()
        if place is not self._next or not self._skips_empty_loaded_epoch():
            return place.epoch
        if self._is_rest_empty is None:
            trial = self._pass_from(place, Fetching(processes=len(self._worker_states)))
            self._is_rest_empty = trial.schedule.is_over(place.position, may_draw=True)
            trial.undo()
            self._in_sampler.accept()
        return (self._after(place) if self._is_rest_empty else place).epoch

    def _skips_empty_loaded_epoch(self) -> bool:
        """Whether a loaded epoch with no batch left is passed over.

        If the user calls `set_epoch`, the pass is empty instead: their loop would count the next
        epoch as this one. With an uneven tail, other ranks may have a batch left.
        """
        if self._next.loaded is None or self._caller_counts:
            return False
        return self._source.unbatched()[0].shard().tail != "uneven"

    def _open(self, fetching: Fetching) -> EpochPass:
        epoch_pass, self.has_begun = self._pass_from(self._next, fetching), True
        if self._skips_empty_loaded_epoch() and epoch_pass.schedule.is_over(
            epoch_pass.position, may_draw=True
        ):
            self._use(epoch_pass)
            return self._pass_from(self._next, fetching)
        return epoch_pass

    def _pass_from(self, start: Place, fetching: Fetching) -> EpochPass:
        if start.loaded is not None or not self._caller_counts:
            self._in_sampler.write(start.sampler_epoch)
        datasets = datasets_within(self._dataset)
        saved = self._checkpoint_at(start, datasets)
        return ResumablePass(start, saved, self._source, datasets, fetching)

    def before_drawing(self) -> None:
        if self.is_read_ahead:
            self.before_last_batch = self.checkpoint(self._source)
        super().before_drawing()

    def _use(self, epoch_pass: EpochPass) -> None:
        if isinstance(epoch_pass, ResumablePass):
            self._worker_states = epoch_pass.worker_states
        self._just_loaded = None
        super()._use(epoch_pass)

    def checkpoint(self, source: IndexSource) -> Checkpoint:
        self._sync(source)
        if (current := self._current()) is not None:
            ahead = max(self._next.epoch - current.start.epoch - 1, 0) if current.is_used else 0
            state = current.checkpoint()
            state = state._replace(epochs_ahead=max(ahead, state.epochs_ahead))
        else:
            place = self._next
            state = self._checkpoint_at(place, datasets_within(self._dataset))
            is_used = self._used_order == place.sampler_epoch < place.epoch
            state = state._replace(is_order_used=is_used and place.loaded is None)
        if (live := live_sampler(source)) is not None:
            state = state._replace(states={**(state.states or {}), "live": live.state_dict()})
        is_peeking = self._peeks >= PEEKS_THAT_MOVE_ON
        return state._replace(dataset_epoch=self.dataset_epoch, is_peeking=is_peeking)

    def _checkpoint_at(self, place: Place, datasets: list[Any]) -> Checkpoint:
        """The state before a pass from `place` has delivered anything."""
        if place.loaded is not None:
            return place.loaded
        is_implied = (
            place.sampler_epoch == place.epoch and not self._source.unbatched()[0].is_distributed
        )
        return Checkpoint(
            key=self.key,
            epoch=place.epoch,
            position=0,
            sampler_epoch=None if is_implied else place.sampler_epoch,
            replay_checksum=None,
            first_version=self._first_version,
            round_number=place.round_number,
            states=self._states_between_passes(datasets),
            **self._identity(datasets)._asdict(),
        )

    def _states_between_passes(self, datasets: list[Any]) -> HeldStates | None:
        holders = Holders(self._source, datasets)
        states = HeldStates(now=holders.states()) if holders.all else None
        if states is not None and self._is_persistent and self._worker_states:
            states["workers"] = [*self._worker_states]
        return states

    def _identity(self, datasets: list[Any]) -> Identity:
        return Identity.of(self._source, datasets)

    def _restore(self, saved: Checkpoint, workers: int) -> None:
        self._worker_states = restore_objects(saved, self._source, self._dataset, workers)

    def load(self, source: IndexSource, saved: Checkpoint, workers: int) -> None:
        self._sync(source)
        self._restore(saved, workers)
        self._forget_passes()
        self._follow(source)
        self.key, self._first_version = saved.key, saved.first_version
        self.dataset_epoch = saved.dataset_epoch
        self._peeks = PEEKS_THAT_MOVE_ON if saved.is_peeking else 0
        epoch = saved.epoch_of_order
        self._used_order = epoch if saved.is_order_used else None
        epoch += saved.is_order_used and not self._caller_counts
        round_number = saved.round_number if epoch == saved.epoch_of_order else 0
        self._next = Place(saved.epoch, epoch, saved if saved.position else None, round_number)
        self._just_loaded, self._first_epoch, self.has_loaded = saved, 0, True
        self._last_loaded, self._is_rest_empty = self._next, None
        self._in_sampler.accept()
        self._in_sampler.write(epoch)

    def __getstate__(self) -> dict[str, Any]:
        """A copy resumes where this is."""
        saved = self.checkpoint(self._source)
        state = super().__getstate__()
        if saved.position and (current := self._current()) is not None:
            state["_next"] = current.start._replace(loaded=saved)
        return state
