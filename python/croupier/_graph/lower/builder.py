"""A gather plan, and building one from its arrays up."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._core import Gather, GatherPlan
from croupier._graph.errors import NotGatherableError
from croupier._graph.lower.columns import PICKS, Column, column_of
from croupier._graph.lower.structure import Fields, Structure, assembler, flattened, is_computed
from croupier._graph.lower.tape import Profile
from croupier._inputs.numbers import NUMPY_ARRAYS
from croupier._torch.collate_rules import first_with_custom_rule
from croupier._torch.tensors import from_dlpack_capsule
from croupier.dataset._memmaps import memmap_behind

ARRAYS = (torch.Tensor, *NUMPY_ARRAYS)
_ARRAY_TYPES = frozenset(ARRAYS)
_FORMAT_OF = attrgetter("gathered_as")

# A negative index counts from the end of this, and so lands beyond the end of any real data.
_ENDLESS = range(2**62)
_NO_BYTES = np.empty((len(_ENDLESS), 0), np.uint8)


class BatchLayout(IntEnum):
    """The code that a gather replaces, which decides the strides of its batches."""

    # `default_collate`, which keeps the format of channels-last samples.
    COLLATE = auto()
    # The same in a worker, where every batch is contiguous.
    COLLATE_IN_A_WORKER = auto()
    # `dataset[batch]`, whose axes keep the order that they have in memory.
    INDEXING = auto()
    # Only `__getitem__`. The fields then go to `collate_fn`, whole.
    COLUMNAR = auto()


def batch_layout(is_batched: bool, has_workers: bool) -> BatchLayout:
    if not is_batched:
        return BatchLayout.INDEXING
    return BatchLayout.COLLATE_IN_A_WORKER if has_workers else BatchLayout.COLLATE


class Context(NamedTuple):
    """How a dataset is read."""

    layout: BatchLayout
    # `int`, a NumPy scalar type, or the dtype of a tensor.
    index_type: Any = int
    # Whether torch would call its `__getitems__`, if it has one.
    reads_batches: bool = True
    # Whether the loader has a cache.
    caches: bool = False


@dataclass(slots=True)
class PlanNode:
    """A dataset in the gather's tree."""

    number: int
    structure: Structure
    depth: int = 0
    # Whether its samples could depend on the type of their index.
    needs_index_type: bool = False


@dataclass(slots=True)
class CompiledDataset:
    gather: Gather
    structure: Structure
    columns: list[Column]
    # Every array and list, in the order that `gather` numbers them.
    arrays: list[Any]
    # The other objects that a batch reads.
    operands: list[Any]
    context: Context
    needs_index_type: bool
    has_mapped_table: bool
    is_slow_to_read: bool
    draws: bool
    # The datasets and containers that lead to the data, and the tables of the `Subset`s.
    holders: list[Any]
    tables: list[Any]
    # See `Trace`.
    need_for_workers: str | None
    fewest_samples: int
    # A larger batch is made in pieces of this many rows.
    piece_rows: int
    # Whether anything but an image kernel draws.
    has_own_draws: bool
    profiles: list[Profile]
    # The user's `collate_fn`, rewritten to take what `assembler` gives.
    collate: Callable[[Any], Any] | None = None

    @property
    def may_draw(self) -> bool:
        return self.draws or self.collate is not None

    @property
    def suits_threads(self) -> bool:
        """Whether any draw can be given a generator other than the global ones."""
        return not self.has_own_draws and self.collate is None

    @property
    def row_bytes(self) -> float:
        """The size of one sample. It is infinite if code makes the batch, and so is unknown."""
        if is_computed(self.structure) or self.collate is not None:
            return math.inf
        return sum(math.prod(each.row_shape) * each.dtype.itemsize for each in self.columns)

    @property
    def is_memory_mapped(self) -> bool:
        for each in self.arrays + self.operands:
            if isinstance(each, np.ndarray) and memmap_behind(each) is not None:
                return True
        return self.has_mapped_table

    @property
    def reads_only_objects(self) -> bool:
        operands = (each for each in self.operands if not isinstance(each, list | tuple | dict))
        return all(each.is_picks for each in self.columns) and next(operands, None) is None

    def assembler(self) -> Callable[[list[Any]], Any] | None:
        return assembler(self.structure, self.arrays, self.context.layout is BatchLayout.COLUMNAR)


