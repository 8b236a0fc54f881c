"""Where a loader's indices come from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.utils.data as theirs

from croupier._inputs import plain
from croupier.sampler._batch import batches, is_stock_batch_sampler
from croupier.sampler._own import StreamBatchSampler, is_own_batch_sampler, own_batches
from croupier.sampler._passes import is_registered, open_pass
from croupier.sampler._sharded import ShardedSampler


class LoaderIndices:
    """Iterates like a loader's sampler or batch sampler, from Rust wherever that is the same.

    Frameworks rely on finding torch's own classes on the loader, so the speed goes behind them.
    """

    def __init__(self, sampler: Any, *, compact: bool = False) -> None:
        self._sampler = sampler
        self.is_compact = compact and (
            is_stock_batch_sampler(sampler) or is_own_batch_sampler(sampler)
        )

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        if is_stock_batch_sampler(self._sampler):
            return batches(self._sampler, compact=self.is_compact)
        if is_own_batch_sampler(self._sampler):
            return own_batches(self._sampler, compact=self.is_compact)
        return iter(open_pass(self._sampler) or self._sampler)


def is_batch_sampler(sampler: object) -> bool:
    return isinstance(unsharded(sampler), (theirs.BatchSampler, StreamBatchSampler))


def unsharded(sampler: Any) -> Any:
    return sampler.sampler if isinstance(sampler, ShardedSampler) else sampler


def may_give_batches(sampler: object) -> bool:
    """Only iterating could tell for sure, and that might move the sampler."""
    if isinstance(sampler, list | tuple | range | np.ndarray | torch.Tensor):
        return len(sampler) > 0 and not isinstance(plain(sampler[0]), int)
    return not is_registered(unsharded(sampler))


def item_sampler(sampler: Any) -> Any:
    """The sampler of single indices inside a stock batch sampler."""
    return sampler.sampler if is_stock_batch_sampler(sampler) else sampler


def innermost(sampler: Any) -> Any:
    """What is left without stock batching and sharding, in whichever order they were added."""
    return item_sampler(unsharded(item_sampler(sampler)))


def describe_indices(sampler: Any) -> str:
    items, inner = item_sampler(sampler), innermost(sampler)
    is_streamed = is_own_batch_sampler(inner) or is_registered(inner)
    source = "a Rust stream" if is_streamed else "its own Python code"
    batching = "" if items is sampler else f", in batches of {sampler.batch_size}"
    return f"{type(items).__name__}, from {source}{batching}"
