import re
from html.parser import HTMLParser

import numpy as np
import pytest
from made_up import REWARD, made_up

import sptsjax as sx
from sptsjax.cli import main

AWKWARD = "<b>$x_$/../y"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.texts, self.tags, self.links = [], [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append((self.tags[-1] if self.tags else None, data))

    def within(self, tag):
        return [text for where, text in self.texts if where == tag and text.strip()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "sweep"
    policies = {
        AWKWARD: sx.grid(sx.SemiparametricTS(), v=[0.1, 3.0], ridge=[0.5, 2.0]),
        "_other": sx.SemiparametricTS(v=9),
    }
    spec = "runs = 8 # <script>alert(1)</script>"
    observe = {
        "probs": lambda step: step.decision.probs,
        "<b>doubt": sx.Total(lambda step: 1 - step.decision.probs.max()),
    }
    options = {"runs": 8, "horizon": 200, "records": 5, "observe": observe, "metric": "<b>doubt"}
    sx.tune(policies, sx.kim_paik(), store=folder, spec=spec, **options)
    look = ["--label", "_other", "_rival", "--color", "_other", "#123456", "--statistic", "mean"]
    assert main(["report", str(folder), *look, "--order", "_other", AWKWARD]) == 0
    return folder


@pytest.fixture(scope="module")
def page(folder):
    return Page(folder / "report.html")


def test_the_page_has_every_section(page):
    assert page.within("h2") == [
        "Ranking",
        "<b>doubt",
        "Cumulative regret",
        "Estimation error",
        "Observers",
        "Against each swept field",
        "Two fields at once",
        "Every configuration",
        "Provenance",
    ]
    assert page.tags.count("svg") == 9
    assert "did best at the lowest v" in "".join(page.within("p"))


def test_the_ranking_is_that_of_the_fresh_runs(page, folder):
    fresh = sx.load(folder).final("_other").sel(run=range(8, 16))
    assert f"{float(fresh.mean()):.4g}" in page.within("td")
    assert any(re.fullmatch(r"[\d.]+ to [\d.]+", cell) for cell in page.within("td"))


def test_the_page_shows_the_observers_and_the_forms(page, folder):
    results = sx.load(folder)
    assert page.within("h3")[:2] == ["probs", "<b>doubt"]
    assert {"probs[0]", "probs[1]"} <= set(page.within("text"))
    fresh = results.final("_other", "probs[1]").sel(run=range(8, 16))
    assert f"{float(fresh.mean()):.4g}" in page.within("td")
    assert f"Forms that ran: {results.forms[0]}." in page.within("p")[0]


def test_the_command_takes_the_users_look(page, folder):
    assert page.within("td")[:2] == ["2", "_rival"]  # its place, and its label
    assert "#123456" in (folder / "report.html").read_text(encoding="utf-8")
    assert any("one standard error" in text for text in page.within("p"))


def test_users_text_stays_text_and_nothing_leaves_the_folder(page, folder):
    assert AWKWARD in page.within("td")
    assert {AWKWARD, "_rival", "<b>doubt"} <= set(page.within("text"))
    assert "<script>" in page.within("pre")[0]
    assert not {"b", "script"} & set(page.tags)
    assert list(folder.parent.iterdir()) == [folder]


def test_the_page_is_self_contained(page):
    assert page.links and all(link.startswith(("#", "data:")) for link in page.links)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("blank", "rest"), [(np.nan, np.nan), (np.nan, 3.0), (np.inf, 3.0)])
def test_unfinished_and_failed_sweeps_have_a_page(blank, rest, tmp_path):
    finals = np.full((4, 4), blank)
    finals[0, :2] = rest
    policies = {"a": ({"v": [1, 2], "w": [1, 2]}, finals), "政策": ({}, finals[1])}
    page = Page(sx.report(made_up(policies), tmp_path / "page.html"))
    assert ("not computed yet" if np.isnan(blank) else "failed in") in "".join(page.within("p"))
    assert "too few runs" in page.within("td")


@pytest.mark.parametrize(("matched", "is_scarce"), [(0, True), (5000, True), (10**6, False)])
def test_a_log_shows_its_matches_and_says_when_it_is_too_small(matched, is_scarce, tmp_path):
    rates = np.linspace(0.004, 0.005, 4)
    results = made_up({"a": ({}, rates), "b": ({}, 2 * rates)}, metric=REWARD, matched=matched)
    page = Page(sx.report(results, tmp_path / "page.html"))
    assert "Matched events" in page.within("h2") and "Estimation error" not in page.within("h2")
    assert ("too few matches or clicks" in "".join(page.within("p"))) == is_scarce
    assert ("best" in page.within("td")) != is_scarce


def test_bad_paths_are_refused(folder, tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "holds no sweep" in capsys.readouterr().err
    assert main(["report", str(folder), "--out", str(folder / "manifest.json")]) == 2
    assert "ends in .html" in capsys.readouterr().err


@pytest.mark.parametrize("computed", [False, True])
def test_a_log_axis_needs_no_results(tmp_path, computed):
    finals = np.full((2, 2, 4), np.nan)
    finals[: int(computed)] = 1
    results = made_up({"a": ({"sd": [0.1, 0.2], "v": [0.01, 1.0]}, finals)}, ["sd"])
    assert "v" in Page(sx.report(results, tmp_path / "report.html")).within("h3")


def test_a_file_is_not_taken_for_the_reports_folder(folder, capsys):
    assert main(["report", str(folder), "--out", str(folder / "manifest.json/x.html")]) == 2
    assert "manifest.json is a file" in capsys.readouterr().err
