"""The pure function behind epochs and resuming, driven by random events with failures among them.

The model is a training loop's own log: which batches it got, or chose to pass over.
"""

import os
import random

import pytest
from croupier._resume import position as events
from croupier._resume.editions import Rules
from croupier._resume.position import Position, Start, step

SEQUENCES = int(os.environ.get("EXAMPLES", "200"))
BATCHES = 5


class Loop:
    def __init__(self, rng):
        self.rng, self.state, self.passes = rng, Position(), 0
        # Where the next pass begins, and where a saved state resumes, as an order and an offset.
        self.next = self.saved = (0, 0)
        self.counts, self.peeks = False, 0

    def apply(self, event):
        self.state = step(self.state, event)
        if type(event) is events.Delivered and (own := self.state.find(event.number)):
            # `Epochs` leaves out all but the last of such a run of deliveries.
            one, two = (event._replace(offset=event.offset + ahead) for ahead in (1, 2))
            assert not own.is_no_peek or step(step(self.state, one), two) == step(self.state, two)

    def resume_point(self):
        own = self.state.followed()
        start = own.start if own else self.state.next
        return start.order, own.offset if own else start.offset

    def begin(self):
        self.passes += 1
        self.apply(events.Began(self.passes))
        start = self.state.find(self.passes).start
        assert (start.order, start.offset) == self.next
        return self.passes, *self.next

    def train(self):
        """It asks for at least two batches, and stops at any point after that."""
        number, order, offset = self.begin()
        self.next, self.peeks = (order + (not self.counts), 0), 0
        asked, has_failed = 0, False
        while offset + has_failed < BATCHES and (asked < 2 or self.rng.random() < 0.7):
            self.apply(events.Asked(number))
            asked, offset = asked + 1, offset + has_failed
            has_failed = self.rng.random() < 0.3
            outcome = events.Failed if has_failed else events.Delivered
            self.apply(outcome(number, offset + 1, offset + 1 == BATCHES))
            offset += not has_failed
            if asked > 1 and offset < BATCHES:
                assert self.resume_point() == (order, offset)
        if has_failed and offset + 1 == BATCHES and (asked < 2 or self.rng.random() < 0.5):
            self.apply(events.Asked(number))
            offset += 1
        self.apply(events.Dropped(number))
        self.saved = self.next if offset == BATCHES else (order, offset)

    def peek(self):
        if self.next[1] + 1 < BATCHES and self.peeks < 2:
            number, _, offset = self.begin()
            outcome = self.rng.choice([events.Delivered, events.Failed])
            self.apply(outcome(number, offset + 1))
            self.apply(events.Dropped(number))
            self.peeks += outcome is events.Delivered

    def set_epoch(self):
        order, self.counts = self.rng.randrange(6), True
        self.apply(events.EpochSet(order))
        if not self.next[1] or order > self.next[0]:
            self.next = self.saved = (order, 0)
            self.peeks = 0

    def restart(self):
        order, offset = self.next = self.saved
        stale, self.state, self.counts, self.peeks = self.passes, Position(), False, 0
        self.apply(events.Loaded(Start(order, order, offset), False, False, Rules()))
        self.apply(events.Delivered(stale, 3))


@pytest.mark.parametrize("block", range(4))
def test_only_delivery_moves_the_position(block):
    for sequence in range(SEQUENCES // 4):
        loop = Loop(random.Random(f"{block}, {sequence}"))
        habits = [loop.train, loop.peek, loop.set_epoch, loop.restart]
        for habit in loop.rng.choices(habits, [4, 3, 1, 2], k=30):
            habit()
            assert loop.resume_point() == loop.saved, (sequence, habit.__name__)
            assert len(loop.state.passes) <= 3
