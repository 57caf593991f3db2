"""Which cases of a costly test CI has time for. `scripts/test -m slow` runs them all."""

import pytest


def sampled(cases, *in_ci):
    """The cases as parameters, with all but those at these places marked `exhaustive`."""
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=() if place in in_ci else [pytest.mark.slow, pytest.mark.exhaustive],
        )
        for place, case in enumerate(cases)
    ]
