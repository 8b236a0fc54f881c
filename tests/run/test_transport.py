"""What worker processes are sent, and the memory in which their batches come back."""

import multiprocessing
import os
import resource
import threading
import time

import croupier
import numpy as np
import pytest
import torch
from oracle import assert_matches_torch, assert_same, on_linux, run_python

pytestmark = on_linux


class Large(croupier.Dataset):
    def __len__(self):
        return 48

    def __getitem__(self, index):
        self.last = index
        return torch.full((3, 128, 128), float(index)), np.full(70_000, index)


def stacked_by_hand(samples):
    images = torch.stack([image for image, _ in samples])
    return images.permute(0, 2, 3, 1), images[:, 1:], images.half()


each_collate = pytest.mark.parametrize("collate", [None, stacked_by_hand])


@each_collate
def test_memory_is_used_again_once_its_last_tensor_is_gone(collate):
    addresses, kept = set(), {}
    for at, batch in enumerate(croupier.DataLoader(Large(), 3, num_workers=1, collate_fn=collate)):
        addresses.add(batch[0].data_ptr())
        assert batch[0].flatten()[0] == 3 * at
        if at in (1, 4):
            kept[at] = batch[0][0].numpy()
    assert all((view == 3 * at).all() for at, view in kept.items())
    assert len(addresses) <= 12


@each_collate
def test_a_loop_that_keeps_its_batches(collate):
    def program(data):
        options = {"num_workers": 2, "persistent_workers": True, "collate_fn": collate}
        loader = data.DataLoader(Large(), 3, True, **options)
        return [list(loader) for _ in range(6)]

    assert_matches_torch(program)


class WithTheLast:
    last = None

    def __call__(self, samples):
        batch = croupier.default_collate(samples)[0]
        pair, self.last = (batch, batch if self.last is None else self.last), batch
        return pair


def test_a_collate_function_that_keeps_a_batch():
    loader = croupier.DataLoader(Large(), 3, num_workers=1, collate_fn=WithTheLast())
    firsts = [(int(now[0, 0, 0, 0]), int(last[0, 0, 0, 0])) for now, last in loader]
    assert firsts == [(at, max(at - 3, 0)) for at in range(0, 48, 3)]


def test_a_forked_process_keeps_the_batch_that_it_was_given():
    def check(batch, go_on):
        go_on.wait()
        os._exit(int(batch.numpy().max()) != 2)

    batches, go_on = iter(croupier.DataLoader(Large(), 3, num_workers=1)), multiprocessing.Event()
    (child := multiprocessing.Process(target=check, args=(next(batches)[0], go_on))).start()
    assert sum(1 for _ in batches) == 15
    go_on.set()
    child.join()
    assert child.exitcode == 0


def no_large_files(_):
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))


@each_collate
def test_without_shared_memory_batches_cross_the_pipe(collate):
    options = {"num_workers": 2, "worker_init_fn": no_large_files, "collate_fn": collate}
    with pytest.warns(UserWarning, match="no shared memory") as warned:
        batches = list(croupier.DataLoader(Large(), 3, timeout=60, **options))
    assert len(warned) == 1
    assert_same(batches, list(torch.utils.data.DataLoader(Large(), 3, collate_fn=collate)))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_lambdas_and_the_classes_of_a_notebook(method):
    program = f"""
    import collections, croupier
    Pair, POWER = collections.namedtuple("Pair", "index square"), 2
    class Squares(croupier.Dataset):
        __len__ = lambda self: 4
        __getitem__ = lambda self, i: Pair(i, i**POWER)
    options = dict(collate_fn=lambda rows: rows[-1], worker_init_fn=lambda _: None)
    loader = croupier.DataLoader(
        Squares(), 2, num_workers=1, multiprocessing_context={method!r}, **options
    )
    print([(type(each) is Pair, *each) for each in loader])
    """
    assert run_python(program).strip() == "[(True, 1, 1), (True, 3, 9)]"


@pytest.mark.filterwarnings("ignore:Got pickle error")
def test_what_cannot_be_pickled_is_named():
    (dataset := Large()).parts = {"guard": [threading.Lock()]}
    loader = croupier.DataLoader(
        croupier.Subset(dataset, [0]), num_workers=1, multiprocessing_context="spawn"
    )
    with pytest.raises(TypeError, match=r"Large\.parts\['guard'\]\[0\] cannot be pickled"):
        iter(loader)


def test_spawned_workers_start_side_by_side(tmp_path):
    """Each waits, as it imports the script, until the other has come that far."""
    (script := tmp_path / "train.py").write_text(f"""
import os, time
if __name__ == "__main__":
    import croupier
    rows = [str(each) for each in range(200_000)]
    loader = croupier.DataLoader(rows, 100_000, num_workers=2, multiprocessing_context="spawn")
    assert [batch[0] for batch in loader] == ["0", "100000"]
else:
    open(f"{tmp_path}/{{os.getpid()}}", "w").close()
    while len(os.listdir({str(tmp_path)!r})) < 3:
        time.sleep(0.01)
""")
    run_python("import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", str(script))


