"""Comparing a loader that has a cache with torch's."""

import random

import croupier
import numpy as np
from oracle import assert_matches_torch


def passes(loader, count):
    return [list(loader) for _ in range(count)]


def assert_cached_as_in_torch(
    dataset, *, is_all_found=True, cache="9MB", cache_dir=None, **options
):
    """Returns the stats of the third pass."""
    stats = []

    def program(data):
        random.seed(0), np.random.seed(0)
        own = {"cache": cache, "cache_dir": cache_dir} if data is croupier else {}
        batches = passes(loader := data.DataLoader(dataset, 3, True, **options, **own), 3)
        stats.extend([loader.stats()] if own else [])
        return batches, random.random(), np.random.rand()

    assert_matches_torch(program)
    assert not is_all_found or (stats[0].cache_hits >= len(dataset) and not stats[0].cache_misses)
    return stats[0]
