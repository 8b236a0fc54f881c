"""Stand-ins for the calls that make Pillow decode a file. Croupier's decoders then do it."""

from functools import partial
from types import MethodType
from typing import Any

from croupier._images.deferred import Deferred
from croupier._images.jpeg import load_jpeg
from croupier._images.pixels import Source, is_pillow, pixels_of
from croupier._images.png import load_png
from croupier._torch.unpatched import origin_of

_CONVERT, _LOAD = ("PIL.Image", "Image.convert"), ("PIL.ImageFile", "ImageFile.load")


def _deferred_of(image: Any) -> Deferred | None:
    """What stands in for its pixels, if anything. A file that was only opened is read now."""
    return Deferred.of(image) or load_jpeg(image) or load_png(image)


def source_of(image: Any) -> Source:
    deferred = _deferred_of(image) if is_pillow(image) else None
    return pixels_of(image) if deferred is None else deferred.source()


def lazy_convert(function: object) -> Any:
    """What to call in place of Pillow's `convert`, or None for any other function."""
    return partial(_convert, function) if origin_of(function) == _CONVERT else None


def lazy_load(callee: Any) -> Any:
    """What to call in place of `image.load`, or any other callee, if the result is dropped."""
    return (lambda: None) if is_load(callee) and _deferred_of(callee.__self__) else callee


def is_load(callee: Any) -> bool:
    return type(callee) is MethodType and origin_of(callee.__func__) == _LOAD


def _convert(convert: Any, image: Any, /, *arguments: Any, **options: Any) -> Any:
    is_plain = arguments in (("RGB",), ("L",)) and not options and "transparency" not in image.info
    deferred = _deferred_of(image) if is_plain else None
    converted = None if deferred is None else deferred.converted(arguments[0])
    return convert(image, *arguments, **options) if converted is None else converted


def converted_late(image: Any, mode: str | None) -> Any:
    """A file's image, which needs the file no more. A JPEG's pixels are decoded on first use."""
    if _deferred_of(image) is None:
        image.load()
    return image if mode is None else _convert(type(image).convert, image, mode)
