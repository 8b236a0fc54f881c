"""What the collators of transformers make of a batch that is held field by field.

Each function returns None where it cannot be sure, and the library's own code then runs.
"""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from croupier import _core
from croupier._inspect.arrays import TORCH_DTYPES, is_raw_cpu_tensor
from croupier._torch.memory import on_heap
from croupier.collate._columnar import Form, Packed
from croupier.collate._default import NUMBER_DTYPES, stack_small_tensors

Columns = dict[str, Any]
Batch = Mapping[str, Any] | None

_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)


def as_packed(column: Any) -> Any:
    """Packs samples that are numbers of one type, or flat runs of them. Others stay as they are."""
    if type(column) is Packed:
        return column
    first, cls = column[0], type(column[0])
    if cls in NUMBER_DTYPES:
        out = on_heap((len(column),), NUMBER_DTYPES[cls])
        is_joined = _core.join_numbers(out, [column], cls, False)
        return Packed(out, None, Form.PYTHON) if is_joined else column
    if cls not in (list, torch.Tensor, np.ndarray) or not _core.has_only_type(column, cls):
        return column
    if getattr(first, "ndim", 1) == 0 and is_raw_cpu_tensor(first):
        out = on_heap((len(column),), first.dtype)
        return Packed(out, None, Form.TENSOR) if stack_small_tensors(out, column, False) else column
    if getattr(first, "ndim", 1) != 1 or not (lengths := _core.lengths_of(column)).all():
        return column
    given: Any = type(first[0]) if cls is list else first.dtype
    dtype = NUMBER_DTYPES.get(given) if cls is list else TORCH_DTYPES.get(given, given)
    if not isinstance(dtype, torch.dtype) or (cls is torch.Tensor and not is_raw_cpu_tensor(first)):
        return column
    out = on_heap((int(lengths.sum()),), dtype)
    if cls is list:
        form, is_joined = Form.PYTHON, _core.join_numbers(out, column, given, False)
    elif cls is np.ndarray:
        form, is_joined = Form.NUMPY, _core.stack_arrays(out, column, True)
    else:
        form, is_joined = Form.TENSOR, stack_small_tensors(out, column, True)
    return Packed(out, lengths, form) if is_joined else column


def spread(
    rows: torch.Tensor, lengths: list[int], width: int, value: int, is_left: bool
) -> torch.Tensor:
    """Pads runs that lie end to end, so that each has a row of `width`."""
    out = on_heap((len(lengths), width), rows.dtype).fill_(value)
    _core.spread_rows(out, rows.contiguous(), lengths, width, is_left)
    return out


def _are_tokens(column: Any) -> bool:
    """Whether each sample has a flat run of integers, of at least one."""
    if type(column) is not Packed or column.sample_axes != 1 or not column.values.is_cpu:
        return False
    return column.values.dtype in _INTEGERS and all(column.lengths)


def _as_from_lists(column: Any) -> torch.Tensor | None:
    """`torch.tensor` of the samples as Python's numbers."""
    if type(column) is not Packed or not column.values.is_cpu or not column.values.numel():
        return None
    if (values := column.rectangle()) is None or values.dtype in (torch.bool, torch.int64):
        return values
    if values.is_floating_point():
        return values.float()
    return values.long() if values.dtype in _INTEGERS else None


def padded(
    columns: Columns,
    tokenizer: Any,
    padding: Any = True,
    max_length: Any = None,
    pad_to_multiple_of: Any = None,
) -> Batch:
    """`tokenizer.pad`."""
    name, pad_id = tokenizer.model_input_names[0], tokenizer.pad_token_id
    if not _are_tokens(columns.get(name)) or pad_id is None or pad_id < 0:
        return None
    lengths, is_listed = columns[name].lengths, columns[name].form is Form.PYTHON
    if (width := _width(max(lengths), padding, max_length, pad_to_multiple_of)) is None:
        return None
    fills = {"token_type_ids": tokenizer.pad_token_type_id, "special_tokens_mask": 1, name: pad_id}
    if "attention_mask" in tokenizer.model_input_names:
        fills["attention_mask"] = 0
        if "attention_mask" not in columns:
            ones = torch.ones(sum(lengths), dtype=torch.int64, device="cpu")
            columns = {**columns, "attention_mask": Packed(ones, np.array(lengths), Form.PYTHON)}
    batch: dict[str, Any] = {}
    for key, column in columns.items():
        if key not in fills:
            # Beside lists, NumPy's numbers would keep their dtype.
            is_kept = is_listed and getattr(column, "form", None) is not Form.PYTHON
            batch[key] = None if is_kept else _as_from_lists(column)
        elif _are_tokens(column) and column.lengths == lengths:
            batch[key] = _padded_tokens(column, width, fills[key], tokenizer)
        if batch.get(key) is None:
            return None
    return sys.modules["transformers.tokenization_utils_base"].BatchEncoding(batch)  # type: ignore[no-any-return]


def _width(longest: int, padding: Any, max_length: Any, multiple: Any) -> int | None:
    strategy = "longest" if padding is True else getattr(padding, "value", padding)
    if (strategy, max_length is None) not in (("longest", True), ("max_length", False)):
        return None
    width = max_length or longest
    width += -width % (1 if multiple is None else multiple)
    return width if width >= longest else None


