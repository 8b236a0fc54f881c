"""Iterable datasets: resuming them, their epochs, and the warnings about their workers."""

import copy
import io
import os
import random
import warnings
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import croupier
import numpy as np
import pandas as pd
import pytest
import streams
import torch
from croupier import DataLoader, ResumableDataLoader
from oracle import assert_matches_torch, outcome
from PIL import Image
from streams import STREAMS, WITH_STATE, GoesOn, Plain, Reshuffled

pytestmark = [
    pytest.mark.timeout(300),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]
RUNS = int(os.environ.get("EXAMPLES", "200")) // 50
EPOCHS = 3


def stored(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def noisy(samples):
    return [*samples, random.random(), float(torch.rand(()))]


def train(loader):
    """Each batch of the remaining epochs, and None after each epoch. The loop draws too."""
    for _ in range(loader.epoch, EPOCHS):
        for batch in loader:
            random.random(), torch.rand(1), np.random.rand()
            yield torch.as_tensor(batch).tolist()
        yield None


def assert_resumes(make, steps=lambda count: range(count)):
    """From these steps, and then once more from the step after."""
    loader = make()
    states, expected = [stored(loader.state_dict())], []
    for batch in train(loader):
        expected.append(batch)
        states.append(stored(loader.state_dict()))
    for step in steps(len(expected)):
        (second := make()).load_state_dict(states[step])
        rest = train(second)
        assert next(rest) == expected[step], step
        state = stored(second.state_dict())
        assert list(rest) == expected[step + 1 :], step
        (third := make()).load_state_dict(state)
        assert list(train(third)) == expected[step + 1 :], step
    return expected


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4},
        {"batch_size": None},
        {"batch_size": 5, "drop_last": True, "collate_fn": noisy},
        {"batch_size": 3, "state_every": 3},
    ],
)
def test_a_resume_is_exact_from_every_step(stream, options):
    assert_resumes(lambda: ResumableDataLoader(stream(), seed=1, **options))


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize(("workers", "persistent"), [(3, False), (4, True)])
def test_a_resume_with_workers_that_end_at_different_steps(stream, workers, persistent):
    options = {"num_workers": workers, "persistent_workers": persistent, "collate_fn": noisy}
    draw = random.Random(stream.__name__)
    batches = assert_resumes(
        lambda: ResumableDataLoader(stream(), 3, seed=1, **options),
        lambda count: draw.sample(range(count), min(RUNS // 2, count)),
    )
    first_epoch = batches[: batches.index(None)]
    assert sorted(int(item) % 100 for each in first_epoch for item in each[:-2]) == list(range(23))


def test_a_resume_with_workers_from_every_step():
    assert_resumes(
        lambda: ResumableDataLoader(GoesOn(), 4, num_workers=3, persistent_workers=True, seed=1)
    )


def test_a_resume_with_spawned_workers():
    options = {"num_workers": 2, "multiprocessing_context": "spawn", "persistent_workers": True}
    loader, resumed = (ResumableDataLoader(GoesOn(), 4, **options) for _ in range(2))
    batches = train(loader)
    list(islice(batches, 3))
    resumed.load_state_dict(loader.state_dict())
    assert list(train(resumed)) == list(batches)


@pytest.mark.parametrize("stream", [*STREAMS, streams.Wrapping])
@pytest.mark.parametrize("workers", [0, 2])
def test_step_limits_and_peeks(stream, workers):
    """One run is saved and resumed after each epoch, and peeks. The other just trains."""

    def make():
        options = {"num_workers": workers, "persistent_workers": workers > 0}
        return ResumableDataLoader(stream(), 2, seed=1, **options)

    for seed in range(RUNS if workers == 0 else RUNS // 4):
        draw, plain, broken = random.Random(seed), make(), make()
        for epoch in range(4):
            limit, peeks_at = draw.choice([2, 3, 7, 99]), draw.choice([None, 0, 2])
            plain.set_epoch(epoch), broken.set_epoch(epoch)
            if draw.random() < 0.5:
                state = stored(broken.state_dict())
                (broken := make()).load_state_dict(state)
            if peeks_at == 0:
                next(iter(broken))
            batches = []
            for batch in islice(broken, limit):
                batches.append(batch.tolist())
                if len(batches) == peeks_at:
                    next(iter(broken))
            assert batches == [each.tolist() for each in islice(plain, limit)], (seed, epoch)
            state = stored(broken.state_dict())
            (broken := make() if draw.random() < 0.7 else broken).load_state_dict(state)


@pytest.mark.parametrize("stream", WITH_STATE)
def test_a_stream_with_state_reads_only_its_last_batch_again(stream):
    loader, resumed = (ResumableDataLoader(stream(), 4) for _ in range(2))
    list(islice(loader, 3))
    resumed.load_state_dict(loader.state_dict())
    assert len(torch.cat(list(resumed))) == resumed.dataset.reads - 4 == 11


def test_a_replay_collates_nothing():
    collated = []
    loader, resumed = (ResumableDataLoader(Plain(), 4, collate_fn=collated.append) for _ in "ab")
    list(islice(loader, 3))
    resumed.load_state_dict(loader.state_dict())
    list(resumed)
    assert list(chain(*collated)) == list(range(23))


@pytest.mark.parametrize(
    ("stream", "every", "most"), [(streams.LargeState, None, 11), (GoesOn, 8, 6)]
)
def test_a_state_need_not_be_taken_at_every_batch(stream, every, most):
    class Counted(stream):
        taken = 0

        def state_dict(self):
            self.taken += 1
            return super().state_dict()

    list(loader := ResumableDataLoader(Counted(), state_every=every))
    assert loader.dataset.taken <= most


@pytest.mark.parametrize("workers", [0, 2])
def test_a_resume_with_one_batch_left_before_a_step_limit(workers):
    options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": list}
    loader, resumed = (ResumableDataLoader(GoesOn(), 2, **options) for _ in range(2))
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert next(iter(resumed)) == next(batches)
    del batches
    loader.set_epoch(1), resumed.set_epoch(1)
    assert list(resumed) == list(loader)


@pytest.mark.parametrize("stream", [GoesOn, streams.StartsOver])
def test_a_peek_at_a_chain_of_streams_changes_nothing(stream):
    peeked, plain = (ResumableDataLoader(stream() + stream(), 4, collate_fn=list) for _ in "ab")
    for _ in range(2):
        next(iter(peeked))
        assert list(peeked) == list(plain)


class Listed(croupier.IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


@pytest.mark.parametrize(
    "form",
    [
        lambda at: at,
        lambda at: {"x": torch.full((2,), at, dtype=torch.bfloat16), "name": "a"},
        lambda at: (np.full((2, 2), at).T, [1, 2]),
        lambda at: [str(at).encode(), np.float32(1)],
        lambda at: (Path(f"{at}.jpg"), 0),
        lambda at: {frozenset({"a", at})},
        lambda at: pd.DataFrame({"name": [str(at)]}),
        lambda at: SimpleNamespace(ids=[at], huge=10**5000),
        lambda at: UserDict(x=torch.eye(2).to_sparse() * at),
    ],
)
@pytest.mark.parametrize("other", [[0, 1, 9, 3, 4, 5, 6], [1, 0, 2, 3, 4, 5, 6], [0, 1, 2]])
def test_a_replay_that_differs_is_an_error(form, other):
    loader, same, resumed = (
        ResumableDataLoader(Listed(list(map(form, items))), 2, collate_fn=list)
        for items in (range(7), range(7), other)
    )
    list(islice(loader, 2))
    same.load_state_dict(loader.state_dict()), resumed.load_state_dict(loader.state_dict())
    assert len(list(same)) == 2
    with pytest.raises(RuntimeError, match="Listed gave other samples"):
        next(iter(resumed))


def test_a_state_belongs_to_one_rank_one_worker_count_and_one_stream(monkeypatch):
    loader = ResumableDataLoader(GoesOn(), 2, num_workers=2)
    list(islice(loader, 3))
    state = loader.state_dict()
    for workers in (0, 1, 3):
        other = ResumableDataLoader(GoesOn(), 2, num_workers=workers)
        before = other.state_dict()
        with pytest.raises(ValueError, match=f"2 workers, but this loader has {workers}"):
            other.load_state_dict(state)
        assert other.state_dict() == before
    with pytest.raises(ValueError, match=r"GoesOn.*Plain"):
        ResumableDataLoader(Plain(), 2, num_workers=2).load_state_dict(state)
    with pytest.raises(ValueError, match="state is for"):
        ResumableDataLoader(range(9), 2).load_state_dict(state)
    loader.dataset.rank = 1
    with pytest.raises(ValueError, match="rank 0 of 1, but this is rank 1"):
        loader.load_state_dict(state)
    del loader.dataset.rank
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="rank 0 of 1, but this is rank 0 of 2"):
        loader.load_state_dict(state)


@pytest.mark.parametrize("stream", [Reshuffled, streams.SharedWorkerSeed, streams.Drawing])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_each_epoch_has_a_new_order(stream, workers, persistent):
    loader = ResumableDataLoader(stream(), 4, num_workers=workers, persistent_workers=persistent)
    orders = [tuple((torch.cat(list(loader)) % 100).tolist()) for _ in range(3)]
    assert len(set(orders)) == 3
    assert all(sorted(order) == list(range(23)) for order in orders)


def test_an_epoch_that_is_set_on_the_stream_counts():
    loader = ResumableDataLoader(Reshuffled(), 30)
    loader.dataset.set_epoch(5)
    assert loader.epoch == 5
    assert next(iter(loader)).tolist() == np.random.default_rng(5).permutation(23).tolist()


def test_the_training_loops_generators_are_left_alone():
    before = torch.get_rng_state(), random.getstate()
    list(ResumableDataLoader(streams.Drawing(), 4, collate_fn=noisy, seed=0))
    assert torch.equal(torch.get_rng_state(), before[0])
    assert random.getstate() == before[1]


def test_workers_that_were_seeded_alike_go_on_drawing_alike():
    class EveryOther(croupier.IterableDataset):
        def __iter__(self):
            return (at for at in range(50) if random.randrange(2) == croupier.get_worker_info().id)

    options = {"num_workers": 2, "worker_init_fn": lambda _: random.seed(0)}
    loader = ResumableDataLoader(EveryOther(), 4, **options)
    assert sorted(torch.cat(list(loader)).tolist()) == list(range(50))


@pytest.mark.parametrize("stream", [Reshuffled, GoesOn])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("reads", [2, 5])
def test_a_read_that_failed_is_tried_again(stream, workers, reads):
    class Flaky(stream):
        is_down = False

        def read(self, item):
            if self.is_down and self.reads == reads:
                raise ConnectionError
            return super().read(item)

    expected = [each.tolist() for each in ResumableDataLoader(Flaky(), 2, num_workers=workers)]
    loader, resumed = (ResumableDataLoader(Flaky(), 2, num_workers=workers) for _ in range(2))
    loader.dataset.is_down, batches = True, []
    with pytest.raises(ConnectionError):
        batches.extend(each.tolist() for each in loader)
    resumed.load_state_dict(loader.state_dict())
    assert batches + [each.tolist() for each in resumed] == expected


def test_a_resume_after_errors_that_the_loop_passed_over():
    class Patchy(Plain):
        def read(self, item):
            return item // (item % 7 != 3)

    loader, resumed = (ResumableDataLoader(Patchy(), 2, collate_fn=list) for _ in range(2))
    batches = iter(loader)
    assert [outcome(batches.__next__) for _ in range(3)] == [[0, 1], ZeroDivisionError, [4, 5]]
    resumed.load_state_dict(loader.state_dict())
    assert next(iter(resumed)) == [6, 7]


def test_a_generator_that_collate_fn_holds():
    class Jitter:
        def __init__(self):
            self.generator = random.Random()

        def __call__(self, samples):
            return [*samples, self.generator.random()]

    assert_resumes(lambda: ResumableDataLoader(GoesOn(), 4, collate_fn=Jitter(), seed=0))


def test_an_order_that_a_background_thread_cannot_seed_is_an_error():
    loader, resumed = (ResumableDataLoader(streams.StateLacksOrder(), 4) for _ in range(2))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: list(islice(loader, 2))).result()
        resumed.load_state_dict(loader.state_dict())
        with pytest.raises(RuntimeError, match="other samples"):
            thread.submit(list, resumed).result()


@pytest.mark.parametrize("cls", [DataLoader, ResumableDataLoader])
def test_a_lazy_image_stays_lazy(cls, tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.jpg")

    def drafted(image):
        with image:
            image.draft("RGB", (16, 16))
            return image.width

    images = Listed(map(Image.open, [tmp_path / "a.jpg"] * 5))
    assert list(cls(images, None, num_workers=1, collate_fn=drafted)) == [16] * 5


def test_a_copy_of_the_loader_continues_where_it_is():
    batches = iter(loader := ResumableDataLoader(GoesOn(), 4, collate_fn=list))
    next(batches), next(batches)
    assert list(copy.deepcopy(loader)) == list(batches)


@pytest.mark.parametrize("stream", [Plain, streams.OwnIterator, streams.SharedWorkerSeed])
@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("size", [None, 4])
def test_the_plain_loader_gives_torchs_batches(stream, workers, size):
    def program(data):
        loader = data.DataLoader(
            stream(), size, num_workers=workers, persistent_workers=workers > 0
        )
        first = list(loader)
        if size:
            loader.batch_sampler.batch_size = 3
        return first, list(loader)

    assert_matches_torch(program)


each_loader = pytest.mark.parametrize("cls", [DataLoader, ResumableDataLoader])


def warnings_of(loader):
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        list(loader), list(loader)
    return [str(each.message) for each in given if "will create" not in str(each.message)]


@each_loader
@pytest.mark.parametrize("size", [None, 2, 50])
def test_a_stream_that_ignores_its_worker_gets_one_warning(cls, size):
    (message,) = warnings_of(
        cls(Listed([{"x": torch.ones(2) * at} for at in range(9)]), size, num_workers=3)
    )
    assert "workers 0 and 1 begin with the same batches" in message
    assert not warnings_of(cls(Plain(), size, num_workers=4))
    assert not warnings_of(cls(Listed([0] * 9), size, num_workers=2))


@each_loader
def test_tails_that_add_up_to_a_batch_get_one_warning(cls):
    (message,) = warnings_of(cls(Plain(), 5, num_workers=3, drop_last=True))
    assert "drop_last has dropped" in message
    assert not warnings_of(cls(Plain(), 3, num_workers=3, drop_last=True))
    assert not warnings_of(cls(Plain(), 5, drop_last=True))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("claimed", "count"), [(23, 0), (22, 1)])
def test_a_stream_that_is_longer_than_its_len(workers, claimed, count):
    class Sized(Plain):
        def __len__(self):
            return claimed

    assert len(loader := DataLoader(Sized(), num_workers=workers)) == claimed
    assert len(warnings_of(loader)) == count


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    datasets, folder = pytest.importorskip("datasets"), tmp_path_factory.mktemp("shards")
    files = [str(folder / f"{at}.parquet") for at in range(3)]
    for file, rows in zip(files, [range(9), range(9, 13), range(13, 23)], strict=True):
        datasets.Dataset.from_dict({"x": rows}).to_parquet(file, batch_size=4)
    # A shuffled Parquet stream sleeps for seconds at each end.
    with mock.patch.object(datasets.config, "SLEEP_TIME_ON_THREADS_SHUTDOWN", 0, create=True):
        yield lambda: datasets.IterableDataset.from_parquet(files)


def column(samples):
    return [int(sample["x"]) for sample in samples]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("derive", "is_replayed"),
    [
        (lambda rows: rows.with_format("torch"), False),
        (lambda rows: rows.map(lambda batch: batch, batched=True, batch_size=3), False),
        (lambda rows: rows.shuffle(0, buffer_size=1), True),
        (lambda rows: rows.shuffle(0, buffer_size=6).filter(lambda row: row["x"] != 4), True),
    ],
)
def test_hugging_face_streams(parquet, derive, is_replayed, workers):
    def make():
        options = {"num_workers": workers, "persistent_workers": workers > 0}
        return ResumableDataLoader(derive(parquet()), 5, collate_fn=column, **options)

    assert ("replays this stream" in make().explain()) == is_replayed
    assert_resumes(make, lambda count: range(1, count, 4 if workers else 1))


@pytest.mark.filterwarnings("ignore:.*repeats the order")
def test_a_hugging_face_stream_forgets_a_loaded_state(parquet):
    loader = ResumableDataLoader(parquet(), 5, collate_fn=column)
    list(islice(loader, 2))
    loader.load_state_dict(loader.state_dict())
    assert next(iter(loader)) == next(iter(loader)) == [10, 11, 12, 13, 14]
    list(loader), loader.set_epoch(0)
    assert list(chain(*loader)) == column(loader.dataset) == list(range(23))
