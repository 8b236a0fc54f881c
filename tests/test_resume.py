"""`ResumableDataLoader`."""

import copy
import io
import json
import pickle
import random
import tracemalloc
from collections import deque
from itertools import chain, count, islice
from pathlib import Path

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from croupier import ResumableDataLoader, ShardedSampler
from every_sampler import BATCH_SAMPLERS, EVERY_SAMPLER, N
from hypothesis import given
from hypothesis import strategies as st

X = torch.arange(N)

each_sampler = pytest.mark.parametrize("name", EVERY_SAMPLER)


class Augmented(theirs.Dataset):
    def __init__(self):
        self.reads = 0

    def __len__(self):
        return N

    def __getitem__(self, index):
        self.reads += 1
        return torch.tensor([index, torch.rand(()), np.random.rand(), random.random()])


def loader_of(name, dataset=X, place=None, **options):
    """A loader as a new process would make it: with its own random state."""
    torch.manual_seed(random.getrandbits(30))
    sampler = EVERY_SAMPLER[name]()
    if place is not None:
        sampler = ShardedSampler(sampler, *place)
    given_as = (
        {"batch_sampler": sampler}
        if name in BATCH_SAMPLERS
        else {"sampler": sampler, "batch_size": 3}
    )
    return ResumableDataLoader(dataset, **given_as | options)


