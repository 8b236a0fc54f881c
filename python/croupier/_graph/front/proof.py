"""Proving what a dataset's subscript gives, once for each class and kind of contents."""

import sys
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from types import FunctionType
from typing import Any

from croupier._graph.errors import NotGatherableError, Remedy
from croupier._graph.front.interpreter import Interpreter
from croupier._graph.front.objects import class_attribute
from croupier._graph.front.outputs import Outputs, as_columns
from croupier._graph.front.recogniser import recognise
from croupier._graph.lower.builder import BatchLayout, Context
from croupier._graph.lower.chains import with_chains
from croupier._graph.lower.pieces import FEWEST_ROWS, PIECE_BYTES
from croupier._graph.lower.structure import Leaf
from croupier._graph.lower.tape import Profile, Step, lowered, with_draws_in_order
from croupier._graph.nodes import Mode, Register
from croupier._graph.ops.images import plans_in
from croupier._graph.ops.subscripts import is_data
from croupier._graph.probes import Answer, Guard, Probe, replay, signature
from croupier._graph.symbols import UnprovenError, value_of
from croupier._graph.trace import Input, Trace
from croupier._images.steps.given import Trait
from croupier._inspect.samples import map_leaves
from croupier.dataset._transformed import TransformedPart

_MOST_FOR_A_CLASS = 16
# For one sample, in a batch that cannot be made in pieces. Past this, Python's overhead is slight
# beside the batch's trips through memory.
_MOST_TEMPORARY_BYTES = 2**16


@dataclass
class Proof:
    """It holds none of the dataset's objects. See `Trace` for most of the fields."""

    context: Context
    dataset_signature: Hashable
    probes: list[Probe]
    # The reason and the remedy, if nothing could be proved.
    failure: tuple[str, Remedy | None] | None = None
    # Set if the gather alone makes the batch: the sample's containers, around its columns.
    columns: Any = None
    inputs: dict[Input, Register] = field(default_factory=dict)
    registers: list[Any] = field(default_factory=list)
    operands: dict[Answer, Register] = field(default_factory=dict)
    watched_arrays: set[Answer] = field(default_factory=set)
    setup: list[Step] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    output: Register = Register(0)  # noqa: RUF009  (an int)
    key: Hashable = None
    description: str = ""
    leaves: tuple[Leaf, ...] = ()
    sample_types: set[type] = field(default_factory=set)
    index_limit: int | None = None
    needs_index_type: bool = False
    is_memory_mapped: bool = False
    # Whether anything draws, and whether more than torch's generator, through a kernel.
    draws: bool = False
    has_own_draws: bool = False
    fewest_samples: int = 1
    piece_rows: int = sys.maxsize
    profile: Profile = field(default_factory=lambda: Profile(()))
    is_slow_to_read: bool = False
    need_for_workers: str | None = None


_FROM_TRACE = (
    *("inputs", "registers", "operands", "watched_arrays", "sample_types", "fewest_samples"),
    *("index_limit", "needs_index_type", "is_memory_mapped", "is_slow_to_read"),
    "need_for_workers",
)
_PROOFS: weakref.WeakKeyDictionary[type, list[Proof]] = weakref.WeakKeyDictionary()


def proof_for(dataset: Any, context: Context) -> tuple[Proof, list[Any]]:
    """The proof, and the dataset's answers to its probes."""
    known, own = _PROOFS.setdefault(type(dataset), []), signature(dataset)
    for proof in known:
        is_alike = proof.context == context and proof.dataset_signature == own
        if is_alike and (answers := replay(proof.probes, dataset)) is not None:
            return proof, answers
    proof, answers = _prove(dataset, context)
    _PROOFS[type(dataset)] = [proof, *known[: _MOST_FOR_A_CLASS - 1]]
    return proof, answers


