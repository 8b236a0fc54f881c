"""Collating samples of unequal length."""

import copy
import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from croupier import _core
from croupier._inputs.numbers import integer, positive, to_python_scalar
from croupier._inspect.samples import is_namedtuple
from croupier._torch.collate_rules import collate_rule
from croupier.collate._columnar import Packed
from croupier.collate._default import default_leaf
from croupier.collate._padding import pad_along
from croupier.collate._walk import CONTAINER, Field, Leaf, Path, refuse_none, require_batch, walk

_ADVICE = "Only lists of numbers, arrays and tensors are padded; make this one of them, or drop it"
_ADVICE_WITH_FIELDS = "To pad this field, name it in fields="

# A tokenizer's fields that are not padded with its pad token, by the ends of their names.
_MASK_VALUES = {"attention_mask": 0, "token_type_ids": 0, "special_tokens_mask": 1}


Axes = int | Sequence[int]


class Padded(NamedTuple):
    """One field that is to be padded."""

    column: Any
    # The keys and positions that lead to it, the innermost first.
    names: list[Hashable]
    axes: tuple[int, ...]
    # For each of those axes, every sample's length.
    lengths: list[list[int]]


class PadCollate:
    """Pads lists of numbers, arrays and tensors to the longest. The rest collates as usual.

    >>> PadCollate(-1)([[1, 2], [3]]).tolist()
    [[1, 2], [3, -1]]

    Args:
        pad_value: A number, or a dict of them by key or position, with 0 for the other fields.
        multiple_of: Padded lengths are rounded up to a multiple of this. It needs `fields`, unless
            a sample has one field to pad, besides its masks and labels with their own `pad_value`.
        side: Where the padding goes.
        return_lengths: Return `(batch, lengths)`. `lengths` has the batch's structure, with an
            int64 tensor for each padded field and `None` for each other.
        fields: The keys or positions of the fields to pad. By default, all that can be.
        axis: The axis or axes of a sample that are padded, or a dict of them by key or position.
    """

    fields: frozenset[Hashable] | None = None
    axis: Axes | Mapping[Any, Axes] = 0

    def __init__(
        self,
        pad_value: float | Mapping[Any, float] = 0,
        *,
        multiple_of: int = 1,
        side: Literal["left", "right"] = "right",
        return_lengths: bool = False,
        fields: Iterable[Hashable] | None = None,
        axis: Axes | Mapping[Any, Axes] = 0,
    ) -> None:
        if side not in ("left", "right"):
            raise ValueError(f"side is {side!r}; it must be 'left' or 'right'")
        self.pad_value = _checked("pad_value", pad_value, _number)
        self.multiple_of = positive("multiple_of", multiple_of, below=2**32)
        self.side = side
        self.return_lengths = return_lengths
        if fields is not None:
            self.fields = frozenset([fields] if isinstance(fields, str | int) else fields)
        self.axis = _checked("axis", axis, _axes)

    @staticmethod
    def for_tokenizer(
        tokenizer: Any, multiple_of: int = 1, *, fields: Iterable[str] | None = None
    ) -> "PadCollate":
        """Gives the batches of transformers' `DataCollatorWithPadding`.

        It also pads `labels` that are sequences, with -100. `fields` names those that are.
        """
        from croupier.collate._tokenizer import TokenizerCollate

        return TokenizerCollate(tokenizer, multiple_of, fields)

    def __call__(self, batch: Sequence[Any]) -> Any:
        require_batch(batch, "PadCollate")
        root = Field(batch, advice=_ADVICE if self.fields is None else _ADVICE_WITH_FIELDS)
        padded: dict[Path, Padded] = {}
        # The names of every field, and those of each that could be padded.
        present: set[Hashable] = set()
        candidates: dict[Path, list[Hashable]] = {}

        def pad(column: Any, field: Field) -> Any:
            names = _names(field)
            present.update(names)
            if not _is_padded(column, field):
                return default_leaf(column, field)
            candidates[field.path] = names
            if self.fields is not None and self.fields.isdisjoint(names):
                return default_leaf(column, field)
            refuse_none(column, field)
            axes = self._axes_for(column[0], field, names)
            lengths = [_lengths(column, field, axis) for axis in axes]
            padded[field.path] = Padded(column, names, axes, lengths)
            widths = [(most := max(each)) + -most % self.multiple_of for each in lengths]
            value, is_left = self._value_for(names), self.side == "left"
            return pad_along(axes, column, field, lengths, widths, value, is_left)

        def measure(column: Any, field: Field) -> Any:
            if field.path not in padded:
                return CONTAINER if collate_rule(type(column[0])) is None else None
            lengths = torch.tensor(padded[field.path].lengths, device="cpu")
            return lengths[0] if len(lengths) == 1 else lengths.T.contiguous()

        collated = _walk(batch, root, pad)
        if self.multiple_of > 1 and self.fields is None and len(padded) > 1:
            _require_one_sequence(padded, self.pad_value, batch)
        self._refuse_misspelt_names(present, candidates, batch)
        return (collated, _walk(batch[:1], root, measure)) if self.return_lengths else collated

    def _frozen(self) -> "PadCollate":
        """A copy that no later edit reaches."""
        return copy.deepcopy(self)

    def _axes_for(self, sample: Any, field: Field, names: list[Hashable]) -> tuple[int, ...]:
        given = _by_name(self.axis, names) if isinstance(self.axis, Mapping) else self.axis
        # A transcript beside a spectrogram has only one axis to pad.
        if given == 0 or (dimensions := len(_shape(sample))) == 1:
            return (0,)
        axes = (given,) if isinstance(given, int) else given
        for axis in axes:
            if not -dimensions <= axis < dimensions:
                raise ValueError(
                    f"cannot pad {field} along axis {axis}: {field.sample(0)} has {dimensions} axes"
                )
        return tuple(dict.fromkeys(axis % dimensions for axis in axes))

    def _value_for(self, names: list[Hashable]) -> Any:
        if isinstance(self.pad_value, Mapping):
            return _by_name(self.pad_value, names)
        mask_value = _mask_value(names) if self.pad_value != 0 else None
        return self.pad_value if mask_value is None else mask_value

    def _refuse_misspelt_names(
        self, present: set[Hashable], candidates: dict[Path, list[Hashable]], batch: Any
    ) -> None:
        """Refuses a key that no sample has, unless every field that can be padded has its own.

        In that case the key is no misspelling, but names a field that this dataset lacks.
        """
        for option in ("pad_value", "fields", "axis"):
            keys = getattr(self, option)
            if keys and isinstance(keys, Mapping | frozenset) and (unknown := set(keys) - present):
                for path, names in candidates.items():
                    if not any(name in keys for name in names):
                        raise ValueError(
                            f"{option} has the key {unknown.pop()!r}, which no sample has, but "
                            f"none for {Field(batch, path)}. Correct that key, remove it, or add "
                            "one for each field that can be padded"
                        )


