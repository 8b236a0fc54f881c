"""A gather plan, and building one from its arrays up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from croupier._core import GatherPlan
from croupier._inputs import NUMPY_ARRAYS
from croupier._torch_internals import from_dlpack_capsule, has_stock_collate_rule
from croupier.dataloader._columns import Column, numpy_column, tensor_column
from croupier.dataloader._obstacle import Obstacle
from croupier.dataloader._structure import Fields, Structure, columns_of
from croupier.dataset._memmaps import memmap_behind

ARRAYS = (torch.Tensor, *NUMPY_ARRAYS)


class Node(NamedTuple):
    number: int
    structure: Structure
    depth: int = 0


@dataclass(frozen=True)
class Plan:
    gather: GatherPlan
    structure: Structure
    # Every array, in the order that `gather` numbers them.
    arrays: list[Any]
    # torch's workers make every batch contiguous.
    as_workers: bool

    @property
    def is_memory_mapped(self) -> bool:
        return any(memmap_behind(array) is not None for array in self.arrays)


class PlanBuilder:
    def __init__(self, as_workers: bool) -> None:
        self.gather = GatherPlan()
        self._as_workers = as_workers
        self._arrays: list[Any] = []
        self._sample_types: set[type] = set()

    def array(self, array: Any, path: str) -> Node:
        number, (column,) = self._add_arrays([(array, path)])
        return Node(number, column)

    def stack(
        self, parts: Any, path: str, plan_part: Callable[[Any, str], Node], sample_type: type
    ) -> Node:
        """A node whose samples are containers like `parts`, with a sample of each part in them."""
        keys = tuple(parts) if isinstance(parts, Mapping) else None
        keyed = enumerate(parts) if keys is None else parts.items()
        items = [(part, f"{path}[{key!r}]") for key, part in keyed]
        if not items:
            raise Obstacle(f"{path} is empty", "give it at least one array")
        structures: tuple[Structure, ...]
        if all(type(part) in ARRAYS for part, _ in items):
            (number, structures), depth = self._add_arrays(items), 0
        else:
            children = [plan_part(*item) for item in items]
            structures = tuple(child.structure for child in children)
            depth = max(child.depth for child in children) + 1
            number = self.gather.add_stack([child.number for child in children])
        if isinstance(parts, list | dict):
            self.gather.watch_items(number, parts)
        self._sample_types.add(sample_type)
        special = None if sample_type in (tuple, list, dict) else sample_type
        return Node(number, Fields(structures, keys, special, parts), depth)

    def _add_arrays(self, items: list[tuple[Any, str]]) -> tuple[int, tuple[Column, ...]]:
        columns = tuple(self.column(*item) for item in items)
        self._arrays += [array for array, _ in items]
        described = [
            (array, column.is_channels_last, column.device is None)
            for (array, _), column in zip(items, columns, strict=True)
        ]
        return self.gather.add_arrays(described), columns

    def column(self, array: Any, path: str) -> Column:
        if type(array) is torch.Tensor:
            self._sample_types.add(torch.Tensor)
            return tensor_column(array, path, as_workers=self._as_workers)
        self._sample_types.add(type(array) if array.ndim > 1 else array.dtype.type)
        return numpy_column(array, path, as_workers=self._as_workers)

    def finish(self, root: Node) -> Plan:
        for sample_type in self._sample_types:
            if not has_stock_collate_rule(sample_type):
                raise Obstacle(
                    f"default_collate_fn_map has a custom rule for {sample_type.__name__}",
                    "remove the rule, and do its work in batch_transform=",
                )
        columns = [column.gathered_as for column in columns_of(root.structure)]
        self.gather.finish(root.number, columns, from_dlpack_capsule)
        return Plan(self.gather, root.structure, self._arrays, self._as_workers)
