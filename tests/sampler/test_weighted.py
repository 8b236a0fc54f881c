"""Weighted draws. Seeds are fixed; with others, a check of fit would fail once in 10,000 times."""

from collections import Counter

import croupier
import numpy as np
import pandas as pd
import pytest
import torch
from croupier import WeightedRandomSampler
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

either_way = pytest.mark.parametrize("replacement", [True, False])


def draw(weights, count, replacement=True, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return list(WeightedRandomSampler(weights, count, replacement, generator))


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_draws_follow_the_weights(scale):
    weights = np.random.default_rng(0).lognormal(size=500)
    counts = np.bincount(draw(weights * scale, 1_000_000), minlength=500)
    assert stats.chisquare(counts, weights / weights.sum() * 1e6).pvalue > 1e-4


def test_draws_without_replacement_have_torchs_distribution():
    samplers = [
        data.WeightedRandomSampler([1, 2, 0, 3, 6], 3, False)
        for data in (croupier, torch.utils.data)
    ]
    ours, theirs = (Counter(tuple(sampler) for _ in range(8000)) for sampler in samplers)
    assert ours.keys() == theirs.keys()
    assert stats.chi2_contingency([(ours[order], theirs[order]) for order in ours]).pvalue > 1e-4


@pytest.mark.parametrize("weight", [1e308, 5e-324])
def test_only_ratios_matter(weight):
    assert draw([weight] * 3, 300) == draw([1] * 3, 300)
    firsts = Counter(draw([weight] * 3, 1, False, seed)[0] for seed in range(900))
    assert stats.chisquare([firsts[item] for item in range(3)]).pvalue > 1e-4


def test_outputs_are_pinned():
    assert draw([1, 0, 2.5, 4, 0.125, 3], 10, seed=7) == [4, 5, 5, 5, 3, 3, 0, 2, 2, 3]
    assert draw([1, 0, 2.5, 4, 0.125, 3], 5, False, seed=7) == [3, 2, 5, 0, 4]


@given(st.lists(st.sampled_from([0.0, -0.0, 0.1]) | st.floats(0, 1e308), min_size=1))
def test_a_zero_weight_is_never_drawn(weights):
    positive = [item for item, weight in enumerate(weights) if weight > 0]
    assume(positive)
    assert set(draw(weights, 2000)) <= set(positive)
    assert sorted(draw(weights, len(positive), False)) == positive


@either_way
def test_there_is_no_cap_at_2_to_the_24(replacement):
    weights = torch.zeros(2**24 + 2)
    weights[-2:] = 1
    assert set(draw(weights, 50 if replacement else 2, replacement)) == {2**24, 2**24 + 1}


@either_way
def test_a_pass_takes_one_64_bit_draw(replacement):
    generator, twin = torch.Generator().manual_seed(1), torch.Generator().manual_seed(1)
    list(WeightedRandomSampler([1, 2, 3], 3, replacement, generator))
    torch.empty((), dtype=torch.int64).random_(generator=twin)
    assert torch.equal(generator.get_state(), twin.get_state())


def read_only(values):
    array = np.array(values, float)
    array.flags.writeable = False
    return array


def field_of_records(values):
    return np.array([(0, value) for value in values], "u1, f8")["f1"]


FORMS = [
    tuple,
    read_only,
    field_of_records,
    lambda values: [np.float32(value) for value in values],
    lambda values: list(torch.tensor(values)),
    lambda values: np.array(values, np.uint8),
    lambda values: np.array(values, np.float16),
    lambda values: np.array(values, np.longdouble),
    lambda values: np.array(values, ">f8"),
    lambda values: np.array(values, object),
    lambda values: np.array(values[::-1], float)[::-1],
    lambda values: np.repeat(np.array(values, float), 2)[::2],
    lambda values: pd.Series(values, index=range(len(values), 0, -1)),
    lambda values: pd.Series(values, dtype="Int64"),
    lambda values: torch.tensor(values, dtype=torch.bfloat16),
    lambda values: torch.tensor(values, dtype=torch.double, requires_grad=True),
    lambda values: torch.tensor(values, dtype=torch.double).repeat_interleave(2)[::2],
]


@pytest.mark.parametrize("form", FORMS)
def test_weights_as_people_hold_them(form):
    values = [3, 0, 1, 8, 2]
    sampler = WeightedRandomSampler(form(values), 40, generator=torch.Generator().manual_seed(0))
    assert sampler.weights.dtype == torch.double
    assert list(sampler) == draw(values, 40)
    sampler.weights, sampler.generator = form(values), torch.Generator().manual_seed(0)
    assert list(sampler) == draw(values, 40)


def test_edits_take_effect_at_the_next_pass():
    weights = np.zeros(4)
    sampler = WeightedRandomSampler(weights, 5)
    with pytest.raises(ValueError, match="all 4 weights are zero"):
        list(sampler)
    weights[2] = 1
    assert list(sampler) == [2] * 5
    sampler.weights[2:] = torch.tensor([0, 1])
    sampler.num_samples = 2
    assert list(sampler) == [3] * 2


@pytest.mark.parametrize("position", [0, 17, 5000])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, -0.5, -5e-324])
def test_a_bad_weight_is_named(position, bad):
    weights = np.ones(5001)
    sampler = WeightedRandomSampler(weights, 1)
    weights[position] = bad
    with pytest.raises(ValueError, match=rf"weights\[{position}\] is {bad};"):
        WeightedRandomSampler(weights, 1)
    with pytest.raises(ValueError, match=rf"weights\[{position}\] is {bad};"):
        list(sampler)


