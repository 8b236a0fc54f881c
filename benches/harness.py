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
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from results import Against, Result

CAN_MEASURE_MEMORY = Path("/proc/self/clear_refs").exists()

FEWEST_ROUNDS, MOST_ROUNDS = 3, 15
# A function gets no more than the fewest rounds once it has run this long.
SECONDS_EACH = 1.5
# Shorter work is repeated within a round.
SHORTEST_ROUND = 0.02
# The middle half of a function's rounds has to lie within this factor, in one of so many attempts.
WIDEST_SPREAD, ATTEMPTS = 1.25, 4


@dataclass(frozen=True)
class Peer:
    name: str
    work: Callable[[], object]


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


def compare(
    work: str, items: int, ours: Callable[[], object], *peers: Peer, in_wall_time: bool = False
) -> list[Result]:
    """Medians of interleaved rounds, so that a slow spell of the machine falls on every side.

    CPU time also counts the threads that a peer starts. There is no result if rounds disagree.
    """
    clock = time.perf_counter if in_wall_time else time.process_time
    timers = [_Timer(function, clock) for function in (ours, *(peer.work for peer in peers))]
    for _ in range(ATTEMPTS):
        for timer in timers:
            timer.rounds.clear()
        for _ in range(MOST_ROUNDS):
            for timer in timers:
                timer.run_if_due()
        if all(timer.is_steady() for timer in timers):
            our_time, *times = (statistics.median_low(timer.rounds) / items for timer in timers)
            against = [Against(peer.name, each) for peer, each in zip(peers, times, strict=True)]
            return [Result(work, "s", our_time, against)]
    print(f"The rounds of {work!r} disagree, so it is left out", file=sys.stderr)
    return []


class _Timer:
    def __init__(self, function: Callable[[], object], clock: Callable[[], float]) -> None:
        self._function, self._clock, self._repeats = function, clock, 1
        self.rounds: list[float] = []
        # A slow first call must not decide how often short work is repeated.
        if self._round() < SECONDS_EACH / FEWEST_ROUNDS:
            while (seconds := self._round()) * self._repeats < SHORTEST_ROUND:
                self._repeats = math.ceil(2 * SHORTEST_ROUND / seconds)

    def run_if_due(self) -> None:
        if len(self.rounds) < FEWEST_ROUNDS or sum(self.rounds) * self._repeats < SECONDS_EACH:
            self.rounds.append(self._round())

    def is_steady(self) -> bool:
        low, _, high = statistics.quantiles(self.rounds, method="inclusive")
        return high <= WIDEST_SPREAD * low

    def _round(self) -> float:
        gc.collect()
        start = self._clock()
        for _ in range(self._repeats):
            result = self._function()
        seconds = self._clock() - start
        del result  # Freeing a large result is no part of the work.
        return seconds / self._repeats


def seconds_in_new_process(prepare: Callable[[], Callable[[], object]], runs: int = 3) -> float:
    """The median time of the first call of what `prepare` returns. `prepare` must pickle."""
    context = multiprocessing.get_context("spawn")
    with context.Pool(1, maxtasksperchild=1) as pool:
        return statistics.median_low(pool.apply(_first_call, (prepare,)) for _ in range(runs))


def _first_call(prepare: Callable[[], Callable[[], object]]) -> float:
    torch.set_num_threads(1)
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
