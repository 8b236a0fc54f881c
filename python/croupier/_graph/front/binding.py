"""Putting a dataset into a gather plan, by its proof."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from croupier._core import GatherPlan
from croupier._graph.errors import NotGatherableError, Remedy
from croupier._graph.front.outputs import is_filled
from croupier._graph.front.proof import Proof, proof_for
from croupier._graph.lower.builder import Context, PlanBuilder, PlanNode
from croupier._graph.lower.structure import Fields, Structure
from croupier._graph.lower.tape import Program, run
from croupier._graph.probes import Guard
from croupier._graph.trace import MOST_INDICES, Input
from croupier._images.datasets import holds_transform
from croupier._inspect.samples import leaves_of, parts_of
from croupier.dataset._transformed import TransformedPart


def plan_getitem(builder: PlanBuilder, dataset: Any, path: str, context: Context) -> PlanNode:
    proof, answers = proof_for(dataset, context)
    if proof.failure is not None:
        reason, remedy = proof.failure
        raise NotGatherableError(reason.replace("{dataset}", path), advice_for(dataset, remedy))
    limit = proof.index_limit
    if limit is not None and limit < MOST_INDICES and limit < _length(dataset):
        raise NotGatherableError(
            f"{path} is of type {type(dataset).__name__}, which does something else from index "
            f"{limit} on",
            advice_for(dataset),
        )
    inputs = list(proof.inputs if proof.columns is None else leaves_of(proof.columns, is_filled))
    number, columns = builder.add_columns(
        [_column(builder, each, answers, path) for each in inputs]
    )
    builder.sample_types |= proof.sample_types
    builder.is_memory_mapped |= proof.is_memory_mapped
    builder.is_slow_to_read |= proof.is_slow_to_read
    builder.need_for_workers = builder.need_for_workers or proof.need_for_workers
    builder.holders += answers
    builder.has_own_draws |= proof.has_own_draws
    builder.fewest_samples = max(builder.fewest_samples, proof.fewest_samples)
    builder.piece_rows = min(builder.piece_rows, proof.piece_rows)
    if (computed := proof.computed) is None:
        structure = _structure(builder, proof.columns, iter(columns))
    else:
        program = _with_operands(computed.program, proof, answers)
        structure = replace(computed, program=program, columns=columns)
        builder.profiles[program.profile] = None
        builder.operands += [answers[each] for each in proof.operands]
    node = PlanNode(number, structure, 0, proof.needs_index_type)
    node = node if limit is None else builder.without_negatives(node, limit)
    _watch(builder.tree, node.number, proof, answers, inputs)
    return node


def advice_for(dataset: object, remedy: Remedy | None = Remedy.MATERIALIZE) -> Remedy | None:
    """The remedy for what stopped the proof, unless it does not suit this dataset."""
    # Its transforms are fused already, and storing their results could freeze an augmentation.
    is_done = isinstance(dataset, TransformedPart | list | tuple) or holds_transform(dataset)
    return None if is_done else remedy


def _length(dataset: Any) -> int:
    try:
        return len(dataset)
    except Exception:  # A dataset need not know its length.
        return 0


def _structure(builder: PlanBuilder, sample: Any, columns: Any) -> Structure:
    if not is_filled(sample):
        return next(columns)  # type: ignore[no-any-return]
    builder.sample_types.add(type(sample))
    keys = tuple(sample) if isinstance(sample, Mapping) else None
    parts = [_structure(builder, part, columns) for part in parts_of(sample)]
    return Fields(tuple(parts), keys, None, {})


def _column(builder: PlanBuilder, given: Input, answers: list[Any], path: str) -> tuple[Any, Any]:
    source = None if given.source is None else answers[given.source]
    if given.layout is None:
        return source, None
    array = given.layout.all_samples(source)
    column = builder.column(array, given.name.replace("{dataset}", path))
    if column.is_channels_last and not given.keeps_memory_format:
        column = column._replace(is_channels_last=False)
    if given.gives_tensors is not None and given.gives_tensors == column.is_numpy:
        column = column._replace(is_numpy=not given.gives_tensors)
    return array, column


def _with_operands(program: Program, proof: Proof, answers: list[Any]) -> Program:
    registers = program.registers.copy()
    for answer, register in proof.operands.items():
        registers[register] = answers[answer]
    run(proof.setup, registers)
    key = program.key, *(id(answers[each]) for each in proof.operands)
    return replace(program, key=key, registers=registers)


def _watch(
    tree: GatherPlan, node: int, proof: Proof, answers: list[Any], inputs: list[Input]
) -> None:
    """Has the gather check, before each batch, that the proof's answers have not changed."""
    for probe, answer in zip(proof.probes, answers[1:], strict=True):
        if probe.guard is Guard.SAME_OBJECT or probe.guard is Guard.EQUAL:
            given, by_value = tuple(probe.given(answers)), probe.guard is Guard.EQUAL
            tree.watch_call(node, probe.function, given, answer, by_value)
    # The gather checks only the views that it is given.
    viewed = {each.source for each in inputs if each.layout and not each.layout.is_all_rows}
    for array in viewed | proof.watched_arrays:
        tree.watch_array(node, answers[array])  # type: ignore[index]
