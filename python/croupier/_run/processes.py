"""Fetching in torch's worker processes."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Self

import torch

from croupier._run.early import EarlyTask
from croupier._run.executor import Work, WorkerSlot
from croupier._run.result import apply_to_batch
from croupier._run.transport.channel import ChannelContext, ResultChannel
from croupier._run.transport.files import memmaps_pickled_by_path
from croupier._run.worker import WorkerSetup
from croupier._torch.loader import LoaderView
from croupier._torch.pool import WorkerPool
from croupier._torch.tensors import default_device_type


@dataclass(slots=True)
class ProcessExecutor:
    view: LoaderView
    # Applied to each batch on torch's pinning thread.
    pin: Callable[[Any], Any] | None
    # If these differ from those of a persistent pool, new workers start.
    options: object

    def run(self, work: Work, slot: WorkerSlot) -> Iterator[Any]:
        states = work.worker_states or [None] * self.view.num_workers
        starts = [None] * len(states) if work.streams is None else work.streams.starts
        reach = work.reach if work.worker_states else None
        setups = [
            WorkerSetup(work.dataset_epoch, state, work.is_mid_epoch, start, reach)
            for state, start in zip(states, starts, strict=True)
        ]
        tasks = _Tasks(work.tasks, work.next_tasks if self.view.persistent_workers else None)
        view = self.view.over(tasks, generator=work.generator)
        options = self.options, work.streams and work.streams.pool_seed
        if type(slot.pool) is WorkerPool and slot.pool_options == options and _is_free(slot, work):
            slot.pool.start_pass(view, setups)
        else:
            slot.pool = None
            # A new worker has the epoch already, unless a state replaces it.
            setups = [each if each.states else each._replace(epoch=None) for each in setups]
            slot.pool = self._start(view, setups)
        results = _Results(slot.pool, tasks)
        slot.pool_options, slot.reader, slot.has_drawn_seed = options, weakref.ref(results), True
        return results

    def _start(self, view: LoaderView, setups: list[WorkerSetup]) -> WorkerPool:
        channel = ResultChannel(self.pin and partial(_Pinnable, self.pin))
        context = ChannelContext(view.multiprocessing_context, channel)
        view = LoaderView(
            view,
            multiprocessing_context=context,
            pin_memory=self.pin is not None,
            pin_memory_device="",
        )
        # torch draws the workers' seed into a tensor, which on the meta device has no value.
        is_meta = default_device_type() == "meta"
        with (
            torch.device("cpu") if is_meta else contextlib.nullcontext(),
            memmaps_pickled_by_path(),
        ):
            return WorkerPool(view, setups)


def _is_free(slot: WorkerSlot, work: Work) -> bool:
    is_busy = slot.reader is not None and slot.reader() is not None
    # Only a new worker can have the main process's state.
    needs_new_workers = any(each is None for each in work.worker_states or ())
    return slot.pool.is_reusable and not (is_busy or needs_new_workers)


@dataclass(slots=True)
class _Tasks:
    """What torch's pool takes for the sampler."""

    tasks: Callable[[], Iterator[Any]]
    next_tasks: Callable[[], Iterator[Any]] | None
    are_all_sent: bool = False

    def __iter__(self) -> Iterator[Any]:
        return self.tasks() if self.next_tasks is None else chain(self.tasks(), self._end())

    def _end(self) -> Iterator[Any]:
        self.are_all_sent = True
        yield from ()


class _Results:
    """One pass's results. Once all its tasks are sent, workers start on those of the next pass."""

    def __init__(self, pool: WorkerPool, tasks: _Tasks) -> None:
        self._pool, self._tasks = pool, tasks

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        result, tasks = next(self._pool), self._tasks
        if tasks.are_all_sent and (next_tasks := tasks.next_tasks) is not None:
            tasks.next_tasks = None
            with contextlib.suppress(Exception):  # The next pass will raise it.
                self._pool.tell_each(map(EarlyTask, next_tasks()))
        return result


@dataclass(slots=True)
class _Pinnable:
    """A result for torch's pinning thread, on which an error keeps the batch's position.

    It is no tuple, since torch before 2.11 goes into one before it looks for that method.
    """

    pin: Callable[[Any], Any]
    result: Any

    def pin_memory(self) -> Any:
        return apply_to_batch(self.pin, self.result)
