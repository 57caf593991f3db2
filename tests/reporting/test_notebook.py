import numpy as np
import pytest
from made_up import REWARD, made_up

import sptsjax as sx


def views(results):
    return results._repr_html_(), sx.Tuning.split(results)._repr_html_()


def test_the_numbers_are_shown_and_names_stay_text():
    results = made_up({"<i>$x$": ({"<u>": ["<s>"]}, [1.0, 2.5]), "b": ({}, [7.0, 9])})
    for page in views(results):
        assert ">1.75<" in page and "&lt;i&gt;$x$" in page and "mathjax_ignore" in page
        assert not any(markup in page for markup in ("<i>", "<u>", "<s>"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize(("blank", "words"), [(np.nan, "not computed yet"), (np.inf, "failed")])
def test_missing_runs_are_pointed_out(size, blank, words):
    results = made_up({"a": ({"v": list(range(size))}, np.full((size, 4), blank))})
    assert all(words in page for page in views(results))


def test_a_log_that_is_too_small_says_so():
    results = made_up({"a": ({}, [0.01, 0.02])}, metric=REWARD, matched=10)
    assert all("too few matches" in page for page in views(results))


def test_a_large_grid_is_neither_listed_nor_summarised_whole(monkeypatch):
    axes = {"sd": list(range(50)), "v": list(range(4))}
    results = made_up({"a": (axes, np.repeat(np.arange(200.0), 2))}, ["sd"])
    summary, sizes = sx.Results.summary, []

    def counted(self):
        sizes.append(len(table := summary(self)))
        return table

    monkeypatch.setattr(sx.Results, "summary", counted)
    grid, ranking = views(results)
    assert grid.count("<tr>") == 2 and ">199<" in grid
    assert ranking.count("<tr>") == 31 and "20 more rows" in ranking
    assert "20 more rows" in repr(sx.Tuning.split(results))
    assert sizes == [30, 30]


def test_a_tuning_can_be_cut_to_some_environments():
    tuning = sx.Tuning.split(made_up({"a": ({"sd": [1, 2]}, [[1.0], [2.0]])}, ["sd"]))
    assert tuning.at([{"sd": 2}]).ranking()["mean"].tolist() == [2]
    with pytest.raises(sx.InputError, match="no point has sd = 3"):
        tuning.at([{"sd": 3}])
