"""Calls of the libraries' transforms. All that an image goes through becomes one kernel."""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import Any

import torch

from croupier._cache.names import family_of
from croupier._core import Recycler
from croupier._graph.examples import size_of
from croupier._graph.lower.views import View, ViewPlan
from croupier._graph.nodes import Mode, Register
from croupier._graph.ops import pictures, shapes
from croupier._graph.ops.each import list_of
from croupier._graph.ops.items import is_small, map_each
from croupier._graph.ops.numbers import as_array
from croupier._graph.probes import Guard, Summary
from croupier._graph.symbols import (
    Array,
    Item,
    Picture,
    Rendered,
    Shared,
    Transform,
    UnprovenError,
    example_of,
    value_of,
)
from croupier._graph.trace import Trace
from croupier._images import pixels
from croupier._images.fused import Fused, fuse, unfused
from croupier._images.kernel import Kernel
from croupier._images.pixels import Holder, Kind, is_pillow, is_reversed, kind_of
from croupier._images.runs import copying_kernel, kernel_for
from croupier._images.steps.given import Trait
from croupier._images.table import OF_TORCHVISION
from croupier._images.transforms import (
    TransformWatch,
    describe,
    draws,
    is_lambda,
    is_library_transform,
    steps_of,
    unknown_attribute,
)
from croupier._index.twisters import global_python_generators
from croupier._torch.tensors import from_dlpack_capsule
from croupier._torch.unpatched import is_from

_SMALL_IMAGE_BYTES = 2**16
# If a kernel ends at one size for both, it is taken to do so always. Each batch checks that.
_SOME_SIZES = (1201, 1603), (1999, 997)


class _Descriptions(Summary, tuple[Any, ...]):
    pass


def _descriptions(transform: Any) -> _Descriptions:
    return _Descriptions(describe(steps_of(unfused(transform))))


def is_transform(callee: Any) -> bool:
    return type(callee) is Shared and (
        type(callee.value) is Fused or is_library_transform(callee.value)
    )


def is_transform_class(callee: Any) -> bool:
    return type(callee) is Shared and isinstance(callee.value, type) and _is_known(callee.value)


def _is_known(cls: Any) -> bool:
    """Whether it is a class of torchvision's that has a row, and is made by torchvision's code."""
    is_listed = cls.__module__.startswith("torchvision.") and cls.__name__ in OF_TORCHVISION
    return is_listed and is_from(cls.__init__, "torchvision") and cls.__new__ is object.__new__


def constructed(trace: Trace, cls: Shared, /, *arguments: Any, **options: Any) -> Any:
    """A transform that the code makes for each sample. They are all alike, so one serves."""
    trace.ask(Guard.NONE, _is_known, cls)
    settings = (_setting(trace, each) for each in (*arguments, *options.values()))
    name = cls.value.__name__
    return trace.ask(Guard.NONE, _construct, cls, tuple(options), *settings, name=name)


def _construct(cls: type, keywords: tuple[str, ...], *settings: Any) -> Any:
    count = len(settings) - len(keywords)
    return cls(*settings[:count], **dict(zip(keywords, settings[count:], strict=True)))


def _setting(trace: Trace, value: Any) -> Any:
    if type(value) is Shared and type(value.value) is list:
        value = trace.items(value)
    if type(value) is list:
        return trace.ask(Guard.NONE, list_of, *(_setting(trace, each) for each in value))
    is_kept = is_transform(value) or isinstance(value_of(value), Enum)
    return value if is_kept else trace.constant(value)


def transformed(trace: Trace, transform: Shared, image: Any) -> Any:
    call = _call_of(trace, transform)
    takes_reversed = any(type(each).__name__ == "ToPILImage" for each in call.steps[:1])
    if not takes_reversed and is_reversed(example_of(image)):
        raise UnprovenError("a transform is given an array with a negative stride")
    before = _as_picture(trace, image, takes_reversed)
    picture = replace(before, transforms=(*before.transforms, call))
    kernel = _kernel_for(picture)
    call = call._replace(gives_tensor=not is_pillow(kernel.example))
    # A kernel takes all of an image's draws together, so no other image's may lie between them.
    last_own = _last_to_draw(before.transforms)
    if call.draws and last_own not in (None, _last_to_draw(trace.transforms)):
        raise UnprovenError("the transforms of two images would take their draws in turns")
    trace.transforms.append(call)
    trace.unread[Transform, call.number] = _refuse_unused_result
    reopen = before.reopen and partial(_real_results, trace, before.reopen, transform, call)
    calls, original = (*before.transforms, call), before.original or before
    picture = replace(before, transforms=calls, reopen=reopen, original=original)
    return _result_of(trace, picture, kernel) if call.gives_tensor else picture


