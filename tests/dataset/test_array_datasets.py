"""`ArrayDataset`, `WindowDataset` and `batch_transform`."""

import copy
import pickle
import tempfile

import croupier
import numpy as np
import pandas as pd
import pytest
import torch
import torch.utils.data as theirs
from croupier import ArrayDataset, WindowDataset
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_matches_torch, assert_same, is_whole_batch, outcome
from trees import arrays, columns

VALUES = np.arange(12).reshape(6, 2)

CLONES = [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


def everything(dataset):
    loader = croupier.DataLoader(dataset, len(dataset))
    assert is_whole_batch(loader)
    return next(iter(loader))


def test_samples_are_tuples_or_dicts_of_rows():
    assert_same(ArrayDataset(VALUES, torch.arange(6))[-1], (VALUES[5], torch.tensor(5)))
    assert_same(ArrayDataset(self=VALUES)[1], {"self": VALUES[1]})
    assert len(list(ArrayDataset(VALUES))) == len(ArrayDataset(x=VALUES)) == 6


@pytest.mark.parametrize("is_named", [False, True])
def test_batches_are_what_torch_makes_of_the_samples(is_named):
    named = {"a": VALUES, "b": torch.randn(6).bfloat16(), "c": VALUES[:, 0].astype("f2")}
    dataset = ArrayDataset(**named) if is_named else ArrayDataset(*named.values())
    assert is_whole_batch(croupier.DataLoader(dataset + dataset))
    assert_matches_torch(lambda data: list(data.DataLoader(dataset + dataset, 5, shuffle=True)))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (VALUES.tolist(), VALUES),
        (VALUES.astype(">i8"), VALUES),
        (list(torch.from_numpy(VALUES)), VALUES),
        (np.ma.array(VALUES), VALUES),
        (pd.DataFrame(VALUES, index=range(6, 0, -1)), VALUES),
        (pd.DataFrame({"a": [1, 2], "b": [0.5, 1.5]}), np.array([[1, 0.5], [2, 1.5]])),
        (pd.Series([4, 5], index=[1, 0]), np.array([4, 5])),
        (pd.Series([4, 5], dtype="Int64"), np.array([4, 5])),
        (pd.Series([4, 5], dtype="category"), np.array([4, 5])),
        (pd.Index([4, 5]), np.array([4, 5])),
        (range(4, 6), np.array([4, 5])),
    ],
)
def test_columns_as_people_hold_them(column, expected):
    assert_same(everything(ArrayDataset(column)), [torch.from_numpy(expected)])


@pytest.mark.parametrize(
    ("column", "error", "message"),
    [
        (np.ones(5), ValueError, "has 5 rows, but column .* has 6"),
        (np.array([None] * 6), TypeError, "has dtype object"),
        (pd.DataFrame({"a": [None] * 6, "b": range(6)}), TypeError, "has dtype object"),
        (pd.DataFrame({"a": [2**53 + 1] * 6, "b": 0.5}), ValueError, "mixes float64, int64"),
        ([1] * 5 + [[1, 2]], ValueError, "has rows of unequal shape"),
        (np.ma.masked_less(VALUES, 1), ValueError, "has masked values"),
        (3, TypeError, "is a single int"),
        ({"a": 1}, TypeError, "is a single dict"),
    ],
)
def test_a_bad_column_is_named(column, error, message):
    with pytest.raises(error, match=f"column 'bad' {message}"):
        ArrayDataset(good=VALUES, bad=column)
    with pytest.raises(error, match=f"column 1 {message}"):
        ArrayDataset(VALUES, column)


def test_columns_are_all_named_or_none():
    for call in (ArrayDataset, lambda: ArrayDataset(VALUES, y=VALUES)):
        with pytest.raises(ValueError, match="all by position or all by name"):
            call()


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "big.npy", np.asfortranarray(np.arange(60_000, dtype="u2").reshape(-1, 3)))
    return tmp_path / "big.npy"


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
@pytest.mark.parametrize(
    "view", [lambda m: m, lambda m: m[5000:9000], lambda m: m[::-2, 1], np.asarray]
)
@pytest.mark.parametrize("make", [ArrayDataset, lambda array: WindowDataset(array, 4, stride=3)])
def test_a_memmap_pickles_by_its_path(path, mode, view, make):
    dataset = make(view(np.load(path, mmap_mode=mode)))
    for clone in CLONES if mode != "r+" else CLONES[::2]:
        twin = clone(clone(dataset))
        assert len(pickle.dumps(twin)) < 1000
        assert_same(everything(twin), everything(dataset))
        assert "memmap" in croupier.DataLoader(twin, num_workers=1).explain()


