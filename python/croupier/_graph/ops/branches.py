"""A branch on a sample's value, where both ways can be taken for the whole batch."""

from typing import Any

import torch

from croupier._graph.examples import device_of, dtype_of, form_of, shape_of, size_of
from croupier._graph.nodes import Register
from croupier._graph.ops import arithmetic, ragged, shapes
from croupier._graph.ops.items import is_contiguous
from croupier._graph.ops.numbers import as_array
from croupier._graph.symbols import Array, Item, Memory, UnprovenError
from croupier._graph.trace import Trace
from croupier.collate._columnar import Form

# These raise and warn for no value, so they do no harm to a sample that takes the other way.
HARMLESS = frozenset(
    {arithmetic.in_torch, shapes.copy_view, shapes.copy_elements, torch.Tensor.reshape}
)


def mask_of(trace: Trace, test: Any) -> Register:
    """Whether the test holds, for each sample."""
    if type(test) not in (Array, Item) or type(test.example) in (list, tuple, dict, str):
        raise UnprovenError("a branch differs between samples")
    array = ragged.fixed(trace, as_array(trace, test))
    if size_of(array.example) != 1:
        raise UnprovenError("a branch tests several numbers")
    return trace.step(_as_mask, array.register)


def _as_mask(batch: torch.Tensor) -> torch.Tensor:
    return batch.bool().view(-1)


def either(trace: Trace, mask: Register, one: Any, other: Any) -> Any:
    """`one` for the samples of `mask`, and `other` for the rest."""
    if one is other:
        return one
    if not all(type(value) in (Array, int, float, bool) for value in (one, other)):
        raise UnprovenError("a branch chooses between values that are not numbers")
    arrays = [ragged.fixed(trace, as_array(trace, value)) for value in (one, other)]
    examples = [array.example for array in arrays]
    facts = {(type(one), dtype_of(one), shape_of(one), device_of(one)) for one in examples}
    is_compact = form_of(examples[0]) is Form.PYTHON or all(map(is_contiguous, examples))
    is_usual = type(examples[0]) is not list and device_of(examples[0]).type == "cpu"
    if len(facts) > 1 or not (is_compact and is_usual):
        raise UnprovenError("a branch chooses between unlike arrays")
    register = trace.step(_where, mask, *(array.register for array in arrays))
    for array in arrays:
        array.memory.is_fresh = False  # For some samples, the result is this very array.
    return Array.of(examples[0], register, memory=Memory(is_fresh=False))


def _where(mask: torch.Tensor, one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return torch.where(mask.view(-1, *[1] * (one.ndim - 1)), one, other)
