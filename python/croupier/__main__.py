"""Runs an unedited script or module with `croupier.install()` in force."""

import atexit
import json
import os
import runpy
import sys

from croupier._cache.cache import SHARED, Cache, cache_for
from croupier.integrations._install import install

_USAGE = """\
usage: python -m croupier [--cache SIZE [--cache-dir FOLDER]] (SCRIPT | -m MODULE) [ARGS ...]"""
_FOR_CHILDREN = os.path.join(os.path.dirname(__file__), "integrations", "_in_children")


def _install_here_and_in_children() -> None:
    """Ranks are often new interpreters, as those of `torch.multiprocessing.spawn` are."""
    install()
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(
        dict.fromkeys([_FOR_CHILDREN, *filter(None, folders)])
    )


def _take_options(words: list[str]) -> tuple[Cache | None, list[str]]:
    """Makes the cache that all the program's loaders share. Returns it, and the other words."""
    options = {}
    while words and words[0].partition("=")[0] in ("--cache", "--cache-dir"):
        name, *values = [*words[0].split("=", 1), *words[1:]]
        options[name], *words = values or sys.exit(_USAGE)
    try:
        cache = cache_for(options.get("--cache"), options.get("--cache-dir"), None)
    except (ValueError, OSError, MemoryError) as error:
        sys.exit(f"{_USAGE}\n{error}")
    os.environ.update({SHARED: json.dumps(cache.address)} if cache else {})
    return cache, words


def main() -> None:
    cache, words = _take_options(sys.argv[1:])
    # Threads and children of the program may outlive this call.
    atexit.register(id, cache)
    match words:
        case ["-m", module, *arguments]:
            _install_here_and_in_children()
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if not script.startswith("-"):
            if not os.path.exists(script):
                sys.exit(f"{_USAGE}\nthere is no file {script!r}")
            _install_here_and_in_children()
            sys.argv = [script, *arguments]
            # Python puts a script's own folder first, where `-m` has put the current one.
            if not sys.flags.safe_path:
                sys.path[0] = os.path.dirname(os.path.realpath(script))
            runpy.run_path(os.path.abspath(script), run_name="__main__")
        case ["-h" | "--help"]:
            print(_USAGE)
        case _:
            sys.exit(_USAGE)


if __name__ == "__main__":
    main()
