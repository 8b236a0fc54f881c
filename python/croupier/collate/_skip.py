from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

from croupier._inspect.samples import named_parts, parts_of
from croupier.collate._context import CURRENT, warn
from croupier.collate._default import default_collate
from croupier.collate._walk import Field, Path, require_batch

# Before this many, a run of unreadable files could pass for an optional field.
_FEWEST_TO_REFUSE = 16


class SkipNone:
    """Collates with `collate_fn` the samples that are not `None` and have no `None` field.

    >>> SkipNone(sum)([1, 2])
    3

    It warns of the first sample that it skips, and raises once most have a `None` field. If none of
    a batch is left it returns `None`, which Croupier's loader never delivers.
    """

    _seen = _with_none_field = 0
    _has_warned = False

    def __init__(self, collate_fn: Callable[[list[Any]], Any] = default_collate) -> None:
        if not callable(collate_fn):
            raise TypeError(
                f"collate_fn is of type {type(collate_fn).__name__}; it must be a function. "
                "Give the loader an instance, as in collate_fn=SkipNone()"
            )
        self.collate_fn = collate_fn

    def __call__(self, batch: Sequence[Any]) -> Any:
        require_batch(batch, "SkipNone")
        kept = [sample for sample in batch if not _holds_none(sample)]
        self._seen += len(batch)
        if len(kept) < len(batch):
            self._report(batch)
        if (collation := CURRENT.get()) is not None:
            collation.skipped += len(batch) - len(kept)
            collation.has_nothing_left = not kept
            collation.make_again = partial(self.collate_fn, kept) if kept else None
        return self.collate_fn(list(kept)) if kept else None

    def _report(self, batch: Sequence[Any]) -> None:
        skipped = [position for position, sample in enumerate(batch) if _holds_none(sample)]
        with_field = [position for position in skipped if batch[position] is not None]
        self._with_none_field += len(with_field)
        if with_field and self._with_none_field > max(self._seen / 2, _FEWEST_TO_REFUSE):
            raise ValueError(
                f"SkipNone has skipped {self._with_none_field} of {self._seen} samples, as when "
                f"{_cause(batch, with_field[0])}. If that field is optional, give it a value "
                "such as ''; to skip a sample on purpose, return None for all of it"
            )
        if not self._has_warned:
            self._has_warned = True
            cause = _cause(batch, skipped[0])
            warn(f"SkipNone is skipping samples, and will not say so again: {cause}", "SkipNone")


def _cause(batch: Sequence[Any], position: int) -> str:
    field = Field(batch, _path_to_none(batch[position]))
    return f"{field.sample(position)} {f'has None in {field}' if field.path else 'is None'}"


def _parts(value: object) -> Mapping[Any, Any] | Sequence[Any] | None:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value if isinstance(value, Mapping | list | tuple) else None


def _holds_none(value: object) -> bool:
    if (parts := _parts(value)) is None:
        return value is None
    members = parts_of(parts)
    # Looking at types first spares a call for each token of a long list.
    types = set(map(type, members))
    if type(None) in types:
        return True
    is_nested = any(issubclass(cls, Mapping | list | tuple) or is_dataclass(cls) for cls in types)
    return is_nested and any(map(_holds_none, members))


def _path_to_none(value: object) -> Path:
    if (parts := _parts(value)) is None:
        return ()
    name, part = next(pair for pair in named_parts(parts) if _holds_none(pair[1]))
    return (name, *_path_to_none(part))