class Logged(croupier.Dataset):
    """It notes each read in a file."""

    def __init__(self, log):
        self.log = log

    def __len__(self):
        return 12

    def __getitem__(self, index):
        with open(self.log, "a") as file:
            file.write(".")
        return index, torch.rand(1), getattr(self, "level", torch.zeros(())).item()


def resumable(dataset, **options):
    return croupier.ResumableDataLoader(dataset, 2, seed=1, num_workers=2, **options)


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize("epochs", [None, [0, 1, 2, 3], [0, 5, 3, 4]])
def test_persistent_workers_begin_the_next_epoch(epochs, is_sharded, tmp_path):
    def passes(log, **options):
        sampler = croupier.RandomSampler(dataset := Logged(tmp_path / log))
        sampler = croupier.ShardedSampler(sampler, 1, 0) if is_sharded else sampler
        loader = resumable(dataset, sampler=sampler, **options)
        for epoch in epochs or [None] * 4:
            if epoch is not None:
                loader.set_epoch(epoch)
            yield list(loader)
        deadline = time.monotonic() + 30
        while options and dataset.log.stat().st_size < reads and time.monotonic() < deadline:
            time.sleep(0.01)

    # Two batches are early for the epoch that never comes, and for each that was not foreseen.
    reads = 48 + 4 * (3 if epochs == [0, 5, 3, 4] else 1)
    assert_same(list(passes("early", persistent_workers=True)), list(passes("late")))
    assert (tmp_path / "early").stat().st_size == reads


def test_an_edit_of_shared_memory_between_epochs_is_seen(tmp_path):
    (dataset := Logged(tmp_path / "log")).level = torch.zeros(()).share_memory_()
    loader = resumable(dataset, persistent_workers=True)
    for level in range(3):
        dataset.level.fill_(level)
        assert {each for *_, levels in loader for each in levels.tolist()} == {level}


class Labels(croupier.Dataset):
    def __init__(self, path, how):
        self.path, self.how, self.file = path, how, open(path, "rb")  # noqa: SIM115
        self.mapped = np.memmap(path, np.uint8, "r") if how == "mapped" else None

    def __len__(self):
        return 12

    def __getitem__(self, index):
        if self.how == "opened":
            return self.path.read_bytes()[index]
        return (
            int(self.mapped[index])
            if self.how == "mapped"
            else os.pread(self.file.fileno(), 999, index)[0]
        )


@pytest.mark.parametrize("how", ["opened", "mapped", "held"])
def test_a_file_that_is_rewritten_between_epochs(how, tmp_path):
    (path := tmp_path / "labels").write_bytes(bytes(2000))
    loader = resumable(dataset := Labels(path, how), persistent_workers=True)
    with dataset.file, open(path, "r+b", buffering=0) as file:
        for epoch in range(3):
            time.sleep(0.1)  # The workers are ahead by now.
            os.pwrite(file.fileno(), bytes([epoch]) * 2000, 0)
            assert set(torch.cat(list(loader)).tolist()) == {epoch}


def test_many_large_tensors_in_a_batch_take_few_descriptors():
    program = """
    import resource, croupier, torch
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    collate = lambda rows: [torch.full((140_000,), float(each)) for each in rows]
    loader = croupier.DataLoader(range(640), 160, num_workers=1, collate_fn=collate)
    print([int(each[0]) for batch in loader for each in batch] == list(range(640)))
    """
    assert run_python(program).strip() == "True"


def test_a_view_outlives_a_move_to_shared_memory():
    views = []
    for images, _ in croupier.DataLoader(Large(), 3, num_workers=1):
        views.append(images.numpy())
        images.share_memory_()
    assert [int(each.min()) for each in views] == list(range(0, 48, 3))


def test_large_views_of_one_tensor_still_share_it():
    def shifted(samples):
        return (x := torch.stack(samples))[:, :-1], x[:, 1:]

    ((x, y),) = croupier.DataLoader([torch.zeros(200_000)], num_workers=1, collate_fn=shifted)
    x[0, 1] = 7
    assert y[0, 0] == 7


def test_a_lambda_under_spawn_has_the_workers_generators_and_globals(tmp_path):
    (script := tmp_path / "train.py").write_text("""
import croupier, torch
from random import uniform
from numpy.random import rand
def start(worker):
    global level
    level = worker
level = None
if __name__ == "__main__":
    scale, results = 2, []
    for data, method in ((croupier, "spawn"), (torch.utils.data, "fork")):
        torch.manual_seed(0)
        collate = lambda _: (uniform(0, 1), rand(), level * scale)
        options = dict(collate_fn=collate, worker_init_fn=start, multiprocessing_context=method)
        results.append(list(data.DataLoader(range(2), num_workers=2, **options)))
    assert results[0] == results[1], results
""")
    run_python("import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')", str(script))
