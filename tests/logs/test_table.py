import gzip

import numpy as np
import pandas as pd
import pytest

import sptsjax as sx
from sptsjax.logs import sheets
from sptsjax.specs.logs import log_from_spec

CLEAN = """item,click,p,age,device,pool
7,1,0.5,0.25,phone,7 8
8,0,0.25,1.5,desk,7 8 9
9,1,0.125,-2,phone,8 9
"""
ARMS = "item,price,colour\n7,1.5,red\n8,2.5,blue\n9,0.5,red\n"
COLUMNS = {"arm": "item", "reward": "click", "propensity": "p"}
FULL = COLUMNS | {"pool": "pool", "user_features": ["age", "device"]}


def saved(folder, content, name="log.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def seen(log):
    """What a policy meets: for each event, the user, the pool, the slot, reward and propensity."""
    recording = log.read()
    return [
        (user.tolist(), x.features[pool][x.members[pool] >= 0].tolist(), *rest)
        for x in map(recording.reader.encode, recording.batches())
        for user, pool, *rest in zip(*x[:5])
    ]


SEVEN, EIGHT, NINE = [1.5, 0, 1], [2.5, 1, 0], [0.5, 0, 1]
EXPECTED = [
    ([1, 0.25, 0, 1], [SEVEN, EIGHT], 0, 1, 0.5),
    ([1, 1.5, 1, 0], [SEVEN, EIGHT, NINE], 1, 0, 0.25),
    ([1, -2, 0, 1], [EIGHT, NINE], 1, 1, 0.125),
]

AS_R_SAVES = """"","item","click","p","age","device","pool"
"1",7,TRUE,5e-01,0.25,"phone","7 8"
"2",8,FALSE,0.25,1.5,"desk","7 8 9"
"3",9,TRUE,0.125,-2,"phone","8 9"
"""


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        AS_R_SAVES,
        AS_R_SAVES.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,,,\r\n,,,,,\r\n",
        "sep=;\r\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").rstrip(),
        CLEAN.replace("\n", "\r"),
        "Clicks in May,,,,,\n\n" + CLEAN.replace("\n", "\n \n\n"),
        CLEAN.replace("item,click", "Item,CLICK").replace(",", " , "),
        CLEAN.replace("\n7,", "\n7.0,").replace("7 8 9", '"[7, 8, 9]"').replace("8 9", "8|9"),
    ],
)
def test_a_csv_as_people_save_it_gives_the_clean_result(tmp_path, content):
    arms = saved(tmp_path, ARMS, "arms.csv")
    assert seen(sx.Log(saved(tmp_path, content), arms=arms, **FULL)) == EXPECTED


def test_parquet_gzip_and_dataframes_give_the_same(tmp_path):
    frame, arms = pd.read_csv(saved(tmp_path, CLEAN)), pd.read_csv(saved(tmp_path, ARMS, "a.csv"))
    typed = frame.assign(
        pool=[[7, 8], [7, 8, 9], [8, 9]],
        click=frame.click > 0,
        device=frame.device.astype("category"),
    )
    typed.to_parquet(tmp_path / "log.parquet")
    packed = saved(tmp_path, gzip.compress(CLEAN.encode()), "log.csv.gz")
    for source in frame, typed, tmp_path / "log.parquet", packed:
        assert seen(sx.Log(source, arms=arms, **FULL)) == EXPECTED


def test_categories_get_one_encoding_in_every_file(tmp_path):
    header, *rows = CLEAN.splitlines(keepends=True)
    files = [saved(tmp_path, header + row, f"{index}.csv") for index, row in enumerate(rows)]
    arms = saved(tmp_path, ARMS, "arms.csv")
    assert seen(sx.Log(files, arms=arms, **FULL)) == EXPECTED
    assert seen(sx.Log(files[::-1], arms=arms, **FULL)) == EXPECTED[::-1]
    # With no pools and no table of arms, the first file is offered the arms of the last too.
    log = sx.Log(
        files,
        **COLUMNS | {"propensity": "uniform", "pool": ""},
        user_features="age",
        categories="age",
    )
    assert seen(log)[0] == ([1, 0, 1, 0], np.eye(3).tolist(), 0, 1, 1 / 3)