def _require_one_sequence(padded: dict[Path, Padded], pad_value: Any, batch: Any) -> None:
    """Raises unless the fields are tokens, masks and labels. Class scores must not be padded."""
    (first, model), *others = padded.items()
    named = pad_value.keys() if isinstance(pad_value, Mapping) else set()
    unnamed = sum(
        named.isdisjoint(each.names) and _mask_value(each.names) is None for each in padded.values()
    )
    for path, each in others:
        are_alike = each.lengths == model.lengths and _has_tokens(each) and _has_tokens(model)
        if unnamed > 1 or not are_alike:
            raise ValueError(
                f"multiple_of could mean {Field(batch, first)}, {Field(batch, path)} or both; name "
                "the sequences in fields="
            )


def _mask_value(names: list[Hashable]) -> int | None:
    name = str(names[0]) if names else ""
    return next((value for ending, value in _MASK_VALUES.items() if name.endswith(ending)), None)


def _has_tokens(field: Padded) -> bool:
    """Whether its samples are flat, and hold no floats."""
    sample = next((each for each in field.column if len(each)), [0])
    return len(_shape(sample)) == 1 and not is_floating(sample[0])


def is_floating(number: Any) -> bool:
    if torch.is_tensor(number):
        return number.is_floating_point()
    return isinstance(number, float | np.floating)


