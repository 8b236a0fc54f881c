"""What a rewritten `collate_fn` does to its samples, whether they are a list or held by field."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from croupier._graph.ops.stackers import Collated, join
from croupier.collate._columnar import Packed, Records

__all__ = [
    "each_listed",
    "field",
    "in_order",
    "join",
    "lengths",
    "listed",
    "sort",
    "transposed",
    "unpacked",
]


def field(samples: Any, key: Any) -> Any:
    """`[each[key] for each in samples]`."""
    if type(samples) is not Records:
        return [each[key] for each in samples]
    part = samples.columns[key]
    if type(key) is slice:
        return list(Records(part))
    return part.copy() if type(part) is list else part


def transposed(samples: Any, *, strict: bool = False) -> Iterable[Any]:
    """`zip(*samples)`."""
    if type(samples) is not Records:
        return zip(*samples, strict=strict)
    if isinstance(samples.columns, Mapping):
        return [(key,) * len(samples) for key in samples.columns]
    return [tuple(each) if type(each) is list else each for each in samples.fields]


def unpacked(samples: Any, count: int) -> Any:
    """The samples, as a loop would unpack each into `count` names."""
    if type(samples) is Records:
        samples = Records(tuple(transposed(samples)))
        sizes = {len(samples.fields)}
    else:
        sizes = set(map(len, samples := list(map(tuple, samples))))
    if sizes - {count}:
        raise ValueError(f"cannot unpack a sample of {max(sizes - {count})} values into {count}")
    return samples


def lengths(samples: Any, measure: Callable[[Any], int]) -> list[int]:
    """`measure` is the user's way to ask a sample for the length of its first axis."""
    if type(samples) is not Packed:
        return list(map(measure, samples))
    measure(samples[0])  # It raises if this kind of sample has no such length.
    return samples.lengths.copy()


def listed(cls: type, samples: Any) -> Any:
    """`list(samples)` or `tuple(samples)`."""
    return samples if type(samples) in (Packed, Records, Collated) else cls(samples)


def each_listed(cls: type, fields: Iterable[Any]) -> list[Any]:
    """`map(list, fields)`."""
    return [listed(cls, each) for each in fields]


def in_order(samples: Any, keys: list[int], reverse: Any = False) -> Any:
    """`sorted(samples)`, by these keys."""
    return _reordered(samples, sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse))


def sort(samples: Any, keys: list[int], reverse: Any = False) -> Any:
    """`samples.sort()`, whose result the caller assigns to the same name."""
    if type(samples) in (Packed, Records):
        return in_order(samples, keys, reverse)
    remaining = iter(keys)
    samples.sort(key=lambda _: next(remaining), reverse=reverse)
    return samples


def _reordered(samples: Any, order: list[int]) -> Any:
    if type(samples) is Records:
        return samples.with_fields(_reordered(each, order) for each in samples.fields)
    if type(samples) is not Packed:
        return [samples[at] for at in order]
    if not samples.is_ragged:
        packed = Packed(samples.values[order], None, samples.form)
    else:
        runs, sizes = samples.values.split(samples.lengths), np.array(samples.lengths)[order]
        packed = Packed(torch.cat([runs[at] for at in order]), sizes, samples.form)
    packed.is_shared = samples.is_shared
    return packed
