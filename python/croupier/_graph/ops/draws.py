"""Random draws: which calls take them, and which of those a batch can take at once."""

import random
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._graph.probes import is_constant

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
# Methods of those that change nothing but the generator.
_METHOD_NAMES = """
    random rand randn randint randrange integers uniform normal gauss standard_normal choice choices
    sample random_sample permutation beta betavariate binomial poisson exponential expovariate gamma
    dirichlet normalvariate lognormal
"""
METHODS = frozenset(_METHOD_NAMES.split())
_NAMES_IN_TORCH = (
    "rand rand_like randn randn_like randint randint_like randperm normal bernoulli multinomial"
)
OF_TORCH = frozenset(
    filter(is_constant, (getattr(torch, name) for name in _NAMES_IN_TORCH.split()))
)


def is_generator(value: Any) -> bool:
    return type(value) in _GENERATORS


def method_name(function: Any) -> str | None:
    """Its name, if it is a generator's method, such as `random.random` or `np.random.normal`."""
    name = getattr(function, "__name__", None) if callable(function) else None
    generator = getattr(function, "__self__", None) if name in METHODS else None
    is_method = is_generator(generator) and name not in getattr(generator, "__dict__", ())
    return name if is_method else None


class Request(NamedTuple):
    """A draw whose arguments are the same for all samples, and are single numbers or its size."""

    name: str
    # The numbers before the size, such as bounds.
    arguments: tuple[Any, ...]
    size: tuple[int, ...]
    dtype: torch.dtype | None = None


# For each draw that fills its result in order: how many numbers may come before the size. torch's
# normal draws are not here, since they come in blocks of sixteen.
_BATCHED_IN_TORCH = {"rand": 0, "randint": 2}
_BATCHED_IN_NUMPY = {"rand": 0, "randn": 0, "random": 0, "random_sample": 0, "standard_normal": 0}
_BATCHED_IN_NUMPY |= {"normal": 2, "uniform": 2, "randint": 2, "integers": 2}


def request_for(
    name: str,
    arguments: list[Any],
    keywords: list[Any],
    has_spread: bool,
    example: Any,
    generator: Any,
) -> Request | None:
    """The call as a request, if one larger draw gives the same numbers. `example` is its result."""
    name = "rand" if name == "rand_like" else name
    if generator is None:
        # torch's size comes last, and is a sequence wherever bounds come before it.
        most, allowed = _BATCHED_IN_TORCH.get(name), {"size", "dtype"}
        numbers = arguments[: len(arguments) - ("size" not in keywords)] if most else []
        is_usual = example.is_cpu and example.is_contiguous() and example.itemsize >= 4
    else:
        most, allowed = _BATCHED_IN_NUMPY.get(name), {"size"}
        numbers = arguments[:most]
        is_usual = type(generator) is not random.Random and np.asarray(example).itemsize == 8
        is_usual &= not most or len(arguments) <= most + 1
    if most is None or not is_usual or (has_spread and most) or not allowed.issuperset(keywords):
        return None
    if not all(type(each) in (int, float) for each in numbers):
        return None
    dtype = example.dtype if generator is None else None
    return Request(name, tuple(numbers), tuple(np.shape(example)), dtype)


def _draw(request: Request, generator: Any, size: tuple[int, ...]) -> Any:
    if generator is None:
        return getattr(torch, request.name)(*request.arguments, size=size, dtype=request.dtype)
    draw = getattr(generator, request.name)
    if request.name in ("rand", "randn"):
        return draw(*size)
    return draw(*request.arguments, size=size or None)


def draw_batch(request: Request, generator: Any, count: int) -> Any:
    return _draw(request, generator, (count, *request.size))


def draw_each(request: Request, generator: Any, count: int) -> Iterator[Any]:
    """One sample's draw at each step, so that other draws can come in between."""
    return map(_draw, repeat(request, count), repeat(generator), repeat(request.size))


def as_batch(drawn: Any) -> torch.Tensor:
    """The result of `draw_batch`, or the list of those of `draw_each`, as one tensor."""
    if not torch.is_tensor(drawn if type(drawn) is not list else drawn[0]):
        return torch.from_numpy(np.asarray(drawn))
    return torch.stack(drawn) if type(drawn) is list else drawn
