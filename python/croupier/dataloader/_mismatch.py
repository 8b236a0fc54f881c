"""Catching a sampler that describes another dataset than the loader's."""

from typing import Any

import torch.utils.data as theirs

from croupier.dataloader._indices import innermost
from croupier.dataloader._warning import warn_caller
from croupier.sampler import (
    ClassBalancedSampler,
    ClassBatchSampler,
    MixtureSampler,
    TokenBudgetBatchSampler,
)

_ONE_FOR_EACH_SAMPLE = {
    theirs.WeightedRandomSampler: "weights",
    ClassBalancedSampler: "labels",
    ClassBatchSampler: "labels",
    TokenBudgetBatchSampler: "lengths",
}
_DESCRIBING_A_DATASET = (MixtureSampler, *_ONE_FOR_EACH_SAMPLE)


def warn_of_mismatched_length(index_sampler: Any, dataset: Any) -> None:
    """Catches a weight for each class, or the labels of a whole dataset given for a split of it."""
    sampler = innermost(index_sampler)
    if not isinstance(sampler, _DESCRIBING_A_DATASET):
        return
    try:
        message = _mismatch(sampler, len(dataset))
    except Exception:
        return  # A subclass need not keep its base's attributes, nor a dataset know its length.
    if message is not None:
        warn_caller(message)


def _mismatch(sampler: Any, samples: int) -> str | None:
    if isinstance(sampler, MixtureSampler):
        if (given := sum(sampler._sizes())) == samples:
            return None
        return f"MixtureSampler's sources have {given} samples, but the dataset has {samples}"
    name = next(name for cls, name in _ONE_FOR_EACH_SAMPLE.items() if isinstance(sampler, cls))
    if (given := len(getattr(sampler, name))) == samples:
        return None
    hint = "class_weights[labels]" if given < samples else f"{name}[subset.indices]"
    question = f": did you mean {hint}?" if name == "weights" or given > samples else ""
    return (
        f"len({name}) is {given}, but the dataset has {samples} samples. "
        f"{type(sampler).__name__} takes one for each sample{question}"
    )
