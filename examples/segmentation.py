"""Loads an image, a binary mask and an instance mask for each line of a text file.

It first draws a small dataset of discs, with one file cut short, so that it runs anywhere.
"""

import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from croupier import DataLoader, Dataset, SkipNone
from PIL import Image, ImageDraw

Sample = dict[str, Any]


@dataclass
class Resize:
    size: tuple[int, int]

    def __call__(self, image: Image.Image, mask: Image.Image, instances: Image.Image) -> Sample:
        # Blending two labels would invent a third, so masks take the nearest pixel.
        nearest = Image.Resampling.NEAREST
        return {
            "image": np.asarray(image.convert("RGB").resize(self.size)).transpose(2, 0, 1),
            "mask": np.asarray(mask.resize(self.size, nearest)) > 0,
            "instances": np.asarray(instances.resize(self.size, nearest)),
        }


class Segmentation(Dataset[Sample | None]):
    """Each line of `listing` names three files, relative to it."""

    def __init__(self, listing: Path, transform: Callable[..., Sample]) -> None:
        lines = listing.read_text().splitlines()
        self.paths = [[listing.parent / name for name in line.split()] for line in lines]
        self.transform = transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Sample | None:
        try:
            pictures = [read(path) for path in self.paths[index]]
        except OSError as error:
            print(f"leaving out sample {index}: {error}", file=sys.stderr)
            return None
        return self.transform(*pictures) | {"index": index}


def read(path: Path) -> Image.Image:
    with Image.open(path) as picture:
        return picture.copy()


def draw_discs(folder: Path, count: int) -> Path:
    random, lines = np.random.default_rng(0), []
    for index in range(count):
        size = tuple(random.integers(80, 160, 2).tolist())
        image, instances = Image.new("RGB", size), Image.new("L", size)
        for instance in range(1, 2 + index % 3):
            (x, y), colour = random.integers(15, 65, 2).tolist(), random.integers(256, size=3)
            box = x - 12, y - 12, x + 12, y + 12
            ImageDraw.Draw(image).ellipse(box, tuple(colour.tolist()))
            ImageDraw.Draw(instances).ellipse(box, instance)
        mask = instances.point(lambda label: 255 * (label > 0))
        names = [f"{index}.jpg", f"{index}_mask.png", f"{index}_instances.png"]
        for picture, name in zip((image, mask, instances), names, strict=True):
            picture.save(folder / name)
        lines.append(" ".join(names))
    (folder / "5.jpg").write_bytes((folder / "5.jpg").read_bytes()[:100])
    (folder / "train.txt").write_text("\n".join(lines))
    return folder / "train.txt"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        dataset = Segmentation(draw_discs(Path(folder), 12), Resize((64, 64)))
        loader = DataLoader(dataset, batch_size=4, num_workers=2, collate_fn=SkipNone())
        missing = set(range(len(dataset)))
        for batch in loader:
            missing -= set(batch["index"].tolist())
            print(
                f"images {tuple(batch['image'].shape)}, "
                f"{batch['mask'].float().mean():.0%} foreground, "
                f"instances {batch['instances'].amax(dim=(1, 2)).tolist()}"
            )
    loaded = len(dataset) - len(missing)
    print(f"{loaded} of {len(dataset)} samples loaded; unreadable:", *sorted(missing))


if __name__ == "__main__":
    main()
