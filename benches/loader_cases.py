"""Whole epochs of a loader."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import croupier
import torch
import torch.utils.data as torch_data
from harness import Peer, Result, compare, exhaust

ROWS = 1_000_000
BATCH = 256


def loaders(
    work: str, target: float, make: Callable[[ModuleType], Any], *others: Peer
) -> list[Result]:
    """Times an epoch of the loader that `make` builds from each library, once they agree."""
    first_batches = []
    made = []
    for data in (croupier, torch_data):
        torch.manual_seed(0)
        made.append(make(data))
        first_batches.append(next(iter(made[-1])))
    torch.testing.assert_close(*first_batches, rtol=0, atol=0)
    ours, theirs = made
    peer = Peer("torch", lambda: exhaust(theirs), target)
    return compare(work, len(ours.dataset), lambda: exhaust(ours), peer, *others)


def table_columns() -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(ROWS, 32), torch.randint(10, (ROWS,))


def table() -> list[Result]:
    x, y = table_columns()

    def index_select_loop() -> None:
        for indices in torch.randperm(ROWS).split(BATCH):
            x.index_select(0, indices), y.index_select(0, indices)

    def take_loop() -> None:
        x_array, y_array, order = x.numpy(), y.numpy(), torch.randperm(ROWS).numpy()
        for start in range(0, ROWS, BATCH):
            indices = order[start : start + BATCH]
            torch.from_numpy(x_array.take(indices, 0)), torch.from_numpy(y_array.take(indices, 0))

    return loaders(
        "Loader, float32[1M, 32] and labels",
        80,
        lambda data: data.DataLoader(data.TensorDataset(x, y), BATCH, shuffle=True),
        Peer("`index_select` loop", index_select_loop, 1.2),
        Peer("`np.take` loop", take_loop, 1.2),
    )


def table_with_workers() -> list[Result]:
    dataset = torch_data.TensorDataset(*table_columns())
    return loaders(
        "Loader, that table, `num_workers=2`",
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

    return loaders("Loader, that table as `random_split(ConcatDataset(100 parts))`", 60, make)


def images() -> list[Result]:
    pixels = torch.randint(256, (50_000, 3, 32, 32), dtype=torch.uint8)
    return loaders(
        "Loader, uint8[50,000, 3, 32, 32]",
        15,
        lambda data: data.DataLoader(data.TensorDataset(pixels), BATCH, shuffle=True),
    )


CASES = [table, table_with_workers, split_of_concat, images]
