"""A run of transforms as one function in Rust: first its draws, and then its pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import torch

from croupier._core import ImageDraws, ImageKernel
from croupier._images import builds
from croupier._images.drawing import GENERATOR, scratch_generator
from croupier._images.loading import source_of
from croupier._images.pixels import Holder, Kind, Pixels, Source, is_pillow, size_of
from croupier._images.steps.given import Trait
from croupier._index.seeding import rewinder
from croupier._index.twisters import global_python_generators
from croupier._torch.memory import on_heap
from croupier._torch.workers import THREAD_INFO

# Pillow does these sooner than an image's bytes can be taken out and put back. After nothing but
# these, a transform may also hand back the very image that it was given.
_COPYING = frozenset({"crop", "flip", "pad"})
# After any other operation a Pillow image has no `info`, and a grey one may be read-only.
_KEEPING_INFO = frozenset(
    {"crop", "flip", "resize", "affine", "grayscale", "saturation", "sharpness", "point"}
)


def native_threads() -> int | None:
    """How many threads a kernel may use. None on a worker thread, which starts no others."""
    return torch.get_num_threads() if THREAD_INFO.get() is None else None


def draw(views: Sequence[tuple["Kernel", int]], columns: list[list[Source]]) -> ImageDraws | None:
    """Takes the draws of each kernel, for the column that it reads.

    None if an image does not fit. Some draws may have been taken by then.
    """
    kernels = [(kernel.native, column) for kernel, column in views]
    return ImageDraws.take(kernels, columns, GENERATOR.get(), builds.exp)


def render(drawn: ImageDraws, columns: list[list[Any]], outs: list[torch.Tensor]) -> None:
    """Writes the pixels. Pillow decodes any file that the decoder turns out to refuse."""
    while odd := drawn.render(columns, outs, native_threads()):
        for column, row in odd:
            columns[column][row] = columns[column][row].by_pillow()


@dataclass(frozen=True, eq=False)
class Kernel:
    native: ImageKernel
    # How many transforms it stands for.
    length: int
    traits: Trait
    # How many the result has.
    channels: int
    # What the transforms make of an image of 2 by 128 pixels, apart from moving them.
    example: Any
    # Set if a longer kernel has failed its check: a clause that says so.
    shortfall: str = ""

    @property
    def dtype(self) -> torch.dtype:
        return torch.uint8 if is_pillow(self.example) else self.example.dtype

    def rewinder(self) -> Callable[[], object]:
        """Returns the function that takes back its draws from now on."""
        others = global_python_generators() if Trait.DRAWS_FROM_PYTHON in self.traits else ()
        return rewinder(GENERATOR.get(), *others)

    def size_for(self, size: Sequence[int]) -> tuple[int, ...] | None:
        """The size of one result, for an image of this size. Any draws are taken back."""
        with scratch_generator():
            rewind = self.rewinder()
            drawn = draw([(self, 0)], [[Pixels(b"", (size[0], size[1]))]])
            rewind()
        return drawn and tuple(drawn.sizes[0])

    def values(self, image: Any) -> Any:
        """Like a call, but only the values match torchvision's, and no draw is taken back."""
        drawn = draw([(self, 0)], columns := [[source_of(image)]])
        return None if drawn is None else self._rendered(drawn, columns)

    def pixels(self, source: Source) -> Pixels:
        """The result's bytes, for a kernel that draws nothing and ends with a Pillow image."""
        if (drawn := draw([(self, 0)], columns := [[source]])) is None:
            raise ValueError("the transform does not fit the image")
        height, width = drawn.sizes[0]
        render(drawn, columns, [out := on_heap((height * width * self.channels,), torch.uint8)])
        return Pixels(out.numpy(), (height, width))

    def __call__(self, image: Any) -> Any:
        """The transformed image. None, with no draw taken, if it is left to torchvision."""
        rewind = self.rewinder() if Trait.DRAWS in self.traits else None
        # Pillow reads a file late, and an image that is left to torchvision has to stay unread.
        drawn = draw([(self, 0)], [[Pixels(b"", size_of(image))]])
        is_taken = drawn is not None and self._is_like_torchvisions(drawn, image)
        if drawn is None or not is_taken or (source := _readable_source_of(image)) is None:
            if rewind is not None:
                rewind()
            return None
        result = self._rendered(drawn, [[source]])
        if is_pillow(result) and _KEEPING_INFO.issuperset(drawn.names()):
            result.info = image.info.copy()
        return result

    def _is_like_torchvisions(self, drawn: ImageDraws, image: Any) -> bool:
        if not is_pillow(self.example):
            return 1 not in drawn.sizes[0]  # Such an axis may have any stride.
        names = drawn.names()
        is_grey = self.channels == 1 or image.mode == "L"
        if "transparency" in image.info or _COPYING.issuperset(names):
            return False
        return not is_grey or _KEEPING_INFO.issuperset(names)

    def _rendered(self, drawn: ImageDraws, columns: list[list[Source]]) -> Any:
        channels, (height, width) = self.channels, drawn.sizes[0]
        if is_pillow(self.example):
            render(drawn, columns, [out := on_heap((height, width, channels), torch.uint8)])
            return Kind(Holder.PILLOW, channels).holding(out.numpy())
        render(drawn, columns, [out := on_heap((channels, height, width), self.dtype)])
        if is_interleaved(self.example):
            out = out.as_strided(out.shape, (1, width * channels, channels))
        return out if type(self.example) is torch.Tensor else out.as_subclass(type(self.example))


def _readable_source_of(image: Any) -> Source | None:
    """None for a broken file, whose error is put off until torchvision has taken its draws."""
    try:
        return source_of(image)
    except Exception as error:
        image.load = partial(_fail_once, vars(image), error)
        return None


def _fail_once(attributes: dict[str, Any], error: Exception) -> NoReturn:
    """Stands in for `load`, which may not raise the error a second time."""
    del attributes["load"]
    raise error


def is_interleaved(example: Any) -> bool:
    return is_pillow(example) or example.stride(0) == 1
