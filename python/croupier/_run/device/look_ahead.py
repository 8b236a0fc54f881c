"""Running one result ahead of the user."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from croupier._run.result import Result


class LookAhead:
    """Asks for the next result before it hands over this one. An error waits for its own turn."""

    def __init__(self, results: Iterator[Any]) -> None:
        self._outcomes = _outcomes(results)
        self._ready: deque[Any] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        ready = self._ready
        while len(ready) < 2 and not (ready and ready[-1] is _END):
            ready.append(next(self._outcomes))
            if isinstance(ready[-1], _Interrupt):
                raise ready.pop().error
        if ready[0] is _END:
            raise StopIteration
        return ready.popleft()


_END = object()


class _Interrupt(NamedTuple):
    error: BaseException


def _outcomes(results: Iterator[Any]) -> Iterator[Any]:
    """A generator's frame forgets its caller, so a waiting error does not hold the iterator."""
    while True:
        yield _outcome(results)


def _outcome(results: Iterator[Any]) -> Any:
    try:
        return next(results, _END)
    except Exception as error:
        return Result.failure(error)
    except BaseException as error:
        return _Interrupt(error)  # Raising it here would end the generator, and so the pass.
