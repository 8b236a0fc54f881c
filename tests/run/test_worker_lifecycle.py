"""However a pass with workers ends, nothing is left behind and nothing hangs."""

import contextlib
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path

import croupier
import numpy as np
import pytest
import torch
from croupier._run.device.look_ahead import LookAhead
from oracle import FORKING, run_python

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
    pytest.mark.timeout(90),
]


class Bulky(croupier.Dataset):
    """Each sample has more inline bytes than a pipe holds, and a tensor in shared memory."""

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return index, os.getpid(), *torch.ones(4, 100_000), torch.ones(200_000)


def shared_files():
    return sorted(Path("/dev/shm").glob("torch*"))


def resources():
    children = []
    for task in os.listdir("/proc/self/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # A thread may just end.
            children += Path(f"/proc/self/task/{task}/children").read_text().split()
    return threading.active_count(), children, os.listdir("/proc/self/fd"), shared_files()


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.fixture
def leaves_nothing():
    gc.collect()
    gc.disable()  # Cleaning up must not wait for the collector.
    time.sleep(0.05)
    before = resources()
    yield
    try:
        assert eventually(lambda: resources() == before), (before, resources())
    finally:
        gc.enable()


@pytest.mark.usefixtures("leaves_nothing")
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("device", [None, "cpu"])
def test_an_end_a_break_an_exception_and_a_dropped_iterator(persistent, device):
    loader = croupier.DataLoader(
        Bulky(), num_workers=2, persistent_workers=persistent, device=device
    )
    iter(loader)
    for _ in loader:
        break
    try:
        for _ in loader:
            raise KeyError
    except KeyError:
        pass
    assert [int(batch[0]) for batch in loader] == list(range(20))


@pytest.mark.usefixtures("leaves_nothing")
def test_an_error_in_a_worker():
    with contextlib.suppress(ZeroDivisionError):
        list(croupier.DataLoader(Bulky(), num_workers=2, collate_fn=lambda batch: 1 / 0))
        pytest.fail("the error was lost")


@pytest.mark.usefixtures("leaves_nothing")
def test_an_iterator_in_a_cycle_stops_its_workers_gently():
    cycle = [iter(croupier.DataLoader(Bulky(), num_workers=2))]
    cycle.append(cycle)
    workers = multiprocessing.active_children()
    del cycle
    gc.collect()
    assert [worker.exitcode for worker in workers] == [0, 0]


@pytest.mark.parametrize("thread", ["main", "other"])
def test_a_worker_killed_halfway_through_a_message_is_an_error(thread):
    script = """
        import os, signal, sys, threading, time, torch, croupier
        dataset = [torch.ones(4, 100_000).unbind()] * 20
        collate = lambda batch: (os.getpid(), batch)

        def run():
            try:
                for pid, _ in croupier.DataLoader(dataset, num_workers=2, collate_fn=collate):
                    time.sleep(0.3)
                    os.kill(pid, signal.SIGKILL)
            except RuntimeError as error:
                print(error)

        if sys.argv[1] == "main":
            run()
        else:
            threading.Thread(target=run).start()
    """
    assert "DataLoader worker (pid" in run_python(script, thread, timeout=60)


IN_MID_EPOCH = """
    import os, sys, time, torch, croupier
    dataset = [torch.ones(4, 100_000).unbind()] * 20
    collate = lambda batch: (os.getpid(), batch)
    options = dict(num_workers=2, persistent_workers=True)
    loader = croupier.DataLoader(dataset, collate_fn=collate, **options)
    batches = iter(loader)
    pids = next(batches)[0], next(batches)[0]
"""


@pytest.mark.parametrize("ending", ["exit", "SIGINT", "SIGKILL"])
def test_the_workers_go_when_the_main_process_does(ending):
    script = textwrap.dedent(IN_MID_EPOCH) + "time.sleep(0.3); print(*pids, flush=True); input()"
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    before = shared_files()
    with subprocess.Popen(
        [sys.executable, "-c", FORKING + script], start_new_session=True, **pipes
    ) as main:
        pids = main.stdout.readline().decode().split()
        if ending == "SIGINT":
            os.killpg(main.pid, signal.SIGINT)
        elif ending == "SIGKILL":
            main.kill()
        main.communicate(b"\n", timeout=40)
    assert len(pids) == 2
    assert eventually(lambda: not any(map(is_running, pids)))
    assert shared_files() == before


def test_the_workers_of_a_fork_server_go_when_the_main_process_is_killed():
    script = """
        import os, signal, croupier
        loader = croupier.DataLoader(range(9), num_workers=1, multiprocessing_context="forkserver")
        batches = iter(loader)
        next(batches)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    # A worker that stayed would hold the pipes open.
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, timeout=60, check=False)
    assert done.returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    "child", ["pass", "del batches, loader", "print(len(list(loader)))", "next(batches)"]
)
def test_a_fork_in_mid_epoch_leaves_the_parents_workers_alone(child):
    script = textwrap.dedent(IN_MID_EPOCH) + textwrap.dedent(f"""
        if os.fork() == 0:
            try:
                {child}
            except RuntimeError as error:
                print(error)
            sys.exit()
        os.wait()
        print(len(list(batches)), len(list(loader)))
    """)
    *from_child, from_parent = run_python(script, timeout=60).splitlines()
    assert from_parent == "18 20"
    if child.startswith(("print", "next")):
        assert from_child[0] == "20" or "belong to the parent" in from_child[0]


@pytest.mark.usefixtures("leaves_nothing")
def test_an_error_that_waits_in_the_look_ahead():
    loader = croupier.DataLoader(
        range(4), num_workers=2, collate_fn=lambda batch: 1 / (1 - batch[0])
    )
    assert next(LookAhead(iter(loader))) == 1


def test_a_message_that_is_being_read_does_not_count_as_cut_short(monkeypatch):
    """With pinning, another thread may be reading when `iter(loader)` asks."""
    batches, seen = iter(croupier.DataLoader([1], num_workers=1)), []
    receive = Connection.recv_bytes
    monkeypatch.setattr(
        Connection,
        "recv_bytes",
        lambda self: seen.append(batches._slot.pool.is_reusable) or receive(self),
    )
    next(batches)
    assert seen == [True]


def test_ctrl_c_halfway_through_a_message_costs_only_that_pass(monkeypatch):
    def interrupted(connection):
        os.read(connection.fileno(), 10)
        raise KeyboardInterrupt

    loader = croupier.DataLoader(Bulky(), num_workers=1, persistent_workers=True)
    batches = iter(loader)
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "recv_bytes", interrupted)
        with pytest.raises(KeyboardInterrupt):
            next(batches)
    with pytest.raises(RuntimeError, match="start the pass again"):
        next(batches)
    assert [int(batch[0]) for batch in loader] == list(range(20))


@pytest.mark.parametrize(
    "collate", ["croupier.default_collate", "torch.utils.data.default_collate"]
)
def test_kept_batches_hold_no_descriptors(collate):
    script = f"""
        import resource, torch, croupier
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        loader = croupier.DataLoader(list(torch.ones(2000, 3)), num_workers=2, collate_fn={collate})
        print(len(list(loader)))
    """
    assert run_python(script) == "2000\n"


def private_mebibytes(samples):
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Private_Dirty")) / 1024


@pytest.mark.parametrize("data", [croupier, torch.utils.data])
def test_a_forked_worker_does_not_copy_a_splits_indices(data):
    split, _ = data.random_split(range(3_000_000), [0.9, 0.1])
    sampler = np.random.default_rng(0).integers(len(split), size=100_000).tolist()
    sizes = list(
        croupier.DataLoader(
            split, 500, sampler=sampler, num_workers=1, collate_fn=private_mebibytes
        )
    )
    assert sizes[-1] - sizes[0] < 15
