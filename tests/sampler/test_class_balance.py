"""Class balance, mixtures and stratified splits. Checks of fit would fail once in 10,000 seeds."""

import copy
import enum
from collections import Counter
from fractions import Fraction
from itertools import islice

import croupier
import numpy as np
import pandas as pd
import pytest
import torch
from croupier import ClassBalancedSampler, MixtureSampler, random_split
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

TEN = np.repeat(np.arange(10), np.arange(10, 101, 10))


def by_class(counts, shares, total):
    labels = np.repeat(np.arange(len(counts)), counts)
    return labels, ClassBalancedSampler(labels, total, class_weights=dict(enumerate(shares)))


def by_source(counts, shares, total):
    return np.repeat(np.arange(len(counts)), counts), MixtureSampler(counts, shares, total)


either = pytest.mark.parametrize("make", [by_class, by_source])


def test_ten_classes_get_exactly_55_each():
    sampler = ClassBalancedSampler(TEN)
    assert len(sampler) == sampler.num_samples == 550
    for _ in range(50):
        assert np.bincount(TEN[list(sampler)]).tolist() == [55] * 10


@pytest.mark.parametrize("power", [0.5, 1, -1, 1e6, -1e6])
def test_shares_follow_the_power(power):
    counts = np.bincount(TEN)
    shares = (counts / (100 if power > 0 else 10)) ** power
    drawn = np.bincount(TEN[list(ClassBalancedSampler(TEN, power=power))], minlength=10)
    assert np.abs(drawn - 550 * shares / shares.sum()).max() < 1


def test_a_power_of_1_is_a_permutation():
    assert sorted(ClassBalancedSampler(TEN, power=1)) == list(range(550))


@either
@given(
    st.lists(st.tuples(st.integers(1, 12), st.integers(0, 9)), min_size=1, max_size=8),
    st.integers(1, 200) | st.just(40_000),
)
def test_totals_are_exact_and_nothing_repeats_until_its_group_is_used_up(make, groups, total):
    counts, shares = map(list, zip(*groups, strict=True))
    shares[-1] += not any(shares)
    labels, sampler = make(counts, shares, total)
    indices = np.array(list(sampler))
    assert len(indices) == total
    for group, (count, share) in enumerate(zip(counts, shares, strict=True)):
        own = indices[labels[indices] == group].tolist()
        assert abs(len(own) - Fraction(total * share, sum(shares))) < 1
        assert all(
            len(set(lap := own[at : at + count])) == len(lap) for at in range(0, len(own), count)
        )


@either
def test_rounding_is_fair_so_a_very_rare_group_appears(make):
    labels, sampler = make([5, 5, 5], [1, 0.02, 0.98], 10)
    appearances = sum(1 in labels[list(sampler)] for _ in range(2000))
    assert stats.binomtest(appearances, 2000, 0.1).pvalue > 1e-4


@either
def test_a_2_percent_group_comes_about_every_50_draws(make):
    labels, sampler = make([5000, 9000], [0.02, 0.98], 100_000)
    gaps = np.diff(np.flatnonzero(labels[list(sampler)] == 0))
    assert gaps.max() <= 101
    assert 15 < gaps.std() < 25


@either
@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_dealing_to_ranks_gives_each_every_group(make, ranks):
    labels, sampler = make([50] * 4, [1] * 4, 80_000)
    dealt = labels[list(sampler)].reshape(-1, ranks).T
    assert stats.chi2_contingency([np.bincount(share) for share in dealt]).pvalue > 1e-4


@either
def test_the_items_of_a_group_come_in_every_order(make):
    _, sampler = make([3], [1], 6)
    orders = Counter(map(tuple, (sampler for _ in range(3600))))
    assert len(orders) == 36
    assert stats.chisquare(list(orders.values())).pvalue > 1e-4


@either
def test_an_endless_pass_starts_at_once(make):
    labels, sampler = make([3, 3], [1, 3], int(1e100))
    assert abs(sum(labels[list(islice(sampler, 40_000))]) - 30_000) <= 1


