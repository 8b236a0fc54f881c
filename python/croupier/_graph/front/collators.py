"""Faster stand-ins for transformers' collators, each checked once against the library's result."""

import copy
import sys
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import torch

from croupier._core import has_only_type
from croupier._graph.ops import token_batches
from croupier._graph.ops.token_batches import Batch, Columns
from croupier._inspect.rewriting import with_globals
from croupier._torch.tensors import default_device_type, intercepts_operations
from croupier._torch.unpatched import is_from, origin_of
from croupier.collate._columnar import Packed, Records

_COLLATORS = "transformers.data.data_collator"
_TOKENIZERS = "transformers.tokenization_utils_base"
_DROPPING_COLUMNS = "RemoveColumnsCollator"

# By the kind of batch: whether Croupier's result was the library's, the first time.
_VERDICTS: dict[Hashable, bool] = {}


def stand_in_for(collate_fn: Any) -> Callable[[Any], Any] | None:
    """A function that also takes `Records`. None unless it is one of the library's collators."""
    inner = collate_fn.data_collator if _drops_columns(collate_fn) else collate_fn
    module, name = _name_of(inner)
    return partial(_collated, collate_fn) if module == _COLLATORS and name in _STAND_INS else None


def _name_of(callee: Any) -> tuple[str, str]:
    cls = type(callee)
    return origin_of(callee) if cls is FunctionType else (cls.__module__, cls.__name__)


def _drops_columns(collator: Any) -> bool:
    is_named = type(collator).__name__ == _DROPPING_COLUMNS
    return is_named and _is_as_shipped(collator, "_remove_columns")


def _collated(collator: Any, samples: Any) -> Any:
    module, name = _name_of(collator)
    if _drops_columns(collator):
        if type(samples) is Records and isinstance(samples.columns, Mapping):
            kept = collator._remove_columns(samples.columns)
            samples = Records(kept) if kept else [{} for _ in samples]
        else:
            samples = list(map(collator._remove_columns, samples))
        return _collated(collator.data_collator, samples)
    stand_in = _STAND_INS.get(name) if module == _COLLATORS else None
    if stand_in and _has_known_settings(collator, stand_in) and (columns := _columns_of(samples)):
        return stand_in.collate(collator, _Samples(samples, columns))
    return collator(list(samples) if isinstance(samples, Records | Packed) else samples)


def _is_as_shipped(owner: Any, *names: str) -> bool:
    methods = (getattr(type(owner), name, None) for name in ("__call__", *names))
    is_own = vars(owner).keys().isdisjoint(names)
    return is_own and all(each is None or is_from(each, "transformers") for each in methods)


def _has_known_settings(collator: Any, stand_in: "_StandIn") -> bool:
    is_usual = default_device_type() == "cpu" and torch.get_default_dtype() is torch.float32
    if not is_usual or intercepts_operations():
        return False
    if not all(is_from(vars(sys.modules[_COLLATORS]).get(name), _COLLATORS) for name in _HELPERS):
        return False
    if type(collator) is FunctionType:
        return True
    is_known = vars(collator).keys() <= {"return_tensors", *stand_in.attributes.split()}
    if not (
        is_known and collator.return_tensors == "pt" and _is_as_shipped(collator, "torch_call")
    ):
        return False
    tokenizer = getattr(collator, "tokenizer", None)
    return not hasattr(collator, "tokenizer") or _has_base_methods(tokenizer, "pad", "_pad")


def _has_base_methods(tokenizer: Any, *names: str) -> bool:
    methods = (getattr(getattr(tokenizer, name, None), "__func__", None) for name in names)
    return all(is_from(each, _TOKENIZERS) for each in methods)


def _columns_of(samples: Any) -> Columns | None:
    if type(samples) is Records:
        given = samples.columns
    elif type(samples) is list and samples and has_only_type(samples, type(first := samples[0])):
        is_plain = type(first) is dict or _name_of(first) == (_TOKENIZERS, "BatchEncoding")
        if not is_plain or len(set(map(tuple, samples))) > 1:
            return None
        given = {key: [each[key] for each in samples] for key in first}
    else:
        return None
    if not isinstance(given, Mapping) or Records in map(type, given.values()):
        return None
    return {key: token_batches.as_packed(column) for key, column in given.items()}


class _Samples(NamedTuple):
    given: Any
    columns: Columns

    def checked(
        self, ours: Callable[[Columns], Batch], theirs: Callable[[Any], Any], owner: Any
    ) -> Any:
        """`theirs(samples)`, by `ours` once they have agreed on a first batch of this kind."""
        # Neither has an effect, so it is safe to call both.
        key = _name_of(owner), _settings_of(owner), *map(_kind_of, self.columns.items())
        verdict = _VERDICTS.get(key)
        try:
            batch = None if verdict is False else ours(self.columns)
        except Exception:  # The library then says what is wrong, if anything is.
            batch = None
        if verdict and batch is not None:
            return batch
        expected = theirs(list(self.given))
        if batch is not None:
            _VERDICTS[key] = _is_same(batch, expected)
        return expected


def _settings_of(owner: Any) -> Hashable:
    values = vars(owner).values()
    tokenizer = getattr(owner, "tokenizer", None)
    sides = tokenizer is not None and (tokenizer.padding_side, *tokenizer.model_input_names)
    return sides, *(each for each in values if isinstance(each, bool | str | None))


