"""`ConcatDataset`, `Subset` and `random_split`."""

import bisect
import copy
import dataclasses
import json
import pickle
import tracemalloc

import croupier
import numpy as np
import pandas as pd
import pytest
import torch
from croupier import ConcatDataset, Subset, random_split
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_matches_torch, outcome

child_sizes = st.lists(st.integers(0, 5), min_size=1, max_size=12)


def children_of(sizes):
    return [[(child, position) for position in range(size)] for child, size in enumerate(sizes)]


@given(child_sizes, st.sampled_from([int, np.int64, torch.tensor]))
def test_concat_indexes_like_torchs(sizes, form):
    def program(data):
        dataset = data.ConcatDataset(children_of(sizes))
        indices = [*map(form, range(-len(dataset) - 2, len(dataset) + 2)), 2**70, "a", slice(2)]
        items = [outcome(lambda index=index: dataset[index]) for index in indices]
        return dataset.cumulative_sizes, items, list(dataset), list(dataset + dataset)

    assert_matches_torch(program)


@given(child_sizes, st.sampled_from([list, np.array, torch.tensor, pd.Series]))
def test_locate_finds_what_indexing_finds(sizes, form):
    dataset = ConcatDataset(children_of(sizes))
    indices = range(-len(dataset), len(dataset))
    children, positions = dataset.locate(form(indices))
    assert children.dtype == positions.dtype == np.int64
    assert list(zip(children, positions, strict=True)) == [dataset[index] for index in indices]


@pytest.mark.parametrize("dtype", ["u1", "i2", ">i8", "u8"])
def test_locate_keeps_the_shape_of_any_integer_array(dtype):
    children, positions = ConcatDataset(["ab", "cde"]).locate(np.array([[0, 4], [2, 1]], dtype).T)
    assert (children.tolist(), positions.tolist()) == ([[0, 1], [1, 0]], [[0, 0], [2, 1]])


def test_locate_among_children_of_wildly_unequal_size():
    dataset = ConcatDataset([range(size) for size in [1] * 50 + [2**61] + [0, 3] * 50])
    indices = [0, 49, 50, 2**60, 2**61 + 49, 2**61 + 50, len(dataset) - 1]
    expected = [bisect.bisect_right(dataset.cumulative_sizes, index) for index in indices]
    assert dataset.locate(indices)[0].tolist() == expected


@pytest.mark.parametrize(
    ("indices", "error", "message"),
    [
        ([0, 5], IndexError, r"indices\[1\] is 5, .* 5 samples"),
        ([-6], IndexError, r"indices\[0\] is -6"),
        ([0.0], TypeError, "float64"),
        ([True, False], TypeError, "mask"),
        ([2**64 - 1], TypeError, r"below 2\*\*63"),
    ],
)
def test_locate_names_a_bad_index(indices, error, message):
    with pytest.raises(error, match=message):
        ConcatDataset(["ab", "cde"]).locate(indices)


def test_concat_sees_edits_in_place():
    dataset = ConcatDataset(["ab"])
    dataset.datasets.append("cd")
    dataset.cumulative_sizes.append(4)
    assert dataset[3] == "d"
    assert dataset.locate([3])[0].tolist() == [1]


def test_concat_has_no_getitems_and_sums_to_ours():
    dataset = ConcatDataset(["ab"])
    assert not hasattr(dataset, "__getitems__")
    assert type(dataset + dataset) is type(Subset(dataset, [0]) + dataset) is ConcatDataset


@pytest.mark.parametrize("indices", [[2, 0], range(2), np.array([2, 0]), torch.tensor([2, 0])])
def test_subset_keeps_the_callers_indices(indices):
    assert Subset("abc", indices).indices is indices


@pytest.mark.parametrize(
    "form", [list, tuple, np.array, torch.tensor, pd.Series, lambda mask: list(np.array(mask))]
)
def test_a_mask_is_refused(form):
    mask = form([True, False, True])
    for call in (
        lambda: Subset("abc", mask),
        lambda: setattr(Subset("abc", [0]), "indices", mask),
        lambda: croupier.SubsetRandomSampler(mask),
    ):
        with pytest.raises(TypeError, match="flatnonzero"):
            call()


class Negated(Subset):
    def __getitem__(self, idx):
        return -super().__getitem__(idx)


class NegatedBothWays(Negated):
    def __getitems__(self, indices):
        return [-sample for sample in super().__getitems__(indices)]


@pytest.mark.parametrize("cls", [Negated, NegatedBothWays])
@pytest.mark.parametrize("data", [croupier, torch.utils.data])
def test_a_subset_subclass_is_called_once(cls, data):
    nested = Subset(cls(torch.arange(9), [3, 5, 7]), [2, 0])
    assert next(iter(data.DataLoader(nested, 2))).tolist() == [-7, -3]


