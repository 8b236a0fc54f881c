"""The order of a sampler whose code is not ours."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch

from croupier._inputs import plain
from croupier.sampler._batch import batches, is_stock_batch_sampler
from croupier.sampler._nesting import samplers_within
from croupier.sampler._orders import LONGEST, Order
from croupier.sampler._seeding import GLOBALS, Source, restored, seed, source_of


class ForeignOrder(Order):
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
