"""Lowering nodes to a tape: the order in which they run, and when each value is let go."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import torch

from croupier._graph.nodes import SOURCES, Mode, Node, Register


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
    for mode in (Mode.DRAWS_FROM_TORCH, Mode.DRAWS_FROM_OTHERS):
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
        _take_in_turn, tuple(each.output for each in iterators), new_register(), *draws[0][3:5]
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


def describe(nodes: Sequence[Node]) -> tuple[str, ...]:
    """One line of text for each source line that has nodes, with the slowest way that one runs."""
    by_line = attrgetter("line")
    texts = []
    for line, own in groupby(sorted((each for each in nodes if each.line), key=by_line), by_line):
        mode = max((node.mode for node in own), key=list(Mode).index)
        texts.append(f"line {line.number}, `{line.text}`: {mode.value}")
    return tuple(texts)


@dataclass(frozen=True, slots=True)
class Program:
    """Two are equal if they make the same batch from the same columns."""

    key: Hashable
    steps: Sequence[Step] = field(compare=False)
    # With the constants and the dataset's own objects filled in.
    registers: list[Any] = field(compare=False)
    inputs: Sequence[Register] = field(compare=False)
    output: Register = field(compare=False)

    def __call__(self, arrays: Sequence[Any], columns: Sequence[torch.Tensor]) -> Any:
        registers = self.registers.copy()
        registers[SOURCES] = arrays
        for register, column in zip(self.inputs, columns, strict=False):
            registers[register] = column
        run(self.steps, registers)
        return registers[self.output]
