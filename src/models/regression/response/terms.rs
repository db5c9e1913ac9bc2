//! The log-density of each row of a block, and its score and information in each predictor.
//!
//! A formula takes `θ`, the mean on the scale of the family's base link. Shapes are logarithms.

use super::{Density, ResponseKind};
use crate::numeric::special::{digamma_deficit, excess_over_ln, ln_gamma_excess, trigamma_excess};
use crate::numeric::with_scratch;
use crate::simd::Block;
use crate::simd::dispatch::*;
use crate::simd::elementwise::all_finite;
use crate::simd::math::{self, RUN, exp_above_run, exp_run, ln, ln_normal, ln_run, reciprocals};
use crate::simd::tile::{load_run, unrolled};

/// `θ` is limited to this magnitude under an exponential, so that the square of a mean is finite.
const MAX_LOG_MEAN: f64 = 330.0;

/// A log-density, and then a score and an information for each predictor: the mean, the shapes, and the zeros.
#[derive(Default)]
pub struct Terms(pub Block<f64>);

impl Terms {
    pub fn reshape(&mut self, row_count: usize, predictor_count: usize) {
        self.0.reshape(row_count, 1 + 2 * predictor_count);
    }

    pub fn log_density(&self) -> &[f64] {
        self.0.column(0)
    }

    pub fn score(&self, predictor: usize) -> &[f64] {
        self.0.column(1 + 2 * predictor)
    }

    pub fn information(&self, predictor: usize) -> &[f64] {
        self.0.column(2 + 2 * predictor)
    }

    /// Each column in turn.
    pub fn iter_columns_mut(&mut self) -> impl Iterator<Item = &mut [f64]> {
        let row_count = self.0.padded_rows();
        let (values, stride) = self.0.values_mut();
        values.chunks_exact_mut(stride).map(move |column| &mut column[..row_count])
    }

    /// Sets `row` to `log_density`, with no score or information.
    pub fn clear_row(&mut self, row: usize, log_density: f64) {
        self.iter_columns_mut().for_each(|column| column[row] = 0.0);
        self.0.column_mut(0)[row] = log_density;
    }
}

/// The columns of one response under one component.
#[derive(Clone, Copy)]
pub struct TermsRequest<'a> {
    /// NaN where it is missing.
    pub y: &'a [f64],
    pub trials: &'a [f64],
    /// The linear predictor of the mean.
    pub eta: &'a [f64],
    /// The log-odds of a zero, if the family has a model of them.
    pub zero_logits: &'a [f64],
    pub shapes: &'a [f64],
}

impl ResponseKind {
    /// Writes the terms, without the base measure. A mean outside the family's range has probability zero.
    pub fn write_terms(&self, request: TermsRequest<'_>, terms: &mut Terms) {
        let base = self.density.get_base_link();
        if self.link == base {
            self.write_base_terms(request, terms);
        } else {
            with_scratch([request.y.len(); 2], |[theta, derivatives]| {
                for (i, &eta) in request.eta.iter().enumerate() {
                    [theta[i], derivatives[i]] = self.link.convert(base, eta);
                }
                self.write_base_terms(TermsRequest { eta: theta, ..request }, terms);
                for (i, derivative) in derivatives.iter().enumerate() {
                    terms.0.column_mut(1)[i] *= derivative;
                    terms.0.column_mut(2)[i] *= derivative * derivative;
                    if !(theta[i] + derivative).is_finite() {
                        terms.clear_row(i, f64::NEG_INFINITY);
                    }
                }
            });
        }
        if !all_finite(request.y) {
            (0..request.y.len())
                .filter(|&i| request.y[i].is_nan())
                .for_each(|i| terms.clear_row(i, 0.0));
        }
    }
}

/// Stores the vectors that `$body` returns, for each vector of the named input columns, to the columns of `$terms`.
macro_rules! for_each_vector {
    ($simd:ident, $terms:ident, ($($name:ident = $input:expr),+) => $body:expr) => {{
        let row_count = $terms.0.padded_rows();
        let (values, stride) = $terms.0.values_mut();
        for offset in vectors::<S, f64>(row_count) {
            $(let $name = load::<S, f64>($simd, $input, offset);)+
            for (column, value) in $body.into_iter().enumerate() {
                store::<S, f64>(value, values, column * stride + offset);
            }
        }
    }};
}

#[inline(always)]
fn exp<S: Simd>(x: Lanes<f64, S>) -> Lanes<f64, S> {
    exp_run::<S, f64, 1>([x.max(-MAX_LOG_MEAN).min(MAX_LOG_MEAN)])[0]
}

