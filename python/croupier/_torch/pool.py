"""torch's pool of worker processes, made safe to fork from, to interrupt and to drop."""

import multiprocessing.process
import os
import traceback
import weakref
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from croupier._torch.loader import PROFILER, claimed_len_of, index_sampler_of
from croupier._torch.private import Need, private

_find = partial(private, Need.WORKERS, "torch.utils.data.dataloader")
if TYPE_CHECKING:
    from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter as _TorchPool
else:
    _TorchPool = _find("_MultiProcessingDataLoaderIter") or object
for _method in ("_reset", "_next_data", "_shutdown_workers"):
    _find(f"_MultiProcessingDataLoaderIter.{_method}")


class Channel(Protocol):
    has_partial_message: bool

    def release_sender(self) -> None: ...

    def close(self) -> None: ...


class Context(Protocol):
    """A multiprocessing context that remembers what it has made for torch."""

    @property
    def channel(self) -> Channel: ...

    task_queues: list[Any]
    processes: weakref.WeakSet[Any]


class WorkerPool(_TorchPool):
    """`setups` go to the workers, one each, ahead of the tasks of a pass."""

    def __init__(self, view: Any, setups: Sequence[object]) -> None:
        self._context: Context = view.multiprocessing_context
        self._owner, self._setups, self._is_stopped = os.getpid(), setups, False
        self._checks_length = claimed_len_of(view) is not None
        _KEPT_UNTIL_SHUTDOWN[id(self)] = self._context
        self._shutdown = True  # Until torch has made what it would shut down.
        try:
            super().__init__(view)
        finally:
            self._context.channel.release_sender()
        self._profile_name = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
        _POOLS.add(self)

    @property
    def is_reusable(self) -> bool:
        is_live = self._owner == os.getpid() and not self._is_stopped
        is_live = is_live and all(each.is_alive() for each in self._workers)
        return is_live and not self._context.channel.has_partial_message

    def start_pass(self, view: Any, setups: Sequence[object]) -> None:
        self._index_sampler, self._setups = index_sampler_of(view), setups
        self._checks_length = claimed_len_of(view) is not None
        self._reset(view)

    def tell_each(self, messages: Iterable[object]) -> None:
        """Each worker gets one, after the tasks that it has."""
        for queue, message in zip(self._context.task_queues, messages, strict=False):
            queue.put(message)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self.tell_each(self._setups)
        super()._reset(loader, first_iter)

    def __next__(self) -> Any:
        # torch's own opens a profiler range, which takes a tenth of a small batch's journey.
        is_plain = not (PROFILER._is_profiler_enabled or self._checks_length)
        return self._next_data() if is_plain else super().__next__()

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
        self._is_stopped = True
        # As the interpreter exits, torch stops nothing, and its pinning thread may still read.
        if getattr(self, "_shutdown", True) or self._owner != os.getpid():
            self._context.channel.close()
            _KEPT_UNTIL_SHUTDOWN.pop(id(self), None)


# When a pool dies in a cycle, the collector would close its pipes before it can use them to stop
# its workers.
_KEPT_UNTIL_SHUTDOWN: dict[int, Context] = {}
_POOLS: weakref.WeakSet[WorkerPool] = weakref.WeakSet()


def _disown_workers() -> None:
    """Else a child of `os.fork` would kill the parent's workers when it exits."""
    for pool in _POOLS:
        vars(multiprocessing.process)["_children"].difference_update(pool._context.processes)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_workers)
