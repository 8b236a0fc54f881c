"""Collating each field of a sample apart, and refusing any that is unlike that of sample 0."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._images.pixels import is_pillow
from croupier._inputs.numbers import NUMPY_ARRAYS
from croupier._inspect.arrays import TORCH_DTYPES, is_dense, stacks_channels_last
from croupier._inspect.samples import is_container
from croupier.collate._default import NUMBER_DTYPES, default_leaf
from croupier.collate._walk import CONTAINER, Field, Path, walk
from croupier.dataset._packed import ImageArray, StringArray


class Part(NamedTuple):
    """One field of some samples: a row for each or, with `lengths`, their rows end to end."""

    values: torch.Tensor
    lengths: list[int] | None = None

    def first_difference(self, other: "Part") -> int | None:
        """The first sample that both have, and that differs. Bytes make a NaN equal itself."""
        ours, theirs = (each.values.split(each.lengths or 1) for each in (self, other))
        pairs = enumerate(zip(map(_bytes_of, ours), map(_bytes_of, theirs), strict=False))
        return next((position for position, pair in pairs if not torch.equal(*pair)), None)


def _bytes_of(rows: torch.Tensor) -> torch.Tensor:
    return rows.new_empty(rows.numel()).copy_(rows.flatten()).view(torch.uint8)


def _number_type(value: Any) -> type | None:
    """The type that all the Python numbers in a list share, if any. It is `int` if empty."""
    types = set(map(type, value)) if type(value) is list else {None}
    return next(iter(types), int) if len(types) <= 1 and NUMBER_DTYPES.keys() >= types else None


def _may_be_ragged(value: Any) -> bool:
    if isinstance(value, torch.Tensor | np.ndarray):
        is_on_cpu = isinstance(value, np.ndarray) or value.is_cpu
        return value.ndim > 0 and is_on_cpu and not stacks_channels_last(value)
    return isinstance(value, str) or _number_type(value) is not None or _is_image(value)


def _is_image(value: Any) -> bool:
    """Whether it is a Pillow image without a palette, which its bytes would leave out."""
    return is_pillow(value) and not value.mode.startswith("P")


def _is_numeric(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return is_dense(value) and not value.requires_grad
    if type(value) in NUMPY_ARRAYS or isinstance(value, np.generic):
        return value.dtype in TORCH_DTYPES
    return type(value) in NUMBER_DTYPES


def _kind(value: Any, may_be_ragged: bool) -> str:
    """What two values must share to be collated alike, whichever comes first in a batch."""
    name = type(value).__name__.replace("memmap", "ndarray")
    if isinstance(value, torch.Tensor | np.ndarray):
        sizes = ["n" if may_be_ragged and axis == 0 else n for axis, n in enumerate(value.shape)]
        return f"{name} of dtype {value.dtype} and shape [{', '.join(map(str, sizes))}]"
    if is_pillow(value):
        return f"Pillow image of mode {value.mode}"
    if may_be_ragged and (kind := _number_type(value)):
        return f"list of {kind.__name__}"
    return f"{name} of length {len(value)}" if is_container(value) else name


@dataclass(frozen=True)
class StrictCollate:
    """Collates into one `Part` for each field, and refuses a sample that is unlike sample 0."""

    # For each field of sample 0: its kind, and whether its length may differ in other samples.
    kinds: dict[Path, tuple[str, bool]]

    @staticmethod
    def like(sample: Any) -> "StrictCollate":
        kinds = {}

        def note(column: Any, field: Field) -> Any:
            may_be_ragged = _may_be_ragged(value := column[0])
            kinds[field.path] = _kind(value, may_be_ragged), may_be_ragged
            # Images and lists of numbers are the ragged kinds that have no dtype.
            is_packed = isinstance(value, str) or (may_be_ragged and not hasattr(value, "dtype"))
            if _is_numeric(value) or is_packed:
                return None
            if is_container(value) and value:
                return CONTAINER
            raise TypeError(
                f"cannot materialize {field}: found {_kind(value, False)}, but only numbers, "
                "strings, images with no palette, numeric arrays and plain tensors that need no "
                "grad can be stored"
            )

        walk([sample], Field([sample]), note)
        return StrictCollate(kinds)

    def __call__(self, samples: list[Any]) -> dict[Path, Part]:
        parts = {}

        def collate(column: Any, field: Field) -> Any:
            expected, may_be_ragged = self.kinds.get(field.path, ("nothing there", False))
            for position, value in enumerate(column):
                is_empty_list = type(value) is list and not value and expected.startswith("list of")
                if (kind := _kind(value, may_be_ragged)) != expected and not is_empty_list:
                    raise ValueError(
                        f"cannot materialize {field}, being of mixed types or shapes: "
                        f"{field.sample(position)} has {kind}, but index 0 has {expected}. Only "
                        "the first axis may differ, so put a ragged one first"
                    )
            if may_be_ragged:
                part = _joined(column, expected)
            elif is_container(column[0]):
                return CONTAINER
            else:
                part = Part(default_leaf(column, field))
            if type(part.values) is not torch.Tensor or not _is_numeric(part.values):
                raise TypeError(
                    f"cannot materialize {field}: it must be a plain tensor, with no grad"
                )
            parts[field.path] = part
            return None

        walk(samples, Field(samples), collate)
        return parts


def _joined(column: Any, kind: str) -> Part:
    if isinstance(column[0], str):
        strings = StringArray.of(column)
        return Part(torch.tensor(strings.values), np.diff(strings.offsets).tolist())
    if is_pillow(column[0]):
        column = [np.frombuffer(ImageArray.encode(image), np.uint8) for image in column]
    lengths = list(map(len, column))
    if isinstance(column[0], torch.Tensor):
        return Part(torch.cat(list(column)), lengths)
    if type(column[0]) is list:
        dtype = kind.removeprefix("list of ").replace("int", "int64")
        column = [np.array(row, dtype) for row in column]
    return Part(torch.from_numpy(np.ascontiguousarray(np.concatenate(column))), lengths)
