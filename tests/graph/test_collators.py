"""The collators of transformers, which get whole fields."""

import random
from unittest import mock

import croupier
import datasets
import numpy as np
import pytest
import torch
import transformers
from croupier._graph.front import collators
from croupier._graph.ops import token_batches
from handwritten import assert_path, batches_of, dataset_with
from oracle import assert_matches_torch
from tokenizing import pretrained
from transformers.trainer_utils import RemoveColumnsCollator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Shifting:
    def prepare_decoder_input_ids_from_labels(self, labels):
        return labels.roll(1, 1)


def rows_with(labels, *, is_ragged=True, extra=()):
    draw, rows = random.Random(0), []
    for at in range(14):
        ids = [101, *draw.sample(range(999, 2000), draw.randint(1, 30) if is_ragged else 30), 102]
        fields = {
            "input_ids": ids,
            "attention_mask": [1] * len(ids),
            "token_type_ids": [0] * (len(ids) - 1) + [1],
            "special_tokens_mask": [1] + [0] * (len(ids) - 2) + [1],
            "text": "a",
            "class": at % 3,
            "score": at / 7,
            "tags": [each % 5 for each in ids],
            "target": ids[: 1 + at % 4],
        }
        name = "label" if labels in ("class", "score") else "labels"
        row = {key: fields[key] for key in ("input_ids", *extra)}
        rows.append(row | ({name: fields[labels]} if labels else {}))
    return rows


MASKS = ("attention_mask", "token_type_ids")
PADDING, MASKING = (
    transformers.DataCollatorWithPadding,
    transformers.DataCollatorForLanguageModeling,
)
SEQ2SEQ, TAGGING = (
    transformers.DataCollatorForSeq2Seq,
    transformers.DataCollatorForTokenClassification,
)
# For each: its collator, given a tokenizer, and its rows.
CASES = {
    "default": (
        lambda _: transformers.default_data_collator,
        rows_with("tags", is_ragged=False, extra=("text",)),
    ),
    "default scores": (
        lambda _: transformers.DefaultDataCollator(),
        rows_with("score", is_ragged=False),
    ),
    "padding": (PADDING, rows_with("class", extra=MASKS)),
    "padding to a multiple": (lambda it: PADDING(it, pad_to_multiple_of=8), rows_with("score")),
    "padding to a length": (lambda it: PADDING(it, "max_length", 40), rows_with(None)),
    "causal": (lambda it: MASKING(it, mlm=False), rows_with(None, extra=MASKS)),
    "masked": (MASKING, rows_with(None, extra=("special_tokens_mask",))),
    "masked with a seed": (lambda it: MASKING(it, seed=3), rows_with(None)),
    "only masked": (
        lambda it: MASKING(it, mask_replace_prob=1.0, random_replace_prob=0.0),
        rows_with(None, is_ragged=False),
    ),
    "seq2seq": (lambda it: SEQ2SEQ(it, Shifting(), pad_to_multiple_of=4), rows_with("target")),
    "tags": (lambda it: TAGGING(it, label_pad_token_id=-1), rows_with("tags", extra=MASKS)),
    "flattening": (lambda _: transformers.DataCollatorWithFlattening(), rows_with(None)),
    "flattening with lengths": (
        lambda _: transformers.DataCollatorWithFlattening(
            return_flash_attn_kwargs=True, return_seq_idx=True
        ),
        rows_with("tags"),
    ),
    "in the Trainer": (
        lambda it: RemoveColumnsCollator(PADDING(it), ["input_ids", "label"]),
        rows_with("class", extra=("text",)),
    ),
}


@pytest.fixture(autouse=True)
def verdicts(monkeypatch):
    monkeypatch.setattr(collators, "_VERDICTS", verdicts := {})
    return verdicts


def assert_as_in_the_library(dataset, make, **options):
    def program(data):
        return [batches_of(data, dataset, collate_fn=make(), **options) for _ in range(2)]

    return assert_matches_torch(program)[1]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", CASES)
def test_rows_of_arrow_never_become_samples(name, side, verdicts):
    (make, rows), tokenizer = CASES[name], pretrained("bert", padding_side=side)
    dataset = datasets.Dataset.from_list(rows)
    batches = assert_as_in_the_library(dataset, lambda: make(tokenizer))
    assert not any(isinstance(each, type) for each in batches)
    assert verdicts
    assert all(verdicts.values())
    loader = croupier.DataLoader(dataset, 3, collate_fn=make(tokenizer))
    list(loader)
    with mock.patch.object(collators.Records, "__iter__", side_effect=AssertionError):
        assert len(list(loader)) == loader.stats().whole_batches


