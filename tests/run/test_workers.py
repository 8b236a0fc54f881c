"""With workers, the loader gives torch's batches, and moves generators as torch does."""

import copy
import json
import os
import random
import time
from functools import partial
from itertools import islice

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from croupier._run.transport.segments import own_segments
from croupier._torch.memory import INLINE_BYTES
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_matches_torch, assert_same

X = torch.arange(40.0).view(20, 2)
VIDEOS = torch.randn(5, 2, 4, 4, 3).permute(0, 1, 4, 2, 3)


class Augmented(theirs.Dataset):
    tag = None

    def __len__(self):
        return 11

    def __getitem__(self, index):
        info = theirs.get_worker_info()
        draws = torch.rand(2), np.random.rand(2), random.random()
        return {
            "index": index,
            "draws": draws,
            "worker": info.id,
            "tag": str(self.tag),
            "own": info.dataset is self,
        }


class Sharded(theirs.IterableDataset):
    def __iter__(self):
        worker = theirs.get_worker_info().id
        return ((value, torch.rand(1)) for value in range(3 + 6 * worker))


def tag_dataset(worker_id):
    theirs.get_worker_info().dataset.tag = worker_id


def epochs(loader):
    # How far the workers of an iterable run ahead of a `break` is a race, in torch too.
    stops = (None, None) if isinstance(loader.dataset, Sharded) else (2, None, None)
    return [(list(islice(loader, stop)), torch.get_rng_state()) for stop in stops]


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("dataset", [Augmented, Sharded])
def test_python_datasets(dataset, batch_size, persistent):
    options = {
        "num_workers": 2,
        "persistent_workers": persistent,
        "worker_init_fn": tag_dataset,
        "prefetch_factor": 3,
    }
    shuffle = dataset is Augmented
    assert_matches_torch(
        lambda data: epochs(data.DataLoader(dataset(), batch_size, shuffle, **options))
    )


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_start_methods(method):
    def batches(data, context):
        torch.manual_seed(0)
        options = {"worker_init_fn": tag_dataset, "multiprocessing_context": context}
        return list(data.DataLoader(Augmented(), 4, True, num_workers=2, **options))

    assert_same(batches(croupier, method), batches(theirs, "fork"))


@pytest.mark.filterwarnings("ignore:Local function is not supported by pickle")
def test_datapipes():
    from torch.utils.data.datapipes import iter as iter_pipes
    from torch.utils.data.datapipes import map as map_pipes

    def program(data):
        pipes = (
            iter_pipes.IterableWrapper(range(9)).shuffle().sharding_filter(),
            map_pipes.SequenceWrapper(range(9)),
        )
        return [
            list(data.DataLoader(pipe, 2, num_workers=workers))
            for pipe in pipes
            for workers in (0, 2)
        ]

    assert_matches_torch(program)


@pytest.mark.parametrize("persistent", [False, True])
def test_numpys_generator_differs_between_workers_and_epochs(persistent):
    loader = croupier.DataLoader(Augmented(), num_workers=2, persistent_workers=persistent)
    draws = [float(batch["draws"][1][0, 0]) for _ in range(3) for batch in loader]
    assert len(set(draws)) == len(draws) == 33


class WaitsForFile(theirs.Dataset):
    def __init__(self, path):
        self.path = path

    def __len__(self):
        return 4

    def __getitem__(self, index):
        while index == 0 and not self.path.exists():
            time.sleep(0.01)
        return index


def test_out_of_order(tmp_path):
    batches = iter(
        croupier.DataLoader(WaitsForFile(tmp_path / "go"), num_workers=2, in_order=False)
    )
    first = int(next(batches))
    (tmp_path / "go").touch()
    assert (first, sorted(map(int, batches))) == (1, [0, 2, 3])


def test_timeout(tmp_path):
    batches = iter(croupier.DataLoader(WaitsForFile(tmp_path / "go"), num_workers=1, timeout=0.2))
    with pytest.raises(RuntimeError, match="timed out"):
        next(batches)
    (tmp_path / "go").touch()