@pytest.mark.parametrize(
    ("weights", "error", "message"),
    [
        ([], ValueError, "empty"),
        ([[1, 2]], ValueError, r"shape \(1, 2\)"),
        (3.0, ValueError, r"shape \(\)"),
        ([1, None], TypeError, "real numbers"),
        (["1", "2"], TypeError, "real numbers"),
        ({0: 1.0, 1: 2.0}, TypeError, "real numbers"),
        (np.array(["1"]), TypeError, "real numbers"),
        (np.array([1j]), TypeError, "real numbers"),
        (torch.tensor([1j]), TypeError, "real numbers"),
        (pd.Series(["a"]), TypeError, "real numbers"),
        (pd.Series([1, None], dtype="Int64"), ValueError, r"weights\[1\] is nan"),
        (np.ma.array([1, 2], mask=[0, 1]), ValueError, r"weights\[1\] is nan"),
    ],
)
def test_weights_that_are_not_a_vector_of_numbers(weights, error, message):
    with pytest.raises(error, match=message):
        WeightedRandomSampler(weights, 1)


def test_impossible_draws_give_both_counts():
    with pytest.raises(ValueError, match=r"draw 5 samples .* from 2 positive"):
        draw([0, 0, 5, 0, 1, 0], 5, False)


@pytest.mark.parametrize("data", [croupier, torch.utils.data])
def test_the_loader_refuses_class_weights_given_as_sample_weights(data):
    sampler = data.WeightedRandomSampler([0.1, 0.9], 10)
    for options in ({"sampler": sampler}, {"batch_sampler": data.BatchSampler(sampler, 2, False)}):
        with pytest.raises(ValueError, match=r"len\(weights\) is 2, .* 1000 samples"):
            iter(croupier.DataLoader(torch.arange(1000), **options))
        assert len(torch.cat(list(croupier.DataLoader(torch.arange(2), **options)))) == 10


class Reseeding:
    def __init__(self, way):
        self.inner, self.way = croupier.WeightedRandomSampler(torch.arange(1.0, 201), 8), way

    def __iter__(self):
        if self.way == "new sampler":
            self.inner = croupier.WeightedRandomSampler(self.inner.weights, 8)
        if self.way == "new generator":
            self.inner.generator = torch.Generator().manual_seed(1)
        else:
            torch.manual_seed(1)
        return iter(self.inner)


@pytest.mark.parametrize("way", ["new generator", "new sampler", "global seed"])
def test_a_wrapper_that_seeds_the_sampler_gets_those_indices_in_either_loader(way):
    loader = croupier.ResumableDataLoader(torch.arange(200), 8, sampler=Reseeding(way))
    assert [batch.tolist() for batch in (*loader, *loader)] == [list(Reseeding(way))] * 2
