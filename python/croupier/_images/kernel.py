"""The longest run of transforms that one kernel can do, checked against torchvision itself."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from croupier._core import ImageKernel, ImageMoves, ImageStep
from croupier._images import builds
from croupier._images.geometry import Given
from croupier._images.pixels import Holder, Kind, Pixels, is_pillow, kind_of, pixels_of
from croupier._images.transforms import Description
from croupier._torch.memory import on_heap
from croupier._torch.warnings import silenced

# What kernels draw from. It is a worker's generator while the main process does that one's work.
GENERATOR: ContextVar[torch.Generator] = ContextVar("generator", default=torch.default_generator)

_CHECKED_SIZES = [(28, 28), (37, 53), (301, 263)]
_MOST_KEPT = 128
_KERNELS: OrderedDict[Any, "Kernel | str"] = OrderedDict()


@dataclass(frozen=True, eq=False)
class Kernel:
    native: ImageKernel
    # How many transforms it stands for.
    length: int
    draws: bool
    channels: int
    # What those make of an image of 2 by 128 pixels, apart from moving them.
    example: Any

    @property
    def dtype(self) -> torch.dtype:
        return torch.uint8 if is_pillow(self.example) else self.example.dtype

    def draw(self, size: Sequence[int], count: int) -> ImageMoves | None:
        return self.native.draw(size, count, GENERATOR.get(), builds.exp)

    def values(self, image: Any) -> Any:
        """As a call, but only the values are sure to be torchvision's."""
        drawn = self.draw((pixels := pixels_of(image)).size, 1)
        return None if drawn is None else self._rendered(drawn, pixels)

    def __call__(self, image: Any) -> Any:
        """None, having drawn nothing, if this image is left to torchvision."""
        pixels, generator = pixels_of(image), GENERATOR.get()
        state = generator.get_state() if self.draws else None
        if (drawn := self.draw(pixels.size, 1)) is None:
            return None
        # Pillow's steps hand back the very image that they have no need to change.
        may_be_input = is_pillow(self.example) and tuple(drawn.size) == pixels.size
        has_free_stride = not is_pillow(self.example) and 1 in drawn.size
        if may_be_input or has_free_stride:
            if state is not None:
                generator.set_state(state)
            return None
        result = self._rendered(drawn, pixels)
        if is_pillow(result):
            result.info = image.info.copy()
        return result

    def _rendered(self, drawn: ImageMoves, pixels: Pixels) -> Any:
        channels, (height, width) = self.channels, drawn.size
        if is_pillow(self.example):
            out = on_heap((height, width, channels), torch.uint8)
            self.native.render([(drawn, pixels.data)], out)
            return Kind(Holder.PILLOW, channels).holding(out.numpy())
        self.native.render(
            [(drawn, pixels.data)], out := on_heap((channels, height, width), self.dtype)
        )
        if _is_interleaved(self.example):
            out = out.as_strided(out.shape, (1, width * channels, channels))
        return out if type(self.example) is torch.Tensor else out.as_subclass(type(self.example))


def kernel_for(
    steps: list[Any], descriptions: Sequence[Description | None], kind: Kind, *, for_batches: bool
) -> Kernel | str:
    """A kernel for as many of the first steps as can be, or why there is none.

    One `for_batches` writes a plane for each channel, whatever the strides of a single result. Any
    other is called, and its result equals torchvision's in all that the next step can see.
    """
    known = tuple(each for each in takewhile(bool, descriptions) if each)
    key = known, kind, for_batches, torch.get_default_dtype()
    if (kernel := _KERNELS.get(key)) is None:
        # Checking must leave no warning behind, and draws only from a generator of its own.
        token = GENERATOR.set(torch.Generator())
        try:
            with silenced():
                kernel = _KERNELS[key] = _checked_kernel(steps, known, kind, for_batches)
        finally:
            GENERATOR.reset(token)
        if len(_KERNELS) > _MOST_KEPT:
            _KERNELS.popitem(last=False)
    return kernel


def _checked_kernel(
    steps: list[Any], known: Sequence[Description], kind: Kind, for_batches: bool
) -> Kernel | str:
    ramp = np.arange(256, dtype=np.uint8).reshape(2, 128, 1).repeat(kind.channels, 2)
    runs = list(_runs(steps, known, kind.holding(ramp), kind.channels))
    usable = runs if for_batches else [each for each in runs if _can_be_handed_on(each, known)]
    example, moves, length, _ = usable[-1] if usable else _Run(None, [], 0, False)
    if length == 0:
        return f"{type(steps[0]).__name__} has no kernel for these settings or this image"
    names = [each.name for each in known[:length]]
    order = builds.pass_order() if any(each.resizes for each in known[:length]) else 0
    is_fused = builds.is_uniform_fused() if "RandomResizedCrop" in names else False
    if order is not None and is_fused is not None:
        if for_batches and not is_pillow(example):
            example = example.contiguous().as_subclass(type(example))
        table = _entries(example).flatten().view(torch.uint8).numpy().tobytes()
        native = ImageKernel(moves, table, kind.channels, _is_interleaved(example), order, is_fused)
        draws = any(each.draws for each in known[:length])
        kernel = Kernel(native, length, draws, kind.channels, example)
        if all(_agrees(kernel, steps[:length], kind, size, for_batches) for size in _CHECKED_SIZES):
            return kernel
    return f"the kernel for {', '.join(names)} differs from the installed torchvision or Pillow"


