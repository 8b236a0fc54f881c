"""The tasks of one pass, each with the position after it."""

import contextlib
from collections.abc import Iterator, Sized
from functools import cached_property
from itertools import chain, count, cycle, islice, repeat
from typing import Any

from croupier._core import hash_text
from croupier._index.orders import UNBOUNDED, Order
from croupier._index.replayed import ReplayedOrder
from croupier._index.rounds import CURRENT_ROUNDS, Rounds
from croupier._index.source import IndexSource, Item
from croupier._resume.blocks import Blocks
from croupier._run.fetch.tasks import Seeding, Task


class StreamSchedule:
    """The sampler iterated as torch would. A position counts steps, and cannot be returned to."""

    can_seek = False

    def __init__(self, source: IndexSource, epoch: int, *, as_arrays: bool) -> None:
        self._source, self._epoch, self._as_arrays = source, epoch, as_arrays

    def tasks(self, position: int) -> Iterator[Task]:
        rounds = Rounds(self._epoch)
        token = CURRENT_ROUNDS.set(rounds)
        try:
            steps = iter(self._source.stream(as_arrays=self._as_arrays))
        finally:
            CURRENT_ROUNDS.reset(token)
        return map(Task, map(_next_step, repeat(steps), repeat(rounds)), repeat(None), count(1))

    def is_over(self, position: int, *, may_draw: bool = False) -> bool:
        return False

    def is_likely_over(self, position: int) -> bool:
        return False

    def release(self, position: int) -> None:
        """Does nothing, since no item is kept."""


def _next_step(steps: Iterator[Any], rounds: Rounds) -> Any:
    token = CURRENT_ROUNDS.set(rounds)
    try:
        return next(steps)
    finally:
        CURRENT_ROUNDS.reset(token)


class RankSchedule:
    """This rank's share of `order`, dealt from position `start` on.

    A position counts the items that all ranks together have taken. A task's seed is a hash of
    `seed_parts` and the position before it.
    """

    can_seek = True

    def __init__(
        self,
        source: IndexSource,
        order: Order,
        start: int,
        *,
        as_arrays: bool,
        seed_parts: tuple[int | str, ...] | None = None,
        seeding: Seeding | None = None,
    ) -> None:
        self._items, self._batching = source.unbatched()
        self._as_arrays, self._seeding = as_arrays, seeding
        self._seed_text = seed_parts and ",".join(map(str, seed_parts))
        shard = self._items.shard()
        self._rank, self._ranks = shard.rank, shard.ranks
        size, drop_last = self._batching or (1, False)
        self._stride, self._fewest = size * shard.ranks, size if drop_last else 1
        # The user's sampler is read only as far as torch would read it, so its end is not known.
        self.open_ended: ReplayedOrder | None = None
        if isinstance(order, ReplayedOrder) and not self._items.is_distributed:
            self.open_ended, self._stop = order, UNBOUNDED
        else:
            self._stop = shard.positions(order.count(), start).stop
        self._order = order.dealt(start, shard.ranks)
        self._begun: Iterator[Task] | None = None
        # From a step's position to the last item without which this rank has no batch.
        self._last_needed = self._rank + (self._fewest - 1) * self._ranks

    def begin_now(self, position: int) -> None:
        """Makes the order read the sampler's settings now, and not at the first task."""
        tasks = self._tasks(position)
        self._begun = chain(list(islice(tasks, 1)), tasks)

    def tasks(self, position: int) -> Iterator[Task]:
        begun, self._begun = self._begun, None
        yield from begun or self._tasks(position)

    def _tasks(self, position: int) -> Iterator[Task]:
        text, stride = self._seed_text, self._stride
        for keys in self._steps_from(position):
            seed = hash_text(f"{text},{position}") if text else None
            position += stride
            yield Task(keys, seed, position, self._seeding)

    def _steps_from(self, position: int) -> Iterator[Any]:
        positions = range(position + self._rank, self._stop, self._ranks)
        if self._batching is None:
            yield from self._order.cursor(positions, as_arrays=self._as_arrays)
            return
        size = self._batching.size
        take = self._order.cursor(positions).taker(as_arrays=self._as_arrays)
        while len(batch := take(size)) >= self._fewest:
            yield batch

    def is_over(self, position: int, *, may_draw: bool = False) -> bool:
        """Whether no step follows `position`. Without `may_draw`, False can mean not known."""
        last_needed = position + self._last_needed
        if (order := self.open_ended) is None:
            return last_needed >= self._stop
        if may_draw:
            order.count(last_needed + 1)
        return order.is_complete and last_needed >= order.drawn and not order.has_failed

    def is_likely_over(self, position: int) -> bool:
        """Whether the sampler's `len()`, which may be untrue, leaves no step after `position`."""
        return self.open_ended is not None and position + self._fewest > self._claimed_len

    @cached_property
    def _claimed_len(self) -> int:
        with contextlib.suppress(Exception):  # The sampler need not know its length.
            return len(self._items.sampler)
        return UNBOUNDED

    def release(self, position: int) -> None:
        if self.open_ended is not None:
            self.open_ended.forget(position)


class BlockSchedule(RankSchedule):
    """This rank's blocks of `order`. Every rank reads all the items, and keeps its own."""

    def __init__(
        self, blocks: Blocks, source: IndexSource, order: Order, start: int, **options: Any
    ) -> None:
        super().__init__(source, order, start, **options)
        self._blocks, self._source, self._order, self.open_ended = blocks, source, order, None
        self._count, self._stride = order.count(), blocks.stride(source)
        # Before this position, every step is a whole one.
        self._whole_until = self._count - self._stride

    def _steps_from(self, position: int) -> Iterator[Any]:
        order, stride, (rank, ranks, _) = self._order, self._stride, self._blocks.shard
        whole = range(position, position + max(self._count - position, 0) // stride * stride)
        if self._batching is None:
            yield from order.cursor(whole[rank::ranks], as_arrays=self._as_arrays)
        else:
            take, block = order.cursor(whole).taker(as_arrays=self._as_arrays), stride // ranks
            for _ in whole[::stride]:
                yield take(stride)[rank * block : (rank + 1) * block]
        if last := self._blocks.positions(self._source, self._count, whole.stop):
            # Padding starts the order over, perhaps more than once.
            items = list(islice(cycle(order.cursor(range(min(stride, self._count)))), stride))
            items = [*order.cursor(range(whole.stop, self._count)), *items]
            own = items[last.start - whole.stop : last.stop - whole.stop]
            yield own[0] if self._batching is None else own

    def is_over(self, position: int, *, may_draw: bool = False) -> bool:
        if position <= self._whole_until:
            return False
        return not self._blocks.positions(self._source, self._count, position)

    def unpadded_in_last_step(self, position: int) -> int:
        """All ranks' real samples in the step that ends at `position`. 0 if none is padding."""
        if self._blocks.shard.tail != "pad" or position <= self._count:
            return 0
        real = range(position - self._stride, self._count)
        if self._batching is None and self._items.item is not Item.INDEX:
            return sum(len(x) if isinstance(x, Sized) else 1 for x in self._order.cursor(real))
        return len(real)


def rank_schedule(
    blocks: Blocks | None, source: IndexSource, order: Order, start: int, **options: Any
) -> RankSchedule:
    if blocks is None:
        return RankSchedule(source, order, start, **options)
    return BlockSchedule(blocks, source, order, start, **options)


Schedule = StreamSchedule | RankSchedule
