"""Calls of a fast tokenizer. Those for the samples of a batch become one."""

import operator
import sys
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._cache.cache import USE
from croupier._cache.tokens import kept_tokens
from croupier._graph.nodes import GuardFailedError, Register
from croupier._graph.ops import items
from croupier._graph.ops.token_batches import spread
from croupier._graph.probes import Guard, Summary
from croupier._graph.symbols import Array, Item, Positions, Shared, UnprovenError
from croupier._graph.trace import Trace
from croupier._text.tokenizers import (
    ATTRIBUTES,
    BackendSettings,
    Tokens,
    encoded,
    fault_of,
    fingerprint_of,
    settings_kept,
    settings_of,
    without_threads,
)
from croupier._torch.warnings import silenced

# These have a batched form. The others run for each sample.
BATCHED_METHODS = ("__call__", "encode_plus", "encode")
PURE_METHODS = ("apply_chat_template", "tokenize", "convert_tokens_to_ids")

_OPTIONS = """
    add_special_tokens padding truncation max_length pad_to_multiple_of padding_side return_tensors
    return_token_type_ids return_attention_mask return_special_tokens_mask verbose
"""
_SOME_TEXT = "a b"


class Call(NamedTuple):
    method: str
    options: tuple[tuple[str, Any], ...]
    has_pairs: bool

    def __call__(self, tokenizer: Any, *texts: str, **others: Any) -> Any:
        return getattr(tokenizer, self.method)(*texts, **dict(self.options) | others)

    def as_lists(self, tokenizer: Any, *texts: str) -> dict[str, list[int]]:
        result = self(tokenizer, *texts, return_tensors=None)
        return {"input_ids": result} if self.method == "encode" else dict(result)


@dataclass(frozen=True)
class _Layout(Summary):
    """What a call gives."""

    fields: tuple[str, ...]
    # The length that it pads to, if any.
    width: int | None


def require_known(trace: Trace, tokenizer: Shared) -> None:
    if fault := trace.ask(Guard.NONE, fault_of, tokenizer):
        raise UnprovenError(fault)


def is_setting(name: str) -> bool:
    return name.endswith(("_token", "_token_id")) or name in ("model_max_length", "padding_side")


def tokenized(
    trace: Trace,
    tokenizer: Shared,
    method: str,
    /,
    text: Any,
    text_pair: Any = None,
    **options: Any,
) -> Any:
    options = {name: trace.constant(value) for name, value in options.items()}
    unknown = options.keys() - _OPTIONS.split()
    if unknown or options.get("return_tensors") not in (None, "pt", "np"):
        name = min(unknown, default="return_tensors")
        raise UnprovenError(f"the tokenizer's argument {name} has no batched form")
    given = [text] if text_pair is None else [text, text_pair]
    if not all(type(each) is Item and isinstance(each.example, str) for each in given):
        raise UnprovenError("the tokenizer is given more than each sample's own text")
    call = Call(method, tuple(options.items()), len(given) == 2)
    texts = [items.checked(trace, each) for each in given]
    layout = trace.ask(Guard.NONE, _layout, tokenizer, call)
    batcher = trace.step(_Batcher, tokenizer, call, layout, is_setup=True)
    both = trace.step(operator.call, batcher, *texts)
    trace.note_slow("tokenising")
    if trace.context.caches:  # Forked workers then have it.
        trace.step(fingerprint_of, tokenizer, is_setup=True)
    fields = {
        name: _field(trace, both, at, layout.width, options.get("return_tensors"))
        for at, name in enumerate(layout.fields, 1)
    }
    if method == "encode":
        return fields["input_ids"]
    trace.encodings.append((fields, partial(trace.step, _of_first_sample, tokenizer, call, *texts)))
    return fields


def _field(
    trace: Trace, both: Register, at: int, width: int | None, form: str | None
) -> Array | Item:
    values = trace.step(list.__getitem__, both, at)
    example: Any = torch.ones(width or 2, dtype=torch.int64)
    example = {None: example.tolist(), "pt": example[None], "np": example[None].numpy()}[form]
    if width is not None:
        return Array.of(example, trace.step(torch.unsqueeze, values, 1) if form else values)
    lengths = trace.step(list.__getitem__, both, 0)
    if form is None:
        return Array.of(example, values, lengths=lengths, varies=True)
    # Only a first axis can differ between the samples of an `Array`.
    return Item.of([example, example[:, :1]], trace.step(_as_rows, values, lengths, form))


def _as_rows(values: torch.Tensor, lengths: Positions, form: str) -> list[Any]:
    rows = [each.clone()[None] for each in values.split(lengths.tolist())]
    return rows if form == "pt" else [each.numpy() for each in rows]


def _of_first_sample(tokenizer: Any, call: Call, *texts: list[str]) -> Any:
    """The first sample's real result, since torch collates mappings into a copy of the first."""
    with without_threads():
        return call(tokenizer, *(each[0] for each in texts))