def _prove(dataset: Any, context: Context) -> tuple[Proof, list[Any]]:
    trace = Trace(dataset, context)
    proof = Proof(context, signature(dataset), trace.probes)
    try:
        sample = _sample(trace)
        for check in trace.final_checks:
            check()
        columns = None if context.layout is BatchLayout.COLUMNAR else as_columns(trace, sample)
        if columns is not None:
            trace.check_unread()
        if columns is not None and not (trace.inputs or trace.nodes):
            proof.columns = columns
        else:
            proof.output, proof.description = (outputs := Outputs(trace)).of(sample)
            proof.leaves = outputs.leaves()
            trace.check_unread()
            if outputs.are_made_one_by_one():
                raise UnprovenError("each of its arrays would be made by itself anyway")
            _lower(trace, proof)
        if context.layout is BatchLayout.INDEXING and proof.columns is None:
            raise UnprovenError("it is given whole batches, and does more than index its arrays")
    except NotGatherableError as error:
        proof.failure = error.reason, error.remedy
    except Exception as error:
        while type(dataset) is TransformedPart:
            dataset = dataset.part
        reason, remedy = _explained(error, type(dataset))
        proof.failure = reason, None if trace.has_met_draw else remedy
    else:
        vars(proof).update({name: getattr(trace, name) for name in _FROM_TRACE})
    answers = trace.answers
    # The interpreter refers to itself, and would keep the dataset until the collector ran.
    vars(trace).clear()
    return proof, answers


def _lower(trace: Trace, proof: Proof) -> None:
    modes, sizes = {node.mode for node in trace.nodes}, trace.array_bytes
    traits = reduce(or_, (plan.kernel.traits for plan in plans_in(trace)), Trait.NONE)
    families = {Trait.DRAWS: Mode.DRAWS_FROM_TORCH, Trait.DRAWS_FROM_PYTHON: Mode.DRAWS_FROM_OTHERS}
    if any(trait in traits and mode in modes for trait, mode in families.items()):
        raise UnprovenError("a random transform and other code would take their draws in turns")
    temporary_bytes = sum(sizes) - max(sizes, default=0)
    if temporary_bytes and trace.context.layout is not BatchLayout.COLUMNAR:
        proof.piece_rows, temporary_bytes = PIECE_BYTES // max(sizes), 0
    if temporary_bytes > _MOST_TEMPORARY_BYTES or proof.piece_rows < FEWEST_ROWS:
        raise UnprovenError("its arrays are so large that each is best finished while in the cache")
    proof.has_own_draws = Trait.DRAWS_FROM_PYTHON in traits or any(mode.draws for mode in modes)
    proof.draws = Trait.DRAWS in traits or proof.has_own_draws
    if proof.has_own_draws:
        trace.need_for_workers = "each has its own random generators"
    if Trait.RUNS_PYTHON in traits:
        trace.need_for_workers = "a transform runs Python code for each image"
    proof.key = trace.program_key(), proof.output
    nodes = with_draws_in_order(trace.nodes, trace.new_register)
    nodes = with_chains(trace, nodes, proof.output)
    if trace.depends_on_threads:
        trace.need_for_workers = "how torch rounds a long sum depends on its threads"
    proof.profile = Profile(nodes)
    proof.setup, proof.steps = lowered(trace.setup, None), lowered(nodes, proof.output)


def _sample(trace: Trace) -> Any:
    objects, dataset = Interpreter(trace).objects, trace.dataset
    if not is_data(dataset.value):
        getitem = value_of(trace.ask(Guard.NONE, class_attribute, dataset, "__getitem__"))
        # The plainest forms need no source.
        if type(getitem) is FunctionType and (rows := recognise(getitem.__code__)) is not None:
            return map_leaves(
                lambda row: objects.subscript(objects.attribute(dataset, row.name), trace.index),
                rows,
            )
    if trace.context.layout is BatchLayout.INDEXING:
        raise UnprovenError("it is given whole batches, and does more than index its arrays")
    return objects.subscript(dataset, trace.index)


def _explained(error: Exception, cls: type) -> tuple[str, Remedy | None]:
    start = f"{{dataset}} is of type {cls.__name__}"
    if not isinstance(error, UnprovenError):
        return f"{start}, and reading it would raise {type(error).__name__}", None
    if not error.lines:
        return f"{start}, and {error}", error.remedy
    # The innermost line in the file of `__getitem__` is the one that its author can change.
    _, number, text = next(line for line in error.lines if line[0] == error.lines[-1][0])
    return f"{start}, whose line {number} stops the proof, since {error}: {text}", error.remedy
