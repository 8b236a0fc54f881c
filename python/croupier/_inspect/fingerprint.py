"""A checksum of a sample's contents, which every process finds again."""

import contextlib
import zlib
from typing import Any

import numpy as np
import torch

from croupier._inspect.samples import attributes_of

_SCALARS = frozenset({int, float, bool, complex, str, type(None)})
# The `repr` of their classes is the whole value.
_VALUE_MODULES = ("datetime", "decimal", "fractions", "pathlib", "uuid")
_DEEPEST = 8
# An attribute may lead to something large that all samples share, such as a tokenizer.
_DEEPEST_IN_AN_OBJECT = 2


def fingerprint(value: Any, checksum: int = 0, depth: int = _DEEPEST) -> int:
    """Continues a CRC-32. Checkpoints store it. It loads nothing that is lazy, and never raises."""
    with contextlib.suppress(Exception):
        if (data := _bytes_of(value)) is not None:
            return zlib.crc32(data, checksum)
        if depth:
            parts, depth = _parts_of(value, depth - 1)
            for part in parts:
                checksum = fingerprint(part, checksum, depth)
            return checksum
    return zlib.crc32(type(value).__qualname__.encode(), checksum)


def _bytes_of(value: Any) -> bytes | None:
    """The bytes that stand for `value`, or None if it is made of parts."""
    cls = type(value)
    if cls in _SCALARS or cls is range or cls.__module__.partition(".")[0] in _VALUE_MODULES:
        return f"{value!r},".encode()
    if isinstance(value, list | tuple):
        return f"{list(value)},".encode() if _SCALARS.issuperset(map(type, value)) else None
    if isinstance(value, torch.Tensor):
        dense = value.float() if value.dtype is torch.bfloat16 else value.to_dense()
        return dense.numpy(force=True).tobytes()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if cls.__module__.startswith("PIL.") and getattr(value, "tile", None):
        return f"{getattr(value, 'filename', '')}{value.size}".encode()  # It is not yet decoded.
    if hasattr(cls, "__array_interface__") or cls.__module__.startswith("pandas"):
        array = np.asarray(value)
        return fingerprint(array.tolist()).to_bytes(4) if array.dtype.hasobject else array.tobytes()
    return None


def _parts_of(value: Any, depth: int) -> tuple[Any, int]:
    # A set has another order in each process, and so has a dict that was made from one.
    if isinstance(value, dict):
        return [part for _, part in sorted(dict.items(value), key=lambda item: str(item[0]))], depth
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value)), depth
    if isinstance(value, list | tuple):
        return value, depth
    return attributes_of(value).values(), min(depth, _DEEPEST_IN_AN_OBJECT)
