"""Measuring Croupier and its peers in turn."""

import gc
import importlib.util
import math
import multiprocessing
import re
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from results import Against, Result

CAN_MEASURE_MEMORY = Path("/proc/self/clear_refs").exists()

MOST_ROUNDS = 15
# A function gets no more rounds once it has run this long, but three, or two if it is very slow.
SECONDS_EACH = 2
SECONDS_FOR_THREE = 6
# Shorter work is repeated within a round.
SHORTEST_ROUND = 0.02


_clock = time.perf_counter


@contextmanager
def on_one_core() -> Iterator[None]:
    """Gives torch and Croupier one thread, and counts CPU time, for a peer that uses more."""
    global _clock
    threads, _clock = torch.get_num_threads(), time.process_time
    torch.set_num_threads(1)
    try:
        yield
    finally:
        _clock = time.perf_counter
        torch.set_num_threads(threads)


@dataclass(frozen=True)
class Peer:
    name: str
    work: Callable[[], object]
    # How many times as fast Croupier should be. A floor that is there to be seen has none.
    target: float | None = 1


@cache
def is_installed(package: str) -> bool:
    is_found = importlib.util.find_spec(package) is not None
    if not is_found:
        print(f"{package} is not installed, so its figures are left out", file=sys.stderr)
    return is_found


def exhaust(items: Iterable[Any]) -> None:
    deque(items, maxlen=0)


def count_text(count: int) -> str:
    return f"{count // 10**6}M" if count % 10**6 == 0 else f"{count:,}"


def compare(work: str, items: int, ours: Callable[[], object], *peers: Peer) -> list[Result]:
    """Medians of interleaved rounds, so that a slow spell of the machine falls on every side."""
    timers = [_Timer(function) for function in (ours, *(peer.work for peer in peers))]
    for _ in range(MOST_ROUNDS):
        for timer in timers:
            timer.run_if_due()
    our_time, *times = (statistics.median_low(timer.rounds) / items for timer in timers)
    against = [Against(peer.name, t, peer.target) for peer, t in zip(peers, times, strict=True)]
    return [Result(work, "s", our_time, against)]


class _Timer:
    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function
        self._repeats = 1
        self.rounds: list[float] = []
        while (seconds := self._round()) * self._repeats < SHORTEST_ROUND:
            self._repeats = math.ceil(2 * SHORTEST_ROUND / seconds)
        # The first run only warms up, unless it is too slow for that to matter.
        if seconds > SECONDS_EACH / 2:
            self.rounds.append(seconds)

    def run_if_due(self) -> None:
        allowed = SECONDS_FOR_THREE if len(self.rounds) < 3 else SECONDS_EACH
        if len(self.rounds) < 2 or sum(self.rounds) * self._repeats < allowed:
            self.rounds.append(self._round())

    def _round(self) -> float:
        gc.collect()
        start = _clock()
        for _ in range(self._repeats):
            result = self._function()
        seconds = _clock() - start
        del result  # Freeing a large result is no part of the work.
        return seconds / self._repeats


def seconds_in_new_process(prepare: Callable[[], Callable[[], object]], runs: int = 3) -> float:
    """The median time of the first call of what `prepare` returns. `prepare` must pickle."""
    context = multiprocessing.get_context("spawn")
    with context.Pool(1, maxtasksperchild=1) as pool:
        return statistics.median_low(pool.apply(_first_call, (prepare,)) for _ in range(runs))


def _first_call(prepare: Callable[[], Callable[[], object]]) -> float:
    work, start = prepare(), time.perf_counter()
    kept = work()
    seconds = time.perf_counter() - start
    del kept
    return seconds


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
