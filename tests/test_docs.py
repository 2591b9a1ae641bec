"""Every `python` block in the docs runs: a page at a time, in one namespace, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpupipe as gp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OPTIONAL = ("torch", "jax", "lightning", "tensorflow")


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    code = code_of(page)
    for module in OPTIONAL:
        if re.search(rf"import {module}|as_{module}\(", code):
            pytest.importorskip(module)
    (tmp_path / "page.py").write_text(code)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    finished = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "api.md").read_text()
    public = [name for name in (*dir(gp.Dataset), *dir(gp)) if not name.startswith("_") and name != "of"]
    assert [name for name in public if not re.search(rf"`(gp\.|Dataset\.)?{name}\b", reference)] == []
