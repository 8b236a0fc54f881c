"""Making the executor that a plan calls for."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from croupier._core import require_room
from croupier._run.device.cuda import pin_for_copy
from croupier._run.executor import Executor
from croupier._run.fetch.collator import Collator
from croupier._run.fetch.in_thread import ThreadFetcher
from croupier._run.fetch.per_sample import PerSampleFetcher
from croupier._run.fetch.tasks import TaskFetcher
from croupier._run.inline import InlineExecutor, TorchInlineExecutor
from croupier._run.processes import ProcessExecutor
from croupier._run.streams.executors import InlineStreamExecutor, WorkerStream
from croupier._run.streams.fetcher import StreamBatching
from croupier._run.threads import ThreadExecutor
from croupier._run.timing import Timing
from croupier._run.transport.segments import for_the_main_process
from croupier._run.worker import WorkerDataset, start_worker, unchanged
from croupier._torch import memory
from croupier._torch.loader import AS_STREAM_OF_RESULTS, HookedLoader, LoaderView
from croupier.dataloader._plan import PassPlan, only_seeds

Pin = Callable[[Any], Any] | None


def inline_executor(loader: HookedLoader[Any], plan: PassPlan, collate: Collator) -> Executor:
    collate.allocate = _allocator_here(loader, plan)
    if plan.is_pipe:
        return TorchInlineExecutor(LoaderView(loader, collate_fn=collate, pin_memory=False))
    if plan.is_iterable:
        batching = StreamBatching(plan.is_batched, loader.drop_last)
        return InlineStreamExecutor(loader.dataset, collate, batching)
    per_sample = PerSampleFetcher(plan.dataset, collate, plan.is_batched, plan.cache)
    fetch = plan.fetch.fetcher(per_sample, gives_arrays=plan.as_arrays)
    if plan.is_counted:
        fetch = TaskFetcher(fetch, plan.dataset, plan.collate_fn, is_main=True).answer
    if not plan.gathers_at_once:
        fetch = partial(collate.timing.make, fetch)
    depth = _prefetch_depth(loader) if plan.workers.asked else 0
    return InlineExecutor(fetch, depth, plan.workers.asked if plan.draws_as_workers else 0)


def thread_executor(
    loader: HookedLoader[Any], plan: PassPlan, collate: Collator, pin: Pin
) -> Executor:
    collate.allocate = _allocator_here(loader, plan)
    dataset, layout = plan.dataset, None if plan.compiled is None else plan.fetch.layout
    pin = pin_for_copy if plan.is_for_cuda else pin

    def new_fetcher() -> ThreadFetcher:
        own_collate = replace(collate, timing=Timing())
        per_sample = PerSampleFetcher(dataset, own_collate, plan.is_batched, plan.cache)
        return ThreadFetcher(per_sample, layout, pin, plan.workers.stands_in)

    per_sample = PerSampleFetcher(dataset, collate, plan.is_batched).fetch
    return ThreadExecutor(
        dataset,
        [new_fetcher() for _ in range(plan.workers.threads)],
        TaskFetcher(per_sample, dataset, plan.collate_fn, is_main=True).answer,
        None if only_seeds(loader.worker_init_fn) else loader.worker_init_fn,
        _prefetch_depth(loader),
        loader.timeout,
        loader.in_order,
        loader.persistent_workers,
        plan.workers.stands_in and plan.draws_as_workers,
    )


def process_executor(
    loader: HookedLoader[Any], plan: PassPlan, collate: Collator, pin: Pin
) -> Executor:
    loader.check_worker_number_rationality()
    # Workers that persist are started again if any of these changes.
    options = (
        (plan.collate_fn, plan.fetch.layout, plan.cache, plan.workers.processes),
        (loader.worker_init_fn, loader.timeout, loader.in_order, _prefetch_depth(loader)),
        (plan.is_for_cuda, pin is None),
    )
    if pin := pin_for_copy if plan.is_for_cuda else pin:
        pin = partial(collate.timing.timed, "transfer", pin)
    collate = replace(collate, allocate=for_the_main_process, timing=Timing())
    return ProcessExecutor(_view_for_workers(loader, plan, collate), pin, options)


def _view_for_workers(loader: HookedLoader[Any], plan: PassPlan, collate: Collator) -> LoaderView:
    if plan.is_pipe:
        return LoaderView(loader, collate_fn=collate)
    dataset, start = loader.dataset, partial(start_worker, loader.worker_init_fn)
    view = partial(LoaderView, loader, collate_fn=unchanged, worker_init_fn=start)
    if plan.is_iterable:
        batching = StreamBatching(plan.is_batched, loader.drop_last)
        stream = WorkerStream(dataset, collate, batching, plan.is_resumable)
        return view(dataset=stream, **AS_STREAM_OF_RESULTS)
    return view(
        dataset=WorkerDataset(dataset, collate, plan.is_batched, plan.fetch.layout, plan.cache)
    )


def _allocator_here(loader: HookedLoader[Any], plan: PassPlan) -> memory.Allocator | None:
    is_pinned = (loader.pin_memory or plan.is_for_cuda) and memory.can_pin()
    return memory.pinned if is_pinned else None


def _prefetch_depth(loader: HookedLoader[Any]) -> int:
    if loader.prefetch_factor == 0:
        raise AssertionError("prefetch_factor is 0; with workers it must be positive, as in torch")
    depth = int(loader.num_workers * (loader.prefetch_factor or 1))
    require_room(8 * depth, "prefetched batches")
    return depth
