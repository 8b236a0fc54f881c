"""The questions that a proof asked of the dataset's objects.

A proof depends on nothing but the signatures of the answers. So it holds for any dataset that gives
the same ones, and is kept without keeping any data.
"""

import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from enum import Enum, auto
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._inspect.arrays import is_dense
from croupier._torch.tensors import is_ordinary_tensor
from croupier._torch.unpatched import origin_of

# A longer container is data, and is not gone through item by item.
MOST_ITEMS = 256
_LONGEST_TEXT = 4096


class Summary:
    """An answer that holds no data, and so is its own signature."""


MISSING = Summary()


class Guard(Enum):
    """How a pass notices that an answer has changed."""

    # It concerns a class, or the steps check for themselves. The next pass asks again.
    NONE = auto()
    # The gather asks before each batch. The function is one of Python's own, written in C.
    SAME_OBJECT = auto()
    EQUAL = auto()
    # A step works the answer out for each batch, as `__getitem__` does for each sample.
    RECOMPUTED = auto()


class Answer(int):
    """Among a probe's arguments, the answer of an earlier probe. Answer 0 is the dataset."""


class Probe(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    guard: Guard
    expected: Hashable

    def given(self, answers: Sequence[Any]) -> list[Any]:
        return [answers[each] if type(each) is Answer else each for each in self.arguments]


def replay(probes: Sequence[Probe], dataset: object) -> list[Any] | None:
    """The dataset's answers, if they all have the expected signatures."""
    answers = [dataset]
    try:
        for probe in probes:
            answers.append(answer := probe.function(*probe.given(answers)))
            if signature(answer) != probe.expected:
                return None
    except Exception:
        return None
    return answers


_BY_VALUE = frozenset(
    {bool, int, type(None), type(...), range, Summary, torch.dtype, torch.device}
    | {torch.Size, torch.memory_format, ModuleType}
)
_LIBRARIES = frozenset({"builtins", "torch", "numpy", "pandas", "collections", "pathlib"})
_LIBRARY_CALLABLES = (BuiltinFunctionType, np.ufunc, type(np.reshape))


def is_constant(value: Any) -> bool:
    """Whether it cannot change, and holds none of the user's data."""
    cls = type(value)
    if cls in _BY_VALUE or cls is float or isinstance(value, Summary | np.dtype):
        return True
    if cls is str or cls is bytes:
        return len(value) <= _LONGEST_TEXT
    if cls is tuple:
        return len(value) <= MOST_ITEMS and all(map(is_constant, value))
    if cls is slice:
        return is_constant((value.start, value.stop, value.step))
    if cls is FunctionType:
        return is_of_library(origin_of(value)[0])
    if isinstance(value, _LIBRARY_CALLABLES):
        return isinstance(getattr(value, "__self__", None), ModuleType | None)
    if isinstance(value, np.number | np.bool_):
        return cls.__module__ == "numpy"
    if not isinstance(value, type):
        return False
    # A class that `exec` has made may name a library as its module.
    module = sys.modules.get(value.__module__) if is_of_library(value.__module__) else None
    return value is type(None) or getattr(module, "__dict__", {}).get(value.__name__) is value


def is_of_library(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _LIBRARIES


def signature(value: Any) -> Hashable:
    """A constant's value, an array's layout, a function's code, or else just the type."""
    cls: Any = type(value)
    if cls in _BY_VALUE:
        return cls, value
    if cls is dict or cls is list:
        return cls
    if cls is torch.Tensor:
        if not (is_dense(value) and is_ordinary_tensor(value)):
            return cls
        return value.dtype, value.shape[1:], value.stride(), value.device, value.requires_grad
    if cls is np.ndarray or cls is np.memmap:
        return cls, value.dtype, value.shape[1:], value.strides
    if not is_constant(value):
        if cls is FunctionType:
            return value.__code__  # type: ignore[no-any-return]
        return "class" if isinstance(value, type) else "instance", weakref.ref(
            value if isinstance(value, type) else cls
        )
    if cls is tuple:
        return cls, *map(signature, value)
    if cls is slice:
        return cls, signature((value.start, value.stop, value.step))
    # -0.0 equals 0.0, and NaN does not equal itself.
    return cls, np.array(value).tobytes() if isinstance(value, float | np.generic) else value
