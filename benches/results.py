"""The benchmark's figures, as data and as Markdown."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

SAVED = Path(__file__).with_name("results.json")

HEADER = "| Work | Croupier | Times as good as (target) |\n|---|--:|---|"

_SCALES = {"s": [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)], "B": [("kB", 1e3), ("B", 1)]}


@dataclass(frozen=True)
class Against:
    name: str
    cost: float
    target: float | None = None


@dataclass(frozen=True)
class Result:
    work: str
    unit: Literal["s", "B"]
    cost: float
    peers: list[Against] = field(default_factory=list)
    limit: float | None = None

    def row(self) -> str:
        ours = self.text_of(self.cost)
        if self.limit is not None:
            ours += _verdict(self.text_of(self.limit), self.cost <= self.limit)
        return f"| {self.work} | {ours} | {', '.join(map(self._ratio_to, self.peers))} |"

    def text_of(self, cost: float) -> str:
        scales = _SCALES[self.unit]
        name, size = next((scale for scale in scales if cost >= scale[1]), scales[-1])
        return f"{_rounded(cost / size)} {name}"

    def _ratio_to(self, peer: Against) -> str:
        ratio, target = peer.cost / self.cost, peer.target
        text = f"{peer.name} {times(ratio)}"
        # Being ahead is the target that goes without saying.
        if target is None or target == 1 <= ratio:
            return text
        return text + _verdict(times(target), ratio >= target)


@dataclass(frozen=True)
class Run:
    machine: str
    sections: dict[str, list[Result]]

    def save(self) -> None:
        SAVED.write_text(json.dumps(asdict(self), indent=1) + "\n", "utf-8")

    @classmethod
    def saved(cls) -> Self:
        stored = json.loads(SAVED.read_text("utf-8"))
        sections = {
            title: [
                Result(**row | {"peers": [Against(**peer) for peer in row["peers"]]})
                for row in rows
            ]
            for title, rows in stored["sections"].items()
        }
        return cls(stored["machine"], sections)


def times(ratio: float) -> str:
    return f"{_rounded(ratio)}x"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _verdict(target: str, is_met: bool) -> str:
    return f" ({target})" if is_met else f" (**misses {target}**)"
