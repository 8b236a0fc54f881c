"""Sources for torch's unweighted samplers.

`stream` gives torch's indices, and moves generators as torch does. `order` need not, and can seek.
"""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data

from croupier._core import IndicesRequested, PrivateGenerator, Stream, require_room
from croupier._index.cursors import ENDLESS, Cursor, LookupCursor, NativeCursor
from croupier._index.native import NativeSource
from croupier._index.orders import IndexOrder, Order, one_stream, sequential_order
from croupier._index.seeding import hash_key
from croupier._index.source import Item, item_of, settings_text, source_mismatch
from croupier._index.torch_draws import draw_seed, draws_on_cpu, private_generator
from croupier._inputs.numbers import as_index_array, to_python_scalar

# With replacement, torch takes this many draws from its generator at a time.
_DRAWS_AT_ONCE = 32


class _OverDataSource(NativeSource):
    def length_mismatch(self, dataset: Any) -> str | None:
        return source_mismatch(self.sampler, "data_source", len(dataset))


class SequentialSource(_OverDataSource):
    @property
    def is_shuffled(self) -> bool:
        return False

    def stream(self, *, as_arrays: bool = False) -> Cursor:
        return NativeCursor(iter([Stream.sequential(len(self.sampler.data_source))]))

    def _order(self, key: int, epoch: int) -> Order:
        return sequential_order(len(self.sampler.data_source))

    def settings(self) -> str:
        return settings_text("SequentialSampler", n=len(self.sampler.data_source))


class RandomSource(_OverDataSource):
    def stream(self, *, as_arrays: bool = False) -> Cursor:
        if self.sampler.generator is not None and not draws_on_cpu(self.sampler.generator):
            return Cursor(torch_data.RandomSampler.__iter__(self.sampler))
        requested = IndicesRequested()
        return NativeCursor(self._torch_streams(requested), requested)

    def _torch_streams(self, requested: IndicesRequested) -> Iterator[Stream]:
        sampler = self.sampler
        generator = sampler.generator or private_generator(draw_seed())
        n = self._population()
        # Others may draw from a shared generator in mid-pass, so it moves just when torch moves it.
        is_shared = not isinstance(generator, PrivateGenerator)
        unit = _DRAWS_AT_ONCE if sampler.replacement else n
        draw = Stream.uniform if sampler.replacement else Stream.shuffle

        drawn, whole_units = 0, min(sampler.num_samples, ENDLESS) // unit * unit
        while drawn < whole_units:
            asked_for = max(requested.total, drawn + 1) if is_shared else whole_units
            end = min(-(-asked_for // unit) * unit, whole_units)
            if is_shared:
                # Moving the generator past an impossible batch could take years.
                require_room(8 * (min(asked_for, end) - drawn), "a batch")
            yield draw(n, end - drawn, generator)
            drawn = end
        # torch shuffles once more even for a remainder of 0, which only a shared generator shows.
        if (remainder := sampler.num_samples % unit) or is_shared:
            yield draw(n, remainder, generator)

    def _order(self, key: int, epoch: int) -> Order:
        return IndexOrder(partial(self._keyed_streams, key), self._length())

    def _keyed_streams(self, key: int) -> Iterator[Stream]:
        n = self._population()
        if self.sampler.replacement:
            yield Stream.uniform(n, ENDLESS, private_generator(key))
        for lap in count():
            yield Stream.lazy_shuffle(n, hash_key(key, lap))

    def _population(self) -> int:
        if (n := len(self.sampler.data_source)) == 0:
            raise ValueError("cannot sample from data_source, which is empty")
        return n

    def settings(self) -> str:
        sampler = self.sampler
        n, draws = len(sampler.data_source), sampler.num_samples
        return settings_text("RandomSampler", n=n, draws=draws, replacement=sampler.replacement)


class SubsetRandomSource(NativeSource):
    @property
    def item(self) -> Item:
        return item_of(self.sampler.indices)

    def stream(self, *, as_arrays: bool = False) -> Cursor:
        if not draws_on_cpu(self.sampler.generator):
            return Cursor(torch_data.SubsetRandomSampler.__iter__(self.sampler))
        return LookupCursor(one_stream(self._torch_shuffle), self.sampler, "indices")

    def _torch_shuffle(self) -> Stream:
        n = len(self.sampler.indices)
        return Stream.shuffle(n, n, self.sampler.generator or torch.default_generator)

    def _order(self, key: int, epoch: int) -> Order:
        n = len(table := self.sampler.indices)
        return IndexOrder(partial(one_stream, Stream.lazy_shuffle, n, key), n, table)

    def settings(self) -> str:
        keys = as_index_array(self.sampler.indices)
        if keys is None:
            keys = np.array([str(to_python_scalar(key)) for key in self.sampler.indices])
        return settings_text("SubsetRandomSampler", indices=keys)
