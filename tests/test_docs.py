"""The manual's examples run, and its parameter reference is current."""

import re
from pathlib import Path

import pytest

from scaleclust.jobs.reference import parameter_reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python\n" in p.read_text()], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(example, namespace)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_parameter_reference_is_current():
    """`python -m scaleclust.jobs.reference > docs/parameters.md` writes it."""
    assert (ROOT / "docs/parameters.md").read_text() == parameter_reference()
