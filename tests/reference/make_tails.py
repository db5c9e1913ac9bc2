"""Writes tails.json: quantiles in both tails, and the tail probabilities there, from mpmath."""

import json
import struct
from itertools import accumulate
from pathlib import Path

import mpmath as mp

mp.mp.dps = 50
PROBABILITIES = [1e-100, 1e-17, 0.003, 0.41]


def compute_normal_tail(x, upper, mean, variance):
    z = (mean - x if upper else x - mean) / mp.sqrt(variance)
    return mp.ncdf(z) if abs(z) < 1e3 else mp.mpf(z > 0)


def compute_gamma_tail(x, upper, shape, rate):
    bounds = (rate * x, mp.inf) if upper else (0, rate * x)
    return mp.gammainc(shape, *bounds, regularized=True) if rate * x < 1e7 else mp.mpf(not upper)


def compute_beta_tail(x, upper, alpha, beta):
    with mp.workdps(400):
        arguments = (beta, alpha, 0, 1 - x) if upper else (alpha, beta, 0, x)
        return mp.betainc(*arguments, regularized=True)


def compute_inverse_gaussian_tail(x, upper, mean, shape):
    below, above = (mp.sqrt(shape / x) * (x / mean + sign) for sign in (-1, 1))
    if abs(below) > 1e3:
        return mp.mpf((below < 0) == upper)
    reflected = mp.exp(2 * shape / mean) * mp.ncdf(-above)
    return mp.ncdf(-below) - reflected if upper else mp.ncdf(below) + reflected


def compute_student_tail(x, upper, degrees):
    half = mp.betainc(degrees / 2, 0.5, 0, degrees / (degrees + x * x), regularized=True) / 2
    return half if (x > 0) == upper else 1 - half


def compute_von_mises_tail(x, upper, mean, concentration):
    """The Fourier series, with digits to cover its cancellation. Angles start at -PI."""
    with mp.workdps(170):
        start, end = (x, mp.mpf(PI)) if upper else (-mp.mpf(PI), x)
        ratios = BESSEL_RATIOS.setdefault(concentration, [])
        while not ratios or ratios[-1] > mp.mpf(10) ** -140:
            ratios.append(mp.besseli(len(ratios) + 1, concentration) / mp.besseli(0, concentration))
        terms = (
            ratio / n * (mp.sin(n * (end - mean)) - mp.sin(n * (start - mean)))
            for n, ratio in enumerate(ratios, 1)
        )
        return (end - start + 2 * mp.fsum(terms)) / (2 * mp.pi)


def compute_normal_mixture_tail(x, upper, *values):
    components = zip(values[::3], values[1::3], values[2::3], strict=True)
    return sum(weight * compute_normal_tail(x, upper, *rest) for weight, *rest in components)


