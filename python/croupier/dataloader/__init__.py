"""The loader: stands in for `torch.utils.data.dataloader`."""

from typing import TYPE_CHECKING

import torch.utils.data
from torch.utils.data import default_convert, get_worker_info

from croupier._drop_in import forward_to
from croupier.collate import default_collate
from croupier.dataloader._loader import DataLoader
from croupier.dataloader._resumable import ResumableDataLoader

__all__ = [
    "DataLoader",
    "ResumableDataLoader",
    "default_collate",
    "default_convert",
    "get_worker_info",
]

if not TYPE_CHECKING:
    __getattr__ = forward_to(torch.utils.data.dataloader, __name__)
