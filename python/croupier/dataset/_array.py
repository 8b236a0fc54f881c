from typing import Any

import torch.utils.data as torch_data

from croupier._inspect.samples import is_container, leaves_of, map_leaves, parts_of
from croupier.dataset._as_column import as_column
from croupier.dataset._memmaps import MapsByPath


class ArrayDataset(MapsByPath, torch_data.Dataset[Any]):
    """Samples that hold one row of each column: tuples, or dicts if the columns are named.

    A column is a tensor, a NumPy array or memmap, a list, or an object of pandas, Arrow or polars,
    read by position. Its rows may be strings, or have unequal lengths. A memmap pickles by path.

    >>> ArrayDataset(text=["a b", "c"], ids=[[1, 2], [3]])[1]
    {'text': 'c', 'ids': array([3])}
    """

    # The arrays, in the containers of a sample. `materialize` also nests them, or leaves one bare.
    arrays: Any
    _ARRAYS_IN = "arrays"
    _is_flat = False

    def __init__(self, /, *columns: Any, **named_columns: Any) -> None:
        if bool(columns) == bool(named_columns):
            raise ValueError(
                "give ArrayDataset at least one column, all by position or all by name"
            )
        given = named_columns.items() or enumerate(columns)
        arrays = {key: as_column(values, f"column {key!r}") for key, values in given}
        first_key, rows = next(iter(arrays)), _rows_in(arrays)
        for key, array in arrays.items():
            if _rows_in(array) != rows:
                raise ValueError(
                    f"column {key!r} has {_rows_in(array)} rows, "
                    f"but column {first_key!r} has {rows}"
                )
        if len(columns) == 1 and isinstance(arrays[0], dict):
            arrays = named_columns = arrays[0]
        self._hold(arrays if named_columns else tuple(arrays.values()))

    def _hold(self, arrays: Any) -> None:
        self.arrays, is_plain = arrays, type(arrays) in (tuple, dict)
        self._is_flat = is_plain and not any(map(is_container, parts_of(arrays)))
        self._note_files()

    def __len__(self) -> int:
        return _rows_in(self.arrays)

    def __getitem__(self, index: Any) -> Any:
        arrays = self.arrays
        if self._is_flat and type(arrays) is tuple:
            return tuple([column[index] for column in arrays])
        if self._is_flat and type(arrays) is dict:
            return {key: column[index] for key, column in arrays.items()}
        return map_leaves(lambda column: column[index], arrays)


def _rows_in(part: Any) -> int:
    return len(next(leaves_of(part)))


def nested_array_dataset(arrays: Any) -> ArrayDataset:
    dataset = ArrayDataset.__new__(ArrayDataset)
    dataset._hold(arrays)
    return dataset
