"""Reducing a tree of datasets to a gather plan, or finding what prevents it."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data

from croupier._core import index_array
from croupier._graph.errors import NotGatherableError, Remedy
from croupier._graph.front.binding import advice_for, plan_getitem
from croupier._graph.front.objects import class_attribute
from croupier._graph.lower.builder import (
    ARRAYS,
    BatchLayout,
    CompiledDataset,
    Context,
    PlanBuilder,
    PlanNode,
)
from croupier._graph.ops.dataframes import is_table
from croupier._graph.ops.subscripts import is_data
from croupier._graph.probes import MISSING
from croupier._inputs.numbers import index_type_of, is_index_vector
from croupier._torch.private import Need, lack_of
from croupier._torch.settings import unknown_setting
from croupier._torch.tensors import default_device_type, intercepts_operations
from croupier._torch.unpatched import unpatched
from croupier.dataset import ArrayDataset, ConcatDataset, Subset, WindowDataset
from croupier.dataset._subset import COMPACT, compact_indices
from croupier.dataset._transformed import TransformedDataset, TransformedPart
from croupier.dataset._window import all_windows

# The router recurses, and a thread's stack can be small.
_DEEPEST = 200
_TOO_DEEP = "the datasets are nested too deeply", Remedy.JOIN

# Planning a part takes as long as reading about this many samples one at a time.
_SAMPLES_PER_PART = 5
# So many parts take some hundredths of a second.
_PARTS_AT_ONCE = 1000
# torch lists its shuffle before the first batch. A part takes as long as 2,000 rows of that, so
# planning one for each 400 rows makes the first batch about five times as late as torch's.
_ROWS_PER_EARLY_PART = 400


class TooManyPartsError(Exception):
    """Planning all the parts of a concatenation would hold up the first batch."""


def compile_dataset(
    dataset: object,
    layout: BatchLayout,
    index_type: Any = int,
    *,
    is_urgent: bool = False,
    caches: bool = False,
) -> CompiledDataset:
    """Raises `NotGatherableError` unless a gather provably gives what `default_collate` would."""
    if lack := lack_of(Need.TENSORS, Need.COLLATE):
        raise NotGatherableError(lack)
    if default_device_type() != "cpu":
        raise NotGatherableError("torch's default device is not the CPU")
    if intercepts_operations():
        raise NotGatherableError("a torch mode or forward-mode AD is active")
    planner = _Planner(
        Context(layout, index_type, caches=caches), _PARTS_AT_ONCE if is_urgent else math.inf
    )
    try:
        return planner.finish(planner.node(dataset, "dataset"), index_type)
    except RecursionError:
        raise NotGatherableError(*_TOO_DEEP) from None


class _Planner(PlanBuilder):
    def __init__(self, context: Context, parts_allowed: float) -> None:
        super().__init__(context.layout)
        self._context = context
        # Each with its dataset, so that no id is reused.
        self._nodes: dict[tuple[Any, ...], tuple[PlanNode, object]] = {}
        self._parts_allowed = parts_allowed
        # The `TransformedDataset`s whose transforms have yet to be applied, the innermost first.
        self._transformed: tuple[TransformedDataset, ...] = ()

    def _key(self, dataset: Any) -> tuple[Any, ...]:
        return id(dataset), self._context, *map(id, self._transformed)

    def node(self, dataset: Any, path: str, **changes: Any) -> PlanNode:
        """The dataset's node, planned once. `changes` are to the context of the one around it."""
        outer = self._context
        if changes and any(getattr(outer, name) is not new for name, new in changes.items()):
            self._context = outer._replace(**changes)
        if (known := self._nodes.get(key := self._key(dataset))) is None:
            known = self._nodes[key] = self._new_node(dataset, path), dataset
        self._context = outer
        return known[0]

    def _new_node(self, dataset: Any, path: str) -> PlanNode:
        is_array = _is_numeric_array(dataset)
        self.holders.append(dataset)
        container = None if is_array else _container_of(dataset, path)
        if self._transformed and not (container and container.only_routes):
            part = reduce(TransformedPart, self._transformed, dataset)
            return plan_getitem(self, part, path, self._context)
        if container is None:
            return self.array(dataset, path) if is_array else self._hand_written(dataset, path)
        node = container.plan(self, dataset, path)
        if node.depth > _DEEPEST:
            raise NotGatherableError(*_TOO_DEEP)
        for name in (*container.attributes, COMPACT):
            if name in vars(dataset):
                self.tree.watch_entry(node.number, vars(dataset), name)
        return node

    def _hand_written(self, dataset: Any, path: str) -> PlanNode:
        described = f"{path} is of type {type(dataset).__name__}"
        if is_table(dataset):
            raise NotGatherableError(f"{described}, which is read by its labels")
        if not is_data(dataset):
            if class_attribute(dataset, "__getattr__") is not MISSING:
                raise NotGatherableError(f"{described}, which has __getattr__", advice_for(dataset))
            has_own = "__getitems__" in getattr(dataset, "__dict__", ())
            if has_own or class_attribute(dataset, "__getitems__") not in (MISSING, None):
                raise NotGatherableError(f"{described}, which has __getitems__")
        return plan_getitem(self, dataset, path, self._context)

    def _columns(self, columns: Any, path: str) -> PlanNode:
        """A node whose samples are these containers, with a row in place of each array."""
        if not isinstance(columns, Mapping | Sequence) or isinstance(columns, str | bytes):
            return self.node(columns, path)
        return self.stack(columns, path, self._columns, type(columns))

    def array_dataset(self, dataset: Any, path: str) -> PlanNode:
        return self._columns(_attribute(dataset, "arrays", path), f"{path}.arrays")

    def windows(self, dataset: Any, path: str) -> PlanNode:
        array = _attribute(dataset, "array", path, *ARRAYS)
        length, stride = (_attribute(dataset, name, path, int) for name in ("length", "stride"))
        self.column(array, f"{path}.array")
        if not (0 < length <= len(array) and stride > 0):
            raise NotGatherableError(f"{path} has no windows")
        starts = None if dataset.groups is None else dataset._starts()
        node = self.array(
            all_windows(array, length, stride if starts is None else 1), f"{path}.array"
        )
        self.tree.watch_array(node.number, array)
        self.holders.append(array)
        if starts is None:
            return node
        return PlanNode(self.tree.add_subset(node.number, starts), node.structure, 1)

    def transformed(self, dataset: Any, path: str) -> PlanNode:
        outer, self._transformed = self._transformed, (dataset, *self._transformed)
        node = self.node(
            _attribute(dataset, "dataset", path), f"{path}.dataset", reads_batches=False
        )
        self._transformed = outer
        return node

    def tensor_dataset(self, dataset: Any, path: str) -> PlanNode:
        parts = _attribute(dataset, "tensors", path, tuple, list)
        return self.stack(parts, f"{path}.tensors", self.node, tuple)

    def stack_dataset(self, dataset: Any, path: str) -> PlanNode:
        parts = _attribute(dataset, "datasets", path, tuple, list, dict)
        return self.stack(
            parts, f"{path}.datasets", self.node, dict if type(parts) is dict else tuple
        )

    def subset(self, dataset: Any, path: str) -> PlanNode:
        if (compact := compact_indices(dataset)) is not None:
            table, index_type = np.asarray(compact), int
        else:
            table = _index_table(_attribute(dataset, "indices", path), f"{path}.indices")
            index_type = index_type_of(table)
            self.tables.append(table)
        inner = _attribute(dataset, "dataset", path)
        child = self.node(inner, f"{path}.dataset", index_type=index_type)
        number = self.tree.add_subset(child.number, table, child.needs_index_type)
        return PlanNode(number, child.structure, child.depth + 1)

    def concat(self, dataset: Any, path: str) -> PlanNode:
        parts = _attribute(dataset, "datasets", path, list)
        ends = _attribute(dataset, "cumulative_sizes", path, list)
        self.holders += parts, ends
        sizes = index_array([0, *ends])
        if sizes is None or len(ends) != len(parts) or (sizes := np.diff(sizes)).min(initial=0) < 0:
            raise NotGatherableError(f"{path}.cumulative_sizes does not describe its datasets")
        children = self._parts_of(path, parts, sizes)
        if not children:
            raise NotGatherableError(f"{path} is empty")
        first_at, first = next(iter(children.items()))
        for at, child in children.items():
            if child.structure != first.structure:
                if str(child.structure) == str(first.structure):
                    raise NotGatherableError(
                        f"{path}.datasets[{at}] and datasets[{first_at}] compute their samples "
                        "by other code, or from other objects",
                        Remedy.MATERIALIZE,
                    )
                raise NotGatherableError(
                    f"the samples of {path}.datasets[{at}] are {child.structure}, "
                    f"but those of datasets[{first_at}] are {first.structure}"
                )
        numbers = [children[at].number if at in children else None for at in range(len(parts))]
        depth = max(child.depth for child in children.values()) + 1
        needs_type = any(child.needs_index_type for child in children.values())
        return PlanNode(
            self.tree.add_concat(numbers, parts, ends), first.structure, depth, needs_type
        )

    def _parts_of(self, path: str, parts: list[Any], sizes: Any) -> dict[int, PlanNode]:
        """The nodes of the parts that have samples, by position."""
        filled, rows = sizes.nonzero()[0], int(sizes.sum())
        most_parts = max(_PARTS_AT_ONCE // 4, rows // _SAMPLES_PER_PART)
        if len(filled) > most_parts and len(set(map(id, parts))) > most_parts:
            raise NotGatherableError(
                f"{path} has {len(filled)} parts, which are too small to repay planning them",
                Remedy.MATERIALIZE,
            )
        self._parts_allowed += rows // _ROWS_PER_EARLY_PART - len(set(map(id, parts)))
        if self._parts_allowed < 0:
            raise TooManyPartsError
        return {
            at: self.node(parts[at], f"{path}.datasets[{at}]", reads_batches=False)
            for at in filled.tolist()
        }


_METHODS = ("__getitem__", "__getitems__", "__len__", "__getattr__", "__getattribute__")


class _Container:
    """A class whose indexing is known, with the methods that it had when we were imported."""

    def __init__(
        self, cls: type, plan: Callable[[_Planner, Any, str], PlanNode], *attributes: str
    ) -> None:
        self.cls = cls
        self.torch_class = next(
            each for each in cls.__mro__ if each.__module__.startswith("torch.")
        )
        self.plan = plan
        self.attributes = attributes
        # Whether each of its samples is one of a dataset inside.
        self.only_routes = plan in (_Planner.subset, _Planner.concat, _Planner.transformed)
        self.methods = {
            name: unpatched(cls, name) if name in vars(cls) else getattr(cls, name, None)
            for name in _METHODS
        }


_CONTAINERS = {
    container.cls: container
    for container in (
        _Container(torch_data.TensorDataset, _Planner.tensor_dataset, "tensors"),
        _Container(ArrayDataset, _Planner.array_dataset, "arrays"),
        _Container(WindowDataset, _Planner.windows, "array", "length", "stride", "groups"),
        _Container(TransformedDataset, _Planner.transformed, "dataset"),
        _Container(torch_data.StackDataset, _Planner.stack_dataset, "datasets"),
        _Container(torch_data.Subset, _Planner.subset, "dataset", "indices"),
        _Container(Subset, _Planner.subset, "dataset", "indices"),
        _Container(torch_data.ConcatDataset, _Planner.concat, "datasets", "cumulative_sizes"),
        _Container(ConcatDataset, _Planner.concat, "datasets", "cumulative_sizes"),
    )
}


def _container_of(dataset: object, path: str) -> _Container | None:
    """The known class whose methods `dataset` has. None if its `__getitem__` is its own."""
    cls: Any = type(dataset)
    if (container := _CONTAINERS.get(cls)) is None:
        if issubclass(cls, torch.Tensor | np.ndarray) and cls not in ARRAYS:
            reason = f"{path} is of type {cls.__name__}, a subclass with its own behaviour"
            raise NotGatherableError(reason)
        container = next((_CONTAINERS[base] for base in cls.__mro__ if base in _CONTAINERS), None)
    if container is None or cls.__getitem__ is not container.methods["__getitem__"]:
        return None
    if unknown := unknown_setting(dataset, container.torch_class):
        raise NotGatherableError(unknown)
    stored = vars(dataset)
    for name, method in container.methods.items():
        if getattr(cls, name, None) is not method or name in stored:
            raise NotGatherableError(f"{path} is of type {cls.__name__}, which overrides {name}")
    return container


def _is_numeric_array(value: Any) -> bool:
    return type(value) in ARRAYS and getattr(value.dtype, "kind", "f") not in "OUS"


def _attribute(dataset: object, name: str, path: str, *types: type) -> Any:
    """An attribute that is simply stored on the instance, so that a watch can see it change."""
    # A data descriptor, such as a property, overrides the instance's own attribute.
    is_overridden = inspect.isdatadescriptor(class_attribute(dataset, name))
    if is_overridden or name not in getattr(dataset, "__dict__", ()):
        raise NotGatherableError(f"{path}.{name} is not a plain attribute")
    value = vars(dataset)[name]
    if types and type(value) not in types:
        raise NotGatherableError(f"{path}.{name} is of type {type(value).__name__}")
    return value


def _index_table(indices: Any, path: str) -> Any:
    # A list is checked item by item as it is read; only its first item is checked here.
    if type(indices) in (list, tuple) and index_array(list(indices[:1])) is not None:
        return indices if type(indices) is list else list(indices)
    if type(indices) is range and index_array([indices.start, indices.step]) is not None:
        return indices
    if is_index_vector(indices):
        return indices
    raise NotGatherableError(f"{path} is not a flat list, range, array or CPU tensor of integers")
