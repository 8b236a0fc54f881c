"""From what a pass has cost to the one change that would shorten the wait most."""

import math
import os

from croupier.dataloader._stats import FetchSetup, PassStats

# A shorter wait, as a share of the pass, is not worth a change.
_TOLERABLE_WAIT = 0.1
# A sample is a straggler if it takes this share of the wait, and so many times the mean.
_STRAGGLERS_SHARE, _STRAGGLERS_FACTOR = 0.2, 10
# Below this, most of a sample's time goes to calling Python, which a fast path saves.
_CHEAP_SAMPLE_SECONDS = 50e-6
_MOST_ADVISED_WORKERS = 64


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def measured(stats: PassStats) -> str:
    waited, total = stats.wait_seconds, stats.wait_seconds + stats.work_seconds
    stages = {
        "fetch": stats.fetch_seconds,
        "collate": stats.collate_seconds,
        "transport": stats.transport_seconds,
        "transfer": stats.transfer_seconds,
        "batch_transform": stats.transform_seconds,
    }
    costs = ", ".join(f"{name} {_text(seconds)}" for name, seconds in stages.items() if seconds)
    return (
        f"the loop waited {_text(waited)} of {_text(total)} ({waited / total:.0%}) for "
        f"{stats.batches} batches, and {_text(stats.first_wait_seconds)} for the first"
    ) + (f"; {costs}; fetching was {stats.fetch_cpu_share:.0%} CPU" if costs else "")


def advice(stats: PassStats, setup: FetchSetup, samples: int) -> str:
    """`samples` is the number that were read one at a time."""
    if stats.wait_seconds < _TOLERABLE_WAIT * (stats.wait_seconds + stats.work_seconds):
        return "nothing, since the model takes the time"
    return (
        _for_straggler(stats, samples)
        or _for_other_stages(stats, setup)
        or _for_too_many_workers(stats, setup)
        or _for_start_up(stats, setup)
        or _for_waiting_reads(stats, setup)
        or _for_computing_reads(stats, setup, samples)
    )


def _making(stats: PassStats) -> float:
    return stats.fetch_seconds + stats.collate_seconds


def _busy_cores(stats: PassStats) -> float:
    """How many the fetching kept busy, on average."""
    return _making(stats) * stats.fetch_cpu_share / (stats.wait_seconds + stats.work_seconds)


def _workers_to_keep_up(stats: PassStats) -> int:
    needed = _making(stats) / max(stats.work_seconds, _making(stats) / _MOST_ADVISED_WORKERS)
    return math.ceil(needed)


def _for_workers(change: str, setup: FetchSetup, description: str, reason: str) -> str:
    """The advice to write `change`, unless that would give other batches."""
    if setup.is_stream:
        effect = "the workers decide the order of a stream"
    elif setup.may_draw and not setup.is_resumable:
        effect = "the workers decide the random draws"
    else:
        return f"{description}: {change}, since {reason}"
    return f"nothing that keeps the batches: {description} would help, since {reason}, but {effect}"


def _for_straggler(stats: PassStats, samples: int) -> str | None:
    others = (stats.fetch_seconds - sum(stats.slowest_seconds)) / max(
        samples - len(stats.slowest_seconds), 1
    )
    slow = [each for each in stats.slowest_seconds if each > _STRAGGLERS_FACTOR * others > 0]
    # A few milliseconds can be a pause of the garbage collector, or a first import.
    if not slow or slow[0] < 0.01 or sum(slow) < _STRAGGLERS_SHARE * stats.wait_seconds:
        return None
    return (
        f"look at the slow sample at index {stats.slowest_indices[0]!r}, which took "
        f"{_text(slow[0])} where most take {_text(others)}, unless a first read opens something"
    )


