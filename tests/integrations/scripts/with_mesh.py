"""Two replicas of two ranks each, as under tensor parallelism."""

import pickle
from itertools import islice

import croupier as data
import pytest
import torch
import torch.distributed as dist
from common import N, Summing, X, from_all_ranks
from torch.distributed.device_mesh import init_device_mesh

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
RANK, REPLICA = dist.get_rank(), mesh["dp"].get_local_rank()
torch.manual_seed(RANK)


class NoisySumming(Summing):
    def __getitem__(self, index):
        return torch.tensor([index, torch.rand(()), super().__getitem__(index)])


def make(dataset, group=mesh["dp"], seed=0):
    sampler = data.ShardedSampler(data.RandomSampler(dataset), group=group, seed=seed)
    return data.ResumableDataLoader(dataset, 4, sampler=sampler)


def check_that_a_replicas_ranks_read_alike(group):
    loader = make(NoisySumming(), group)
    for _ in range(2):
        one, same, other, last = from_all_ranks(torch.cat(list(loader)))
        assert (one.tolist(), other.tolist()) == (same.tolist(), last.tolist())
        assert sorted(torch.cat([one, other])[:, 0].tolist()) == list(range(N))
        assert not torch.isin(one[:, 1], other[:, 1]).any()
    assert list(pickle.loads(pickle.dumps(loader.sampler))) == list(loader.sampler)


def check_that_a_state_belongs_to_a_replica():
    loader, resumed = make(NoisySumming()), make(NoisySumming())
    list(islice(batches := iter(loader), 2))
    states = from_all_ranks(loader.state_dict())
    with pytest.raises(ValueError, match="each rank's own state"):
        resumed.load_state_dict(states[RANK ^ 2])
    resumed.load_state_dict(states[RANK ^ 1])
    assert torch.equal(torch.cat(list(resumed)), torch.cat(list(batches)))


def check_a_pass_that_one_replica_makes_alone():
    loader = make(X)
    if REPLICA == 0:
        list(loader)
    dist.barrier(mesh["dp"].get_group())
    assert from_all_ranks(loader.epoch) == [0] * 4


def check_that_a_difference_is_noticed(loader, message):
    """In each group, the rank that comes second raises."""
    try:
        next(iter(loader))
        error = ""
    except ValueError as refusal:
        error = str(refusal)
    assert sum(message in each for each in from_all_ranks(error)) == 2


check_that_a_replicas_ranks_read_alike(mesh["dp"])
check_that_a_replicas_ranks_read_alike(mesh["dp"].get_group())
check_that_a_state_belongs_to_a_replica()
check_a_pass_that_one_replica_makes_alone()
check_that_a_difference_is_noticed(make(X, seed=REPLICA), "the same seed")
check_that_a_difference_is_noticed(
    make(data.random_split(X, [40, 8])[0]), "Subset has other indices"
)
with pytest.raises(ValueError, match="2 dimensions"):
    make(X, mesh)
with pytest.raises(ValueError, match="either it or those"):
    data.ShardedSampler(range(N), 2, 0, group=mesh["dp"])
print("passed")
