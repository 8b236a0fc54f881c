"""Pinning and `device=`, as far as a machine without a GPU can test them."""

import array
import contextlib
import dataclasses
from collections import UserDict, UserString, namedtuple
from types import SimpleNamespace

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from croupier._run.device import cuda
from croupier._run.device.look_ahead import LookAhead
from croupier._run.timing import Timing
from croupier._torch import memory
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_matches_torch, assert_same, is_whole_batch
from torch.nn.utils.rnn import pack_sequence
from trees import structures, trees

X = torch.arange(12.0).view(6, 2)
Pair = namedtuple("Pair", "left right")

without_gpu = pytest.mark.skipif(torch.accelerator.is_available(), reason="needs no accelerator")


@pytest.fixture
def pinned(monkeypatch):
    """Every tensor that the loader asks to have pinned."""
    made = []
    monkeypatch.setattr(memory, "can_pin", lambda: True)
    monkeypatch.setattr(
        memory, "pinned", lambda *spec: made.append(memory.on_heap(*spec)) or made[-1]
    )
    return made


@without_gpu
@pytest.mark.filterwarnings("ignore:'pin_memory' argument is set")
@pytest.mark.parametrize(
    ("dataset", "collate"),
    [
        (theirs.StackDataset(X, X.numpy(), X.to(torch.float8_e5m2)), None),
        (theirs.TensorDataset(torch.randn(6, 2, 4, 4, 3).permute(0, 1, 4, 2, 3)), None),
        ([(X[0], np.ones(2), np.float32(1), 1, 1.5, True)] * 6, None),
        (
            [([1] * n, torch.ones(n), np.ones(n)) for n in range(1, 7)],
            croupier.SkipNone(croupier.PadCollate()),
        ),
    ],
)
def test_batches_are_written_straight_into_fresh_pinned_tensors(dataset, collate, pinned):
    batches = list(croupier.DataLoader(dataset, 4, collate_fn=collate, pin_memory=True))
    assert [tensor.data_ptr() for batch in batches for tensor in batch] == [
        tensor.data_ptr() for tensor in pinned
    ]
    assert_same(batches, list(theirs.DataLoader(dataset, 4, collate_fn=collate)))


@without_gpu
@pytest.mark.parametrize("workers", [0, 1])
def test_pinning_without_an_accelerator_warns_as_torch_does(workers):
    for dataset in (X, list(X)):
        with pytest.warns(UserWarning, match="no accelerator"):
            batches = list(croupier.DataLoader(dataset, 4, num_workers=workers, pin_memory=True))
        assert_same(batches, list(theirs.DataLoader(dataset, 4)))


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    parts: list
    name: str


class Movable:
    def to(self, device):
        return f"moved to {device}"


def nested(samples):
    x = torch.stack(samples)
    return {
        "plain": (x, [x, "text", None, 3], Pair(x, range(2))),
        "objects": [UserDict(x=x), Frozen([x], "a"), SimpleNamespace(x={"x": x}, n=1)],
        "own": (Movable(), pack_sequence(samples), np.ones(2)),
    }


@pytest.mark.parametrize("workers", [0, 1])
def test_every_container_is_moved(workers):
    (batch,) = croupier.DataLoader(X, 6, collate_fn=nested, device="meta", num_workers=workers)
    x = torch.empty(6, 2, device="meta")
    mapping, frozen, namespace = batch["objects"]
    movable, packed, array = batch["own"]
    assert repr(batch["plain"]) == repr((x, [x, "text", None, 3], Pair(x, range(2))))
    assert (type(mapping), frozen.name, namespace.n) == (UserDict, "a", 1)
    assert all(
        tensor.is_meta for tensor in (mapping["x"], frozen.parts[0], namespace.x["x"], packed.data)
    )
    assert (movable, packed.batch_sizes.tolist(), type(array)) == (
        "moved to meta",
        [6, 6],
        np.ndarray,
    )


