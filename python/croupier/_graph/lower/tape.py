"""Lowering nodes to a tape: the order in which they run, and when each value is let go."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, cycle
from operator import itemgetter
from time import perf_counter
from typing import Any, NamedTuple

import torch

from croupier._graph.lower.views import render_views
from croupier._graph.nodes import SOURCES, Mode, Node, Register, SourceLine

_UNTIMED_BATCHES = 126


class Step(NamedTuple):
    function: Callable[..., Any]
    # Takes the function's arguments from the registers.
    arguments: Callable[[list[Any]], Sequence[Any]]
    output: Register
    # The registers that no later step reads.
    dead: tuple[Register, ...]


def run(steps: Sequence[Step], registers: list[Any]) -> None:
    for function, arguments, output, dead in steps:
        registers[output] = function(*arguments(registers))
        for register in dead:
            registers[register] = None


def lowered(nodes: Sequence[Node], kept: Register | None) -> list[Step]:
    """The value in `kept` outlives the tape. With None, they all do."""
    last_uses = {each: at for at, node in enumerate(nodes) for each in (*node.inputs, node.output)}
    temporaries = {node.output for node in nodes} - {kept} if kept is not None else set()
    steps = []
    for at, (function, inputs, output, *_) in enumerate(nodes):
        dead = tuple(each for each in {*inputs, output} & temporaries if last_uses[each] == at)
        only = slice(inputs[0], inputs[0] + 1) if inputs else slice(0)
        arguments = itemgetter(*inputs) if len(inputs) > 1 else itemgetter(only)
        steps.append(Step(function, arguments, output, dead))
    return steps


def with_draws_in_order(nodes: list[Node], new_register: Callable[[], Register]) -> list[Node]:
    """Takes each family's draws in one place, as the samples would take them one after another."""
    for mode in (Mode.KERNEL, Mode.DRAWS_FROM_TORCH, Mode.DRAWS_FROM_OTHERS):
        draws = [node for node in nodes if node.mode is mode]
        if len(draws) == 1 and (batched := draws[0].batched) is not None:
            nodes = [each._replace(function=batched) if each in draws else each for each in nodes]
        elif draws:
            nodes = _with_draws_together(nodes, draws, new_register)
    return nodes


def _with_draws_together(
    nodes: list[Node], draws: list[Node], new_register: Callable[[], Register]
) -> list[Node]:
    """No draw depends on another of its family: the front end makes such a pair one node."""
    drawn, before, after = {node.output for node in draws}, [], []
    for node in nodes:
        if not drawn.isdisjoint(node.inputs):
            drawn.add(node.output)
            after.append(node)
        elif node not in draws:
            before.append(node)
    iterators = [node._replace(output=new_register()) for node in draws]
    columns = Node(
        render_views if draws[0].mode is Mode.KERNEL else _take_in_turn,
        tuple(each.output for each in iterators),
        new_register(),
        draws[0].mode,
        draws[0].line,
    )
    parts = [
        Node(itemgetter(at), (columns.output,), node.output, node.mode, node.line)
        for at, node in enumerate(draws)
    ]
    return [*before, *iterators, columns, *parts, *after]


def _take_in_turn(*draws: Iterator[Any]) -> list[list[Any]]:
    if len(draws) == 1:
        return [list(draws[0])]
    return list(map(list, zip(*zip(*draws, strict=True), strict=True)))


class Profile:
    """How each source line runs, and its time in the batches that were timed."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._lines, self._seconds = [each.line for each in nodes], [0.0] * len(nodes)
        # A line has the slowest mode of its nodes.
        by_mode = sorted(nodes, key=lambda node: list(Mode).index(node.mode))
        self._modes = {node.line: node.mode for node in by_mode if node.line}
        # The first batch is left out, since it warms everything up.
        self.is_due = cycle([False, True] + [False] * _UNTIMED_BATCHES).__next__

    def run(self, steps: Sequence[Step], registers: list[Any]) -> None:
        for at, step in enumerate(steps):
            start = perf_counter()
            run([step], registers)
            self._seconds[at] += perf_counter() - start

    def seconds_by_line(self) -> dict[SourceLine, float]:
        return {
            line: sum(compress(self._seconds, (each == line for each in self._lines)))
            for line in self._modes
        }

    def describe(self, *, with_shares: bool) -> Iterator[str]:
        total, by_line = sum(self._seconds) if with_shares else 0, self.seconds_by_line()
        for line, mode in sorted(self._modes.items()):
            own = by_line[line]
            share = f", {own / total:.0%} of the lines' time" if total else ""
            yield f"{line}: {mode.value}{share}"


@dataclass(frozen=True, slots=True)
class Program:
    """Two are equal if they make the same batch from the same columns."""

    key: Hashable
    steps: Sequence[Step] = field(compare=False)
    # With the constants and the dataset's own objects filled in.
    registers: list[Any] = field(compare=False)
    inputs: Sequence[Register] = field(compare=False)
    output: Register = field(compare=False)
    profile: Profile = field(compare=False)

    def __call__(self, arrays: Sequence[Any], columns: Sequence[torch.Tensor]) -> Any:
        registers = self.registers.copy()
        registers[SOURCES] = arrays
        for register, column in zip(self.inputs, columns, strict=False):
            registers[register] = column
        (self.profile.run if self.profile.is_due() else run)(self.steps, registers)
        return registers[self.output]
