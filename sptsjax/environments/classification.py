"""Labelled data as a bandit."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sptsjax.core import checks
from sptsjax.core.component import Component
from sptsjax.core.errors import InputError
from sptsjax.core.labels import numbered
from sptsjax.core.outputs import output
from sptsjax.core.types import Key
from sptsjax.environments.confounders import Constant
from sptsjax.environments.environment import ArmSet, Environment
from sptsjax.environments.noise import GaussianNoise


class Labels(Component):
    codes: Any  # (rows,) of int32
    classes: int


class Classification(Environment):
    """A bandit made of labelled data. Each class is an arm, which pays 1 if it is the label.

    Each round draws a row at random, with replacement. Arm i is the i-th label in sorted order. Its
    context is (1, features) in block i and zero elsewhere, so a linear policy learns a model for
    each class. Regret is the count of mistakes. There is no mu, and so no `error`.

    Args:
        features: (rows, features) of numbers. Or a whole table, as a CSV or Parquet file or a
            DataFrame; a column of text then becomes an indicator for each of its values.
        labels: (rows,), as whole numbers or names. For a table, the name of their column.
        confounder: as for `Environment`.
        noise: as for `Environment`. By default there is none.
        users: as for `Environment`.

    Example:
        >>> env = sx.Classification([[-1.0], [-2.0], [1.0]], ["cold", "cold", "warm"])
        >>> trace = sx.simulate(jax.random.key(0), sx.LinUCB(), env, 100)
        >>> env.shape, bool(trace.regret[-1] < 5)
        ((2, 4), True)
    """

    features: Any  # type: ignore[misc]
    labels: Any  # type: ignore[misc]
    _: KW_ONLY
    confounder: Callable[..., Any] = Constant()
    noise: Callable[..., Any] = GaussianNoise(0.0)
    users: Any = None
    has_separate_arms: ClassVar[bool] = True
    # The data take the place of these fields.
    contexts: ClassVar[Any] = None  # type: ignore[misc]
    mu: ClassVar[Any] = None  # type: ignore[misc]
    means: ClassVar[Any] = None  # type: ignore[misc]

    def validate(self) -> None:
        features, labels = self.features, self.labels
        if isinstance(labels, str):
            features, labels = output("read_labelled")(features, labels)
        elif isinstance(features, str | os.PathLike):
            raise InputError("features names a file, so labels must name one of its columns")
        self._set("features", checks.array("features", features, "rows", "features"))
        self._set("labels", _coded(labels, *self.features.shape))
        self._validate_shared_parts()

    def offer(self, key: Key, user: Array, t: Array) -> ArmSet:
        row = jax.random.randint(key, (), 0, len(self.labels.codes), jnp.int32)
        arms = self.labels.classes
        x = jnp.pad(jnp.asarray(self.features, float)[row], (1, 0), constant_values=1)
        contexts = jnp.where(jnp.eye(arms, dtype=bool)[..., None], x, 0).reshape(arms, -1)
        is_label = jnp.arange(arms) == jnp.asarray(self.labels.codes)[row]
        return ArmSet(contexts, jnp.ones(arms, bool), is_label.astype(float))


def _coded(labels: Any, rows: int, features: int) -> Labels:
    if not isinstance(labels, Labels):
        values = np.asarray(labels)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        checks.shape("labels must have shape (rows,), with one class for each", values, None)
        classes, codes = numbered("labels", values)
        labels = Labels(codes, len(classes))
    if len(labels.codes) != rows:
        raise InputError(f"features has {rows:,} rows, but labels has {len(labels.codes):,}")
    checks.number("the number of classes in labels", labels.classes, 2)
    if (dim := labels.classes * (1 + features)) > checks.MAX_DIM:
        raise InputError(
            f"{labels.classes:,} classes and {features:,} features make contexts of length "
            f"{dim:,}, and the limit is {checks.MAX_DIM:,}; use fewer features, as from a PCA"
        )
    return labels
