"""Reducing a tree of datasets to a gather plan, or finding what prevents it."""

import mmap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.utils.data as theirs

from croupier._core import GatherPlan, index_array
from croupier._inputs import NUMPY_ARRAYS, is_default_device_cpu, is_index_vector
from croupier._stock import stock
from croupier._torch_internals import (
    from_dlpack_capsule,
    has_stock_collate_rule,
    intercepts_operations,
)
from croupier.dataloader._columns import Column, numpy_column, tensor_column
from croupier.dataloader._obstacle import Obstacle
from croupier.dataloader._structure import Fields, Structure, columns_of
from croupier.dataset import ConcatDataset, Subset
from croupier.dataset._subset import COMPACT, compact_indices

# The router recurses, and a thread's stack can be small.
_DEEPEST = 200
_TOO_DEEP = (
    "the datasets are nested too deeply",
    "join them in one ConcatDataset, not by repeated +",
)

_ARRAYS = (torch.Tensor, *NUMPY_ARRAYS)

_USE_CONTAINERS = (
    "if its samples are rows of arrays, hold those in a TensorDataset or a StackDataset"
)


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
        return any(map(_is_memory_mapped, self.arrays))


def _is_memory_mapped(array: Any) -> bool:
    while (
        base := array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    ) is not None:
        array = base
    return isinstance(array, mmap.mmap)


def plan_for(dataset: object, *, as_workers: bool) -> Plan:
    """Raises `Obstacle` unless the plan provably gives what `default_collate` makes of samples."""
    if not is_default_device_cpu():
        raise Obstacle("torch's default device is not the CPU", "leave the default device alone")
    if intercepts_operations():
        raise Obstacle("a torch mode or forward-mode AD is active", "call iter(loader) outside it")
    planner = _Planner(as_workers)
    try:
        root = planner.node(dataset, "dataset")
    except RecursionError:
        raise Obstacle(*_TOO_DEEP) from None
    for sample_type in planner.sample_types:
        if not has_stock_collate_rule(sample_type):
            raise Obstacle(
                f"default_collate_fn_map has a custom rule for {sample_type.__name__}",
                "remove the rule, and apply it to the batches",
            )
    columns = [column.gathered_as for column in columns_of(root.structure)]
    planner.gather.finish(root.number, columns, from_dlpack_capsule)
    return Plan(planner.gather, root.structure, planner.arrays, as_workers)


class _Planner:
    def __init__(self, as_workers: bool) -> None:
        self.gather = GatherPlan()
        self.arrays: list[Any] = []
        self._as_workers = as_workers
        self.sample_types: set[type] = set()
        # The plan keeps every dataset alive, so no id is reused.
        self._nodes: dict[int, Node] = {}

    def node(self, dataset: Any, path: str) -> Node:
        if id(dataset) not in self._nodes:
            self._nodes[id(dataset)] = self._new_node(dataset, path)
        return self._nodes[id(dataset)]

    def _new_node(self, dataset: Any, path: str) -> Node:
        if type(dataset) in _ARRAYS:
            number, (column,) = self._add_arrays([(dataset, path)])
            return Node(number, column)
        container = _container_of(dataset, path)
        node = container.plan(self, dataset, path)
        if node.depth > _DEEPEST:
            raise Obstacle(*_TOO_DEEP)
        for name in (*container.attributes, COMPACT):
            if name in vars(dataset):
                self.gather.watch_entry(node.number, vars(dataset), name)
        return node

    def _add_arrays(self, items: list[tuple[Any, str]]) -> tuple[int, tuple[Column, ...]]:
        columns = tuple(self._column(*item) for item in items)
        self.arrays += [array for array, _ in items]
        described = [
            (array, column.is_channels_last, column.device is None)
            for (array, _), column in zip(items, columns, strict=True)
        ]
        return self.gather.add_arrays(described), columns

    def _column(self, array: Any, path: str) -> Column:
        if type(array) is torch.Tensor:
            self.sample_types.add(torch.Tensor)
            return tensor_column(array, path, as_workers=self._as_workers)
        self.sample_types.add(type(array) if array.ndim > 1 else array.dtype.type)
        return numpy_column(array, path, as_workers=self._as_workers)

    def tensor_dataset(self, dataset: Any, path: str) -> Node:
        return self._stack(_attribute(dataset, "tensors", path, tuple, list), f"{path}.tensors")

    def stack_dataset(self, dataset: Any, path: str) -> Node:
        parts = _attribute(dataset, "datasets", path, tuple, list, dict)
        return self._stack(parts, f"{path}.datasets")

    def _stack(self, parts: Any, path: str) -> Node:
        is_dict = type(parts) is dict
        keyed = parts.items() if is_dict else enumerate(parts)
        items = [(part, f"{path}[{key!r}]") for key, part in keyed]
        if not items:
            raise Obstacle(f"{path} is empty", "give it at least one array")
        structures: tuple[Structure, ...]
        if all(type(part) in _ARRAYS for part, _ in items):
            (number, structures), depth = self._add_arrays(items), 0
        else:
            children = [self.node(*item) for item in items]
            structures = tuple(child.structure for child in children)
            depth = max(child.depth for child in children) + 1
            number = self.gather.add_stack([child.number for child in children])
        if type(parts) is not tuple:
            self.gather.watch_items(number, parts)
        self.sample_types.add(dict if is_dict else tuple)
        return Node(number, Fields(structures, tuple(parts) if is_dict else None), depth)

    def subset(self, dataset: Any, path: str) -> Node:
        child = self.node(_attribute(dataset, "dataset", path), f"{path}.dataset")
        if (compact := compact_indices(dataset)) is not None:
            table = np.asarray(compact)
        else:
            table = _index_table(_attribute(dataset, "indices", path), f"{path}.indices")
        return Node(self.gather.add_subset(child.number, table), child.structure, child.depth + 1)

    def concat(self, dataset: Any, path: str) -> Node:
        parts = _attribute(dataset, "datasets", path, list)
        ends = _attribute(dataset, "cumulative_sizes", path, list)
        sizes = index_array([0, *ends])
        if sizes is None or len(ends) != len(parts) or (sizes := np.diff(sizes)).min(initial=0) < 0:
            raise Obstacle(
                f"{path}.cumulative_sizes does not describe its datasets",
                "make a new ConcatDataset after changing the list of datasets",
            )
        children = {
            at: self.node(parts[at], f"{path}.datasets[{at}]") for at in sizes.nonzero()[0].tolist()
        }
        if not children:
            raise Obstacle(f"{path} is empty", "give it some samples")
        first_at, first = next(iter(children.items()))
        for at, child in children.items():
            if child.structure != first.structure:
                raise Obstacle(
                    f"the samples of {path}.datasets[{at}] are {child.structure}, "
                    f"but those of datasets[{first_at}] are {first.structure}",
                    "give every child the same fields, dtypes and row shapes",
                )
        numbers = [children[at].number if at in children else None for at in range(len(parts))]
        depth = max(child.depth for child in children.values()) + 1
        return Node(self.gather.add_concat(numbers, parts, ends), first.structure, depth)