@pytest.mark.filterwarnings("ignore:Length of split")
@given(
    st.lists(st.integers(0, 20), min_size=1, max_size=5).filter(any),
    st.sampled_from([None, float, np.float32]),
    st.integers(0, 100),
    st.none() | st.integers(0, 99),
)
def test_random_split_is_torchs(counts, fraction, n, seed):
    lengths = counts if fraction is None else [fraction(count / sum(counts)) for count in counts]
    dataset = range(n if fraction else sum(counts))

    def program(data):
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        splits = data.random_split(dataset, lengths, generator)
        return [(len(split), list(split), split.indices) for split in splits]

    if outcome(lambda: program(torch.utils.data)) is ValueError:
        assert sorted(item for _, items, _ in program(croupier) for item in items) == list(dataset)
    else:
        assert_matches_torch(program)


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, pd.Series])
def test_fractions_that_round_to_more_than_one(form):
    assert list(map(len, random_split(range(100), form([0.33, 0.56, 0.11])))) == [33, 56, 11]


def test_fractions_never_claim_more_than_there_is():
    assert sum(map(len, random_split(range(5_000_000), [0.5000004, 0.5000004]))) == 5_000_000


@pytest.mark.parametrize(
    ("lengths", "error", "message"),
    [
        ([7, -3, 6], ValueError, r"lengths\[1\] is -3"),
        ([1.5, -0.5], ValueError, r"lengths\[1\] is -0.5"),
        ([float("nan"), 1], ValueError, r"lengths\[0\] is nan"),
        ([4, 4], ValueError, "add up to 8; .* 10"),
        ([0.33] * 3, ValueError, "add up to 0.99"),
        ([], ValueError, "add up to 0"),
        (["8", "2"], TypeError, r"lengths\[0\] is '8'"),
        ([7.5, 2.5], TypeError, r"lengths\[0\] is 7.5"),
    ],
)
def test_invalid_splits_are_refused(lengths, error, message):
    with pytest.raises(error, match=message):
        random_split(range(10), lengths)


def test_an_empty_split_warns():
    with pytest.warns(UserWarning, match="index 1 is 0") as caught:
        random_split(range(3), [0.9, 0.1])
    assert caught[0].filename == __file__


def test_a_split_makes_no_list_until_asked():
    tracemalloc.start()
    split, _ = random_split(torch.arange(200_000), [0.9, 0.1])
    len(split), split[3], split.__getitems__([1, 2]), next(iter(croupier.DataLoader(split)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200_000 * 10


def test_a_split_indexes_like_torchs():
    def program(data):
        split, _ = data.random_split(torch.arange(10) * 2, [6, 4])
        keys = [0, -1, 6, -7, True, np.int32(2), torch.tensor(3), slice(1, 4), [0, 2], "a", 1.0]
        return [outcome(lambda key=key: split[key]) for key in keys]

    assert_matches_torch(program)


def test_a_splits_indices_are_a_real_list():
    a, b = random_split(torch.arange(10), [6, 4])
    assert sorted(json.loads(json.dumps(a.indices + b.indices))) == list(range(10))
    loader = croupier.DataLoader(a, 10)
    a.indices.sort()
    a.indices.append(0)
    assert next(iter(loader)).tolist() == a.indices == [int(sample) for sample in a]


def test_a_splits_indices_can_be_replaced_unread():
    split, _ = random_split(torch.arange(10), [6, 4])
    split.indices = [9, 8]
    assert len(split) == 2
    assert next(iter(croupier.DataLoader(split, 10))).tolist() == [9, 8]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_split_copies(clone):
    split, _ = random_split(ConcatDataset([range(5), range(5, 10)]), [6, 4])
    unread = clone(split)
    assert list(unread) == unread.indices == split.indices == clone(split).indices


def test_a_saved_split_needs_only_public_classes_to_load(tmp_path):
    split, _ = random_split(croupier.TensorDataset(torch.arange(10)), [6, 4])
    torch.save(split, tmp_path / "split.pt")
    with torch.serialization.safe_globals([Subset, croupier.TensorDataset]):
        assert torch.load(tmp_path / "split.pt").indices == split.indices


def test_indices_put_straight_into_a_splits_dict_win():
    split, _ = random_split(torch.arange(10), [6, 4])
    vars(split).update(indices=[9, 8])
    assert next(iter(croupier.DataLoader(split, 10))).tolist() == [9, 8]


def test_a_dataclass_can_extend_subset():
    @dataclasses.dataclass
    class Named(Subset):
        dataset: str
        indices: list
        name: str

    assert list(Named("abc", [2, 0], "test")) == ["c", "a"]
