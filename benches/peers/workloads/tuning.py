"""Tuning curves: a Poisson regression of each neuron on the harmonics of an angle.

A job returns the coefficients, with a row for each neuron and the bias first.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from protocol import Array, Arrays, Case, CaseDirectory, Job, Peer, Workload


def design(case: Case, angles: Array) -> Array:
    orders = range(1, int(case.hyper["harmonics"]) + 1)
    waves = [wave(order * angles) for order in orders for wave in (np.cos, np.sin)]
    return np.column_stack([np.ones_like(angles), *waves])


def generate(case: Case, rng: np.random.Generator) -> Arrays:
    """No two angles are equal, so no method can pool trials."""
    trials, neurons = case.dims("trials neurons")
    angles = rng.uniform(0, 2 * np.pi, size=trials)
    terms = design(case, angles)
    coefficients = 0.6 * rng.normal(size=(terms.shape[1], neurons))
    return {"angles": angles, "counts": rng.poisson(2 * np.exp(terms @ coefficients)).astype(float)}


def mean_log_likelihood(directory: CaseDirectory, output: Any) -> float:
    from scipy.stats import poisson

    angles, counts = directory.arrays("angles counts")
    return poisson.logpmf(
        counts, np.exp(design(directory.case, angles) @ np.array(output).T)
    ).mean()


def inputs(directory: CaseDirectory) -> tuple[Array, Array]:
    """The design, and each neuron's counts side by side in memory."""
    angles, counts = directory.arrays("angles counts")
    return design(directory.case, angles), counts.T.copy()


def with_statsmodels(directory: CaseDirectory) -> Job:
    from statsmodels.genmod.families import Poisson
    from statsmodels.genmod.generalized_linear_model import GLM

    terms, neurons = inputs(directory)
    return lambda: [GLM(counts, terms, family=Poisson()).fit().params for counts in neurons]


def with_sklearn(directory: CaseDirectory) -> Job:
    import sklearn
    from sklearn.linear_model import PoissonRegressor

    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    terms, neurons = inputs(directory)
    model = PoissonRegressor(alpha=0, fit_intercept=False, solver="newton-cholesky")
    return lambda: [model.fit(terms, counts).coef_.copy() for counts in neurons]


WORKLOADS = (
    Workload(
        (
            Case("tuning-small", "tuning", {"trials": 300, "neurons": 20}, hyper={"harmonics": 1}),
            Case(
                "tuning-large",
                "tuning",
                {"trials": 20_000, "neurons": 100},
                hyper={"harmonics": 2},
            ),
        ),
        generate,
        mean_log_likelihood,
        lambda case: 1e-7,
        (Peer("statsmodels", with_statsmodels), Peer("sklearn", with_sklearn)),
    ),
)
