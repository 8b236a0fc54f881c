"""Reading a batch's image files. Pillow decodes those that Croupier's decoder does not take."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from croupier._core import Jpeg
from croupier._files.stamps import READ_FOR_BATCH, located, stamps_of
from croupier._images.jpeg import is_jpeg_file, most_pixels
from croupier._images.kernel import native_threads
from croupier._images.pixels import CHANNELS_OF_MODE, Compressed, Pixels, Source, kind_of, pixels_of
from croupier._images.png import load_png

# Opens an image file for as long as its context lasts. Pillow maps a file that it opens itself,
# and some of its readers then give other pixels, so the two ways are kept apart.
Opener = Callable[[Any], AbstractContextManager[Any]]

# If it is set, each file that Pillow opens is noted in it.
OPENED_BY_PILLOW: ContextVar[set[Any] | None] = ContextVar("opened_by_pillow", default=None)

_FILES_AT_ONCE = 256


def open_by_path(path: Any) -> AbstractContextManager[Any]:
    from PIL import Image

    return Image.open(path)


@contextmanager
def open_by_file_object(path: Any) -> Iterator[Any]:
    """Opens it as torchvision's loader does."""
    from PIL import Image

    with open(path, "rb") as file:
        yield Image.open(file)


class Files(NamedTuple):
    open_image: Opener
    paths: list[Any]
    # None if they are not converted, and so have to be RGB already.
    mode: str | None

    def sources(self) -> Iterator[Source]:
        most, start, channels = most_pixels(), 0, CHANNELS_OF_MODE[self.mode or "RGB"]
        while paths := located(self.paths[start : start + _FILES_AT_ONCE]):
            if READ_FOR_BATCH.get() is not None:
                stamps_of(paths)
            jpegs = Jpeg.read(paths, native_threads()) if most else [None] * len(paths)
            start += len(jpegs)
            files = [
                (path, self._usable(jpeg, most)) for path, jpeg in zip(paths, jpegs, strict=False)
            ]
            others = [each for each in files if each[1] is None or each[1].has_metadata]
            if (noted := OPENED_BY_PILLOW.get()) is not None:
                noted.update(path for path, _ in others)
            with closing(_in_order(self._opened, others)) as opened:
                for path, jpeg in files:
                    pixels = next(opened) if jpeg is None or jpeg.has_metadata else None
                    yield pixels or Compressed(jpeg, channels, partial(self._opened, path))

    def _usable(self, jpeg: Jpeg | None, most: float) -> Jpeg | None:
        fits = jpeg and math.prod(jpeg.size) <= most and (self.mode or jpeg.mode == "RGB")
        return jpeg if fits else None

    def _opened(self, path: Any, jpeg: Jpeg | None = None) -> Pixels | None:
        """The pixels of a file that Pillow opens. None if it agrees that `jpeg` is plain."""
        with self.open_image(path) as image:
            if jpeg and is_jpeg_file(image) and image.size == jpeg.size[::-1]:
                return None
            if self.mode is None and (kind_of(image) is None or image.mode != "RGB"):
                raise ValueError("the file is not RGB")
            if (decoded := load_png(image)) and self.mode in (None, image.mode):
                return decoded.source()
            image.load()
            return pixels_of(image if self.mode in (None, image.mode) else image.convert(self.mode))


def _in_order(function: Callable[..., Any], calls: list[Any]) -> Any:
    """`starmap` on threads, two calls ahead for each. Pillow decodes without the GIL."""
    threads = min(native_threads() or 1, len(calls))
    if threads < 2:
        yield from (function(*each) for each in calls)
        return
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Any]] = deque()
        for each in calls:
            ahead.append(pool.submit(function, *each))
            if len(ahead) == 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
