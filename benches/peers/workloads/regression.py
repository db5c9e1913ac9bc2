"""Regressions, alone and as the states of a chain.

A job returns a function that gives its log-likelihood. Each peer gets the loosest setting that
takes it to the maximum. The search for that setting is not timed.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from protocol import Array, Arrays, Case, CaseDirectory, Job, Peer, Workload

type Score = Callable[[], float]

GLM_TOLERANCE = 0.01
CHAIN_TOLERANCE = 0.5


def is_poisson(case: Case) -> bool:
    return bool(case.hyper["poisson"])


def generate_glm(case: Case, rng: np.random.Generator) -> Arrays:
    """The response is column 0. Neighbouring inputs have the correlation 0.5."""
    n, d = case.dims("n d")
    x = rng.normal(size=(n, d))
    for j in range(1, d):
        x[:, j] = 0.5 * x[:, j - 1] + np.sqrt(0.75) * x[:, j]
    eta = 0.3 + x @ rng.normal(size=d) * (0.5 if is_poisson(case) else 1.5) / np.sqrt(d)
    y = rng.poisson(np.exp(eta)) if is_poisson(case) else rng.random(n) < 1 / (1 + np.exp(-eta))
    return {"table": np.column_stack([y, x])}


def prepare_glm(directory: CaseDirectory, create_model: Callable[[float], Any], order: Any) -> Job:
    from scipy.special import gammaln

    (table,) = directory.arrays("table")
    y, x = table[:, 0].copy(), np.array(table[:, 1:], order=order)
    warnings.simplefilter("ignore")

    def score(model: Any) -> float:
        eta = x @ np.ravel(model.coef_) + model.intercept_
        if is_poisson(directory.case):
            return float(np.sum(y * eta - np.exp(eta) - gammaln(y + 1)))
        return float(np.sum(y * eta - np.logaddexp(0, eta)))

    maximum = score(create_model(1e-9).fit(x, y))
    tolerance = next(
        tolerance
        for tolerance in 10.0 ** -np.arange(1, 10, 0.5)
        if score(create_model(tolerance).fit(x, y)) > maximum - GLM_TOLERANCE / 2
    )

    def job() -> Score:
        model = create_model(tolerance).fit(x, y)
        return lambda: score(model)

    return job


def create_sklearn_peer(solver: str) -> Peer:
    def prepare(directory: CaseDirectory) -> Job:
        import sklearn
        from sklearn.linear_model import LogisticRegression, PoissonRegressor

        sklearn.set_config(skip_parameter_validation=True)

        def create_model(tolerance: float) -> Any:
            if is_poisson(directory.case):
                return PoissonRegressor(alpha=0, solver=solver, tol=tolerance, max_iter=1000)
            return LogisticRegression(C=np.inf, solver=solver, tol=tolerance, max_iter=1000)

        return prepare_glm(directory, create_model, "C")

    return Peer(f"sklearn-{solver}", prepare)


def prepare_glum(directory: CaseDirectory) -> Job:
    from glum import GeneralizedLinearRegressor

    family = "poisson" if is_poisson(directory.case) else "binomial"

    def create_model(tolerance: float) -> Any:
        scale = directory.case.sizes["n"]
        return GeneralizedLinearRegressor(
            family=family, alpha=0, gradient_tol=tolerance * scale**0.5
        )

    return prepare_glm(directory, create_model, "F")


def generate_chain(case: Case, rng: np.random.Generator) -> Arrays:
    """One sequence whose response is column 0, and whose states last about `duration` steps."""
    t, d, k = case.dims("t d k")
    changes = rng.random(t) < 1 / case.hyper["duration"]
    states = np.cumsum(changes * rng.integers(1, k, size=t)) % k
    x = rng.normal(size=(t, d))
    eta = np.sum(np.column_stack([np.ones(t), x]) * rng.normal(size=(k, d + 1))[states], axis=1)
    if case.hyper["bernoulli"]:
        y = (rng.random(t) < 1 / (1 + np.exp(-1.5 * eta))).astype(float)
    else:
        y = eta + rng.normal(size=t)
    return {"table": np.column_stack([y, x])}


def select_cheapest(settings: Iterable[int], evaluate: Callable[[int], float]) -> int:
    """The first of `settings` whose value is within half the tolerance of the best."""
    values = {setting: evaluate(setting) for setting in settings}
    return next(s for s in values if values[s] > max(values.values()) - CHAIN_TOLERANCE / 2)


def prepare_dynamax(directory: CaseDirectory) -> Job:
    """One start, the best of three seeds, for as few compiled EM steps as reach its maximum."""
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.hidden_markov_model import LinearRegressionHMM, LogisticRegressionHMM

    (table,) = directory.arrays("table")
    d, k = directory.case.dims("d k")
    y, x = jax.numpy.array(table[:, 0]), jax.numpy.array(table[:, 1:])
    if directory.case.hyper["bernoulli"]:
        model = LogisticRegressionHMM(k, d)
    else:
        model, y = LinearRegressionHMM(k, d, 1), y[:, None]
    properties = model.initialize(jax.random.key(0))[1]

    @jax.jit
    def step(parameters: Any, state: Any) -> Any:
        statistics, values = jax.vmap(model.e_step, (None, 0, 0))(parameters, y[None], x[None])
        return *model.m_step(parameters, properties, statistics, state), values.sum()

    def run_steps(seed: int, max_count: int) -> tuple[Any, list[float]]:
        parameters = model.initialize(jax.random.key(seed))[0]
        state, trace = model.initialize_m_step_state(parameters, properties), list[float]()
        while len(trace) < max_count and not (len(trace) > 9 and trace[-1] < trace[-3] + 0.01):
            parameters, state, value = step(parameters, state)
            trace.append(float(value))
        return parameters, trace

    traces = [run_steps(seed, 200)[1] for seed in range(3)]
    seed = select_cheapest(range(3), lambda seed: max(traces[seed]))
    step_count = select_cheapest(range(len(traces[seed])), traces[seed].__getitem__)

    def job() -> Score:
        parameters = jax.block_until_ready(run_steps(seed, step_count)[0])
        return lambda: float(model.marginal_log_prob(parameters, y, x))

    return job


def prepare_statsmodels(directory: CaseDirectory) -> Job:
    """The search over 20 random starts that its guide recommends, from the best of three seeds."""
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    (table,) = directory.arrays("table")
    warnings.simplefilter("ignore")

    def fit(seed: int) -> float:
        model = MarkovRegression(table[:, 0], directory.case.sizes["k"], exog=table[:, 1:])
        parameters: Array = model.fit(search_reps=20, rng=seed, return_params=True)
        return float(model.loglike(parameters))

    seed = select_cheapest(range(3), fit)

    def job() -> Score:
        value = fit(seed)
        return lambda: value

    return job


def create_workload(
    cases: Iterable[Case],
    generate: Callable[[Case, np.random.Generator], Arrays],
    tolerance: float,
    *peers: Peer,
) -> Workload:
    return Workload(
        tuple(cases),
        generate,
        lambda _, score: score(),
        lambda _: tolerance,
        peers,
        is_absolute=True,
    )


WORKLOADS = (
    create_workload(
        (
            Case(f"glm-{family}-{scale}", "glm", sizes, hyper={"poisson": int(family == "poisson")})
            for family in ("logistic", "poisson")
            for scale, sizes in (("small", {"n": 1000, "d": 10}), ("large", {"n": 10**6, "d": 50}))
        ),
        generate_glm,
        GLM_TOLERANCE,
        Peer("glum", prepare_glum),
        create_sklearn_peer("lbfgs"),
        create_sklearn_peer("newton-cholesky"),
    ),
    create_workload(
        (
            Case(
                f"glm-hmm-{family}",
                "glm-hmm",
                {"t": 100_000, "d": 3, "k": 3},
                hyper={"bernoulli": int(family == "bernoulli"), "duration": 50},
            )
            for family in ("bernoulli", "normal")
        ),
        generate_chain,
        CHAIN_TOLERANCE,
        Peer("dynamax", prepare_dynamax),
    ),
    create_workload(
        (
            Case(
                f"glm-switching-{scale}",
                "glm-switching",
                {"t": t, "d": 3, "k": 3},
                hyper={"bernoulli": 0, "duration": 20},
            )
            for scale, t in (("small", 250), ("large", 5000))
        ),
        generate_chain,
        CHAIN_TOLERANCE,
        Peer("statsmodels", prepare_statsmodels),
    ),
)
