"""Each shortcut is taken. Results are right without it too, so other tests cannot tell."""

import sys
from unittest import mock

import croupier
import numpy as np
import pytest
import torch
from croupier._graph.ops import stackers
from croupier._run.fetch.whole_batch import WholeBatchFetcher
from oracle import assert_same
from torch.nn.utils.rnn import pad_sequence

describes_tensors = pytest.mark.skipif(
    not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"), reason="needs torch 2.10"
)


def traced(function, *arguments):
    """Its result, and the names of the functions that it has called."""
    names = set()

    def note(frame, event, callee):
        names.add(callee.__name__ if event == "c_call" else frame.f_code.co_name)

    sys.setprofile(note)
    try:
        return function(*arguments), names
    finally:
        sys.setprofile(None)


def test_a_table_is_fetched_with_no_python_in_the_way():
    dataset = croupier.TensorDataset(torch.arange(8), torch.ones(8, 2))
    with mock.patch.object(WholeBatchFetcher, "fetch", side_effect=AssertionError):
        assert len(list(croupier.DataLoader(dataset, 2, shuffle=True))) == 4


@pytest.mark.parametrize(
    "sample",
    [
        pytest.param(torch.ones(3), marks=describes_tensors),
        *(np.ones((2, 3)).T, np.float32(2), 3, 0.5, True),
    ],
)
def test_default_collate_stacks_in_rust(sample):
    batch, names = traced(croupier.default_collate, [sample] * 64)
    assert_same(batch, torch.utils.data.default_collate([sample] * 64))
    assert names.isdisjoint({"stack", "tensor", "as_tensor"})


@pytest.mark.parametrize(
    ("name", "samples"),
    [("dict_columns", [{"a": 1}] * 2), ("sequence_columns", [(1, 2)] * 2)],
)
def test_default_collate_takes_samples_apart_in_rust(name, samples):
    assert name in traced(croupier.default_collate, samples)[1]


@pytest.mark.parametrize(
    ("function", "samples"),
    [
        pytest.param(torch.stack, [torch.ones(2)] * 3, marks=describes_tensors),
        pytest.param(pad_sequence, [torch.ones(2), torch.ones(3)], marks=describes_tensors),
        (torch.tensor, [[1, 2], [3, 4]]),
        (torch.as_tensor, (0.1, 2)),
    ],
)
def test_a_users_collate_joins_small_samples_in_rust(function, samples):
    batch, names = traced(stackers.join, function, samples)
    assert_same(batch, function(samples))
    assert function.__name__ not in names


def test_lists_are_padded_in_rust():
    assert "write_numbers" in traced(croupier.PadCollate(), [[1], [2, 3]])[1]
