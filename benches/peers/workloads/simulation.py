"""Random models and samples from them. Each generator returns the true parameters and `x`."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from protocol import Array, Arrays, Case


def count_rows(case: Case) -> int:
    """The row count of `x`: `n` independent rows, or `sequences` sequences of `t` rows each."""
    return case.sizes["n"] if "n" in case.sizes else math.prod(case.dims("sequences t"))


def normalize_rows(weights: Array) -> Array:
    return weights / weights.sum(-1, keepdims=True)


def draw_means(rng: Generator, shape: tuple[int, ...], separation: float) -> Array:
    """Vectors along the last axis, with a root-mean-square pairwise distance of `separation`."""
    return rng.normal(scale=separation / math.sqrt(2 * shape[-1]), size=shape)


def draw_variances(rng: Generator, shape: tuple[int, ...]) -> Array:
    return rng.lognormal(sigma=0.4, size=shape)


def draw_covariances(rng: Generator, count: int, d: int) -> Array:
    """`count` dense matrices with expectation `I` and eigenvalues of at least 0.3."""
    roots = rng.normal(size=(count, d, d))
    return 0.7 / d * (roots @ roots.mT) + 0.3 * np.eye(d)


def draw_frequencies(rng: Generator, k: int, symbol_count: int, sigma: float) -> Array:
    """`k` distributions: a Zipf-Mandelbrot law times log-normal noise with parameter `sigma`."""
    noise = rng.lognormal(sigma=sigma, size=(k, symbol_count))
    return normalize_rows(noise / (10 + np.arange(symbol_count)))


def draw_labels(case: Case, rng: Generator) -> tuple[Array, Arrays]:
    """The component index of each row, and the uniform weights from which it is drawn."""
    n, k = case.dims("n k")
    return rng.integers(k, size=n), {"weights": np.full(k, 1 / k)}


def draw_states(case: Case, rng: Generator) -> tuple[Array, Arrays]:
    """The state index of each row, sequence after sequence, and the Markov chain's parameters."""
    sequence_count, t, k = case.dims("sequences t k")
    transitions = 0.9 * np.eye(k) + 0.1 * normalize_rows(rng.random((k, k)) ** 2 + 0.001)
    thresholds = transitions.cumsum(1)[:, :-1]
    states = np.empty((sequence_count, t), np.int64)
    states[:, 0] = rng.integers(k, size=sequence_count)
    for step in range(1, t):
        uniforms = rng.random((sequence_count, 1))
        states[:, step] = (uniforms >= thresholds[states[:, step - 1]]).sum(1)
    return states.ravel(), {"start": np.full(k, 1 / k), "transitions": transitions}


def sample_full_normals(rng: Generator, labels: Array, means: Array, covariances: Array) -> Array:
    x = means[labels]
    for index, root in enumerate(np.linalg.cholesky(covariances)):
        (rows,) = np.nonzero(labels == index)
        x[rows] += rng.normal(size=(len(rows), len(root))) @ root.T
    return x


def generate_full_mixture(case: Case, rng: Generator, is_tied: bool = False) -> Arrays:
    k, d = case.dims("k d")
    labels, prior = draw_labels(case, rng)
    means = draw_means(rng, (k, d), case.hyper["separation"])
    covariances = np.broadcast_to(draw_covariances(rng, 1 if is_tied else k, d), (k, d, d))
    x = sample_full_normals(rng, labels, means, covariances)
    return {**prior, "means": means, "covariances": covariances, "x": x}


def generate_tied_mixture(case: Case, rng: Generator) -> Arrays:
    return generate_full_mixture(case, rng, is_tied=True)


def generate_diagonal_components(case: Case, rng: Generator, labels: Array) -> Arrays:
    shape = case.dims("k d")
    means, variances = draw_means(rng, shape, case.hyper["separation"]), draw_variances(rng, shape)
    x = rng.normal(means[labels], np.sqrt(variances[labels]))
    return {"means": means, "variances": variances, "x": x}


def generate_diagonal_mixture(case: Case, rng: Generator) -> Arrays:
    labels, prior = draw_labels(case, rng)
    return prior | generate_diagonal_components(case, rng, labels)


