"""An error names the file that could not be read."""

import gc
import json
import pickle
import warnings
from pathlib import Path

import croupier
import numpy as np
import pytest
import torch
from pictures import noise
from PIL import Image
from torchvision import datasets, transforms

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
def cut(tmp_path):
    """A JPEG that ends too early, in a folder for `ImageFolder`."""
    (tmp_path / "cats").mkdir()
    Image.fromarray(noise(64, 64, 3)).save(path := tmp_path / "cats" / "cut.jpg")
    path.write_bytes(path.read_bytes()[:900])
    yield path
    # A reader that fails leaves its file open, which would otherwise fail a later test.
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        gc.collect()


def message_of(loader):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        list(loader)
    return " ".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "worker_method": "thread"}]
)
@pytest.mark.parametrize("more", [[], [torch.neg]], ids=["whole-batch", "per-sample"])
def test_in_an_image_folder(cut, more, options):
    folder = datasets.ImageFolder(
        cut.parents[1], transforms.Compose([transforms.ToTensor(), *more])
    )
    message = message_of(croupier.DataLoader(croupier.Subset(folder, [0]), **options))
    assert "truncated" in message
    assert str(cut) in message


def unpickled(path):
    with open(path, "rb") as file:
        return pickle.load(file)


READERS = [
    lambda paths: Image.open(paths[0]).convert("RGB"),
    lambda paths: np.load(paths[0]),
    lambda paths: torch.load(paths[0]),
    lambda paths: json.loads(paths[0].read_text()),
    lambda paths: unpickled(paths[0]),
]


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize("read", READERS)
def test_in_the_users_own_code(cut, read):
    class Stream(croupier.IterableDataset):
        def __iter__(self):
            yield read([cut])

    for dataset in (croupier.TransformedDataset([([cut],)], read), Stream()):
        assert str(cut) in message_of(croupier.DataLoader(dataset))


def test_an_error_without_a_file_names_none():
    assert "file" not in message_of(croupier.DataLoader(croupier.TransformedDataset(["x"], int)))


def test_a_file_that_no_variable_holds(cut):
    class Files:
        def __init__(self):
            self.samples = [(str(cut), 0)]

        def __getitem__(self, index):
            return json.loads(Path(self.samples[index][0]).read_bytes())

    assert str(cut) in message_of(croupier.DataLoader(Files(), sampler=[0]))
