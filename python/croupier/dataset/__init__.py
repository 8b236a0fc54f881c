"""Datasets: stands in for `torch.utils.data.dataset`."""

from typing import TYPE_CHECKING

import torch.utils.data
from torch.utils.data import ChainDataset, Dataset, IterableDataset, StackDataset, TensorDataset

from croupier._torch.drop_in import forward_to
from croupier.dataset._array import ArrayDataset
from croupier.dataset._concat import ConcatDataset
from croupier.dataset._split import random_split
from croupier.dataset._subset import Subset
from croupier.dataset._transformed import TransformedDataset
from croupier.dataset._window import WindowDataset

__all__ = [
    "ArrayDataset",
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "TransformedDataset",
    "WindowDataset",
    "random_split",
]

if not TYPE_CHECKING:
    __getattr__ = forward_to(torch.utils.data.dataset, __name__)
