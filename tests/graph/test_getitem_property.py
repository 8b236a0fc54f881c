"""Random `__getitem__` bodies, made from the known operations, against torch's loader."""

import os
import random
import warnings

import pytest
from croupier import PadCollate
from handwritten import assert_path
from random_classes import random_dataset

BODIES = int(os.environ.get("EXAMPLES", "200"))


@pytest.mark.parametrize("first_seed", range(0, 4 * BODIES, BODIES))
def test_generated_bodies_give_torchs_batches(first_seed):
    gathered = 0
    for seed in range(first_seed, first_seed + BODIES):
        draw = random.Random(seed)
        with warnings.catch_warnings(action="ignore"):
            dataset, body = random_dataset(draw)
        options = {"collate_fn": PadCollate()} if seed % 4 == 0 else {}
        try:
            gathered += assert_path(dataset, None, nests=False, **options) > 0
        except AssertionError as error:
            error.add_note(f"seed {seed}:\n{body}")
            raise
    assert gathered > BODIES // 3
