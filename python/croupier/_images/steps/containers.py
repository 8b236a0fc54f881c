"""The transforms that run others."""

import random
from typing import Any

import torch

from croupier._core import ImageStep
from croupier._images.steps.given import Given, NoKernelError, Trait, at_most, below, is_v2


def compose(step: Any, given: Given) -> ImageStep:
    return ImageStep.sequence(_inner(step, given))


def random_apply(step: Any, given: Given) -> ImageStep:
    given.traits |= Trait.BRANCHES
    return ImageStep.chance((below if is_v2(step) else at_most)(step.p), compose(step, given))


def random_choice(step: Any, given: Given) -> ImageStep:
    steps, weights = _inner(step, given), step.p and list(step.p)
    given.traits |= Trait.BRANCHES
    if is_v2(step):
        odds = torch.tensor(weights)
        return ImageStep.called(given.in_python(lambda _: steps[torch.multinomial(odds, 1)]))
    given.traits |= Trait.DRAWS_FROM_PYTHON
    return ImageStep.called(given.in_python(lambda _: random.choices(steps, weights)[0]))


def _inner(step: Any, given: Given) -> list[ImageStep]:
    """The steps inside. Whichever of them run, the next has to find the same kind of image."""
    channels, steps = given.channels, []
    for each in step.transforms:
        steps.append(given.step_for(each, given))
        if given.channels != channels or Trait.ERASES in given.traits:
            raise NoKernelError
    return steps
