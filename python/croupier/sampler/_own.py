"""What the samplers that torch lacks have in common.

Each reads and checks its attributes at every pass, and takes one key at the first `next()`.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import Sampler

from croupier._core import Batches, Stream
from croupier._inputs import positive
from croupier.sampler._passes import IndexPass, register


class StreamSampler(Sampler[int]):
    """A sampler whose pass is one stream."""

    generator: torch.Generator | None

    def _stream(self) -> Stream:
        raise NotImplementedError

    def __iter__(self) -> Iterator[int]:
        return iter(_own_pass(self))


def _own_pass(sampler: StreamSampler) -> IndexPass:
    return IndexPass(each._stream() for each in [sampler])


register(_own_pass, StreamSampler)


class DrawingSampler(StreamSampler):
    """Makes `num_samples` draws. Unless that is set, it follows the size of the data."""

    def _default_len(self) -> int:
        raise NotImplementedError

    @property
    def num_samples(self) -> int:
        return self._num_samples or self._default_len()

    @num_samples.setter
    def num_samples(self, count: int | None) -> None:
        self._num_samples = None if count is None else positive("num_samples", count)

    def __len__(self) -> int:
        return self.num_samples


class StreamBatchSampler(Sampler[list[int]]):
    """A batch sampler whose pass is one stream, with a size for each batch."""

    generator: torch.Generator | None

    def _batches(self, compact: bool) -> Batches:
        raise NotImplementedError

    def __iter__(self) -> Iterator[list[int]]:
        return own_batches(self, compact=False)


def own_batches(sampler: StreamBatchSampler, *, compact: bool) -> Iterator[Any]:
    yield from sampler._batches(compact)


_OWN_ITER = StreamBatchSampler.__iter__


def is_own_batch_sampler(sampler: object) -> bool:
    return getattr(type(sampler), "__iter__", None) is _OWN_ITER
