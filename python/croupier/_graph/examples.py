"""Stand-ins for a sample's arrays.

An operation from the table is run on them, so that torch and NumPy themselves say what type, dtype,
shape and strides it gives, or that it fails. They hold ones, never the dataset's values.
"""

import math
from typing import Any

import numpy as np
import torch

from croupier._graph.layouts import View
from croupier._graph.symbols import UnprovenError
from croupier._inputs.numbers import NUMPY_ARRAYS
from croupier._inspect.arrays import TORCH_DTYPES
from croupier._inspect.samples import leaves_of
from croupier.collate._columnar import Form
from croupier.collate._default import NUMBER_DTYPES

ARRAY_TYPES = (torch.Tensor, *NUMPY_ARRAYS)


def example_for(array: Any, view: View) -> Any:
    """What `view` of an array like this one would be."""
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    before, after = -sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)
    if isinstance(array, torch.Tensor):
        strides = [stride // array.itemsize for stride in view.strides]
        tensor = torch.empty_strided(view.shape, strides, dtype=array.dtype, device=array.device)
        return tensor.fill_(1)
    # Pages that are never touched cost nothing, however far apart the elements lie.
    memory = torch.empty(before + after + array.itemsize, dtype=torch.uint8).numpy()
    example = np.ndarray(view.shape, array.dtype, memory, before, view.strides)
    example[...] = 1
    return example.view(type(array)) if view.shape else example[()]


def example_like(value: Any) -> Any:
    """An example like a number, an array, or nested lists or tuples of them."""
    if is_nested(value):
        return type(value)(map(example_like, value))
    dtype_of(value)  # It raises for what no batch can hold.
    if type(value) not in ARRAY_TYPES:
        return type(value)(1)
    example = example_for(value, View.of(value))
    return np.asarray(example) if isinstance(example, np.generic) else example


def is_nested(example: Any) -> bool:
    return type(example) in (list, tuple)


def dtype_of(example: Any) -> torch.dtype:
    """The dtype of the tensor that holds a batch of such values."""
    if is_nested(example) and example:
        dtypes = set(map(dtype_of, example))
        if len(dtypes) == 1 or dtypes == {torch.int64, torch.float64}:
            return dtypes.pop() if len(dtypes) == 1 else torch.float64
    elif type(example) is torch.Tensor and not example.requires_grad:
        return example.dtype
    elif type(example) in NUMBER_DTYPES:
        return NUMBER_DTYPES[type(example)]
    elif type(example) in NUMPY_ARRAYS or isinstance(example, np.generic):
        if example.dtype in TORCH_DTYPES:
            return TORCH_DTYPES[example.dtype]
        raise UnprovenError(f"no tensor has the dtype {example.dtype}")
    raise UnprovenError(f"this {type(example).__name__} is not plain numbers of one type")


def shape_of(example: Any) -> tuple[int, ...]:
    if not is_nested(example):
        return tuple(getattr(example, "shape", ()))
    if len(shapes := set(map(shape_of, example))) != 1:
        raise UnprovenError("a list is empty, or has parts of unequal shape")
    return (len(example), *shapes.pop())


def size_of(example: Any) -> int:
    return math.prod(shape_of(example))


def form_of(example: Any) -> Form:
    if isinstance(example, torch.Tensor):
        return Form.TENSOR
    return Form.NUMPY if isinstance(example, np.ndarray | np.generic) else Form.PYTHON


def device_of(example: Any) -> torch.device:
    leaf = next(leaves_of(example, is_nested))
    return leaf.device if isinstance(leaf, torch.Tensor) else torch.device("cpu")


def shares_memory(one: Any, other: Any) -> bool:
    if not all(isinstance(each, ARRAY_TYPES) for each in (one, other)):
        return False
    return one is other or _address(one) == _address(other)


def _address(array: Any) -> int:
    return int(array.data_ptr() if isinstance(array, torch.Tensor) else array.ctypes.data)
