import gzip

import pandas as pd
import pytest

import sptsjax as sx

COLUMNS = ["arm", "reward", "x1..x2"]
ROWS = [["hat", "1", "0.5", "2"], ["shoe", "0", "-1", "3"], ["hat", "0", "2e-3", "4"]]
OPTIONS = {"propensity": "uniform", "user_features": "x1..x2"}
CLEAN = pd.DataFrame(ROWS, columns=["arm", "reward", "x1", "x2"])


def text(separator=" ", start="", end="\n"):
    return "".join(start + separator.join(row) + end for row in ROWS)


def read(folder, content, name="log.txt", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return sx.Log(folder / name, **OPTIONS, **options).describe()


@pytest.mark.parametrize(
    "content",
    [
        text(),
        text(","),
        text("\t", end="\r\n"),
        text(";").replace(".", ","),
        text("   ", "  ", " \r"),
        text(" \t", end=" \n\n").rstrip(),
        "\ufeff" + text(start=" "),
        "# saved on 3 May 2009\n" + text(),
        "Clicks in May\n\n" + text(),
        "Clicks in May,,,\n,,,\n" + text(","),
        "Arm Reward X1 X2\n" + text(),
    ],
)
def test_a_file_with_no_header_gives_the_clean_result(tmp_path, content):
    assert read(tmp_path, content, columns=COLUMNS) == sx.Log(CLEAN, **OPTIONS).describe()


@pytest.mark.parametrize(
    "content",
    [
        "arm reward x1 x2\n" + text(),
        "Each arm and reward by day and hour\n ARM  Reward x1\tx2 \n" + text("  "),
        '"arm" "reward" "x1" "x2"\n' + text(start='"7" '),  # as R's write.table does
        CLEAN.to_csv(sep=" "),
        CLEAN.to_string(),
        "# arm reward x1 x2\n" + text(),
        "each arm reward x1 x2\narm,reward,x1,x2\n" + text(","),
    ],
)
def test_a_header_may_be_separated_by_spaces(tmp_path, content):
    clean = sx.Log(CLEAN, **OPTIONS).describe()
    assert (
        read(tmp_path, content) == read(tmp_path, gzip.compress(content.encode()), "x.gz") == clean
    )


def test_a_row_that_begins_with_a_hash_is_no_comment(tmp_path):
    assert read(tmp_path, text(start="#"), columns=COLUMNS)["events"] == 3


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (text(), {}, "first line must name the columns, unless"),
        (text(), {"columns": COLUMNS[:2]}, "columns has 2 names, but .* have 4 fields"),
        ("hat 1\n" + text(), {"columns": COLUMNS}, "line 1: found 2 fields"),
        (text() + "\nhat one 1 1\n", {"columns": COLUMNS}, "line 5: reward must be a plain number"),
        ("a b c d\n" + text(), {"columns": COLUMNS}, "line 1: reward must be a plain number"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, content, options, cause):
    with pytest.raises(sx.InputError, match=cause):
        read(tmp_path, content, **options)
