"""Putting a plan, and what its last pass has cost, into words."""

import math
import os
from itertools import chain

import torch
from tqdm import tqdm

from croupier._core import require_room
from croupier._graph.errors import Remedy
from croupier._graph.lower.builder import BatchLayout
from croupier._graph.nodes import Mode
from croupier._index.held_generators import held_generators
from croupier._index.source import Item
from croupier._inspect.datasets import datasets_within
from croupier._run.fetch.choice import FetchPlan
from croupier._run.streams.hugging_face import why_state_is_partial
from croupier._run.trial import Saving, saving_of_cache
from croupier._torch.private import MISSING, lack_of
from croupier.dataloader._diagnosis import advice, measured, stages
from croupier.dataloader._plan import PassPlan
from croupier.dataloader._stats import Measurement

# The few samples of a trial may be smaller than most.
_CACHE_MARGIN = 1.5
_NO_REMEDY = "none is known that keeps the batches as they are"


def explained(plan: PassPlan, last: Measurement | None) -> str:
    fetch = _final_fetch(plan)
    saving = None if plan.cache else _saving_of_cache(plan, fetch)
    text = _describe(plan, fetch, last, saving)
    # One batch is a peek, and shows only how long a pass takes to start.
    if last is None or (stats := last.stats()).batches <= 1:
        return text
    # Workers draw a live sampler's batches ahead of the updates that they should follow.
    is_live, compiled = any(each.is_live for each in plan.source.within()), plan.compiled
    setup = last.setup._replace(
        remedy=_remedy(plan, fetch, last),
        may_draw=is_live or _draws(plan, last) is not False,
        native_threads=torch.get_num_threads() if compiled and compiled.is_slow_to_read else 1,
        cache=saving and _budget_for(saving),
    )
    lines = last.timing.lines.copy()
    for profile in compiled.profiles if compiled and not lines else ():
        lines |= profile.seconds_by_line()
    places, change = measured(stats, setup, lines), advice(stats, setup, last.timing.samples)
    return f"measured: {places}\n{text}\nstages: {stages(stats)}\nadvice: {change}"


def _budget_for(saving: Saving) -> tuple[str, float] | None:
    """None if it would not fit in memory."""
    megabytes = math.ceil(_CACHE_MARGIN * saving.bytes / 10**6)
    try:
        require_room(megabytes * 10**6, "the cache")
    except MemoryError:
        return None
    return f"{megabytes}MB" if megabytes < 10**4 else f"{megabytes // 1000}GB", saving.speedup


def _final_fetch(plan: PassPlan) -> FetchPlan:
    """How a full batch is made, once all parts have been planned."""
    fetch, batching = plan.fetch, plan.source.unbatched()[1]
    if fetch.compiled is None and fetch.refusal is None:
        fetch = FetchPlan.of(
            plan.dataset, plan.collate_fn, fetch.layout, caches=bool(plan.cache), is_urgent=False
        )
    if fetch.compiled and batching and batching.size < fetch.compiled.fewest_samples:
        return FetchPlan.refused("batches this small are sooner made sample by sample")
    return fetch


def _draws(plan: PassPlan, last: Measurement | None) -> bool | None:
    """Whether fetching may take random numbers. None if nothing has shown that yet."""
    if plan.compiled is not None:
        return plan.compiled.may_draw
    if held_generators([*datasets_within(plan.dataset), plan.collate_fn]):
        return True
    return None if last is None else last.timing.has_drawn


def _remedy(plan: PassPlan, fetch: FetchPlan, last: Measurement | None) -> str | None:
    remedy = None if fetch.refusal is None else fetch.refusal.remedy
    if remedy is Remedy.MATERIALIZE:
        changes = any(hasattr(type(each), "set_epoch") for each in datasets_within(plan.dataset))
        if changes or _draws(plan, last):
            return None
    return None if remedy is None else remedy.value


