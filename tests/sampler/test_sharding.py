"""`ShardedSampler`. test_epochs.py has the rule for its epochs."""

import copy
import pickle
import random
import warnings
from collections import deque
from itertools import chain, islice, zip_longest

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from croupier import RandomSampler, ShardedSampler
from every_sampler import SHARDABLE, Foreign, N
from hypothesis import given
from hypothesis import strategies as st

each_sampler = pytest.mark.parametrize("make", SHARDABLE.values(), ids=SHARDABLE)


def global_states():
    return pickle.dumps((torch.get_rng_state().tolist(), np.random.get_state(), random.getstate()))


def share(make, ranks, rank, epoch=0, **options):
    """What a rank gets, whatever its own random state, which it must keep."""
    torch.manual_seed(rank), np.random.seed(rank), random.seed(rank)
    sampler, before = ShardedSampler(make(), ranks, rank, **options), global_states()
    sampler.set_epoch(epoch)
    length, items = len(sampler), list(sampler)
    assert (length, list(sampler), global_states()) == (len(items), items, before)
    return sampler, items


@each_sampler
@pytest.mark.parametrize("ranks", [2, 3, 70])
@pytest.mark.parametrize("tail", ["pad", "drop", "uneven"])
def test_ranks_take_turns_on_one_order(make, ranks, tail):
    _, whole = share(make, 1, 0)
    samplers, shares = zip(
        *(share(make, ranks, rank, tail=tail) for rank in range(ranks)), strict=True
    )
    dealt = [item for turn in zip_longest(*shares) for item in turn if item is not None]
    total = {"pad": len(whole) + -len(whole) % ranks, "drop": len(whole) // ranks * ranks}.get(
        tail, len(whole)
    )
    assert dealt == (whole * ranks)[:total]
    assert tail == "uneven" or len(set(map(len, shares))) == 1
    real = [
        items[: len(items) - sampler.num_padding]
        for sampler, items in zip(samplers, shares, strict=True)
    ]
    assert real == [whole[:total][rank::ranks] for rank in range(ranks)]


@each_sampler
def test_the_order_depends_on_seed_and_epoch_but_not_on_their_sum(make):
    orders = [
        repr(share(make, 1, 0, epoch, seed=seed)[1]) for seed, epoch in [(0, 0), (0, 1), (1, 0)]
    ]
    assert len(set(orders)) == (1 if isinstance(make(), theirs.SequentialSampler | list) else 3)


@each_sampler
def test_it_copies_and_feeds_every_loader(make):
    sampler, items = share(make, 2, 1)
    assert list(pickle.loads(pickle.dumps(sampler))) == list(copy.deepcopy(sampler)) == items
    is_batches = isinstance(items[0], list)
    for data in (croupier, theirs):
        loaders = [data.DataLoader(torch.arange(N), None if is_batches else 4, sampler=sampler)]
        loaders += [data.DataLoader(torch.arange(N), batch_sampler=sampler)] * is_batches
        for loader in loaders:
            assert torch.cat(list(loader)).tolist() == (
                list(chain(*items)) if is_batches else items
            )


@given(st.integers(1, 30), st.integers(1, 70))
def test_a_shuffle_stays_one(n, draws):
    items = list(ShardedSampler(RandomSampler(range(n), num_samples=draws), 1, 0))
    laps = [items[at : at + n] for at in range(0, draws, n)]
    assert len(items) == draws
    assert all(len(set(lap) & set(range(n))) == len(lap) for lap in laps)


@pytest.mark.parametrize("draws", [7, 50])
@pytest.mark.parametrize("batch_size", [1, 2, 99])
def test_padding_repeats_the_first_items_of_a_shuffle_that_stops_in_mid_lap(draws, batch_size):
    def share(ranks, rank):
        sampler = ShardedSampler(RandomSampler(range(N), num_samples=draws), ranks, rank)
        return torch.cat(list(croupier.DataLoader(torch.arange(N), batch_size, sampler=sampler)))

    whole = share(1, 0).repeat(2)[: draws + -draws % 4]
    assert torch.equal(torch.stack([share(4, rank) for rank in range(4)], dim=1).flatten(), whole)


def test_a_foreign_sampler_gets_the_epoch_and_keeps_its_generators_state():
    inner = Foreign()
    before = inner.generator.get_state()
    sampler = ShardedSampler(theirs.BatchSampler(inner, 2, False), 2, 0)
    sampler.set_epoch(7)
    list(sampler)
    assert inner.epoch == 7
    assert torch.equal(inner.generator.get_state(), before)


