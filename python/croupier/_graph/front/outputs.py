"""The steps that turn what `__getitem__` returns into what collating it would give."""

import copy
from collections import Counter
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import torch

from croupier._graph.examples import ARRAY_TYPES, dtype_of, form_of, shape_of
from croupier._graph.lower import structure
from croupier._graph.lower.builder import BatchLayout
from croupier._graph.lower.structure import as_fields_of_sequence
from croupier._graph.nodes import Register
from croupier._graph.ops import ragged
from croupier._graph.ops.each import is_call, own_objects
from croupier._graph.ops.items import is_contiguous, is_small, picked_numbers, repeated
from croupier._graph.ops.numbers import as_array
from croupier._graph.ops.rows import input_for
from croupier._graph.probes import Guard, is_constant
from croupier._graph.symbols import (
    Array,
    Cells,
    File,
    Item,
    Memory,
    Picture,
    Rendered,
    Shared,
    UnprovenError,
    value_of,
)
from croupier._graph.trace import Input, Trace
from croupier._inspect.arrays import stacks_channels_last
from croupier._inspect.samples import is_builtin_container, is_plain_data, leaves_of, map_leaves
from croupier.collate._columnar import Form, Packed, Records
from croupier.collate._default import default_leaf
from croupier.collate._walk import Field, Leaf, walk

# As torch aligns its tensors, since BLAS can round by alignment.
_ALIGNMENT = 64


def as_columns(trace: Trace, sample: Any) -> Any:
    """The sample with an `Input` of the gather for each array, or None if it needs any step."""
    columns = map_leaves(partial(_as_column, trace), sample, is_filled)
    return None if None in leaves_of(columns, is_filled) else columns


def is_filled(value: Any) -> bool:
    return is_builtin_container(value) and bool(value)


def _as_column(trace: Trace, field: Any) -> Input | None:
    if type(field) is not Array or not field.rows or not (column := input_for(trace, field.rows)):
        return None
    if field.is_raw_row:
        column = column._replace(keeps_memory_format=True)
    elif type(example := _collatable(trace, field)) is list or _is_channels_last(trace, example):
        return None
    else:
        column = column._replace(gives_tensors=isinstance(example, torch.Tensor))
    trace.unread.pop(field.rows.lookup, None)
    return column


class Outputs:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._is_columnar = trace, trace.context.layout is BatchLayout.COLUMNAR
        self._delivered: set[Register] = set()
        self._has_encoding = False
        # By path, the fields that are not containers.
        self._fields: dict[tuple[Hashable, ...], Any] = {}

    def leaves(self) -> tuple[structure.Leaf, ...]:
        fields = self._fields.values()
        memories = Counter(each.memory for each in fields if type(each) is Array)
        leaves = (
            structure.Leaf(path, *_facts_of(each, memories)) for path, each in self._fields.items()
        )
        # A tokenizer's real result also knows its words and their places.
        return tuple(
            each._replace(is_exact=False) if self._has_encoding else each for each in leaves
        )

    def are_made_one_by_one(self) -> bool:
        """Whether the graph would only call the user's lines on the items of lists, and stack."""
        trace, fields = self._trace, self._fields.values()
        if self._is_columnar or trace.costly or any(each.layout for each in trace.inputs):
            return False
        is_batched = any(type(each) in (Array, Rendered) for each in fields)
        has_arrays = any(
            type(each) is Item and type(each.example) in ARRAY_TYPES for each in fields
        )
        is_of_lists = all(each.source is not None for each in trace.inputs)
        return is_of_lists and has_arrays and not is_batched and any(map(is_call, trace.nodes))

    def of(self, sample: Any, path: tuple[Hashable, ...] = ()) -> tuple[Register, str]:
        """The register of the batch, and a description of it."""
        if is_filled(sample):
            return self._container(sample, path)
        field = as_array(self._trace, sample) if type(sample) is Cells else sample
        self._fields[path] = field
        if type(field) in (Picture, File):
            raise UnprovenError("it returns a Pillow image or a file")
        if type(field) is Rendered:
            return self._image(field)
        if type(field) is Array:
            return self._array(field)
        return self._objects(field if type(field) is Item else _repeated(self._trace, field))

    def _container(self, sample: Any, path: tuple[Hashable, ...]) -> tuple[Register, str]:
        trace, keys = self._trace, tuple(sample) if type(sample) is dict else None
        trace.sample_types.add(type(sample))
        entries = sample.items() if keys else enumerate(sample)
        parts, texts = zip(*(self.of(each, (*path, key)) for key, each in entries), strict=True)
        build = _records if self._is_columnar else _dict_of if keys else _list_of
        text = ", ".join(map("{!r}: {}".format, keys, texts) if keys else texts)
        batch = trace.step(build, type(sample), keys, *parts)
        for fields, first in trace.encodings:
            if fields is sample:
                if first is None:
                    raise UnprovenError("it returns a tokenizer's own result for one sample")
                batch, self._has_encoding = trace.step(_as_encoding, first(), batch), True
        return batch, f"{{{text}}}" if keys else f"({text})"

    def _image(self, image: Rendered) -> tuple[Register, str]:
        trace, register, dtype = self._trace, image.load(), str(image.dtype).removeprefix("torch.")
        trace.sample_types.add(torch.Tensor)
        if register in self._delivered:
            register = trace.step(_own, register, None, len(trace.nodes))
        self._delivered.add(register)
        if self._is_columnar:
            register = trace.step(Packed, register, None, Form.TENSOR)
        return register, f"{dtype}[{image.channels}, height, width] tensor"

    def _objects(self, item: Item) -> tuple[Register, str]:
        trace, name = self._trace, type(item.example).__name__
        if not is_plain_data(item.example):
            raise UnprovenError(f"a sample holds a {name}, which is not plain data")
        if self._is_columnar:
            return own_objects(trace, item), name
        if (numbers := picked_numbers(trace, item, _collate)) and numbers not in self._delivered:
            self._delivered.add(numbers)
            trace.sample_types.add(type(item.example))
            return numbers, name
        leaf = default_leaf if trace.context.layout is BatchLayout.COLLATE else _contiguous_leaf
        # The number keeps a field that is returned twice from sharing one batch.
        return trace.step(_collate, item.register, leaf, len(trace.nodes)), name

    def _array(self, array: Array) -> tuple[Register, str]:
        trace, example = self._trace, _collatable(self._trace, array)
        shape, form, register = shape_of(example), form_of(example), array.register
        is_channels_last = _is_channels_last(trace, example)
        if is_channels_last if self._is_columnar else form is Form.PYTHON and len(shape) > 1:
            raise UnprovenError("it returns nested lists, or a channels-last array for collate_fn")
        is_taken = trace.owner_of(register) in self._delivered
        self._delivered.add(trace.owner_of(register))
        if is_taken or register not in trace.inputs.values():
            strides = torch.empty((2, *shape[bool(array.lengths) :]), device="meta").stride()
            register = trace.step(_own, register, None if is_taken else strides, len(trace.nodes))
        if self._is_columnar:
            is_bare = isinstance(example, np.ndarray) and not shape
            register = trace.step(
                Packed, register, array.lengths, Form.NUMPY_WITHOUT_AXES if is_bare else form
            )
        else:
            if array.lengths:
                register = trace.step(ragged.stacked, register, array.lengths, None)
            if type(example) is list:
                register = trace.step(_transposed, register)
            elif is_channels_last:
                register = trace.step(_channels_last, register)
        sizes = ", ".join(map(str, ("n", *shape[1:]) if array.varies else shape))
        kind = {Form.TENSOR: "tensor", Form.NUMPY: "array"}.get(form, "list" if shape else "number")
        return register, f"{str(dtype_of(example)).removeprefix('torch.')}[{sizes}] {kind}"


