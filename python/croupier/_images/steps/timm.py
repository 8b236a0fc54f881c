"""timm's transforms. Their own code takes the draws, on a stand-in that notes the operations."""

import copy
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from croupier._core import ImageStep
from croupier._images import builds
from croupier._images.steps.colour import enhanced
from croupier._images.steps.erasing import output_bytes
from croupier._images.steps.given import Given, NoKernelError, Size, Trait, filter_of
from croupier._inspect.rewriting import with_globals

_AFFINE = 0
_OPERATIONS = """
    shear_x shear_y translate_x_rel translate_y_rel translate_x_abs translate_y_abs rotate
    auto_contrast invert equalize solarize solarize_add posterize contrast color brightness
    sharpness desaturate
"""


class _Sketch:
    """Stands in for a Pillow image, and notes the operations that are called on it."""

    def __init__(self, size: Size, given: Given) -> None:
        self.size, self.mode, self._given = size[::-1], "L" if given.channels == 1 else "RGB", given
        self.steps: list[ImageStep] = []

    def then(self, *steps: ImageStep) -> "_Sketch":
        self.steps += steps
        return self

    def transform(self, size: Size, method: int, matrix: Any, **options: Any) -> "_Sketch":
        if (size, method) != (self.size, _AFFINE):
            raise NoKernelError
        return self.then(ImageStep.warp(matrix, self._sampling(**options)))

    def rotate(self, degrees: float, **options: Any) -> "_Sketch":
        return self.then(ImageStep.rotate(degrees, self._sampling(**options)))

    def _sampling(self, resample: Any, fillcolor: Any) -> tuple[int, list[int]]:
        if len(fillcolor) != self._given.channels:
            raise NoKernelError
        return filter_of(resample), self._given.colour(fillcolor)

    def point(self, entries: Any) -> "_Sketch":
        entries = list(map(entries, range(256))) if callable(entries) else entries
        if entries[256:] not in ([], entries[:256] * 2):
            raise NoKernelError
        return self.then(ImageStep.map(bytes(entries[:256])))


def _step_from(transform: Any, given: Given) -> ImageStep:
    given.computes()
    given.traits |= Trait.DRAWS_FROM_PYTHON
    image = copy.copy(given)
    draw = given.in_python(lambda size: ImageStep.sequence(transform(_Sketch(size, image)).steps))
    return ImageStep.called(draw)


def random_resized_crop(step: Any, given: Given) -> ImageStep:
    def resized_crop(image: _Sketch, top: int, left: int, *rest: Any) -> _Sketch:
        *part, size, interpolation = rest
        resize = ImageStep.resize(size, filter_of(interpolation))
        return image.then(ImageStep.crop(top, left, part), resize)

    given.traits |= Trait.RESIZES
    functional = SimpleNamespace(get_image_size=lambda image: image.size, resized_crop=resized_crop)
    twin = copy.deepcopy(step)
    twin.get_params = with_globals(step.get_params, F=functional)
    return _step_from(partial(with_globals(type(step).__call__, F=functional), twin), given)


def _sketching(operation: Any) -> Any:
    from PIL import ImageOps

    def enhancer(name: str, image: _Sketch) -> Any:
        return SimpleNamespace(enhance=lambda factor: image.then(enhanced(name, factor)))

    if operation.aug_fn.__name__ not in _OPERATIONS.split():
        raise NoKernelError
    by_histogram = {
        "autocontrast": lambda image: image.then(ImageStep.autocontrast()),
        "equalize": lambda image: image.then(ImageStep.equalize()),
    }
    twin = copy.deepcopy(operation)
    twin.aug_fn = with_globals(
        operation.aug_fn,
        ImageOps=SimpleNamespace(**vars(ImageOps) | by_histogram),
        ImageEnhance=SimpleNamespace(
            **{name: partial(enhancer, name) for name in builds.ENHANCEMENTS}
        ),
    )
    return twin


def _policy(twin: Any, given: Given) -> ImageStep:
    if not (builds.has_our_blends() and builds.has_our_affine_maps()):
        raise NoKernelError
    given.traits |= Trait.BRANCHES
    return _step_from(twin, given)


def rand_augment(step: Any, given: Given) -> ImageStep:
    twin = copy.deepcopy(step)
    twin.ops = np.array(list(map(_sketching, step.ops)))  # NumPy chooses sooner from an array.
    return _policy(twin, given)


def auto_augment(step: Any, given: Given) -> ImageStep:
    twin = copy.copy(step)
    twin.policy = [list(map(_sketching, operations)) for operations in step.policy]
    return _policy(twin, given)


def random_erasing(step: Any, given: Given) -> ImageStep:
    if str(step.device) != "cpu":
        raise NoKernelError
    as_output, twin = output_bytes(given), copy.deepcopy(step)
    channels, dtype = given.channels, given.dtype
    given.traits |= Trait.DRAWS_FROM_PYTHON

    class Erasures(list[ImageStep]):
        def __setitem__(self, key: Any, values: Any) -> None:
            _, rows, columns = key
            size = rows.stop - rows.start, columns.stop - columns.start
            self.append(ImageStep.erase(rows.start, columns.start, size, as_output(values)))

    def erase(size: Size) -> ImageStep:
        twin._erase(steps := Erasures(), channels, *size, dtype)
        return ImageStep.sequence(steps)

    return ImageStep.called(given.in_python(erase))
