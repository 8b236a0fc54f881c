"""The copy of a library's function that runs a collator with Croupier's padding."""

from croupier._inspect.rewriting import with_globals

PAD = 0


def test_a_copy_with_other_globals_keeps_every_default():
    def collate(samples, width=3, *, side="right"):
        return samples, width, side, PAD

    assert with_globals(collate, PAD=-1)([7]) == ([7], 3, "right", -1)
