"""`SkipNone`."""

import dataclasses
import pickle
import warnings
from itertools import islice

import croupier
import numpy as np
import pytest
import torch.utils.data as theirs
from croupier import ResumableDataLoader, ShardedSampler, SkipNone

pytestmark = pytest.mark.filterwarnings("ignore:SkipNone is skipping")

each_fetcher = pytest.mark.parametrize("workers", [0, 2])


@dataclasses.dataclass
class Record:
    value: object


class Streamed(theirs.IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


@pytest.mark.parametrize("form", [list, Streamed])
@pytest.mark.parametrize("workers", [0, 1])
def test_samples_and_batches_are_left_out(form, workers):
    dataset = form([(0, 0), None, (None, 2), (3, {"a": [None]}), *[None] * 4000, (4, 4), (5, 5)])
    loader = croupier.DataLoader(dataset, 2, collate_fn=SkipNone(), num_workers=workers)
    assert [batch[0].tolist() for batch in loader] == [[0], [4, 5]]


def test_elsewhere():
    skip = pickle.loads(pickle.dumps(SkipNone(len)))
    assert skip([np.ones(2), None, {"a": None}, [Record(None)], "text"]) == 2
    assert list(theirs.DataLoader([None, 1], collate_fn=skip)) == [None, 1]
    assert list(croupier.DataLoader([None, 1], collate_fn=lambda batch: skip(batch))) == [1]
    with pytest.raises(TypeError, match=r"SkipNone\(\)"):
        list(croupier.DataLoader([1], collate_fn=SkipNone))


def test_nothing_is_skipped_by_default():
    assert list(croupier.DataLoader([1, 2], collate_fn=lambda batch: None)) == [None, None]
    with pytest.raises(TypeError, match="SkipNone"):
        list(croupier.DataLoader([1, None]))


@each_fetcher
def test_it_warns_once_with_the_index_and_the_field(workers):
    dataset = [{"meta": {"title": None if index % 7 == 5 else 1}} for index in range(40)]
    loader = croupier.DataLoader(dataset, 4, collate_fn=SkipNone(), num_workers=workers)
    with warnings.catch_warnings(record=True, action="always") as caught:
        list(loader), list(loader)
    (message,) = (str(each.message) for each in caught if each.category is UserWarning)
    assert message.endswith("(index 5) has None in field ['meta']['title']")


@each_fetcher
def test_an_optional_field_is_not_taken_for_unreadable_samples(workers):
    dataset = [{"x": index, "title": None if index % 10 else "a"} for index in range(100)]
    with pytest.raises(ValueError, match=r"skipped \d+ of \d+ .* field \['title'\]"):
        list(croupier.DataLoader(dataset, 10, collate_fn=SkipNone(), num_workers=workers))


def rank_loader(loader_class, bad, rank, workers=0, tail="pad"):
    dataset = [None if index in bad else index for index in range(12)]
    sampler = ShardedSampler(range(12), 2, rank, tail=tail)
    return loader_class(dataset, sampler=sampler, collate_fn=SkipNone(), num_workers=workers)


@each_fetcher
@pytest.mark.parametrize(
    ("bad", "first_steps"),
    [({0}, [2, 2, 4]), ({2, 4}, [0, 6, 6, 6]), ({10}, [0, 2, 4, 6, 8]), ({8, 10}, [0, 2, 4, 6])],
)
def test_the_ranks_take_equal_steps(bad, first_steps, workers):
    own, other = (list(map(int, rank_loader(croupier.DataLoader, bad, r, workers))) for r in (0, 1))
    assert (len(own), other) == (6, [1, 3, 5, 7, 9, 11])
    assert own[: len(first_steps)] == first_steps
    assert set(own) == set(range(0, 12, 2)) - bad


def test_a_batch_that_stands_in_is_a_copy_and_resumes_exactly():
    old, new = (rank_loader(ResumableDataLoader, {2, 4}, 0) for _ in range(2))
    batches = iter(old)
    next(batches), next(batches).zero_()
    new.load_state_dict(old.state_dict())
    assert list(map(int, new)) == list(map(int, batches)) == [6, 6, 8, 10]


def test_a_pass_that_resumes_after_its_last_good_batch_keeps_its_steps():
    old, new = (rank_loader(ResumableDataLoader, {8, 10}, 0) for _ in range(2))
    list(islice(batches := iter(old), 4))
    new.load_state_dict(old.state_dict())
    assert list(map(int, new)) == list(map(int, batches)) == [6, 6]


def test_an_uneven_evaluation_repeats_nothing_and_an_empty_share_is_an_error():
    assert list(map(int, rank_loader(croupier.DataLoader, {2}, 0, tail="uneven"))) == [
        0,
        4,
        6,
        8,
        10,
    ]
    with pytest.raises(RuntimeError, match="out of step"):
        list(rank_loader(croupier.DataLoader, range(0, 12, 2), 0))


@each_fetcher
def test_a_loader_that_a_library_rebuilds_never_delivers_none(workers):
    ours = croupier.DataLoader([0, None, None, None], 2, collate_fn=SkipNone())
    batches = iter(
        theirs.DataLoader(ours.dataset, 2, collate_fn=ours.collate_fn, num_workers=workers)
    )
    assert next(batches).tolist() == [0]
    with pytest.raises(RuntimeError, match=r"croupier\.prepare"):
        next(batches)
    assert not list(batches)


def test_a_stand_in_never_comes_from_another_loader():
    skip, sampler = SkipNone(), ShardedSampler(range(2), 2, 0)
    list(croupier.DataLoader([1, 2], sampler=sampler, collate_fn=skip))
    with pytest.raises(RuntimeError, match="out of step"):
        list(croupier.DataLoader([None, 2], sampler=sampler, collate_fn=skip))
