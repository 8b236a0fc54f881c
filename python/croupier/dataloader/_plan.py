"""How a pass runs. It is decided here alone, so `explain()` prints what will happen."""

from functools import partial
from typing import Any, NamedTuple

import torch
import torch.utils.data as torch_data

from croupier._cache.cache import Cache
from croupier._graph.lower.builder import CompiledDataset, batch_layout
from croupier._index.adapter import source_of
from croupier._index.group import is_group_live
from croupier._index.source import IndexSource, Item
from croupier._index.user_state import is_stateful
from croupier._inspect.datasets import datasets_within
from croupier._resume.blocks import Blocks
from croupier._resume.epochs import distributed_within
from croupier._run.fetch.choice import FetchPlan
from croupier._run.fetch.tasks import is_builtin_collate, may_draw
from croupier._run.trial import why_threads_would_queue
from croupier._run.workers_copy import WorkersCopy, why_not_copied
from croupier._torch.loader import (
    HookedLoader,
    index_sampler_of,
    why_torch_fetches,
)
from croupier._torch.unpatched import origin_of
from croupier.dataloader._carrier import Options

# Below this size, a copy to the GPU is quicker than switching streams.
_SMALL_BATCH_BYTES = 2**17


# The origins of functions for `worker_init_fn` that only seed. Most gathers draw nothing.
SEEDING_FUNCTIONS: set[tuple[str, str]] = set()


def only_seeds(worker_init_fn: Any) -> bool:
    function = worker_init_fn.func if type(worker_init_fn) is partial else worker_init_fn
    return origin_of(function) in SEEDING_FUNCTIONS


def require_usable_workers(loader: HookedLoader[Any], method: object) -> None:
    if method not in ("multiprocessing", "thread"):
        raise ValueError(f"worker_method is {method!r}; it must be 'multiprocessing' or 'thread'")
    if method == "thread" and loader.num_workers:
        if isinstance(loader.dataset, torch_data.IterableDataset | torch_data.MapDataPipe):
            raise ValueError(
                "worker_method='thread' needs a map-style dataset that is no DataPipe, since "
                "threads share one copy of it; use worker processes"
            )
        if loader.multiprocessing_context is not None:
            raise ValueError("worker_method='thread' takes no multiprocessing_context")


class Workers(NamedTuple):
    """Who makes the batches."""

    # As `num_workers` has it. Those that are started are processes or threads.
    asked: int = 0
    processes: int = 0
    threads: int = 0
    # Whether this process does the work of worker processes, itself or on its threads.
    stands_in: bool = False
    # Why a dataset that is gathered whole needs them.
    need: str | None = None


_NO_WORKERS = Workers()


