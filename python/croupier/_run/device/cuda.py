"""Copying batches to a GPU while the model works."""

import contextlib
import inspect
from collections import deque
from collections.abc import Callable, Mapping
from functools import cache
from operator import methodcaller
from typing import Any

import torch

from croupier._inspect.arrays import is_dense, is_raw_cpu_tensor
from croupier._inspect.samples import mapping_like
from croupier._run.device.moving import move
from croupier._run.timing import Timing

# The host may run this many batches ahead of the GPU. Each of them holds its memory on the GPU.
_MOST_AHEAD = 2


@cache
def copy_stream(device: torch.device) -> torch.cuda.Stream:
    """One copy stream per device, cached for the process: the allocator pools memory per stream."""
    return torch.cuda.Stream(device)


class CudaCopier:
    """Copies one pass's batches. Unless they `are_fresh`, the next may overwrite a pinned one."""

    def __init__(self, device: torch.device, timing: Timing, *, are_fresh: bool = True) -> None:
        self._device, self._timing = device, timing
        self._pin = pinned if are_fresh else _pinned_copy
        # For each batch handed over, an event that follows all the work on those before it.
        self._handed_over: deque[Any] = deque()

    def start(self, batch: Any) -> Callable[[], Any]:
        """Starts the copy, and returns the function that hands the batch over."""
        if len(self._handed_over) >= _MOST_AHEAD:
            self._timing.timed(
                "gpu_behind", methodcaller("synchronize"), self._handed_over.popleft()
            )
        device = self._device
        maker, side = torch.cuda.current_stream(device), copy_stream(device)
        moved_tensors = []

        def transfer(value: Any) -> Any:
            if is_raw_cpu_tensor(value):
                moved = self._pin(value).to(device, non_blocking=True)
            else:
                # Whatever made this may still be running on the caller's stream.
                with torch.cuda.stream(maker):
                    options = _options_for(type(value).to)
                    moved = (value := pinned(value)).to(device, **options)
                moved = value if moved is None else moved
            if isinstance(moved, torch.Tensor) and is_dense(moved):
                moved_tensors.append(moved)
            return moved

        # Without the first of these, leaving the stream would make a context on the current GPU.
        with torch.cuda.device(device), torch.cuda.stream(side):
            moved_batch = move(batch, transfer)
            copied = side.record_event()

        def finish() -> Any:
            consumer = torch.cuda.current_stream(device)
            self._handed_over.append(consumer.record_event())
            consumer.wait_event(copied)
            if consumer != maker:
                consumer.wait_stream(maker)
            # Else the allocator could reuse a dropped batch while the consumer still reads it.
            for tensor in moved_tensors:
                tensor.record_stream(consumer)
            return moved_batch

        return finish


@cache
def _options_for(to: Callable[..., Any]) -> dict[str, bool]:
    """`non_blocking`, if this `to` method takes it."""
    try:
        parameters = inspect.signature(to).parameters.values()
    except (TypeError, ValueError):
        is_taken = to is torch.Tensor.to
    else:
        is_taken = any(
            each.name == "non_blocking" or each.kind is each.VAR_KEYWORD for each in parameters
        )
    return {"non_blocking": True} if is_taken else {}


def _pinned_copy(tensor: torch.Tensor) -> torch.Tensor:
    # `Tensor.pin_memory` fails on an expanded tensor.
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor)


def pinned(value: Any) -> Any:
    """A tensor, or an object with a `to` method, in pinned memory if it can be."""
    if is_raw_cpu_tensor(value):
        return value if value.is_pinned() else _pinned_copy(value)
    if isinstance(value, torch.Tensor) and not (value.is_cpu and is_dense(value)):
        return value
    if hasattr(type(value), "pin_memory"):
        # It fails if some of the object is on a GPU already.
        with contextlib.suppress(RuntimeError):
            twin = value.pin_memory()
            return twin if type(twin) is type(value) else value
    elif isinstance(value, Mapping):
        return mapping_like(value, {key: pin_for_copy(part) for key, part in value.items()})
    return value


def pin_for_copy(batch: Any) -> Any:
    """Pins a batch. Unlike torch, it passes over what is on a GPU or cannot be pinned."""
    return move(batch, pinned)
