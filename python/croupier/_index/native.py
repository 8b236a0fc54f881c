"""Samplers whose items Rust computes, and the base classes of those that torch lacks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils.data import Sampler

from croupier._core import Batches, Stream
from croupier._index.adapter import register
from croupier._index.cursors import Cursor, NativeCursor
from croupier._index.orders import UNBOUNDED, BatchOrder, IndexOrder, Order, one_stream
from croupier._index.replayed import ReplayedOrder
from croupier._index.rounds import CURRENT_ROUNDS
from croupier._index.seeding import hash_key
from croupier._index.source import IndexSource, Item
from croupier._index.torch_draws import draw_key
from croupier._inputs.numbers import integer, positive
from croupier._torch.unpatched import is_from

# Called with each of Croupier's own samplers, for a framework that fails to tell it the epoch.
BEFORE_EACH_PASS: list[Callable[["FollowsEpochs"], None]] = []


class NativeSource(IndexSource):
    """A source whose orders Rust computes, unless a subclass has made their length unknown."""

    @abstractmethod
    def _order(self, key: int, epoch: int) -> Order: ...

    def order(self, key: int, epoch: int) -> Order:
        return ReplayedOrder(self, key, epoch) if self.count() is None else self._order(key, epoch)

    def count(self) -> int | None:
        # A subclass's own `__len__` may be untrue, and its `set_epoch` may change any setting.
        cls = type(self.sampler)
        has_known_len = is_from(cls.__len__, "torch.utils.data", "croupier")
        set_epoch = getattr(cls, "set_epoch", FollowsEpochs.set_epoch)
        has_known_epochs = is_from(set_epoch, "croupier.sampler", __name__)
        return self._length() if has_known_len and has_known_epochs else None

    def _length(self) -> int:
        # `len` would refuse an endless `num_samples`.
        return int(min(self.sampler.__len__(), UNBOUNDED))


class FollowsEpochs:
    """A sampler that takes one random key for each pass."""

    generator: Any
    epoch: int | None = None
    _passes_in_epoch = 0
    _seed_at_epoch: int | None = None

    def set_epoch(self, epoch: int) -> None:
        """Makes later passes depend on the epoch and on the generator's seed, not on its state.

        Frameworks call this, so a run that they resume gets the orders of the unbroken one.
        """
        self.epoch, self._passes_in_epoch = integer("epoch", epoch), 0
        self._seed_at_epoch = self._seed()

    def _seed(self) -> int:
        return int((self.generator or torch.default_generator).initial_seed())

    def _is_seeded_by_wrapper(self) -> bool:
        """Whether a wrapper has seeded the generator since the loader set the epoch."""
        rounds = CURRENT_ROUNDS.get()
        return rounds is not None and rounds.heeds_seeding and self._seed() != self._seed_at_epoch

    def _next_key(self) -> int:
        for hook in BEFORE_EACH_PASS:
            hook(self)
        if self.epoch is None or self._is_seeded_by_wrapper():
            return draw_key(self.generator)
        self._passes_in_epoch += 1
        return hash_key("pass", self._seed(), self.epoch, self._passes_in_epoch)


class KeyedSampler(FollowsEpochs, ABC):
    """A sampler whose pass depends on its attributes, read at each pass, and on one random key."""

    generator: torch.Generator | None
    # See `IndexOrder.is_periodic`.
    _is_periodic = False

    @abstractmethod
    def _settings(self) -> str:
        """See `IndexSource.settings`."""

    def _is_shuffled(self) -> bool:
        """Whether a pass needs a key. If not, it draws none."""
        return True

    def _length_mismatch(self, samples: int) -> str | None:
        return None


class StreamSampler(KeyedSampler, Sampler[int]):
    @abstractmethod
    def _stream(self, key: int) -> Stream: ...

    def __iter__(self) -> Iterator[int]:
        return iter(StreamSource(self).stream())


class DrawingSampler(StreamSampler):
    """Makes `num_samples` draws. Unless that is set, it follows the size of the data."""

    @abstractmethod
    def _default_len(self) -> int: ...

    @property
    def num_samples(self) -> int:
        return self._num_samples or self._default_len()

    @num_samples.setter
    def num_samples(self, count: int | None) -> None:
        self._num_samples = None if count is None else positive("num_samples", count)

    def __len__(self) -> int:
        return self.num_samples


class StreamBatchSampler(KeyedSampler, Sampler[list[int]]):
    @abstractmethod
    def _batches(self, key: int, as_arrays: bool) -> Batches: ...

    def __iter__(self) -> Iterator[list[int]]:
        return iter(StreamBatchSource(self).stream())


class _KeyedSource(NativeSource):
    def settings(self) -> str:
        return str(self.sampler._settings())

    @property
    def is_shuffled(self) -> bool:
        return bool(self.sampler._is_shuffled())

    def length_mismatch(self, dataset: Any) -> str | None:
        mismatch: str | None = self.sampler._length_mismatch(len(dataset))
        return mismatch

    def _draw_key(self) -> int:
        return int(self.sampler._next_key()) if self.is_shuffled else 0


class StreamSource(_KeyedSource):
    def stream(self, *, as_arrays: bool = False) -> Cursor:
        return NativeCursor(one_stream(lambda: self.sampler._stream(self._draw_key())))

    def _order(self, key: int, epoch: int) -> Order:
        streams = partial(one_stream, self.sampler._stream, key)
        return IndexOrder(streams, self._length(), is_periodic=self.sampler._is_periodic)


class StreamBatchSource(_KeyedSource):
    is_batch_sampler = gives_arrays = True

    @property
    def item(self) -> Item:
        return Item.BATCH

    def stream(self, *, as_arrays: bool = False) -> Cursor:
        def batches() -> Iterator[Any]:
            yield from self.sampler._batches(self._draw_key(), as_arrays)

        return Cursor(batches())

    def _order(self, key: int, epoch: int) -> Order:
        return BatchOrder(partial(self.sampler._batches, key), self._length())


register(StreamSource, StreamSampler)
register(StreamBatchSource, StreamBatchSampler)
