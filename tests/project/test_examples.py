"""The examples run."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_example(name):
    command = [sys.executable, str(ROOT / "examples" / name)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_photos():
    first, last = re.search(r"identical, from (\S+) to (\S+)\.", run_example("photos.py")).groups()
    assert float(last) < float(first) / 2


def test_segmentation():
    printed = run_example("segmentation.py")
    assert re.findall(r"images \((\d+), 3, 64, 64\)", printed) == ["4", "3", "4"]
    assert "11 of 12 samples loaded; unreadable: 5" in printed


def test_long_tail(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recalls = re.findall(r"(natural|balanced) .* (\d+)%$", run_example("long_tail.py"), re.M)
    (_, natural), (_, balanced) = recalls
    assert int(balanced) > int(natural) + 10
    assert (tmp_path / "class_counts.png").read_bytes().startswith(b"\x89PNG")


def test_token_budget():
    fixed, budgeted = map(int, re.findall(r"(\d+)% padding", run_example("token_budget.py")))
    assert budgeted < 20 < 50 < fixed


def test_hard_examples():
    uniform, mined = map(int, re.findall(r"(\d+) errors", run_example("hard_examples.py")))
    assert mined < uniform
