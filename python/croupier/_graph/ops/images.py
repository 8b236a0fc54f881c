"""Pillow images, and torchvision's transforms of them."""

import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from croupier._core import Recycler
from croupier._graph.examples import size_of
from croupier._graph.lower.columns import Column
from croupier._graph.nodes import GuardFailedError, Register
from croupier._graph.ops import items, shapes
from croupier._graph.ops.numbers import as_array
from croupier._graph.probes import Guard, Summary
from croupier._graph.symbols import (
    Array,
    Item,
    Picture,
    Positions,
    Rendered,
    Shared,
    UnprovenError,
)
from croupier._graph.trace import Trace
from croupier._images import builds
from croupier._images.files import Opener, decoded, open_by_file_object, open_by_path
from croupier._images.fused import Fused, unfused
from croupier._images.kernel import Kernel, kernel_for
from croupier._images.pixels import (
    CHANNELS_OF_MODE,
    Holder,
    Kind,
    Pixels,
    is_pillow,
    kind_of,
)
from croupier._images.transforms import describe, is_of_torchvision, steps_of, unknown_attribute
from croupier._torch.memory import on_heap
from croupier._torch.private import lacks
from croupier._torch.tensors import from_dlpack_capsule
from croupier._torch.unpatched import origin_of
from croupier.collate._context import current_allocator
from croupier.dataset._packed import ImageArray

# Reads the images of a batch, as many at a time as are cheap to hold.
Groups = Callable[[], Iterable[list[Pixels]]]

_SMALL_IMAGE_BYTES = 2**16

# Where pictures come from


def from_array(trace: Trace, value: Any, mode: Any = None) -> Picture:
    array = as_array(trace, value)
    kind = kind_of(array.example)
    if kind not in ((Holder.FLAT_NUMPY, 1), (Holder.NUMPY, 3)) or array.varies:
        raise UnprovenError("an image is not an 8-bit grey or RGB array of one size")
    if mode is not None and CHANNELS_OF_MODE.get(trace.constant(mode)) != kind.channels:
        raise UnprovenError("an array is read in another mode")
    return Picture(kind.channels, array)


def _opened(trace: Trace, path: Any, open_image: Opener = open_by_path) -> Picture:
    if type(path) is not Item or type(path.example) is not str:
        raise UnprovenError("a path is not a string from a list")
    trace.is_slow_to_read = True
    files = trace.step(_Files, open_image, items.checked(trace, path))
    trace.unread[files] = _refuse_unused_file
    return Picture(None, files)


class _Files(NamedTuple):
    open_image: Opener
    paths: list[str]


def _refuse_unused_file() -> None:
    raise UnprovenError("it reads a file whose image it does not use")


def _loaded(trace: Trace, path: Any) -> Picture:
    return converted(trace, _opened(trace, path, open_by_file_object), "RGB")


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
    if (channels := CHANNELS_OF_MODE.get(trace.constant(mode))) is None:
        raise UnprovenError("an image is not grey or RGB")
    if picture.channels is None:
        trace.unread.pop(picture.source, None)
        trace.unread[decoder := trace.step(_decoder, mode, picture.source)] = _refuse_unused_file
        return Picture(channels, decoder)
    if channels == picture.channels:
        return picture
    if channels == 3 and type(picture.source) is Array:
        three = shapes.rearranged(trace, picture.source, lambda grey: grey[..., None].repeat(3, 2))
        return Picture(3, three)
    raise UnprovenError("it converts an image to grey")


def _decoder(mode: str, files: _Files) -> Groups:
    def one_by_one() -> Iterator[list[Pixels]]:
        try:
            yield from ([pixels] for pixels in decoded(files.paths, files.open_image, mode))
        except Exception as error:
            raise GuardFailedError from error

    return one_by_one


def stored(trace: Trace, column: Shared, rows: Register) -> Picture:
    namespace = trace.ask(Guard.NONE, vars, column)
    values, offsets, mode = (trace.item(namespace, name) for name in ("values", "offsets", "mode"))
    if mode not in CHANNELS_OF_MODE:
        raise UnprovenError("an image is not grey or RGB")
    trace.is_slow_to_read = True
    return Picture(CHANNELS_OF_MODE[mode], trace.step(_stored_pixels, values, offsets, rows))


def _stored_pixels(values: Any, offsets: Positions, rows: Positions) -> Groups:
    spans = map(slice, offsets[:-1][rows].tolist(), offsets[1:][rows].tolist())
    pixels = [ImageArray.pixels(values[span]) for span in spans]
    return lambda: [pixels]


# Transforms


class _Descriptions(Summary, tuple[Any, ...]):
    pass


def _descriptions(transform: Any) -> _Descriptions:
    return _Descriptions(describe(steps_of(unfused(transform))))


def is_transform(callee: Any) -> bool:
    return type(callee) is Shared and (
        type(callee.value) is Fused or is_of_torchvision(callee.value)
    )


