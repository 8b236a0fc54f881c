"""One epoch of any sampler, as a pure function of a key, from which ranks take their shares.

Sharding and resuming both ask for the items at a range of positions. A position past the end starts
over from the beginning, which is how shares are padded. A range that stops at `LONGEST` stops with
the items instead, for a sampler whose end is not known yet.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from croupier._core import Batches, pick
from croupier.sampler._passes import IndexPass

LONGEST = 2**63 - 1


class Order:
    # Whether its items are batches that `items(compact=True)` gives as arrays.
    has_compact_items = False
    is_foreign = False
    _count: int

    def count(self, at_most: int = LONGEST) -> int:
        return min(self._count, at_most)

    def items(self, positions: range, *, compact: bool = False) -> Iterator[Any]:
        raise NotImplementedError

    def batches(self, positions: range, size: int, *, compact: bool = False) -> Iterator[Any]:
        items = self.items(positions)
        while batch := list(islice(items, size)):
            yield batch

    def checksum(self, end: int) -> int | None:
        """Of the items before `end`, unless they are sure to be the same in every run."""
        return None

    def forget(self, end: int) -> None:
        """No item before `end` will be asked for again."""


class IndexOrder(Order):
    def __init__(self, open_indices: Callable[[], IndexPass], count: int) -> None:
        self._open, self._count = open_indices, count

    def share(self, positions: range) -> IndexPass:
        return self._open().share(self._count, positions)

    def items(self, positions: range, *, compact: bool = False) -> Iterator[Any]:
        return iter(self.share(positions))

    def batches(self, positions: range, size: int, *, compact: bool = False) -> Iterator[Any]:
        take = self.share(positions).taker(compact=compact)
        while len(batch := take(size)) > 0:
            yield batch


class RangeOrder(Order):
    def __init__(self, indices: range) -> None:
        self._indices, self._count = indices, len(indices)

    def items(self, positions: range, *, compact: bool = False) -> Iterator[Any]:
        return (self._indices[position % self._count] for position in positions)


class BatchOrder(Order):
    has_compact_items = True

    def __init__(self, open_batches: Callable[[bool], Batches], count: int) -> None:
        self._open, self._count = open_batches, count

    def items(self, positions: range, *, compact: bool = False) -> Iterator[Any]:
        batches, reached = None, 0
        for position in positions:
            wanted = position % self._count
            if batches is None or wanted < reached:
                batches, reached = self._open(compact), 0
            batches.skip(wanted - reached)
            reached = wanted + 1
            yield next(batches)


class KeyedBatchOrder(BatchOrder):
    """Batches of positions in a list of the user's keys."""

    has_compact_items = False
    keys: Any

    def items(self, positions: range, *, compact: bool = False) -> Iterator[Any]:
        return (pick(self.keys, batch) for batch in super().items(positions, compact=True))


def end_of_dealing(count: int, start: int, ranks: int, tail: str) -> int:
    """Where dealing the items from `start` to `count` among the ranks stops."""
    left_over = max(count - start, 0) % ranks
    if tail == "pad" and left_over:
        return count + ranks - left_over
    return count - left_over if tail == "drop" else count
