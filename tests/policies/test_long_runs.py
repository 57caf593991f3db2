"""float32, the default, stays true to float64 over very long runs."""

import numpy as np

import sptsjax as sx


def test_ten_million_rounds_agree_with_float64():
    env = sx.Environment(sx.Blocks(2, 3), [0.5, -0.5, 0.3], sx.MinusBest())
    # A large v keeps regret growing, so that its sum is tested as hard as B and y are.
    policy = sx.SemiparametricTS(v=30.0)
    single, double = (
        sx.sweep({"p": policy}, env, runs=16, horizon=10**7, records=1, dtype=dtype)["p"]
        for dtype in ("float32", "float64")
    )
    np.testing.assert_allclose(single.regret, double.regret, rtol=1e-3)
    np.testing.assert_allclose(single.error, double.error, atol=1e-4)
