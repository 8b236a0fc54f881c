from typing import TYPE_CHECKING, Any, TypeVar, overload

import torch.utils.data as torch_data

from croupier._inputs.numbers import Indexable, IndexArray, Keys, refuse_mask
from croupier._torch.drop_in import DropIn
from croupier.dataset._concat import ConcatDataset

T_co = TypeVar("T_co", covariant=True)

# A split holds its indices under this name, until someone reads or replaces `indices`. They are
# a type code and bytes, which even `torch.load(weights_only=True)` accepts.
COMPACT = "_croupier_compact_indices"


def compact_indices(subset: object) -> memoryview | None:
    """A split's indices, unless they have become a list."""
    stored = vars(subset)
    if "indices" in stored or COMPACT not in stored:
        return None
    code, data = stored[COMPACT]
    indices: memoryview = memoryview(data).cast(code)
    return indices


def keys_of(subset: torch_data.Subset[Any]) -> Any:
    """Reads like `subset.indices`, without making that list."""
    compact = compact_indices(subset)
    return subset.indices if compact is None else compact


class _ListOnFirstRead:
    """Stands in for `indices` while the instance has none. The class itself has no such value."""

    def __get__(self, subset: Any, owner: type) -> list[int]:
        compact = None if subset is None else compact_indices(subset)
        if compact is None:
            raise AttributeError(f"{owner.__name__} has no attribute 'indices'")
        subset.indices = indices = compact.tolist()
        return indices


class Subset(torch_data.Subset[T_co], DropIn):
    """The samples of `dataset` at `indices`, which is kept as it was given.

    >>> Subset('abcd', [3, 1])[0]
    'd'
    """

    if TYPE_CHECKING:

        def __init__(self, dataset: Indexable[T_co], indices: Keys) -> None: ...

    else:
        indices = _ListOnFirstRead()

        def __setattr__(self, name: str, value: Any) -> None:
            if name == "indices":
                refuse_mask(value)
            super().__setattr__(name, value)
            if name == "indices":
                vars(self).pop(COMPACT, None)

    @overload
    def __getitem__(self, idx: int) -> T_co: ...
    @overload
    def __getitem__(self, idx: Any) -> Any: ...
    def __getitem__(self, idx: Any) -> Any:
        if type(idx) is int and "indices" not in (stored := self.__dict__) and COMPACT in stored:
            code, data = stored[COMPACT]
            return self.dataset[memoryview(data).cast(code)[idx]]
        keys = keys_of(self)
        if isinstance(idx, list):
            return self.dataset[[keys[position] for position in idx]]
        key = keys[idx]
        return self.dataset[key.tolist() if type(key) is memoryview else key]

    def __getitems__(self, indices: list[int]) -> list[T_co]:
        cls = type(self)
        # Use a subclass's `__getitem__`, unless its own `__getitems__` is calling this method.
        if cls.__getitem__ is not _GETITEM and cls.__getitems__ is Subset.__getitems__:
            return [self[index] for index in indices]
        keys, dataset = keys_of(self), self.dataset
        if callable(getitems := getattr(dataset, "__getitems__", None)):
            samples: list[T_co] = getitems([keys[index] for index in indices])
            return samples
        return [dataset[keys[index]] for index in indices]

    def __len__(self) -> int:
        return len(keys_of(self))

    def __add__(self, other: torch_data.Dataset[T_co]) -> ConcatDataset[T_co]:
        return ConcatDataset([self, other])


_GETITEM = Subset.__getitem__


def compact_subset(dataset: Indexable[T_co], indices: IndexArray) -> Subset[T_co]:
    subset: Subset[T_co] = Subset.__new__(Subset)
    code = "I" if indices.max(initial=0) < 2**32 else "q"
    vars(subset).update({"dataset": dataset, COMPACT: (code, indices.astype(code).tobytes())})
    return subset
