"""The package's structure, as docs/architecture.md describes it."""

import ast
import re
from pathlib import Path

import croupier
import pytest

PACKAGE = Path(croupier.__file__).parent
MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if path != PACKAGE / "__init__.py"]

# A module imports only from its own layer and from later ones.
LAYERS = [
    {"__main__", "integrations"},
    {"dataloader", "_materialize"},
    {"_resume"},
    {"_run"},
    {"_graph"},
    {"collate", "dataset", "distributed", "sampler"},
    {"_cache"},
    {"_index", "_images", "_text", "_files"},
    {"_inputs", "_inspect"},
    {"_torch"},
    {"_core"},
]


def layer_of(name):
    return next(at for at, names in enumerate(LAYERS) if name in names)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(params=MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def module(request):
    top = request.param.relative_to(PACKAGE).parts[0].removesuffix(".py")
    return top, [name.split(".") for name in imports_of(request.param)]


def test_imports_run_one_way(module):
    top, imports = module
    upward = [
        name for name in imports if name[0] == "croupier" and layer_of(name[1]) < layer_of(top)
    ]
    assert not upward


def test_only_one_package_imports_torchs_private_names(module):
    top, imports = module
    private = [
        name for name in imports if name[0] == "torch" and any(part[0] == "_" for part in name)
    ]
    assert top == "_torch" or not private


def test_only_the_integrations_name_a_framework():
    names = re.compile("accelerate|lightning|fabric|trainer", re.IGNORECASE)
    naming = {
        path.relative_to(PACKAGE).parts[0]
        for path in MODULES
        if names.search(path.read_text("utf-8"))
    }
    assert naming == {"integrations"}
