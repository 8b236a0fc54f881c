"""The functions that only read files. Each row has the stand-in that a graph calls.

A stand-in gives the library's result, or raises, and the sample's own code then runs.
"""

import contextlib
import fnmatch
import glob
import io
import os
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from croupier._files.stamps import note_read
from croupier._torch.unpatched import is_from

# Those of `.npy` files of version 1, before the two bytes that give the header's length.
_MAGIC = np.lib.format.magic(1, 0)
_FIRST_READ = 2**13


def _noting(function: Callable[..., Any], path: Any, /, *arguments: Any, **options: Any) -> Any:
    if isinstance(path, str | bytes | os.PathLike):
        note_read(path)
    elif not isinstance(path, io.IOBase):
        note_read(None)
    return function(path, *arguments, **options)


def _raw(function: Callable[..., Any], path: Any, /, *arguments: Any, **options: Any) -> Any:
    """For a format that people map, and write to."""
    note_read(path if isinstance(path, str | bytes | os.PathLike) else None, by_contents=True)
    return function(path, *arguments, **options)


def _for_reading(function: Callable[..., Any], path: Any, mode: str = "r", **options: Any) -> Any:
    if set(mode) - set("rbt") or isinstance(path, int):
        raise ValueError("the file may be written")
    return _noting(function, path, mode, **options)


def _existing(function: Callable[..., Any], path: Any, /, *arguments: Any, **options: Any) -> Any:
    os.stat(path)  # For a missing file, the library would try other names.
    return _noting(function, path, *arguments, **options)


