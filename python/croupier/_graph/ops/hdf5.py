"""The rows of an h5py dataset. Where they lie plainly in its file, the gather reads them there."""

import mmap
import os
import sys
from types import FunctionType
from typing import Any

import numpy as np

from croupier._inspect.arrays import TORCH_DTYPES
from croupier._torch.unpatched import is_from


def _is_h5py(value: Any, *names: str) -> bool:
    classes = [getattr(sys.modules.get("h5py"), name, None) for name in names]
    if type(value) not in classes:
        return False
    getitem = type(value).__getitem__
    return type(getitem) is not FunctionType or is_from(getitem, "h5py")


def is_dataset(value: Any) -> bool:
    return _is_h5py(value, "Dataset")


def is_object(value: Any) -> bool:
    return _is_h5py(value, "Dataset", "Group", "File")


def is_read_only(value: Any) -> bool:
    return bool(value) and value.file.mode == "r" and not value.file.swmr_mode


def mapped(dataset: Any) -> Any:
    """An array over its bytes in the file. None if they are chunked, or need converting."""
    file, dtype = dataset.file, dataset.dtype
    is_plain = file.driver == "sec2" and not file.userblock_size and dtype in TORCH_DTYPES
    if not (is_plain and dataset.ndim and dataset.size and dataset.external is None):
        return None
    is_as_stored = dataset.id.get_type() == sys.modules["h5py"].h5t.py_create(dtype, logical=True)
    if not is_as_stored or (offset := dataset.id.get_offset()) is None:
        return None
    try:
        # A copy of the library's own descriptor would keep its lock on the file.
        with open(file.filename, "rb") as again:
            if not os.path.sameopenfile(again.fileno(), file.id.get_vfd_handle()):
                return None
            memory = mmap.mmap(again.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(dataset.shape, dtype, memory, offset)
    except (OSError, TypeError):
        return None
