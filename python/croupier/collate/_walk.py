"""The walk down a batch's containers, which turns samples into one column for each field."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from croupier._containers import is_namedtuple, mapping_like, sequence_like
from croupier._core import dict_columns
from croupier.collate._context import describe_sample, warn

# What a leaf function returns for a column of containers, to have the walk go on into them.
CONTAINER: Any = object()


class Field(NamedTuple):
    """Where a column comes from."""

    batch: Sequence[Any]
    path: tuple[Hashable, ...] = ()

    def __str__(self) -> str:
        return "field " + "".join(f"[{key!r}]" for key in self.path) if self.path else "the batch"

    def sample(self, position: int) -> str:
        return describe_sample(self.batch, position)

    def refuse_unequal(self, what: str, sizes: list[Any], advice: str) -> None:
        """Raises if the samples' `sizes` are not all the same."""
        for position, size in enumerate(sizes):
            if size != sizes[0]:
                raise RuntimeError(
                    f"cannot collate {self}: {self.sample(0)} has {what} {sizes[0]}, but "
                    f"{self.sample(position)} has {what} {size}. {advice}"
                ) from None


PAD_ADVICE = "Samples must be of equal size; to pad them, pass collate_fn=croupier.PadCollate()"

Leaf = Callable[[Any, Field], Any]


def walk(column: Any, field: Field, leaf: Leaf) -> Any:
    """The first sample picks the rule, as in torch."""
    collated = leaf(column, field)
    if collated is not CONTAINER:
        return collated
    first, (batch, path) = column[0], field
    if isinstance(first, Mapping):
        keys = list(first)
        columns = zip(keys, _mapping_columns(column, keys, field), strict=True)
        items = {key: walk(values, Field(batch, (*path, key)), leaf) for key, values in columns}
        return mapping_like(first, items)
    if not isinstance(first, Sequence):
        refuse_type(column, field)
    try:
        lengths = list(map(len, column))
    except TypeError:
        refuse_none(column, field)
        raise
    if not is_namedtuple(first) and lengths.count(lengths[0]) < len(lengths):
        field.refuse_unequal("length", lengths, PAD_ADVICE)
    names = first._fields if is_namedtuple(first) else range(len(first))  # type: ignore[attr-defined]
    parts = [
        walk(values, Field(batch, (*path, name)), leaf)
        for name, values in zip(names, zip(*column, strict=False), strict=False)
    ]
    is_plain_tuple = isinstance(first, tuple) and not is_namedtuple(first)
    return parts if is_plain_tuple else sequence_like(first, parts)


def _mapping_columns(column: Any, keys: list[Hashable], field: Field) -> list[list[Any]]:
    columns = dict_columns(column, keys)
    if columns is not None:
        return columns
    refuse_none(column, field)
    for position, sample in enumerate(column):
        if not isinstance(sample, Mapping):
            continue
        # A `defaultdict` makes up what it lacks.
        for key in () if hasattr(sample, "__missing__") else keys:
            if key not in sample:
                error = KeyError(key)
                error.add_note(f"{field.sample(position)} lacks this key in {field}")
                raise error
        for key in (key for key in sample if key not in column[0]):
            warn(
                f"{Field(field.batch, (*field.path, key))} is left out of a batch, because the "
                "first sample lacks it; give every sample the same keys"
            )
    return [[sample[key] for sample in column] for key in keys]


def refuse_none(column: Any, field: Field) -> None:
    for position, value in enumerate(column):
        if value is None:
            raise TypeError(
                f"cannot collate {field}: {field.sample(position)} is None. To leave such samples "
                "out, pass collate_fn=croupier.SkipNone()"
            ) from None


def refuse_type(column: Any, field: Field) -> NoReturn:
    refuse_none(column, field)
    raise TypeError(
        f"cannot collate {field}: a batch must contain tensors, NumPy arrays, numbers, strings, "
        f"dicts or lists; found {type(column[0])}"
    )
