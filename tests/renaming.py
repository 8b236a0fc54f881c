"""Giving a name of a library another spelling throughout that library, as a new release might."""

import gc
import os
import sys
import traceback
from types import CodeType, FunctionType, ModuleType


def _renamed_in(code, old, new):
    def constant(value):
        if isinstance(value, CodeType):
            return _renamed_in(value, old, new)
        return new if type(value) is str and value == old else value

    names = tuple(new if name == old else name for name in code.co_names)
    return code.replace(co_names=names, co_consts=tuple(map(constant, code.co_consts)))


def _mentions(code, name):
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    strings = [each for each in code.co_consts if type(each) is str]
    return name in code.co_names or name in strings or any(_mentions(each, name) for each in inner)


class _Gone:
    def __get__(self, instance, owner):
        raise AttributeError


class Library:
    """The code of a package that has been imported."""

    def __init__(self, package):
        def is_own(module):
            return isinstance(module, str) and f"{module}.".startswith(f"{package}.")

        objects = gc.get_objects()
        self._functions = [
            each
            for each in objects
            if type(each) is FunctionType and is_own(each.__globals__.get("__name__"))
        ]
        classes = [each for each in objects if issubclass(type(each), type)]
        self._owners = [each for each in classes if is_own(vars(each).get("__module__"))]
        self._owners += [
            each for name, each in sys.modules.items() if is_own(name) and type(each) is ModuleType
        ]

    def rename(self, old):
        new, count = f"{old}_2", 0
        for function in self._functions:
            if _mentions(function.__code__, old):
                function.__code__, count = _renamed_in(function.__code__, old, new), count + 1
        for owner in self._owners:
            if old in vars(owner):
                setattr(owner, new, vars(owner)[old])
                delattr(owner, old)
                count += 1
            elif owner.__name__ == "Tensor" and hasattr(owner, old):  # Its base is written in C.
                setattr(owner, new, getattr(owner, old))
                setattr(owner, old, _Gone())
                count += 1
        assert count, f"the library has no name {old}"

    def check_without_each(self, names, check):
        """Runs `check(name)` in a forked child for each name, and prints those that pass."""
        for name in names:
            if (child := os.fork()) == 0:
                try:
                    self.rename(name)
                    check(name)
                    print(name, flush=True)
                except BaseException:
                    print(f"Without {name}:", traceback.format_exc(), file=sys.stderr, flush=True)
                os._exit(0)
            os.waitpid(child, 0)
