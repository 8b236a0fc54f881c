"""Calls `croupier.install()` in a process that a program under `python -m croupier` has started.

Python imports this as it starts, since the runner has put its folder first in `PYTHONPATH`. It
waits for the program to import torch, and so costs any other process nothing.
"""

import contextlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class _InstallAfterTorch:
    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            # Libraries look for torch without importing it, so this has to stay until it runs.
            sys.meta_path.insert(0, self)
        # The process may be another environment's Python.
        if spec is None or spec.loader is None or importlib.util.find_spec("croupier") is None:
            return spec
        import_torch = spec.loader.exec_module

        def import_and_install(module: ModuleType) -> None:
            sys.meta_path.remove(self)
            import_torch(module)
            from croupier.integrations._install import install

            install()

        vars(spec.loader)["exec_module"] = import_and_install
        return spec


sys.meta_path.insert(0, _InstallAfterTorch())

# The environment may have a module of this name too, which this one has hidden.
sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
_this_module = sys.modules.pop(__name__)
with contextlib.suppress(ModuleNotFoundError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, _this_module)