def takes_columns(collate_fn: Any) -> bool:
    """Whether it is a `PadCollate` whose code is all Croupier's, and so reads a batch by field."""
    cls = type(collate_fn)
    return issubclass(cls, PadCollate) and cls.__module__.startswith("croupier.")


def _walk(batch: Any, root: Field, leaf: Leaf) -> Any:
    """As `walk`, but it also goes into dataclasses, which torch's collate refuses."""
    return walk(batch, root, partial(_leaf_or_dataclass, leaf))


def _leaf_or_dataclass(leaf: Leaf, column: Any, field: Field) -> Any:
    first = column[0]
    is_record = dataclasses.is_dataclass(first) and not isinstance(first, Mapping)
    if not is_record or collate_rule(type(first)):
        return leaf(column, field)
    refuse_none(column, field)
    twin = copy.copy(first)
    for name in (each.name for each in dataclasses.fields(first)):
        values = [getattr(sample, name) for sample in column]
        # An optional field that no sample has stays None.
        if any(value is not None for value in values):
            object.__setattr__(twin, name, _walk(values, field.inner(name), leaf))
    return twin


def _by_name(values: Mapping[Any, Any], names: list[Hashable]) -> Any:
    return next((values[name] for name in names if name in values), 0)


def _checked(option: str, value: Any, check: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: check(f"{option}[{key!r}]", each) for key, each in value.items()}
    return check(option, value)


def _axes(name: str, value: Any) -> Axes:
    if not isinstance(value, Sequence) and getattr(value, "ndim", 0) == 0:
        return integer(name, value)
    if len(value) == 0:
        raise ValueError(f"{name} is empty; give at least one axis")
    return tuple(integer(f"{name}[{position}]", axis) for position, axis in enumerate(value))


def _number(name: str, value: Any) -> Any:
    if not isinstance(to_python_scalar(value), Real):
        hint = "; pass PadCollate(), not the class" if isinstance(value, list) else ""
        raise TypeError(f"{name} is of type {type(value).__name__}, not a number{hint}")
    return to_python_scalar(value)


def _names(field: Field) -> list[Hashable]:
    """The keys and positions by which an option can name the field, the innermost first."""
    names: list[Hashable] = []
    container = field.batch[0]
    for step in field.path:
        if is_namedtuple(container):
            names.append(container._fields.index(step))  # It answers to its position too.
        names.append(step)
        is_attribute = isinstance(step, str) and not isinstance(container, Mapping)
        container = getattr(container, str(step)) if is_attribute else container[step]
    return names[::-1]


def _is_number(value: object) -> bool:
    is_scalar_tensor = isinstance(value, torch.Tensor) and value.ndim == 0
    return is_scalar_tensor or isinstance(value, int | float | np.number | np.bool_)


def _is_padded(column: Any, field: Field) -> bool:
    first = column[0]
    if isinstance(first, torch.Tensor | np.ndarray):
        return first.ndim > 0
    if not isinstance(first, list):
        return False
    items = next((sample for sample in column if isinstance(sample, list) and sample), None)
    if items is None:
        return True
    if not field.path:
        # A whole sample such as [label, image] is a container.
        return all(map(_is_number, items))
    while isinstance(items, list | tuple) and items:
        items = items[0]
    return _is_number(items)


def _shape(sample: Any) -> tuple[int, ...]:
    return tuple(sample.shape if isinstance(sample, torch.Tensor) else np.shape(sample))


def _lengths(column: Any, field: Field, axis: int) -> list[int]:
    if type(column) is Packed and axis == 0:
        return column.lengths
    try:
        if axis == 0:
            return _core.lengths_of(list(column)).tolist()  # type: ignore[no-any-return]
        return [_shape(each)[axis] for each in column]
    except (TypeError, IndexError):
        position = next(
            at
            for at, each in enumerate(column)
            if not hasattr(each, "__len__") or len(_shape(each)) <= axis
        )
        raise TypeError(
            f"cannot pad {field}: only some samples are sequences, and {field.sample(position)} "
            f"has no axis {axis}"
        ) from None
