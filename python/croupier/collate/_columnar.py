"""A batch that is held field by field, yet reads as the list of its samples.

This lets `PadCollate`, or a rewritten `collate_fn`, join each field without making any sample.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import accumulate, repeat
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
    # Sample 0 is cached, since collate functions read it again and again.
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
        # Whether `values` already belongs to a result, so that the next one needs a copy.
        self.is_shared = False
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

    @property
    def is_ragged(self) -> bool:
        return self._lengths is not None

    @property
    def sample_axes(self) -> int:
        return self.values.ndim - (self._lengths is None)

    def taken(self, view: torch.Tensor) -> torch.Tensor:
        """Hands out a view of `values`: as it is the first time, and as a copy after that."""
        is_copied, self.is_shared = self.is_shared, True
        return view.clone() if is_copied else view

    def rectangle(self) -> torch.Tensor | None:
        """A row for each sample, unless their lengths differ."""
        if (lengths := self._lengths) is None:
            return self.taken(self.values)
        shape = len(lengths), lengths[0], *self.values.shape[1:]
        return self.taken(self.values.view(shape)) if len(set(lengths)) == 1 else None

    def stacked(self) -> torch.Tensor | None:
        """What `default_collate` gives, if that is simply the values."""
        return None if self.form is Form.PYTHON and self.sample_axes else self.rectangle()

    def copies(self) -> list[Any]:
        """The samples, each in memory of its own."""
        if self.form is Form.PYTHON or (self.form is Form.NUMPY and not self.sample_axes):
            return list(self)
        return list(map(torch.clone if self.form is Form.TENSOR else np.ndarray.copy, self))

    def __iter__(self) -> Iterator[Any]:
        values: Any = self.values
        if self.form is not Form.TENSOR:
            values = values.tolist() if self.form is Form.PYTHON else values.numpy()
        if self._lengths is not None:
            ends = list(accumulate(self._lengths))
            return map(values.__getitem__, map(slice, [0, *ends], ends))
        if self.form is Form.NUMPY_WITHOUT_AXES:
            return (values[at, ...] for at in range(len(values)))
        return iter(values)  # type: ignore[no-any-return]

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
        return self._like_columns([field[position] for field in self.fields])

    def __iter__(self) -> Iterator[Any]:
        rows, cls = zip(*self.fields, strict=True), type(self.columns)
        if cls is dict:
            return map(dict, map(zip, repeat(self.columns), rows))
        return map(cls if cls in (tuple, list) else self._like_columns, rows)

    def with_fields(self, fields: Iterable[Any]) -> "Records":
        return Records(self._like_columns(fields))

    def _like_columns(self, parts: Iterable[Any]) -> Any:
        if isinstance(self.columns, Mapping):
            return mapping_like(self.columns, dict(zip(self.columns, parts, strict=True)))
        return sequence_like(self.columns, list(parts))