class PassPlan(NamedTuple):
    """How one pass will run. It keeps no reference to the loader."""

    source: IndexSource
    dataset: Any
    collate_fn: Any
    is_batched: bool
    is_iterable: bool
    fetch: FetchPlan
    options: Options
    blocks: Blocks | None
    is_resumable: bool
    # Whether the loader follows the epoch and the position.
    is_counted: bool
    # `set_epoch` may come after `iter`. Only torch's samplers need torch's timing.
    begins_late: bool
    # If set, `dataset` and `collate_fn` are its own, and not the loader's.
    workers_copy: WorkersCopy | None
    cache: Cache | None
    workers: Workers = _NO_WORKERS

    @property
    def compiled(self) -> CompiledDataset | None:
        return self.fetch.compiled

    @property
    def device(self) -> torch.device | None:
        return None if self.options.device is None else torch.device(self.options.device)

    @property
    def is_for_cuda(self) -> bool:
        return (device := self.options.device) is not None and torch.device(device).type == "cuda"

    @property
    def is_pipe(self) -> bool:
        """torch shards and seeds a DataPipe only if it does the fetching itself."""
        if self.compiled is not None:
            return False
        is_map_pipe = isinstance(self.dataset, torch_data.MapDataPipe) and not self.is_counted
        return is_map_pipe or isinstance(self.dataset, torch_data.IterDataPipe)

    @property
    def starts_workers(self) -> bool:
        return bool(self.workers.processes or self.workers.threads)

    @property
    def as_arrays(self) -> bool:
        return self.compiled is not None and not self.starts_workers and self.source.gives_arrays

    @property
    def gathers_at_once(self) -> bool:
        return (compiled := self.compiled) is not None and not (
            compiled.is_memory_mapped or compiled.is_slow_to_read or compiled.collate
        )

    @property
    def draws_as_workers(self) -> bool:
        """A resumable loader instead seeds each batch, whichever worker makes it."""
        return self.compiled is not None and self.compiled.draws and not self.is_resumable

    @property
    def may_use_threads(self) -> bool:
        if self.is_iterable or not self.is_resumable:
            return not self.is_iterable
        is_gathered = self.compiled is not None and self.compiled.suits_threads
        return is_gathered or not may_draw(self.dataset, self.collate_fn)

    @property
    def is_unproved(self) -> bool:
        """Whether a batch could depend on more than its indices and its seed."""
        is_proved = self.compiled is not None and self.compiled.collate is None
        return not is_proved and may_draw(self.dataset, self.collate_fn)

    def has_small_cuda_batches(self) -> bool:
        batching = self.source.unbatched()[1]
        if not self.is_for_cuda or self.compiled is None or self.workers.need or batching is None:
            return False
        return batching.size * self.compiled.row_bytes <= _SMALL_BATCH_BYTES

    def makes_fresh_batches(self) -> bool:
        """Otherwise the user's code may hand over one buffer again and again."""
        is_collated_here = self.is_batched and is_builtin_collate(self.collate_fn)
        is_gathered = self.compiled is not None and self.compiled.collate is None
        return self.workers.processes > 0 or is_gathered or is_collated_here

    def may_look_ahead(self) -> bool:
        """Without workers, an update of priorities has to act on the very next batch."""
        return self.workers.asked > 0 or not any(each.is_live for each in self.source.within())

    def needs_equal_steps(self) -> bool:
        """Whether other ranks wait for each of this one's steps, so that none may be skipped."""
        if self.blocks is not None:
            return self.blocks.shard.ranks > 1 and self.blocks.shard.tail != "uneven"
        sources = self.source.within()
        for each in sources:
            if each.is_distributed:
                return each.shard().ranks > 1 and each.shard().tail != "uneven"
        # A sampler whose code is unknown may shard.
        is_known = all(each.is_native for each in sources)
        return not is_known and is_group_live() and torch.distributed.get_world_size() > 1


def plan_pass(
    loader: HookedLoader[Any],
    collate_fn: Any,
    options: Options,
    blocks: Blocks | None,
    cache: Cache | None,
    *,
    is_resumable: bool,
    workers_copy: WorkersCopy | None = None,
) -> PassPlan:
    """Planning may try a few samples, but has no side effects and takes no draw."""
    dataset, source = loader.dataset, source_of(index_sampler_of(loader))
    if workers_copy is not None:
        dataset, collate_fn = workers_copy.dataset, workers_copy.collate_fn
    if is_threaded := options.worker_method != "multiprocessing":
        require_usable_workers(loader, options.worker_method)
    is_batched, count = loader.batch_sampler is not None, loader.num_workers
    if reason := _why_not_gathered(loader, source):
        fetch = FetchPlan.refused(reason)
    else:
        layout, has_threads = batch_layout(is_batched, count > 0), is_threaded and count > 0
        fetch = FetchPlan.of(
            dataset, collate_fn, layout, caches=bool(cache), is_urgent=not has_threads
        )
        if has_threads and fetch.compiled and not fetch.compiled.suits_threads:
            fetch = FetchPlan.refused("threads share the generators that its code may draw from")
    distributed = distributed_within(source.within())
    is_ordered_here = is_resumable or blocks is not None
    plan = PassPlan(
        source=source,
        dataset=dataset,
        collate_fn=collate_fn,
        is_batched=is_batched,
        is_iterable=isinstance(dataset, torch_data.IterableDataset),
        fetch=fetch,
        options=options,
        blocks=blocks,
        is_resumable=is_resumable,
        is_counted=is_ordered_here or distributed is not None,
        begins_late=is_ordered_here or (distributed is not None and distributed.is_sharded),
        workers_copy=workers_copy,
        cache=cache,
    )
    if count:
        plan = plan._replace(workers=_workers(loader, plan, is_threaded))
    if plan.workers.threads and not plan.may_use_threads:
        raise ValueError(
            "ResumableDataLoader cannot use threads for this dataset: its code may draw from the "
            "global generators, which threads share, so no resume would be exact. Use worker "
            f"processes, or make it whole-batch: {fetch.refusal and fetch.refusal.reason}"
        )
    return plan


