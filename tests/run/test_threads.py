"""`worker_method="thread"`."""

import copy
import gc
import random
import threading
import time
from functools import partial
from itertools import islice

import croupier
import numpy as np
import pytest
import torch
from croupier import DataLoader, ResumableDataLoader, get_worker_info
from oracle import assert_matches_torch, assert_same, outcome, run_python
from pictures import training, write_folder
from torchvision import datasets, transforms

pytestmark = [
    pytest.mark.timeout(60),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]
threaded = partial(DataLoader, worker_method="thread")


class Calling(croupier.Dataset):
    def __init__(self, read, length=12):
        self.read, self.length = read, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(0)
        return self.read(index)


def live_workers():
    return [each for each in threading.enumerate() if each.name.startswith("croupier worker")]


@pytest.fixture(autouse=True)
def _leaves_no_thread():
    gc.disable()  # Cleaning up must not wait for the collector.
    yield
    left = live_workers()
    gc.enable()
    assert not left


def where(index):
    info = get_worker_info()
    return index, info.id, info.num_workers, info.seed, len(info.dataset)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("size", [None, 5])
def test_the_batches_the_draws_and_the_worker_info_are_those_of_processes(persistent, size):
    def program(data):
        cls = threaded if data is croupier else data.DataLoader
        loader = cls(Calling(where), size, True, num_workers=3, persistent_workers=persistent)
        return [list(loader), list(islice(loader, 2)), list(loader)]

    assert_matches_torch(program)
    assert get_worker_info() is None


def test_the_threads_read_at_once():
    together = threading.Barrier(4, timeout=20)
    assert len(list(threaded(Calling(lambda _: together.wait()), num_workers=4))) == 12


