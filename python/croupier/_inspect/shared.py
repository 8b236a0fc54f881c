"""Telling whether the main process could change what a running worker reads."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from croupier._inspect.objects import has_type, loading_objects, own_members


def holds_shared_memory(holders: Iterable[Any]) -> bool:
    found = loading_objects(holders, lambda _: False, lambda _: False)
    return any(_is_shared(member) for each in found for member in own_members(each))


def _is_shared(value: Any) -> bool:
    if has_type(value, torch.Tensor):
        return bool(value.is_shared())
    if has_type(value, np.ndarray):
        is_borrowed = value.base is not None and not has_type(
            value.base, (np.ndarray, torch.Tensor)
        )
        return is_borrowed or _is_shared(value.base)
    return str(type(value).__module__).startswith(("multiprocessing", "ctypes", "mmap"))
