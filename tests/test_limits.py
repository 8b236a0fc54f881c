"""Memory, Ctrl-C, threads and forks."""

import gc
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import croupier
import pytest
import torch
from oracle import run_python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits and signals")


@pytest.mark.parametrize(
    "work",
    [
        lambda: croupier.randperm(2**40),
        lambda: croupier.randperm(2**70),
        lambda: next(iter(croupier.RandomSampler(range(2**60)))),
        lambda: next(iter(croupier.SubsetRandomSampler(range(2**60)))),
        lambda: next(iter(croupier.DistributedSampler(range(2**60), 2, 0))),
        lambda: croupier.random_split(range(2**60), [0.5, 0.5]),
        lambda: next(iter(croupier.DataLoader(torch.ones(1).expand(2**60), 2**59))),
        lambda: next(iter(croupier.DataLoader(torch.ones(1).expand(8, 2**50), 2))),
    ],
)
def test_too_big_for_memory(work):
    with pytest.raises(MemoryError, match="not enough memory"):
        work()


def test_a_refused_shuffle_leaves_the_generator_alone():
    before = torch.get_rng_state()
    with pytest.raises(MemoryError):
        croupier.randperm(2**40)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_huge_batch_size_costs_only_what_there_is():
    assert [len(batch) for batch in croupier.DataLoader(torch.ones(5), 2**62, shuffle=True)] == [5]


@on_linux
def test_under_a_memory_cap_nothing_aborts():
    script = """
        import resource, torch, croupier
        weights = torch.ones(60_000_000, dtype=torch.double)
        samplers = [croupier.WeightedRandomSampler(weights, 9, flag) for flag in (True, False)]
        samplers += [croupier.RandomSampler(range(200_000_000))]
        samplers += [croupier.BatchSampler(croupier.SequentialSampler(range(10**7)), 10**7, False)]
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + 200 * 2**20,) * 2)
        for sampler in samplers:
            try:
                next(iter(sampler))
            except MemoryError:
                print("refused")
    """
    assert run_python(script).split() == ["refused"] * 4


class StopError(Exception):
    pass


@on_linux
@pytest.mark.parametrize(
    "work",
    [
        lambda: croupier.randperm(60_000_000),
        lambda: next(iter(croupier.RandomSampler(range(220_000_000)))),
        lambda: sum(croupier.RandomSampler(range(60_000_000))),
        lambda: next(iter(croupier.DistributedSampler(range(10**8), 10**8, 10**8 - 1))),
        lambda: next(iter(croupier.WeightedRandomSampler(torch.rand(40_000_000), 1, False))),
    ],
)
def test_a_signal_stops_long_work(work):
    # Python merges signals that it has not handled, so a third call proves that Rust looked.
    calls = []

    def handler(number, frame):
        calls.append((frame.f_code, frame.f_lasti))
        if calls[-3:] == [calls[-1]] * 3:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            raise StopError

    previous = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.005, 0.005)
    try:
        with pytest.raises(StopError):
            work()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_the_gather_releases_the_gil():
    batches = iter(croupier.DataLoader(torch.ones(1).expand(50, 2**22), 2))
    may_run, has_run = threading.Event(), []
    thread = threading.Thread(target=lambda: has_run.append(may_run.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread runs only if the GIL is given up.
    try:
        thread.start()
        next(batches)
        may_run.set()
        kept = list(batches)
        assert has_run
    finally:
        sys.setswitchinterval(interval)
        thread.join()
    assert len(kept) == 24


def test_threads_never_get_the_same_shuffle():
    with ThreadPoolExecutor(4) as pool:
        starts = list(
            pool.map(lambda _: tuple(croupier.randperm(100_000)[:4].tolist()), range(200))
        )
    assert len(set(starts)) == 200


@on_linux
def test_a_fork_in_mid_pass_continues_on_both_sides():
    script = """
        import os, torch, croupier
        batches = iter(croupier.DataLoader(torch.arange(5000), 100, shuffle=True))
        next(batches)
        is_parent = os.fork()
        os.write(1, b"%d\\n" % hash(tuple(index for batch in batches for index in batch.tolist())))
        os.wait() if is_parent else os._exit(0)
    """
    parent, child = run_python(script).split()
    assert parent == child


def test_threads_that_share_an_iterator_lose_no_batch():
    batches = iter(croupier.DataLoader(torch.arange(200)[:, None].expand(200, 2**17), 2))
    with ThreadPoolExecutor(3) as pool:
        shares = pool.map(lambda _: [int(batch[0, 0]) for batch in batches], range(3))
    assert sorted(first for share in shares for first in share) == list(range(0, 200, 2))


def test_a_half_built_batch_is_hidden_from_the_collector():
    class Keys:
        def __len__(self):
            return 4

        def __getitem__(self, position):
            [each.copy() for each in gc.get_objects(0) if type(each) is list]
            return position

    (batch,) = croupier.BatchSampler(croupier.SubsetRandomSampler(Keys()), 4, False)
    assert sorted(batch) == [0, 1, 2, 3]
    assert gc.is_tracked(batch)
