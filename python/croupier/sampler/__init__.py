"""Samplers: stands in for `torch.utils.data.sampler`."""

from typing import TYPE_CHECKING

import torch.utils.data
from torch.utils.data import Sampler

from croupier._torch.drop_in import forward_to
from croupier.sampler._batch import BatchSampler
from croupier.sampler._classes import ClassBalancedSampler, ClassBatchSampler
from croupier.sampler._lazy import LazyRandomSampler
from croupier.sampler._mixture import MixtureSampler
from croupier.sampler._priority import PrioritySampler
from croupier.sampler._token_budget import TokenBudgetBatchSampler
from croupier.sampler._uniform import (
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    randperm,
)
from croupier.sampler._variable import VariableBatchSampler
from croupier.sampler._weighted import WeightedRandomSampler

__all__ = [
    "BatchSampler",
    "ClassBalancedSampler",
    "ClassBatchSampler",
    "LazyRandomSampler",
    "MixtureSampler",
    "PrioritySampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "TokenBudgetBatchSampler",
    "VariableBatchSampler",
    "WeightedRandomSampler",
    "randperm",
]

if not TYPE_CHECKING:
    __getattr__ = forward_to(torch.utils.data.sampler, __name__)
