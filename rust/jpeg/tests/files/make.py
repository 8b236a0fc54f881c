"""Writes the files beside it: small JPEGs, and the pixels that Pillow decodes them to."""

from pathlib import Path

import numpy as np
from PIL import Image

FOLDER = Path(__file__).parent
KINDS = {
    "grey": ("L", {"quality": 90}),
    "444": ("RGB", {"quality": 100, "subsampling": 0, "optimize": True}),
    "422": ("RGB", {"quality": 30, "subsampling": 1}),
    "420": ("RGB", {"quality": 85, "subsampling": 2}),
    "420-restarts": ("RGB", {"quality": 85, "subsampling": 2, "restart_marker_blocks": 4}),
}

# Wider than one group of blocks, and no side is a whole number of them.
pixels = np.random.default_rng(0).integers(256, size=(9, 20, 3), dtype=np.uint8)
picture = np.array(Image.fromarray(pixels).resize((141, 35), Image.Resampling.BICUBIC))
picture[5:14, 60:80] = pixels
for name, (mode, options) in KINDS.items():
    Image.fromarray(picture).convert(mode).save(path := FOLDER / f"{name}.jpg", **options)
    path.with_suffix(".rgb").write_bytes(Image.open(path).convert("RGB").tobytes())
