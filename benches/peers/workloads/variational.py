"""Normal approximations to the posterior of a logistic regression.

A job returns the mean, and the lower Cholesky factor or the vector of standard deviations.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from protocol import Array, Case, CaseDirectory, Job, Peer, Workload

from .common import jax_job, jax_repeat
from .logistic import simulate_regression, sum_log_likelihood

NODE_COUNT = 64


@dataclass(frozen=True)
class SviSettings:
    """Adam's rate at step `s` is `rate (1 - s / steps) / (1 + decay s / steps)`."""

    steps: int
    particles: int
    rate: float
    decay: float


SVI_SETTINGS = {
    "variational-logistic-small": SviSettings(1500, 12, 0.1, 60),
    "variational-logistic-large": SviSettings(2200, 24, 0.04, 60),
    "variational-diagonal": SviSettings(600, 6, 0.05, 25),
}


def is_diagonal(case: Case) -> bool:
    return case.workload == "variational-diagonal"


def compute_logit_nodes(x: Array, mean: Array, factor: Array) -> tuple[Array, Array]:
    """The Gauss-Hermite nodes of each row's logit, and their weights."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(NODE_COUNT)
    sd = np.linalg.norm(x @ factor, axis=1)
    return (x @ mean)[:, None] + sd[:, None] * nodes, weights / weights.sum()


def compute_elbo(directory: CaseDirectory, output: Any) -> float:
    x, y = directory.arrays("x y")
    prior_sd = directory.case.hyper["prior_sd"]
    mean, scale = map(np.asarray, output)
    factor = np.diag(scale) if scale.ndim == 1 else scale
    logits, weights = compute_logit_nodes(x, mean, factor)
    log_likelihood = y @ x @ mean - (np.logaddexp(0, logits) @ weights).sum()
    second_moment = (mean @ mean + np.sum(factor**2)) / prior_sd**2
    divergence = (second_moment - len(mean)) / 2 - np.log(np.diag(factor) / prior_sd).sum()
    return float(log_likelihood - divergence)


def maximize_elbo(directory: CaseDirectory) -> float:
    """Damped Newton steps on the mean, and the stationarity condition on the precision."""
    x, y = directory.arrays("x y")
    prior_precision = np.eye(x.shape[1]) / directory.case.hyper["prior_sd"] ** 2
    mean, precision = np.zeros(x.shape[1]), prior_precision + x.T @ x / 4
    damping, max_iterations = 0.7, 500
    for _ in range(max_iterations):
        if is_diagonal(directory.case):
            factor = np.diag(np.diag(precision) ** -0.5)
        else:
            factor = np.linalg.cholesky(np.linalg.inv(precision))
        logits, weights = compute_logit_nodes(x, mean, factor)
        probabilities = (1 + np.tanh(logits / 2)) / 2
        curvature = (probabilities * (1 - probabilities)) @ weights
        change = prior_precision + (x.T * curvature) @ x - precision
        gradient = x.T @ (y - probabilities @ weights) - prior_precision @ mean
        if max(np.abs(gradient).max(), np.abs(change).max()) < 1e-6:
            return compute_elbo(directory, (mean, factor))
        precision += damping * change
        mean += damping * np.linalg.solve(precision, gradient)
    raise RuntimeError(f"the ELBO did not converge in {max_iterations} iterations")


def with_numpyro(directory: CaseDirectory) -> Job:
    import jax
    import numpyro
    from numpyro.distributions import Normal
    from numpyro.infer import SVI, Trace_ELBO, init_to_feasible
    from numpyro.infer.autoguide import AutoDiagonalNormal, AutoMultivariateNormal

    case = directory.case
    settings = SVI_SETTINGS[case.name]
    data = directory.arrays("x y")
    numpyro.enable_validation(False)

    def model(x: Any, y: Any) -> None:
        prior = Normal(0.0, case.hyper["prior_sd"]).expand([x.shape[1]]).to_event(1)
        numpyro.factor("y", sum_log_likelihood(x @ numpyro.sample("w", prior), y))

    def compute_rate(step: Any) -> Any:
        progress = step / settings.steps
        return settings.rate * (1 - progress) / (1 + settings.decay * progress)

    guide_type = AutoDiagonalNormal if is_diagonal(case) else AutoMultivariateNormal
    guide = guide_type(model, init_loc_fn=init_to_feasible)
    optimizer = numpyro.optim.Adam(compute_rate, b2=0.99)
    svi = SVI(model, guide, optimizer, Trace_ELBO(settings.particles))

    def fit(start: Any, x: Any, y: Any) -> tuple[Any, Any]:
        end = jax_repeat(lambda state: svi.update(state, x, y)[0], start, settings.steps)
        parameters = svi.get_params(end)
        scale_name = "auto_scale" if is_diagonal(case) else "auto_scale_tril"
        return parameters["auto_loc"], parameters[scale_name]

    return jax_job(fit, svi.init(jax.random.key(case.seed), *data), *data)


def make_workload(name: str, sizes_by_suffix: dict[str, dict[str, int]]) -> Workload:
    return Workload(
        tuple(
            Case(name + suffix, name, sizes, hyper={"prior_sd": 1.0})
            for suffix, sizes in sizes_by_suffix.items()
        ),
        simulate_regression,
        compute_elbo,
        lambda case: 0.05 if case.name.endswith("-small") else 0.5,
        (Peer("numpyro", with_numpyro),),
        exact=maximize_elbo,
        is_absolute=True,
    )


WORKLOADS = (
    make_workload(
        "variational-logistic", {"-small": {"n": 569, "d": 31}, "-large": {"n": 2000, "d": 200}}
    ),
    make_workload("variational-diagonal", {"": {"n": 2000, "d": 300}}),
)
