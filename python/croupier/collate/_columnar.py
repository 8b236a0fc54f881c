"""A batch that is held field by field, yet reads as the list of its samples.

The gather hands these to `PadCollate`, which so pads each field without making any sample.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from croupier._inspect.samples import mapping_like, sequence_like


class Form(Enum):
    """What holds a sample's numbers."""

    TENSOR = auto()
    NUMPY = auto()
    # An array of no dimensions. With `NUMPY`, a single number is a NumPy scalar.
    NUMPY_WITHOUT_AXES = auto()
    # A number, or a list of them.
    PYTHON = auto()


class _Columnar(Sequence[Any]):
    # Collate functions look at it again and again.
    _first: Any = None

    def __getitem__(self, position: Any) -> Any:
        if type(position) is slice:
            return [self[at] for at in range(len(self))[position]]
        if position != 0:
            return self._sample(range(len(self))[position])
        if self._first is None:
            self._first = self._sample(0)
        return self._first

    def _sample(self, position: int) -> Any:
        raise NotImplementedError


class Packed(_Columnar):
    """One numeric field: a row of `values` for each sample or, with `lengths`, a run of rows."""

    def __init__(self, values: torch.Tensor, lengths: NDArray[np.int64] | None, form: Form) -> None:
        self.values, self.form = values, form
        self._lengths: list[int] | None = None if lengths is None else lengths.tolist()

    def __len__(self) -> int:
        return self.values.shape[0] if self._lengths is None else len(self._lengths)

    @property
    def lengths(self) -> list[int]:
        return self._lengths or [self.values.shape[1]] * len(self)

    @property
    def rows(self) -> torch.Tensor:
        """The samples' rows, end to end."""
        return self.values.flatten(0, 1) if self._lengths is None else self.values

    def stacked(self) -> torch.Tensor | None:
        """What `default_collate` gives, if that is simply the values."""
        is_list = self.form is Form.PYTHON and self.values.ndim > 1
        return self.values if self._lengths is None and not is_list else None

    def __iter__(self) -> Iterator[Any]:
        lengths = self._lengths
        return map(self._formed, self.values if lengths is None else self.values.split(lengths))

    def _sample(self, position: int) -> Any:
        if (lengths := self._lengths) is None:
            return self._formed(self.values[position])
        return self._formed(self.values.narrow(0, sum(lengths[:position]), lengths[position]))

    def _formed(self, sample: torch.Tensor) -> Any:
        if self.form is Form.TENSOR:
            return sample
        if self.form is Form.NUMPY_WITHOUT_AXES:
            return sample.numpy()
        return sample.tolist() if self.form is Form.PYTHON else sample.numpy()[()]


class Records(_Columnar):
    """`columns` is a container like a sample, with the whole field in place of each value."""

    def __init__(self, columns: Any) -> None:
        self.columns = columns
        self.fields = list(columns.values() if isinstance(columns, Mapping) else columns)

    def __len__(self) -> int:
        return len(self.fields[0])

    def _sample(self, position: int) -> Any:
        parts = [field[position] for field in self.fields]
        if isinstance(self.columns, Mapping):
            return mapping_like(self.columns, dict(zip(self.columns, parts, strict=True)))
        return sequence_like(self.columns, parts)