def test_attributes_of_any_kind_of_batch_are_moved_but_not_the_objects_it_refers_to():
    class Slotted:
        __slots__ = ("parts", "source", "unset")

    class Tagged(dict):
        pass

    class InPlace:
        def to(self, device):
            self.device = device

    batch = Slotted()
    batch.source, batch.parts = (
        theirs.TensorDataset(X),
        [Frozen([X], "a"), Tagged(x=X), InPlace(), UserString("a")],
    )
    batch.parts[1].mask = X
    (moved,) = croupier.DataLoader([0], collate_fn=lambda _: batch, device="meta")
    frozen, tagged, in_place, text = moved.parts
    assert all(tensor.is_meta for tensor in (frozen.parts[0], tagged["x"], tagged.mask))
    assert (in_place.device.type, text, moved.source) == ("meta", "a", batch.source)
    assert batch.parts[1].mask is X


def test_a_workers_batch_for_cuda_is_pinned_where_it_can_be(monkeypatch):
    monkeypatch.setattr(
        torch, "empty_like", lambda *_, **__: SimpleNamespace(copy_=lambda _: "pinned")
    )
    elsewhere = X.to("meta")
    assert cuda.pin_for_copy({"x": X, "y": elsewhere}) == {
        "x": "pinned",
        "y": elsewhere,
    }


def test_the_cpu_as_a_device_changes_nothing():
    def program(data):
        loader = data.DataLoader(
            X, 4, shuffle=True, **({"device": "cpu"} if data is croupier else {})
        )
        return len(iter(loader)), list(loader)

    assert_matches_torch(program)


@pytest.mark.parametrize("device", ["cuda:99", "xla", "gpu", 3.5])
def test_a_device_that_is_not_there_is_refused_at_once(device):
    with pytest.raises(RuntimeError, match=f"device={device!r} is not available"):
        croupier.DataLoader(X, device=device)


def test_device_is_a_plain_attribute_unless_a_subclass_has_its_own():
    class Mine(croupier.DataLoader):
        def __init__(self, dataset):
            self.device = "meta"
            super().__init__(dataset)

    loader = croupier.DataLoader(X)
    loader.device = "meta"
    assert next(iter(loader)).is_meta
    assert "device: meta" in loader.explain()
    assert (Mine(X).device, next(iter(Mine(X))).is_cpu) == ("meta", True)