def generate_factor_mixture(case: Case, rng: Generator) -> Arrays:
    k, d, q = case.dims("k d q")
    labels, prior = draw_labels(case, rng)
    arrays = generate_diagonal_components(case, rng, labels)
    loadings = rng.normal(scale=0.5, size=(k, d, q))
    arrays["x"] += np.einsum("ndq,nq->nd", loadings[labels], rng.normal(size=(len(labels), q)))
    return {**prior, **arrays, "loadings": loadings}


def generate_hierarchical_mixture(case: Case, rng: Generator) -> Arrays:
    n, k, d, q = case.dims("n k d q")
    arrays = generate_full_mixture(replace(case, sizes={"n": n, "k": k, "d": q}), rng)
    offset = draw_means(rng, (d,), case.hyper["separation"])
    loadings = rng.normal(scale=0.5, size=(d, q))
    x = rng.normal(offset + arrays["x"] @ loadings.T)
    return {**arrays, "offset": offset, "loadings": loadings, "x": x}


def generate_bernoulli_mixture(case: Case, rng: Generator) -> Arrays:
    k, d = case.dims("k d")
    labels, prior = draw_labels(case, rng)
    probabilities = -np.expm1(-30 * draw_frequencies(rng, k, d, sigma=1.0))
    return {**prior, "probabilities": probabilities, "x": rng.binomial(1, probabilities[labels])}


def generate_multinomial_mixture(case: Case, rng: Generator) -> Arrays:
    k, d = case.dims("k d")
    labels, prior = draw_labels(case, rng)
    probabilities = draw_frequencies(rng, k, d, sigma=1.0)
    x = rng.multinomial(int(case.hyper["trials"]), probabilities[labels])
    return {**prior, "probabilities": probabilities, "x": x}


def generate_normal_hmm(case: Case, rng: Generator) -> Arrays:
    states, chain = draw_states(case, rng)
    return chain | generate_diagonal_components(case, rng, states)


def generate_categorical_hmm(case: Case, rng: Generator) -> Arrays:
    k, symbol_count = case.dims("k symbols")
    states, chain = draw_states(case, rng)
    probabilities = draw_frequencies(rng, k, symbol_count, sigma=1.5)
    x = np.empty((len(states), 1), np.int64)
    for state in range(k):
        (rows,) = np.nonzero(states == state)
        x[rows, 0] = rng.choice(symbol_count, len(rows), p=probabilities[state])
    return {**chain, "probabilities": probabilities, "x": x}


def generate_mixture_hmm(case: Case, rng: Generator) -> Arrays:
    k, m, d = case.dims("k m d")
    states, chain = draw_states(case, rng)
    means = draw_means(rng, (k, 1, d), case.hyper["separation"]) + draw_means(rng, (k, m, d), 4.0)
    variances = draw_variances(rng, (k, m, d))
    labels = rng.integers(m, size=len(states))
    x = rng.normal(means[states, labels], np.sqrt(variances[states, labels]))
    return {**chain, "weights": np.full(m, 1 / m), "means": means, "variances": variances, "x": x}


def generate_linear_system(case: Case, rng: Generator) -> Arrays:
    """One stationary sequence. The transition matrix is a multiple of an orthogonal matrix."""
    t, d, q = case.dims("t d q")
    spectral_radius, noise_variance = 0.9, 0.2
    orthogonal, triangular = np.linalg.qr(rng.normal(size=(q, q)))
    # The sign correction makes the orthogonal factor Haar-distributed.
    a = spectral_radius * orthogonal * np.sign(np.diag(triangular))
    c = rng.normal(size=(d, q))
    states = rng.normal(scale=math.sqrt(noise_variance), size=(t, q))
    states[0] /= math.sqrt(1 - spectral_radius**2)
    for step in range(1, t):
        states[step] += a @ states[step - 1]
    x = rng.normal(states @ c.T)
    return {"a": a, "q": noise_variance * np.eye(q), "c": c, "r": np.eye(d), "x": x}
