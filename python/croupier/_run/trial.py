"""Finding out whether threads could make a dataset's batches, by making a small one."""

from typing import Any

import numpy as np
import torch

from croupier._graph.lower.builder import CompiledDataset
from croupier._images.drawing import GENERATOR
from croupier._images.files import OPENED_BY_PILLOW
from croupier._torch.warnings import silenced

_SAMPLES = 5


def runs_without_python(dataset: Any, compiled: CompiledDataset) -> bool:
    """Pillow holds the GIL for part of each file. The answer decides only who does the work."""
    opened: set[Any] = set()
    tokens = GENERATOR.set(torch.Generator()), OPENED_BY_PILLOW.set(opened)
    try:
        indices = np.unique(np.linspace(0, len(dataset) - 1, _SAMPLES).astype(np.int64))
        with silenced():
            columns, assemble = compiled.gather.columns(indices), compiled.assembler()
            if columns is None or assemble is None:
                return False
            assemble(columns)
    except Exception:
        return False
    finally:
        GENERATOR.reset(tokens[0])
        OPENED_BY_PILLOW.reset(tokens[1])
    return 2 * len(opened) < len(indices)
