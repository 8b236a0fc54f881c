"""One epoch of any sampler, as a pure function of a key, from which ranks take their shares.

Sharding and resuming both ask for the items at a range of positions. A position past the end starts
over from the beginning, which is how shares are padded. A range that stops at `LONGEST` stops with
the items instead, for a sampler whose end is not known yet.
"""

import copy
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, cast

import numpy as np
import torch

from croupier._core import Batches, pick
from croupier._inputs import plain
from croupier._torch_internals import times_written
from croupier.sampler._batch import batches, is_stock_batch_sampler
from croupier.sampler._generators import PassKey
from croupier.sampler._own import is_own_batch_sampler
from croupier.sampler._passes import IndexPass, KeyedPass, is_registered, open_pass
from croupier.sampler._seeding import GLOBALS, Source, restored, seed, source_of

LONGEST = 2**63 - 1


class Order:
    # Whether its items are batches that `items(compact=True)` gives as arrays.
    has_compact_items = False
    is_foreign = False

    def count(self, at_most: int = LONGEST) -> int:
        raise NotImplementedError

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

    def count(self, at_most: int = LONGEST) -> int:
        return min(self._count, at_most)

    def share(self, positions: range) -> IndexPass:
        return self._open().share(self._count, positions)

    def items(self, positions: range, *, compact: bool = False) -> Iterator[Any]:
        return iter(self.share(positions))

    def batches(self, positions: range, size: int, *, compact: bool = False) -> Iterator[Any]:
        take = self.share(positions).taker(compact=compact)
        while len(batch := take(size)) > 0:
            yield batch


class _BatchOrder(Order):
    has_compact_items = True

    def __init__(self, open_batches: Callable[[bool], Batches], count: int) -> None:
        self._open, self._count = open_batches, count

    def count(self, at_most: int = LONGEST) -> int:
        return min(self._count, at_most)

    def items(self, positions: range, *, compact: bool = False) -> Iterator[Any]:
        batches, reached = None, 0
        for position in positions:
            wanted = position % self._count
            if batches is None or wanted < reached:
                batches, reached = self._open(compact), 0
            batches.skip(wanted - reached)
            reached = wanted + 1
            yield next(batches)


class _KeyedBatchOrder(_BatchOrder):
    """Batches of positions in a list of the user's keys."""

    has_compact_items = False
    keys: Any

    def items(self, positions: range, *, compact: bool = False) -> Iterator[Any]:
        return (pick(self.keys, batch) for batch in super().items(positions, compact=True))


class _ForeignOrder(Order):
    """Runs the sampler a stretch at a time, under its own random states, and keeps its items."""

    is_foreign = True
    _STRETCH = 4096

    def __init__(self, sampler: Iterable[Any], key: int, epoch: int) -> None:
        generators = (getattr(each, "generator", None) for each in samplers_within(sampler))
        self._sources = GLOBALS + [source for each in generators if (source := source_of(each))]
        self._states: list[Any] = []
        self._rest = _seeded_run(sampler, key, epoch, self._sources)
        self._items: list[Any] = []
        self._forgotten = 0
        self._is_complete = False
        self._summed, self._sum = 0, 0

    def count(self, at_most: int = LONGEST) -> int:
        while self._forgotten + len(self._items) < at_most and not self._is_complete:
            wanted = len(self._items) + self._STRETCH
            with restored(self._sources):
                for source, state in zip(self._sources, self._states, strict=False):
                    source.set_state(state)
                self._items += islice(self._rest, self._STRETCH)
                self._states = [source.get_state() for source in self._sources]
            self._is_complete = len(self._items) < wanted
        return min(self._forgotten + len(self._items), at_most)

    def items(self, positions: range, *, compact: bool = False) -> Iterator[Any]:
        for position in positions:
            if self.count(position + 1) <= position:
                if positions.stop == LONGEST:
                    return
                position %= len(self._items)
            yield _own_copy(self._items[position - self._forgotten])

    def checksum(self, end: int) -> int:
        if end < self._summed:
            self._summed, self._sum = 0, 0
        end = self.count(end)
        for item in self._items[self._summed - self._forgotten : end - self._forgotten]:
            value = item.tolist() if isinstance(item, np.ndarray | torch.Tensor) else item
            value = list(map(plain, value)) if isinstance(value, list) else plain(value)
            self._sum = zlib.crc32(f"{value!r},".encode(), self._sum)
        self._summed = end
        return self._sum

    def forget(self, end: int) -> None:
        while self._forgotten + self._STRETCH <= self.count(
            min(end, self._forgotten + self._STRETCH)
        ):
            self.checksum(max(self._forgotten + self._STRETCH, self._summed))
            del self._items[: self._STRETCH]
            self._forgotten += self._STRETCH


