"""Delivering batches on a device."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, Self

import torch

from croupier._arrays import is_dense
from croupier._containers import mapping_like, sequence_like


def checked_device(device: Any) -> torch.device:
    try:
        checked = torch.device(device)
        torch.empty(0, device=checked)
    except Exception as error:  # Each backend has its own type of error.
        reason = str(error).partition("\n")[0]
        raise RuntimeError(f"device={device!r} is not available: {reason}") from error
    return checked


def deliver_on(device: torch.device, batches: Iterator[Any]) -> Iterator[Any]:
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        return LookAhead(batches, partial(start_cuda_copy, torch.device("cuda", index)))
    return Mapped(batches, partial(move, transfer=lambda value: value.to(device)))


def move(value: Any, transfer: Callable[[Any], Any]) -> Any:
    """`value`, with `transfer` applied to each tensor and to each object that has a `to` method."""
    if isinstance(value, torch.Tensor):
        return transfer(value)
    if isinstance(value, str | bytes | bytearray | range | int | float | type | None):
        return value
    if isinstance(value, Mapping):
        return mapping_like(value, {key: move(part, transfer) for key, part in value.items()})
    # This comes before sequences: a `PackedSequence` must keep its batch sizes on the CPU.
    if callable(getattr(value, "to", None)):
        return transfer(value)
    if isinstance(value, Sequence):
        return sequence_like(value, [move(part, transfer) for part in value])
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        # Following any other attribute could lead anywhere, and back again.
        attributes = getattr(value, "__dict__", {}).items()
        names = [name for name, part in attributes if _holds_tensors(part)]
    twin = copy.copy(value) if names else value
    for name in names:
        object.__setattr__(twin, name, move(getattr(value, name), transfer))
    return twin


def _holds_tensors(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_tensors, value.values() if isinstance(value, dict) else value))
    return isinstance(value, torch.Tensor)


class Mapped:
    """Batches with a function applied. Like torch's iterators, it goes on after an error."""

    def __init__(self, batches: Any, function: Callable[[Any], Any]) -> None:
        self._batches = batches
        self._function = function

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._batches)

    def __next__(self) -> Any:
        return self._function(next(self._batches))


class LookAhead(Mapped):
    """Starts on the next batch before it hands over this one. An error waits for its own turn.

    Its function starts moving a batch, and returns the function that hands that batch over.
    """

    _ahead: Callable[[], Any] | Exception | None = None

    def __next__(self) -> Any:
        current, self._ahead = self._ahead or self._start(), None
        if isinstance(current, Exception):
            try:
                raise current
            finally:
                del current  # A cycle through this frame would keep the workers alive.
        batch = current()
        self._ahead = self._start()
        return batch

    def _start(self) -> Callable[[], Any] | Exception:
        try:
            finish: Callable[[], Any] = super().__next__()
        except StopIteration:
            return StopIteration()
        except Exception as error:
            return error
        return finish


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for good, since torch's allocator keeps a pool of memory for each stream."""
    return torch.cuda.Stream(device)


def start_cuda_copy(device: torch.device, batch: Any) -> Callable[[], Any]:
    maker, side = torch.cuda.current_stream(device), _side_stream(device)
    moved_tensors = []

    def transfer(value: Any) -> Any:
        is_simple = type(value) is torch.Tensor and is_dense(value) and not value.requires_grad
        if is_simple and value.is_cpu:
            moved = _pinned(value).to(device, non_blocking=True)
        else:
            # Whatever made this may still be running on the caller's stream.
            with torch.cuda.stream(maker):
                moved = value.to(device)
        if is_simple:
            moved_tensors.append(moved)
        return moved

    with torch.cuda.stream(side):
        moved_batch = move(batch, transfer)
    copied = side.record_event()

    def finish() -> Any:
        consumer = torch.cuda.current_stream(device)
        consumer.wait_event(copied)
        if consumer != maker:
            consumer.wait_stream(maker)
        # Else the allocator could reuse a dropped batch while the consumer still reads it.
        for tensor in moved_tensors:
            tensor.record_stream(consumer)
        return moved_batch

    return finish


def _pinned(tensor: torch.Tensor) -> torch.Tensor:
    # `Tensor.pin_memory` fails on an expanded tensor.
    return tensor if tensor.is_pinned() else torch.empty_like(tensor, pin_memory=True).copy_(tensor)