_METHODS = ("__getitem__", "__getitems__", "__len__", "__getattr__", "__getattribute__")


class _Container:
    """A class whose indexing is known, with the methods that it had when we were imported."""

    def __init__(
        self, cls: type, plan: Callable[[_Planner, Any, str], Node], *attributes: str
    ) -> None:
        self.cls = cls
        self.plan = plan
        self.attributes = attributes
        self.methods = {
            name: stock(cls, name) if name in vars(cls) else getattr(cls, name, None)
            for name in _METHODS
        }


_CONTAINERS = {
    container.cls: container
    for container in (
        _Container(theirs.TensorDataset, _Planner.tensor_dataset, "tensors"),
        _Container(theirs.StackDataset, _Planner.stack_dataset, "datasets"),
        _Container(theirs.Subset, _Planner.subset, "dataset", "indices"),
        _Container(Subset, _Planner.subset, "dataset", "indices"),
        _Container(theirs.ConcatDataset, _Planner.concat, "datasets", "cumulative_sizes"),
        _Container(ConcatDataset, _Planner.concat, "datasets", "cumulative_sizes"),
    )
}


def _container_of(dataset: object, path: str) -> _Container:
    cls = type(dataset)
    described = f"{path} is of type {cls.__name__}"
    if issubclass(cls, torch.Tensor | np.ndarray):
        raise Obstacle(f"{described}, a subclass with its own behaviour", "pass a plain array")
    container = next((_CONTAINERS[base] for base in cls.__mro__ if base in _CONTAINERS), None)
    if container is None:
        raise Obstacle(f"{described}, which has its own __getitem__", _USE_CONTAINERS)
    for name, method in container.methods.items():
        if getattr(cls, name, None) is not method or name in vars(dataset):
            raise Obstacle(f"{described}, which overrides {name}", "do that work on each batch")
    return container


def _attribute(dataset: object, name: str, path: str, *types: type) -> Any:
    """An attribute that is simply stored on the instance, so that a watch can see it change."""
    if hasattr(getattr(type(dataset), name, None), "__get__") or name not in vars(dataset):
        raise Obstacle(f"{path}.{name} is not a plain attribute", "set it in __init__")
    value = vars(dataset)[name]
    if types and type(value) not in types:
        raise Obstacle(
            f"{path}.{name} is of type {type(value).__name__}", f"make it a {types[0].__name__}"
        )
    return value


def _index_table(indices: Any, path: str) -> Any:
    # A list is checked item by item as it is read; its first item stands for it here.
    if type(indices) in (list, tuple) and index_array(list(indices[:1])) is not None:
        return indices if type(indices) is list else list(indices)
    if type(indices) is range and index_array([indices.start, indices.step]) is not None:
        return indices
    if is_index_vector(indices):
        return indices
    raise Obstacle(
        f"{path} is not a flat list, range, array or CPU tensor of integers",
        "make it one, such as numpy.array([int(indices[i]) for i in range(len(indices))])",
    )
