"""Only delivery moves the position, and only a clean end finishes an epoch."""

import contextlib
import os
import signal
from itertools import chain, islice

import pytest
import streams
import torch
from croupier import ResumableDataLoader, ShardedSampler, SkipNone
from resuming import saved

N = 16


class Counted(torch.utils.data.Dataset):
    reads, failure = 0, None

    def __len__(self):
        return N

    def __getitem__(self, index):
        self.reads += 1
        if self.failure and index == self.failure[0]:
            self.failure[1]()
        return torch.tensor([index, self.reads])

    def state_dict(self):
        return {"reads": self.reads}

    def load_state_dict(self, state):
        vars(self).update(state)


class Stream(streams.GoesOn):
    failure = None

    def read(self, item):
        if self.failure and self.position == self.failure[0]:
            self.failure[1]()
        return super().read(item)


def lists(batches):
    return [batch.tolist() for batch in batches]


def raising(error):
    def fail():
        raise error

    return fail


def die():
    assert torch.utils.data.get_worker_info() is not None
    os.kill(os.getpid(), signal.SIGKILL)


FAILURES = [(0, raising(OSError)), (0, raising(KeyboardInterrupt)), (2, raising(OSError)), (2, die)]


@pytest.mark.parametrize("dataset", [Counted, Stream])
@pytest.mark.parametrize(("workers", "fail"), FAILURES)
@pytest.mark.parametrize("at", [3, 6])
def test_a_state_saved_in_a_handler_resumes_at_the_batch_that_failed(dataset, workers, fail, at):
    whole, old, new = (ResumableDataLoader(dataset(), 2, num_workers=workers) for _ in range(3))
    old.dataset.failure, batches = (at, fail), []
    with pytest.raises((OSError, KeyboardInterrupt, RuntimeError)):
        batches.extend(batch.tolist() for batch in old)
    new.load_state_dict(saved(old))
    assert batches + lists(new) == lists(whole)


@pytest.mark.parametrize("dataset", [Counted, Stream])
def test_the_loop_goes_on_from_an_interrupt_as_if_there_had_been_none(dataset):
    whole, broken = (ResumableDataLoader(dataset(), 2) for _ in range(2))
    broken.dataset.failure = 5, raising(KeyboardInterrupt)
    first = lists(islice(batches := iter(broken), 2))
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    broken.dataset.failure = None
    assert (first + lists(batches), broken.epoch) == (lists(whole), 1)


@pytest.mark.parametrize("dataset", [Counted, Stream])
@pytest.mark.parametrize("persistent", [False, True])
def test_new_workers_take_over_from_one_that_was_killed(dataset, persistent):
    options = {"num_workers": 2, "persistent_workers": persistent}
    whole, broken = (ResumableDataLoader(dataset(), 2, **options) for _ in range(2))
    broken.dataset.failure, batches, seen = (6, die), iter(broken), []
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        seen.extend(batch.tolist() for batch in batches)
    broken.dataset.failure = None
    assert seen + lists(batches) == lists(whole)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_that_an_error_has_ended_has_not_finished_its_epoch(workers):
    whole, old, new = (ResumableDataLoader(Stream(), 2, num_workers=workers) for _ in range(3))
    old.dataset.failure, batches, seen = (9, raising(OSError)), iter(old), []
    for _ in range(2):
        with contextlib.suppress(OSError):
            seen.extend(batch.tolist() for batch in batches)
    new.load_state_dict(saved(old))
    assert new.epoch == 0
    assert sorted(chain(*seen, *lists(new))) == sorted(chain(*lists(whole)))


@pytest.mark.filterwarnings("ignore:SkipNone is skipping")
def test_a_batch_that_is_read_ahead_to_keep_the_ranks_in_step():
    class Holed(Counted):
        def __getitem__(self, index):
            sample = super().__getitem__(index)
            return None if index in (4, 6) else sample

    old, new = (
        ResumableDataLoader(
            Holed(), 2, sampler=ShardedSampler(range(N), 2, 0), collate_fn=SkipNone()
        )
        for _ in range(2)
    )
    lists(islice(batches := iter(old), 2))
    new.load_state_dict(saved(old))
    assert lists(new) == lists(batches)


def test_one_step_is_no_peek_once_the_caller_sets_a_later_epoch():
    stepped, peeked = (ResumableDataLoader(Counted(), 2) for _ in range(2))
    stepped.set_epoch(0)
    for loader in (stepped, peeked):
        next(iter(loader))
        loader.set_epoch(1)
    assert (stepped.dataset.reads, peeked.dataset.reads) == (2, 0)


class Private:
    _number = 0

    def set_epoch(self, epoch):
        self._number = epoch

    def __iter__(self):
        return iter([self._number] * 2)


class Derived(Private):
    def set_epoch(self, epoch):
        self._number = 2 * epoch - epoch


@pytest.mark.parametrize(
    ("cls", "is_set_first"), [(Private, True), (Private, False), (Derived, False)]
)
def test_an_epoch_that_is_set_on_a_sampler_is_never_overwritten(cls, is_set_first):
    sampler = cls()
    if is_set_first:
        sampler.set_epoch(5)
    loader = ResumableDataLoader(range(N), 2, sampler=sampler)
    if not is_set_first:
        sampler.set_epoch(5)
    assert lists(loader) == [[5, 5]]