def test_a_long_foreign_sampler_continues_its_own_random_states():
    class Draws:
        generator = np.random.default_rng()

        def __iter__(self):
            return ((random.random(), self.generator.random()) for _ in range(10_000))

    items = list(ShardedSampler(Draws(), 1, 0))
    assert len(set(chain(*items))) == 20_000
    assert items == list(ShardedSampler(Draws(), 1, 0))


class Bucket:
    def __init__(self):
        self.indices = list(range(12))


# Each makes a sampler's attribute, and finds the sequence in it that the sampler shuffles.
TABLES = {
    "list": (lambda: list(range(12)), lambda data: data),
    "tuples": (lambda: [(index,) for index in range(12)], lambda data: data),
    "rows": (lambda: np.arange(12).reshape(6, 2), lambda data: data),
    "dict": (lambda: {"a": [np.arange(12)]}, lambda data: data["a"][0]),
    "deque": (lambda: deque(range(12)), lambda data: data),
    "helper": (lambda: [Bucket()], lambda data: data[0].indices),
}


@pytest.mark.parametrize(("make", "find"), TABLES.values(), ids=TABLES)
def test_len_and_a_peek_do_not_disturb_a_sampler_that_shuffles_in_place(make, find):
    class InPlace:
        def __init__(self):
            self.data = make()

        def __iter__(self):
            np.random.shuffle(find(self.data))
            return iter(np.ravel(find(self.data)).tolist())

    first, second = (ShardedSampler(InPlace(), 2, rank) for rank in range(2))
    len(first), next(iter(first))
    assert sorted([*first, *second]) == list(range(12))


def test_uneven_evaluation_is_exact():
    is_right = torch.arange(10) < 5
    shares = [
        list(ShardedSampler(croupier.SequentialSampler(is_right), 8, rank, tail="uneven"))
        for rank in range(8)
    ]
    assert float(is_right[list(chain(*shares))].float().mean()) == 0.5


def test_each_rank_gets_the_class_shares():
    labels = np.repeat([0, 1, 2, 3], [5000, 2000, 900, 100])
    for rank in range(4):
        counts = np.bincount(
            labels[list(ShardedSampler(croupier.ClassBalancedSampler(labels), 4, rank))]
        )
        assert np.abs(counts - 500).max() < 80


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_each_rank_gets_the_shares_of_a_mixture(ranks):
    def shard(count, rank):
        return np.array(
            list(ShardedSampler(croupier.MixtureSampler([18000, 2000], [3, 1]), count, rank))
        )

    shares = np.stack([shard(ranks, rank) for rank in range(ranks)], axis=1)
    assert np.abs((shares >= 18000).mean(axis=0) - 0.25).max() < 0.01
    assert np.array_equal(np.sort(shares), np.sort(shard(1, 0).reshape(-1, ranks)))


def test_an_edit_after_len_acts_at_once():
    class Allowed:
        def __init__(self):
            self.mask = np.ones(8, bool)

        def __iter__(self):
            return iter(np.flatnonzero(self.mask).tolist())

    inner = Allowed()
    loader = croupier.DataLoader(torch.arange(8), 8, sampler=ShardedSampler(inner, 1, 0))
    assert (len(loader), len(loader.sampler)) == (1, 8)
    inner.mask[:5] = False
    assert (len(loader.sampler), next(iter(loader)).tolist()) == (3, [5, 6, 7])


def test_len_does_not_read_a_list_or_run_a_sampler_twice():
    class Counted:
        runs = 0

        def __iter__(self):
            Counted.runs += 1
            return iter(range(6))

    class Unreadable(int):
        def __index__(self):
            pytest.fail("len read the list")

    counted, listed = ShardedSampler(Counted(), 2, 0), ShardedSampler([Unreadable()] * 6, 2, 0)
    assert ([len(counted) for _ in range(5)], Counted.runs, len(listed)) == ([3] * 5, 1, 3)


def test_a_rank_of_a_huge_shuffle_pays_only_for_its_share():
    huge = croupier.LazyRandomSampler(range(10**18))
    assert len(list(ShardedSampler(huge, 10**15, 10**14))) == 1000


