"""The rules by which a run derives its orders and seeds. It keeps those that it began under."""

import sys
from typing import NamedTuple

from croupier._inspect.objects import Reach


class Rules(NamedTuple):
    # What a checkpoint stores as `first_version`.
    edition: int = 4
    # Of the search for generators and for objects with a state.
    reach: Reach = Reach.EVERYWHERE
    # How far past a loaded pass's epoch `set_epoch` may lead.
    most_epochs_left: int = sys.maxsize
    # Whether a wrapper that seeds one of Croupier's samplers gets the indices of that seed.
    heeds_seeding: bool = True
    # Whether the orders follow a count of the passes, and not the number given to `set_epoch`.
    counts_passes: bool = False
    # Whether a batch sampler's own `set_epoch` is called, besides that of the sampler inside.
    tells_batch_sampler: bool = True
    # Whether ranks draw apart if only a sampler of the user's tells them apart.
    seeds_own_shards: bool = True


_THIRD = Rules(3, Reach.NEAR, most_epochs_left=1)
_SECOND = _THIRD._replace(edition=2, heeds_seeding=False)
_FIRST = Rules(1, Reach.NOWHERE, 0, False, True, False, False)
RULES = {each.edition: each for each in (_FIRST, _SECOND, _THIRD, Rules())}
