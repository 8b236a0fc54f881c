from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from croupier.collate._context import CURRENT
from croupier.collate._default import default_collate
from croupier.collate._walk import require_batch


class SkipNone:
    """Collates with `collate_fn` the samples that are not `None` and have no `None` field.

    If none is left it returns `None`, and Croupier's loader passes over that batch.
    """

    def __init__(self, collate_fn: Callable[[list[Any]], Any] = default_collate) -> None:
        if not callable(collate_fn):
            raise TypeError(
                f"collate_fn is of type {type(collate_fn).__name__}; it must be a function. "
                "Give the loader an instance, as in collate_fn=SkipNone()"
            )
        self.collate_fn = collate_fn

    def __call__(self, batch: Sequence[Any]) -> Any:
        require_batch(batch, "SkipNone")
        if kept := [sample for sample in batch if not _holds_none(sample)]:
            return self.collate_fn(kept)
        if (collation := CURRENT.get()) is not None:
            collation.has_nothing_left = True
        return None


def _holds_none(value: object) -> bool:
    if is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    if not isinstance(value, Mapping | list | tuple):
        return value is None
    parts = value.values() if isinstance(value, Mapping) else value
    # Looking at types first spares a call for each token of a long list.
    types = set(map(type, parts))
    if type(None) in types:
        return True
    is_nested = any(issubclass(cls, Mapping | list | tuple) or is_dataclass(cls) for cls in types)
    return is_nested and any(map(_holds_none, parts))
