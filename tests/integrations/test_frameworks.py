"""The real frameworks, on the CPU, with one rank and with two."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.slow


def launch(script, ranks, *arguments, runner=()):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", str(ranks)]
    torchrun += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    command = [sys.executable, *torchrun * (ranks > 1), *runner, str(ROOT / script)]
    command += map(str, arguments)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    settings = {"GLOO_SOCKET_IFNAME": loopback, "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | settings, timeout=300, check=False
    )


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("framework", ["lightning", "fabric", "accelerate", "transformers"])
def test_a_framework(framework, ranks, tmp_path):
    done = launch(f"tests/integrations/scripts/with_{framework}.py", ranks, tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("passed") == ranks


def test_an_unedited_script_under_torchrun():
    done = launch("tests/integrations/scripts/unedited.py", 2, runner=["-m", "croupier"])
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("passed") == 2


def test_an_unedited_trainer_script_has_the_same_losses(tmp_path):
    script = ["tests/integrations/scripts/unedited_trainer.py", tmp_path]
    theirs, ours = (
        subprocess.run([sys.executable, *runner, *script], capture_output=True, text=True)
        for runner in ([], ["-m", "croupier"])
    )
    assert ours.returncode == 0, ours.stderr
    losses = re.search(r"losses \[(.+, ){11}.+\]", theirs.stdout)[0]
    assert f"{losses}\nwhole batches 6 of 6" in ours.stdout


def test_passes_that_only_some_ranks_make():
    done = launch("tests/integrations/scripts/with_ranks_alone.py", 3)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("passed") == 3


def test_distributed_checkpoints_on_the_same_ranks_and_on_more(tmp_path):
    for ranks, action in ((2, "save"), (2, "load"), (3, "load")):
        done = launch("tests/integrations/scripts/with_checkpoints.py", ranks, tmp_path, action)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("passed") == ranks


def test_a_mesh_of_two_by_two():
    done = launch("tests/integrations/scripts/with_mesh.py", 4)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("passed") == 4


@pytest.mark.parametrize("sampling", ["tokens", "weighted"])
def test_ddp_killed_in_mid_epoch_ends_with_the_same_weights(sampling, tmp_path):
    def run(checkpoint, *options):
        return launch(
            "examples/ddp_resume.py", 2, tmp_path / checkpoint, "--sampling", sampling, *options
        )

    unbroken, killed, resumed = run("a.pt"), run("b.pt", "--die-at", 20), run("b.pt")
    assert (unbroken.returncode, resumed.returncode) == (0, 0), unbroken.stderr + resumed.stderr
    assert killed.returncode != 0
    assert re.fullmatch(r"\d+ steps; the weights hash to \w+\n", unbroken.stdout)
    assert resumed.stdout == "resuming in epoch 1, after step 18\n" + unbroken.stdout


def test_streamed_shards_killed_in_mid_epoch_end_with_the_same_weights(tmp_path):
    def run(folder, *options):
        return launch("examples/stream_shards.py", 2, tmp_path / folder, *options)

    unbroken, killed, resumed = run("a"), run("b", "--die-at", 40), run("b")
    assert (unbroken.returncode, resumed.returncode) == (0, 0), unbroken.stderr + resumed.stderr
    assert killed.returncode != 0
    assert resumed.stdout == "resuming in epoch 1, after step 36\n" + unbroken.stdout
