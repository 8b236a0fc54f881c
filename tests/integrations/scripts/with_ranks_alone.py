"""Passes that only some ranks make, and ranks that disagree, in a live process group."""

from itertools import chain, islice

import croupier as data
import torch
import torch.distributed as dist
from common import from_all_ranks

X = torch.arange(60)


def loader_of(loader_class, sampler=None):
    torch.manual_seed(dist.get_rank())
    return loader_class(X, 5, sampler=sampler or data.ShardedSampler(data.RandomSampler(X)))


def train(batches):
    rows = []
    for batch in batches:
        dist.all_reduce(torch.zeros(1))
        rows += batch.tolist()
    return rows


def check_epochs(loader, run=train):
    epochs = [list(chain(*from_all_ranks(run(loader)))) for _ in range(3)]
    assert all(sorted(rows) == X.tolist() for rows in epochs)
    assert len(set(map(tuple, epochs))) == 3
    return epochs


HABITS = [
    list,
    lambda loader: (list(loader), list(islice(loader, 2))),
    lambda loader: [next(iter(loader)) for _ in range(5)],
    lambda loader: list(data.DataLoader(X, 30, sampler=loader.sampler)),
]


def check_a_rank_alone(loader_class):
    expected = check_epochs(loader_of(loader_class))
    # Passes without a collective, as in evaluation, count if all ranks make them.
    assert check_epochs(loader_of(loader_class), lambda x: torch.cat(list(x)).tolist()) == expected
    for habit in HABITS:
        loader = loader_of(loader_class)
        if dist.get_rank() == 0:
            habit(loader)
        dist.barrier()
        assert check_epochs(loader) == expected


def check_a_loaded_position_outlives_a_lone_pass():
    old, new = (loader_of(data.ResumableDataLoader) for _ in range(2))
    batches = iter(old)
    train(islice(batches, 2))
    new.load_state_dict(old.state_dict())
    if dist.get_rank() == 0:
        list(new)
    dist.barrier()
    assert train(new) == train(batches)


def check_ranks_that_cannot_know_in_time():
    loader, errors = loader_of(data.DataLoader), []
    if dist.get_rank() == 0:
        list(loader)
    batches = iter(loader)
    train(islice(batches, 1))
    try:
        next(batches)
    except RuntimeError as error:
        errors.append(str(error))
    assert "call loader.set_epoch" in "".join(chain(*from_all_ranks(errors)))


def check_seeds():
    if dist.get_rank() == 0:
        list(data.ShardedSampler(data.RandomSampler(X), seed=5))
    dist.barrier()
    check_epochs(loader_of(data.DataLoader))
    sampler, errors = data.ShardedSampler(data.RandomSampler(X), seed=dist.get_rank()), []
    try:
        list(loader_of(data.DataLoader, sampler))
    except ValueError as error:
        errors.append(f"seed={sampler.seed} on rank {dist.get_rank()}, but seed=" in str(error))
    assert list(chain(*from_all_ranks(errors))) == [True] * (dist.get_world_size() - 1)


def check_augmentations():
    """They differ where the ranks read different samples, however those were dealt."""
    own, ranks = range(dist.get_rank(), 60, dist.get_world_size()), dist.get_world_size()
    for dataset, sampler, distinct in (
        (range(60), list(own), ranks),
        (range(60), data.SubsetRandomSampler(own), ranks),
        (data.Subset(range(60), own), None, ranks),
        (range(60), None, 1),
    ):
        loader = data.ResumableDataLoader(
            dataset, sampler=sampler, seed=0, collate_fn=lambda _: float(torch.rand(()))
        )
        assert len(set(from_all_ranks(next(iter(loader))))) == distinct


if __name__ == "__main__":
    dist.init_process_group("gloo")
    check_a_rank_alone(data.DataLoader)
    check_a_rank_alone(data.ResumableDataLoader)
    check_a_loaded_position_outlives_a_lone_pass()
    check_ranks_that_cannot_know_in_time()
    check_seeds()
    check_augmentations()
    dist.barrier()
    dist.destroy_process_group()
    print("passed")
