"""The manual's code runs, and what it says of names, links and figures is true."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import croupier
import numpy as np
import pytest
import torch
from handwritten import run_cell

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

OWN_NAMES = [
    name for name in croupier.__all__ if getattr(croupier, name).__module__.startswith("croupier")
]


def text_of(page):
    return page.read_text("utf-8")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```py" in text_of(page)], ids=lambda page: page.name
)
def test_code_in_the_docs(page, capsys, tmp_path, monkeypatch):
    """A page's blocks share their names, and a `text` block is what the code before it prints."""
    monkeypatch.chdir(tmp_path)
    assert text_of(page).count("```py") == text_of(page).count("```python\n")
    names = {"__name__": "__main__"}
    for code, shown in re.findall(
        r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", text_of(page), re.S
    ):
        run_cell(code, names)
        assert capsys.readouterr().out == shown


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", text_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_reference_has_every_name_with_its_real_arguments():
    listed = dict(
        re.findall(r"\[`(\w+)`\]\(\S+\)`\(([^`]*)\)` \|", text_of(ROOT / "docs/reference.md"))
    )
    assert sorted(listed) == sorted(OWN_NAMES)
    del listed["ResumableDataLoader"]  # It refers to the row above.
    for name, arguments in listed.items():
        written = eval(f"lambda {arguments}: 0", {"torch": torch, **vars(croupier)})
        real = getattr(croupier, name)
        real = parameters_of(real.__init__)[1:] if inspect.isclass(real) else parameters_of(real)
        assert parameters_of(written) == real


def parameters_of(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def test_the_figures_are_those_of_the_saved_run(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benches")
    for page, expected in runpy.run_path(str(ROOT / "benches/publish.py"))["pages"]().items():
        assert text_of(page) == expected


@pytest.mark.filterwarnings("ignore:croupier.install")
@pytest.mark.parametrize("name", OWN_NAMES)
def test_each_docstring_has_an_example_that_runs(name):
    names = {"torch": torch, "np": np, **vars(croupier)}
    text = getattr(croupier, name).__doc__
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted) == (0, len(example.examples))
    assert attempted


def test_a_signature_stands_only_in_the_reference():
    signature = re.compile(rf"`(?:{'|'.join(OWN_NAMES)})\([^`]*(?:\*|=None)[^`]*\)`")
    assert not [page.name for page in PAGES if signature.search(text_of(page))]
