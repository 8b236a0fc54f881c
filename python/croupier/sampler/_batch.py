from collections.abc import Iterable, Iterator
from typing import Any

import torch.utils.data as torch_data

from croupier._index.adapter import register
from croupier._index.batched import BatchSource
from croupier._inputs.numbers import to_python_scalar
from croupier._torch.drop_in import DropIn


class BatchSampler(torch_data.BatchSampler, DropIn):
    """Lists of `batch_size` items of `sampler`, which may be any iterable.

    >>> list(BatchSampler(range(5), 2, drop_last=False))
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self, sampler: torch_data.Sampler[int] | Iterable[Any], batch_size: int, drop_last: bool
    ) -> None:
        super().__init__(sampler, to_python_scalar(batch_size), to_python_scalar(drop_last))

    def __iter__(self) -> Iterator[list[int]]:
        return iter(BatchSource(self).stream())


register(BatchSource, torch_data.BatchSampler, BatchSampler)
