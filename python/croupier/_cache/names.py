"""Names for the cache's entries: bytes that are equal only for equal values and equal code.

They are pickles that are never loaded.
"""

import io
import os
import pickle
import sys
import weakref
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from croupier import _core
from croupier._images.fused import Fused
from croupier._images.jpeg import most_pixels
from croupier._images.transforms import describe, steps_of
from croupier._text.tokenizers import fingerprint_of, is_tokenizer, settings_of
from croupier._torch.unpatched import origin_of

# Naming a larger value would take longer than most work that it could save.
_MOST_BYTES = 2**18


class NotKeptError(Exception):
    """Says in a clause why the cache cannot keep some work."""


@dataclass(frozen=True)
class Named:
    """A value that the cache knows by a name of its own."""

    value: Any
    name: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ([self.name],)


class Namer(pickle.Pickler):
    def __init__(self) -> None:
        self._file = _BoundedFile()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self.fast = True  # So the name does not say which of the equal parts are one object.

    def name_of(self, value: Any) -> bytes:
        self._file.seek(0)
        self._file.truncate()
        try:
            self.dump(value)
        except NotKeptError:
            raise
        except Exception:
            raise NotKeptError("it depends on more than plain data") from None
        return self._file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        if isinstance(value, torch.Tensor):
            return tuple, (["tensor", value.numpy()],)
        if isinstance(value, np.ndarray):
            if value.nbytes > _MOST_BYTES or value.dtype.hasobject:
                raise NotKeptError("it depends on a large array")
            return tuple, ([value.dtype.str, value.shape, value.strides, value.tobytes()],)
        if isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType):
            name = _name_of_code(value)
            return tuple, ([name, name.startswith("PIL.Image") and pillow_settings()],)
        if type(value) is weakref.ref:
            return tuple, ([value()],)
        if type(value) is Fused:
            return tuple, ([describe(steps_of(value.transform)), pillow_settings()],)
        if is_tokenizer(value):
            texts = value.chat_template, str(value.special_tokens_map)
            return tuple, ([fingerprint_of(value), settings_of(value), *texts],)
        return NotImplemented


class _BoundedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + len(data) > _MOST_BYTES:
            raise NotKeptError("it depends on all of a large object")
        return super().write(data)


def _name_of_code(code: Any) -> str:
    """A library's function, with its version, or else the text of a piece of the user's code."""
    module, name = origin_of(code)
    if module == "None":
        return str(code.__doc__)
    if module.startswith("croupier.") and hasattr(code, "__wrapped__"):
        return _name_of_code(code.__wrapped__)
    # OpenCV's functions name no module.
    module = module or getattr(code, "__module__", code.__name__) or "cv2"
    version = getattr(sys.modules.get(module.partition(".")[0]), "__version__", "")
    # Decorated functions share the name of their wrapper's code.
    return f"{module} {name} {getattr(code, '__qualname__', '')} {version}"


def family_of(*causes: Any) -> bytes:
    """What the names of one step's results have in common."""
    versions = _own_build(), sys.version, np.__version__, str(torch.__version__)
    name = Namer().name_of((versions, torch.get_default_dtype(), causes))
    return blake2b(name, digest_size=16).digest()


@cache
def _own_build() -> tuple[int, int]:
    status = os.stat(_core.__file__)
    return status.st_size, status.st_mtime_ns


def pillow_settings() -> tuple[Any, ...]:
    """Those that decide what a file gives."""
    from PIL import ImageFile, __version__

    if not (limit := most_pixels()):
        raise NotKeptError("Pillow's way of opening files is patched")
    return __version__, limit, ImageFile.LOAD_TRUNCATED_IMAGES
