"""Where the tensors of a batch are made, so that they need no second copy."""

import math
from collections.abc import Callable, Sequence

import torch

from croupier._core import populate
from croupier._torch.tensors import shared_empty

# Makes a fresh, contiguous CPU tensor.
Allocator = Callable[[Sequence[int], torch.dtype], torch.Tensor]

# Up to this size, a tensor leaves a worker faster inside the message than through shared memory.
INLINE_BYTES = 512 * 1024

# From this size on, a tensor has whole huge pages.
HUGE_BYTES = 4 * 2**20

_CPU = torch.device("cpu")


def on_heap(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    tensor = torch.empty(*shape, dtype=dtype, device=_CPU)
    if tensor.nbytes >= HUGE_BYTES:
        populate(tensor)
    return tensor


def pinned(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Never reuse one: torch guards a pinned block against reuse only once it is freed."""
    return torch.empty(*shape, dtype=dtype, device=_CPU, pin_memory=True)


def for_leaving_a_worker(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    if math.prod(shape) * dtype.itemsize <= INLINE_BYTES:
        return on_heap(shape, dtype)
    tensor = shared_empty(shape, dtype)
    populate(tensor)
    return tensor


def can_pin() -> bool:
    """Whether torch's loader would honour `pin_memory=True`."""
    accelerator = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
    return isinstance(accelerator, torch.device) and accelerator.type != "mps"
