"""Default fits of seasonal ARIMA and structural models, and of a Poisson linear dynamical system.

A job returns a function that gives its exact log-likelihood, conditional on the first 13 steps.
The peer gets its cheapest setting that reaches its own maximum. That search is not timed.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from protocol import Array, Arrays, Case, CaseDirectory, Job, Peer, Workload

type Score = Callable[[], float]

PERIOD = 12
TOLERANCE = 0.05
STEP_COUNTS = (("small", 150), ("large", 10_000))


def generate_arima(case: Case, rng: np.random.Generator) -> Arrays:
    """ARIMA (p,1,1)(0,1,1), whose autoregressive coefficient is 0.5 if it has one."""
    from scipy.signal import lfilter

    def expand_seasonal(coefficient: float) -> Array:
        return np.r_[1, np.zeros(PERIOD - 1), coefficient]

    p = case.hyper["p"]
    numerator = np.convolve([1, 0.3 if p else -0.4], expand_seasonal(-0.6))
    denominator = np.convolve(np.convolve([1, -1], [1, -0.5 * p]), expand_seasonal(-1))
    return {"y": lfilter(numerator, denominator, rng.normal(size=case.sizes["t"]))}


def generate_structural(case: Case, rng: np.random.Generator) -> Arrays:
    """A local linear trend, a dummy seasonal and noise."""
    from scipy.signal import lfilter

    noise, level, slope, seasonal = rng.normal(size=(4, case.sizes["t"]))
    seasonal[:PERIOD] *= 10
    trend = np.cumsum(0.5 * level + np.cumsum(0.03 * slope))
    return {"y": trend + lfilter([1], np.ones(PERIOD), 0.2 * seasonal) + noise}


def prepare_cheapest(create_model: Callable[[], Any], score: Callable[[Array], float]) -> Job:
    """The default fit, or if that stops short of the maximum, one with tighter tolerances."""
    warnings.simplefilter("ignore")

    def fit(options: dict[str, float]) -> Array:
        parameters: Array = create_model().fit(disp=False, return_params=True, **options)
        return parameters

    default: dict[str, float] = {}
    tight = {"maxiter": 500, "factr": 1e3, "pgtol": 1e-9}
    options = default if score(fit(default)) > score(fit(tight)) - TOLERANCE / 2 else tight

    def job() -> Score:
        parameters = fit(options)
        return lambda: score(parameters)

    return job


def create_arima_peer(differences_first: bool) -> Peer:
    def prepare(directory: CaseDirectory) -> Job:
        from statsmodels.tsa.statespace.sarimax import SARIMAX

        (y,) = directory.arrays("y")
        orders = {
            "order": (int(directory.case.hyper["p"]), 1, 1),
            "seasonal_order": (0, 1, 1, PERIOD),
        }
        exact = SARIMAX(y, simple_differencing=True, **orders)
        return prepare_cheapest(
            lambda: SARIMAX(y, simple_differencing=differences_first, **orders), exact.loglike
        )

    return Peer("statsmodels-differenced" if differences_first else "statsmodels", prepare)


def prepare_structural(directory: CaseDirectory) -> Job:
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    (y,) = directory.arrays("y")
    exact = UnobservedComponents(y, "lltrend", seasonal=PERIOD, use_exact_diffuse=True)
    return prepare_cheapest(
        lambda: UnobservedComponents(y, "lltrend", seasonal=PERIOD),
        lambda parameters: float(exact.loglikeobs(parameters)[PERIOD + 1 :].sum()),
    )


def generate_spikes(case: Case, rng: np.random.Generator) -> Arrays:
    """A standard normal state that rotates in pairs of dimensions, and about 0.5 spikes a step."""
    t, m, n = case.dims("t m n")
    a = np.diag(np.full(n, 0.95))
    for i in range(0, n - 1, 2):
        cosine, sine = np.cos(angle := rng.uniform(0.05, 0.4)), np.sin(angle)
        a[i : i + 2, i : i + 2] = rng.uniform(0.9, 0.99) * np.array(
            [[cosine, -sine], [sine, cosine]]
        )
    q = np.eye(n) - a @ a.T
    states = rng.multivariate_normal(np.zeros(n), q, size=t)
    for i in range(1, t):
        states[i] += a @ states[i - 1]
    c, offsets = rng.normal(size=(m, n)) * 0.8 / np.sqrt(n), rng.uniform(-2, 0, size=m)
    y = rng.poisson(np.exp(states @ c.T + offsets)).astype(float)
    return {"y": y, "a": a, "q": q, "c": c, "offsets": offsets}


def create_workload(
    cases: list[Case], generate: Callable[[Case, np.random.Generator], Arrays], *peers: Peer
) -> Workload:
    return Workload(
        tuple(cases), generate, lambda _, score: score(), lambda _: TOLERANCE, peers, None, True
    )


WORKLOADS = (
    create_workload(
        [
            Case(f"forecast-{name}-{scale}", "forecast-arima", {"t": t}, hyper={"p": p})
            for name, p in (("airline", 0), ("arima", 1))
            for scale, t in STEP_COUNTS
        ],
        generate_arima,
        create_arima_peer(differences_first=False),
        create_arima_peer(differences_first=True),
    ),
    create_workload(
        [
            Case(f"forecast-structural-{scale}", "forecast-structural", {"t": t})
            for scale, t in STEP_COUNTS
        ],
        generate_structural,
        Peer("statsmodels", prepare_structural),
    ),
    Workload(
        (
            Case(
                "default-poisson-system", "default-poisson-system", {"t": 50_000, "m": 100, "n": 8}
            ),
        ),
        generate_spikes,
        lambda _, score: score(),
        lambda _: 0.0,
        (),
        is_default_fit=True,
    ),
)
