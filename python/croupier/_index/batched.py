"""The source for torch's `BatchSampler`, which cuts another source into batches."""

from collections.abc import Iterator
from operator import index
from typing import Any

from croupier._index.adapter import WrapperSource, source_of
from croupier._index.cursors import ENDLESS, Cursor
from croupier._index.native import NativeSource
from croupier._index.orders import IndexOrder, Order
from croupier._index.replayed import ReplayedOrder
from croupier._index.source import Batching, IndexSource, Item, settings_text


class BatchSource(WrapperSource, NativeSource):
    is_batch_sampler = gives_arrays = True

    @property
    def item(self) -> Item:
        if (item := self._inner.item) is Item.INDEX:
            return Item.BATCH
        return item if item is Item.UNKNOWN else Item.OTHER

    def length_mismatch(self, dataset: Any) -> str | None:
        return None if self._inner.is_batch_sampler else self._inner.length_mismatch(dataset)

    def unbatched(self) -> tuple[IndexSource, Batching | None]:
        return self._inner, Batching(min(self.sampler.batch_size, ENDLESS), self.sampler.drop_last)

    def stream(self, *, as_arrays: bool = False) -> Cursor:
        return Cursor(self._batches(as_arrays))

    def _batches(self, as_arrays: bool) -> Iterator[Any]:
        """Reads the attributes when torch reads them, since frameworks set them after `iter()`."""
        sampler = self.sampler
        given_size, drop_last = sampler.batch_size, sampler.drop_last
        size = min(index(given_size), ENDLESS)
        is_replaced = sampler.sampler is not self._inner.sampler
        inner = source_of(sampler.sampler) if is_replaced else self._inner
        take = inner.stream().taker(as_arrays=as_arrays)
        while len(batch := take(size)) == size > 0:
            yield batch
            if sampler.batch_size is not given_size and not drop_last:
                size = min(index(given_size := sampler.batch_size), ENDLESS)
        if len(batch) > 0 and not drop_last:
            yield batch

    def count(self) -> int | None:
        return None if self._inner.count() is None else super().count()

    def _order(self, key: int, epoch: int) -> Order:
        if isinstance(items := self._inner.order(key, epoch), IndexOrder):
            return items.in_batches(self.sampler.batch_size, self.sampler.drop_last)
        return ReplayedOrder(self, key, epoch)

    def settings(self) -> str:
        size, drop_last = self.sampler.batch_size, self.sampler.drop_last
        return settings_text(
            "BatchSampler", sampler=self._inner.settings(), size=size, drop_last=drop_last
        )
