import operator
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import torch.utils.data as theirs

from croupier._drop_in import DropIn
from croupier._inputs import IndexArray, refuse_mask
from croupier.dataset._concat import ConcatDataset

T_co = TypeVar("T_co", covariant=True)


class CompactIndices:
    """Indices that read like a list of `int`, at a fifth of its size."""

    def __init__(self, array: IndexArray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return self.array[position].tolist()
        return self.array.item(operator.index(position))


class Subset(theirs.Subset[T_co], DropIn):
    """The samples of `dataset` at `indices`, which is kept as it was given."""

    # A split holds its indices here, until someone reads or replaces `indices`.
    _compact: CompactIndices | None = None

    def __init__(self, dataset: theirs.Dataset[T_co], indices: Sequence[int]) -> None:
        super().__init__(dataset, indices)

    @classmethod
    def _from_array(cls, dataset: theirs.Dataset[T_co], indices: IndexArray) -> Self:
        subset = cls.__new__(cls)
        subset.dataset, subset._compact = dataset, CompactIndices(indices)
        return subset

    if not TYPE_CHECKING:

        @cached_property
        def indices(self) -> list[int]:
            if self._compact is None:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute 'indices'")
            self.indices = self._compact[:]
            return self.indices

        def __setattr__(self, name: str, value: Any) -> None:
            if name == "indices":
                refuse_mask(value)
            super().__setattr__(name, value)
            if name == "indices":
                vars(self).pop("_compact", None)

    def _keys(self) -> Any:
        return self.indices if self._compact is None else self._compact

    def __getitem__(self, idx: Any) -> Any:
        keys = self._keys()
        return self.dataset[[keys[i] for i in idx] if isinstance(idx, list) else keys[idx]]

    def __getitems__(self, indices: list[int]) -> list[T_co]:
        cls = type(self)
        # A subclass that has its own `__getitems__` too calls this one for the plain samples.
        if cls.__getitem__ is not _GETITEM and cls.__getitems__ is Subset.__getitems__:
            return [self[index] for index in indices]
        keys, dataset = self._keys(), self.dataset
        if callable(getitems := getattr(dataset, "__getitems__", None)):
            samples: list[T_co] = getitems([keys[index] for index in indices])
            return samples
        return [dataset[keys[index]] for index in indices]

    def __len__(self) -> int:
        return len(self._keys())

    def __add__(self, other: theirs.Dataset[T_co]) -> ConcatDataset[T_co]:
        return ConcatDataset([self, other])


_GETITEM = Subset.__getitem__
