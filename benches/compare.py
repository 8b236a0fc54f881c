"""Runs Croupier beside its peers and prints a Markdown table. Arguments pick cases by name."""

import os
import platform
import sys

import gpu_cases
import index_cases
import loader_cases
import python_dataset_cases
import resume_cases
import rewrite_cases
import sampler_cases
import torch

CASES = [
    *index_cases.CASES,
    *sampler_cases.CASES,
    *loader_cases.CASES,
    *python_dataset_cases.CASES,
    *rewrite_cases.CASES,
    *resume_cases.CASES,
    *gpu_cases.CASES,
]


def main(names: list[str]) -> None:
    chosen = [case for case in CASES if not names or any(name in case.__name__ for name in names)]
    if not chosen:
        sys.exit(f"no such case; there are: {', '.join(case.__name__ for case in CASES)}")
    print(
        f"torch {torch.__version__} with {torch.get_num_threads()} threads, "
        f"Python {platform.python_version()}, {os.cpu_count()} {platform.machine()} cores. "
        "Times are per item.\n"
    )
    print("| Work | Against | Croupier | Peer | Result | Target |\n|---|---|--:|--:|--:|--:|")
    for case in chosen:
        torch.manual_seed(0)
        for row in case():
            target = row.target if row.is_met else f"{row.target} (missed)"
            cells = (row.work, row.against, row.ours, row.theirs, row.figure, target)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
