"""pymanopt's solvers, each with three sources of derivatives. A job returns the solver's result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from protocol import CaseDirectory, Job, Peer

type Functions = dict[str, Callable[..., Any]]
"""The functions that `pymanopt.Problem` takes, by keyword."""

SOLVERS = {"cg": "ConjugateGradient", "tr": "TrustRegions"}


@dataclass(frozen=True)
class Problem:
    """A loss on a manifold.

    `load` gives the manifold and the arrays of the initial point. `loss(xp, *data, *point)` is
    written for the array module `xp`. `handwritten(manifold, *data)` is called inside the timing.
    """

    data_names: str
    load: Callable[[CaseDirectory], tuple[Any, tuple[Any, ...]]]
    loss: Callable[..., Any]
    handwritten: Callable[..., Functions]
    has_automatic_hessian: bool = True
    max_trust_radius: float | None = None


def cache_last[T](function: Callable[..., T]) -> Callable[..., T]:
    """Reuse the last result while the first argument is the same object."""
    last: list[Any] = [None, None]

    def call(*point: Any) -> T:
        if point[0] is not last[0]:
            last[:] = point[0], function(*point)
        return last[1]

    return call


def differentiate_with_autograd(problem: Problem, manifold: Any, data: Any) -> Functions:
    import autograd.numpy
    import numpy
    import pymanopt

    loss = pymanopt.function.autograd(manifold)(
        lambda *point: problem.loss(autograd.numpy, *data, *point)
    )
    return {
        "cost": cache_last(partial(problem.loss, numpy, *data)),
        "euclidean_gradient": cache_last(loss.get_gradient_operator()),
        "euclidean_hessian": loss.get_hessian_operator(),
    }


def differentiate_with_jax(problem: Problem, manifold: Any, data: Any) -> Functions:
    """pymanopt's JAX backend does not compile the derivatives, so they are compiled here."""
    import jax
    import numpy

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    device_data = jax.device_put(data, may_alias=False)

    def loss(data: Any, *point: Any) -> Any:
        return problem.loss(jax.numpy, *data, *point)

    gradient = jax.grad(loss, 1 if manifold.num_values == 1 else (1, 2, 3))

    def hessian(data: Any, point: Any, tangent: Any) -> Any:
        return jax.jvp(partial(gradient, data), (point,), (tangent,))[1]

    def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = jax.jit(function)
        return lambda *arguments: jax.tree.map(numpy.asarray, compiled(device_data, *arguments))

    return {
        "cost": cache_last(compile_function(loss)),
        "euclidean_gradient": cache_last(compile_function(gradient)),
        "euclidean_hessian": compile_function(hessian),
    }


DIFFERENTIATORS = {"autograd": differentiate_with_autograd, "jax": differentiate_with_jax}


def prepare_solver(problem: Problem, solver: str, backend: str, directory: CaseDirectory) -> Job:
    import pymanopt

    manifold, start = problem.load(directory)
    data = directory.arrays(problem.data_names)
    differentiate = DIFFERENTIATORS.get(backend)
    automatic = differentiate(problem, manifold, data) if differentiate else None
    decorate = pymanopt.function.numpy(manifold)
    optimizer = getattr(pymanopt.optimizers, SOLVERS[solver])(
        min_gradient_norm=directory.case.hyper["gradient_norm"], max_iterations=10_000, verbosity=0
    )
    options = {"Delta_bar": problem.max_trust_radius} if solver == "tr" else {}

    def wrap(function: Callable[..., Any]) -> Any:
        return decorate(lambda *arguments: function(*arguments))

    def job() -> Any:
        functions = automatic or problem.handwritten(manifold, *data)
        wrapped = {name: wrap(function) for name, function in functions.items()}
        point = [array.copy() for array in start]  # A copy misses the caches of the last run.
        return optimizer.run(
            pymanopt.Problem(manifold, **wrapped),
            initial_point=point[0] if len(point) == 1 else point,
            **options,
        )

    return job


def get_converged_loss(directory: CaseDirectory, result: Any) -> float:
    limit = directory.case.hyper["gradient_norm"]
    if not result.gradient_norm <= limit:
        raise RuntimeError(
            f"gradient norm {result.gradient_norm:g} exceeds {limit:g}: {result.stopping_criterion}"
        )
    return float(result.cost)


def make_peers(problem: Problem) -> tuple[Peer, ...]:
    return tuple(
        Peer(
            f"{solver}-{backend}",
            partial(prepare_solver, problem, solver, backend),
            handwritten=backend == "numpy",
        )
        for solver in SOLVERS
        for backend in (*DIFFERENTIATORS, "numpy")
        if solver != "tr" or backend == "numpy" or problem.has_automatic_hessian
    )
