"""Writes the saved results into the performance page, the README and its chart."""

import math
import re
from pathlib import Path
from statistics import median

from results import HEADER, RECIPES, WITH_CACHE, WITH_WORKERS, Result, Run, times

ROOT = Path(__file__).parent.parent

_WAYS = ("", WITH_WORKERS, WITH_CACHE)
_TRAINING_RUN = "A whole training run"
# What the README calls a result, and what the benchmark does.
HEADLINES = {
    "ImageNet training, from JPEG files": "ImageNet training",
    "SimCLR, two views at 224": "SimCLR at 224",
    "A masked language model's batches": "Masked language model",
    "Tokenising in `__getitem__`": "Tokenising in `__getitem__`",
    "Segmentation with albumentations": "Segmentation with albumentations",
    "A `TensorDataset`": "Table of 1M, batch 256",
    "A whole training run on JPEG files": _TRAINING_RUN,
}

Results = dict[str, Result]


def _recipes(run: Run) -> list[str]:
    names = (result.work for result in run.sections[RECIPES])
    return [name for name in names if not name.endswith((*_WAYS[1:], _TRAINING_RUN))]


def _gains(results: Results, name: str, ways: tuple[str, ...]) -> list[str]:
    return [times(results[name + way].gain) if name + way in results else "" for way in ways]


def _medians(results: Results, names: list[str], ways: tuple[str, ...]) -> list[str]:
    """A recipe of which a cache keeps nothing counts with its gain without one."""
    results = {name + WITH_CACHE: results[name] for name in names} | results
    found = ([results[name + way].gain for name in names if name + way in results] for way in ways)
    return [times(median(gains)) for gains in found]


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _torchs_time(result: Result) -> str:
    return result.text_of(result.peers[0].cost)


def page_tables(run: Run, results: Results) -> str:
    names = _recipes(run)
    rows = [[name, _torchs_time(results[name]), *_gains(results, name, _WAYS)] for name in names]
    rows += [["**Median**", "", *_medians(results, names, _WAYS)]]
    rows += [
        [
            _TRAINING_RUN,
            _torchs_time(results[_TRAINING_RUN]),
            *_gains(results, _TRAINING_RUN, _WAYS),
        ]
    ]
    with_peers = [results[name] for name in names if len(results[name].peers) > 1]
    sections = {"Other image loaders": with_peers, **run.sections}
    del sections[RECIPES]
    return "\n\n".join(
        [
            f"Measured with {run.machine}.",
            f"### {RECIPES}",
            _table(["Recipe", "torch", "No edit", "2 workers each", "With a cache"], rows),
            *(
                "\n".join([f"### {title}\n\n{HEADER}", *map(Result.row, each)])
                for title, each in sections.items()
            ),
        ]
    )


def headlines(run: Run, results: Results) -> str:
    ways, names = ("", WITH_CACHE), _recipes(run)
    rows = [[title, *_gains(results, name, ways)] for title, name in HEADLINES.items()]
    rows += [[f"The median of all {len(names)} recipes", *_medians(results, names, ways)]]
    return _table(["Times as fast as torch, on one core", "No edit", "With `cache=`"], rows)


def chart(run: Run, results: Results) -> str:
    """A bar for each recipe, on a logarithmic scale that starts at torch's speed."""
    names = sorted(_recipes(run), key=lambda name: -results[name].gain)
    longest = max(math.log(each.gain) for each in run.sections[RECIPES])
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{64 + 22 * len(names)}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="16" y="24" font-weight="bold">Times as fast as torch\'s loader, on one core: '
        '<tspan fill="#b3261e">with no edit</tspan>, and '
        '<tspan fill="#c77d78">with a cache</tspan> (log scale)</text>',
    ]
    for row, name in enumerate(names):
        y, ways = (
            44 + 22 * row,
            [results[name + way] for way in ("", WITH_CACHE) if name + way in results],
        )
        widths = [max(380 * math.log(each.gain) / longest, 1) for each in ways]
        label = ", ".join(times(each.gain) for each in ways)
        shapes += [f'<text x="232" y="{y + 12}" text-anchor="end">{name.replace("`", "")}</text>']
        for width, colour in reversed(list(zip(widths, ("#b3261e", "#e8b4b0"), strict=False))):
            shapes += [f'<rect x="240" y="{y}" width="{width:.1f}" height="16" fill="{colour}"/>']
        shapes += [f'<text x="{246 + max(widths):.1f}" y="{y + 12}">{label}</text>']
    return "\n".join([*shapes, "</svg>\n"])


def _with_figures(path: Path, figures: str) -> str:
    marked = r"(?s)(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)"
    before, after = re.split(marked, path.read_text("utf-8"))
    return f"{before}{figures}\n\n{after}"


def pages() -> dict[Path, str]:
    run, readme, page = Run.saved(), ROOT / "README.md", ROOT / "docs" / "performance.md"
    results = {result.work: result for section in run.sections.values() for result in section}
    return {
        readme: _with_figures(readme, headlines(run, results)),
        page: _with_figures(page, page_tables(run, results)),
        ROOT / "docs" / "speed.svg": chart(run, results),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
