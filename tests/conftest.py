import multiprocessing
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "200")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Tests hand local functions to workers. Those of the other start methods name them.
if "fork" in multiprocessing.get_all_start_methods():
    multiprocessing.set_start_method("fork")

pytest.register_assert_rewrite("oracle")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
