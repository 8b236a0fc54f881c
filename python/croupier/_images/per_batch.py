"""Refusing a transform that would give all the images of a batch one augmentation."""

from typing import Any

import torch

from croupier._images.fused import unfused
from croupier._images.table import DRAWING

_FOR_BATCHES = {"MixUp", "CutMix"}


def refuse_one_draw_for_a_batch(batch_transform: Any) -> None:
    if batch_transform is not None and (name := _first_random(unfused(batch_transform))):
        raise ValueError(
            f"batch_transform has {name}, which draws once for each call, so all the images of a "
            "batch would get the same augmentation. Use "
            "croupier.TransformedDataset(dataset, transform)"
        )


def _first_random(transform: Any) -> str | None:
    names, parts = _torchvision_names(transform), _parts_of(transform)
    if inner := next(filter(None, map(_first_random, parts)), None):
        return inner
    # A blur or a quality with no range draws the same every time.
    limits = getattr(transform, "sigma", None) or getattr(transform, "quality", None)
    if _mixes(transform) or (names & {"GaussianBlur", "JPEG"} and len(set(limits or "ab")) == 1):
        return None
    return type(transform).__name__ if names & DRAWING else None


def _torchvision_names(transform: Any) -> set[str]:
    bases = type(transform).__mro__
    return {each.__name__ for each in bases if str(each.__module__).startswith("torchvision.")}


def _parts_of(transform: Any) -> list[Any]:
    if isinstance(transform, torch.nn.Sequential):
        return list(transform)
    return list(getattr(transform, "transforms", ())) if _torchvision_names(transform) else []


def _mixes(transform: Any) -> bool:
    """Whether it has MixUp or CutMix. A random choice among those is meant for the whole batch."""
    is_mixer = bool(_torchvision_names(transform) & _FOR_BATCHES)
    return is_mixer or any(map(_mixes, _parts_of(transform)))
