"""What a pass has cost."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from croupier._cache.cache import Cache
from croupier._core import Stopwatch
from croupier._run.timing import Timing


@dataclass(frozen=True)
class PassStats:
    """What `DataLoader.stats()` returns. The stages' seconds are sums over all workers."""

    batches: int = 0
    whole_batches: int = 0
    skipped: int = 0
    wait_seconds: float = 0.0
    work_seconds: float = 0.0
    first_wait_seconds: float = 0.0
    fetch_seconds: float = 0.0
    collate_seconds: float = 0.0
    transport_seconds: float = 0.0
    transfer_seconds: float = 0.0
    transform_seconds: float = 0.0
    fetch_cpu_share: float = 0.0
    slowest_indices: tuple[Any, ...] = ()
    slowest_seconds: tuple[float, ...] = ()
    cache_hits: int = 0
    cache_misses: int = 0
    cache_bytes: int = 0


class FetchSetup(NamedTuple):
    """How a pass was fetched, as far as the advice depends on it."""

    processes: int = 0
    threads: int = 0
    is_persistent: bool = False
    may_use_threads: bool = False
    is_stream: bool = False
    # If so, each batch has its own seed, whichever worker makes it.
    is_resumable: bool = False
    # The rest is filled in only when advice is asked for.
    remedy: str | None = None
    # Whether fetching takes random numbers, or was not seen to take none.
    may_draw: bool = False
    # How many cores one batch can use, without workers.
    native_threads: int = 1
    # The budget of a cache that would keep all that it can, and how much faster it makes fetching.
    cache: tuple[str, float] | None = None


class Measurement:
    """One pass's clocks. The loader keeps the last, so it holds no data and no worker."""

    # The results that were errors, or skipped.
    undelivered = 0
    may_gather = False
    # Whether the fetch is a gather from memory, for which even reading a clock is too slow.
    is_fetch_untimed = False
    setup = FetchSetup()

    def __init__(self) -> None:
        self.stopwatch, self.timing = Stopwatch(), Timing()

    @property
    def batches(self) -> int:
        return self.stopwatch.results - self.undelivered

    @property
    def has_only_fallen_back(self) -> bool:
        """Whether batches were to be gathered whole, and all were made sample by sample."""
        return self.may_gather and self.timing.per_sample_batches >= self.batches > 0

    def stats(self, cache: Cache | None = None) -> PassStats:
        timing, batches = self.timing, self.batches
        waited, worked, first_wait = self.stopwatch.read()
        making, cpu = timing.fetch_and_collate, timing.cpu
        if self.is_fetch_untimed:
            making = cpu = waited - timing.transfer - timing.transform
        fetching = max(making - timing.collate, 0.0)
        return PassStats(
            batches=batches,
            whole_batches=max(batches - timing.per_sample_batches, 0) if self.may_gather else 0,
            skipped=timing.skipped,
            wait_seconds=waited - timing.gpu_behind,
            work_seconds=worked + timing.gpu_behind,
            first_wait_seconds=first_wait,
            fetch_seconds=fetching,
            collate_seconds=timing.collate,
            transport_seconds=timing.transport,
            transfer_seconds=timing.transfer - timing.gpu_behind,
            transform_seconds=timing.transform,
            fetch_cpu_share=min((cpu + timing.queued) / making, 1.0) if making > 0 else 0.0,
            slowest_indices=tuple(each.key for each in timing.slow_reads),
            slowest_seconds=tuple(each.seconds for each in timing.slow_reads),
            cache_hits=timing.cache_hits,
            cache_misses=timing.cache_misses,
            cache_bytes=cache.size() if cache else 0,
        )
