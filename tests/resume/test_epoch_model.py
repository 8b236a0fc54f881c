"""Random sequences of habits, checked against a small model of the rule for epochs.

The model takes each epoch's order from an undisturbed run, and knows nothing else of the loader.
"""

import os
import random
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import pytest
import torch
from croupier import ResumableDataLoader, ShardedSampler
from every_sampler import SAMPLERS, SHARDABLE, N, loader_options
from resuming import saved

SEQUENCES = int(os.environ.get("EXAMPLES", "200")) // 50
SIZE = 2

pytestmark = pytest.mark.filterwarnings("ignore:.*repeats the order")


class Fault:
    is_armed = False

    def __call__(self, batch):
        if self.is_armed:
            raise ZeroDivisionError
        return batch


def loader_for(name, rank, ranks, dataset, **options):
    torch.seed()
    sampler = SHARDABLE[name]()
    if ranks is not None:
        sampler = ShardedSampler(sampler, ranks, rank)
    options |= loader_options(name, sampler, SIZE)
    return ResumableDataLoader(dataset, seed=0, batch_transform=Fault(), **options)


@cache
def order(name, is_sharded, epoch):
    """The epoch's items, each as a list of indices."""
    loader = loader_for(name, 0, 1 if is_sharded else None, torch.arange(N))
    loader.set_epoch(epoch)
    batches = [batch.tolist() for batch in loader]
    return batches if SAMPLERS[name].gives_batches else [[index] for index in chain(*batches)]


@dataclass
class Pass:
    epoch: int
    position: int = 0
    batches: int = 0
    is_used: bool = False
    iterators: list | None = None


class World:
    """All ranks' loaders, beside what the rule says of them."""

    def __init__(self, name, is_sharded, rng):
        self.name, self.is_sharded, self.rng = name, is_sharded, rng
        self.next, self.peeks, self.caller_counts = Pass(0), 0, False
        self.followed, self.open = None, None
        self.build()

    def build(self):
        rng = self.rng
        self.ranks = rng.randint(1, 3) if self.is_sharded else 1
        workers = rng.choice([0, 0, 1, 2])
        # A list needs worker processes, which are slow to start.
        dataset = list(range(N)) if rng.random() < (0.1 if workers else 0.5) else torch.arange(N)
        options = {"num_workers": workers, "persistent_workers": workers > 0 and rng.random() < 0.5}
        self.loaders = [
            loader_for(self.name, rank, self.ranks if self.is_sharded else None, dataset, **options)
            for rank in range(self.ranks)
        ]

    def begin(self):
        return replace(self.next, iterators=list(map(iter, self.loaders)))

    def fail(self, current):
        """The loop stops at an error, which moves nothing. It did ask for that batch, though."""
        for loader, iterator in zip(self.loaders, current.iterators, strict=True):
            loader.batch_transform.is_armed = True
            with pytest.raises(ZeroDivisionError):
                next(iterator)
            loader.batch_transform.is_armed = False
        if current.batches:
            self.peeks, self.followed = 0, current
            self.use(current)
        self.drop()

    def use(self, current):
        if not current.is_used:
            current.is_used = True
            self.next = Pass(current.epoch + (not self.caller_counts))
            if self.followed is not self.open:
                self.followed = None

    def step(self, current):
        """One batch on every rank. Returns whether the epoch goes on."""
        items = order(self.name, self.is_sharded, current.epoch)
        size = 1 if SAMPLERS[self.name].gives_batches else SIZE
        count = min(size, -(-(len(items) - current.position) // self.ranks)) * self.ranks
        expected = (items * 3)[current.position :][:count]
        delivered = [index for iterator in current.iterators for index in next(iterator).tolist()]
        assert sorted(delivered) == sorted(chain(*expected))
        assert self.ranks > 1 or delivered == list(chain(*expected))
        current.position += size * self.ranks
        current.batches += 1
        self.peeks = self.peeks + 1 if current.batches == 1 else 0
        is_over = current.position >= len(items)
        if current.batches > 1 or self.peeks >= 3 or is_over:
            self.use(current)
        if is_over:
            assert not any(map(list, current.iterators))
            self.followed, self.peeks = None, 0
        return not is_over

    def train(self):
        """Goes on with the open pass, or begins one. It may hit an error, or be cut short."""
        current = self.open = self.open or self.begin()
        for _ in range(self.rng.choice([1, 2, 3, 99]) + (current.batches == 0)):
            if self.rng.random() < 0.1 and (current.batches or not self.caller_counts):
                self.fail(current)
                return
            self.followed = current
            if not self.step(current):
                self.open = None
                break
        if self.rng.random() < 0.4:
            self.drop()

    def drop(self):
        if self.open is not None:
            self.open.iterators, self.open = None, None

    def peek(self):
        # A third one in mid-pass would use an epoch out of turn, which test_epochs.py covers.
        has_one_batch = (
            len(order(self.name, self.is_sharded, self.next.epoch))
            <= self.next.position + SIZE * self.ranks
        )
        if self.open is None or (self.peeks < 2 and not has_one_batch):
            self.step(self.begin())

    def set_epoch(self):
        if self.next.position == 0:
            self.drop()
            self.next, self.followed = Pass(self.rng.randrange(4)), None
            self.peeks, self.caller_counts = 0, True
            for loader in self.loaders:
                loader.set_epoch(self.next.epoch)
            self.train()
            self.drop()
            self.restart()

    def restart(self):
        """Saves any rank, and resumes in new loaders with other workers and ranks."""
        state = saved(self.rng.choice(self.loaders))
        if self.followed is not None:
            self.next = Pass(self.followed.epoch, self.followed.position)
        elif self.caller_counts:
            self.next = Pass(self.next.epoch + 1)
        self.drop()
        self.followed, self.caller_counts = None, False
        self.peeks = 3 if self.peeks >= 3 else 0
        self.build()
        for loader in self.loaders:
            loader.load_state_dict(state)

    def check_epoch(self):
        expected = (self.open or self.next).epoch
        assert [loader.epoch for loader in self.loaders] == [expected] * self.ranks


@pytest.mark.parametrize("is_sharded", [False, True], ids=["one rank", "sharded"])
@pytest.mark.parametrize("name", SHARDABLE)
def test_any_sequence_of_habits(name, is_sharded):
    for sequence in range(SEQUENCES):
        rng = random.Random(f"{name}, {is_sharded}, {sequence}")
        world = World(name, is_sharded, rng)
        habits = [world.train, world.peek, world.restart, world.set_epoch, world.check_epoch]
        for habit in rng.choices(habits, [4, 4, 3, 1, 2], k=20):
            habit()
