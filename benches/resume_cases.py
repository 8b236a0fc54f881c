"""Resuming and sharding."""

import timeit
from functools import partial
from itertools import islice
from typing import Any

import croupier
import torch
from harness import Peer, compare, exhaust, is_installed, seconds_in_new_process
from results import Against, Result

N = 10_000_000
HUGE = 10**12
BATCH = 250


class _Listed:
    def __init__(self, samples: list[int]) -> None:
        self.samples = samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> int:
        return self.samples[index]


def _state_after(loader: Any, batches: int) -> Any:
    exhaust(islice(loader, batches))
    return loader.state_dict()


def _first_batch(make: Any, state: Any) -> object:
    loader = make()
    loader.load_state_dict(state)
    batches = iter(loader)
    return next(batches), batches


def _resuming(make: Any, state: Any) -> Any:
    return partial(_first_batch, make, state)


def resume() -> list[Result]:
    if not is_installed("torchdata"):
        return []
    from torchdata.stateful_dataloader import StatefulDataLoader

    times = []
    for cls in (croupier.ResumableDataLoader, StatefulDataLoader):
        make = partial(cls, range(N), BATCH, shuffle=True)
        state = _state_after(make(), N * 9 // 10 // BATCH)
        times.append(seconds_in_new_process(partial(_resuming, make, state)))
    work = "First batch after resuming at 90% of 10M, in a new process"
    return [Result(work, "s", times[0], [Against("`StatefulDataLoader`", times[1], 20)])]


def _lazy_loader(ranks: int, batch_size: int) -> Any:
    sampler = croupier.ShardedSampler(
        croupier.LazyRandomSampler(range(HUGE)), ranks, 0, tail="drop"
    )
    return croupier.ResumableDataLoader(torch.ones(1).expand(HUGE), batch_size, sampler=sampler)


def resume_lazy() -> list[Result]:
    # One step of enough ranks gets 1% of the way.
    state = _state_after(_lazy_loader(HUGE // 100, 1), 90)
    seconds = seconds_in_new_process(partial(_resuming, partial(_lazy_loader, 1, BATCH), state))
    return [Result("The same at 90% of 10^12", "s", seconds, limit=0.01)]


def state_dict() -> list[Result]:
    sampler = croupier.WeightedRandomSampler(torch.rand(N), N)
    loader = croupier.ResumableDataLoader(torch.arange(N), BATCH, sampler=sampler)
    seconds = sorted(timeit.timeit(loader.state_dict, number=1) for _ in islice(loader, 1001))[500]
    return [Result("`state_dict()` at each step, 10M weights", "s", seconds, limit=1e-4)]


class _Unknown:
    """A table whose method changes an attribute, so that it is read sample by sample."""

    def __init__(self, count: int) -> None:
        self.x, self.y, self.last = torch.rand(count, 32), torch.arange(count), 0

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> Any:
        self.last = index
        return self.x[index], self.y[index]


def seeding() -> list[Result]:
    samples = list(range(count := 20_000))
    results = []
    for name, dataset, size, target in (
        ("a list", samples, 8, 0.333),
        ("a Python class", _Listed(samples), 8, 0.333),
        ("a class of unknown code", _Unknown(count), 8, 0.7),
        ("a class of unknown code", _Unknown(count), 64, 0.95),
    ):
        ours, theirs = (
            partial(exhaust, cls(dataset, size, shuffle=True))
            for cls in (croupier.ResumableDataLoader, torch.utils.data.DataLoader)
        )
        work = f"`ResumableDataLoader` over {name}, batch {size}"
        results += compare(work, count, ours, Peer("torch", theirs, target))
    return results


def sharded_len() -> list[Result]:
    sampler = croupier.ShardedSampler(list(range(1_000_000)), 2, 0)
    loader = croupier.DataLoader(range(1_000_000), BATCH, sampler=sampler)
    seconds = sorted(timeit.repeat(loader.__len__, number=1, repeat=15))[7]
    return [Result("`len(loader)` over a sharded list of 1M", "s", seconds, limit=1e-4)]


def sharding() -> list[Result]:
    shuffle, count = croupier.LazyRandomSampler(range(HUGE)), 1_000_000
    sharded = croupier.ShardedSampler(shuffle, 1024, 7)
    peer = Peer("a single process", lambda: exhaust(islice(shuffle, count)), 0.333)
    work = "`LazyRandomSampler`, one rank of 1,024"
    return compare(work, count, lambda: exhaust(islice(sharded, count)), peer)


CASES = [resume, resume_lazy, state_dict, seeding, sharded_len, sharding]
