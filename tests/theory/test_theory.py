import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import sptsjax as sx
from sptsjax import theory
from sptsjax.theory.growth import fit
from sptsjax.theory.verdicts import excess_p_value

horizons = st.integers(1, 2_000_000_000)
dims = st.integers(1, 4096)
scales = st.floats(0, 100)
deltas = st.floats(1e-9, 0.999)


@given(horizons, dims, scales, scales, deltas)
def test_the_functions_are_the_supplements_formulas(T, d, R, v, delta):
    ell = (2 * R + 6) * math.sqrt(d * math.log(6 * T**3 / delta)) + 1
    m = v * math.sqrt(4 * d * math.log(T * d))
    g, p = ell + m, 1 / (4 * math.e * math.sqrt(2) * math.sqrt(math.pi))
    widths = math.sqrt(2 * d * T * math.log(1 + T / d))
    azuma = 9 / p * g * math.sqrt(2 * T * math.log(2 / delta))

    assert theory.l(T, d=d, R=R, delta=delta) == pytest.approx(ell)
    assert theory.m(T, d=d, v=v) == pytest.approx(m)
    assert theory.g(T, d=d, R=R, v=v, delta=delta) == pytest.approx(g)
    assert theory.width_bound(T, d=d) == pytest.approx(widths)
    assert theory.regret_bound(T, d=d, R=R, v=v, delta=delta) == pytest.approx(
        5 * g / p * widths + 3 * g / (p * T) + azuma
    )


def test_values_worked_by_hand():
    # log(6 t^3 / delta) = 4 here, so l = (2 + 6) sqrt(9 * 4) + 1.
    assert theory.l(2, d=9, R=1, delta=48 / math.e**4) == pytest.approx(49)
    assert theory.m(math.e, d=1, v=3) == pytest.approx(6)
    assert theory.p == pytest.approx(0.036691, abs=1e-6)


def test_the_theorys_v_is_the_least_for_which_step_7_holds():
    def tail_bound(v):
        z = theory.l(1000, d=10, R=0.1) / v
        bound = math.exp(-z * z / 2) / (4 * math.sqrt(math.pi) * z)
        assert norm.sf(z) > bound
        return bound

    v = theory.theory_v(1000, d=10, R=0.1)
    assert tail_bound(v) == pytest.approx(theory.p)
    assert tail_bound(0.99 * v) < theory.p < tail_bound(1.01 * v)
    assert theory.regret_bound(1000, d=10, R=0.1) == theory.regret_bound(1000, d=10, R=0.1, v=v)


def test_arrays_broadcast_and_integers_do_not_overflow():
    T = np.array([[10], [2_000_000_000]], np.int32)
    table = theory.regret_bound(T, d=[1, 4096], R=0.1)
    assert table.shape == (2, 2)
    assert table[1, 1] == pytest.approx(theory.regret_bound(2e9, d=4096.0, R=0.1))


@given(horizons, dims, scales, deltas)
def test_the_regret_bound_exceeds_2T_at_any_horizon_that_can_be_run(T, d, R, delta):
    assert theory.regret_bound(T, d=d, R=R, delta=delta) > 2 * T


def test_the_bound_meets_2T_at_the_break_even_horizon():
    T = theory.break_even_horizon(d=10, R=0.1)
    assert theory.regret_bound(T, d=10, R=0.1) == pytest.approx(2 * T)
    assert theory.regret_bound(2 * T, d=10, R=0.1) < 4 * T


def test_the_bound_tends_to_the_papers_order():
    def bound(T, d):
        return math.log10(theory.regret_bound(T, d=d, R=0.1))

    assert bound(1e101, 1e4) - bound(1e100, 1e4) == pytest.approx(0.5, abs=0.01)
    assert bound(1e100, 1e5) - bound(1e100, 1e4) == pytest.approx(1.5, abs=0.01)


@pytest.mark.parametrize(
    "change", [{"T": 0}, {"T": "ten"}, {"d": [3, 0]}, {"R": -1}, {"v": np.nan}, {"delta": 1}]
)
def test_a_bad_argument_is_named(change):
    (name,) = change
    with pytest.raises(sx.InputError, match=f"^{name} must be"):
        theory.regret_bound(**{"T": 10, "d": 2, "R": 0.1} | change)


def test_the_excess_test_is_an_exact_binomial_tail():
    tail = sum(math.comb(20, k) * 0.1**k * 0.9 ** (20 - k) for k in range(7, 21))
    assert excess_p_value(np.array([0, 7]), np.array([0.5, 0.1]), 20) == pytest.approx(2 * tail)
    assert excess_p_value(np.array([0]), np.array([0.0]), 20) == 1
    assert excess_p_value(np.array([1]), np.array([0.0]), 20) == 0


def test_the_excess_test_keeps_its_level_when_a_runs_violations_come_together():
    rng, chances = np.random.default_rng(0), 0.05 / np.arange(1, 11) ** 2
    counts = (rng.random((1000, 200, 1)) < chances).sum(1)  # as often as is allowed
    assert np.mean([excess_p_value(each, chances, 200) < 0.05 for each in counts]) <= 0.05
    assert np.mean([excess_p_value(4 * each, chances, 200) < 0.05 for each in counts]) > 0.9


def test_a_fit_finds_the_power_and_its_standard_error():
    rng, at = np.random.default_rng(0), np.array([5, 10, 20])

    def sample():
        shared = rng.exponential(size=(200, 1))
        return fit("d", at, at**0.7 * shared * rng.exponential(size=(200, 3)), at**1.5)

    fits = [sample() for _ in range(500)]
    exponents = [each.exponent for each in fits]
    assert np.mean(exponents) == pytest.approx(0.7, abs=0.02)
    assert np.mean([each.se for each in fits]) == pytest.approx(np.std(exponents), rel=0.1)
    assert fits[0].bound_exponent == pytest.approx(1.5)


def test_a_fit_leaves_out_failed_runs_and_does_not_invent_a_power():
    at = np.array([1, 4])
    assert fit("T", at, np.array([[1, 2], [9, np.nan]]), at).exponent == pytest.approx(0.5)
    assert math.isnan(fit("T", at, np.zeros((3, 2)), at).exponent)


def test_a_sweep_does_not_even_import_the_audit():
    code = "import sys, sptsjax; sptsjax.sweep; sys.exit('sptsjax.theory' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
