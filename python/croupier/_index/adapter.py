"""From any sampler to its index source. Nothing else asks what type a sampler is."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import torch.utils.data as torch_data

from croupier._index.cursors import Cursor
from croupier._index.orders import Order
from croupier._index.replayed import ReplayedOrder
from croupier._index.source import IndexSource, Item, settings_text
from croupier._inspect.objects import has_type
from croupier._inspect.samples import parts_of
from croupier._torch.settings import unknown_setting
from croupier._torch.unpatched import unpatched

# For each known class: its source, and the `__iter__` that the source stands in for.
_KNOWN: dict[type, tuple[type[IndexSource], object]] = {}

# A wrapper's list or dict that is longer than this holds data, not samplers.
_MOST_WRAPPED = 256


def register(source: type[IndexSource], *sampler_classes: Any) -> None:
    """Declares that `source` gives what the `__iter__` of these classes gives."""
    for cls in sampler_classes:
        may_be_patched = cls.__module__.startswith("torch.utils.data.")
        _KNOWN[cls] = source, unpatched(cls, "__iter__") if may_be_patched else cls.__iter__


def source_of(sampler: Any) -> IndexSource:
    """The source for any sampler. Finding it runs none of the sampler's code."""
    cls = type(sampler)
    for base in cls.__mro__:
        if base in _KNOWN:
            source, known_iter = _KNOWN[base]
            reason = unknown_setting(sampler, base) or ""
            if cls.__iter__ is known_iter and not reason:
                return source(sampler)
            return ReplayedSource(sampler, source(sampler), reason)
    return ReplayedSource(sampler)


class WrapperSource(IndexSource):
    """The source for a known class that holds another sampler in its attribute `sampler`."""

    def __init__(self, sampler: Any) -> None:
        self.sampler, self._inner = sampler, source_of(getattr(sampler, "sampler", None))
        self.is_native = self._inner.is_native

    @property
    def is_shuffled(self) -> bool:
        return self._inner.is_shuffled

    def wrapped(self) -> Sequence[IndexSource]:
        return [self._inner]


class ReplayedSource(IndexSource):
    """A sampler that only its own Python code can run.

    `base` is the source for a known class from which the sampler inherits. A subclass need not keep
    the attributes that it reads.
    """

    is_native = False

    def __init__(self, sampler: Any, base: IndexSource | None = None, unknown: str = "") -> None:
        self.sampler, self._base, self.unknown_setting = sampler, base, unknown
        if base is not None:
            self.is_batch_sampler, self.is_sharded = base.is_batch_sampler, base.is_sharded
            self.has_distributed_base, self.is_live = base.is_distributed, base.is_live

    @property
    def item(self) -> Item:
        return Item.UNKNOWN

    def stream(self, *, as_arrays: bool = False) -> Cursor:
        return Cursor(self.sampler)

    def order(self, key: int, epoch: int) -> Order:
        return ReplayedOrder(self, key, epoch)

    def settings(self) -> str:
        # Its order is then not the base's, so it must refuse the base's checkpoints.
        if self._base is not None and not self.unknown_setting:
            with contextlib.suppress(AttributeError):
                return self._base.settings()
        return settings_text(type(self.sampler).__name__)

    def wrapped(self) -> Sequence[IndexSource]:
        attributes = dict(getattr(self.sampler, "__dict__", {}))
        named = [getattr(self.sampler, name, None) for name in ("sampler", "batch_sampler")]
        held = [each for value in attributes.values() for each in _members(value)]
        samplers = [each for each in named if each is not None] + list(filter(_is_sampler, held))
        return list(map(source_of, samplers))


def _members(value: Any) -> Iterable[Any]:
    if not has_type(value, (list, tuple, dict)):
        return [value]
    return parts_of(value) if len(value) <= _MOST_WRAPPED else []


def _is_sampler(value: object) -> bool:
    """Whether it is a `Sampler`, or an iterable object that, unlike data, cannot be indexed."""
    cls = type(value)
    return has_type(value, torch_data.Sampler) or (
        hasattr(cls, "__iter__")
        and cls.__dictoffset__ != 0
        and not hasattr(cls, "__getitem__")
        and not has_type(value, torch_data.DataLoader)
    )