/// `log(1 + u)`, `1 / (1 + u)` and `log(1 + u) - u / (1 + u)`, without cancellation for small `u`.
#[inline(always)]
fn compute_log_terms<S: Simd>(u: Lanes<f64, S>) -> [Lanes<f64, S>; 3] {
    let log = ln_normal::<S, f64>(u + 1.0);
    let inverse = constant::<S, f64>(u.token(), 1.0) / (u + 1.0);
    let (excess, is_small) = (math::excess_over_ln::<S, f64>(u, log), u.simd_lt(0.29));
    [
        is_small.select(u - excess, log),
        inverse,
        is_small.select(u * u * inverse - excess, log - u * inverse),
    ]
}

plain_kernel!(
    fn write_normal_terms(simd: S, request: TermsRequest<'_>, terms: &mut Terms) {
        let precision = constant::<S, f64>(simd, (-request.shapes[0]).exp());
        let half = constant::<S, f64>(simd, 0.5);
        for_each_vector!(simd, terms, (y = request.y, theta = request.eta) => {
            let score = (y - theta) * precision;
            let deviance = score * (y - theta);
            [-half * (deviance + request.shapes[0]), score, precision, half * deviance - half, half]
        });
    }
);

plain_kernel!(
    fn write_poisson_terms(simd: S, request: TermsRequest<'_>, terms: &mut Terms) {
        for_each_vector!(simd, terms, (y = request.y, theta = request.eta) => {
            let mean = exp::<S>(theta);
            [y * theta.min(MAX_LOG_MEAN) - mean, y - mean, mean]
        });
    }
);

plain_kernel!(
    /// The terms of `y` successes in `trials`, at the log-odds `eta`.
    pub(super) fn write_binomial_terms(simd: S, request: TermsRequest<'_>, terms: &mut Terms) {
        let row_count = terms.0.padded_rows();
        let (values, stride) = terms.0.values_mut();
        // Each function is a long chain of dependent operations, so several vectors go through it together.
        for offset in (0..row_count).step_by(RUN * lanes::<S, f64>()) {
            let theta = load_run::<S, f64, RUN>(simd, request.eta, offset);
            let odds =
                exp_above_run::<S, f64, RUN>(unrolled!(RUN, |v| -theta[v].abs()), -MAX_LOG_MEAN);
            let totals = unrolled!(RUN, |v| odds[v] + 1.0);
            let (inverses, logs) =
                (reciprocals::<S, f64, RUN>(totals), ln_run::<S, f64, RUN>(totals));
            for (v, offset) in (offset..).step_by(lanes::<S, f64>()).take(RUN).enumerate() {
                let (y, trials) = (
                    load::<S, f64>(simd, request.y, offset),
                    load::<S, f64>(simd, request.trials, offset),
                );
                let is_positive = theta[v].simd_gt(0.0);
                // The difference from the likelier extreme, and the expected number of the rarer outcome.
                let (excess, rare_count) =
                    (is_positive.select(y - trials, y), trials * odds[v] * inverses[v]);
                store::<S, f64>(excess * theta[v] - trials * logs[v], values, offset);
                store::<S, f64>(
                    excess + is_positive.select(rare_count, -rare_count),
                    values,
                    stride + offset,
                );
                store::<S, f64>(rare_count * inverses[v], values, 2 * stride + offset);
            }
        }
    }
);

plain_kernel!(
    fn write_gamma_terms(simd: S, request: TermsRequest<'_>, terms: &mut Terms) {
        let shape = (-request.shapes[0]).exp();
        let (log_normalizer, deficit) = (ln_gamma_excess(shape), digamma_deficit(shape));
        let information = [shape, shape * trigamma_excess(shape)];
        for_each_vector!(simd, terms, (y = request.y, theta = request.eta) => {
            let ratio = y * exp::<S>(-theta);
            let deviance = math::excess_over_ln::<S, f64>(ratio - 1.0, ln::<S, f64>(ratio));
            [
                -deviance * shape - log_normalizer,
                (ratio - 1.0) * shape,
                constant::<S, f64>(simd, information[0]),
                (deviance - deficit) * shape,
                constant::<S, f64>(simd, information[1]),
            ]
        });
    }
);

