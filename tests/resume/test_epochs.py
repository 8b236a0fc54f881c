"""The rule for epochs in docs/epochs.md, under the habits that people have."""

import warnings
from itertools import islice

import croupier
import pytest
import torch
import torch.utils.data as theirs
from croupier import RandomSampler, ResumableDataLoader, ShardedSampler

N = 60
X = torch.arange(N)


class Rebatching:
    """A batch sampler that holds the real sampler under a name of its own."""

    def __init__(self, inner):
        self.parts = {"inner": inner}

    def __iter__(self):
        return iter(theirs.BatchSampler(self.parts["inner"], 5, False))


def shard():
    return ShardedSampler(RandomSampler(X), 2, 0)


KINDS = {
    "sharded": lambda *x, **o: croupier.DataLoader(*x, 5, sampler=shard(), **o),
    "wrapped": lambda *x, **o: croupier.DataLoader(*x, batch_sampler=Rebatching(shard()), **o),
    "resumable": lambda *x, **o: ResumableDataLoader(*x, 5, True, seed=0, **o),
    "resumable, sharded": lambda *x, **o: ResumableDataLoader(*x, 5, sampler=shard(), **o),
    "resumable, wrapped": lambda *x, **o: ResumableDataLoader(
        *x, batch_sampler=Rebatching(shard()), seed=0, **o
    ),
}


@pytest.fixture(params=[{}, {"num_workers": 1, "persistent_workers": True}], ids=["", "workers"])
def options(request):
    return request.param


@pytest.fixture(params=KINDS)
def make(request, options):
    return lambda: KINDS[request.param](X.tolist(), **options)


def lists(batches, limit=None):
    return [batch.tolist() for batch in islice(batches, limit)]


@pytest.fixture
def epochs(make):
    loader = make()
    orders = [lists(loader) for _ in range(5)]
    assert len(set(map(repr, orders))) == 5
    return orders


def test_a_step_limit_gives_a_new_order_each_time(make, epochs):
    loader = make()
    assert [lists(loader, 2) for _ in range(5)] == [order[:2] for order in epochs]


def test_a_peek_changes_nothing(make, epochs):
    loader = make()
    for order in epochs[:3]:
        assert lists(loader, 1) == lists(loader, 1) == order[:1]
        batches = iter(loader)
        first = lists(batches, 3)
        next(iter(loader))
        assert first + lists(batches) == order


def test_a_peek_at_every_step_moves_on(make, epochs):
    loader = make()
    assert [lists(loader, 1)[0] for _ in range(6)] == [epochs[at][0] for at in (0, 0, 0, 1, 2, 3)]


def test_a_pass_with_one_batch_is_no_peek():
    for loader in (
        croupier.DataLoader(X, N, sampler=shard()),
        ResumableDataLoader(X, N, True),
        ResumableDataLoader(X, N, sampler=theirs.WeightedRandomSampler([1] * N, N)),
    ):
        assert len({repr(next(iter(loader))) for _ in range(3)}) == 3


def test_set_epoch_decides_and_a_repeat_warns_once_even_if_cut_short(make, epochs):
    loader = make()
    for epoch in (3, 1, 4):
        loader.set_epoch(epoch)
        assert lists(loader, 2) == epochs[epoch][:2]
    with pytest.warns(UserWarning, match="repeats the order of epoch 4") as caught:
        assert lists(loader, 2) == lists(loader, 2) == epochs[4][:2]
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("loader_class", [croupier.DataLoader, ResumableDataLoader])
def test_a_distributed_sampler_warns_of_a_repeat_that_is_cut_short(loader_class):
    loader = loader_class(X, 5, sampler=theirs.DistributedSampler(X, 2, 0))
    first = lists(loader, 2)
    with pytest.warns(UserWarning, match="DistributedSampler repeats"):
        assert lists(loader, 2) == first


def test_set_epoch_after_iter_is_no_repeat():
    loader = croupier.DataLoader(X, 5, sampler=theirs.DistributedSampler(X, 2, 0))
    with warnings.catch_warnings(action="error"):
        for epoch in range(3):
            batches = iter(loader)
            loader.sampler.set_epoch(epoch)
            assert torch.cat(list(batches)).tolist() == list(loader.sampler)


def test_a_new_loader_for_each_epoch_goes_on_counting():
    sampler = shard()
    orders = [lists(croupier.DataLoader(X, 5, sampler=sampler), 2) for _ in range(3)]
    assert (len(set(map(repr, orders))), sampler.epoch) == (3, 3)


def resumed_from(loader):
    twin = KINDS["resumable"](X)
    twin.load_state_dict(loader.state_dict())
    return twin


@pytest.fixture
def resumable(options):
    reference = KINDS["resumable"](X)
    return KINDS["resumable"](X.tolist(), **options), [lists(reference) for _ in range(3)]


def test_a_state_after_a_break_resumes_there_until_the_next_pass_begins(resumable):
    loader, orders = resumable
    lists(loader, 4)
    next(iter(loader))
    assert (loader.epoch, lists(resumed_from(loader))) == (1, orders[0][4:])
    batches = iter(loader)
    assert lists(resumed_from(loader)) == lists(batches) == orders[1]


