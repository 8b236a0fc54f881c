"""A loader's `Position`, with what each event does to its sampler, its passes and other ranks."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from croupier._index.source import IndexSource
from croupier._resume.passes import EpochPass, Fetching, Parts
from croupier._resume.position import (
    Began,
    CallerCounts,
    Delivered,
    Dropped,
    EpochSet,
    Event,
    Finished,
    Pass,
    Position,
    Start,
    WentBack,
    step,
)
from croupier._resume.ranks import RankPass, RankWatch, require_same_subsets, watch_of
from croupier._resume.sampler_epoch import SamplerEpoch
from croupier._resume.schedule import BlockSchedule, StreamSchedule, rank_schedule
from croupier._torch.warnings import warn_caller


def distributed_within(sources: list[IndexSource]) -> IndexSource | None:
    """The source, if any, that makes a plain loader follow its epochs."""
    for source in sources:
        if source.is_sharded or (source.is_distributed and source.is_shuffled):
            return source
    return None


class _Live(NamedTuple):
    work: EpochPass
    # Returns the iterator over its results, until that is dropped.
    reader: Callable[[], object]


class Epochs:
    """Tracks a loader's epoch. Iterators refer to this, not to the loader, which avoids a cycle.

    An integration may read `position` and `unpadded_in_last_step`, call `apply` and the methods
    that take `Parts`, and set `before_draw` and `extension`.
    """

    is_resumable = False
    # What `loader.set_epoch` last gave the dataset.
    dataset_epoch: int | None = None
    # Set if the batch just handed over ends a pass that is sharded by blocks.
    unpadded_in_last_step: int | None = None
    # Called as each batch is asked for.
    before_draw: Callable[[], object] | None = None
    extension: Any = None

    def __init__(self) -> None:
        self._position = Position()
        # The number of the pass whose deliveries are applied lazily, and its latest offset.
        self._steady, self._unapplied = 0, 0
        self._live: dict[int, _Live] = {}
        self._in_sampler = SamplerEpoch()
        self._begun, self._has_warned = 0, False

    def __getstate__(self) -> dict[str, Any]:
        position = self.position._replace(passes=())
        return vars(self) | {"_position": position, "_live": {}, "_steady": 0, "before_draw": None}

    @property
    def position(self) -> Position:
        if self._unapplied:
            self._position = step(self._position, Delivered(self._steady, self._unapplied))
            self._unapplied = 0
        return self._position

    def deliver(self, number: int, offset: int, is_last: bool, is_skipped: bool) -> None:
        """Notes a delivery. Only the last of a run counts, so `position` applies it lazily."""
        if number == self._steady and not is_last:
            self._unapplied = offset
            return
        self.apply(Delivered(number, offset, is_last, is_skipped))
        if (own := self._position.find(number)) and own.is_no_peek:
            self._steady = number

    def apply(self, event: Event) -> None:
        before = self.position
        self._position, self._steady = step(before, event), 0
        for own in self._position.passes:
            if own.number in self._live:
                self._on_change(before.find(own.number) or own, own)
        self._live = {x.number: self._live[x.number] for x in self._position.passes if x.matters}

    def _on_change(self, old: Pass, own: Pass) -> None:
        (work, reader), position = self._live[own.number], self._position
        if own.is_used and not old.is_used:
            self._keep(work)
            if work.on_ranks is not None:
                work.on_ranks.use()
            if own.is_open and not position.caller_counts:
                self._in_sampler.promise(reader, position.next.order)
        if old.is_open and not own.is_open:
            if work.on_ranks is not None:
                work.on_ranks.close(is_short=not own.is_no_peek)
            if not position.caller_counts:
                self._in_sampler.write(position.current().order)
        if own.is_repeat and not old.is_repeat:
            self._warn_of_repeat(own.start.order)

    def _keep(self, work: EpochPass) -> None:
        """Called once a pass turns out not to be a peek."""

    def _warn_of_repeat(self, epoch: int) -> None:
        source = self._in_sampler.source or self.parts.items
        if source.is_shuffled and not self._has_warned:
            self._has_warned = True
            warn_caller(
                f"{type(source.sampler).__name__} repeats the order of epoch {epoch}; "
                "call loader.set_epoch(epoch) before each epoch"
            )

    # Taking in what has happened since the loader last ran

    def sync(self, parts: Parts) -> Position:
        self._follow(parts)
        self._read_sampler_epoch()
        self._notice_ends()
        watch = self._watch()
        if watch is not None and (order := watch.first_lone_epoch()) is not None:
            self.apply(WentBack(order))
            self._in_sampler.write(order)
        return self.position

    def _follow(self, parts: Parts) -> None:
        self.parts = parts
        self._in_sampler.source = source = self._keeper_of_epoch(parts)
        # As in torch, only the caller moves a `DistributedSampler`.
        outer = parts.items if self.is_resumable else source
        is_torchs = outer is not None and outer.is_distributed and not outer.is_sharded
        if is_torchs and not self.position.caller_counts:
            self.apply(CallerCounts())

    def _keeper_of_epoch(self, parts: Parts) -> IndexSource | None:
        """The sampler whose own epoch the loader reads and writes."""
        return distributed_within(parts.source.within())

    def _read_sampler_epoch(self) -> None:
        if (news := self._in_sampler.news(caller_counts=self._position.caller_counts)) is not None:
            self._notice_drops()
            self.apply(news)

    def _notice_drops(self) -> None:
        for own in self.position.passes:
            if own.is_open and self._live[own.number].reader() is None:
                self.apply((Finished if self._is_over(own) else Dropped)(own.number))

    def _notice_ends(self) -> None:
        self._notice_drops()
        if (own := self.position.followed()) is not None and self._is_over(own):
            self.apply(Finished(own.number))

    def _is_over(self, own: Pass) -> bool:
        """Whether `own` has no batch left. Where `len()` says so, one more draw checks that."""
        schedule = self._live[own.number].work.schedule
        if not (own.has_delivered and schedule.is_likely_over(own.offset)):
            return False
        is_over = schedule.is_over(own.offset, may_draw=True)
        self.after_drawing()
        return is_over

    def _undo_peeks(self) -> None:
        for own in self.position.passes:
            if own.is_dropped_peek:
                self._live[own.number].work.undo()
                self._in_sampler.accept()

    def _watch(self) -> RankWatch | None:
        sharded = self._in_sampler.sharded
        return None if sharded is None or self.position.caller_counts else watch_of(sharded)

    # What the caller does

    def set_epoch(self, parts: Parts, epoch: int, give: Callable[[int], object]) -> None:
        """Calls `give` with `epoch`, or with that of a loaded position if that comes first."""
        self.sync(parts)
        if (sharded := self._in_sampler.sharded) is not None:
            sharded.sampler.is_epoch_set = True
        self.apply(EpochSet(epoch, is_in_sampler=self._in_sampler.source is not None))
        self._undo_peeks()
        give(start.order if (start := self.position.next).offset else epoch)
        self._in_sampler.accept()

    def begin(self, parts: Parts, fetching: Fetching, reader: object) -> tuple[Pass, EpochPass]:
        """Begins a pass, which counts as dropped once `reader` is freed."""
        self.sync(parts)
        self._undo_peeks()
        # A sampler that counts on by itself hides a `set_epoch` with the number that it is at.
        position, reached = self.position, self._in_sampler.known
        would_repeat = position.caller_counts and position.used_order == position.next.order
        if would_repeat and reached is not None and reached == position.next.order + 1:
            self.apply(EpochSet(reached))
        if self.is_resumable or self._in_sampler.sharded is not None:
            require_same_subsets(parts.source, parts.blocks, parts.dataset)
        work, self._begun = self._open(self.position.next, fetching), self._begun + 1
        self._live[self._begun] = _Live(work, weakref.ref(reader))
        self.apply(Began(self._begun))
        own = self.position.passes[0]
        if (watch := self._watch()) is not None:
            work.on_ranks = RankPass(watch, own.start.order, reader)
        return own, work

    def _open(self, start: Start, fetching: Fetching) -> EpochPass:
        source, blocks, as_arrays = self.parts.source, self.parts.blocks, fetching.as_arrays
        if not self.position.caller_counts:
            self._in_sampler.write(start.order)
        items = self.parts.items
        is_seekable = items.is_distributed and (items.is_sharded or blocks is not None)
        if not is_seekable or fetching.is_drawn_elsewhere:
            return EpochPass(StreamSchedule(source, start.order, as_arrays=as_arrays))
        order = items.later_order(0, start.order, start.round_number)
        return EpochPass(rank_schedule(blocks, source, order, start.offset, as_arrays=as_arrays))

    # Around each draw of a pass

    def before_drawing(self) -> None:
        if self.before_draw is not None:
            self.before_draw()
        if self._in_sampler.source is not None:
            self._read_sampler_epoch()
        if len(self._live) > 1:
            self._notice_drops()
            self._undo_peeks()

    def after_drawing(self) -> None:
        """Keeps a sampler that advances its own `epoch` from being taken for the caller."""
        in_sampler = self._in_sampler
        if in_sampler.source is not None and not in_sampler.source.is_distributed:
            if in_sampler.known is None:
                self._follow(self.parts)  # `set_epoch` may just have created the attribute.
            in_sampler.accept()

    def note_last_step(self, work: EpochPass, offset: int | None) -> None:
        if type(work.schedule) is BlockSchedule:
            unpadded = None if offset is None else work.schedule.unpadded_in_last_step(offset)
            self.unpadded_in_last_step = unpadded
