"""Saving, seeding and restoring the global generators directly in memory.

Through the methods of NumPy and `random`, that takes as long as five small batches. Each state's
offset is found by searching a generator of our own for a known state, and is then checked against
those methods. If the search or the check fails, the methods are used.
"""

import contextlib
import ctypes
import random
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from croupier._core import TwisterPair, hash_text

# A twister's words, and its position among them.
_STATE_BYTES = 4 * 625
# NumPy keeps every second normal draw as a spare: a flag, and a number.
_NO_SPARE = bytes(16)


class Twisters:
    """A generator of each library. Their states are of use only in this process."""

    def __init__(
        self,
        of_torch: torch.Generator,
        of_numpy: Any,
        bits: Any,
        of_python: Any,
        at: tuple[int, int],
    ) -> None:
        self._of_torch, self._bits, self._of_python = of_torch, bits, of_python
        self.of_numpy = of_numpy
        self._numpy_words = _memory(bits.ctypes.state_address, _STATE_BYTES)
        self._spare = _memory(id(of_numpy) + at[0], len(_NO_SPARE))
        self._python_words = _memory(id(of_python) + at[1], _STATE_BYTES)
        self._pair = TwisterPair(self._numpy_words.cast("I"), self._python_words.cast("I"))

    def states(self) -> tuple[Any, ...]:
        return (
            self._of_torch.get_state(),
            self._numpy_words.tobytes(),
            self._spare.tobytes(),
            self._python_words.tobytes(),
            self._of_python.gauss_next,
        )

    def restore(self, states: tuple[Any, ...]) -> None:
        self._of_torch.set_state(states[0])
        with self._bits.lock:
            _, self._numpy_words[:], self._spare[:], self._python_words[:], spare = states
        self._of_python.gauss_next = spare

    def numpy_rewinder(self) -> Callable[[], None]:
        saved = self._numpy_words.tobytes(), self._spare.tobytes()

        def rewind() -> None:
            with self._bits.lock:
                self._numpy_words[:], self._spare[:] = saved

        return rewind

    def seed(self, key: int) -> None:
        """Gives the three generators the seeds that `Generators.seed` derives from `key`."""
        with self._bits.lock:
            for_torch, self._spare[:] = self._pair.seed(key), _NO_SPARE
        self._of_python.gauss_next = None
        self._of_torch.manual_seed(for_torch)


def _memory(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def global_python_generators() -> list[Any]:
    """The objects behind the functions of `np.random` and of `random`."""
    return [getattr(each, "__self__", None) for each in (np.random.random_sample, random.seed)]


def global_twisters() -> Twisters | None:
    return _global_twisters(np.random.get_bit_generator())  # type: ignore[attr-defined]


@lru_cache(maxsize=1)
def _global_twisters(bits: object) -> Twisters | None:
    of_numpy, of_python = global_python_generators()
    types = type(of_numpy), type(bits), type(of_python)
    if types != (np.random.RandomState, np.random.MT19937, random.Random):
        return None
    with contextlib.suppress(ValueError):
        return Twisters(torch.default_generator, of_numpy, bits, of_python, _checked_offsets())
    return None


def _checked_offsets() -> tuple[int, int]:
    """Where NumPy's spare and Python's twister lie in their objects. Raises `ValueError`."""
    of_numpy, of_python = np.random.RandomState(bits := np.random.MT19937(0)), random.Random(0)
    of_numpy.standard_normal()
    *words, position = of_python.getstate()[1]
    spare = struct.pack("i4xd", 1, of_numpy.get_state()[-1])  # type: ignore[index]
    at = _offset_in(of_numpy, spare), _offset_in(of_python, struct.pack("625I", position, *words))
    twisters = Twisters(torch.Generator(), of_numpy, bits, of_python, at)

    def draws(count: int) -> list[tuple[float, float]]:
        return [(of_numpy.standard_normal(), of_python.gauss()) for _ in range(count)]

    of_numpy.seed(hash_text("7,1") % 2**32)
    of_python.seed(hash_text("7,2"))
    expected = draws(3)
    twisters.seed(7)
    first, states = draws(1), twisters.states()
    draws(1000)
    twisters.restore(states)
    if first + draws(2) != expected:
        raise ValueError
    return at


def _offset_in(owner: object, pattern: bytes) -> int:
    return ctypes.string_at(id(owner), type(owner).__basicsize__).index(pattern)
