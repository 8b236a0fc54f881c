"""What the values of a `__getitem__` are while it is being proved.

A constant stands for itself. So does a tuple, list or dict that the code has built, though it may
hold symbols.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from croupier._graph.errors import Remedy
from croupier._graph.layouts import RowLayout
from croupier._graph.nodes import Register, SourceLine
from croupier._graph.probes import Answer
from croupier._images.kernel import Kernel
from croupier._images.pixels import Kind
from croupier._inspect.samples import is_builtin_container, leaves_of


class UnprovenError(Exception):
    """The code does something whose batch is not known. The message says what, in a clause."""

    def __init__(self, reason: str, remedy: Remedy | None = Remedy.MATERIALIZE) -> None:
        super().__init__(reason)
        self.remedy = remedy
        # The lines that were running, the innermost first.
        self.lines: list[SourceLine] = []


@dataclass(eq=False)
class Shared:
    """An object that is the same for every sample: the dataset, or something reached from it."""

    value: Any
    answer: Answer
    name: str
    # Set if a step works it out for each batch.
    register: Register | None = None
    # Whether the code has just made it, and nothing else refers to its memory yet.
    is_fresh: bool = False
    edits: int = 0


class Affine(NamedTuple):
    """An integer that is `scale * base + offset`. A base of None stands for the index."""

    base: Register | None
    scale: int = 1
    offset: int = 0


@dataclass(eq=False)
class Memory:
    """The storage that a sample's array shares with its views."""

    # If not, it may be the dataset's own.
    is_fresh: bool
    edits: int = 0

    def require_unedited_since(self, edits: int) -> None:
        if edits != self.edits:
            raise UnprovenError("a value is used after it was changed through another name")


@dataclass(eq=False)
class RowLookup:
    """Which rows of an array a sample takes. They are looked up even if nothing uses them."""

    source: Shared
    start: "Array"


class Rows(NamedTuple):
    """Elements of an array that have not been copied yet, so that a view of them costs nothing."""

    lookup: RowLookup
    layout: RowLayout


@dataclass(eq=False)
class Array:
    """A tensor, NumPy array, number or list of numbers that each sample has.

    Its register holds one tensor for the batch. If it is ragged, that has the samples' rows end to
    end, and `lengths` says how many each has.
    """

    make_example: Callable[[], Any]
    load: Callable[[], Register]
    memory: Memory = field(default_factory=lambda: Memory(is_fresh=True))
    lengths: Register | None = None
    # Whether the lengths are known to differ.
    varies: bool = False
    rows: Rows | None = None
    affine: Affine | None = None
    # Whether it is one whole row of an array, as a subscript gave it.
    is_raw_row: bool = False
    # Set if it is what a transform has given, so that one kernel can do the next one too.
    picture: "Picture | None" = None

    def __post_init__(self) -> None:
        self._edits = self.memory.edits

    @staticmethod
    def of(example: Any, register: Register, **facts: Any) -> "Array":
        return Array(lambda: example, lambda: register, **facts)

    def like(self, example: Any, register: Register, **facts: Any) -> "Array":
        """Another array with these lengths, in fresh memory unless `facts` say otherwise."""
        return Array.of(example, register, lengths=self.lengths, varies=self.varies, **facts)

    def retyped(self, example: Any, **facts: Any) -> "Array":
        """The same numbers in another type of object."""
        return replace(self, make_example=lambda: example, is_raw_row=False, picture=None, **facts)

    @property
    def example(self) -> Any:
        """An object of the sample's type, dtype, shape and strides. Its values mean nothing."""
        self.require_current()
        return self._example

    @cached_property
    def _example(self) -> Any:
        return self.make_example()

    @property
    def register(self) -> Register:
        self.require_current()
        return self.load()

    def require_current(self) -> None:
        self.memory.require_unedited_since(self._edits)


