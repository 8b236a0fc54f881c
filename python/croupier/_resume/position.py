"""Where a loader is: a frozen value, and the one function that takes it through each event.

docs/epochs.md states the rule that this follows. Nothing here touches a sampler or a dataset.
"""

from typing import NamedTuple

from croupier._resume.editions import Rules

# From this many peeks in a row, each uses its epoch.
PEEKS_THAT_MOVE_ON = 3


class Start(NamedTuple):
    """Where a pass begins."""

    epoch: int = 0
    # The sampler's epoch. It stays behind `epoch` when the caller counts, and sets no new one.
    order: int = 0
    # The items that all ranks together have delivered.
    offset: int = 0
    # How many passes of this order came before, where each of them is shuffled anew.
    round_number: int = 0
    # Later epochs that other passes have used already.
    epochs_ahead: int = 0


class Pass(NamedTuple):
    """One iteration over the loader. A peek is a pass that is dropped after its first batch."""

    number: int
    offset: int
    start: Start
    has_delivered: bool = False
    # Whether its second batch was asked for, so that it is no peek.
    is_no_peek: bool = False
    # Whether the loader has moved on to the next epoch for it.
    is_used: bool = False
    is_open: bool = True
    # Whether a saved state may continue it. Of several, the last one counts.
    is_followed: bool = False
    # Whether it began in an epoch that the caller had chosen, and that no pass had used.
    is_chosen: bool = False
    # Whether it has used the same order as the pass before.
    is_repeat: bool = False
    # The failed batch that asking for another would pass over.
    failure: "Failed | None" = None

    @property
    def is_dropped_peek(self) -> bool:
        return not (self.is_open or self.is_used or self.is_no_peek)

    @property
    def matters(self) -> bool:
        """Whether to keep it. A dropped peek still counts if the caller sets a later epoch."""
        return self.is_open or self.is_followed or self.is_dropped_peek


class Position(NamedTuple):
    # In the order of their last deliveries. One that is over stays until the next event.
    passes: tuple[Pass, ...] = ()
    next: Start = Start()
    caller_counts: bool = False
    peeks: int = 0
    # The order of the last pass that was used, unless the caller has set it anew.
    used_order: int | None = None
    # Whether another pass of the same order is shuffled anew.
    has_rounds: bool = False
    # Where the last state that was loaded begins.
    loaded: Start | None = None
    rules: Rules = Rules()

    def find(self, number: int) -> Pass | None:
        return next((each for each in self.passes if each.number == number), None)

    def followed(self, *, is_awaited: bool = False) -> Pass | None:
        """The pass that a saved state continues. A dropped one is over if a new one is awaited."""
        last = next((each for each in self.passes[::-1] if each.is_followed), None)
        return None if last is None or (is_awaited and not last.is_open) else last

    def current(self) -> Start:
        """The start of the pass under way, or else of the next."""
        followed = self.followed()
        return followed.start if followed is not None and followed.is_open else self.next

    def after(self, start: Start) -> Start:
        ahead = 1 + start.epochs_ahead
        if not self.caller_counts:
            return Start(start.epoch + ahead, start.order + ahead)
        rounds = start.round_number + ahead if self.has_rounds else 0
        return Start(start.epoch + ahead, start.order, 0, rounds)


# What happens to a pass


class Began(NamedTuple):
    number: int


class Asked(NamedTuple):
    """The loop asks for another batch."""

    number: int


class Delivered(NamedTuple):
    number: int
    # The offset after the batch.
    offset: int
    is_last: bool = False
    # Whether nothing was left of it, so that the loop has not seen it.
    is_skipped: bool = False


class Failed(NamedTuple):
    """The loop gets an error in place of a batch."""

    number: int
    offset: int
    is_last: bool = False


class Finished(NamedTuple):
    """The epoch has no batch left."""

    number: int


class Dropped(NamedTuple):
    """The pass was let go of, or has stopped short of its epoch's end."""

    number: int


# What happens to the loader


class EpochSet(NamedTuple):
    order: int
    # False if another loader that shares the sampler has moved it.
    is_by_caller: bool = True
    # Whether the sampler keeps the number itself.
    is_in_sampler: bool = True


class Loaded(NamedTuple):
    start: Start
    is_order_used: bool
    is_peeking: bool
    rules: Rules


class Moved(NamedTuple):
    """The next pass begins here, whatever came before."""

    start: Start


class WentBack(NamedTuple):
    """Other ranks took no part in the passes from this order on."""

    order: int


class RoundsBegun(NamedTuple):
    """From now on, a loader that is read several times in one epoch has a new order each time."""


class CallerCounts(NamedTuple):
    """The sampler is one that only the caller moves."""


PassEvent = Began | Asked | Delivered | Failed | Finished | Dropped
Event = PassEvent | EpochSet | Loaded | Moved | WentBack | RoundsBegun | CallerCounts


