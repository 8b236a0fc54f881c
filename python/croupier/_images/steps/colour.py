"""The transforms that change a Pillow image's colours."""

from collections.abc import Callable
from typing import Any

from croupier._core import ImageStep
from croupier._images import builds
from croupier._images.steps.given import Given, NoKernelError, below, is_v2


def enhanced(name: str, factor: float) -> ImageStep:
    """`name` is that of a class in `ImageEnhance`."""
    if factor < 0 or not builds.has_our_blends():
        raise NoKernelError
    return ImageStep.enhance(builds.ENHANCEMENTS.index(name), factor)


def mapped(name: str, *arguments: Any) -> ImageStep:
    """The step for a function in `ImageOps` that maps each byte by itself."""
    from PIL import Image, ImageOps

    ramp = Image.frombytes("L", (256, 1), bytes(range(256)))
    return ImageStep.map(getattr(ImageOps, name)(ramp, *arguments).tobytes())


def color_jitter(step: Any, given: Given) -> ImageStep:
    given.computes()
    factors = [step.brightness, step.contrast, step.saturation]
    is_valid = all(0 <= low <= high for low, high in filter(None, factors))
    if not (is_valid and max(map(abs, step.hue or [0])) <= 0.5 and builds.has_our_blends()):
        raise NoKernelError
    return ImageStep.color_jitter([*factors, step.hue])


def grayscale(step: Any, given: Given) -> ImageStep:
    given.computes()
    given.channels = {1: 1, 3: 3}[step.num_output_channels]
    return ImageStep.grey(given.channels == 3)


def random_grayscale(step: Any, given: Given) -> ImageStep:
    given.computes()
    return ImageStep.chance(below(step.p), ImageStep.grey(given.channels == 3))


def _by_chance(make: Callable[[Any], ImageStep]) -> Callable[[Any, Given], ImageStep]:
    def maker(step: Any, given: Given) -> ImageStep:
        given.computes()
        # v1 compares as Python's floats.
        return ImageStep.chance(below(step.p) if is_v2(step) else step.p, make(step))

    return maker


random_invert = _by_chance(lambda _: mapped("invert"))
random_posterize = _by_chance(lambda step: mapped("posterize", step.bits))
random_solarize = _by_chance(lambda step: mapped("solarize", step.threshold))
random_sharpness = _by_chance(lambda step: enhanced("Sharpness", step.sharpness_factor))
random_autocontrast = _by_chance(lambda _: ImageStep.autocontrast())
random_equalize = _by_chance(lambda _: ImageStep.equalize())