PI, INFINITY = float(mp.pi), float("inf")
BESSEL_RATIOS = {}
# family: (tail probability, range, parameter lists)
CONTINUOUS = {
    "normal": (compute_normal_tail, (-INFINITY, INFINITY), [[-3.0, 0.25]]),
    "exponential": (
        lambda x, upper, rate: compute_gamma_tail(x, upper, 1, rate),
        (0.0, INFINITY),
        [[1e9]],
    ),
    "log_normal": (
        lambda x, upper, *rest: compute_normal_tail(mp.log(x), upper, *rest),
        (0.0, INFINITY),
        [[2.0, 9.0]],
    ),
    "gamma": (
        compute_gamma_tail,
        (0.0, INFINITY),
        [[1e-3, 1e9], [0.4, 1e-9], [3.5, 2.0], [2000.5, 1.0]],
    ),
    "beta": (compute_beta_tail, (0.0, 1.0), [[1e-3, 40.0], [0.5, 0.5], [300.0, 12.5]]),
    "inverse_gaussian": (
        compute_inverse_gaussian_tail,
        (0.0, INFINITY),
        [[2.0, 5.0], [1e3, 1e-6], [1e-3, 1e4]],
    ),
    "student": (compute_student_tail, (-INFINITY, INFINITY), [[0.7], [4.0], [90.0]]),
    "von_mises": (compute_von_mises_tail, (-PI, PI), [[0.5, 200.0], [-3.0, 4.0]]),
    "normal_mixture": (
        compute_normal_mixture_tail,
        (-INFINITY, INFINITY),
        [[0.25, -50.0, 1.0, 0.75, 40.0, 1e-4], [1 - 2**-30, 0.0, 1.0, 2**-30, 5.0, 1e6]],
    ),
}
# family: (ratio of the probabilities of x + 1 and x, number of counts summed, parameter lists)
DISCRETE = {
    "poisson": (lambda x, rate: rate / (x + 1), 30_000, [[1e-3], [7.5], [2e4]]),
    "binomial": (
        lambda x, trials, p: (trials - x) / (x + 1) * p / (1 - p),
        6000,
        [[5000.0, 0.3], [400.0, 1e-9]],
    ),
    "negative_binomial": (
        lambda x, size, p: (size + x) / (x + 1) * (1 - p),
        40_000,
        [[1e-3, 0.01], [500.0, 0.2]],
    ),
    "geometric": (lambda x, p: 1 - p, 40_000, [[0.01]]),
    "conway_maxwell_poisson": (
        lambda x, rate, dispersion: rate / mp.mpf(x + 1) ** dispersion,
        150_000,
        [[900.0, 2.0], [1.5, 0.04], [0.9999, 3e-4]],
    ),
}


def to_rank(x):
    """The index of a float in the order of all floats."""
    bits = struct.unpack("q", struct.pack("d", abs(x)))[0]
    return bits if x >= 0 else -bits


def from_rank(rank):
    magnitude = struct.unpack("d", struct.pack("q", abs(rank)))[0]
    return magnitude if rank >= 0 else -magnitude


def list_points(compute_tail, below, above, to_value):
    """The first value in (below, above] that reaches each probability, and its two tails."""
    for upper in (False, True):
        for probability in PROBABILITIES:
            low, high = below, above
            while high - low > 1:
                middle = (low + high) // 2
                mass = compute_tail(to_value(middle), upper)
                is_reached = mass <= probability if upper else mass >= probability
                low, high = (low, middle) if is_reached else (middle, high)
            x = to_value(high)
            yield [
                int(upper),
                probability,
                x,
                *(float(compute_tail(x, side)) for side in (False, True)),
            ]


def list_continuous_points(compute_tail, bounds, parameters):
    def evaluate(x, upper):
        return compute_tail(mp.mpf(x), upper, *map(mp.mpf, parameters))

    return list_points(evaluate, *map(to_rank, bounds), from_rank)


def list_discrete_points(compute_ratio, count, parameters):
    ratios = (compute_ratio(x, *map(mp.mpf, parameters)) for x in range(count))
    masses = list(accumulate(ratios, lambda mass, ratio: mass * ratio, initial=mp.mpf(1)))
    lower, upper = list(accumulate(masses)), list(accumulate(reversed(masses)))[::-1]
    assert masses[-1] < lower[-1] * 1e-125

    def evaluate(x, is_upper):
        return (upper[x + 1] if is_upper else lower[x]) / lower[-1]

    return list_points(evaluate, -1, count - 1, int)


def main():
    cases = [
        {"family": family, "parameters": values, "points": list(create(function, domain, values))}
        for table, create in [
            (CONTINUOUS, list_continuous_points),
            (DISCRETE, list_discrete_points),
        ]
        for family, (function, domain, parameter_lists) in table.items()
        for values in parameter_lists
    ]
    lines = ",\n".join(json.dumps(case) for case in cases)
    Path(__file__).with_name("tails.json").write_text(f'{{"cases": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