def _describe(
    plan: PassPlan, fetch: FetchPlan, last: Measurement | None, saving: Saving | None
) -> str:
    """`last` is the pass before, which shows what no plan can."""
    lines = [f"indices: {_describe_indices(plan)}"]
    compiled, reason = fetch.compiled, "" if fetch.refusal is None else fetch.refusal.reason
    if compiled is not None and last is not None and last.has_only_fallen_back:
        compiled, reason = None, "no batch of the last pass had the types or sizes planned for"
    if compiled is None:
        lines += [
            "fetch: per-sample",
            f"because: {reason}",
            f"change: {_remedy(plan, fetch, last) or _NO_REMEDY}",
        ]
        for line in [] if last is None else sorted(set(last.timing.batched_lines)):
            lines += [f"  {line}: its operations on tensors run {Mode.BATCH.value}"]
    else:
        lines += [f"fetch: whole-batch, one gather of {compiled.structure}"]
        if "[n" in lines[-1] and compiled.context.layout is not BatchLayout.COLUMNAR:
            lines += ["note: the default collate refuses rows of unequal length n"]
        texts = (each.describe(with_shares=last is not None) for each in compiled.profiles)
        lines += [f"  {text}" for text in dict.fromkeys(chain.from_iterable(texts))]
        if compiled.collate is not None:
            lines += ["  collate_fn: joins whole fields, and the rest of its code runs as it is"]
        if plan.compiled is None:
            lines += ["note: the first batches are per-sample, so as not to wait for the plan"]
        if plan.source.item is Item.UNKNOWN:
            is_cut_here = plan.source.unbatched()[1] is not None
            items = "integers" if is_cut_here else "a list or an array of indices"
            lines += [f"note: that holds where the sampler gives {items}"]
    if plan.is_resumable and plan.is_iterable and (why := why_state_is_partial(plan.dataset)):
        lines += [f"note: a resume replays this stream, since {why}"]
    unnamed = (need for need, name in MISSING.items() if name not in reason)
    lines += [f"note: {lack_of(need)}, so {need.value}" for need in unnamed]
    if cache := _describe_cache(plan, last, saving):
        lines += [f"cache: {cache}"]
    if plan.workers.asked:
        lines += [f"workers: {_describe_workers(plan)}"]
    if (device := plan.device) is not None:
        ahead = "one batch ahead, " if plan.may_look_ahead() else ""
        how = f"{ahead}from pinned memory" if plan.is_for_cuda else "a plain transfer"
        if plan.has_small_cuda_batches():
            how = "from pinned memory, without waiting"
        lines += [f"device: {device}, {how}"]
    return "\n".join(lines)


def _describe_cache(plan: PassPlan, last: Measurement | None, saving: Saving | None) -> str | None:
    if (cache := plan.cache) is not None:
        hits, misses = (last.timing.cache_hits, last.timing.cache_misses) if last else (0, 0)
        text = f"{_size_text(cache.size())} of {_size_text(cache.budget)}"
        if hits + misses:
            text += f"; the last pass found {hits / (hits + misses):.0%} of its work there"
        return text
    if saving is None or saving.speedup < 1.1:
        return None
    size, speedup = _size_text(saving.bytes), f"{saving.speedup:.1f}x"
    return f"none; one of about {size} would fetch {speedup} as fast from the second pass"


def _saving_of_cache(plan: PassPlan, fetch: FetchPlan) -> Saving | None:
    if (compiled := fetch.compiled) is None or os.name != "posix":
        return None
    if not (compiled.is_slow_to_read or compiled.need_for_workers):
        return None
    kept = FetchPlan.of(plan.dataset, plan.collate_fn, fetch.layout, caches=True).compiled
    return None if kept is None else saving_of_cache(plan.dataset, compiled, kept)


def _size_text(size: int) -> str:
    return str(tqdm.format_sizeof(size, "B"))


def _describe_indices(plan: PassPlan) -> str:
    if plan.is_iterable:
        return "none, since the dataset is iterable"
    items, batching = plan.source.unbatched()
    origin = "a Rust stream" if items.is_native else "its own Python code"
    sizes = "" if batching is None else f", in batches of {batching.size}"
    reason = items.unknown_setting and f", since {items.unknown_setting}"
    return f"{type(items.sampler).__name__}, from {origin}{sizes}{reason}"


def _describe_workers(plan: PassPlan) -> str:
    if not plan.starts_workers:
        return "none are started, since the main process gathers sooner than they could send"
    need, kind = plan.workers.need, "threads" if plan.workers.threads else "processes"
    return f"{plan.workers.asked} worker {kind}{'' if need is None else f', because {need}'}"
