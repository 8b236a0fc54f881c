"""A small tokenizer from transformers."""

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