def _for_other_stages(stats: PassStats, setup: FetchSetup) -> str | None:
    half = stats.wait_seconds / 2
    if stats.transform_seconds > half:
        return "make batch_transform cheaper, since it takes most of the wait"
    if stats.transfer_seconds > half:
        return "nothing in the loader, since the copy to the device takes most of the wait"
    if _making(stats) == 0:
        return "nothing that was measured, since torch's own iterator does the fetching"
    if setup.processes or setup.threads:
        return None
    if stats.collate_seconds > half:
        return "make collate_fn cheaper, since it takes most of the wait"
    if _making(stats) < half and stats.wait_seconds - _making(stats) > 1e-3 * stats.batches:
        return "make the sampler cheaper, since most of the wait is not spent in the dataset"
    return None


def _for_too_many_workers(stats: PassStats, setup: FetchSetup) -> str | None:
    workers, busy = setup.processes or setup.threads, _busy_cores(stats)
    # Workers that queue for a core, or for the GIL, look as if they were waiting for storage.
    is_crowded = setup.processes > cores() and (busy > cores() / 2 or stats.fetch_cpu_share > 0.5)
    if is_crowded:
        reason = f"there are {cores()} cores to share"
        return _for_workers(f"num_workers={cores()}", setup, "fewer workers", reason)
    if setup.threads > 1 and 0.7 < busy < 1.2 and cores() > 1:
        reason = "the threads compute, and take turns at the GIL"
        return _for_workers('worker_method="multiprocessing"', setup, "worker processes", reason)
    if workers and _making(stats) < stats.wait_seconds - stats.first_wait_seconds:
        reason = "a batch is sooner made than sent"
        return _for_workers("num_workers=0", setup, "fewer workers", reason)
    return None


def _for_start_up(stats: PassStats, setup: FetchSetup) -> str | None:
    later_wait = stats.wait_seconds - stats.first_wait_seconds
    if not setup.processes and later_wait < _TOLERABLE_WAIT * stats.work_seconds:
        return "nothing, since the loop waits only for its first batch"
    start_up = stats.first_wait_seconds - _making(stats) / stats.batches
    if not setup.processes or start_up < stats.wait_seconds / 2:
        return None
    if setup.is_persistent:
        return "nothing, since the wait was for the workers to start, and they persist"
    reason = "most of the wait is for the workers to start"
    return _for_workers("persistent_workers=True", setup, "workers that stay", reason)


def _for_waiting_reads(stats: PassStats, setup: FetchSetup) -> str | None:
    if stats.fetch_cpu_share >= 0.5:
        return None
    workers = setup.processes or setup.threads
    count = max(
        min(_workers_to_keep_up(stats), int(1 / max(stats.fetch_cpu_share, 0.03))), 2 * workers, 2
    )
    reason = f"{1 - stats.fetch_cpu_share:.0%} of fetching is waiting"
    if setup.may_use_threads and not setup.threads:
        change = f'worker_method="thread" with num_workers={count}, if __getitem__ is thread-safe'
        return _for_workers(change, setup, "threads", reason)
    return _for_workers(f"num_workers={count}", setup, "more workers", reason)


def _for_computing_reads(stats: PassStats, setup: FetchSetup, samples: int) -> str:
    workers = setup.processes or setup.threads
    if stats.whole_batches == stats.batches and _making(stats) < 1e-3 * stats.batches:
        return "nothing, since batches are fetched whole"
    is_cheap = _making(stats) < _CHEAP_SAMPLE_SECONDS * samples
    if workers < cores() and not (is_cheap and setup.remedy) and samples + workers > 0:
        count = min(max(_workers_to_keep_up(stats), workers + 1), cores())
        reason = "fetching computes, and cores are free"
        return _for_workers(f"num_workers={count}", setup, "more workers", reason)
    if setup.remedy is not None:
        return f"a fast path: {setup.remedy}"
    return (
        f"nothing in the loader, since fetching is as spread over the {cores()} cores as it can be"
    )


def _text(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return (
        f"{seconds * scale:.3g} {unit}"
        if seconds * scale < 999
        else f"{seconds * scale:.0f} {unit}"
    )
