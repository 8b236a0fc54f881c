"""What torch's collate makes of the rows of one array."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch

from croupier._graph.errors import NotGatherableError
from croupier._graph.lower.device_rows import DeviceRows
from croupier._inspect.arrays import TORCH_DTYPES, is_dense, stacks_channels_last
from croupier._torch.memory import Allocator
from croupier._torch.tensors import is_ordinary_tensor

# DLPack carries any other dtype as unsigned integers of the same size.
_DLPACK_UNSIGNED = 1
_DLPACK_CODES = {
    **dict.fromkeys((torch.int8, torch.int16, torch.int32, torch.int64), 0),
    **dict.fromkeys((torch.uint8, torch.uint16, torch.uint32, torch.uint64), _DLPACK_UNSIGNED),
    **dict.fromkeys((torch.float16, torch.float32, torch.float64), 2),
    torch.bfloat16: 4,
    **dict.fromkeys((torch.complex64, torch.complex128), 5),
    torch.bool: 6,
}


class Column(NamedTuple):
    """One tensor of a batch."""

    dtype: torch.dtype
    row_shape: tuple[int, ...]
    is_numpy: bool
    # torch keeps this memory format of its samples, and makes any other contiguous.
    is_channels_last: bool
    # Set unless the rows are in the CPU's memory. Rust then only says which rows to take.
    device: torch.device | None = None
    # Whether the gather gives each sample's array and row, for a step to use.
    is_picks: bool = False

    def __str__(self) -> str:
        layout = "channels-last " if self.is_channels_last else ""
        dtype = str(self.dtype).removeprefix("torch.")
        kind = "array" if self.is_numpy else "tensor"
        place = "" if self.device is None else f" on {self.device}"
        return f"{layout}{dtype}{list(self.row_shape)} {kind}{place}"

    @property
    def _gathered_shape(self) -> tuple[int, ...]:
        shape = self.row_shape
        return (shape[0], *shape[2:], shape[1]) if self.is_channels_last else shape

    @property
    @lru_cache  # noqa: B019  (a column holds no data)
    def gathered_as(self) -> tuple[tuple[int, ...], int, int] | None:
        """The shape of a row in the order that the gather writes, and its DLPack code and bits."""
        if self.device or self.is_picks:
            return None
        code = _DLPACK_CODES.get(self.dtype, _DLPACK_UNSIGNED)
        return self._gathered_shape, code, self.dtype.itemsize * 8

    @property
    @lru_cache  # noqa: B019
    def is_gathered_as_it_is(self) -> bool:
        return self.dtype in _DLPACK_CODES and not self.is_channels_last and self.device is None

    def allocate(self, rows: int, allocate: Allocator) -> torch.Tensor | None:
        return None if self.device else allocate((rows, *self._gathered_shape), self.dtype)

    def present(self, gathered: Any, rows_on_device: DeviceRows) -> torch.Tensor:
        """What the gather gave, with the dtype, shape and strides of torch's batch."""
        batch: torch.Tensor = gathered
        if self.is_picks:
            return batch
        if self.device is not None:
            batch = rows_on_device.select(gathered, self.device, self.is_channels_last)
        if batch.dtype != self.dtype:
            batch = batch.view(self.dtype)
        if self.is_channels_last:
            batch = batch.flatten(0, 1).movedim(-1, 1).view(len(batch), *self.row_shape)
        return batch


PICKS = Column(torch.int64, (), True, False, is_picks=True)

# Every pass describes its arrays again, and looking a column up is faster than making it.
_column = lru_cache(Column)


def is_in_host_memory(tensor: torch.Tensor) -> bool:
    """Tests replace this, to run the path for GPU tensors without a GPU."""
    return tensor.is_cpu


def column_of(array: Any, path: str) -> Column:
    """Describes the rows of a tensor or a NumPy array, or says why they cannot be gathered."""
    if type(array) is torch.Tensor:
        dtype, is_numpy, device = array.dtype, False, _checked_device(array, path)
    elif array.dtype in TORCH_DTYPES:
        dtype, is_numpy, device = TORCH_DTYPES[array.dtype], True, None
    else:
        raise NotGatherableError(f"{path} has dtype {array.dtype}, which no tensor has")
    if not (shape := tuple(array.shape)):
        raise NotGatherableError(f"{path} has no dimensions")
    is_channels_last = len(shape) > 4 and stacks_channels_last(array, skip=1)
    return _column(dtype, shape[1:], is_numpy, is_channels_last, device)


def _checked_device(tensor: torch.Tensor, path: str) -> torch.device | None:
    if tensor.requires_grad:
        raise NotGatherableError(f"{path} requires grad")
    if not is_dense(tensor):
        raise NotGatherableError(f"{path} is sparse, nested or quantized")
    if not is_ordinary_tensor(tensor):
        raise NotGatherableError(f"{path} is named, wrapped or a lazy view")
    device = None if is_in_host_memory(tensor) else tensor.device
    if device is not None and device.type not in ("cpu", "cuda", "mps", "xpu", "meta"):
        raise NotGatherableError(f"{path} is on the device {device}")
    return device
