"""All that exists only for accelerate, Lightning, Fabric or the transformers `Trainer`.

They use a loader's `_croupier_epochs`, `_croupier_parts()` and `_croupier_blocks`, and a few lists
of hooks. The two modules that fill those import no framework.
"""

from croupier.integrations import _accelerate_guards, _lightning_epochs

_accelerate_guards.attach()
_lightning_epochs.attach()
