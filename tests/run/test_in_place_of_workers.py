"""Batches that the main process makes in place of workers are the workers' batches."""

import multiprocessing
import random

import croupier
import numpy as np
import pandas as pd
import pytest
import torch
from croupier._run import workers_copy
from handwritten import dataset_with
from oracle import assert_matches_torch, outcome
from pictures import builtin
from torchvision import datasets, transforms


def fresh(body, extra=""):
    values = np.arange(8.0)
    return dataset_with(
        body,
        extra=f"__len__ = lambda self: 8\n{extra}",
        a=torch.arange(16.0).view(8, 2),
        b=values,
        wrapped=torch.from_numpy(values.copy()),
        shared=torch.arange(8).share_memory_(),
        numbers=list(range(8)),
        nested=[[n] for n in range(8)],
        table={"a": values.copy()},
        frame=pd.DataFrame({"a": values}),
        factor=1,
    )


# What `__getitem__` returns, an edit, and whether the main process can do the workers' job.
EDITS = [
    ("self.a[i]", "self.a = -self.a", True),
    ("self.a[i]", "self.a.neg_()", True),
    ("self.a[i, 1]", "self.a[5:] = 0", True),
    ("self.b[i]", "self.b *= 2", True),
    ("self.b[i : i + 1]", "self.b[:] = 1", True),
    ("self.wrapped[i]", "self.wrapped.numpy()[:] = 7", True),
    ("self.a[i] * self.factor", "self.factor = 3", True),
    ("self.a[i] * self.factor", "self.factor = torch.rand", True),
    ("self.a[i] - self.a[0]", "self.a[0] = 9", True),
    ("self.a[i], self.numbers[i]", "self.numbers.reverse()", True),
    ("self.table['a'][i]", "self.table['a'] = self.b + 1", True),
    ("self.frame.iloc[i, 0]", "self.frame.iloc[:, 0] = 1.0", True),
    ("self.a[i], self.nested[i][0]", "self.nested[7][0] = -1", False),
    ("self.a[i] + GLOBAL[i % 7]", "names['GLOBAL'].neg_()", False),
    ("self.a[i] * self.of_class", "type(self).of_class = 5", False),
]


@pytest.mark.parametrize(("value", "edit", "stands_in"), EDITS)
@pytest.mark.parametrize("persistent", [False, True])
def test_an_edit_is_seen_when_workers_would_see_it(value, edit, stands_in, persistent):
    def program(data):
        dataset = fresh(f"return {value}", "of_class = 2")
        split = data.Subset(dataset, list(range(8)))
        loader = data.DataLoader(split, 2, num_workers=1, persistent_workers=persistent)
        first = next(batches := iter(loader))
        if data is croupier:
            assert (not batches._workers) == stands_in, loader.explain()
        names = type(dataset).__getitem__.__globals__
        exec(edit, {"self": dataset, "names": names, "torch": torch})
        split.indices.reverse()
        return first, list(batches), outcome(lambda: list(loader))

    assert_matches_torch(program)


def test_what_is_written_to_shared_memory_reaches_persistent_workers():
    def program(data):
        dataset = fresh("return self.shared[i]")
        loader = data.DataLoader(dataset, 8, num_workers=1, persistent_workers=True)
        return list(loader), dataset.shared.neg_(), list(loader)

    assert assert_matches_torch(program)[2][0].min() == -7


def test_a_transform_that_is_edited_in_mid_pass():
    def program(data):
        steps = [transforms.RandomCrop(8), transforms.ToTensor()]
        dataset = builtin(datasets.CIFAR10, transforms.Compose(steps))
        first = next(batches := iter(data.DataLoader(dataset, 2, num_workers=2)))
        steps[0].size, dataset.targets[-1] = (4, 4), 9
        assert data is not croupier or not batches._workers
        return first, list(batches)

    assert_matches_torch(program)


