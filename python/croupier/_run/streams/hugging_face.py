"""Where a `datasets.IterableDataset` differs from other streams that have a state."""

import sys
from typing import Any

from croupier._inspect.datasets import datasets_within
from croupier._inspect.objects import reachable
from croupier._inspect.samples import leaves_of
from croupier._torch.private import lacks


def hugging_face_streams(dataset: Any) -> list[Any]:
    if (module := sys.modules.get("datasets.iterable_dataset")) is None:
        return []
    return [each for each in datasets_within(dataset) if isinstance(each, module.IterableDataset)]


def why_state_is_partial(dataset: Any) -> str | None:
    """A clause, if a stream's state leaves out samples that it has read, or may do so."""
    if not (stages := hugging_face_streams(dataset)):
        return None
    module = sys.modules["datasets.iterable_dataset"]
    if (shuffler := getattr(module, "BufferShuffledExamplesIterable", None)) is None:
        return lacks("datasets", "BufferShuffledExamplesIterable")

    def inner(stage: Any) -> list[Any]:
        parts = leaves_of([*vars(stage).values()], lambda each: isinstance(each, list | tuple))
        return [each for each in parts if _is_stage(each, module.__name__)]

    is_shuffled = any(isinstance(each, shuffler) for each in reachable(stages, inner))
    return "its state lacks its shuffle buffer" if is_shuffled else None


def _is_stage(value: object, module: str) -> bool:
    is_of_module = any(cls.__module__ == module for cls in type(value).__mro__)
    return is_of_module and hasattr(value, "__dict__")


def forget_loaded_state(dataset: Any) -> None:
    """Clears a loaded state, from which every later pass of the epoch would start."""
    for stream in hugging_face_streams(dataset):
        stream.load_state_dict(None)
