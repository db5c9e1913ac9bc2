//! The categorical family.

use nalgebra::{Dim, Dyn};
use rand::Rng;

use super::{CategoryKernel, MAX_KERNEL_LEVEL_COUNT};
use crate::data::{SUM_TOLERANCE, Support};
use crate::distributions::geodesics::{Orthant, mix_log_probabilities};
use crate::error::{require_each, require_probability};
use crate::family::batch::{Block, ColumnFormula, Kernel, Layout, Site, create_table_scorer};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{arg_max, log_sum_exp, normalize_logs, outcome_divergence, times};
use crate::numeric::{Buffer, IntoDim, Real, Scalar, require_size, zeros};
use crate::simd::column::write_exp;
use crate::{Error, Result};

/// One of `K` categories, numbered from 0. The statistic is one-hot without the last category, so
/// `θᵢ = log(pᵢ / p_last)`, `h = 1` and `ψ = log(1 + Σ e^θᵢ)`.
///
/// The standard coordinates are all `K` log-probabilities.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Categorical<K = Dyn>(K);

impl<K: Dim> Categorical<K> {
    /// The family on this many categories.
    pub fn new(categories: impl IntoDim<Dim = K>) -> Self {
        Self(categories.into_dim())
    }

    /// The number of categories.
    pub fn categories(&self) -> usize {
        self.0.value()
    }

    fn compute_log_probabilities(&self, theta: &[f64]) -> Buffer {
        let mut log_probabilities = zeros(self.categories());
        self.standard_from_natural(theta, &mut log_probabilities);
        log_probabilities
    }
}

impl Categorical {
    /// The distribution with these probabilities, which must sum to 1.
    pub fn with(probabilities: impl AsRef<[f64]>) -> Result<Point<Standard, Self>> {
        let probabilities = probabilities.as_ref();
        require_each("probability", probabilities, |name, p| require_probability(name, p))?;
        require_unit_sum(probabilities.iter().sum())?;
        Self::with_logits(probabilities.iter().map(|p| p.ln()).collect::<Buffer>())
    }

    /// The distribution whose probabilities are proportional to the exponentials of `logits`.
    pub fn with_logits(logits: impl AsRef<[f64]>) -> Result<Point<Standard, Self>> {
        let mut log_probabilities = Buffer::from(logits.as_ref());
        require_each("logit", &log_probabilities, |name, x| {
            Error::require(x < f64::INFINITY, name, x, "below infinity")
        })?;
        let log_total = normalize_logs(&mut log_probabilities);
        Error::require(log_total.is_finite(), "the largest logit", log_total, "finite")?;
        Point::new(Self::new(log_probabilities.len()), log_probabilities)
    }
}

/// From this many categories on, the SIMD exponential is faster than the scalar one.
const MIN_VECTOR_LENGTH: usize = 64;

fn write_probabilities(log_probabilities: &[f64], out: &mut [f64]) {
    match log_probabilities.len() {
        MIN_VECTOR_LENGTH.. => write_exp(log_probabilities, out),
        _ => out.iter_mut().zip(log_probabilities).for_each(|(out, log)| *out = log.exp()),
    }
}

fn sum_probabilities(log_probabilities: &[f64]) -> f64 {
    let mut probabilities = zeros(log_probabilities.len());
    write_probabilities(log_probabilities, &mut probabilities);
    probabilities.iter().sum()
}

fn require_unit_sum(sum: f64) -> Result<()> {
    Error::require((sum - 1.0).abs() <= SUM_TOLERANCE, "the sum of the probabilities", sum, 1)
}

impl<K: Dim, T: Real> Point<Standard, Categorical<K>, T> {
    /// The probability of each category.
    pub fn probabilities(&self) -> Vec<T> {
        self.coords().iter().map(|log| log.exp()).collect()
    }
}

impl<K: Dim> Manifold for Categorical<K> {
    fn dim(&self) -> usize {
        self.categories().saturating_sub(1)
    }

    fn validate(&self) -> Result<()> {
        require_size("the number of categories or components", self.categories())
    }
}

impl<K: Dim> ExponentialFamily for Categorical<K> {
    fn with_dynamic_sizes(&self) -> Box<dyn std::any::Any> {
        Box::new(Categorical(Dyn(self.0.value())))
    }

