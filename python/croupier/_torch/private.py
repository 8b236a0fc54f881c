"""Looking up a private name of torch, and remembering what is lost if it is gone."""

import importlib
from enum import Enum
from functools import reduce
from importlib.metadata import version
from typing import Any


class Need(Enum):
    """What a private name is needed for. The value says what happens without it."""

    ITERATOR = "torch's own iterator fetches"
    WORKERS = "torch's own iterator runs the workers"
    PINNING = "torch's own iterator pins"
    TENSORS = "torch reads and stacks every tensor"
    COLLATE = "torch's own collate runs"
    ALLOCATION = "batches are made through torch's public functions"
    COMPILER = "torch.compile may trace the loader, as it does torch's"
    GPU_COUNT = "a missing GPU is found only when CUDA starts"
    STORE = "ShardedSampler cannot run on several ranks"
    COLLECTIVES = "the ranks' epochs are not compared"


# For each need that is not met, the first name that is gone.
MISSING: dict[Need, str] = {}


def private(need: Need, module: str, path: str) -> Any:
    """The object at a dotted `path` in `module`, or None."""
    try:
        return reduce(getattr, path.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        MISSING.setdefault(need, f"{module}.{path}")
        return None


def require_attributes(need: Need, instance: object, *names: str) -> None:
    """Notes the first of these that an instance of one of torch's classes lacks."""
    for name in names:
        if not hasattr(instance, name):
            MISSING.setdefault(need, f"{type(instance).__name__}.{name}")


def lack_of(*needs: Need) -> str | None:
    """A clause that names what is missing for one of `needs`, if anything is."""
    for need in needs if MISSING else ():
        if need in MISSING:
            return lacks("torch", MISSING[need])
    return None


def lacks(library: str, name: str) -> str:
    return f"{library} {version(library)} lacks {name}, which Croupier {version('croupier')} uses"


def version_error(feature: str, lack: str) -> RuntimeError:
    return RuntimeError(f"{feature} cannot work: {lack}. Upgrade Croupier, or use an older release")
