"""From what a pass has cost to the one change that would shorten it most."""

import math
import os
from typing import NamedTuple

from croupier._graph.nodes import SourceLine
from croupier.dataloader._stats import FetchSetup, PassStats

# A shorter wait, as a share of the pass, is not worth a change. Nor is a smaller gain.
_TOLERABLE_WAIT, _LEAST_GAIN = 0.1, 1.1
# A sample is a straggler if it takes this share of the wait, and so many times the mean.
_STRAGGLERS_SHARE, _STRAGGLERS_FACTOR = 0.2, 10
# Below this, most of a sample's time goes to calling Python, which a fast path saves.
_CHEAP_SAMPLE_SECONDS = 50e-6
_MOST_ADVISED_WORKERS = 64
# What a worker process costs to start, and what a batch costs to send.
_START_SECONDS, _SEND_SECONDS = 0.05, 400e-6
_LOADERS_OWN_SECONDS = 1e-3
_NAMED_PLACES = 3


class _Change(NamedTuple):
    text: str
    # What the pass would take after it. None if there is no change to make.
    seconds: float | None = None
    # Whether that is a bound, which the user's own work may not reach.
    is_bound: bool = False


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def measured(stats: PassStats, setup: FetchSetup, lines: dict[SourceLine, float]) -> str:
    """`lines` are those of the dataset, with their seconds in any few samples."""
    waited, timed = stats.wait_seconds, sum(lines.values())
    places = {str(line): stats.fetch_seconds * each / timed for line, each in lines.items() if each}
    places = places or {"reading the samples": stats.fetch_seconds}
    places |= {name: each for name, each in _stages(stats).items() if name != "fetch"}
    places["the sampler"] = _sampling(stats, setup)
    total, largest = sum(places.values()), sorted(places.items(), key=lambda each: -each[1])
    shares = [f"{each / total:.0%} {name}" for name, each in largest if each > total / 20]
    return (
        f"the loop waited {_text(waited)} of {_text(_total(stats))} ({waited / _total(stats):.0%}) "
        f"for {stats.batches} batches"
    ) + (f"; loading is {'; '.join(shares[:_NAMED_PLACES])}" if shares else "")


def stages(stats: PassStats) -> str:
    costs = [f"{name} {_text(seconds)}" for name, seconds in _stages(stats).items() if seconds]
    first = f"first batch {_text(stats.first_wait_seconds)}"
    return f"{', '.join([first, *costs])}; fetching was {stats.fetch_cpu_share:.0%} CPU"


def _stages(stats: PassStats) -> dict[str, float]:
    return {
        "fetch": stats.fetch_seconds,
        "collate": stats.collate_seconds,
        "transport": stats.transport_seconds,
        "transfer": stats.transfer_seconds,
        "batch_transform": stats.transform_seconds,
    }


def advice(stats: PassStats, setup: FetchSetup, samples: int) -> str:
    """`samples` is the number that were read one at a time."""
    if stats.wait_seconds < _TOLERABLE_WAIT * _total(stats):
        return "nothing, since the model takes the time"
    if stats.whole_batches == stats.batches and stats.wait_seconds < _SEND_SECONDS * stats.batches:
        change = _for_cache(stats, setup) or _Change("nothing, since batches are fetched whole")
    else:
        change = (
            _for_straggler(stats, samples)
            or _for_cache(stats, setup)
            or _for_other_stages(stats, setup)
            or _for_too_many_workers(stats, setup)
            or _for_start_up(stats, setup)
            or _for_waiting_reads(stats, setup)
            or _for_computing_reads(stats, setup, samples)
        )
    if change.seconds is None:
        return change.text
    gain = _total(stats) / max(change.seconds, _total(stats) / 1000)
    nearly = "up to" if change.is_bound else "about"
    return f"{change.text}; a pass would be {nearly} {gain:.1f}x as fast"


def _total(stats: PassStats) -> float:
    return stats.wait_seconds + stats.work_seconds


