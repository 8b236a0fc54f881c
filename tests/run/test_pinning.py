"""Pinning through torch's real thread. Only the accelerator and its memory are stood in for."""

import threading
from collections import namedtuple

import croupier
import pytest
import torch
import torch.utils.data as theirs
from oracle import assert_matches_torch

pytestmark = pytest.mark.skipif(
    torch.accelerator.is_available(), reason="test_gpu.py pins for real"
)

Pair = namedtuple("Pair", "left right")
SAMPLES = [{"x": Pair(torch.full((2,), n), n), "name": str(n)} for n in range(6)]


@pytest.fixture
def pinned(monkeypatch):
    """For each tensor that was pinned, by its address: the thread that did it, and the tensor."""
    made = {}

    def pin_memory(tensor, *_):
        if tensor.tolist() == [-1]:
            raise MemoryError("no pinned memory")
        twin = tensor.clone()
        made[twin.data_ptr()] = threading.current_thread(), twin
        return twin

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda *_, **__: None)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    return made


class Stream(theirs.IterableDataset):
    def __iter__(self):
        return iter(SAMPLES)


@pytest.mark.parametrize("dataset", [SAMPLES, Stream()], ids=["map-style", "stream"])
@pytest.mark.parametrize("persistent", [False, True])
def test_batches_from_workers_are_pinned_on_torchs_thread(dataset, persistent, pinned):
    def program(data):
        options = {"num_workers": 1, "pin_memory": True, "persistent_workers": persistent}
        loader = data.DataLoader(dataset, 4, **options)
        return [*loader, *loader]

    batches = assert_matches_torch(program)
    threads = [pinned[tensor.data_ptr()][0] for batch in batches for tensor in batch["x"]]
    assert len(threads) == 8
    assert threading.main_thread() not in threads


def test_an_error_in_pinning_keeps_its_place(pinned):
    loader = croupier.ResumableDataLoader([0, -1, 2], num_workers=1, pin_memory=True)
    batches = iter(loader)
    assert next(batches).data_ptr() in pinned
    with pytest.raises(MemoryError, match="no pinned memory"):
        next(batches)
    assert [batch.item() for batch in batches] == [2]


def test_a_samplers_error_passes_the_thread(pinned):
    batches = iter(
        croupier.DataLoader(SAMPLES, sampler=map(int, "0x"), num_workers=1, pin_memory=True)
    )
    assert next(batches)["name"] == ["0"]
    with pytest.raises(ValueError, match="'x'"):
        next(batches)
