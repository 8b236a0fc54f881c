"""A `Trainer` script that knows nothing of Croupier. It prints its losses."""

import sys

import datasets
import transformers

transformers.set_seed(0)
tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
texts = [" ".join(map(str, range(at, at + 5 + at % 11))) for at in range(48)]
rows = datasets.Dataset.from_dict({"text": texts}).map(lambda row: tokenizer(row["text"]))
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
trainer = transformers.Trainer(
    transformers.BertForMaskedLM(transformers.BertConfig(**sizes)),
    transformers.TrainingArguments(
        sys.argv[1], num_train_epochs=2, logging_steps=1, save_strategy="no", use_cpu=True
    ),
    transformers.DataCollatorForLanguageModeling(tokenizer),
    rows,
)
trainer.train()
print("losses", [each["loss"] for each in trainer.state.log_history if "loss" in each])
if stats := getattr(trainer.callback_handler.train_dataloader, "stats", None):
    print("whole batches", stats().whole_batches, "of", stats().batches)
