"""Where Pillow images come from: arrays, files and Croupier's own store."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

from croupier._cache.images import kept_sources
from croupier._cache.names import Named
from croupier._files.stamps import note_read
from croupier._graph.lower.rehearsal import rehearse
from croupier._graph.nodes import GuardFailedError, Register
from croupier._graph.ops import each, items, shapes
from croupier._graph.ops.numbers import as_array
from croupier._graph.probes import Guard
from croupier._graph.symbols import Array, File, Item, Picture, Positions, Shared, UnprovenError
from croupier._graph.trace import Trace
from croupier._images.files import Files, open_by_file_object, open_by_path
from croupier._images.kernel import Kernel
from croupier._images.loading import converted_late, source_of
from croupier._images.pixels import (
    CHANNELS_OF_MODE,
    Holder,
    Kind,
    Source,
    is_reversed,
    kind_of,
    pixels_of,
)
from croupier._torch.private import lacks
from croupier._torch.unpatched import is_from, origin_of
from croupier.dataset._packed import ImageArray

# A guess. It only decides whether a chain's later results count as much larger.
_SOME_IMAGE_BYTES = 2**20


def from_array(trace: Trace, value: Any, mode: Any = None) -> Picture:
    array = as_array(trace, value)
    kind = kind_of(array.example)
    if kind not in ((Holder.FLAT_NUMPY, 1), (Holder.NUMPY, 3)) or array.varies:
        raise UnprovenError("an image is not an 8-bit grey or RGB array of one size")
    if mode is not None and CHANNELS_OF_MODE.get(trace.constant(mode)) != kind.channels:
        raise UnprovenError("an array is read in another mode")

    def reopen() -> Register:
        return trace.map(_from_arrays, each.objects_of(trace, array, is_edited=False))

    return Picture(Kind(Holder.PILLOW, kind.channels), array, reopen=reopen)


def _from_arrays(arrays: list[Any]) -> list[Any]:
    return list(map(sys.modules["PIL.Image"].fromarray, arrays))


def open_file(trace: Trace, path: Any, mode: Any = "r") -> File:
    """Python's `open`."""
    if trace.constant(mode) != "rb":
        raise UnprovenError("it opens a file for more than reading bytes", None)
    if type(path) is not Item or not isinstance(path.example, str | PurePath):
        raise UnprovenError("a path is the same for all samples, or is not text")
    file = File(items.checked(trace, path))
    trace.unread[file] = refuse_unused_file
    return file


def refuse_unused_file() -> None:
    raise UnprovenError("it reads a file whose image it does not use")


def _opened(trace: Trace, source: Any, mode: Any = "r") -> Picture:
    if trace.constant(mode) != "r":
        raise UnprovenError("Image.open is given a mode")
    file = source if type(source) is File else open_file(trace, source, "rb")
    file.is_pillows = file is not source
    return Picture(None, file, reopen=partial(_real_images, trace, file, None, file))


def _real_images(trace: Trace, file: File, mode: str | None, unread: object) -> Register:
    if file.is_closed and mode is None:
        raise UnprovenError("it reads an image whose file is closed")
    trace.unread.pop(unread, None)
    images = trace.map(_open_each, file.paths, file.is_pillows, mode, sys.modules["PIL.Image"])
    trace.note_costly(images)
    trace.sizes[images] = _SOME_IMAGE_BYTES
    return images


def _open_each(paths: list[Any], is_pillows: bool, mode: str | None, _: object) -> list[Any]:
    """The last argument tells the cache that the result depends on Pillow."""
    images = []
    for path in paths:
        note_read(path)
        with (open_by_path if is_pillows else open_by_file_object)(path) as image:
            images.append(converted_late(image, mode))
    return images


def from_objects(trace: Trace, item: Item, takes_reversed: bool) -> Picture:
    """Pillow images or large arrays that the code has made."""
    if (kind := kind_of(item.example)) is None:
        raise UnprovenError("a transform is not given an 8-bit grey or RGB image")

    def kept_after(kernel: Kernel, steps: bytes) -> Register:
        arrays = trace.map(_as_arrays, item.register, kind, takes_reversed, Named(kernel, steps))
        trace.note_costly(arrays)
        return trace.step(_sources_in_arrays, arrays)

    if trace.context.caches and item.register in trace.after(trace.costly) - trace.after_draws():
        return Picture(kind, item.register, reopen=item.load, kept_after=kept_after)
    sources = trace.step(_sources_in, item.register, kind, takes_reversed)
    return Picture(kind, sources, reopen=item.load)


def _as_arrays(images: list[Any], kind: Kind, takes_reversed: bool, kernel: Named) -> list[Any]:
    results = map(kernel.value.pixels, _sources_in(images, kind, takes_reversed)())
    return [each.data.reshape(*each.size, -1) for each in results]


def _sources_in_arrays(arrays: list[Any]) -> Callable[[], Iterator[Source]]:
    return partial(map, pixels_of, arrays)


