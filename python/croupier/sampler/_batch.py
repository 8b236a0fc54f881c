"""Cutting a pass into batches."""

from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from operator import index
from typing import Any, TypeGuard

import torch.utils.data as theirs

from croupier._drop_in import DropIn
from croupier._inputs import plain
from croupier._stock import stock
from croupier.sampler._passes import ENDLESS, open_pass


class BatchSampler(theirs.BatchSampler, DropIn):
    """Lists of `batch_size` items of `sampler`, which may be any iterable."""

    def __init__(
        self, sampler: theirs.Sampler[int] | Iterable[Any], batch_size: int, drop_last: bool
    ) -> None:
        super().__init__(sampler, plain(batch_size), plain(drop_last))

    def __iter__(self) -> Iterator[list[int]]:
        return batches(self)


_STOCK_ITERS = (stock(theirs.BatchSampler, "__iter__"), BatchSampler.__iter__)


def is_stock_batch_sampler(sampler: object) -> TypeGuard[theirs.BatchSampler]:
    """Whether `batches(sampler)` gives what iterating over it gives."""
    return getattr(type(sampler), "__iter__", None) in _STOCK_ITERS


def batches(batch_sampler: theirs.BatchSampler, *, compact: bool = False) -> Iterator[Any]:
    """One pass of a batch sampler, as lists or, where `compact` allows and Rust can, as arrays.

    Its attributes are read when torch reads them, since frameworks set them after `iter()`.
    """
    given_size, drop_last = batch_sampler.batch_size, batch_sampler.drop_last
    size = min(index(given_size), ENDLESS)
    indices = open_pass(batch_sampler.sampler)
    if indices is None:
        # `islice` would call `iter()` for each batch, which restarts a sampler that returns self.
        items = map(next, repeat(iter(batch_sampler.sampler)))

        def take(size: int, /) -> Any:
            return list(islice(items, size))
    else:
        take = indices.taker(compact=compact)

    while len(batch := take(size)) == size > 0:
        yield batch
        if batch_sampler.batch_size is not given_size and not drop_last:
            size = min(index(given_size := batch_sampler.batch_size), ENDLESS)
    if len(batch) > 0 and not drop_last:
        yield batch
