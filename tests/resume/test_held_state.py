"""Samplers and datasets of the user's that keep state or hold generators, under resuming."""

import random
import threading
from itertools import islice

import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from croupier import RandomSampler, ResumableDataLoader, ShardedSampler, WeightedRandomSampler
from resuming import Augmented, N, X, run, saved


class Saving:
    """Saves the attributes that `SAVED` names."""

    def state_dict(self):
        return {name: getattr(self, name) for name in self.SAVED}

    def load_state_dict(self, state):
        vars(self).update(state)


class Curriculum(Saving, theirs.Sampler):
    """Its state is the stage, and says nothing of the place in a pass."""

    SAVED, stage = ("stage",), 0

    def __iter__(self):
        self.stage += 1
        return iter(torch.randperm(5 + 4 * self.stage).tolist())


class Positioned(Saving, theirs.Sampler):
    """As torchdata asks: it goes on from its own count."""

    SAVED, count, lap = ("count", "lap"), 0, 0

    def __len__(self):
        return 12

    def __iter__(self):
        while self.count < 12:
            self.count += 1
            yield (self.count + 5 * self.lap) % N
        self.count, self.lap = 0, self.lap + 1


class Deferring(theirs.Sampler):
    """A loaded count acts at the next `iter()`, and any other pass starts from 0."""

    count, skip = 0, 0

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.skip = state["count"]

    def __iter__(self):
        self.count, self.skip = self.skip, 0
        for index in range(self.count, 11):
            self.count += 1
            yield index


class Reweighted(Saving, WeightedRandomSampler):
    SAVED = ("weights",)

    def __init__(self):
        super().__init__([1] * N, 12)


def batches_from(loader, step=lambda loader, batch: None, epochs=3):
    """The batches, and the state after each. `step` stands for the training loop."""
    batches, states = [], [saved(loader)]
    while loader.epoch < epochs:
        for batch in loader:
            batches.append(batch.tolist())
            step(loader, batch)
            states.append(saved(loader))
    return batches, states


def assert_resumes_from_every_step(make, step=lambda loader, batch: None, stride=1):
    batches, states = batches_from(make(), step)
    for at in range(0, len(states), stride):
        resumed = make()
        resumed.load_state_dict(states[at])
        if at + 1 < len(states) and at % 2:
            resumed.load_state_dict(saved(resumed))
        assert batches_from(resumed, step)[0] == batches[at:], at
    return batches


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: ShardedSampler(x, 2, 1)])
@pytest.mark.parametrize("sampler", [Curriculum, Positioned, Deferring])
def test_a_sampler_with_a_state_dict(sampler, wrap, workers):
    def make():
        return ResumableDataLoader(X, 3, sampler=wrap(sampler()), seed=0, num_workers=workers)

    batches, peeked = assert_resumes_from_every_step(make), make()
    next(iter(peeked)), len(peeked.sampler) if isinstance(peeked.sampler, ShardedSampler) else 0
    assert batches_from(peeked)[0] == batches


class Mining(Saving, theirs.Sampler):
    """Takes the item with the highest loss, which the training loop then lowers."""

    SAVED = ("losses",)

    def __init__(self):
        self.losses = torch.arange(1.0, N + 1)

    def __iter__(self):
        return (int(self.losses.argmax()) for _ in range(6))


class PositionedMining(Mining):
    SAVED, count = ("losses", "count"), 0

    def __iter__(self):
        while self.count < 6:
            self.count += 1
            yield int(self.losses.argmax())
        self.count = 0


def lower_the_loss(loader, batch):
    loader.sampler.losses[batch] /= 2


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("sampler", [Mining, PositionedMining])
def test_a_sampler_that_the_loop_steers_is_read_as_far_as_torch_reads_it(sampler, workers):
    def make(loader_class=ResumableDataLoader):
        return loader_class(X, sampler=sampler(), num_workers=workers)

    expected, loader = [], make(theirs.DataLoader)
    for batch in (batch for _ in range(3) for batch in loader):
        expected.append(batch.tolist())
        lower_the_loss(loader, batch)
    assert assert_resumes_from_every_step(make, lower_the_loss) == expected


def test_weights_that_are_part_of_a_state_may_change_in_mid_epoch():
    def reweight(loader, batch):
        loader.sampler.weights = loader.sampler.weights.index_fill(0, batch, 0.01)

    assert_resumes_from_every_step(
        lambda: ResumableDataLoader(X, 3, sampler=Reweighted(), seed=0), reweight
    )


class Counting(Saving, theirs.Dataset):
    SAVED, reads = ("reads",), 0

    def __len__(self):
        return 10

    def __getitem__(self, index):
        self.reads += 1
        return torch.tensor([index, self.reads])


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_a_dataset_with_a_state_dict(options):
    def make():
        return ResumableDataLoader(theirs.Subset(Counting(), range(9)), 2, True, seed=0, **options)

    batches, peeked = assert_resumes_from_every_step(make, stride=2 if options else 1), make()
    assert batches[-1][0][1] == (27 if not options else 15 if len(options) == 2 else 5)
    next(iter(peeked))
    assert batches_from(peeked)[0] == batches


