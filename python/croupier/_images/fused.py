"""Running a transform on one image, with kernels for the steps that have them."""

from collections.abc import Callable
from typing import Any

from croupier._images.kernel import Kernel, kernel_for
from croupier._images.pixels import kind_of
from croupier._images.transforms import Description, describe, is_of_torchvision, steps_of
from croupier._torch.tensors import default_device_type, intercepts_operations


class Fused:
    """What `fuse` returns. It reads `transform` at each call, so it sees any edit."""

    def __init__(self, transform: Callable[..., Any]) -> None:
        self.transform = transform

    def __call__(self, *inputs: Any) -> Any:
        is_usual = default_device_type() == "cpu" and not intercepts_operations()
        if len(inputs) != 1 or not is_usual or not is_of_torchvision(self.transform):
            return self.transform(*inputs)
        (value,), at = inputs, 0
        descriptions = describe(steps := steps_of(self.transform))
        while at < len(steps):
            kernel = _kernel_for_image(steps[at:], descriptions[at:], value)
            if kernel is not None and (result := kernel(value)) is not None:
                value, at = result, at + kernel.length
            else:
                value, at = steps[at](value), at + 1
        return value

    def __repr__(self) -> str:
        return f"fuse({self.transform!r})"


def _kernel_for_image(
    steps: list[Any], descriptions: tuple[Description | None, ...], value: Any
) -> Kernel | None:
    if descriptions[0] is None or (kind := kind_of(value)) is None:
        return None
    kernel = kernel_for(steps, descriptions, kind, for_batches=False)
    return None if isinstance(kernel, str) else kernel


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
