"""A newer library costs speed, never a program."""

import re
import subprocess
import sys
from pathlib import Path

import croupier
import pytest
import torch
import torch.utils.data as theirs
from oracle import assert_matches_torch, is_whole_batch, run_python
from pictures import builtin
from torchvision import datasets, transforms
from torchvision.transforms import v2

X = torch.arange(12)

PRIVATE_NAMES = {
    "torch": """
        _BaseDataLoaderIter _SingleProcessDataLoaderIter _MultiProcessingDataLoaderIter
        _MapDatasetFetcher _IterableDatasetFetcher fetch _next_data _reset _shutdown_workers
        _get_iterator _iterator _index_sampler _auto_collation _IterableDataset_len_called
        _pin_memory _pin_memory_device _index_queues _workers _shutdown _profile_name
        _is_profiler_enabled ExceptionWrapper reraise WorkerInfo reduce_tensor
        default_collate_fn_map collate_tensor_fn collate_numpy_array_fn collate_numpy_scalar_fn
        collate_int_fn collate_float_fn _from_dlpack _new_shared _is_zerotensor
        _is_functional_tensor is_functorch_wrapped_tensor _len_torch_function_stack
        _get_function_stack_at _len_torch_dispatch_stack _get_default_device DeviceContext
        _current_level _FrameAction _FrameExecStrategy set_code_exec_strategy _device_count_nvml
        _get_default_store _get_sequence_number_for_group
    """,
    "torchvision": "_log_ratio _fill _image_backend",
    "datasets": """
        _data _indices _format_type _format_columns _format_kwargs _output_all_columns _getitem
        _ex_iterable BufferShuffledExamplesIterable
    """,
    "accelerate": """
        SkipBatchSampler DataLoaderShard _non_blocking _dataloaders _drop_last base_dataloader
        _is_accelerate_prepared
    """,
    "lightning": "_combined_loader _data_fetcher",
}


@pytest.mark.slow
@pytest.mark.parametrize("library", PRIVATE_NAMES)
def test_each_private_name_may_go(library):
    pytest.importorskip(library)
    names, script = PRIVATE_NAMES[library].split(), Path(__file__).parents[1] / "without_names.py"
    command = [sys.executable, script, library, *names]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == names, done.stderr


def test_that_list_has_every_name_that_is_looked_up_in_torch():
    source = "".join(
        path.read_text() for path in Path(croupier.__file__).parent.glob("_torch/*.py")
    )
    looked_up = set(re.findall(r'"(?:[\w.]+\.)?(_[A-Za-z]\w+)"', source))
    ours = {"_croupier_has_made_iterator", "_croupier_measurement"}
    not_read = {"_DataLoader__", "_torchdynamo_disable", "_children", "_utils", "_device"}
    assert looked_up - ours - not_read <= set(PRIVATE_NAMES["torch"].split())


def test_nothing_is_missing_from_the_installed_torch():
    assert "note:" not in croupier.DataLoader(X, num_workers=1, pin_memory=True).explain()


def with_setting(monkeypatch, cls):
    """As a release that adds `reverse=`."""
    init = cls.__init__

    def newer(self, *arguments, reverse=False, **options):
        self.reverse = reverse
        init(self, *arguments, **options)

    monkeypatch.setattr(cls, "__init__", newer)


def test_a_new_option_of_the_loader_is_taken_and_left_to_torch(monkeypatch):
    with_setting(monkeypatch, theirs.DataLoader)
    assert is_whole_batch(croupier.DataLoader(X, 4))
    loader = croupier.DataLoader(X, 4, reverse=True)
    assert type(iter(loader)) is type(iter(theirs.DataLoader(X)))
    assert "does not know the setting reverse of DataLoader" in loader.explain()
    with pytest.raises(RuntimeError, match="setting reverse"):
        iter(croupier.ResumableDataLoader(X, reverse=True))
    with pytest.raises(TypeError, match="revers"):
        croupier.DataLoader(X, revers=True)


def test_a_new_setting_of_a_sampler_or_a_dataset(monkeypatch):
    with_setting(monkeypatch, theirs.RandomSampler), with_setting(monkeypatch, theirs.Subset)

    def explained(reverse):
        subset = theirs.Subset(X, range(8), reverse=reverse)
        return croupier.DataLoader(
            subset, sampler=theirs.RandomSampler(subset, reverse=reverse)
        ).explain()

    assert re.search("a Rust stream.*whole-batch", explained(False), re.S)
    assert re.search(
        "own Python code.*of RandomSampler.*per-sample.*of Subset", explained(True), re.S
    )


def test_a_torch_that_has_its_own_worker_method_and_another_option():
    pytest.importorskip("accelerate")
    script = """
        import inspect, threading, torch, torch.utils.data as data
        init, old = data.DataLoader.__init__, inspect.signature(data.DataLoader.__init__)

        def newer(self, *arguments, worker_method="multiprocessing", extra=0, **options):
            self.worker_method, self.extra = worker_method, extra
            init(self, *arguments, **options)

        new = list(inspect.signature(newer).parameters.values())[2:4]
        newer.__signature__ = old.replace(parameters=[*old.parameters.values(), *new])
        data.DataLoader.__init__ = newer
        import accelerate, croupier

        name = lambda _: threading.current_thread().name
        print(*croupier.DataLoader([0], num_workers=1, collate_fn=name, worker_method="thread"))
        loader = data.DataLoader(torch.arange(2), 2, extra=3)
        prepared = croupier.prepare(accelerate.Accelerator(cpu=True), loader)
        print(*prepared, prepared.base_dataloader.extra)
    """
    assert run_python(script) == "croupier worker 0\ntensor([0, 1]) 3\n"


@pytest.mark.parametrize("module", [transforms, v2])
@pytest.mark.parametrize("holder", ["step", "compose"])
def test_an_unknown_attribute_of_a_transform(module, holder):
    transform = module.Compose([flip := module.RandomHorizontalFlip(), module.PILToTensor()])
    dataset = builtin(datasets.CIFAR10, transform)
    assert is_whole_batch(croupier.DataLoader(dataset))
    (flip if holder == "step" else transform).generator = None
    assert not is_whole_batch(croupier.DataLoader(dataset))
    assert "does not know the attribute generator" in croupier.DataLoader(dataset).explain()
    assert_matches_torch(lambda data: list(data.DataLoader(dataset, 4)))


def test_an_unknown_attribute_of_a_hugging_face_dataset():
    rows = pytest.importorskip("datasets").Dataset.from_dict({"x": [1, 2]})
    rows._decode = False
    assert "does not know its attribute _decode" in croupier.DataLoader(rows).explain()
