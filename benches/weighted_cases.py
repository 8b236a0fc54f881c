"""Weighted sampling, against torch, NumPy and the other alias tables."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import croupier
import numpy as np
import torch
import torch.utils.data as torch_data
from croupier._core import Pass, Stream
from harness import Peer, compare, count_text, exhaust, is_installed
from index_cases import N, against_torch
from results import Result

# Builds a table from weights, and returns the function that draws an array from it.
Builder = Callable[[Any], Callable[[int], Any]]


def _ours(weights: Any) -> Callable[[int], Any]:
    """The peers give arrays, and so does the stream that the loader reads."""
    return Pass(iter([Stream.weighted(torch.from_numpy(weights), 2**62, True, 0)])).next_array


def _vose(weights: Any) -> Callable[[int], Any]:
    import vose

    return vose.Sampler(weights).sample


def _scipy(weights: Any) -> Callable[[int], Any]:
    from scipy.stats.sampling import DiscreteAliasUrn

    with warnings.catch_warnings(action="ignore"):  # Of rounding, in a table this large.
        return DiscreteAliasUrn(weights, random_state=np.random.default_rng(0)).rvs


def _builders() -> dict[str, Builder]:
    known = {"vose": _vose, "SciPy": _scipy}
    return {name: build for name, build in known.items() if is_installed(name.lower())}


def alias() -> Iterator[Result]:
    weights, builders = np.random.default_rng(0).random(N), _builders()
    peers = [Peer(name, partial(build, weights), 2.5) for name, build in builders.items()]
    yield from compare("Building an alias table, 10M", N, partial(_ours, weights), *peers)
    peers = [Peer(name, partial(build(weights), N), 6) for name, build in builders.items()]
    yield from compare(
        "10M draws from it, as the array that the loader reads",
        N,
        partial(_ours(weights), N),
        *peers,
    )


def _with_replacement(n: int, target: float) -> list[Result]:
    generator = np.random.default_rng(0)
    weights = generator.random(n)
    builders = _builders()
    builders["NumPy"] = lambda weights: partial(generator.choice, n, p=weights / weights.sum())
    peers = [
        Peer(name, lambda build=build: exhaust(memoryview(build(weights)(n))))
        for name, build in builders.items()
    ]
    ours, theirs = (data.WeightedRandomSampler(weights, n) for data in (croupier, torch_data))
    peers.insert(0, Peer("torch", partial(exhaust, theirs), target))
    work = f"`WeightedRandomSampler`, {count_text(n)}, with replacement"
    return compare(work, n, partial(exhaust, ours), *peers)


def weighted() -> Iterator[Result]:
    yield from _with_replacement(1000, 1)
    yield from _with_replacement(N, 12)
    weights = torch.rand(N, dtype=torch.double)
    yield from against_torch(
        "`WeightedRandomSampler`, 10M, without",
        N,
        3,
        lambda data: exhaust(data.WeightedRandomSampler(weights, N, replacement=False)),
    )


CASES = [alias, weighted]
