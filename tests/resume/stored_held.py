"""The runs in stored_held.pt.xz, whose streams, datasets and samplers have states of their own.

Running this file under a released version records them.
"""

import io
import lzma
import random
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import streams
import torch
from croupier import PrioritySampler, ResumableDataLoader, ShardedSampler

FILE = Path(__file__).with_suffix(".pt.xz")
WORKERS = {
    "": {},
    ", workers": {"num_workers": 2},
    ", persistent": {"num_workers": 2, "persistent_workers": True},
}


class Counter:
    count = 0

    def __call__(self):
        self.count += 1
        return self.count

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


class Rows(Counter, torch.utils.data.Dataset):
    """That version found neither the generator in the closure, nor the state of the transform."""

    def __init__(self):
        hidden = random.Random(0)
        self.jitter, self.transform = lambda: hidden.randrange(99), Counter()
        self.generators = [np.random.default_rng(0), random.Random(0)]

    def __len__(self):
        return 12

    def __getitem__(self, index):
        draws = [int(99 * each.random()) for each in (*self.generators, random, np.random)]
        return torch.tensor([index, self(), self.jitter(), self.transform(), *draws])


class Stages(Counter):
    def __iter__(self):
        yield from torch.randperm(min(7 + self(), 12)).tolist()


def loader(dataset, sampler=lambda: None, **options):
    return ResumableDataLoader(dataset(), 2, sampler=sampler(), seed=3, **options)


RUNS = {
    f"{name}{suffix}": partial(make, **options)
    for name, make in {
        **{each.__name__: partial(loader, each) for each in (*streams.STREAMS, streams.Wrapping)},
        "every third state": partial(loader, streams.GoesOn, state_every=3),
        "rows": partial(loader, Rows),
        "stages": partial(loader, Rows, Stages),
        "sharded stages": partial(loader, Rows, lambda: ShardedSampler(Stages(), 2, 1)),
        "priorities": partial(loader, Rows, lambda: PrioritySampler(torch.arange(12.0), 8)),
    }.items()
    for suffix, options in WORKERS.items()
}


def rest_of(loader):
    return [[batch.tolist() for batch in loader] for _ in range(loader.epoch, 3)]


def record(make, steps):
    """A state from so many steps into epoch 1, and what a new loader makes of it."""
    old, new = make(), make()
    list(old), list(islice(old, steps))
    new.load_state_dict(state := old.state_dict())
    return state, rest_of(new)


def stored():
    return torch.load(io.BytesIO(lzma.decompress(FILE.read_bytes())), weights_only=True)


if __name__ == "__main__":
    runs = {name: [record(make, steps) for steps in (0, 2)] for name, make in RUNS.items()}
    torch.save(runs, file := io.BytesIO())
    FILE.write_bytes(lzma.compress(file.getvalue()))
