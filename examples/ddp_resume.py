"""Trains with DDP on sharded batches, and resumes exactly after being killed.

torchrun --nproc-per-node 2 examples/ddp_resume.py run.pt --die-at 20
torchrun --nproc-per-node 2 examples/ddp_resume.py run.pt
"""

import argparse
import hashlib
import os
import signal
import time
from pathlib import Path

import croupier as data
import torch
import torch.distributed as dist
from torch import nn

EPOCHS = 3


class Sequences(data.Dataset):
    """Random tokens, labelled by whether most are high. Each read blanks a few at random."""

    def __init__(self) -> None:
        generator = torch.Generator().manual_seed(0)
        self.lengths = torch.randint(3, 40, (300,), generator=generator).tolist()
        self.tokens = [torch.randint(1, 50, (n,), generator=generator) for n in self.lengths]
        self.labels = [int(tokens.float().mean() > 27) for tokens in self.tokens]

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        tokens = self.tokens[index]
        return tokens * (torch.rand(len(tokens)) > 0.1), self.labels[index]


def make_loader(sampling: str) -> data.ResumableDataLoader:
    dataset = Sequences()
    if sampling == "tokens":
        batches = data.TokenBudgetBatchSampler(dataset.lengths, max_tokens=256)
        options = {"batch_sampler": data.ShardedSampler(batches)}
    else:
        draws = data.WeightedRandomSampler([1 + 2 * label for label in dataset.labels], 300)
        options = {"sampler": data.ShardedSampler(draws), "batch_size": 10}
    return data.ResumableDataLoader(dataset, collate_fn=data.PadCollate(), **options)


def train(checkpoint: Path, sampling: str, die_at: int | None) -> None:
    torch.manual_seed(0)
    loader = make_loader(sampling)
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.EmbeddingBag(50, 8, padding_idx=0), nn.Linear(8, 2))
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    parts = {"loader": loader, "model": model, "optimizer": optimizer}

    step = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        step = saved["step"]
        report(f"resuming in epoch {loader.epoch}, after step {step}")

    for _ in range(loader.epoch, EPOCHS):
        for tokens, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(tokens), labels).backward()
            optimizer.step()
            step += 1
            if step == die_at:
                os.kill(os.getpid(), signal.SIGKILL)
            # Any one rank's state resumes them all.
            if step % 6 == 0 and dist.get_rank() == 0:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save(states | {"step": step}, checkpoint.with_suffix(".new"))
                checkpoint.with_suffix(".new").replace(checkpoint)

    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    report(f"{step} steps; the weights hash to {hashlib.sha256(weights).hexdigest()[:16]}")


def report(message: str) -> None:
    if dist.get_rank() == 0:
        print(message, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--sampling", choices=["tokens", "weighted"], default="tokens")
    parser.add_argument("--die-at", type=int, help="kill the run at this step")
    dist.init_process_group("gloo")
    try:
        train(**vars(parser.parse_args()))
    finally:
        dist.destroy_process_group()
        # torch aborts if one of gloo's threads still needs the GIL when Python shuts down.
        time.sleep(0.5)


if __name__ == "__main__":
    main()