    fn support(&self, _: usize) -> Support {
        Support::up_to(self.dim() as u64)
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        (out.iter_mut().enumerate()).for_each(|(i, out)| *out = f64::from(i as f64 == x[0]));
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        eta.iter().all(|&p| p >= 0.0) && eta.iter().sum::<f64>() <= 1.0 + SUM_TOLERANCE
    }
}

/// Writes the product of the statistic's covariance and `v` to `out`. Both omit the last category.
fn covariance_mul(log_probabilities: &[f64], v: &[f64], out: &mut [f64]) {
    // Shifting by the most probable category's entry avoids cancellation when its probability is near 1.
    let origin = v.get(arg_max(log_probabilities.iter().copied())).copied().unwrap_or(0.0);
    let shifted = || v.iter().chain(&[0.0]).map(|v| v - origin).zip(log_probabilities);
    let mean: f64 = shifted().map(|(v, log)| log.exp() * v).sum();
    (out.iter_mut().zip(shifted())).for_each(|(out, (v, log))| *out = log.exp() * (v - mean));
}

impl<K: Dim> Legendre for Categorical<K> {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        let (max_term, log_scaled_sum) = log_sum_exp(theta.iter().copied().chain([0.0.into()]));
        max_term + log_scaled_sum
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        forward_via_standard(self, theta, eta);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        covariance_mul(&self.compute_log_probabilities(theta), v, out);
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        let log_probabilities = self.compute_log_probabilities(theta);
        let last_category_term = times(w.iter().sum(), (-log_probabilities[self.dim()]).exp());
        for (out, (&w, log)) in out.iter_mut().zip(w.iter().zip(&log_probabilities)) {
            *out = times(w, (-log).exp()) + last_category_term;
        }
        Ok(())
    }
}

impl<K: Dim> DuallyFlat for Categorical<K> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        let mut log_probabilities = zeros(self.categories());
        self.standard_from_mean(eta, &mut log_probabilities)?;
        Ok(-self.entropy(&log_probabilities)?)
    }
}

impl<K: Dim> Parametrized for Categorical<K> {
    fn standard_count(&self) -> usize {
        self.categories()
    }

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_each("log-probability", p, |name, x| {
            Error::require(x <= 0.0, name, x, "at most 0")
        })?;
        require_unit_sum(sum_probabilities(p))
    }

    fn renormalize(&self, p: &mut [f64]) {
        match (p.len() >= MIN_VECTOR_LENGTH).then(|| sum_probabilities(p).ln()) {
            // Only the general formula preserves `1 - p` for a probability near 1.
            Some(log_total)
                if log_total.abs() < 1.0 && p.iter().all(|&log| log - log_total < -0.1) =>
            {
                p.iter_mut().for_each(|log| *log -= log_total);
            }
            _ => drop(normalize_logs(p)),
        }
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        p[..theta.len()].copy_from_slice(theta);
        p[theta.len()] = 0.0;
        normalize_logs(p);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        if let Some(i) = p.iter().position(|log| log.is_infinite()) {
            return Err(Error::boundary(format!(
                "category {i} has probability 0, so there are no natural parameters"
            )));
        }
        (theta.iter_mut().zip(p)).for_each(|(theta, log)| *theta = log - p[p.len() - 1]);
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        (p.iter_mut().zip(eta)).for_each(|(log, eta)| *log = eta.ln());
        p[eta.len()] = (-eta.iter().sum::<f64>().min(1.0)).ln_1p();
        normalize_logs(p);
        Ok(())
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        (eta.iter_mut().zip(p)).for_each(|(eta, log)| *eta = log.exp());
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        covariance_mul(p, v, out);
        Ok(())
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        p[x[0] as usize]
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        Ok(p.iter().map(|&log| times(log.exp(), -log)).sum())
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        p.iter().zip(q).map(|(&p, &q)| outcome_divergence(p, q)).sum()
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(Orthant { trial_count: 1.0, is_logit: false })
    }

    fn interpolate_mean(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        mix_log_probabilities(p, q, time, out)
    }
}

