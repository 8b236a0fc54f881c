"""Whole epochs of a loader over arrays."""

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import torch
import torch.utils.data as torch_data
from array_loaders import array_loaders
from harness import Peer, count_text, exhaust
from loaders import BATCH, loaders
from results import Result

ROWS = 1_000_000


def table_columns(rows: int = ROWS) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.rand(rows, 32), torch.randint(10, (rows,))


def _against_all(work: str, columns: Sequence[torch.Tensor], batch: int) -> list[Result]:
    peers = [
        Peer(name, lambda epoch=epoch: exhaust(epoch()))
        for name, epoch in array_loaders(columns, batch).items()
    ]
    return loaders(
        f"{work}, batch {batch}",
        lambda data: data.DataLoader(data.TensorDataset(*columns), batch, shuffle=True),
        *peers,
    )


def tables() -> Iterator[Result]:
    for rows in (ROWS, 1000):
        for batch in (256, 32):
            yield from _against_all(f"Table of {count_text(rows)}", table_columns(rows), batch)
    pixels = torch.randint(256, (4096, 3, 224, 224), dtype=torch.uint8)
    yield from _against_all("Rows of 150 kB", [pixels], 32)


def split_of_concat() -> list[Result]:
    x, y = table_columns()
    parts = [
        torch_data.TensorDataset(x_part.clone(), y_part.clone())
        for x_part, y_part in zip(x.chunk(100), y.chunk(100), strict=True)
    ]

    def make(data: ModuleType) -> Any:
        train, _ = data.random_split(data.ConcatDataset(parts), [0.9, 0.1])
        return data.DataLoader(train, BATCH, shuffle=True)

    return loaders("Table of 1M, as a `random_split` of 100 parts", make)


CASES = [tables, split_of_concat]
