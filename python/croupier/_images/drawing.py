"""The generator that kernels draw from."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# It is a worker's generator while the main process, or a thread, does that worker's job.
GENERATOR: ContextVar[torch.Generator] = ContextVar("generator", default=torch.default_generator)

_DRAWS = (
    *(torch.rand, torch.randint, torch.randperm, torch.multinomial),
    *(torch.Tensor.uniform_, torch.Tensor.normal_),
)


@contextmanager
def scratch_generator() -> Iterator[None]:
    """Gives kernels a generator to throw away, while they are only tried out."""
    token = GENERATOR.set(torch.Generator())
    try:
        yield
    finally:
        GENERATOR.reset(token)


def drawing_as_kernels() -> AbstractContextManager[Any]:
    """Sends the draws of a library's transforms, on this thread, to `GENERATOR`."""
    generator = GENERATOR.get()
    return nullcontext() if generator is torch.default_generator else _DrawingFrom(generator)


class _DrawingFrom(TorchFunctionMode):
    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        redirected = {"generator": self._generator} if function in _DRAWS else {}
        return function(*args, **(kwargs or {}) | redirected)


@contextmanager
def as_global(generator: torch.Generator) -> Iterator[None]:
    """Lets any code draw from a worker's generator."""
    if generator is torch.default_generator:
        yield
        return
    token = GENERATOR.set(torch.default_generator)
    with torch.random.fork_rng([]):
        torch.set_rng_state(generator.get_state())
        try:
            yield
        finally:
            generator.set_state(torch.get_rng_state())
            GENERATOR.reset(token)
