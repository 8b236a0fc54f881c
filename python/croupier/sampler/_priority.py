"""Sampling by priorities that change while the model trains."""

import copy
import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.utils.data import Sampler

from croupier._core import PriorityTree
from croupier._index.adapter import register
from croupier._index.cursors import ENDLESS, Cursor, Take
from croupier._index.native import FollowsEpochs, NativeSource
from croupier._index.orders import Order
from croupier._index.rounds import CURRENT_ROUNDS
from croupier._index.source import one_each_mismatch, settings_text
from croupier._inputs.numbers import IndexArray, as_numpy, positive, refuse_mask, to_python_scalar
from croupier._inputs.reals import as_double_vector, as_doubles
from croupier.sampler._draw_log import DrawLog

Numbers = Sequence[float] | torch.Tensor | ArrayLike


@dataclass(slots=True)
class _Draws:
    """What is left of one pass. Each draw reads the priorities as they are then."""

    key: int
    positions: range

    def take(self, tree: PriorityTree, size: int) -> IndexArray:
        rest = self.positions
        count = min(size, len(rest))
        drawn = tree.draw(self.key, rest.start, rest.step, count) if count else np.empty(0, "i8")
        self.positions = rest[count:]
        return drawn


# Indices, and the weight that each had at its draw.
_Run = tuple[IndexArray, NDArray[np.float64]]


