"""Where a loader's indices come from."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.utils.data as theirs

from croupier._inputs import plain
from croupier.sampler._batch import batches, is_stock_batch_sampler
from croupier.sampler._own import StreamBatchSampler, own_batches
from croupier.sampler._passes import open_pass


class LoaderIndices:
    """Iterates like a loader's sampler or batch sampler, from Rust wherever that is the same.

    Frameworks rely on finding torch's own classes on the loader, so the speed goes behind them.
    """

    def __init__(self, sampler: Any, *, compact: bool = False) -> None:
        self._sampler = sampler
        self.is_compact = compact and (
            is_stock_batch_sampler(sampler) or _is_own_batch_sampler(sampler)
        )

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        if is_stock_batch_sampler(self._sampler):
            return batches(self._sampler, compact=self.is_compact)
        if _is_own_batch_sampler(self._sampler):
            return own_batches(self._sampler, compact=self.is_compact)
        return iter(open_pass(self._sampler) or self._sampler)


_OWN_ITER = StreamBatchSampler.__iter__


def _is_own_batch_sampler(sampler: object) -> bool:
    return getattr(type(sampler), "__iter__", None) is _OWN_ITER


def is_batch_sampler(sampler: object) -> bool:
    return isinstance(sampler, theirs.BatchSampler | StreamBatchSampler)


def may_give_batches(sampler: object) -> bool:
    """Only iterating could tell for sure, and that might move the sampler."""
    if isinstance(sampler, list | tuple | range | np.ndarray | torch.Tensor):
        return len(sampler) > 0 and not isinstance(plain(sampler[0]), int)
    return open_pass(sampler) is None


def item_sampler(sampler: Any) -> Any:
    """The sampler of single indices inside a stock batch sampler."""
    return sampler.sampler if is_stock_batch_sampler(sampler) else sampler


def describe_indices(sampler: Any) -> str:
    items = item_sampler(sampler)
    source = (
        "a Rust stream"
        if _is_own_batch_sampler(items) or open_pass(items)
        else "its own Python code"
    )
    batching = "" if items is sampler else f", in batches of {sampler.batch_size}"
    return f"{type(items).__name__}, from {source}{batching}"


def warn_of_mismatched_weights(sampler: Any, dataset: Any) -> None:
    """Catches one weight for each class, given where one for each sample is needed."""
    items = item_sampler(sampler)
    if not isinstance(items, theirs.WeightedRandomSampler):
        return
    try:
        weights, samples = len(items.weights), len(dataset)
    except Exception:
        return  # A subclass need not keep weights, nor a dataset know its length.
    if weights != samples:
        hint = "class_weights[labels]" if weights < samples else "weights[subset.indices]"
        warnings.warn(
            f"len(weights) is {weights}, but the dataset has {samples} samples. "
            f"{type(items).__name__} takes one weight for each sample: did you mean {hint}?",
            stacklevel=8,
        )
