"""Timing the lines of a `__getitem__` that runs as it is, for a few of its samples."""

import linecache
import sys
from collections.abc import Callable
from time import perf_counter
from types import FrameType
from typing import Any

from croupier._graph.nodes import SourceLine


def read_by_line(
    read: Callable[[Any, Any], Any], seconds: dict[SourceLine, float], dataset: Any, key: Any
) -> Any:
    """`read(dataset, key)`. It adds to `seconds`, unless a debugger is at work."""
    outermost, line, since = None, None, 0.0

    def on_call(frame: FrameType, *_: object) -> Any:
        nonlocal outermost
        if outermost is None and frame.f_code.co_name == "__getitem__":
            outermost = frame.f_code.co_filename
            return on_line
        return None

    def on_line(frame: FrameType, *_: object) -> Any:
        nonlocal line, since
        if line is not None:
            seconds[line] = seconds.get(line, 0) + perf_counter() - since
        file, number = frame.f_code.co_filename, frame.f_lineno or 0
        line = SourceLine(file, number, linecache.getline(file, number).strip())
        since = perf_counter()
        return on_line

    if sys.gettrace() is not None:
        return read(dataset, key)
    sys.settrace(on_call)
    try:
        return read(dataset, key)
    finally:
        sys.settrace(None)
