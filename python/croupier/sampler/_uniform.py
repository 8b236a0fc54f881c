"""The unweighted samplers. Each gives torch's indices, and moves generators as torch does."""

from collections.abc import Iterator, Sequence, Sized
from typing import Any, cast

import torch
import torch.utils.data as torch_data

from croupier._core import permutation
from croupier._index.adapter import register
from croupier._index.cursors import ENDLESS
from croupier._index.torch_draws import draws_on_cpu
from croupier._index.torch_samplers import RandomSource, SequentialSource, SubsetRandomSource
from croupier._inputs.numbers import Keys, integer, refuse_mask, to_python_scalar
from croupier._torch.drop_in import DropIn
from croupier._torch.tensors import default_device_type

# Below this, borrowing the state of the generator takes longer than torch's whole shuffle saves.
_FEWEST_FOR_RUST = 1000


def randperm(n: int, *, generator: torch.Generator | None = None) -> torch.Tensor:
    """`torch.randperm(n, generator=generator)`: the same int64 tensor, faster.

    >>> randperm(5).sort().values
    tensor([0, 1, 2, 3, 4])
    """
    n = n if type(n) is int else integer("n", n)
    if 0 <= n < _FEWEST_FOR_RUST or default_device_type() != "cpu":
        return torch.randperm(n, generator=generator)
    if generator is None and 0 <= n < ENDLESS:
        return torch.from_numpy(permutation(n, torch.default_generator))
    return shuffled_range(n, generator)


def shuffled_range(n: int, generator: torch.Generator | None) -> torch.Tensor:
    """Like `randperm`, but it has values even under the meta device."""
    if n < 0:
        raise ValueError(f"n is {n}; it must not be negative")
    if n >= ENDLESS:
        raise MemoryError(f"not enough memory for a shuffle of {n} items")
    if not draws_on_cpu(generator):
        return torch.randperm(n, generator=generator)
    return torch.from_numpy(permutation(n, generator or torch.default_generator))


class SequentialSampler(torch_data.SequentialSampler, DropIn):
    """The indices of `data_source`, in order.

    >>> list(SequentialSampler('abc'))
    [0, 1, 2]
    """


class RandomSampler(torch_data.RandomSampler, DropIn):
    """A shuffle of `data_source`, or uniform draws from it with `replacement=True`.

    A shuffle takes 4 bytes an item, and is computed as it is read.

    >>> sorted(RandomSampler(range(3)))
    [0, 1, 2]
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        num_samples = to_python_scalar(num_samples)
        if isinstance(num_samples, bool):
            raise ValueError(f"num_samples is {num_samples}; it must be a positive integer")
        super().__init__(data_source, to_python_scalar(replacement), num_samples, generator)

    def __iter__(self) -> Iterator[int]:
        return iter(RandomSource(self).stream())


class SubsetRandomSampler(torch_data.SubsetRandomSampler, DropIn):
    """The items of `indices`, shuffled. They may be any keys, and come out as they are.

    >>> sorted(SubsetRandomSampler([7, 3, 5]))
    [3, 5, 7]
    """

    def __init__(self, indices: Keys, generator: torch.Generator | None = None) -> None:
        refuse_mask(indices)
        super().__init__(cast(Sequence[Any], indices), generator)

    def __iter__(self) -> Iterator[int]:
        return iter(SubsetRandomSource(self).stream())


register(SequentialSource, torch_data.SequentialSampler)
register(RandomSource, torch_data.RandomSampler, RandomSampler)
register(SubsetRandomSource, torch_data.SubsetRandomSampler, SubsetRandomSampler)
