"""Telling whether the main process could change what a running worker reads."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from croupier._inspect.objects import has_type, loading_objects, own_members


def holds_shared_memory(holders: Iterable[Any]) -> bool:
    return any(_is_shared(part) for each in loading_objects(holders) for part in own_members(each))


def _is_shared(value: Any) -> bool:
    if has_type(value, torch.Tensor):
        return bool(value.is_shared())
    if has_type(value, np.ndarray):
        # Memory that belongs to neither an array nor a tensor may be a shared buffer.
        is_owned = has_type(value.base, (type(None), np.ndarray, torch.Tensor))
        return not is_owned or _is_shared(value.base)
    return str(type(value).__module__).startswith(("multiprocessing", "ctypes", "mmap"))
