"""Learning of the calls of `set_epoch` that Lightning and Fabric make on a loader's sampler."""

import weakref
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from traceback import walk_stack
from types import FrameType
from typing import Any

from croupier._index.rounds import CURRENT_ROUNDS

_LIGHTNING = frozenset({"lightning", "lightning_fabric", "pytorch_lightning"})

# Takes the epoch, and the sampler's own `set_epoch` if it has one, which it has to call.
Listener = Callable[[int, Callable[[int], object] | None], None]


class EpochHook:
    """An instance's `set_epoch`. It holds the listener weakly, and a deep copy has none."""

    is_loaders_hook = True

    def __init__(self, sampler: Any, listener: Listener | None = None) -> None:
        self._sampler = weakref.ref(sampler)
        self._listener = None if listener is None else weakref.WeakMethod(listener)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        sampler = self._sampler()
        method = getattr(type(sampler), "set_epoch", None)
        bound = None if method is None else partial(method, sampler)
        listener = None if self._listener is None else self._listener()
        # A framework passes just the number. During a draw, the loader or the sampler calls.
        if listener and len(arguments) == 1 and not options and CURRENT_ROUNDS.get() is None:
            return listener(arguments[0], bound)
        return None if bound is None else bound(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return EpochHook, (self._sampler(),)


def is_from_lightning(frame: FrameType) -> bool:
    """Whether Lightning or Fabric has made the call, perhaps through a wrapper of the loader."""
    modules = (str(each.f_globals.get("__name__")) for each, _ in walk_stack(frame))
    packages = takewhile("croupier".__ne__, (name.partition(".")[0] for name in modules))
    return not _LIGHTNING.isdisjoint(packages)


def listen_to(sampler: Any, listener: Listener) -> None:
    can_hold_hook = hasattr(sampler, "__dict__") and hasattr(sampler, "__weakref__")
    # A function that the user has put on the instance stays.
    if can_hold_hook and type(vars(sampler).get("set_epoch")) in (type(None), EpochHook):
        vars(sampler)["set_epoch"] = EpochHook(sampler, listener)
