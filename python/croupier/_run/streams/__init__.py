"""Reading an iterable dataset, and finding a place in it again."""
