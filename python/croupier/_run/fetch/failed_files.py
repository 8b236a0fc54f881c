"""Naming the file behind an error. Most decoders say what was wrong, but not where."""

import contextlib
import io
import os
import traceback
from pathlib import PurePath
from typing import Any

from croupier._images.pixels import is_pillow


def name_files(error: Exception, dataset: Any = None, key: Any = None) -> None:
    """Adds a note with the files of the innermost call that had any among its variables.

    If none had, those that the dataset lists at `key` are named.
    """
    if isinstance(error, LookupError | NameError):  # No decoder reports bad bytes like that.
        return
    # The first frame has caught the error. Reading its variables would tie the two in a cycle.
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][:0:-1]
    places = [("The call that failed had", list(each.f_locals.values())) for each in frames]
    for place, values in (*places, ("At that index the dataset has", _entries(dataset, key))):
        if paths := dict.fromkeys(filter(None, map(_file_of, values))):
            if not any(path in str(error) for path in paths):
                error.add_note(f"{place} the file {' and '.join(map(repr, paths))}")
            return


def _entries(dataset: Any, key: Any) -> list[Any]:
    if not isinstance(key, int):
        return []
    lists = (each for each in getattr(dataset, "__dict__", {}).values() if type(each) is list)
    entries = [each[key] for each in lists if 0 <= key < len(each)]
    return [part for each in entries for part in (each if type(each) is tuple else [each])]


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
