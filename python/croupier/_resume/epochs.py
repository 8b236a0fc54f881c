"""The one owner of a loader's epochs. docs/distributed.md states the rule that it follows."""

import weakref
from collections.abc import Callable
from typing import Any

from croupier._index.source import IndexSource
from croupier._resume.checkpoint import Checkpoint
from croupier._resume.passes import EpochPass, Fetching, Place
from croupier._resume.ranks import RankPass, RankWatch, watch_of
from croupier._resume.sampler_epoch import SamplerEpoch
from croupier._resume.schedule import BlockSchedule, Schedule, StreamSchedule, rank_schedule
from croupier._run.result import Result
from croupier._torch.warnings import warn_caller

# From this many peeks in a row, each uses its epoch.
PEEKS_THAT_MOVE_ON = 3


def distributed_within(sources: list[IndexSource]) -> IndexSource | None:
    """The source, if any, that makes a plain loader follow its epochs."""
    for source in sources:
        if source.is_sharded or (source.is_distributed and source.is_shuffled):
            return source
    return None


def _has_left(loaded: Checkpoint, epoch: int) -> bool:
    """Whether `set_epoch(epoch)` means that the caller had left the saved pass for good.

    Only the next epoch's number does, since frameworks set others from counters that restart.
    """
    return loaded.first_version > 1 and loaded.epoch_of_order + 1 == epoch


