"""Choosing how a pass of the loader runs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torch.utils.data as theirs

from croupier import _memory
from croupier._core import require_room
from croupier._torch_internals.collate_rules import DEFAULT_COLLATE, DEFAULT_CONVERT
from croupier._torch_internals.loader import RoutedLoader, index_sampler_of, patched_method
from croupier._torch_internals.route import Route
from croupier.collate import default_collate
from croupier.dataloader._channel import ChannelContext, ResultChannel
from croupier.dataloader._collating import Collator, hear
from croupier.dataloader._device import Pinnable
from croupier.dataloader._indices import (
    LoaderIndices,
    is_batch_sampler,
    may_give_batches,
)
from croupier.dataloader._mismatch import warn_of_mismatched_length
from croupier.dataloader._obstacle import Obstacle
from croupier.dataloader._per_sample import PerSampleFetcher
from croupier.dataloader._plan import Plan, imitated
from croupier.dataloader._planner import plan_for
from croupier.dataloader._whole_batch import WholeBatchFetcher
from croupier.dataloader._workers import WorkerDataset, unchanged


def check_options(loader: RoutedLoader[Any]) -> None:
    """Raises `Obstacle` if the loader's own settings rule out gathering."""
    if name := patched_method(loader):
        raise Obstacle(f"torch's {name} is patched or overridden", "leave it as it is")
    if isinstance(loader.dataset, theirs.IterableDataset):
        raise Obstacle("the dataset is iterable", "use a map-style dataset of arrays")
    if loader.batch_sampler is None and not may_give_batches(loader.sampler):
        raise Obstacle("batch_size is None", "pass a batch_size or a batch_sampler")
    if loader.batch_size is not None and is_batch_sampler(loader.sampler):
        raise Obstacle(
            "sampler= gives batches, which are batched again", "pass it as batch_sampler="
        )
    defaults = (
        (DEFAULT_CONVERT,) if loader.batch_sampler is None else (default_collate, DEFAULT_COLLATE)
    )
    if not any(loader.collate_fn is default for default in defaults):
        raise Obstacle(
            "collate_fn is not the default", "drop it, and do its work in batch_transform="
        )


def plan_of(loader: RoutedLoader[Any]) -> Plan:
    check_options(loader)
    return plan_for(
        loader.dataset, imitated(loader.batch_sampler is not None, loader.num_workers > 0)
    )


def need_for_workers(loader: RoutedLoader[Any], plan: Plan) -> str | None:
    """Why a whole-batch dataset gets real workers. Else the main process is faster than any."""
    if plan.is_memory_mapped:
        return "reading a memmap may wait for the disk"
    if loader.batch_sampler is None and not is_batch_sampler(loader.sampler):
        return "the sampler may give single indices"
    for name in ("worker_init_fn", "multiprocessing_context"):
        if getattr(loader, name) is not None:
            return f"{name} is set"
    return None


@dataclass(slots=True)
class Indexing:
    """Where a kind of loader gets its indices."""

    # Takes `compact`, which allows arrays, and `seeded`, which asks for a seed with each batch.
    make: Callable[..., Any]
    is_seeded: bool = False
    options: dict[str, Any] = field(default_factory=dict)


def plain_indexing(index_sampler: Iterable[Any]) -> Indexing:
    return Indexing(lambda compact, seeded: LoaderIndices(index_sampler, compact=compact))


def route_for(
    loader: RoutedLoader[Any],
    indexing: Indexing,
    device: torch.device | None,
    warnings_given: set[str],
) -> Route:
    warn_of_mismatched_length(index_sampler_of(loader), loader.dataset)
    if loader.num_workers > 0:
        require_room(
            8 * int(loader.num_workers * (loader.prefetch_factor or 0)), "prefetched batches"
        )
    try:
        plan = plan_of(loader)
    except Obstacle:
        plan = None
    is_for_cuda = device is not None and device.type == "cuda"
    # torch shards and seeds a DataPipe that it can see, and fetches from an iterable itself.
    is_fetched_by_torch = isinstance(loader.dataset, theirs.IterableDataset | theirs.MapDataPipe)
    is_fetched_by_torch &= not indexing.is_seeded
    route = partial(Route, hear=partial(hear, warnings_given))

    if loader.num_workers > 0 and (plan is None or need_for_workers(loader, plan)):
        options: dict[str, Any] = {"collate_fn": Collator(loader.collate_fn)}
        if not is_fetched_by_torch:
            options = _worker_options(loader)
        channel = ResultChannel(Pinnable if is_for_cuda else None)
        context = ChannelContext(loader.multiprocessing_context, channel)
        options |= {
            "multiprocessing_context": context,
            "pin_memory": loader.pin_memory or is_for_cuda,
        }
        return route(
            indexing.make(compact=False, seeded=True), options | indexing.options, channel=channel
        )

    pins = (loader.pin_memory or is_for_cuda) and _memory.can_pin()
    collate = Collator(loader.collate_fn, _memory.pinned if pins else None)
    # The copy to the GPU pins what is left, and unlike torch it passes over what is already there.
    options = {"collate_fn": collate, "pin_memory": loader.pin_memory and not is_for_cuda}
    options |= indexing.options
    indices = indexing.make(compact=plan is not None, seeded=plan is None)
    if is_fetched_by_torch:
        return route(indices, options)
    per_sample = PerSampleFetcher(loader.dataset, collate, loader.batch_sampler is not None)
    if plan is None:
        return route(indices, options, per_sample)
    return route(
        indices, options, WholeBatchFetcher(plan, per_sample, arrays_are_ours=indices.is_compact)
    )


def _worker_options(loader: RoutedLoader[Any]) -> dict[str, Any]:
    try:
        check_options(loader)
        may_gather = True
    except Obstacle:
        may_gather = False
    is_batched = loader.batch_sampler is not None
    dataset = WorkerDataset(
        loader.dataset, loader.collate_fn, is_batched, may_gather, loader.worker_init_fn
    )
    return {"dataset": dataset, "collate_fn": unchanged, "worker_init_fn": dataset.start}
