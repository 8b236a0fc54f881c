"""Running other people's code under seeded generators, and leaving those as they were."""

import hashlib
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch


def hash_key(*parts: int | str) -> int:
    """A 63-bit key. Adding an epoch to a seed, instead, would make runs share their orders."""
    digest = hashlib.blake2b(",".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


class Source(NamedTuple):
    """A random generator of any library."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]


def source_of(generator: object) -> Source | None:
    if isinstance(generator, torch.Generator):
        return Source(generator.get_state, generator.set_state, generator.manual_seed)
    if isinstance(generator, random.Random) or generator is random:
        return Source(generator.getstate, generator.setstate, generator.seed)
    if isinstance(generator, np.random.RandomState) or generator is np.random:
        legacy: Any = generator
        return Source(
            partial(legacy.get_state, legacy=False),
            legacy.set_state,
            lambda key: legacy.seed(key % 2**32),
        )
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        set_state = partial(setattr, bits, "state")
        return Source(lambda: bits.state, set_state, lambda key: set_state(type(bits)(key).state))
    return None


GLOBALS = [
    source for each in (torch.default_generator, np.random, random) if (source := source_of(each))
]


@contextmanager
def restored(sources: Iterable[Source] = GLOBALS) -> Iterator[None]:
    saved = [(source.set_state, source.get_state()) for source in sources]
    try:
        yield
    finally:
        for set_state, state in saved:
            set_state(state)


def seed(key: int, sources: Iterable[Source] = GLOBALS) -> None:
    # All three global generators are Mersenne Twisters, so one seed would give them one stream.
    for number, source in enumerate(sources):
        source.seed(hash_key(key, number))
