"""What makes a class or a module of ours pass for torch's."""

import sys
from abc import ABCMeta
from collections.abc import Callable
from types import ModuleType
from typing import Any


class DropIn(metaclass=ABCMeta):  # noqa: B024  (ABCMeta is here for its subclass hook)
    """Listed after a torch class, makes instances of that class count as instances of ours.

    Otherwise `isinstance(sampler, DistributedSampler)` would silently turn false for the samplers
    that frameworks make. The metaclass is plain `ABCMeta`, so that users can still mix in ABCs
    and protocols, on either side.
    """

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        if DropIn in cls.__bases__:
            torch_class = next(base for base in cls.__mro__ if base.__module__.startswith("torch."))
            return issubclass(other, torch_class)
        return NotImplemented


def forward_to(torch_module: ModuleType, our_name: str) -> Callable[[str], Any]:
    """A module `__getattr__` for the other names that programs import from torch's module.

    `from torch.utils.data.dataloader import RandomSampler` works by accident, and people rely on
    it. Where Croupier has its own version of such a name, they get that.
    """

    def look_up(name: str) -> Any:
        if name.startswith("__") or not hasattr(torch_module, name):
            raise AttributeError(f"module {our_name!r} has no attribute {name!r}")
        package = vars(sys.modules["croupier"])
        is_replaced = name in package.get("__all__", ())
        return package[name] if is_replaced else getattr(torch_module, name)

    return look_up