def _making(stats: PassStats) -> float:
    return stats.fetch_seconds + stats.collate_seconds


def _sampling(stats: PassStats, setup: FetchSetup) -> float:
    """The wait that no stage explains, where it is too long to be the loader's own."""
    rest = stats.wait_seconds - sum(_stages(stats).values())
    is_known = _making(stats) and not (setup.processes or setup.threads)
    return rest if is_known and rest > _LOADERS_OWN_SECONDS * stats.batches else 0


def _without(stats: PassStats, seconds: float) -> float:
    """What the pass would take if its wait were so much shorter."""
    return stats.work_seconds + max(stats.wait_seconds - seconds, 0)


def _with_workers(stats: PassStats, count: int, *, are_processes: bool = True) -> float:
    computing = _making(stats) * stats.fetch_cpu_share + stats.work_seconds
    sending = _SEND_SECONDS * stats.batches * are_processes
    shared = max(stats.work_seconds, _making(stats) / count, (computing + sending) / cores())
    return shared + _START_SECONDS * count * are_processes


def _workers_to_keep_up(stats: PassStats) -> int:
    needed = _making(stats) / max(stats.work_seconds, _making(stats) / _MOST_ADVISED_WORKERS)
    return math.ceil(needed)


def _of_workers(setup: FetchSetup, name: str, change: str, reason: str, seconds: float) -> _Change:
    """The advice to write `change`, unless that would give other batches."""
    if setup.is_stream:
        effect = "the workers decide the order of a stream"
    elif setup.may_draw and not setup.is_resumable:
        effect = "the workers decide the random draws"
    else:
        return _Change(f"{name}: {change}, since {reason}", seconds)
    return _Change(
        f"nothing that keeps the batches: {name} would help, since {reason}, but {effect}"
    )


def _for_straggler(stats: PassStats, samples: int) -> _Change | None:
    slowest = stats.slowest_seconds
    others = (stats.fetch_seconds - sum(slowest)) / max(samples - len(slowest), 1)
    slow = [each for each in slowest if each > _STRAGGLERS_FACTOR * others > 0]
    # A few milliseconds can be a pause of the garbage collector, or a first import.
    if not slow or slow[0] < 0.01 or sum(slow) < _STRAGGLERS_SHARE * stats.wait_seconds:
        return None
    text = (
        f"look at the slow sample at index {stats.slowest_indices[0]!r}, which took "
        f"{_text(slow[0])} where most take {_text(others)}, unless a first read opens something"
    )
    return _Change(text, _without(stats, sum(slow)), is_bound=True)


def _for_cache(stats: PassStats, setup: FetchSetup) -> _Change | None:
    if setup.cache is None or not _making(stats):
        return None
    budget, speedup = setup.cache
    saved = stats.fetch_seconds * (1 - 1 / speedup) / (setup.processes or setup.threads or 1)
    seconds = _without(stats, min(saved, stats.wait_seconds * (1 - 1 / speedup)))
    text = f'a cache: cache="{budget}", which counts from the second pass'
    return _Change(text, seconds) if _total(stats) > _LEAST_GAIN**3 * seconds else None


def _for_other_stages(stats: PassStats, setup: FetchSetup) -> _Change | None:
    def cheaper(name: str, seconds: float) -> _Change:
        text = f"make {name} cheaper, since it takes most of the wait"
        return _Change(text, _without(stats, seconds), is_bound=True)

    half, sampling = stats.wait_seconds / 2, _sampling(stats, setup)
    if stats.transform_seconds > half:
        return cheaper("batch_transform", stats.transform_seconds)
    if stats.transfer_seconds > half:
        return _Change("nothing in the loader, since the copy to the device takes most of the wait")
    if _making(stats) == 0:
        return _Change("nothing that was measured, since torch's own iterator does the fetching")
    if setup.processes or setup.threads:
        return None
    if stats.collate_seconds > half:
        return cheaper("collate_fn", stats.collate_seconds)
    return cheaper("the sampler", sampling) if sampling > half else None


