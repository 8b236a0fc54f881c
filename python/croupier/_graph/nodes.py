"""What a `__getitem__` compiles to: columns for the gather, and steps on whole batches."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import torch


class Register(int):
    """The number of a value that a program holds while it makes a batch."""


# It holds `CompiledDataset.arrays`, by whose numbers a batch's picks name their lists.
SOURCES = Register(0)


class GuardFailedError(Exception):
    """The batch is not what the program was proved for, so it has to be made sample by sample."""


class Step(NamedTuple):
    function: Callable[..., Any]
    # Takes the function's arguments from the registers.
    arguments: Callable[[list[Any]], Sequence[Any]]
    output: Register

    @staticmethod
    def of(function: Callable[..., Any], inputs: Sequence[Register], output: Register) -> "Step":
        if len(inputs) > 1:
            return Step(function, itemgetter(*inputs), output)
        only = slice(inputs[0], inputs[0] + 1) if inputs else slice(0)
        return Step(function, itemgetter(only), output)


def run(steps: Sequence[Step], registers: list[Any]) -> None:
    for function, arguments, output in steps:
        registers[output] = function(*arguments(registers))


@dataclass(frozen=True, slots=True)
class Program:
    """Two are equal if they make the same batch from the same columns."""

    key: Hashable
    steps: Sequence[Step] = field(compare=False)
    # With the constants and the dataset's own objects filled in.
    registers: list[Any] = field(compare=False)
    inputs: Sequence[Register] = field(compare=False)
    output: Register = field(compare=False)

    def __call__(self, arrays: Sequence[Any], columns: Sequence[torch.Tensor]) -> Any:
        registers = self.registers.copy()
        registers[SOURCES] = arrays
        for register, column in zip(self.inputs, columns, strict=False):
            registers[register] = column
        run(self.steps, registers)
        return registers[self.output]
