"""The exact maximum-likelihood fit of a Boltzmann machine. A job returns its mean log-likelihood.

The parameters are the upper triangle of a matrix whose diagonal holds the biases.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from protocol import Array, Arrays, Case, CaseDirectory, Job, Peer, Workload

type Moments = Callable[[Array], tuple[float, Array]]
"""The log-partition function and the matrix of second moments, at an upper triangular matrix."""


def generate(case: Case, rng: np.random.Generator) -> Arrays:
    """Thresholded normal variables with three common factors, like binned spikes."""
    row_count, unit_count = case.dims("n units")
    factors = rng.normal(size=(row_count, 3)) @ rng.normal(size=(3, unit_count))
    values = 0.4 * factors + rng.normal(size=(row_count, unit_count))
    return {"x": (values > rng.uniform(0, 1.5, unit_count)).astype(int)}


def list_states(unit_count: int) -> Array:
    return (np.arange(2**unit_count)[:, None] >> np.arange(unit_count) & 1).astype(float)


def enumerate_states(unit_count: int) -> Moments:
    """One matrix with a row for each state."""
    states = list_states(unit_count)

    def compute_moments(matrix: Array) -> tuple[float, Array]:
        log_weights = np.einsum("si,si->s", states @ matrix, states)
        weights = np.exp(log_weights - log_weights.max())
        total = weights.sum()
        return log_weights.max() + np.log(total), states.T * weights @ states / total

    return compute_moments


def enumerate_halves(unit_count: int) -> Moments:
    """A table with an axis for each half of the units, whose moments are thin matrix products."""
    half = unit_count // 2
    first, second = list_states(half), list_states(unit_count - half)

    def compute_moments(matrix: Array) -> tuple[float, Array]:
        left, right = first @ matrix[:half, half:], second
        first_terms = np.einsum("si,si->s", first @ matrix[:half, :half], first)
        second_terms = np.einsum("si,si->s", second @ matrix[half:, half:], second)
        table = np.c_[left, first_terms, np.ones(len(left))] @ np.c_[
            right, np.ones(len(right)), second_terms
        ].T
        maximum = table.max()
        table -= maximum
        np.exp(table, out=table)
        row_sums, cross = table.sum(1), first.T @ (table @ second)
        blocks = [
            [first.T * row_sums @ first, cross],
            [cross.T, second.T * table.sum(0) @ second],
        ]
        return maximum + np.log(row_sums.sum()), np.block(blocks) / row_sums.sum()

    return compute_moments


def create_peer(name: str, create_moments: Callable[[int], Moments]) -> Peer:
    def prepare(directory: CaseDirectory) -> Job:
        from scipy.optimize import minimize

        x = directory.arrays("x")[0].astype(float)
        unit_count = x.shape[1]
        upper = np.triu_indices(unit_count)

        def job() -> float:
            compute_moments, target = create_moments(unit_count), (x.T @ x / len(x))[upper]

            def compute_loss(theta: Array) -> tuple[float, Array]:
                matrix = np.zeros((unit_count, unit_count))
                matrix[upper] = theta
                log_partition, moments = compute_moments(matrix)
                return log_partition - theta @ target, moments[upper] - target

            start = np.diag(np.log(x.mean(0) / (1 - x.mean(0))))[upper]
            options = {"ftol": 1e-10, "gtol": 0, "maxcor": 30}
            fit = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options)
            return -float(fit.fun)

        return job

    return Peer(name, prepare, handwritten=True)


WORKLOADS = (
    Workload(
        tuple(
            Case(f"exact-boltzmann-{size}", "exact-boltzmann", {"n": 10_000, "units": unit_count})
            for size, unit_count in (("small", 10), ("large", 20))
        ),
        generate,
        lambda directory, output: float(output),
        lambda case: 1e-6,
        (create_peer("numpy", enumerate_states), create_peer("numpy-halves", enumerate_halves)),
    ),
)