def _for_too_many_workers(stats: PassStats, setup: FetchSetup) -> _Change | None:
    workers = setup.processes or setup.threads
    busy = _making(stats) * stats.fetch_cpu_share / _total(stats)
    # Threads that queue for the GIL look as if they were waiting for storage.
    if setup.processes > cores() and (busy > cores() / 2 or stats.fetch_cpu_share > 0.5):
        reason, seconds = f"there are {cores()} cores to share", _total(stats) / _LEAST_GAIN
        return _of_workers(setup, "fewer workers", f"num_workers={cores()}", reason, seconds)
    if setup.threads > 1 and 0.7 < busy < 1.2 and cores() > 1:
        change, reason = 'worker_method="multiprocessing"', "the threads take turns at the GIL"
        seconds = _without(stats, stats.wait_seconds * (1 - 1 / min(cores(), workers)))
        return _of_workers(setup, "worker processes", change, reason, seconds)
    if workers and _making(stats) < stats.wait_seconds - stats.first_wait_seconds:
        reason, seconds = "a batch is sooner made than sent", stats.work_seconds + _making(stats)
        return _of_workers(setup, "fewer workers", "num_workers=0", reason, seconds)
    return None


def _for_start_up(stats: PassStats, setup: FetchSetup) -> _Change | None:
    later_wait = stats.wait_seconds - stats.first_wait_seconds
    if not setup.processes and later_wait < _TOLERABLE_WAIT * stats.work_seconds:
        return _Change("nothing, since the loop waits only for its first batch")
    start_up = stats.first_wait_seconds - _making(stats) / stats.batches
    if not setup.processes or start_up < stats.wait_seconds / 2:
        return None
    if setup.is_persistent:
        return _Change("nothing, since the wait was for the workers to start, and they persist")
    reason, seconds = "most of the wait is for the workers to start", _without(stats, start_up)
    return _of_workers(setup, "workers that stay", "persistent_workers=True", reason, seconds)


def _for_waiting_reads(stats: PassStats, setup: FetchSetup) -> _Change | None:
    if stats.fetch_cpu_share >= 0.5:
        return None
    workers, most = setup.processes or setup.threads, int(1 / max(stats.fetch_cpu_share, 0.03))
    count = max(min(_workers_to_keep_up(stats), most), 2 * workers, 2)
    reason = f"{1 - stats.fetch_cpu_share:.0%} of fetching is waiting"
    seconds = _with_workers(stats, count, are_processes=not setup.may_use_threads)
    if setup.may_use_threads and not setup.threads:
        change = f'worker_method="thread" with num_workers={count}, if __getitem__ is thread-safe'
        return _of_workers(setup, "threads", change, reason, seconds)
    return _of_workers(setup, "more workers", f"num_workers={count}", reason, seconds)


def _for_computing_reads(stats: PassStats, setup: FetchSetup, samples: int) -> _Change:
    workers = setup.processes or setup.threads
    is_cheap = _making(stats) < _CHEAP_SAMPLE_SECONDS * samples
    has_free_cores = (workers or setup.native_threads) < cores()
    if has_free_cores and not (is_cheap and setup.remedy):
        count = min(max(_workers_to_keep_up(stats), workers + 1), cores())
        if _total(stats) > _LEAST_GAIN * (seconds := _with_workers(stats, count)):
            reason = "fetching computes, and cores are free"
            return _of_workers(setup, "more workers", f"num_workers={count}", reason, seconds)
    if setup.remedy is not None:
        seconds = _without(stats, stats.fetch_seconds / (workers or 1))
        return _Change(f"a fast path: {setup.remedy}", seconds, is_bound=True)
    reason = "more workers would cost what they save" if has_free_cores else "no core is free"
    return _Change(f"nothing in the loader, since {reason}")


def _text(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:{'.3g' if seconds * scale < 999 else '.0f'}} {unit}"
