"""`LazyRandomSampler`. With other seeds, each check of fit would fail once in 100,000 times."""

import math
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from croupier import LazyRandomSampler
from scipy import stats

SIZES = [4095, 4096, 4097, 10_000, 2**17 + 1, 10**12, 2**63 - 1]


def epochs(n, count, length):
    sampler = LazyRandomSampler(range(n))
    return np.array([list(islice(sampler, length)) for _ in range(count)])


def assert_uniform(*coordinates):
    """The points, each coordinate from 0 to 1, fill a grid evenly."""
    counts, _ = np.histogramdd(
        [np.ravel(each) for each in coordinates], 16, [(0, 1)] * len(coordinates)
    )
    assert stats.chisquare(counts.ravel()).pvalue > 1e-5


@pytest.mark.parametrize("n", [0, 1, 2, 3, 4095, 4096, 4097, 8191, 8193, 2**16, 300_001])
def test_it_is_a_permutation(n):
    assert sorted(LazyRandomSampler(range(n))) == list(range(n))


@pytest.mark.parametrize("n", [2, 3, 4])
def test_all_orders_of_a_tiny_dataset_are_equally_likely(n):
    orders = Counter(map(tuple, epochs(n, 5000, n).tolist()))
    assert len(orders) == math.factorial(n)
    assert stats.chisquare(list(orders.values())).pvalue > 1e-5


@pytest.mark.parametrize("n", SIZES)
def test_positions_neighbours_and_epochs_are_independent(n):
    values = epochs(n, 1500, 64)
    assert 0 <= values.min() <= values.max() < n
    high, low = values / n, values % 16 / 16
    for part in (high, low):
        assert_uniform(np.broadcast_to(np.arange(64) / 64, values.shape), part)
        assert_uniform(part[:, ::2], part[:, 1::2])
        assert_uniform(part[:, :32], part[:, 32:])
        assert_uniform(part[::2], part[1::2])
    assert_uniform((values[:, 1::2] ^ values[:, ::2]) % 16 / 16, high[:, ::2])


@pytest.mark.parametrize("n", [4096, 5000, 100_003])
def test_whole_passes_look_like_shuffles(n):
    values = epochs(n, 40, n)
    assert stats.poisson(40).sf((values == np.arange(n)).sum() - 1) > 1e-5
    for lag in (1, 64, 256):
        steps = (values[:, lag:] - values[:, :-lag]) % n
        assert stats.chisquare(np.bincount(steps.ravel(), minlength=n)[1:]).pvalue > 1e-5
    assert_uniform(np.broadcast_to(np.arange(n) / n, values.shape), values / n)


def test_outputs_are_pinned():
    torch.manual_seed(1)
    assert [epochs(n, 1, 3)[0].tolist() for n in (10, 5000, 10**12)] == [
        [2, 5, 9],
        [3541, 656, 2817],
        [205233150747, 134834183692, 225687398817],
    ]


def test_a_number_is_not_a_data_source():
    with pytest.raises(TypeError, match=r"range\(n\)"):
        LazyRandomSampler(10)
