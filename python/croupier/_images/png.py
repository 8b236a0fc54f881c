"""Decoding the usual PNG files in Rust. Pillow still reads all of a file but its pixels."""

from typing import Any

from croupier._core import decode_png
from croupier._images.deferred import Borrowed, can_borrow, file_of, is_unread
from croupier._torch.unpatched import is_from

_BYTES_A_PIXEL = {"L": 1, "P": 1, "LA": 2, "RGB": 3, "RGBA": 4}


def is_png_file(image: object) -> bool:
    """Whether it is a still image, which Pillow's own code would load."""
    cls: Any = type(image)
    if cls.__module__ != "PIL.PngImagePlugin" or cls.__name__ != "PngImageFile":
        return False
    from PIL import Image

    is_usual = is_from(cls.load, "PIL") and is_from(cls.load_read, "PIL")
    is_usual &= "zip" not in Image.DECODERS and "load" not in vars(image)
    return is_usual and not getattr(image, "is_animated", True) and can_borrow()


def load_png(image: Any) -> Borrowed | None:
    """Loads a PNG file that was only opened. None, with nothing done, if that is left to Pillow."""
    if not (is_png_file(image) and is_unread(image) and image.mode in _BYTES_A_PIXEL):
        return None
    _, box, _, stored_mode = image.tile[0]
    if (box, stored_mode) != ((0, 0, *image.size), image.mode):
        return None
    size = image.width * image.height * _BYTES_A_PIXEL[image.mode]
    if (data := decode_png(file_of(image), size)) is None:
        return None
    (pixels := Borrowed(data, image.mode, image.size)).load_into(image)
    return pixels
