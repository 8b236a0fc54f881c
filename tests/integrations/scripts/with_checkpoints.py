"""`torch.distributed.checkpoint`: the first run saves, and the second loads, on any ranks."""

import sys
from itertools import chain, islice
from pathlib import Path

import croupier as data
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from common import RANKS, N, Summing, X, from_all_ranks

FOLDER, IS_SAVING = Path(sys.argv[1]), sys.argv[2] == "save"
dist.init_process_group("gloo")
RANK = dist.get_rank()


class Augmented(data.Dataset):
    def __len__(self):
        return N

    def __getitem__(self, index):
        self.last = index
        return index + torch.rand(()) / 2


class Stream(Summing, data.IterableDataset):
    def __iter__(self):
        while self.total < 20:
            self.total += 1
            yield 100 * RANK + self.total


def sharded(dataset):
    return data.ResumableDataLoader(dataset, 2, sampler=data.ShardedSampler(data.RandomSampler(X)))


LOADERS = {
    "shared": lambda: sharded(Augmented()),
    "stateful": lambda: sharded(Summing()),
    "stream": lambda: data.ResumableDataLoader(Stream(), 2),
    "own rows": lambda: data.ResumableDataLoader(X[RANK::2], 2, shuffle=True),
}


def lists(batches):
    return [batch.tolist() for batch in batches]


for name, make in LOADERS.items():
    torch.seed()
    loader, log = make(), FOLDER / f"{name}.pt"
    if IS_SAVING:
        first = lists(islice(batches := iter(loader), 3))
        dcp.save({"loader": loader}, checkpoint_id=FOLDER / name)
        ranks = from_all_ranks((first, lists(batches), loader.state_dict()))
        if RANK == 0:
            torch.save(ranks, log)
        elif name != "shared":
            with pytest.raises(ValueError, match=r"that of .*rank 0 of 2, but this is rank 1"):
                make().load_state_dict(ranks[0][2])
        continue
    firsts, rests, _ = zip(*torch.load(log), strict=True)
    if len(rests) == RANKS:
        dcp.load({"loader": loader}, checkpoint_id=FOLDER / name)
        assert lists(loader) == rests[RANK], name
    elif name == "shared":
        dcp.load({"loader": loader}, checkpoint_id=FOLDER / name)
        batches = chain(*firsts, *from_all_ranks(lists(loader)))
        assert sorted(map(int, chain(*batches))) == list(range(N))
    else:
        with pytest.raises((dcp.CheckpointException, ValueError)):
            dcp.load({"loader": loader}, checkpoint_id=FOLDER / name)
dist.barrier()
print("passed")
