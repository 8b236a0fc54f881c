"""Keeping what a tokenizer makes of each text."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from croupier import _core
from croupier._cache.cache import Use
from croupier._text.tokenizers import Tokens


def kept_tokens(
    use: Use, family: bytes, inputs: list[Any], fields: int, encode: Callable[[list[Any]], Tokens]
) -> Tokens:
    """An entry has all the fields of its first token, then those of its second, and so on."""
    # No text in UTF-8 has this byte.
    names = [
        b"\xff".join(map(str.encode, each)) if type(each) is tuple else each.encode()
        for each in inputs
    ]
    values = use.look_up(family, names, is_lent=False)
    missing = [at for at, each in enumerate(values) if each is None]
    use.count(len(values) - len(missing), len(missing))
    if missing:
        tokens = encode([inputs[at] for at in missing])
        rows = tokens.fields.numpy().T.astype(np.uint32, "C")
        bounds = pairwise(accumulate(tokens.lengths.tolist(), initial=0))
        for at, (start, end) in zip(missing, bounds, strict=True):
            values[at] = rows[start:end].tobytes()
            use.put(family, names[at], [values[at]])
    rows = np.frombuffer(b"".join(values), np.uint32).reshape(-1, fields)
    lengths = _core.lengths_of(values) // (rows.itemsize * fields)
    return Tokens(torch.from_numpy(rows.T.astype(np.int64, "C")), lengths)
