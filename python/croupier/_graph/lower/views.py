"""Making all the transformed images of a batch, so that each file is decoded once."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from croupier._core import Recycler
from croupier._graph.lower.columns import Column
from croupier._graph.nodes import GuardFailedError
from croupier._images.kernel import Kernel, draw, render
from croupier._images.pixels import Pixels, Source
from croupier._torch.memory import on_heap
from croupier.collate._context import current_allocator

# A batch's source images are read in groups of about this size.
_MOST_BYTES = 2**25


class ViewPlan(NamedTuple):
    kernel: Kernel
    # The numbers of the transform calls that the kernel replaces, and of the first that draws.
    calls: tuple[int, ...]
    turn: int
    # The result's height and width, if later nodes rely on them.
    size: tuple[int, ...] | None


class View(NamedTuple):
    plan: ViewPlan
    # A batch of pixels, or a function that gives each sample's image.
    images: torch.Tensor | Callable[[], Iterator[Source]]
    rows: int
    recycler: Recycler

    def batch(self, size: list[int]) -> torch.Tensor:
        """Memory for the result. It is recycled, since fresh pages add a third to the time."""
        kernel = self.plan.kernel
        if self.plan.size not in (None, tuple(size)):
            raise GuardFailedError
        column = Column(kernel.dtype, (kernel.channels, *size), False, False)
        if (allocate := current_allocator()) is not on_heap or not column.is_gathered_as_it_is:
            return allocate((self.rows, *column.row_shape), kernel.dtype)
        assert column.gathered_as is not None
        return self.recycler.empty(self.rows, column.gathered_as)


def render_views(*given: View) -> list[torch.Tensor]:
    """The batch of each view. They draw in the program's order, sample by sample."""
    views = sorted(given, key=lambda view: view.plan.turn)
    images = {id(view.images): view.images for view in views}
    kernels = [(view.plan.kernel, list(images).index(id(view.images))) for view in views]
    outs: list[torch.Tensor] = []
    start, rows = 0, views[0].rows
    try:
        for count, columns in _groups(list(images.values()), rows):
            if (drawn := draw(kernels, columns)) is None:
                raise GuardFailedError
            outs = outs or list(map(View.batch, views, drawn.sizes))
            if start and [list(out.shape[2:]) for out in outs] != drawn.sizes:
                raise GuardFailedError
            parts = outs if count == rows else [out[start : start + count] for out in outs]
            render(drawn, columns, parts)
            start += count
    except Exception as error:  # Pillow, or a plug-in of it, may raise anything for a file.
        raise GuardFailedError from error
    by_view = dict(zip(map(id, views), outs, strict=True))
    return [by_view[id(view)] for view in given]


def _groups(columns: list[Any], rows: int) -> Iterator[tuple[int, list[list[Source]]]]:
    """How many samples each group has, and their images in each column."""
    if all(type(each) is torch.Tensor for each in columns):
        yield rows, [[Pixels(each.contiguous().numpy(), each.shape[1:3], rows)] for each in columns]
        return
    group, held = [], 0
    for at, sample in enumerate(zip(*map(_one_by_one, columns), strict=True), 1):
        group.append(sample)
        for image in sample:
            held += image.nbytes
        if held >= _MOST_BYTES or at == rows:
            yield len(group), list(map(list, zip(*group, strict=True)))
            group, held = [], 0


def _one_by_one(images: Any) -> Iterator[Source]:
    if type(images) is not torch.Tensor:
        return images()  # type: ignore[no-any-return]
    return (Pixels(each, each.shape[:2]) for each in images.contiguous().numpy())
