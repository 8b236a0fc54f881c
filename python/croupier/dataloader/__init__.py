"""The loader: stands in for `torch.utils.data.dataloader`."""

from typing import TYPE_CHECKING

import torch.utils.data
from torch.utils.data import default_convert

from croupier._torch.drop_in import forward_to
from croupier._torch.workers import get_worker_info
from croupier.collate import default_collate
from croupier.dataloader._loader import DataLoader
from croupier.dataloader._resumable import ResumableDataLoader
from croupier.dataloader._stats import PassStats

__all__ = [
    "DataLoader",
    "PassStats",
    "ResumableDataLoader",
    "default_collate",
    "default_convert",
    "get_worker_info",
]

if not TYPE_CHECKING:
    __getattr__ = forward_to(torch.utils.data.dataloader, __name__)
