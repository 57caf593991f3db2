"""float32, the default, stays true to float64 over long runs. benchmarks/long_checks.py goes on."""

import numpy as np
import pytest

import sptsjax as sx


@pytest.mark.slow
def test_long_runs_agree_with_float64(horizon=10**6):
    env = sx.Environment(sx.Blocks(2, 3), [0.5, -0.5, 0.3], sx.MinusBest())
    # A large v keeps regret growing, so that its sum is tested as hard as B and y are.
    policy = sx.SemiparametricTS(v=30.0)
    options = {"runs": 16, "horizon": horizon, "records": 1}
    options["observe"] = {"tenths": sx.Total(lambda step: 0.1)}  # a plain sum is 1% off by 10^6
    single, double = (
        sx.sweep({"p": policy}, env, dtype=dtype, **options)["p"]
        for dtype in ("float32", "float64")
    )
    np.testing.assert_allclose(single.regret, double.regret, rtol=1e-3)
    np.testing.assert_allclose(single.error, double.error, atol=1e-4)
    np.testing.assert_allclose(single.tenths, horizon / 10, rtol=1e-6)
