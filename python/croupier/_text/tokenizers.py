"""Recognising a fast tokenizer, and giving a batch of texts to its backend in one call."""

import contextlib
import os
import sys
from collections.abc import Iterator
from hashlib import blake2b
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from croupier import _core
from croupier._inputs.numbers import IndexArray
from croupier._torch.memory import on_heap
from croupier._torch.unpatched import is_from
from croupier._torch.workers import THREAD_INFO

# For each field that differs between texts: the attribute of the backend's result.
ATTRIBUTES = {
    "input_ids": "ids",
    "token_type_ids": "type_ids",
    "special_tokens_mask": "special_tokens_mask",
}

_METHODS = (
    "encode",
    "encode_plus",
    "_encode_plus",
    "_batch_encode_plus",
    "_convert_encoding",
    "apply_chat_template",
    "tokenize",
    "convert_tokens_to_ids",
)
# Other models' tokenizers may treat some texts in their own way. These only check an argument.
_PLAIN_MODULES = (
    *(f"transformers.tokenization_utils_{each}" for each in ("base", "fast", "tokenizers")),
    *(f"transformers.models.{each}" for each in ("gpt2", "roberta", "bart", "bloom")),
)
_OF_MODEL = """
    max_input_chars_per_word unk_token continuing_subword_prefix end_of_word_suffix fuse_unk
    byte_fallback ignore_merges
"""
_SETTINGS = attrgetter(
    *("padding_side", "truncation_side", "model_max_length", "split_special_tokens"),
    *("pad_token_id", "pad_token_type_id"),
)
_FINGERPRINTS: WeakKeyDictionary[Any, tuple[list[Any], bytes]] = WeakKeyDictionary()
_PARALLELISM = "TOKENIZERS_PARALLELISM"


def is_tokenizer(value: object) -> bool:
    module = sys.modules.get("transformers.tokenization_utils_base")
    return isinstance(value, getattr(module, "PreTrainedTokenizerBase", ()))


def fault_of(tokenizer: Any) -> str | None:
    """Why its results could depend on more than its settings and its input."""
    methods = (getattr(type(tokenizer), name, None) for name in _METHODS)
    is_shipped = all(each is None or is_from(each, *_PLAIN_MODULES) for each in methods)
    is_shipped &= is_from(type(tokenizer).__call__, "transformers.tokenization_utils_base")
    if not is_shipped or not vars(tokenizer).keys().isdisjoint(_METHODS):
        return "the tokenizer has methods of its own"
    if not tokenizer.is_fast:
        return "the tokenizer is not a fast one"
    backend = tokenizer.backend_tokenizer
    try:
        for part in filter(None, (backend.normalizer, backend.pre_tokenizer)):
            part.__getstate__()
    except Exception:
        return "a part of the tokenizer is written in Python"
    is_random = getattr(backend.model, "dropout", None) or getattr(backend.model, "alpha", None)
    return "the tokenizer splits words at random" if is_random else None


@contextlib.contextmanager
def without_threads(*, even_if_asked: bool = False) -> Iterator[None]:
    """Keeps the backend's threads from starting, since a worker forked later could hang on them."""
    asked = os.environ.get(_PARALLELISM)
    # Changing the environment is not safe while other workers read it.
    if (asked is not None and not even_if_asked) or THREAD_INFO.get() is not None:
        yield
        return
    os.environ[_PARALLELISM] = "false"
    try:
        yield
    finally:
        os.environ.pop(_PARALLELISM, None)
        os.environ.update({} if asked is None else {_PARALLELISM: asked})


def settings_of(tokenizer: Any) -> tuple[Any, ...]:
    """What a call's padding, truncation and fields depend on, besides its arguments."""
    return *_SETTINGS(tokenizer), *tokenizer.model_input_names


def fingerprint_of(tokenizer: Any) -> bytes:
    """A hash of the vocabulary and the rules. It is made anew only if a spot check has changed."""
    backend = tokenizer.backend_tokenizer
    parts = backend.normalizer, backend.pre_tokenizer, backend.post_processor
    facts = [backend, backend.get_vocab_size(False), backend.get_added_tokens_decoder()]
    facts += map(backend.id_to_token, range(0, facts[1], facts[1] // 8 + 1))
    facts += map(getattr, repeat(backend.model), _OF_MODEL.split(), repeat(None))
    facts += [each and each.__getstate__() for each in parts]
    if (known := _FINGERPRINTS.get(tokenizer)) is None or known[0] != facts:
        with settings_kept(backend):
            BackendSettings(None, None, False).apply(backend)
            text = f"{type(tokenizer)} {backend.to_str()}"
        text += " ".join(sys.modules[each].__version__ for each in ("tokenizers", "transformers"))
        known = _FINGERPRINTS[tokenizer] = facts, blake2b(text.encode()).digest()
    return known[1]


class BackendSettings(NamedTuple):
    """The settings that a call leaves in the backend, and that are saved with it."""

    padding: Any
    truncation: Any
    splits_special_tokens: bool

    @staticmethod
    def of(backend: Any) -> "BackendSettings":
        return BackendSettings(backend.padding, backend.truncation, backend.encode_special_tokens)

    def apply(self, backend: Any) -> None:
        backend.no_padding()
        backend.no_truncation()
        if self.padding:
            backend.enable_padding(**self.padding)
        if self.truncation:
            backend.enable_truncation(**self.truncation)
        backend.encode_special_tokens = self.splits_special_tokens


@contextlib.contextmanager
def settings_kept(backend: Any) -> Iterator[None]:
    settings = BackendSettings.of(backend)
    try:
        yield
    finally:
        settings.apply(backend)


class Tokens(NamedTuple):
    """Some texts' tokens, end to end, with no padding."""

    # A row for each field that is asked for.
    fields: torch.Tensor
    lengths: IndexArray


def encoded(
    backend: Any, inputs: list[Any], fields: list[str], *, adds_special_tokens: bool
) -> Tokens:
    """Encodes a batch with the backend's truncation, and without its padding."""
    with settings_kept(backend):
        backend.no_padding()
        encodings = backend.encode_batch_fast(inputs, add_special_tokens=adds_special_tokens)
    rows = [each for name in fields for each in map(attrgetter(ATTRIBUTES[name]), encodings)]
    lengths = _core.lengths_of(rows[: len(inputs)])
    out = on_heap((len(fields), int(np.sum(lengths))), torch.int64)
    _core.join_numbers(out, rows, int, False)
    return Tokens(out, lengths)
