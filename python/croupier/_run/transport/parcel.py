"""Sending a worker that is not forked all that it needs, lambdas and a notebook's classes too."""

import io
import os
import pickle
import random
import sys
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from multiprocessing.reduction import DupFd, ForkingPickler
from types import FunctionType
from typing import IO, Any, ClassVar

import cloudpickle
import numpy as np
import torch

from croupier._inspect.samples import attributes_of
from croupier._run.transport.segments import file_in_memory
from croupier._torch.unpatched import origin_of

_HAS_CODE: ContextVar[bool] = ContextVar("has_code")


@dataclass
class Parcel:
    """The target of a worker process."""

    function: Callable[..., Any]
    arguments: list[Any]

    def __call__(self) -> None:
        self.function(*self.arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        """Goes by file: a pipe would hold up the next worker until this one had imported torch."""
        if os.name != "posix":
            has_code = self._write(buffer := io.BytesIO())
            return _load, (io.BytesIO(buffer.getvalue()), has_code)
        file = file_in_memory()
        weakref.finalize(self, file.close)
        has_code = self._write(file)
        file.seek(0)
        return _open_and_load, (DupFd(file.fileno()), has_code)

    def _write(self, file: IO[bytes]) -> bool:
        """Pickles the call. Returns whether that took any code, which torch could not send."""
        try:
            (pickler := _Pickler(file)).dump(partial(self.function, *self.arguments))
            pickler.dump(pickler.of_notebook.copy())
        except Exception as error:
            place = _unpicklable_in(self.arguments, "", set()) or "one of the loader's objects"
            error.add_note(
                f"{place} cannot be pickled, as a worker that is not forked needs it to be. "
                "Make it in the worker, at the first read or in worker_init_fn"
            )
            raise
        return pickler.has_sent_code


def _open_and_load(descriptor: Any, has_code: bool) -> Any:
    return _load(open(descriptor.detach(), "rb"), has_code)


def _load(file: IO[bytes], has_code: bool) -> Any:
    _HAS_CODE.set(has_code)
    with file:
        target = (unpickler := pickle.Unpickler(file)).load()
        # A batch may hold an object of such a class, and pickle looks that up by its name.
        vars(sys.modules["__main__"]).update(unpickler.load())
    return target


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    dispatch_table: ClassVar[Any] = ChainMap(
        vars(ForkingPickler)["_extra_reducers"], cloudpickle.Pickler.dispatch_table
    )

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.has_sent_code = False
        self.of_notebook: dict[str, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        for at, generator in enumerate(_global_generators()):
            if value is generator:
                return _generator_in_worker, (at, pickle.dumps(value))
        if not isinstance(value, type | FunctionType):
            return NotImplemented
        names, name = vars(sys.modules["__main__"]), value.__qualname__
        if value.__module__ == "__main__" and names.get(name) is value:
            # A worker runs a script again, and so has its code.
            if os.path.isfile(names.get("__file__", "")):
                return NotImplemented
            self.of_notebook[name] = value
        if isinstance(value, FunctionType) and value.__globals__ is names:
            self.globals_ref.setdefault(id(names), _MainGlobals())
        reduced = super().reducer_override(value)
        self.has_sent_code |= reduced is not NotImplemented and value.__module__ != "builtins"
        return reduced


def _global_generators() -> tuple[Any, ...]:
    return torch.default_generator, random.random.__self__, np.random.rand.__self__  # type: ignore[attr-defined]


def _generator_in_worker(at: int, pickled: bytes) -> Any:
    """torch sends a copy, which is not seeded. What torch cannot send acts as after a fork."""
    return _global_generators()[at] if _HAS_CODE.get() else pickle.loads(pickled)


class _MainGlobals:
    """Arrives as the globals of the script's functions, so that a lambda sees what they assign."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _main_globals, ()


def _main_globals() -> dict[str, Any]:
    names = vars(sys.modules["__main__"])
    functions = (each for each in names.values() if type(each) is FunctionType)
    own = (each.__globals__ for each in functions if origin_of(each)[0] == "__mp_main__")
    return next(own, names)


def _unpicklable_in(value: Any, path: str, seen: set[int]) -> str | None:
    """The path from the user's outermost object to a part that cannot be pickled, if any."""
    if id(value) in seen or _can_be_pickled(value):
        return None
    seen.add(id(value))
    cls = type(value)
    if not path and not cls.__module__.startswith(("builtins", "croupier", "functools")):
        path = cls.__name__
    places = (_unpicklable_in(part, path and path + step, seen) for step, part in _parts_of(value))
    return next(filter(None, places), path or cls.__name__)


def _parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return ((f"[{key!r}]", part) for key, part in items)
    try:
        return ((f".{name}", part) for name, part in attributes_of(value).items())
    except TypeError:  # It is of a class that is written in C.
        return iter(())


def _can_be_pickled(value: Any) -> bool:
    try:
        with open(os.devnull, "wb") as nowhere:
            _Pickler(nowhere).dump(value)
    except Exception:
        return False
    return True
