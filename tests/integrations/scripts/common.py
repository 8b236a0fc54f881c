"""What the scripts in this folder share. Each runs on one rank or more, and asserts as it goes."""

import atexit
import os
import time
from itertools import chain

import torch
import torch.distributed as dist

N = 48
X = torch.arange(N)
LENGTHS = (X % 7 + 1).tolist()
LABELS = (X >= 40).long()
RANKS = int(os.environ.get("WORLD_SIZE", "1"))

if RANKS > 1:
    # torch aborts if one of gloo's threads still needs the GIL when Python shuts down.
    atexit.register(time.sleep, 0.5)


class Summing(torch.utils.data.Dataset):
    """Its state differs between the ranks."""

    total = 0

    def __len__(self):
        return N

    def __getitem__(self, index):
        self.total += index
        return self.total

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        vars(self).update(state)


def from_all_ranks(value):
    if RANKS == 1:
        return [value]
    values = [None] * RANKS
    dist.all_gather_object(values, value)
    return values


def check_epochs(epochs, *, is_balanced=False, spare=0):
    """Each epoch of this rank's batches of indices is a new shuffle, and is dealt just once."""
    assert len(epochs) > 1
    orders = []
    for batches in epochs:
        shares = from_all_ranks(batches)
        assert len(set(map(len, shares))) == 1, "the ranks took unequal numbers of steps"
        order = list(chain(*chain(*shares)))
        if is_balanced:
            assert (len(order), int(LABELS[order].sum())) == (N, N // 2), order
        else:
            assert set(order) == set(range(N)), order
            assert len(order) <= N + spare, order
        orders.append(tuple(chain(*batches)))
    assert len(set(orders)) == len(orders), "an epoch was repeated"
    assert all(list(order) != sorted(order) for order in orders), "the shuffle was lost"
