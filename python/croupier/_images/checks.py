"""Comparing a new kernel with the transforms that it stands for, as they are installed."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from croupier._images.drawing import GENERATOR, drawing_as_kernels
from croupier._images.kernel import Kernel
from croupier._images.pixels import Holder, Kind, is_pillow, planes_of
from croupier._images.steps.given import Trait

_SIZES = [(28, 28), (37, 53), (301, 263)]
_FEW_DRAWS, _MANY_DRAWS = 3, 64


def agrees(kernel: Kernel, steps: list[Any], kind: Kind, *, for_batches: bool) -> bool:
    """Whether the kernel gives the steps' results, and leaves the generators as they do."""
    seeds = _FEW_DRAWS if Trait.DRAWS in kernel.traits else 1
    cases = [(size, seeds) for size in _SIZES]
    # Most draws erase nothing.
    cases += [(_SIZES[0], _MANY_DRAWS)] if Trait.ERASES in kernel.traits else []
    return all(_agrees(kernel, steps, _noise(kind, size), n, for_batches) for size, n in cases)


def agrees_on_many_draws(kernel: Kernel, step: Any) -> bool:
    image = _noise(Kind(Holder.PILLOW, kernel.channels), _SIZES[1])
    return _agrees(kernel, [step], image, _MANY_DRAWS, for_batches=True)


def _noise(kind: Kind, size: tuple[int, int]) -> Any:
    pixels = np.random.default_rng(size).integers(256, size=(*size, kind.channels), dtype=np.uint8)
    if is_pillow(image := kind.holding(pixels)):
        image.info.update(dpi=(72, 72), icc_profile=b"some")
    return image


def _agrees(kernel: Kernel, steps: list[Any], image: Any, seeds: int, for_batches: bool) -> bool:
    make, view_of = (kernel.values, _values_of) if for_batches else (kernel, _all_of)
    uses_globals = Trait.DRAWS_FROM_PYTHON in kernel.traits

    def by_library(image: Any) -> Any:
        with drawing_as_kernels():
            for step in steps:
                image = step(image.clone() if isinstance(image, torch.Tensor) else image)
        return image

    def outcome(transform: Callable[[Any], Any], seed: int) -> object:
        generator = GENERATOR.get().manual_seed(seed)
        if uses_globals:
            random.seed(seed)
            np.random.seed(seed)
        if (result := transform(image)) is None:
            return None
        next_draws = uses_globals and (random.random(), np.random.random_sample())
        return view_of(result), generator.get_state().numpy().tobytes(), next_draws

    rewind = kernel.rewinder()
    try:
        ours = ((seed, outcome(make, seed)) for seed in range(seeds))
        return all(each is None or each == outcome(by_library, seed) for seed, each in ours)
    except Exception:
        return False
    finally:
        rewind()


def _values_of(image: Any) -> tuple[Any, ...]:
    """What stacking shows of an image."""
    entries = planes_of(image)
    cls = None if is_pillow(image) else type(image)
    return cls, entries.dtype, entries.shape, entries.view(torch.uint8).numpy().tobytes()


def _all_of(image: Any) -> tuple[Any, ...]:
    """What a later step can see of an image."""
    if is_pillow(image):
        return *_values_of(image), type(image), image.mode, image.info, bool(image.readonly)
    storage = image.storage_offset(), image.untyped_storage().nbytes()
    return *_values_of(image), image.stride(), storage
