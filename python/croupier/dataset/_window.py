import operator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.utils.data as torch_data
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from croupier._inputs.columns import column_to_numpy
from croupier._inputs.numbers import as_numpy, integer
from croupier.dataset._as_column import as_array
from croupier.dataset._memmaps import MapsByPath


class WindowDataset(MapsByPath, torch_data.Dataset[Any]):
    """Sliding windows along the first axis: sample `i` is `array[i * stride :][:length]`.

    Only whole windows count. Nothing is copied, and a memmap pickles as its path. With `groups`,
    which names the series of each row, windows start anew in each series and stay inside it.

    >>> [window.tolist() for window in WindowDataset(range(6), 2, groups=[0, 0, 0, 1, 2, 2])]
    [[0, 1], [1, 2], [4, 5]]
    """

    _ARRAYS_IN = "array"
    groups: Any = None
    _starts_in_groups: NDArray[np.int64] | None = None

    def __init__(self, array: Any, length: int, *, stride: int = 1, groups: Any = None) -> None:
        self.array, self.groups = as_array(array, "array"), groups
        self.length, self.stride = integer("length", length), integer("stride", stride)
        if self.length < 1 or self.stride < 1:
            raise ValueError(f"length is {length} and stride is {stride}; both must be positive")
        if self.length > len(self.array):
            raise ValueError(f"length is {length}, but the array has only {len(self.array)} rows")
        if len(self) == 0:
            raise ValueError(f"length is {length}, but no series has that many rows")
        self._note_files()

    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            if name in ("array", "length", "stride", "groups"):
                self._starts_in_groups = None
            super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._starts())

    def __getitem__(self, index: Any) -> Any:
        starts = self._starts()
        if not -len(starts) <= (index := operator.index(index)) < len(starts):
            raise IndexError(f"index {index} is out of range for {len(starts)} windows")
        return self.array[starts[index] : starts[index] + self.length]

    def _starts(self) -> Any:
        if self.groups is None:
            return range(0, len(self.array) - self.length + 1, self.stride)
        if self._starts_in_groups is None:
            ends = _ends_of_series(self.groups, rows := len(self.array))
            self._starts_in_groups = _starts_within(ends, self.length, min(self.stride, rows))
        return self._starts_in_groups


def _ends_of_series(groups: Any, rows: int) -> NDArray[np.int64]:
    if np.ndim(groups) != 1 or len(groups) != rows:
        raise ValueError(
            f"groups has shape {np.shape(groups)}; it needs one id for each of {rows} rows"
        )
    ids = as_numpy(groups) if torch.is_tensor(groups) else column_to_numpy(groups, "groups")
    if (missing := np.flatnonzero(ids != ids)).size:
        raise ValueError(f"groups[{missing[0]}] is missing; drop that row, or give it an id")
    ends = np.append(np.flatnonzero(ids[1:] != ids[:-1]) + 1, rows)
    seen = set()
    for end, name in zip(ends.tolist(), ids[ends - 1].tolist(), strict=True):
        if name in seen:
            raise ValueError(
                f"the series {name!r} comes again before row {end}; sort the rows by series, or "
                "give each stretch an id of its own"
            )
        seen.add(name)
    return ends


def _starts_within(ends: NDArray[np.int64], length: int, stride: int) -> NDArray[np.int64]:
    sizes = np.diff(ends, prepend=0)
    counts = np.maximum((sizes - length) // stride + 1, 0)
    shifts = ends - sizes - (counts.cumsum() - counts) * stride
    return shifts.repeat(counts) + np.arange(counts.sum()) * stride  # type: ignore[no-any-return]


def all_windows(array: Any, length: int, stride: int) -> Any:
    """A view of `array` whose rows are its windows."""
    stride = min(stride, len(array))
    if isinstance(array, torch.Tensor):
        return array.unfold(0, length, stride).movedim(-1, 1)
    return np.moveaxis(sliding_window_view(array, length, axis=0, subok=True), -1, 1)[::stride]
