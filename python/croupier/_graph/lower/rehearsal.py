"""Running part of a graph on the first few samples, to learn the types of what it gives.

Only pure nodes and draws are run, and generators and tokenizers are put back. The types only
choose the next nodes, each of which checks its own inputs.
"""

import timeit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from time import thread_time
from typing import Any

import numpy as np

from croupier._files.readers import opencv_without_threads
from croupier._graph.lower.views import render_views
from croupier._graph.nodes import SOURCES, Mode, Register
from croupier._graph.ops.rows import read_rows, reader_of
from croupier._graph.symbols import Positions, UnprovenError
from croupier._graph.trace import Trace
from croupier._images.drawing import scratch_generator
from croupier._index.seeding import Generators
from croupier._text.tokenizers import is_tokenizer, settings_kept
from croupier._torch.warnings import silenced
from croupier._torch.workers import THREAD_INFO

# A dataset may be short, or its first sample broken.
_INDICES = ([0, 1, 2], [0], [1])


def rehearse(trace: Trace, register: Register) -> Any:
    """What the register holds for a small batch."""
    return _rehearsed(trace, lambda rehearsal: rehearsal.value(register))


def seconds_for_each(trace: Trace, register: Register) -> float:
    """The time that the register's own node takes for one sample, at best."""
    return _rehearsed(trace, lambda rehearsal: rehearsal.seconds(register))  # type: ignore[no-any-return]


def _rehearsed(trace: Trace, run: Callable[["_Rehearsal"], Any]) -> Any:
    cause = "an error"
    held = [trace.answers[each] for each in trace.operands]
    with _left_as_found(held), scratch_generator(), silenced(), opencv_without_threads():
        for indices in _INDICES:
            try:
                return run(_Rehearsal(trace, np.array(indices)))
            except Exception as error:
                cause = type(error).__name__
    raise UnprovenError(f"it raises {cause} for the first samples")


@contextmanager
def _left_as_found(held: list[Any]) -> Iterator[None]:
    with ExitStack() as restored:
        # Worker threads never draw from the global generators, which the loop may be using.
        if THREAD_INFO.get() is None:
            restored.enter_context(Generators(held).restored())
        for each in held:
            if is_tokenizer(each) and each.is_fast:
                restored.enter_context(settings_kept(each.backend_tokenizer))
        yield


class _Rehearsal:
    def __init__(self, trace: Trace, indices: Positions) -> None:
        self._trace, self._indices = trace, indices
        self._nodes = {node.output: node for node in (*trace.setup, *trace.nodes)}
        self._inputs = {register: column for column, register in trace.inputs.items()}
        # They are kept, so that no file is read again for each fragment.
        self._values = trace.rehearsed.setdefault(tuple(indices.tolist()), {})
        self._values |= {register: trace.answers[each] for each, register in trace.operands.items()}
        # So a pick names its list by the number of its answer.
        self._values[SOURCES] = trace.answers

    def value(self, register: Register) -> Any:
        if register not in self._values:
            self._values[register] = self._computed(register)
        return self._values[register]

    def seconds(self, register: Register) -> float:
        runs = timeit.repeat(partial(self._computed, register), timer=thread_time, number=1)
        return min(runs) / len(self._indices)

    def _computed(self, register: Register) -> Any:
        if (node := self._nodes.get(register)) is not None:
            result = node.function(*map(self.value, node.inputs))
            if node.mode is Mode.KERNEL:
                return render_views(result)[0]
            return list(result) if node.mode.draws else result
        if (column := self._inputs.get(register)) is None:
            return self._trace.registers[register]
        source, indices = column.source or 0, self._indices
        if column.layout is None:
            return np.stack([np.full_like(indices, source), indices], axis=1)
        return read_rows(reader_of(self._trace.answers[source], column.layout), indices)
