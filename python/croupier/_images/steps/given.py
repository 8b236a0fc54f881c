"""What the function that makes a step is told, and what it tells in return."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

import numpy as np

from croupier._core import ImageStep
from croupier._images import builds
from croupier._images.drawing import drawing_as_kernels

Size = tuple[int, int]

_FILTERS = {"nearest": 0, "nearest-exact": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}


class NoKernelError(Exception):
    """These settings, or this kind of image, are left to the library."""


class Trait(Flag):
    """A fact about a step, and so about any kernel that has the step."""

    NONE = 0
    DRAWS = auto()
    # It does more than copy pixels.
    COMPUTES = auto()
    RESIZES = auto()
    ERASES = auto()
    # It picks among many operations, so a few draws do not check them all.
    BRANCHES = auto()
    # A library's code runs for each image, and so needs the GIL.
    RUNS_PYTHON = auto()
    # That code draws from the global generators of `random` and NumPy.
    DRAWS_FROM_PYTHON = auto()


@dataclass
class Given:
    """The image as a step finds it. A step that changes its channels changes them here."""

    channels: int
    is_pillow: bool
    # Whether no value has changed yet, so that a fill colour is still a byte.
    has_own_bytes: bool
    dtype: Any
    cls: type
    # Makes the step for a transform inside this one.
    step_for: Callable[[Any, "Given"], ImageStep]
    # The kernel's later transforms that change values.
    later: Sequence[Any] = ()
    traits: Trait = Trait.NONE

    def computes(self) -> None:
        if not self.is_pillow:
            raise NoKernelError  # torch has other arithmetic for a tensor.
        self.traits |= Trait.COMPUTES

    def in_python(self, function: Callable[..., ImageStep | None]) -> Callable[..., Any]:
        """`function` as a kernel calls it. On an error, the transform's own code gets the image."""
        self.traits |= Trait.RUNS_PYTHON

        def call(*sizes: Size) -> ImageStep | None:
            try:
                with drawing_as_kernels():
                    return function(*sizes)
            except Exception:
                return None

        return call

    def sampling(self, interpolation: Any, fill: Any) -> tuple[int, list[int]]:
        """The filter and the fill colour for an affine map."""
        self.computes()
        if not builds.has_our_affine_maps():
            raise NoKernelError
        return filter_of(interpolation), self.colour(fill)

    def colour(self, fill: Any) -> list[int]:
        colour = list(fill) if isinstance(fill, list | tuple) else [fill or 0]
        if not self.has_own_bytes or len(colour) not in (1, self.channels):
            raise NoKernelError
        if any(value != int(value) for value in colour):
            raise NoKernelError
        return [int(value) for value in colour * 3][:3]

    def fill_of(self, step: Any) -> Any:
        """The transform's fill for this image. v2 can have one for each class of input."""
        fills = getattr(step, "_fill", {"others": step.fill})
        classes = (each for each in fills if each != "others")
        if any(not self.is_pillow or each.__module__.startswith("PIL.") for each in classes):
            raise NoKernelError
        return fills["others"]


StepMaker = Callable[[Any, Given], ImageStep]


def is_v2(step: object) -> bool:
    return ".v2." in type(step).__module__


def filter_of(interpolation: Any) -> int:
    """Pillow's number for an interpolation mode."""
    value = getattr(interpolation, "value", interpolation)
    return value if type(value) is int else _FILTERS[value]


def below(p: float) -> float:
    """The bound for `torch.rand(1) < p`, which compares in float32."""
    return float(np.float32(p))


def at_most(p: float) -> float:
    """The bound for `torch.rand(1) <= p`."""
    return math.nextafter(below(p), math.inf)
