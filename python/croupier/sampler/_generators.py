"""What a pass takes from torch's generators."""

from dataclasses import dataclass

import torch

from croupier._core import PrivateGenerator
from croupier._torch_internals.tensors import is_default_device_cpu


@dataclass(frozen=True)
class PassKey:
    """Put in place of a sampler's generator, makes its pass a function of this key alone."""

    key: int


def draws_on_cpu(generator: object) -> bool:
    """Whether torch would draw from the Mersenne Twister, the only stream that Croupier matches."""
    if isinstance(generator, PassKey):
        return True
    is_cpu_generator = isinstance(generator, torch.Generator) and generator.device.type == "cpu"
    return (generator is None or is_cpu_generator) and is_default_device_cpu()


def private_generator(seed: int) -> PrivateGenerator:
    """What `torch.Generator().manual_seed(seed)` draws. Only the low 32 bits of a seed count."""
    return PrivateGenerator(seed % 2**32)


def draw_seed() -> int:
    """The seed that torch's `RandomSampler` takes from the global generator."""
    return int(torch.empty((), dtype=torch.int64).random_().item())


def draw_key(generator: torch.Generator | PassKey | None) -> int:
    """The 64 random bits that decide a pass of one of Croupier's own streams."""
    if isinstance(generator, PassKey):
        return generator.key
    if generator is not None and not isinstance(generator, torch.Generator):
        raise TypeError(f"generator is {generator!r}; it must be a torch.Generator or None")
    device = "cpu" if generator is None else generator.device
    key = torch.empty((), dtype=torch.int64, device=device)
    return int(key.random_(-(2**63), None, generator=generator)) % 2**64
