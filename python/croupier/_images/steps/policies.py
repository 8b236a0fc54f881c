"""torchvision's automatic policies, each as a tree of choices with an operation at every leaf."""

import copy
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from croupier._core import ImageStep
from croupier._images.steps.colour import enhanced, mapped
from croupier._images.steps.given import Given, NoKernelError, Size, Trait, at_most, is_v2

_NOTHING = ImageStep.sequence([])
_BINS_OF_AUTO_AUGMENT = 10
_SOME_SIZE, _ANOTHER_SIZE = (100, 200), (300, 500)


class _Operations:
    """Makes the steps for one policy's operations, by name and by bin of magnitude."""

    def __init__(self, step: Any, given: Given, bins: int) -> None:
        given.traits |= Trait.BRANCHES
        self._how = given.sampling(step.interpolation, given.fill_of(step))
        self._is_v2 = is_v2(step)
        self._space = lru_cache(256)(partial(_space_of, _snapshot(step), bins))
        self.names = list(self._space(_SOME_SIZE))

    def bins(self, name: str) -> int:
        return len(self._space(_SOME_SIZE)[name][0])

    def fixed(self, name: str, at: Any, sign: int) -> ImageStep:
        def for_size(size: Size) -> ImageStep:
            magnitudes, is_signed = self._space(size)[name]
            return self._operation(name, magnitudes[at] * sign**is_signed if magnitudes else 0.0)

        step = for_size(_SOME_SIZE)
        is_by_size = self._space(_SOME_SIZE)[name] != self._space(_ANOTHER_SIZE)[name]
        return ImageStep.called(lru_cache(256)(for_size)) if is_by_size else step

    def with_drawn_sign(self, name: str, at: Any) -> ImageStep:
        positive = self.fixed(name, at, 1)
        if not self._space(_SOME_SIZE)[name][1]:
            return positive
        if self._is_v2:
            return ImageStep.chance(at_most(0.5), self.fixed(name, at, -1), positive)
        return ImageStep.choice([positive, self.fixed(name, at, -1)])

    def _operation(self, name: str, magnitude: float) -> ImageStep:
        # torchvision takes a shear through degrees and back, which rounds.
        slant, how = math.radians(math.degrees(math.atan(magnitude))), self._how
        makers: dict[str, Callable[[], ImageStep]] = {
            "Identity": lambda: _NOTHING,
            "ShearX": lambda: ImageStep.warp([1, math.tan(slant), 0, 0, 1, 0], how),
            "ShearY": lambda: ImageStep.warp(
                [1, 0, 0, math.sin(slant) / math.cos(slant), 1, 0], how
            ),
            "TranslateX": lambda: ImageStep.warp([1, 0, -int(magnitude), 0, 1, 0], how),
            "TranslateY": lambda: ImageStep.warp([1, 0, 0, 0, 1, -int(magnitude)], how),
            "Rotate": lambda: ImageStep.rotate(magnitude, how),
            "Posterize": lambda: mapped("posterize", int(magnitude)),
            "Solarize": lambda: mapped("solarize", magnitude * (255.0 if self._is_v2 else 1)),
            "Invert": lambda: mapped("invert"),
            "AutoContrast": ImageStep.autocontrast,
            "Equalize": ImageStep.equalize,
        }
        return makers[name]() if name in makers else enhanced(name, 1.0 + magnitude)


def _snapshot(step: Any) -> Any:
    """A copy of what defines its operations, since a kernel outlives edits of the transform."""
    return dict(step._AUGMENTATION_SPACE) if is_v2(step) else copy.copy(step)


def _space_of(step: Any, bins: int, size: Size) -> dict[str, tuple[list[float], bool]]:
    """For each operation: its magnitudes, if it has any, and whether they take a sign."""
    if isinstance(step, dict):
        space = {name: (make(bins, *size), signed) for name, (make, signed) in step.items()}
    else:
        takes_size = type(step).__name__ != "TrivialAugmentWide"
        space = step._augmentation_space(bins, *[size] * takes_size)
    return {
        name: (values.tolist() if values is not None and values.ndim else [], signed)
        for name, (values, signed) in space.items()
    }


def rand_augment(step: Any, given: Given) -> ImageStep:
    operations = _Operations(step, given, step.num_magnitude_bins)
    one = [operations.with_drawn_sign(name, step.magnitude) for name in operations.names]
    return ImageStep.sequence([ImageStep.choice(one)] * step.num_ops)


def trivial_augment(step: Any, given: Given) -> ImageStep:
    operations = _Operations(step, given, step.num_magnitude_bins)

    def with_drawn_magnitude(name: str) -> ImageStep:
        steps = [operations.with_drawn_sign(name, at) for at in range(operations.bins(name))]
        return ImageStep.choice(steps) if steps else operations.fixed(name, None, 1)

    return ImageStep.choice(list(map(with_drawn_magnitude, operations.names)))


def auto_augment(step: Any, given: Given) -> ImageStep:
    operations = _Operations(step, given, _BINS_OF_AUTO_AUGMENT)

    def in_turn(policy: Any) -> ImageStep:
        steps = [(at_most(p), operations.with_drawn_sign(name, at)) for name, p, at in policy]
        return ImageStep.sequence([ImageStep.chance(*each) for each in steps])

    def drawn_first(policy: Any, drawn: tuple[int, ...] = ()) -> ImageStep:
        """v1 draws whether each of two operations runs, and then both signs."""
        if len(policy) != 2:
            raise NoKernelError
        if len(drawn) == 4:
            outcomes = zip(policy, drawn[:2], drawn[2:], strict=True)
            chosen = [(name, at, 2 * sign - 1) for (name, _, at), runs, sign in outcomes if runs]
            return ImageStep.sequence([operations.fixed(*each) for each in chosen])
        no, yes = (drawn_first(policy, (*drawn, outcome)) for outcome in (0, 1))
        if len(drawn) < 2:
            return ImageStep.chance(at_most(policy[len(drawn)][1]), yes, no)
        return ImageStep.choice([no, yes])

    steps = map(in_turn, step._policies) if is_v2(step) else map(drawn_first, step.policies)
    return ImageStep.choice(list(steps))