class Epochs:
    """It holds no reference to the loader, so that iterators can hold one to it.

    Each public method that takes the source looks at the sampler anew, since users replace it.
    """

    is_resumable = False

    def __init__(self) -> None:
        # What `loader.set_epoch` last gave the dataset.
        self.dataset_epoch: int | None = None
        # Lightning runs a short loader several times in an epoch, and each time needs a new order.
        self.has_rounds = False
        # Lightning's epoch numbers go on after a resume. Fabric's start at 0 in every process.
        self.are_epochs_restored = False
        # For accelerate, if the batch just handed over ends its pass: `samples_in_last_step`.
        self.last_step: int | None = None
        self._next = Place(0, 0)
        self._caller_counts = False
        self._peeks = 0
        # The sampler's epoch in the last pass that was used.
        self._used_order: int | None = None
        self._has_warned = False
        self._in_sampler = SamplerEpoch()
        self._forget_passes()

    def _forget_passes(self) -> None:
        # A pass goes on after a state is loaded, but moves the loader only if it has this token.
        self._token = object()
        # Passes that have delivered a batch, oldest first. The state follows the last or, if that
        # turns out to be a peek, the one before it.
        self._delivering: list[EpochPass] = []
        self._dropped_peeks: list[EpochPass] = []
        self._expected: Callable[[], object] | None = None

    def __getstate__(self) -> dict[str, Any]:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._forget_passes()
        return vars(twin)

    # What the caller says

    def set_epoch(self, source: IndexSource, epoch: int, give: Callable[[int], None]) -> None:
        """Calls `give` with `epoch`, or with that of a loaded position if that comes first."""
        self._sync(source)
        self._caller_counts = True
        if (sharded := self._in_sampler.sharded) is not None:
            sharded.sampler.is_epoch_set = True
        self._move_to(epoch)
        give(self._next.sampler_epoch if self._next.loaded else epoch)
        self._in_sampler.accept()

    def _follow(self, source: IndexSource) -> None:
        self._source = source
        self._in_sampler.source = distributed = distributed_within(source.within())
        # As in torch, only the caller moves a `DistributedSampler`.
        self._caller_counts |= distributed is not None and not distributed.is_sharded

    def _read_sampler_epoch(self) -> None:
        if (news := self._in_sampler.news(caller_counts=self._caller_counts)) is not None:
            epoch, is_set = news
            self._caller_counts |= is_set
            self._move_to(epoch)

    def _move_to(self, epoch: int) -> None:
        current, place = self._current(), self._next
        if current is not None and current.is_open and current.start.sampler_epoch == epoch:
            # A new pass would repeat this one, unless this one goes on and so uses the epoch again.
            self._next, self._used_order, current.is_used = current.start, None, False
        elif place.loaded is None or _has_left(place.loaded, epoch):
            self._next, self._delivering, self._peeks = self._place_for(epoch), [], 0

    def _place_for(self, epoch: int) -> Place:
        return Place(epoch, epoch)

    # Where the loader is

    def _sync(self, source: IndexSource) -> None:
        """Takes in all that has happened since the loader last ran."""
        self._follow(source)
        self._read_sampler_epoch()
        for each in self._delivering[-1:]:
            self._finish_if_over(each)
        self._undo_peeks()
        watch = self._watch()
        if watch is not None and (epoch := watch.first_lone_epoch()) is not None:
            self._go_back_to(epoch)

    def _finish_if_over(self, epoch_pass: EpochPass) -> None:
        """Drawing once more shows whether the batch that the sampler calls its last really was."""
        schedule, position = epoch_pass.schedule, epoch_pass.position
        if epoch_pass.batches and schedule.is_likely_over(position):
            is_over = schedule.is_over(position, may_draw=True)
            self.after_drawing()
            if is_over:
                self.finish(epoch_pass)

    def _undo_peeks(self) -> None:
        while self._dropped_peeks:
            self._finish_if_over(peek := self._dropped_peeks.pop())
            peek.undo()
        self._in_sampler.accept()

    def _watch(self) -> RankWatch | None:
        sharded = self._in_sampler.sharded
        return None if sharded is None or self._caller_counts else watch_of(sharded)

    def _go_back_to(self, epoch: int) -> None:
        back = self._next.sampler_epoch - epoch
        self._next, self._delivering, self._peeks = Place(self._next.epoch - back, epoch), [], 0
        self._in_sampler.write(epoch)

    def _current(self) -> EpochPass | None:
        """The pass that a saved state continues."""
        if not self._delivering:
            return None
        is_superseded = self._expected is not None and self._expected() is not None
        last = self._delivering[-1]
        return last if last.is_open or not is_superseded else None

    def upcoming(self, source: IndexSource) -> Place:
        self._sync(source)
        return self._next

    def expect(self, iterator: object) -> None:
        """While this iterator waits for its first `next()`, a dropped pass counts as over."""
        self._expected = weakref.ref(iterator)

    # What a pass reports

    def begin(self, source: IndexSource, fetching: Fetching) -> EpochPass:
        self._sync(source)
        self._expected = None
        epoch_pass = self._open(fetching)
        epoch_pass.token = self._token
        if (watch := self._watch()) is not None:
            epoch_pass.on_ranks = RankPass(watch, epoch_pass.start.sampler_epoch)
        return epoch_pass

    def _open(self, fetching: Fetching) -> EpochPass:
        epoch, source = self._next.sampler_epoch, self._source
        if not self._caller_counts:
            self._in_sampler.write(epoch)
        items, as_arrays = source.unbatched()[0], fetching.as_arrays
        schedule: Schedule
        is_seekable = items.is_distributed and (items.is_sharded or fetching.dealing is not None)
        if is_seekable and not fetching.is_drawn_elsewhere:
            order = items.later_order(0, epoch, self._next.round_number)
            schedule = rank_schedule(fetching.dealing, source, order, 0, as_arrays=as_arrays)
        else:
            schedule = StreamSchedule(source, epoch, as_arrays=as_arrays)
        return EpochPass(self._next, schedule)

    def before_drawing(self) -> None:
        self._read_sampler_epoch()
        if self._dropped_peeks:
            self._undo_peeks()

    def after_drawing(self) -> None:
        """A sampler that advances its own `epoch` must not pass for the caller."""
        in_sampler = self._in_sampler
        if in_sampler.source is not None and not in_sampler.source.is_distributed:
            if in_sampler.known is None:
                self._follow(self._source)  # `set_epoch` may just have created the attribute.
            in_sampler.accept()

    def commit(self, epoch_pass: EpochPass, result: Result) -> None:
        """Called as the result is handed over."""
        if result.after is None:
            return
        epoch_pass.advance(result, result.after)
        if type(schedule := epoch_pass.schedule) is BlockSchedule:
            is_last = schedule.is_over(result.after)
            self.last_step = schedule.samples_in_last_step(result.after) if is_last else None
        if epoch_pass.token is not self._token:
            return
        if not result.is_skipped:
            epoch_pass.batches += 1
            self._peeks = self._peeks + 1 if epoch_pass.batches == 1 else 0
        if epoch_pass.batches > 1:
            self._delivering = [epoch_pass]
        elif epoch_pass not in self._delivering:
            self._delivering.append(epoch_pass)
        if epoch_pass.schedule.is_over(result.after):
            self.finish(epoch_pass)
        elif not epoch_pass.is_used and (
            epoch_pass.batches > 1 or self._peeks >= PEEKS_THAT_MOVE_ON
        ):
            self._use(epoch_pass)
        if epoch_pass.on_ranks is not None:
            epoch_pass.on_ranks.step()

    def end(self, epoch_pass: EpochPass) -> None:
        """The pass has no more results. If its sampler failed, the epoch is not over."""
        schedule = epoch_pass.schedule
        if epoch_pass.is_open and epoch_pass.token is self._token:
            if schedule.is_over(epoch_pass.position) or not schedule.can_seek:
                self.finish(epoch_pass)
            self.close(epoch_pass)

    def close(self, epoch_pass: EpochPass) -> None:
        """The garbage collector may call this, so it runs none of the user's code."""
        if not epoch_pass.is_open or epoch_pass.token is not self._token:
            return
        epoch_pass.is_open = False
        if epoch_pass.batches < 2:
            self._delivering = [each for each in self._delivering if each is not epoch_pass]
        if not epoch_pass.is_used:
            self._dropped_peeks.append(epoch_pass)
        if epoch_pass.on_ranks is not None:
            epoch_pass.on_ranks.close(epoch_pass.batches)
        self._update_sampler()

    def _update_sampler(self) -> None:
        self._read_sampler_epoch()
        if not self._caller_counts:
            self._in_sampler.write(self._place().sampler_epoch)

    def _place(self) -> Place:
        """That of the pass under way, or else of the next."""
        current = self._current()
        return current.start if current is not None and current.is_open else self._next

    def finish(self, epoch_pass: EpochPass) -> None:
        self._delivering, self._peeks = [], 0
        try:
            if not epoch_pass.is_used:
                self._use(epoch_pass)
        finally:
            self.close(epoch_pass)
            self._update_sampler()

    def _use(self, epoch_pass: EpochPass) -> None:
        start = epoch_pass.start
        epoch_pass.is_used = True
        epoch_pass.keep()
        self._delivering = [each for each in self._delivering if each.is_open]
        if epoch_pass.on_ranks is not None:
            epoch_pass.on_ranks.use()
        if self._next is not start:  # The caller, or another pass, has moved on already.
            return
        self._next = self._after(start)
        is_repeat = self._used_order == start.sampler_epoch and not (
            start.loaded or start.round_number
        )
        self._used_order = start.sampler_epoch
        if is_repeat and self._caller_counts and epoch_pass.batches:
            self._warn_of_repeat(start.sampler_epoch)

    def _after(self, place: Place) -> Place:
        ahead = 1 + (0 if place.loaded is None else place.loaded.epochs_ahead)
        if not self._caller_counts:
            return Place(place.epoch + ahead, place.sampler_epoch + ahead)
        rounds = place.round_number + ahead if self.has_rounds else 0
        return Place(place.epoch + ahead, place.sampler_epoch, None, rounds)

    def _warn_of_repeat(self, epoch: int) -> None:
        source = self._in_sampler.source or self._source.unbatched()[0]
        if source.is_shuffled and not self._has_warned:
            self._has_warned = True
            warn_caller(
                f"{type(source.sampler).__name__} repeats the order of epoch {epoch}; "
                "call loader.set_epoch(epoch) before each epoch"
            )
