import csv
import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import xarray as xr

import sptsjax as sx
from sptsjax.core.tables import write_csv
from sptsjax.store import export
from sptsjax.store.schema import Entry, Point
from sptsjax.sweeps.buffer import ResultBuffer

STORE = Path(__file__).parents[1] / "data/format-1/plain"
AWKWARD = "=<b>$x_$/../y"


def filled(policies, **changes):
    """Results with these entries, and random numbers that need no simulation."""
    schema = sx.load(STORE).schema._replace(policies=policies, environment_fields=[], **changes)
    results, rng = ResultBuffer(schema).results([{"spec": "é"}]), np.random.default_rng(0)
    for dataset in results.values():
        for name, variable in dataset.items():
            variable[...] = 0 if name == "failed_at" else rng.lognormal(0, 9, variable.shape)
    return results


def entry(field, values):
    return Entry([field], [Point(f"{field}{value}", [value]) for value in values])


@pytest.fixture(scope="module")
def results():
    return filled(
        {
            "semi": entry("v", [0.1, 0.1 + 0.2]),
            AWKWARD: entry("baseline", ["none", "@home"]),
            "flag": entry("intercept", [True, False]),
            "é plain": Entry([], [Point("plain", [])]),
        }
    )


def test_text_is_never_a_formula_and_numbers_are_exact(tmp_path):
    harmless = ["semi", "a-b", "-0.5", "-1e-3", 'say "x", y', "two\nlines", "é"]
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    numbers = np.random.default_rng(0).normal(size=len(harmless + formulas)) * 1e-7
    write_csv(pd.DataFrame({"=name": harmless + formulas, "x": numbers}), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "x"]
    assert [row[0] for row in rows] == harmless + [f"'{text}" for text in formulas]
    assert [float(row[1]) for row in rows] == numbers.tolist()


@pytest.mark.parametrize("ending", [".csv", ".parquet"])
def test_a_table_has_every_value_under_its_labels(results, tmp_path, monkeypatch, ending):
    monkeypatch.setattr(export, "ROWS_PER_BATCH", 8)
    results.export(path := tmp_path / "new" / f"all{ending}")
    if ending == ".csv":
        table = pd.read_csv(path, engine="pyarrow")
        assert {f"'{AWKWARD}", "'@home"} <= {*table["policy"], *table["baseline"]}
        table = table.replace({f"'{AWKWARD}": AWKWARD, "'@home": "@home"})
    else:
        table = pd.read_parquet(path)
        assert json.loads(pyarrow.parquet.read_schema(path).metadata[b"sptsjax"])["seed"] == 7
    assert list(table)[:6] == ["policy", "v", "baseline", "intercept", "run", "t"]
    for name, dataset in results.items():
        expected = dataset.to_dataframe([*results.fields(name), "run", "t"]).reset_index()
        rows = table[table["policy"] == name].dropna(axis=1).reset_index(drop=True)
        rows = rows.drop(columns="policy").astype(expected.dtypes)
        pd.testing.assert_frame_equal(rows, expected, check_exact=True)


def test_netcdf_has_a_group_for_each_policy(results, tmp_path):
    results.export(tmp_path / "all.nc")
    with xr.open_datatree(tmp_path / "all.nc", engine="h5netcdf") as tree:
        groups = {node.attrs["policy"]: node.to_dataset().load() for node in tree.children.values()}
        assert "semi" in tree.children
        assert json.loads(tree.attrs["provenance"]) == results.provenance
    assert groups.keys() == results.keys()
    for name, dataset in results.items():
        xr.testing.assert_equal(groups[name], dataset)


def test_runs_not_yet_computed_have_no_rows(tmp_path):
    folder = Path(shutil.copytree(STORE, tmp_path / "store"))
    for block in sorted(folder.glob("blocks/*")):
        block.unlink()
        results = sx.load(folder)
        results.export(tmp_path / "all.csv")
        assert len(pd.read_csv(tmp_path / "all.csv")) == 4 * results.summary()["runs"].sum() < 48


def test_exporting_needs_no_second_copy_of_the_results(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "ROWS_PER_BATCH", 2**12)
    large = filled({"semi": entry("v", [0.1])}, runs=range(4000), stops=list(range(1, 201)))
    tracemalloc.start()
    large.export(tmp_path / "all.parquet")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < large["semi"].nbytes / 4


def test_a_failed_export_leaves_the_old_file(results, tmp_path, monkeypatch):
    def half(results, path):
        path.write_text("half")
        raise OSError("no space")

    (tmp_path / "all.csv").write_text("old")
    monkeypatch.setitem(export.WRITERS, ".csv", half)
    with pytest.raises(OSError, match="no space"):
        results.export(tmp_path / "all.csv")
    with pytest.raises(sx.InputError, match=r"must end in \.csv, \.parquet, \.nc"):
        results.export(tmp_path / "all.xlsx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
