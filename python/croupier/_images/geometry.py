"""The transforms that move pixels, each as a step of the Rust kernel."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from croupier._core import ImageStep

_IS_BICUBIC = {"bilinear": False, "bicubic": True, 2: False, 3: True}


class NoKernelError(Exception):
    """These settings, or this kind of image, are left to torchvision."""


class Given(NamedTuple):
    """What a step is given."""

    channels: int
    is_v2: bool
    is_pillow: bool
    # Whether no value has changed yet, so that a fill colour is still a byte.
    has_own_bytes: bool


StepMaker = Callable[[Any, Given], ImageStep]


def horizontal_flip(step: Any, _: Given) -> ImageStep:
    return ImageStep.random_flip(step.p, False)


def vertical_flip(step: Any, _: Given) -> ImageStep:
    return ImageStep.random_flip(step.p, True)


def center_crop(step: Any, given: Given) -> ImageStep:
    return ImageStep.center_crop(step.size, given.has_own_bytes)


def pad(step: Any, given: Given) -> ImageStep:
    return ImageStep.pad(_padding(step.padding), _fill(step, given, is_used=True))


def random_crop(step: Any, given: Given) -> ImageStep:
    padding = _padding(step.padding or 0)
    if given.is_v2:  # It keeps them as left, right, top and bottom.
        padding = [padding[side] for side in (0, 2, 1, 3)]
    fill = _fill(step, given, is_used=any(padding) or step.pad_if_needed)
    return ImageStep.random_crop(step.size, padding, bool(step.pad_if_needed), fill, given.is_v2)


def resize(step: Any, given: Given) -> ImageStep:
    size = [step.size] if type(step.size) is int else step.size
    if len(size) == 1:
        return ImageStep.resize_shorter(size[0], step.max_size, _is_bicubic(step, given))
    if step.max_size is not None:
        raise NoKernelError
    return ImageStep.resize(size, _is_bicubic(step, given))


def random_resized_crop(step: Any, given: Given) -> ImageStep:
    logs = step._log_ratio if given.is_v2 else torch.tensor(step.ratio).log()
    if logs.dtype != torch.float32 or torch.get_default_dtype() != torch.float32:
        raise NoKernelError
    return ImageStep.random_resized_crop(
        step.size, step.scale, step.ratio, logs.tolist(), _is_bicubic(step, given)
    )


def _is_bicubic(step: Any, given: Given) -> bool:
    if not given.is_pillow:
        raise NoKernelError  # torch resizes a tensor with other rounding.
    return _IS_BICUBIC[getattr(step.interpolation, "value", step.interpolation)]


def _padding(given: Any) -> list[int]:
    """Left, top, right and bottom."""
    sides = list(given) if isinstance(given, list | tuple) else [given]
    return list(map(operator.index, sides * {1: 4, 2: 2, 4: 1}[len(sides)]))


def _fill(step: Any, given: Given, *, is_used: bool) -> list[int] | None:
    if not given.is_pillow and type(step.fill) not in (int, float):
        raise NoKernelError  # v1 refuses a colour for a tensor.
    if not is_used or step.padding_mode == "reflect":
        return None
    fill = step._fill["others"] if hasattr(step, "_fill") else step.fill
    colour = list(fill) if isinstance(fill, list | tuple) else [fill]
    is_plain = step.padding_mode == "constant" and not isinstance(step.fill, dict)
    if not (is_plain and given.has_own_bytes and len(colour) in (1, given.channels)):
        raise NoKernelError
    if any(value != int(value) for value in colour):
        raise NoKernelError
    return [int(value) for value in colour * 3][:3]
