"""Weights and priorities as people hold them."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from croupier._inputs.columns import column_to_numpy
from croupier._inputs.numbers import as_numpy, refuse_too_many


def as_double_vector(values: Any, name: str) -> torch.Tensor:
    """A float64 vector. Like torch, it shares memory if it can, so that edits take effect."""
    if (tensor := as_doubles(values, name)).ndim != 1:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}; it must be one-dimensional")
    return tensor


def readable_weights(weights: Any) -> torch.Tensor:
    """A plain, contiguous and aligned CPU tensor. It is a copy only if it has to be."""
    tensor = as_double_vector(weights, "weights").detach().cpu().as_subclass(torch.Tensor)
    tensor = tensor.resolve_neg().contiguous()
    return tensor.clone() if tensor.data_ptr() % tensor.itemsize else tensor


def weight_values(weights: Any) -> NDArray[np.float64]:
    return as_numpy(readable_weights(weights))


def as_doubles(values: Any, name: str) -> torch.Tensor:
    refuse_too_many(values, name)
    try:
        return _converted(column_to_numpy(values, name) if isinstance(values, range) else values)
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} must be a sequence of real numbers: {error}") from None


def _converted(values: Any) -> torch.Tensor:
    if isinstance(values, torch.Tensor):
        if values.is_complex():
            raise TypeError(f"its dtype is {values.dtype}")
        dense = values.to_dense()
        # Not every device has float64.
        return dense if dense.dtype == torch.double else dense.cpu().double()
    if not hasattr(values, "__array__"):
        return torch.as_tensor(values, dtype=torch.double, device="cpu")
    array = np.asanyarray(values)
    if array.dtype.kind not in "biufO":
        raise TypeError(f"its dtype is {array.dtype}")
    # A masked number is a missing one, and is reported like a NaN.
    array = np.ma.filled(array.astype(np.float64, copy=False), np.nan)
    is_shareable = array.flags.behaved and min(array.strides, default=0) >= 0
    return torch.from_numpy(array if is_shareable else array.copy())