def test_arm_features_may_be_columns_of_the_log():
    frame = pd.DataFrame({"arm": list("aba"), "reward": 1, "propensity": 0.5, "price": [3, 4, 3]})
    assert seen(sx.Log(frame, arm_features=["price"]))[1] == ([1], [[3], [4]], 1, 1, 0.5)
    with pytest.raises(sx.InputError, match="index 2: arm a had other features"):
        sx.Log(frame.assign(price=[3, 4, 5]), arm_features=["price"])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("7,1,0,1,desk,7 8", "propensity must be above 0"),
        ("7,1,50,1,desk,7 8", "at most 1, not 50"),
        ("7,1,50%,1,desk,7 8", "plain number like 0.25, not '50%'"),
        ('7,1,"0,5",1,desk,7 8', "plain number like 0.25, not '0,5'"),
        ("7,,0.5,1,desk,7 8", r"the reward \(click\) is missing"),
        ("7,NA,0.5,1,desk,7 8", r"the reward \(click\) is missing"),
        (",1,0.5,1,desk,7 8", "item is missing"),
        ("6,1,0.5,1,desk,7 8", "'6' is an unknown arm"),
        ("7,1,0.5,1,desk,7 6", "'6' is an unknown arm"),
        ("9,1,0.5,1,desk,7 8", "'9' is an unknown arm: it is not in this row's pool"),
        ("7,1,0.5,old,desk,7 8", "list it in categories"),
        ("7,1,0.5,inf,desk,7 8", "age is too large"),
        ("7,1,0.5,1,caf\xe9,7 8", "not UTF-8"),
        ("7,1,0.5", "found 3 fields, but the header has 6"),
    ],
)
def test_a_fault_names_its_file_and_line(tmp_path, monkeypatch, row, cause):
    monkeypatch.setattr(sheets, "BYTES_PER_BATCH", 256)
    before = "A title\n\n" + CLEAN + "\n \n,,,,,\n8,0,0.25,1.5,desk,7 8 9\n" * 40
    path = saved(tmp_path, (before + row + "\n \n7,1,0.5,1,desk,7 8\n").encode("latin-1"))
    with pytest.raises(sx.InputError, match=f"log.csv, line 167: .*{cause}"):
        sx.Log(path, arms=saved(tmp_path, ARMS, "arms.csv"), **FULL).read()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("log.csv", "", "is empty"),
        ("log.csv", CLEAN.splitlines()[0], "holds no events"),
        ("log.csv", CLEAN.splitlines()[0] + "\n", "holds no events"),
        ("log.csv", CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
        ("log.csv", CLEAN.replace("click", "clicks"), "no column 'click'; did you mean 'clicks'"),
        ("log.csv", CLEAN.replace(",p,", ",q,"), 'set propensity to "uniform"'),
        ("log.csv", CLEAN.replace("age", "Click"), "2 columns named 'click'"),
        ("log.csv", CLEAN.replace(",", ";").replace("0.5", "0,5"), "use one decimal mark"),
        ("log.csv.gz", gzip.compress(CLEAN.encode())[:-20], r"line \d: .*truncated"),
        ("log.parquet", CLEAN, "cannot be read"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_an_unusable_file_names_the_cause(tmp_path, name, content, cause):
    with pytest.raises(sx.InputError, match=f"{name}.*{cause}"):
        sx.Log(saved(tmp_path, content, name), **COLUMNS).read()


def test_numbers_in_another_style_are_never_taken_for_categories():
    frame = pd.DataFrame({"arm": [0, 1], "reward": 1, "propensity": 0.5})
    for values in ["1,5", "2,5"], ["5%", "7%"], ["$5", "$7"], ["1 200", "3 400"]:
        with pytest.raises(sx.InputError, match="index 0: x must be a plain number"):
            sx.Log(frame.assign(x=values), user_features=["x"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "csv"}, "format must be one of"),
        ({"format": ["obd"]}, "format must be one of"),
        ({"format": "r6a"}, "has no field 'arm'"),
        ({"files": []}, "files is empty"),
        ({"files": [3]}, "must name files"),
        ({"files": ["nothing*.csv"]}, "there is no file"),
        ({"rewards": "click"}, "did you mean 'reward'"),
        ({"reward": 3}, "name of a column"),
        ({"user_features": 3}, "list of column names"),
        ({"user_features": ["Click"]}, "cannot also be a feature"),
        ({"context": "outer"}, "needs user_features"),
    ],
)
def test_a_spec_is_checked(tmp_path, change, cause):
    table = {"format": "table", "files": [saved(tmp_path, CLEAN).name], **COLUMNS}
    assert log_from_spec(table, tmp_path).events == 3
    with pytest.raises(sx.InputError, match=cause):
        log_from_spec(table | change, tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"arm": [0, 3]}, "event 1: unknown arm"),
        ({"arm": [0, -1]}, "event 1: unknown arm"),
        ({"reward": [1, None]}, "event 1: reward is missing"),
        ({"reward": [1]}, r"reward must have shape \(2,\)"),
        ({"propensity": [0.5, 0]}, "event 1: propensity must be above 0"),
        ({"available": [[1, 1, 1], [0, 0, 0]]}, "event 1: the arm that was shown is not available"),
        ({"contexts": np.full((2, 3, 1), np.nan)}, "event 0: contexts is missing"),
    ],
)
def test_arrays_are_checked(change, cause):
    sound = {"contexts": np.eye(3), "arm": [0, 2], "reward": [1, 0], "propensity": "uniform"}
    assert seen(sx.Log.from_arrays(**sound))[1] == ([1], np.eye(3).tolist(), 2, 0, 1 / 3)
    with pytest.raises(sx.InputError, match=cause):
        sx.Log.from_arrays(**sound | change)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("NA,1,0.5,1,desk,7 8", r"an arm is missing \('NA'\)"),
        ("7,1,0.5,1,desk,7 NULL", r"an arm is missing \('NULL'\)"),
        (",,,1,desk,", "item is missing"),
    ],
)
def test_a_missing_arm_is_neither_an_arm_nor_skipped(tmp_path, row, cause):
    with pytest.raises(sx.InputError, match=f"line 5: {cause}"):
        sx.Log(saved(tmp_path, CLEAN + row), **COLUMNS).read()


