"""What a pass takes from torch's generators."""

import torch

from croupier._core import PrivateGenerator
from croupier._torch.tensors import default_device_type


def draws_on_cpu(generator: object) -> bool:
    """Whether torch would draw from the Mersenne Twister, the only stream that Croupier matches."""
    if generator is None:
        return _drawing_device() == "cpu"
    return isinstance(generator, torch.Generator) and generator.device.type == "cpu"


def private_generator(seed: int) -> PrivateGenerator:
    """What `torch.Generator().manual_seed(seed)` draws. Only the low 32 bits of a seed count."""
    return PrivateGenerator(seed % 2**32)


def draw_seed(generator: torch.Generator | None = None) -> int:
    """The 63 bits that torch's `RandomSampler` and its loader's iterator each draw."""
    return int(_scalar_for(generator, _drawing_device()).random_(generator=generator).item())


def seeded_generator(seed: int) -> torch.Generator:
    return torch.Generator(_drawing_device()).manual_seed(seed)


def _drawing_device() -> str:
    # The meta device has no generator, so torch could not draw there at all.
    return "cpu" if (device := default_device_type()) == "meta" else device


def draw_key(generator: torch.Generator | None) -> int:
    """The 64 random bits that decide a pass of one of Croupier's own streams."""
    return int(_scalar_for(generator, "cpu").random_(-(2**63), None, generator=generator)) % 2**64


def _scalar_for(generator: torch.Generator | None, default_device: str) -> torch.Tensor:
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(f"generator is {generator!r}; it must be a torch.Generator or None")
    return torch.empty(
        (), dtype=torch.int64, device=generator.device if generator else default_device
    )