def _seeded_run(sampler: Any, key: int, epoch: int, sources: list[Source]) -> Iterator[Any]:
    seed(key, sources)
    for each in samplers_within(sampler):
        if callable(getattr(each, "set_epoch", None)):
            each.set_epoch(epoch)
    for item in batches(sampler) if is_stock_batch_sampler(sampler) else sampler:
        yield _own_copy(item)


def _own_copy(item: Any) -> Any:
    """A sampler may refill one batch again and again, and the user may edit what we hand out."""
    if isinstance(item, list | np.ndarray):
        return item.copy()
    return item.clone() if isinstance(item, torch.Tensor) else item


def revision(sampler: Any) -> list[Any]:
    """Quick to get, and different once an attribute was replaced or resized, or a tensor edited."""
    marks: list[Any] = []
    for each in samplers_within(sampler):
        for name, value in getattr(each, "__dict__", {}).items():
            if name in ("epoch", "_known_len", "_foreign"):
                continue
            if isinstance(value, int | float | str):
                marks.append(value)
            else:
                size = len(value) if isinstance(value, list) or name == "data_source" else None
                marks.append((id(value), size, times_written(value)))
    return marks


def samplers_within(sampler: Any) -> Iterator[Any]:
    """The sampler, the one that it wraps, and so on."""
    seen = set()
    while sampler is not None and id(sampler) not in seen:
        seen.add(id(sampler))
        yield sampler
        sampler = getattr(sampler, "sampler", None)


def order_of(sampler: Any, key: int, epoch: int) -> Order:
    """This runs none of the sampler's own code yet."""
    if _has_own_len(sampler) or hasattr(type(sampler), "set_epoch"):
        return _ForeignOrder(sampler, key, epoch)
    if is_own_batch_sampler(sampler):
        return _BatchOrder(_with_key(sampler, key)._batches, _len(sampler))
    if (indices := _index_order(sampler, key)) is not None:
        return indices
    if is_stock_batch_sampler(sampler) and (indices := _index_order(sampler.sampler, key)):
        return _batch_order(indices, sampler)
    return _ForeignOrder(sampler, key, epoch)


def _index_order(sampler: Any, key: int) -> IndexOrder | None:
    if not is_registered(sampler) or _has_own_len(sampler) or hasattr(type(sampler), "set_epoch"):
        return None
    twin = _with_key(sampler, key)
    return IndexOrder(lambda: cast(IndexPass, open_pass(twin)), _len(sampler))


def _batch_order(indices: IndexOrder, sampler: Any) -> Order:
    everything, sizes = (
        range(indices.count()),
        np.array([min(sampler.batch_size, LONGEST)], np.int64),
    )
    whole, left = divmod(indices.count(), sampler.batch_size)
    count = whole + (left > 0 and not sampler.drop_last)

    def open_batches(compact: bool) -> Batches:
        return Batches(indices.share(everything).as_stream(len(everything)), sizes, count, compact)

    if not isinstance(indices.share(everything), KeyedPass):
        return _BatchOrder(open_batches, count)
    order = _KeyedBatchOrder(open_batches, count)
    order.keys = sampler.sampler.indices
    return order


def _with_key(sampler: Any, key: int) -> Any:
    twin = copy.copy(sampler)
    twin.generator = PassKey(key)
    return twin


def _has_own_len(sampler: object) -> bool:
    """Whether its length comes from code that we do not know, and so may be untrue."""
    module = getattr(getattr(type(sampler), "__len__", None), "__module__", None) or ""
    return not module.startswith(("torch.utils.data.", "croupier."))


def _len(sampler: Any) -> int:
    # `len` would refuse an endless `num_samples`.
    return int(min(sampler.__len__(), LONGEST))


def end_of_dealing(count: int, start: int, ranks: int, tail: str) -> int:
    """Where dealing the items from `start` to `count` among the ranks stops."""
    left_over = max(count - start, 0) % ranks
    if tail == "pad" and left_over:
        return count + ranks - left_over
    return count - left_over if tail == "drop" else count