plain_kernel!(
    fn write_inverse_gaussian_terms(simd: S, request: TermsRequest<'_>, terms: &mut Terms) {
        let (shape, half) = ((-request.shapes[0]).exp(), constant::<S, f64>(simd, 0.5));
        for_each_vector!(simd, terms, (y = request.y, theta = request.eta) => {
            let inverse_mean = exp::<S>(-theta);
            let (excess, information) = (y * inverse_mean - 1.0, inverse_mean * shape);
            let deviance = excess * excess * shape / y;
            [-half * (deviance + request.shapes[0]), excess * information, information, half * deviance - half, half]
        });
    }
);

/// `log Γ(y + r) - log Γ(r) - y log r`, and its derivative in `-log r`.
fn compute_gamma_ratio(y: f64, r: f64) -> [f64; 2] {
    let excess = r * excess_over_ln(y / r);
    [
        ln_gamma_excess(y + r) - ln_gamma_excess(r) + y * (y / r).ln_1p() - excess,
        excess + r * (digamma_deficit(y + r) - digamma_deficit(r)),
    ]
}

plain_kernel!(
    /// The shape's information is its squared score, which stays positive near the Poisson limit.
    fn write_negative_binomial_terms(
        simd: S,
        request: TermsRequest<'_>,
        ratios: [&[f64]; 2],
        terms: &mut Terms,
    ) {
        let alpha = request.shapes[0].exp();
        for_each_vector!(simd, terms, (y = request.y, theta = request.eta, ratio = ratios[0], derivative = ratios[1]) => {
            let mean = exp::<S>(theta);
            let [log, inverse, difference] = compute_log_terms::<S>(mean * alpha);
            let shape_score = derivative - y * mean * alpha * inverse + difference * alpha.recip();
            [
                ratio + y * theta.min(MAX_LOG_MEAN) - (y + alpha.recip()) * log,
                (y - mean) * inverse,
                mean * inverse,
                shape_score,
                shape_score * shape_score,
            ]
        });
    }
);

plain_kernel!(
    /// The information of the location and the scale is that of EM's complete data.
    fn write_student_terms(simd: S, request: TermsRequest<'_>, degrees: f64, terms: &mut Terms) {
        let (precision, half) = ((-request.shapes[0]).exp(), constant::<S, f64>(simd, 0.5));
        let [ratio, derivative] = compute_gamma_ratio(0.5, 0.5 * degrees);
        let (alpha, column_count) = (degrees.recip(), 3 + 2 * request.shapes.len());
        for_each_vector!(simd, terms, (y = request.y, theta = request.eta) => {
            let square = (y - theta) * (y - theta) * precision;
            let [log, inverse, difference] = compute_log_terms::<S>(square * alpha);
            let weight = inverse * (1.0 + alpha);
            let degrees_score = half * (difference * degrees - square * alpha * inverse) + derivative;
            [
                -half * (log * (degrees + 1.0) + request.shapes[0]) + ratio,
                weight * (y - theta) * precision,
                weight * precision,
                half * weight * square - half,
                half,
                degrees_score,
                degrees_score * degrees_score,
            ]
            .into_iter()
            .take(column_count)
        });
    }
);

impl Density {
    /// Writes the terms of the mean and the shapes, where `request.eta` is `θ`.
    pub(super) fn write_terms(&self, request: TermsRequest<'_>, terms: &mut Terms) {
        match self {
            Self::Normal => write_normal_terms(request, terms),
            Self::Poisson => write_poisson_terms(request, terms),
            Self::Binomial { .. } => write_binomial_terms(request, terms),
            Self::Gamma => write_gamma_terms(request, terms),
            Self::InverseGaussian => write_inverse_gaussian_terms(request, terms),
            Self::StudentT { known_degrees } => {
                write_student_terms(
                    request,
                    known_degrees.unwrap_or_else(|| (-request.shapes[1]).exp()),
                    terms,
                );
            }
            Self::NegativeBinomial => {
                with_scratch([request.y.len(); 2], |[ratios, derivatives]| {
                    let (size, mut table) = ((-request.shapes[0]).exp(), [None; 256]);
                    for (i, &y) in request.y.iter().enumerate() {
                        let compute = || compute_gamma_ratio(y.max(0.0), size);
                        [ratios[i], derivatives[i]] = table
                            .get_mut(y as usize)
                            .map_or_else(compute, |entry| *entry.get_or_insert_with(compute));
                    }
                    write_negative_binomial_terms(request, [ratios, derivatives], terms);
                })
            }
            Self::Custom(family) => family.write_terms(request, terms),
            Self::Categorical { .. } => unreachable!("the kernel evaluates a categorical response"),
        }
    }
}
