"""Weighted sampling, against torch, NumPy and the other alias tables."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import torch
from croupier._core import Pass, Stream
from harness import Peer, compare, count_text, is_installed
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
    peers = [Peer(name, partial(build, weights)) for name, build in builders.items()]
    yield from compare("Building an alias table, 10M", N, partial(_ours, weights), *peers)
    peers = [Peer(name, partial(build(weights), N)) for name, build in builders.items()]
    yield from compare(
        "10M draws from it, as an array",
        N,
        partial(_ours(weights), N),
        *peers,
    )


def weighted() -> Iterator[Result]:
    for n, replacement in ((1000, True), (N, True), (N, False)):
        weights = torch.rand(n, dtype=torch.double)
        work = (
            f"`WeightedRandomSampler`, {count_text(n)}{'' if replacement else ', no replacement'}"
        )
        make = methodcaller("WeightedRandomSampler", weights, n, replacement)
        yield from against_torch(work, n, make)


CASES = [alias, weighted]
