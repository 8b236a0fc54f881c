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
    """The steps that run the nodes. Only `kept` outlives them, or every value if it is None."""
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
            # No draw depends on another of its family: the front end makes such a pair one node.
            iterators = [node._replace(output=new_register()) for node in draws]
            take = render_views if mode is Mode.KERNEL else _take_in_turn
            inputs = tuple(each.output for each in iterators)
            joint = Node(take, inputs, new_register(), mode, draws[0].line)
            nodes = merged(nodes, draws, [*iterators, joint], draws)
    return nodes


def merged(
    nodes: list[Node], members: list[Node], replacement: list[Node], results: list[Node]
) -> list[Node]:
    """Puts `replacement` in the place of `members`, and moves all that depends on them after it.

    Its last node gives a list, with the value of each of `results`.
    """
    replaced = {node.output for node in members}
    waiting, before, after = set(replaced), [], []
    for node in (each for each in nodes if each.output not in replaced):
        if waiting.isdisjoint(node.inputs):
            before.append(node)
        else:
            waiting.add(node.output)
            after.append(node)
    joint = replacement[-1]
    parts = [
        Node(itemgetter(at), (joint.output,), node.output, joint.mode, node.line)
        for at, node in enumerate(results)
    ]
    return [*before, *replacement, *parts, *after]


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
        total, seconds = sum(self._seconds), self.seconds_by_line()
        for line, mode in sorted(self._modes.items()):
            is_shown = with_shares and total
            share = f", {seconds[line] / total:.0%} of the lines' time" if is_shown else ""
            yield f"{line}: {mode.value}{share}"


@dataclass(frozen=True, slots=True)
class Program:
    """A tape, bound to a dataset. Equal ones make the same batch from the same columns."""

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
