"""Every public name is documented, each docstring's example runs, and the API page is current."""

import ast
import doctest
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sptsjax as sx

ROOT = Path(__file__).parent.parent
api = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/api_page.py")))


def docstrings(node, name):
    """Each string that stands alone in the source, so also one that describes a constant."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Expr) and isinstance(getattr(child.value, "value", None), str):
            yield name, child.lineno, child.value.value
        elif isinstance(child, ast.ClassDef | ast.FunctionDef):
            yield from docstrings(child, f"{name}.{child.name}")


def examples():
    for path in sorted(ROOT.glob("sptsjax/**/*.py")):
        module = ".".join(path.relative_to(ROOT / "sptsjax").with_suffix("").parts)
        for name, line, text in docstrings(ast.parse(path.read_text()), module):
            if ">>>" in text:
                yield pytest.param(name, path, line, text, id=name)


@pytest.mark.parametrize(("name", "path", "line", "text"), list(examples()))
@pytest.mark.slow
def test_the_example_runs(name, path, line, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"sx": sx, "jax": jax, "jnp": jnp, "np": np, "__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(text, scope, name, str(path), line - 1)
    report = []
    if doctest.DocTestRunner(verbose=False).run(example, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)


def gaps(entry, class_doc=""):
    """What the docstring lacks. The example of a class serves for each method that it uses."""
    if not entry.doc:
        yield f"{entry.name} has no docstring"
        return
    _, _, class_example = class_doc.partition(">>>")
    is_used = re.search(rf"\.{entry.name.rpartition('.')[2]}\b", class_example)
    if not re.search(r"^Example:\n +>>> ", entry.doc, re.M) and not is_used:
        yield f"{entry.name} has no example"
    prose = entry.doc.partition(">>>")[0]
    for name in entry.parameters or ():
        if name != "*" and not api.describes(prose, name) and f"`{name}`" not in prose:
            yield f"{entry.name} does not describe {name}"
    for member in entry.members:
        yield from gaps(member, entry.doc)


@pytest.mark.parametrize("entry", api.public_entries(), ids=lambda entry: entry.name)
def test_a_public_name_has_its_arguments_and_an_example(entry):
    if found := list(gaps(entry)):
        pytest.fail("\n".join(found), pytrace=False)


def test_gaps_are_found():
    doc = "Do it in t rounds.\n\nArgs:\n    runs: how many.\n"
    bare = api.Entry("Thing.method", "module", "", {})
    entry = api.Entry("Thing", "module", doc, {"runs": "runs", "t": "t"}, members=(bare,))
    assert list(gaps(entry)) == [
        "Thing has no example",
        "Thing does not describe t",
        "Thing.method has no docstring",
    ]


def test_the_api_page_is_current():
    if api.PAGE.read_text(encoding="utf-8") != api.page():
        pytest.fail("docs/api.md is out of date; run python scripts/api_page.py", pytrace=False)
