"""What the benchmarks of regret share: many confounders in one program, and their tables."""

import jax.numpy as jnp
import numpy as np

import sptsjax as sx


class OneOf(sx.Component):
    """One of some confounders. As a float the choice is a leaf, so they share one compilation."""

    parts: tuple
    position: float

    def __call__(self, key, situation):
        values = jnp.array([part(key, situation) for part in self.parts], float)
        return jnp.where(np.arange(len(values)) == self.position, values, 0).sum()


def show(title, table, form):
    print(f"\n{title}\n{table.to_string(float_format=form.format)}", flush=True)
