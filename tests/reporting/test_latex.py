import shutil
import subprocess

import numpy as np
import pytest
from made_up import REWARD, made_up

import sptsjax as sx
from sptsjax.plots.tex import escape

AWKWARD = "[a]\\&%$#_{}~^<>|\nε"


def ranked(**finals):
    return sx.Tuning.split(made_up({name: ({}, runs) for name, runs in finals.items()}))


def rows(table):
    lines = (line for line in table.splitlines() if line.endswith(r" \\"))
    return [line.removesuffix(r" \\").split(" & ") for line in lines]


@pytest.fixture(scope="module")
def tuning():
    return ranked(far=[1011.0, 1012, 1016], near=[1.0, 2, 3])


def test_a_row_has_the_mean_its_error_and_the_gap(tuning):
    assert rows(tuning.to_latex()) == [
        ["Policy", "Final cumulative regret", "Gap to the best", r"95\% interval"],
        ["near", r"$\mathbf{2.00 \pm 0.58}$", "", ""],
        ["far", r"$1{,}013.00 \pm 1.53$", "$1{,}011.00$", "$[1{,}006.70, 1{,}015.30]$"],
    ]


def test_labels_order_and_digits_are_the_users(tuning):
    labels = {"far": "A_1", "near": sx.plots.TeX(r"$\mu$")}
    head, first, second = rows(
        tuning.to_latex(labels=labels, order=["far", "near"], digits=0, against="far")
    )
    assert head[2] == r"Gap to A\_1"
    assert first == [r"A\_1", r"$1{,}013 \pm 2$", "", ""]
    assert second[:3] == [r"$\mu$", r"$\mathbf{2 \pm 1}$", "$-1{,}011$"]
    assert "mathbf" not in tuning.to_latex(order=["far"])  # hiding the best crowns no other


def test_each_environment_has_its_own_best_and_settings():
    finals = np.array([[1.0, 5], [9, 7]])[..., None] + [0, 0, 0.5, 0.5]
    policies = {"a": ({"s_d": [0.1, 0.2], "v_1": ["x%", "y"]}, finals)}
    policies["b"] = ({"s_d": [0.1, 0.2]}, finals[:, 0] * 0 + 3)
    table = rows(sx.Tuning.split(made_up(policies, ["s_d"])).to_latex())
    assert [row[:3] for row in table] == [
        [r"s\_d", "Policy", "Settings"],
        ["0.1", "a", r"v\_1 = x\%"],
        ["", "b", ""],
        ["0.2", "b", ""],
        ["", "a", r"v\_1 = y"],
    ]
    assert ["mathbf" in row[3] for row in table[1:]] == [True, False, True, False]


@pytest.mark.parametrize(
    ("runs", "cell"),
    [
        ([12.3456], r"$\mathbf{12.35}$"),
        ([1e-9, 3e-9], r"$(\mathbf{2.0 \pm 1.0}) \times 10^{-9}$"),
        ([5.0, 5 + 1e-12], r"$\mathbf{5.00000 \pm 0.00000}$"),
        ([np.nan, np.nan], "--"),
    ],
)
def test_the_digits_suit_the_numbers(runs, cell):
    assert rows(ranked(a=runs).to_latex())[1][1] == cell


def test_failed_runs_are_counted():
    head, row = rows(ranked(a=[1.0, 2, np.inf]).to_latex())
    assert (head[-1], row[-1]) == ("Failed runs", "1")


@pytest.mark.parametrize(("matched", "is_ranked"), [(100, False), (10**6, True)])
def test_a_log_has_its_own_interval_and_no_best_if_it_is_too_small(matched, is_ranked):
    rates = np.linspace(0.004, 0.005, 4)
    results = made_up({"a": ({}, rates), "b": ({}, 2 * rates)}, metric=REWARD, matched=matched)
    head, first, _ = rows(sx.Tuning.split(results).to_latex())
    assert (head[2], first[0], "mathbf" in first[1]) == (r"95\% interval", "b", is_ranked)


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("&%$#_{}", r"\&\%\$\#\_\{\}"),
        ("\\~^", r"\textbackslash{}\textasciitilde{}\textasciicircum{}"),
        ("<>|", r"\textless{}\textgreater{}\textbar{}"),
        (" [1] [2]", "{[}1] [2]"),
        ("\n*a*", "{*}a*"),
        ("a\r\n\nb\0c--d", "a b c-{}-d"),
        ("λé", r"\ensuremath{\lambda}é"),
    ],
)
def test_text_is_escaped(text, escaped):
    assert escape(text) == escaped


def test_a_name_cannot_leave_a_comment():
    table = ranked(**{"a\n\\oops": [1.0, np.inf]}).to_latex()
    assert "\\oops failed" in table
    assert all(line.startswith("%") for line in table.splitlines() if "\\oops" in line)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_table_compiles(tmp_path):
    tuning = ranked(**{"*first": [1.0, 2], AWKWARD: [3.0, 5]})
    tuning.to_latex(tmp_path / "ranking.tex", caption=AWKWARD, label="tab:x")
    page = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{ranking}"
    (tmp_path / "page.tex").write_text(page + r"\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "page.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stdout


def test_the_table_is_written_beside_the_csv(tuning, tmp_path):
    tuning.write(tmp_path)
    assert (tmp_path / "ranking.tex").read_text() == tuning.to_latex()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "manifest.json"}, "ends in .tex"),
        ({"digits": -1}, "digits must be at least 0"),
        ({"label": "a}b"}, "label must be a key"),
        ({"label": {"far": "x"}}, "give labels"),
        ({"caption": 3}, "caption must be text"),
        ({"order": ["neer"]}, "did you mean 'near'"),
    ],
)
def test_mistakes_are_named(tuning, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sx.InputError, match=message):
        tuning.to_latex(**options)
