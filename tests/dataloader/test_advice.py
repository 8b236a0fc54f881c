"""Every change that `explain()` advises keeps the batches. Each is applied here."""

import gc
import random
import re
import time
from functools import reduce
from operator import add

import croupier
import cv2
import numpy as np
import pytest
import torch
from array_files import reading
from croupier._graph.errors import Remedy
from croupier._index.held_generators import GeneratorWatch
from croupier.dataloader import PassStats, _diagnosis
from croupier.dataloader._stats import FetchSetup
from handwritten import dataset_with
from oracle import assert_same, on_linux, run_python


@pytest.fixture(autouse=True)
def _without_garbage_collection():
    """A full collection takes longer than these passes, and would decide their advice."""
    gc.disable()
    yield
    gc.enable()


X = torch.arange(12.0).view(6, 2)
NONE = "change: none is known that keeps the batches"


def batches_of(dataset, cls=croupier.DataLoader, **options):
    torch.manual_seed(0), random.seed(0)
    loader = cls(dataset, 2, **options)
    return list(loader), loader.stats().whole_batches


def words():
    return dataset_with("return len(ascii(self.names[i])), self.x[i]")


PARTS = [croupier.TensorDataset(X[:1])] * 400
# For each remedy: a dataset that gets it, and that dataset after the change.
APPLIED = {
    Remedy.JOIN: (lambda: reduce(add, PARTS), lambda: croupier.ConcatDataset(PARTS)),
    Remedy.KEEP_SOURCE: (
        lambda: dataset_with("return self.x[i] * 2", has_source=False),
        lambda: dataset_with("return self.x[i] * 2"),
    ),
    Remedy.MATERIALIZE: (words, lambda: croupier.materialize(words())),
}


@pytest.mark.parametrize("remedy", Remedy)
def test_each_remedy_keeps_the_batches(remedy):
    before, after = (make() for make in APPLIED[remedy])
    assert f"change: {remedy.value}" in croupier.DataLoader(before).explain()
    assert remedy.value not in croupier.DataLoader(after).explain()
    (expected, _), (batches, whole) = batches_of(before), batches_of(after)
    assert_same(batches, expected)
    assert whole == len(batches)


def test_a_collate_function_of_the_users_is_not_replaced():
    text = croupier.DataLoader(X, collate_fn=len).explain()
    assert NONE in text
    assert "pass croupier.PadCollate" not in text


def test_a_hugging_face_transform_is_not_frozen():
    rows = pytest.importorskip("datasets").Dataset.from_dict({"x": [1, 2]})
    assert NONE in croupier.DataLoader(rows.with_transform(lambda batch: batch)).explain()


@pytest.mark.parametrize(
    ("body", "more"),
    [
        ("return ascii(self.x[i] + torch.rand(()))", {}),
        ("return ascii(self.x[i] + np.random.rand())", {}),
        ("return ascii(i), self.rng.random()", {"rng": np.random.default_rng(0)}),
        ("return ascii(i)", {"extra": "set_epoch = print"}),
        ("self.count = i\nreturn i", {}),
    ],
)
def test_a_dataset_that_draws_or_changes_is_not_to_be_materialized(body, more):
    assert NONE in croupier.DataLoader(dataset_with(body, **more)).explain()


class Slow(croupier.Dataset):
    def __init__(self, draw):
        self.draw = draw

    def __len__(self):
        return 8

    def __getitem__(self, index):
        time.sleep(0.005)
        return index + self.draw()


def test_a_draw_that_a_pass_has_shown_rules_out_materialize_and_other_workers():
    list(loader := croupier.DataLoader(Slow(lambda: random.random()), 2))
    text = loader.explain()
    assert NONE in text
    assert "advice: nothing that keeps the batches" in text
    assert "num_workers" not in text


