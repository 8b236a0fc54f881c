"""The order of a sampler that only its own Python code can run."""

import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from operator import length_hint
from types import GeneratorType
from typing import Any

import numpy as np
import torch

from croupier._index.cursors import Cursor, Take
from croupier._index.held_generators import generators_of_samplers
from croupier._index.orders import UNBOUNDED, Order
from croupier._index.rounds import CURRENT_ROUNDS, Rounds, give_epoch
from croupier._index.seeding import Generators
from croupier._index.source import IndexSource
from croupier._inputs.numbers import to_python_scalar
from croupier._inspect.objects import Reach

# Items that are drawn, or let go of, at a time when many are passed over.
_STRETCH = 4096
_INERT_ITERATORS = tuple(map(type, (iter([]), iter(()), iter(range(0)), iter(np.empty(0)))))


class ReplayedOrder(Order):
    """Runs the sampler under random states of its own, no further than it is asked to."""

    def __init__(self, source: IndexSource, key: int, epoch: int) -> None:
        self.source, self._key, self.epoch = source, key, epoch
        self.rounds = Rounds(epoch)
        self.samplers = [each.sampler for each in source.within()]
        # How far to search for generators, beyond the attributes named `generator`.
        self.reach = Reach.EVERYWHERE
        # Called once, instead of the first draw, to run the sampler in some other way.
        self.run_first: Callable[[ReplayedOrder], object] | None = None
        self.is_complete = False
        # A generator that has raised gives no more items, though its epoch is not over.
        self.has_failed = False
        self._generators = Generators()
        self._states: dict[int, Any] | None = None
        self._rest: Iterator[Any] | None = None
        self._items: list[Any] = []
        self._forgotten = 0
        self._summed, self._sum = 0, 0

    @property
    def drawn(self) -> int:
        return self._forgotten + len(self._items)

    def count(self, at_most: int = UNBOUNDED) -> int:
        if (run := self.run_first) is not None:
            self.run_first = None
            run(self)
        if self.drawn < at_most and not self.is_complete:
            missing = at_most - self.drawn
            (self._read if _is_inert(self._rest, missing) else self._read_seeded)(missing)
            self.is_complete = self.drawn < at_most
        return min(self.drawn, at_most)

    def _read_seeded(self, count: int) -> None:
        if self._states is None:
            self._generators = Generators(self._held_generators())
        generators, outside = self._generators, self._generators.states()
        rounds = CURRENT_ROUNDS.set(self.rounds)
        try:
            if self._states is None:
                generators.seed(self._key)
                give_epoch(self.source, self.epoch)
            else:
                generators.restore(self._states)
            self._read(count)
        finally:
            CURRENT_ROUNDS.reset(rounds)
            try:
                self._states = generators.states()
            finally:
                generators.restore(outside)

    def _held_generators(self) -> list[Any]:
        named = [getattr(sampler, "generator", None) for sampler in self.samplers]
        held = generators_of_samplers(self.samplers, self.reach)
        return named + [each for each in held if not any(each is other for other in named)]

    def _read(self, count: int) -> None:
        if self._rest is None:
            self._rest = iter(self.source.stream())
        try:
            self._items += map(_own_copy, islice(self._rest, count))
        except BaseException:
            self.has_failed = True
            raise

    def cursor(self, positions: range, *, as_arrays: bool = False) -> Cursor:
        return _ReplayedCursor(self, positions)

    def items_at(self, positions: range, *, wraps: bool) -> list[Any]:
        if not positions:
            return []
        drawn, items, first = self.count(positions[-1] + 1), self._items, self._forgotten
        if positions[-1] >= drawn and self.has_failed:
            return []  # A short batch would pass for the epoch's last.
        if positions[-1] >= drawn and wraps:
            return [_own_copy(items[position % drawn]) for position in positions]
        at = slice(positions.start - first, positions[-1] + 1 - first, positions.step)
        return list(map(_own_copy, items[at]))

    def checksum(self, end: int) -> int:
        """A CRC-32 of the items before `end`. Checkpoints store it."""
        if end < self._summed:
            self._summed, self._sum = 0, 0
        end = self.count(end)
        for item in self._items[self._summed - self._forgotten : end - self._forgotten]:
            self._sum = zlib.crc32(f"{as_builtin(item)!r},".encode(), self._sum)
        self._summed = end
        return self._sum

    def forget(self, end: int) -> None:
        """Lets go of the items before `end`, so that an endless sampler takes constant memory."""
        while (kept := self._forgotten + _STRETCH) <= end and self.count(kept) == kept:
            self.checksum(max(kept, self._summed))
            del self._items[:_STRETCH]
            self._forgotten = kept

    def drawn_ahead(self, position: int) -> list[Any]:
        return list(map(as_builtin, self._items[position - self._forgotten :]))

    def adopt(self, position: int, checksum: int, ahead: list[Any], *, is_complete: bool) -> None:
        """Accepts a saved position and checksum unchecked. The sampler continues after `ahead`."""
        self._forgotten, self._items, self.is_complete = position, list(ahead), is_complete
        self._summed, self._sum = position, checksum

    def iterate_again(self) -> None:
        """Takes the items that are still to come from a new `iter(sampler)`."""
        self._rest, self.is_complete = None, False


class _ReplayedCursor(Cursor):
    def __init__(self, order: ReplayedOrder, positions: range) -> None:
        self._order, self._positions = order, positions

    def __iter__(self) -> Iterator[Any]:
        while items := self._take(1):
            yield items[0]

    def taker(self, *, as_arrays: bool) -> Take:
        return self._take

    def _take(self, size: int) -> list[Any]:
        rest = self._positions
        items = self._order.items_at(rest[:size], wraps=rest.stop != UNBOUNDED)
        self._positions = range(rest.start + len(items) * rest.step, rest.stop, rest.step)
        return items


def _is_inert(items: Iterator[Any] | None, count: int) -> bool:
    """Whether reading so many items runs none of the user's code, and so needs no seeding."""
    if isinstance(items, GeneratorType):
        inner = items.gi_yieldfrom
        return type(inner) in _INERT_ITERATORS and length_hint(inner) >= count
    return type(items) in _INERT_ITERATORS


def _own_copy(item: Any) -> Any:
    """Copies a batch, since a sampler may refill it, and the user may edit what is handed out."""
    if type(item) is int:
        return item
    if isinstance(item, list | np.ndarray):
        return item.copy()
    return item.clone() if isinstance(item, torch.Tensor) else item


def as_builtin(item: Any) -> Any:
    if type(item) is int:
        return item
    value = item.tolist() if isinstance(item, np.ndarray | torch.Tensor) else item
    if isinstance(value, list):
        return list(map(to_python_scalar, value))
    return to_python_scalar(value)