def test_data_that_is_too_large_to_copy_gets_real_workers(monkeypatch):
    monkeypatch.setattr(workers_copy, "MOST_BYTES", 100)
    assert "none are started" in croupier.DataLoader(torch.ones(25), num_workers=1).explain()
    loader = croupier.DataLoader(torch.ones(26), 13, num_workers=1)
    assert "1 worker processes, because the data is too large to copy" in loader.explain()
    assert (len(list(loader)), loader.stats().whole_batches) == (2, 2)


def test_the_copy_runs_none_of_the_users_code():
    extra = "__del__ = lambda self: self.numbers.clear()"
    dataset = fresh("return self.a[i]", extra)
    assert len(list(croupier.DataLoader(dataset, 4, num_workers=1))) == 2
    assert dataset.numbers


RETRY = "return self[DRAW(8)]"
UNREAD_CODE = [
    f"try:\n    return self.a[i], int(self.holes[i])\nexcept ValueError:\n    {RETRY}",
    f"if self.gaps[i] is None:\n    {RETRY}\nreturn self.a[i], self.gaps[i]",
    f"if i >= 8:\n    {RETRY}\nreturn self.a[i]",
]


@pytest.mark.parametrize("body", UNREAD_CODE)
@pytest.mark.parametrize(
    "draw", [random.randrange, np.random.randint, lambda n: int(torch.randint(n, ()))]
)
def test_code_that_the_proof_passed_over_draws_as_in_a_worker(body, draw):
    def program(data):
        random.seed(0), np.random.seed(0)
        dataset = fresh(body)
        type(dataset).__getitem__.__globals__["DRAW"] = draw
        dataset.holes, dataset.gaps = np.array([0, np.nan] * 4), [0, None, 2, None, 4, 5, 6, 7]
        keys = [*range(8), *([9, 9] if ">=" in body else [])]
        batches = list(data.DataLoader(dataset, 2, sampler=keys, num_workers=2))
        return batches, random.random(), np.random.random()

    assert_matches_torch(program)


class Failing:
    """Unlike a generator, it goes on after each error."""

    def __iter__(self):
        return map(list, zip(map(int, "0123x45xx6")))


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (torch.arange(7), {}),
        (torch.arange(7), {"num_workers": 2}),
        (list(range(7)), {"num_workers": 2}),
        (list(range(7)), {"num_workers": 1, "prefetch_factor": 1}),
        (list(range(7)), {"num_workers": 2, "worker_method": "thread"}),
    ],
)
def test_a_samplers_error_waits_behind_the_batches_before_it(dataset, options):
    batches = iter(croupier.DataLoader(dataset, batch_sampler=Failing(), **options))
    seen = [outcome(lambda: next(batches).item()) for _ in range(11)]
    assert seen == [0, 1, 2, 3, ValueError, 4, 5, ValueError, ValueError, 6, StopIteration]


@pytest.mark.parametrize("dataset", [torch.arange(7), list(range(7))])
def test_a_resumable_loader_counts_the_batches_before_a_samplers_error(dataset):
    loader = croupier.ResumableDataLoader(dataset, batch_sampler=Failing(), num_workers=2)
    seen = []
    with pytest.raises(ValueError, match="'x'"):
        seen.extend(map(int, loader))
    assert (seen, loader.state_dict()["position"]) == ([0, 1, 2, 3], 4)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_what_is_written_to_a_shared_buffer_reaches_persistent_workers(wrap):
    def program(data):
        values = np.frombuffer(multiprocessing.RawArray("d", 8))
        dataset = dataset_with("return self.values[i]", values=wrap(values))
        loader = data.DataLoader(dataset, 8, num_workers=1, persistent_workers=True)
        first = list(loader)
        values += 1
        return first, list(loader)

    assert assert_matches_torch(program)[1][0].all()


def test_an_edit_to_pad_collate_reaches_only_new_workers():
    def program(data):
        collate, dataset = croupier.PadCollate(), fresh("return self.b[: i + 1]")
        loader = data.DataLoader(
            dataset, 2, num_workers=1, persistent_workers=True, collate_fn=collate
        )
        first = list(loader)
        collate.pad_value = 9
        return first, list(loader)

    assert_matches_torch(program)