def test_a_mixture_of_a_concat_dataset_follows_it():
    concat = croupier.ConcatDataset(["ab", "", "CDEF"])
    sampler = MixtureSampler(concat, np.array([2, 0, 1]))
    assert sum(concat[index].islower() for index in sampler) == 4
    concat.datasets.append("123")
    concat.cumulative_sizes.append(9)
    sampler.weights = [0, 0, 0, 1]
    assert sorted(concat[index] for index in sampler) == list("111222333")


def test_the_loader_refuses_labels_for_another_dataset():
    with pytest.raises(ValueError, match=r"len\(labels\) is 550, .* 600 samples"):
        iter(croupier.DataLoader(range(600), sampler=ClassBalancedSampler(TEN)))


@pytest.mark.parametrize("sampler", [ClassBalancedSampler(TEN), croupier.ShardedSampler(range(9))])
def test_an_index_sampler_is_refused_as_a_batch_sampler(sampler):
    with pytest.raises(TypeError, match="pass it as sampler="):
        list(croupier.DataLoader(TEN, batch_sampler=sampler))


def test_the_loader_refuses_such_labels_inside_sharded_batches():
    batches = croupier.ShardedSampler(croupier.BatchSampler(ClassBalancedSampler(TEN), 2, False))
    with pytest.raises(ValueError, match=r"len\(labels\) is 550"):
        next(iter(croupier.DataLoader(range(600), batch_sampler=batches)))


def test_the_loader_refuses_sources_that_are_not_its_dataset():
    with pytest.raises(ValueError, match="sources have 7 samples, but the dataset has 9"):
        iter(croupier.DataLoader(range(9), sampler=MixtureSampler([3, 4], [1, 1])))


def test_a_copys_labels_are_read_only_too():
    with pytest.raises(ValueError, match="read-only"):
        copy.deepcopy(ClassBalancedSampler(TEN)).labels[0] = 1


def test_huge_sources_take_no_memory():
    indices = list(MixtureSampler([10**15, 10**17], [1, 1], 1000))
    assert sum(index < 10**15 for index in indices) == 500
    assert max(indices) > 9 * 10**16


def test_outputs_are_pinned():
    torch.manual_seed(1)
    assert list(ClassBalancedSampler(TEN, 8, power=0.5)) == [36, 8, 282, 129, 155, 246, 471, 400]
    assert list(MixtureSampler([3, 10**6], [1, 2], 8)) == [
        849166,
        1,
        195951,
        288241,
        2,
        936816,
        499441,
        0,
    ]
    assert random_split(range(10), [4, 6], stratify=[0, 1, 2] * 3 + [0])[0].indices == [6, 4, 2, 0]


class Animal(enum.StrEnum):
    A, B, C = "a", "b", "c"


LABELS = [2, 0, 2, 1, 2, 0]
NAMES = ["abc"[label] for label in LABELS]


