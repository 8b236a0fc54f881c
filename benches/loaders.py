"""Timing whole passes of two loaders that give the same batches, on the path that a row claims."""

import random
import threading
from collections.abc import Callable, Mapping
from enum import Enum, auto
from functools import partial
from types import ModuleType
from typing import Any

import croupier
import numpy as np
import torch
import torch.utils.data as torch_data
from harness import Peer, compare, exhaust
from results import Result

BATCH = 256

Maker = Callable[[ModuleType], Any]


class Path(Enum):
    WHOLE_BATCH = auto()
    PER_SAMPLE = auto()


def shuffled(dataset: Any, batch: int = BATCH, **options: Any) -> Maker:
    return lambda data: data.DataLoader(dataset, batch, shuffle=True, **options)


def loaders(
    work: str, make: Maker, *others: Peer, path: Path = Path.WHOLE_BATCH, is_seeded: bool = True
) -> list[Result]:
    """`make` builds the loader from a library. With workers, the time is the wall's."""
    made, firsts = [], []
    for data in (croupier, torch_data):
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(0)
        made.append(make(data))
        firsts.append(_leaves(next(iter(made[-1]))))
    for mine, expected in zip(*firsts, strict=True) if is_seeded else ():
        assert torch.equal(mine, expected) if torch.is_tensor(mine) else mine == expected, work
    ours, theirs = made
    results = compare(
        work,
        len(ours.dataset),
        partial(exhaust, ours),
        Peer("torch", partial(exhaust, theirs)),
        *others,
        in_wall_time=ours.num_workers > 0,
    )
    require_path(ours, path)
    return results


def require_path(loader: Any, path: Path) -> None:
    """By what its last pass did."""
    stats = loader.stats()
    assert stats.whole_batches == stats.batches * (path is Path.WHOLE_BATCH), loader.explain()
    assert bool(stats.cache_hits) == bool(loader.cache), loader.explain()


def workers_of(loader: Any) -> list[str]:
    workers = iter(loader)._workers
    return ["thread" if isinstance(each, threading.Thread) else "process" for each in workers]


def _leaves(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping | list | tuple):
        parts = batch.values() if isinstance(batch, Mapping) else batch
        return [leaf for part in parts for leaf in _leaves(part)]
    return [batch]
