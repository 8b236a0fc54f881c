"""Keeping what Pillow decodes for unknown code. An entry is named by its file's bytes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from croupier._cache.cache import USE
from croupier._cache.names import NotKeptError, family_of, pillow_settings
from croupier._images.deferred import Borrowed, can_borrow, file_of, is_unread
from croupier._torch.unpatched import is_from, origin_of

_FILE_CLASSES = {("PIL.JpegImagePlugin", "JpegImageFile"), ("PIL.PngImagePlugin", "PngImageFile")}
# These always decode the whole of the image that they are given. `thumbnail`, for one, does not.
_LOADING = {
    *(("PIL.Image", f"Image.{name}") for name in ("convert", "crop", "resize", "transpose")),
    ("PIL.ImageOps", "exif_transpose"),
}
_TO_ARRAY = np.array, np.asarray
_MOST_BYTES_A_PIXEL = 4


def loads_its_image(function: Any) -> bool:
    return origin_of(function) in _LOADING or any(function is each for each in _TO_ARRAY)


def after_kept_load(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    if arguments:
        load_kept(arguments[0])
    return function(*arguments, **options)


def load_kept(image: Any) -> None:
    """Loads an image that was only opened, through the cache. It ignores any other value."""
    cls = type(image)
    if (cls.__module__, cls.__name__) not in _FILE_CLASSES or (use := USE.get()) is None:
        return
    is_as_shipped = "load" not in vars(image) and is_from(cls.load, "PIL") and can_borrow()
    if not (is_as_shipped and is_unread(image)) or getattr(image, "is_animated", False):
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
        use.put(family, data, [image.tobytes()])
