"""Taking each sample through its reads, and all that is done to it by itself, before the next.

A batch of large files is then never held at every stage, and a cache can keep a chain's results.
"""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from croupier._graph.lower.tape import Step, lowered, run
from croupier._graph.nodes import GuardFailedError, Mode, Node, Register


class Chain(NamedTuple):
    """Its registers are numbered anew: first its inputs, and then its steps' outputs."""

    steps: Sequence[Step]
    # For each input: whether it is a list with an object for each sample.
    varies: tuple[bool, ...]
    outputs: tuple[int, ...]

    def results(self, given: Sequence[Any], rows: Sequence[int]) -> Iterator[list[Any]]:
        varying = [at for at, varies in enumerate(self.varies) if varies]
        registers: list[Any] = [*given, *[None] * len(self.steps)]
        for row in rows:
            for at in varying:
                registers[at] = given[at][row : row + 1]
            try:
                run(self.steps, registers)
            except Exception as error:  # A library may raise anything for a file.
                raise GuardFailedError from error
            yield [registers[at][0] for at in self.outputs]

    def __call__(self, *given: Any) -> list[list[Any]]:
        results = self.results(given, range(len(given[self.varies.index(True)])))
        return list(map(list, zip(*results, strict=True)))


def with_chains(
    nodes: list[Node],
    reads: set[Register],
    kept: Register,
    new_register: Callable[[], Register],
    wrap: Callable[[Chain, list[Node], list[Register]], Callable[..., Any]] | None = None,
    sizes: dict[Register, int] | None = None,
) -> list[Node]:
    """Replaces the reads, and the nodes that go on from them, by as few chains as can be."""
    while members := _members(nodes, reads, sizes or {}):
        reads = reads - members.keys()
        nodes = _joined(nodes, members, kept, new_register, wrap)
    return nodes


def _members(
    nodes: list[Node], reads: set[Register], sizes: dict[Register, int]
) -> dict[Register, Node]:
    """With `sizes`, a chain ends where its results would grow, as bytes do on becoming floats."""
    members: dict[Register, Node] = {}
    # What needs the chain's results, and so has to come after it.
    later: set[Register] = set()
    size = dict(sizes)
    for node in nodes:
        follows = any(each in members for each in node.inputs)
        before = sum(size.get(each, 0) for each in node.rows)
        grows = (
            follows
            and node.output not in reads
            and size.setdefault(node.output, before) > 2 * max(before, 64)
        )
        if (
            node.rows
            and later.isdisjoint(node.inputs)
            and (node.output in reads or (follows and not grows))
        ):
            members[node.output] = node
        elif follows or not later.isdisjoint(node.inputs):
            later.add(node.output)
    return members


def _joined(
    nodes: list[Node],
    members: dict[Register, Node],
    kept: Register,
    new_register: Callable[[], Register],
    wrap: Any,
) -> list[Node]:
    others, own = [each for each in nodes if each.output not in members], list(members.values())
    inputs = list(
        dict.fromkeys(each for node in own for each in node.inputs if each not in members)
    )
    needed = {kept, *(each for node in others for each in node.inputs)}
    outputs = [each for each in members if each in needed]
    numbers = {register: Register(at) for at, register in enumerate([*inputs, *members])}
    renumbered = [
        each._replace(inputs=tuple(numbers[at] for at in each.inputs), output=numbers[each.output])
        for each in own
    ]
    varies = tuple(any(each in node.rows for node in own) for each in inputs)
    chain = Chain(lowered(renumbered, None), varies, tuple(numbers[each] for each in outputs))
    function: Any = wrap(chain, own, inputs) if wrap else chain
    joined = Node(function, tuple(inputs), new_register(), Mode.EACH, own[0].line)
    parts = [
        Node(itemgetter(at), (joined.output,), each, Mode.EACH, members[each].line)
        for at, each in enumerate(outputs)
    ]
    after, before, waiting = set(members), [], []
    for node in others:
        if after.isdisjoint(node.inputs):
            before.append(node)
        else:
            after.add(node.output)
            waiting.append(node)
    return [*before, joined, *parts, *waiting]
