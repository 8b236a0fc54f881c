"""Running a transform on one image, with kernels for the steps that have them."""

import math
from collections.abc import Callable
from typing import Any

import torch

from croupier._images.kernel import Kernel, kernel_for
from croupier._images.pixels import Holder, Kind, kind_of
from croupier._images.transforms import (
    TransformWatch,
    describe,
    is_of_torchvision,
    steps_of,
)
from croupier._torch.tensors import default_device_type, intercepts_operations

_PATIENCE = 8
# Below this, torchvision converts an image sooner than a kernel can be called.
_FEWEST_CONVERTED_PIXELS = 64 * 64


class Fused:
    """What `fuse` returns. It reads `transform` at each call, so it sees any edit."""

    _route: "_Route | None" = None

    def __init__(self, transform: Callable[..., Any]) -> None:
        self.transform = transform

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        transform, route = self.transform, self._route
        is_usual = default_device_type() == "cpu" and not intercepts_operations()
        if len(inputs) != 1 or options or not is_usual or not is_of_torchvision(transform):
            return transform(*inputs, **options)
        if route is None or not route.watch.is_unchanged(transform):
            route = self._route = _Route(transform)
        return route.run(inputs[0])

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
        self._kernels: dict[tuple[int, Kind], Kernel | str] = {}
        self.misses = 0

    def run(self, value: Any) -> Any:
        steps, at, self.misses = self._steps, 0, self.misses + 1
        while at < len(steps):
            kernel = self._kernel_for(at, value)
            if type(kernel) is Kernel and (result := kernel(value)) is not None:
                value, at, self.misses = result, at + kernel.length, 0
            else:
                value, at = steps[at](value), at + 1
        return value

    def _kernel_for(self, at: int, image: Any) -> Kernel | str | None:
        # What torchvision makes of a tensor has strides that depend on that tensor's.
        step = self._descriptions[at]
        if step is None or (isinstance(image, torch.Tensor) and step.name != "ToPILImage"):
            return None
        if (kind := kind_of(image)) is None:
            return None
        if (at, kind) not in self._kernels:
            rest = self._steps[at:], self._descriptions[at:]
            self._kernels[at, kind] = kernel_for(*rest, kind, for_batches=False)
        kernel = self._kernels[at, kind]
        if type(kernel) is Kernel and kernel.length == 1 and not step.resizes:
            pixels = math.prod(image.size if kind.holder is Holder.PILLOW else image.shape)
            return kernel if pixels >= _FEWEST_CONVERTED_PIXELS else None
        return kernel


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
