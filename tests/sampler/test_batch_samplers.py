"""Croupier's own batch samplers, and any batch sampler given as `sampler=`."""

import copy
import math
import pickle
from collections import Counter
from itertools import chain, islice

import croupier
import numpy as np
import pandas as pd
import pytest
import torch
import torch.utils.data as theirs
from croupier import ClassBatchSampler, TokenBudgetBatchSampler, VariableBatchSampler
from every_sampler import BATCH_SAMPLERS, N
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_matches_torch, assert_same, is_whole_batch, outcome

X = torch.arange(2.0 * N).view(N, 2)


@pytest.fixture(params=BATCH_SAMPLERS)
def make(request):
    return lambda seed=1: BATCH_SAMPLERS[request.param](
        None if seed is None else torch.Generator().manual_seed(seed)
    )


def test_each_pass_has_len_fresh_lists_of_ints(make):
    sampler = make()
    first, second = list(sampler), list(sampler)
    assert len(sampler) == len(first) == len(second)
    assert first != second
    assert {type(batch) for batch in first} == {list}
    assert {type(index) for batch in first for index in batch} == {int}


def test_a_pass_takes_one_key_at_its_first_batch(make):
    sampler, twin = make(None), torch.Generator().set_state(torch.get_rng_state())
    batches = iter(sampler)
    len(sampler)
    assert torch.equal(torch.get_rng_state(), twin.get_state())
    list(batches)
    torch.empty((), dtype=torch.int64).random_(generator=twin)
    assert torch.equal(torch.get_rng_state(), twin.get_state())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_continues_alike(make, clone):
    sampler = make()
    list(sampler)
    assert list(clone(sampler)) == list(sampler)


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "worker_init_fn": abs}]
)
def test_every_loader_gives_its_batches(make, options, monkeypatch):
    monkeypatch.delattr("croupier._run.fetch.per_sample._read_each")
    expected = [X[batch] for batch in make()]
    for data in (croupier, theirs):
        assert_same(list(data.DataLoader(X, batch_sampler=make(), **options)), expected)
        assert_same(list(data.DataLoader(X, None, sampler=make(), **options)), expected)


def test_the_whole_batch_path_gets_arrays_not_ints(make, monkeypatch):
    monkeypatch.setattr("croupier._run.fetch.whole_batch.as_index_array", None)
    loader = croupier.DataLoader(X, batch_sampler=make())
    assert len(list(loader)) == len(loader)
    assert "Rust stream" in loader.explain()


def test_a_subclass_with_its_own_iter_is_used():
    class Reversed(VariableBatchSampler):
        def __iter__(self):
            return (batch[::-1] for batch in super().__iter__())

    assert next(
        iter(croupier.DataLoader(torch.arange(3), batch_sampler=Reversed(3, [3])))
    ).tolist() == [2, 1, 0]


class Pairs:
    def __init__(self):
        self.x, self.y = X, np.arange(N)

    def __getitem__(self, i):
        return {"x": self.x[i], "y": self.y[i]}


@pytest.mark.parametrize(
    "dataset",
    [
        X,
        X.numpy(),
        X.T.contiguous().T,
        X[:, :1].expand(N, 3),
        Pairs(),
        theirs.Subset(theirs.TensorDataset(X), range(9, 0, -1)),
    ],
)
@pytest.mark.parametrize(
    "sampler",
    [
        theirs.BatchSampler(theirs.RandomSampler(range(9)), 4, False),
        [[3, 1], [-1], [], [99], (1, 0), 2, [torch.tensor(1), torch.tensor(0)]],
        [[3, 1], [np.int64(2)]],
    ],
)
@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
def test_any_batch_sampler_as_sampler_with_no_batch_size(dataset, sampler):
    def program(data):
        batches = iter(data.DataLoader(dataset, None, sampler=sampler))
        return [outcome(batches.__next__) for _ in range(7)]

    assert_matches_torch(program)
    is_in_order = not isinstance(dataset, torch.Tensor) or dataset is X
    assert is_whole_batch(croupier.DataLoader(dataset, None, sampler=sampler)) == is_in_order


@pytest.mark.parametrize(
    "sampler", [VariableBatchSampler(5, [2, 3]), theirs.BatchSampler(range(5), 3, False)]
)
def test_as_sampler_with_automatic_batching_it_warns_and_keeps_the_extra_dimension(sampler):
    with pytest.warns(UserWarning, match="extra dimension; pass it as batch_sampler="):
        loader = croupier.DataLoader(X, sampler=sampler)
    assert_same(list(loader), [X[batch][None] for batch in sampler])
    assert not is_whole_batch(loader)