def _real_results(
    trace: Trace, reopen: Callable[[], Register], transform: Shared, call: Transform
) -> Register:
    if (fused := as_pure_function(trace, transform)) is None:
        raise UnprovenError("what a random transform gives is used by other code")
    trace.unread.pop((Transform, call.number), None)
    return trace.map(map_each, reopen(), fused)


def as_pure_function(trace: Trace, transform: Shared) -> Register | None:
    """The fused transform, to call for each sample. None if it draws, or has the user's code."""
    call = _call_of(trace, transform)
    is_pure = not call.draws and all(call.descriptions)
    return trace.step(fuse, transform, is_setup=True) if is_pure else None


def parts_around_own_code(trace: Trace, transform: Shared) -> list[Any] | None:
    """The callees of a `Compose` or `Lambda` that has code of the user's. None for any other."""
    name = trace.ask(Guard.NONE, _holder_of_own_code, transform)
    if name is None:
        return None
    _watch_for_edits(trace, transform)
    held = trace.ask(Guard.SAME_OBJECT, getattr, transform, name, name=f"{transform.name}.{name}")
    return trace.items(held) if name == "transforms" else [held]


def _holder_of_own_code(transform: Any) -> str | None:
    if is_lambda(transform):
        return "lambd"
    steps = steps_of(transform)
    is_own = (is_lambda(each) or not is_library_transform(each) for each in steps)
    return "transforms" if steps != [transform] and any(is_own) else None


def _last_to_draw(calls: Sequence[Transform]) -> int | None:
    return max((each.number for each in calls if each.draws), default=None)


def _refuse_unused_result() -> None:
    raise UnprovenError("it does not use what a transform gives")


def _as_picture(trace: Trace, image: Any, takes_reversed: bool) -> Picture:
    if type(image) is Picture:
        if image.kind is not None:
            return image
        if any(each.mode == "RGB" for each in pictures.first_few(trace, image)):
            return pictures.read(trace, image, None)
        raise UnprovenError("a transform is given a file that is not converted, and is not RGB")
    if type(image) is Item and (is_pillow(image.example) or not is_small(image.example)):
        return pictures.from_objects(trace, image, takes_reversed)
    if type(image) is Array:
        image.require_current()
    if picture := getattr(image, "picture", None):
        return picture  # type: ignore[no-any-return]
    return Picture(kind_of((array := as_array(trace, image)).example), array)


def _call_of(trace: Trace, transform: Shared) -> Transform:
    descriptions = trace.ask(Guard.NONE, _descriptions, transform)
    trace.ask(Guard.SAME_OBJECT, torch.get_default_dtype)
    _watch_for_edits(trace, transform)
    steps = steps_of(unfused(transform.value))
    for step in steps:
        if name := unknown_attribute(step):
            raise UnprovenError(
                f"Croupier does not know the attribute {name} of {type(step).__name__}"
            )
    return Transform(len(trace.transforms), steps, descriptions, any(map(draws, steps)))


def _watch_for_edits(trace: Trace, transform: Shared) -> None:
    trace.ask(Guard.EQUAL, _is_unchanged, trace.ask(Guard.NONE, _watch, transform), transform)


def _watch(transform: Any) -> TransformWatch:
    return TransformWatch(unfused(transform))


def _is_unchanged(watch: TransformWatch, transform: Any) -> bool:
    return watch.is_unchanged(unfused(transform))


def _steps_in(picture: Picture) -> list[Any]:
    return [step for call in picture.transforms for step in call.steps]


def _descriptions_in(picture: Picture) -> list[Any]:
    return [each for call in picture.transforms for each in call.descriptions]


def _kernel_for(picture: Picture) -> Kernel:
    if picture.kind is None:
        raise UnprovenError("a transform is not given an 8-bit grey or RGB image")
    if not (steps := _steps_in(picture)):
        raise UnprovenError("a transform has no steps")
    kernel = kernel_for(steps, _descriptions_in(picture), picture.kind, for_batches=True)
    if isinstance(kernel, str):
        raise UnprovenError(kernel)
    if kernel.length < len(steps):
        step = steps[kernel.length]
        name = getattr(step, "__name__", type(step).__name__)
        raise UnprovenError(kernel.shortfall or f"{name} runs as its own code")
    return kernel


