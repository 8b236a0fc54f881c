"""The fastest other ways to get shuffled batches of tensors from arrays in memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from harness import is_installed

# Makes one epoch's batches. Whatever can be set up once for all epochs already has been.
Epoch = Callable[[], Iterator[Any]]


def index_select_loop(columns: Sequence[torch.Tensor], batch: int) -> Epoch:
    def epoch() -> Iterator[Any]:
        for indices in torch.randperm(len(columns[0])).split(batch):
            yield [column.index_select(0, indices) for column in columns]

    return epoch


def take_loop(columns: Sequence[torch.Tensor], batch: int) -> Epoch:
    arrays, generator = [column.numpy() for column in columns], np.random.default_rng(0)

    def epoch() -> Iterator[Any]:
        order = generator.permutation(len(arrays[0]))
        for start in range(0, len(order), batch):
            indices = order[start : start + batch]
            yield [torch.from_numpy(array.take(indices, 0)) for array in arrays]

    return epoch


def with_tensordict(columns: Sequence[torch.Tensor], batch: int) -> Epoch:
    from tensordict import TensorDict

    table = TensorDict({str(at): column for at, column in enumerate(columns)}, [len(columns[0])])
    return lambda: (table[indices].values() for indices in torch.randperm(len(table)).split(batch))


def with_turboloader(columns: Sequence[torch.Tensor], batch: int) -> Epoch:
    from turboloader import ArrayDataLoader

    loader = ArrayDataLoader(*(each.numpy() for each in columns), batch_size=batch, shuffle=True)
    if len(columns) == 1:
        return lambda: map(torch.from_numpy, loader)
    return lambda: (list(map(torch.from_numpy, arrays)) for arrays in loader)


def array_loaders(columns: Sequence[torch.Tensor], batch: int) -> dict[str, Epoch]:
    packages = {
        "tensordict": with_tensordict,
        "turboloader": with_turboloader,
    }
    makers = {"`index_select`": index_select_loop, "NumPy": take_loop}
    makers |= {package: make for package, make in packages.items() if is_installed(package)}
    return {name: make(columns, batch) for name, make in makers.items()}
