"""Keeping what pure code makes of files, for as long as those are unchanged."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from croupier._cache.cache import USE, Use
from croupier._cache.names import Namer, NotKeptError, family_of
from croupier._cache.values import decoded, encoded
from croupier._files.stamps import READ, note_read, stamps_of

# With less room than this, hardly a result would fit.
_LEAST_ROOM = 256
_PARTS = frozenset({"start", "stop", "frames", "skiprows"})


def kept_results(
    use: Use, causes: Any, inputs: Sequence[Any], make: Callable[[int], Any], *, is_lent: bool
) -> list[Any]:
    """`make(at)` for each position. It depends only on `causes`, `inputs[at]` and some files."""
    try:
        family, names = family_of(causes), list(map(Namer().name_of, inputs))
    except NotKeptError as error:
        use.refusal = str(error)
        return list(map(make, range(len(inputs))))
    entries = [each and decoded(each) for each in use.look_up(family, names, is_lent=is_lent)]
    paths = [path for each in entries if each for path in each[1]]
    now = dict(zip(paths, stamps_of(paths), strict=True))
    results = []
    for at, entry in enumerate(entries):
        if entry and entry[2] == b"".join([now[path] or b"" for path in entry[1]]):
            results.append(entry[0])
        else:
            use.hits, use.misses = use.hits - bool(entry), use.misses + bool(entry)
            results.append(_made_and_kept(use, family, names[at], make, at))
    return results


def _made_and_kept(
    use: Use, family: bytes, name: bytes, make: Callable[[int], Any], at: int
) -> Any:
    if use.room() < _LEAST_ROOM:
        return make(at)
    read: dict[str, bytes | None] = {}
    token = READ.set(read)
    try:
        result = make(at)
    finally:
        READ.reset(token)
    try:
        if "" in read:
            raise NotKeptError("a change to its files could go unnoticed")
        if all(stamps := list(read.values())):
            use.put(family, name, encoded((result, list(read), b"".join(filter(None, stamps)))))
    except NotKeptError as error:
        use.refusal, use.misses = str(error), use.misses - 1
    return result


def kept_read(decode: Callable[..., Any], path: Any, /, *arguments: Any, **options: Any) -> Any:
    """`decode(path, ...)`, for code that is not known."""

    def make(_: int) -> Any:
        note_read(path)
        return decode(path, *arguments, **options)

    # A part of a file may be a random one, and an array may be the output.
    is_whole = _PARTS.isdisjoint(options) and (not arguments or decode.__name__ == "imread")
    is_plain = all(isinstance(each, int | str | type) for each in (*arguments, *options.values()))
    if (use := USE.get()) and is_whole and is_plain and isinstance(path, str | os.PathLike):
        return kept_results(use, (decode, arguments, options), [path], make, is_lent=False)[0]
    return decode(path, *arguments, **options)
