from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, final

import numpy as np
import torch
from numpy.typing import NDArray

__all__ = [
    "Batches",
    "DirectFetch",
    "Gather",
    "GatherPlan",
    "ImageKernel",
    "ImageMoves",
    "ImageStep",
    "IndicesRequested",
    "KeysAt",
    "PackedRows",
    "Pass",
    "PriorityTree",
    "PrivateGenerator",
    "Recycler",
    "StalePlanError",
    "Stopwatch",
    "Stream",
    "balanced_stream",
    "check_weights",
    "class_batch_stream",
    "dict_columns",
    "has_only_type",
    "index_array",
    "ints_in",
    "join_numbers",
    "lengths_of",
    "locate",
    "locate_one",
    "mixture_stream",
    "pad_tensors",
    "permutation",
    "pick",
    "pick_from",
    "pick_numbers",
    "populate",
    "powers_of",
    "require_room",
    "sequence_columns",
    "spread_rows",
    "stack_arrays",
    "stack_scalars",
    "stack_tensors",
    "stratified_order",
    "token_batch_stream",
    "write_numbers",
]

@final
class PrivateGenerator:
    def __new__(cls, seed: int) -> Self: ...

@final
class KeysAt:
    def __new__(cls, owner: object, name: str, blocks: Iterator[bytes]) -> Self: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...

@final
class PriorityTree:
    def __new__(cls, priorities: NDArray[np.float64], alpha: float) -> Self: ...
    def update(self, indices: NDArray[np.int64], priorities: NDArray[np.float64]) -> None: ...
    def draw(self, key: int, start: int, step: int, count: int) -> NDArray[np.int64]: ...
    def importance(self, indices: NDArray[np.int64], beta: float) -> NDArray[np.float64]: ...

@final
class Stopwatch:
    def __new__(cls) -> Self: ...
    def time(self, results: Iterator[Any], are_alike: bool) -> Iterator[Any]: ...
    @property
    def results(self) -> int: ...
    def read(self) -> tuple[float, float, float]: ...

@final
class Stream:
    @staticmethod
    def sequential(n: int) -> Stream: ...
    @staticmethod
    def shuffle(n: int, count: int, generator: torch.Generator | PrivateGenerator) -> Stream: ...
    @staticmethod
    def uniform(n: int, count: int, generator: torch.Generator | PrivateGenerator) -> Stream: ...
    @staticmethod
    def weighted(
        weights: torch.Tensor, count: int, replacement: bool, key: int, may_use_sums: bool = False
    ) -> Stream: ...
    @staticmethod
    def lazy_shuffle(n: int, key: int) -> Stream: ...
    @staticmethod
    def chain(streams: Iterator[Stream], len: int) -> Stream: ...
    def rotate_rounds(self, start: int, ranks: int) -> Stream: ...
    def shard(self, rank: int, ranks: int, total: int) -> Stream: ...
    def drain(self) -> NDArray[np.int64]: ...

@final
class IndicesRequested:
    def __new__(cls) -> Self: ...
    @property
    def total(self) -> int: ...

@final
class Pass:
    def __new__(
        cls, streams: Iterator[Stream], requested: IndicesRequested | None = None, /
    ) -> Self: ...
    def next_array(self, size: int, /) -> NDArray[np.int64]: ...
    def next_list(self, size: int, /) -> list[int]: ...
    def next_block(self) -> bytes: ...

@final
class Batches:
    def __new__(
        cls, stream: Stream, sizes: NDArray[np.int64], count: int, as_arrays: bool
    ) -> Self: ...
    def skip(self, count: int) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...

class StalePlanError(Exception): ...

@final
class GatherPlan:
    def __new__(cls) -> Self: ...
    def add_arrays(
        self, arrays: Sequence[tuple[torch.Tensor | NDArray[Any], bool, bool]]
    ) -> int: ...
    def add_stack(self, children: Sequence[int]) -> int: ...
    def add_subset(
        self,
        child: int,
        indices: list[Any] | range | torch.Tensor | NDArray[Any],
        of_one_type: bool = False,
    ) -> int: ...
    def add_concat(
        self, children: Sequence[int | None], datasets: list[Any], cumulative_sizes: list[int]
    ) -> int: ...
    def watch_entry(self, node: int, namespace: dict[str, Any], name: str) -> None: ...
    def watch_array(self, node: int, array: torch.Tensor | NDArray[Any]) -> None: ...
    def watch_items(self, node: int, container: list[Any] | dict[Any, Any]) -> None: ...
    def watch_call(
        self,
        node: int,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        result: object,
        by_value: bool,
    ) -> None: ...
    def finish(
        self,
        root: int,
        columns: Sequence[tuple[Sequence[int], int, int] | None],
        from_dlpack: Callable[[Any], torch.Tensor],
    ) -> Gather: ...

@final
class Gather:
    def columns(
        self, indices: NDArray[np.int64], outputs: Sequence[torch.Tensor | None] | None = None, /
    ) -> list[Any] | None: ...

@final
class DirectFetch:
    def __new__(cls, gather: Gather, fallback: Callable[[Any], Any]) -> Self: ...
    def fetch(self, keys: Any, /) -> Any: ...

