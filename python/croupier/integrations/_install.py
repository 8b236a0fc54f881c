"""Making `torch.utils.data`'s loader Croupier's, for libraries that build their own."""

import copyreg
import sys
import warnings
from types import ModuleType
from typing import Any

import torch.utils.data

from croupier.dataloader import DataLoader

TORCH_LOADER = torch.utils.data.dataloader.DataLoader
_MODULES = (torch.utils.data, torch.utils.data.dataloader)


def install() -> list[str]:
    """Makes `torch.utils.data.DataLoader` Croupier's loader, for the whole process.

    A library that has imported torch's class already goes on using it. This warns of those, and
    returns their names. Calling it again changes nothing.

    >>> too_late_for = install()
    >>> torch.utils.data.DataLoader is DataLoader
    True
    >>> uninstall()
    """
    was_installed = torch.utils.data.DataLoader is DataLoader
    _put_in_place(DataLoader)
    # Pickle finds a class by its name, which now leads to Croupier's.
    copyreg.pickle(TORCH_LOADER, lambda loader: (_new_torch_loader, (), vars(loader)))
    libraries = sorted(
        {
            name.partition(".")[0]
            for name, module in list(sys.modules.items())
            # Reading an attribute would make a lazy module import itself.
            if isinstance(module, ModuleType)
            and object.__getattribute__(module, "__dict__").get("DataLoader") is TORCH_LOADER
        }
        - {"torch", "croupier"}
    )
    if libraries and not was_installed:
        warnings.warn(
            f"croupier.install() came too late for {', '.join(libraries)}, which will go on using "
            "torch's DataLoader; call it before they are imported",
            stacklevel=2,
        )
    return libraries


def uninstall() -> None:
    """Puts torch's loader back. A library that has imported Croupier's goes on using it.

    >>> uninstall()
    >>> torch.utils.data.DataLoader is DataLoader
    False
    """
    _put_in_place(TORCH_LOADER)
    copyreg.dispatch_table.pop(TORCH_LOADER, None)


def _new_torch_loader() -> torch.utils.data.DataLoader[Any]:
    return object.__new__(TORCH_LOADER)


def _put_in_place(loader_class: type) -> None:
    for module in _MODULES:
        vars(module)["DataLoader"] = loader_class
