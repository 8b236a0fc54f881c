"""Facts about arrays that the gather and the collate both rely on."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from croupier._torch.tensors import is_ordinary_tensor

TORCH_DTYPES: dict[np.dtype[Any], torch.dtype] = {
    np.dtype(name): getattr(torch, name)
    for name in (
        *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized


def is_raw_cpu_tensor(value: object) -> bool:
    """Whether `value` is a CPU tensor that its dtype, shape, strides and bytes describe in full."""
    return (
        type(value) is torch.Tensor
        and value.is_cpu
        and not value.requires_grad
        and is_dense(value)
        and is_ordinary_tensor(value)
    )


def stacks_channels_last(array: torch.Tensor | NDArray[Any], skip: int = 0) -> bool:
    """Whether `torch.stack` keeps the memory format of a sample: `array` past `skip` axes.

    It does for a batch of channels-last images or volumes: each of the channels, the spatial axes
    from last to first, and the first axis steps over all of the one before.
    """
    if array.ndim - skip not in (4, 5) or 0 in (shape := array.shape[skip:]):
        return False
    strides = (array.stride() if isinstance(array, torch.Tensor) else array.strides)[skip:]
    extent = strides[1] * shape[1]
    for axis in reversed(range(2, len(shape))):
        if strides[axis] < extent:
            return False
        extent = strides[axis] * shape[axis]
    return 0 < strides[1] < extent <= strides[0]