@final
class PackedRows:
    def __new__(
        cls,
        chunks: Sequence[tuple[NDArray[Any] | int, NDArray[np.uint8]]],
        ends: Sequence[int],
        unit_bytes: int,
    ) -> Self: ...
    def join(
        self, indices: NDArray[np.int64], allocate: Callable[[int], torch.Tensor]
    ) -> tuple[torch.Tensor, NDArray[np.int64]]: ...
    def strings(self, indices: NDArray[np.int64]) -> list[str]: ...

@final
class Recycler:
    def __new__(cls, from_dlpack: Callable[[Any], torch.Tensor]) -> Self: ...
    def empty(self, rows: int, format: tuple[Sequence[int], int, int]) -> torch.Tensor: ...

@final
class ImageStep:
    @staticmethod
    def pad(padding: Sequence[int], fill: Sequence[int] | None) -> ImageStep: ...
    @staticmethod
    def resize(size: Sequence[int], is_bicubic: bool) -> ImageStep: ...
    @staticmethod
    def resize_shorter(side: int, max_size: int | None, is_bicubic: bool) -> ImageStep: ...
    @staticmethod
    def center_crop(size: Sequence[int], may_pad: bool) -> ImageStep: ...
    @staticmethod
    def random_crop(
        size: Sequence[int],
        padding: Sequence[int],
        pad_if_needed: bool,
        fill: Sequence[int] | None,
        is_v2: bool,
    ) -> ImageStep: ...
    @staticmethod
    def random_flip(p: float, is_vertical: bool) -> ImageStep: ...
    @staticmethod
    def random_resized_crop(
        size: Sequence[int],
        scale: Sequence[float],
        ratio: Sequence[float],
        log_ratio: Sequence[float],
        is_bicubic: bool,
    ) -> ImageStep: ...

@final
class ImageMoves:
    @property
    def size(self) -> list[int]: ...

@final
class ImageKernel:
    def __new__(
        cls,
        steps: Sequence[ImageStep],
        table: bytes,
        channels: int,
        is_interleaved: bool,
        pass_order: int,
        is_fused: bool,
    ) -> Self: ...
    def draw(
        self,
        size: Sequence[int],
        count: int,
        generator: torch.Generator,
        exp: Callable[[float], float],
    ) -> ImageMoves | None: ...
    def render(
        self, groups: Sequence[tuple[ImageMoves, bytes | NDArray[np.uint8]]], out: torch.Tensor
    ) -> None: ...

def permutation(n: int, generator: torch.Generator) -> NDArray[np.int64]: ...
def check_weights(weights: torch.Tensor) -> None: ...
def index_array(items: list[Any]) -> NDArray[np.int64] | None: ...
def ints_in(blocks: Iterator[bytes]) -> Iterator[int]: ...
def locate(
    cumulative_sizes: Sequence[int], indices: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
def locate_one(cumulative_sizes: object, index: object, /) -> tuple[int, int] | None: ...
def pick(keys: Any, positions: NDArray[np.int64]) -> list[Any]: ...
def dict_columns(samples: Any, keys: Sequence[Any]) -> list[list[Any]] | None: ...
def populate(out: torch.Tensor) -> None: ...
def require_room(bytes: int, purpose: str) -> None: ...
def pick_from(lists: list[Any], picks: NDArray[np.int64]) -> list[Any]: ...
def pick_numbers(
    out: torch.Tensor, lists: list[Any], picks: NDArray[np.int64], kind: type
) -> bool: ...
def has_only_type(items: list[Any], cls: type, /) -> bool: ...
def lengths_of(items: list[Any]) -> NDArray[np.int64]: ...
def sequence_columns(samples: Sequence[Any]) -> list[tuple[Any, ...]] | None: ...
def stack_arrays(out: torch.Tensor, samples: Sequence[Any], is_ragged: bool) -> bool: ...
def stack_tensors(out: torch.Tensor, samples: Sequence[Any], is_ragged: bool) -> bool: ...
def pad_tensors(out: torch.Tensor, samples: Sequence[Any], pad_left: bool) -> bool: ...
def join_numbers(
    out: torch.Tensor, rows: Sequence[Any], kind: type, needs_a_float: bool
) -> bool: ...
def stack_scalars(out: torch.Tensor, samples: Sequence[Any]) -> bool: ...
def write_numbers(out: torch.Tensor, rows: Sequence[Any], kind: type, pad_left: bool) -> bool: ...
def spread_rows(
    out: torch.Tensor, rows: torch.Tensor, lengths: Sequence[int], width: int, pad_left: bool
) -> None: ...
def balanced_stream(
    classes: NDArray[np.uint32], shares: Sequence[float], total: int, key: int
) -> Stream: ...
def mixture_stream(
    sizes: Sequence[int], shares: Sequence[float], total: int, key: int
) -> Stream: ...
def powers_of(counts: Sequence[int], power: float) -> list[float]: ...
def class_batch_stream(
    classes: NDArray[np.uint32],
    count: int,
    classes_per_batch: int,
    items_per_class: int,
    total: int,
    key: int,
) -> Stream: ...
def token_batch_stream(
    lengths: NDArray[np.uint32],
    max_tokens: int,
    max_batch_size: int,
    multiple_of: int,
    key: int | None,
) -> tuple[Stream, NDArray[np.int64]]: ...
def stratified_order(
    classes: NDArray[np.uint32], count: int, sizes: Sequence[int], key: int
) -> NDArray[np.int64]: ...
