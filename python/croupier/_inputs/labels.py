"""One label or one length for each sample, as people hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from croupier._inputs.columns import column_to_numpy
from croupier._inputs.numbers import as_numpy, refuse_too_many, to_python_scalar

_PIECE = 2**15


@dataclass(frozen=True, eq=False)
class Classes:
    # The distinct labels in sorted order, so that every form of the same labels gives one result.
    names: list[Any]
    counts: list[int]
    # Each sample's place in `names`.
    numbers: NDArray[np.uint32]


def classes_of(labels: NDArray[Any]) -> Classes:
    """Numbers the classes of `labels`, which come from `one_for_each_sample`."""
    if labels.dtype == object:
        listed = labels.tolist()
        names = sorted(set(listed))
        place = {name: number for number, name in enumerate(names)}
        numbers = np.fromiter(map(place.__getitem__, listed), np.uint32, len(listed))
        return Classes(names, np.bincount(numbers).tolist(), numbers)
    if labels.dtype.kind == "i" and labels.view(np.uint64).max() <= min(len(labels), 2**32 - 1):
        # Counting is ten times faster than sorting. Pieces keep NumPy's own copies in the cache.
        numbers = labels.astype(np.uint32)
        size = int(numbers.max()) + 1
        pieces = np.array_split(numbers, len(numbers) // max(_PIECE, size) + 1)
        counts = sum((np.bincount(each, minlength=size) for each in pieces), np.zeros(size, int))
        present = np.flatnonzero(counts)
        is_gapless = len(present) == len(counts)
        numbers = numbers if is_gapless else (np.cumsum(counts > 0) - 1).astype(np.uint32)[numbers]
        return Classes(present.tolist(), counts[present].tolist(), numbers)
    unique, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return Classes(unique.tolist(), counts.tolist(), inverse.astype(np.uint32))


def one_for_each_sample(values: Any, name: str) -> NDArray[Any]:
    """A read-only copy of `values`: a vector of integers, of bools, or of strings as objects."""
    refuse_too_many(values, name)
    array = _as_array(values, name)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}; it must have one value for each sample")
    if len(array) == 0:
        raise ValueError(f"{name} is empty")
    if array.dtype.kind not in "biuf":
        array = _from_objects(array.tolist(), name)
    if array.dtype.kind == "f":
        # pandas turns integers into floats as soon as one is missing.
        if (wrong := np.flatnonzero(~(np.abs(array) < 2.0**63) | (array != np.rint(array)))).size:
            _refuse(name, int(wrong[0]), array[wrong[0]].item())
        array = array.astype(np.int64)
    is_small_integer = array.dtype != bool and np.can_cast(array.dtype, np.int64)
    array = array.astype(np.int64 if is_small_integer else array.dtype.newbyteorder("="))
    array.flags.writeable = False
    return array


def counts_for_each(values: Any, name: str, least: int, most: int) -> NDArray[np.int64]:
    """A read-only copy of `values`, which must be integers in a range."""
    array = one_for_each_sample(values, name)
    if array.dtype.kind not in "iu" or array.min() < least or array.max() > most:
        is_wrong = (
            type(value) is not int or not least <= value <= most for value in array.tolist()
        )
        position = next(compress(count(), is_wrong))
        raise ValueError(
            f"{name}[{position}] is {array.item(position)!r}; "
            f"it must be an integer from {least} to {most}"
        )
    return array.view(np.int64)


def _as_array(values: Any, name: str) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        return as_numpy(values.double() if values.is_floating_point() else values)
    if np.ma.is_masked(values):
        _refuse(name, int(np.argwhere(values.mask)[0, 0]), None)
    if hasattr(values, "columns"):
        return np.asarray(values)
    if hasattr(values, "__array__") or isinstance(values, range):
        return column_to_numpy(values, name)
    if not isinstance(values, Sequence) or isinstance(values, str | bytes | Mapping):
        raise TypeError(f"{name} is of type {type(values).__name__}; it must be a list or an array")
    # NumPy would turn numbers among strings into strings.
    return _from_objects(values, name)


def _from_objects(values: Sequence[Any], name: str) -> NDArray[Any]:
    types = set(map(type, values))
    if not types <= {int, bool, float, str, bytes}:
        values = [_single(value, name, position) for position, value in enumerate(values)]
        types = set(map(type, values))
    if types <= {int, bool, float}:
        array = np.array(values)
        # NumPy makes floats, or objects, of integers that do not fit in 64 bits.
        if array.dtype.kind in ("biuf" if float in types or not types else "biu"):
            return array
    if types in ({str}, {bytes}, {int}):
        return np.array(values, dtype=object)
    for position, value in enumerate(values):
        if not isinstance(value, int | str | bytes):
            _refuse(name, position, value)
    position = next(at for at, value in enumerate(values) if type(value) is not type(values[0]))
    raise TypeError(
        f"{name}[{position}] is {values[position]!r}, but {name}[0] is {values[0]!r}; use one type"
    )


def _single(value: Any, name: str, position: int) -> Any:
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        if len(value) != 1:
            raise ValueError(f"{name}[{position}] has {len(value)} values, where one is needed")
        return _single(value[0], name, position)
    value = to_python_scalar(value)
    # An enum member stands for its value.
    return getattr(value, "value", value) if isinstance(value, int | str) else value


def _refuse(name: str, position: int, value: object) -> NoReturn:
    is_missing = value is None or str(value) in ("nan", "<NA>", "NaT")
    cause = "is missing" if is_missing else f"is {value!r}, which is not an integer"
    raise ValueError(f"{name}[{position}] {cause}")
