"""What would speed up a dataset whose code cannot be proved."""

from croupier._graph.errors import Remedy
from croupier._images.datasets import fuses_by_itself
from croupier._images.transforms import is_of_torchvision
from croupier.dataset._transformed import TransformedPart


def advice_for(dataset: object, remedy: Remedy | None = Remedy.MATERIALIZE) -> Remedy | None:
    """`remedy` is the one for what stopped the proof."""
    if fuses_by_itself(dataset) or isinstance(dataset, TransformedPart):
        return None
    if any(map(is_of_torchvision, getattr(dataset, "__dict__", {}).values())):
        return Remedy.FUSE
    return None if isinstance(dataset, list | tuple) else remedy