@pytest.mark.parametrize(
    "labels",
    [
        tuple(LABELS),
        list(np.array(LABELS, "u1")),
        list(torch.tensor(LABELS)),
        [[label] for label in LABELS],
        np.array(LABELS) * 2,
        np.array(LABELS) * 10**15 - 7,
        np.array(LABELS, ">u8"),
        [label * (2**62 + 1) for label in LABELS],
        np.array(LABELS, object),
        np.array(LABELS[::-1], "f4")[::-1],
        torch.tensor(LABELS)[:, None],
        torch.tensor(LABELS).bfloat16(),
        pd.Series(LABELS, index=range(6, 0, -1), dtype="Int64"),
        pd.DataFrame({"label": LABELS}),
        NAMES,
        np.array(NAMES),
        list(np.array(NAMES)),
        np.array(NAMES, "S"),
        pd.Series(NAMES),
        pd.Series(NAMES, dtype="category"),
        list(map(Animal, NAMES)),
    ],
)
def test_labels_as_people_hold_them(labels):
    def results(labels):
        torch.manual_seed(0)
        splits = random_split(range(6), [3, 3], stratify=labels)
        return (
            list(ClassBalancedSampler(labels, 20)),
            list(croupier.ClassBatchSampler(labels, 2, 3)),
            splits[0].indices,
        )

    assert results(labels) == results(LABELS)


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_bool_labels_and_replaced_labels(form):
    sampler = ClassBalancedSampler(form([True, False, False]), class_weights={True: 1, False: 0})
    assert list(sampler) == [0] * 3
    sampler.labels = form([False, True])
    assert list(sampler) == [1] * 2


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1, None], r"\[1\] is missing"),
        (["a", None], r"\[1\] is missing"),
        (["a", float("nan")], r"\[1\] is missing"),
        (np.array([1, np.nan]), r"\[1\] is missing"),
        (np.ma.array([1, 2], mask=[0, 1]), r"\[1\] is missing"),
        (pd.Series([1, None], dtype="Int64"), r"\[1\] is missing"),
        (pd.Series(["a", None], dtype="string"), r"\[1\] is missing"),
        (pd.Series(["a", None], dtype="category"), r"\[1\] is missing"),
        ([2**70, float("nan")], r"\[1\] is missing"),
        ([1, 0.5], r"\[1\] is 0.5"),
        ([1, "1"], r"\[1\] is '1', but \w+\[0\] is 1"),
        ([[0], [1, 2]], r"\[1\] has 2 values"),
        (torch.eye(2), r" has shape \(2, 2\)"),
        ([], " is empty"),
        ("ab", " is of type str"),
        ({0: 1, 1: 0}, " is of type dict"),
    ],
)
def test_a_bad_label_is_named(labels, message):
    with pytest.raises((TypeError, ValueError), match="labels" + message):
        ClassBalancedSampler(labels)
    with pytest.raises((TypeError, ValueError), match="stratify" + message):
        random_split(range(2), [1, 1], stratify=labels)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ClassBalancedSampler(NAMES, 0), "num_samples is 0"),
        (lambda: ClassBalancedSampler(NAMES, power=np.nan), "power is nan"),
        (lambda: ClassBalancedSampler([0], power=1, class_weights={0: 1}), "not both"),
        (lambda: ClassBalancedSampler([0], class_weights=[1]), "must be a dict"),
        (lambda: ClassBalancedSampler(NAMES, class_weights={"a": 1}), "lacks the label 'b'"),
        (lambda: ClassBalancedSampler([0], class_weights={0: 1, "0": 1}), "label '0', which no"),
        (lambda: ClassBalancedSampler([0], class_weights={0: -1}), r"class_weights\[0\] is -1"),
        (lambda: ClassBalancedSampler([0], class_weights={0: 0}), "are zero"),
        (lambda: MixtureSampler([1, 2], [1]), "1 weights for 2 sources"),
        (lambda: MixtureSampler([1, 0], [1, 1]), "source 1 is empty"),
        (lambda: MixtureSampler([1, 2], [1, -1]), r"weights\[1\] is -1"),
        (lambda: MixtureSampler([1, -2], [1, 1]), r"sources\[1\] is -2"),
        (lambda: MixtureSampler([2**62] * 2, [1, 1]), "limit"),
        (lambda: MixtureSampler([croupier.TensorDataset(torch.ones(1))], [1]), "ConcatDataset"),
        (lambda: random_split(range(3), [1, 2], stratify=[0, 1]), "2 labels, .* 3 samples"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@given(st.lists(st.integers(1, 25), min_size=1, max_size=30), st.data())
def test_a_stratified_split_gives_each_class_the_floor_or_ceiling_of_its_share(counts, choose):
    n = sum(counts) + 2
    labels = np.random.default_rng(0).permutation(
        np.repeat(np.arange(len(counts) + 1), [*counts, 2])
    )
    sizes = np.diff([0, *sorted(choose.draw(st.lists(st.integers(0, n), max_size=8))), n]).tolist()
    splits = random_split(range(n), sizes, stratify=labels)
    assert list(map(len, splits)) == sizes
    assert sorted(index for split in splits for index in split) == list(range(n))
    for split in splits:
        drawn = np.bincount(labels[split.indices], minlength=len(counts) + 1)
        assert np.abs(drawn * n - np.bincount(labels) * len(split)).max() < n


def test_a_stratified_split_is_fair_to_every_item_and_every_place():
    table = np.zeros((7, 7))
    for _ in range(4000):
        splits = random_split(range(7), [0.6, 0.25, 0.15], stratify=[0, 0, 0, 0, 1, 1, 2])
        table[[index for split in splits for index in split], range(7)] += 1
    assert stats.chi2_contingency(table).pvalue > 1e-4
