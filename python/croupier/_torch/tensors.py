"""Making tensors, and telling whether anything stands between a tensor and its bytes."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch.autograd import forward_ad
from torch.utils import dlpack

from croupier._torch.private import MISSING, Need, private

# The public `from_dlpack` wraps this in Python code that takes as long again.
from_dlpack_capsule = private(Need.ALLOCATION, "torch", "_C._from_dlpack") or dlpack.from_dlpack
_new_shared = private(Need.ALLOCATION, "torch", "UntypedStorage._new_shared")

_find = partial(private, Need.TENSORS, "torch")
_is_zero = _find("Tensor._is_zerotensor")
_is_functional = _find("_is_functional_tensor")
_is_wrapped = _find("_C._functorch.is_functorch_wrapped_tensor")
_function_modes = _find("_C._len_torch_function_stack")
_function_mode_at = _find("_C._get_function_stack_at")
_dispatch_modes = _find("_C._len_torch_dispatch_stack")
_default_device = _find("_C._get_default_device")
_DeviceContext = private(Need.TENSORS, "torch.utils._device", "DeviceContext")
private(Need.TENSORS, "torch.autograd.forward_ad", "_current_level")
_CAN_INSPECT = Need.TENSORS not in MISSING
# From torch 2.10, Rust can read a list of tensors without a call of Python for each.
HAS_EXCHANGE_API = hasattr(torch.Tensor, "__dlpack_c_exchange_api__")


def shared_empty(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """A tensor that is born in shared memory. `share_memory_` would copy one there."""
    if _new_shared is None:
        tensor = torch.empty(shape, dtype=dtype, device="cpu")
        tensor.share_memory_()
        return tensor
    storage = _new_shared(math.prod(shape) * dtype.itemsize)
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage).view(shape)


def is_ordinary_tensor(tensor: torch.Tensor) -> bool:
    """Whether its bytes are its values: it is no wrapper, and has no lazy transform or names."""
    return _CAN_INSPECT and not (
        tensor.is_conj()
        or tensor.is_neg()
        or _is_zero(tensor)
        or _is_functional(tensor)
        or _is_wrapped(tensor)
        or any(getattr(tensor, "names", ()))
    )


def intercepts_operations() -> bool:
    """Whether something may be active that would see, or change, each sample's operations."""
    if not _CAN_INSPECT:
        return True
    for depth in range(_function_modes()):
        if type(_function_mode_at(depth)) is not _DeviceContext:
            return True
    return _dispatch_modes() > 0 or forward_ad._current_level >= 0


def default_device_type() -> str:
    # `set_default_device` works through a mode. `get_default_device` takes twenty times as long.
    if not _CAN_INSPECT or _function_modes() > 0:
        return torch.empty(0).device.type
    return _default_device()  # type: ignore[no-any-return]
