from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
import torch
import torch.utils.data as torch_data
from numpy.typing import ArrayLike

from croupier._core import locate, locate_one
from croupier._inputs.numbers import Indexable, IndexArray, as_index_array, as_numpy, refuse_mask
from croupier._torch.drop_in import DropIn

T_co = TypeVar("T_co", covariant=True)


class ConcatDataset(torch_data.ConcatDataset[T_co], DropIn):
    """Datasets laid end to end.

    >>> ConcatDataset(['ab', 'cde'])[3]
    'd'
    """

    if TYPE_CHECKING:

        def __init__(self, datasets: Iterable[Indexable[T_co]]) -> None: ...

    @overload
    def __getitem__(self, idx: int) -> T_co: ...
    @overload
    def __getitem__(self, idx: Any) -> Any: ...
    def __getitem__(self, idx: Any) -> Any:
        place = locate_one(self.cumulative_sizes, idx)
        # torch's code raises for an index out of range, hands other kinds of number on as they
        # are, and counts a negative index from a subclass's own `len`.
        if place is None:
            return super().__getitem__(idx)
        child, position = place
        return self.datasets[child][position]

    def __add__(self, other: torch_data.Dataset[T_co]) -> "ConcatDataset[T_co]":
        return ConcatDataset([self, other])

    def locate(
        self: torch_data.ConcatDataset[Any], indices: Sequence[int] | torch.Tensor | ArrayLike
    ) -> tuple[IndexArray, IndexArray]:
        """Two int64 arrays, of the shape of `indices`: each one's child, and its position there.

        A negative index counts from the end. One that is out of range raises `IndexError`.
        """
        refuse_mask(indices)
        if isinstance(indices, torch.Tensor):
            # A signal handler could free the tensor's own memory while Rust reads it.
            indices = as_numpy(indices).copy()
        array = np.asarray(indices)
        native = array.astype(array.dtype.newbyteorder("=") if array.size else np.int64, copy=False)
        flat = as_index_array(native.reshape(-1))
        if flat is None:
            raise TypeError(f"indices has dtype {array.dtype}; it must hold integers below 2**63")
        children, positions = locate(list(self.cumulative_sizes), flat)
        return children.reshape(array.shape), positions.reshape(array.shape)
