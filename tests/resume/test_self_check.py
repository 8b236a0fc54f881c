"""A resume finds every generator and state that loading holds, and checks what it cannot know."""

import random
import sys
import threading
import types
import weakref
from functools import partial
from itertools import islice
from unittest import mock

import croupier
import numpy as np
import pytest
import streams
import torch
from croupier import ResumableDataLoader
from croupier._index import seeding, twisters
from croupier._index.held_generators import held_generators
from croupier._inspect import sketch
from resuming import saved

N = 12
GLOBAL = None
settings = types.ModuleType("settings")


class Stepper:
    step = 0

    def __call__(self):
        self.step += 1
        return self.step

    def state_dict(self):
        return {"step": self.step}

    def load_state_dict(self, state):
        vars(self).update(state)


class Buffered(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("step", torch.zeros(()))

    def forward(self):
        return float(self.step.add_(1))


class Drawer:
    def __init__(self):
        self.generator = np.random.default_rng()

    def __call__(self):
        return self.generator.random()


class Rows(torch.utils.data.Dataset):
    def __init__(self, noise=float):
        self.noise, self.log = noise, []

    def __len__(self):
        return N

    def __getitem__(self, index):
        self.log.append(index)
        return {"index": index, "noise": self.noise()}


def in_global(source):
    global GLOBAL
    GLOBAL = source
    return lambda: GLOBAL()


def in_module(source):
    settings.source = source
    return lambda: settings.source()


def in_long_list(source):
    sources = [source, *[None] * 999]
    return lambda: sources[0]()


PLACES = {
    "attribute": lambda source: source,
    "closure": lambda source: lambda: source(),
    "default": lambda source: lambda given=source: given(),
    "global": in_global,
    "module": in_module,
    "long list": in_long_list,
    "deep": lambda source: types.MethodType(
        lambda holder: holder[0][0][0][0][0][0][0][0][0](), [[[[[[[[[source]]]]]]]]]
    ),
}


def plain(batches):
    return [repr(batch) for batch in batches]


def assert_resumes(make, steps=3):
    old = make()
    plain(old), plain(islice(batches := iter(old), steps))
    state, expected = saved(old), plain(batches) + plain(old)
    (new := make()).load_state_dict(state)
    assert plain(new) + plain(new) == expected


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("source", [Stepper, Buffered, Drawer, lambda: random.Random().random])
@pytest.mark.parametrize("workers", [0, 2])
def test_what_a_dataset_holds(place, source, workers):
    assert_resumes(lambda: ResumableDataLoader(Rows(place(source())), 2, num_workers=workers))


@pytest.mark.parametrize("source", [Stepper, Drawer])
@pytest.mark.parametrize("dataset", [Rows, streams.GoesOn, streams.Plain])
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_what_collate_fn_holds(source, dataset, options):
    def make():
        noise = source()
        return ResumableDataLoader(dataset(), 2, collate_fn=lambda x: (x, noise()), **options)

    assert_resumes(make)


@pytest.mark.parametrize("stream", [streams.GoesOn, streams.Plain])
def test_a_transform_that_a_stream_holds(stream):
    class Transformed(stream):
        def __init__(self):
            self.steps = [Stepper()]

        def read(self, item):
            return 100 * self.steps[0]() + item

    assert_resumes(lambda: ResumableDataLoader(Transformed(), 2))


@pytest.mark.parametrize("source", [Stepper, Drawer])
def test_what_a_sampler_holds(source):
    class Shifted:
        def __init__(self, shift):
            self.shift = lambda: int(97 * shift())

        def __iter__(self):
            return iter(np.roll(np.arange(N), self.shift()).tolist())

    assert_resumes(lambda: ResumableDataLoader(range(N), 2, sampler=Shifted(source())))


def test_the_training_loops_objects_are_left_to_it():
    class Owner:
        def __init__(self):
            self.model, self.saves = torch.nn.Linear(1, 1), Stepper()
            self.loader = ResumableDataLoader(Rows(), 2, collate_fn=self.collate)

        def collate(self, samples):
            return samples

        def state_dict(self):
            return {"loader": self.loader.state_dict()}

        load_state_dict = None

    class Module(Stepper):
        def state_dict(self):
            return loaders[0].state_dict()

    loaders = [ResumableDataLoader(Rows(Module()), 2)]
    for state in (Owner().state_dict()["loader"], loaders[0].state_dict()):
        assert state["states"] == {"all ranks": ({},)}


def test_the_search_takes_no_longer_for_more_rows():
    class Row:
        looked_at = 0

        def __getattribute__(self, name):
            Row.looked_at += 1
            return super().__getattribute__(name)

    dataset = Rows()
    dataset.rows = [{"row": Row()} for _ in range(20_000)]
    assert not held_generators([dataset])
    assert Row.looked_at < 200


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataset_that_differs_goes_on_with_a_warning_that_names_the_field(workers):
    old, new = (
        ResumableDataLoader(Rows(iter(range(99)).__next__), 2, num_workers=workers) for _ in "ab"
    )
    plain(islice(old, 3))
    new.load_state_dict(saved(old))
    with pytest.warns(UserWarning, match=r"resume .* differed in field \['noise'\]\. "):
        assert [batch["index"].tolist() for batch in new] == [[6, 7], [8, 9], [10, 11]]


def test_the_check_reads_one_batch_and_ignores_what_the_loop_does_to_its_own():
    old, new = (ResumableDataLoader(Rows(random.random), 2) for _ in range(2))
    for batch in islice(old, 3):
        batch["noise"].zero_()
    new.load_state_dict(saved(old))
    assert (len(list(new)), new.dataset.log) == (3, list(range(4, N)))


def test_a_dataset_that_is_proved_is_not_read_again():
    loader = ResumableDataLoader(torch.arange(N), 2)
    plain(islice(loader, 3))
    assert loader.state_dict()["states"] == {"all ranks": ({},)}


def test_a_dataset_that_makes_its_generator_reads_each_sample_once():
    class Lazy(Rows):
        def __getitem__(self, index):
            self.noise = vars(self).setdefault("made", random.Random(0)).random
            return super().__getitem__(index)

    plain(loader := ResumableDataLoader(Lazy(), 2))
    assert loader.dataset.log == list(range(N))


def test_an_epoch_that_was_set_on_the_dataset_is_restored():
    class Staged(Rows):
        def set_epoch(self, epoch):
            self._stage = epoch

        def __getitem__(self, index):
            return index + 100 * vars(self).get("_stage", 0)

    old, new = (ResumableDataLoader(Staged(), 2) for _ in range(2))
    old.dataset.set_epoch(3)
    plain(islice(batches := iter(old), 2))
    new.load_state_dict(saved(old))
    assert plain(new) == plain(batches)


class InPlace:
    def __init__(self, rank=None):
        self.rank, self.order = rank, list(range(N))

    def __iter__(self):
        random.shuffle(self.order)
        return iter(self.order)


def test_a_sampler_that_carries_something_over_without_a_state():
    old, new, other = (ResumableDataLoader(range(N), 2, sampler=InPlace(r)) for r in (0, 0, 1))
    plain(old)
    new.load_state_dict(saved(old))
    with pytest.warns(UserWarning, match="InPlace carries something"):
        plain(new)
    plain(islice(old, 2))
    other.load_state_dict(saved(old))
    with pytest.raises(RuntimeError, match="InPlace carries something"):
        plain(other)


def test_another_ranks_state_is_refused_if_it_holds_that_ranks_own():
    def make(rank, noise):
        return ResumableDataLoader(
            Rows(noise), 2, sampler=croupier.ShardedSampler(range(N), 2, rank)
        )

    stepping, constant = make(0, Stepper()), make(0, partial(lambda _: 0, Stepper()))
    plain(islice(stepping, 2)), plain(islice(constant, 2))
    make(1, partial(lambda _: 0, Stepper())).load_state_dict(saved(constant))
    with pytest.raises(ValueError, match="that of rank 0 of 2, but this is rank 1 of 2"):
        make(1, Stepper()).load_state_dict(saved(stepping))


class Lagging(streams.GoesOn):
    def __iter__(self):
        while self.position < 23:
            yield self.position
            self.position += 1
        self.position = 0


class Packing(streams.GoesOn):
    def __iter__(self):
        buffer = []
        for document in super().__iter__():
            buffer += range(10 * document, 10 * document + 5)
            while len(buffer) >= 3:
                yield torch.tensor(buffer[:3])
                del buffer[:3]


class Resetting(streams.GoesOn):
    def __iter__(self):
        self.position = 0
        yield from super().__iter__()


@pytest.mark.parametrize("stream", [Lagging, Packing, Resetting])
@pytest.mark.parametrize("steps", range(1, 7))
def test_a_stream_whose_state_is_not_the_whole_truth(stream, steps):
    assert_resumes(lambda: ResumableDataLoader(stream(), 2), steps)


def test_a_stream_begins_where_it_stood_when_it_was_saved():
    old, new = (ResumableDataLoader(streams.GoesOn(), 4) for _ in range(2))
    old.dataset.position = 6
    new.load_state_dict(saved(old))
    assert plain(new) == plain(old)


def test_priorities_that_workers_have_drawn_ahead_of():
    def train(loader, batches):
        for batch in batches:
            yield batch.tolist(), loader.sampler.importance(batch, 0.5).tolist()
            loader.sampler.update(batch, 20.0)

    old, new = (
        ResumableDataLoader(
            range(50), 4, sampler=croupier.PrioritySampler([1] * 50, 40), num_workers=1
        )
        for _ in range(2)
    )
    batches = iter(old)
    list(train(old, islice(batches, 3)))
    new.load_state_dict(saved(old))
    assert list(train(new, new)) == list(train(old, batches))


@pytest.mark.parametrize("key", [0, 5, 2**32, 2**63 - 1])
def test_the_global_generators_are_seeded_in_place_as_their_methods_seed_them(key):
    def draws():
        return float(torch.randn(())), np.random.randn(), random.gauss()

    assert sys.implementation.name != "cpython" or twisters.global_twisters() is not None
    quick, slow = seeding.Generators(), seeding.Generators(for_checkpoints=True)
    draws()
    with slow.restored():
        following = draws()
        slow.seed(key)
        expected = draws()
    with quick.restored():
        quick.seed(key)
        assert draws() == expected
    assert draws() == following


@pytest.mark.parametrize("shape", [(), (5,), (128,), (129,), (40, 33)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.int64])
def test_a_sketch_is_the_same_for_any_strides(shape, dtype):
    batch = (3 * torch.rand(shape)).long().to(dtype)
    assert sketch.sketch_of(batch) == sketch.sketch_of(torch.stack([batch] * 2, -1)[..., 0])
    assert sketch.sketch_of(batch) != sketch.sketch_of(batch.logical_not().to(dtype))


@pytest.mark.parametrize("stream", [Lagging, Packing, Resetting])
def test_such_a_stream_goes_on_from_a_pass_that_was_cut_short(stream):
    old, new = (ResumableDataLoader(stream(), 2) for _ in range(2))
    plain(islice(old, 4))
    old.set_epoch(1)
    new.load_state_dict(saved(old))
    assert plain(new) == plain(old)


def test_what_the_loop_changes_after_a_load_stays():
    old, new = (ResumableDataLoader(Rows(partial(lambda _: 0, Stepper())), 2) for _ in range(2))
    plain(islice(old, 3))
    new.load_state_dict(saved(old))
    (shared,) = new.dataset.noise.args
    shared.step = 7
    assert (len(plain(new)), shared.step) == (3, 7)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_large_state_is_saved_only_if_it_changes(workers):
    class Vocabulary(Stepper):
        def state_dict(self):
            return {"words": list(range(50_000)), "step": self.step}

    constant = ResumableDataLoader(Rows(partial(lambda _: 0, Vocabulary())), 2, num_workers=workers)
    plain(islice(constant, 3))
    assert len(repr(constant.state_dict())) < 2000
    assert_resumes(lambda: ResumableDataLoader(Rows(Vocabulary()), 2, num_workers=workers))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_with_a_state_that_makes_its_generator(workers):
    class Lazy(Stepper, Rows):
        def __getitem__(self, index):
            return self(), vars(self).setdefault("made", random.Random(0)).random() * (
                self.step > 2
            )

    assert_resumes(lambda: ResumableDataLoader(Lazy(), 2, num_workers=workers))


class Unasked:
    def __getattribute__(self, name):
        raise ImportError(name)


class Unprepared(torch.nn.Module):
    def __init__(self):
        vars(self)["scale"] = 1


class Locked(Stepper):
    def state_dict(self):
        return {"lock": threading.Lock()}


ODD_OBJECTS = {
    "lazy": Unasked,
    "module": Unprepared,
    "lock": Locked,
    "dead proxy": lambda: weakref.proxy(Stepper()),
    "mock": lambda: mock.Mock(spec=torch.nn.Linear),
    "meta": lambda: torch.ones(2, device="meta"),
    "objects": lambda: np.array([np.ones(2), np.ones(3)], object),
}


@pytest.mark.parametrize("make", ODD_OBJECTS.values(), ids=ODD_OBJECTS)
def test_the_search_runs_no_code_of_what_it_finds(make):
    class Holding:
        def __init__(self):
            self.held = [(make(),)]

        def __iter__(self):
            return iter(range(N))

    assert_resumes(
        lambda: ResumableDataLoader(Rows(partial(lambda _: 0, [make()])), 2, sampler=Holding())
    )


@pytest.mark.filterwarnings("ignore:.*prototype stage")
@pytest.mark.parametrize(
    "collate",
    [
        lambda rows: torch.nested.nested_tensor(
            [torch.ones(1 + x) for x in rows], layout=torch.jagged
        ),
        lambda rows: np.array([(1, x) for x in rows], np.dtype("i1,i8", align=True)),
    ],
)
def test_odd_batches_get_no_warning(collate):
    old, new = (ResumableDataLoader(range(N), 2, collate_fn=collate) for _ in range(2))
    list(islice(old, 3))
    new.load_state_dict(saved(old))
    assert len(list(new)) == 3


def test_a_sampler_that_also_counts_on_by_itself():
    class Counting:
        epoch = 0

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            self.epoch += 1
            return iter([self.epoch - 1] * 2)

    loader = ResumableDataLoader(range(N), 2, sampler=Counting())
    for epoch in range(3, 6):
        loader.sampler.set_epoch(epoch)
        assert [batch.tolist() for batch in loader] == [[epoch] * 2]
