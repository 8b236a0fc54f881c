"""Looking into datasets that wrap one another."""

from collections.abc import Iterable
from typing import Any

import torch.utils.data as torch_data

from croupier._inspect.objects import has_type, namespace_of, reachable


def datasets_within(dataset: Any) -> list[Any]:
    """The dataset and all that it wraps, each once, the outermost first."""
    return list(reachable([dataset], _wrapped))


def _wrapped(dataset: Any) -> Iterable[Any]:
    for name, value in namespace_of(dataset).items():
        if name == "dataset" or has_type(value, torch_data.Dataset):
            yield value
        elif name == "datasets" and isinstance(value, list | tuple | dict):
            yield from value.values() if isinstance(value, dict) else value


def give_epoch_to_datasets(dataset: Any, epoch: int) -> None:
    # The outermost goes last, so that a wrapper which passes on another number has the last word.
    for each in reversed(datasets_with_epochs(dataset)):
        each.set_epoch(epoch)


def datasets_with_epochs(dataset: Any) -> list[Any]:
    within = datasets_within(dataset)
    return [each for each in within if callable(getattr(type(each), "set_epoch", None))]
