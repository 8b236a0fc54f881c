"""How a pass runs. It is decided here alone, so `explain()` prints what will happen."""

from functools import cached_property, partial
from typing import Any

import torch
import torch.utils.data as torch_data

from croupier._graph.errors import NotGatherableError, Remedy
from croupier._graph.lower.builder import BatchLayout, CompiledDataset, batch_layout
from croupier._index.adapter import source_of
from croupier._index.group import is_group_live
from croupier._index.held_generators import held_generators
from croupier._index.source import Item
from croupier._index.user_state import is_stateful
from croupier._inspect.datasets import datasets_within
from croupier._resume.dealing import Dealing
from croupier._resume.epochs import distributed_within
from croupier._run.fetch.choice import FetchPlan
from croupier._run.fetch.tasks import is_builtin_collate, may_draw
from croupier._run.streams.hugging_face import why_state_is_partial
from croupier._run.workers_copy import WorkersCopy, why_not_copied
from croupier._torch.loader import (
    HookedLoader,
    index_sampler_of,
    why_torch_fetches,
)
from croupier._torch.private import MISSING, lack_of
from croupier.dataloader._carrier import Options
from croupier.dataloader._stats import FetchSetup, Measurement

# Below this size, a copy to the GPU is quicker than switching streams.
_SMALL_BATCH_BYTES = 2**17

_NO_REMEDY = "none is known that keeps the batches as they are"

# What Lightning and the transformers `Trainer` pass to seed each worker. Most gathers draw nothing.
_SEEDING_FUNCTIONS = {
    ("lightning.fabric.utilities.seed", "pl_worker_init_function"),
    ("lightning_fabric.utilities.seed", "pl_worker_init_function"),
    ("transformers.trainer_utils", "seed_worker"),
}


def only_seeds(worker_init_fn: Any) -> bool:
    function = worker_init_fn.func if type(worker_init_fn) is partial else worker_init_fn
    name = getattr(function, "__module__", None), getattr(function, "__qualname__", None)
    return name in _SEEDING_FUNCTIONS and not hasattr(function, "__wrapped__")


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


