"""Looking into samplers that wrap one another."""

from collections.abc import Iterator
from typing import Any

from croupier._torch_internals.tensors import times_written


def samplers_within(sampler: Any) -> Iterator[Any]:
    """The sampler, the one that it wraps, and so on."""
    seen = set()
    while sampler is not None and id(sampler) not in seen:
        seen.add(id(sampler))
        yield sampler
        sampler = getattr(sampler, "sampler", None)


def revision(sampler: Any) -> list[Any]:
    """Quick to get, and different once an attribute was replaced or resized, or a tensor edited."""
    marks: list[Any] = []
    for each in samplers_within(sampler):
        for name, value in getattr(each, "__dict__", {}).items():
            if name in ("epoch", "_known_len", "_foreign"):
                continue
            if isinstance(value, int | float | str):
                marks.append(value)
            else:
                size = len(value) if isinstance(value, list) or name == "data_source" else None
                marks.append((id(value), size, times_written(value)))
    return marks