class PrioritySampler(FollowsEpochs, Sampler[int]):
    """Draws `num_samples` indices with replacement, in proportion to `priorities ** alpha`.

    A zero is never drawn, and `update` acts on the next batch that is drawn.

    >>> sampler = PrioritySampler([1.0, 1.0, 1.0], num_samples=4)
    >>> sampler.update([0, 1], [0.0, 0.0])
    >>> list(sampler)
    [2, 2, 2, 2]
    """

    # The pass that drew last, and whether the next `iter()` continues it.
    _draws: _Draws | None = None
    _is_loaded = False

    def __init__(
        self,
        priorities: Numbers,
        num_samples: int,
        *,
        alpha: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> None:
        self.num_samples, self.generator = positive("num_samples", num_samples), generator
        self._replace(priorities, alpha)

    def _replace(self, priorities: Numbers, alpha: float) -> None:
        values = as_numpy(as_double_vector(priorities, "priorities")).copy()
        if len(values) == 0:
            raise ValueError("priorities is empty; give one for each sample")
        self._tree = PriorityTree(values, alpha := _exponent("alpha", alpha))
        self._priorities, self._alpha = values, alpha

    @cached_property
    def _tree(self) -> PriorityTree:
        """Built on first use in a copy of the sampler, since a tree does not pickle."""
        return PriorityTree(self._priorities, self._alpha)

    @cached_property
    def _log(self) -> DrawLog:
        return DrawLog()

    @property
    def priorities(self) -> NDArray[np.float64]:
        """A read-only view. Change some with `update`, or assign all, in any number."""
        view = self._priorities.view()
        view.flags.writeable = False
        return view

    @priorities.setter
    def priorities(self, priorities: Numbers) -> None:
        self._replace(priorities, self._alpha)

    @property
    def alpha(self) -> float:
        return self._alpha

    @alpha.setter
    def alpha(self, alpha: float) -> None:
        self._replace(self._priorities, alpha)

    def update(self, indices: Numbers, priorities: Numbers) -> None:
        """Gives each index its priority, or all of them a single one. A repeat takes its last."""
        items, values = _as_indices(indices), _as_reals(priorities)
        if values.ndim == 0:
            values = np.full(items.shape, values)
        elif values.shape != items.shape and values.squeeze().shape != items.squeeze().shape:
            raise ValueError(f"indices has shape {items.shape}, but priorities has {values.shape}")
        items, values = items.ravel(), values.ravel()
        self._tree.update(items, values)
        self._priorities[items] = values

    def importance(self, indices: Numbers, beta: float) -> torch.Tensor:
        """The weights `(n * p) ** -beta`, where `p` is the chance that an index had at its draw.

        `n` counts the priorities that were then positive. An index that was never drawn has its
        present chance. With `beta=1`, the mean of the weighted losses is that of uniform draws. The
        result has the shape of `indices`, and their device.
        """
        items, beta = _as_indices(indices), _exponent("beta", beta)
        if (weights := self._log.weights_of_batch(flat := items.ravel())) is not None:
            weights = weights**beta
        else:
            present = self._tree.importance(flat, beta)
            drawn = self._log.last_weights(flat, len(self._priorities))
            weights = np.where(drawn > 0, drawn**beta, present)
        device = indices.device if isinstance(indices, torch.Tensor) else "cpu"
        return torch.from_numpy(weights.reshape(items.shape)).to(device, torch.get_default_dtype())

    def state_dict(self) -> dict[str, Any]:
        """The priorities, the place in the last pass, and what the keys of later ones come from."""
        draws = self._draws
        return {
            "priorities": torch.from_numpy(self._priorities.copy()),
            "alpha": self._alpha,
            "pass": draws and (draws.key, draws.positions.start),
            "epoch": (self.epoch, self._passes_in_epoch),
            "generator": self.generator and self.generator.get_state(),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """If the state is from mid-pass, the next pass is the rest of that one."""
        place, epoch, random_state = (state_dict[key] for key in ("pass", "epoch", "generator"))
        self._replace(state_dict["priorities"], state_dict["alpha"])
        self._log = DrawLog()
        self._draws = place and _Draws(place[0], self._positions()[place[1] :])
        self._is_loaded, (self.epoch, self._passes_in_epoch) = place is not None, epoch
        if self.generator is not None and random_state is not None:
            self.generator.set_state(random_state.cpu())

    def set_epoch(self, epoch: int) -> None:
        # The rest of a loaded pass belongs to the epoch in which it was saved.
        self._is_loaded = self._is_loaded and epoch == self.epoch
        super().set_epoch(epoch)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {
            "_priorities": self._priorities.copy(),
            "_log": copy.deepcopy(self._log),
        }
        state.pop("_tree", None)
        return state

    def _positions(self) -> range:
        return range(min(positive("num_samples", self.num_samples), ENDLESS))

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        return iter(_PrioritySource(self).stream())


class _LiveCursor(Cursor):
    """Draws each index only when it is asked for, so that every update is seen."""

    def __init__(self, sampler: PrioritySampler, draws: _Draws) -> None:
        self._sampler, self._draws = sampler, draws

    def _next_array(self, size: int) -> IndexArray:
        sampler = self._sampler
        drawn, weights = self._next_run(size)
        sampler._log.add(drawn, weights, len(sampler._priorities))
        return drawn

    def _next_run(self, size: int) -> _Run:
        drawn = self._draws.take(tree := self._sampler._tree, size)
        return drawn, tree.importance(drawn, 1.0)

    def __iter__(self) -> Iterator[int]:
        while drawn := self._next_array(1).tolist():
            yield drawn[0]

    def taker(self, *, as_arrays: bool) -> Take:
        return self._next_array if as_arrays else lambda size: self._next_array(size).tolist()


class _OwnPass(_LiveCursor):
    """The pass of `iter(sampler)`. The sampler's state follows the one that drew last."""

    def __init__(self, sampler: PrioritySampler) -> None:
        self._sampler = sampler

    @cached_property
    def _draws(self) -> _Draws:  # type: ignore[override]
        sampler = self._sampler
        # A loader that replays a wrapper around the sampler has to see that a pass had ended.
        loaded = sampler._draws if sampler._is_loaded else None
        if loaded is not None and (loaded.positions or CURRENT_ROUNDS.get() is not None):
            return loaded
        return _Draws(sampler._next_key(), sampler._positions())

    def _next_array(self, size: int) -> IndexArray:
        self._sampler._draws, self._sampler._is_loaded = self._draws, False
        return super()._next_array(size)


class LiveOrder(Order):
    """An order that keeps its undelivered draws, since later priorities would not repeat them."""

    def __init__(self, sampler: PrioritySampler, key: int) -> None:
        self.sampler, self.key = sampler, key
        # Runs of draws that follow each other from position `first` on, each with their weights.
        self.first = 0
        self.runs: deque[_Run] = deque()

    def count(self, at_most: int = ENDLESS) -> int:
        return min(len(self.sampler._positions()), at_most)

    def cursor(self, positions: range, *, as_arrays: bool = False) -> Cursor:
        if positions.step != 1:
            return _LiveCursor(self.sampler, _Draws(self.key, positions))
        return _RememberingCursor(self, positions)

    def forget(self, end: int) -> None:
        while self.runs and self.first + len(self.runs[0][0]) <= end:
            self.first += len(self.runs.popleft()[0])

    def drawn_ahead(self, position: int) -> list[Any]:
        """The draws from `position` on, as pairs of an index and its weight."""
        draws = (
            zip(indices.tolist(), weights.tolist(), strict=True) for indices, weights in self.runs
        )
        return list(chain(*draws))[position - self.first :]

    def adopt(self, position: int, ahead: list[Any]) -> None:
        self.first = position
        self.runs = deque([_as_run(ahead)] if ahead else [])


def _as_run(draws: list[Any]) -> _Run:
    indices, weights = zip(*draws, strict=True)
    return np.array(indices, np.int64), np.array(weights, float)


class _RememberingCursor(_LiveCursor):
    """Repeats the draws that its order has kept, and adds each new one to them."""

    def __init__(self, order: LiveOrder, positions: range) -> None:
        self._order, self._known = order, order.drawn_ahead(positions.start)
        super().__init__(order.sampler, _Draws(order.key, positions[len(self._known) :]))

    def _next_run(self, size: int) -> _Run:
        known, self._known = self._known[:size], self._known[size:]
        self._order.runs.append(run := super()._next_run(size - len(known)))
        if not known:
            return run
        indices, weights = _as_run(known)
        return np.append(indices, run[0]), np.append(weights, run[1])


class _PrioritySource(NativeSource):
    is_live = True

    def stream(self, *, as_arrays: bool = False) -> Cursor:
        return _OwnPass(self.sampler)

    def _order(self, key: int, epoch: int) -> Order:
        return LiveOrder(self.sampler, key)

    def settings(self) -> str:
        return settings_text("PrioritySampler", draws=self.sampler.num_samples)

    def length_mismatch(self, dataset: Any) -> str | None:
        # A replay buffer that is not yet full has zeros for its empty slots.
        spare = self.sampler.priorities[len(dataset) :]
        is_filling = len(spare) > 0 and not spare.any()
        return None if is_filling else one_each_mismatch(self.sampler, "priorities", len(dataset))


def _as_reals(priorities: Any) -> NDArray[np.float64]:
    if type(priorities) is np.ndarray and priorities.dtype.kind == "f":
        return priorities.astype(np.float64)  # Converting through torch takes 2 µs more.
    return as_doubles(priorities, "priorities").numpy(force=True)


def _as_indices(indices: Any) -> IndexArray:
    array = indices.numpy(force=True) if isinstance(indices, torch.Tensor) else np.asarray(indices)
    if array.dtype.kind not in "iu" and array.size:
        refuse_mask(indices)
        raise TypeError(f"indices has dtype {array.dtype}; it must hold integers")
    return array.astype(np.int64, copy=False)


def _exponent(name: str, value: Any) -> float:
    if not isinstance(number := to_python_scalar(value), int | float):
        raise TypeError(f"{name} is {value!r}; it must be a number")
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} is {number}; it must be finite and non-negative")
    return float(number)


register(_PrioritySource, PrioritySampler)
