"""What would give a dataset the whole-batch path. This only words a hint, so it may guess."""

import dis
from itertools import pairwise
from types import FunctionType

import numpy as np
import torch

USE_ARRAY_DATASET = "hold its columns in a croupier.ArrayDataset"


def advice_for(dataset: object) -> str:
    if isinstance(dataset, list | tuple | range):
        return "if its samples are numbers and arrays, pass croupier.materialize(dataset)"
    if hasattr(type(dataset), "to_numpy"):
        return USE_ARRAY_DATASET
    values = getattr(dataset, "__dict__", {}).values()
    if not any(
        isinstance(value, torch.Tensor | np.ndarray) or hasattr(type(value), "to_numpy")
        for value in values
    ):
        return (
            "if a sample is the same at each read and all fit in memory, pass "
            "croupier.materialize(dataset); else raise num_workers"
        )
    if _slices_from_its_index(getattr(type(dataset), "__getitem__", None)):
        return "if its samples are sliding windows, use croupier.WindowDataset"
    return (
        f"{USE_ARRAY_DATASET}, and move the rest to batch_transform=; or, if a sample is the same "
        "at each read, pass croupier.materialize(dataset)"
    )


def _slices_from_its_index(getitem: object) -> bool:
    """Whether the code has a slice that ends in a sum, as `self.data[i : i + n]` does."""
    steps = list(dis.get_instructions(getitem)) if isinstance(getitem, FunctionType) else []
    return any(
        before.argrepr == "+" and step.opname in ("BUILD_SLICE", "BINARY_SLICE")
        for before, step in pairwise(steps)
    )
