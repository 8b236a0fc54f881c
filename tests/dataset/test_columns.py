"""Columns of pandas, Arrow and polars keep their values, or the error names the place."""

import croupier
import numpy as np
import pandas as pd
import pytest

pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")

BIG = 2**53 + 1

COLUMNS = {
    "pandas": lambda values: pd.Series(values, dtype="Int64"),
    "pandas on Arrow": lambda values: pd.Series(values, dtype="int64[pyarrow]"),
    "categories": lambda values: pd.Series(pd.array(values, "Int64"), dtype="category"),
    "Arrow": pa.array,
    "chunks": lambda values: pa.chunked_array([values[:1], values[1:]], pa.int64()),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "polars": pl.Series,
}
each_column = pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
each_table = pytest.mark.parametrize(
    "table",
    [lambda columns: pd.DataFrame(columns, dtype=object).convert_dtypes(), pa.table, pl.DataFrame],
)


@each_column
def test_large_integers_are_exact(column):
    dataset = croupier.ArrayDataset(column([BIG, 1, BIG + 2]))
    assert next(iter(croupier.DataLoader(dataset, 3)))[0].tolist() == [BIG, 1, BIG + 2]
    sampler = croupier.ClassBalancedSampler(column([BIG - 1, BIG, BIG]), 40)
    assert list(sampler).count(0) == 20


@each_column
@pytest.mark.parametrize(
    "use",
    [
        croupier.ArrayDataset,
        croupier.ClassBalancedSampler,
        lambda values: croupier.WindowDataset(values, 1),
        lambda values: croupier.WeightedRandomSampler(values, 1),
        lambda values: croupier.TokenBudgetBatchSampler(values, 9),
    ],
)
def test_a_null_is_named(column, use):
    with pytest.raises(ValueError, match=r"\[1\] is (missing|nan)"):
        use(column([1, None, 3]))


@each_table
def test_tables(table):
    dataset = croupier.ArrayDataset(table({"a": [BIG, 1], "b": [2, 3]}))
    assert np.array_equal(dataset[0][0], [BIG, 2])
    with pytest.raises(ValueError, match=r"\['b'\]\[1\] is missing"):
        croupier.ArrayDataset(table({"a": [1, 2], "b": [2, None]}))
    with pytest.raises(ValueError, match="round the integers of 'a'"):
        croupier.ArrayDataset(table({"a": [BIG, 1], "b": [0.5, 1.5]}))
