"""Making a batch of large rows a few rows at a time, so that its temporaries stay in the cache."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from croupier._graph.nodes import GuardFailedError
from croupier._inputs.numbers import IndexArray
from croupier._inspect.samples import is_container, leaves_of, map_leaves, parts_of
from croupier._torch.memory import Allocator

# The size of one temporary. A few fit a core's own cache, and the allocator reuses their pages.
PIECE_BYTES = 2**19
# With fewer rows, a piece saves less than it costs to copy them in and out.
FEWEST_ROWS = 4


def in_pieces(
    make: Callable[[IndexArray], Any], indices: IndexArray, rows: int, allocate: Allocator
) -> Any:
    """What `make(indices)` gives. Raises `GuardFailedError` if the pieces are unlike."""
    first = make(indices[:rows])
    outline = _outline(first)
    wholes = [_room_for(each, len(indices), allocate) for each in leaves_of(first, _has_fields)]
    for start in range(0, len(indices), rows):
        piece = make(indices[start : start + rows]) if start else first
        if _outline(piece) != outline:
            raise GuardFailedError
        for whole, part in zip(wholes, leaves_of(piece, _has_fields), strict=True):
            whole[start : start + rows] = part
    rest = iter(wholes)
    return map_leaves(
        lambda part: tuple(next(rest)) if type(part) is tuple else next(rest), first, _has_fields
    )


def _has_fields(value: Any) -> bool:
    """A collated sequence of strings is one field."""
    is_text = type(value) in (list, tuple) and value and isinstance(value[0], str | bytes)
    return is_container(value) and not is_text


def _outline(piece: Any) -> Any:
    if _has_fields(piece):
        keys = list(piece) if isinstance(piece, Mapping) else None
        return type(piece), keys, list(map(_outline, parts_of(piece)))
    if type(piece) is torch.Tensor and piece.is_cpu and not piece.requires_grad:
        return piece.dtype, piece.shape[1:], piece.is_contiguous()
    if type(piece) not in (list, tuple):
        raise GuardFailedError
    return type(piece)


def _room_for(field: Any, count: int, allocate: Allocator) -> Any:
    if type(field) is not torch.Tensor:
        return []
    room = allocate((count, *field.shape[1:]), field.dtype)
    return room if field.is_contiguous() else room.as_strided(room.shape, field.stride())
