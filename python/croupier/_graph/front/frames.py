"""The state of the functions that are being read."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from types import CodeType
from typing import Any

from croupier._graph.front.objects import value_of
from croupier._graph.nodes import SourceLine
from croupier._inspect.objects import reachable
from croupier._inspect.samples import is_builtin_container, parts_of
from croupier._inspect.source_code import Definition


@dataclass
class Frame:
    function: Any
    definition: Definition
    variables: dict[str, Any]
    is_comprehension: bool = False
    line: int = 0
    returned: Any = None
    # How many loops the present statement is in.
    loops: int = 0
    # By syntax node: the symbols of the operands that have been evaluated ahead of their operation.
    known: dict[Any, Any] = field(default_factory=dict)

    @property
    def code(self) -> CodeType:
        return value_of(self.function).__code__  # type: ignore[no-any-return]

    def mangled(self, name: str) -> str:
        prefix = (self.definition.class_name or "").lstrip("_")
        is_private = prefix and name.startswith("__") and not name.endswith("__")
        return f"_{prefix}{name}" if is_private else name

    def source_line(self) -> SourceLine:
        return SourceLine(
            self.code.co_filename, self.line, self.definition.lines[self.line - 1].strip()
        )

    def is_local(self, name: str) -> bool:
        return name in self.code.co_varnames + self.code.co_cellvars


def containers_in(values: Iterable[Any]) -> list[Any]:
    """The lists, tuples and dicts that the code has built, at any depth."""
    kept = partial(filter, is_builtin_container)
    return list(reachable(kept(values), lambda container: kept(parts_of(container))))


def saved_contents(namespaces: Iterable[dict[Any, Any]]) -> Callable[[], None]:
    """Returns the function that puts these dicts, and the containers in them, back as they are."""
    contents = [
        (each, each.copy()) for each in containers_in(namespaces) if type(each) is not tuple
    ]

    def put_back() -> None:
        for container, parts in contents:
            container.clear()
            (container.update if type(container) is dict else container.extend)(parts)

    return put_back
