"""The functions and methods that have no effect, and so may run for the samples in any order.

To add one, put its name into a row. Those that also have a batched form are in `table.py`. None
uses BLAS, whose rounding may depend on where an array lies in memory.
"""

import builtins
import json
import math
import os
import pathlib
import re
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional

from croupier._graph.ops import table
from croupier._graph.probes import is_constant
from croupier._torch.unpatched import is_from

# These have the same name as a method, in torch and in NumPy, as far as each has them.
_NEW_ARRAY = """
    abs absolute add sub subtract mul multiply div divide true_divide neg negative pow power sqrt
    rsqrt square exp expm1 log log1p log2 log10 sin cos tan tanh arctan arctan2 atan atan2 sigmoid
    relu softmax log_softmax floor ceil round rint trunc sign reciprocal remainder mod clamp clip
    clamp_min clamp_max maximum minimum nan_to_num isnan isinf isfinite isin eq ne lt le gt ge
    logical_and logical_or logical_not logical_xor where masked_fill sum mean std var prod max min
    amax amin argmax argmin any all median percentile quantile nanmean nanstd nanmax nanmin ptp
    count_nonzero cumsum cumprod diff argsort topk unique nonzero argwhere flatnonzero bincount
    searchsorted digitize interp take gather index_select roll pad tril triu cat concat concatenate
    stack hstack vstack column_stack tile repeat repeat_interleave clone copy astype tolist item
    tensor array zeros ones full eye arange linspace zeros_like ones_like full_like new_zeros
    new_ones new_full new_tensor
"""
_MAYBE_A_VIEW = """
    flip fliplr flipud rot90 narrow unfold expand_as broadcast_to split chunk unbind diagonal
    atleast_1d atleast_2d type_as
"""
# For each module: the functions whose result is new, and those whose result may be an argument.
_ROWS: dict[ModuleType, tuple[str, str]] = {
    torch: (
        f"{_NEW_ARRAY} sort norm stft hann_window hamming_window",
        f"{_MAYBE_A_VIEW} is_tensor",
    ),
    np: (f"{_NEW_ARRAY} sort append insert delete", _MAYBE_A_VIEW),
    torch.nn.functional: ("pad one_hot normalize softmax", ""),
    math: (
        "sqrt exp log log1p log2 log10 sin cos tan tanh atan2 floor ceil pow isnan hypot radians",
        "",
    ),
    re: ("sub split findall", ""),
    os.path: ("join basename dirname split splitext normpath", ""),
    os: ("fspath", ""),
    json: ("load loads", ""),
    pathlib: ("Path PurePath", ""),
    builtins: (
        "abs all any bool chr dict divmod float int isinstance len list ord pow range round set "
        "sorted str",
        "enumerate filter map max min reversed slice sum tuple zip",
    ),
}
_OF_CONTAINERS = (
    "count index get keys values items union intersection difference sub findall most_common"
)
_OF_PATHS = "joinpath with_name with_stem with_suffix relative_to as_posix"
_OF_FILES = "read readline readlines"
_OF_IMAGES = "convert crop rotate getchannel"
# With one argument, these are methods of a path that write files.
WRITING_METHODS = frozenset({"replace", "copy"})

# For each function: whether its result is new, so that editing it changes nothing else.
FUNCTIONS: dict[Any, bool] = dict.fromkeys(table.FUNCTIONS, False) | {
    function: is_new
    for module, row in _ROWS.items()
    for names, is_new in zip(row, (True, False), strict=True)
    for function in (getattr(module, name, None) for name in names.split())
    if function is not None
    and (is_constant(function) or is_from(function, "re", "json", os.path.__name__))
}
METHODS: dict[str, bool] = {
    **dict.fromkeys(
        [*table.METHODS, *_MAYBE_A_VIEW.split(), *_OF_CONTAINERS.split(), "norm"], False
    ),
    **dict.fromkeys([name for name in dir(str) if name[0] != "_"], True),
    **dict.fromkeys(f"{_NEW_ARRAY} {_OF_PATHS} {_OF_FILES} {_OF_IMAGES}".split(), True),
}
# An array's `partition` and a `Counter`'s `subtract` work in place.
del METHODS["partition"], METHODS["subtract"]

# These change the object that they are called on. A tensor's `add` and `sort` do not.
_EDITS = "append extend insert pop remove reverse sort clear update add discard setdefault fill"
EDITING_METHODS = frozenset(
    [*_EDITS.split(), *(f"{name}_" for name in (*_NEW_ARRAY.split(), "zero", "fill"))]
)
ATTRIBUTES = frozenset(
    {"shape", "ndim", "dtype", "size", "T", "mT", "real", "imag", "values", "indices"}
    | {"name", "stem", "suffix", "parent", "parts", "width", "height", "mode"}
)
# With one of these, a pure function may write to an argument or a file, draw, or start a GPU.
_IMPURE = "out inplace in_place copy overwrite_input generator device pin_memory target dst output"
IMPURE_KEYWORDS = frozenset(_IMPURE.split())
