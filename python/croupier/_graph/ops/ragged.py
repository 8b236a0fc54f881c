"""Arrays whose first axis may differ between samples."""

import numpy as np
import torch

from croupier._graph.examples import shape_of
from croupier._graph.nodes import GuardFailedError, Register
from croupier._graph.symbols import Array, Positions, UnprovenError
from croupier._graph.trace import Trace


def fixed(trace: Trace, array: Array) -> Array:
    """The array, for batches in which every sample has the example's length."""
    if array.lengths is None:
        return array
    if array.varies:
        raise UnprovenError("the rows have unequal lengths")
    length = shape_of(array.example)[0]
    register = trace.step(stacked, array.register, array.lengths, length, is_view=True)
    return Array.of(array.example, register, memory=array.memory)


def stacked(rows: torch.Tensor, lengths: Positions, length: int | None) -> torch.Tensor:
    """One row for each sample. Without `length`, any that they all share will do."""
    length = int(lengths[0]) if length is None else length
    if lengths.tobytes() != np.int64(length).tobytes() * len(lengths):
        raise GuardFailedError
    return rows.view(len(lengths), length, *rows.shape[1:])


def length_of(trace: Trace, lengths: Register) -> Array:
    return Array.of(1, trace.step(torch.from_numpy, trace.step(np.copy, lengths)))


def sliced(trace: Trace, array: Array, bounds: slice) -> Array:
    """`array[bounds]`, for constant bounds."""
    if bounds == slice(None):
        return array
    if bounds.step not in (None, 1):
        raise UnprovenError("it slices ragged rows with a step")
    example = array.example[bounds]
    both = trace.step(_slice_each, array.register, array.lengths, bounds.start, bounds.stop)
    rows, lengths = (trace.step(tuple.__getitem__, both, part) for part in range(2))
    return Array.of(example, rows, memory=array.memory, lengths=lengths, varies=array.varies)


def _slice_each(
    rows: torch.Tensor, lengths: Positions, start: int | None, stop: int | None
) -> tuple[torch.Tensor, Positions]:
    def place(bound: int) -> Positions:
        return np.maximum(lengths + bound, 0) if bound < 0 else np.minimum(lengths, bound)

    first = place(int(start or 0))
    kept = np.maximum((lengths if stop is None else place(int(stop))) - first, 0)
    if not kept.all():
        raise GuardFailedError  # An empty list has no dtype of its own.
    shifts = (lengths.cumsum() - lengths + first) - (kept.cumsum() - kept)
    return rows[torch.from_numpy(shifts.repeat(kept) + np.arange(kept.sum()))], kept
