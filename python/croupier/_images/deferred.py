"""Pillow images whose pixels are made only once something other than a kernel needs them."""

import io
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

from croupier._images.pixels import Pixels, Source


class Deferred(ABC):
    """Stands where a Pillow image has its pixels, and makes them when they are first touched.

    Pillow touches them before every use, since a file that it has opened is read late too.
    """

    mode: str
    # The width and the height.
    size: tuple[int, int]
    _owner: Callable[[], Any]

    @abstractmethod
    def source(self) -> Source:
        """The pixels, for a kernel."""

    @abstractmethod
    def image(self) -> Any:
        """A new Pillow image of them."""

    @abstractmethod
    def in_mode(self, mode: str) -> "Deferred | None":
        """The pixels as "L" or "RGB", if that conversion can be put off too."""

    @staticmethod
    def of(image: Any) -> "Deferred | None":
        attributes = vars(image)
        pixels = attributes.get("_im") or attributes.get("im")
        return pixels if isinstance(pixels, Deferred) else None

    def load_into(self, image: Any) -> None:
        """Leaves an image that was only opened as its `load` would, with these for its pixels."""
        image.fp.seek(image.tile[0][2])
        image.im, image.tile, image.readonly, self._owner = self, [], 0, weakref.ref(image)
        if image.format == "PNG":  # It may have metadata after its pixels.
            image.load_prepare()
            image.load_end()
        if image._close_exclusive_fp_after_loading and image._exclusive_fp:
            image.fp.close()
        image.fp = None

    def converted(self, mode: str) -> Any:
        """What the image's `convert` gives, or None if that cannot be put off."""
        if (pixels := self.in_mode(mode)) is None:
            return None
        result = self._owner()._new(pixels)
        pixels._owner = weakref.ref(result)
        return result

    def __getattr__(self, name: str) -> Any:
        pixels = self.image().im
        if (owner := self._owner()) is not None:
            owner.im = pixels
        return getattr(pixels, name)


class Borrowed(Deferred):
    """Pixels that lie elsewhere, as `tobytes` gave them. A kernel reads them in place."""

    def __init__(self, data: bytes | memoryview, mode: str, size: tuple[int, int]) -> None:
        self.data, self.mode, self.size = data, mode, size

    def source(self) -> Pixels:
        return Pixels(self.data, self.size[::-1])

    def image(self) -> Any:
        from PIL import Image

        return Image.frombytes(self.mode, self.size, self.data)

    def in_mode(self, mode: str) -> Deferred | None:
        return Borrowed(self.data, mode, self.size) if mode == self.mode else None


@cache
def can_borrow() -> bool:
    """Whether the installed Pillow takes borrowed pixels for those of a file."""
    from PIL import Image

    try:
        Image.linear_gradient("L").convert("P").save(file := io.BytesIO(), "PNG", transparency=3)
        ours, theirs = (Image.open(io.BytesIO(file.getvalue())) for _ in range(2))
        Borrowed(theirs.tobytes(), theirs.mode, theirs.size).load_into(ours)
        return bool(ours.convert("RGBA") == theirs.convert("RGBA") and ours.fp is theirs.fp)
    except Exception:  # It relies on private names of Pillow.
        return False


def is_unread(image: Any) -> bool:
    """Whether a file's image was only opened, and is to be read whole and at its full size."""
    return len(image.tile) == 1 and not image.decoderconfig and bool(image.fp)


def file_of(image: Any) -> bytes:
    image.fp.seek(0)
    return image.fp.read()  # type: ignore[no-any-return]
