"""Minimization on curved manifolds, from a given point to a given gradient norm."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from protocol import Array, Arrays, Case, CaseDirectory, Workload

from . import manifold_derivatives as derivatives
from .pymanopt_peers import Problem, get_converged_loss, make_peers


def draw_sample_covariance(rng: np.random.Generator, n: int) -> Array:
    """Of `2 n` standard normal rows, so that the eigenvalues lie between about 0.1 and 2.9."""
    rows = rng.normal(size=(2 * n, n))
    return rows.T @ rows / (2 * n)


def generate_eigenvector(case: Case, rng: np.random.Generator) -> Arrays:
    (n,) = case.dims("n")
    start = rng.normal(size=n)
    return {"a": draw_sample_covariance(rng, n), "start": start / np.linalg.norm(start)}


def load_sphere(directory: CaseDirectory) -> tuple[Any, tuple[Array, ...]]:
    from pymanopt.manifolds import Sphere

    return Sphere(*directory.case.dims("n")), directory.arrays("start")


def generate_pca(case: Case, rng: np.random.Generator) -> Arrays:
    n, p = case.dims("n p")
    start = np.linalg.qr(rng.normal(size=(n, p))).Q
    return {"a": draw_sample_covariance(rng, n) / p, "start": start}


def load_grassmann(directory: CaseDirectory) -> tuple[Any, tuple[Array, ...]]:
    from pymanopt.manifolds import Grassmann

    return Grassmann(*directory.case.dims("n p")), directory.arrays("start")


def compute_trace_loss(xp: Any, a: Any, x: Any) -> Any:
    return -xp.sum(x * xp.dot(a, x))


def compute_min_trace_loss(directory: CaseDirectory) -> float:
    (a,) = directory.arrays("a")
    return -float(np.linalg.eigvalsh(a)[-directory.case.sizes.get("p", 1) :].sum())


def generate_karcher(case: Case, rng: np.random.Generator) -> Arrays:
    """Sample covariances of one population. The start is their arithmetic mean."""
    d, k = case.dims("d k")
    root = np.linalg.cholesky(draw_sample_covariance(rng, d))
    matrices = root @ np.array([draw_sample_covariance(rng, d) for _ in range(k)]) @ root.T
    matrices = (matrices + matrices.mT) / 2
    return {"matrices": matrices, "start": matrices.mean(0)}


def load_positive_definite(directory: CaseDirectory) -> tuple[Any, tuple[Array, ...]]:
    from pymanopt.manifolds import SymmetricPositiveDefinite

    return SymmetricPositiveDefinite(*directory.case.dims("d")), directory.arrays("start")


def compute_karcher_loss(xp: Any, matrices: Any, x: Any) -> Any:
    inverse = xp.linalg.inv(xp.linalg.cholesky(x))
    values = xp.linalg.eigh(inverse @ matrices @ inverse.T)[0]
    return xp.sum(xp.log(values) ** 2) / (2 * len(matrices))


def generate_rotations(case: Case, rng: np.random.Generator) -> Arrays:
    """The graph is a path through every node, and distinct random edges."""
    from scipy.spatial.transform import Rotation

    n, edge_count = case.dims("n edges")

    def draw_noise(count: int, sd: float) -> Array:
        return Rotation.from_rotvec(sd * rng.normal(size=(count, 3))).as_matrix()

    path = np.column_stack([np.arange(n - 1), np.arange(1, n)])
    other_pairs = np.column_stack(np.triu_indices(n, 2))
    edges = np.vstack([path, rng.choice(other_pairs, edge_count - len(path), replace=False)])
    truth = Rotation.random(n, rng).as_matrix()
    measurements = truth[edges[:, 0]].mT @ truth[edges[:, 1]] @ draw_noise(edge_count, 0.2)
    return {"edges": edges, "measurements": measurements, "start": truth @ draw_noise(n, 0.4)}


def load_rotations(directory: CaseDirectory) -> tuple[Any, tuple[Array, ...]]:
    from pymanopt.manifolds import SpecialOrthogonalGroup

    # The default retraction loops over the matrices in Python.
    manifold = SpecialOrthogonalGroup(3, k=directory.case.sizes["n"], retraction="polar")
    return manifold, directory.arrays("start")


def compute_rotations_loss(xp: Any, edges: Any, measurements: Any, x: Any) -> Any:
    return xp.sum((x[edges[:, 1]] - x[edges[:, 0]] @ measurements) ** 2) / len(edges)


def generate_completion(case: Case, rng: np.random.Generator) -> Arrays:
    """The true matrix has a Frobenius norm near 1. The start is the spectral estimate."""
    m, n, r, observed = case.dims("m n r observed")
    truth = rng.normal(size=(m, r)) @ rng.normal(size=(r, n)) / np.sqrt(m * n * r)
    rows, columns = np.divmod(np.sort(rng.choice(m * n, observed, replace=False)), n)
    values = truth[rows, columns] + 0.1 * rng.normal(size=observed) / np.sqrt(m * n)
    estimate = np.zeros((m, n))
    estimate[rows, columns] = values * m * n / observed
    u, s, vt = np.linalg.svd(estimate, full_matrices=False)
    left, right = u[:, :r] * np.sqrt(s[:r]), vt[:r].T * np.sqrt(s[:r])
    return {"rows": rows, "columns": columns, "values": values, "left": left, "right": right}


def load_fixed_rank(directory: CaseDirectory) -> tuple[Any, tuple[Array, ...]]:
    from pymanopt.manifolds import FixedRankEmbedded

    class FixedRank(FixedRankEmbedded):
        def to_tangent_space(self, point: Any, vector: Any) -> Any:
            """pymanopt's version forms the `m × m` and `n × n` projectors."""
            (u, _, vt), (up, core, vp) = point, vector
            return type(vector)(up - u @ (u.T @ up), core, vp - vt.T @ (vt @ vp))

    left, right = map(np.linalg.qr, directory.arrays("left right"))
    u, s, vt = np.linalg.svd(left.R @ right.R.T)
    return FixedRank(*directory.case.dims("m n r")), (left.Q @ u, s, vt @ right.Q.T)


