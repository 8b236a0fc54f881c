"""Finding the longest run of transforms that one kernel can do."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._core import ImageKernel, ImageStep
from croupier._images import builds, checks
from croupier._images.drawing import scratch_generator
from croupier._images.kernel import Kernel, is_interleaved
from croupier._images.pixels import Holder, Kind, is_pillow, kind_of, planes_of
from croupier._images.steps.given import Given, NoKernelError, Trait, is_v2
from croupier._images.transforms import Description, draws, row_of
from croupier._torch.warnings import silenced

_MOST_KEPT = 128
_KERNELS: OrderedDict[Any, Kernel | str] = OrderedDict()
_TO_PLANES = ("ToTensor", "MaybeToTensor")


def kernel_for(
    steps: list[Any], descriptions: Sequence[Description | None], kind: Kind, *, for_batches: bool
) -> Kernel | str:
    """A kernel for as many of the first steps as can be, or why there is none.

    One `for_batches` writes a plane for each channel, whatever the strides of a single result. Any
    other is called, and its result equals torchvision's in all that the next step can see.
    """
    known = tuple(takewhile(bool, descriptions))
    key = known, kind, for_batches, torch.get_default_dtype(), torch.is_autocast_enabled("cpu")
    if (kernel := _KERNELS.get(key)) is None:
        with scratch_generator(), silenced():
            kernel = _KERNELS[key] = _checked_kernel(steps, len(known), kind, for_batches)
        if len(_KERNELS) > _MOST_KEPT:
            _KERNELS.popitem(last=False)
    return kernel


@cache
def copying_kernel(kind: Kind) -> Kernel:
    kernel = _kernel_of(_Run(_ramp(kind), 0, (), True), [], True)
    assert kernel is not None
    return kernel


def _checked_kernel(steps: list[Any], most: int, kind: Kind, for_batches: bool) -> Kernel | str:
    shortfall = ""
    for run in reversed(list(_runs(steps[:most], kind))):
        if for_batches or run.can_be_handed_on:
            own = steps[: run.length]
            kernel = _kernel_of(run, own, for_batches)
            if kernel is not None and checks.agrees(kernel, own, kind, for_batches=for_batches):
                return replace(kernel, shortfall=shortfall)
            name = type(own[-1]).__name__
            shortfall = f"the kernel for {name} differs from the installed torchvision or Pillow"
    return shortfall or f"{type(steps[0]).__name__} has no kernel for these settings or this image"


class _Run(NamedTuple):
    """The first `length` transforms."""

    example: Any
    length: int
    # For each transform that has a step: its position, what it is given, and the step.
    made: tuple[tuple[int, Given, ImageStep], ...]
    # Whether the result's strides, and whose memory it is, follow from its size alone. A crop or a
    # flip of a tensor makes them depend on the draws, and on the strides of the image.
    has_known_layout: bool

    @property
    def traits(self) -> Trait:
        traits = Trait.NONE
        for _, given, _ in self.made:
            traits |= given.traits
        return traits

    @property
    def can_be_handed_on(self) -> bool:
        if not is_pillow(self.example):
            return self.has_known_layout
        # A way through a tensor would lose the image's `info`.
        return len(self.made) == self.length and Trait.COMPUTES in self.traits


def _kernel_of(run: _Run, steps: list[Any], for_batches: bool) -> Kernel | None:
    example, traits = run.example, run.traits
    order = builds.pass_order() if Trait.RESIZES in traits else 0
    is_fused = builds.is_uniform_fused() if traits & (Trait.COMPUTES | Trait.ERASES) else False
    if order is None or is_fused is None:
        return None
    if for_batches and not is_pillow(example):
        example = example.contiguous().as_subclass(type(example))
    made = {at: step for at, _, step in run.made}
    for at, given, _ in run.made:
        if Trait.ERASES in given.traits:
            later = [each for place, each in enumerate(steps) if place > at and place not in made]
            try:
                made[at] = _step_for(steps[at], replace(given, later=later))
            except Exception:  # A later step refuses the erased values by themselves.
                return None
    entries, step = planes_of(example), ImageStep.sequence(list(made.values()))
    table = entries.flatten().view(torch.uint8).numpy().tobytes()
    native = ImageKernel(step, table, len(entries), is_interleaved(example), order, is_fused)
    return Kernel(native, run.length, traits, len(entries), example)


def _step_for(transform: Any, given: Given) -> ImageStep:
    if (row := row_of(transform)) is None or row.make is None:
        raise NoKernelError
    if draws(transform):
        if torch.get_default_dtype() != torch.float32:
            raise NoKernelError  # It would draw in that dtype.
        given.traits |= Trait.DRAWS
    return row.make(transform, given)


def _runs(steps: list[Any], kind: Kind) -> Iterator[_Run]:
    """Each prefix of the transforms that a kernel could do, the shortest first.

    Those that map each byte are run on a ramp of all bytes. The others become steps.
    """
    run = _Run(_ramp(kind), 0, (), kind.holder is Holder.PILLOW)
    channels = kind.channels
    for step in steps:
        ramp, made, has_known_layout = run.example, run.made, run.has_known_layout
        try:
            if (row := row_of(step)) is not None and row.make is None:
                ramp = step(ramp.clone() if isinstance(ramp, torch.Tensor) else ramp)
                if type(step).__name__ in _TO_PLANES and not torch.is_tensor(run.example):
                    has_known_layout |= channels == 3
            else:
                given = _given_to(step, ramp, channels)
                made = (*made, (run.length, given, _checked_step(step, given, ramp)))
                if Trait.ERASES not in given.traits:
                    has_known_layout = False
                    if Trait.ERASES in run.traits:
                        return
                if given.channels != channels:
                    ramp = _ramp(Kind(Holder.PILLOW, channels := given.channels))
        except Exception:  # The transform itself then says what is wrong, if anything is.
            return
        run = _Run(ramp, run.length + 1, made, has_known_layout or is_pillow(ramp))
        # Later steps would compute with the entries, and not the bytes.
        is_mixed = is_pillow(ramp) and (Trait.ERASES in run.traits or not _has_own_bytes(ramp))
        if is_mixed or not _is_result(ramp, channels):
            return
        yield run


def _given_to(step: Any, ramp: Any, channels: int) -> Given:
    # v1 keeps v2's class of image only if it happens to do nothing.
    is_plain = is_v2(step) or is_pillow(ramp) or type(ramp) is torch.Tensor
    if not (is_plain and _is_result(ramp, channels)):
        raise NoKernelError
    dtype = getattr(ramp, "dtype", torch.uint8)
    return Given(channels, is_pillow(ramp), _has_own_bytes(ramp), dtype, type(ramp), _step_for)


def _checked_step(transform: Any, given: Given, ramp: Any) -> ImageStep:
    step = _step_for(transform, given)
    if Trait.BRANCHES in given.traits and is_pillow(ramp):
        alone = _kernel_of(_Run(ramp, 1, ((0, given, step),), True), [transform], True)
        if alone is None or not checks.agrees_on_many_draws(alone, transform):
            raise NoKernelError
    return step


def _ramp(kind: Kind) -> Any:
    return kind.holding(np.arange(256, dtype=np.uint8).reshape(2, 128, 1).repeat(kind.channels, 2))


def _is_result(ramp: Any, channels: int) -> bool:
    if is_pillow(ramp):
        return kind_of(ramp) == (Holder.PILLOW, channels)
    is_tensor = isinstance(ramp, torch.Tensor) and ramp.is_cpu and not ramp.requires_grad
    return is_tensor and ramp.shape == (channels, 2, 128) and not ramp.is_complex()


def _has_own_bytes(ramp: Any) -> bool:
    entries = planes_of(ramp).flatten(1)
    return entries.dtype == torch.uint8 and bool((entries == torch.arange(256)).all())
