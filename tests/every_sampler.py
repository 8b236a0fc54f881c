"""One of each kind of sampler, for the tests of sharding and resuming.

stored_states.json was written with these, so add to them but do not change them.
"""

import random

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


EVERY_SAMPLER = {
    "sequential": lambda: croupier.SequentialSampler(range(N)),
    "shuffle": lambda: theirs.RandomSampler(range(N)),
    "reshuffle": lambda: croupier.RandomSampler(range(N), num_samples=50),
    "uniform": lambda: croupier.RandomSampler(range(N), True, 31, torch.Generator()),
    "subset": lambda: croupier.SubsetRandomSampler(list(range(3, N))),
    "alias": lambda: croupier.WeightedRandomSampler(range(N), 29),
    "weighted order": lambda: croupier.WeightedRandomSampler(range(N), 19, False),
    "lazy": lambda: croupier.LazyRandomSampler(range(N)),
    "balanced": lambda: croupier.ClassBalancedSampler(LABELS, power=0.5),
    "mixture": lambda: croupier.MixtureSampler([3, N - 3], [1, 2]),
    "batches": lambda: theirs.BatchSampler(croupier.RandomSampler(range(N)), 2, False),
    "subset batches": lambda: croupier.BatchSampler(theirs.SubsetRandomSampler(range(N)), 2, True),
    "variable": lambda: croupier.VariableBatchSampler(N, [1, 5, 2], shuffle=True),
    "tokens": lambda: croupier.TokenBudgetBatchSampler(np.arange(N) % 9 + 1, 16),
    "classes": lambda: croupier.ClassBatchSampler(LABELS, 2, 2, num_batches=7),
    "list": lambda: [3, 1, 4, 1, 5, 9, 2],
    "torch's weighted": lambda: theirs.WeightedRandomSampler(range(N), 29),
    "foreign": Foreign,
    "foreign batches": lambda: theirs.BatchSampler(Foreign(), 2, False),
}

BATCH_SAMPLERS = {"batches", "subset batches", "variable", "tokens", "classes", "foreign batches"}
