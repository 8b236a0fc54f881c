"""Columns and tables of pandas, Arrow and polars, as NumPy arrays with the same values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from croupier._core import require_room


def column_to_numpy(values: Any, name: str) -> NDArray[Any]:
    """The values as an array. It refuses nulls, which would turn every integer into a float."""
    if isinstance(values, range):
        # NumPy would read it one int at a time, for minutes and deaf to Ctrl-C.
        require_room(8 * len(values), name)
        if max(abs(values.start), abs(values.stop)) < 2**63:
            return np.arange(len(values), dtype=np.int64) * values.step + values.start
    if hasattr(values, "columns"):
        return _table_to_numpy(values, name)
    refuse_nulls(values, name)
    # A nullable pandas column converts exactly only if it is told the dtype.
    return np.asarray(values, getattr(getattr(values, "dtype", None), "numpy_dtype", None))


def refuse_nulls(values: Any, name: str) -> None:
    if (position := _first_null(values)) is not None:
        raise ValueError(f"{name}[{position}] is missing; fill the nulls, or drop their rows")


def _first_null(values: Any) -> int | None:
    dtype = getattr(values, "dtype", None)
    if hasattr(values, "is_null"):
        is_null = values.is_null()
    elif hasattr(values, "isna") and not isinstance(dtype, np.dtype):
        is_null = values.isna()  # With a NumPy dtype, NaN is a value like any other.
    else:
        return None
    nulls = np.flatnonzero(np.asarray(is_null))
    return int(nulls[0]) if nulls.size else None


def columns_of_table(table: Any) -> list[tuple[Any, Any]]:
    if hasattr(table, "items"):
        return list(table.items())
    return [(key, table[key]) for key in getattr(table, "column_names", table.columns)]


def _table_to_numpy(table: Any, name: str) -> NDArray[Any]:
    pairs = columns_of_table(table)
    columns = [column_to_numpy(part, f"{name}[{key!r}]") for key, part in pairs]
    dtypes = ", ".join(sorted({str(column.dtype) for column in columns}))
    if not columns or any(column.dtype.kind not in "biufc" for column in columns):
        raise TypeError(f"{name} has dtype object, from {dtypes}; give it one with astype()")
    # A table keeps each of its columns together, which would scatter every row.
    rows = np.stack(columns, axis=1)
    if rows.dtype.kind in "fc":
        exact_below = 2.0 ** (np.finfo(rows.dtype).nmant + 1)
        for (key, _), column in zip(pairs, columns, strict=True):
            if column.dtype.kind in "iu" and (np.abs(column * 1.0) >= exact_below).any():
                raise ValueError(
                    f"{name} mixes {dtypes}, which would round the integers of {key!r}; "
                    "pass them apart"
                )
    return rows
