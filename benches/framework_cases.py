"""Whole epochs over the table, through each way in."""

import logging
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import croupier
import torch
import torch.utils.data as torch_data
from harness import Peer, compare, exhaust, is_installed
from loader_cases import ROWS, table_columns
from loaders import BATCH, Path, require_path
from results import Result


def accelerate() -> Iterator[Result]:
    from accelerate import Accelerator

    accelerator, dataset = Accelerator(cpu=True), torch_data.TensorDataset(*table_columns())

    def loader(cls: Any) -> Any:
        return cls(dataset, BATCH, shuffle=True)

    peer = Peer("torch", partial(exhaust, accelerator.prepare(loader(torch_data.DataLoader))))
    # This is what `python -m croupier` does, which would reach the peer too.
    with patch("accelerate.data_loader.DataLoader", croupier.DataLoader):
        installed = accelerator.prepare(loader(croupier.DataLoader))
    for name, prepared in {
        "`prepare`": croupier.prepare(accelerator, loader(croupier.DataLoader)),
        "`prepare`, resumable": croupier.prepare(accelerator, loader(croupier.ResumableDataLoader)),
        "`python -m croupier`": installed,
    }.items():
        yield from compare(f"accelerate, through {name}", ROWS, partial(exhaust, prepared), peer)
        require_path(prepared, Path.WHOLE_BATCH)


def lightning() -> list[Result]:
    if not is_installed("lightning"):
        return []
    from lightning import LightningModule, Trainer

    class Idle(LightningModule):
        def training_step(self, *_: object) -> None:
            return None

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD([torch.zeros(1)])

    def fit(loader: Any) -> None:
        Trainer(max_epochs=1, barebones=True, accelerator="cpu").fit(Idle(), loader)

    logging.getLogger("lightning.pytorch.utilities.rank_zero").disabled = True
    dataset = torch_data.TensorDataset(*table_columns(rows := ROWS // 4))
    ours, theirs = (data.DataLoader(dataset, BATCH, True) for data in (croupier, torch_data))
    with warnings.catch_warnings(action="ignore"):
        peer = Peer("torch", partial(fit, theirs))
        results = compare(
            "Lightning, with a step that does nothing", rows, partial(fit, ours), peer
        )
    require_path(ours, Path.WHOLE_BATCH)
    return results


CASES = [accelerate, lightning]
