"""Plain values as bytes: an outline in JSON, and then the memory of each array."""

import ctypes
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from croupier._cache.names import NotKeptError
from croupier._images.pixels import is_pillow
from croupier._inspect.arrays import is_raw_cpu_tensor

_ALIGNMENT, _LENGTH_BYTES = 64, 4
_AS_IN_JSON = frozenset({bool, int, float, str, type(None)})
_decode_outline = json.JSONDecoder().raw_decode


def encoded(value: Any) -> list[Any]:
    """Its parts, to be written end to end while the value lives."""
    parts: list[Any] = []
    text = json.dumps(_outline(value, parts), separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)
    return [len(text).to_bytes(_LENGTH_BYTES) + text, *parts]


def _outline(value: Any, parts: list[Any]) -> Any:
    cls: Any = type(value)
    if cls in _AS_IN_JSON:
        return value
    if cls is list and _AS_IN_JSON.issuperset(map(type, value)):
        return ["flat", value]
    if cls in (list, tuple, dict):
        items = value.items() if cls is dict else value
        return [cls.__name__, *(_outline(each, parts) for each in items)]
    if cls is bytes or cls is type(Path()):
        return ["bytes", value.hex()] if cls is bytes else ["path", str(value)]
    if is_raw_cpu_tensor(value) and value.dtype is not torch.bfloat16:
        return ["tensor", *_layout(value.numpy(), parts)]
    if (cls is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufc":
        return ["array" if cls is np.ndarray else "scalar", *_layout(np.asarray(value), parts)]
    if is_pillow(value) and value.format in (None, "PNG", "JPEG"):
        pixels = _layout(np.frombuffer(value.tobytes(), np.uint8), parts)
        palette = value.mode in ("P", "PA") and [value.getpalette(None), value.palette.mode]
        return ["image", value.mode, value.size, palette, _outline(value.info, parts), *pixels]
    raise NotKeptError(f"it gives a {cls.__name__}, which is not an array or text")


def _layout(array: Any, parts: list[Any]) -> list[Any]:
    """With the same strides, since later code could tell."""
    ends = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    before, start = -sum(min(each, 0) for each in ends), sum(map(len, parts))
    span = sum(map(abs, ends)) + array.itemsize if array.size else 0
    memory: Any = (ctypes.c_ubyte * span).from_address(array.ctypes.data - before)
    memory.owner = array
    parts += np.frombuffer(memory, np.uint8), bytes(-span % _ALIGNMENT)
    return [array.shape, array.dtype.str, start + before * bool(span), array.strides]


def decoded(data: Any) -> Any:
    """Its arrays lie in `data`."""
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES])
    outline, _ = _decode_outline(str(data[_LENGTH_BYTES:start], "ascii"))
    return _built(outline, memoryview(data)[start:])


def _built(outline: Any, memory: memoryview) -> Any:
    if type(outline) is not list:
        return outline
    match outline:
        case ["array", shape, dtype, offset, strides]:
            return np.ndarray(shape, dtype, memory, offset, strides)
        case ["tensor", *layout]:
            return torch.from_numpy(_built(["array", *layout], memory))
        case ["scalar", *layout]:
            return _built(["array", *layout], memory)[()]
        case ["flat", items]:
            return items
        case ["bytes", text]:
            return bytes.fromhex(text)
        case ["path", text]:
            return Path(text)
        case ["image", mode, size, palette, info, *pixels]:
            data = _built(["array", *pixels], memory)
            image = sys.modules["PIL.Image"].frombytes(mode, tuple(size), data)
            if palette:
                image.putpalette(*palette)
            image.info = _built(info, memory)
            return image
    cls: Any = {"list": list, "tuple": tuple, "dict": dict}[outline[0]]
    return cls([_built(each, memory) for each in outline[1:]])