def drop_odd(samples):
    return croupier.SkipNone()([None if sample % 2 else sample for sample in samples])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"device": "cpu"},
        {"num_workers": 1},
        {"num_workers": 1, "worker_init_fn": abs, "persistent_workers": True},
    ],
)
@pytest.mark.parametrize("as_batches", [False, True])
def test_the_loader_advances_the_epoch_with_the_last_batch(options, as_batches):
    inner = RandomSampler(range(N))
    sampler = ShardedSampler(croupier.BatchSampler(inner, 4, False) if as_batches else inner, 2, 0)
    given_as = {"batch_sampler": sampler} if as_batches else {"sampler": sampler, "batch_size": 4}
    loader = croupier.DataLoader(torch.arange(N), **given_as, **options)
    orders = set()
    for epoch in range(3):
        next(iter(loader))
        assert sampler.epoch == epoch
        batches = iter(loader)
        orders.add(tuple(torch.cat(list(islice(batches, len(loader)))).tolist()))
        assert sampler.epoch == epoch + 1
        assert not list(batches)
    assert len(orders) == 3
    sampler.set_epoch(9)
    list(loader)
    assert sampler.epoch == 9


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.filterwarnings("ignore:SkipNone is skipping")
def test_skipped_batches_count_towards_the_end(workers):
    sampler = ShardedSampler([1, 3, 2, 5, 4], 1, 0)
    batches = iter(
        croupier.DataLoader(range(9), sampler=sampler, collate_fn=drop_odd, num_workers=workers)
    )
    assert (int(next(batches)), sampler.epoch, int(next(batches)), sampler.epoch) == (2, 0, 4, 1)


@pytest.mark.parametrize("data", [croupier, theirs])
@pytest.mark.parametrize("loader_class", [croupier.DataLoader, croupier.ResumableDataLoader])
def test_a_repeated_shuffle_of_a_distributed_sampler_warns_once(data, loader_class):
    sampler = data.DistributedSampler(range(N), 2, 0)
    loader = loader_class(torch.arange(N), 4, sampler=sampler)
    unshuffled = loader_class(
        torch.arange(N), 4, sampler=data.DistributedSampler(range(N), 2, 0, False)
    )
    next(iter(loader)), list(loader), list(unshuffled), list(unshuffled)
    sampler.set_epoch(1)
    first = torch.cat(list(loader)).tolist()
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert (
            [torch.cat(list(loader)).tolist() for _ in range(3)]
            == [first] * 3
            == [list(sampler)] * 3
        )
    assert ["set_epoch" in str(warning.message) for warning in caught] == [True]


def test_a_sampler_given_to_distributed_sampler_is_refused():
    class Wrapper(croupier.DistributedSampler):
        def __iter__(self):
            return iter(list(self.dataset)[self.rank :: self.num_replicas])

    weighted = croupier.WeightedRandomSampler([0, 1], 2)
    with pytest.raises(TypeError, match="use ShardedSampler"):
        croupier.DistributedSampler(weighted, 2, 0)
    with pytest.raises(ValueError, match="use ShardedSampler"):
        iter(croupier.DataLoader([7, 8], sampler=theirs.DistributedSampler(weighted, 2, 0)))
    assert list(map(int, croupier.DataLoader([7, 8], sampler=Wrapper(weighted, 2, 0)))) == [8]


@pytest.mark.parametrize("loader_class", [croupier.DataLoader, croupier.ResumableDataLoader])
def test_set_epoch_after_iter_counts_even_with_workers(loader_class):
    sampler = ShardedSampler(RandomSampler(range(N)), 2, 0)
    batches = iter(loader_class(range(N), 4, sampler=sampler, num_workers=1))
    sampler.set_epoch(3)
    assert (len(batches), torch.cat(list(batches)).tolist()) == (3, list(sampler))


def test_without_a_process_group(monkeypatch):
    sampler = ShardedSampler(range(5))
    assert (list(sampler), isinstance(sampler, theirs.DistributedSampler)) == (
        [0, 1, 2, 3, 4],
        True,
    )
    with pytest.raises(RuntimeError, match="rank is unknown"):
        list(ShardedSampler(range(5), 2))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="init_process_group"):
        list(sampler)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ShardedSampler([0], 2, 2), "rank is 2"),
        (lambda: ShardedSampler([0], 0, 0), "num_replicas is 0"),
        (lambda: ShardedSampler([0], tail="wrap"), "tail is 'wrap'"),
        (lambda: ShardedSampler([0], seed=0.5), "seed is 0.5"),
        (lambda: ShardedSampler(iter([0])), "iterator"),
        (lambda: ShardedSampler(index for index in [0]), "generator"),
        (lambda: ShardedSampler(theirs.TensorDataset(torch.ones(1))), r"RandomSampler\(dataset\)"),
        (lambda: ShardedSampler(theirs.DistributedSampler([0], 1, 0)), "twice"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
