"""Work so small, or so scattered, that setting it up is most of it. Here torch can be ahead."""

from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import croupier
import numpy as np
import torch
import torch.utils.data as torch_data
from harness import Peer, compare, exhaust, seconds_in_new_process
from results import Against, Result

_ROW = torch.rand(32), torch.tensor(1)


class _Cast(torch_data.Dataset):
    x = np.zeros((1000, 32))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.tensor(self.x[index], dtype=torch.float32), index


def _pass_over(make: Callable[[ModuleType], Any]) -> Callable[[ModuleType], Callable[[], object]]:
    return lambda data: partial(exhaust, make(data))


_SMALL_WORK: dict[str, Callable[[ModuleType], Callable[[], object]]] = {
    "Making a loader": lambda data: partial(data.DataLoader, range(9)),
    "A pass over one row": _pass_over(lambda data: data.DataLoader(torch.ones(1, 32))),
    "A pass of `WeightedRandomSampler` over 10": _pass_over(
        lambda data: data.WeightedRandomSampler([1.0] * 10, 10)
    ),
    "A pass of `SubsetRandomSampler` over 10": _pass_over(
        lambda data: data.SubsetRandomSampler(list(range(10)))
    ),
    "`random_split` of 10": lambda data: partial(data.random_split, range(10), [8, 2]),
    "One `split[i]`, outside a loader": lambda data: partial(
        data.random_split(range(10), [8, 2])[0].__getitem__, 1
    ),
    "`default_collate` of one sample": lambda data: partial(data.default_collate, [_ROW]),
}


def small_work() -> Iterator[Result]:
    for work, make in _SMALL_WORK.items():
        yield from compare(work, 1, make(croupier), Peer("torch", make(torch_data)))


def _first_batch(loader: Any) -> object:
    return next(iter(loader))


def _first_batch_of_a_class(is_ours: bool) -> Callable[[], object]:
    loader = (croupier if is_ours else torch_data).DataLoader(_Cast(), 32)
    return partial(_first_batch, loader)


def first_proof() -> list[Result]:
    ours, theirs = (
        seconds_in_new_process(partial(_first_batch_of_a_class, flag)) for flag in (True, False)
    )
    work = "A compiled class's first batch, in a new process"
    return [Result(work, "s", ours, [Against("torch", theirs)])]


def many_parts() -> Iterator[Result]:
    parts = (torch_data.TensorDataset(torch.rand(10, 32), torch.arange(10)) for _ in range(1000))
    ours, theirs = (
        partial(_first_batch, data.DataLoader(dataset, 256, True))
        for dataset in [torch_data.ConcatDataset(parts)]
        for data in (croupier, torch_data)
    )
    yield from compare(
        "The first batch over 1,000 tables of 10 rows", 1, ours, Peer("torch", theirs)
    )


CASES = [small_work, first_proof, many_parts]
