"""Resuming and sharding."""

import timeit
from functools import partial
from itertools import islice
from typing import Any

import croupier
import torch
from harness import exhaust, is_installed, seconds_in_new_process
from results import Against, Result

N = 10_000_000
HUGE = 10**12
BATCH = 250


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
    work = "The first batch after resuming at 90% of 10M"
    return [Result(work, "s", times[0], [Against("`StatefulDataLoader`", times[1])])]


def _lazy_loader(ranks: int, batch_size: int) -> Any:
    sampler = croupier.ShardedSampler(
        croupier.LazyRandomSampler(range(HUGE)), ranks, 0, tail="drop"
    )
    return croupier.ResumableDataLoader(torch.ones(1).expand(HUGE), batch_size, sampler=sampler)


def resume_lazy() -> list[Result]:
    # One step of enough ranks gets 1% of the way.
    state = _state_after(_lazy_loader(HUGE // 100, 1), 90)
    seconds = seconds_in_new_process(partial(_resuming, partial(_lazy_loader, 1, BATCH), state))
    return [Result("The same at 90% of 10^12", "s", seconds)]


def state_dict() -> list[Result]:
    sampler = croupier.WeightedRandomSampler(torch.rand(N), N)
    loader = croupier.ResumableDataLoader(torch.arange(N), BATCH, sampler=sampler)
    seconds = sorted(timeit.timeit(loader.state_dict, number=1) for _ in islice(loader, 1001))[500]
    return [Result("`state_dict()` at each step, 10M weights", "s", seconds)]


CASES = [resume, resume_lazy, state_dict]