def test_the_generators_are_watched_only_until_a_draw_is_seen(monkeypatch):
    moves, has_moved = [], GeneratorWatch.has_moved
    monkeypatch.setattr(
        GeneratorWatch, "has_moved", lambda watch: moves.append(has_moved(watch)) or moves[-1]
    )
    list(croupier.DataLoader(Slow(lambda: random.random()), 1))
    assert moves == [False, True]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("cls", "draw"), [(croupier.DataLoader, int), (croupier.ResumableDataLoader, random.random)]
)
@pytest.mark.parametrize(
    ("workers", "figures"),
    [
        (0, {}),
        (0, {"fetch_cpu_share": 0.1}),
        (2, {"fetch_seconds": 1}),
        (2, {"fetch_seconds": 4, "first_wait_seconds": 8}),
        (3, {"fetch_seconds": 30}),
    ],
)
def test_advice_on_workers_keeps_the_batches(cls, draw, workers, figures, monkeypatch):
    """The pass is real, but the times that choose the advice are given."""
    times = {"wait_seconds": 10, "work_seconds": 4, "fetch_seconds": 10, "fetch_cpu_share": 0.98}
    monkeypatch.setattr(_diagnosis, "cores", lambda: 2)
    monkeypatch.setattr(
        croupier.dataloader._stats.Measurement, "stats", lambda *_: PassStats(4, **times | figures)
    )
    torch.manual_seed(0)
    expected = list(loader := cls(Slow(draw), 2, num_workers=workers))
    changes = re.findall(r'(\w+)=("\w+"|\w+)', loader.explain().partition("advice:")[2])
    options = {"num_workers": workers} | {name: eval(value) for name, value in changes}
    assert changes
    assert_same(batches_of(Slow(draw), cls, **options)[0], expected)


def test_a_generator_in_a_global_counts_as_a_draw():
    dataset = dataset_with("return len(ascii(i)) + GLOBAL.random() + 0 * int(not sleep(0.004))")
    names = type(dataset).__getitem__.__globals__
    names |= {"GLOBAL": np.random.default_rng(0), "sleep": time.sleep}
    list(loader := croupier.DataLoader(dataset, 2))
    assert "materialize" not in loader.explain()
    with pytest.raises(ValueError, match="would freeze"):
        croupier.materialize(dataset)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("first", ["self.last = i", "pass"])
def test_the_first_line_names_the_slow_line_and_the_last_gives_the_gain(first, workers):
    body = f"{first}\nn = sum(range(self.labels[i] + 200_000))\nreturn self.x[i], n"
    options = {"sampler": [*range(7)] * 40, "num_workers": workers}
    list(loader := croupier.DataLoader(dataset_with(body), 7, **options))
    top, *_, last = loader.explain().splitlines()
    assert re.match(r"measured: .* loading is (100|[89]\d)% line 5, `n = sum", top)
    assert re.fullmatch(
        r"advice: (nothing.*|.*; a pass would be (about|up to) [\d.]+x as fast)", last
    )


def test_the_first_and_the_last_line_both_name_a_slow_sampler():
    def slow_indices():
        for index in range(8):
            time.sleep(0.05)
            yield index

    list(loader := croupier.DataLoader(Slow(int), 2, sampler=slow_indices()))
    top, *_, last = loader.explain().splitlines()
    assert re.search(r"loading is \d+% the sampler", top)
    assert last.startswith("advice: make the sampler cheaper")


@on_linux
def test_waiting_for_a_core_is_not_taken_for_storage():
    program = """
    import multiprocessing, os, croupier
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for _ in range(3):
        multiprocessing.Process(target=all, args=(iter(lambda: 1, 0),), daemon=True).start()
    class Sums(croupier.Dataset):
        __len__ = lambda self: 60
        __getitem__ = lambda self, i: sum(range(300_000))
    list(loader := croupier.DataLoader(Sums(), 2))
    print(loader.stats().fetch_cpu_share > 0.8, "thread" in loader.explain())
    """
    assert run_python(program).split() == ["True", "False"]


def test_with_one_thread_of_torchs_the_other_cores_are_free(monkeypatch):
    monkeypatch.setattr(_diagnosis, "cores", lambda: 8)
    stats = PassStats(100, 100, wait_seconds=10, fetch_seconds=10, fetch_cpu_share=1)
    assert "num_workers=8" in _diagnosis.advice(stats, FetchSetup(native_threads=1), 0)
    assert "no core is free" in _diagnosis.advice(stats, FetchSetup(native_threads=8), 0)


def test_the_advised_cache_holds_the_dataset(tmp_path):
    for at in range(7):
        cv2.imwrite(
            str(tmp_path / f"{at}.png"), np.random.randint(9, size=(400, 400, 3), dtype="u1")
        )
    dataset = reading("return cv2.resize(cv2.imread(f'{self.root}/{i}.png'), (99, 99))", tmp_path)
    expected = list(loader := croupier.DataLoader(dataset, 2))
    loader.cache = re.search(r'advice: a cache: cache="(\w+)"', loader.explain())[1]
    assert_same([list(loader), list(loader)], [expected] * 2)
    assert loader.stats().cache_hits == 7