def odd_tensors(samples):
    x = torch.arange(24.0).view(2, 3, 4)
    return {
        "views": [x.permute(2, 0, 1), x[1, :, ::2], x[0, 0].expand(5, 4), x[1, 1, 1], x[:0]],
        "dtypes": [x.bfloat16(), x > 3, x * 1j, x.to(torch.float8_e5m2)],
        "leaf": x.clone().requires_grad_(),
        "parameter": torch.nn.Parameter(x),
        "large": torch.arange(INLINE_BYTES).view(2, -1).T,
        "others": (np.arange(3), "text", None, samples),
    }


def test_any_collates_tensors_cross_unchanged():
    assert_matches_torch(
        lambda data: list(data.DataLoader([1], num_workers=1, collate_fn=odd_tensors))
    )


def test_a_read_only_array_arrives_as_torch_sends_it():
    def program(data):
        dataset = [np.frombuffer(b"1234", "u1")]
        return [
            batch[0].flags.writeable
            for batch in data.DataLoader(dataset, num_workers=1, collate_fn=list)
        ]

    assert_matches_torch(program)


def test_a_small_view_of_a_large_tensor_crosses_alone():
    wide = torch.randn(100, 10_000)
    (column,) = croupier.DataLoader([0], num_workers=1, collate_fn=lambda _: wide[:, 3])
    assert torch.equal(column, wide[:, 3])
    assert column.untyped_storage().nbytes() == 400


def where_made(collate, samples):
    batch = collate(samples)
    return batch, own_segments().holding(batch) is not None


@pytest.mark.parametrize("size", [INLINE_BYTES, INLINE_BYTES + 1])
@pytest.mark.parametrize("form", [torch.from_numpy, np.asarray])
@pytest.mark.parametrize("collate", [croupier.default_collate, croupier.PadCollate()])
def test_only_large_tensors_use_shared_memory_and_are_born_there(size, form, collate):
    dataset = [form(np.ones(size, "u1"))]
    ((batch, was_shared),) = croupier.DataLoader(
        dataset, num_workers=1, collate_fn=partial(where_made, collate)
    )
    assert was_shared == (size > INLINE_BYTES)
    assert int(batch.sum()) == size


@pytest.mark.parametrize("dataset", [VIDEOS, VIDEOS.numpy(), list(VIDEOS), list(VIDEOS.numpy())])
@pytest.mark.parametrize("init", [None, abs])
def test_workers_make_channels_last_samples_contiguous(dataset, init):
    assert_matches_torch(
        lambda data: list(data.DataLoader(dataset, 2, num_workers=1, worker_init_fn=init))
    )


@pytest.fixture
def forks(monkeypatch):
    calls, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: calls.append(1) or fork())
    return calls


@settings(max_examples=25)
@given(
    st.integers(1, 21),
    st.integers(1, 2),
    st.integers(1, 3),
    st.booleans(),
    st.booleans(),
    st.lists(st.none() | st.integers(0, 5), min_size=2, max_size=3),
)
def test_arrays_in_memory_keep_the_random_state_of_workers(
    size, workers, factor, persistent, replacement, stops
):
    def program(data):
        generator, log = torch.Generator().manual_seed(5), []

        class Logged(theirs.RandomSampler):
            def __iter__(self):
                log.append("iter")
                return super().__iter__()

        options = {
            "num_workers": workers,
            "prefetch_factor": factor,
            "persistent_workers": persistent,
        }
        for cls in (data.RandomSampler, Logged):
            sampler = cls(X, replacement, 50, generator)
            loader = data.DataLoader(
                X, size, sampler=sampler, generator=generator, timeout=60, **options
            )
            for stop in stops:
                batches = iter(loader)
                log.append(generator.get_state())
                log += [
                    (batch, torch.rand(1, generator=generator)) for batch in islice(batches, stop)
                ]
        return log, generator.get_state()

    assert_matches_torch(program)


def test_arrays_in_memory_start_no_process(forks):
    loader = croupier.DataLoader(X, 8, num_workers=2)
    assert torch.equal(torch.cat(list(loader)), X)
    assert not forks
    assert "workers: none are started" in loader.explain()


