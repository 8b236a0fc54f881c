"""What differs between builds of Pillow and torch, found by trying each possibility once."""

from collections.abc import Callable
from functools import cache
from itertools import product, starmap
from typing import Any

import numpy as np
import torch

from croupier._core import ImageDraws, ImageKernel, ImageStep

# In the order in which steps number them.
ENHANCEMENTS = ("Brightness", "Contrast", "Color", "Sharpness")

# Between them, these tell all the orders of the two passes apart.
_RESIZES = [
    ((9, 23), (5, 7)),
    ((31, 9), (7, 8)),
    ((9, 9), (6, 14)),
    ((430, 4), (9, 3)),
    ((9, 7), (14, 3)),
]
_PASS_ORDERS = range(3)
_NEAREST, _BILINEAR, _BICUBIC = 0, 2, 3


def _is_pillows(
    step: ImageStep, pillows: Callable[[Any], Any], size: tuple[int, int] = (48, 48), order: int = 0
) -> bool:
    """Whether the step makes of some noise what the function `pillows` does."""
    from PIL import Image

    pixels = np.random.default_rng(size).integers(256, size=(*size, 3), dtype=np.uint8)
    kernel = ImageKernel(step, bytes(range(256)) * 3, 3, True, order, False)
    columns = [[(pixels, size, 1)]]
    drawn = ImageDraws.take([(kernel, 0)], columns, torch.default_generator, exp)
    assert drawn is not None
    out = torch.empty(*drawn.sizes[0], 3, dtype=torch.uint8, device="cpu")
    drawn.render(columns, [out], 1)
    return bool(out.numpy().tobytes() == pillows(Image.fromarray(pixels)).tobytes())


@cache
def pass_order() -> int | None:
    """The order in which the installed Pillow resizes. None if none of them gives its bits."""

    def matches(order: int, size: tuple[int, int], to: tuple[int, int], resample: int) -> bool:
        step = ImageStep.resize(to, resample)
        return _is_pillows(step, lambda image: image.resize(to[::-1], resample), size, order)

    cases = [(*sizes, resample) for sizes in _RESIZES for resample in (_BILINEAR, _BICUBIC)]
    fitting = (order for order in _PASS_ORDERS if all(matches(order, *case) for case in cases))
    return next(fitting, None)


# A compiler may fuse a product and a sum, which changes only results that are nearly whole. So
# these two try tenths, where that is common.


@cache
def has_our_blends() -> bool:
    from PIL import ImageEnhance

    def matches(number: int, factor: float) -> bool:
        enhancer = getattr(ImageEnhance, ENHANCEMENTS[number])
        step = ImageStep.enhance(number, factor)
        return _is_pillows(step, lambda image: enhancer(image).enhance(factor))

    return all(matches(number, factor) for number in range(4) for factor in (0.3, 0.7, 1.1, 1.6))


@cache
def has_our_affine_maps() -> bool:
    def matches(matrix: list[float], resample: int) -> bool:
        step = ImageStep.warp(matrix, (resample, [0] * 3))
        return _is_pillows(step, lambda image: image.transform(image.size, 0, matrix, resample))

    matrices = [1, 0.3, 0, 0, 1, 0], [0.9, 0.2, -1.1, -0.2, 0.7, 9.3], [0.7, 0, 0.1, 0, 1.1, -3]
    return all(starmap(matches, product(matrices, (_NEAREST, _BILINEAR, _BICUBIC))))


@cache
def is_uniform_fused() -> bool | None:
    """Whether `uniform_` rounds once or twice. None if neither gives its numbers."""
    low, high = np.float32(0.08), np.float32(0.93)
    fractions = torch.rand(256, generator=torch.Generator().manual_seed(0)).numpy()
    generator = torch.Generator().manual_seed(0)
    drawn = [
        torch.empty(1).uniform_(float(low), float(high), generator=generator).item()
        for _ in fractions
    ]
    once = (fractions.astype(np.float64) * float(high - low) + float(low)).astype(np.float32)
    if drawn == once.tolist():
        return True
    return False if drawn == (fractions * (high - low) + low).tolist() else None


def exp(power: float) -> float:
    return torch.tensor([power], dtype=torch.float32).exp().item()
