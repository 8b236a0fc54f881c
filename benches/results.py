"""The benchmark's figures, as data and as Markdown."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, Self

SAVED = Path(__file__).with_name("results.json")

HEADER = "| Work | Croupier | Times as good as |\n|---|--:|---|"
# The section that leads the page, and what follows a recipe's name for each other way to run it.
RECIPES, WITH_WORKERS, WITH_CACHE = "Recipes", ", 2 workers", ", cached"

_SCALES = {"s": [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)], "B": [("kB", 1e3), ("B", 1)]}


@dataclass(frozen=True)
class Against:
    name: str
    cost: float


@dataclass(frozen=True)
class Result:
    work: str
    unit: Literal["s", "B"]
    cost: float
    # The first is torch, wherever it can do the work.
    peers: list[Against] = field(default_factory=list)

    @property
    def gain(self) -> float:
        return self.peers[0].cost / self.cost

    def row(self) -> str:
        ratios = (f"{peer.name} {times(peer.cost / self.cost)}" for peer in self.peers)
        return f"| {self.work} | {self.text_of(self.cost)} | {', '.join(ratios)} |"

    def text_of(self, cost: float) -> str:
        scales = _SCALES[self.unit]
        name, size = next((scale for scale in scales if cost >= scale[1]), scales[-1])
        return f"{_rounded(cost / size)} {name}"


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
    return f"{ratio:.2f}x" if ratio < 1 else f"{ratio:.1f}x" if ratio < 9.95 else f"{ratio:,.0f}x"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
