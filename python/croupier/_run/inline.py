"""Fetching in the main process."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, cycle, repeat
from typing import Any

import torch

from croupier._images.drawing import GENERATOR
from croupier._index.torch_draws import draw_seed, seeded_generator
from croupier._run.executor import Work, WorkerSlot
from croupier._run.fetch.tasks import Task
from croupier._run.result import Result
from croupier._run.sampler_errors import SAMPLER_ERROR
from croupier._torch.loader import LoaderView, iterate_inline


@dataclass(slots=True)
class InlineExecutor:
    """With a `prefetch` depth, it uses the sampler and the generators as torch's workers would."""

    fetch: Callable[[Any], Any]
    prefetch: int = 0
    # The number of workers whose draws the batches take, each from its own generator.
    drawing_workers: int = 0

    def run(self, work: Work, slot: WorkerSlot) -> Iterator[Any]:
        if slot.has_drawn_seed:
            tasks = work.tasks()
        elif self.prefetch:
            tasks, seed = tasks_as_for_workers(work)
            slot.generators = [
                seeded_generator(seed + each) for each in range(self.drawing_workers)
            ]
        else:
            tasks, _ = work.tasks(), draw_seed(work.generator)
        slot.has_drawn_seed = True
        if not self.prefetch:
            return map(self.fetch, tasks)
        tasks = _drawn_ahead(tasks, self.prefetch)
        next(tasks)
        return map(self._fetch_as_worker, tasks, cycle(slot.generators or [None]))

    def _fetch_as_worker(self, task: Any, generator: torch.Generator | None) -> Any:
        if task is SAMPLER_ERROR:
            return Result(task)
        if generator is None:
            return self.fetch(task)
        token = GENERATOR.set(generator)
        try:
            return self.fetch(task)
        finally:
            GENERATOR.reset(token)


def tasks_as_for_workers(work: Work) -> tuple[Iterator[Any], int]:
    """With the workers' seed. torch calls `iter()` on the sampler before and after drawing that."""
    work.tasks()
    seed = draw_seed(work.generator)
    return work.tasks(), seed


def own_copy(task: Any) -> Any:
    """A sampler may refill one list again and again."""
    if type(task) is Task and type(task.keys) is list:
        task.keys = task.keys.copy()
    return task.copy() if type(task) is list else task


def _drawn_ahead(tasks: Iterator[Any], depth: int) -> Iterator[Any]:
    """Draws `depth` tasks and yields None. Then yields each task, having drawn one more."""
    drawn: deque[Any] = deque([None])
    with contextlib.suppress(StopIteration):
        while True:
            drawn.append(own_copy(next(tasks)))
            if len(drawn) > depth:
                yield drawn.popleft()
    yield from drawn


@dataclass(slots=True)
class TorchInlineExecutor:
    """For DataPipes, which torch shards and seeds."""

    view: LoaderView

    def run(self, work: Work, slot: WorkerSlot) -> Iterator[Any]:
        return iterate_inline(self.view)


@dataclass(slots=True)
class GivenBatches:
    """For an iterator that a subclass, or a patch of torch, has made."""

    batches: Iterator[Any]

    def run(self, work: Work, slot: WorkerSlot) -> Iterator[Any]:
        return map(_counted, map(next, repeat(self.batches)), count(1))


def _counted(batch: Any, position: int) -> Result:
    result = Result(batch)
    result.after = position
    return result
