"""Croupier shuffles and deals: `import croupier as data` stands in for `torch.utils.data`."""

from typing import TYPE_CHECKING

import torch.utils.data
from torch.utils.data import (
    DataChunk,
    DFIterDataPipe,
    IterDataPipe,
    MapDataPipe,
    argument_validation,
    functional_datapipe,
    guaranteed_datapipes_determinism,
    non_deterministic,
    runtime_validation,
    runtime_validation_disabled,
)

from croupier._images.fused import fuse
from croupier._materialize import materialize
from croupier._torch.drop_in import forward_to
from croupier.collate import PadCollate, SkipNone
from croupier.dataloader import (
    DataLoader,
    ResumableDataLoader,
    default_collate,
    default_convert,
    get_worker_info,
)
from croupier.dataset import (
    ArrayDataset,
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    TransformedDataset,
    WindowDataset,
    random_split,
)
from croupier.distributed import DistributedSampler, ShardedSampler
from croupier.integrations._install import install, uninstall
from croupier.integrations._prepare import prepare
from croupier.sampler import (
    BatchSampler,
    ClassBalancedSampler,
    ClassBatchSampler,
    LazyRandomSampler,
    MixtureSampler,
    PrioritySampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    TokenBudgetBatchSampler,
    VariableBatchSampler,
    WeightedRandomSampler,
    randperm,
)

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "ChainDataset",
    "ClassBalancedSampler",
    "ClassBatchSampler",
    "ConcatDataset",
    "DFIterDataPipe",
    "DataChunk",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "IterDataPipe",
    "IterableDataset",
    "LazyRandomSampler",
    "MapDataPipe",
    "MixtureSampler",
    "PadCollate",
    "PrioritySampler",
    "RandomSampler",
    "ResumableDataLoader",
    "Sampler",
    "SequentialSampler",
    "ShardedSampler",
    "SkipNone",
    "StackDataset",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "TokenBudgetBatchSampler",
    "TransformedDataset",
    "VariableBatchSampler",
    "WeightedRandomSampler",
    "WindowDataset",
    "argument_validation",
    "default_collate",
    "default_convert",
    "functional_datapipe",
    "fuse",
    "get_worker_info",
    "guaranteed_datapipes_determinism",
    "install",
    "materialize",
    "non_deterministic",
    "prepare",
    "random_split",
    "randperm",
    "runtime_validation",
    "runtime_validation_disabled",
    "uninstall",
]

if not TYPE_CHECKING:
    __getattr__ = forward_to(torch.utils.data, __name__)
