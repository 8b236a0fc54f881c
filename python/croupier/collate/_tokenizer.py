"""Padding a transformers tokenizer's output, as `DataCollatorWithPadding` does."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from transformers import BatchEncoding
from transformers.utils.generic import to_py_obj

from croupier.collate._columnar import Packed, Records
from croupier.collate._pad import PadCollate, is_floating
from croupier.collate._walk import Field, mapping_columns, require_batch

_IGNORED_LABEL = -100
_LABEL_NAMES = ("labels", "label", "label_ids")
# All that is read of a tokenizer.
_SETTINGS = ("model_input_names", "pad_token_id", "pad_token_type_id", "padding_side")


class TokenizerCollate(PadCollate):
    """`PadCollate.for_tokenizer`. It reads the pad token and side anew, as people set them late."""

    def __init__(self, tokenizer: Any, multiple_of: int, fields: Iterable[str] | None) -> None:
        if not hasattr(tokenizer, "model_input_names"):
            raise TypeError(
                f"tokenizer is of type {type(tokenizer).__name__}; pass one from transformers"
            )
        super().__init__(multiple_of=multiple_of, fields=fields)
        self.tokenizer = tokenizer

    def __call__(self, batch: Sequence[Any]) -> Any:
        require_batch(batch, "PadCollate")
        tokenizer, first = self.tokenizer, batch[0]
        if tokenizer.pad_token_id is None:
            raise ValueError(
                "the tokenizer has no pad token; set one, as in "
                "tokenizer.pad_token = tokenizer.eos_token"
            )
        _require_one_text(first, tokens := tokenizer.model_input_names[0])
        values = {
            tokens: tokenizer.pad_token_id,
            "attention_mask": 0,
            "token_type_ids": tokenizer.pad_token_type_id,
            "special_tokens_mask": 1,
            "position_ids": 0,
        }
        keys = list(first)
        given = dict(zip(keys, mapping_columns(batch, keys, Field(batch)), strict=True))
        values = dict.fromkeys(self._sequences_among(given, tokens), _IGNORED_LABEL) | values
        values = {name: value for name, value in values.items() if name in first}
        padded = PadCollate(
            values,
            multiple_of=self.multiple_of,
            side=tokenizer.padding_side,
            return_lengths=True,
            fields=values,
        )
        texts = {name: list(given.pop(name)) for name in keys if _is_text(first[name])}
        numbers = {name: _numbers_of(column, name in values) for name, column in given.items()}
        collated, lengths = padded(Records(numbers))
        collated |= texts
        is_converted = not isinstance(first[tokens], list | tuple)
        columns = {
            name: _with_dtype_of_list(column, first[name], is_converted)
            for name, column in collated.items()
        }
        if "attention_mask" not in columns and "attention_mask" in tokenizer.model_input_names:
            places = torch.arange(columns[tokens].shape[1], device="cpu")
            places = places.flip(0) if tokenizer.padding_side == "left" else places
            columns["attention_mask"] = (places < lengths[tokens][:, None]).long()
        for name in _LABEL_NAMES[1:]:
            if name in columns:
                columns["labels"] = columns.pop(name)
        return BatchEncoding(columns)

    def _frozen(self) -> PadCollate:
        settings = {name: copy.copy(getattr(self.tokenizer, name)) for name in _SETTINGS}
        return copy.deepcopy(self, {id(self.tokenizer): SimpleNamespace(**settings)})

    def _sequences_among(self, given: dict[Any, Any], tokens: str) -> set[Any]:
        """The fields that are padded besides the tokenizer's own."""
        if self.fields is not None:
            return {name for name in self.fields if name in given}
        labels = {name for name in _LABEL_NAMES if name in given and np.ndim(given[name][0]) > 0}
        if self.multiple_of == 1:
            return labels  # Padding leaves scores for each class as they are.
        labels = {name for name in labels if not any(map(is_floating, given[name][0][:1]))}
        for name in labels:
            if _lengths(given[name]) != _lengths(given[tokens]):
                raise ValueError(
                    f"{name!r} does not have one label for each token, so multiple_of may or may "
                    f"not mean it. Pass fields=[{name!r}] if it is a sequence, or else fields=[]"
                )
        return labels


def _require_one_text(first: Any, tokens: str) -> None:
    if not isinstance(first, Mapping) or tokens not in first:
        found = f"the keys {list(first)}" if isinstance(first, Mapping) else type(first).__name__
        raise ValueError(f"a sample needs the key {tokens!r}, but sample 0 has {found}")
    if any(np.ndim(token) for token in first[tokens][:1]):
        raise ValueError(
            f"{tokens!r} of sample 0 has shape {tuple(np.shape(first[tokens]))}, but one text "
            "has one axis; tokenize it without return_tensors"
        )


def _lengths(column: Any) -> list[int]:
    return column.lengths if type(column) is Packed else list(map(len, column))


def _is_text(value: object) -> bool:
    return isinstance(value, str) or (
        isinstance(value, list | tuple) and any(map(_is_text, value[:1]))
    )


def _numbers_of(column: Any, is_padded: bool) -> Any:
    """A list that is not padded is one vector, where torch's collate would see a container."""
    if type(column) is Packed and (is_padded or type(column[0]) is not list):
        return column
    convert: Any = list if is_padded else np.asarray
    return [convert(value) if isinstance(value, list | tuple) else value for value in column]


def _with_dtype_of_list(column: Any, sample: Any, is_converted: bool) -> Any:
    """`column` in the dtype of transformers, which turns all fields to lists if ids are arrays."""
    if not isinstance(column, torch.Tensor) or column.dtype == torch.bool:
        return column
    if isinstance(sample, torch.Tensor) and sample.shape == (1,) and not is_converted:
        return column.flatten() if column.shape[1:] == (1,) else column
    has_dtype = isinstance(sample, np.ndarray | np.generic | torch.Tensor)
    # `np.float64` is a `float`, which some releases take for converted already.
    if has_dtype and (
        not is_converted or (isinstance(sample, float) and to_py_obj([sample])[0] is sample)
    ):
        return column
    return column.to(torch.get_default_dtype() if column.is_floating_point() else torch.int64)
