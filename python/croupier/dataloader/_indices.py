"""Where a loader's indices come from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.utils.data as theirs

from croupier._inputs import plain
from croupier.dataloader._warning import warn_caller
from croupier.sampler import (
    ClassBalancedSampler,
    ClassBatchSampler,
    MixtureSampler,
    TokenBudgetBatchSampler,
)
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
    return isinstance(unsharded(sampler), theirs.BatchSampler | StreamBatchSampler)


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


def describe_indices(sampler: Any) -> str:
    items = item_sampler(sampler)
    is_streamed = is_own_batch_sampler(unsharded(items)) or is_registered(
        item_sampler(unsharded(items))
    )
    source = "a Rust stream" if is_streamed else "its own Python code"
    batching = "" if items is sampler else f", in batches of {sampler.batch_size}"
    return f"{type(items).__name__}, from {source}{batching}"


def warn_of_mismatched_length(sampler: Any, dataset: Any) -> None:
    """Catches a weight for each class, or the labels of a whole dataset given for a split of it."""
    items = unsharded(item_sampler(sampler))
    if not isinstance(items, _DESCRIBING_THE_DATASET):
        return
    name = next(name for cls, name in _DESCRIPTIONS.items() if isinstance(items, cls))
    try:
        given = (
            sum(items._sizes()) if isinstance(items, MixtureSampler) else len(getattr(items, name))
        )
        samples = len(dataset)
    except Exception:
        return  # A subclass need not keep that attribute, nor a dataset know its length.
    if given != samples and name == "sources":
        warn_caller(f"MixtureSampler's sources have {given} samples, but the dataset has {samples}")
    elif given != samples:
        hint = "class_weights[labels]" if given < samples else f"{name}[subset.indices]"
        question = f": did you mean {hint}?" if name == "weights" or given > samples else ""
        warn_caller(
            f"len({name}) is {given}, but the dataset has {samples} samples. "
            f"{type(items).__name__} takes one for each sample{question}"
        )


_DESCRIPTIONS = {
    theirs.WeightedRandomSampler: "weights",
    ClassBalancedSampler: "labels",
    ClassBatchSampler: "labels",
    TokenBudgetBatchSampler: "lengths",
    MixtureSampler: "sources",
}
_DESCRIBING_THE_DATASET = tuple(_DESCRIPTIONS)