def test_an_error_waits_for_its_turn_and_the_pass_goes_on():
    batches = iter(threaded(Calling(lambda at: at // (at != 5)), 2, num_workers=3, collate_fn=list))
    assert [next(batches), next(batches)] == [[0, 1], [2, 3]]
    with pytest.raises(ZeroDivisionError, match=r"at index 5\n.*worker thread 2"):
        next(batches)
    assert list(batches) == [[6, 7], [8, 9], [10, 11]]


@pytest.mark.parametrize("error", [SystemExit, StopIteration])
def test_an_exit_in_a_thread_is_an_error(error):
    def read(_):
        raise error

    assert outcome(lambda: list(threaded(Calling(read), num_workers=2))) is RuntimeError


def test_a_timeout_and_out_of_order_delivery():
    go_on = threading.Event()
    dataset = Calling(lambda at: at if at else go_on.wait(20) * 0)
    batches = iter(threaded(dataset, None, num_workers=2, timeout=0.05))
    with pytest.raises(RuntimeError, match=r"timed out after 0\.05 seconds"):
        next(batches)
    unordered = iter(threaded(dataset, None, num_workers=2, in_order=False))
    early = list(islice(unordered, 8))
    go_on.set()
    assert 0 not in early
    assert sorted([*early, *unordered]) == list(range(12))


@pytest.mark.parametrize("persistent", [False, True])
def test_the_threads_stop_however_a_pass_ends(persistent):
    loader = threaded(Calling(lambda at: at), num_workers=2, persistent_workers=persistent)
    iter(loader), next(iter(loader))
    assert outcome(lambda: [1 // (3 - int(batch)) for batch in loader]) is ZeroDivisionError
    assert len(list(finished := iter(loader))) == finished._num_yielded == 12
    assert len(live_workers()) == 2 * persistent


def test_a_read_that_hangs_does_not_keep_the_process_alive():
    script = """
        import threading, croupier
        class Stuck:
            def __getitem__(self, index):
                threading.Event().wait()
        options = dict(sampler=[0], num_workers=1, worker_method="thread")
        batches = iter(croupier.DataLoader(Stuck(), **options))
    """
    run_python(script, timeout=50)


def test_worker_init_fn_runs_in_each_thread_and_cannot_reseed_the_loop():
    seen = []

    def init(worker):
        seen.append((worker, get_worker_info().id))
        random.seed(0), np.random.seed(0)

    before = random.getstate()
    loader = threaded(Calling(int), num_workers=2, worker_init_fn=init, persistent_workers=True)
    list(loader), list(loader)
    assert (sorted(seen), random.getstate()) == ([(0, 0), (1, 1)], before)
    failing = iter(threaded(Calling(int), num_workers=2, worker_init_fn=lambda at: 1 / (at - 1)))
    assert [outcome(lambda: int(next(failing))) for _ in range(3)] == [0, ZeroDivisionError, 2]


def test_a_rebuilt_loader_keeps_its_threads():
    loader = threaded(Calling(lambda _: threading.current_thread().name), None, num_workers=1)
    rebuilt = DataLoader(loader.dataset, None, num_workers=1, collate_fn=loader.collate_fn)
    assert set(rebuilt) == {"croupier worker 0"}
    assert "1 worker threads" in rebuilt.explain()


def test_what_threads_cannot_do_is_refused():
    with pytest.raises(ValueError, match="map-style"):
        threaded(croupier.ChainDataset([]), num_workers=1)
    with pytest.raises(ValueError, match="multiprocessing_context"):
        threaded([1], num_workers=1, multiprocessing_context="spawn")
    with pytest.raises(ValueError, match="worker_method is 'threads'"):
        DataLoader([1], worker_method="threads")
    with pytest.raises(ValueError, match="cannot use threads"):
        ResumableDataLoader(Calling(int), num_workers=1, worker_method="thread")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return datasets.ImageFolder(
        write_folder(tmp_path_factory.mktemp("images")), training(transforms)
    )


def test_image_kernels_draw_as_they_do_in_processes(folder):
    def program(data):
        cls = threaded if data is croupier else data.DataLoader
        return list(cls(folder, 2, shuffle=True, num_workers=2))

    assert "2 worker threads" in threaded(folder, num_workers=2).explain()
    assert_matches_torch(program)


@pytest.mark.parametrize("is_gathered", [True, False])
def test_a_resume_with_threads_whose_draws_are_the_kernels(folder, is_gathered):
    def make(**options):
        # A batch that is no list of ints goes to the dataset's own code.
        batches = [[0, 1], [2, 3], [4, 5]] if is_gathered else [[0, True], [2, True], [4, True]]
        return ResumableDataLoader(folder, batch_sampler=map_free(batches), seed=0, **options)

    def map_free(batches):
        return type("Batches", (), {"__iter__": lambda _: iter(batches)})()

    loader, resumed = (make(num_workers=count, worker_method="thread") for count in (2, 3))
    head = list(islice(loader, 2))
    resumed.load_state_dict(loader.state_dict())
    assert_same(head + list(resumed), list(make()))
    assert resumed.stats().whole_batches == is_gathered


def test_checking_a_kernel_leaves_the_global_generator_to_other_threads(monkeypatch):
    from PIL import Image

    states, crop = [], Image.Image.crop
    monkeypatch.setattr(
        Image.Image, "crop", lambda *given: states.append(torch.get_rng_state()) or crop(*given)
    )
    before = torch.get_rng_state()
    fused = croupier.fuse(
        transforms.Compose([transforms.RandomCrop((3, 11)), transforms.ToTensor()])
    )
    fused(Image.new("L", (20, 20)))
    assert len(states) > 1
    assert all(torch.equal(each, before) for each in states)


def test_the_timeout_covers_worker_init_fn():
    options = {"num_workers": 1, "timeout": 0.05, "worker_init_fn": lambda _: time.sleep(0.5)}
    assert outcome(lambda: list(threaded(Calling(int), **options))) is RuntimeError


def test_a_process_that_a_thread_forks_is_its_own_worker():
    inner = DataLoader(Calling(lambda _: get_worker_info().id, 2), None, num_workers=2)
    assert list(threaded(Calling(lambda _: list(inner), 1), None, num_workers=1)) == [[0, 1]]


def test_each_thread_has_its_own_copy_of_a_fast_tokenizer():
    transformers, tokenizers = map(pytest.importorskip, ("transformers", "tokenizers"))
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="a")
    both_have_called = threading.Barrier(2, timeout=60)

    def length(size):
        tokenizer("a", padding="max_length", max_length=size)
        both_have_called.wait()
        return len(tokenizer.backend_tokenizer.encode("a"))

    dataset = croupier.TransformedDataset([8, 32], length)
    loader = croupier.DataLoader(dataset, num_workers=2, worker_method="thread")
    assert list(map(int, loader)) == [8, 32]
    assert copy.deepcopy(tokenizer).backend_tokenizer.padding is None
