"""Sending a worker that is not forked all that it needs, lambdas and a notebook's classes too."""

import io
import os
import pickle
import sys
import weakref
from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from multiprocessing.reduction import DupFd, ForkingPickler
from types import FunctionType
from typing import IO, Any, ClassVar

import cloudpickle

from croupier._inspect.samples import attributes_of
from croupier._run.transport.segments import file_in_memory


@dataclass
class Parcel:
    """The target of a worker process."""

    function: Callable[..., Any]
    arguments: list[Any]

    def __call__(self) -> None:
        self.function(*self.arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pipe would keep the next worker waiting until this one had imported torch."""
        if os.name != "posix":
            self._write(buffer := io.BytesIO())
            return _load, (io.BytesIO(buffer.getvalue()),)
        file = file_in_memory()
        weakref.finalize(self, file.close)
        self._write(file)
        file.seek(0)
        return _open_and_load, (DupFd(file.fileno()),)

    def _write(self, file: IO[bytes]) -> None:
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


def _open_and_load(descriptor: Any) -> Any:
    return _load(open(descriptor.detach(), "rb"))


def _load(file: IO[bytes]) -> Any:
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
        self.of_notebook: dict[str, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        names = vars(sys.modules["__main__"])
        is_code = isinstance(value, type | FunctionType) and value.__module__ == "__main__"
        if is_code and names.get(name := value.__qualname__) is value:
            # A worker runs a script again, and so has its code, with its own globals.
            if os.path.isfile(names.get("__file__", "")):
                return NotImplemented
            self.of_notebook[name] = value
        return super().reducer_override(value)


def _unpicklable_in(value: Any, path: str, seen: set[int]) -> str | None:
    """The way to it from the first object that is the user's. None if all can be pickled."""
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
