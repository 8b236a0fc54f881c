"""Running other people's code under seeded generators, and leaving those as they were."""

import pickle
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from croupier._core import hash_text
from croupier._index.torch_draws import draw_key
from croupier._index.twisters import global_python_generators, global_twisters
from croupier._inspect.objects import has_type


def hash_key(*parts: int | str) -> int:
    """A 63-bit key. Adding an epoch to a seed, instead, would make runs share their orders."""
    return hash_text(",".join(map(str, parts)))


class Seedable(NamedTuple):
    """A random generator of any library."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    seed: Callable[[int], object]


def as_seedable(generator: Any) -> Seedable | None:
    if has_type(generator, torch.Generator):
        return Seedable(generator.get_state, generator.set_state, generator.manual_seed)
    is_pythons = has_type(generator, random.Random) and not has_type(generator, random.SystemRandom)
    if generator is random or is_pythons:
        return Seedable(generator.getstate, generator.setstate, generator.seed)
    if generator is np.random or has_type(generator, np.random.RandomState):
        get_state = partial(_legacy_state, generator)
        return Seedable(get_state, generator.set_state, lambda key: generator.seed(key % 2**32))
    bits = generator.bit_generator if has_type(generator, np.random.Generator) else generator
    if has_type(bits, np.random.BitGenerator):
        set_state = partial(setattr, bits, "state")
        return Seedable(lambda: bits.state, set_state, lambda key: set_state(type(bits)(key).state))
    return None


def rewinder(*generators: Any) -> Callable[[], object]:
    """Returns the function that takes back these generators' draws from now on."""
    rewinds = list(map(_rewinder_of, generators))
    return lambda: [each() for each in rewinds]


def _rewinder_of(generator: Any) -> Callable[[], object]:
    is_numpys = type(generator) is np.random.RandomState
    if is_numpys and (twisters := global_twisters()) and generator is twisters.of_numpy:
        return twisters.numpy_rewinder()
    seedable: Any = as_seedable(generator)
    return partial(seedable.set_state, seedable.get_state())


def key_from(generator: Any) -> int:
    """A key that is the same whenever the generator was seeded alike."""
    if generator is None or isinstance(generator, torch.Generator):
        return draw_key(generator)
    seedable = as_seedable(generator)
    assert seedable is not None
    return hash_text(pickle.dumps(seedable.get_state()).hex())


def _legacy_state(generator: Any) -> Any:
    state = generator.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":
        # NumPy reads the words back one at a time, which is five times as fast from a list.
        state["state"]["key"] = state["state"]["key"].tolist()
    return state


_GLOBAL_GENERATORS = (torch.default_generator, np.random, random)

# The number of all three together, when a `Twisters` handles them. It derives their seeds itself.
_TWISTERS = -1

_this_thread = threading.local()


def torch_seed_for(key: int) -> int:
    """What `Generators.seed` gives torch's global generator."""
    return hash_key(key, 0)


def python_generator_keys() -> list[tuple[Seedable, int]]:
    """The global generators of NumPy and `random`, each with a key for its present state."""
    pairs = ((as_seedable(each), key_from(each)) for each in (np.random, random))
    return [(generator, key) for generator, key in pairs if generator is not None]


def is_global(generator: object) -> bool:
    return any(generator is each for each in (*_GLOBAL_GENERATORS, *global_python_generators()))


def mark_of_global_generators() -> object:
    """A value that stays equal until one of the global generators draws."""
    if (twisters := global_twisters()) is None:
        others = [repr(_legacy_state(np.random)), random.getstate()]
        return torch.get_rng_state().numpy().tobytes(), others
    of_torch, *others = twisters.states()
    return of_torch.numpy().tobytes(), others


def claim_global_generators() -> None:
    """Notes that this thread builds loaders, and so is taken for one that trains."""
    _this_thread.has_claim = True


def may_seed_global_generators() -> bool:
    """Whether this thread trains. One that only prefetches would disturb that one's draws."""
    return (
        hasattr(_this_thread, "has_claim") or threading.current_thread() is threading.main_thread()
    )


class Generators:
    """The global generators of torch, NumPy and `random`, followed by the `held` ones.

    With `for_checkpoints`, their states can be stored, but take longer to get and to set.
    """

    def __init__(self, held: Iterable[Any] = (), *, for_checkpoints: bool = False) -> None:
        generators = dict(enumerate([*_GLOBAL_GENERATORS, *filter(as_seedable, held)]))
        twisters = None if for_checkpoints else global_twisters()
        first = 0 if twisters is None else len(_GLOBAL_GENERATORS)
        # Each has a number, which enters its seed and names its state.
        rest: dict[int, Any] = {n: as_seedable(x) for n, x in generators.items() if n >= first}
        self._not_global = {n: x for n, x in rest.items() if not is_global(generators[n])}
        self._all = rest
        if twisters is not None:
            as_one = Seedable(twisters.states, twisters.restore, twisters.seed)
            self._all = {_TWISTERS: as_one} | rest

    def states(self) -> dict[int, Any]:
        usable = self._all if may_seed_global_generators() else self._not_global
        return {number: each.get_state() for number, each in usable.items()}

    def restore(self, states: dict[int, Any]) -> None:
        usable = self._all if may_seed_global_generators() else self._not_global
        for number, each in usable.items():
            if number in states:
                each.set_state(states[number])

    def seed(self, key: int) -> None:
        usable = self._all if may_seed_global_generators() else self._not_global
        # The global generators are all Mersenne Twisters, so one seed would give them one stream.
        for number, each in usable.items():
            each.seed(key if number == _TWISTERS else hash_text(f"{key},{number}"))

    @contextmanager
    def restored(self) -> Iterator[None]:
        states = self.states()
        try:
            yield
        finally:
            self.restore(states)
