from enum import Enum


class Remedy(Enum):
    """A change that speeds a dataset up, and keeps every batch. A test applies each."""

    JOIN = "join the datasets in one ConcatDataset, not by repeated +"
    KEEP_SOURCE = "define the class in a file or a notebook, and start Python again after an edit"
    # Not for a dataset that is known to draw, or to change. It refuses any other that draws.
    MATERIALIZE = (
        "pass croupier.materialize(dataset), if its samples never change and fit in memory"
    )


class NotGatherableError(Exception):
    """Why batches cannot be gathered whole, and what the user could change."""

    def __init__(self, reason: str, remedy: Remedy | None = None) -> None:
        super().__init__(reason, remedy)
        self.reason = reason
        self.remedy = remedy
