"""The fast tokenizers of transformers, called once for a batch."""