def _result_of(trace: Trace, picture: Picture, kernel: Kernel) -> Array | Rendered:
    source, size = picture.source, None
    if type(source) is Array:
        is_planar = picture.kind is not None and picture.kind.holder is Holder.TENSOR
        move = operator.methodcaller("movedim", 0, -1) if is_planar else operator.itemgetter(...)
        source = shapes.rearranged(trace, source, move)
        if (size := kernel.size_for(source.example.shape[:2])) is None:
            raise UnprovenError("the transform does not fit the images")
        most = max(_SMALL_IMAGE_BYTES, 4 * kernel.channels * math.prod(size))
        if Trait.COMPUTES not in kernel.traits and size_of(source.example) > most:
            raise UnprovenError(
                "it crops a small part out of a large image, which would be copied whole"
            )
        source = source.register
    elif len(sizes := set(map(kernel.size_for, _SOME_SIZES))) == 1:
        size = sizes.pop()
    is_known = size is not None and _ends_contiguous(_steps_in(picture))
    calls = picture.transforms
    turn = next((each.number for each in calls if each.draws), 0)
    plan = ViewPlan(kernel, tuple(each.number for each in calls), turn, size if is_known else None)
    load = partial(_view, trace, plan, source, picture)
    if not is_known:
        return Rendered(picture, load, kernel.dtype, kernel.channels)
    example = partial(torch.ones, kernel.channels, *size or (), dtype=kernel.dtype)
    return Array(example, load, picture=picture)


def _view(trace: Trace, plan: ViewPlan, images: Any, picture: Picture) -> Register:
    kernel = plan.kernel
    if not trace.ask(Guard.NONE, _stacks_to_tensor, type(kernel.example).__name__):
        raise UnprovenError("the transform does not end with a plain tensor")
    others = [each for each in plans_in(trace) if each.calls != plan.calls]
    taken = {number for other in others for number in other.calls}
    for number in plan.calls:
        trace.unread.pop((Transform, number), None)
        call = trace.transforms[number]
        if number in taken and (call.draws or call.gives_tensor):
            raise UnprovenError("two results come of one call of a transform")
    if images in trace.after_draws(Mode.KERNEL):
        raise UnprovenError("an image is made of what a transform gave")
    trace.unread.pop(images, None)
    trace.is_slow_to_read |= Trait.COMPUTES in kernel.traits
    if Trait.DRAWS_FROM_PYTHON in kernel.traits:
        # As operands, they are put back if the batch fails.
        for at in range(2):
            trace.register_for(trace.ask(Guard.NONE, _global_generator, at))
    if trace.context.caches and picture.kept_after is not None:
        images, plan = _through_cache(trace, picture, plan)
    recycler = trace.step(_recycler, plan.calls, is_setup=True)
    # Equal plans give one node, so a result that is used twice is drawn once.
    return trace.step(View, plan, images, trace.batch_size(), recycler, mode=Mode.KERNEL)


def _through_cache(trace: Trace, picture: Picture, plan: ViewPlan) -> tuple[Register, ViewPlan]:
    """The cache keeps the image after its first steps, if they draw nothing and leave it small."""
    assert picture.kind is not None
    assert picture.kept_after is not None
    steps, descriptions = _steps_in(picture), _descriptions_in(picture)
    size = pixels.size_of(pictures.first_few(trace, picture.original or picture)[0])
    first, rest = copying_kernel(Kind(Holder.PILLOW, picture.kind.channels)), plan.kernel
    for count in range(1, len(steps)):
        head = kernel_for(steps[:count], descriptions[:count], picture.kind, for_batches=True)
        if isinstance(head, str) or Trait.DRAWS in head.traits or not is_pillow(head.example):
            break
        kind = Kind(Holder.PILLOW, head.channels)
        tail = kernel_for(steps[count:], descriptions[count:], kind, for_batches=True)
        stays_small = math.prod(head.size_for(size) or [math.inf]) <= 2 * math.prod(size)
        if stays_small and not isinstance(tail, str) and head.length + tail.length == len(steps):
            first, rest = head, tail
    name = family_of(descriptions[: first.length])
    return picture.kept_after(first, name), plan._replace(kernel=rest)


def _global_generator(at: int) -> Any:
    return global_python_generators()[at]


def _recycler(_: object) -> Recycler:
    """A recycler for one view. The argument keeps two views' steps from being merged."""
    return Recycler(from_dlpack_capsule)


def plans_in(trace: Trace) -> list[ViewPlan]:
    return [trace.registers[node.inputs[0]] for node in trace.nodes if node.mode is Mode.KERNEL]


def _ends_contiguous(steps: list[Any]) -> bool:
    names = [type(each).__name__.removeprefix("Maybe") for each in steps]
    after = names[names.index("ToTensor") :] if "ToTensor" in names else [None]
    return set(after) <= {"ToTensor", "Normalize", "RandomErasing"}


def _stacks_to_tensor(name: str) -> bool:
    """torchvision can be told to keep its own class through every operation."""
    if name == "Tensor":
        return True
    image = sys.modules["torchvision.tv_tensors"].Image(torch.zeros(1, 1, 1))
    return type(torch.stack([image])) is torch.Tensor
