"""Following what a pass has delivered, as opposed to what it has prefetched."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self

import torch.utils.data as theirs

from croupier._torch_internals.iterators import batches_used
from croupier.dataloader._device import Mapped
from croupier.dataloader._indices import item_sampler
from croupier.dataloader._warning import warn_caller
from croupier.distributed import is_stock_distributed
from croupier.sampler._nesting import samplers_within
from croupier.sampler._sharded import ShardedSampler


class Listener(Protocol):
    def delivered(self, batches: int) -> None:
        """The user now has the first `batches` batches, less any that failed or were skipped."""

    def ended(self) -> None: ...


class Deferred:
    """A pass that begins at its first `next()`."""

    def __init__(self, begin: Callable[[], Iterator[Any]], length: Callable[[], int]) -> None:
        self._begin, self._length = begin, length
        self._batches: Iterator[Any] | None = None

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return self._length()

    def __next__(self) -> Any:
        if self._batches is None:
            self._batches = self._begin()
        return next(self._batches)


class Tracked(Mapped):
    """The batches of `deliver(batches)`, each reported once it has been transformed."""

    def __init__(
        self,
        batches: Iterator[Any],
        deliver: Callable[[Iterator[Any]], Iterator[Any]],
        transform: Callable[[Any], Any],
        listener: Listener,
    ) -> None:
        # Delivery to a GPU runs a batch ahead, so each batch's count waits here for its turn.
        self._counts: deque[int] = deque()
        super().__init__(deliver(_Counted(batches, self._counts.append)), transform)
        self._listener = listener

    def __next__(self) -> Any:
        try:
            batch = next(self._batches)
        except StopIteration:
            self._listener.ended()
            raise
        count = self._counts.popleft()
        batch = self._apply(batch)
        self._listener.delivered(count)
        return batch


class _Counted(Mapped):
    def __next__(self) -> Any:
        batch = next(self._batches)
        self._function(batches_used(self._batches))
        return batch


class EpochKeeper:
    """Advances a `ShardedSampler` after each pass, and warns if a `DistributedSampler` repeats."""

    def __init__(self) -> None:
        self._last_finished: tuple[int, int] | None = None
        self._has_warned = False

    def listener(self, index_sampler: Any) -> Listener | None:
        sampler = distributed_within(index_sampler)
        if sampler is None or not getattr(sampler, "shuffle", False):
            return None
        return _EpochListener(self, sampler, index_sampler)

    def began(self, sampler: Any) -> None:
        if self._last_finished == _shuffle_of(sampler) and not self._has_warned:
            self._has_warned = True
            warn_caller(
                f"{type(sampler).__name__} repeats the order of epoch {sampler.epoch}; "
                "call sampler.set_epoch(epoch) before each epoch"
            )

    def finished(self, sampler: Any) -> None:
        if isinstance(sampler, ShardedSampler):
            sampler.epoch += not sampler.is_epoch_set
        else:
            self._last_finished = _shuffle_of(sampler)


def _shuffle_of(sampler: Any) -> tuple[int, int]:
    return getattr(sampler, "seed", 0), getattr(sampler, "epoch", 0)


def distributed_within(index_sampler: Any) -> Any:
    for sampler in samplers_within(index_sampler):
        if isinstance(sampler, theirs.DistributedSampler):
            # A subclass with its own order may well advance by itself.
            is_known = isinstance(sampler, ShardedSampler) or is_stock_distributed(sampler)
            return sampler if is_known else None
    return None


class _EpochListener:
    def __init__(self, keeper: EpochKeeper, sampler: Any, index_sampler: Any) -> None:
        self._keeper, self._sampler, self._index_sampler = keeper, sampler, index_sampler
        self._total: float | None = None
        self._is_finished = False

    def delivered(self, batches: int) -> None:
        if self._total is None:
            self._keeper.began(self._sampler)
            # Lightning never asks past the last batch. A foreign wrapper's length may be untrue.
            is_known = item_sampler(self._index_sampler) is self._sampler
            self._total = self._index_sampler.__len__() if is_known else float("inf")
        if batches >= self._total:
            self.ended()

    def ended(self) -> None:
        if not self._is_finished:
            self._is_finished = True
            self._keeper.finished(self._sampler)
