"""What fetching costs. Each worker sends its share along with its batches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import nlargest
from time import perf_counter, thread_time
from typing import Any, NamedTuple

from croupier._graph.nodes import SourceLine
from croupier._inputs.numbers import to_python_scalar

_MOST_SLOW_READS = 5
# Asking the system why a batch waits is worth its cost only after a wait of this length.
_LONG_WAIT_SECONDS = 1e-3


class SlowRead(NamedTuple):
    seconds: float
    key: Any


@dataclass(slots=True)
class Timing:
    """Sums of seconds, and a few counts."""

    fetch_and_collate: float = 0.0
    # The part of that in which the thread computed.
    cpu: float = 0.0
    # The part in which it waited for a core.
    queued: float = 0.0
    collate: float = 0.0
    transport: float = 0.0
    transfer: float = 0.0
    transform: float = 0.0
    # The part of `transfer` that was spent waiting for the model's work on the GPU.
    gpu_behind: float = 0.0
    per_sample_batches: int = 0
    # Those that were read one at a time, and those that `SkipNone` left out.
    samples: int = 0
    skipped: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    # Batches during which the global generators were watched, and those of them that drew.
    watched_batches: int = 0
    drawing_batches: int = 0
    # The slowest first, and at most one from each batch.
    slow_reads: list[SlowRead] = field(default_factory=list)
    # The lines that follow unknown code, and had operations deferred to their batch.
    batched_lines: list[SourceLine] = field(default_factory=list)
    # What the lines of `__getitem__` took, in the samples or batches that were timed by line.
    lines: dict[SourceLine, float] = field(default_factory=dict)
    _has_waited: bool = False
    _is_slow: bool = False

    @property
    def has_drawn(self) -> bool | None:
        """None if no batch was watched."""
        return self.drawing_batches > 0 if self.watched_batches else None

    def make(self, fetch: Callable[[Any], Any], task: Any) -> Any:
        queued = _seconds_queued() if self._has_waited and self._is_slow else None
        start, cpu_start = perf_counter(), thread_time()
        try:
            return fetch(task)
        finally:
            self.cpu += (cpu := thread_time() - cpu_start)
            self.fetch_and_collate += (seconds := perf_counter() - start)
            self._has_waited |= seconds - cpu > _LONG_WAIT_SECONDS
            self._is_slow = seconds > 2 * _LONG_WAIT_SECONDS
            if queued is not None and self._is_slow:
                self.queued += _seconds_queued() - queued

    def timed(self, stage: str, function: Callable[[Any], Any], value: Any) -> Any:
        """Adds the time of the call to the field that `stage` names."""
        start = perf_counter()
        try:
            return function(value)
        finally:
            setattr(self, stage, getattr(self, stage) + perf_counter() - start)

    def note_read(self, seconds: float, key: Any) -> None:
        reads = self.slow_reads
        if len(reads) < _MOST_SLOW_READS or seconds > reads[-1].seconds:
            read = SlowRead(seconds, to_python_scalar(key))
            self.slow_reads = nlargest(_MOST_SLOW_READS, [*reads, read], lambda each: each.seconds)

    def take(self) -> tuple[Any, ...]:
        """The fields, for `add`. They start again from zero."""
        sums = tuple(getattr(self, name) for name in _SUMS)
        taken = sums, list(map(tuple, self.slow_reads)), self.lines
        Timing.__init__(self, _has_waited=self._has_waited, _is_slow=self._is_slow)
        return taken

    def add(self, taken: tuple[Any, ...]) -> None:
        sums, reads, lines = taken
        for name, amount in zip(_SUMS, sums, strict=True):
            if amount:
                setattr(self, name, getattr(self, name) + amount)
        for read in reads:
            self.note_read(*read)
        self.add_lines(lines)

    def add_lines(self, lines: dict[SourceLine, float]) -> None:
        for line, seconds in lines.items():
            self.lines[line] = self.lines.get(line, 0) + seconds


_SUMS = sorted(
    Timing.__dataclass_fields__.keys() - {"slow_reads", "lines", "_has_waited", "_is_slow"}
)


def _seconds_queued() -> float:
    """How long this thread has waited for a core. Only Linux says."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return int(file.read(99).split()[1]) / 1e9
    except OSError:
        return 0.0
