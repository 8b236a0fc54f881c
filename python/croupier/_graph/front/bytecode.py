"""Proving, from its bytecode, that a `__getitem__` only indexes attributes and returns the rows.

The code is run on symbols. An instruction that is not listed here ends the proof, so a new version
of Python can cost speed but not change a batch.
"""

import dis
import inspect
import sys
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

from croupier._graph.front.outputs import is_filled
from croupier._graph.symbols import UnprovenError
from croupier._inspect.samples import leaves_of


@dataclass(frozen=True)
class Row:
    """`self.<name>[index]`."""

    name: str


@dataclass(frozen=True)
class _Attribute:
    name: str


@dataclass(frozen=True)
class _Constant:
    value: Any


_SELF, _INDEX = object(), object()

# From Python 3.13, one instruction can load or store two variables.
_VARIABLE_STEPS = {
    "LOAD_FAST": ["load"],
    "LOAD_FAST_BORROW": ["load"],
    "LOAD_FAST_LOAD_FAST": ["load", "load"],
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ["load", "load"],
    "STORE_FAST": ["store"],
    "STORE_FAST_STORE_FAST": ["store", "store"],
    "STORE_FAST_LOAD_FAST": ["store", "load"],
}


@lru_cache(maxsize=256)
def rows_returned_by(code: CodeType) -> Any:
    """What the code returns, as a `Row` or as tuples, lists and dicts of them. None if unproved."""
    is_variadic = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    if code.co_argcount != 2 or code.co_kwonlyargcount or is_variadic or code.co_exceptiontable:
        return None
    try:
        sample, read = _run(code)
    except UnprovenError:
        return None
    names = {leaf.name if type(leaf) is Row else None for leaf in leaves_of(sample, is_filled)}
    # An attribute that is read and then dropped could still raise.
    return sample if names == read else None


def _run(code: CodeType) -> tuple[Any, set[str]]:
    """The symbol that is returned, and the attributes that were read. Raises `UnprovenError`."""
    variables = dict(zip(code.co_varnames, (_SELF, _INDEX), strict=False))
    stack: list[Any] = []
    read: set[str] = set()

    def pop(count: int) -> list[Any]:
        return [stack.pop() for _ in range(count)][::-1]

    for instruction in dis.get_instructions(code):
        argument = instruction.argval
        match instruction.opname:
            case "RESUME" | "NOP":
                pass
            case name if name in _VARIABLE_STEPS:
                names = argument if isinstance(argument, tuple) else [argument]
                for step, variable in zip(_VARIABLE_STEPS[name], names, strict=True):
                    if step == "store":
                        variables[variable] = stack.pop()
                    elif variable in variables:
                        stack.append(variables[variable])
                    else:
                        raise UnprovenError(f"{variable} has no value")
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                stack.append(_Constant(argument))
            case "LOAD_ATTR" if stack[-1] is _SELF and not _loads_a_method(instruction):
                stack[-1] = _Attribute(argument)
                read.add(argument)
            case "BINARY_SUBSCR" | "BINARY_OP" if instruction.argrepr in ("", "[]"):
                owner, key = pop(2)
                if not isinstance(owner, _Attribute) or key is not _INDEX:
                    break
                stack.append(Row(owner.name))
            case "BUILD_TUPLE":
                stack.append(tuple(pop(argument)))
            case "BUILD_LIST":
                stack.append(pop(argument))
            case "BUILD_MAP":
                pairs = pop(2 * argument)
                stack.append(dict(zip(map(_constant, pairs[::2]), pairs[1::2], strict=True)))
            case "BUILD_CONST_KEY_MAP":
                keys = _constant(stack.pop())
                stack.append(dict(zip(keys, pop(argument), strict=True)))
            case "SWAP":
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case "UNPACK_SEQUENCE" if type(stack[-1]) is tuple and len(stack[-1]) == argument:
                stack.extend(reversed(stack.pop()))
            case "RETURN_VALUE":
                return stack.pop(), read
            case _:
                break
    raise UnprovenError("an instruction is not known")


def _constant(symbol: object) -> Any:
    if not isinstance(symbol, _Constant):
        raise UnprovenError("a key is not a constant")
    return symbol.value


def _loads_a_method(instruction: dis.Instruction) -> bool:
    return sys.version_info >= (3, 12) and bool((instruction.arg or 0) & 1)
