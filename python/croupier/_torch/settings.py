"""Noticing a setting that a newer torch has added to one of its classes."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch.utils.data as torch_data

_KNOWN: dict[type, str] = {
    torch_data.DataLoader: (
        "dataset batch_size shuffle sampler batch_sampler num_workers collate_fn pin_memory "
        "drop_last timeout worker_init_fn multiprocessing_context generator prefetch_factor "
        "persistent_workers pin_memory_device in_order worker_method"
    ),
    torch_data.SequentialSampler: "data_source",
    torch_data.RandomSampler: "data_source replacement num_samples generator",
    torch_data.SubsetRandomSampler: "indices generator",
    torch_data.WeightedRandomSampler: "weights num_samples replacement generator",
    torch_data.DistributedSampler: "dataset num_replicas rank shuffle seed drop_last",
    torch_data.BatchSampler: "sampler batch_size drop_last",
    torch_data.TensorDataset: "",
    torch_data.StackDataset: "",
    torch_data.Subset: "dataset indices",
    torch_data.ConcatDataset: "datasets",
}
_NOT_STORED = object()


def new_settings(cls: Any) -> dict[str, Any]:
    """The parameters of one of torch's classes that Croupier does not know, with their defaults."""
    return _new_parameters(cls.__init__, _KNOWN[cls]) if cls in _KNOWN else {}


@lru_cache
def _new_parameters(init: Callable[..., None], known: str) -> dict[str, Any]:
    _, *parameters = inspect.signature(init).parameters.values()
    named = (
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    )
    return {each.name: each.default for each in named if each.name not in known.split()}


def unknown_setting(instance: object, cls: type) -> str | None:
    """A clause that names a new setting of `cls`, unless `instance` has each at its default."""
    for name, default in new_settings(cls).items():
        value = getattr(instance, name, _NOT_STORED)
        if type(value) is not type(default) or value != default:
            return f"Croupier does not know the setting {name} of {cls.__name__}"
    return None
