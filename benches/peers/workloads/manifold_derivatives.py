"""Hand-written NumPy derivatives of the losses in `manifolds.py`.

The loss, the gradient and the Hessian share whatever they compute at one point.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from protocol import Array

from .pymanopt_peers import Functions, cache_last


def differentiate_quadratic(apply: Callable[[Array], Array], offset: float = 0.0) -> Functions:
    """For `offset + <x, apply(x)> / 2`, where `apply` is linear and symmetric."""
    gradient = cache_last(apply)
    return {
        "cost": lambda x: offset + np.vdot(x, gradient(x)) / 2,
        "euclidean_gradient": gradient,
        "euclidean_hessian": lambda x, tangent: apply(tangent),
    }


def differentiate_eigenvector(manifold: Any, a: Array) -> Functions:
    from scipy.linalg.blas import dsymv

    return differentiate_quadratic(partial(dsymv, -2.0, a.T))


def differentiate_pca(manifold: Any, a: Array) -> Functions:
    return differentiate_quadratic(lambda x: -2 * (a @ x))


def differentiate_karcher(manifold: Any, matrices: Array) -> Functions:
    @cache_last
    def decompose(x: Array) -> tuple[Array, Array, Array, Array]:
        lower = np.linalg.cholesky(x)
        inverse = np.linalg.inv(lower)
        values, vectors = np.linalg.eigh(inverse @ matrices @ inverse.T)
        return lower, inverse, np.log(values), vectors

    @cache_last
    def compute_hessian_weights(x: Array) -> Array:
        logs = decompose(x)[2]
        half_gaps = np.maximum(np.abs(logs[:, :, None] - logs[:, None, :]) / 2, 1e-100)
        return half_gaps / np.tanh(half_gaps)

    def cost(x: Array) -> float:
        return np.sum(decompose(x)[2] ** 2) / (2 * len(matrices))

    def gradient(x: Array) -> Array:
        lower, _, logs, vectors = decompose(x)
        return -lower @ ((vectors * logs[:, None, :]) @ vectors.mT).mean(0) @ lower.T

    def hessian(x: Array, tangent: Array) -> Array:
        lower, inverse, _, vectors = decompose(x)
        rotated = vectors.mT @ (inverse @ tangent @ inverse.T) @ vectors
        weighted = vectors @ (compute_hessian_weights(x) * rotated) @ vectors.mT
        return lower @ weighted.mean(0) @ lower.T

    return {"cost": cost, "riemannian_gradient": gradient, "riemannian_hessian": hessian}


def differentiate_rotations(manifold: Any, edges: Array, measurements: Array) -> Functions:
    """On the manifold, the loss is 6 plus a quadratic form with a block for each edge."""
    from scipy.sparse import bsr_array

    count = edges.max() + 1
    rows, columns = edges.T.ravel(), edges[:, ::-1].T.ravel()
    blocks = np.concatenate([measurements, measurements.mT]) * (-2 / len(edges))
    matrix: Any
    if count < 50:  # A dense product is faster.
        matrix = np.zeros((3 * count, 3 * count))
        matrix.reshape(count, 3, count, 3)[rows, :, columns, :] = blocks
    else:
        order = np.argsort(rows)
        offsets = np.searchsorted(rows[order], np.arange(count + 1))
        matrix = bsr_array((blocks[order], columns[order], offsets), shape=(3 * count, 3 * count))
    return differentiate_quadratic(
        lambda x: (matrix @ x.mT.reshape(-1, 3)).reshape(-1, 3, 3).mT, offset=6.0
    )


def differentiate_completion(
    manifold: Any, rows: Array, columns: Array, values: Array
) -> Functions:
    from pymanopt.manifolds.fixed_rank import _FixedRankTangentVector as Tangent
    from scipy.sparse import csr_array

    m, n = manifold._m, manifold._n
    scale = 2 * m * n / len(values)
    is_dense = m * n < 10 * len(values)
    flat_indices = rows * n + columns
    offsets = np.searchsorted(rows, np.arange(m + 1))

    def gather(left: Array, right: Array) -> Array:
        if is_dense:
            return (left @ right.T).take(flat_indices)
        return np.einsum("ij,ij->i", left.take(rows, 0), right.take(columns, 0))

    def scatter(entries: Array) -> Any:
        if not is_dense:
            return csr_array((scale * entries, columns, offsets), shape=(m, n))
        matrix = np.zeros(m * n)
        matrix[flat_indices] = scale * entries
        return matrix.reshape(m, n)

    def project(u: Array, v: Array, matrix: Any, du: Any = 0.0, dv: Any = 0.0) -> Any:
        """Project `matrix`, adding the parts of `du` and `dv` orthogonal to `u` and `v`."""
        product = matrix @ v
        left, right = product + du, matrix.T @ u + dv
        return Tangent(left - u @ (u.T @ left), u.T @ product, right - v @ (v.T @ right))

    compute_residuals = cache_last(lambda u, s, vt: gather(u * s, vt.T) - values)
    compute_ambient_gradient = cache_last(lambda *point: scatter(compute_residuals(*point)))

    def cost(*point: Array) -> float:
        residuals = compute_residuals(*point)
        return scale / 2 * (residuals @ residuals)

    def gradient(u: Array, s: Array, vt: Array) -> Any:
        return project(u, vt.T, compute_ambient_gradient(u, s, vt))

    def hessian(u: Array, s: Array, vt: Array, up: Array, core: Array, vp: Array) -> Any:
        ambient = compute_ambient_gradient(u, s, vt)
        entries = gather(np.hstack([u @ core + up, u]), np.hstack([vt.T, vp]))
        return project(u, vt.T, scatter(entries), ambient @ vp / s, ambient.T @ up / s)

    return {"cost": cost, "riemannian_gradient": gradient, "riemannian_hessian": hessian}