def _padded_tokens(column: Packed, width: int, value: int, tokenizer: Any) -> torch.Tensor:
    is_left = {"left": True, "right": False}[tokenizer.padding_side]
    if column.lengths.count(width) == len(column):
        return column.taken(column.values.reshape(-1, width)).long()
    return spread(column.rows.long(), column.lengths, width, value, is_left)


def masked(
    ids: torch.Tensor, is_special: torch.Tensor, collator: Any, generator: torch.Generator
) -> tuple[torch.Tensor, torch.Tensor]:
    """The inputs and the labels of a masked language model."""
    tokenizer, tokens = collator.tokenizer, ids.numpy()
    odds = [collator.mlm_probability, collator.mask_replace_prob]
    if odds[1] != 1 and collator.random_replace_prob != 0:
        odds.append(collator.random_replace_prob / (1 - odds[1]))
    # `bernoulli` compares the same numbers, but takes them several times more slowly.
    drawn = torch.rand(len(odds), *ids.shape, generator=generator).numpy()
    is_chosen, is_hidden, *is_swapped = drawn < np.array(odds, drawn.dtype).reshape(-1, 1, 1)
    is_chosen &= is_special.numpy() == 0
    inputs, labels = ids.clone(), torch.full_like(ids, -100)
    np.putmask(labels.numpy(), is_chosen, tokens)
    if is_swapped:
        words = torch.randint(len(tokenizer), ids.shape, generator=generator)
        np.putmask(inputs.numpy(), is_chosen & is_swapped[0], words.numpy())
    inputs.numpy()[is_chosen & is_hidden] = tokenizer.convert_tokens_to_ids(tokenizer.mask_token)
    return inputs, labels


def by_default(columns: Columns) -> Batch:
    """`default_data_collator`."""
    batch: dict[str, Any] = {}
    if "label_ids" in columns:
        return None
    if "label" in columns:
        if (labels := _as_from_lists(column := columns["label"])) is None or column.sample_axes:
            return None
        batch["labels"] = labels.float() if labels.is_floating_point() else labels.long()
    for key, column in columns.items():
        if key == "label" or (type(column) is not Packed and isinstance(column[0], str | None)):
            continue
        is_array = type(column) is Packed and column.form is not Form.PYTHON
        batch[key] = column.rectangle() if is_array else _as_from_lists(column)
        if batch[key] is None:
            return None
    return batch


def _with_labels(columns: Columns, collator: Any) -> tuple[Any, str, Any]:
    """Pads all but the labels. Returns that batch, the labels' name, and their column."""
    name = "label" if "label" in columns else "labels"
    others = {key: column for key, column in columns.items() if key != name}
    if name in columns and not _are_tokens(columns[name]):
        return None, name, None
    settings = collator.padding, collator.max_length, collator.pad_to_multiple_of
    return padded(others, collator.tokenizer, *settings), name, columns.get(name)


def for_token_classification(columns: Columns, collator: Any) -> Batch:
    batch, name, labels = _with_labels(columns, collator)
    if batch is not None and labels is not None:
        if max(labels.lengths) > (width := batch["input_ids"].shape[1]):
            return None
        batch[name] = _padded_tokens(labels, width, collator.label_pad_token_id, collator.tokenizer)
    return batch  # type: ignore[no-any-return]


def for_seq2seq(columns: Columns, collator: Any) -> Batch:
    """`DataCollatorForSeq2Seq`, without what the model adds."""
    batch, _, labels = _with_labels(columns, collator)
    if batch is None or labels is None:
        return None
    settings = collator.padding, collator.max_length, collator.pad_to_multiple_of
    if (width := _width(max(labels.lengths), *settings)) is None:
        return None
    batch["labels"] = _padded_tokens(labels, width, collator.label_pad_token_id, collator.tokenizer)
    return batch  # type: ignore[no-any-return]


def flattened(columns: Columns, collator: Any) -> Batch:
    """`DataCollatorWithFlattening`."""
    ids: Any = columns.get("input_ids")
    if not (_are_tokens(ids) and _are_tokens(labels := columns.get("labels", ids))):
        return None
    lengths, label_lengths = np.array(ids.lengths), np.array(labels.lengths)
    ends, labels = lengths.cumsum(), labels.rows.numpy().astype(np.int64)
    labels[label_lengths.cumsum() - label_lengths] = collator.separator_id
    arrays = {"input_ids": ids.rows.numpy().astype(np.int64), "labels": labels}
    if collator.return_position_ids:
        first = getattr(collator, "position_ids_start", 0)
        starts = (ends - lengths).repeat(lengths)
        arrays["position_ids"] = np.arange(first, first + ends[-1]) - starts
    if collator.return_seq_idx:
        arrays["seq_idx"] = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
    batch: Columns = {key: torch.from_numpy(each.reshape(1, -1)) for key, each in arrays.items()}
    if collator.return_flash_attn_kwargs:
        for side in "qk":
            batch[f"cu_seq_lens_{side}"] = torch.tensor([0, *ends.tolist()], dtype=torch.int32)
        batch["max_length_q"] = batch["max_length_k"] = int(lengths.max())
    return batch
