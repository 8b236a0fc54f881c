"""`without_names.py LIBRARY NAME ...` runs a program once without each of a library's names."""

import importlib
import multiprocessing
import sys
import tempfile
import warnings
from importlib.metadata import version

import torch
import torch.utils.data as theirs
from renaming import Library

X = torch.arange(24.0).view(12, 2)


def assert_works_or_gives_versions(program, library):
    try:
        program()
    except RuntimeError as error:
        if f"{library} {version(library)} lacks" not in str(error) or "Croupier 0." not in str(
            error
        ):
            raise


def assert_resumes(dataset, **options):
    import croupier

    old, new = (croupier.ResumableDataLoader(dataset, 2, seed=0, **options) for _ in range(2))
    next(batches := iter(old))
    new.load_state_dict(old.state_dict())
    torch.testing.assert_close(list(new), list(batches))


def assert_loads(dataset, **options):
    import croupier
    from oracle import assert_matches_torch

    assert_matches_torch(lambda data: list(data.DataLoader(dataset, 4, True, **options)))
    return croupier.DataLoader(dataset, 4, **options).explain()


def check_torch(name):
    import croupier
    from croupier._torch.private import MISSING

    texts = [
        assert_loads(theirs.TensorDataset(X, X[:, 0])),
        assert_loads([{"x": row, "n": 1, "s": "a"} for row in X], pin_memory=True),
        assert_loads([torch.ones(2**16)] * 8, num_workers=1, persistent_workers=True),
    ]
    if MISSING:
        assert all(name in text and version("torch") in text for text in texts), texts
    assert next(iter(croupier.DataLoader(X, 12, batch_transform=torch.neg))).equal(-X)
    assert croupier.PadCollate()([([1], 2), ([3, 4], 5)])[0].tolist() == [[1, 0], [3, 4]]
    threaded = croupier.DataLoader(list(X), 12, num_workers=1, worker_method="thread")
    assert next(iter(threaded)).equal(X)
    assert_works_or_gives_versions(lambda: assert_resumes(X, shuffle=True), "torch")
    with tempfile.NamedTemporaryFile() as file:
        store = torch.distributed.FileStore(file.name, 1)
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        from croupier._index.group import Peers

        peers = Peers(torch.distributed.group.WORLD)
        assert_works_or_gives_versions(lambda: (peers.agree("a", 1), peers.clock()), "torch")


def check_torchvision(name):
    from pathlib import Path

    from pictures import write_folder
    from torchvision import datasets
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(8), v2.RandomCrop(8, 1), v2.PILToTensor()]
    with tempfile.TemporaryDirectory() as root:
        text = assert_loads(datasets.ImageFolder(write_folder(Path(root)), v2.Compose(steps)))
    assert "per-sample" in text
    assert name in text, text


def check_datasets(name):
    import croupier
    import datasets

    rows = datasets.Dataset.from_dict({"x": X.tolist()}).select(range(11, 0, -1))
    text = assert_loads(rows.with_format("torch"))
    stream = rows.to_iterable_dataset().shuffle(0, buffer_size=4).with_format("torch")
    assert_resumes(stream)
    assert "replays this stream" in croupier.ResumableDataLoader(stream).explain()
    assert "whole-batch" in text or name in text, text


def check_accelerate(name):
    import accelerate
    import croupier

    accelerator = accelerate.Accelerator(cpu=True)

    def deal(loader):
        prepared = croupier.prepare(accelerator, loader)
        assert sorted(torch.cat(list(prepared))[:, 0].tolist()) == X[:, 0].tolist()
        assert len(list(accelerate.skip_first_batches(prepared, 1))) == 2
        assert len([each for each in vars(accelerator).values() if each == [prepared]]) <= 1

    deal(croupier.DataLoader(X, 4, sampler=croupier.LazyRandomSampler(X)))
    assert_works_or_gives_versions(lambda: deal(croupier.ResumableDataLoader(X, 4)), "accelerate")


def check_lightning(name):
    import croupier
    import lightning

    class Model(lightning.LightningModule):
        seen = 0

        def training_step(self, batch):
            self.seen += len(batch)

        def configure_optimizers(self):
            return None

    class Stream(theirs.IterableDataset):
        def __iter__(self):
            return iter(X)

    def fit(loader):
        with tempfile.TemporaryDirectory() as root:
            quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
            trainer = lightning.Trainer(
                accelerator="cpu", max_epochs=2, default_root_dir=root, **quiet
            )
            trainer.fit(model := Model(), loader)
        assert model.seen == 2 * len(X)

    for cls in (theirs.DataLoader, croupier.DataLoader, croupier.ResumableDataLoader):
        fit(cls(X, 4))
    assert_works_or_gives_versions(
        lambda: fit(croupier.ResumableDataLoader(Stream(), 4)), "lightning"
    )


if __name__ == "__main__":
    _, library, *names = sys.argv
    warnings.simplefilter("ignore")
    multiprocessing.set_start_method("fork")
    torch.set_num_threads(1)
    for module in (library, *{"torchvision": ["torchvision.transforms.v2"]}.get(library, [])):
        importlib.import_module(module)
    if library == "datasets":
        importlib.import_module("datasets.formatting.torch_formatter")
    Library(library).check_without_each(names, globals()[f"check_{library}"])
