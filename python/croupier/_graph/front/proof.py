"""Proving what a dataset's subscript gives, once for each class and kind of contents."""

import sys
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from types import FunctionType
from typing import Any

from croupier._graph.errors import NotGatherableError, Remedy
from croupier._graph.front.bytecode import rows_returned_by
from croupier._graph.front.interpreter import Interpreter
from croupier._graph.front.objects import class_attribute
from croupier._graph.front.outputs import Outputs, as_columns
from croupier._graph.lower.builder import BatchLayout, Context
from croupier._graph.lower.chains import with_chains
from croupier._graph.lower.pieces import FEWEST_ROWS, PIECE_BYTES
from croupier._graph.lower.structure import Computed
from croupier._graph.lower.tape import Profile, Program, Step, lowered, with_draws_in_order
from croupier._graph.nodes import Mode
from croupier._graph.ops.images import plans_in
from croupier._graph.ops.subscripts import is_data
from croupier._graph.probes import Guard, replay, signature
from croupier._graph.symbols import UnprovenError, value_of
from croupier._graph.trace import Findings, Trace
from croupier._images.steps.given import Trait
from croupier._inspect.samples import map_leaves
from croupier.dataset._transformed import TransformedPart

_MOST_FOR_A_CLASS = 16
# For one sample, in a batch that cannot be made in pieces. Past this, Python's overhead is slight
# beside the batch's trips through memory.
_MOST_TEMPORARY_BYTES = 2**16
_MORE_THAN_INDEXING = "it is given whole batches, and does more than index its arrays"


@dataclass(eq=False, kw_only=True)
class Proof(Findings):
    """How to make the batches of any dataset that gives the same answers to its probes."""

    dataset_signature: Hashable = None
    # One of these three is set. If nothing could be proved: the reason and the remedy.
    failure: tuple[str, Remedy | None] | None = None
    # If the gather alone makes the batch: the sample's containers, around its `Input`s.
    columns: Any = None
    # Otherwise the program, still without its columns and the dataset's objects.
    computed: Computed | None = None
    setup: Sequence[Step] = ()
    # Whether anything draws, other than a kernel from torch's generator.
    has_own_draws: bool = False
    piece_rows: int = sys.maxsize


_PROOFS: weakref.WeakKeyDictionary[type, list[Proof]] = weakref.WeakKeyDictionary()


def proof_for(dataset: Any, context: Context) -> tuple[Proof, list[Any]]:
    """The proof, and the dataset's answers to its probes."""
    known, own = _PROOFS.setdefault(type(dataset), []), signature(dataset)
    for proof in known:
        is_alike = proof.context == context and proof.dataset_signature == own
        if is_alike and (answers := replay(proof.probes, dataset)) is not None:
            return proof, answers
    proof, answers = _prove(dataset, context)
    proof.dataset_signature = own
    _PROOFS[type(dataset)] = [proof, *known[: _MOST_FOR_A_CLASS - 1]]
    return proof, answers


def _prove(dataset: Any, context: Context) -> tuple[Proof, list[Any]]:
    trace = Trace(dataset, context)
    try:
        proof = _finished(trace, _sample(trace))
    except Exception as error:
        proof = Proof(context, trace.probes, failure=_explained(trace, error))
    answers = trace.answers
    # The interpreter refers to itself, and would keep the dataset until the collector ran.
    vars(trace).clear()
    return proof, answers


def _finished(trace: Trace, sample: Any) -> Proof:
    for check in trace.final_checks:
        check()
    layout = trace.context.layout
    if layout is not BatchLayout.COLUMNAR and (columns := as_columns(trace, sample)) is not None:
        trace.check_unread()
        if not (trace.inputs or trace.nodes):
            return Proof(**trace.findings(), columns=columns)
    proof = _with_program(trace, sample)
    if layout is BatchLayout.INDEXING:
        raise UnprovenError(_MORE_THAN_INDEXING)
    return proof


