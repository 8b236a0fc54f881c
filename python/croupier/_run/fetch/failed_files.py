"""Naming the file behind an error. Most decoders say what was wrong, but not where."""

import contextlib
import io
import os
import traceback
from pathlib import PurePath

from croupier._images.pixels import is_pillow


def name_files(error: Exception) -> None:
    """Adds a note with the files of the innermost call that had any among its variables."""
    # The first frame has caught the error. Reading its variables would tie the two in a cycle.
    for frame, _ in list(traceback.walk_tb(error.__traceback__))[:0:-1]:
        if paths := dict.fromkeys(filter(None, map(_file_of, list(frame.f_locals.values())))):
            if not any(path in str(error) for path in paths):
                error.add_note(
                    f"The call that failed had the file {' and '.join(map(repr, paths))}"
                )
            return


def _file_of(value: object) -> str | None:
    # The error that is being raised matters more than any from looking at an object.
    with contextlib.suppress(Exception):
        if is_pillow(value):
            value = getattr(value, "filename", None)
        elif issubclass(type(value), io.IOBase):
            value = getattr(value, "name", None)
        if issubclass(type(value), str | PurePath) and os.path.isfile(path := str(value)):
            return path
    return None