def saved(loader):
    file = io.BytesIO()
    torch.save(loader.state_dict(), file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def run(loader, epochs):
    """Each epoch's batches, and the state before each batch and after the last."""
    states, batches = [saved(loader)], []
    while loader.epoch < epochs:
        epoch = loader.epoch
        for batch in loader:
            batches.append((epoch, batch.tolist()))
            states.append(saved(loader))
    return batches, states


@each_sampler
@pytest.mark.parametrize("place", [None, (2, 1)])
@pytest.mark.parametrize("dataset", [X, Augmented()], ids=["whole-batch", "per-sample"])
def test_resuming_from_every_step(name, place, dataset):
    batches, states = run(loader_of(name, dataset, place), 2)
    assert {epoch for epoch, _ in batches} == {0, 1}
    for step, state in enumerate(states):
        resumed = loader_of(name, dataset, place)
        resumed.load_state_dict(state)
        # Equal states show that a second resume would work too.
        assert run(resumed, 2) == (batches[step:], states[step:])


WORKERS = [
    {"num_workers": 2},
    {"num_workers": 1, "persistent_workers": True, "prefetch_factor": 4},
    {"num_workers": 2, "persistent_workers": True, "worker_init_fn": abs, "device": "cpu"},
]


@pytest.mark.parametrize("name", ["shuffle", "tokens", "foreign"])
@pytest.mark.parametrize("options", WORKERS)
@pytest.mark.parametrize("dataset", [X, Augmented()], ids=["whole-batch", "per-sample"])
def test_workers_change_neither_batches_nor_states(name, options, dataset):
    batches, states = run(loader_of(name, dataset, seed=5), 2)
    loader = loader_of(name, dataset, seed=5, **options)
    assert run(loader, 2) == (batches, states)
    next(iter(loader))
    loader.load_state_dict(states[3])
    assert run(loader, 2) == (batches[3:], states[3:])


def test_the_last_batch_ends_the_epoch_without_a_stop_iteration():
    loader = loader_of("shuffle", seed=0, drop_last=True)
    epochs = [torch.cat(list(islice(loader, len(loader)))).tolist() for _ in range(3)]
    assert loader.epoch == 3
    assert epochs == [
        list(
            chain(
                *(
                    batch
                    for at, batch in run(loader_of("shuffle", seed=0, drop_last=True), 3)[0]
                    if at == epoch
                )
            )
        )
        for epoch in range(3)
    ]
    assert len(set(map(tuple, epochs))) == 3


def test_a_loop_with_a_step_limit_sees_new_samples_and_an_unused_iterator_changes_nothing():
    loader = loader_of("shuffle")
    assert len({tuple(next(iter(loader)).tolist()) for _ in range(5)}) == 5
    batches, states = run(loader_of("shuffle"), 1)
    loader.load_state_dict(states[2])
    iter(loader), iter(loader)
    assert run(loader, 1)[0] == batches[2:]


def test_no_skipped_sample_is_loaded_and_the_users_generators_are_left_alone():
    def states():
        return pickle.dumps(
            (torch.get_rng_state().tolist(), np.random.get_state(), random.getstate())
        )

    dataset = Augmented()
    loader = loader_of("foreign", dataset)
    loader.load_state_dict(run(loader_of("foreign"), 1)[1][4])
    before = states()
    list(loader)
    assert (dataset.reads, states()) == (17 - 4 * 3, before)


def test_augmentation_differs_between_epochs_ranks_batches_and_libraries():
    draws = [
        draw
        for rank in range(2)
        for _, batch in run(loader_of("sequential", Augmented(), (2, rank)), 2)[0]
        for sample in batch
        for draw in sample[1:]
    ]
    assert len(set(draws)) == len(draws) == 2 * 2 * 12 * 3


def test_the_key_comes_from_the_seed_or_is_drawn_once():
    def first_epoch(global_seed, **options):
        torch.manual_seed(global_seed)
        return next(iter(ResumableDataLoader(X, N, True, **options))).tolist()

    assert first_epoch(0) == first_epoch(0) != first_epoch(1)
    assert first_epoch(0, seed=1) == first_epoch(1, seed=np.int64(1)) != first_epoch(0, seed=2)


@pytest.mark.parametrize("workers", [0, 1])
def test_failed_and_skipped_batches_are_not_tried_again(workers):
    def collate(samples):
        return croupier.SkipNone()(
            [None if sample == 2 else 6 // (sample - 1) for sample in samples]
        )

    loaders = [
        ResumableDataLoader(range(6), collate_fn=collate, num_workers=workers) for _ in range(2)
    ]
    batches = iter(loaders[0])
    next(batches)
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert int(next(batches)) == 3
    loaders[1].load_state_dict(loaders[0].state_dict())
    assert list(map(int, loaders[1])) == list(map(int, batches)) == [2, 1]


def distributed(kind, ranks, rank, size, tail, drop_last):
    if kind is ShardedSampler:
        sampler = kind(croupier.RandomSampler(X), ranks, rank, seed=3, tail=tail)
    else:
        sampler = kind(X, ranks, rank, seed=3, drop_last=tail == "drop")
    sampler.set_epoch(4)
    return ResumableDataLoader(X, size, sampler=sampler, drop_last=drop_last)


@given(
    st.sampled_from([ShardedSampler, theirs.DistributedSampler]),
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 3)), min_size=3, max_size=3),
    st.sampled_from(["pad", "drop", "uneven"]),
    st.booleans(),
)
def test_the_world_size_and_the_batch_size_may_change(kind, worlds, tail, drop_last):
    order = list(distributed(kind, 1, 0, 1, tail, False).sampler)
    tail = "pad" if tail == "uneven" and kind is not ShardedSampler else tail
    state, done = None, 0
    for stage, (ranks, size) in enumerate(worlds):
        loaders = [distributed(kind, ranks, rank, size, tail, drop_last) for rank in range(ranks)]
        for loader in loaders * (state is not None):
            loader.load_state_dict(state)
        left = N - done
        left = {"pad": left + -left % ranks, "drop": left - left % ranks}.get(tail, left)
        steps = 1 if stage < 2 and left >= 3 * ranks * size else None
        for rank, loader in enumerate(loaders):
            own = (order * 5)[done : done + left][rank::ranks]
            expected = [own[at : at + size] for at in range(0, len(own), size)]
            expected = [batch for batch in expected if len(batch) == size or not drop_last]
            assert [batch.tolist() for batch in islice(loader, steps)] == expected[:steps]
        if steps is None:
            return
        state, done = loaders[-1].state_dict(), done + ranks * size
        assert all(loader.state_dict() == state for loader in loaders)