def _unstamped(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """For a file that may link to others, or of which only a part is read."""
    note_read(None)
    return function(*arguments, **options)


def _load_array(
    function: Callable[..., Any], path: Any, /, mmap_mode: Any = None, **options: Any
) -> Any:
    if mmap_mode not in (None, "r"):
        raise ValueError("the file may be written")
    # Unpickling could run any code.
    options["allow_pickle"] = False
    is_plain = mmap_mode is None and len(options) == 1 and isinstance(path, str | os.PathLike)
    if is_plain and (array := _raw(_plain_array, path)) is not None:
        return array
    return (_raw if mmap_mode is None else _unstamped)(function, path, mmap_mode, **options)


def _plain_array(path: Any) -> Any:
    """NumPy parses a header for longer than it reads a small file, and most files share one."""
    file = os.open(path, os.O_RDONLY)
    try:
        start = os.read(file, _FIRST_READ)
        offset = len(_MAGIC) + 2 + int.from_bytes(start[len(_MAGIC) :][:2], "little")
        if not start.startswith(_MAGIC) or (header := _header(start[:offset])) is None:
            return None
        array, known = np.empty(*header), len(start) - offset
        if array.nbytes <= known:
            return np.ndarray(*header, start, offset).copy()
        if os.preadv(file, [array.data], offset) < array.nbytes:
            return None
        return array
    finally:
        os.close(file)


@lru_cache(maxsize=4096)
def _header(start: bytes) -> tuple[tuple[int, ...], Any] | None:
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(io.BytesIO(start[len(_MAGIC) :]))
    is_plain = dtype.kind in "biuf" and dtype.isnative
    return (
        (shape, dtype)
        if is_plain and not is_fortran and shape and all(shape) and hasattr(os, "preadv")
        else None
    )


def _load_tensors(
    function: Callable[..., Any], path: Any, /, map_location: Any = None, **options: Any
) -> Any:
    def on_cpu(storage: Any, saved_on: str) -> Any:
        if str(map_location or saved_on) != "cpu":
            raise ValueError("it would start a device")
        return storage

    return _noting(function, path, on_cpu, **options | {"weights_only": True})


def _listing(function: Callable[..., Any], pattern: Any, /) -> Any:
    """A folder's stamp changes with its entries."""
    folder, name = os.path.split(pattern)
    note_read(None if glob.has_magic(folder) else folder or os.curdir)
    if glob.has_magic(folder) or not name.startswith("*") or type(pattern) is not str:
        return function(pattern)
    # `glob` takes longer than reading several small files.
    names, start = fnmatch.filter(os.listdir(folder or os.curdir), name), os.path.join(folder, "")
    return [start + each for each in names if not each.startswith(".")]


_READERS: dict[str, dict[str, Callable[..., Any]]] = {
    "numpy": {"load": _load_array, "fromfile": _unstamped, "loadtxt": _existing},
    "torch": {"load": _load_tensors},
    "io": {"open": _for_reading},
    "glob": {"glob": _listing},
    "os": {"listdir": _noting},
    os.path.__name__: dict.fromkeys(("exists", "isfile", "isdir"), _noting),
    "cv2": {"imread": _noting},
    "soundfile": {"read": _noting},
    "h5py": {"File": partial(_unstamped, _for_reading)},
    "PIL.Image": {"open": _noting},
    "scipy.io": {"loadmat": _existing},
    "torchvision.io": {"read_image": _noting, "decode_image": _noting},
}
_DECODERS = {
    "imread": "cv2",
    "read": "soundfile",
    "loadtxt": "numpy",
    "read_image": "torchvision.io",
}
# The pure functions. One more argument by position than this would be the output.
_OF_OPENCV = {
    **{"cvtColor": 2, "resize": 2, "flip": 2, "rotate": 2, "transpose": 1, "split": 1, "merge": 1},
    **{"GaussianBlur": 3, "blur": 2, "medianBlur": 2, "threshold": 4, "copyMakeBorder": 6},
    **{"warpAffine": 3, "warpPerspective": 3, "getRotationMatrix2D": 3, "equalizeHist": 1},
    **{"addWeighted": 5, "erode": 2, "dilate": 2, "Canny": 3, "imdecode": 2, "inRange": 3},
}
_OF_PILLOW = {"exif_transpose": 1, "mirror": 1, "flip": 1, "grayscale": 1, "invert": 1, "expand": 3}
_OF_TORCHVISION = {
    **dict.fromkeys(("to_tensor", "pil_to_tensor", "hflip", "vflip"), 1),
    **{"normalize": 3, "resize": 3, "center_crop": 2, "crop": 5, "resized_crop": 7, "pad": 4},
    **{"rotate": 3, "adjust_brightness": 2, "adjust_contrast": 2, "adjust_saturation": 2},
}
_PURE = {
    "torchvision.transforms.functional": _OF_TORCHVISION,
    "cv2": _OF_OPENCV,
    "PIL.ImageOps": _OF_PILLOW,
    "PIL.Image": {"fromarray": 2},
    "scipy.ndimage": {"zoom": 2, "shift": 2, "rotate": 4, "gaussian_filter": 3, "median_filter": 3},
}


def _is_shipped(function: Any, module: str, name: str) -> bool:
    if function is not getattr(sys.modules.get(module), name, _READERS):
        return False
    package = module.partition(".")[0]
    if isinstance(function, type):
        return function.__module__.startswith(package)
    return type(function) is BuiltinFunctionType or is_from(function, package, "genericpath")


def reader_for(function: Any) -> Callable[..., Any] | None:
    name = getattr(function, "__name__", "")
    for module, stand_ins in _READERS.items():
        if name in stand_ins and _is_shipped(function, module, name):
            return _bound(stand_ins[name], function)
    return None


@lru_cache
def _bound(stand_in: Callable[..., Any], function: Any) -> Callable[..., Any]:
    """Always the same one, so that equal code gives equal nodes."""
    bound = partial(stand_in, function)

    def reader(*arguments: Any, **options: Any) -> Any:
        return bound(*arguments, **options)

    vars(reader)["__wrapped__"] = function
    return reader


def is_decoder(function: Any) -> bool:
    """Whether it takes much longer than reading its result would."""
    name = getattr(function, "__name__", "")
    return name in _DECODERS and _is_shipped(function, _DECODERS[name], name)


def is_pure_on_images(function: Any, arguments: int) -> bool:
    name = getattr(function, "__name__", "")
    return any(
        arguments <= most.get(name, -1) and _is_shipped(function, module, name)
        for module, most in _PURE.items()
    )


@contextlib.contextmanager
def opencv_without_threads() -> Iterator[None]:
    """A worker that is forked once those have run can hang."""
    if (cv2 := sys.modules.get("cv2")) is None:
        yield
        return
    threads = cv2.getNumThreads()
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)
