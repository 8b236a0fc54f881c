"""Compiling all that lies between a batch's indices and the batch."""

from typing import Any

from croupier._graph.errors import NotGatherableError
from croupier._graph.front.collate import rewrite_collate
from croupier._graph.front.collators import stand_in_for
from croupier._graph.front.containers import compile_dataset
from croupier._graph.lower.builder import BatchLayout, CompiledDataset
from croupier._graph.lower.structure import fields_in
from croupier._torch.collate_rules import DEFAULT_COLLATE, DEFAULT_CONVERT
from croupier.collate import default_collate
from croupier.collate._pad import takes_columns


def compile_batches(
    dataset: Any,
    collate_fn: Any,
    layout: BatchLayout,
    index_type: Any = int,
    *,
    is_urgent: bool = False,
    caches: bool = False,
) -> CompiledDataset:
    """`layout` is that of the default `collate_fn`. Raises `NotGatherableError` with the reason."""

    def compiled(layout: BatchLayout) -> CompiledDataset:
        return compile_dataset(dataset, layout, index_type, is_urgent=is_urgent, caches=caches)

    if layout is BatchLayout.INDEXING:
        if collate_fn is not DEFAULT_CONVERT:
            raise NotGatherableError("collate_fn is set, and batch_size is None")
        return compiled(layout)
    if collate_fn is default_collate or collate_fn is DEFAULT_COLLATE:
        return compiled(layout)
    if takes_columns(collate_fn):
        return compiled(BatchLayout.COLUMNAR)
    if (stand_in := stand_in_for(collate_fn)) is not None:
        (result := compiled(BatchLayout.COLUMNAR)).collate = stand_in
    elif (rewritten := rewrite_collate(collate_fn)).only_collates:
        (result := compiled(layout)).collate = rewritten.for_batches()
    else:
        result = compiled(BatchLayout.COLUMNAR)
        result.collate = rewritten.for_fields(fields_in(result.structure))
    result.need_for_workers = "collate_fn has code of its own"
    return result
