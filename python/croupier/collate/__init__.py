"""Turning a list of samples into a batch."""

from croupier.collate._default import default_collate
from croupier.collate._pad import PadCollate
from croupier.collate._skip import SkipNone

__all__ = ["PadCollate", "SkipNone", "default_collate"]
