"""The bounds that Kim and Paik prove for semiparametric Thompson sampling, as functions.

`sptsjax.audit` checks them along simulated runs.
"""

from sptsjax.theory.bounds import (
    break_even_horizon,
    g,
    l,
    m,
    p,
    regret_bound,
    theory_v,
    width_bound,
)

__all__ = ["break_even_horizon", "g", "l", "m", "p", "regret_bound", "theory_v", "width_bound"]
