"""Signals, threads and forks give a right result or an exception."""

import gc
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import croupier
import numpy as np
import pytest
import torch
from oracle import on_linux, outcome, run_python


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


def taken_by_threads(batches):
    """As in torch, a thread that comes while another is inside the sampler gets a `ValueError`."""

    def take_all(_):
        taken = []
        while (batch := outcome(batches.__next__)) is not StopIteration:
            taken += [] if batch is ValueError else [batch]
        return taken

    with ThreadPoolExecutor(3) as pool:
        return [batch for share in pool.map(take_all, range(3)) for batch in share]


@pytest.mark.parametrize(("batch_size", "width"), [(7, 1), (50_000, 1), (2, 2**16)])
def test_threads_that_share_an_iterator_get_each_row_once(batch_size, width):
    indices = torch.arange(100 * batch_size)
    loader = croupier.DataLoader(indices[:, None].expand(-1, width), batch_size, shuffle=True)
    assert torch.equal(torch.cat(taken_by_threads(iter(loader)))[:, -1].sort().values, indices)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: croupier.RandomSampler(range(n)),
        lambda n: croupier.SubsetRandomSampler(range(n)),
        lambda n: croupier.WeightedRandomSampler(torch.ones(n), n, replacement=False),
        lambda n: croupier.ClassBalancedSampler(np.arange(n) % 2),
        lambda n: croupier.TokenBudgetBatchSampler(np.ones(n, int), 100),
        lambda n: croupier.ShardedSampler(croupier.TokenBudgetBatchSampler(np.ones(n, int), 100)),
    ],
)
def test_threads_that_share_a_samplers_iterator_get_each_index_once(make):
    # Setting up a pass of this length gives up the GIL.
    for _ in range(3):
        assert np.array_equal(np.sort(taken_by_threads(iter(make(50_000))), None), range(50_000))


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


@on_linux
@pytest.mark.parametrize("replacement", [True, False])
def test_a_signal_handler_that_frees_the_weights(replacement):
    weights = torch.rand(40_000_000, dtype=torch.double)
    indices = iter(croupier.WeightedRandomSampler(weights, len(weights), replacement))
    previous = signal.signal(signal.SIGVTALRM, lambda *_: weights.untyped_storage().resize_(0))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        with pytest.raises(RuntimeError, match="resized or moved"):
            next(indices)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_weights_that_are_moved_just_before_they_are_read(monkeypatch):
    weights = torch.zeros(10_000_000, dtype=torch.double).index_fill_(0, torch.tensor(5), 1)
    move = lambda _: int(weights.share_memory_().is_shared())  # noqa: E731
    monkeypatch.setattr("croupier._index.native.draw_key", move)
    assert list(croupier.WeightedRandomSampler(weights, 2)) == [5, 5]


def test_an_index_whose_own_code_frees_a_tensor_of_the_batch():
    class Freeing(np.int64):
        def __index__(self):
            x.set_(torch.full((4, 1), 7))
            storage.resize_(0)
            return 0

    x = torch.ones(4, 2**23, dtype=torch.int64)[:, :1]
    storage = x.untyped_storage()
    subset = croupier.Subset(torch.arange(4), [0, Freeing(0), 0, 0])
    dataset = croupier.StackDataset(subset, x, subset)
    _, rows, _ = next(iter(croupier.DataLoader(dataset, 4)))
    assert rows.tolist() == [[7]] * 4


# Row `i` holds `i` throughout. The tensor is large enough to be unmapped when freed.
RACE = """
    import os, sys, threading, torch, croupier
    torch.set_num_threads(2)
    sys.setswitchinterval(1e-5)
    fresh = lambda: torch.arange(640, dtype=torch.int32)[:, None].repeat(1, 2**14)
    x, indices = fresh(), list(range(640))
    tensors = croupier.TensorDataset(x, torch.arange(640))
    loader = croupier.DataLoader(croupier.Subset(tensors, indices), 320, shuffle=True)
    is_right = lambda batch: (batch[0].numpy()[:, ::999].T == batch[1].numpy()).all()
    is_over = threading.Event()

    def keep_doing(work):
        def loop():
            while not is_over.is_set():
                work()

        (thread := threading.Thread(target=loop)).start()
        return thread
"""


@pytest.mark.parametrize(
    "edit",
    [
        "x.set_(fresh())",
        "setattr(x, 'data', fresh())",
        "setattr(tensors, 'tensors', (fresh(), torch.arange(640)))",
        "indices.reverse()",
        "indices.__setitem__(slice(None), torch.randperm(640).tolist())",
    ],
)
def test_another_thread_edits_the_dataset(edit):
    script = f"""
    thread = keep_doing(lambda: {edit})
    try:
        print(all(is_right(batch) for _ in range(40) for batch in loader))
    finally:
        is_over.set()
    """
    assert run_python(RACE + script) == "True\n"


@on_linux
def test_a_fork_while_another_thread_gathers():
    script = """
    def gather():
        global batches
        list(batches := iter(loader))

    batches = iter(loader)
    thread = keep_doing(gather)
    for _ in range(15):
        if os.fork() == 0:
            # The other thread's pass goes on, unless that thread was in the middle of a draw.
            try:
                rest = list(batches)
            except (RuntimeError, ValueError):
                rest = []
            os._exit(not all(map(is_right, rest + list(loader))))
        print(os.wait()[1])
    is_over.set()
    """
    assert run_python(RACE + script).split() == ["0"] * 15


@on_linux
def test_a_fork_while_another_thread_first_looks_up_a_name_of_torch():
    script = """
    import builtins, signal
    real_import, is_looking, has_forked = builtins.__import__, threading.Event(), threading.Event()

    def slow_import(name, *more):
        if name == "torch" and threading.current_thread().name == "first":
            is_looking.set()
            has_forked.wait()
        return real_import(name, *more)

    batches, builtins.__import__ = iter(loader), slow_import
    threading.Thread(target=next, args=[batches], name="first").start()
    assert is_looking.wait(60)
    if os.fork() == 0:
        signal.alarm(30)
        os._exit(not all(map(is_right, loader)))
    has_forked.set()
    print(os.wait()[1])
    """
    assert run_python(RACE + script) == "0\n"
