"""Keeping what Pillow decodes for unknown code. An entry is named by its file's bytes."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from croupier._cache.cache import USE
from croupier._cache.names import NotKeptError, family_of, pillow_settings
from croupier._images.deferred import Borrowed, can_borrow, file_of, is_unread
from croupier._images.jpeg import is_jpeg_file
from croupier._images.png import is_png_file, load_png
from croupier._torch.unpatched import origin_of

# These always decode the whole of the image that they are given. `thumbnail`, for one, does not.
_LOADING = {
    *(("PIL.Image", f"Image.{name}") for name in ("convert", "crop", "resize", "transpose")),
    ("PIL.ImageOps", "exif_transpose"),
}
_NAMES = {"array", "asarray", *(name.removeprefix("Image.") for _, name in _LOADING)}
_MOST_BYTES_A_PIXEL = 4


def loads_its_image(function: Any) -> bool:
    if getattr(function, "__name__", "") not in _NAMES:  # It is asked about every call.
        return False
    return origin_of(function) in _LOADING or function is np.array or function is np.asarray


def after_kept_load(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    if arguments:
        load_kept(arguments[0])
    return function(*arguments, **options)


def load_kept(image: Any) -> None:
    """Loads an image that was only opened, through the cache. It ignores any other value."""
    is_file = is_png_file(image) or (is_jpeg_file(image) and "load" not in vars(image))
    if not (is_file and is_unread(image) and can_borrow()) or (use := USE.get()) is None:
        return
    try:
        family = family_of(image.mode, image.size, repr(image.tile), pillow_settings())
    except NotKeptError as error:
        use.refusal = str(error)
        return
    (pixels,) = use.look_up(family, [data := file_of(image)], is_lent=True)
    use.count(pixels is not None, pixels is None)
    if pixels is not None:
        Borrowed(pixels, image.mode, image.size).load_into(image)
    elif use.room() > _MOST_BYTES_A_PIXEL * image.width * image.height:
        if decoded := load_png(image):
            use.put(family, data, [decoded.data])
        elif _can_skip_pixels(image, data, made := image.tobytes()):
            use.put(family, data, [made])


def _can_skip_pixels(image: Any, file: bytes, pixels: bytes) -> bool:
    """Pillow decodes some PNG files that are cut short, and yet cannot skip to their end."""
    if image.format == "PNG":
        try:
            Borrowed(pixels, image.mode, image.size).load_into(type(image)(io.BytesIO(file)))
        except Exception:
            return False
    return True
