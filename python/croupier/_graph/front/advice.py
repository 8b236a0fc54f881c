"""What would speed up a dataset whose code cannot be proved."""

from croupier._graph.errors import Remedy
from croupier._images.datasets import holds_transform
from croupier.dataset._transformed import TransformedPart


def advice_for(dataset: object, remedy: Remedy | None = Remedy.MATERIALIZE) -> Remedy | None:
    """`remedy` is the one for what stopped the proof."""
    # Its transforms are fused already, and storing their results could freeze an augmentation.
    is_done = isinstance(dataset, TransformedPart | list | tuple) or holds_transform(dataset)
    return None if is_done else remedy
