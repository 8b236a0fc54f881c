"""The known operations, and their batched forms."""
