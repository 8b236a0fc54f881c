from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.utils.data as theirs

from croupier._arrays import TORCH_DTYPES
from croupier._containers import mapping_like, sequence_like
from croupier._inputs import NUMPY_ARRAYS
from croupier.dataset._memmaps import by_path, memmap_behind, reopened


class ArrayDataset(theirs.Dataset[Any]):
    """Samples that hold one row of each column: tuples, or dicts if the columns are named.

    A column is a tensor, a NumPy array or memmap, a list, or a pandas object, read by position.
    A memmap pickles as its path.
    """

    # The arrays, in the containers of a sample. `materialize` also nests them, or leaves one bare.
    columns: Any

    def __init__(self, /, *columns: Any, **named_columns: Any) -> None:
        if bool(columns) == bool(named_columns):
            raise ValueError(
                "give ArrayDataset at least one column, all by position or all by name"
            )
        given = named_columns.items() or enumerate(columns)
        arrays = {key: as_array(values, f"column {key!r}") for key, values in given}
        first_key, first = next(iter(arrays.items()))
        for key, array in arrays.items():
            if len(array) != len(first):
                raise ValueError(
                    f"column {key!r} has {len(array)} rows, "
                    f"but column {first_key!r} has {len(first)}"
                )
        self.columns = arrays if named_columns else tuple(arrays.values())

    def __len__(self) -> int:
        part = self.columns
        while isinstance(part, Mapping | Sequence):
            part = next(iter(part.values() if isinstance(part, Mapping) else part))
        return len(part)

    def __getitem__(self, index: Any) -> Any:
        return map_columns(lambda column: column[index], self.columns)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"columns": map_columns(by_path, self.columns)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, columns=map_columns(reopened, state["columns"]))


def map_columns(function: Callable[[Any], Any], columns: Any) -> Any:
    """The same containers, with `function` of each column in them."""
    if isinstance(columns, np.ndarray | torch.Tensor):
        return function(columns)
    if isinstance(columns, Mapping):
        return mapping_like(
            columns, {key: map_columns(function, part) for key, part in columns.items()}
        )
    if isinstance(columns, Sequence):
        return sequence_like(columns, [map_columns(function, part) for part in columns])
    return function(columns)


def as_array(values: Any, name: str) -> Any:
    """`values` as a tensor or a NumPy array that has rows, and a dtype that a tensor can have."""
    array = values if isinstance(values, torch.Tensor) else _as_numpy(values, name)
    if array.ndim == 0:
        raise TypeError(
            f"{name} is a single {type(values).__name__}; it must have a row for each sample"
        )
    return array


def _as_numpy(values: Any, name: str) -> Any:
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; say what they are with filled()")
    try:
        array = values if type(values) in NUMPY_ARRAYS else np.asarray(values)
    except ValueError:
        raise ValueError(
            f"{name} has rows of unequal length; pad them, or use PadCollate"
        ) from None
    if hasattr(values, "columns"):
        # A DataFrame keeps each of its columns together, which would scatter every row.
        array = np.ascontiguousarray(array)
    if not array.dtype.isnative and memmap_behind(array) is None:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in TORCH_DTYPES and array.ndim > 0:
        raise TypeError(
            f"{name} has dtype {array.dtype}, which no tensor has; convert it with astype() to "
            "one numeric dtype, and turn text into numbers first"
        )
    return array
