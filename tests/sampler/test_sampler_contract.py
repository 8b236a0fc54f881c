"""What holds for every sampler of single indices."""

import copy
import pickle

import croupier
import numpy as np
import pytest
import torch
from every_sampler import INDEX_SAMPLERS as SAMPLERS
from every_sampler import N


@pytest.fixture(params=SAMPLERS)
def make(request):
    return lambda seed=1: SAMPLERS[request.param](torch.Generator().manual_seed(seed))


def test_gives_len_python_ints_in_range(make):
    indices = list(make())
    assert len(indices) == len(make())
    assert all(type(index) is int and 0 <= index < N for index in indices)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_continues_alike(make, clone):
    sampler = make()
    list(sampler)
    twin = clone(sampler)
    assert type(twin) is type(sampler)
    assert list(twin) == list(sampler)


@pytest.mark.parametrize("name", SAMPLERS)
def test_iter_draws_nothing(name):
    before = torch.get_rng_state()
    sampler = SAMPLERS[name](None)
    iter(sampler), iter(croupier.BatchSampler(sampler, 2, False))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_generator_spares_the_global_one(make):
    before = torch.get_rng_state()
    list(make())
    assert torch.equal(torch.get_rng_state(), before)


def test_a_replaced_generator_takes_effect(make):
    sampler = make(1)
    list(sampler)
    sampler.generator = torch.Generator().manual_seed(2)
    assert list(sampler) == list(make(2))


@pytest.mark.parametrize("size", [1, 5, 2000])
def test_every_way_of_batching_gives_the_same_indices(make, size):
    expected = list(make())
    batches = list(croupier.BatchSampler(make(), size, False))
    assert batches == [expected[start : start + size] for start in range(0, len(expected), size)]
    for data in (croupier, torch.utils.data):
        loader = data.DataLoader(torch.arange(N), size, sampler=make())
        assert [batch.tolist() for batch in loader] == batches
    assert "Rust stream" in croupier.DataLoader(torch.arange(N), sampler=make()).explain()


def test_two_iterators_are_independent(make):
    sampler = make()
    pairs = list(zip(sampler, sampler, strict=True))
    assert len(pairs) == len(sampler)


class Restarting:
    """The common mistake: `__iter__` resets, and returns the sampler itself."""

    def __iter__(self):
        self.position = 0
        return self

    def __next__(self):
        if self.position == 7:
            self.position = 0
            raise StopIteration
        self.position += 1
        return self.position - 1


@pytest.mark.timeout(20)
@pytest.mark.parametrize("drop_last", [False, True])
def test_a_sampler_that_restarts_in_iter_gives_one_pass(drop_last):
    expected = [[0, 1, 2], [3, 4, 5]] + ([] if drop_last else [[6]])
    assert list(croupier.BatchSampler(Restarting(), 3, drop_last)) == expected
    for dataset in (torch.arange(7), list(range(7))):
        loader = croupier.DataLoader(dataset, 3, sampler=Restarting(), drop_last=drop_last)
        assert [batch.tolist() for batch in loader] == expected


@pytest.mark.parametrize("form", [np.int64, np.uint8, np.array, torch.tensor])
def test_numbers_as_people_hold_them(form):
    def results(number, true):
        torch.manual_seed(0)
        sharded = croupier.DistributedSampler(range(9), number(2), number(1), seed=number(3))
        sharded.set_epoch(number(2))
        loader = croupier.DataLoader(
            np.arange(9), number(4), true, drop_last=true, num_workers=number(0)
        )
        return [
            list(croupier.RandomSampler(range(9), true, number(4))),
            list(croupier.WeightedRandomSampler([1, 2], number(4), true)),
            list(croupier.BatchSampler(range(9), number(4), true)),
            list(sharded),
            croupier.randperm(number(5)).tolist(),
            [split.indices for split in croupier.random_split(range(9), [number(4), number(5)])],
            [batch.tolist() for batch in loader],
        ]

    assert results(form, np.True_) == results(int, True)


@pytest.mark.parametrize("bad", [True, np.True_, torch.tensor(True), 2.0, 0, -1, "3"])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("batch_size", lambda bad: croupier.BatchSampler(range(9), bad, False)),
        ("batch_size", lambda bad: croupier.DataLoader(range(9), bad)),
        ("num_samples", lambda bad: croupier.RandomSampler(range(9), num_samples=bad)),
        ("num_samples", lambda bad: croupier.WeightedRandomSampler([1], bad)),
    ],
)
def test_a_count_that_is_not_one_is_refused_by_name(name, call, bad):
    with pytest.raises(ValueError, match=name):
        call(bad)


@pytest.mark.parametrize(("bad", "error"), [(-1, ValueError), (2.0, TypeError), (True, TypeError)])
def test_randperm_refuses_a_bad_length(bad, error):
    with pytest.raises(error, match="n is"):
        croupier.randperm(bad)


@pytest.mark.parametrize("replacement", [False, True])
def test_sampling_from_nothing_names_the_cause(replacement):
    with pytest.raises(ValueError, match="empty"):
        list(croupier.RandomSampler([], replacement, 3))


@pytest.mark.parametrize("name", ["one shuffle", "subset", "alias", "lazy"])
def test_a_seed_is_not_a_generator(name):
    with pytest.raises(TypeError, match="enerator"):
        list(SAMPLERS[name](42))


@pytest.mark.parametrize("name", ["alias", "weighted order", "lazy", "balanced", "mixture"])
def test_after_set_epoch_a_pass_depends_on_the_seed_and_the_epoch_alone(name):
    def passes(seed, epoch, draws=0):
        torch.manual_seed(seed), torch.rand(draws)
        (sampler := SAMPLERS[name]()).set_epoch(epoch)
        return [tuple(sampler), tuple(sampler)]

    assert passes(0, 3) == passes(0, 3, draws=5)
    assert len({*passes(0, 3), *passes(0, 4), *passes(1, 3)}) == 6


@pytest.mark.parametrize("length", [5, 12])
@pytest.mark.parametrize(
    "options",
    [
        lambda other: {"sampler": croupier.RandomSampler(other)},
        lambda other: {"sampler": torch.utils.data.SequentialSampler(other)},
        lambda other: {"sampler": croupier.DistributedSampler(other, 2, 0)},
        lambda other: {"sampler": croupier.ShardedSampler(croupier.LazyRandomSampler(other))},
        lambda other: {"batch_sampler": croupier.VariableBatchSampler(len(other), [2])},
    ],
)
def test_a_sampler_for_another_dataset_is_refused(options, length):
    with pytest.raises(ValueError, match=f"{length}.* 9"):
        iter(croupier.DataLoader(torch.arange(9), **options(torch.arange(length))))
