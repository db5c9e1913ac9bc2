//! Normal families with independent columns.
//!
//! The means of `k` columns with one standard deviation `σ` have the metric `(|dμ|² + 2k dσ²) / σ²`. That is
//! `2k` times the metric of the hyperbolic half-space with the coordinates `(μ / √(2k), σ)`.

use super::compute_norm;
use crate::Result;
use crate::family::FisherRaoGeometry;
use crate::numeric::{Buffer, divide_or};

/// A product of half-spaces, one for each variance. Standard coordinates are the means, then the variances.
pub(crate) struct HalfSpaces {
    pub column_count: usize,
    pub columns_per_variance: usize,
}

/// A point of one half-space.
#[derive(Clone, Copy)]
struct Component<'a> {
    means: &'a [f64],
    variance: f64,
}

/// A velocity in one half-space, in an orthonormal frame.
struct Velocity {
    horizontal: Buffer,
    /// The rate of change of `log σ`.
    vertical: f64,
}

impl Component<'_> {
    /// The change in a mean per unit of horizontal length.
    fn compute_unit(self) -> f64 {
        (2.0 * self.means.len() as f64).sqrt() * self.variance.sqrt()
    }

    /// The velocity of the geodesic to `other`, and its length.
    fn log(self, other: Self) -> (Velocity, f64) {
        let (from, to, unit) = (self.variance.sqrt(), other.variance.sqrt(), other.compute_unit());
        let mut horizontal: Buffer =
            self.means.iter().zip(other.means).map(|(a, b)| (b - a) / unit).collect();
        // Both changes are in units of `√(from to)`.
        let mean_change = compute_norm(horizontal.iter().copied()) * (to.sqrt() / from.sqrt());
        let deviation_change =
            (other.variance - self.variance) / (from + to) / (from.sqrt() * to.sqrt());
        let length = 2.0 * (0.5 * mean_change.hypot(deviation_change)).asinh();
        let scale = divide_or(length, length.sinh(), 1.0);
        horizontal.iter_mut().for_each(|x| *x *= scale);
        let vertical =
            0.5 * scale * (mean_change.powi(2) + deviation_change * deviation_change.hypot(2.0));
        (Velocity { horizontal, vertical }, length)
    }

    /// Writes the means at `time` on the geodesic with `velocity`, and returns the variance.
    fn exp(self, velocity: &Velocity, time: f64, means: &mut [f64]) -> f64 {
        let horizontal_speed = compute_norm(velocity.horizontal.iter().copied());
        let speed = horizontal_speed.hypot(velocity.vertical);
        let (sin, cos) =
            (divide_or(horizontal_speed, speed, 0.0), divide_or(velocity.vertical, speed, 1.0));
        // The ratio of the deviations is `cosh(length) - cos sinh(length)`, written without cancellation.
        let (length, larger_weight) = (time * speed, 1.0 + cos.abs());
        let growth = (0.5 * length * cos.signum()).exp();
        let ratio =
            0.5 * ((sin * growth).powi(2) / larger_weight + larger_weight / growth / growth);
        let scale = self.compute_unit() * divide_or(length.sinh(), speed, time);
        for (out, (mean, v)) in means.iter_mut().zip(self.means.iter().zip(&velocity.horizontal)) {
            *out = mean + v * scale / ratio;
        }
        self.variance / ratio / ratio
    }
}

impl HalfSpaces {
    fn split<'a>(&self, p: &'a [f64]) -> impl Iterator<Item = Component<'a>> + use<'a> {
        let (means, variances) = p.split_at(self.column_count);
        (means.chunks_exact(self.columns_per_variance).zip(variances))
            .map(|(means, &variance)| Component { means, variance })
    }

    fn split_mut<'a>(
        &self,
        p: &'a mut [f64],
    ) -> impl Iterator<Item = (&'a mut [f64], &'a mut f64)> + use<'a> {
        let (means, variances) = p.split_at_mut(self.column_count);
        means.chunks_exact_mut(self.columns_per_variance).zip(variances)
    }
}

impl FisherRaoGeometry for HalfSpaces {
    fn exp(&self, p: &[f64], velocity: &[f64], out: &mut [f64]) -> Result<()> {
        let inputs = self.split(p).zip(self.split(velocity));
        for ((p, natural), (means, variance)) in inputs.zip(self.split_mut(out)) {
            let (quadratic, scale) = (natural.variance, p.variance / p.compute_unit());
            let horizontal = (natural.means.iter().zip(p.means))
                .map(|(linear, mean)| scale * (linear + 2.0 * quadratic * mean))
                .collect();
            *variance =
                p.exp(&Velocity { horizontal, vertical: quadratic * p.variance }, 1.0, means);
        }
        Ok(())
    }

    fn log(&self, p: &[f64], q: &[f64], velocity: &mut [f64]) -> Result<()> {
        let ends = self.split(p).zip(self.split(q));
        for ((p, q), (linear, quadratic)) in ends.zip(self.split_mut(velocity)) {
            let Velocity { horizontal, vertical } = p.log(q).0;
            *quadratic = vertical / p.variance;
            for (linear, (v, mean)) in linear.iter_mut().zip(horizontal.iter().zip(p.means)) {
                *linear = v * p.compute_unit() / p.variance - 2.0 * *quadratic * mean;
            }
        }
        Ok(())
    }

    fn distance(&self, p: &[f64], q: &[f64]) -> Result<f64> {
        let lengths = self.split(p).zip(self.split(q)).map(|(p, q)| p.log(q).1);
        Ok((2.0 * self.columns_per_variance as f64).sqrt() * compute_norm(lengths))
    }

    fn interpolate(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        let ends = self.split(p).zip(self.split(q));
        for ((p, q), (means, variance)) in ends.zip(self.split_mut(out)) {
            *variance = p.exp(&p.log(q).0, time, means);
        }
        Ok(())
    }
}
