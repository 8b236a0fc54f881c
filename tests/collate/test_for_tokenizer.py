"""`PadCollate.for_tokenizer`, against transformers' own collator."""

import copy
import pickle

import numpy as np
import pytest
import torch
from croupier import PadCollate
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_same
from tokenizing import tokenizer_with

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")


LABELS = [1, 0.5, True, [0.0, 1.0, 0.5], np.float64(2), np.array([0.5, 0.25]), torch.tensor(3)]


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=4),
    st.sampled_from([list, np.array, lambda row: torch.tensor(row, dtype=torch.int32)]),
    st.sets(st.sampled_from(["attention_mask", "token_type_ids", "special_tokens_mask"])),
    st.sampled_from(["label", "labels", "label_ids", "weight"]),
    st.sampled_from(LABELS),
    st.sampled_from(["left", "right"]),
    st.sampled_from([1, 4]),
    st.booleans(),
)
def test_it_gives_the_batches_of_transformers(
    lengths, form, masks, name, label, side, multiple, has_mask
):
    tokenizer = tokenizer_with(
        ["input_ids", *["attention_mask"] * (has_mask or "attention_mask" in masks)], side
    )
    samples = [
        {key: form([1] * n) for key in ["input_ids", *sorted(masks)]} | {name: label}
        for n in lengths
    ]
    expected = transformers.DataCollatorWithPadding(tokenizer, pad_to_multiple_of=multiple)
    assert_same(
        PadCollate.for_tokenizer(tokenizer, multiple)(samples), expected(copy.deepcopy(samples))
    )


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("lengths", [(1, 3), (2, 2)])
def test_labels_for_each_token_are_padded_as_for_token_classification(lengths, side):
    tokenizer = tokenizer_with(side=side)
    samples = [{"input_ids": [1] * n, "labels": [0] * n} for n in lengths]
    expected = transformers.DataCollatorForTokenClassification(tokenizer, pad_to_multiple_of=4)(
        samples
    )
    batch = pickle.loads(pickle.dumps(PadCollate.for_tokenizer(tokenizer, 4)))(samples)
    torch.testing.assert_close(dict(batch), dict(expected))


def test_a_class_in_a_tensor_of_one_element():
    samples = [{"input_ids": [1] * n, "label": torch.tensor([n])} for n in (2, 3)]
    assert PadCollate.for_tokenizer(tokenizer_with())(samples)["labels"].tolist() == [2, 3]


def test_a_leftover_text_column_passes_through():
    samples = [{"input_ids": [1] * n, "text": "a b", "words": ["a"] * n} for n in (1, 2)]
    batch = PadCollate.for_tokenizer(tokenizer_with())(samples)
    assert (batch["text"], batch["words"]) == (["a b"] * 2, [["a"], ["a", "a"]])


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="tokenizer is of type str"):
        PadCollate.for_tokenizer("gpt2")
    with pytest.raises(ValueError, match="without return_tensors"):
        PadCollate.for_tokenizer(tokenizer_with())([{"input_ids": torch.ones(1, 3)}])
    with pytest.raises(ValueError, match="no pad token"):
        PadCollate.for_tokenizer(tokenizer_with(pad_token=None))([{"input_ids": [1]}])
    with pytest.raises(ValueError, match=r"needs the key 'input_ids', but .* \['text'\]"):
        PadCollate.for_tokenizer(tokenizer_with())([{"text": "a"}])


@pytest.mark.parametrize("lengths", [(3, 2), (3,)])
def test_with_multiple_of_labels_of_another_length_need_fields(lengths):
    samples = [{"input_ids": [1] * n, "labels": [0] * 5} for n in lengths]

    def width(multiple_of, **options):
        return PadCollate.for_tokenizer(tokenizer_with(), multiple_of, **options)(samples)[
            "labels"
        ].shape[1]

    assert (width(1), width(4, fields=[]), width(4, fields=["labels"])) == (5, 5, 8)
    with pytest.raises(ValueError, match=r"fields=\['labels'\]"):
        width(4)