def compute_completion_loss(
    xp: Any, rows: Any, columns: Any, values: Any, u: Any, s: Any, vt: Any
) -> Any:
    entries = xp.einsum("ij,ij->i", (u * s)[rows], vt.T[columns])
    return u.shape[0] * vt.shape[1] * xp.mean((entries - values) ** 2)


def make_workload(
    name: str,
    small: dict[str, int],
    large: dict[str, int],
    generate: Callable[[Case, np.random.Generator], Arrays],
    problem: Problem,
    exact: Callable[[CaseDirectory], float] | None = None,
) -> Workload:
    cases = tuple(
        Case(f"{name}-{suffix}", name, sizes, hyper={"gradient_norm": 1e-6})
        for suffix, sizes in (("small", small), ("large", large))
    )
    peers = make_peers(problem)
    return Workload(
        cases, generate, get_converged_loss, lambda case: 1e-8, peers, exact, is_absolute=True
    )


WORKLOADS = (
    make_workload(
        "manifold-eigenvector",
        {"n": 50},
        {"n": 1000},
        generate_eigenvector,
        Problem("a", load_sphere, compute_trace_loss, derivatives.differentiate_eigenvector),
        compute_min_trace_loss,
    ),
    make_workload(
        "manifold-pca",
        {"n": 30, "p": 3},
        {"n": 500, "p": 10},
        generate_pca,
        Problem("a", load_grassmann, compute_trace_loss, derivatives.differentiate_pca),
        compute_min_trace_loss,
    ),
    make_workload(
        "manifold-karcher",
        {"d": 5, "k": 10},
        {"d": 30, "k": 50},
        generate_karcher,
        Problem(
            "matrices",
            load_positive_definite,
            compute_karcher_loss,
            derivatives.differentiate_karcher,
        ),
    ),
    make_workload(
        "manifold-rotations",
        {"n": 20, "edges": 60},
        {"n": 500, "edges": 4000},
        generate_rotations,
        Problem(
            "edges measurements",
            load_rotations,
            compute_rotations_loss,
            derivatives.differentiate_rotations,
        ),
    ),
    make_workload(
        "manifold-completion",
        {"m": 50, "n": 40, "r": 3, "observed": 1300},
        {"m": 1000, "n": 1000, "r": 5, "observed": 50_000},
        generate_completion,
        Problem(
            "rows columns values",
            load_fixed_rank,
            compute_completion_loss,
            derivatives.differentiate_completion,
            has_automatic_hessian=False,
            max_trust_radius=1.0,  # The default is the dimension, far beyond the matrix's norm.
        ),
    ),
)
