"""`import croupier as data` stands in for `import torch.utils.data as data`."""

import abc
import copy
import importlib
import inspect
import pickle
from collections.abc import Sized

import croupier
import pytest
import torch
import torch.utils.data as theirs
from oracle import assert_same

ARGUMENTS = {
    "BatchSampler": (range(3), 2, False),
    "ConcatDataset": (["ab"],),
    "DataLoader": ("ab",),
    "DistributedSampler": ("ab", 2, 1),
    "RandomSampler": ("ab",),
    "SequentialSampler": ("ab",),
    "Subset": ("ab", [1]),
    "SubsetRandomSampler": ([1],),
    "WeightedRandomSampler": ([1], 1),
}
each_class = pytest.mark.parametrize("name", ARGUMENTS)


@pytest.mark.parametrize("path", ["", ".sampler", ".dataset", ".dataloader", ".distributed"])
def test_every_public_name_is_there(path):
    ours = importlib.import_module(f"croupier{path}")
    public = importlib.import_module(f"torch.utils.data{path}").__all__
    assert {name for name in public if not name.startswith("_")} <= set(ours.__all__)
    assert all(getattr(ours, name) is getattr(croupier, name) for name in public)


def test_names_that_programs_import_by_accident():
    from croupier.dataloader import RandomSampler, _BaseDataLoaderIter

    assert RandomSampler is croupier.RandomSampler
    assert _BaseDataLoaderIter is theirs.dataloader._BaseDataLoaderIter
    assert croupier.graph_settings is theirs.graph_settings
    with pytest.raises(AttributeError, match=r"croupier\.sampler"):
        croupier.sampler.Dealer  # noqa: B018


@pytest.mark.parametrize("name", [*ARGUMENTS, "random_split"])
def test_signatures_start_with_torchs(name):
    def parameters(data):
        signature = inspect.signature(getattr(data, name))
        return [(each.name, each.kind, each.default) for each in signature.parameters.values()]

    assert parameters(croupier)[: len(parameters(theirs))] == parameters(theirs)


@each_class
def test_isinstance_holds_both_ways_but_not_for_a_subclass(name):
    our_class, their_class = getattr(croupier, name), getattr(theirs, name)
    subclass = type("Mine", (our_class,), {})
    assert our_class is not their_class
    assert isinstance(our_class(*ARGUMENTS[name]), their_class)
    assert isinstance(their_class(*ARGUMENTS[name]), our_class)
    assert isinstance(subclass(*ARGUMENTS[name]), our_class)
    assert not isinstance(their_class(*ARGUMENTS[name]), subclass)
    assert not isinstance(our_class(*ARGUMENTS[name]), subclass)
    assert not any(
        issubclass(getattr(theirs, other), our_class) for other in ARGUMENTS.keys() - {name}
    )


@each_class
def test_torchs_attributes_are_plain(name):
    ours, expected = (vars(getattr(data, name)(*ARGUMENTS[name])) for data in (croupier, theirs))
    assert expected.keys() <= ours.keys()


@each_class
def test_abstract_bases_mix_in(name):
    cls = getattr(croupier, name)
    for bases in ((cls, Sized), (abc.ABC, cls)):
        assert len(abc.ABCMeta("Mixed", bases, {})(*ARGUMENTS[name])) > 0


def test_generic_classes_take_a_type():
    for cls in (
        croupier.DataLoader,
        croupier.Subset,
        croupier.ConcatDataset,
        croupier.DistributedSampler,
    ):
        assert cls[int].__origin__ is cls


def test_a_loader_holds_torchs_own_batch_sampler():
    loader = croupier.DataLoader(torch.arange(4), 2, shuffle=True)
    list(loader)
    assert type(loader.batch_sampler) is theirs.BatchSampler
    assert loader.batch_sampler.sampler is loader.sampler


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_used_loader_copies(clone):
    loader = croupier.DataLoader(torch.arange(20), 3, shuffle=True, generator=torch.Generator())
    list(loader)
    assert_same(list(clone(loader)), list(loader))
