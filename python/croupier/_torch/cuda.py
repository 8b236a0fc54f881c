"""Counting GPUs before CUDA has started."""

import ctypes
import sys
import warnings

import torch

from croupier._torch.private import Need, private

_count_by_nvml = private(Need.GPU_COUNT, "torch.cuda", "_device_count_nvml")


def gpus_without_initialising() -> int | None:
    """None if only starting CUDA could tell."""
    if torch.cuda.is_initialized() or not torch.backends.cuda.is_built():
        return torch.cuda.device_count()
    if torch.version.hip or _count_by_nvml is None:
        return None
    with warnings.catch_warnings(action="ignore"):
        if (count := int(_count_by_nvml())) >= 0:
            return count
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    return None
