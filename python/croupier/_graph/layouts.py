"""Views of an array whose rows are the samples' elements."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray


class View(NamedTuple):
    """Some elements of an array. The offset and the strides are in bytes."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(array: Any) -> "View":
        if isinstance(array, torch.Tensor):
            return View(0, tuple(array.shape), tuple(array.itemsize * s for s in array.stride()))
        return View(0, array.shape, array.strides)

    def offsets(self) -> NDArray[np.int64]:
        steps = np.ix_(*(np.arange(n) * s for n, s in zip(self.shape, self.strides, strict=True)))
        return np.asarray(sum(steps, np.int64(self.offset)))

    def select(self, numbers: NDArray[np.int64]) -> "View | None":
        """The view of the elements that have these numbers in C order, if strides can say it."""
        if numbers.size == 0:
            return None
        offsets = self.offsets().ravel()[numbers.ravel()].reshape(numbers.shape)
        first = int(offsets.flat[0])
        axes = range(offsets.ndim)
        seconds = (offsets.take([min(offsets.shape[axis] - 1, 1)], axis).flat[0] for axis in axes)
        strides = tuple(int(second) - first for second in seconds)
        view = View(first, offsets.shape, strides)
        is_forward = min(strides, default=0) >= 0
        return view if is_forward and np.array_equal(view.offsets(), offsets) else None

    def within(self, array: Any) -> Any:
        if isinstance(array, torch.Tensor):
            size = array.itemsize
            strides = [stride // size for stride in self.strides]
            return array.as_strided(
                self.shape, strides, array.storage_offset() + self.offset // size
            )
        interface = array.__array_interface__
        interface.update(
            data=(interface["data"][0] + self.offset, True), shape=self.shape, strides=self.strides
        )
        return np.asarray(SimpleNamespace(__array_interface__=interface, base=array))


class RowLayout(NamedTuple):
    """Sample `i` starts at `step * i + start` along `axis`, and has `view` from there."""

    view: View
    axis: int = 0
    # None if the sample is one row, and not a window.
    window: int | None = None
    step: int = 1
    start: int = 0
    # Whether `view` is still the whole row or window.
    is_whole: bool = True

    @property
    def wraps(self) -> bool:
        """Whether a negative `i` counts from the end, as it does in the view of all samples."""
        return (self.window, self.step, self.start) == (None, 1, 0)

    @property
    def is_all_rows(self) -> bool:
        return self.wraps and self.is_whole and self.axis == 0

    def all_samples(self, array: Any) -> Any:
        """A view with one row for each sample that lies wholly within `array`."""
        if self.is_all_rows:
            return array
        _, shape, strides = View.of(array)
        count = len(range(self.start, shape[self.axis] - (self.window or 1) + 1, self.step))
        offset = self.view.offset + self.start * strides[self.axis] if count else 0
        stride = self.step * strides[self.axis] if count > 1 else strides[self.axis]
        return View(offset, (count, *self.view.shape), (stride, *self.view.strides)).within(array)
