"""The files and the text that the recipes read."""

import pydoc_data.topics
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import soundfile
from PIL import Image
from sklearn.datasets import load_sample_images

_random = np.random.default_rng(0)


def photographs(
    folder: Path,
    count: int = 512,
    size: tuple[int, int] = (500, 375),
    suffix: str = "jpg",
    **options: Any,
) -> Path:
    """Parts of the two that scikit-learn ships, in a folder for each."""
    for at, photograph in enumerate(load_sample_images().images * (count // 2)):
        top, left = at % 52, at % 140
        (folder / str(at % 2)).mkdir(parents=True, exist_ok=True)
        part = Image.fromarray(photograph[top : top + 375, left : left + 500]).resize(size)
        part.save(folder / str(at % 2) / f"{at}.{suffix}", **{"quality": 75 + at % 21} | options)
    return folder


def pictures_and_masks(folder: Path, side: int) -> list[tuple[str, str]]:
    pictures = sorted(photographs(folder, 256, (side, side)).glob("*/*"))
    for path in pictures:
        regions = Image.fromarray(_random.integers(4, size=(6, 6), dtype=np.uint8))
        regions.resize((side, side), Image.Resampling.NEAREST).save(path.with_suffix(".png"))
    return [(str(path), str(path.with_suffix(".png"))) for path in pictures]


def ragged_arrays(folder: Path) -> list[Path]:
    paths = [folder / f"{at}.npy" for at in range(2048)]
    for path in paths:
        np.save(path, _random.random((_random.integers(10, 60), 80), np.float32))
    return paths


def speech(folder: Path) -> list[Path]:
    """A wandering tone under noise, of 2 to 8 s."""
    paths = [folder / f"{at}.flac" for at in range(256)]
    for path in paths:
        steps = _random.normal(0.1, 0.05, _random.integers(32_000, 128_000))
        soundfile.write(path, 0.3 * np.sin(steps.cumsum()) + steps / 9, 16_000)
    return paths


def hdf5_table(path: Path) -> Path:
    with h5py.File(path, "w") as file:
        file["x"] = _random.integers(256, size=(8192, 64, 64), dtype=np.uint8)
        file["y"] = _random.random(8192)
    return path


def sentences(count: int, shortest: int, longest: int) -> list[str]:
    """Runs of words from Python's own manual."""
    words = " ".join(pydoc_data.topics.topics.values()).split()
    words = [each for each in words if each.rstrip(".,").isalpha()]
    starts = _random.integers(len(words) - longest, size=count)
    return [" ".join(words[at : at + _random.integers(shortest, longest)]) for at in starts]
