import sys

import croupier as data
import torch
from common import LABELS, LENGTHS, RANKS, check_epochs
from transformers import Trainer, TrainingArguments

TEXTS = [
    {"input_ids": [index] * length, "labels": [1] * length, "words": ["a"] * length}
    for index, length in enumerate(LENGTHS)
]
PAD = data.PadCollate({"labels": -100})


class Recorder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.zeros(())), []

    def forward(self, input_ids, labels):
        indices = input_ids[:, 0].tolist()
        assert (labels != -100).sum(dim=1).tolist() == [LENGTHS[index] for index in indices]
        self.batches.append(indices)
        return {"loss": (self.weight - input_ids.float().mean()) ** 2}


def train(cls, name, checkpoint=None):
    arguments = TrainingArguments(
        f"{sys.argv[1]}/{name}",
        use_cpu=True,
        ddp_backend="gloo" if RANKS > 1 else None,
        per_device_train_batch_size=16 // RANKS,
        num_train_epochs=3,
        save_steps=1 if checkpoint is None else 999,
        disable_tqdm=True,
        report_to=[],
    )
    model = Recorder()
    trainer = cls(model, arguments, train_dataset=TEXTS, data_collator=PAD)
    if cls is Budgeted:
        torch.seed()  # The ranks need not share a random state.
    trainer.train(checkpoint)
    return model.batches


def epochs_of(batches):
    steps = len(batches) // 3
    return [batches[start : start + steps] for start in range(0, len(batches), steps)]


class Balanced(Trainer):
    def _get_train_sampler(self, *args):
        return data.ClassBalancedSampler(LABELS)


class Lazy(Trainer):
    def _get_train_sampler(self, *args):
        return data.LazyRandomSampler(self.train_dataset)


class Budgeted(Trainer):
    def get_train_dataloader(self):
        usual = super().get_train_dataloader()
        lengths = [len(sample["input_ids"]) for sample in usual.dataset]
        loader = data.ResumableDataLoader(
            usual.dataset,
            batch_sampler=data.TokenBudgetBatchSampler(lengths, 48),
            collate_fn=usual.collate_fn,
            seed=self.args.seed,
        )
        return data.prepare(self.accelerator, loader)


class Sharded(Trainer):
    """It returns its loader without `prepare`."""

    def get_train_dataloader(self):
        batches = data.ShardedSampler(data.TokenBudgetBatchSampler(LENGTHS, 48))
        collate = super().get_train_dataloader().collate_fn
        return data.DataLoader(self.train_dataset, batch_sampler=batches, collate_fn=collate)


def check(cls, **expected):
    unbroken = train(cls, cls.__name__)
    check_epochs(epochs_of(unbroken), **expected)
    for step in range(1, len(unbroken)):
        resumed = train(cls, cls.__name__, f"{sys.argv[1]}/{cls.__name__}/checkpoint-{step}")
        assert resumed == unbroken[step:], (cls, step)


check(Budgeted, spare=48)
check(Sharded, spare=48)
check(Trainer)
check(Balanced, is_balanced=True)
check(Lazy)
print("passed")