def test_unpickling_never_empties_or_lengthens_a_file(tmp_path):
    values = np.memmap(tmp_path / "new.bin", "i4", "w+", shape=5)
    values[:] = range(5)
    stored = pickle.dumps(ArrayDataset(values))
    assert everything(pickle.loads(stored))[0].tolist() == list(range(5))
    (tmp_path / "new.bin").write_bytes(b"12")
    with pytest.raises(OSError, match="has 2 bytes"):
        pickle.loads(stored)


def test_values_that_no_file_holds_pickle_themselves(path):
    edited, orphaned = np.load(path, mmap_mode="c"), np.load(path, mmap_mode="r")
    edited[-1] = 7
    with tempfile.TemporaryFile() as file:
        nameless = np.memmap(file, "u1", "w+", shape=3)
    for array in (edited, orphaned + 1, nameless, orphaned):
        if array is orphaned:
            path.unlink()
        np.testing.assert_array_equal(CLONES[2](ArrayDataset(array)).arrays[0], array)


def test_writing_to_a_deep_copy_spares_the_file(path):
    copy.deepcopy(ArrayDataset(np.load(path, mmap_mode="r+"))).arrays[0][:] = 7
    assert np.load(path)[0].tolist() == [0, 1, 2]


def test_a_file_put_in_the_mapped_ones_place_is_not_read(path):
    dataset = ArrayDataset(np.load(path, mmap_mode="r"))
    np.save(path.with_stem("other"), np.ones((20_000, 3), "u2"))
    path.with_stem("other").replace(path)
    for clone in CLONES:
        assert clone(dataset)[0][0].tolist() == [0, 1, 2]


def test_memmaps_reach_spawned_workers(path):
    dataset = WindowDataset(np.load(path, mmap_mode="r"), 2, stride=1000)
    (batch,) = croupier.DataLoader(dataset, 99, num_workers=1, multiprocessing_context="spawn")
    assert_same(batch, everything(dataset))


@given(st.data(), st.integers(1, 12), columns, st.integers(1, 14) | st.just(2**70))
def test_windows_are_slices(choose, n, column, stride):
    array, length = choose.draw(arrays(n, *column)), choose.draw(st.integers(1, n))
    dataset = WindowDataset(array, length, stride=stride)
    slices = [array[start : start + length] for start in range(0, n - length + 1, stride)]
    assert_same(list(dataset), slices)
    assert_same(dataset[-1], slices[-1])
    assert_same(everything(dataset), theirs.default_collate(slices))


@pytest.mark.parametrize("form", [np.arange, torch.arange])
def test_windows_copy_nothing_when_pickled(form):
    assert len(pickle.dumps(WindowDataset(form(10_000), 1000))) < 82_000


@pytest.mark.parametrize(
    "edit",
    [
        lambda windows: setattr(windows, "length", 2),
        lambda windows: setattr(windows, "length", 99),
        lambda windows: setattr(windows, "array", np.arange(9.0)),
        lambda windows: setattr(windows.array, "data", -torch.arange(9)),
        lambda windows: windows.array.resize_(5),
    ],
)
def test_windows_edited_in_mid_epoch(edit):
    def program(data):
        windows = WindowDataset(torch.arange(9), 3)
        batches = iter(data.DataLoader(windows, 2))
        next(batches)
        edit(windows)
        return [outcome(batches.__next__) for _ in range(3)]

    assert_matches_torch(program)


@pytest.mark.parametrize(
    ("length", "stride", "message"),
    [
        (0, 1, "length is 0"),
        (2, -1, "stride is -1"),
        (7, 1, "only 6 rows"),
        (2.0, 1, "length is 2.0"),
    ],
)
def test_bad_windows(length, stride, message):
    with pytest.raises((TypeError, ValueError), match=message):
        WindowDataset(VALUES, length, stride=stride)


class Streamed(theirs.IterableDataset):
    def __iter__(self):
        return iter(VALUES)


@pytest.mark.parametrize("dataset", [VALUES, list(VALUES), Streamed()])
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "worker_init_fn": abs}]
)
@pytest.mark.parametrize("batch_size", [None, 4])
def test_batch_transform_runs_after_the_device_on_every_path(dataset, options, batch_size):
    def results(**more):
        return list(croupier.DataLoader(dataset, batch_size, **options, **more))

    assert_same(results(batch_transform=torch.neg), [-batch for batch in results()])
    assert set(results(device="meta", batch_transform=lambda batch: batch.is_meta)) == {True}


def test_batch_transform_cannot_end_the_epoch_or_be_anything_but_a_function():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(croupier.DataLoader(VALUES, batch_transform=lambda batch: next(iter(()))))
    with pytest.raises(TypeError, match="batch_transform is of type list"):
        croupier.DataLoader(VALUES, batch_transform=[torch.neg])