@given(st.data(), st.integers(1, 9), st.integers(1, 9))
def test_the_gather_for_tensors_on_a_device_run_on_the_cpu(choose, n, batch_size):
    tree = choose.draw(structures.flatmap(lambda structure: trees(n, structure)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("croupier._graph.lower.columns.is_in_host_memory", lambda tensor: False)
        patch.delattr("croupier._run.fetch.per_sample._read")
        assert_matches_torch(
            lambda data: list(data.DataLoader(tree(data), batch_size, shuffle=True))
        )


@pytest.mark.parametrize("parts", [1, 2])
def test_channels_last_rows_on_a_device(parts, monkeypatch):
    monkeypatch.setattr("croupier._graph.lower.columns.is_in_host_memory", lambda tensor: False)
    videos = theirs.ConcatDataset(torch.randn(6, 2, 4, 5, 3).permute(0, 1, 4, 2, 3).chunk(parts))
    assert_matches_torch(lambda data: list(data.DataLoader(videos, 4, shuffle=True)))


def test_tensors_on_a_device_take_one_index_select_a_column(monkeypatch):
    calls, select = [], torch.Tensor.index_select
    monkeypatch.setattr(
        torch.Tensor, "index_select", lambda *args: calls.append(1) or select(*args)
    )
    loader = croupier.DataLoader(theirs.TensorDataset(X.to("meta"), X, X[:, 0].to("meta")), 6)
    ((first, on_cpu, last),) = loader
    assert (first.shape, last.shape, first.is_meta, len(calls)) == ((6, 2), (6,), True, 2)
    assert is_whole_batch(loader)
    assert torch.equal(on_cpu, X)


def test_the_look_ahead_is_one_batch_and_an_error_waits_for_its_turn():
    log = []

    def start(text):
        if text == "Ctrl-C":
            raise KeyboardInterrupt
        log.append(f"start {int(text)}")
        return int(text)

    batches = LookAhead(map(start, ["0", "1", "x", "3", "Ctrl-C", "5"]))
    assert not log
    log += [next(batches)]
    log += [next(batches)]
    assert "'x'" in str(next(batches).error)
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert list(batches) == [3, 5]
    assert log == ["start 0", "start 1", 0, 1, "start 3", "start 5"]


def test_the_order_of_cuda_calls(monkeypatch):
    """Stand-ins for torch's streams record the protocol. Only a GPU can show that it suffices."""
    log, active = [], ["consumer"]
    done = SimpleNamespace(synchronize=lambda: log.append("host waits"))
    consumer = SimpleNamespace(
        name="consumer",
        wait_event=lambda event: log.append(f"wait for {event}"),
        record_event=lambda: done,
    )
    side = SimpleNamespace(name="side", record_event=lambda: log.append("record") or "event")

    @contextlib.contextmanager
    def use(stream):
        active.append(stream.name)
        yield
        active.pop()

    monkeypatch.setattr(cuda, "copy_stream", lambda device: side)
    monkeypatch.setattr(cuda, "pinned", lambda value: log.append(f"copy on {active[-1]}") or value)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: consumer)
    monkeypatch.setattr(torch.cuda, "stream", use)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda _, stream: log.append(f"keep for {stream.name}")
    )

    copier = cuda.CudaCopier(torch.device("meta"), Timing())
    finish = copier.start([X, Movable()])
    assert log == ["copy on side", "copy on consumer", "record"]
    assert finish()[0].is_meta
    assert log[3:] == ["wait for event", "keep for consumer"]
    copier.start([])()
    assert "host waits" not in log
    copier.start([])
    assert log[-2:] == ["host waits", "record"]


def test_a_mapping_with_its_own_to_is_asked_to_move():
    class Located(dict):
        def to(self, device):
            return f"moved to {device}"

    loader = croupier.DataLoader([0], collate_fn=lambda _: [Located(x=X)], device="meta")
    assert list(loader) == [["moved to meta"]]


def test_columns_on_a_device_share_one_upload_of_their_indices(monkeypatch):
    monkeypatch.setattr("croupier._graph.lower.columns.is_in_host_memory", lambda tensor: False)
    parts = [theirs.TensorDataset(part, -part, part[:, 0]) for part in X.chunk(3)]
    uploads, from_numpy = [], torch.from_numpy
    monkeypatch.setattr(torch, "from_numpy", lambda rows: uploads.append(1) or from_numpy(rows))
    monkeypatch.delattr(torch, "stack")
    ((first, second, _),) = croupier.DataLoader(
        theirs.ConcatDataset(parts), 6, sampler=[5, 0, 2, 4, 1, 3]
    )
    assert (first[:, 0].tolist(), torch.equal(first, -second), uploads) == (
        [10, 0, 4, 8, 2, 6],
        True,
        [1],
    )


def test_a_pinned_buffer_that_collate_fn_reuses_is_copied_before_the_next_batch(monkeypatch):
    def is_copied(loader):
        copier = cuda.CudaCopier(
            None, None, are_fresh=loader._croupier_plan().makes_fresh_batches()
        )
        return copier._pin(X) is not X

    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda _: True)
    monkeypatch.setattr(cuda, "_pinned_copy", torch.clone)
    assert is_copied(croupier.DataLoader(X, 2, collate_fn=lambda _: X))
    assert not is_copied(croupier.DataLoader(X, 2))


@pytest.mark.parametrize("buffer", [memoryview(b"ab"), array.array("i", [1, 2])])
def test_a_buffer_in_a_batch_stays_as_it_is(buffer):
    (batch,) = croupier.DataLoader([0], collate_fn=lambda _: (X, buffer), device="meta")
    assert batch[0].is_meta
    assert batch[1] is buffer
