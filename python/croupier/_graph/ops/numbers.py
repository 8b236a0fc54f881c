"""Any symbol that holds numbers, as an `Array`."""

from typing import Any

import numpy as np
import torch

from croupier._graph.examples import ARRAY_TYPES, device_of, dtype_of, example_like
from croupier._graph.ops import dataframes, items
from croupier._graph.symbols import Array, Cells, Item, Memory, Shared, UnprovenError
from croupier._graph.trace import Trace


def as_array(trace: Trace, value: Any) -> Array:
    if type(value) is Array:
        return value
    if type(value) is Item:
        return items.as_array(trace, value)
    if type(value) is Cells:
        return dataframes.as_array(trace, value)
    if type(value) is Shared and type(value.value) in ARRAY_TYPES:
        trace.shape(value)
        example = example_like(value.value)
    else:
        example = example_like(value := trace.constant(value))
    options = dtype_of(example), device_of(example), trace.batch_size()
    register = trace.step(_broadcast, value, *options)
    return Array.of(example, register, memory=Memory(is_fresh=False))


def _broadcast(value: Any, dtype: torch.dtype, device: torch.device, count: int) -> torch.Tensor:
    given = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
    return torch.empty(count, *given.shape, dtype=dtype, device=device).copy_(given)


def refuse_unless_same_device(*examples: Any) -> None:
    if len(set(map(device_of, examples))) > 1:
        raise UnprovenError("it moves numbers between devices")
