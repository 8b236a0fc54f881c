"""Whole epochs of a loader over arrays."""

import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import croupier
import numpy as np
import torch
import torch.utils.data as torch_data
from array_loaders import Epoch, array_loaders, plain_copy
from harness import Peer, compare, count_text, exhaust
from results import Result
from torch import nn
from torch.utils._pytree import tree_leaves

ROWS = 1_000_000
BATCH = 256


def loaders(
    work: str, target: float, make: Callable[[ModuleType], Any], *others: Peer
) -> list[Result]:
    """Times an epoch of the loader that `make` builds from each library, once they agree."""
    first_batches = []
    made = []
    for data in (croupier, torch_data):
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(0)
        made.append(make(data))
        first_batches.append(next(iter(made[-1])))
    for ours, theirs in zip(*map(tree_leaves, first_batches), strict=True):
        assert torch.equal(ours, theirs) if torch.is_tensor(ours) else ours == theirs
    ours, theirs = made
    peer = Peer("torch", lambda: exhaust(theirs), target)
    return compare(work, len(ours.dataset), lambda: exhaust(ours), peer, *others)


def table_columns(rows: int = ROWS, width: int = 32) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.rand(rows, width), torch.randint(10, (rows,))


def _peers(columns: Sequence[torch.Tensor], batch: int, margin: float = 1) -> list[Peer]:
    peers = [
        Peer(name, lambda epoch=epoch: exhaust(epoch()), margin)
        for name, epoch in array_loaders(columns, batch).items()
    ]
    return [*peers, Peer("a plain copy", plain_copy(columns, batch), None)]


def _against_all(
    work: str, columns: Sequence[torch.Tensor], batch: int, target: float = 1, margin: float = 1
) -> list[Result]:
    return loaders(
        f"{work}, batch {batch:,}",
        target,
        lambda data: data.DataLoader(data.TensorDataset(*columns), batch, shuffle=True),
        *_peers(columns, batch, margin),
    )


def table() -> Iterator[Result]:
    columns = table_columns()
    for batch, target, margin in ((32, 55, 1), (256, 150, 1.2), (4096, 1, 1)):
        yield from _against_all("Table of 1M", columns, batch, target, margin)


def small_tables() -> Iterator[Result]:
    for rows, batch in ((1000, 32), (1000, 256), (1000, 4096), (30_000, 256)):
        yield from _against_all(f"Table of {count_text(rows)}", table_columns(rows), batch)


def huge_table() -> list[Result]:
    """torch would take minutes, and torchdata 5 GB for its list of indices."""
    columns = table_columns(100 * ROWS, width=4)
    loader = croupier.DataLoader(croupier.TensorDataset(*columns), 4096, shuffle=True)
    peers = [peer for peer in _peers(columns, 4096) if peer.name != "torchdata"]
    work = "Table of 100M, 4 wide, batch 4,096"
    return compare(work, len(columns[0]), lambda: exhaust(loader), *peers)


def table_with_workers() -> list[Result]:
    dataset = torch_data.TensorDataset(*table_columns())
    return loaders(
        "Table of 1M, `num_workers=2` (Croupier starts none)",
        120,
        lambda data: data.DataLoader(dataset, BATCH, shuffle=True, num_workers=2),
    )


def split_of_concat() -> list[Result]:
    x, y = table_columns()
    parts = [
        torch_data.TensorDataset(x_part.clone(), y_part.clone())
        for x_part, y_part in zip(x.chunk(100), y.chunk(100), strict=True)
    ]

    def make(data: ModuleType) -> Any:
        train, _ = data.random_split(data.ConcatDataset(parts), [0.9, 0.1])
        return data.DataLoader(train, BATCH, shuffle=True)

    return loaders("Table of 1M, as `random_split(ConcatDataset(100 parts))`", 40, make)


def memmap() -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "rows.npy", table_columns()[0].numpy())
        rows = np.load(path, mmap_mode="r+")
        return loaders(
            "Memmap of float32[1M, 32], in the page cache",
            1,
            lambda data: data.DataLoader(rows, BATCH, shuffle=True),
            *_peers([torch.from_numpy(rows)], BATCH),
        )


def images() -> Iterator[Result]:
    for count, side, batch, target in (
        (50_000, 32, 256, 15),
        (4096, 224, 32, 1),
        (4096, 224, 256, 1),
    ):
        pixels = torch.randint(256, (count, 3, side, side), dtype=torch.uint8)
        yield from _against_all(f"uint8[{count:,}, 3, {side}, {side}]", [pixels], batch, target)


def _train(epoch: Epoch, epochs: int) -> None:
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(epochs):
        for x, y in epoch():
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()


def training() -> list[Result]:
    columns, epochs = table_columns(rows := 30_000), 3
    ours, theirs = (
        data.DataLoader(data.TensorDataset(*columns), BATCH, shuffle=True).__iter__
        for data in (croupier, torch_data)
    )
    others = {"torch": theirs, **array_loaders(columns, BATCH)}
    peers = [Peer(name, partial(_train, epoch, epochs)) for name, epoch in others.items()]
    work = "Training a 32-64-10 network on a table of 30,000"
    return compare(work, rows * epochs, partial(_train, ours, epochs), *peers)


class _NoStopwatch:
    def time(self, results: Any, are_alike: bool) -> Any:
        return results


def measuring() -> list[Result]:
    loader = croupier.DataLoader(croupier.TensorDataset(*table_columns()), 32, shuffle=True)

    def unmeasured() -> None:
        with mock.patch("croupier.dataloader._stats.Stopwatch", _NoStopwatch):
            exhaust(loader)

    peer = Peer("the same without its clocks", unmeasured, 0.98)
    return compare(
        "Table of 1M, batch 32, with `stats()` kept", ROWS, partial(exhaust, loader), peer
    )


CASES = [
    measuring,
    table,
    small_tables,
    huge_table,
    table_with_workers,
    split_of_concat,
    memmap,
    images,
    training,
]
