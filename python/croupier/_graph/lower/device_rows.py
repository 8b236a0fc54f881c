"""Gathering rows that live on a GPU. Rust says which, and torch's kernels copy them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

_SIGNED_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_SELECTABLE = {torch.float32, *_SIGNED_OF_SIZE.values()}


class _Selection(NamedTuple):
    # For each array that has rows in the batch: the position of its first pick, and its rows.
    places: list[int]
    rows: Sequence[torch.Tensor]
    # Puts the rows of all the arrays, laid end to end, into the order of the batch.
    reordering: torch.Tensor | None


class DeviceRows:
    """Selects one batch's rows. Columns that take the same rows share one upload of the indices."""

    def __init__(self, arrays: Sequence[torch.Tensor]) -> None:
        self._arrays = arrays
        self._selections: dict[object, _Selection] = {}

    def select(
        self, picks: NDArray[np.int64], device: torch.device, is_channels_last: bool
    ) -> torch.Tensor:
        """Each pick is the number of an array, and a row of it."""
        numbers, rows = picks.T
        key = device, (picks - [numbers[0], 0]).tobytes()
        if (selection := self._selections.get(key)) is None:
            selection = self._selections[key] = _upload(numbers, rows, device)
        sources = [self._source(numbers[at], is_channels_last) for at in selection.places]
        parts = [
            source.index_select(0, own) for source, own in zip(sources, selection.rows, strict=True)
        ]
        if selection.reordering is None:
            return parts[0].contiguous()
        return torch.cat(parts).index_select(0, selection.reordering).contiguous()

    def _source(self, number: int, is_channels_last: bool) -> torch.Tensor:
        source = self._arrays[number]
        if not (source.dtype.is_complex or source.dtype in _SELECTABLE):
            source = source.view(_SIGNED_OF_SIZE[source.itemsize])  # Every device has these.
        return source.movedim(2, -1) if is_channels_last else source


def _upload(
    numbers: NDArray[np.int64], rows: NDArray[np.int64], device: torch.device
) -> _Selection:
    is_async = device.type == "cuda"
    if numbers.min() == numbers.max():
        indices = torch.from_numpy(rows.copy()).to(device, non_blocking=is_async)
        return _Selection([0], [indices], None)
    order = numbers.argsort(kind="stable")
    counts = np.bincount(numbers - numbers.min())
    counts = counts[counts > 0]
    indices = torch.from_numpy(np.concatenate([rows[order], order.argsort()]))
    *own_rows, reordering = indices.to(device, non_blocking=is_async).split_with_sizes(
        [*counts.tolist(), len(rows)]
    )
    return _Selection(order[counts.cumsum() - counts].tolist(), own_rows, reordering)
