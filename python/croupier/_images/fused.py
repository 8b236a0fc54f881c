"""Running a transform on one image, with kernels for the steps that have them."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from croupier._images.kernel import Kernel
from croupier._images.masks import Annotated
from croupier._images.pixels import Kind, is_reversed, kind_of
from croupier._images.runs import kernel_for
from croupier._images.steps.given import is_v2
from croupier._images.transforms import TransformWatch, describe, is_library_transform, steps_of
from croupier._inspect.samples import is_builtin_container
from croupier._torch.tensors import default_device_type, intercepts_operations

_PATIENCE = 8


class Fused:
    """What `fuse` returns. It reads `transform` at each call, so it sees any edit."""

    _route: "_Route | None" = None

    def __init__(self, transform: Callable[..., Any]) -> None:
        self.transform = transform

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        transform, route = self.transform, self._route
        is_usual = default_device_type() == "cpu" and not intercepts_operations()
        takes_inputs = len(inputs) == 1 or (inputs and is_v2(transform))
        if options or not (takes_inputs and is_usual and is_library_transform(transform)):
            return transform(*inputs, **options)
        if route is None or not route.watch.is_unchanged(transform):
            route = self._route = _Route(transform)
        if len(inputs) == 1:
            return route.run(inputs[0])
        return route.run(inputs, lambda step, inputs: step(*inputs))

    @property
    def is_idle(self) -> bool:
        """Whether no kernel has suited the last few images, so that it only costs time."""
        return self._route is not None and self._route.misses >= _PATIENCE

    def __getstate__(self) -> dict[str, Any]:
        return {"transform": self.transform}

    def __repr__(self) -> str:
        return f"fuse({self.transform!r})"


class _Route:
    """A transform's steps as they stand, and the kernels that have been found for them."""

    def __init__(self, transform: Any) -> None:
        self.watch, self._steps = TransformWatch(transform), steps_of(transform)
        self._descriptions = describe(self._steps)
        self._kernels: dict[tuple[int, int, Kind], Kernel | str] = {}
        self.misses = 0

    def run(self, value: Any, call: Callable[[Any, Any], Any] = operator.call) -> Any:
        steps, at, self.misses = self._steps, 0, self.misses + 1
        while at < len(steps):
            result, length = self._by_kernel(at, value)
            value, at = result if length else call(steps[at], value), at + (length or 1)
            self.misses *= not length
        return value

    def _by_kernel(self, at: int, value: Any) -> tuple[Any, int]:
        """The result of the longest kernel that takes the value, and how many steps that is."""
        image, end = value, len(self._steps)
        if sample := is_builtin_container(value) and Annotated.of(value):
            image = sample.image
            end = at + sample.usable_steps(self._steps[at:], self._descriptions[at:])
        while kernel := self._kernel_for(at, end, image):
            end = at + kernel.length
            result = sample.transformed(kernel, self._steps[at:end]) if sample else kernel(image)
            if result is not None:
                return result, kernel.length
            end -= 1
        return None, 0

    def _kernel_for(self, at: int, end: int, image: Any) -> Kernel | None:
        # torchvision keeps something of a tensor's strides, and refuses an array's negative ones.
        needs_pillow = isinstance(image, torch.Tensor) or is_reversed(image)
        step = self._descriptions[at] if at < end else None
        if step is None or (needs_pillow and step.cls.__name__ != "ToPILImage"):
            return None
        if (kind := kind_of(image)) is None:
            return None
        if (at, end, kind) not in self._kernels:
            rest = self._steps[at:end], self._descriptions[at:end]
            self._kernels[at, end, kind] = kernel_for(*rest, kind, for_batches=False)
        return None if isinstance(kernel := self._kernels[at, end, kind], str) else kernel


def fuse(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A faster form of a torchvision transform, with the same output and the same draws.

    Each run of steps that Croupier knows becomes one Rust kernel. Any other step runs as it is.

    >>> fuse(abs)(-1)
    1
    """
    if not callable(transform):
        raise TypeError(
            f"transform is of type {type(transform).__name__}, not a function; put a list of "
            "transforms into a Compose"
        )
    return Fused(unfused(transform))


def unfused(transform: Any) -> Any:
    return transform.transform if type(transform) is Fused else transform
