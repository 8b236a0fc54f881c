"""A few values from each field of a batch, taken before the loop can edit it.

A resume reads its last batch again, and compares. A checksum of every byte would slow each batch.
"""

import contextlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import torch

from croupier._core import sample_elements
from croupier._inputs.numbers import IndexArray
from croupier._inspect.fingerprint import fingerprint
from croupier._inspect.samples import attributes_of

_MOST_ELEMENTS = 128
# The stride between sampled elements, modulo the size. A prime puts them in different columns.
_STEP = 2_654_435_761
# A longer list has the samples' own objects, and is one field.
_MOST_MEMBERS = 16
_DEEPEST = 5


def sketch_of(value: Any, depth: int = _DEEPEST) -> Any:
    """Its containers as dicts and tuples, with bytes, lists or checksums for its fields.

    It never raises, and reads nothing that is lazy.
    """
    if type(value) is torch.Tensor:
        return sample_elements(value, _MOST_ELEMENTS, _STEP) or _sampled(value)
    try:
        return _sketch_of_other(value, depth)
    except Exception:
        return 0


def _sketch_of_other(value: Any, depth: int) -> Any:
    if depth and isinstance(value, list | tuple):
        if len(value) <= _MOST_MEMBERS and not (value and type(value[0]) is str):
            return tuple([sketch_of(each, depth - 1) for each in value])
        return [sketch_of(each, depth - 1) for each in value[:: 1 + len(value) // _MOST_MEMBERS]]
    if isinstance(value, torch.Tensor):
        return _sampled(value.as_subclass(torch.Tensor))
    if type(value) is np.ndarray:
        # The padding between a record's fields holds anything.
        taken = value.flat[_positions(value.size)]
        return fingerprint(taken.tolist() if value.dtype.names else taken)
    is_whole = type(value) in (int, float, str) or hasattr(type(value), "__array_interface__")
    parts = value if isinstance(value, Mapping) else {} if is_whole else _attributes(value)
    if not (depth and parts):
        return fingerprint(value, depth=0)
    items = islice(parts.items(), _MOST_ELEMENTS)
    return {str(name): sketch_of(each, depth - 1) for name, each in items if not callable(each)}


def _attributes(value: Any) -> dict[str, Any]:
    with contextlib.suppress(TypeError):  # It is written in C.
        return {} if hasattr(type(value), "__array__") else attributes_of(value)
    return {}


def _sampled(tensor: torch.Tensor) -> bytes:
    """What `sample_elements` gives, for any strides and device."""
    try:
        places = np.unravel_index(_positions(tensor.numel()), tensor.shape or (1,))
        taken = torch.atleast_1d(tensor.detach())[tuple(map(torch.from_numpy, places))]
        return bytes(taken.cpu().view(torch.uint8).numpy())
    except Exception:
        return b""  # It is sparse, nested or empty.


@lru_cache(maxsize=256)
def _positions(size: int) -> IndexArray:
    count = min(size, _MOST_ELEMENTS)
    return np.arange(count) * _STEP % size if size > count else np.arange(count)


def checksums_of(sketch: Any) -> dict[str, int]:
    """A checksum for each field, by its name. Checkpoints store these."""
    return {name: fingerprint(each) for name, each in _fields(sketch, "")}


def _fields(sketch: Any, name: str) -> Iterator[tuple[str, Any]]:
    if type(sketch) not in (tuple, dict):
        yield f"field {name}" if name else "the samples", sketch
        return
    for key, part in sketch.items() if type(sketch) is dict else enumerate(sketch):
        yield from _fields(part, f"{name}[{key!r}]")
