"""Giving each worker thread its own copy of every fast tokenizer of transformers.

Such a tokenizer stores a call's truncation and padding in its backend, and then releases the GIL.
Threads that shared the backend would get each other's settings.
"""

import copy
import sys
import threading
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from croupier._torch.workers import THREAD_INFO


class _Copies(threading.local):
    def __init__(self) -> None:
        # For each tokenizer: its own backend, and this thread's copy of that.
        self.backends: WeakKeyDictionary[object, tuple[object, object]] = WeakKeyDictionary()


_this_thread = _Copies()


class _BackendOfThread:
    """Stands in front of the attribute that holds the backend, wherever the tokenizer is held."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __set__(self, tokenizer: object, backend: object) -> None:
        vars(tokenizer)[self._name] = backend

    def __get__(self, tokenizer: object, owner: type) -> Any:
        shared = None if tokenizer is None else vars(tokenizer).get(self._name)
        if shared is None or THREAD_INFO.get() is None:
            return shared
        backends = _this_thread.backends
        if tokenizer not in backends or backends[tokenizer][0] is not shared:
            backends[tokenizer] = shared, _copy_of(shared)
        return backends[tokenizer][1]


def _copy_of(backend: object) -> object:
    try:
        return copy.deepcopy(backend)
    except Exception as error:
        error.add_note("Each worker thread needs its own copy of a tokenizer; use worker processes")
        raise


def give_threads_own_tokenizers() -> None:
    """Installs the descriptor once a fast tokenizer can exist. Only worker threads get copies."""
    if "tokenizers" in sys.modules and "transformers.tokenization_utils_base" in sys.modules:
        _install()


@cache
def _install() -> None:
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    # An example shows which attribute it is, so that its private name may change.
    example = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))
    for name, value in list(vars(example).items()):
        if isinstance(value, Tokenizer):
            setattr(PreTrainedTokenizerFast, name, _BackendOfThread(name))
