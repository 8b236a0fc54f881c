import sys

import croupier as data
import torch
from common import LABELS, LENGTHS, RANKS, check_epochs
from transformers import Trainer, TrainingArguments

TEXTS = [
    {"input_ids": [index] * length, "labels": [1] * length} for index, length in enumerate(LENGTHS)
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
        per_device_train_batch_size=4,
        num_train_epochs=3,
        save_steps=7,
        disable_tqdm=True,
        report_to=[],
    )
    model = Recorder()
    cls(model, arguments, train_dataset=TEXTS, data_collator=PAD).train(checkpoint)
    return model.batches


def epochs_of(batches):
    steps = len(batches) // 3
    return [batches[start : start + steps] for start in range(0, len(batches), steps)]


class Balanced(Trainer):
    def _get_train_sampler(self, *args):
        return data.ClassBalancedSampler(LABELS)


class Budgeted(Trainer):
    def get_train_dataloader(self):
        batches = data.ShardedSampler(
            data.TokenBudgetBatchSampler(LENGTHS, 24), seed=self.args.seed
        )
        return data.DataLoader(
            self.train_dataset, batch_sampler=batches, collate_fn=self.data_collator
        )


check_epochs(epochs_of(train(Trainer, "plain")))
check_epochs(epochs_of(train(Balanced, "balanced")), is_balanced=True)
check_epochs(epochs_of(train(Budgeted, "budgeted")), spare=24)
print("passed")
