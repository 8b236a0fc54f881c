"""Random trees of array datasets, as functions from a library to a dataset."""

import croupier
import numpy as np
import torch
from hypothesis import strategies as st

NUMPY_DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "f2", "f4", "f8", "c8", "c16"]
TENSOR_DTYPES = [torch.bfloat16, torch.float8_e4m3fn, torch.uint64]
TENSOR_DTYPES += [torch.from_numpy(np.zeros(0, dtype)).dtype for dtype in NUMPY_DTYPES]

INDEX_FORMS = [
    list,
    tuple,
    torch.tensor,
    lambda indices: torch.tensor(indices, dtype=torch.int32),
    lambda indices: np.array(indices[::-1], np.int16)[::-1],
    lambda indices: list(np.array(indices)),
    lambda indices: list(torch.tensor(indices)),
]

row_shapes = st.one_of(
    st.just(()),
    st.tuples(st.integers(0, 70)),
    st.lists(st.integers(1, 3), min_size=2, max_size=5).map(tuple),
)


@st.composite
def arrays(draw, n, dtype, row_shape):
    """An array with any strides, short of those that make torch stack it channels-last."""
    shape, is_small = (n, *row_shape), len(row_shape) < 4
    axes = list(range(len(shape)))
    order = draw(st.just(axes) | st.permutations(axes)) if is_small else axes
    steps = [draw(st.sampled_from([1, 1, 2])) if is_small or axis == 0 else 1 for axis in axes]
    stored = [shape[axis] * steps[axis] for axis in order]
    values = np.random.default_rng(draw(st.integers(0, 99))).integers(0, 100, stored)
    back = np.argsort(order).tolist()
    if isinstance(dtype, str):
        array = values.astype(dtype).transpose(back)
    else:
        array = torch.from_numpy(values).float().to(dtype).permute(back)
    return array[tuple(slice(None, None, step) for step in steps)]


columns = st.tuples(st.sampled_from(NUMPY_DTYPES + TENSOR_DTYPES), row_shapes).filter(
    # Some releases of torch cannot collate NumPy's bool scalars.
    lambda column: column != ("?", ())
)
structures = st.recursive(
    columns,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3)
        | st.dictionaries(st.sampled_from("xyz"), parts, min_size=1)
    ),
    max_leaves=4,
)


@st.composite
def trees(draw, n, structure, depth=3):
    """A dataset of `n` samples with this structure: a column, or a list or dict of structures."""
    kind = (
        draw(st.sampled_from(["plain", "subset", "range", "split", "concat"])) if depth else "plain"
    )
    if kind == "concat":
        cuts = sorted(draw(st.lists(st.integers(0, n), max_size=3)))
        sizes = np.diff([0, *cuts, n]).tolist()
        children = [
            draw(trees(size, structure, depth - 1)) if size else lambda data: [] for size in sizes
        ]
        return lambda data: data.ConcatDataset([child(data) for child in children])
    if kind == "plain":
        return draw(_plain(n, structure, max(depth - 1, 0)))
    inner = draw(trees(2 * n, structure, depth - 1))
    if kind == "split":
        return lambda data: data.random_split(inner(data), [n, n])[1]
    indices = range(-1, -2 * n, -2)
    if kind == "subset":
        listed = draw(st.lists(st.integers(-2 * n, 2 * n - 1), min_size=n, max_size=n))
        indices = draw(st.sampled_from(INDEX_FORMS))(listed)
    return lambda data: data.Subset(inner(data), indices)


class Pair:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index], self.y[index]


def _parts(structure):
    return structure.values() if isinstance(structure, dict) else structure


@st.composite
def _column(draw, n, dtype, row_shape):
    if 0 < len(row_shape) < 4 and row_shape[0] > 0 and draw(st.booleans()):
        length, stride = row_shape[0], draw(st.integers(1, 3))
        series = draw(arrays((n - 1) * stride + length, dtype, row_shape[1:]))
        return lambda data: croupier.WindowDataset(series, length, stride=stride)
    array = draw(arrays(n, dtype, row_shape))
    return lambda data: array


@st.composite
def _plain(draw, n, structure, depth):
    if isinstance(structure, tuple):
        return draw(_column(n, *structure))
    if draw(st.booleans()) and all(isinstance(part, tuple) for part in _parts(structure)):
        columns = [draw(arrays(n, *part)) for part in _parts(structure)]
        if isinstance(structure, dict):
            return lambda data: croupier.ArrayDataset(**dict(zip(structure, columns, strict=True)))
        return lambda data: Pair(*columns) if len(columns) == 2 else croupier.ArrayDataset(*columns)
    if isinstance(structure, dict):
        parts = {key: draw(trees(n, part, depth)) for key, part in structure.items()}
        return lambda data: data.StackDataset(**{key: part(data) for key, part in parts.items()})
    if all(isinstance(part, tuple) and not isinstance(part[0], str) for part in structure):
        tensors = [draw(arrays(n, *part)) for part in structure]
        return lambda data: data.TensorDataset(*tensors)
    parts = [draw(trees(n, part, depth)) for part in structure]
    return lambda data: data.StackDataset(*(part(data) for part in parts))