def test_the_saved_epoch_of_a_distributed_sampler_wins_for_the_resumed_pass():
    old, new = (distributed(theirs.DistributedSampler, 2, 0, 2, "pad", False) for _ in range(2))
    batches = iter(old)
    next(batches)
    new.load_state_dict(old.state_dict())
    new.sampler.set_epoch(0)
    assert torch.cat(list(new)).tolist() == torch.cat(list(batches)).tolist()


def test_a_resumed_epoch_that_drop_last_empties_gives_way_to_the_next():
    loader = ResumableDataLoader(X, 10, True, drop_last=True)
    loader.load_state_dict(run(ResumableDataLoader(X, 3, True), 1)[1][6])
    assert (loader.epoch, len(list(loader)), loader.epoch) == (1, 2, 2)


def test_a_rank_that_peeks_after_resuming_stays_in_step():
    batches, states = run(loader_of("shuffle", place=(2, 0)), 1)
    loader = loader_of("shuffle", place=(2, 0))
    loader.load_state_dict(states[2])
    next(iter(loader))
    assert run(loader, 1)[0] == batches[2:]


def test_a_pass_that_was_cut_short_is_over_once_the_user_moves_on():
    sharded, plain = loader_of("shuffle", place=(2, 0)), loader_of("shuffle")
    for epoch in range(3):
        sharded.sampler.set_epoch(epoch)
        passes = iter(sharded), iter(plain)
        for loader, batches in zip((sharded, plain), passes, strict=True):
            assert (loader.state_dict()["epoch"], loader.state_dict()["position"]) == (epoch, 0)
            next(batches)


def test_the_users_own_set_epoch_on_a_foreign_sampler_is_kept():
    class Curriculum:
        epoch = 0

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            return iter([self.epoch] * 2)

    left_alone, steered, resumed = (ResumableDataLoader(X, sampler=Curriculum()) for _ in range(3))
    assert [int(batch) for _ in range(3) for batch in left_alone] == [0, 0, 1, 1, 2, 2]
    for epoch in (7, 7, 8):
        steered.sampler.set_epoch(epoch)
        assert int(next(iter(steered))) == epoch
    resumed.load_state_dict(steered.state_dict())
    assert list(map(int, resumed)) == [8]


def test_subclasses_of_torchs_samplers():
    class Grouped(theirs.BatchSampler):
        def __init__(self):
            self.buffer = torch.zeros(2, dtype=torch.long)

        def __len__(self):
            return 3

        def __iter__(self):
            return (self.buffer.fill_(index) for index in range(3))

    unpadded = theirs.DistributedSampler(range(5), 2, 1, shuffle=False)
    unpadded.total_size, unpadded.num_samples = 5, 2
    assert torch.cat(list(ResumableDataLoader(X, sampler=unpadded))).tolist() == [1, 3]
    assert torch.cat(list(ResumableDataLoader(X, batch_sampler=Grouped()))).tolist() == [
        0,
        0,
        1,
        1,
        2,
        2,
    ]


def test_weights_edited_between_epochs_are_those_of_the_state():
    weights = np.ones(N)
    old, new = (
        ResumableDataLoader(X, 5, sampler=croupier.WeightedRandomSampler(weights, N))
        for _ in range(2)
    )
    list(old)
    weights[:8] = 0
    new.load_state_dict(old.state_dict())
    assert run(new, 2) == run(old, 2)


def test_another_list_of_indices_is_refused():
    with pytest.raises(ValueError, match="crc"):
        ResumableDataLoader(X, sampler=[0, 9]).load_state_dict(
            ResumableDataLoader(X, sampler=[0, 1]).state_dict()
        )


