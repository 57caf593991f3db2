"""Two of the tests of float32 against float64, at lengths that are too slow for the suite.

python benchmarks/long_checks.py
"""

import runpy
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
CHECKS = [
    ("policies/test_long_runs.py", "test_long_runs_agree_with_float64", {"horizon": 10**7}),
    ("offline/test_replay.py", "test_collinear_updates_agree_with_float64", {"repeats": 200}),
]

if __name__ == "__main__":
    for file, name, size in CHECKS:
        runpy.run_path(str(TESTS / file))[name](**size)
        print(f"{name} holds with {size}", flush=True)