def _with_program(trace: Trace, sample: Any) -> Proof:
    output, description = (outputs := Outputs(trace)).of(sample)
    leaves = outputs.leaves()
    trace.check_unread()
    if outputs.are_made_one_by_one():
        raise UnprovenError("each of its arrays would be made by itself anyway")
    modes = {node.mode for node in trace.nodes}
    traits = reduce(or_, (plan.kernel.traits for plan in plans_in(trace)), Trait.NONE)
    families = {Trait.DRAWS: Mode.DRAWS_FROM_TORCH, Trait.DRAWS_FROM_PYTHON: Mode.DRAWS_FROM_OTHERS}
    if any(trait in traits and mode in modes for trait, mode in families.items()):
        raise UnprovenError("a random transform and other code would take their draws in turns")
    piece_rows = _piece_rows(trace)
    has_own_draws = Trait.DRAWS_FROM_PYTHON in traits or any(mode.draws for mode in modes)
    if has_own_draws:
        trace.need_for_workers = "each has its own random generators"
    if Trait.RUNS_PYTHON in traits:
        trace.need_for_workers = "a transform runs Python code for each image"
    key = trace.program_key(), output
    nodes = with_chains(trace, with_draws_in_order(trace.nodes, trace.new_register), output)
    if trace.depends_on_threads:
        trace.need_for_workers = "how torch rounds a long sum depends on its threads"
    steps, inputs = lowered(nodes, output), list(trace.inputs.values())
    program = Program(key, steps, trace.registers, inputs, output, Profile(nodes))
    return Proof(
        **trace.findings(),
        computed=Computed(program, (), description, has_own_draws or Trait.DRAWS in traits, leaves),
        setup=lowered(trace.setup, None),
        has_own_draws=has_own_draws,
        piece_rows=piece_rows,
    )


def _piece_rows(trace: Trace) -> int:
    """How many samples to make at once, so that their temporary arrays stay in the CPU's cache."""
    largest, rows = max(trace.array_bytes, default=0), sys.maxsize
    temporary_bytes = sum(trace.array_bytes) - largest
    if temporary_bytes and trace.context.layout is not BatchLayout.COLUMNAR:
        rows, temporary_bytes = PIECE_BYTES // largest, 0
    if temporary_bytes > _MOST_TEMPORARY_BYTES or rows < FEWEST_ROWS:
        raise UnprovenError("its arrays are so large that each is best finished while in the cache")
    return rows


def _sample(trace: Trace) -> Any:
    objects, dataset = Interpreter(trace).objects, trace.dataset
    if not is_data(dataset.value):
        getitem = value_of(trace.ask(Guard.NONE, class_attribute, dataset, "__getitem__"))
        # The plainest forms need no source.
        if type(getitem) is FunctionType and (rows := rows_returned_by(getitem.__code__)):
            return map_leaves(
                lambda row: objects.subscript(objects.attribute(dataset, row.name), trace.index),
                rows,
            )
    if trace.context.layout is BatchLayout.INDEXING:
        raise UnprovenError(_MORE_THAN_INDEXING)
    return objects.subscript(dataset, trace.index)


def _explained(trace: Trace, error: Exception) -> tuple[str, Remedy | None]:
    if isinstance(error, NotGatherableError):
        return error.reason, error.remedy
    dataset = trace.dataset.value
    while type(dataset) is TransformedPart:
        dataset = dataset.part
    start = f"{{dataset}} is of type {type(dataset).__name__}"
    if not isinstance(error, UnprovenError):
        return f"{start}, and reading it would raise {type(error).__name__}", None
    remedy = None if trace.has_met_draw else error.remedy
    if not error.lines:
        return f"{start}, and {error}", remedy
    # The innermost line in the file of `__getitem__` is the one that its author can change.
    _, number, text = next(line for line in error.lines if line.file == error.lines[-1].file)
    return f"{start}, whose line {number} stops the proof, since {error}: {text}", remedy
