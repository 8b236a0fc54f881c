"""Tokenizers from transformers: a small one, and real ones by name."""

import copy
import functools
import warnings

import pytest

tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")


def tokenizer_with(names=("input_ids", "attention_mask"), side="right", pad_token="[PAD]"):
    vocabulary = {"a": 0, "b": 1, "[UNK]": 2, "[PAD]": 3}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]")),
        pad_token=pad_token,
        padding_side=side,
        model_input_names=list(names),
    )


NAMES = {
    "bert": "google-bert/bert-base-uncased",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
    "xlm-r": "FacebookAI/xlm-roberta-base",
}


def pretrained(name, **settings):
    tokenizer = copy.deepcopy(_loaded(name))
    for setting, value in settings.items():
        setattr(tokenizer, setting, value)
    return tokenizer


@functools.cache
def _loaded(name):
    with warnings.catch_warnings(action="ignore"):
        return transformers.AutoTokenizer.from_pretrained(NAMES[name])