def _why_not_gathered(loader: HookedLoader[Any], source: IndexSource) -> str | None:
    """As far as the loader's options show."""
    if reason := why_torch_fetches(loader):
        return f"{reason}, so torch's own iterator fetches"
    if isinstance(loader.dataset, torch_data.IterableDataset):
        return "the dataset is iterable"
    if (item := source.item) is Item.INDEX and loader.batch_sampler is None:
        return "batch_size is None"
    if item is not Item.BATCH:
        items, batching = source.unbatched()
        if batching is not None and items.is_batch_sampler:
            return "sampler= gives batches, which are batched again"
    if item is Item.INDEX or item is Item.OTHER:
        return "a batch of the sampler's items is not a flat list of integers"
    return None


def _workers(loader: HookedLoader[Any], plan: PassPlan, is_threaded: bool) -> Workers:
    count, compiled = loader.num_workers, plan.compiled
    started = Workers(count, threads=count) if is_threaded else Workers(count, processes=count)
    if compiled is None:
        return started
    if need := _need_for_workers(loader, plan, compiled, is_threaded):
        return started._replace(need=need)
    if compiled.is_slow_to_read:
        need = "images take a while"
    elif plan.draws_as_workers and loader.persistent_workers:
        need = "persistent workers also draw for batches that are never delivered"
    else:
        return Workers(count, stands_in=not is_threaded)
    if is_threaded:
        return started._replace(need=need)
    if plan.workers_copy is None and (why := why_threads_would_queue(plan.dataset, compiled)):
        return started._replace(need=why)
    return Workers(count, threads=count, stands_in=True, need=need)


def _need_for_workers(
    loader: HookedLoader[Any], plan: PassPlan, compiled: CompiledDataset, is_threaded: bool
) -> str | None:
    """None if this process can do their work."""
    if compiled.is_memory_mapped:
        return "reading a memmap may wait for the disk"
    if compiled.reads_only_objects and not (is_threaded or compiled.is_slow_to_read):
        return "reading Python objects holds the GIL"
    if not (plan.is_batched or plan.source.is_batch_sampler):
        return "the sampler may give single indices"
    init = loader.worker_init_fn
    if init is not None and (compiled.draws or not only_seeds(init)):
        return "worker_init_fn is set"
    if loader.multiprocessing_context is not None:
        return "multiprocessing_context is set"
    return None if is_threaded else _why_not_stand_in(plan, compiled)


def _why_not_stand_in(plan: PassPlan, compiled: CompiledDataset) -> str | None:
    """Why batches that are made here could differ from those of worker processes."""
    if compiled.need_for_workers is not None:
        return compiled.need_for_workers
    if compiled.needs_index_type and plan.source.item is Item.UNKNOWN:
        return "the sampler may give a kind of index that __getitem__ treats otherwise"
    if plan.workers_copy is not None:
        return None
    for each in datasets_within(plan.dataset):
        if hasattr(type(each), "set_epoch") or is_stateful(each):
            return "each has its own state of the dataset"
    return why_not_copied(plan.dataset, compiled)