/// The last category has a sum too: by subtraction from the others, a probability of zero would not be exact.
impl<K: Dim> Estimable for Categorical<K> {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend(
            p.iter()
                .enumerate()
                .map(|(k, &log)| Quantity::of_log_probability("probability", log).index(k)),
        );
    }

    fn sum_count(&self) -> usize {
        self.categories()
    }

    fn estimate(
        &self,
        _: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let total: f64 = sums.values.iter().sum();
        (p.iter_mut().zip(sums.values)).for_each(|(log, sum)| *log = (sum / total).ln());
        Ok(EstimateStatus::Done)
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        write_probabilities(target, gradient);
        let mut probabilities = zeros(p.len());
        write_probabilities(p, &mut probabilities);
        crate::numeric::linalg::add_scaled(gradient, -1.0, &probabilities);
        true
    }

    fn expected_sums(&self, p: &[f64], _: &[f64], out: &mut [f64]) {
        (out.iter_mut().zip(p)).for_each(|(out, log)| *out = log.exp());
    }

    /// One-hot encodes the category modulo 256, which bounds the number of features.
    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        let feature_count = self.categories().min(256);
        let start = out.len();
        out.resize(start + feature_count, if x[0].is_nan() { x[0] } else { 0.0 });
        out[start + x[0] as usize % feature_count] += 1.0;
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        if layout.sites().len() > 1
            && layout.components() > 1
            && self.categories() <= MAX_KERNEL_LEVEL_COUNT
        {
            return self.missing_data_kernel(layout);
        }
        let create_table = |(component, site): (usize, Site)| {
            let log_probabilities = &layout.coordinates(component, site)[..self.categories()];
            (site, component, log_probabilities.iter().map(|&log| T::of(log)).collect())
        };
        Box::new(LookupKernel {
            tables: layout.members().map(create_table).collect(),
            sum_stride: layout.sum_stride(),
        })
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        if self.categories() > MAX_KERNEL_LEVEL_COUNT {
            return Box::new(batch::MissingDataKernel::new(self, layout));
        }
        let sites = layout.sites().iter().map(|&site| (site, self.categories()));
        Box::new(CategoryKernel::new(layout, sites.collect()))
    }

    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        Some(create_lookup_formula(p))
    }
}

fn create_lookup_formula<T: Real>(log_probabilities: &[f64]) -> ColumnFormula<T> {
    let log_probabilities = log_probabilities.to_vec();
    create_table_scorer(log_probabilities.len() as f64 - 1.0, move |x| {
        log_probabilities[x as usize]
    })
}

#[inline(always)]
fn get_category<T: Real>(x: T) -> usize {
    x.f64() as i32 as usize
}

/// Looks each value up, at a cost that does not grow with the number of categories.
struct LookupKernel<T> {
    /// (site, component, log-probabilities).
    tables: Vec<(Site, usize, Vec<T>)>,
    sum_stride: usize,
}

impl<T: Real> Kernel<T> for LookupKernel<T> {
    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        for (site, component, table) in &self.tables {
            for (out, category) in out.column_mut(*component).iter_mut().zip(x.column(site.column))
            {
                *out += table[get_category(*category)];
            }
        }
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        for (site, c, _) in &self.tables {
            let sums = &mut sums[c * self.sum_stride + site.sum..];
            for (category, weight) in x.column(site.column).iter().zip(weights.column(*c)) {
                sums[get_category(*category)] += weight.f64();
            }
        }
    }
}

impl<K: Dim> Generative for Categorical<K> {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        super::draws::sample_indices(0.0, p.iter().copied(), rng, out);
    }
}

scalar_valued!(Categorical<K>, K: Dim);

/// The moments of the category's index.
impl<K: Dim> Moments for Categorical<K> {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p.iter().enumerate().map(|(i, log)| i as f64 * log.exp()).sum();
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        self.write_mean(p, out);
        out[0] = p.iter().enumerate().map(|(i, log)| (i as f64 - out[0]).powi(2) * log.exp()).sum();
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        out[0] = arg_max(p.iter().copied()) as f64;
        Ok(())
    }
}

/// The probabilities of the categories up to `x` and of those above it, normalized so that neither exceeds 1.
fn compute_tails(p: &[f64], x: f64) -> [f64; 2] {
    let sums = [&p[..=x as usize], &p[x as usize + 1..]]
        .map(|log_probabilities| log_probabilities.iter().fold(0.0, |sum, log| sum + log.exp()));
    sums.map(|sum| sum / (sums[0] + sums[1]))
}

impl<K: Dim> Cumulative for Categorical<K> {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        compute_tails(p, x)[0]
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        compute_tails(p, x)[1]
    }
}
