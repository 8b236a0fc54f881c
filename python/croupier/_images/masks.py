"""A transform of v2 on an image with its masks or boxes, which all take the same draws.

A kernel does the image. torchvision does the rest, from the same state of the generator.
"""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from croupier._images.drawing import drawing_as_kernels
from croupier._images.kernel import Kernel
from croupier._images.pixels import is_pillow
from croupier._images.steps.given import is_v2
from croupier._images.transforms import Description
from croupier._inspect.samples import is_builtin_container, leaves_of, map_leaves

_ANNOTATIONS = ("Mask", "BoundingBoxes", "KeyPoints")


class Annotated(NamedTuple):
    sample: Any
    image: Any
    # All its other leaves.
    others: list[Any]

    @staticmethod
    def of(sample: Any) -> "Annotated | None":
        """None unless its first leaf is a Pillow image, which all the others fit."""
        image, *others = list(leaves_of(sample, is_builtin_container)) or [None]
        if not is_pillow(image):
            return None
        sizes = {(image.height, image.width), *map(_canvas_of, others)} - {None}
        return Annotated(sample, image, others) if len(sizes) == 1 else None

    def usable_steps(self, steps: list[Any], descriptions: Sequence[Description | None]) -> int:
        """How many of the first steps can run on the image and on the rest separately."""
        # As a plain tensor, a second image would pass through v2, but not once it comes first.
        has_images = any(map(is_pillow, self.others))
        for at, known in enumerate(descriptions):
            is_known = known and known.suits_masks and (known.row.make or not has_images)
            if not (is_known and is_v2(steps[at])):
                return at
        return len(steps)

    def transformed(self, kernel: Kernel, steps: list[Any]) -> Any:
        """The new sample. None, with no draw taken, if the kernel leaves it to torchvision."""
        rewind, others = kernel.rewinder(), self.others
        if (image := kernel(self.image)) is None:
            return None
        if any(map(_canvas_of, others)):
            rewind()
            with drawing_as_kernels():
                for step in steps:
                    others = step(others)
        leaves = iter([image, *others])
        return map_leaves(lambda _: next(leaves), self.sample, is_builtin_container)


def _canvas_of(leaf: Any) -> object:
    """The size of its image. None if v2 passes it through, and () if that is not known."""
    if is_pillow(leaf):
        return leaf.height, leaf.width
    classes = sys.modules.get("torchvision.tv_tensors")
    if any(type(leaf) is getattr(classes, name, None) for name in _ANNOTATIONS):
        return tuple(getattr(leaf, "canvas_size", None) or leaf.shape[-2:])
    is_plain = isinstance(leaf, int | float | str | np.generic | None)
    return None if is_plain else ()
