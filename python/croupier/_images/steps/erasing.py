"""`RandomErasing`, which writes over the kernel's output."""

import copy
from collections.abc import Callable
from typing import Any

import torch

from croupier._core import ImageStep
from croupier._images.steps.geometry import log_ratio
from croupier._images.steps.given import Given, NoKernelError, Size, Trait, below


def output_bytes(given: Given) -> Callable[[torch.Tensor], bytes]:
    """Returns the function that takes erased values through the kernel's later steps."""
    # Before it is made float, an image may still be the dataset's own, and be erased in place.
    if given.is_pillow or not given.dtype.is_floating_point:
        raise NoKernelError
    given.traits |= Trait.ERASES
    later, dtype, channels = copy.deepcopy(given.later), given.dtype, given.channels
    cls: type[torch.Tensor] = given.cls

    def as_output(values: torch.Tensor) -> bytes:
        values = values.to(dtype).expand(channels, -1, -1).contiguous().as_subclass(cls)
        for step in later:
            values = step(values)
        return values.as_subclass(torch.Tensor).flatten().view(torch.uint8).numpy().tobytes()

    return as_output


def random_erasing(step: Any, given: Given) -> ImageStep:
    as_output, channels = output_bytes(given), given.channels

    def noise(within: Size, size: Size) -> ImageStep:
        values = torch.empty(channels, *size, dtype=torch.float32).normal_()
        top, left = (int(torch.randint(a - b + 1, ())) for a, b in zip(within, size, strict=True))
        return ImageStep.erase(top, left, size, as_output(values))

    if step.scale[0] > step.scale[1] or step.ratio[0] > step.ratio[1]:
        raise NoKernelError
    values: Any
    if step.value is None or isinstance(step.value, str):
        values = given.in_python(noise)
    else:
        values = as_output(torch.tensor(step.value, dtype=torch.float32).view(-1, 1, 1))
    erasing = ImageStep.random_erasing(step.scale, log_ratio(step), values)
    return ImageStep.chance(below(step.p), erasing)
