"""Runs Croupier beside its peers, and prints Markdown tables."""

import argparse
import gc
import os
import platform
from importlib import import_module
from typing import Any

import torch
from results import HEADER, RECIPES, Run

# For each: the modules, or single cases of them, in this folder.
SECTIONS = {
    RECIPES: "recipe_cases",
    "The cache and workers": "cache_cases",
    "Data in memory": "loader_cases recipe_cases.small_images",
    "Hand-written classes": "getitem_cases",
    "The table inside frameworks": "framework_cases",
    "Samplers": "index_cases weighted_cases priority_cases sampler_cases",
    "Resuming, streams and slow storage": "resume_cases storage_cases",
    "Fixed costs": "fixed_cost_cases",
}
# These need no library but torch.
ON_A_GPU = {"To a GPU": "gpu_cases"}


def cases_in(names: str) -> list[Any]:
    cases = []
    for module, _, case in (name.partition(".") for name in names.split()):
        found = import_module(module)
        cases += [getattr(found, case)] if case else found.CASES
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the names of some cases")
    parser.add_argument("--gpu", action="store_true", help="run only those on a GPU")
    parser.add_argument("--save", action="store_true", help="write results.json")
    options = parser.parse_args()
    sections = {
        title: cases_in(each) for title, each in (ON_A_GPU if options.gpu else SECTIONS).items()
    }
    names = [case.__name__ for cases in sections.values() for case in cases]
    if unknown := set(options.only) - set(names):
        parser.error(f"no case is named {min(unknown)}; there are {', '.join(names)}")
    if options.save and (options.only or options.gpu):
        parser.error("the saved figures must come from one whole run")

    if not options.gpu:
        torch.set_num_threads(1)
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
    python, cores = platform.python_version(), f"{os.cpu_count()} {platform.machine()} cores"
    machine = f"torch {torch.__version__}, Python {python}, {cores}"
    print(f"{machine}. Costs are per item, unless a row names one event.")
    run = Run(machine, {})
    gc.freeze()  # Or each round's collection would walk all of torch.
    for title, cases in sections.items():
        if chosen := [case for case in cases if case.__name__ in (options.only or names)]:
            print(f"\n### {title}\n\n{HEADER}")
        for case in chosen:
            torch.manual_seed(0)
            for result in case():
                print(result.row(), flush=True)
                run.sections.setdefault(title, []).append(result)
    if options.save:
        run.save()


if __name__ == "__main__":
    main()