def _kind_of(field: tuple[str, Any]) -> tuple[Any, ...]:
    key, column = field
    if type(column) is not Packed:
        return key, type(column[0])
    is_ragged = column.is_ragged and len(set(column.lengths)) > 1
    return key, column.form, column.values.dtype, column.sample_axes, is_ragged


def _is_same(ours: Any, theirs: Any) -> bool:
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, Mapping):
        return list(ours) == list(theirs) and all(map(_is_same, ours.values(), theirs.values()))
    if not torch.is_tensor(ours):
        return bool(ours == theirs)
    is_alike = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    return is_alike and bool(((ours == theirs) | (ours != ours)).all())


def _whole(ours: Callable[[Columns, Any], Batch]) -> Callable[[Any, _Samples], Any]:
    return lambda collator, samples: samples.checked(
        lambda it: ours(it, collator), collator, collator
    )


def _around_our_padding(method: str, collator: Any, samples: _Samples) -> Any:
    """Apart from the padding and the masking, the collator's own code runs."""
    library = sys.modules[_COLLATORS].pad_without_fast_tokenizer_warning
    is_masked = getattr(collator, "mlm", False)

    def pad(tokenizer: Any, _: Any, *, return_tensors: str, **options: Any) -> Any:
        ours = partial(token_batches.padded, tokenizer=tokenizer, **options)
        batch = samples.checked(
            ours, partial(library, tokenizer, return_tensors=return_tensors, **options), collator
        )
        # The collator would find the special tokens in Python. It removes this field again.
        is_wanted = is_masked and "special_tokens_mask" not in batch
        if is_wanted and _has_base_methods(tokenizer, "get_special_tokens_mask"):
            special = torch.tensor(tokenizer.all_special_ids, dtype=torch.int64)
            batch["special_tokens_mask"] = torch.isin(batch["input_ids"], special)
        return batch

    own = with_globals(getattr(type(collator), method), pad_without_fast_tokenizer_warning=pad)
    return own(_WithOurMasking(collator) if is_masked else collator, samples.given)


class _WithOurMasking:
    def __init__(self, collator: Any) -> None:
        self._collator = collator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._collator, name)

    def torch_mask_tokens(self, ids: Any, special_tokens_mask: Any = None, **others: Any) -> Any:
        collator = self._collator
        theirs = partial(
            collator.torch_mask_tokens, special_tokens_mask=special_tokens_mask, **others
        )
        odds = collator.mlm_probability, collator.mask_replace_prob, collator.random_replace_prob
        is_plain = _is_as_shipped(collator, "torch_mask_tokens") and not (
            getattr(collator, "whole_word_mask", False) or special_tokens_mask is None
        )
        if not is_plain or (verdict := _VERDICTS.get(key := ("masking", odds))) is False:
            return theirs(ids)
        generator = collator.generator or torch.default_generator
        ours = partial(token_batches.masked, ids, special_tokens_mask, collator, generator)
        if verdict:
            return ours()
        before, mine, after = generator.get_state(), ours(), generator.get_state()
        generator.set_state(before)
        expected = theirs(ids)
        is_same = all(map(_is_same, (*mine, after), (*expected, generator.get_state())))
        # A batch in which nothing is masked shows too little.
        if not is_same or (expected[1] != -100).any():
            _VERDICTS[key] = is_same
        return expected


def _seq2seq(collator: Any, samples: _Samples) -> Any:
    if not any(type(samples.columns.get(name)) is Packed for name in ("label", "labels")):
        return collator(list(samples.given))
    model, alone = collator.model, copy.copy(collator)
    alone.model = None
    batch = _whole(token_batches.for_seq2seq)(alone, samples)
    if hasattr(model, "prepare_decoder_input_ids_from_labels"):
        batch["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(
            labels=batch["labels"]
        )
    return batch


class _StandIn(NamedTuple):
    # All that the collator may have, besides `return_tensors`.
    attributes: str
    collate: Callable[[Any, _Samples], Any]


_HELPERS = (
    "pad_without_fast_tokenizer_warning",
    "default_data_collator",
    "torch_default_data_collator",
)
_PADDING = "tokenizer padding max_length pad_to_multiple_of"
_DEFAULT = _StandIn("", _whole(lambda columns, _: token_batches.by_default(columns)))
_STAND_INS = {
    "default_data_collator": _DEFAULT,
    "DefaultDataCollator": _DEFAULT,
    "DataCollatorWithPadding": _StandIn(_PADDING, partial(_around_our_padding, "__call__")),
    "DataCollatorForLanguageModeling": _StandIn(
        "tokenizer mlm whole_word_mask mlm_probability mask_replace_prob random_replace_prob seed "
        "pad_to_multiple_of generator _generator_pid tf_experimental_compile",
        partial(_around_our_padding, "torch_call"),
    ),
    "DataCollatorForSeq2Seq": _StandIn(_PADDING + " label_pad_token_id model", _seq2seq),
    "DataCollatorForTokenClassification": _StandIn(
        _PADDING + " label_pad_token_id", _whole(token_batches.for_token_classification)
    ),
    "DataCollatorWithFlattening": _StandIn(
        "return_position_ids separator_id return_flash_attn_kwargs return_seq_idx "
        "position_ids_start _int_64_keys _batch_dim_keys _py_int_keys",
        _whole(token_batches.flattened),
    ),
}