def _repeated(trace: Trace, field: Any) -> Item:
    """A field that is the same for every sample."""
    if type(field) is Shared:
        trace.ask(Guard.NONE, is_plain_data, field)
    elif not is_constant(field):
        raise UnprovenError("it returns something that is not data")
    return Item.of([value_of(field)], repeated(trace, field))


def _facts_of(field: Any, memories: Counter[Memory]) -> tuple[int | None, bool]:
    """The `axes` and `is_exact` of the field's `Leaf`."""
    if type(field) is Rendered:
        return 3, False
    if type(field) is not Array:
        # What is worked out for each batch stands for one object in each sample.
        return None, type(field) is not Shared or field.register is None
    example = field.example
    is_number = isinstance(example, int | float | np.generic)
    is_own = field.memory.is_fresh and memories[field.memory] == 1 and is_small(example)
    is_compact = form_of(example) is Form.PYTHON or is_number or is_contiguous(example)
    return len(shape_of(example)), is_number or (is_own and is_compact)


def _collatable(trace: Trace, array: Array) -> Any:
    example = array.example
    if type(example) is list and len(set(map(type, example))) > 1:
        raise UnprovenError("it returns a list of mixed types")
    trace.sample_types |= {type(example), *map(type, example[:1] if type(example) is list else ())}
    return example


def _is_channels_last(trace: Trace, example: Any) -> bool:
    is_array = isinstance(example, torch.Tensor | np.ndarray)
    keeps_formats = trace.context.layout is not BatchLayout.COLLATE_IN_A_WORKER
    return is_array and keeps_formats and stacks_channels_last(example)


def _own(batch: torch.Tensor, strides: tuple[int, ...] | None, _: int) -> torch.Tensor:
    """A copy that is laid out as `torch.stack` would, unless the batch has these strides."""
    if batch.stride() != strides or batch.data_ptr() % _ALIGNMENT:
        return batch.new_empty(batch.shape).copy_(batch)
    return batch


def _transposed(batch: torch.Tensor) -> list[torch.Tensor]:
    return [column.new_empty(column.shape).copy_(column) for column in batch.unbind(1)]


def _channels_last(batch: torch.Tensor) -> torch.Tensor:
    images = batch.flatten(0, 1).movedim(1, -1)
    return images.new_empty(images.shape).copy_(images).movedim(-1, 1).view(batch.shape)


def _collate(objects: list[Any], leaf: Leaf = default_leaf, _: int = 0) -> Any:
    return walk(objects.copy(), Field(objects), leaf)


def _contiguous_leaf(column: Any, field: Field) -> Any:
    """Collates as a worker does, which keeps no channels-last format."""
    batch = default_leaf(column, field)
    return batch.contiguous() if isinstance(batch, torch.Tensor) and batch.ndim > 4 else batch


def _list_of(_: type, __: None, *parts: Any) -> list[Any]:
    return as_fields_of_sequence(parts)


def _dict_of(_: type, keys: tuple[Any, ...], *parts: Any) -> dict[Any, Any]:
    return dict(zip(keys, parts, strict=False))


def _records(cls: type, keys: tuple[Any, ...] | None, *parts: Any) -> Records:
    return Records(cls(parts if keys is None else zip(keys, parts, strict=True)))


def _as_encoding(first: Any, batch: Any) -> Any:
    encoding = copy.copy(first)
    encoding.data = batch.columns if type(batch) is Records else batch
    return Records(encoding) if type(batch) is Records else encoding
