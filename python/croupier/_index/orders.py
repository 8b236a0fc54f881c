"""One epoch of a sampler, from which any positions can be read: for sharding and resuming."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from croupier._core import Batches, Stream, pick
from croupier._index.cursors import Cursor, LookupCursor, NativeCursor

# Stands for the length of an order whose end is not known yet.
UNBOUNDED = 2**63 - 1


class Order(ABC):
    @abstractmethod
    def count(self, at_most: int = UNBOUNDED) -> int:
        """The number of items. With `at_most`, an endless order gives an answer too."""

    @abstractmethod
    def cursor(self, positions: range, *, as_arrays: bool = False) -> Cursor:
        """The items at `positions`. Those past the end wrap around, which pads a rank's share."""

    def dealt(self, start: int, ranks: int) -> "Order":
        """The order to deal to `ranks` from `start` on. Each round keeps its items."""
        return self


@dataclass(frozen=True)
class IndexOrder(Order):
    """Indices from Rust or, with `table`, the entries of that table at those indices."""

    streams: Callable[[], Iterator[Stream]]
    length: int
    table: Any = None
    # Whether classes or sources recur with a period, so that round-robin would favour some ranks.
    is_periodic: bool = False

    def count(self, at_most: int = UNBOUNDED) -> int:
        return min(self.length, at_most)

    def _whole(self) -> Stream:
        return Stream.chain(self.streams(), self.length)

    def _shard(self, positions: range) -> Iterator[Stream]:
        if positions:
            yield self._whole().shard(positions.start, positions.step, positions.stop)

    def cursor(self, positions: range, *, as_arrays: bool = False) -> Cursor:
        if self.table is None:
            return NativeCursor(self._shard(positions))
        return LookupCursor(self._shard(positions), self, "table")

    def dealt(self, start: int, ranks: int) -> Order:
        if not self.is_periodic or ranks == 1:
            return self
        return replace(self, streams=lambda: iter([self._whole().rotate_rounds(start, ranks)]))

    def in_batches(self, size: int, drop_last: bool) -> "BatchOrder":
        whole, left = divmod(self.length, size)
        length = whole + (left > 0 and not drop_last)
        sizes = np.array([min(size, UNBOUNDED)], np.int64)
        return BatchOrder(
            lambda as_arrays: Batches(self._whole(), sizes, length, as_arrays), length, self.table
        )


@dataclass(frozen=True)
class BatchOrder(Order):
    """Batches of what an `IndexOrder` gives. `batches` takes `as_arrays`."""

    batches: Callable[[bool], Batches]
    length: int
    table: Any = None

    def count(self, at_most: int = UNBOUNDED) -> int:
        return min(self.length, at_most)

    def cursor(self, positions: range, *, as_arrays: bool = False) -> Cursor:
        if self.table is None:
            return Cursor(self._read(positions, as_arrays))
        return Cursor(pick(self.table, batch) for batch in self._read(positions, as_arrays=True))

    def _read(self, positions: range, as_arrays: bool) -> Iterator[Any]:
        batches, reached = None, 0
        for position in positions:
            wanted = position % self.length
            if batches is None or wanted < reached:
                batches, reached = self.batches(as_arrays), 0
            batches.skip(wanted - reached)
            reached = wanted + 1
            yield next(batches)


def sequential_order(n: int, table: Any = None) -> IndexOrder:
    return IndexOrder(partial(one_stream, Stream.sequential, n), n, table)


def one_stream(make: Callable[..., Stream], *arguments: Any) -> Iterator[Stream]:
    """An iterator over one stream, which is made only when it is asked for."""
    yield make(*arguments)
