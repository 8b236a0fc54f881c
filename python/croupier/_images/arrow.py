"""A Hugging Face dataset with a transform, whose images are decoded only once a kernel asks."""

import copy
import sys
from collections.abc import Callable
from typing import Any


def with_fused_transform(dataset: Any, fused: Callable[[Any], Any]) -> Any:
    """A copy for one batch, whose transform and decoders pass through `fused`; or the dataset."""
    datasets = sys.modules.get("datasets")
    if datasets is None or type(dataset) is not datasets.Dataset:
        return dataset
    attributes, info = vars(dataset), getattr(dataset, "_info", None)
    options = attributes.get("_format_kwargs") or {}
    if attributes.get("_format_type") != "custom" or list(options) != ["transform"] or info is None:
        return dataset
    features = info.features.items()
    images = {name: copy.copy(each) for name, each in features if type(each) is datasets.Image}
    if not images or "__getitems__" in attributes:
        return dataset
    for name, feature in images.items():
        feature.decode_example = fused(info.features[name].decode_example)
    twin, info = object.__new__(type(dataset)), copy.copy(info)
    info.features = datasets.Features({**info.features, **images})
    options = {"transform": fused(options["transform"])}
    vars(twin).update(attributes, _info=info, _format_kwargs=options)
    return twin
