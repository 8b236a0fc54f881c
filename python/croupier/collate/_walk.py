"""The walk down a batch's containers, which turns samples into one column for each field."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Sized
from typing import Any, NamedTuple, NoReturn

from croupier._core import dict_columns, sequence_columns
from croupier._inspect.samples import collated_sequence, is_namedtuple, mapping_like
from croupier.collate._columnar import Packed, Records
from croupier.collate._context import describe_sample

# A leaf function returns this for a column of containers, so that the walk descends into them.
CONTAINER: Any = object()

# The keys, names and positions that lead from a sample to one of its fields.
Path = tuple[Hashable, ...]


class Field(NamedTuple):
    """Where a column comes from."""

    batch: Sequence[Any]
    path: Path = ()
    advice: str = "To pad samples to equal size, pass collate_fn=croupier.PadCollate()"

    def inner(self, step: Hashable) -> "Field":
        return Field(self.batch, (*self.path, step), self.advice)

    def __str__(self) -> str:
        return "field " + "".join(f"[{key!r}]" for key in self.path) if self.path else "the samples"

    def sample(self, position: int) -> str:
        return describe_sample(self.batch, position)

    def refuse_unequal(self, what: str, sizes: list[Any]) -> None:
        """Raises if the samples' `sizes` are not all the same."""
        for position, size in enumerate(sizes):
            if size != sizes[0]:
                raise RuntimeError(
                    f"cannot collate {self}: {self.sample(0)} has {what} {sizes[0]}, but "
                    f"{self.sample(position)} has {what} {size}. {self.advice}"
                ) from None


Leaf = Callable[[Any, Field], Any]


def walk(column: Any, field: Field, leaf: Leaf) -> Any:
    """Collates `column`, with `leaf` for each field. As in torch, sample 0 picks the rule."""
    collated = leaf(column, field)
    if collated is not CONTAINER:
        return collated
    first = column[0]
    if isinstance(first, Mapping):
        keys = list(first)
        columns = zip(keys, mapping_columns(column, keys, field), strict=True)
        items = {key: walk(values, field.inner(key), leaf) for key, values in columns}
        return mapping_like(first, items)
    if not isinstance(first, Sequence):
        refuse_none(column, field)
        raise TypeError(
            f"cannot collate {field}: a batch must contain tensors, NumPy arrays, numbers, "
            f"strings, dicts or lists; found {type(first)} in {field.sample(0)}"
        )
    names = first._fields if is_namedtuple(first) else range(len(first))  # type: ignore[attr-defined]
    columns = zip(names, _sequence_columns(column, field), strict=False)
    return collated_sequence(
        first, [walk(values, field.inner(name), leaf) for name, values in columns]
    )


def _sequence_columns(column: Any, field: Field) -> Iterable[Any]:
    if type(column) is Records:
        return [tuple(each) if type(each) is list else each for each in column.fields]
    if type(column) in (list, tuple) and (columns := sequence_columns(column)) is not None:
        return columns
    try:
        lengths = list(map(len, column))
    except TypeError:
        refuse_none(column, field)
        is_sized = [isinstance(each, Sized) and getattr(each, "ndim", 1) > 0 for each in column]
        position = is_sized.index(False)
        field.refuse_unequal("length", [len(column[at]) for at in range(position)])
        _refuse_mixed_types(column, field, position)
    if not is_namedtuple(column[0]) and lengths.count(lengths[0]) < len(lengths):
        field.refuse_unequal("length", lengths)
    return zip(*column, strict=False)


def mapping_columns(column: Any, keys: list[Hashable], field: Field) -> list[Any]:
    if type(column) is Records:
        return column.fields
    columns = dict_columns(column, keys)
    if columns is not None:
        return columns
    refuse_none(column, field)
    for position, sample in enumerate(column):
        if not isinstance(sample, Mapping):
            # torch takes whatever has these subscripts, such as a Series.
            try:
                _ = [sample[key] for key in keys]
            except (TypeError, IndexError):
                _refuse_mixed_types(column, field, position)
            continue
        # A `defaultdict` would invent a value for a missing key.
        for key in () if hasattr(type(sample), "__missing__") else keys:
            if key not in sample:
                error = KeyError(key)
                error.add_note(
                    f"{field.sample(position)} lacks this key in {field}, but "
                    f"{field.sample(0)} has it"
                )
                raise error
        for key in (key for key in sample if key not in column[0]):
            raise ValueError(
                f"cannot collate {field}: {field.sample(position)} has the key {key!r}, but "
                f"{field.sample(0)} lacks it; give every sample the same keys"
            )
    return [[sample[key] for sample in column] for key in keys]


def refuse_none(column: Any, field: Field, error: type[Exception] = TypeError) -> None:
    for position, value in enumerate(() if type(column) is Packed else column):
        if value is None:
            raise error(
                f"cannot collate {field}: {field.sample(position)} is None. To leave such samples "
                "out, pass collate_fn=croupier.SkipNone()"
            ) from None


def _refuse_mixed_types(column: Any, field: Field, position: int) -> NoReturn:
    raise TypeError(
        f"cannot collate {field}: {field.sample(0)} is of type {type(column[0]).__name__}, but "
        f"{field.sample(position)} is of type {type(column[position]).__name__}"
    ) from None


def require_batch(batch: object, collate: str) -> None:
    if batch is None or isinstance(batch, Mapping):
        raise TypeError(f"{collate} takes a list of samples, not one; give the loader a batch_size")
