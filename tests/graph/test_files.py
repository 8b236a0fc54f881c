"""Classes that read a file, or a row of one, for each sample."""

import os
from unittest import mock

import croupier
import h5py
import numpy as np
import pytest
from array_files import READS, reading, write_files
from handwritten import N, assert_path, batches_of, dataset_with
from oracle import assert_matches_torch, outcome

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path)


@pytest.mark.parametrize("name", READS)
def test_the_rest_of_a_class_that_reads_is_batched(name, root):
    assert_path(dataset := reading(READS[name], root), True)
    assert_matches_torch(lambda data: batches_of(data, dataset, num_workers=1))


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 40)])
@pytest.mark.parametrize("name", READS)
def test_the_first_broken_file_gives_torchs_error(name, damage, root):
    for path in [*root.glob("4.*"), *root.glob("5.*")]:
        damage(path)
    dataset = reading(READS[name], root)

    def program(data):
        try:
            return list(data.DataLoader(dataset, 3))
        except Exception as error:
            return type(error), str(error)

    assert_matches_torch(program)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(6, dtype=">i4"),
        np.zeros((0, 2)),
        np.array(3.5, "f2"),
        np.ones((70, 100), "f4"),
        np.array([True, False]),
        np.array([1j]),
        np.array([{}], object),
    ],
)
def test_arrays_of_every_layout(array, tmp_path):
    for at in range(N):
        np.save(tmp_path / f"{at}.npy", array)
    assert_path(reading("return np.load(self.root / f'{i}.npy')", tmp_path), None)


def test_equal_headers_are_parsed_once(root):
    loader = croupier.DataLoader(reading(READS["npy"], root), 3)
    list(loader)
    with mock.patch("ast.literal_eval", side_effect=AssertionError):
        assert len(list(loader)) == loader.stats().whole_batches


@pytest.mark.parametrize(
    "body",
    [
        "with open(self.root / f'{i}.log', 'a') as file:\n    file.read\nreturn i",
        "open(self.root / f'{i}.log', 'w')\nreturn i",
        "h5py.File(self.root / f'{i}.log', 'w')\nreturn i",
    ],
)
def test_planning_writes_no_file(body, root):
    assert "per-sample" in croupier.DataLoader(reading(body, root)).explain()
    assert not list(root.glob("*.log"))


def test_a_patched_reader_keeps_its_effect(root, monkeypatch):
    monkeypatch.setattr(np, "load", lambda path: np.full(2, len(str(path))))
    assert_path(reading(READS["npy"], root), None)


def test_hidden_files_are_not_listed(root):
    np.save(root / ".0.npy", np.zeros((4, 3), "f4"))
    assert_path(reading(READS["glob"], root), True)


@pytest.mark.parametrize(
    "options", [{}, {"chunks": (2, 5)}, {"compression": "gzip"}, {"dtype": ">f4"}]
)
@pytest.mark.parametrize(
    "body",
    [
        "return self.file['x'][i].astype(np.float32), self.flags[i]",
        "x = self.rows[i]\nx[0] = 0\nx = x.astype('f8')\nreturn x",
        "return torch.tensor(self.rows[i : i + 2].astype('f4'))",
        "return self.rows[i, 1:3].astype('f4')",
    ],
)
def test_rows_of_an_hdf5_file(body, options, tmp_path):
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_dataset("x", data=np.random.default_rng(0).random((N + 1, 5)), **options)
        file["flags"] = np.arange(N) % 2 == 0
    with h5py.File(tmp_path / "all.h5") as file:
        dataset = dataset_with(body, file=file, rows=file["x"], flags=file["flags"])
        assert_path(dataset, None if "x[0]" in body else True)
        is_mapped = "sample" not in croupier.DataLoader(dataset).explain()
        assert is_mapped == (not options and "1:3" not in body and "x[0]" not in body)


def test_an_hdf5_file_that_is_written_or_closed_in_mid_pass(tmp_path):
    def program(data, mode):
        with h5py.File(tmp_path / "all.h5", "w") as file:
            file["x"] = np.arange(N)
        with h5py.File(tmp_path / "all.h5", mode) as file:
            batches = iter(data.DataLoader(dataset_with("return self.rows[i]", rows=file["x"]), 2))
            early = [next(batches)]
            if mode == "r+":
                file["x"][3] = 9
            early.append(next(batches))
        h5py.File(tmp_path / "all.h5", "r+").close()
        return early, isinstance(outcome(batches.__next__), type)

    assert_matches_torch(lambda data: [program(data, mode) for mode in ("r", "r+")])