def step(state: Position, event: Event) -> Position:
    ends_peeks = isinstance(event, Began | Asked | Delivered)
    kept = (
        each for each in state.passes if each.matters and not (ends_peeks and each.is_dropped_peek)
    )
    state = state._replace(passes=tuple(kept))
    match event:
        case Began(number):
            start = state.next
            is_newly_set = state.caller_counts and start.order != state.used_order
            begun = Pass(number, start.offset, start, is_chosen=start.offset > 0 or is_newly_set)
            return state._replace(passes=(begun, *state.passes))
        case EpochSet():
            caller_counts = state.caller_counts or event.is_by_caller
            return _epoch_set(state._replace(caller_counts=caller_counts), event)
        case RoundsBegun():
            return state._replace(has_rounds=True)
        case CallerCounts():
            return state._replace(caller_counts=True)
        case Loaded():
            return _loaded(state, event)
        case Moved(start):
            return _moved(state, start)
        case WentBack(order):
            back = Start(state.next.epoch - (state.next.order - order), order)
            loaded = state.loaded
            return _moved(state, loaded if loaded and loaded.order == order else back)
    # A pass that began before a load goes on, but no longer moves the loader.
    if (own := state.find(event.number)) is None or not own.is_open:
        return state
    match event:
        case Asked():
            return _asked(state, own)
        case Delivered():
            return _delivered(state, own, event)
        case Failed():
            return _with(state, own._replace(failure=event))
        case Finished():
            return _finished(state, own)
    return _with(state, own._replace(is_open=False, is_followed=own.is_followed and own.is_no_peek))


def _with(state: Position, changed: Pass) -> Position:
    passes = (changed if each.number == changed.number else each for each in state.passes)
    return state._replace(passes=tuple(passes))


def _unfollowed(state: Position, *, only_closed: bool = False) -> Position:
    passes = (
        each._replace(is_followed=each.is_followed and only_closed and each.is_open)
        for each in state.passes
    )
    return state._replace(passes=tuple(passes))


def _following(state: Position, own: Pass) -> Position:
    """Makes `own` the followed pass. While it may be a peek, the one before stays followed."""
    others = (_unfollowed(state) if own.is_no_peek else state).passes
    passes = (
        *(each for each in others if each.number != own.number),
        own._replace(is_followed=True),
    )
    return state._replace(passes=passes)


def _asked(state: Position, own: Pass) -> Position:
    if own.failure is not None:
        state = _delivered(state, own, Delivered(*own.failure))
        own = state.find(own.number) or own
    if not (own.is_open and own.has_delivered) or own.is_no_peek:
        return state
    state = _following(state._replace(peeks=0), own._replace(is_no_peek=True))
    return _used(state, state.passes[-1])


def _delivered(state: Position, own: Pass, event: Delivered) -> Position:
    is_first = not (own.has_delivered or event.is_skipped)
    peeks = state.peeks + 1 if is_first else 0 if own.is_no_peek else state.peeks
    own = own._replace(
        offset=event.offset, has_delivered=own.has_delivered or is_first, failure=None
    )
    state = _following(state._replace(peeks=peeks), own)
    if event.is_last:
        return _finished(state, state.passes[-1])
    uses_epoch = own.is_no_peek or peeks >= PEEKS_THAT_MOVE_ON
    return _used(state, state.passes[-1]) if uses_epoch else state


def _finished(state: Position, own: Pass) -> Position:
    return _unfollowed(_used(state._replace(peeks=0), own._replace(is_open=False)))


def _used(state: Position, own: Pass) -> Position:
    if own.is_used:
        return _with(state, own)
    start, own = own.start, own._replace(is_used=True)
    # The caller, or another pass, may have moved on already.
    if state.next == start:
        is_repeat = state.used_order == start.order and not (start.offset or start.round_number)
        own = own._replace(is_repeat=is_repeat and state.caller_counts and own.has_delivered)
        state = state._replace(next=state.after(start), used_order=start.order)
    return _unfollowed(_with(state, own), only_closed=True)


def _moved(state: Position, start: Start) -> Position:
    return _unfollowed(state._replace(next=start, peeks=0))


def _epoch_set(state: Position, event: EpochSet) -> Position:
    order, followed = event.order, state.followed()
    if followed is not None and followed.is_open and followed.start.order == order:
        # A new pass would repeat this one, unless this one goes on and so uses the epoch again.
        state = state._replace(next=followed.start, used_order=None)
        return _with(state, followed._replace(is_used=False))
    # An earlier number comes from a counter that has started again, so a loaded pass goes first.
    if state.next.offset and not 0 < order - state.next.order <= state.rules.most_epochs_left:
        return state
    for each in state.passes:
        if each.is_chosen and each.has_delivered and each.start.order < order:
            state = _with(state, each._replace(is_used=True))  # One step was all of its epoch.
    keeps_count = state.rules.counts_passes and event.is_in_sampler
    return _moved(state, Start(state.next.epoch if keeps_count else order, order))


def _loaded(state: Position, event: Loaded) -> Position:
    start = event.start
    used_order = start.order if event.is_order_used else None
    if event.is_order_used and not state.caller_counts:
        start = start._replace(order=start.order + 1, round_number=0)
    peeks = PEEKS_THAT_MOVE_ON if event.is_peeking else 0
    return state._replace(
        passes=(), next=start, peeks=peeks, used_order=used_order, loaded=start, rules=event.rules
    )
