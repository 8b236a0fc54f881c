"""A cache in files, which outlives a run, and which anything may happen to."""

import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import croupier
import cv2
import numpy as np
import PIL
import pytest
import torch
from array_files import READS, reading, write_files
from caching import assert_cached_as_in_torch
from handwritten import N
from oracle import assert_same, on_linux
from pictures import training, write_jpegs
from torchvision import datasets, transforms

pytestmark = on_linux


@pytest.fixture(params=["images", "arrays"])
def dataset(request, tmp_path):
    (root := tmp_path / "data").mkdir()
    if request.param == "arrays":
        return reading(READS["png"], write_files(root))
    steps = [transforms.Resize((80, 80)), transforms.ToTensor()]
    return datasets.ImageFolder(write_jpegs(root), transforms.Compose(steps))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def first_pass(dataset, folder, **options):
    """The hits of a new loader, whose batches are torch's."""
    loader = croupier.DataLoader(dataset, 2, cache="9MB", cache_dir=folder, **options)
    assert_same(list(loader), list(torch.utils.data.DataLoader(dataset, 2)))
    return loader.stats().cache_hits


def in_child(function, *arguments):
    def run():
        torch.set_num_threads(1)  # Its threads do not survive a fork.
        function(*arguments)

    (child := multiprocessing.Process(target=run)).start()
    return child


def test_the_next_run_starts_warm_and_only_the_owner_can_read_it(dataset, folder):
    assert first_pass(dataset, folder, num_workers=2) == 0
    assert first_pass(dataset, folder) == len(dataset)
    assert not any(each.stat().st_mode & 0o077 for each in (folder, *folder.iterdir()))
    next(folder.iterdir()).chmod(0o666)
    with pytest.raises(PermissionError, match="others can use"):
        first_pass(dataset, folder)


def test_entries_depend_on_the_versions_of_the_libraries(dataset, folder, monkeypatch):
    first_pass(dataset, folder)
    monkeypatch.setattr(PIL, "__version__", "99")
    monkeypatch.setattr(cv2, "__version__", "99")
    assert first_pass(dataset, folder) == 0


def test_entries_depend_on_the_code(tmp_path, folder):
    for function, hits in (("sort", 0), ("cumsum", 0), ("sort", N)):
        body = f"return np.{function}(cv2.imread(f'{{self.root}}/{{i}}.png'), axis=0)"
        root = tmp_path if folder.exists() else write_files(tmp_path)
        assert first_pass(reading(body, root), folder) == hits


@pytest.mark.parametrize("seed", range(6))
def test_damage_costs_only_time(seed, dataset, folder):
    loader, draw = (
        croupier.DataLoader(dataset, 2, cache="9MB", cache_dir=folder),
        random.Random(seed),
    )
    expected, (path,) = list(loader), folder.iterdir()
    size, table = path.stat().st_size, 9_000_000 // 64
    with open(path, "r+b") as file:
        for _ in range(9):
            os.pwrite(file.fileno(), draw.randbytes(5), draw.randrange(table, size))
        file.truncate(draw.choice([size, size, size - 999, 100]))
    assert_same(list(loader), expected)
    assert loader.stats().cache_misses
    assert first_pass(dataset, folder) == len(dataset)


def test_it_can_be_deleted_at_any_time(dataset, folder):
    loader, batches = croupier.DataLoader(dataset, 2, cache="9MB", cache_dir=folder), []
    for batch in (each for _ in range(2) for each in loader):
        batches.append(batch)
        shutil.rmtree(folder)
    assert_same(batches, list(torch.utils.data.DataLoader(dataset, 2)) * 2)


def test_a_full_disk(dataset, folder):
    def run():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit := 9_000_000 // 64 + 1500,) * 2)
        assert first_pass(dataset, folder) <= first_pass(dataset, folder) < len(dataset)
        assert next(folder.iterdir()).stat().st_size == limit

    (child := in_child(run)).join()
    assert child.exitcode == 0
    first_pass(dataset, folder)
    assert first_pass(dataset, folder) == len(dataset)


def test_writers_that_are_killed(tmp_path, folder):
    rows = np.random.default_rng(0).random((N, 2000))
    body = "return np.roll(np.load(glob.glob(f'{self.root}/{i % 7}.npy')[0]), i)"
    for at, row in enumerate(rows):
        np.save(tmp_path / f"{at}.npy", row)
    dataset, options = reading(body, tmp_path), {"cache": "200MB", "cache_dir": folder}
    croupier.DataLoader(dataset, **options).explain()

    def size():
        return sum(each.stat().st_size for each in folder.iterdir())

    for _ in range(8):
        before = size()
        child = in_child(list, croupier.DataLoader(dataset, 8, sampler=range(10**6), **options))
        while size() == before:
            time.sleep(0.001)
        os.kill(child.pid, signal.SIGKILL)
        child.join()
    loader = croupier.DataLoader(dataset, 100, sampler=range(2000), **options)
    assert_same(list(loader), list(torch.utils.data.DataLoader(dataset, 100, sampler=range(2000))))
    assert loader.stats().cache_hits


def test_two_runs_at_once(tmp_path, folder):
    dataset = datasets.ImageFolder(write_jpegs(tmp_path), training())

    def run():
        assert_cached_as_in_torch(dataset, cache_dir=folder)

    children = [in_child(run) for _ in range(3)]
    assert [child.join() or child.exitcode for child in children] == [0] * 3


@pytest.mark.parametrize("options", [["--cache", "9MB"], ["--cache=9MB", "--cache-dir", "kept"]])
def test_the_runner_gives_all_loaders_and_processes_one_cache(options, tmp_path):
    (images := tmp_path / "images").mkdir()
    count = len(datasets.ImageFolder(write_jpegs(images)))
    (tmp_path / "train.py").write_text("""
import subprocess, sys, torch
from torchvision import datasets, transforms
steps = transforms.Compose([transforms.RandomResizedCrop(8), transforms.ToTensor()])
for _ in range(2):
    list(loader := torch.utils.data.DataLoader(datasets.ImageFolder("images", steps), 2))
    print(loader.stats().cache_hits, flush=True)
if sys.argv[1:] == ["--cache"]:
    subprocess.run([sys.executable, "train.py"], check=True)
""")
    command = [sys.executable, "-m", "croupier", *options, "train.py", "--cache"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert list(map(int, done.stdout.split())) == [0, count, count, count]
    assert (tmp_path / "kept").exists() == ("kept" in options)