def transformed(trace: Trace, transform: Shared, image: Any) -> Any:
    descriptions = trace.ask(Guard.RECOMPUTED, _descriptions, transform)
    trace.ask(Guard.SAME_OBJECT, torch.get_default_dtype)
    steps = steps_of(unfused(transform.value))
    for step in steps:
        if name := unknown_attribute(step):
            raise UnprovenError(
                f"Croupier does not know the attribute {name} of {type(step).__name__}"
            )
    source: Any
    if type(image) is Picture:
        source, kind = image.source, image.channels and Kind(Holder.PILLOW, image.channels)
    else:
        source = as_array(trace, image)
        kind = kind_of(source.example)
    if not kind:
        raise UnprovenError("a transform is not given an 8-bit grey or RGB image")
    kernel = kernel_for(steps, descriptions, kind, for_batches=True) if steps else "it has no steps"
    if isinstance(kernel, str):
        raise UnprovenError(kernel)
    if kernel.length < len(steps):
        step = steps[kernel.length]
        raise UnprovenError(
            f"{getattr(step, '__name__', type(step).__name__)} runs as its own code"
        )
    if is_pillow(kernel.example) or not trace.ask(
        Guard.NONE, _stacks_to_tensor, type(kernel.example).__name__
    ):
        raise UnprovenError("the transform does not end with a plain tensor")
    if kernel.draws:
        if trace.draws:
            raise UnprovenError("two random transforms would take their draws in turns")
        trace.draws = True
    recycler = trace.step(Recycler, from_dlpack_capsule, is_setup=True)
    if type(source) is Register:
        trace.unread.pop(source, None)
        register = trace.step(_render_each, kernel, recycler, source, trace.batch_size())
        return Rendered(register, kernel.dtype, kernel.channels)
    is_planar = kind.holder is Holder.TENSOR
    move = operator.methodcaller("movedim", 0, -1) if is_planar else operator.itemgetter(...)
    pixels = shapes.rearranged(trace, source, move)
    drawn = kernel.native.draw(pixels.example.shape[:2], 1, torch.Generator(), builds.exp)
    if drawn is None:
        raise UnprovenError("the transform does not fit the images")
    is_resized = any(each.resizes for each in descriptions)
    if not is_resized and size_of(pixels.example) > max(
        _SMALL_IMAGE_BYTES, 4 * kernel.channels * math.prod(drawn.size)
    ):
        raise UnprovenError(
            "it crops a small part out of a large image, which would be copied whole"
        )
    register = trace.step(_render_all, kernel, recycler, pixels.register)
    if not _ends_contiguous(descriptions):
        return Rendered(register, kernel.dtype, kernel.channels)
    return Array.of(torch.ones(kernel.channels, *drawn.size, dtype=kernel.dtype), register)


def _ends_contiguous(descriptions: _Descriptions) -> bool:
    names = [each.name for each in descriptions]
    after = names[names.index("ToTensor") :] if "ToTensor" in names else [None]
    return set(after) <= {"ToTensor", "Normalize"}


def _stacks_to_tensor(name: str) -> bool:
    """torchvision can be told to keep its own class through every operation."""
    if name == "Tensor":
        return True
    image = sys.modules["torchvision.tv_tensors"].Image(torch.zeros(1, 1, 1))
    return type(torch.stack([image])) is torch.Tensor


def _batch(kernel: Kernel, recycler: Recycler, count: int, size: list[int]) -> torch.Tensor:
    """Fresh pages would cost a third as much again as filling them."""
    column = Column(kernel.dtype, (kernel.channels, *size), False, False)
    if (allocate := current_allocator()) is not on_heap or not column.is_gathered_as_it_is:
        return allocate((count, *column.row_shape), kernel.dtype)
    assert column.gathered_as is not None
    return recycler.empty(count, column.gathered_as)


def _render_all(kernel: Kernel, recycler: Recycler, images: torch.Tensor) -> torch.Tensor:
    count, *size = images.shape[:3]
    if (drawn := kernel.draw(size, count)) is None:
        raise GuardFailedError
    out = _batch(kernel, recycler, count, drawn.size)
    kernel.native.render([(drawn, images.contiguous().numpy())], out)
    return out


def _render_each(kernel: Kernel, recycler: Recycler, groups: Groups, count: int) -> torch.Tensor:
    out, start = None, 0
    for group in groups():
        jobs = []
        for data, size in group:
            if (drawn := kernel.draw(size, 1)) is None:
                raise GuardFailedError
            out = _batch(kernel, recycler, count, drawn.size) if out is None else out
            if list(out.shape[2:]) != drawn.size:
                raise GuardFailedError
            jobs.append((drawn, data))
        assert out is not None
        kernel.native.render(jobs, out[start : start + len(jobs)])
        start += len(jobs)
    assert out is not None
    return out