def test_outputs_are_pinned():
    one, two, three = (torch.Generator().manual_seed(1) for _ in range(3))
    samplers = (
        VariableBatchSampler(40, [1, 2, 7], shuffle=True, generator=one),
        TokenBudgetBatchSampler(np.arange(40) % 13, 40, generator=two),
        ClassBatchSampler(np.arange(40) % 7, 3, 2, generator=three),
    )
    assert [list(sampler)[:2] for sampler in samplers] == [
        [[20], [5, 31]],
        [[4, 16, 29, 30, 15, 28], [39, 0, 1, 13, 14, 27, 3, 17, 26, 2]],
        [[5, 12, 14, 21, 29, 8], [37, 2, 27, 13, 32, 4]],
    ]


def test_a_curriculum():
    sampler = VariableBatchSampler(8400, [30, 60, 110, 200, 50, 150, 90, 120, 70, 180] * 20)
    batches = list(sampler)
    assert (len(sampler), len(batches), len(batches[-1])) == (80, 80, 100)
    sampler.batch_sizes = np.array([8000, 100])
    assert list(map(len, sampler)) == [8000, 100, 100, 100, 100]


@given(
    st.integers(0, 60),
    st.lists(st.integers(1, 20) | st.just(2**63 - 1), min_size=1),
    st.booleans(),
    st.booleans(),
)
def test_variable_sizes(n, sizes, shuffle, drop_last):
    expected, left = [], n
    for size in chain(sizes, [sizes[-1]] * n):
        if left >= size or (left > 0 and not drop_last):
            expected.append(min(size, left))
        left -= size
    sampler = VariableBatchSampler(n, sizes, shuffle=shuffle, drop_last=drop_last)
    batches = list(sampler)
    indices = list(chain(*batches))
    assert (list(map(len, batches)), len(sampler)) == (expected, len(expected))
    assert len(set(indices) & set(range(n))) == len(indices)
    assert shuffle or indices == list(range(len(indices)))


