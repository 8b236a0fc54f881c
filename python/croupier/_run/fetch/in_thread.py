"""Fetching on a worker thread, which has to leave the global generators unseeded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from croupier._graph.lower.builder import BatchLayout
from croupier._images.drawing import GENERATOR
from croupier._index.seeding import torch_seed_for
from croupier._run.fetch.choice import FetchPlan
from croupier._run.fetch.per_sample import PerSampleFetcher
from croupier._run.fetch.tasks import Task, TaskFetcher
from croupier._run.fetch.whole_batch import WholeBatchFetcher
from croupier._run.result import Result, apply_to_batch

_NOT_GATHERED = object()


class _GatherOnly(WholeBatchFetcher):
    def _fall_back(self, keys: Any) -> Result:
        return Result(_NOT_GATHERED)


@dataclass(eq=False)
class ThreadFetcher:
    per_sample: PerSampleFetcher
    # None if the dataset cannot be gathered.
    layout: BatchLayout | None
    pin: Callable[[Any], Any] | None
    # Whether it does the job of a worker process, and so has to give that one's very batches.
    stands_in: bool

    def answer(self, given: Any, accelerator: int | None) -> Result | Task:
        """Returns the task itself if the dataset's own code would need the global generator."""
        task, timing = given if type(given) is Task else Task(given), self.per_sample.collate.timing
        if accelerator is not None:
            torch.accelerator.set_device_index(accelerator)
        if task.seed is not None:
            GENERATOR.get().manual_seed(torch_seed_for(task.seed))
        is_exact = self.stands_in or task.seed is not None
        fetch = partial(timing.make, self._gather if is_exact else self._fetch)
        result: Result = TaskFetcher(fetch, None, None, is_main=False).answer(
            Task(task.keys, None, task.after)
        )
        if result.batch is _NOT_GATHERED:
            return task
        if self.pin is not None:
            apply_to_batch(partial(timing.timed, "transfer", self.pin), result)
        result.timing = timing.take()
        return result

    def _fetch(self, keys: Any) -> Result:
        result = self._gather(keys)
        return self._by_own_code(keys) if result.batch is _NOT_GATHERED else result

    @cached_property
    def _by_own_code(self) -> Callable[[Any], Result]:
        return FetchPlan.refused("threads run its own code").fetcher(self.per_sample)

    @cached_property
    def _gather(self) -> Callable[[Any], Result]:
        dataset, collate_fn = self.per_sample.dataset, self.per_sample.collate.collate_fn
        plan = FetchPlan.of(
            dataset, collate_fn, self.layout, caches=bool(self.per_sample.cache), is_urgent=False
        )
        if plan.compiled is None or not plan.compiled.suits_threads:
            return lambda _: Result(_NOT_GATHERED)
        return plan.fetcher(self.per_sample, cls=_GatherOnly)
