"""Padding the samples of one field into one tensor."""

from functools import reduce
from typing import Any, NoReturn

import numpy as np
import torch

from croupier import _core
from croupier._inspect.arrays import TORCH_DTYPES, is_raw_cpu_tensor
from croupier._torch.tensors import HAS_EXCHANGE_API
from croupier.collate._columnar import Packed
from croupier.collate._context import current_allocator
from croupier.collate._default import NUMBER_DTYPES
from croupier.collate._walk import Field


def pad_column(
    column: Any, field: Field, sizes: list[int], width: int, value: float, is_left: bool
) -> torch.Tensor:
    """Pads the samples, whose first axes have `sizes`, to `width`."""
    if type(column) is Packed and any(sizes):
        return _spread(column.rows, field, sizes, width, value, is_left)
    out = _of_like_tensors(column, sizes, width, value, is_left) if HAS_EXCHANGE_API else None
    if out is not None:
        return out
    # Empty samples do not decide the dtype or the shape: `np.array([])` is float64.
    filled = {at: sample for at, sample in enumerate(column) if sizes[at]} or {0: column[0]}
    first = next(iter(filled.values()))
    kind = (type(first[0]) if first else int) if type(first) is list else None
    if kind in NUMBER_DTYPES and fits(value, NUMBER_DTYPES[kind]):
        out = current_allocator()((len(column), width), NUMBER_DTYPES[kind]).fill_(value)
        if _core.write_numbers(out, column, kind, is_left):
            return out

    return _spread(_concatenate(filled, field), field, sizes, width, value, is_left)


def _of_like_tensors(
    column: Any, sizes: list[int], width: int, value: float, is_left: bool
) -> torch.Tensor | None:
    if not (sizes[0] and is_raw_cpu_tensor(first := column[0]) and fits(value, first.dtype)):
        return None
    out = current_allocator()((len(sizes), width, *first.shape[1:]), first.dtype).fill_(value)
    return out if _core.pad_tensors(out, column, is_left) else None


def _spread(
    rows: torch.Tensor, field: Field, sizes: list[int], width: int, value: float, is_left: bool
) -> torch.Tensor:
    # Where nothing is padded, the dtype need not hold the value.
    value = 0 if min(sizes) == width else _fitting(value, rows.dtype, field)
    shape = (len(sizes), width, *rows.shape[1:])
    if is_raw_cpu_tensor(rows):
        out = current_allocator()(shape, rows.dtype).fill_(value)
        _core.spread_rows(out, rows.contiguous(), sizes, width, is_left)
        return out
    out = rows.new_full(shape, value)
    for position, (size, part) in enumerate(zip(sizes, rows.split(sizes), strict=True)):
        start = width - size if is_left else 0
        out[position, start : start + size] = part
    return out


def pad_along(
    axes: tuple[int, ...],
    column: Any,
    field: Field,
    lengths: list[list[int]],
    widths: list[int],
    value: float,
    is_left: bool,
) -> torch.Tensor:
    """Pads the samples along `axes`. `lengths` and `widths` have an entry for each axis."""
    axis, sizes, width = axes[0], lengths[0], widths[0]
    if axes == (0,):
        return pad_column(column, field, sizes, width, value, is_left)
    arrays = [_as_array(sample, field, position) for position, sample in enumerate(column)]
    if len(axes) > 1:
        return _pad_each(arrays, field, dict(zip(axes, widths, strict=True)), value, is_left)
    moved = [
        each.movedim(axis, 0) if isinstance(each, torch.Tensor) else np.moveaxis(each, axis, 0)
        for each in arrays
    ]
    return pad_column(moved, field, sizes, width, value, is_left).movedim(1, axis + 1).contiguous()


def _pad_each(
    arrays: list[Any], field: Field, widths: dict[int, int], value: float, is_left: bool
) -> torch.Tensor:
    """Pads each axis in `widths` to its width."""
    tensors = list(map(_as_tensor, arrays))
    shapes = [tuple(widths.get(*each) for each in enumerate(tensor.shape)) for tensor in tensors]
    if position := next((at for at, each in enumerate(shapes) if each != shapes[0]), 0):
        _refuse_shapes(field, {0: tensors[0], position: tensors[position]})
    filled = [each for each in tensors if each.numel()] or tensors
    dtype = reduce(torch.promote_types, (each.dtype for each in filled))
    is_padded = any(each.shape != shapes[0] for each in tensors)
    shape, value = (len(tensors), *shapes[0]), _fitting(value, dtype, field) if is_padded else 0
    if all(map(is_raw_cpu_tensor, tensors)):
        out = current_allocator()(shape, dtype).fill_(value)
    else:
        out = tensors[0].new_full(shape, value, dtype=dtype)
    for position, tensor in enumerate(tensors):
        sizes = zip(tensor.shape, shapes[0], strict=True)
        box = (slice(full - size, full) if is_left else slice(size) for size, full in sizes)
        out[position, *box] = tensor
    return out


def _refuse_shapes(field: Field, unlike: dict[int, Any]) -> NoReturn:
    first, second = (
        f"{field.sample(at)} has shape {tuple(each.shape)}" for at, each in unlike.items()
    )
    raise RuntimeError(
        f"cannot pad {field}: {first}, but {second}. Give each axis that differs in axis="
    )


def _as_tensor(array: Any) -> torch.Tensor:
    return torch.from_numpy(array.copy()) if isinstance(array, np.ndarray) else array


def _concatenate(samples: dict[int, Any], field: Field) -> torch.Tensor:
    """The samples' rows end to end, in the dtype that holds them all."""
    arrays = [_as_array(sample, field, position) for position, sample in samples.items()]
    positions = list(samples)
    for position, array in zip(positions, arrays, strict=True):
        if array.shape[1:] != arrays[0].shape[1:]:
            _refuse_shapes(field, {positions[0]: arrays[0], position: array})
    if all(isinstance(array, np.ndarray) for array in arrays):
        rows = np.concatenate(arrays)
        if rows.dtype.kind == "f" and all(array.dtype.kind != "f" for array in arrays):
            raise TypeError(f"cannot pad {field}: no integer dtype holds both uint64 and int64")
        return torch.from_numpy(rows)
    return torch.cat(list(map(_as_tensor, arrays)))


def _as_array(sample: Any, field: Field, position: int) -> Any:
    if isinstance(sample, torch.Tensor):
        return sample
    try:
        array = np.asarray(sample)
    except ValueError:
        raise RuntimeError(
            f"cannot pad {field}: {field.sample(position)} is ragged, so it has no one shape"
        ) from None
    if array.dtype not in TORCH_DTYPES:
        raise TypeError(
            f"cannot pad {field}: {field.sample(position)} has dtype {array.dtype}, "
            "which no tensor has"
        )
    return array


def _fitting(value: float, dtype: torch.dtype, field: Field) -> float:
    if not fits(value, dtype):
        raise ValueError(
            f"cannot pad {field} with {value}, which its dtype {dtype} cannot hold; "
            "give pad_value as a dict, with a value for each field that needs one"
        )
    return value


def fits(value: float, dtype: torch.dtype) -> bool:
    """Whether `dtype` holds `value`. torch would silently wrap -100 in uint8, or make it True."""
    if dtype.is_floating_point or dtype.is_complex:
        return not torch.finfo(dtype).max < abs(value) < float("inf")
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low <= value <= high and value == int(value)