def test_a_huge_dataset_costs_nothing():
    sampler = VariableBatchSampler(10**15, [1, 2], shuffle=True)
    assert (len(sampler), list(map(len, islice(sampler, 3)))) == (10**15 // 2 + 1, [1, 2, 2])


@given(
    st.lists(st.integers(0, 30) | st.integers(0, 200_000), min_size=1, max_size=200),
    st.integers(0, 500_000),
    st.none() | st.integers(1, 9),
    st.integers(1, 9),
    st.booleans(),
)
def test_token_batches_keep_their_budget(lengths, slack, most, multiple, shuffle):
    padded = [length + -length % multiple for length in lengths]
    budget = max(*padded, 1) + slack
    sampler = TokenBudgetBatchSampler(
        lengths, budget, max_batch_size=most, multiple_of=multiple, shuffle=shuffle
    )
    count, batches = len(sampler), list(sampler)
    assert sorted(chain(*batches)) == list(range(len(lengths)))
    assert all(len(batch) * max(padded[i] for i in batch) <= budget for batch in batches)
    assert max(map(len, batches)) <= (most or len(lengths))
    assert count == len(batches)
    assert shuffle or [lengths[i] for i in chain(*sampler)] == sorted(lengths, reverse=True)


@pytest.mark.parametrize(
    ("n", "most_padding", "least_fill"), [(100_000, 0.05, 0.9), (2000, 0.15, 0.8)]
)
@pytest.mark.parametrize("seed", range(5))
def test_token_batches_are_full_with_little_padding(n, most_padding, least_fill, seed):
    lengths = np.random.default_rng(seed).lognormal(5, 0.6, n).astype(int).clip(1, 4096)
    batches = list(TokenBudgetBatchSampler(lengths, 4096))
    area = sum(len(batch) * lengths[batch].max() for batch in batches)
    assert 1 - lengths.sum() / area <= most_padding
    assert lengths.sum() / (4096 * len(batches)) >= least_fill


@pytest.mark.parametrize(
    ("lengths", "budget"),
    [(range(1, 1001), 8000), (range(100, 160), 1000), (range(1, 3001), 10**6)],
)
def test_most_token_batches_change_even_if_all_lengths_differ(lengths, budget):
    sampler = TokenBudgetBatchSampler(lengths, budget)
    first, second = (set(map(frozenset, sampler)) for _ in range(2))
    assert len(first & second) < len(first) / 3


def test_replaced_token_attributes_take_effect():
    sampler = TokenBudgetBatchSampler([2] * 8, 4)
    assert len(sampler) == 4
    sampler.max_tokens = 8
    assert len(sampler) == 2
    sampler.lengths = pd.Series([8, 8, 8])
    assert len(sampler) == len(list(sampler)) == 3
    with pytest.raises(ValueError, match="read-only"):
        sampler.lengths[0] = 1


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.data(), st.integers(1, 6))
def test_class_batches(counts, choose, k):
    labels, p = np.repeat(np.arange(len(counts)), counts), choose.draw(st.integers(1, len(counts)))
    assert len(ClassBatchSampler(labels, p, k)) == max(len(labels) // (p * k), 1)
    batches = list(ClassBatchSampler(labels, p, k, num_batches=20))
    assert len(batches) == 20
    for batch in batches:
        per_class = Counter(labels[batch])
        assert list(per_class.values()) == [k] * p
        assert len(set(batch)) == sum(min(counts[label], k) for label in per_class)


def test_class_batches_reach_every_class_and_item_about_equally():
    counts = np.bincount(list(chain(*ClassBatchSampler(np.arange(70) % 7, 3, 4, num_batches=7000))))
    assert len(counts) == 70
    assert 1100 < counts.min() <= counts.max() < 1300


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: VariableBatchSampler(5, []), "batch_sizes is empty"),
        (lambda: VariableBatchSampler(5, [2, 0]), r"batch_sizes\[1\] is 0"),
        (lambda: VariableBatchSampler(5, [2, 2.5]), r"batch_sizes\[1\] is 2.5"),
        (lambda: VariableBatchSampler(5, [True]), r"batch_sizes\[0\] is True"),
        (lambda: VariableBatchSampler(5, 3), "batch_sizes is of type int"),
        (lambda: VariableBatchSampler(-1, [1]), "dataset_len is -1"),
        (lambda: VariableBatchSampler(range(5), [1]), "dataset_len is range"),
        (lambda: TokenBudgetBatchSampler([3, 11, 2], 10), r"lengths\[1\] is 11, .* max_tokens=10"),
        (lambda: TokenBudgetBatchSampler([9], 10, multiple_of=8), r"is 9 \(16 as a multiple"),
        (lambda: TokenBudgetBatchSampler([3, -1], 10), r"lengths\[1\] is -1"),
        (lambda: TokenBudgetBatchSampler([3, 2**70], 10), r"lengths\[1\] is 1180"),
        (lambda: TokenBudgetBatchSampler([3, None], 10), r"lengths\[1\] is missing"),
        (lambda: TokenBudgetBatchSampler([[1, 2]], 10), r"lengths\[0\] has 2 values"),
        (lambda: TokenBudgetBatchSampler([1], 10, max_batch_size=0), "max_batch_size is 0"),
        (lambda: ClassBatchSampler([0, 1], 3, 1), "classes_per_batch is 3, .* 2 classes"),
        (lambda: ClassBatchSampler([0, 1], 2, 0), "samples_per_class is 0"),
        (lambda: ClassBatchSampler([0, 1], 2, 1, num_batches=0), "num_batches is 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("seed", range(40))
def test_packed_batches_have_each_item_once_within_the_budget(seed):
    rng = np.random.default_rng(seed)
    most, multiple, items = int(rng.integers(8, 99)), int(rng.choice([1, 4])), rng.choice([None, 3])
    lengths = rng.integers(most // multiple * multiple + 1, size=rng.integers(1, 300))
    sampler = croupier.TokenBudgetBatchSampler(
        lengths, most, max_batch_size=items, multiple_of=multiple, pack=True, shuffle=seed % 4 > 0
    )
    for batches in (list(sampler), list(sampler)):
        assert len(batches) == len(sampler)
        assert sorted(at for batch in batches for at in batch) == list(range(len(lengths)))
        assert all(0 < len(batch) <= (items or math.inf) for batch in batches)
        assert all((lengths + -lengths % multiple)[batch].sum() <= most for batch in batches)


@pytest.mark.parametrize(("mean", "most"), [(5, 2048), (6, 4096), (5.5, 1024), (4, 8192)])
def test_packing_fills_its_batches_and_mixes_them_anew(mean, most):
    lengths = np.random.default_rng(0).lognormal(mean, 0.8, 100_000).astype(int).clip(1, most)
    sampler = croupier.TokenBudgetBatchSampler(lengths, most, pack=True)
    assert lengths.sum() / (most * len(sampler)) >= 0.995
    first, second = ({frozenset(batch) for batch in sampler if len(batch) > 1} for _ in range(2))
    assert len(first & second) < 0.02 * len(first)
