"""What runs inside torch's worker processes."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from multiprocessing import parent_process
from queue import Empty
from types import SimpleNamespace
from typing import Any, NamedTuple

from croupier._cache.cache import Cache
from croupier._graph.lower.builder import BatchLayout
from croupier._graph.lower.tape import Profile
from croupier._index.holders import Holders
from croupier._inspect.datasets import give_epoch_to_datasets
from croupier._inspect.objects import Reach
from croupier._run.early import EarlyResult, EarlyTask
from croupier._run.fetch.choice import FetchPlan
from croupier._run.fetch.collator import Collator
from croupier._run.fetch.per_sample import PerSampleFetcher
from croupier._run.fetch.tasks import Task, TaskFetcher
from croupier._run.result import Result
from croupier._run.sampler_errors import SAMPLER_ERROR
from croupier._run.streams.resumable import StreamStart
from croupier._run.timing import Timing
from croupier._run.transport.files import unshare_read_offsets
from croupier._torch.workers import WorkerFailure, set_worker_info, worker_info

# A graph's lines are timed in its second batch.
_BATCH_AFTER_TIMED = 2


class WorkerSetup(NamedTuple):
    """What a worker's copy of the dataset is told before a pass."""

    epoch: int | None = None
    # The states to load into its `Holders`.
    states: list[Any] | None = None
    # If so, the states were taken after `set_epoch`, which must not undo them.
    is_mid_epoch: bool = False
    stream: StreamStart | None = None
    # Set if the worker is to report those states with each result.
    reach: Reach | None = None

    def apply(self, dataset: Any) -> None:
        reach = self.reach
        WORKER.holders = reach and Holders.of_fetching(dataset, WORKER.collate_fn, reach)
        if self.epoch is not None and self.is_mid_epoch:
            give_epoch_to_datasets(dataset, self.epoch)
        if self.states is not None:
            WORKER.holders.load(self.states)
        if self.epoch is not None and not self.is_mid_epoch:
            give_epoch_to_datasets(dataset, self.epoch)


# The last setup and the last task that this worker process has received, and what they act on.
WORKER = SimpleNamespace(setup=None, task=None, collate_fn=None, holders=None, stand_in=None)


class Inbox(NamedTuple):
    """A worker's queue of tasks, which handles Croupier's messages before torch sees them."""

    queue: Any

    def get(self, timeout: float) -> Any:
        while type(message := self._receive(timeout)) in (WorkerSetup, EarlyTask):
            if type(message) is EarlyTask:
                WORKER.stand_in.answer_early(message.task)
            else:
                WORKER.setup = message
                message.apply(worker_info().dataset)
        if type(message) is tuple:
            WORKER.task = message[1]
        return message

    def _receive(self, timeout: float) -> Any:
        try:
            return self.queue.get(timeout=timeout)
        except Empty:
            # torch watches the parent, but a fork server outlives a main process that was killed.
            if (main := parent_process()) is not None and not main.is_alive():
                raise SystemExit from None
            raise


@dataclass(eq=False)
class WorkerDataset:
    """Stands in for a map-style dataset, and answers each task with its result."""

    dataset: Any
    collate: Collator
    is_batched: bool
    # None if the loader's options rule out gathering.
    layout: BatchLayout | None
    cache: Cache | None
    _early: EarlyResult | None = None
    _profiles: Sequence[Profile] = ()
    _batches: int = 0

    @cached_property
    def _answer(self) -> Callable[[Task], Result]:
        """The fetcher, made at the first batch since `worker_init_fn` may change the dataset."""
        dataset, collate_fn = self.dataset, self.collate.collate_fn
        per_sample = PerSampleFetcher(dataset, self.collate, self.is_batched, self.cache)
        plan = FetchPlan.of(dataset, collate_fn, self.layout, caches=bool(self.cache))
        answer = TaskFetcher(plan.fetcher(per_sample), dataset, collate_fn, is_main=False).answer
        self._profiles = plan.compiled.profiles if plan.compiled else []
        if plan.compiled is None or plan.compiled.may_draw:
            return answer
        return lambda task: answer(task if task.check else Task(task.keys, None, task.after))

    def answer_early(self, task: Task) -> None:
        self._early = self.collate.timing.make(partial(EarlyResult.of, answer=self._answer), task)

    def __getitem__(self, task: Any) -> Any:
        if task is SAMPLER_ERROR:
            return Result(task)
        timing, early, self._early = self.collate.timing, self._early, None
        if early is not None and early.answers(task):
            result = early.result
        else:
            result = timing.make(self._answer, task if type(task) is Task else Task(task))
        self._batches += 1
        if self._batches == _BATCH_AFTER_TIMED:
            for profile in self._profiles:
                timing.add_lines(profile.seconds_by_line())
        if WORKER.holders:
            result.worker_state = worker_info().id, WORKER.holders.states()
        return sent_from_worker(result, timing)

    __getitems__ = __getitem__


def sent_from_worker(result: Result, timing: Timing) -> Result:
    if isinstance(error := result.error, Exception):
        result.error = WorkerFailure(error, f"in DataLoader worker process {worker_info().id}")
    result.timing = timing.take()
    return result


def start_worker(worker_init_fn: Callable[[int], None] | None, worker_id: int) -> None:
    """torch's `worker_init_fn`. It is given no dataset, which would then never be freed."""
    stand_in: Any = worker_info().dataset
    set_worker_info(dataset=stand_in.dataset)
    # The workers of a stream may share an offset on purpose, to take turns at one file.
    if isinstance(stand_in, WorkerDataset):
        unshare_read_offsets()
        WORKER.collate_fn, WORKER.stand_in = stand_in.collate.collate_fn, weakref.proxy(stand_in)
    if worker_init_fn is not None:
        worker_init_fn(worker_id)


def unchanged(result: Any) -> Any:
    return result
