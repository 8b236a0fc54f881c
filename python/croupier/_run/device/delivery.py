"""Delivering batches on a device."""

from collections.abc import Iterator
from functools import partial
from operator import call, methodcaller
from typing import Any

import torch

from croupier._run.device.cuda import CudaCopier
from croupier._run.device.look_ahead import LookAhead
from croupier._run.device.moving import move
from croupier._run.result import timed_stage
from croupier._run.timing import Timing
from croupier._torch.cuda import gpus_without_initialising


def checked_device(device: Any) -> torch.device:
    """`device`, if it is available. CUDA stays untouched, so that the process can still fork."""
    try:
        checked = torch.device(device)
        if checked.type != "cuda":
            torch.empty(0, device=checked)
        elif (gpus := gpus_without_initialising()) is not None and (checked.index or 0) >= gpus:
            raise RuntimeError(f"torch finds {gpus} CUDA GPUs")
    except Exception as error:  # Each backend has its own type of error.
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise RuntimeError(f"device={device!r} is not available: {reason}") from error
    return checked


def ready_device(device: torch.device) -> torch.device:
    """`device` with its index and a context, without which pinning would make one on GPU 0."""
    return torch.empty(1, device=device).device if device.type == "cuda" else device


def deliver_on(
    device: torch.device,
    results: Iterator[Any],
    timing: Timing,
    *,
    is_small: bool,
    looks_ahead: bool,
    are_fresh: bool,
) -> Iterator[Any]:
    stage = partial(timed_stage, timing, "transfer")
    # A small batch is pinned already, and arranging an overlap would take longer than its copy.
    if device.type != "cuda" or is_small:
        options = {"non_blocking": True} if is_small else {}
        return stage(partial(move, transfer=methodcaller("to", device, **options)), results)
    started = stage(CudaCopier(device, timing, are_fresh=are_fresh).start, results)
    return stage(call, LookAhead(started) if looks_ahead else started)
