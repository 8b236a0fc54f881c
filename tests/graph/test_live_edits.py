"""A dataset that is edited in mid-pass gives what torch gives, and no freed memory is read."""

import sys

import croupier
import numpy as np
import pytest
import torch
from oracle import assert_matches_torch, outcome, per_sample_batches, run_python


class World:
    def __init__(self, data, row_shape):
        # Large enough to be unmapped when freed, so that a stale read would crash.
        self.x = torch.arange(2**24, dtype=torch.int32).view(-1, *row_shape).clone()
        self.y = np.arange(48.0).reshape(12, 2, 2).copy()
        self.tensors = data.TensorDataset(self.x)
        self.listed, self.array = list(range(6)), torch.arange(6, 12)
        self.subset = data.Subset(self.tensors, self.listed)
        self.concat = data.ConcatDataset([self.subset, data.Subset(self.tensors, self.array)])
        self.stack = data.StackDataset(x=self.concat, y=self.y)
        self.flat = data.ConcatDataset([self.tensors, self.tensors])
        self.split, _ = data.random_split(self.stack, [11, 1])
        self.loaders = [
            data.DataLoader(dataset, 3, sampler=range(11)) for dataset in (self.split, self.flat)
        ]


class Negating:
    def __getitem__(self, index):
        return (torch.tensor(-int(index)),)


def other(w):
    return torch.utils.data.TensorDataset(-w.x[:12])


EDITS = {
    "values written": lambda w: w.x.neg_(),
    "moved to shared memory": lambda w: w.x.share_memory_().neg_(),
    "grown": lambda w: w.x.resize_(2 * len(w.x), *w.x.shape[1:]).neg_(),
    "shrunk": lambda w: w.x.resize_(5, *w.x.shape[1:]),
    "set": lambda w: w.x.set_(-w.x[:12]),
    "data replaced": lambda w: setattr(w.x, "data", -w.x[:12]),
    "offset moved": lambda w: setattr(w.x, "data", w.x.as_strided(w.x[1:].shape, w.x.stride(), 1)),
    "reinterpreted": lambda w: setattr(w.x, "data", w.x.view(torch.float32)),
    "transposed": lambda w: w.x.transpose_(-1, -2),
    "swapped": lambda w: torch.utils.swap_tensors(w.x, -w.x[:12]),
    "tensors replaced": lambda w: setattr(w.tensors, "tensors", (-w.x,)),
    "array reshaped": lambda w: w.y.resize((12, 4), refcheck=False),
    "array grown": lambda w: w.y.resize((100_000, 2, 2), refcheck=False),
    "list edited": lambda w: w.listed.reverse(),
    "list cleared": lambda w: w.listed.clear(),
    "index tensor edited": lambda w: w.array.sub_(3),
    "index tensor moved": lambda w: w.array.share_memory_().sub_(3),
    "indices replaced": lambda w: setattr(w.subset, "indices", range(5, -1, -1)),
    "split read and edited": lambda w: w.split.indices.sort(),
    "subset's dataset replaced": lambda w: setattr(w.subset, "dataset", other(w)),
    "replaced by Python code": lambda w: setattr(w.subset, "dataset", Negating()),
    "child replaced": lambda w: [
        concat.datasets.__setitem__(0, other(w)) for concat in (w.concat, w.flat)
    ],
    "bound moved": lambda w: [
        concat.cumulative_sizes.__setitem__(0, 5) for concat in (w.concat, w.flat)
    ],
    "field added": lambda w: w.stack.datasets.update(z=w.y),
    "field removed": lambda w: w.stack.datasets.pop("y"),
}


# Few and many dimensions, since torch stores the sizes of more than five out of line.
@pytest.mark.parametrize("row_shape", [(2, 2), (1, 1, 1, 1, 2, 2)], ids=["3-d", "7-d"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_between_two_batches(edit, row_shape):
    def program(data):
        world = World(data, row_shape)
        passes = list(map(iter, world.loaders))
        seen = list(map(next, passes))
        EDITS[edit](world)
        return seen + [outcome(batches.__next__) for batches in passes for _ in range(4)]

    with per_sample_batches() as fetched:
        assert_matches_torch(program)
    assert not fetched or edit == "replaced by Python code"


def test_a_freed_storage_is_an_error():
    x = torch.ones(2**22, 4)
    batches = iter(croupier.DataLoader(x, 2))
    next(batches)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage"):
        next(batches)


def test_a_grown_dataset_takes_effect_at_the_next_pass():
    def program(data):
        dataset = data.TensorDataset(torch.arange(4))
        loader = data.DataLoader(dataset, 3, shuffle=True)
        first = list(loader)
        dataset.tensors = (torch.arange(10.0),)
        return first, list(loader)

    assert_matches_torch(program)


@pytest.mark.parametrize("shape", [(2**16, 4), (2**16, 1, 1, 1, 1, 4)], ids=["2-d", "6-d"])
def test_a_storage_that_shrinks_at_the_same_address_is_an_error(shape):
    for _ in range(20):
        x = torch.ones(shape)
        batches = iter(croupier.DataLoader(x, sampler=[0, -1]))
        next(batches)
        x.untyped_storage().resize_(0).resize_(x.nbytes - 64)
        with pytest.raises(ValueError, match="storage"):
            next(batches)


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's timers")
def test_a_signal_handler_that_moves_the_tensor_in_mid_copy():
    script = """
        import signal, torch, croupier
        x = torch.ones(2**10, 2**16, 2, dtype=torch.uint8)[..., 0]
        signal.signal(signal.SIGALRM, lambda *_: x.share_memory_())
        batches = iter(croupier.DataLoader(x, batch_sampler=[list(range(2**10)) * 8]))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        print(bool(next(batches).all()), x.is_shared())
    """
    assert run_python(script) == "True True\n"
