"""Batches the paragraphs of Python's language reference by count and by token budget."""

import re
from collections import defaultdict
from itertools import count
from pydoc_data.topics import topics

import torch
from croupier import DataLoader, PadCollate, TokenBudgetBatchSampler

MAX_TOKENS = 2048


def tokenised_paragraphs() -> list[list[int]]:
    vocabulary = defaultdict(count(1).__next__)  # 0 is the padding.
    paragraphs = dict.fromkeys(part for text in topics.values() for part in text.split("\n\n"))
    split = (re.findall(r"\w+|[^\w\s]", paragraph)[:512] for paragraph in paragraphs)
    return [[vocabulary[token] for token in tokens] for tokens in split if tokens]


def report(name: str, loader: DataLoader) -> int:
    """Prints what an epoch costs, and returns its number of padding tokens."""
    sizes, padding = [], 0
    for batch in loader:
        sizes.append(batch.numel())
        padding += int((batch == 0).sum())
    share = padding / sum(sizes)
    print(f"{name}: {len(sizes)} batches of up to {max(sizes):,} tokens, {share:.0%} padding")
    return padding


def main() -> None:
    torch.manual_seed(0)
    texts, pad = tokenised_paragraphs(), PadCollate()
    print(f"{len(texts):,} paragraphs, {sum(map(len, texts)):,} tokens")
    budget = TokenBudgetBatchSampler([len(text) for text in texts], MAX_TOKENS)
    before = report("32 at a time", DataLoader(texts, 32, shuffle=True, collate_fn=pad))
    after = report("token budget", DataLoader(texts, batch_sampler=budget, collate_fn=pad))
    print(f"Saved: {before - after:,} padding tokens an epoch")


if __name__ == "__main__":
    main()
