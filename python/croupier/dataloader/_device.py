"""Delivering batches on a device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import torch

from croupier._arrays import is_dense, is_plain_bytes
from croupier.dataloader._moving import move


def checked_device(device: Any) -> torch.device:
    try:
        checked = torch.device(device)
        torch.empty(0, device=checked)
    except Exception as error:  # Each backend has its own type of error.
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise RuntimeError(f"device={device!r} is not available: {reason}") from error
    return checked


def deliver_on(device: torch.device, batches: Iterator[Any]) -> Iterator[Any]:
    if device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        return LookAhead(batches, partial(start_cuda_copy, torch.device("cuda", index)))
    return Mapped(batches, partial(move, transfer=lambda value: value.to(device)))


class Mapped:
    """Batches with a function applied. Like torch's iterators, it goes on after an error."""

    def __init__(self, batches: Any, function: Callable[[Any], Any]) -> None:
        self._batches = batches
        self._function = function

    def __iter__(self) -> Self:
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_batches"), name)

    def __len__(self) -> int:
        return len(self._batches)

    def __next__(self) -> Any:
        return self._apply(next(self._batches))

    def _apply(self, batch: Any) -> Any:
        try:
            return self._function(batch)
        except StopIteration as error:
            raise RuntimeError("StopIteration was raised while a batch was transformed") from error


class LookAhead(Mapped):
    """Starts on the next batch before it hands over this one. An error waits for its own turn.

    Its function starts moving a batch, and returns the function that hands that batch over.
    """

    def __init__(self, batches: Any, function: Callable[[Any], Callable[[], Any]]) -> None:
        super().__init__(batches, function)
        self._outcomes = _outcomes(batches, function)
        self._ahead: Callable[[], Any] | Exception | None = None

    def __next__(self) -> Any:
        current, self._ahead = self._ahead or next(self._outcomes), None
        if isinstance(current, Exception):
            try:
                raise current
            finally:
                del current  # A cycle through this frame would keep the workers alive.
        batch = current()
        self._ahead = next(self._outcomes, None)
        return batch


def _outcomes(batches: Iterator[Any], start: Callable[[Any], Any]) -> Iterator[Any]:
    """A generator's frame forgets its caller, so a waiting error does not hold the iterator."""
    while True:
        try:
            yield start(next(batches))
        except StopIteration:
            return
        except Exception as error:
            yield error


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for good, since torch's allocator keeps a pool of memory for each stream."""
    return torch.cuda.Stream(device)


def start_cuda_copy(device: torch.device, batch: Any) -> Callable[[], Any]:
    maker, side = torch.cuda.current_stream(device), _side_stream(device)
    moved_tensors = []

    def transfer(value: Any) -> Any:
        if is_plain_bytes(value):
            moved = _pinned(value).to(device, non_blocking=True)
        else:
            # Whatever made this may still be running on the caller's stream.
            with torch.cuda.stream(maker):
                moved = value.to(device)
        if isinstance(moved, torch.Tensor) and is_dense(moved):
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


@dataclass
class Pinnable:
    """A worker's result, for torch's thread to pin. torch itself raises at what it cannot pin."""

    result: Any

    def pin_memory(self) -> Any:
        return move(self.result, lambda value: _pinned(value) if is_plain_bytes(value) else value)
