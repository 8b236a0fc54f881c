"""A plan, put together from its executor and the stages after it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from croupier._index.adapter import ReplayedSource
from croupier._resume.counted import CountedResults
from croupier._resume.passes import EpochPass, Fetching
from croupier._run.device.delivery import deliver_on, ready_device
from croupier._run.equal_steps import EqualSteps
from croupier._run.executor import Executor, Work, WorkerSlot
from croupier._run.fetch.collator import Collator
from croupier._run.fetch.per_sample import PerSampleFetcher
from croupier._run.fetch.tasks import may_draw
from croupier._run.inline import GivenBatches, InlineExecutor
from croupier._run.result import Result, timed_stage
from croupier._run.sampler_errors import SamplerErrors
from croupier._run.streams.executors import InlineStreamExecutor, StreamWatch
from croupier._run.timing import Timing
from croupier._torch.loader import claimed_len_of, pinning_function
from croupier.dataloader._executors import inline_executor, process_executor, thread_executor
from croupier.dataloader._plan import PassPlan
from croupier.dataloader._stats import FetchSetup, Measurement


class Pipeline:
    """One pass's results. With `batches`, other code does the fetching.

    It keeps no reference to the loader, which may keep its iterator.
    """

    def __init__(
        self,
        loader: Any,
        plan: PassPlan,
        measurement: Measurement,
        batches: Iterator[Any] | None = None,
    ) -> None:
        self.plan, self.given_batches, self.measurement = plan, batches, measurement
        self.dataset, self._generator = loader.dataset, loader.generator
        self._epochs, self._claimed_len = loader._croupier_epochs, claimed_len_of(loader)
        # The copy to the GPU does its own pinning.
        is_pinned_here = loader.pin_memory and not plan.is_for_cuda and batches is None
        self._pin = pinning_function(loader) if is_pinned_here else None
        self._has_equal_steps = plan.compiled is None and plan.needs_equal_steps()
        later, timing = plan.options.applied_to_batches, measurement.timing
        collate = Collator(plan.collate_fn, None, later, self._has_equal_steps, timing)
        if plan.options.cache and (plan.is_iterable or plan.is_pipe or batches is not None):
            loader._croupier_warn_once(
                "cache",
                "the cache keeps nothing: it needs a map-style dataset that Croupier fetches",
            )
        self._executor: Executor
        if batches is not None:
            self._executor = GivenBatches(batches)
        elif plan.starts_workers:
            build = process_executor if plan.workers.processes else thread_executor
            self._executor, self._pin = build(loader, plan, collate, self._pin), None
        else:
            self._executor = inline_executor(loader, plan, collate)
            measurement.is_fetch_untimed = plan.gathers_at_once
        measurement.may_gather = (
            batches is None and plan.fetch.layout is not None and not plan.is_pipe
        )
        measurement.setup = FetchSetup(
            plan.workers.processes,
            plan.workers.threads,
            loader.persistent_workers,
            plan.may_use_threads,
            plan.is_iterable,
            plan.is_resumable,
        )
        self.opens_profiler_range = type(self._executor) in (InlineExecutor, InlineStreamExecutor)
        if plan.is_counted:
            self._parts = loader._croupier_parts(plan.source)
            self._fetching = _fetching_of(plan, loader.dataset, is_given=batches is not None)

    def results(self, slot: WorkerSlot) -> Iterator[Any]:
        plan, measurement = self.plan, self.measurement
        are_alike = measurement.is_fetch_untimed and not plan.options.applied_to_batches
        return measurement.stopwatch.time(self._untimed_results(slot), are_alike)

    def _untimed_results(self, slot: WorkerSlot) -> Iterator[Any]:
        plan, epochs = self.plan, self._epochs
        if not plan.is_counted:
            return self._run(Work(self._keys, self._generator, epochs.dataset_epoch), slot)

        def run(epoch_pass: EpochPass, offset: int) -> Iterator[Any]:
            work = epoch_pass.work(offset, self._generator, epochs.dataset_epoch)
            return self._run(work, slot, looks_ahead=epoch_pass.may_look_ahead)

        results = CountedResults(epochs, self._parts, self._fetching, run)
        if not plan.begins_late:
            results.start()
        return results

    def _keys(self) -> Iterator[Any]:
        return iter(self.plan.source.stream(as_arrays=self.plan.as_arrays))

    def _run(self, work: Work, slot: WorkerSlot, *, looks_ahead: bool = True) -> Iterator[Any]:
        plan, timing = self.plan, self.measurement.timing
        device = None if plan.device is None else ready_device(plan.device)
        errors, is_fetched_here = None, self.given_batches is None and not plan.is_pipe
        if is_fetched_here and plan.workers.asked and not plan.is_iterable:
            errors = SamplerErrors(work.tasks)
            work = replace(work, tasks=errors.tasks)
        if plan.is_for_cuda:
            # torch's pinning thread takes the current GPU for its own.
            with torch.cuda.device(device):
                results = self._executor.run(work, slot)
        else:
            results = self._executor.run(work, slot)
        if errors is not None:
            results = map(errors.restore, results)
        if plan.starts_workers:
            results = map(partial(_add_timing, timing), results)
        if is_fetched_here and plan.is_iterable:
            results = map(StreamWatch(type(plan.dataset).__name__, self._claimed_len), results)
        if self._has_equal_steps:
            results = EqualSteps(results, _batches_from_the_start(plan))
        if self._pin is not None:
            results = timed_stage(timing, "transfer", self._pin, results)
        if device is not None:
            results = deliver_on(
                device,
                results,
                timing,
                is_small=plan.has_small_cuda_batches(),
                looks_ahead=looks_ahead and plan.may_look_ahead(),
                are_fresh=plan.makes_fresh_batches(),
            )
        if plan.options.batch_transform is not None:
            results = timed_stage(timing, "transform", plan.options.batch_transform, results)
        return results


def _fetching_of(plan: PassPlan, dataset: Any, *, is_given: bool) -> Fetching:
    compiled, workers = plan.compiled, plan.workers
    may_run_draws = compiled is None or compiled.may_draw or workers.processes > 0
    return Fetching(
        plan.as_arrays,
        plan.is_resumable and may_run_draws and may_draw(dataset, plan.collate_fn),
        plan.is_resumable and plan.is_unproved,
        workers.processes,
        workers.threads,
        is_given,
        plan.options.state_every,
    )


def _add_timing(timing: Timing, result: Result) -> Result:
    if result.timing is not None:
        timing.add(result.timing)
        timing.transport += result.transport_seconds
    return result


def _batches_from_the_start(plan: PassPlan) -> Iterator[Any]:
    """Iterating a sampler of the user's once more could disturb it, so then there are none."""
    if not any(isinstance(each, ReplayedSource) for each in plan.source.within()):
        collate = Collator(plan.collate_fn, None, plan.options.applied_to_batches)
        fetcher = PerSampleFetcher(plan.dataset, collate, plan.is_batched)
        yield from map(fetcher.fetch, plan.source.stream())
