"""Libraries rebuild loaders from their attributes, or build their own. No option may be lost."""

import copy
import inspect
import os
import pickle
import subprocess
import sys
import textwrap
from functools import partial

import croupier
import pytest
import torch
import torch.utils.data as theirs
from croupier import ResumableDataLoader
from oracle import is_whole_batch, run_python

PIXELS = torch.full((6, 2), 255.0)


def scaled(batch):
    return batch / 255


def rebuilt(loader, cls=theirs.DataLoader, **options):
    return cls(
        loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn, **options
    )


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("cls", [theirs.DataLoader, croupier.DataLoader])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_the_transform_is_applied_once(is_wrapped, cls, workers):
    loader = croupier.DataLoader(PIXELS, 4)
    loader.batch_transform = scaled
    if is_wrapped:
        inner = loader.collate_fn
        loader.collate_fn = lambda samples: inner(samples)
    for each in (loader, rebuilt(loader, cls, num_workers=workers)):
        assert torch.cat(list(each)).unique().tolist() == [1]
    assert is_whole_batch(rebuilt(loader, croupier.DataLoader)) != is_wrapped


def test_a_carried_transform_survives_another_option_and_an_assignment():
    carrier = croupier.DataLoader(PIXELS, batch_transform=scaled).collate_fn
    wrapped = croupier.DataLoader(PIXELS, collate_fn=lambda each: carrier(each), device="cpu")
    assigned = croupier.DataLoader(PIXELS)
    assigned.collate_fn = carrier
    assert torch.cat([*wrapped, *assigned]).unique().tolist() == [1]


def test_a_device_comes_through_or_the_error_says_what_to_write():
    loader = croupier.DataLoader(PIXELS, 4, device="meta")
    assert next(iter(rebuilt(loader))).is_meta
    with pytest.raises(RuntimeError, match=r"croupier\.prepare"):
        list(rebuilt(loader, num_workers=1))
    loader.device = None
    assert loader.collate_fn is croupier.default_collate


def test_a_subclass_that_is_rebuilt_from_torchs_arguments_keeps_every_option():
    class Mine(ResumableDataLoader):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)

    old = Mine(PIXELS, 4, seed=7, device="cpu", batch_transform=scaled)
    new = rebuilt(old, Mine)
    assert (new.seed, new.device.type, new.batch_transform) == (7, "cpu", scaled)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_the_users_collate_fn_stays_within_reach(clone):
    loader = clone(
        croupier.DataLoader(
            [[1], []], 2, collate_fn=croupier.PadCollate(), batch_transform=torch.neg
        )
    )
    loader.collate_fn.pad_value = 5
    assert (loader.collate_fn.side, type(inspect.unwrap(loader.collate_fn))) == (
        "right",
        croupier.PadCollate,
    )
    assert next(iter(loader)).tolist() == [[-1], [-5]]


def test_a_loader_can_be_inspected_though_accelerate_may_not_prepare_it():
    loader = ResumableDataLoader(PIXELS)
    assert "state_dict" in dict(inspect.getmembers(loader))
    with pytest.raises(TypeError, match=r"croupier\.prepare"):
        getattr(loader, "_is_accelerate_prepared", False)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("lightning.fabric.utilities.seed", "pl_worker_init_function"),
        ("transformers.trainer_utils", "seed_worker"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_frameworks_seeding_of_workers_starts_none_for_arrays(module, name):
    seed_worker = partial(getattr(pytest.importorskip(module), name), rank=0)
    batches = iter(croupier.DataLoader(PIXELS, num_workers=1, worker_init_fn=seed_worker))
    assert (len(list(batches)), batches._workers) == (6, ())


def test_install_reaches_libraries_and_can_be_undone(tmp_path):
    for name in ("early", "late"):
        (tmp_path / f"{name}.py").write_text("from torch.utils.data.dataloader import DataLoader")
    script = """
        import pickle, sys, warnings, torch, croupier
        sys.path.append(sys.argv[1])
        import early
        original, before = torch.utils.data.DataLoader, torch.utils.data.DataLoader([1])
        with warnings.catch_warnings(record=True) as caught:
            print(croupier.install(), croupier.install())
        import late
        print(len(caught), "too late for early" in str(caught[0].message))
        print(late.DataLoader is torch.utils.data.DataLoader is croupier.DataLoader)
        print(isinstance(before, late.DataLoader), len(list(before)), len(late.DataLoader([1])))
        assert type(pickle.loads(pickle.dumps(before))) is original
        croupier.uninstall(), croupier.uninstall()
        print(torch.utils.data.DataLoader is torch.utils.data.dataloader.DataLoader is original)
    """
    printed = run_python(script, tmp_path).split()
    assert printed == ["['early']"] * 2 + ["1", "True", "True", "True", "1", "1", "True"]


TRAIN = """
    import os, sys
    from torch.utils.data import DataLoader, Dataset
    import sibling

    class Rows(Dataset):
        def __len__(self): return 2
        def __getitem__(self, index): return index

    if __name__ == "__main__":
        loader = DataLoader(Rows(), num_workers=1, multiprocessing_context="spawn")
        print(type(loader).__module__.split(".")[0], sum(map(int, loader)), *sys.argv[1:])
        sys.exit(3 * os.path.isabs(__file__))
"""


@pytest.mark.parametrize("target", [["project/train.py"], ["-m", "train"]])
def test_an_unedited_program_runs_with_croupiers_loader(target, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(textwrap.dedent(TRAIN))
    (project / "sibling.py").touch()
    command = [sys.executable, "-m", "croupier", *target, "--lr", "-m"]
    folder = project if "-m" in target else tmp_path
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (3, "croupier 1 --lr -m\n"), done.stderr


@pytest.mark.parametrize("arguments", [[], ["missing.py"], ["-m"]])
def test_the_runner_explains_itself(arguments):
    command = [sys.executable, "-m", "croupier", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.startswith("usage: python -m croupier")) == (1, True)


RANKS = """
    import subprocess, sys
    import torch.multiprocessing
    from torch.utils.data import DataLoader

    def rank(_):
        print(DataLoader.__module__.split(".")[0], sys.modules["sitecustomize"].MARK, flush=True)

    if __name__ == "__main__" and sys.argv[1:]:
        rank(0)
    elif __name__ == "__main__":
        torch.multiprocessing.spawn(rank)
        torch.multiprocessing.start_processes(rank, start_method="forkserver")
        subprocess.run([sys.executable, __file__, "as Lightning starts its ranks"])
        subprocess.run([sys.executable, "-c", "import sys; print('torch' in sys.modules)"])
"""


def test_the_runner_reaches_the_processes_that_a_program_starts(tmp_path):
    (tmp_path / "train.py").write_text(textwrap.dedent(RANKS))
    (tmp_path / "sitecustomize.py").write_text("MARK = 'own'")
    folders = [str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    command = [sys.executable, "-m", "croupier", tmp_path / "train.py"]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    assert done.stdout == "croupier own\n" * 3 + "False\n", done.stderr


@pytest.mark.filterwarnings("ignore")
def test_importing_lightning_changes_no_loader():
    pytest.importorskip("lightning")
    sampler = croupier.DistributedSampler(PIXELS, 1, 0)
    old, new = (ResumableDataLoader(PIXELS, sampler=sampler) for _ in range(2))
    old.set_epoch(3)
    new.load_state_dict(old.state_dict())
    sampler.set_epoch(0)
    assert (new.epoch, "set_epoch" in vars(sampler)) == (0, False)
    assert not hasattr(ResumableDataLoader(PIXELS, shuffle=True).sampler, "set_epoch")
