"""Pickling an array that is mapped from a file as a reference to that file."""

import contextlib
import copy
import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from croupier._inspect.samples import leaves_of, map_leaves

Mode = Literal["r", "r+", "c"]

_BYTES_COMPARED_AT_ONCE = 2**24
_SAMPLES, _BYTES_SAMPLED = 64, 4096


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
    mode: Mode
    mapping_offset: int
    mapping_size: int
    offset_in_mapping: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def _map(self) -> np.memmap[Any, Any]:
        size, needed = os.path.getsize(self.path), self.mapping_offset + self.mapping_size
        if size < needed:  # NumPy would lengthen a writable file with zeros.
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

    def holds_the_bytes_of(self, mapping: NDArray[Any], *, in_full: bool) -> bool:
        """Compares the file with `mapping`. A few pieces show whether the file was replaced."""
        on_disk, in_memory = self._map(), mapping.ravel("K").view(np.uint8)
        size = _BYTES_COMPARED_AT_ONCE if in_full else _BYTES_SAMPLED
        step = size if in_full else max(self.mapping_size // _SAMPLES, size)
        starts = [*range(0, self.mapping_size, step), max(self.mapping_size - size, 0)]
        pieces = (slice(start, start + size) for start in starts)
        return all(np.array_equal(on_disk[piece], in_memory[piece]) for piece in pieces)


def file_view_of(array: Any, modes: Mapping[str, Mode]) -> FileView | None:
    """A reference to the file that holds its values, if any. `modes` gives the new modes."""
    path, mapping = _file_of(array), memmap_behind(array)
    if path is None or not isinstance(mapping, np.memmap) or array.size == 0:
        return None
    # Opening with "w+" again would empty the file.
    if (mode := modes.get("r+" if mapping.mode == "w+" else mapping.mode)) is None:
        return None
    offset = array.ctypes.data - mapping.ctypes.data
    place = mapping.offset, mapping.nbytes, offset
    view = FileView(path, mode, *place, array.dtype, array.shape, array.strides)
    # A copy-on-write mapping may have been written to, which its file does not show.
    with contextlib.suppress(OSError):
        return view if view.holds_the_bytes_of(mapping, in_full=mapping.mode == "c") else None
    return None


def _file_of(array: object) -> str | None:
    mapping = memmap_behind(array)
    path = mapping.filename if isinstance(mapping, np.memmap) else None
    return os.fspath(path) if path else None


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class MapsByPath:
    """A dataset whose memmaps pickle as their paths, wherever the file holds their values."""

    # The attribute that holds an array, or containers of them.
    _ARRAYS_IN: ClassVar[str]

    def _note_files(self) -> None:
        """Records each file's identity, since another could replace it at the same path."""
        paths = map(_file_of, leaves_of(getattr(self, self._ARRAYS_IN)))
        self.__files = {path: _identity(path) for path in paths if path}

    def __by_path(self, array: Any, modes: tuple[Mode, ...]) -> Any:
        path = _file_of(array)
        if path is None or (identity := _identity(path)) != self.__files.get(path, identity):
            return array
        view = file_view_of(array, {mode: mode for mode in modes})
        return array if view is None else view

    def __state(self, *modes: Mode) -> dict[str, Any]:
        arrays = map_leaves(partial(self.__by_path, modes=modes), getattr(self, self._ARRAYS_IN))
        return vars(self) | {self._ARRAYS_IN: arrays}

    def __getstate__(self) -> dict[str, Any]:
        return self.__state("r", "r+", "c")

    def __setstate__(self, state: dict[str, Any]) -> None:
        arrays = map_leaves(_reopened, state[self._ARRAYS_IN])
        vars(self).update(state | {self._ARRAYS_IN: arrays})
        self._note_files()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Writing to the copy must not reach the file, so a writable mapping is copied in full."""
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__state("r", "c"), memo))
        return twin


def _reopened(stored: Any) -> Any:
    return stored.open() if isinstance(stored, FileView) else stored