class PlanBuilder:
    def __init__(self, layout: BatchLayout) -> None:
        self.tree = GatherPlan()
        self.layout = layout
        self.sample_types: set[type] = set()
        self.operands: list[Any] = []
        self.is_memory_mapped = self.is_slow_to_read = False
        self.holders: list[Any] = []
        self.tables: list[Any] = []
        self.need_for_workers: str | None = None
        self.fewest_samples, self.piece_rows, self.has_own_draws = 1, sys.maxsize, False
        self.profiles: dict[Profile, None] = {}
        self._arrays: list[Any] = []

    def array(self, array: Any, path: str) -> PlanNode:
        number, (column,) = self.add_columns([(array, self.column(array, path))])
        return PlanNode(number, column)

    def stack(
        self, parts: Any, path: str, plan_part: Callable[[Any, str], PlanNode], sample_type: type
    ) -> PlanNode:
        """A node whose samples are containers like `parts`, with a sample of each part in them."""
        keys = None if type(parts) is tuple or not isinstance(parts, Mapping) else tuple(parts)
        keyed = enumerate(parts) if keys is None else parts.items()
        items = [(part, f"{path}[{key!r}]") for key, part in keyed]
        if not items:
            raise NotGatherableError(f"{path} is empty")
        structures: tuple[Structure, ...]
        if _ARRAY_TYPES.issuperset(map(type, parts if keys is None else parts.values())):
            columns = [(array, self.column(array, name)) for array, name in items]
            number, structures = self.add_columns(columns)
            depth, needs_type = 0, False
        else:
            children = [plan_part(*item) for item in items]
            structures = tuple(child.structure for child in children)
            depth = max(child.depth for child in children) + 1
            needs_type = any(child.needs_index_type for child in children)
            number = self.tree.add_stack([child.number for child in children])
        if isinstance(parts, (list, dict)):
            self.tree.watch_items(number, parts)
        self.sample_types.add(sample_type)
        self.holders.append(parts)
        # `PadCollate` pads a list of numbers, but not a tuple of them.
        is_usual = sample_type in (tuple, dict) or (
            sample_type is list and self.layout is not BatchLayout.COLUMNAR
        )
        fields = Fields(structures, keys, None if is_usual else sample_type, parts)
        return PlanNode(number, fields, depth, needs_type)

    def add_columns(
        self, given: Sequence[tuple[Any, Column | None]]
    ) -> tuple[int, tuple[Column, ...]]:
        """Adds a node for these sources. For one without a column, it only says which rows."""
        self._arrays += [source for source, _ in given]
        described = [
            (_NO_BYTES, False, False)
            if column is None
            else (source, column.is_channels_last, column.device is None)
            for source, column in given
        ]
        return self.tree.add_arrays(described), tuple(column or PICKS for _, column in given)

    def without_negatives(self, node: PlanNode, limit: int | None = None) -> PlanNode:
        """A node that leads nowhere for a negative index, or for one from `limit` on."""
        number = node.number if limit is None else self.tree.add_subset(node.number, range(limit))
        return replace(node, number=self.tree.add_subset(number, _ENDLESS), depth=node.depth + 2)

    def column(self, array: Any, path: str) -> Column:
        column, is_tensor = column_of(array, path), type(array) is torch.Tensor
        self.sample_types.add(type(array) if is_tensor or array.ndim > 1 else array.dtype.type)
        if column.is_channels_last and self.layout is BatchLayout.COLUMNAR:
            raise NotGatherableError(f"{path} is channels-last")
        if self.layout is BatchLayout.INDEXING and not _has_axes_in_order(array):
            raise NotGatherableError(f"{path} is transposed or broadcast")
        if column.is_channels_last and self.layout is not BatchLayout.COLLATE:
            return column._replace(is_channels_last=False)
        return column

    def finish(self, root: PlanNode, index_type: Any = int) -> CompiledDataset:
        if (sample_type := first_with_custom_rule(frozenset(self.sample_types))) is not None:
            raise NotGatherableError(
                f"default_collate_fn_map has a custom rule for {sample_type.__name__}"
            )
        columns, draws = [], 0
        for part in flattened(root.structure):
            if isinstance(part, Column):
                columns.append(part)
            else:
                columns += part.columns
                draws += part.draws
        if draws > 1:
            raise NotGatherableError("several random datasets would take their draws in turns")
        formats = list(map(_FORMAT_OF, columns))
        gather = self.tree.finish(root.number, formats, from_dlpack_capsule)
        return CompiledDataset(
            gather,
            root.structure,
            columns,
            self._arrays,
            self.operands,
            Context(self.layout, index_type),
            root.needs_index_type,
            self.is_memory_mapped,
            self.is_slow_to_read,
            draws == 1,
            self.holders,
            self.tables,
            self.need_for_workers,
            self.fewest_samples,
            self.piece_rows if all(each.device is None for each in columns) else sys.maxsize,
            self.has_own_draws,
            list(self.profiles),
        )


def _has_axes_in_order(array: Any) -> bool:
    strides = array.stride() if isinstance(array, torch.Tensor) else array.strides
    steps = [stride for stride, size in zip(strides, array.shape, strict=True) if size > 1]
    return all(outer > inner for outer, inner in pairwise([*steps, 0]))
