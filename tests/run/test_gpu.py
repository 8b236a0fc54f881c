"""Real pinned memory and real CUDA streams. `make gpu` runs these against an installed wheel."""

import croupier
import numpy as np
import pytest
import torch
import torch.utils.data as theirs
from croupier._run.device.cuda import copy_stream
from oracle import assert_matches_torch, is_whole_batch, run_python
from torch.nn.utils.rnn import pack_sequence

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
]

ROWS, WIDTH, BATCH = 512, 2**15, 8


def numbered(kind):
    """Row i is full of i, and a batch is large enough for its copy to take a while."""
    x, y = torch.arange(ROWS).float()[:, None].repeat(1, WIDTH), np.arange(ROWS)
    return theirs.StackDataset(x, y) if kind == "arrays" else list(zip(x, y, strict=True))


def on_host(batches):
    return torch.cat([batch.cpu() for batch in batches])


def assert_numbered(batches):
    assert torch.equal(on_host(batches), numbered("arrays").datasets[0])


def keep_the_gpu_busy():
    torch.cuda._sleep(5_000_000)


each_path = pytest.mark.parametrize(
    ("kind", "workers"), [("arrays", 0), ("arrays", 2), ("list", 0), ("list", 2)]
)


@each_path
def test_pinned_batches_are_torchs(kind, workers):
    dataset = numbered(kind)
    batches = assert_matches_torch(
        lambda data: list(
            data.DataLoader(dataset, BATCH, True, num_workers=workers, pin_memory=True)
        )
    )
    assert all(tensor.is_pinned() for batch in batches for tensor in batch)


@each_path
def test_a_slow_consumer_that_keeps_every_batch(kind, workers):
    kept = []
    for batch in croupier.DataLoader(
        numbered(kind), BATCH, True, num_workers=workers, device="cuda"
    ):
        keep_the_gpu_busy()
        kept.append(batch)
    assert all(tensor.is_cuda for batch in kept for tensor in batch)
    x, y = map(on_host, zip(*kept, strict=True))
    assert sorted(y.tolist()) == list(range(ROWS))
    assert bool((x == y[:, None]).all())


@each_path
@pytest.mark.parametrize("is_slow", [False, True])
@pytest.mark.parametrize("has_own_stream", [False, True])
def test_a_consumer_that_drops_each_batch_before_its_kernels_run(
    kind, workers, is_slow, has_own_stream
):
    copies = []
    with torch.cuda.stream(torch.cuda.Stream() if has_own_stream else None):
        for x, _ in croupier.DataLoader(numbered(kind), BATCH, num_workers=workers, device="cuda"):
            if is_slow:
                keep_the_gpu_busy()
            copies.append(x.clone())
        assert_numbered(copies)


def test_the_consumer_waits_for_a_slow_copy():
    batches = iter(croupier.DataLoader(numbered("arrays"), BATCH, device="cuda"))
    copies = []
    for _ in range(ROWS // BATCH):
        with torch.cuda.stream(copy_stream(torch.device("cuda", torch.cuda.current_device()))):
            keep_the_gpu_busy()
        copies.append(next(batches)[0].clone())
    assert_numbered(copies)


def test_the_users_own_non_blocking_copies_are_safe():
    copies = []
    for x, _ in croupier.DataLoader(numbered("arrays"), BATCH, pin_memory=True):
        keep_the_gpu_busy()
        copies.append(x.to("cuda", non_blocking=True))
    assert_numbered(copies)


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.bool, torch.uint8, torch.complex64]
)
@pytest.mark.parametrize("parts", [1, 3])
def test_tensors_on_the_gpu_are_gathered_there(dtype, parts):
    x = torch.randint(3, (5, 30), device="cuda").to(dtype).T
    dataset = theirs.StackDataset(theirs.ConcatDataset(x.chunk(parts)), torch.arange(30))
    assert is_whole_batch(croupier.DataLoader(dataset))
    assert_matches_torch(lambda data: list(data.DataLoader(dataset, 8, shuffle=True)))
    assert torch.equal(next(iter(croupier.DataLoader(dataset, 30, device="cuda")))[0], x)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("workers", [0, 1])
def test_odd_contents_reach_the_gpu(workers):
    def collate(samples):
        x = torch.stack(samples)
        return (
            x[:1].expand(4, 2),
            x.to_sparse(),
            pack_sequence(samples),
            x if workers else x.cuda(),
            x[:0],
        )

    (batch,) = croupier.DataLoader(
        torch.ones(3, 2),
        3,
        num_workers=workers,
        collate_fn=collate,
        device="cuda",
        multiprocessing_context="fork" if workers else None,
    )
    assert all(part.is_cuda for part in batch)
    assert [float(part.data.cpu().sum()) for part in batch] == [8, 6, 6, 6, 0]


def test_a_default_device_of_cuda():
    def program(data):
        with torch.device("cuda"):
            generator = torch.Generator("cuda").manual_seed(1)
            return list(data.DataLoader(np.arange(9), 4, shuffle=True, generator=generator))

    assert_matches_torch(program)


def test_weights_on_the_gpu():
    def draws(device):
        torch.manual_seed(0)
        return list(
            croupier.WeightedRandomSampler(torch.tensor([3.0, 0, 1], device=device).double(), 40)
        )

    assert draws("cuda") == draws("cpu")


def test_small_batches_arrive_whole_without_a_second_stream():
    x, kept = torch.arange(4096.0).view(-1, 4), []
    for batch in croupier.DataLoader(x, BATCH, device="cuda"):
        keep_the_gpu_busy()
        kept.append(batch)
    assert torch.equal(on_host(kept), x)


def test_a_host_that_runs_ahead_reserves_only_a_few_batches():
    torch.cuda.synchronize(), torch.cuda.empty_cache()
    before, rows = torch.cuda.memory_reserved(), torch.ones(1, 2**21).expand(100, -1)
    for _ in croupier.DataLoader(rows, device="cuda"):
        keep_the_gpu_busy()
    assert torch.cuda.memory_reserved() - before <= 10 * rows[0].nbytes


def test_cuda_is_untouched_until_the_first_pass():
    script = """
        import os, torch, croupier
        loader = croupier.DataLoader(torch.ones(4), device="cuda")
        loader.explain(), len(loader)
        if os.fork() == 0:
            print(next(iter(loader)).device, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(script) == "cuda:0\n"


class Boxed:
    def __init__(self, tensor, was_pinned=False, was_async=False):
        self.tensor, self.was_pinned, self.was_async = tensor, was_pinned, was_async

    def pin_memory(self):
        return Boxed(self.tensor.pin_memory())

    def to(self, device, non_blocking=False):
        moved = self.tensor.to(device, non_blocking=non_blocking)
        return Boxed(moved, self.tensor.is_pinned(), non_blocking)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_object_that_pins_and_moves_itself_is_copied_without_waiting(workers):
    (batch,) = croupier.DataLoader(
        [1], collate_fn=lambda _: Boxed(torch.ones(3)), num_workers=workers, device="cuda"
    )
    assert (batch.was_pinned, batch.was_async, batch.tensor.cpu().tolist()) == (True, True, [1] * 3)
