"""Keeping `torch.compile` out of the loader."""

from collections.abc import Callable
from typing import Any, TypeVar

from croupier._torch.private import MISSING, Need, private

F = TypeVar("F", bound=Callable[..., Any])

_SKIP, _Strategy, _set_strategy = (
    private(Need.COMPILER, "torch", f"_C._dynamo.eval_frame.{name}")
    for name in ("_FrameAction.SKIP", "_FrameExecStrategy", "set_code_exec_strategy")
)


def untraced(function: F) -> F:
    """As `torch.compiler.disable`, which would import the compiler and add a microsecond a call."""
    if Need.COMPILER not in MISSING:
        _set_strategy(function.__code__, _Strategy(_SKIP, _SKIP))
    vars(function)["_torchdynamo_disable"] = True
    return function