@pytest.mark.parametrize("need", ["memmap", "worker_init_fn", "multiprocessing_context"])
@pytest.mark.parametrize("width", [2, INLINE_BYTES])
def test_real_workers_gather_whole_batches(need, width, forks, tmp_path, monkeypatch):
    monkeypatch.delattr("croupier._run.fetch.per_sample._read")
    values = np.random.default_rng(0).integers(0, 255, (9, width), "u1")
    np.save(tmp_path / "values.npy", values)
    dataset = (
        np.asarray(np.load(tmp_path / "values.npy", mmap_mode="c"))[:]
        if need == "memmap"
        else values
    )
    options = {"worker_init_fn": {need: abs}, "multiprocessing_context": {need: "fork"}}.get(
        need, {}
    )

    def program(data):
        return list(data.DataLoader(dataset, 4, True, num_workers=2, **options))

    batches = assert_matches_torch(program)
    assert len(forks) == 4
    assert batches[0].untyped_storage().resizable() == (width == 2)
    explained = croupier.DataLoader(dataset, num_workers=2, **options).explain()
    assert "whole-batch" in explained
    assert f"2 worker processes, because {'reading a ' * (need == 'memmap')}{need}" in explained


def test_a_loader_with_live_workers_copies():
    loader = croupier.DataLoader([1, 2], num_workers=1, persistent_workers=True)
    assert_same(list(loader), list(copy.deepcopy(loader)))


class Failing(theirs.Dataset):
    def __init__(self, error):
        self.error = error

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        if index == 700:
            raise self.error
        return index


WRAPPERS = [
    lambda dataset: dataset,
    lambda dataset: theirs.Subset(dataset, list(range(600, 1000))),
    lambda dataset: croupier.random_split(dataset, [1000])[0],
    lambda dataset: theirs.StackDataset(
        a=range(1000), b=croupier.Subset(dataset, np.arange(1000)[::-1])
    ),
]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize(
    "error",
    [
        partial(KeyError, "k"),
        partial(OSError, 2, "gone"),
        partial(json.JSONDecodeError, "bad", "", 0),
    ],
)
def test_a_failure_keeps_its_type_and_names_the_index(error, wrap, workers):
    with pytest.raises(type(error()), match=r"Failing.__getitem__, at index (np.int64\()?700\b"):
        list(croupier.DataLoader(wrap(Failing(error())), 256, num_workers=workers))


def test_a_failure_names_the_loaders_own_index_too_and_the_pass_goes_on():
    batches = iter(croupier.DataLoader(theirs.Subset(Failing(ValueError()), [5, 700, 6])))
    next(batches)
    with pytest.raises(ValueError, match="at index 700, which is index 1 of the loader's"):
        next(batches)
    assert int(next(batches)) == 6


def stop(_):
    raise StopIteration


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("batch_size", [None, 256])
def test_a_leaked_stop_iteration_does_not_end_the_epoch(batch_size, workers):
    with pytest.raises(RuntimeError, match=r"StopIteration .* at index 700"):
        list(croupier.DataLoader(Failing(StopIteration()), batch_size, num_workers=workers))
    with pytest.raises(RuntimeError, match="StopIteration was raised in collate_fn"):
        list(croupier.DataLoader([1], batch_size, num_workers=workers, collate_fn=stop))


def test_what_cannot_be_pickled_is_an_error_not_a_hang():
    class LocalError(ValueError):
        pass

    with pytest.raises(ValueError, match="LocalError"):
        list(croupier.DataLoader(Failing(LocalError()), 256, num_workers=1))
    with pytest.raises(TypeError, match="pickled a batch"):
        list(croupier.DataLoader([1], num_workers=1, collate_fn=lambda batch: (x for x in batch)))


@pytest.mark.parametrize("dataset", [torch.arange(4), dict(enumerate("abcd"))])
def test_a_prefetch_factor_of_zero_is_refused_as_in_torch(dataset):
    with pytest.raises(AssertionError, match="prefetch_factor"):
        iter(croupier.DataLoader(dataset, num_workers=1, prefetch_factor=0))
