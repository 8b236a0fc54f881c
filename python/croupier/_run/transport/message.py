"""A worker's result as one message. Small tensors go inside it, and large ones in a segment."""

import ctypes
import io
import os
import pickle
import struct
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from croupier._inspect.arrays import is_raw_cpu_tensor
from croupier._run.transport.segments import MAPPINGS, Mappings, Segment, borrowed, own_segments
from croupier._torch.memory import INLINE_BYTES
from croupier._torch.workers import shared_memory_handle

_SECONDS = struct.Struct("d")
# A view of less than this part of its storage is sent by itself.
_WIDEST_STORAGE = 4

Axes = tuple[int, ...]


class _Pickler(ForkingPickler):
    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        # By address. Pickle sends each of these once, however many views refer to it.
        self._whole_storages: dict[int, torch.Tensor] = {}
        # By the address of a storage: its copy in a segment, and itself, to keep that address.
        self._copies: dict[int, tuple[torch.Tensor, Any]] = {}
        self.sent: dict[Segment, _Lent] = {}

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _Lent:
            return _received, (borrowed, value.arguments)
        if not is_raw_cpu_tensor(value):
            return NotImplemented
        if value.nbytes > INLINE_BYTES:
            is_own = not value.is_shared() and os.name == "posix"
            if reduced := (is_own and self._in_segment(value)) or _as_torch_would(value):
                return reduced
        # Each column of a table spans nearly all of it.
        if _span(value) > 2 * value.nbytes:
            if (storage := value.untyped_storage()).nbytes() > INLINE_BYTES:
                value = value.contiguous()
            else:
                whole = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
                whole = self._whole_storages.setdefault(storage.data_ptr(), whole)
                return _view, (whole, *_layout(value))
        data = ctypes.string_at(value.data_ptr(), _span(value))
        return _tensor, (data, value.dtype, tuple(value.shape), value.stride())

    def _in_segment(self, value: torch.Tensor) -> Any:
        segments = own_segments()
        if (segment := segments.holding(value)) is None:
            if value.untyped_storage().nbytes() > _WIDEST_STORAGE * value.nbytes:
                value = value.clone()
            # Views of one tensor still share it when they arrive.
            if (address := (storage := value.untyped_storage()).data_ptr()) not in self._copies:
                if (memory := segments.empty(storage.nbytes())) is None:
                    return None
                ctypes.memmove(memory.data_ptr(), address, len(memory))
                self._copies[address] = memory, storage
            value = _view(self._copies[address][0], *_layout(value))
            segment = segments.holding(value)
        assert segment is not None
        if segment not in self.sent:
            size, live = value.untyped_storage().nbytes(), [each.number for each in segments.live]
            self.sent[segment] = _Lent((segment.number, size, segment.handle(), live), value)
        return _view, (self.sent[segment], *_layout(value))


@dataclass
class _Lent:
    """A segment in a message. It arrives as `borrowed(*arguments)`."""

    arguments: tuple[Any, ...]
    # It keeps the segment from being taken again for the same message.
    tensor: torch.Tensor


def _as_torch_would(tensor: torch.Tensor) -> Any:
    segments = own_segments()
    try:
        if tensor.is_shared() or segments.refusal is None:
            return _received, shared_memory_handle(tensor)
    except RuntimeError as error:
        segments.refusal = str(error)
    return None


def _layout(tensor: torch.Tensor) -> tuple[torch.dtype, int, Axes, Axes]:
    """How a tensor views its storage, as `_view` takes it."""
    return tensor.dtype, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()


def _span(tensor: torch.Tensor) -> int:
    """The bytes from the first element to the end of the last."""
    if tensor.is_contiguous():
        return tensor.nbytes
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return (1 + sum((size - 1) * stride for size, stride in axes)) * tensor.itemsize


def _tensor(data: bytes, dtype: torch.dtype, shape: Axes, strides: Axes) -> torch.Tensor:
    tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    ctypes.memmove(tensor.data_ptr(), data, len(data))
    return tensor


def _view(
    whole: torch.Tensor, dtype: torch.dtype, offset: int, shape: Axes, strides: Axes
) -> torch.Tensor:
    storage: Any = whole.untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, offset, shape, strides)


def _received(rebuild: Callable[..., torch.Tensor], arguments: tuple[Any, ...]) -> torch.Tensor:
    """A shared tensor, or a copy once the batches that are kept have used too many descriptors."""
    tensor = rebuild(*arguments)
    return tensor.clone() if _are_descriptors_scarce() else tensor


def _are_descriptors_scarce() -> bool:
    if sys.platform == "win32":
        return False
    lowest_free = os.open(os.devnull, os.O_RDONLY)
    os.close(lowest_free)
    return lowest_free > os.sysconf("SC_OPEN_MAX") // 2


def encode(result: object) -> memoryview:
    """The pickle of `result`, followed by the seconds that pickling took."""
    buffer, start = io.BytesIO(), time.perf_counter()
    (pickler := _Pickler(buffer)).dump(result)
    own_segments().note_message(list(pickler.sent))
    buffer.write(_SECONDS.pack(time.perf_counter() - start))
    return buffer.getbuffer()


def decode(message: bytes, mappings: Mappings) -> tuple[Any, float]:
    """The result and those seconds. `mappings` are the segments of the worker that sent it."""
    token = MAPPINGS.set(mappings)
    try:
        return pickle.loads(message), _SECONDS.unpack_from(message, -_SECONDS.size)[0]
    finally:
        MAPPINGS.reset(token)
