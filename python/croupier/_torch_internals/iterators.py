"""torch's iterators, running over stand-ins for parts of the loader."""

import contextlib
import multiprocessing.process
import os
import traceback
import weakref
from collections import deque
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from torch.autograd import profiler
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import (
    _BaseDataLoaderIter,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from croupier._torch_internals.route import Channel, Remarked, Route

# Fetching these at once takes a quarter as long as fetching each through `__getattr__`.
_ALWAYS_READ = (
    *("dataset", "drop_last", "generator", "num_workers", "persistent_workers", "timeout"),
    *("pin_memory_device", "_auto_collation", "_dataset_kind", "_IterableDataset_len_called"),
)
_read_those = attrgetter(*_ALWAYS_READ)


class _RoutedView:
    """The loader as torch's iterators see it. The user's loader keeps its own attributes."""

    def __init__(self, loader: DataLoader[Any], route: Route, **options: Any) -> None:
        own = vars(self)
        own.update(zip(_ALWAYS_READ, _read_those(loader), strict=True))
        own.update(route.options, _loader=loader, _index_sampler=route.indices, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class _RoutedIterator(_BaseDataLoaderIter):
    is_reusable = True
    # Batches of indices that gave the user nothing, because they failed or were skipped.
    num_lost = 0

    def __init__(self, loader: DataLoader[Any], route: Route, **options: Any) -> None:
        self._hear = route.hear
        view: Any = _RoutedView(loader, route, **options)
        super().__init__(view)

    def _next_data(self) -> Any:
        return self._settle(self._next_or_lost())

    def _next_or_lost(self) -> Any:
        try:
            return super()._next_data()
        except Exception as error:
            self.num_lost += not isinstance(error, StopIteration)
            raise

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        self.num_lost = 0
        super()._reset(loader, first_iter)

    def _settle(self, batch: Any) -> Any:
        while type(batch) is Remarked:
            self._hear(batch)
            self.num_lost += batch.is_skipped
            batch = self._next_or_lost() if batch.is_skipped else batch.batch
        return batch


class InProcessIterator(_RoutedIterator, _SingleProcessDataLoaderIter):
    def __init__(self, loader: DataLoader[Any], route: Route, **options: Any) -> None:
        super().__init__(loader, route, **options)
        if route.fetcher is not None:
            self._dataset_fetcher = route.fetcher
        self._fetch = self._dataset_fetcher.fetch
        self._is_plain = not (self._pin_memory or isinstance(loader.dataset, IterableDataset))

    def __next__(self) -> Any:
        # torch's version opens a profiler range, which costs more than a whole batch.
        if not self._is_plain or profiler._is_profiler_enabled:
            return super().__next__()
        keys = next(self._sampler_iter)
        try:
            batch = self._fetch(keys)
        except Exception:
            self.num_lost += 1
            raise
        if type(batch) is Remarked:
            batch = self._settle(batch)
        self._num_yielded += 1
        return batch


class WorkerlessIterator(InProcessIterator):
    """Fetches in this process, but uses the sampler and the generators as workers would."""

    # Programs' clean-up code reads this.
    _workers = ()

    def __init__(self, loader: DataLoader[Any], route: Route) -> None:
        super().__init__(loader, route, num_workers=0, timeout=0)
        self._depth = max(loader.prefetch_factor or 0, 1) * loader.num_workers
        self._reset(loader, first_iter=True)

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        super()._reset(loader, first_iter)
        self._sampler_iter = _drawn_ahead(self._sampler_iter, self._depth)
        next(self._sampler_iter)

    def _shutdown_workers(self) -> None:
        """Programs call this on a persistent loader's iterator."""


def _drawn_ahead(batches: Iterator[Any], depth: int) -> Iterator[Any]:
    """Draws `depth` batches and yields None. Then yields each batch, having drawn one more."""
    drawn: deque[Any] = deque([None])
    with contextlib.suppress(StopIteration):
        while True:
            batch = next(batches)
            # A sampler may refill one list again and again.
            drawn.append(batch.copy() if type(batch) is list else batch)
            if len(drawn) > depth:
                yield drawn.popleft()
    yield from drawn


class WorkerIterator(_RoutedIterator, _MultiProcessingDataLoaderIter):
    def __init__(self, loader: DataLoader[Any], route: Route, channel: Channel) -> None:
        self._channel, self._owner = channel, os.getpid()
        kept = _KEPT_UNTIL_SHUTDOWN.setdefault(id(self), [channel])
        self._shutdown = True  # Until torch has made what it would shut down.
        try:
            super().__init__(loader, route)
        finally:
            channel.release_sender()
        self._dataset = loader.dataset
        kept += self._index_queues
        _WORKER_ITERATORS.add(self)

    @property
    def is_reusable(self) -> bool:  # type: ignore[override]
        return self._owner == os.getpid() and not self._channel.is_torn

    def _next_data(self) -> Any:
        if self._owner != os.getpid():
            raise RuntimeError(
                "this iterator's workers belong to the parent process; call iter() again"
            )
        try:
            return super()._next_data()
        except Exception as error:
            # The frame that raised a worker's error holds it: a cycle that would keep the workers.
            traceback.clear_frames(error.__traceback__)
            raise

    def _shutdown_workers(self) -> None:
        # A forked copy shares the event that tells the parent's workers to stop.
        if self._owner == os.getpid():
            super()._shutdown_workers()
        if self._shutdown or self._owner != os.getpid():
            self._channel.close()
            _KEPT_UNTIL_SHUTDOWN.pop(id(self), None)


# When an iterator dies in a cycle, the collector would close its pipes before it can use them to
# stop its workers.
_KEPT_UNTIL_SHUTDOWN: dict[int, list[Any]] = {}
_WORKER_ITERATORS: weakref.WeakSet[WorkerIterator] = weakref.WeakSet()


def _disown_workers() -> None:
    """Else a child of `os.fork` would kill the parent's workers when it exits."""
    for iterator in _WORKER_ITERATORS:
        vars(multiprocessing.process)["_children"].difference_update(iterator._workers)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_workers)


def batches_used(iterator: Any) -> int:
    """How many batches of indices an iterator of torch's, or of ours, has finished with."""
    if isinstance(iterator, _MultiProcessingDataLoaderIter) and iterator._in_order:
        return int(iterator._rcvd_idx)  # A timeout, unlike other errors, uses up no batch.
    return int(getattr(iterator, "_num_yielded", 0) + getattr(iterator, "num_lost", 0))