def test_a_peek_keeps_a_loaded_position(resumable):
    loader, orders = resumable
    lists(loader, 4)
    loader.load_state_dict(state := loader.state_dict())
    assert lists(loader, 1) == orders[0][4:5]
    assert loader.state_dict() == state
    assert (lists(loader), lists(loader)) == (orders[0][4:], orders[1])


def test_with_two_passes_the_state_follows_the_one_that_delivered_last(resumable):
    loader, orders = resumable
    first, second = iter(loader), iter(loader)
    lists(first, 2), lists(second, 3)
    assert lists(resumed_from(loader)) == orders[1][3:]
    next(first)
    twin = resumed_from(loader)
    assert (lists(twin), lists(twin)) == (orders[0][3:], orders[2]) == (lists(first), lists(loader))


@pytest.mark.parametrize(("given", "expected"), [(0, 1), (1, 1), (2, 2), (7, 7)])
def test_a_loaded_position_comes_first_unless_the_caller_sets_a_later_epoch(given, expected):
    loader, reference = KINDS["resumable"](X), KINDS["resumable"](X)
    orders = [lists(reference) for _ in range(8)]
    lists(loader), lists(loader, 4)
    twin = resumed_from(loader)
    twin.set_epoch(given)
    assert (twin.epoch, lists(twin)) == (
        expected,
        orders[1][4:] if expected == 1 else orders[given],
    )


class Staged:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch


class StagedRows(Staged, theirs.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.epoch


class StagedStream(Staged, theirs.IterableDataset):
    def __iter__(self):
        return iter([self.epoch] * 2)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("loader_class", "dataset"),
    [
        (croupier.DataLoader, StagedStream),
        (croupier.DataLoader, StagedRows),
        (ResumableDataLoader, lambda: theirs.Subset(StagedRows() + StagedRows(), [0, 7])),
    ],
)
def test_set_epoch_reaches_the_dataset_in_persistent_workers(loader_class, dataset, workers):
    loader = loader_class(dataset(), num_workers=workers, persistent_workers=workers > 0)
    started = set()
    for epoch in (2, 3, 1):
        loader.set_epoch(epoch)
        batches = iter(loader)
        assert set(map(int, batches)) == {epoch}
        started |= {worker.pid for worker in batches._workers}
    assert len(started) == workers


def test_a_resumed_pass_gives_the_dataset_its_epoch():
    old, new = (ResumableDataLoader(StagedRows()) for _ in range(2))
    old.set_epoch(5)
    lists(old, 2)
    new.load_state_dict(old.state_dict())
    assert new.dataset.epoch == 5
    new.set_epoch(0)
    assert lists(new) == [[5], [5]]


@pytest.mark.parametrize("loader_class", [croupier.DataLoader, ResumableDataLoader])
def test_set_epoch_reaches_a_sampler_of_the_users_through_any_wrapper(loader_class):
    class Constant(Staged, theirs.Sampler):
        def __iter__(self):
            return iter([self.epoch] * 5)

    loader = loader_class(X, batch_sampler=Rebatching(Constant()))
    loader.set_epoch(torch.tensor(9))
    assert lists(loader) == [[9] * 5]
    with pytest.raises(TypeError, match=r"epoch is 1\.5"):
        loader.set_epoch(1.5)


def test_set_epoch_restarts_the_epoch_of_a_pass_that_is_still_alive(make, epochs):
    loader = make()
    alive = iter(loader)
    lists(alive, 2)
    loader.set_epoch(0)
    assert lists(loader) == epochs[0]


def test_set_epoch_with_the_number_of_the_pass_under_way_keeps_its_place():
    loader = KINDS["resumable"](X)
    batches = iter(loader)
    lists(batches, 3)
    loader.set_epoch(0)
    assert lists(resumed_from(loader)) == lists(batches)
    assert loader.epoch == 1


def test_the_loaders_own_count_reaches_every_kind_of_set_epoch():
    class Unprepared:
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            return iter([self.epoch] * 2)

    class Growing(theirs.BatchSampler):
        def set_epoch(self, epoch):
            self.batch_size = epoch + 1

    class OwnIter(ShardedSampler):
        def __iter__(self):
            yield from super().__iter__()

    loader = ResumableDataLoader(X, sampler=Unprepared())
    assert [lists(loader) for _ in range(3)] == [[[epoch]] * 2 for epoch in range(3)]
    loader = ResumableDataLoader(X, batch_sampler=Growing(range(6), 9, False))
    assert [len(lists(loader)) for _ in range(3)] == [6, 3, 2]
    batches = theirs.BatchSampler(RandomSampler(X), 5, False)
    loader = ResumableDataLoader(X, batch_sampler=OwnIter(batches, 2, 0))
    assert len({repr(lists(loader)) for _ in range(3)}) == 3


def test_a_batch_sampler_that_refills_one_list_over_a_shard():
    class Refilling(Rebatching):
        def __iter__(self):
            batch = []
            for indices in super().__iter__():
                batch[:] = indices
                yield batch

    loader = croupier.DataLoader(X, batch_sampler=Refilling(shard()), num_workers=1)
    assert lists(loader) == lists(KINDS["sharded"](X))
