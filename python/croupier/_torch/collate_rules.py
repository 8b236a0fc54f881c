"""The rules that torch's collate follows, as they stand."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import filterfalse
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.utils.data as torch_data

from croupier._torch.private import Need, private
from croupier._torch.unpatched import unpatched

_MODULE = "torch.utils.data._utils.collate"


def _as_shipped(name: str) -> object:
    private(Need.COLLATE, _MODULE, name)
    return unpatched(sys.modules.get(_MODULE), name)


DEFAULT_COLLATE = _as_shipped("default_collate")
DEFAULT_CONVERT = _as_shipped("default_convert")


class BUILTIN_RULES:  # noqa: N801  (a group of constants)
    tensors = _as_shipped("collate_tensor_fn")
    arrays = _as_shipped("collate_numpy_array_fn")
    numpy_scalars = _as_shipped("collate_numpy_scalar_fn")
    ints = _as_shipped("collate_int_fn")
    floats = _as_shipped("collate_float_fn")


def _by_torch(samples: Any, **_: Any) -> Any:
    return torch_data.default_collate(samples)


# Where torch's rules are out of sight, its public function collates each field.
_UNSEEN_RULES = dict.fromkeys(
    (torch.Tensor, np.ndarray, np.generic, int, float, str, bytes), _by_torch
)
_RULES_HOLDER: Any = (
    SimpleNamespace(default_collate_fn_map=_UNSEEN_RULES)
    if private(Need.COLLATE, _MODULE, "default_collate_fn_map") is None
    else sys.modules[_MODULE]
)


def collate_rule(sample_type: type) -> Callable[..., Any] | None:
    """The entry of `default_collate_fn_map` that torch would use."""
    rules: dict[Any, Callable[..., Any]] = _RULES_HOLDER.default_collate_fn_map
    if sample_type in rules:
        return rules[sample_type]
    for kind, rule in rules.items():
        if issubclass(sample_type, kind):
            return rule
    return None


def apply_collate_rule(rule: Callable[..., Any], samples: Any) -> Any:
    return rule(samples, collate_fn_map=_RULES_HOLDER.default_collate_fn_map)


def has_builtin_collate_rule(sample_type: type) -> bool:
    """Whether `default_collate_fn_map` still treats this array or container as torch ships it."""
    rule = collate_rule(sample_type)
    if sample_type is torch.Tensor:
        return rule is BUILTIN_RULES.tensors
    if sample_type in (int, bool, float):
        return rule is (BUILTIN_RULES.floats if sample_type is float else BUILTIN_RULES.ints)
    if issubclass(sample_type, Mapping | Sequence):
        return rule is None
    # The rule for arrays turns them into tensors, and hands those to their rule.
    is_builtin = rule is BUILTIN_RULES.arrays or rule is BUILTIN_RULES.numpy_scalars
    return is_builtin and has_builtin_collate_rule(torch.Tensor)


def first_with_custom_rule(sample_types: frozenset[type]) -> type | None:
    """The answer is cached for each state of the rules. A rule need not be hashable."""
    rules = _RULES_HOLDER.default_collate_fn_map
    return _first_with_custom_rule(sample_types, *rules, *map(id, rules.values()))


@lru_cache
def _first_with_custom_rule(sample_types: frozenset[type], *_rules: object) -> type | None:
    return next(filterfalse(has_builtin_collate_rule, sample_types), None)