def test_an_endless_foreign_sampler():
    class Endless:
        def __iter__(self):
            return (random.randrange(N) for _ in count())

    old, new = (ResumableDataLoader(X, 1000, sampler=Endless()) for _ in range(2))
    batches = iter(old)
    tracemalloc.start()
    deque(islice(batches, 150), maxlen=0)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 500_000
    new.load_state_dict(old.state_dict())
    assert torch.equal(next(iter(new)), next(batches))


def test_a_huge_epoch_resumes_at_once():
    def loader(size):
        sampler = ShardedSampler(croupier.LazyRandomSampler(range(10**15)), size, 0, tail="drop")
        return ResumableDataLoader(torch.ones(1).expand(10**15), 1, sampler=sampler)

    old, new = loader(10**14), loader(10**13)
    list(islice(old, 9))
    new.load_state_dict(old.state_dict())
    assert len(list(new)) == 10


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_resumes(clone):
    loader = loader_of("foreign")
    batches = iter(loader)
    next(batches)
    assert torch.cat(list(clone(loader))).tolist() == torch.cat(list(batches)).tolist()


def test_a_sampler_that_replays_differently_is_an_error():
    class Stateful:
        rng = np.random.default_rng(0)

        def __iter__(self):
            return iter(self.rng.permutation(N))

    old, new = (ResumableDataLoader(X, 5, sampler=Stateful()) for _ in range(2))
    next(iter(old))
    new.load_state_dict(old.state_dict())
    with pytest.raises(RuntimeError, match="Stateful gave other indices"):
        list(new)


def edited_weights():
    loader = loader_of("alias")
    loader.state_dict()
    loader.sampler.weights[5] += 1
    return loader.state_dict()


@pytest.mark.parametrize(
    ("make_state", "message"),
    [
        (lambda: loader_of("alias", torch.arange(24)).state_dict(), "length 24, but .* length 23"),
        (lambda: loader_of("shuffle").state_dict(), "RandomSampler.*, but .*WeightedRandomSampler"),
        (lambda: loader_of("torch's weighted").state_dict(), r"torch\.Weighted.*, but"),
        (edited_weights, r"crc (\w+)>.*, but .*crc (?!\1)"),
        (lambda: loader_of("alias").state_dict() | {"position": 3}, r"checksum is \d+, but .* \d+"),
        (lambda: loader_of("alias").state_dict() | {"epoch": "0"}, "damaged"),
        (lambda: loader_of("alias").state_dict() | {"version": 2}, "version 2, but .* 1"),
        (lambda: {"model": 1}, r"keys \['model'\]"),
        (lambda: None, "NoneType"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(make_state, message):
    loader = loader_of("alias", seed=1)
    with pytest.raises((TypeError, ValueError), match=message):
        loader.load_state_dict(make_state())
    assert run(loader, 1) == run(loader_of("alias", seed=1), 1)


def test_what_cannot_be_resumed_is_refused():
    with pytest.raises(TypeError, match="map-style"):
        ResumableDataLoader(theirs.ChainDataset([]))
    with pytest.raises(ValueError, match="in_order"):
        ResumableDataLoader(X, in_order=False)
    assert not hasattr(croupier.DataLoader, "state_dict")


def stored_loader(name):
    if name == "distributed":
        return distributed(theirs.DistributedSampler, 2, 1, 2, "pad", False)
    return loader_of(name.removeprefix("sharded "), place=(2, 1) if "sharded" in name else None)


STORED = json.loads((Path(__file__).parent / "stored_states.json").read_text())


@pytest.mark.parametrize("name", [*EVERY_SAMPLER, "sharded tokens", "distributed"])
def test_a_state_stored_by_format_version_1_still_resumes(name):
    loader = stored_loader(name)
    loader.load_state_dict(STORED[name]["state"])
    assert torch.cat(list(loader)).tolist() == STORED[name]["rest"]
