"""A transform that moves pixels, as a step of the Rust kernel."""

import operator
from typing import Any

import torch

from croupier._core import ImageStep
from croupier._images.transforms import Description

_IS_BICUBIC = {"bilinear": False, "bicubic": True, 2: False, 3: True}


class NoKernelError(Exception):
    """These settings, or this kind of image, are left to torchvision."""


def image_step(
    transform: Any, description: Description, channels: int, *, is_pillow: bool, has_own_bytes: bool
) -> ImageStep:
    """`has_own_bytes` says that no value has changed yet, so that a fill colour is still a byte."""
    try:
        return _image_step(transform, description, channels, is_pillow, has_own_bytes)
    except (TypeError, ValueError, LookupError, OverflowError, AttributeError) as error:
        raise NoKernelError from error


def _image_step(
    step: Any, description: Description, channels: int, is_pillow: bool, has_own_bytes: bool
) -> ImageStep:
    name, is_v2 = description.name, description.is_v2
    if name.endswith("Flip"):
        return ImageStep.random_flip(step.p, "Vertical" in name)
    if name == "CenterCrop":
        return ImageStep.center_crop(step.size, has_own_bytes)
    if not is_pillow and type(getattr(step, "fill", 0)) not in (int, float):
        raise NoKernelError  # v1 refuses a colour for a tensor.
    if name == "Pad":
        return ImageStep.pad(_padding(step.padding), _fill(step, channels, has_own_bytes))
    if name == "RandomCrop":
        padding = _padding(step.padding or 0)
        if is_v2:  # It keeps them as left, right, top and bottom.
            padding = [padding[side] for side in (0, 2, 1, 3)]
        fill = _fill(step, channels, has_own_bytes) if any(padding) or step.pad_if_needed else None
        return ImageStep.random_crop(step.size, padding, bool(step.pad_if_needed), fill, is_v2)
    if not is_pillow:
        raise NoKernelError  # torch resizes a tensor with other rounding.
    is_bicubic = _IS_BICUBIC[getattr(step.interpolation, "value", step.interpolation)]
    if name == "RandomResizedCrop":
        logs = step._log_ratio if is_v2 else torch.tensor(step.ratio).log()
        if logs.dtype != torch.float32 or torch.get_default_dtype() != torch.float32:
            raise NoKernelError
        return ImageStep.random_resized_crop(
            step.size, step.scale, step.ratio, logs.tolist(), is_bicubic
        )
    size = [step.size] if type(step.size) is int else step.size
    if len(size) == 1:
        return ImageStep.resize_shorter(size[0], step.max_size, is_bicubic)
    if step.max_size is not None:
        raise NoKernelError
    return ImageStep.resize(size, is_bicubic)


def _padding(given: Any) -> list[int]:
    """Left, top, right and bottom."""
    sides = list(given) if isinstance(given, list | tuple) else [given]
    return list(map(operator.index, sides * {1: 4, 2: 2, 4: 1}[len(sides)]))


def _fill(step: Any, channels: int, has_own_bytes: bool) -> list[int] | None:
    if step.padding_mode == "reflect":
        return None
    fill = step._fill["others"] if hasattr(step, "_fill") else step.fill
    colour = list(fill) if isinstance(fill, list | tuple) else [fill]
    is_plain = step.padding_mode == "constant" and not isinstance(step.fill, dict)
    if not (is_plain and has_own_bytes and len(colour) in (1, channels)):
        raise NoKernelError
    if any(value != int(value) for value in colour):
        raise NoKernelError
    return [int(value) for value in colour * 3][:3]
