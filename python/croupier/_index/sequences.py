"""A list, array or range that is given as a sampler."""

import numpy as np
import torch

from croupier._index.adapter import register
from croupier._index.cursors import Cursor
from croupier._index.orders import Order, sequential_order
from croupier._index.replayed import ReplayedOrder
from croupier._index.source import IndexSource, Item, item_of, settings_text
from croupier._inputs.numbers import as_index_array


class SequenceSource(IndexSource):
    is_native = False

    @property
    def item(self) -> Item:
        return item_of(self.sampler)

    @property
    def is_shuffled(self) -> bool:
        return False

    def stream(self, *, as_arrays: bool = False) -> Cursor:
        return Cursor(self.sampler)

    def count(self) -> int | None:
        return len(self.sampler)

    def order(self, key: int, epoch: int) -> Order:
        if not isinstance(self.sampler, range) and as_index_array(self.sampler) is None:
            # The settings say nothing of such items, so a resume checks them as it replays them.
            return ReplayedOrder(self, key, epoch)
        return sequential_order(len(self.sampler), self.sampler)

    def settings(self) -> str:
        if isinstance(self.sampler, range):
            return repr(self.sampler)
        if (indices := as_index_array(self.sampler)) is None:
            return settings_text(type(self.sampler).__name__)
        return settings_text("indices", values=indices)


register(SequenceSource, list, tuple, range, np.ndarray, torch.Tensor)
