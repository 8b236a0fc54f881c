"""What workers do with files, descriptors and memory, and with unusual contexts."""

import multiprocessing.context
import os
import queue
import sys
import threading
from multiprocessing.connection import Connection

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from croupier._run.transport.message import encode
from oracle import assert_matches_torch, on_linux, run_python

pytestmark = pytest.mark.timeout(120)


class ProcessThread(threading.Thread):
    pid = property(lambda self: os.getpid())

    def terminate(self):
        pass


class ThreadQueue(queue.Queue):
    def close(self):
        pass

    cancel_join_thread = close


class ThreadContext(multiprocessing.context.SpawnContext):
    Process = ProcessThread

    def Queue(self):  # noqa: N802
        return ThreadQueue()


def test_a_context_whose_processes_are_threads():
    script = f"""
        import sys; sys.path[:0] = {sys.path!r}
        import croupier, torch
        from test_worker_resources import ThreadContext
        options = dict(num_workers=2, multiprocessing_context=ThreadContext())
        print(*map(int, croupier.DataLoader(list(range(5)), batch_transform=torch.neg, **options)))
    """
    assert run_python(script, timeout=60) == "0 -1 -2 -3 -4\n"


class Logging(theirs.Dataset):
    file = None

    def __init__(self, path):
        self.path = path

    def __len__(self):
        return 16

    def __getitem__(self, index):
        self.file = self.file or self.path.open("a")
        return self.file.write("x")

    def __del__(self):
        if self.file:
            self.file.close()


@on_linux
def test_a_workers_dataset_is_finalised_as_in_torch(tmp_path):
    def program(data):
        path = tmp_path / data.__name__
        list(data.DataLoader(Logging(path), num_workers=1, multiprocessing_context="forkserver"))
        return path.read_text()

    assert_matches_torch(program)


def test_an_error_from_a_signal_handler_in_mid_read_is_raised(monkeypatch):
    def interrupted(connection):
        raise TimeoutError("alarm")

    batches = iter(croupier.DataLoader([1], num_workers=1))
    monkeypatch.setattr(Connection, "recv_bytes", interrupted)
    with pytest.raises(TimeoutError, match="alarm"):
        next(batches)


@pytest.mark.parametrize("rows", [1000, 1024, 2000])
def test_views_of_one_tensor_cost_its_size_once(rows):
    table = torch.rand(rows, 128)
    assert len(encode(table.unbind(1))) < 1.1 * table.nbytes
    (columns,) = croupier.DataLoader([0], num_workers=1, collate_fn=lambda _: table.unbind(1))
    assert torch.equal(torch.stack(columns, 1), table)


@on_linux
def test_each_forked_worker_has_its_own_offset_in_a_file(tmp_path):
    (path := tmp_path / "rows").write_bytes(bytes(range(8)))
    both_have_sought = multiprocessing.Barrier(2)

    class Rows(theirs.Dataset):
        def __len__(self):
            return 8

        def __getitem__(self, index):
            file.seek(index)
            both_have_sought.wait()
            row = file.read(1)
            both_have_sought.wait()
            return row

    with path.open("rb", buffering=0) as file:
        file.seek(3)
        assert b"".join(croupier.DataLoader(Rows(), None, num_workers=2)) == bytes(range(8))
        assert file.tell() == 3


class Mapped(theirs.Dataset):
    def __init__(self, rows):
        self.parts = {"rows": rows}

    def __len__(self):
        return 1

    def __getitem__(self, index):
        rows = self.parts["rows"]
        with open("/proc/self/maps") as maps:
            return int(rows[0, 0]), type(rows).__name__, "rows.npy" in maps.read()


@on_linux
@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_memmap_in_any_dataset_is_mapped_again_by_a_spawned_worker(is_replaced, tmp_path):
    np.save(path := tmp_path / "rows.npy", np.arange(12).reshape(6, 2))
    rows = np.load(path, mmap_mode="r+")
    if is_replaced:
        np.save(tmp_path / "new.npy", np.zeros((6, 2), int))
        (tmp_path / "new.npy").replace(path)
    dataset = theirs.ConcatDataset([Mapped(rows[2:]), Mapped(np.asarray(rows)[::-1])])
    loader = croupier.DataLoader(dataset, None, num_workers=1, multiprocessing_context="spawn")
    assert list(loader) == [[4, "memmap", not is_replaced], [10, "ndarray", not is_replaced]]


@on_linux
def test_kept_large_batches_do_not_run_out_of_descriptors():
    script = """
        import resource, torch, croupier
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        rows = [torch.tensor(float(index)).expand(150_000) for index in range(300)]
        batches = list(croupier.DataLoader(rows, num_workers=2))
        print([int(batch[0, -1]) for batch in batches] == list(range(300)))
    """
    assert run_python(script) == "True\n"


def test_more_workers_than_can_be_waited_on_at_once(monkeypatch):
    sizes, wait = [], multiprocessing.connection.wait
    monkeypatch.setattr("croupier._run.transport.channel._MOST_AT_ONCE", 2)
    monkeypatch.setattr(
        "croupier._run.transport.channel.wait",
        lambda group, timeout: sizes.append(len(group)) or wait(group, timeout),
    )
    assert list(map(int, croupier.DataLoader(list(range(9)), num_workers=2))) == list(range(9))
    assert max(sizes) == 2


def test_a_forked_worker_sends_the_rows_of_a_memmap_by_value(tmp_path):
    rows = np.memmap(tmp_path / "rows", np.int64, "w+", shape=(2, 3))
    (batch,) = croupier.DataLoader(rows, 2, collate_fn=list, num_workers=1)
    rows[:] = 7
    assert np.sum(batch) == 0
