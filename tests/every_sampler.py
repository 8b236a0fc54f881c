"""The one table of samplers. A new sampler is one row, and gets every test of the contract, of
sharding and of resuming.

The stored states were written with these, so add rows but do not change them.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

import croupier
import numpy as np
import torch
import torch.utils.data as theirs

N = 23
LABELS = np.arange(N) ** 2 % 5


class Foreign:
    """Draws from every generator that gets seeded, and lies about its length."""

    def __init__(self):
        self.generator, self.epoch = torch.Generator().manual_seed(random.getrandbits(30)), None

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 5

    def __iter__(self):
        for _ in range(17):
            own, shared = torch.randint(N, (), generator=self.generator), torch.randint(N, ())
            yield (int(own + shared) + np.random.randint(N) + random.randrange(N) + self.epoch) % N


class Row(NamedTuple):
    # Takes a generator, or None.
    build: Callable
    gives_batches: bool = False
    # Whether it is one of Croupier's classes, and so is held to the contract.
    is_croupiers: bool = True
    # False for one that shards already, or is too long to resume from every step.
    is_shardable: bool = True

    def __call__(self, generator=None):
        return self.build(generator)


def batches(build, **options):
    return Row(build, gives_batches=True, **options)


def other(build):
    return Row(build, is_croupiers=False)


SAMPLERS = {
    "sequential": Row(lambda _: croupier.SequentialSampler(range(N))),
    "one shuffle": Row(lambda g: croupier.RandomSampler(range(N), generator=g)),
    "reshuffle": Row(lambda g: croupier.RandomSampler(range(N), False, 50, g)),
    "uniform": Row(lambda g: croupier.RandomSampler(range(N), True, 31, g)),
    "long uniform": Row(
        lambda g: croupier.RandomSampler(range(N), True, 70, g), is_shardable=False
    ),
    "subset": Row(lambda g: croupier.SubsetRandomSampler(list(range(3, N)), g)),
    "strided subset": Row(lambda g: croupier.SubsetRandomSampler(range(3, N, 2), g)),
    "distributed": Row(lambda _: croupier.DistributedSampler(range(N), 4, 3), is_shardable=False),
    "alias": Row(lambda g: croupier.WeightedRandomSampler(range(N), 29, True, g)),
    "long alias": Row(
        lambda g: croupier.WeightedRandomSampler(range(N), 3000, True, g), is_shardable=False
    ),
    "weighted order": Row(lambda g: croupier.WeightedRandomSampler(range(N), 19, False, g)),
    "lazy": Row(lambda g: croupier.LazyRandomSampler(range(N), generator=g)),
    "balanced": Row(lambda g: croupier.ClassBalancedSampler(LABELS, power=0.5, generator=g)),
    "long balanced": Row(
        lambda g: croupier.ClassBalancedSampler(LABELS, 17_000, generator=g), is_shardable=False
    ),
    "mixture": Row(lambda g: croupier.MixtureSampler([3, N - 3], [1, 2], generator=g)),
    "priority": Row(
        lambda g: croupier.PrioritySampler(range(N), 29, alpha=0.6, generator=g), is_shardable=False
    ),
    "variable": batches(
        lambda g: croupier.VariableBatchSampler(N, [1, 5, 2], shuffle=True, generator=g)
    ),
    "packed": batches(
        lambda g: croupier.TokenBudgetBatchSampler(np.arange(N) % 9 + 1, 16, pack=True, generator=g)
    ),
    "tokens": batches(
        lambda g: croupier.TokenBudgetBatchSampler(np.arange(N) % 9 + 1, 16, generator=g)
    ),
    "classes": batches(
        lambda g: croupier.ClassBatchSampler(LABELS, 2, 2, num_batches=7, generator=g)
    ),
    "shuffle": other(lambda _: theirs.RandomSampler(range(N))),
    "list": other(lambda _: [3, 1, 4, 1, 5, 9, 2]),
    "torch's weighted": other(lambda _: theirs.WeightedRandomSampler(range(N), 29)),
    "foreign": other(lambda _: Foreign()),
    "batches": batches(
        lambda _: theirs.BatchSampler(croupier.RandomSampler(range(N)), 2, False),
        is_croupiers=False,
    ),
    "subset batches": batches(
        lambda _: croupier.BatchSampler(theirs.SubsetRandomSampler(range(N)), 2, True),
        is_croupiers=False,
    ),
    "foreign batches": batches(
        lambda _: theirs.BatchSampler(Foreign(), 2, False), is_croupiers=False
    ),
}

SHARDABLE = {name: row for name, row in SAMPLERS.items() if row.is_shardable}
INDEX_SAMPLERS = {
    n: row for n, row in SAMPLERS.items() if row.is_croupiers and not row.gives_batches
}
BATCH_SAMPLERS = {n: row for n, row in SAMPLERS.items() if row.is_croupiers and row.gives_batches}


def loader_options(name, sampler, batch_size=3):
    if SAMPLERS[name].gives_batches:
        return {"batch_sampler": sampler}
    return {"sampler": sampler, "batch_size": batch_size}
