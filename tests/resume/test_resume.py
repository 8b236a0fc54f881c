"""`ResumableDataLoader`."""

import copy
import pickle
import random
import tracemalloc
from collections import deque
from functools import partial
from itertools import chain, count, islice

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from croupier import ResumableDataLoader, ShardedSampler
from every_sampler import SHARDABLE, N
from hypothesis import given
from hypothesis import strategies as st
from resuming import Augmented, X, distributed, loader_of, run

each_sampler = pytest.mark.parametrize("name", SHARDABLE)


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


def test_an_unused_iterator_changes_nothing():
    loader = loader_of("shuffle")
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
@pytest.mark.filterwarnings("ignore:SkipNone is skipping")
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


class Unreliable:
    """Raises at its third call."""

    def __init__(self, error):
        self.error, self.calls = error, 0

    def __call__(self, batch):
        self.calls += 1
        if self.calls == 3:
            raise self.error
        return batch


class Moved:
    def __init__(self, transfer, samples):
        self.transfer, self.batch = transfer, torch.tensor(samples)

    def to(self, device):
        return self.transfer(self.batch)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("stage", ["collate", "transfer", "transform", "transform after workers"])
def test_the_state_is_exact_when_the_loop_goes_on_after_an_error(stage, error):
    def loader(fail):
        options = {
            "collate": {"collate_fn": lambda samples: fail(torch.tensor(samples))},
            "transfer": {"collate_fn": partial(Moved, fail), "device": "cpu"},
            "transform": {"batch_transform": fail},
            "transform after workers": {"batch_transform": fail, "num_workers": 1},
        }
        return ResumableDataLoader(range(N), 3, True, seed=0, **options[stage])

    expected = [batch.tolist() for batch in loader(lambda batch: batch)]
    failing = loader(Unreliable(error))
    batches = iter(failing)
    next(batches), next(batches)
    with pytest.raises(error):
        next(batches)
    # Going on after an error costs its batch, as in torch. Ctrl-C costs none.
    step = 2
    for following in range(2 + (error is ValueError), len(expected)):
        resumed = loader(lambda batch: batch)
        resumed.load_state_dict(failing.state_dict())
        assert [batch.tolist() for batch in resumed] == expected[step:]
        assert next(batches).tolist() == expected[following]
        step = following + 1


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_sampler_that_fails_has_not_finished_its_epoch(error):
    class Flaky:
        def __init__(self, fails_at):
            self.fails_at = fails_at

        def __iter__(self):
            for index in range(8):
                if index == self.fails_at:
                    raise error
                yield index

    old, new = (ResumableDataLoader(X, 2, sampler=Flaky(at)) for at in (5, None))
    batches = iter(old)
    with pytest.raises(error):
        list(batches)
    assert not list(batches)
    new.load_state_dict(old.state_dict())
    assert torch.cat(list(new)).tolist() == [4, 5, 6, 7]


def test_options_that_are_set_later_take_effect():
    loader, expected = loader_of("shuffle", seed=0), loader_of("shuffle", seed=1)
    loader.batch_transform, loader.seed = torch.neg, 1
    assert torch.equal(torch.cat(list(loader)), -torch.cat(list(expected)))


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
        passes = list(map(iter, loaders))
        for rank, batches in enumerate(passes):
            own = (order * 5)[done : done + left][rank::ranks]
            expected = [own[at : at + size] for at in range(0, len(own), size)]
            expected = [batch for batch in expected if len(batch) == size or not drop_last]
            assert [batch.tolist() for batch in islice(batches, steps)] == expected[:steps]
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
            next(batches), next(batches)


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
        assert int(next(batches := iter(steered))) == epoch
    resumed.load_state_dict(steered.state_dict())
    assert list(map(int, resumed)) == list(map(int, batches)) == [8]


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


def test_a_state_has_the_weights_as_they_are_when_it_is_saved():
    weights = np.ones(N)
    old, new = (
        ResumableDataLoader(X, 5, sampler=croupier.WeightedRandomSampler(weights, N))
        for _ in range(2)
    )
    old.state_dict()
    weights[:8] = 0
    new.load_state_dict(old.state_dict())
    assert run(new, 1) == run(old, 1)


def test_weights_edited_in_mid_epoch_are_explained():
    loader, original = loader_of("alias"), loader_of("alias")
    batches = iter(loader)
    next(batches)
    loader.sampler.weights[5] = 99
    with pytest.raises(ValueError, match="save those that the epoch began with"):
        loader.load_state_dict(loader.state_dict())
    original.load_state_dict(loader.state_dict())
    assert torch.cat(list(original)).tolist() == torch.cat(list(batches)).tolist()


class Wrapping(theirs.Dataset):
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


@pytest.mark.parametrize("data", [croupier, theirs])
@pytest.mark.parametrize("wrap", [lambda x: x, Wrapping, lambda x: theirs.ConcatDataset([X, x])])
def test_a_state_from_another_split_is_refused(data, wrap):
    def split(seed):
        return data.random_split(X, [20, 3], torch.Generator().manual_seed(seed))[0]

    state = ResumableDataLoader(wrap(split(0)), 4, True).state_dict()
    for form in (list, np.array, torch.tensor, tuple):
        same = theirs.Subset(X, form(split(0).indices))
        ResumableDataLoader(wrap(same), 4, True).load_state_dict(state)
    with pytest.raises(ValueError, match=r"Subset whose indices .* seeded generator"):
        ResumableDataLoader(wrap(split(1)), 4, True).load_state_dict(state)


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
        passes = 0

        def __iter__(self):
            self.passes += 1
            return iter(np.roll(np.arange(N), self.passes))

    old, new = (ResumableDataLoader(X, 5, sampler=Stateful()) for _ in range(2))
    list(old), list(islice(old, 2))
    new.load_state_dict(old.state_dict())
    with pytest.raises(RuntimeError, match="Stateful gave other indices"):
        list(new)


def test_rank_0s_state_resumes_a_sampler_that_shards_by_itself():
    class Strided:
        def __init__(self, rank):
            self.rank = rank

        def __iter__(self):
            return iter(range(self.rank, N, 2))

    old, new = (ResumableDataLoader(X, 2, sampler=Strided(rank)) for rank in range(2))
    list(islice(old, 2))
    new.load_state_dict(old.state_dict())
    assert torch.cat(list(new)).tolist() == list(range(9, N, 2))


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
        (lambda: loader_of("alias").state_dict() | {"version": 4}, "version 4, but .* 1 to 3"),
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
    with pytest.raises(TypeError, match="DataPipe"):
        ResumableDataLoader(theirs.datapipes.iter.IterableWrapper([1]))
    with pytest.raises(ValueError, match="in_order"):
        ResumableDataLoader(X, in_order=False)
    assert not hasattr(croupier.DataLoader, "state_dict")