def test_states_that_do_not_fit_are_refused_and_change_nothing():
    old = ResumableDataLoader(Counting(), num_workers=2)
    list(islice(old, 3))
    with pytest.raises(ValueError, match="resume with num_workers=2"):
        ResumableDataLoader(Counting(), num_workers=1).load_state_dict(old.state_dict())
    old = ResumableDataLoader(Counting())
    list(old)
    with pytest.raises(ValueError, match=r"state_dict of 1 samplers and datasets, but .* 0"):
        ResumableDataLoader(range(10)).load_state_dict(old.state_dict())
    shuffled = ResumableDataLoader(Counting(), shuffle=True)
    with pytest.raises(ValueError, match="RandomSampler"):
        shuffled.load_state_dict(old.state_dict())
    assert shuffled.dataset.reads == 0


GENERATORS = {
    "default_rng": (lambda: np.random.default_rng(0), lambda g: g.random()),
    "RandomState": (lambda: np.random.RandomState(0), lambda g: g.rand()),
    "Random": (lambda: random.Random(0), lambda g: g.random()),
    "torch": (torch.Generator, lambda g: float(torch.rand((), generator=g))),
}


class Noise:
    def __init__(self, kind):
        self.kind, self.rng = kind, GENERATORS[kind][0]()

    def __call__(self):
        return GENERATORS[self.kind][1](self.rng)


class Noisy(theirs.Dataset):
    def __init__(self, kind):
        self.transforms = [Noise(kind)]

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.tensor([index, self.transforms[0]()], dtype=torch.float64)


class Jittered(theirs.Sampler):
    def __init__(self, kind):
        self.noise = Noise(kind)

    def __iter__(self):
        return (int(self.noise() * 8) for _ in range(8))


@pytest.mark.parametrize("kind", GENERATORS)
def test_held_generators_are_seeded_like_the_global_ones(kind):
    def make(workers=0):
        torch.seed()
        return ResumableDataLoader(Noisy(kind), 2, sampler=Jittered(kind), num_workers=workers)

    batches = assert_resumes_from_every_step(make)
    assert batches_from(make(workers=2))[0] == batches
    assert len({noise for batch in batches for _, noise in batch}) == 24


def test_a_samplers_generator_makes_the_run_reproducible():
    def batches(seed):
        torch.seed()
        sampler = RandomSampler(X, generator=torch.Generator().manual_seed(seed))
        return run(ResumableDataLoader(Augmented(), 4, sampler=sampler), 2)[0]

    assert batches(0) == batches(0) != batches(1)


def test_each_rank_of_the_users_own_sharding_gets_its_own_augmentations():
    class RepeatedAugmentation:
        def __init__(self, rank):
            self.rank = rank

        def __iter__(self):
            return iter(range(N))

    loaders = [
        ResumableDataLoader(Augmented(), 4, sampler=RepeatedAugmentation(rank), seed=0)
        for rank in range(3)
    ]
    assert len(torch.cat([batch[:, 1] for each in loaders for batch in each]).unique()) == 3 * N


def test_a_prefetching_thread_never_touches_the_training_threads_generators():
    is_fetching, has_drawn = threading.Barrier(2), threading.Barrier(2)

    class Paused(theirs.Dataset):
        def __len__(self):
            return 5

        def __getitem__(self, index):
            is_fetching.wait(), has_drawn.wait()
            return index

    def draws(pause):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        made = []
        for _ in range(5):
            pause(is_fetching)
            made += [float(torch.rand(())), np.random.rand(), random.random()]
            pause(has_drawn)
        return made

    thread = threading.Thread(target=list, args=[ResumableDataLoader(Paused(), seed=0)])
    thread.start()
    beside_the_thread = draws(threading.Barrier.wait)
    thread.join()
    assert beside_the_thread == draws(id)


class Flagged(Positioned):
    """Goes on from its count only right after a load."""

    is_resuming = False

    def load_state_dict(self, state):
        vars(self).update(state, is_resuming=True)

    def __iter__(self):
        self.count, self.is_resuming = self.count * self.is_resuming, False
        yield from super().__iter__()


@pytest.mark.parametrize("sampler", [Curriculum, Positioned, Deferring, Flagged])
@pytest.mark.parametrize("as_batch_sampler", [False, True])
def test_resuming_in_an_epoch_after_one_that_was_cut_short(sampler, as_batch_sampler):
    class Batches(theirs.BatchSampler):
        def __iter__(self):
            yield from super().__iter__()

    def make():
        if as_batch_sampler:
            return ResumableDataLoader(X, batch_sampler=Batches(sampler(), 3, False), seed=0)
        return ResumableDataLoader(X, 3, sampler=sampler(), seed=0)

    old, new = make(), make()
    list(islice(old, 2))
    batches = iter(old)
    next(batches)
    new.load_state_dict(saved(old))
    assert [batch.tolist() for batch in new] == [batch.tolist() for batch in batches]


