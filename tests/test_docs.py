"""Every Python example in the manual runs, and the manual points only at what exists."""

import re
import shutil
from pathlib import Path

import pytest

import sptsjax as sx

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path, monkeypatch):
    for folder in ("examples", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        exec(compile(example, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_scripts_exist(page):
    text = page.read_text()
    links = [page.parent / link for link in re.findall(r"\]\((?!http)([^)#]+)", text)]
    named = re.findall(r"\b(?:benchmarks|scripts|examples|tests)/[\w/-]+\.(?:py|toml)", text)
    assert [path for path in links + [ROOT / name for name in named] if not path.exists()] == []


def test_every_public_name_exists():
    assert all(hasattr(sx, name) for name in sx.__all__)
