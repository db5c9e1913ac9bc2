//! The log-normal family.

use rand::Rng;

use crate::Result;
use crate::data::Support;
use crate::distributions::Normal;
use crate::family::batch::{Block, ColumnFormula, Kernel, Layout};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::HALF_LN_TAU;
use crate::numeric::{Real, zeros};
use crate::simd::column::{map, mask_with_nan, write_exp, write_ln};
use crate::simd::dispatch::*;
use crate::simd::elementwise::add_times;
use crate::simd::math::{ln_normal, min_positive};

/// A positive number whose logarithm is [`Normal`]: `s(x) = (log x, log² x)` and
/// `h = 1 / (x √(2π))`, with the normal's `θ` and `ψ`.
///
/// The standard coordinates are the mean and the variance of the logarithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogNormal;

impl LogNormal {
    /// The distribution whose logarithm has this mean and variance.
    pub fn with(log_mean: f64, log_variance: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self, [log_mean, log_variance])
    }
}

impl<T: Real> Point<Standard, LogNormal, T> {
    /// The distribution of the logarithm.
    pub fn logarithm(&self) -> Point<Standard, Normal, T> {
        Point::new_unchecked(Normal, self.coords().into())
    }
}

impl Manifold for LogNormal {
    delegate!(|_| Normal; dim);
}

impl ExponentialFamily for LogNormal {
    delegate!(|_| Normal; is_natural, is_mean, reference);

    fn support(&self, _: usize) -> Support {
        Support::POSITIVE
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        Normal.statistic(&[x[0].ln()], out);
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        -HALF_LN_TAU - x[0].ln()
    }
}

impl Legendre for LogNormal {
    delegate!(|_| Normal; log_partition, forward, fisher_mul, fisher_solve);
}

impl DuallyFlat for LogNormal {
    delegate!(|_| Normal; backward, dual_potential);
}

impl Parametrized for LogNormal {
    delegate!(|_| Normal; check_standard, standard_from_natural, standard_to_natural);
    delegate!(|_| Normal; standard_from_mean, standard_to_mean, relative_entropy);
    delegate!(|_| Normal; create_fisher_rao_geometry, interpolate_mean);

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        if x[0] == 0.0 {
            f64::NEG_INFINITY
        } else {
            Normal.log_density(p, &[x[0].ln()]) - x[0].ln()
        }
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        Ok(Normal.entropy(p)? + p[0])
    }
}

/// The floor of the variance of the logarithm, by the delta method. It is at most 1.
fn get_min_log_variance(floor: VarianceFloor<'_>, mean_of_log: f64) -> f64 {
    let median = mean_of_log.exp();
    (floor.min_variance(0, median) / median / median).clamp(0.0, 1.0)
}

impl Estimable for LogNormal {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend([
            Quantity::real("mean_of_log", p[0]),
            Quantity::positive("variance_of_log", p[1]),
        ]);
    }

    delegate!(|_| Normal; sum_count, expected_sums, compute_narrowing_gain, write_gradient);

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let shift = sums.values[0] / sums.weight;
        let min_square = shift * shift + get_min_log_variance(sums.floor, centre[0] + shift);
        let values = [sums.values[0], sums.values[1].max(sums.weight * min_square)];
        let values = if sums.floor.is_active() { &values } else { sums.values };
        Normal.estimate(
            centre,
            SufficientStatistics { values, floor: VarianceFloor::default(), ..sums },
            p,
        )
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        let min_variance = get_min_log_variance(floor, p[0]);
        floored.extend(
            FlooredVariance::raise(&mut p[1], min_variance).then(|| FlooredVariance::in_column(0)),
        );
    }

    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        centre[0] = x[0].ln();
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push(x[0].ln());
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        let columns = layout.sites().iter().map(|site| site.column).collect();
        Box::new(LogTransformKernel {
            normal: Normal.kernel(layout),
            columns,
            log_values: Block::default(),
        })
    }

    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        let constants = [p[0], -0.5 / p[1], Normal.log_density(p, p)].map(T::of);
        Some(Box::new(move |x, out| score(x, constants, out)))
    }
}

kernel!(
    /// Writes the log-density of `x`. `constants` describes the normal distribution of `log x`: its mean,
    /// `-1 / (2 variance)` and its log-density at the mean.
    fn score(simd: S, x: &[T], constants: [T; 3], out: &mut [T]) -> bool {
        let [mean, coefficient, offset] = constants;
        map::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| {
                let log = ln_normal::<S, T>(x);
                let is_regular = x.simd_ge(min_positive::<T>()) & x.is_finite();
                mask_with_nan::<S, T>(
                    is_regular,
                    ((log - mean) * coefficient).mul_add(log - mean, offset) - log,
                )
            },
        )
    }
);

/// The normal's kernel, on the logarithms of its columns.
struct LogTransformKernel<T: Real> {
    normal: Box<dyn Kernel<T>>,
    columns: Vec<usize>,
    log_values: Block<T>,
}

impl<T: Real> Kernel<T> for LogTransformKernel<T> {
    fn load(&mut self, x: &Block<T>) {
        self.log_values.reshape(x.rows(), x.width());
        self.columns.iter().for_each(|&j| write_ln(x.column(j), self.log_values.column_mut(j)));
    }

    fn score(&mut self, _: &Block<T>, out: &mut Block<T>) {
        self.normal.score(&self.log_values, out);
    }

    fn accumulate(&mut self, _: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        self.normal.accumulate(&self.log_values, weights, sums);
    }

    fn collect_deferred_columns(&self, columns: &mut Vec<usize>) {
        columns.extend(&self.columns);
    }

    fn add_deferred(&mut self, _: &Block<T>, out: &mut [T]) {
        self.columns.iter().for_each(|&j| add_times(T::of(-1.0), self.log_values.column(j), out));
    }
}

impl Generative for LogNormal {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let mut log_values = zeros(out.len());
        Normal.draw_many(p, rng, &mut log_values);
        write_exp(&log_values, out);
    }
}

scalar_valued!(LogNormal);

impl Moments for LogNormal {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out[0] = (p[0] + 0.5 * p[1]).exp();
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        out[0] = (2.0 * (p[0] + p[1])).exp() * -(-p[1]).exp_m1();
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        out[0] = (p[0] - p[1]).exp();
        Ok(())
    }
}

impl Cumulative for LogNormal {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        Normal.cumulative(p, x.ln())
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        Normal.upper_cumulative(p, x.ln())
    }

    fn closed_form_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        Normal.closed_form_quantile(p, probability, tail).map(f64::exp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{assert_scores, create_vector, get_value, kernel_test};

    kernel_test!(score_matches_density, |n, d, k| {
        let peak = (4.0 * std::f64::consts::PI).sqrt().recip();
        let constants = [0.5, -0.25, peak.ln()].map(T::of);
        let log_density = |x: f64| (peak / x * (-(x.ln() - 0.5).powi(2) / 4.0).exp()).ln();
        let x = create_vector::<T>(n, |i| (3.0 * get_value(i, 0)).exp());
        assert_scores(x, &[0.0, -1.0], |x, out| score(x, constants, out), log_density);
    });
}