def _sources_in(
    images: list[Any], kind: Kind, takes_reversed: bool
) -> Callable[[], Iterator[Source]]:
    if set(map(kind_of, images)) != {kind} or (
        not takes_reversed and any(map(is_reversed, images))
    ):
        raise GuardFailedError
    return partial(map, source_of, images)


def entered(value: Any) -> File:
    """The file that a `with` statement on this value closes."""
    file = value.source if type(value) is Picture and not value.transforms else value
    if type(file) is not File or file.is_pillows == (file is value):
        raise UnprovenError("a with statement is not on a file")
    return file


def _loaded(trace: Trace, path: Any) -> Picture:
    return converted(trace, _opened(trace, open_file(trace, path, "rb")), "RGB")


def _loaded_by_default(trace: Trace, path: Any) -> Picture:
    backend, loader = (
        trace.ask(Guard.SAME_OBJECT, dict.get, vars(sys.modules[module]), name, None)
        for module, name in (("torchvision", "_image_backend"), (_FOLDER, "pil_loader"))
    )
    if backend is None:
        raise UnprovenError(lacks("torchvision", "_image_backend"))
    if backend != "PIL" or function_for(loader) is not _loaded:
        raise UnprovenError("torchvision does not load with Pillow")
    return _loaded(trace, path)


_FOLDER = "torchvision.datasets.folder"
_FUNCTIONS: dict[object, Callable[..., Picture]] = {
    ("PIL.Image", "fromarray"): from_array,
    ("torchvision.utils", "_Image_fromarray"): from_array,
    ("PIL.Image", "open"): _opened,
    (_FOLDER, "pil_loader"): _loaded,
    (_FOLDER, "default_loader"): _loaded_by_default,
}


def function_for(callee: Any) -> Callable[..., Picture] | None:
    return _FUNCTIONS.get(origin_of(callee.value)) if type(callee) is Shared else None


def converted(trace: Trace, picture: Picture, mode: Any) -> Picture:
    """`picture.convert(mode)`."""
    mode = trace.constant(mode)
    if (channels := CHANNELS_OF_MODE.get(mode)) is None or picture.transforms:
        raise UnprovenError("it converts an image late, or to neither grey nor RGB")
    if not trace.ask(Guard.NONE, _has_pillows_convert):
        raise UnprovenError("Image.convert is patched")
    if picture.kind is None:
        return read(trace, picture, mode)
    if channels == picture.kind.channels:
        return replace(picture)
    if channels == 3 and type(picture.source) is Array:
        three = shapes.rearranged(trace, picture.source, lambda grey: grey[..., None].repeat(3, 2))
        return Picture(Kind(Holder.PILLOW, 3), three)
    raise UnprovenError("it converts an image to grey")


def _has_pillows_convert() -> bool:
    return is_from(sys.modules["PIL.Image"].Image.convert, "PIL")


def read(trace: Trace, picture: Picture, mode: str | None) -> Picture:
    """The pixels of an opened file. Without a mode, a batch needs all its files to be RGB."""
    file = picture.source
    if type(file) is not File or file.is_closed:
        raise UnprovenError("it reads an image whose file is closed")
    opener = open_by_path if file.is_pillows else open_by_file_object
    images = trace.step(_sources_of, opener, file.paths, mode)
    trace.unread.pop(file, None)
    trace.unread[images], trace.is_slow_to_read = refuse_unused_file, True
    return Picture(
        Kind(Holder.PILLOW, CHANNELS_OF_MODE[mode or "RGB"]),
        images,
        reopen=partial(_real_images, trace, file, mode, images),
        kept_after=partial(trace.step, _kept_sources_of, opener, file.paths, mode),
    )


def first_few(trace: Trace, picture: Picture) -> list[Any]:
    """The images of the first samples, as the code would find them."""
    assert picture.reopen is not None
    go_back = trace.checkpoint()
    try:
        return rehearse(trace, picture.reopen())  # type: ignore[no-any-return]
    finally:
        go_back()


def _kept_sources_of(
    opener: Any, paths: list[Any], mode: str | None, kernel: Kernel, steps: bytes
) -> Callable[[], Iterator[Source]]:
    return partial(kept_sources, Files(opener, paths, mode), kernel, steps)


def _sources_of(*files: Any) -> Callable[[], Iterator[Source]]:
    return Files(*files).sources


def stored(trace: Trace, column: Shared, rows: Register) -> Picture:
    namespace = trace.ask(Guard.NONE, vars, column)
    values, offsets, mode = (trace.item(namespace, name) for name in ("values", "offsets", "mode"))
    if mode not in CHANNELS_OF_MODE:
        raise UnprovenError("an image is not grey or RGB")
    trace.is_slow_to_read = True
    kind = Kind(Holder.PILLOW, CHANNELS_OF_MODE[mode])
    return Picture(kind, trace.step(_stored_pixels, values, offsets, rows))


def _stored_pixels(
    values: Any, offsets: Positions, rows: Positions
) -> Callable[[], Iterator[Source]]:
    spans = map(slice, offsets[:-1][rows].tolist(), offsets[1:][rows].tolist())
    return [ImageArray.pixels(values[span]) for span in spans].__iter__