class PassPlan:
    """It reads no sample, draws no random number, and keeps no reference to the loader."""

    def __init__(
        self,
        loader: HookedLoader[Any],
        collate_fn: Any,
        options: Options,
        dealing: Dealing | None,
        *,
        is_resumable: bool,
        workers_copy: WorkersCopy | None = None,
    ) -> None:
        """With `workers_copy`, the pass reads that in place of the loader's dataset."""
        self.workers_copy = workers_copy
        collate_fn = collate_fn if workers_copy is None else workers_copy.collate_fn
        self.device = device = None if options.device is None else torch.device(options.device)
        self.collate_fn, self.transform = collate_fn, options.batch_transform
        self.batch_options = options.applied_to_batches
        self.dealing, self.is_resumable = dealing, is_resumable
        self.dataset = loader.dataset if workers_copy is None else workers_copy.dataset
        self.source = source_of(index_sampler_of(loader))
        self.is_for_cuda = device is not None and device.type == "cuda"
        self.is_batched = loader.batch_sampler is not None
        self.is_iterable = isinstance(loader.dataset, torch_data.IterableDataset)
        distributed = distributed_within(self.source.within())
        # Whether the loader follows the epoch and the position.
        is_dealt_here = is_resumable or dealing is not None
        self.is_counted = is_dealt_here or distributed is not None
        # Lightning calls `set_epoch` after `iter`. Only torch's samplers need torch's timing.
        self.begins_late = is_dealt_here or (distributed is not None and distributed.is_sharded)

        self.layout: BatchLayout | None = None
        has_threads = options.worker_method == "thread" and loader.num_workers > 0
        try:
            self._require_gatherable_options(loader)
        except NotGatherableError as error:
            self.fetch = FetchPlan(None, None, NotGatherableError(error.reason))
        else:
            self.layout = batch_layout(self.is_batched, loader.num_workers > 0)
            self.fetch = FetchPlan.of(
                self.dataset, collate_fn, self.layout, is_urgent=not has_threads
            )
        if has_threads and self.fetch.compiled and not self.fetch.compiled.suits_threads:
            self.fetch = FetchPlan(
                None,
                None,
                NotGatherableError("threads share the generators that its code may draw from"),
            )
        self.compiled = self.fetch.compiled

        self.workers, self.state_every = loader.num_workers, options.state_every
        self._is_threaded = options.worker_method != "multiprocessing"
        if self._is_threaded:
            require_usable_workers(loader, options.worker_method)
        self._need_for_workers = self._find_need_for_workers(loader) if self.workers else None
        is_inline = self.compiled is not None and self._need_for_workers is None
        started = 0 if is_inline else self.workers
        self.processes, self.threads = (0, started) if self._is_threaded else (started, 0)
        # Whether this process does the work of worker processes.
        self.stands_in = is_inline and self.workers > 0 and not self._is_threaded
        self.as_arrays = is_inline and self.source.gives_arrays
        compiled = self.compiled
        self.gathers_at_once = compiled is not None and not (
            compiled.is_memory_mapped or compiled.is_slow_to_read or compiled.collate
        )
        # torch shards and seeds a DataPipe only if it does the fetching itself.
        self.is_pipe = compiled is None and (
            isinstance(loader.dataset, torch_data.IterDataPipe)
            or (isinstance(loader.dataset, torch_data.MapDataPipe) and not self.is_counted)
        )
        if self.threads and not self._may_use_threads():
            raise ValueError(
                "ResumableDataLoader cannot use threads for this dataset: its code may draw from "
                "the global generators, which threads share, so no resume would be exact. Use "
                f"worker processes, or make it whole-batch: {self._outcome[1]}"
            )

    def _may_use_threads(self) -> bool:
        if self.is_iterable or not self.is_resumable:
            return not self.is_iterable
        return self.compiled is not None or not may_draw(self.dataset, self.collate_fn)

    def fetch_setup(self, *, is_persistent: bool) -> FetchSetup:
        return FetchSetup(
            self.processes,
            self.threads,
            is_persistent,
            self._may_use_threads(),
            self.is_iterable,
            self.is_resumable,
        )

    def _require_gatherable_options(self, loader: HookedLoader[Any]) -> None:
        if reason := why_torch_fetches(loader):
            raise NotGatherableError(f"{reason}, so torch's own iterator fetches")
        if self.is_iterable:
            raise NotGatherableError("the dataset is iterable")
        item = self.source.item
        if item is Item.INDEX and not self.is_batched:
            raise NotGatherableError("batch_size is None")
        if item is not Item.BATCH:
            items, batching = self.source.unbatched()
            if batching is not None and items.is_batch_sampler:
                raise NotGatherableError("sampler= gives batches, which are batched again")
        if item is Item.INDEX or item is Item.OTHER:
            raise NotGatherableError(
                "a batch of the sampler's items is not a flat list of integers"
            )

    def _find_need_for_workers(self, loader: HookedLoader[Any]) -> str | None:
        """Why a whole-batch dataset needs worker processes, or None if this one should gather."""
        if self.compiled is None:
            return None
        if self.compiled.is_memory_mapped:
            return "reading a memmap may wait for the disk"
        if self.compiled.is_slow_to_read:
            return "large images take a while"
        if self.compiled.draws and not self.is_resumable and loader.persistent_workers:
            return "persistent workers also draw for batches that are never delivered"
        if self.compiled.reads_only_objects and not self._is_threaded:
            return "reading Python objects holds the GIL"
        if not (self.is_batched or self.source.is_batch_sampler):
            return "the sampler may give single indices"
        init = loader.worker_init_fn
        if init is not None and (self.compiled.draws or not only_seeds(init)):
            return "worker_init_fn is set"
        if loader.multiprocessing_context is not None:
            return "multiprocessing_context is set"
        return None if self._is_threaded else self._why_not_stand_in(self.compiled)

    def _why_not_stand_in(self, compiled: CompiledDataset) -> str | None:
        """Why batches that are made here could differ from those of worker processes."""
        if compiled.need_for_workers is not None:
            return compiled.need_for_workers
        if compiled.needs_index_type and self.source.item is Item.UNKNOWN:
            return "the sampler may give a kind of index that __getitem__ treats otherwise"
        if self.workers_copy is not None:
            return None
        for each in datasets_within(self.dataset):
            if hasattr(type(each), "set_epoch") or is_stateful(each):
                return "each has its own state of the dataset"
        return why_not_copied(self.dataset, compiled)

    def has_small_cuda_batches(self) -> bool:
        batching = self.source.unbatched()[1]
        if (
            not self.is_for_cuda
            or self.compiled is None
            or self._need_for_workers
            or batching is None
        ):
            return False
        return batching.size * self.compiled.row_bytes <= _SMALL_BATCH_BYTES

    def makes_fresh_batches(self) -> bool:
        """Otherwise the user's code may hand over one buffer again and again."""
        is_collated_here = self.is_batched and is_builtin_collate(self.collate_fn)
        is_gathered = self.compiled is not None and self.compiled.collate is None
        return self.processes > 0 or is_gathered or is_collated_here

    def may_look_ahead(self) -> bool:
        """Without workers, an update of priorities has to act on the very next batch."""
        return self.workers > 0 or not any(each.is_live for each in self.source.within())

    def needs_equal_steps(self) -> bool:
        """Whether other ranks wait for each of this one's steps, so that none may be skipped."""
        if self.dealing is not None:
            return self.dealing.shard.ranks > 1 and self.dealing.shard.tail != "uneven"
        sources = self.source.within()
        for each in sources:
            if each.is_distributed:
                return each.shard().ranks > 1 and each.shard().tail != "uneven"
        # A sampler whose code is unknown may shard.
        is_known = all(each.is_native for each in sources)
        return not is_known and is_group_live() and torch.distributed.get_world_size() > 1

    @cached_property
    def _outcome(self) -> tuple[CompiledDataset | None, str, Remedy | None]:
        """With the reason and the remedy, once all parts have been planned."""
        fetch = self.fetch
        if fetch.layout is not None and fetch.compiled is None:
            fetch = FetchPlan.of(self.dataset, self.collate_fn, fetch.layout, is_urgent=False)
        if fetch.refusal is not None:
            return None, fetch.refusal.reason, fetch.refusal.remedy
        batching = self.source.unbatched()[1]
        if fetch.compiled and batching and batching.size < fetch.compiled.fewest_samples:
            return None, "batches this small are sooner made sample by sample", None
        return fetch.compiled, "", None

    def draws(self, last: Measurement | None) -> bool | None:
        """Whether fetching may take random numbers. None if nothing has shown that yet."""
        if self.compiled is not None:
            return self.compiled.may_draw
        if held_generators([*datasets_within(self.dataset), self.collate_fn]):
            return True
        return None if last is None else last.timing.has_drawn

    def remedy(self, last: Measurement | None) -> str | None:
        if (remedy := self._outcome[2]) is Remedy.MATERIALIZE:
            changes = any(
                hasattr(type(each), "set_epoch") for each in datasets_within(self.dataset)
            )
            if changes or self.draws(last):
                return None
        return remedy and remedy.value

    def describe(self, last: Measurement | None) -> str:
        """`last` is the pass before, which shows what no plan can."""
        lines = [f"indices: {self._describe_indices()}"]
        compiled, reason, _ = self._outcome
        if compiled is not None and last is not None and last.has_only_fallen_back:
            compiled, reason = (
                None,
                "no batch of the last pass was of the types or sizes planned for",
            )
        if compiled is None:
            lines += [
                "fetch: per-sample",
                f"because: {reason}",
                f"change: {self.remedy(last) or _NO_REMEDY}",
            ]
        else:
            lines += [f"fetch: whole-batch, one gather of {compiled.structure}"]
            if "[n" in lines[-1] and compiled.context.layout is not BatchLayout.COLUMNAR:
                lines += ["note: the default collate refuses rows of unequal length n"]
            lines += [f"  {line}" for line in compiled.lines]
            if compiled.collate is not None:
                lines += [
                    "  collate_fn: joins whole fields, and the rest of its code runs as it is"
                ]
            if self.compiled is None:
                lines += ["note: the first batches are per-sample, so as not to wait for the plan"]
            if self.source.item is Item.UNKNOWN:
                is_cut_here = self.source.unbatched()[1] is not None
                items = "integers" if is_cut_here else "a list or an array of indices"
                lines += [f"note: that holds where the sampler gives {items}"]
        if self.is_resumable and self.is_iterable and (why := why_state_is_partial(self.dataset)):
            lines += [f"note: a resume replays this stream, since {why}"]
        unnamed = (need for need, name in MISSING.items() if name not in reason)
        lines += [f"note: {lack_of(need)}, so {need.value}" for need in unnamed]
        if self.workers:
            lines += [f"workers: {self._describe_workers()}"]
        if (device := self.device) is not None:
            ahead = "one batch ahead, " if self.may_look_ahead() else ""
            how = f"{ahead}from pinned memory" if self.is_for_cuda else "a plain transfer"
            if self.has_small_cuda_batches():
                how = "from pinned memory, without waiting"
            lines += [f"device: {device}, {how}"]
        return "\n".join(lines)

    def _describe_indices(self) -> str:
        if self.is_iterable:
            return "none, since the dataset is iterable"
        items, batching = self.source.unbatched()
        origin = "a Rust stream" if items.is_native else "its own Python code"
        sizes = "" if batching is None else f", in batches of {batching.size}"
        reason = items.unknown_setting and f", since {items.unknown_setting}"
        return f"{type(items.sampler).__name__}, from {origin}{sizes}{reason}"

    def _describe_workers(self) -> str:
        if not (self.processes or self.threads):
            return "none are started, since the main process gathers sooner than they could send"
        need, kind = self._need_for_workers, "threads" if self.threads else "processes"
        return f"{self.workers} worker {kind}{'' if need is None else f', because {need}'}"
