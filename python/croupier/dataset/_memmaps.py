"""Pickling an array that is mapped from a file as a reference to that file."""

import mmap
import os
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

_BYTES_COMPARED_AT_ONCE = 2**24


def memmap_behind(array: object) -> object | None:
    """The object that holds the mapping of which `array` is a view, if there is one."""
    while True:
        base = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
        if base is None:
            return None
        if isinstance(base, mmap.mmap):
            return array
        array = base


@dataclass(frozen=True)
class FileView:
    """Enough to map an array again. Offsets are in bytes."""

    path: str
    mode: Literal["r", "r+", "c"]
    mapping_offset: int
    mapping_size: int
    offset_in_mapping: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def _map(self) -> np.memmap[Any, Any]:
        # NumPy would lengthen a writable file with zeros.
        if (size := os.path.getsize(self.path)) < (
            needed := self.mapping_offset + self.mapping_size
        ):
            raise OSError(
                f"{self.path} has {size} bytes, but had at least {needed} when it was mapped"
            )
        return np.memmap(self.path, np.uint8, self.mode, self.mapping_offset, self.mapping_size)

    def open(self) -> NDArray[Any]:
        mapping = self._map()
        array = np.ndarray.__new__(
            np.memmap, self.shape, self.dtype, mapping, self.offset_in_mapping, self.strides
        )
        array.__array_finalize__(mapping)
        return array

    def holds_the_bytes_of(self, mapping: NDArray[Any]) -> bool:
        ours, theirs = self._map(), mapping.ravel("K").view(np.uint8)
        starts = range(0, self.mapping_size, _BYTES_COMPARED_AT_ONCE)
        pieces = (slice(start, start + _BYTES_COMPARED_AT_ONCE) for start in starts)
        return all(np.array_equal(ours[piece], theirs[piece]) for piece in pieces)


def by_path(array: Any) -> Any:
    """A `FileView` of `array` if the file holds its values, and else `array` itself."""
    mapping = memmap_behind(array)
    if not isinstance(mapping, np.memmap) or not mapping.filename or array.size == 0:
        return array
    if not os.path.isfile(mapping.filename):
        return array
    # Opening with "w+" again would empty the file.
    mode: Any = "r+" if mapping.mode == "w+" else mapping.mode
    offset = array.ctypes.data - mapping.ctypes.data
    view = FileView(
        os.fspath(mapping.filename),
        mode,
        mapping.offset,
        mapping.nbytes,
        offset,
        array.dtype,
        array.shape,
        array.strides,
    )
    # A copy-on-write mapping may have been written to, which its file does not show.
    return array if mode == "c" and not view.holds_the_bytes_of(mapping) else view


def reopened(stored: Any) -> Any:
    return stored.open() if isinstance(stored, FileView) else stored
