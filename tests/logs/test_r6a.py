import gzip
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import sptsjax as sx
from sptsjax.logs import r6a

sys.path.insert(0, str(Path(__file__).parents[2] / "scripts"))
import synthetic_r6a

pytestmark = pytest.mark.filterwarnings("ignore:dropped from the log")

MODEL = synthetic_r6a.Model(lines=900, pool=5, turnover=300)


@pytest.fixture(scope="module")
def lines():
    return "".join(MODEL.day(0)).splitlines(keepends=True)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(r6a, "LINES_PER_BATCH", 250)


def saved(folder, lines, name="day"):
    (folder / name).write_bytes("".join(lines).encode())
    return sx.Log(folder / name, "r6a")


def events_of(log):
    names = list(log.read().reader.codes)
    return [
        (
            int(names[x.members[pool, shown]]),
            reward,
            user.tolist(),
            {
                int(names[m]): f.tolist()
                for m, f in zip(x.members[pool], x.features[pool])
                if m >= 0
            },
            propensity,
        )
        for x in log.read().batches()
        for user, pool, shown, reward, propensity in zip(*x[:5])
    ]


def parsed_plainly(lines):
    def features(pairs):
        return [float(pair[2:]) for pair in sorted(pairs)]

    events = []
    for line in lines:
        (_, shown, click), user, *articles = (part.split() for part in line.split("|"))
        pool = {int(name): features(pairs) for name, *pairs in articles if len(pairs) == 6}
        if int(shown) in pool:
            events.append((int(shown), int(click), features(user[1:]), pool, 1 / len(pool)))
    return events


def test_features_are_read_by_index_from_plain_and_gzipped_files(tmp_path, lines):
    (packed,) = synthetic_r6a.write(tmp_path, MODEL, days=1)
    expected = parsed_plainly(lines)
    assert expected[0][2][0] == 1
    assert events_of(saved(tmp_path, lines)) == expected == events_of(sx.Log(packed, "r6a"))


def test_the_usual_spacing_takes_the_quick_path(tmp_path, lines, monkeypatch):
    monkeypatch.setattr(r6a, "_careful_heads", None)
    assert saved(tmp_path, lines).events == len(parsed_plainly(lines))


def test_the_article_with_one_feature_is_dropped_and_counted(tmp_path, lines):
    showed_it = sum(line.split()[1] == "109399" for line in lines)
    assert 0 < showed_it < sum("|109399 7:" in line for line in lines)
    log = saved(tmp_path, lines)
    with pytest.warns(UserWarning, match=f"single feature: 1; .* article: {showed_it}$"):
        assert log.events == len(lines) - showed_it
    assert list(log.dropped.values()) == [1, showed_it]
    assert (log.read().slots, log.read().context_shape().dim) == (5, 36)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text.rstrip(),
        lambda text: text.replace("\n", " \n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("|user 2:", "|user 1:1 2:", 1).replace(" 1:1.000000 |", " |", 1),
    ],
)
def test_other_spacing_and_order_give_the_same_events(tmp_path, lines, change):
    assert events_of(saved(tmp_path, [change("".join(lines))])) == parsed_plainly(lines)


def with_field(line, index, value):
    fields = line.split(" ")
    fields[index : index + 1] = value
    return " ".join(fields)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda line: with_field(line, 1, ["5"]), "article 5 is an unknown arm"),
        (lambda line: with_field(line, 2, []), "reward .* is missing"),
        (lambda line: with_field(line, 2, [""]), "reward .* is missing"),
        (lambda line: with_field(line, 2, ["2"]), "reward must be 0 or 1"),
        (lambda line: with_field(line, 4, ["2:nan"]), "the user must have features 1 to 6"),
        (lambda line: with_field(line, 4, ["3:0.5"]), "the user must have features 1 to 6"),
        (lambda line: with_field(line, 12, []), r"article \d+ must have features 1 to 6"),
        (lambda line: line.strip() + " |" + line.split("|")[-1], "an article twice"),
        (lambda line: line[:30] + "\n", "expected <time>"),
    ],
)
def test_a_fault_names_its_file_and_line(tmp_path, lines, damage, cause):
    with pytest.raises(sx.InputError, match=f"day, line 702: .*{cause}"):
        saved(tmp_path, ["\n", *lines[:700], damage(lines[700]), *lines[701:]]).read()


def test_a_truncated_gzip_names_the_first_line_that_is_lost(tmp_path, lines):
    half = gzip.compress("".join(lines).encode())[:15_000]
    whole_lines = zlib.decompressobj(wbits=31).decompress(half).count(b"\n")
    (tmp_path / "day.gz").write_bytes(half)
    with pytest.raises(sx.InputError, match=f"day.gz, line {whole_lines + 1}: .*truncated"):
        sx.Log(tmp_path / "day.gz", "r6a").read()


def test_a_plain_file_that_ends_within_a_pool_is_refused(tmp_path, lines):
    cut = lines[-1][: lines[-1].rindex("|") + 18]  # the last article seems to have one feature
    with pytest.raises(sx.InputError, match="line 900: the file ends in the middle"):
        saved(tmp_path, [*lines[:-1], cut]).read()
    with pytest.raises(sx.InputError, match="holds no events"):
        saved(tmp_path, []).read()


def test_patterns_are_expanded_in_order_in_any_folder(tmp_path):
    paths = synthetic_r6a.write(tmp_path / "logs [2009]", MODEL._replace(lines=5), days=4)
    assert sx.Log(tmp_path / "logs [2009]" / "*0[2-4].gz", "r6a").files == paths[1:]
    with pytest.raises(sx.InputError, match="twice"):
        sx.Log([paths[0], paths[0].with_name("*.gz")], "r6a")
    with pytest.raises(FileExistsError):
        synthetic_r6a.write(paths[0].parent, MODEL, days=1)


def test_synthetic_clicks_follow_the_stated_model():
    model = synthetic_r6a.Model(lines=20_000, pool=3, turnover=10**6, drift=0.5, period=10_000)
    events = parsed_plainly("".join(model.day(0)).splitlines())
    affinity = [np.dot(user[1:], pool[shown][1:]) for shown, _, user, pool, _ in events]
    wave = (1 + np.sin(2 * np.pi * np.arange(20_000) / 10_000)) / 2
    fit, *_ = np.linalg.lstsq(np.c_[np.ones(20_000), wave, affinity], [x[1] for x in events])
    np.testing.assert_allclose(fit, [0.02, 0.5, 0.08], atol=0.035)
