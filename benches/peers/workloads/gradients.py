"""A loss and its reverse-mode gradient. A job returns both, from its last evaluation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from protocol import Arrays, Case, CaseDirectory, Job, Peer, Workload

from .common import jax_job, jax_repeat, random_covariance
from .logistic import simulate_regression, sum_log_likelihood


def generate_logistic(case: Case, rng: np.random.Generator) -> Arrays:
    (d,) = case.dims("d")
    return {**simulate_regression(case, rng), "w": rng.normal(size=d) / np.sqrt(d)}


def generate_rosenbrock(case: Case, rng: np.random.Generator) -> Arrays:
    return {"w": rng.uniform(-1.5, 1.5, size=case.dims("d"))}


def generate_elbo(case: Case, rng: np.random.Generator) -> Arrays:
    draws, d = case.dims("draws d")
    return {
        **simulate_regression(case, rng),
        "mean": rng.normal(size=d) / np.sqrt(d),
        "factor": 0.1 * np.linalg.cholesky(random_covariance(rng, d)),
        "noise": rng.normal(size=(draws, d)),
    }


def compute_logistic_loss(case: Case, w: Any, x: Any, y: Any) -> Any:
    return -sum_log_likelihood(x @ w, y) / len(y)


def compute_rosenbrock_loss(case: Case, w: Any) -> Any:
    return (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()


def compute_elbo_loss(case: Case, mean: Any, factor: Any, noise: Any, x: Any, y: Any) -> Any:
    import jax.numpy as jnp

    prior_sd = case.hyper["prior_sd"]
    w = mean + noise @ jnp.tril(factor).T
    log_joint = sum_log_likelihood(w @ x.T, y) - jnp.sum(w**2) / (2 * prior_sd**2)
    return -log_joint / len(noise) - jnp.log(jnp.diag(factor) / prior_sd).sum() - len(mean) / 2


def add_gradient_norm(directory: CaseDirectory, output: Any) -> float:
    loss, gradients = output
    return float(loss) + float(np.linalg.norm(np.concatenate([np.ravel(g) for g in gradients])))


def make_workload(
    case: Case,
    generate: Callable[[Case, np.random.Generator], Arrays],
    loss: Callable[..., Any],
    parameter_names: str,
    data_names: str,
) -> Workload:
    def differentiate(directory: CaseDirectory) -> tuple[Callable[..., Any], Any, Any]:
        import jax

        evaluate = jax.value_and_grad(lambda point, data: loss(directory.case, *point, *data))
        return evaluate, directory.arrays(parameter_names), directory.arrays(data_names)

    def with_jax_calls(directory: CaseDirectory) -> Job:
        import jax

        jax.config.update("jax_cpu_enable_async_dispatch", False)
        evaluate = jax_job(*differentiate(directory))

        def job() -> Any:
            for _ in range(directory.case.iterations - 1):
                evaluate()
            return evaluate()

        return job

    def with_jax_scan(directory: CaseDirectory) -> Job:
        evaluate, point, data = differentiate(directory)

        def repeat(point: Any, data: Any) -> Any:
            def step(previous: Any) -> Any:
                # The dependence on the previous gradient keeps XLA from hoisting the evaluation.
                pairs = zip(point, previous[1], strict=True)
                return evaluate(tuple(p + 0.0 * g for p, g in pairs), data)

            return jax_repeat(step, (0.0, point), directory.case.iterations)

        return jax_job(repeat, point, data)

    peers = (Peer("jax", with_jax_calls), Peer("jax-scan", with_jax_scan))
    return Workload((case,), generate, add_gradient_norm, lambda case: 1e-10, peers)


WORKLOADS = (
    make_workload(
        Case("gradient-logistic", "gradient-logistic", {"n": 500, "d": 5000}, iterations=10),
        generate_logistic,
        compute_logistic_loss,
        "w",
        "x y",
    ),
    make_workload(
        Case("gradient-rosenbrock", "gradient-rosenbrock", {"d": 5000}, iterations=1000),
        generate_rosenbrock,
        compute_rosenbrock_loss,
        "w",
        "",
    ),
    make_workload(
        Case(
            "gradient-elbo",
            "gradient-elbo",
            {"n": 569, "d": 31, "draws": 64},
            iterations=50,
            hyper={"prior_sd": 1.0},
        ),
        generate_elbo,
        compute_elbo_loss,
        "mean factor",
        "noise x y",
    ),
)
