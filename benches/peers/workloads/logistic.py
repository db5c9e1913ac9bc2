"""The logistic regression that the gradient and variational workloads share."""

from __future__ import annotations

from typing import Any

import numpy as np

from protocol import Arrays, Case


def simulate_regression(case: Case, rng: np.random.Generator) -> Arrays:
    """An intercept and standardized AR(1) columns, with logits of standard deviation 2."""
    n, d = case.dims("n d")
    correlation = 0.7
    x = rng.normal(size=(n, d))
    for j in range(1, d):
        x[:, j] = correlation * x[:, j - 1] + np.sqrt(1 - correlation**2) * x[:, j]
    x = (x - x.mean(0)) / x.std(0)
    x[:, 0] = 1
    logits = x @ rng.normal(size=d)
    return {"x": x, "y": (rng.logistic(size=n) < 2 * logits / logits.std()).astype(float)}


def sum_log_likelihood(logits: Any, y: Any) -> Any:
    """In JAX. This form compiles to faster code than `jax.nn.softplus` does."""
    import jax.numpy as jnp

    magnitude = jnp.abs(logits)
    return jnp.sum((y - 0.5) * logits - 0.5 * magnitude - jnp.log(1 + jnp.exp(-magnitude)))
