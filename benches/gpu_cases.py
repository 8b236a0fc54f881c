"""Host tensors to batches on a CUDA device. Without one there are no cases."""

import croupier
import torch
import torch.utils.data as torch_data
from harness import Peer, compare, exhaust
from loader_cases import table_columns
from loaders import BATCH
from results import Result


def _ours(dataset: torch_data.TensorDataset) -> None:
    exhaust(croupier.DataLoader(dataset, BATCH, shuffle=True, device="cuda"))
    torch.cuda.synchronize()


def gpu_table() -> list[Result]:
    dataset = torch_data.TensorDataset(*table_columns())

    def theirs() -> None:
        for batch in torch_data.DataLoader(dataset, BATCH, shuffle=True, pin_memory=True):
            exhaust(tensor.to("cuda", non_blocking=True) for tensor in batch)
        torch.cuda.synchronize()

    work = f"The table, to {torch.cuda.get_device_name()}"
    return compare(
        work, len(dataset), lambda: _ours(dataset), Peer("torch, pinned", theirs), in_wall_time=True
    )


def gpu_large_rows() -> list[Result]:
    pixels = torch.randint(256, (40 * BATCH, 3, 224, 224), dtype=torch.uint8)
    pinned = pixels.pin_memory()

    def plain_copy() -> None:
        exhaust(batch.to("cuda", non_blocking=True) for batch in pinned.split(BATCH))
        torch.cuda.synchronize()

    work = f"uint8[3, 224, 224] rows, to {torch.cuda.get_device_name()}"
    dataset, peer = torch_data.TensorDataset(pixels), Peer("a plain pinned copy", plain_copy)
    return compare(work, len(pixels), lambda: _ours(dataset), peer, in_wall_time=True)


CASES = [gpu_table, gpu_large_rows] if torch.cuda.is_available() else []
