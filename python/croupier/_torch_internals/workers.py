"""Inside a worker process."""

from torch._utils import ExceptionWrapper
from torch.utils.data import get_worker_info


def set_worker_dataset(dataset: object) -> None:
    object.__setattr__(get_worker_info(), "dataset", dataset)


def sendable_failure(unsendable: object) -> ExceptionWrapper:
    """What a worker sends for a result that would not pickle. Call it while handling that error."""
    if not isinstance(unsendable, ExceptionWrapper):
        return ExceptionWrapper(where="while a DataLoader worker pickled a batch")
    # An exception class that was defined inside a function gives way to its nearest built-in base.
    bases = getattr(unsendable.exc_type, "__mro__", ())
    unsendable.exc_type = next(base for base in bases if base.__module__ == "builtins")
    return unsendable
