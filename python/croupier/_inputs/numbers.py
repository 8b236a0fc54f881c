"""Numbers and indices as people hold them."""

import math
import operator
from collections.abc import Iterator, Sequence, Sized
from typing import Any, Protocol, TypeAlias, TypeGuard, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from croupier import _core

IndexArray = NDArray[np.int64]
Keys = Sequence[Any] | torch.Tensor | NDArray[Any]

T_co = TypeVar("T_co", covariant=True)


class _Items(Protocol[T_co]):
    """A list, an array or a tensor. `__iter__` keeps torch's datasets, and their types, apart."""

    def __getitem__(self, index: Any, /) -> T_co: ...
    def __iter__(self) -> Iterator[Any]: ...


Indexable: TypeAlias = Dataset[T_co] | _Items[T_co]

NUMPY_ARRAYS = (np.ndarray, np.memmap)


def is_bool(value: object) -> bool:
    """Whether `value` is a bool, or a scalar, array or tensor of them."""
    if isinstance(value, torch.Tensor):
        return value.dtype == torch.bool
    return isinstance(value, bool) or getattr(getattr(value, "dtype", None), "kind", None) == "b"


def to_python_scalar(value: Any) -> Any:
    """Unwraps a NumPy or torch scalar, and returns anything else as it is."""
    if isinstance(value, np.generic | np.ndarray | torch.Tensor) and value.ndim == 0:
        return value.item()
    return value


def integer(name: str, value: Any) -> int:
    """`value` as an `int`. A bool is refused, since it is nearly always a misplaced flag."""
    number = to_python_scalar(value)
    if isinstance(number, bool) or not isinstance(number, int):
        raise TypeError(f"{name} is {value!r}; it must be an integer")
    return operator.index(number)


def positive(name: str, value: Any, *, below: float = math.inf) -> int:
    if (number := integer(name, value)) < 1:
        raise ValueError(f"{name} is {number}; it must be positive")
    if number >= below:
        raise ValueError(f"{name} is {number}; it must be below {below}")
    return number


def refuse_too_many(values: Any, name: str) -> None:
    """Raises if Rust's 32-bit indices cannot count them. A long `range` takes years to read."""
    if isinstance(values, Sized) and getattr(values, "ndim", 1) > 0 and len(values) >= 2**32:
        raise ValueError(f"{name} has {len(values)} items; the limit is {2**32 - 1}")


def is_index_vector(values: object) -> TypeGuard[torch.Tensor | NDArray[Any]]:
    """Whether `values` is a plain array or CPU tensor whose items all index by position."""
    if type(values) is torch.Tensor:
        # A uint8 tensor indexes as a mask.
        is_plain = values.is_cpu and values.layout == torch.strided and not values.is_neg()
        return is_plain and values.ndim == 1 and values.dtype in (torch.int64, torch.int32)
    if isinstance(values, np.ndarray) and type(values) in NUMPY_ARRAYS:
        return values.ndim == 1 and values.dtype.kind in "iu" and values.dtype.isnative
    return False


def index_type_of(indices: Any) -> Any:
    """The first index's type: `int`, a NumPy scalar type, or a tensor's dtype."""
    first = indices[0] if len(indices) else 0
    return first.dtype if isinstance(first, torch.Tensor) else type(first)


def as_index_array(indices: object) -> IndexArray | None:
    """`indices` as contiguous int64, if every item is surely an integer index that fits."""
    if type(indices) is list:
        return _core.index_array(indices)
    if type(indices) is tuple or type(indices) is range:
        return _core.index_array(list(indices))
    if not is_index_vector(indices):
        return None
    array = as_numpy(indices) if isinstance(indices, torch.Tensor) else indices
    if array.dtype == np.uint64 and array.max(initial=0) > np.iinfo(np.int64).max:
        return None
    return np.require(array, np.int64, ["C", "A", "E"])


def as_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    """A tensor's values. Unlike `Tensor.numpy`, this leaves the user's tensor resizable."""
    return np.from_dlpack(tensor.detach().cpu().resolve_neg())


def refuse_mask(indices: Any) -> None:
    """Raises if `indices` is a boolean mask, which torch would read as the indices 0 and 1."""
    kind = getattr(getattr(indices, "dtype", None), "kind", None)
    if isinstance(indices, list | tuple) or kind == "O":
        is_mask = len(indices) > 0 and all(map(is_bool, indices))
    else:
        is_mask = is_bool(indices)
    if is_mask:
        raise TypeError(
            "indices is a boolean mask; turn it into indices with numpy.flatnonzero(mask), "
            "or with mask.nonzero().flatten() for a tensor"
        )
