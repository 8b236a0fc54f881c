"""Croupier's types reach a user's script."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent / "user_script.py"


@pytest.mark.slow
def test_a_users_script_passes_strict_mypy(tmp_path):
    """From another folder, mypy finds the package as a user's would, and not our settings."""
    command = [sys.executable, "-m", "mypy", "--strict", str(SCRIPT)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_that_script_also_runs():
    assert len(runpy.run_path(str(SCRIPT))["loader"]) == 3
