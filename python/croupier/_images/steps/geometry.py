"""The transforms that move pixels."""

import operator
from typing import Any

import torch

from croupier._core import ImageStep
from croupier._images.steps.given import Given, NoKernelError, Trait, below, filter_of, is_v2


def horizontal_flip(step: Any, _: Given) -> ImageStep:
    return ImageStep.chance(below(step.p), ImageStep.flip(False))


def vertical_flip(step: Any, _: Given) -> ImageStep:
    return ImageStep.chance(below(step.p), ImageStep.flip(True))


def center_crop(step: Any, given: Given) -> ImageStep:
    return ImageStep.center_crop(step.size, given.has_own_bytes)


def pad(step: Any, given: Given) -> ImageStep:
    return ImageStep.pad(_padding(step.padding), _border(step, given, is_used=True))


def random_crop(step: Any, given: Given) -> ImageStep:
    padding = _padding(step.padding or 0)
    if is_v2(step):  # It keeps them as left, right, top and bottom.
        padding = [padding[side] for side in (0, 2, 1, 3)]
    fill = _border(step, given, is_used=any(padding) or step.pad_if_needed)
    return ImageStep.random_crop(step.size, padding, bool(step.pad_if_needed), fill, is_v2(step))


def resize(step: Any, given: Given) -> ImageStep:
    size, resample = [step.size] if type(step.size) is int else step.size, _resample(step, given)
    if len(size) == 1:
        return ImageStep.resize_shorter(size[0], step.max_size, resample)
    if step.max_size is not None:
        raise NoKernelError
    return ImageStep.resize(size, resample)


def random_resized_crop(step: Any, given: Given) -> ImageStep:
    return ImageStep.random_resized_crop(
        step.size, step.scale, step.ratio, log_ratio(step), _resample(step, given)
    )


def log_ratio(step: Any) -> list[float]:
    logs = step._log_ratio if is_v2(step) else torch.tensor(step.ratio).log()
    if logs.dtype != torch.float32:
        raise NoKernelError
    return logs.tolist()


def random_rotation(step: Any, given: Given) -> ImageStep:
    how = given.sampling(step.interpolation, given.fill_of(step))
    return ImageStep.random_rotation(step.degrees, bool(step.expand), step.center, how)


def random_affine(step: Any, given: Given) -> ImageStep:
    how, bounds = given.sampling(step.interpolation, given.fill_of(step)), step.shear or ()
    shear = [bounds[:2] or None, bounds[2:] or None]
    return ImageStep.random_affine(
        step.degrees, step.translate, step.scale, shear, step.center, how, is_v2(step)
    )


def _resample(step: Any, given: Given) -> int:
    given.computes()
    given.traits |= Trait.RESIZES
    return filter_of(step.interpolation)


def _padding(given: Any) -> list[int]:
    """Left, top, right and bottom."""
    sides = list(given) if isinstance(given, list | tuple) else [given]
    return list(map(operator.index, sides * {1: 4, 2: 2, 4: 1}[len(sides)]))


def _border(step: Any, given: Given, *, is_used: bool) -> list[int] | None:
    """The colour to pad with. None for a reflection."""
    if not given.is_pillow and type(step.fill) not in (int, float):
        raise NoKernelError  # v1 refuses a colour for a tensor.
    if not is_used or step.padding_mode == "reflect":
        return None
    if step.padding_mode != "constant" or (fill := given.fill_of(step)) is None:
        raise NoKernelError
    return given.colour(fill)