@pytest.mark.parametrize("saves_first", [False, True])
def test_moving_on_after_a_load_skips_nothing_of_the_next_epoch(saves_first):
    old, new = (ResumableDataLoader(X, 3, sampler=Deferring()) for _ in range(2))
    list(islice(old, 2))
    if not saves_first:
        old.set_epoch(1)
    new.load_state_dict(saved(old))
    new.set_epoch(1)
    assert torch.cat(list(new)).tolist() == list(range(11))


class Rewinding(Positioned):
    def set_epoch(self, epoch):
        self.count, self.lap = 0, epoch


class RewindingRows(Counting):
    """Its length follows the epoch too."""

    epoch = 0

    def set_epoch(self, epoch):
        self.reads, self.epoch = 0, epoch

    def __len__(self):
        return N + self.epoch


@pytest.mark.parametrize("workers", [0, 1])
def test_set_epoch_after_a_load_does_not_undo_the_loaded_states(workers):
    old, new = (
        ResumableDataLoader(RewindingRows(), 2, sampler=Rewinding(), num_workers=workers)
        for _ in range(2)
    )
    old.set_epoch(1)
    batches = iter(old)
    next(batches), next(batches)
    new.load_state_dict(saved(old))
    new.set_epoch(1)
    assert torch.cat(list(new)).tolist() == torch.cat(list(batches)).tolist()
    refusing = ResumableDataLoader(RewindingRows(), 2, True)
    with pytest.raises(ValueError, match="state_dict of 2"):
        refusing.load_state_dict(saved(old))
    assert refusing.dataset.epoch == 0


class Reordered(theirs.Dataset):
    """It keeps no epoch, only what follows from one."""

    def __init__(self, size):
        self.order = list(range(size))

    def set_epoch(self, epoch):
        self.order = random.Random(epoch).sample(range(len(self)), len(self))

    def __len__(self):
        return len(self.order)

    def __getitem__(self, index):
        return self.order[index]


@pytest.mark.parametrize("epoch", [None, 1])
def test_a_refused_state_leaves_a_dataset_that_shows_no_epoch_as_it_was(epoch):
    old, new = ResumableDataLoader(Reordered(9), 9), ResumableDataLoader(Reordered(8), 8)
    old.set_epoch(3)
    if epoch is not None:
        new.set_epoch(epoch)
    expected = new.dataset.order.copy()
    with pytest.raises(ValueError, match="length 9"):
        new.load_state_dict(saved(old))
    assert next(iter(new)).tolist() == expected


def test_a_state_reaches_a_transform_that_set_epoch_has_replaced():
    class Counter(Saving):
        SAVED, calls = ("calls",), 0

    class Restarting(Reordered):
        def set_epoch(self, epoch):
            self.epoch, self.counter = epoch, Counter()

        def __getitem__(self, index):
            self.counter.calls += 1
            return self.counter.calls

    old, new = (ResumableDataLoader(Restarting(8), 2) for _ in range(2))
    old.set_epoch(1)
    batches = iter(old)
    next(batches), next(batches)
    new.load_state_dict(saved(old))
    assert new.dataset.counter.calls == 4
    assert torch.cat(list(new)).tolist() == torch.cat(list(batches)).tolist()


def test_weights_that_follow_the_epoch():
    class Annealed(WeightedRandomSampler):
        def set_epoch(self, epoch):
            self.weights = torch.arange(1.0, N + 1) ** epoch

    assert_resumes_from_every_step(
        lambda: ResumableDataLoader(X, 4, sampler=Annealed([1] * N, 8), seed=0)
    )


@pytest.mark.parametrize("form", [torch.ones, np.ones])
def test_a_state_with_a_count_beside_an_array(form):
    class Mixed(Curriculum):
        SAVED, table = ("stage", "table"), form(3)

    old, new = (ResumableDataLoader(X, 2, sampler=Mixed()) for _ in range(2))
    next(iter(old))
    batches = iter(old)
    next(batches)
    new.load_state_dict(old.state_dict())
    assert torch.cat(list(new)).tolist() == torch.cat(list(batches)).tolist()


def test_a_generator_that_is_made_at_the_first_read():
    class Lazy(theirs.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return vars(self).setdefault("rng", np.random.default_rng(0)).random()

    assert_resumes_from_every_step(lambda: ResumableDataLoader(Lazy(), 2, seed=0))


def test_a_peek_in_mid_pass_leaves_buckets_that_are_shuffled_in_place():
    class Buckets:
        def __init__(self):
            self.buckets = {"short": list(range(12)), "long": list(range(12, N))}

        def __iter__(self):
            for bucket in self.buckets.values():
                random.shuffle(bucket)
                yield from bucket

    loader = ResumableDataLoader(X, 2, sampler=Buckets())
    rows = [row for batch in loader for row in (next(iter(loader)), batch.tolist())[1]]
    assert sorted(rows) == X.tolist()
