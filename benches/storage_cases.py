"""Data that is streamed, or that has to be waited for."""

import multiprocessing
import os
import re
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import croupier
import torch
from harness import CAN_MEASURE_MEMORY, Peer, compare, exhaust, is_installed
from results import Against, Result

SAMPLES, WORKERS = 4096, 32


class _Remote(croupier.Dataset):
    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        time.sleep(0.005)
        return torch.full((32,), float(index)), index


def _loader(is_ours: bool) -> Any:
    if is_ours:
        return croupier.DataLoader(_Remote(), 8, num_workers=WORKERS, worker_method="thread")
    return torch.utils.data.DataLoader(_Remote(), 8, num_workers=WORKERS)


def _family_bytes() -> int:
    """The proportional set size of this process and its children, which counts each page once."""
    pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return 1024 * sum(int(re.findall(r"Pss:\s*(\d+)", text)[0]) for text in texts)


def _report_added_bytes(is_ours: bool, answers: Any) -> None:
    warnings.simplefilter("ignore")
    multiprocessing.set_start_method("fork", force=True)
    before, batches = _family_bytes(), iter(loader := _loader(is_ours))
    for _ in range(len(loader) // 2):
        next(batches)
    answers.put(_family_bytes() - before)


def _added_bytes(is_ours: bool) -> int:
    context = multiprocessing.get_context("spawn")
    process = context.Process(
        target=_report_added_bytes, args=(is_ours, answers := context.Queue())
    )
    process.start()
    process.join()
    return answers.get(timeout=1)


def slow_storage() -> Iterator[Result]:
    work, peer = "Samples that wait 5 ms, 32 threads", "torch with 32 processes"
    with warnings.catch_warnings(action="ignore"):  # Of more processes than cores.
        ours, theirs = (partial(exhaust, _loader(is_ours)) for is_ours in (True, False))
        results = compare(work, SAMPLES, ours, Peer(peer, theirs), in_wall_time=True)
    yield from results
    if CAN_MEASURE_MEMORY:
        against = Against(peer, _added_bytes(False) / WORKERS)
        yield Result(
            "The memory that each of those adds", "B", _added_bytes(True) / WORKERS, [against]
        )


class _Rows(croupier.IterableDataset):
    rows, position = torch.rand(20_000, 32), 0

    def __iter__(self) -> Iterator[tuple[torch.Tensor, int]]:
        info = torch.utils.data.get_worker_info()
        for index in range(info.id, len(self.rows), info.num_workers)[self.position :]:
            self.position += 1
            yield self.rows[index], index

    def state_dict(self) -> dict[str, int]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.position = state["position"]


def _with_states(cls: type) -> None:
    loader = cls(_Rows(), 32, num_workers=2)
    exhaust(loader.state_dict() for _ in loader)


def stream() -> list[Result]:
    if not is_installed("torchdata"):
        return []
    from torchdata.stateful_dataloader import StatefulDataLoader

    peer = Peer("`StatefulDataLoader`", partial(_with_states, StatefulDataLoader))
    work = "A stream, saved at each step, 2 workers"
    return compare(
        work,
        len(_Rows.rows),
        partial(_with_states, croupier.ResumableDataLoader),
        peer,
        in_wall_time=True,
    )


CASES = [slow_storage, stream]
