"""The nodes of a graph. Front ends make them, and lowering turns them into a tape."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple


class Register(int):
    """The number of a value that a program holds while it makes a batch."""


# Holds `CompiledDataset.arrays`. A batch's picks name their lists by position in it.
SOURCES = Register(0)


class GuardFailedError(Exception):
    """The batch is not what the graph was built for, so it has to be made sample by sample."""


class Mode(Enum):
    """How a node runs. The value is what `explain()` says."""

    BATCH = "once for the batch"
    EACH = "once for each sample"
    # Those of one family of generators are taken together, sample by sample.
    DRAWS_FROM_TORCH = "draws from torch's generator"
    DRAWS_FROM_OTHERS = "draws from NumPy or random"
    # All of these run together too, since they take their draws in turns, and share their images.
    KERNEL = "one kernel for the batch"

    @property
    def draws(self) -> bool:
        return self in (Mode.DRAWS_FROM_TORCH, Mode.DRAWS_FROM_OTHERS)


class SourceLine(NamedTuple):
    file: str
    number: int
    text: str

    def __str__(self) -> str:
        return f"line {self.number}, `{self.text}`"


class Node(NamedTuple):
    """`output = function(*inputs)`.

    A function that draws returns an iterator, which takes one sample's draws at each step.
    """

    function: Callable[..., Any]
    inputs: tuple[Register, ...]
    output: Register
    mode: Mode = Mode.BATCH
    line: SourceLine | None = None
    # For a draw: a function that draws for the whole batch at once, with the same result.
    batched: Callable[..., Any] | None = None
    # If set, the node maps these lists to a list sample by sample, so it can run on part of them.
    rows: tuple[Register, ...] = ()