@pytest.mark.parametrize("holder", ["torch", "numpy", "list", "unknown code"])
@pytest.mark.parametrize("name", CASES)
def test_samples_in_other_forms(name, holder):
    (make, rows), tokenizer = CASES[name], pretrained("bert")
    if holder == "unknown code":
        dataset = dataset_with("self.reads = i\nreturn dict(self.rows[i])", rows=rows)
    else:
        dataset = rows if holder == "list" else datasets.Dataset.from_list(rows).with_format(holder)
    assert_as_in_the_library(dataset, lambda: make(tokenizer))


@pytest.mark.parametrize("name", ["padding", "masked", "masked with a seed"])
def test_in_workers(name):
    (make, rows), tokenizer = CASES[name], pretrained("bert")
    assert_as_in_the_library(
        datasets.Dataset.from_list(rows), lambda: make(tokenizer), num_workers=2
    )


class Doubling(PADDING):
    def __call__(self, features):
        return super().__call__(features + features)


def with_attribute(collator):
    collator.newer_setting = True
    return collator


@pytest.mark.parametrize(
    "make",
    [
        Doubling,
        lambda it: with_attribute(PADDING(it)),
        lambda it: PADDING(it, return_tensors="np"),
        lambda it: PADDING(it, padding=False),
        lambda it: PADDING(it, "max_length", 5),
        lambda _: PADDING(pretrained("gpt2")),
    ],
)
def test_what_is_not_known_gets_the_librarys_code(make, verdicts):
    dataset, tokenizer = datasets.Dataset.from_list(rows_with("class")), pretrained("bert")
    assert_as_in_the_library(dataset, lambda: make(tokenizer))
    assert not verdicts


@pytest.mark.parametrize(
    ("name", "function"), [("padding", "_padded_tokens"), ("masked", "masked")]
)
def test_a_stand_in_that_differs_stands_down(name, function, verdicts, monkeypatch):
    ours, (make, rows) = getattr(token_batches, function), CASES[name]

    def wrong(*arguments):
        result = ours(*arguments)
        result[0].add_(1)
        return result

    monkeypatch.setattr(token_batches, function, wrong)
    assert_as_in_the_library(datasets.Dataset.from_list(rows), lambda: make(pretrained("bert")))
    assert False in verdicts.values()


def test_a_collator_or_a_tokenizer_that_is_edited_in_mid_pass():
    def program(data):
        collator = PADDING(pretrained("bert"))
        batches = iter(
            data.DataLoader(datasets.Dataset.from_list(rows_with("class")), 2, collate_fn=collator)
        )
        early = [next(batches), next(batches)]
        collator.tokenizer.padding_side, collator.pad_to_multiple_of = "left", 16
        collator.tokenizer.pad_token = "[MASK]"
        return early, list(batches)

    assert_matches_torch(program)


def test_packed_batches_without_padding():
    dataset = datasets.Dataset.from_list(rows := rows_with(None))
    sampler = croupier.TokenBudgetBatchSampler(
        [len(each["input_ids"]) for each in rows], 64, pack=True
    )
    collator = transformers.DataCollatorWithFlattening()
    loader = croupier.DataLoader(dataset, batch_sampler=sampler, collate_fn=collator)
    widths = [batch["input_ids"].shape[1] for batch in loader]
    assert max(widths) <= 64
    assert sum(widths) == np.sum(sampler.lengths)


def test_a_class_that_clones_its_encodings():
    encoded = {"input_ids": torch.randint(999, 2000, (7, 12))}
    body = "return {key: rows[i].clone() for key, rows in self.encoded.items()}"
    assert_path(dataset_with(body, encoded=encoded), True, collate_fn=MASKING(pretrained("bert")))


@pytest.mark.parametrize("name", ["masked", "default scores"])
def test_another_default_dtype(name):
    make, rows = CASES[name]
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert_as_in_the_library(datasets.Dataset.from_list(rows), lambda: make(pretrained("bert")))
    finally:
        torch.set_default_dtype(torch.float32)
