import jax
import numpy as np
import pandas as pd
import pytest

import sptsjax as sx

TABLE = "size,colour,Kind\n1.5,red,cat\n2,blue,dog\n-3,red,ant\n4,red,cat\n"
CLEAN = sx.Classification([[1.5, 0, 1], [2, 1, 0], [-3, 0, 1], [4, 0, 1]], [1, 2, 0, 1])


def linucb(rows, labels, played, alpha):
    """The disjoint model of Li et al. (2010). For each round, its best arms; and its mistakes."""
    arms, dim = labels.max() + 1, rows.shape[1]
    inverses, sums = np.tile(np.eye(dim), (arms, 1, 1)), np.zeros((arms, dim))
    best, mistakes = [], 0
    for x, label, arm in zip(rows, labels, played):
        solved = inverses @ x
        scores = (solved * sums).sum(1) + alpha * np.sqrt(solved @ x)
        best.append(scores > scores.max() - 1e-9)
        arm = arm if best[-1][arm] else scores.argmax()  # a tie is broken as we broke it
        inverses[arm] -= np.outer(solved[arm], solved[arm]) / (1 + solved[arm] @ x)
        sums[arm] += x * (arm == label)
        mistakes += arm != label
    return np.array(best), mistakes


@pytest.mark.slow
def test_on_the_digits_linucb_makes_the_mistakes_of_a_numpy_loop():
    features, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    env = sx.Classification(features, labels)
    observe = {"x": lambda step: step.contexts[0, :65], "label": lambda step: step.means.argmax()}
    trace = sx.simulate(sx.run_key(0, 1), sx.LinUCB(0.3), env, 2000, observe)
    rows, shown = np.asarray(trace.observed["x"], float), np.asarray(trace.observed["label"], int)
    known = {row.tobytes(): label for row, label in zip(features, labels)}
    assert [known[row[1:].tobytes()] for row in rows] == shown.tolist()
    best, mistakes = linucb(rows, shown, np.asarray(trace.arm), 0.3)
    assert best[np.arange(2000), trace.arm].all()
    assert trace.regret[-1] == mistakes < 900  # chance makes 1,800
    results = sx.sweep({"p": sx.LinUCB(0.3)}, env, runs=2, horizon=2000)
    assert results.final("p")[1] == mistakes and "error" not in results["p"]


@pytest.mark.parametrize("policy", [sx.LinUCB(), sx.EpsilonGreedy(0.3)])
@pytest.mark.slow
def test_learning_each_class_apart_changes_nothing(policy):
    rng = np.random.default_rng(0)
    users = sx.Users(2, availability=0.8)
    env = sx.Classification(rng.normal(size=(50, 23)), rng.integers(3, size=50), users=users)
    apart, whole = (
        sx.simulate(jax.random.key(0), policy, env, 100, state=x) for x in (None, policy.init(72))
    )
    np.testing.assert_array_equal(apart.arm, whole.arm)
    for ours, theirs in zip(*(jax.tree.leaves(x.state) for x in (apart, whole))):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeffAnimals\r\n\r\n"
        + TABLE.replace(",", ";").replace("1.5", "1,5").replace("\n", "\r\n"),
        TABLE.replace(",", "\t").replace("4\tred\tcat", "\t\t\n4\tRed\tCat "),
        ",size,colour,kind\n0,1.5,red,cat\n1,2,blue,dog\n2,-3,red,ant\n3,4,red,cat\n",
    ],
)
def test_a_file_as_people_save_it(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert sx.Classification(tmp_path / "a.csv", "kind") == CLEAN


def test_numbered_classes_are_in_the_order_of_their_numbers():
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [10, 9, -1]})
    assert sx.Classification(frame, "y") == sx.Classification(frame[["x"]], frame.y)


@pytest.mark.parametrize(
    ("features", "labels", "message"),
    [
        (np.eye(3), [0, 1], "3 rows, but labels has 2"),
        (np.eye(3), [0.5, 1, 2], "whole numbers or names, not 0.5"),
        (np.eye(3), [0, 1, np.nan], "whole numbers or names, not nan"),
        (np.eye(3), ["a", "b", np.nan], "not nan"),
        (np.eye(3), ["a", None, "b"], "none missing"),
        (np.eye(3), [1, 1, 1], "classes in labels must be at least 2"),
        (np.eye(3), np.eye(3), "one class for each"),
        (np.ones((10, 784)), range(10), "length 7,850"),
        ("absent.csv", "y", "no file absent.csv"),
        (pd.DataFrame({"x": [1, 2], "y": ["a", "NA"]}), "y", "index 1: y is missing"),
        (pd.DataFrame({"x": [1, 2], "y": [0.5, 1.5]}), "y", "whole numbers or names, not 0.5"),
        (pd.DataFrame({"x": [1, 2], "label": [0, 1]}), "lable", "did you mean 'label'"),
    ],
)
def test_a_mistake_is_named(features, labels, message):
    with pytest.raises(sx.InputError, match=message):
        sx.Classification(features, labels)
