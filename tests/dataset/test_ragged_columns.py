"""Ragged rows and strings in `ArrayDataset` and `materialize`, and windows within series."""

import copy
import pickle

import croupier
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import torch.utils.data as theirs
from croupier import ArrayDataset, PadCollate, WindowDataset, materialize
from handwritten import assert_path
from oracle import assert_same, on_linux, run_python

ROWS = [[1, 2], [3], [], [4, 5, 6], [7]]
TEXTS = ["a", "", "é ü", "😀", "b"]


def padded(dataset, **options):
    assert_path(dataset, True, nests=False, collate_fn=PadCollate(-1, **options))
    return next(
        iter(croupier.DataLoader(dataset, len(dataset), collate_fn=PadCollate(-1, **options)))
    )


@pytest.mark.parametrize(
    "form",
    [
        *(list, tuple, pd.Series, pl.Series, pa.array),
        lambda rows: pa.chunked_array([rows[:2], rows[2:]]),
        lambda rows: np.array(rows, object),
        lambda rows: pd.Series(rows, index=range(5, 0, -1)),
    ],
)
def test_columns_as_people_hold_them(form):
    batch = padded(ArrayDataset(ids=form(ROWS), text=form(TEXTS)))
    assert_same(batch, {"ids": PadCollate(-1)(ROWS), "text": TEXTS})


@pytest.mark.parametrize("table", [pa.table, pl.DataFrame, pd.DataFrame])
def test_a_table_with_text_or_lists_gives_dicts(table):
    batch = padded(ArrayDataset(table({"ids": ROWS, "text": TEXTS, "y": list(range(5))})))
    assert_same(batch, {"ids": PadCollate(-1)(ROWS), "text": TEXTS, "y": torch.arange(5)})


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("make", [torch.ones, lambda *shape: np.ones(shape, "f2")])
def test_rows_with_more_axes(make, clone):
    rows = [make(length, 2) * length for length in (1, 3, 2)]
    dataset = clone(ArrayDataset(rows, np.array(["a", "b", "\udc80"])))
    assert_same(dataset[-1], (rows[2], "\udc80"))
    assert_same(padded(ArrayDataset(rows), side="left"), [PadCollate(-1, side="left")(rows)])
    assert next(iter(croupier.DataLoader(dataset, sampler=[2])))[1] == ("\udc80",)


def test_a_write_to_a_row_is_seen_and_empty_lists_are_kept():
    dataset = ArrayDataset([np.ones((2, length)).T for length in (2, 3)])
    batches = iter(croupier.DataLoader(dataset))
    next(batches)
    dataset[1][0][...] = -1
    assert next(batches)[0].unique().tolist() == [-1]
    assert materialize([([], 1)] * 4)[3][0] == []


def test_bad_rows_are_named():
    with pytest.raises(TypeError, match="a string in row 0, but NoneType in row 1"):
        ArrayDataset(["a", None])
    with pytest.raises(ValueError, match=r"column 0\[1\] is missing"):
        ArrayDataset(pa.array([[1], None]))
    with pytest.raises(ValueError, match="only the first axis may differ"):
        ArrayDataset([np.ones((1, 2)), np.ones((2, 3))])
    with pytest.raises(RuntimeError, match="PadCollate"):
        list(croupier.DataLoader(ArrayDataset(ROWS), 2))


def test_what_is_read_on_demand_is_not_copied_into_memory(tmp_path):
    import h5py

    with h5py.File(tmp_path / "x.h5", "w") as file:
        for lazy in (file.create_dataset("x", data=np.ones(4)), theirs.ConcatDataset([[1], [2]])):
            for make in (ArrayDataset, lambda column: WindowDataset(column, 1)):
                with pytest.raises(TypeError, match=r"croupier\.materialize"):
                    make(lazy)
            assert len(materialize(lazy)) == len(lazy)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_materialize_keeps_ragged_rows_and_strings(form, workers):
    samples = [
        {
            "ids": form([at] * (1 + at * at % 50)),
            "same": form([0.5, at / 2]),
            "text": "é" * (at % 4),
        }
        for at in range(700)
    ]
    stored = materialize(samples, num_workers=workers)
    assert_same([stored[at] for at in (0, 333, 699)], [samples[at] for at in (0, 333, 699)])
    assert_same(padded(stored), PadCollate(-1)(samples))


@on_linux
def test_forked_workers_do_not_copy_the_rows():
    script = """
        import croupier, os
        rows = 400_000
        ids = [[1000 + i % 7] * (1 + i % 9) for i in range(rows)]
        dataset = croupier.ArrayDataset(ids, list(map(str, range(rows))))
        def private_kb():
            lines = open("/proc/self/smaps_rollup").read().splitlines()
            return next(int(line.split()[1]) for line in lines if line.startswith("Private_Dirty"))
        if os.fork() == 0:
            before = private_kb()
            for index in range(0, rows, 20):
                dataset[index]
            print(private_kb() - before, flush=True)
            os._exit(0)
        os.wait()
    """
    assert int(run_python(script)) < 4000


@pytest.mark.parametrize(
    "form", [list, np.array, torch.tensor, lambda ids: pd.Series(ids).astype(str)]
)
@pytest.mark.parametrize("stride", [1, 2])
def test_windows_stay_inside_a_series(stride, form):
    ids = [5] * 6 + [1] * 2 + [3] * 3
    dataset = WindowDataset(np.arange(11), 3, stride=stride, groups=form(ids))
    assert [int(window[0]) for window in dataset] == [*range(0, 4, stride), 8]
    assert_path(dataset, True)
    dataset.length = 2
    assert [int(each[0, 0]) for each in croupier.DataLoader(dataset)] == [
        *range(0, 5, stride),
        6,
        *range(8, 10, stride),
    ]


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([0, 0, 1], "one id for each of 4 rows"),
        ([0, 1, 0, 0], "series 0 comes again"),
        ([0, 1, 2, 3], "no series has"),
        ([0, 0, np.nan, 1], r"groups\[2\] is missing"),
    ],
)
def test_bad_groups_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        WindowDataset(np.arange(4), 2, groups=groups)


def test_groups_are_checked_against_a_replaced_array():
    dataset = WindowDataset(np.arange(6), 2, groups=[0, 0, 0, 1, 1, 1])
    dataset.array = np.arange(5)
    with pytest.raises(ValueError, match="one id for each of 5 rows"):
        dataset[3]
    dataset.groups = [0, 0, 0, 1, 1]
    assert [window.tolist() for window in dataset] == [[0, 1], [1, 2], [3, 4]]
