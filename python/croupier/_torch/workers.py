"""Inside a worker."""

import pickle
import traceback
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import torch.utils.data

from croupier._torch.private import Need, private

if TYPE_CHECKING:
    from torch._utils import ExceptionWrapper
    from torch.multiprocessing.reductions import reduce_tensor
    from torch.utils.data._utils.worker import WorkerInfo
else:
    ExceptionWrapper = private(Need.WORKERS, "torch._utils", "ExceptionWrapper")
    reduce_tensor = private(Need.WORKERS, "torch.multiprocessing.reductions", "reduce_tensor")
    WorkerInfo = private(Need.WORKERS, "torch.utils.data._utils.worker", "WorkerInfo") or object
private(Need.WORKERS, "torch._utils", "ExceptionWrapper.reraise")

THREAD_INFO: ContextVar[WorkerInfo | None] = ContextVar("worker", default=None)


def get_worker_info() -> WorkerInfo | None:
    """As torch's function, but it also knows the workers of `worker_method="thread"`.

    >>> get_worker_info() is None
    True
    """
    return THREAD_INFO.get() or torch.utils.data.get_worker_info()


def thread_info(
    number: int, count: int, seed: int, dataset: torch.utils.data.Dataset[object]
) -> WorkerInfo:
    info = WorkerInfo(id=number, num_workers=count, seed=seed, dataset=dataset)
    object.__setattr__(info, "worker_method", "thread")
    return info


def worker_info() -> WorkerInfo:
    """That of this worker process."""
    info = torch.utils.data.get_worker_info()
    assert info is not None
    return info


def set_worker_info(**fields: object) -> None:
    for name, value in fields.items():
        object.__setattr__(worker_info(), name, value)


def shared_memory_handle(tensor: torch.Tensor) -> Any:
    """The function and the arguments with which another process opens the tensor."""
    return reduce_tensor(tensor)


class WorkerFailure:
    """An exception on its way to the main process, with its traceback as text."""

    def __init__(self, error: Exception, where: str) -> None:
        self._as_text = ExceptionWrapper((type(error), error, error.__traceback__), where)
        make_picklable(self._as_text)
        # torch makes the exception again from text. One that cannot be would be a RuntimeError.
        self._pickled = None if _can_be_made_from_text(error) else _pickled(error)
        # Some exceptions lose their notes in pickling.
        trace = "".join(traceback.format_exception(error))
        self._notes = [*getattr(error, "__notes__", ()), f"Raised {where}:\n{trace}"]

    def as_exception(self) -> Exception:
        if self._pickled is not None:
            error: Exception = pickle.loads(self._pickled)
            error.__notes__ = self._notes
            return error
        try:
            self._as_text.reraise()
        except Exception as remade:
            return remade.with_traceback(None)
        raise AssertionError("reraise returned")


def make_picklable(failure: object) -> None:
    """An exception class from inside a function gives way to its nearest built-in base."""
    if isinstance(failure, ExceptionWrapper) and _pickled(failure) is None:
        bases = getattr(failure.exc_type, "__mro__", ())
        failure.exc_type = next(base for base in bases if base.__module__ == "builtins")


def is_torch_failure(value: object) -> bool:
    """torch's worker sends this for an error outside Croupier's fetcher."""
    return isinstance(value, ExceptionWrapper)


def _can_be_made_from_text(error: Exception) -> bool:
    try:
        type(error)("")
    except Exception:
        return False
    return True


def _pickled(value: object) -> bytes | None:
    try:
        pickled = pickle.dumps(value)
        return pickled if type(pickle.loads(pickled)) is type(value) else None
    except Exception:
        return None
