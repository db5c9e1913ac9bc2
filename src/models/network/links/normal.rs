//! The links of the normal families.

use nalgebra::{Const, Dim};
use smallvec::SmallVec;

use super::{Link, Targets};
use crate::distributions::normal::{compute_precision_factor, triangle};
use crate::distributions::*;
use crate::family::delegate;
use crate::numeric::linalg::solve_lower;
use crate::numeric::special::HALF_LN_TAU;
use crate::numeric::{Scalar, filled};
use crate::{Error, Result};

impl<D: Dim> Link for MultivariateNormal<D, Known> {}
impl Link for KnownVarianceNormal {}

impl<D: Dim, A: Axial> Link for MultivariateNormal<D, A> {
    fn constrain<S: Scalar>(&self, free: &[S], theta: &mut [S]) {
        for j in 0..self.d() {
            let precision = (-free[self.get_variance_index(j)]).exp();
            (theta[j], theta[self.get_variance_index(j)]) = (free[j] * precision, precision * -0.5);
        }
    }

    fn unconstrain<S: Scalar>(&self, theta: &[S], free: &mut [S]) {
        for j in 0..self.d() {
            let precision = theta[self.get_variance_index(j)] * -2.0;
            (free[j], free[self.get_variance_index(j)]) = (theta[j] / precision, -precision.ln());
        }
    }

    fn loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64 {
        differential.fill(0.0);
        let column = |j: usize| {
            let (error, log_variance) = (free[j] - y[j], free[self.get_variance_index(j)]);
            differential[j] = error * (-log_variance).exp();
            differential[self.get_variance_index(j)] += 0.5 - 0.5 * error * differential[j];
            0.5 * (error * differential[j] + log_variance) + HALF_LN_TAU
        };
        (0..self.d()).map(column).sum()
    }

    fn standard_from_free(&self, free: &[f64], p: &mut [f64]) {
        p.copy_from_slice(free);
        p[self.d()..].iter_mut().for_each(|log| *log = log.exp());
    }

    fn centre(&self, targets: Targets<'_>, free: &mut [f64]) -> Result<()> {
        let (d, rows) = (self.d(), targets.rows(self.d()));
        let (row_count, columns_per_variance) = (rows.len() as f64, (d / (free.len() - d)) as f64);
        free.fill(0.0);
        for j in 0..d {
            let first_value = targets.values[targets.first + j];
            free[j] =
                first_value + rows.clone().map(|y| y[j] - first_value).sum::<f64>() / row_count;
            free[self.get_variance_index(j)] +=
                rows.clone().map(|y| (y[j] - free[j]).powi(2)).sum::<f64>()
                    / row_count
                    / columns_per_variance;
        }
        free[d..].iter_mut().for_each(|variance| *variance = variance.ln());
        let constant_column = free[d..].iter().position(|log| !log.is_finite());
        constant_column.map_or(Ok(()), |j| Err(Error::no_maximum().at_column(targets.first + j)))
    }

    fn metric_mul(&self, free: &[f64], v: &[f64], out: &mut [f64]) {
        out.fill(0.0);
        for j in 0..self.d() {
            out[j] = v[j] * (-free[self.get_variance_index(j)]).exp();
            out[self.get_variance_index(j)] += 0.5 * v[self.get_variance_index(j)];
        }
    }
}

impl Link for Normal {
    delegate!(|_| MultivariateNormal::diagonal(Const::<1>); constrain, unconstrain, loss, standard_from_free, centre, metric_mul);
}

impl Link for LogNormal {
    delegate!(|_| Normal; constrain, unconstrain, standard_from_free, metric_mul);
}

impl<D: Dim> Link for MultivariateNormal<D, Dense> {
    fn constrain<S: Scalar>(&self, free: &[S], theta: &mut [S]) {
        let d = self.d();
        let mut lower: SmallVec<S, 16> = filled(S::from(0.0), d * d);
        triangle(d).zip(&free[d..]).for_each(|((j, i), &entry)| lower[j * d + i] = entry);
        for (j, column) in lower.chunks_exact_mut(d).enumerate() {
            let root = (std::mem::replace(&mut column[j], S::from(1.0)) * -0.5).exp();
            column.iter_mut().for_each(|entry| *entry *= root);
        }
        theta[..d].fill(S::from(0.0));
        for (index, (j, i)) in triangle(d).enumerate() {
            let precision =
                (0..=j).fold(S::from(0.0), |sum, k| sum + lower[k * d + i] * lower[k * d + j]);
            theta[d + index] = precision * if i == j { -0.5 } else { -1.0 };
            theta[i] += precision * free[j];
            if i != j {
                theta[j] += precision * free[i];
            }
        }
    }

    fn unconstrain<S: Scalar>(&self, theta: &[S], free: &mut [S]) {
        let d = self.d();
        let Some(lower) = compute_precision_factor(theta, d) else {
            return free.fill(S::from(f64::NAN));
        };
        free[..d].copy_from_slice(&theta[..d]);
        solve_lower(&lower, &mut free[..d]);
        for j in (0..d).rev() {
            free[j] = (j + 1..d)
                .fold(free[j], |remainder, i| remainder - lower[j * d + i] * free[i])
                / lower[j * d + j];
        }
        for ((j, i), out) in triangle(d).zip(&mut free[d..]) {
            *out = if i == j {
                lower[j * d + j].ln() * -2.0
            } else {
                lower[j * d + i] / lower[j * d + j]
            };
        }
    }
}
