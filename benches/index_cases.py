"""Making and looking up indices."""

from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import croupier
import numpy as np
import torch
import torch.utils.data as torch_data
from harness import (
    CAN_MEASURE_MEMORY,
    Peer,
    compare,
    count_text,
    exhaust,
    peak_bytes,
)
from results import Against, Result

N = 10_000_000


def against_torch(work: str, items: int, make: Callable[[ModuleType], Any]) -> list[Result]:
    """A pass of the sampler that `make` builds from a library."""
    ours, theirs = (partial(exhaust, make(data)) for data in (croupier, torch_data))
    return compare(work, items, ours, Peer("torch", theirs))


def shuffles() -> Iterator[Result]:
    peers = (
        Peer("torch", partial(torch.randperm, N)),
        Peer("NumPy", partial(np.random.default_rng(0).permutation, N)),
    )
    yield from compare("`randperm`, 10M", N, partial(croupier.randperm, N), *peers)
    for n in (1000, N):
        yield from against_torch(
            f"`BatchSampler(RandomSampler)`, {count_text(n)}",
            n,
            lambda data, n=n: data.BatchSampler(data.RandomSampler(range(n)), 256, False),
        )
    keys = list(range(N))
    yield from against_torch(
        "`SubsetRandomSampler`, 10M", N, lambda data: data.SubsetRandomSampler(keys)
    )
    yield from against_torch(
        "`DistributedSampler`, 10M, one rank of 8",
        N,
        lambda data: data.DistributedSampler(keys, 8, 3),
    )


def _shuffle_pass(is_ours: bool) -> None:
    exhaust((croupier if is_ours else torch_data).RandomSampler(range(10 * N)))


def peak_memory() -> list[Result]:
    if not CAN_MEASURE_MEMORY:
        return []
    ours, theirs = (peak_bytes(partial(_shuffle_pass, flag)) / (10 * N) for flag in (True, False))
    work = "`RandomSampler`, 100M, peak memory of a pass"
    return [Result(work, "B", ours, [Against("torch", theirs)])]


CASES = [shuffles, peak_memory]
