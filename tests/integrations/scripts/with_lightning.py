import multiprocessing
import sys
from collections import defaultdict
from itertools import chain

import croupier as data
import lightning
import torch
from common import LABELS, LENGTHS, RANKS, N, Summing, X, check_epochs, from_all_ranks
from lightning.pytorch.callbacks import ModelCheckpoint

FOLDER = sys.argv[1]
MAKE_LOADERS_EARLY = []


class Recorder(lightning.LightningModule):
    def __init__(self, make_loader):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.make_loader, self.epochs, self.validated = make_loader, defaultdict(list), []

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch):
        batch = torch.cat(batch) if isinstance(batch, list) else batch
        self.epochs[self.current_epoch].append(batch.tolist())
        return (self.weight - batch.float().mean()) ** 2

    def validation_step(self, batch):
        self.validated += batch.tolist()

    def predict_step(self, batch):
        return batch

    def configure_optimizers(self):
        if self.make_loader in MAKE_LOADERS_EARLY:
            assert self.trainer.estimated_stepping_batches > 0
        return torch.optim.SGD(self.parameters(), lr=0.1)


def trainer(**options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    strategy = "ddp" if RANKS > 1 else "auto"
    options = {"enable_checkpointing": "callbacks" in options} | options
    return lightning.Trainer(
        accelerator="cpu", devices=RANKS, strategy=strategy, max_epochs=3, **quiet, **options
    )


def fit(make_loader, checkpoint=None, **options):
    torch.seed()
    model = Recorder(make_loader)
    trainer(**options).fit(model, ckpt_path=checkpoint)
    return model


def token_batches():
    return data.ShardedSampler(data.TokenBudgetBatchSampler(LENGTHS, 24))


def check_fit():
    check_epochs(list(fit(lambda: data.DataLoader(X, 4, shuffle=True)).epochs.values()))
    negated = fit(
        lambda: data.DataLoader(-X, 4, shuffle=True, batch_transform=torch.neg, num_workers=1)
    )
    check_epochs(list(negated.epochs.values()))

    # One that is made outside a hook is rebuilt from its attributes.
    made = data.ResumableDataLoader(-X, 4, shuffle=True, seed=1, batch_transform=torch.neg)
    check_epochs(list(fit(lambda: made).epochs.values()))

    balanced = data.ShardedSampler(data.ClassBalancedSampler(LABELS))
    check_epochs(
        list(fit(lambda: data.DataLoader(X, 4, sampler=balanced)).epochs.values()), is_balanced=True
    )

    def first_tokens(samples):
        return data.PadCollate()(samples)[:, 0]

    texts = [[index] * length for index, length in enumerate(LENGTHS)]
    padded = fit(
        lambda: data.DataLoader(texts, batch_sampler=token_batches(), collate_fn=first_tokens)
    )
    check_epochs(list(padded.epochs.values()), spare=24)


def check_validate_and_predict():
    for loader in (
        data.DataLoader(X, 4),
        data.DataLoader(X[:-1], 4, sampler=data.ShardedSampler(range(N - 1), tail="uneven")),
    ):
        model = Recorder(None)
        trainer().validate(model, loader, verbose=False)
        predicted = torch.cat(trainer().predict(model, loader)).tolist()
        for seen in (model.validated, predicted):
            assert sorted(chain(*from_all_ranks(seen))) == list(range(len(loader.dataset)))


def check_resume(name, make_loader, *, is_whole=True, **options):
    saver = ModelCheckpoint(f"{FOLDER}/{name}", "{step}", every_n_train_steps=1, save_top_k=-1)
    unbroken = fit(make_loader, callbacks=[saver], **options)
    if is_whole:
        check_epochs(list(unbroken.epochs.values()), spare=24)
    batches = list(chain(*unbroken.epochs.values()))
    for step in range(1, len(batches)):
        resumed = fit(make_loader, f"{FOLDER}/{name}/step={step}.ckpt", **options)
        assert list(chain(*resumed.epochs.values())) == batches[step:], (name, step)
        assert torch.equal(resumed.weight, unbroken.weight)
    return unbroken.epochs


def check_a_short_loader_beside_a_long_one():
    def make_loaders():
        short = data.ShardedSampler(data.RandomSampler(range(16)))
        return [
            resumable(shuffle=True),
            data.ResumableDataLoader(X[:16], 8 // RANKS, sampler=short),
        ]

    first_epoch = check_resume("cycled", make_loaders, is_whole=False)[0]
    short = [tuple(batch[-8 // RANKS :]) for batch in first_epoch]
    assert len(set(short)) == len(short) == 4


def check_a_subclass_that_is_rebuilt():
    class Mine(data.ResumableDataLoader):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)

    made = Mine(-X, 4, shuffle=True, seed=1, batch_transform=torch.neg)
    check_epochs(list(fit(lambda: made).epochs.values()))
    assert int(torch.cat(trainer().predict(Recorder(None), made)).min()) >= 0


def resumable(dataset=X, **options):
    return data.ResumableDataLoader(dataset, 12 // RANKS, **options)


def check_resume_after_a_whole_epoch(name, make_loader, *, reloads=True):
    """Lightning's default checkpoint, from which it restores no loader."""
    saver = ModelCheckpoint(f"{FOLDER}/{name}", "{epoch}", save_top_k=-1)
    unbroken = fit(make_loader, callbacks=[saver]).epochs
    assert fit(make_loader, f"{FOLDER}/{name}/epoch=0.ckpt").epochs == {
        1: unbroken[1],
        2: unbroken[2],
    }
    if reloads:
        assert fit(make_loader, reload_dataloaders_every_n_epochs=1).epochs == unbroken


class Stream(data.IterableDataset):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(X.roll(5 + 5 * self.epoch))


class Unsized:
    def __iter__(self):
        return iter(torch.randperm(N).tolist())


def check_loaders_without_a_length():
    for name, make in (
        ("stream", lambda: resumable(Stream())),
        ("unsized", lambda: resumable(sampler=Unsized(), seed=0)),
    ):
        check_resume(name, make)
        check_resume_after_a_whole_epoch(f"whole {name}", make, reloads=False)


def check_a_resume_with_larger_batches():
    saver = ModelCheckpoint(f"{FOLDER}/larger", "{step}", every_n_train_steps=1, save_top_k=-1)
    before = fit(lambda: data.ResumableDataLoader(X, 4, shuffle=True), callbacks=[saver]).epochs
    after = fit(lambda: resumable(shuffle=True), f"{FOLDER}/larger/step=4.ckpt").epochs
    seen = chain(*from_all_ranks(list(chain(*before[0][:4], *after[0]))))
    assert sorted(seen) == list(range(N))


if __name__ == "__main__":
    # Python 3.11 can deadlock in a fork that meets one of gloo's threads, whatever the loader.
    multiprocessing.set_start_method("forkserver")
    multiprocessing.set_forkserver_preload(["croupier", "lightning"])
    check_resume_after_a_whole_epoch(
        "a", lambda: data.ResumableDataLoader(X, 4, shuffle=True, seed=0)
    )
    check_resume_after_a_whole_epoch("b", lambda: data.DataLoader(X, batch_sampler=token_batches()))
    check_resume_after_a_whole_epoch("c", lambda: resumable(sampler=data.RandomSampler(X), seed=0))
    check_resume_after_a_whole_epoch(
        "d", lambda: resumable(sampler=data.ClassBalancedSampler(LABELS)), reloads=False
    )
    check_fit()
    check_validate_and_predict()
    check_a_subclass_that_is_rebuilt()
    check_resume("shuffle", lambda: resumable(-X, shuffle=True, batch_transform=torch.neg))
    check_resume("workers", lambda: resumable(X.tolist(), shuffle=True, num_workers=1))
    check_resume("bare", lambda: resumable(sampler=data.LazyRandomSampler(X)))
    check_resume("reloaded", lambda: resumable(shuffle=True), reload_dataloaders_every_n_epochs=1)
    check_resume("as sampler", lambda: data.ResumableDataLoader(X, None, sampler=token_batches()))
    check_resume("tokens", lambda: data.ResumableDataLoader(X, batch_sampler=token_batches()))
    check_resume("limited", lambda: resumable(shuffle=True), is_whole=False, limit_train_batches=3)
    MAKE_LOADERS_EARLY.append(lambda: resumable(shuffle=True))
    check_resume("early", MAKE_LOADERS_EARLY[0])
    check_a_short_loader_beside_a_long_one()
    check_a_resume_with_larger_batches()
    check_resume("stateful", lambda: resumable(Summing(), shuffle=True), is_whole=False)
    if RANKS == 1:
        check_loaders_without_a_length()
        holes = [None if 12 <= index < 24 else index for index in range(N)]
        check_resume("holes", lambda: resumable(holes, collate_fn=data.SkipNone()), is_whole=False)
    print("passed")
