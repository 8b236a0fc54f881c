"""From the forms in which people hold a column to one that a batch can be gathered from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data

from croupier._inputs.columns import column_to_numpy, columns_of_table, refuse_nulls
from croupier._inputs.numbers import NUMPY_ARRAYS
from croupier._inspect.arrays import TORCH_DTYPES
from croupier.dataset._memmaps import memmap_behind
from croupier.dataset._packed import ImageArray, RaggedArray, StringArray


def as_column(values: Any, name: str) -> Any:
    """Like `as_array`, but rows may be ragged or strings. A table with such rows gives a dict."""
    if isinstance(values, RaggedArray | StringArray | ImageArray):
        return values
    _refuse_lazy(values, name)
    if hasattr(values, "columns"):
        columns = columns_of_table(values)
        if not any(_is_text_or_nested(column) for _, column in columns):
            return as_array(values, name)
        return {key: as_column(column, f"{name}[{key!r}]") for key, column in columns}
    if not _is_text_or_nested(values):
        return as_array(values, name)
    refuse_nulls(values, name)
    rows = values if isinstance(values, list | tuple) else list(np.asarray(values, object))
    if isinstance(rows[0], str):
        _require_each(rows, name, "a string", lambda row: isinstance(row, str))
        return StringArray.of(rows)
    _require_each(rows, name, "a sequence", _is_sequence)
    if len(set(map(len, rows))) == 1:
        return as_array(rows, name)
    return _ragged(rows, name)


def _is_text_or_nested(values: Any) -> bool:
    """Whether its rows are objects of their own: strings, or sequences that may be ragged."""
    if isinstance(values, torch.Tensor | range | str | dict) or not hasattr(values, "__len__"):
        return False
    if isinstance(values, np.ndarray) and (values.ndim != 1 or values.dtype.kind not in "OUT"):
        return False
    if len(values) == 0:
        return False
    first = values.iloc[0] if hasattr(values, "iloc") else values[0]
    first = first.as_py() if hasattr(first, "as_py") else first
    return isinstance(first, str) or _is_sequence(first)


def _is_sequence(row: Any) -> bool:
    return isinstance(row, list | tuple | range) or len(getattr(row, "shape", ())) > 0


def _require_each(rows: Sequence[Any], name: str, kind: str, is_of_kind: Any) -> None:
    for position, row in enumerate(rows):
        if not is_of_kind(row):
            raise TypeError(
                f"{name} has {kind} in row 0, but {type(row).__name__} in row {position}"
            )


def _ragged(rows: Sequence[Any], name: str) -> RaggedArray:
    # An empty row does not decide the dtype or the shape.
    filled = {
        position: as_array(row, f"{name}[{position}]")
        for position, row in enumerate(rows)
        if len(row)
    }
    (first, model), arrays = next(iter(filled.items())), list(filled.values())
    for position, array in filled.items():
        if array.shape[1:] != model.shape[1:]:
            raise ValueError(
                f"{name} has shape {tuple(model.shape)} in row {first}, but {tuple(array.shape)} "
                f"in row {position}; only the first axis may differ"
            )
    lengths = list(map(len, rows))
    if not any(map(torch.is_tensor, arrays)):
        return RaggedArray(np.ascontiguousarray(np.concatenate(arrays)), lengths)
    return RaggedArray(torch.cat(list(map(torch.as_tensor, arrays))).contiguous(), lengths)


def _refuse_lazy(values: Any, name: str) -> None:
    """Raises for a column that is read on demand, which NumPy would load whole into memory."""
    is_in_chunks = hasattr(values, "shape") and hasattr(type(values), "chunks")
    is_subscriptable = hasattr(values, "__getitem__") and hasattr(values, "__len__")
    is_known = isinstance(values, Sequence | dict) or hasattr(values, "__array__")
    is_dataset = isinstance(values, torch_data.Dataset) or hasattr(type(values), "__getitems__")
    if is_in_chunks or is_dataset or (is_subscriptable and not is_known):
        raise TypeError(
            f"{name} is of type {type(values).__name__}, which is read on demand. To keep it so, "
            "use StackDataset; to load it into memory, use croupier.materialize"
        )


def as_array(values: Any, name: str) -> Any:
    """`values` as a tensor or a NumPy array that has rows, and a dtype that a tensor can have."""
    _refuse_lazy(values, name)
    if isinstance(values, list | tuple) and values and all(map(torch.is_tensor, values)):
        if len({row.shape for row in values}) > 1:
            raise ValueError(f"{name} has rows of unequal shape")
        values = torch.stack(values)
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
        array = values if type(values) in NUMPY_ARRAYS else column_to_numpy(values, name)
    except ValueError:
        if not isinstance(values, list | tuple):
            raise
        raise ValueError(f"{name} has rows of unequal shape") from None
    if not array.dtype.isnative and memmap_behind(array) is None:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in TORCH_DTYPES and array.ndim > 0:
        raise TypeError(
            f"{name} has dtype {array.dtype}, which no tensor has; convert it with astype() to "
            "one numeric dtype, and turn lists of words into numbers first"
        )
    return array