def test_a_table_of_arms_may_name_one_na(tmp_path):
    log, arms = (saved(tmp_path, x.replace("9", "NA"), f"{len(x)}.csv") for x in (CLEAN, ARMS))
    assert seen(sx.Log(log, arms=arms, **FULL)) == EXPECTED


def test_patterns_sort_naturally_and_never_match_a_file_and_its_gzip(tmp_path):
    files = [saved(tmp_path, CLEAN, f"clicks-{day}.csv") for day in (1, 2, 10)]
    assert sx.Log(tmp_path / "clicks-*").files == files
    saved(tmp_path, gzip.compress(CLEAN.encode()), "clicks-2.csv.gz")
    with pytest.raises(sx.InputError, match=r"twice, as .*clicks-2.csv and .*clicks-2.csv.gz"):
        sx.Log(tmp_path / "clicks-*")


def test_categories_are_matched_as_headers_are():
    frame = pd.DataFrame({"arm": [0, 1], "reward": 1, "propensity": 0.5, "zip code": [5, 9]})
    options = {"user_features": "zip code", "categories": "Zip_Code"}
    assert seen(sx.Log(frame, **options))[0][0] == [1, 1, 0]
    assert seen(sx.Log(frame, context="arm", **options))[0][0] == [1]
    with pytest.raises(sx.InputError, match="not a feature; did you mean 'zip code'"):
        sx.Log(frame, **options | {"categories": "zip cod"})


def test_true_is_one_level_however_it_is_written(tmp_path):
    files = [
        saved(tmp_path, f"arm,reward,propensity,new\n0,1,0.5,{word}\n", f"{index}.csv")
        for index, word in enumerate(["TRUE", "True", "false"])
    ]
    users = [event[0] for event in seen(sx.Log(files, user_features="new"))]
    assert users == [[1, 0, 1], [1, 0, 1], [1, 1, 0]]


@pytest.mark.parametrize("column", ["pool", "position"])
def test_a_column_that_only_a_later_file_has_is_not_ignored(tmp_path, column):
    first = saved(tmp_path, "arm,reward,propensity\n1,1,0.5\n", "a.csv")
    second = saved(tmp_path, f"arm,reward,propensity,{column}\n1,1,0.5,1\n", "b.csv")
    with pytest.raises(sx.InputError, match=f"a.csv has no column '{column}', but .*b.csv has"):
        sx.Log([first, second]).read()
    assert sx.Log([first, second], **{column: ""}).events == 2


def test_another_format_is_named(tmp_path):
    with pytest.raises(sx.InputError, match="workbook; save it as CSV"):
        sx.Log(saved(tmp_path, b"PK\x03\x04", "log.xlsx")).read()
    with pytest.raises(sx.InputError, match='set format to "obd"'):
        sx.Log(saved(tmp_path, ",item_id,position,click,propensity_score\n0,1,1,0,0.5\n")).read()
