"""One pass over a sampler's items, read one at a time or many at once."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice, repeat
from typing import Any

from croupier import _core
from croupier._inputs.numbers import IndexArray, as_index_array, is_index_vector

# `num_samples=int(1e100)` is a common way to say "for ever". No run gets to the end of this many.
ENDLESS = 2**62

# Returns the next so many items, or all that are left.
Take = Callable[[int], Any]


class Cursor:
    """A pass over a Python iterable."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[Any]:
        items = iter(self._items)
        # `map` and `islice` call `iter()` again, which restarts a sampler that returns itself.
        return items if type(items).__module__ == "builtins" else map(next, repeat(items))

    def taker(self, *, as_arrays: bool) -> Take:
        """A function that reads batches: lists or, with `as_arrays`, arrays of Rust's indices."""
        items = iter(self)
        return lambda size: list(islice(items, size))


class NativeCursor(Cursor):
    """A pass over Rust streams. Each is taken from `streams` when its first index is needed."""

    def __init__(
        self, streams: Iterator[_core.Stream], requested: _core.IndicesRequested | None = None
    ) -> None:
        self._indices = _core.Pass(streams, requested)

    def __iter__(self) -> Iterator[Any]:
        return _core.ints_in(self._blocks())

    def _blocks(self) -> Iterator[bytes]:
        while block := self._indices.next_block():
            yield block

    def taker(self, *, as_arrays: bool) -> Take:
        return self._indices.next_array if as_arrays else self._indices.next_list


class LookupCursor(NativeCursor):
    """A pass over the entries of a user's table, at the positions that the streams give.

    The table is the attribute `name` of `owner`. It is looked up for each read, since torch sees
    one that was replaced in mid-pass.
    """

    def __init__(self, streams: Iterator[_core.Stream], owner: object, name: str) -> None:
        super().__init__(streams)
        self._owner, self._name = owner, name

    def _table(self) -> Any:
        return getattr(self._owner, self._name)

    def __iter__(self) -> Iterator[Any]:
        return _core.KeysAt(self._owner, self._name, self._blocks())

    def taker(self, *, as_arrays: bool) -> Take:
        return self._next_array if as_arrays else self._next_list

    def _next_list(self, size: int) -> list[Any]:
        return _core.pick(self._table(), self._indices.next_array(size))

    def _next_array(self, size: int) -> IndexArray | list[Any]:
        table, positions = self._table(), self._indices.next_array(size)
        indices = as_index_array(table[positions]) if is_index_vector(table) else None
        return _core.pick(table, positions) if indices is None else indices
