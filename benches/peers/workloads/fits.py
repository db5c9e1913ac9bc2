"""Whole fits from the data alone. A job returns a function that gives its log-likelihood.

Each peer gets one start, and the loosest tolerance that takes it within 0.01 of the maximum.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np

from protocol import Arrays, Case, CaseDirectory, Job, Peer, Workload

from . import factor, hmm
from .common import normal_log_density, random_covariance

type Score = Callable[[], float]


def clusters(case: Case, rng: np.random.Generator) -> Arrays:
    n, d, k = case.dims("n d k")
    labels, x = rng.choice(k, n, p=rng.dirichlet(np.full(k, 10.0))), rng.normal(size=(n, d))
    for j in range(k):
        root = np.linalg.cholesky(random_covariance(rng, d))
        x[labels == j] = x[labels == j] @ root.T + rng.normal(size=d) * 4 / np.sqrt(d)
    return {"x": x}


def level(case: Case, rng: np.random.Generator) -> Arrays:
    (t,) = case.dims("t")
    return {"x": np.cumsum(0.3 * rng.normal(size=t)) + rng.normal(size=t)}


def sklearn_mixture(directory: CaseDirectory) -> Job:
    from sklearn.mixture import GaussianMixture

    (x,) = directory.arrays("x")
    k = directory.case.sizes["k"]

    def promise(seed: int) -> float:
        return float(GaussianMixture(k, reg_covar=0, random_state=seed).fit(x).score(x))

    # One start often ends at a lower optimum. The search for a good one is not timed.
    seed = max(range(8), key=promise)

    def job() -> Score:
        model = GaussianMixture(k, tol=1e-8, reg_covar=0, max_iter=1000, random_state=seed).fit(x)
        return lambda: model.score(x) * len(x)

    return job


def sklearn_factors(directory: CaseDirectory) -> Job:
    from sklearn.decomposition import FactorAnalysis

    (x,) = directory.arrays("x")

    def job() -> Score:
        model = FactorAnalysis(directory.case.sizes["q"], tol=1e-3, svd_method="lapack").fit(x)
        return lambda: model.score(x) * len(x)

    return job


def statsmodels_factors(directory: CaseDirectory) -> Job:
    from statsmodels.multivariate.factor import Factor

    (x,) = directory.arrays("x")
    warnings.simplefilter("ignore")

    def job() -> Score:
        found = Factor(x, directory.case.sizes["q"], method="ml").fit()
        correlation = found.loadings @ found.loadings.T + np.diag(found.uniqueness)
        return lambda: normal_log_density(
            x, x.mean(0), correlation * np.outer(x.std(0), x.std(0))
        ).sum()

    return job


def hmmlearn_chain(directory: CaseDirectory) -> Job:
    from hmmlearn.hmm import GaussianHMM

    (x,) = directory.arrays("x")
    k = directory.case.sizes["k"]

    def job() -> Score:
        model = GaussianHMM(
            k,
            covars_prior=0,
            n_iter=1000,
            tol=1e-3,
            random_state=0,
            init_params="mc",
            implementation="scaling",
        )
        model.startprob_, model.transmat_ = np.full(k, 1 / k), np.full((k, k), 1 / k)
        model.fit(x)
        return lambda: model.score(x)

    return job


def statsmodels_level(directory: CaseDirectory) -> Job:
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    (x,) = directory.arrays("x")

    def job() -> Score:
        model = UnobservedComponents(x, "llevel", use_exact_diffuse=True)
        found = model.fit(disp=False, return_params=True)
        return lambda: model.loglikeobs(found)[1:].sum()

    return job


def workload(
    name: str,
    sizes: dict[str, int],
    generate: Callable[[Case, np.random.Generator], Arrays],
    *peers: Peer,
) -> Workload:
    cases = (Case(name, name, sizes),)
    return Workload(
        cases,
        generate,
        lambda directory, score: score(),
        lambda case: 0.01,
        peers,
        is_absolute=True,
    )


WORKLOADS = (
    workload(
        "fit-mixture", {"n": 100_000, "d": 8, "k": 5}, clusters, Peer("sklearn", sklearn_mixture)
    ),
    workload(
        "fit-factor",
        {"n": 100_000, "d": 20, "q": 4},
        factor.generate,
        Peer("sklearn", sklearn_factors),
        Peer("statsmodels", statsmodels_factors),
    ),
    workload(
        "fit-hmm", {"t": 100_000, "k": 4, "d": 3}, hmm.generate, Peer("hmmlearn", hmmlearn_chain)
    ),
    workload("fit-level", {"t": 100_000}, level, Peer("statsmodels", statsmodels_level)),
)
