"""Taking each sample through its reads, and all that is done to it by itself, before the next.

A batch of large files is then never held at every stage, and a cache can keep a chain's results.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from croupier._cache.cache import USE
from croupier._cache.names import NotKeptError, family_of
from croupier._cache.results import kept_results
from croupier._graph.lower.builder import BatchLayout
from croupier._graph.lower.tape import Step, lowered, merged, run
from croupier._graph.nodes import GuardFailedError, Mode, Node, Register, SourceLine
from croupier._graph.trace import Trace

# Results up to this size count as equal.
_SMALL_BYTES = 1024


@dataclass(frozen=True)
class Chain:
    """Steps that run for one sample at a time. Its registers are its inputs, then their outputs."""

    steps: Sequence[Step]
    # For each input: whether it is a list with an object for each sample.
    varies: tuple[bool, ...]
    outputs: tuple[int, ...]
    line: SourceLine | None
    # What the cache knows its code by. None if it is not kept.
    name: bytes | None
    # Whether only Croupier's code gets its results.
    is_private: bool
    depends_on_threads: bool

    def __call__(self, *given: Any) -> list[list[Any]]:
        varying = [at for at, varies in enumerate(self.varies) if varies]
        registers: list[Any] = [*given, *[None] * len(self.steps)]

        def make(row: int) -> list[Any]:
            for at in varying:
                registers[at] = given[at][row : row + 1]
            try:
                run(self.steps, registers)
            except Exception as error:  # A library may raise anything for a file.
                raise GuardFailedError from error
            return [registers[at][0] for at in self.outputs]

        if self.name is None or (use := USE.get()) is None:
            results = list(map(make, range(len(given[varying[0]]))))
        else:
            shared = [each for at, each in enumerate(given) if at not in varying]
            causes = self.name, shared, self.depends_on_threads and torch.get_num_threads()
            inputs, refusal = list(zip(*(given[at] for at in varying), strict=True)), use.refusal
            results = kept_results(use, causes, inputs, make, is_lent=self.is_private)
            use.refusal = refusal or (use.refusal and f"at {self.line}, {use.refusal}")
        return list(map(list, zip(*results, strict=True)))


def with_chains(trace: Trace, nodes: list[Node], kept: Register) -> list[Node]:
    """Replaces the reads, and the nodes that go on from them, by as few chains as can be."""
    reads = set(trace.costly)
    while members := _members(trace, nodes, reads):
        reads -= members.keys()
        own = list(members.values())
        used = {kept}.union(*(node.inputs for node in nodes if node.output not in members))
        results = [node for node in own if node.output in used]
        nodes = merged(nodes, own, [_chain_of(trace, own, results)], results)
    return nodes


def _members(trace: Trace, nodes: list[Node], reads: set[Register]) -> dict[Register, Node]:
    """The nodes of the first chain, by their outputs."""
    members: dict[Register, Node] = {}
    # What needs the chain's results, and so has to come after it.
    later: set[Register] = set()
    drawn = trace.after_draws() if trace.context.caches else set()
    for node in nodes:
        follows = any(each in members for each in node.inputs)
        goes_on = follows and drawn.isdisjoint(node.inputs - members.keys())
        if node.rows and later.isdisjoint(node.inputs) and (node.output in reads or goes_on):
            members[node.output] = node
        elif follows or not later.isdisjoint(node.inputs):
            later.add(node.output)
    return _while_small(members, reads, dict(trace.sizes)) if trace.context.caches else members


def _while_small(
    members: dict[Register, Node], reads: set[Register], sizes: dict[Register, int]
) -> dict[Register, Node]:
    """Leaves out the last steps if they make the result much larger, as floats of bytes are."""
    least: dict[Register, int] = {}
    for register, node in members.items():
        inner = [each for each in node.inputs if each in members]
        size = sizes.setdefault(register, sum(map(sizes.__getitem__, inner)))
        before = sum(map(least.__getitem__, inner))
        least[register] = size if register in reads else min(size, before)
    needed = set(reads)
    for register, node in reversed(members.items()):
        if register in needed or sizes[register] <= 2 * max(least[register], _SMALL_BYTES):
            needed |= {register, *node.inputs}
    return {register: node for register, node in members.items() if register in needed}


def _chain_of(trace: Trace, nodes: list[Node], results: list[Node]) -> Node:
    made = [node.output for node in nodes]
    inputs = tuple(
        dict.fromkeys(each for node in nodes for each in node.inputs if each not in made)
    )
    number_of = {each: Register(at) for at, each in enumerate([*inputs, *made])}.__getitem__
    renumbered = [
        each._replace(inputs=tuple(map(number_of, each.inputs)), output=number_of(each.output))
        for each in nodes
    ]
    varies = tuple(any(each in node.rows for node in nodes) for each in inputs)
    outputs, name = tuple(number_of(node.output) for node in results), None
    if trace.context.caches and any(map(trace.costly.get, made)):
        with suppress(NotKeptError):
            name = family_of([each[:3] for each in renumbered], varies, outputs)
    is_private = trace.context.layout is not BatchLayout.COLUMNAR
    steps, line = lowered(renumbered, None), nodes[0].line
    chain = Chain(steps, varies, outputs, line, name, is_private, trace.depends_on_threads)
    return Node(chain, inputs, trace.new_register(), Mode.EACH, line)
