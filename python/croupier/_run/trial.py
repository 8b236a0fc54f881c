"""Making one small batch of a graph, to learn who should make the others, and at what cost."""

from collections.abc import Callable
from time import thread_time
from typing import Any, NamedTuple

import numpy as np

from croupier._cache.cache import USE, Cache, Use
from croupier._files.readers import opencv_without_threads
from croupier._graph.lower.builder import CompiledDataset
from croupier._images.drawing import scratch_generator
from croupier._images.files import OPENED_BY_PILLOW
from croupier._index.seeding import Generators
from croupier._torch.warnings import silenced

_SAMPLES = 5
_TRIAL_BUDGET = 2**27


def _trial_of(dataset: Any, compiled: CompiledDataset) -> tuple[Callable[[], float], int]:
    """A function that makes the batch and returns its seconds, and how many samples it has."""
    indices = np.unique(np.linspace(0, len(dataset) - 1, _SAMPLES).astype(np.int64))
    assemble: Any = compiled.assembler() or list

    def make() -> float:
        with scratch_generator(), silenced():
            start = thread_time()
            assemble(compiled.gather.columns(indices))
            return thread_time() - start

    return make, len(indices)


def why_threads_would_queue(dataset: Any, compiled: CompiledDataset) -> str | None:
    """They would take turns at Python code. The answer decides only who does the work."""
    opened: set[Any] = set()
    token = OPENED_BY_PILLOW.set(opened)
    try:
        make, samples = _trial_of(dataset, compiled)
        make()
    except Exception:
        return "a trial batch had to be made sample by sample"
    finally:
        OPENED_BY_PILLOW.reset(token)
    return "its files need Pillow" if 2 * len(opened) >= samples else None


class Saving(NamedTuple):
    bytes: int
    # Of the fetching of a later pass.
    speedup: float


def saving_of_cache(dataset: Any, plain: CompiledDataset, kept: CompiledDataset) -> Saving | None:
    """`kept` is compiled for a cache. None if that would keep nothing."""
    cache = Cache(_TRIAL_BUDGET, None)
    with Generators(plain.operands).restored(), opencv_without_threads():
        token = USE.set(use := Use(cache, cache.store()))
        try:
            make, samples = _trial_of(dataset, kept)
            make()
            size, warm = use.bytes_put * len(dataset) // samples, min(make(), make())
            USE.set(None)
            make = _trial_of(dataset, plain)[0]
            return Saving(size, min(make(), make()) / warm) if use.hits else None
        except Exception:
            return None
        finally:
            USE.reset(token)
