"""Keeping what pure code makes of files, for as long as those are unchanged."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from croupier._cache.cache import USE, Use
from croupier._cache.names import Namer, NotKeptError, family_of
from croupier._cache.values import decoded, encoded
from croupier._files.stamps import READ, note_read, noting, stamps_of

# With less room than this, hardly a result would fit.
_LEAST_ROOM = 256
_PARTS = frozenset({"start", "stop", "frames", "skiprows"})


class _Entry(NamedTuple):
    result: Any
    # The files that were read for it, and their stamps, end to end.
    paths: list[str]
    stamps: bytes


def kept_results(
    use: Use, causes: Any, inputs: Sequence[Any], make: Callable[[int], Any], *, is_lent: bool
) -> list[Any]:
    """`make(at)` for each position. It depends only on `causes`, `inputs[at]` and some files."""
    try:
        family, names = family_of(causes), list(map(Namer().name_of, inputs))
    except NotKeptError as error:
        use.refusal = str(error)
        return list(map(make, range(len(inputs))))
    found = use.look_up(family, names, is_lent=is_lent)
    entries = [None if each is None else _Entry(*decoded(each)) for each in found]
    paths = [path for each in entries if each for path in each.paths]
    now = dict(zip(paths, stamps_of(paths), strict=True))
    results = []
    for at, entry in enumerate(entries):
        if entry and entry.stamps == b"".join([now[path] or b"" for path in entry.paths]):
            use.hits += 1
            results.append(entry.result)
        else:
            results.append(_made_and_kept(use, family, names[at], partial(make, at)))
    return results


def _made_and_kept(use: Use, family: bytes, name: bytes, make: Callable[[], Any]) -> Any:
    if use.room() < _LEAST_ROOM:
        use.misses += 1
        return make()
    with noting(READ) as read:
        result = make()
    try:
        if "" in read:
            raise NotKeptError("a change to its files could go unnoticed")
        if all(stamps := list(read.values())):
            use.put(family, name, encoded((result, list(read), b"".join(filter(None, stamps)))))
        use.misses += 1
    except NotKeptError as error:
        use.refusal = str(error)
    return result


def kept_read(decode: Callable[..., Any], path: Any, /, *arguments: Any, **options: Any) -> Any:
    """`decode(path, ...)`, for code that is not known."""

    def make(_: int) -> Any:
        note_read(path)
        return decode(path, *arguments, **options)

    # A part of a file may be a random one, and an array may be the output.
    is_whole = _PARTS.isdisjoint(options) and (not arguments or decode.__name__ == "imread")
    is_plain = all(isinstance(each, int | str | type) for each in (*arguments, *options.values()))
    is_file = isinstance(path, str | os.PathLike) and os.path.isfile(path)
    if (use := USE.get()) and is_whole and is_plain and is_file:
        return kept_results(use, (decode, arguments, options), [path], make, is_lent=False)[0]
    return decode(path, *arguments, **options)
