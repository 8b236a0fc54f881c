"""The containers around a batch's columns."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import torch

from croupier._graph.lower.columns import Column
from croupier._graph.lower.device_rows import DeviceRows
from croupier._graph.lower.tape import Program
from croupier._inspect.samples import collated_sequence, mapping_like, sequence_like
from croupier.collate._columnar import Form, Packed, Records


@dataclass(slots=True, unsafe_hash=True)
class Fields:
    """A sample that is a tuple or, with `keys`, a dict. torch collates a tuple into a list."""

    parts: tuple["Structure", ...]
    keys: tuple[Hashable, ...] | None
    # A type that torch's collate keeps, such as a namedtuple, and an instance to imitate.
    special_type: type | None
    model: Any = field(compare=False)

    def __str__(self) -> str:
        if self.keys is None and len(self.parts) > 3 and len(set(self.parts)) == 1:
            return f"({len(self.parts)} of {self.parts[0]})"
        if self.keys is None:
            return f"({', '.join(map(str, self.parts))})"
        items = (f"{key!r}: {part}" for key, part in zip(self.keys, self.parts, strict=True))
        return f"{{{', '.join(items)}}}"


class Leaf(NamedTuple):
    """One field of a sample, as a `collate_fn` finds it."""

    # The keys and positions that lead to it.
    path: tuple[Hashable, ...]
    # How many axes one sample has. None if the field is a list of the samples' own objects.
    axes: int | None
    # Whether samples that are made from the field would be just like those of `__getitem__`.
    is_exact: bool


@dataclass(frozen=True, slots=True)
class Computed:
    """A sample that a program makes from some columns."""

    program: Program
    columns: tuple[Column, ...]
    description: str
    draws: bool
    leaves: tuple[Leaf, ...]

    def __str__(self) -> str:
        return self.description


Structure = Column | Fields | Computed


def flattened(structure: Structure) -> list[Column | Computed]:
    if not isinstance(structure, Fields):
        return [structure]
    parts: list[Column | Computed] = []
    for part in structure.parts:
        parts += flattened(part) if isinstance(part, Fields) else [part]
    return parts


def is_computed(structure: Structure) -> bool:
    return Computed in map(type, flattened(structure))


def fields_in(structure: Structure, path: tuple[Hashable, ...] = ()) -> list[Leaf]:
    if isinstance(structure, Column):
        axes = len(structure.row_shape)
        return [Leaf(path, axes, structure.is_numpy and not axes)]
    if isinstance(structure, Computed):
        return [each._replace(path=(*path, *each.path)) for each in structure.leaves]
    keys = structure.keys or range(len(structure.parts))
    parts = zip(keys, structure.parts, strict=True)
    return [each for key, part in parts for each in fields_in(part, (*path, key))]


def assembler(
    structure: Structure, arrays: Sequence[Any], is_columnar: bool
) -> Callable[[list[torch.Tensor]], Any] | None:
    """The function that makes a batch of the gathered columns. None if their list is the batch.

    With `is_columnar`, it gives the batch's samples, held field by field.
    """
    # Nearly every dataset is flat, and walking it would cost a tenth of the batch.
    if isinstance(structure, Computed) and all(map(_is_plain_column, structure.columns)):
        return partial(structure.program, arrays)
    if _is_plain_column(structure) and not is_columnar:
        return itemgetter(0)
    if (
        isinstance(structure, Fields)
        and structure.special_type is None
        and all(map(_is_plain_column, structure.parts))
        and not is_columnar
    ):
        keys = structure.keys
        return None if keys is None else lambda tensors: dict(zip(keys, tensors, strict=False))
    return lambda tensors: _Assembly(iter(tensors), arrays, is_columnar).of(structure)


def _is_plain_column(structure: Structure) -> bool:
    return isinstance(structure, Column) and structure.is_gathered_as_it_is


class _Assembly:
    def __init__(self, tensors: Iterator[Any], arrays: Sequence[Any], is_columnar: bool) -> None:
        self._tensors, self._arrays, self._is_columnar = tensors, arrays, is_columnar
        self._on_device = DeviceRows(arrays)

    def of(self, structure: Structure) -> Any:
        if isinstance(structure, Computed):
            return structure.program(self._arrays, list(map(self._next, structure.columns)))
        if isinstance(structure, Column):
            form = Form.NUMPY if structure.is_numpy else Form.TENSOR
            batch = self._next(structure)
            return Packed(batch, None, form) if self._is_columnar else batch
        parts, model = list(map(self.of, structure.parts)), structure.model
        if structure.keys is not None:
            batch = mapping_like(model, dict(zip(structure.keys, parts, strict=True)))
            return Records(batch) if self._is_columnar else batch
        if self._is_columnar:
            return Records(sequence_like(model if structure.special_type else (), parts))
        parts = as_fields_of_sequence(parts)
        return parts if structure.special_type is None else collated_sequence(model, parts)

    def _next(self, column: Column) -> Any:
        return column.present(next(self._tensors), self._on_device)


def as_fields_of_sequence(parts: Iterable[Any]) -> list[Any]:
    """torch collates strings to a tuple inside a sequence, and to a list anywhere else."""
    return [
        tuple(part) if type(part) is list and part and isinstance(part[0], str | bytes) else part
        for part in parts
    ]
