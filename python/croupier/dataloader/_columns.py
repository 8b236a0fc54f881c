"""What torch's collate makes of the rows of one array."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from croupier._torch_internals import is_ordinary_tensor
from croupier.dataloader._obstacle import Obstacle

_TORCH_DTYPES = {
    np.dtype(name): getattr(torch, name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}


# Any other dtype crosses as unsigned integers of its size.
_DLPACK_UNSIGNED = 1
_DLPACK_CODES = {
    **dict.fromkeys((torch.int8, torch.int16, torch.int32, torch.int64), 0),
    **dict.fromkeys((torch.uint8, torch.uint16, torch.uint32, torch.uint64), _DLPACK_UNSIGNED),
    **dict.fromkeys((torch.float16, torch.float32, torch.float64), 2),
    torch.bfloat16: 4,
    **dict.fromkeys((torch.complex64, torch.complex128), 5),
    torch.bool: 6,
}


@dataclass(frozen=True)
class Column:
    """One tensor of a batch."""

    dtype: torch.dtype
    row_shape: tuple[int, ...]
    is_numpy: bool
    # torch keeps this memory format of its samples, and makes any other contiguous.
    is_channels_last: bool

    def __str__(self) -> str:
        layout = "channels-last " if self.is_channels_last else ""
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{layout}{dtype}{list(self.row_shape)} {'array' if self.is_numpy else 'tensor'}"

    @property
    def gathered_as(self) -> tuple[tuple[int, ...], int, int]:
        """The shape of a row in the order that the gather writes, and its DLPack code and bits."""
        shape = self.row_shape
        if self.is_channels_last:
            shape = (shape[0], *shape[2:], shape[1])
        return shape, _DLPACK_CODES.get(self.dtype, _DLPACK_UNSIGNED), self.dtype.itemsize * 8

    @property
    def is_gathered_as_it_is(self) -> bool:
        return self.dtype in _DLPACK_CODES and not self.is_channels_last

    def present(self, gathered: torch.Tensor) -> torch.Tensor:
        """The gathered tensor, with the dtype, shape and strides of torch's."""
        if gathered.dtype != self.dtype:
            gathered = gathered.view(self.dtype)
        if self.is_channels_last:
            gathered = gathered.flatten(0, 1).movedim(-1, 1).view(len(gathered), *self.row_shape)
        return gathered


def tensor_column(tensor: torch.Tensor, path: str) -> Column:
    if not tensor.is_cpu:
        raise Obstacle(f"{path} is on the device {tensor.device}", "keep it on the CPU")
    if tensor.requires_grad:
        raise Obstacle(f"{path} requires grad", "pass tensor.detach(), unless you train it")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise Obstacle(f"{path} is sparse, nested or quantized", "convert it to a dense tensor")
    if not is_ordinary_tensor(tensor):
        raise Obstacle(f"{path} is named, wrapped or a lazy view", "pass a plain copy of it")
    _require_rows(tensor, path)
    return Column(tensor.dtype, tuple(tensor.shape[1:]), False, _stacks_channels_last(tensor))


def numpy_column(array: NDArray[Any], path: str) -> Column:
    if array.dtype not in _TORCH_DTYPES:
        raise Obstacle(
            f"{path} has dtype {array.dtype}, which no tensor has",
            "convert it with astype() to a numeric dtype in native byte order",
        )
    _require_rows(array, path)
    return Column(_TORCH_DTYPES[array.dtype], array.shape[1:], True, _stacks_channels_last(array))


def _require_rows(array: torch.Tensor | NDArray[Any], path: str) -> None:
    if array.ndim == 0:
        raise Obstacle(f"{path} has no dimensions", "give it one row for each sample")


def _stacks_channels_last(array: torch.Tensor | NDArray[Any]) -> bool:
    """Whether torch takes a row for a batch of channels-last images or volumes.

    It does if each of channels, the spatial axes from last to first, and the first axis steps over
    all of the one before.
    """
    shape = array.shape[1:]
    if len(shape) not in (4, 5) or 0 in shape:
        return False
    strides = array.stride()[1:] if isinstance(array, torch.Tensor) else array.strides[1:]
    extent = strides[1] * shape[1]
    for axis in reversed(range(2, len(shape))):
        if strides[axis] < extent:
            return False
        extent = strides[axis] * shape[axis]
    return 0 < strides[1] < extent <= strides[0]
