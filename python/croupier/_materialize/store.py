"""Where one field of all the samples is kept."""

from typing import Any

import numpy as np
import torch

from croupier._core import require_room
from croupier._images.pixels import is_pillow
from croupier._materialize.fields import Part
from croupier.dataset._packed import ImageArray, RaggedArray, StringArray


class Store:
    """One field's values. It has room for the expected `rows`, and grows if there are more."""

    def __init__(self, first: Part, n: int, rows: int) -> None:
        self._lengths = None if first.lengths is None else np.zeros(n, np.int64)
        # Pages that are never written take no memory.
        is_exact = rows == n * len(first.values)
        self._values = _room_for(first.values, rows if is_exact else rows + rows // 4)
        self._samples = self._rows = 0

    def append(self, part: Part) -> None:
        end = self._rows + len(part.values)
        if self._lengths is not None and part.lengths is not None:
            self._lengths[self._samples :][: len(part.lengths)] = part.lengths
            self._samples += len(part.lengths)
            if end > len(self._values):
                expected = end * len(self._lengths) // self._samples
                self._resize(max(expected + expected // 8, end + end // 2), part.values)
        self._values[self._rows : end], self._rows = part.values, end

    def _resize(self, rows: int, model: torch.Tensor) -> None:
        require_room(rows * model[:1].nbytes, "the whole dataset")
        old, self._values = self._values, _room_for(model, rows)
        self._values[: self._rows] = old[: self._rows]

    def column(self, model: Any) -> Any:
        """The column of an `ArrayDataset` whose rows are like `model`."""
        lengths = self._lengths
        # A tensor's view would keep the unused room, also when it is pickled.
        if isinstance(model, torch.Tensor) and self._rows < len(self._values):
            self._resize(self._rows, self._values)
        is_numpy = isinstance(model, np.ndarray | np.generic | str | list) or is_pillow(model)
        values: Any = self._values.numpy()[: self._rows] if is_numpy else self._values
        if lengths is None:
            return values
        if isinstance(model, str):
            return StringArray(values, lengths)
        if is_pillow(model):
            return ImageArray(values, lengths, model.mode)
        if type(model) is list or lengths.min() < lengths.max():
            return RaggedArray(values, lengths, has_lists=type(model) is list)
        return values.reshape(len(lengths), int(lengths[0]), *values.shape[1:])


def _room_for(batch: torch.Tensor, rows: int) -> torch.Tensor:
    """Room for rows that are laid out like those of `batch`."""
    shape = (rows, *batch.shape[1:])
    if batch.is_contiguous():
        return batch.new_empty(shape)
    strides = (batch.shape[1:].numel(), *batch.stride()[1:])
    return torch.empty_strided(shape, strides, dtype=batch.dtype, device=batch.device)
