"""When Croupier's JPEG decoder may stand in for Pillow's, and images that it has yet to decode."""

import builtins
import io
import math
from functools import lru_cache
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from croupier._core import Jpeg
from croupier._images.deferred import Deferred, file_of, is_unread
from croupier._images.pixels import CHANNELS_OF_MODE, Compressed, pixels_of
from croupier._torch.unpatched import is_from


def most_pixels() -> float:
    """The largest image that Croupier may decode, or 0. Pillow has a warning for larger ones."""
    from PIL import Image, JpegImagePlugin

    cls = JpegImagePlugin.JpegImageFile
    functions = Image.open, Image.OPEN.get("JPEG", [None])[0], cls.convert, cls.load, cls.load_read
    is_usual = type(builtins.open) is BuiltinFunctionType and "jpeg" not in Image.DECODERS
    if not (is_usual and all(is_from(each, "PIL") for each in functions)):
        return 0
    # A plug-in that is added later may take JPEG files over.
    if not _decodes_as_pillow(*Image.ID):
        return 0
    return math.inf if Image.MAX_IMAGE_PIXELS is None else Image.MAX_IMAGE_PIXELS


@lru_cache(maxsize=1)
def _decodes_as_pillow(*_formats: str) -> bool:
    from PIL import Image

    pixels = np.random.default_rng(0).integers(256, size=(19, 37, 3), dtype=np.uint8)
    try:
        for mode, subsampling in (("L", 0), ("RGB", 0), ("RGB", 1), ("RGB", 2)):
            saved = Image.fromarray(pixels).convert(mode)
            saved.save(file := io.BytesIO(), "JPEG", quality=90, subsampling=subsampling)
            ours, theirs = (Image.open(io.BytesIO(file.getvalue())) for _ in range(2))
            if (undecoded := _put_off(ours)) is None or undecoded.by_croupier() is None:
                return False
            converts_alike = undecoded.converted(mode) == theirs.convert(mode)
            if not converts_alike or ours.tobytes() != theirs.tobytes():
                return False
    except Exception:  # It relies on private names of Pillow.
        return False
    return True


def is_jpeg_file(image: object) -> bool:
    cls = type(image)
    return cls.__module__ == "PIL.JpegImagePlugin" and cls.__name__ == "JpegImageFile"


class _Undecoded(Deferred):
    """A JPEG file's pixels. A kernel takes the file, and decodes only the part that it needs."""

    def __init__(self, data: bytes, jpeg: Jpeg, mode: str) -> None:
        self._data, self._jpeg, self.mode, self.size = data, jpeg, mode, jpeg.size[::-1]

    def in_mode(self, mode: str) -> Deferred | None:
        return _Undecoded(self._data, self._jpeg, mode) if self.mode == self._jpeg.mode else None

    def source(self) -> Compressed:
        channels = CHANNELS_OF_MODE[self.mode]
        return Compressed(self._jpeg, channels, lambda: pixels_of(self._by_pillow()))

    def image(self) -> Any:
        return self.by_croupier() or self._by_pillow()

    def by_croupier(self) -> Any:
        from PIL import Image

        if (pixels := self._jpeg.decode((0, 0), self._jpeg.size)) is None:
            return None
        mode = self._jpeg.mode
        image = Image.frombytes(mode, self.size, pixels, "raw", "RGBX" if mode == "RGB" else mode)
        return image if self.mode == mode else image.convert(self.mode)

    def _by_pillow(self) -> Any:
        from PIL import Image

        return Image.open(io.BytesIO(self._data)).convert(self.mode)


def load_jpeg(image: Any) -> Deferred | None:
    """Reads a JPEG file that was only opened, and puts off its decoding. None for other images."""
    return _put_off(image) if is_jpeg_file(image) and is_unread(image) and most_pixels() else None


def _put_off(image: Any) -> _Undecoded | None:
    try:
        jpeg = Jpeg.parse(data := file_of(image))
    except Exception:  # Pillow then raises it.
        return None
    if jpeg is None or (jpeg.size[::-1], jpeg.mode) != (image.size, image.mode):
        return None
    (undecoded := _Undecoded(data, jpeg, image.mode)).load_into(image)
    return undecoded
