"""`stats()`, and what `explain()` makes of it.

Only sleeps are timed, and only from below. The advice is tested on figures that are given.
"""

import copy
import time
from dataclasses import replace

import croupier
import pytest
import torch
from croupier import DataLoader
from croupier.dataloader import PassStats, _diagnosis
from croupier.dataloader._stats import FetchSetup

each_way = pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "worker_method": "thread"}]
)


class Sleepy(croupier.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        time.sleep(0.4 if index == 7 else 0.002)
        return None if index < 3 else index


def slowly(value):
    time.sleep(0.01)
    return value


@each_way
@pytest.mark.parametrize("cls", [DataLoader, croupier.ResumableDataLoader])
@pytest.mark.filterwarnings("ignore:SkipNone")
def test_each_stage_is_counted(cls, options):
    if "worker_method" in options and cls is not DataLoader:
        options = {}
    dataset, collate = croupier.Subset(Sleepy(), range(11, -1, -1)), croupier.SkipNone(slowly)
    loader = cls(dataset, 2, collate_fn=collate, batch_transform=slowly, device="cpu", **options)
    assert loader.stats() == PassStats()
    start = time.perf_counter()
    for step, _ in enumerate(loader, 1):
        assert loader.stats().batches == step
        time.sleep(0.01)
    elapsed, stats = time.perf_counter() - start, loader.stats()
    assert (stats.batches, stats.whole_batches, stats.skipped) == (5, 0, 3)
    assert min(stats.work_seconds, stats.collate_seconds, stats.transform_seconds) >= 0.05
    assert 0 < stats.first_wait_seconds < stats.wait_seconds <= elapsed - stats.work_seconds
    assert stats.fetch_seconds > stats.slowest_seconds[0] >= 0.4
    assert (stats.transport_seconds > 0) == (options == {"num_workers": 2})
    assert stats.transfer_seconds > 0
    assert 0 < stats.fetch_cpu_share < 0.5
    assert stats.slowest_indices[0] == 4
    assert "advice: look at the slow sample at index 4" in loader.explain()


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "multiprocessing_context": "fork"}])
def test_whole_batches_are_counted_and_each_pass_starts_anew(options):
    batches = [[0, 1], [True], [2], [99]]
    loader = DataLoader(torch.arange(9).view(9, 1), batch_sampler=iter(batches), **options)
    assert "measured" not in loader.explain()
    with pytest.raises(IndexError):
        list(loader)
    assert (loader.stats().batches, loader.stats().whole_batches) == (3, 2)
    assert loader.stats().fetch_seconds > 0
    assert "for 3 batches" in loader.explain()
    assert copy.copy(loader).stats() == PassStats()
    assert list(loader) == []
    assert loader.stats().batches == 0


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_is_measured(workers):
    class Slow(croupier.IterableDataset):
        def __iter__(self):
            return map(slowly, range(6))

    list(loader := DataLoader(Slow(), 2, num_workers=workers))
    assert (loader.stats().batches, loader.stats().whole_batches) == (3, 0)
    assert loader.stats().fetch_seconds >= 0.06


COMPUTING = PassStats(100, wait_seconds=10, work_seconds=1, fetch_seconds=10, fetch_cpu_share=0.98)
INLINE = FetchSetup(may_use_threads=True, remedy="materialize it")


@pytest.mark.parametrize(
    ("figures", "staff", "samples", "advice"),
    [
        ({"work_seconds": 100}, {}, 3200, "nothing, since the model"),
        ({}, {}, 3200, "more workers: num_workers=4"),
        ({}, {}, 10**6, "a fast path: materialize it"),
        ({"fetch_seconds": 42}, {"processes": 4}, 3200, "a fast path"),
        (
            {"fetch_seconds": 170, "fetch_cpu_share": 0.24},
            {"processes": 16},
            3200,
            "fewer workers: num_workers=4",
        ),
        ({"fetch_seconds": 1}, {"processes": 2}, 3200, "fewer workers: num_workers=0"),
        (
            {"fetch_cpu_share": 0.02},
            {},
            3200,
            'threads: worker_method="thread" with num_workers=10',
        ),
        ({"fetch_seconds": 170, "fetch_cpu_share": 0.01}, {"processes": 16}, 3200, "threads"),
        ({"fetch_cpu_share": 0.02}, {"may_use_threads": False}, 3200, "more workers"),
        ({"fetch_seconds": 42, "fetch_cpu_share": 0.02}, {"threads": 4}, 3200, "more workers"),
        ({"fetch_seconds": 42, "fetch_cpu_share": 0.25}, {"threads": 4}, 3200, "worker processes"),
        (
            {"fetch_seconds": 4, "first_wait_seconds": 8},
            {"processes": 2},
            3200,
            "workers that stay: persistent_workers=True",
        ),
        (
            {"slowest_indices": (17,), "slowest_seconds": (5,)},
            {},
            3200,
            "look at the slow sample at index 17",
        ),
        ({}, {"may_draw": True}, 3200, "nothing that keeps the batches: more workers would help"),
        ({}, {"is_stream": True}, 3200, "nothing that keeps the batches"),
        ({}, {"may_draw": True, "is_resumable": True}, 3200, "more workers"),
        ({"fetch_seconds": 1, "transform_seconds": 9}, {}, 3200, "make batch_transform"),
        ({"fetch_seconds": 1, "collate_seconds": 9}, {}, 3200, "make collate_fn"),
        ({"fetch_seconds": 1}, {}, 3200, "make the sampler"),
        ({"batches": 10**6, "whole_batches": 10**6}, {"remedy": None}, 0, "nothing, since batches"),
    ],
)
def test_the_one_change(monkeypatch, figures, staff, samples, advice):
    monkeypatch.setattr(_diagnosis, "cores", lambda: 4)
    given = _diagnosis.advice(replace(COMPUTING, **figures), INLINE._replace(**staff), samples)
    assert given.startswith(advice)
