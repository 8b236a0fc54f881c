"""Giving a worker its own hold on the files that the dataset has open or mapped."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from croupier.dataset._memmaps import FileView, file_view_of

_DESCRIPTORS = "/proc/self/fd"


def unshare_read_offsets() -> None:
    """Reopens read-only files, or one forked worker's `seek` would move another's `read`."""
    if sys.platform != "linux" or not os.path.isdir(_DESCRIPTORS):
        return
    import fcntl

    for descriptor in map(int, os.listdir(_DESCRIPTORS)):
        # One of them was the listing's own, and a file may have lost its read permission.
        with contextlib.suppress(OSError):
            flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
            if flags & os.O_ACCMODE == os.O_RDONLY and stat.S_ISREG(os.fstat(descriptor).st_mode):
                offset = os.lseek(descriptor, 0, os.SEEK_CUR)
                reopened = os.open(f"{_DESCRIPTORS}/{descriptor}", flags & ~os.O_NOFOLLOW)
                try:
                    os.lseek(reopened, offset, os.SEEK_SET)
                    os.dup2(reopened, descriptor, os.get_inheritable(descriptor))
                finally:
                    os.close(reopened)


@contextlib.contextmanager
def memmaps_pickled_by_path() -> Iterator[None]:
    """Sends memmaps to spawned workers by path. NumPy would copy the whole file into each."""
    reducers = vars(ForkingPickler)["_extra_reducers"]
    added = [cls for cls in (np.memmap, np.ndarray) if cls not in reducers]
    reducers.update(dict.fromkeys(added, partial(_reduce_array, os.getpid())))
    try:
        yield
    finally:
        for cls in added:
            reducers.pop(cls, None)


def _reduce_array(parent: int, array: Any) -> Any:
    if os.getpid() != parent:  # A forked worker inherits this, and sends its batches by value.
        return array.__reduce__()
    # A worker's writes stay private, as they would in a copy.
    view = file_view_of(array, {"r": "r", "r+": "c", "c": "c"})
    return array.__reduce__() if view is None else (_map_as, (view, type(array)))


def _map_as(view: FileView, cls: type) -> Any:
    return view.open().view(cls)
