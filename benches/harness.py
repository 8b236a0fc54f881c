"""Timing Croupier and its peers in turn, and reporting the ratios."""

import gc
import multiprocessing
import re
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROUNDS = 15

CAN_MEASURE_MEMORY = Path("/proc/self/clear_refs").exists()

# A function that takes longer is timed in fewer rounds.
SECONDS_EACH = 6


@dataclass(frozen=True)
class Peer:
    name: str
    work: Callable[[], object]
    target: float


@dataclass(frozen=True)
class Result:
    work: str
    against: str
    ours: str
    theirs: str
    figure: str
    target: str
    is_met: bool


def exhaust(items: Iterable[Any]) -> None:
    deque(items, maxlen=0)


def compare(work: str, items: int, ours: Callable[[], object], *peers: Peer) -> list[Result]:
    """Medians of interleaved rounds, so that a slow spell of the machine falls on every side."""
    timings: dict[Callable[[], object], list[float]] = {ours: []} | {
        peer.work: [] for peer in peers
    }
    for _ in range(ROUNDS):
        for function, seconds in timings.items():
            if sum(seconds) < SECONDS_EACH or len(seconds) < 3:
                seconds.append(_time(function))
    median = {function: statistics.median(seconds) / items for function, seconds in timings.items()}
    return [
        Result(
            work,
            peer.name,
            _duration(median[ours]),
            _duration(median[peer.work]),
            f"{median[peer.work] / median[ours]:.2f}x",
            f"{peer.target:g}x",
            median[peer.work] / median[ours] >= peer.target,
        )
        for peer in peers
    ]


def peak_bytes(work: Callable[[], object], warm_up: Callable[[], object] = int) -> int:
    """How far `work` raises the resident memory of a new process. Both functions must pickle."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_peak_bytes, (work, warm_up))


def _peak_bytes(work: Callable[[], object], warm_up: Callable[[], object]) -> int:
    def status(field: str) -> int:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    warm_up()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = status("VmRSS")
    work()
    return (status("VmHWM") - before) * 1024


def _time(function: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    result = function()
    seconds = time.perf_counter() - start
    del result  # Freeing what was returned is no part of the work.
    return seconds


def _duration(seconds: float) -> str:
    for unit, scale in (("ms", 1e3), ("µs", 1e6)):
        if seconds * scale >= 10:
            return f"{seconds * scale:,.0f} {unit}"
    return f"{seconds * 1e9:,.1f} ns"
