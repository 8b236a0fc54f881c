"""All that lies between an index and a batch, as one graph. See docs/architecture.md."""
