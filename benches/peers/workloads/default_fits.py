"""Default calls, with no tuning. A job returns a function that computes its log-likelihood."""

from __future__ import annotations

import logging
import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from protocol import Arrays, Case, CaseDirectory, Job, Peer, Workload

from . import simulation
from .fits import Score


def prepare_sklearn_mixture(covariance_type: str, inputs: CaseDirectory) -> Job:
    from sklearn.mixture import GaussianMixture

    (x,) = inputs.arrays("x")
    k = inputs.case.sizes["k"]

    def run_fit() -> Score:
        model = GaussianMixture(k, covariance_type=covariance_type, random_state=0).fit(x)
        return lambda: model.score(x) * len(x)

    return run_fit


def prepare_sklearn_selection(inputs: CaseDirectory) -> Job:
    from sklearn.mixture import GaussianMixture

    (x,) = inputs.arrays("x")
    component_counts = range(1, int(inputs.case.hyper["max_components"]) + 1)

    def run_fit() -> Score:
        models = (GaussianMixture(k, random_state=0).fit(x) for k in component_counts)
        selected = min(models, key=lambda model: model.bic(x))
        return lambda: selected.score(x) * len(x)

    return run_fit


def prepare_hmmlearn(class_name: str, inputs: CaseDirectory) -> Job:
    from hmmlearn import hmm

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    (x,) = inputs.arrays("x")
    sequence_count, t, k = inputs.case.dims("sequences t k")
    lengths = [t] * sequence_count
    options = {"n_mix": inputs.case.sizes["m"]} if class_name == "GMMHMM" else {}

    def compute_log_likelihood(model: Any) -> float:
        try:
            return float(model.score(x, lengths))
        except ValueError:  # `fit` can return parameters that `score` rejects, such as a zero row.
            return math.nan

    def run_fit() -> Score:
        model = getattr(hmm, class_name)(k, random_state=0, **options).fit(x, lengths)
        return lambda: compute_log_likelihood(model)

    return run_fit


def prepare_statsmodels_factors(inputs: CaseDirectory) -> Job:
    from statsmodels.tsa.statespace.dynamic_factor_mq import DynamicFactorMQ

    warnings.simplefilter("ignore")
    (x,) = inputs.arrays("x")
    q = inputs.case.sizes["q"]

    def run_fit() -> Score:
        # One VAR(1) block of `q` factors with white observation noise, in the units of `x`.
        results = DynamicFactorMQ(
            x, factors=1, factor_multiplicities=q, idiosyncratic_ar1=False, standardize=False
        ).fit(disp=False)
        return lambda: results.llf

    return run_fit


def define_case(
    model: str, suffix: str, sizes: Mapping[str, int], **hyperparameters: float
) -> Case:
    workload = f"default-{model}"
    return Case(f"{workload}-{suffix}" if suffix else workload, workload, sizes, 1, hyperparameters)


def define_workload(
    generate: Callable[[Case, np.random.Generator], Arrays], peer: Peer | None, *cases: Case
) -> Workload:
    return Workload(
        cases,
        generate,
        value=lambda inputs, score: score(),
        tolerance=lambda case: max(3.0, 0.001 * simulation.count_rows(case)),
        peers=(peer,) if peer else (),
        is_default_fit=True,
    )


WORKLOADS = (
    define_workload(
        simulation.generate_full_mixture,
        Peer("sklearn", partial(prepare_sklearn_mixture, "full")),
        define_case("full", "small", {"n": 300, "d": 4, "k": 3}, separation=6),
        define_case("full", "overlap", {"n": 20_000, "d": 5, "k": 8}, separation=1.5),
        define_case("full", "64", {"n": 10_000, "d": 3, "k": 64}, separation=10),
        define_case("full", "wide", {"n": 5000, "d": 100, "k": 10}, separation=8),
    ),
    define_workload(
        simulation.generate_diagonal_mixture,
        Peer("sklearn", partial(prepare_sklearn_mixture, "diag")),
        define_case("diag", "64", {"n": 20_000, "d": 20, "k": 64}, separation=6),
        define_case("diag", "256", {"n": 20_000, "d": 39, "k": 256}, separation=7),
        define_case("diag", "wide", {"n": 5000, "d": 768, "k": 20}, separation=8),
    ),
    define_workload(
        simulation.generate_tied_mixture,
        Peer("sklearn", partial(prepare_sklearn_mixture, "tied")),
        define_case("tied", "", {"n": 10_000, "d": 50, "k": 20}, separation=6),
    ),
    define_workload(
        simulation.generate_full_mixture,
        Peer("sklearn", prepare_sklearn_selection),
        define_case("select", "", {"n": 5000, "d": 10, "k": 4}, separation=6, max_components=12),
    ),
    define_workload(
        simulation.generate_normal_hmm,
        Peer("hmmlearn", partial(prepare_hmmlearn, "GaussianHMM")),
        define_case("hmm", "small", {"sequences": 1, "t": 100, "d": 1, "k": 3}, separation=6),
        define_case("hmm", "30", {"sequences": 1, "t": 20_000, "d": 5, "k": 30}, separation=6),
        define_case("hmm", "sequences", {"sequences": 2000, "t": 10, "d": 3, "k": 5}, separation=6),
    ),
    define_workload(
        simulation.generate_categorical_hmm,
        Peer("hmmlearn", partial(prepare_hmmlearn, "CategoricalHMM")),
        define_case("categorical-hmm", "", {"sequences": 1, "t": 30_000, "k": 10, "symbols": 3000}),
    ),
    define_workload(
        simulation.generate_mixture_hmm,
        Peer("hmmlearn", partial(prepare_hmmlearn, "GMMHMM")),
        define_case(
            "gmm-hmm", "", {"sequences": 1, "t": 10_000, "d": 13, "k": 5, "m": 4}, separation=6
        ),
    ),
    define_workload(
        simulation.generate_linear_system,
        Peer("statsmodels", prepare_statsmodels_factors),
        define_case("linear", "30", {"sequences": 1, "t": 2000, "d": 30, "q": 5}),
        define_case("linear", "100", {"sequences": 1, "t": 2000, "d": 100, "q": 10}),
    ),
    define_workload(
        simulation.generate_factor_mixture,
        None,
        define_case("factor-mixture", "", {"n": 5000, "d": 50, "q": 5, "k": 10}, separation=8),
    ),
    define_workload(
        simulation.generate_hierarchical_mixture,
        None,
        define_case("hierarchical", "", {"n": 5000, "d": 100, "q": 8, "k": 10}, separation=6),
    ),
    define_workload(
        simulation.generate_bernoulli_mixture,
        None,
        define_case("bernoulli", "", {"n": 5000, "d": 2000, "k": 20}),
    ),
    define_workload(
        simulation.generate_multinomial_mixture,
        None,
        define_case("multinomial", "", {"n": 5000, "d": 2000, "k": 20}, trials=50),
    ),
)
