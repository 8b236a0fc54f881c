"""Finding out which epoch a sampler or a dataset was last given."""

import ast
import weakref
from collections.abc import Callable
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

from croupier._inputs.numbers import to_python_scalar
from croupier._inspect.source_code import definition_of


def epoch_of(holder: Any) -> int | None:
    """Its last epoch: from `epoch`, or else from where `set_epoch` or a hook has stored it."""
    if type(epoch := getattr(holder, "epoch", None)) is int:
        return epoch
    if epoch is None:
        hook = getattr(holder, "__dict__", {}).get("set_epoch")
        name = _stored_as(getattr(type(holder), "set_epoch", None))
        epoch = getattr(holder, name, None) if name else getattr(hook, "epoch", None)
    return epoch if isinstance(epoch := to_python_scalar(epoch), int) else None


@lru_cache(maxsize=256)
def _stored_as(set_epoch: Any) -> str | None:
    """The attribute that the method sets, if it has a line such as `self._epoch = epoch`."""
    definition = definition_of(set_epoch) if type(set_epoch) is FunctionType else None
    statements = definition.node.body if definition else None
    for node in statements if isinstance(statements, list) else ():
        match node:
            case ast.Assign([ast.Attribute(ast.Name(owner), name)], ast.Name(value)):
                is_private = name.startswith("__")
                if (owner, value) == set_epoch.__code__.co_varnames[:2] and not is_private:
                    return name
    return None


def watch_set_epoch(holder: Any) -> None:
    """Installs a hook, if its `set_epoch` keeps the number nowhere that can be read."""
    method = getattr(type(holder), "set_epoch", None)
    is_unseen = callable(method) and epoch_of(holder) is None and _stored_as(method) is None
    if is_unseen and "set_epoch" not in getattr(holder, "__dict__", ()):
        EpochHook(holder).install(holder)


class EpochHook:
    """An instance's `set_epoch`, which notes the number and calls that of its class, if any."""

    def __init__(self, holder: Any, epoch: Any = None) -> None:
        self.holder = weakref.ref(holder) if hasattr(holder, "__weakref__") else lambda: None
        self.epoch = epoch

    def install(self, holder: Any) -> None:
        """Puts this hook on the instance, unless the user has put a `set_epoch` there."""
        if self.holder() is holder and hasattr(holder, "__dict__"):
            old = vars(holder).get("set_epoch", self)
            if isinstance(old, EpochHook):
                self.epoch, vars(holder)["set_epoch"] = old.epoch, self

    def method(self) -> Callable[..., Any] | None:
        function = getattr(type(holder := self.holder()), "set_epoch", None)
        return None if function is None else partial(function, holder)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if (method := self.method()) is None:
            return None
        self.epoch = next(iter((*arguments, *options.values())), None)
        return method(*arguments, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return EpochHook, (self.holder(), self.epoch)
