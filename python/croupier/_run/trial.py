"""Finding out whether threads could make a dataset's batches, by making a small one."""

from typing import Any

import numpy as np

from croupier._graph.lower.builder import CompiledDataset
from croupier._images.drawing import scratch_generator
from croupier._images.files import OPENED_BY_PILLOW
from croupier._torch.warnings import silenced

_SAMPLES = 5


def why_threads_would_queue(dataset: Any, compiled: CompiledDataset) -> str | None:
    """They would take turns at Python code. The answer decides only who does the work."""
    opened: set[Any] = set()
    token = OPENED_BY_PILLOW.set(opened)
    try:
        indices = np.unique(np.linspace(0, len(dataset) - 1, _SAMPLES).astype(np.int64))
        with scratch_generator(), silenced():
            (compiled.assembler() or list)(compiled.gather.columns(indices))  # type: ignore[arg-type]
    except Exception:
        return "a trial batch had to be made sample by sample"
    finally:
        OPENED_BY_PILLOW.reset(token)
    return "its files need Pillow" if 2 * len(opened) >= len(indices) else None