def encoding_class() -> Any:
    return sys.modules["transformers.tokenization_utils_base"].BatchEncoding


def _layout(tokenizer: Any, call: Call) -> _Layout:
    backend = tokenizer.backend_tokenizer
    with without_threads(even_if_asked=True), settings_kept(backend), silenced():
        return _set_up(tokenizer, call)


def _set_up(tokenizer: Any, call: Call) -> _Layout:
    """Makes the call on a short text, which leaves its padding and truncation in the backend."""
    fields = tuple(call.as_lists(tokenizer, *[_SOME_TEXT] * (1 + call.has_pairs)))
    padding = tokenizer.backend_tokenizer.padding or {}
    width, multiple = padding.get("length"), padding.get("pad_to_multiple_of")
    if (multiple and not width) or not {*ATTRIBUTES, "attention_mask"}.issuperset(fields):
        raise UnprovenError("the tokenizer pads to a multiple, or gives a field that is not known")
    return _Layout(fields, width and width + -width % (multiple or 1))


class _Batcher:
    """Tokenises the batches of one pass. A call gives the lengths, and then each field."""

    def __init__(self, tokenizer: Any, call: Call, layout: _Layout) -> None:
        self._tokenizer, self._call, self._layout = tokenizer, call, layout
        self._read = [name for name in layout.fields if name in ATTRIBUTES]
        self._settings: object = None

    def _set_up(self) -> None:
        tokenizer = self._tokenizer
        if (settings := settings_of(tokenizer)) != self._settings:
            if _set_up(tokenizer, self._call) != self._layout:
                raise GuardFailedError
            self._backend = BackendSettings.of(tokenizer.backend_tokenizer)
            self._settings, self._is_checked = settings, False
        self._backend.apply(tokenizer.backend_tokenizer)

    def __call__(self, *texts: list[str]) -> list[Any]:
        tokenizer = self._tokenizer
        inputs: list[Any] = texts[0]
        if self._call.has_pairs:  # As the tokenizer does, it takes an empty second text for none.
            inputs = [pair if pair[1] else pair[0] for pair in zip(*texts, strict=True)]
        try:
            with without_threads():
                self._set_up()
                tokens = self._tokens(inputs)
                fields = self._padded(tokens)
                # Its own call also gives its warning about a text that is too long.
                longest = int(tokens.lengths.argmax())
                if not self._is_checked or tokens.lengths[longest] > tokenizer.model_max_length:
                    self._check(fields, tokens.lengths, longest, [each[longest] for each in texts])
        except Exception as error:  # The backend raises the base class.
            raise GuardFailedError from error
        return [tokens.lengths, *fields]

    def _tokens(self, inputs: list[Any]) -> Tokens:
        adds = dict(self._call.options).get("add_special_tokens", True)
        backend = self._tokenizer.backend_tokenizer
        encode = partial(encoded, backend, fields=self._read, adds_special_tokens=adds)
        if (use := USE.get()) is None:
            return encode(inputs)
        settings = repr((self._backend[1:], self._read, adds)).encode()
        family = fingerprint_of(self._tokenizer) + settings
        return kept_tokens(use, family, inputs, len(self._read), encode)

    def _padded(self, tokens: Tokens) -> list[torch.Tensor]:
        width, lengths = self._layout.width, tokens.lengths.tolist()
        rows = dict(zip(self._read, tokens.fields, strict=True))
        rows["attention_mask"] = torch.ones_like(tokens.fields[0])
        if width is None:
            if not all(lengths):
                raise GuardFailedError  # An empty list has no dtype of its own.
            return [rows[name].clone() for name in self._layout.fields]
        padding = self._backend.padding
        fills = {"input_ids": padding["pad_id"], "token_type_ids": padding["pad_type_id"]}
        fills |= {"attention_mask": 0, "special_tokens_mask": 1}
        is_left = padding["direction"] == "left"
        return [
            spread(rows[name], lengths, width, fills[name], is_left) for name in self._layout.fields
        ]

    def _check(
        self, fields: list[torch.Tensor], lengths: Positions, at: int, texts: list[str]
    ) -> None:
        end = int(np.sum(lengths[: at + 1]))
        place = at if self._layout.width else slice(end - int(lengths[at]), end)
        expected = self._call.as_lists(self._tokenizer, *texts)
        if [each[place].tolist() for each in fields] != list(expected.values()):
            raise GuardFailedError
        self._is_checked = True


def pure_call(tokenizer: Any, method: str, arguments: Any, options: Any) -> Any:
    """One sample's call of a method that has no batched form."""
    with without_threads(even_if_asked=True):
        result = getattr(tokenizer, method)(*arguments, **options)
    return dict(result) if type(result) is encoding_class() else result


def is_template_pure(tokenizer: Any, given: Any) -> bool:
    """Whether the chat template neither asks for the time nor draws."""
    template = str(given or tokenizer.chat_template)
    return "strftime_now" not in template and "random" not in template