class _Run(NamedTuple):
    """The first `length` steps."""

    example: Any
    moves: list[ImageStep]
    length: int
    # Whether the result's strides, and whose memory it is, follow from its size alone. A crop or a
    # flip of a tensor makes them depend on the draws, and on the strides of the image.
    has_known_layout: bool


def _can_be_handed_on(run: _Run, known: Sequence[Description]) -> bool:
    if not is_pillow(run.example):
        return run.has_known_layout
    # Pillow crops and flips an image sooner than its bytes can be taken out and put back. Padding
    # and converting may drop `info`, or leave the image read-only.
    steps = known[: run.length]
    keeps_info = all(each.move and not each.may_pad for each in steps)
    return keeps_info and any(each.resizes for each in steps)


def _runs(
    steps: list[Any], known: Sequence[Description], ramp: Any, channels: int
) -> Iterator[_Run]:
    """Runs the steps that change values on the ramp, and collects those that move pixels."""
    moves: list[ImageStep] = []
    has_known_layout = is_pillow(ramp)
    is_tensor = torch.is_tensor(ramp)
    for length, (step, description) in enumerate(zip(steps, known, strict=False), 1):
        try:
            if description.move is None:
                ramp = step(ramp.clone() if isinstance(ramp, torch.Tensor) else ramp)
            elif not _is_result(ramp, channels):
                break
            elif not (description.is_v2 or is_pillow(ramp) or type(ramp) is torch.Tensor):
                break  # v1 keeps v2's class of image only if it happens to do nothing.
            else:
                given = Given(channels, description.is_v2, is_pillow(ramp), _has_own_bytes(ramp))
                moves.append(description.move(step, given))
        except Exception:  # The step itself then says what is wrong, if anything is.
            break
        # A later resize would mix the entries, and not the bytes.
        if not _is_result(ramp, channels) or (is_pillow(ramp) and not _has_own_bytes(ramp)):
            break
        is_converted = (description.name, channels) == ("ToTensor", 3) and not is_tensor
        is_laid_out_anew, is_tensor = is_pillow(ramp) or is_converted, torch.is_tensor(ramp)
        has_known_layout = is_laid_out_anew or (has_known_layout and not description.move)
        yield _Run(ramp, moves.copy(), length, has_known_layout)


def _is_result(ramp: Any, channels: int) -> bool:
    if is_pillow(ramp):
        return kind_of(ramp) == (Holder.PILLOW, channels)
    is_tensor = isinstance(ramp, torch.Tensor) and ramp.is_cpu and not ramp.requires_grad
    return is_tensor and ramp.shape == (channels, 2, 128) and not ramp.is_complex()


def _entries(image: Any) -> torch.Tensor:
    """Its values, with a plane for each channel."""
    if is_pillow(image):
        image = torch.tensor(np.atleast_3d(np.asarray(image))).permute(2, 0, 1)
    plain: torch.Tensor = image.as_subclass(torch.Tensor)
    # `contiguous` would keep any stride of an axis of size 1, which a view as bytes refuses.
    return plain.clone(memory_format=torch.contiguous_format)


def _has_own_bytes(ramp: Any) -> bool:
    entries = _entries(ramp).flatten(1)
    return entries.dtype == torch.uint8 and bool((entries == torch.arange(256)).all())


def _is_interleaved(example: Any) -> bool:
    return is_pillow(example) or example.stride(0) == 1


def _values_of(image: Any) -> tuple[Any, ...]:
    """What stacking shows of an image."""
    entries = _entries(image)
    cls = None if is_pillow(image) else type(image)
    return cls, entries.dtype, entries.shape, entries.view(torch.uint8).numpy().tobytes()


def _all_of(image: Any) -> tuple[Any, ...]:
    """What a later step can see of an image."""
    if is_pillow(image):
        return *_values_of(image), type(image), image.mode, image.info, bool(image.readonly)
    storage = image.storage_offset(), image.untyped_storage().nbytes()
    return *_values_of(image), image.stride(), storage


class _DrawingFrom(TorchFunctionMode):
    """Redirects this thread's draws. Other threads may be using the global generator."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_draw = function in (torch.rand, torch.randint, torch.Tensor.uniform_)
        redirected = {"generator": self._generator} if is_draw else {}
        return function(*args, **(kwargs or {}) | redirected)


def _agrees(
    kernel: Kernel, steps: list[Any], kind: Kind, size: tuple[int, int], for_batches: bool
) -> bool:
    random = np.random.default_rng(size)
    image = kind.holding(random.integers(256, size=(*size, kind.channels), dtype=np.uint8))
    if is_pillow(image):
        image.info["dpi"] = 72, 72
    make, view_of = (kernel.values, _values_of) if for_batches else (kernel, _all_of)
    generator = GENERATOR.get()
    for seed in range(3 if kernel.draws else 1):
        generator.manual_seed(seed)
        if (ours := make(image)) is None:
            continue
        state, theirs = generator.get_state(), image
        generator.manual_seed(seed)
        try:
            with _DrawingFrom(generator):
                for step in steps:
                    theirs = step(theirs.clone() if isinstance(theirs, torch.Tensor) else theirs)
        except Exception:
            return False
        if view_of(ours) != view_of(theirs) or not torch.equal(generator.get_state(), state):
            return False
    return True
