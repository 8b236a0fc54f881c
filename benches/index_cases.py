"""Making and looking up indices."""

import signal
import time
from collections.abc import Callable
from functools import partial
from types import ModuleType

import croupier
import numpy as np
import torch
import torch.utils.data as torch_data
from harness import CAN_MEASURE_MEMORY, Peer, Result, compare, exhaust, peak_bytes

N = 10_000_000


def against_torch(
    work: str, items: int, target: float, run: Callable[[ModuleType], object]
) -> list[Result]:
    return compare(
        work, items, lambda: run(croupier), Peer("torch", lambda: run(torch_data), target)
    )


def randperm() -> list[Result]:
    theirs = Peer("torch", lambda: torch.randperm(N), 2.5)
    return compare("`randperm`, 10M", N, lambda: croupier.randperm(N), theirs)


def batch_sampler() -> list[Result]:
    def run(data: ModuleType) -> None:
        exhaust(data.BatchSampler(data.RandomSampler(range(N)), 1024, False))

    return against_torch("`BatchSampler(RandomSampler)`, 10M, size 1,024", N, 7, run)


def first_index() -> list[Result]:
    def run(data: ModuleType) -> object:
        indices = iter(data.RandomSampler(range(10 * N)))
        return next(indices), indices

    return against_torch("`RandomSampler`, 100M, time to the first index", 1, 100, run)


def _shuffle_pass(is_ours: bool) -> None:
    exhaust((croupier if is_ours else torch_data).RandomSampler(range(10 * N)))


def peak_memory() -> list[Result]:
    if not CAN_MEASURE_MEMORY:
        return []
    ours, theirs = (peak_bytes(partial(_shuffle_pass, flag)) / (10 * N) for flag in (True, False))
    work, size = "`RandomSampler`, 100M, peak memory of a pass", f"{ours:.2f} B"
    return [Result(work, "torch", size, f"{theirs:.1f} B", size, "4.5 B", ours <= 4.5)]


def _seconds_to_stop(work: Callable[[], object], delay: float) -> float:
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    start = time.perf_counter()
    signal.setitimer(signal.ITIMER_REAL, delay)
    try:
        while True:
            work()
    except KeyboardInterrupt:
        return time.perf_counter() - start - delay
    finally:
        signal.signal(signal.SIGALRM, previous)


def ctrl_c() -> list[Result]:
    if not hasattr(signal, "setitimer"):
        return []
    ours, theirs = (
        max(_seconds_to_stop(partial(shuffle, 10 * N), delay) for delay in (0.01, 0.1, 0.4))
        for shuffle in (croupier.randperm, torch.randperm)
    )
    work, wait = "Ctrl-C during `randperm`, 100M, worst of 3", f"{ours * 1e3:.0f} ms"
    return [Result(work, "torch", wait, f"{theirs * 1e3:,.0f} ms", wait, "200 ms", ours <= 0.2)]


def weighted() -> list[Result]:
    weights = torch.rand(N, dtype=torch.double)
    return [
        *against_torch(
            "`WeightedRandomSampler`, 10M of 10M, with replacement",
            N,
            12,
            lambda data: exhaust(data.WeightedRandomSampler(weights, N)),
        ),
        *against_torch(
            "`WeightedRandomSampler`, 10M of 10M, without",
            N,
            3,
            lambda data: exhaust(data.WeightedRandomSampler(weights, N, replacement=False)),
        ),
    ]


def distributed() -> list[Result]:
    def run(data: ModuleType) -> None:
        exhaust(data.DistributedSampler(range(N), num_replicas=8, rank=3))

    return against_torch("`DistributedSampler`, 10M, one rank of 8", N, 7, run)


def concat() -> list[Result]:
    children = [range(size) for size in torch.randint(500, 1500, (1000,)).tolist()]
    ours, theirs = croupier.ConcatDataset(children), torch_data.ConcatDataset(children)
    indices = torch.randint(len(ours), (1_000_000,)).numpy()
    ends, listed = np.array(ours.cumulative_sizes), indices.tolist()

    def read_each(dataset: torch_data.Dataset[int]) -> None:
        for index in listed:
            dataset[index]

    return [
        *compare(
            "`ConcatDataset.locate`, 1,000 children, 1M indices",
            len(indices),
            lambda: ours.locate(indices),
            Peer("`np.searchsorted`", lambda: np.searchsorted(ends, indices, side="right"), 3),
        ),
        *compare(
            "`ConcatDataset`, 1,000 children, one `ds[i]`",
            len(indices),
            lambda: read_each(ours),
            Peer("torch", lambda: read_each(theirs), 1),
        ),
    ]


CASES = [randperm, batch_sampler, first_index, peak_memory, ctrl_c, weighted, distributed, concat]