@dataclass(eq=False)
class Item:
    """A Python object that each sample has. Its register holds a list of them.

    The examples only suggest a type. Every step checks the objects that it is given.
    """

    examples: list[Any]
    load: Callable[[], Register]
    # Set if the objects are a list's items at the index: the picks that say which.
    picks: Register | None = None
    memory: Memory = field(default_factory=lambda: Memory(is_fresh=False))
    # Whether it stands for copies of the objects in its register.
    is_copy: bool = False

    def __post_init__(self) -> None:
        self._edits = self.memory.edits

    @staticmethod
    def of(examples: list[Any], register: Register, **facts: Any) -> "Item":
        return Item(examples, lambda: register, **facts)

    def copy(self) -> "Item":
        """A lazy copy: the objects are copied only for code that could tell."""
        self.memory.require_unedited_since(self._edits)
        return replace(self, memory=Memory(is_fresh=True), is_copy=True)

    @property
    def register(self) -> Register:
        self.memory.require_unedited_since(self._edits)
        return self.load()

    @property
    def example(self) -> Any:
        return self.examples[0]


@dataclass(eq=False)
class Cells:
    """Some cells of a row, or of a window of rows, of a pandas object."""

    table: Shared
    # The row numbers of the batch, with a whole window for each sample.
    rows: Register
    window: int
    example: Any
    # Like the example, but it holds the number of each cell in the window.
    numbering: Any
    # The dtypes that the values have passed through.
    dtypes: tuple[np.dtype[Any], ...] = ()


@dataclass(eq=False)
class File:
    """A file that each sample has open for reading bytes."""

    paths: Register
    # Whether Pillow has opened it by its path.
    is_pillows: bool = False
    is_closed: bool = False

    @property
    def example(self) -> NoReturn:
        raise UnprovenError("a file is used in a way that is not known")


class Transform(NamedTuple):
    """One call of a library's transform."""

    # How many such calls come before it.
    number: int
    steps: list[Any]
    descriptions: tuple[Any, ...]
    # If it draws, or gives a tensor that a later step may edit, only one result can come of it.
    draws: bool = False
    gives_tensor: bool = False


@dataclass(eq=False)
class Picture:
    """An image that each sample has, after some transforms that are put off until it is used."""

    # The kind before the transforms. None for a file that is not yet converted to a known mode.
    kind: Kind | None
    # Its pixels, that file, or else a register with a function that gives each sample's image.
    source: Array | File | Register
    transforms: tuple[Transform, ...] = ()
    # Adds the node that gives the real images, for code that needs those.
    reopen: Callable[[], Register] | None = None
    # The picture before those transforms.
    original: "Picture | None" = None
    # If a cache can keep it: adds the node for a source that has been through this kernel.
    kept_after: Callable[[Kernel, bytes], Register] | None = None

    @property
    def example(self) -> NoReturn:
        raise UnprovenError("a Pillow image is used in a way that is not known")


@dataclass(eq=False)
class Rendered:
    """A transformed image whose size or strides are not known, which only a transform can use."""

    picture: Picture
    load: Callable[[], Register]
    dtype: torch.dtype
    channels: int

    @property
    def example(self) -> NoReturn:
        raise UnprovenError("a transformed image is used further")


class Accessor(NamedTuple):
    """`iloc`, `loc`, `iat` or `at`."""

    owner: Any
    name: str


class Method(NamedTuple):
    """A method of an array, a container or a pandas object."""

    owner: Any
    name: str


class BoundFunction(NamedTuple):
    function: Any
    receiver: Any


PER_SAMPLE = (Array, Item, Cells, File, Picture, Rendered)
Positions = NDArray[np.int64]


def is_per_sample(value: Any) -> bool:
    return any(
        is_per_sample((each.start, each.stop, each.step))
        if type(each) is slice
        else isinstance(each, PER_SAMPLE)
        for each in leaves_of(value, is_builtin_container)
    )


def value_of(symbol: Any) -> Any:
    """The object behind a `Shared`. Any other symbol is returned as it is."""
    return symbol.value if type(symbol) is Shared else symbol


def example_of(symbol: Any) -> Any:
    """Like `value_of`, but an `Array` or an `Item` gives its example."""
    return symbol.example if type(symbol) in (Array, Item) else value_of(symbol)
