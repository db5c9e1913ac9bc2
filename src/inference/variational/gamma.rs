//! Gamma and Dirichlet factors. Their inputs are the logarithms of gamma variables.

use super::factor::{Draws, Factor, FactorNoise, MAX_MAGNITUDE, Sizes};
use crate::linalg::vector::{add_scaled, dot, sum};
use crate::numeric::special::{
    digamma_deficit, exp_m1_mx, ln_gamma_excess, log_sum_exp, trigamma_excess,
};

/// A gamma variable is one whose shape is larger by this much, times this many powers of uniform variables.
const SHAPE_BOOST: usize = 8;

/// The logarithm of a gamma variable with mean 1, as a smooth function of its shape and of noise.
///
/// The variable with the larger shape is the cube of a normal one (Wilson and Hilferty, 1931). That shifts the
/// mean of the logarithm by less than 1e-3, and the control variate cancels the shift for a gamma target.
struct LogGamma {
    shape: f64,
    /// The larger shape, less 1/3.
    base: f64,
    offset: f64,
    normal_scale: f64,
    exponential_weights: [f64; SHAPE_BOOST],
    /// The derivatives of those weights with respect to the shape, negated.
    squared_weights: [f64; SHAPE_BOOST],
}

impl LogGamma {
    fn new(log_shape: f64) -> Self {
        let (shape, boost) = (log_shape.exp(), SHAPE_BOOST as f64 - 1.0 / 3.0);
        let exponential_weights = std::array::from_fn(|index| (shape + index as f64).recip());
        Self {
            shape,
            base: shape + boost,
            offset: (boost / shape).ln_1p(),
            normal_scale: (9.0 * (shape + boost)).sqrt().recip(),
            exponential_weights,
            squared_weights: exponential_weights.map(|weight| weight * weight),
        }
    }

    /// The draw from noise value `index`.
    fn transform(&self, noise: FactorNoise<'_>, index: usize) -> f64 {
        let exponentials = &noise.exponentials[index * SHAPE_BOOST..][..SHAPE_BOOST];
        self.offset + 3.0 * (self.normal_scale * noise.normals[index]).ln_1p()
            - dot(&self.exponential_weights, exponentials)
    }

    /// The derivative of that draw with respect to the log of the shape.
    fn differentiate(&self, noise: FactorNoise<'_>, index: usize) -> f64 {
        let exponentials = &noise.exponentials[index * SHAPE_BOOST..][..SHAPE_BOOST];
        let excess = self.normal_scale * noise.normals[index];
        (self.shape - self.base - 1.5 * self.shape * excess / (1.0 + excess)) / self.base
            + self.shape * dot(&self.squared_weights, exponentials)
    }
}

/// The log of the shape at which draws vary by the fraction `scale`, or by 30% if that is more.
fn get_initial_log_shape(scale: f64) -> f64 {
    -2.0 * scale.max(0.3).ln()
}

/// Whether a shape is outside about 1e-8 to 1e12, where rounding error swamps the log-density.
fn is_shape_degenerate(log_shape: f64) -> bool {
    !(-18.0..28.0).contains(&log_shape)
}

/// A gamma distribution. The parameters are the logarithms of its shape and of its mean.
#[derive(Clone, Copy, Debug)]
pub(super) struct GammaFactor {
    /// Whether the shape is fixed at 1.
    pub is_exponential: bool,
}

impl GammaFactor {
    /// The change in each parameter along a unit tangent.
    fn get_frame(&self, at: &[f64]) -> [f64; 2] {
        let shape = at[0].exp();
        [
            if self.is_exponential { 0.0 } else { (shape * trigamma_excess(shape)).sqrt().recip() },
            shape.sqrt().recip(),
        ]
    }
}

/// The shape and the rate of the control variate. Without an `anchor`, it is flat in the logarithm.
fn get_control_variate(anchor: Option<&[f64]>) -> [f64; 2] {
    anchor.map_or([0.0, 0.0], |anchor| [anchor[0].exp(), (anchor[0] - anchor[1]).exp()])
}

impl Factor for GammaFactor {
    fn get_sizes(&self) -> Sizes {
        let dimension = 2 - usize::from(self.is_exponential);
        Sizes {
            dimension,
            parameters: 2,
            standard: dimension,
            inputs: 1,
            exponentials: SHAPE_BOOST,
        }
    }

    fn write_start(&self, scale: f64, noise: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&[
            if self.is_exponential { 0.0 } else { get_initial_log_shape(scale) },
            scale * noise[0],
        ]);
    }

    fn convert_to_standard(&self, at: &[f64], out: &mut [f64]) {
        out[0] = at[0].exp();
        out[out.len() - 1] = (at[0] - at[1]).exp();
    }

    fn convert_from_standard(&self, standard: &[f64], out: &mut [f64]) {
        out[0] = if self.is_exponential { 0.0 } else { standard[0].ln() };
        out[1] = out[0] - standard[standard.len() - 1].ln();
    }

    fn is_degenerate(&self, at: &[f64]) -> bool {
        is_shape_degenerate(at[0]) || at[1].abs() > MAX_MAGNITUDE.ln()
    }

    fn push_log_scales(&self, at: &[f64], out: &mut Vec<f64>) {
        out.push(at[0]);
    }

    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) {
        let frame = self.get_frame(at);
        (0..2).for_each(|j| out[j] = at[j] + frame[j] * tangent[j]);
    }

    fn write_displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) {
        let frame = self.get_frame(from);
        (0..2)
            .for_each(|j| out[j] = if frame[j] > 0.0 { (to[j] - from[j]) / frame[j] } else { 0.0 });
    }

    fn write_inputs(&self, at: &[f64], noise: FactorNoise<'_>, out: &mut [f64]) {
        let variable = LogGamma::new(at[0]);
        out.iter_mut()
            .enumerate()
            .for_each(|(index, out)| *out = at[1] + variable.transform(noise, index));
    }

    fn subtract_log_densities(
        &self,
        at: &[f64],
        _: FactorNoise<'_>,
        inputs: &[f64],
        out: &mut [f64],
    ) {
        let (shape, normalizer) = (at[0].exp(), ln_gamma_excess(at[0].exp()));
        out.iter_mut()
            .zip(inputs)
            .for_each(|(out, log)| *out += normalizer + shape * exp_m1_mx(log - at[1]) + log);
    }

    fn accumulate(
        &self,
        at: &[f64],
        anchor: Option<&[f64]>,
        draws: Draws<'_>,
        sums: &mut [f64],
    ) -> f64 {
        let (variable, [anchor_shape, anchor_rate]) =
            (LogGamma::new(at[0]), get_control_variate(anchor));
        let mut total = 0.0;
        for (index, (log, gradient)) in draws.inputs.iter().zip(draws.gradients).enumerate() {
            let linear_term = if anchor.is_some() { anchor_rate * log.exp() } else { 0.0 };
            let residual = gradient - (anchor_shape - 1.0) + linear_term;
            sums[0] += residual * variable.differentiate(draws.noise, index);
            sums[1] += residual;
            total += linear_term - (anchor_shape - 1.0) * log;
        }
        total
    }

    fn finish_gradient(&self, at: &[f64], anchor: Option<&[f64]>, averages: &mut [f64]) -> f64 {
        let (shape, frame, [anchor_shape, anchor_rate]) =
            (at[0].exp(), self.get_frame(at), get_control_variate(anchor));
        let linear_term = anchor_rate * at[1].exp();
        averages[0] = frame[0] * (averages[0] - (shape - anchor_shape) * trigamma_excess(shape));
        averages[1] = frame[1] * (averages[1] + anchor_shape - linear_term);
        ln_gamma_excess(shape)
            + (shape - anchor_shape) * digamma_deficit(shape)
            + anchor_shape * at[1]
            - linear_term
    }
}

/// A Dirichlet distribution of `size` proportions, which are normalized gamma variables. The parameters are
/// the logarithms of its concentrations.
#[derive(Clone, Copy, Debug)]
pub(super) struct DirichletFactor {
    pub size: usize,
}

/// The Fisher metric `D (I - w wᵀ) D` of the log concentrations, with the diagonal of `D` in `scales`.
struct DirichletMetric {
    scales: Vec<f64>,
    w: Vec<f64>,
}

impl DirichletMetric {
    fn new(at: &[f64]) -> Self {
        let total_trigamma = xsf::trigamma(at.iter().map(|x| x.exp()).sum::<f64>());
        let compute_entries = |x: &f64| {
            let trigamma = xsf::trigamma(x.exp());
            (x.exp() * trigamma.sqrt(), (total_trigamma / trigamma).sqrt())
        };
        let (scales, w) = at.iter().map(compute_entries).unzip();
        Self { scales, w }
    }

    /// Multiplies `vector` by `(I - w wᵀ)` to the power `exponent`.
    fn apply_power(&self, exponent: f64, vector: &mut [f64]) {
        let square = dot(&self.w, &self.w);
        let weight =
            ((1.0 - square).max(f64::EPSILON).powf(exponent) - 1.0) * dot(&self.w, vector) / square;
        add_scaled(vector, weight, &self.w);
    }

    fn divide_by_scales(&self, vector: &mut [f64]) {
        vector.iter_mut().zip(&self.scales).for_each(|(x, scale)| *x /= scale);
    }
}

impl DirichletFactor {
    /// The concentrations at `at`, or all 0 without it.
    fn get_concentrations(&self, at: Option<&[f64]>) -> Vec<f64> {
        (0..self.size).map(|j| at.map_or(0.0, |at| at[j].exp())).collect()
    }
}

fn compute_log_beta(concentrations: &[f64]) -> f64 {
    concentrations.iter().map(|&x| xsf::gammaln(x)).sum::<f64>() - xsf::gammaln(sum(concentrations))
}

/// `Σ (concentrations - 1) log x` for the proportions `x` of the variables with these `logs`, and the log of their sum.
fn compute_log_kernel(concentrations: &[f64], logs: &[f64]) -> (f64, f64) {
    let (maximum, excess) = log_sum_exp(logs.iter().copied());
    let terms = concentrations
        .iter()
        .zip(logs)
        .map(|(alpha, log)| (alpha - 1.0) * (log - maximum - excess));
    (terms.sum(), maximum + excess)
}

impl Factor for DirichletFactor {
    fn get_sizes(&self) -> Sizes {
        Sizes {
            dimension: self.size,
            parameters: self.size,
            standard: self.size,
            inputs: self.size,
            exponentials: self.size * SHAPE_BOOST,
        }
    }

    fn write_start(&self, scale: f64, noise: &[f64], out: &mut [f64]) {
        out.iter_mut()
            .zip(noise)
            .for_each(|(out, noise)| *out = scale * noise + get_initial_log_shape(scale));
    }

    fn convert_to_standard(&self, at: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&self.get_concentrations(Some(at)));
    }

    fn convert_from_standard(&self, standard: &[f64], out: &mut [f64]) {
        out.iter_mut().zip(standard).for_each(|(out, x)| *out = x.ln());
    }

    fn is_degenerate(&self, at: &[f64]) -> bool {
        at.iter().any(|&log_shape| is_shape_degenerate(log_shape))
    }

    fn push_log_scales(&self, at: &[f64], out: &mut Vec<f64>) {
        out.extend(at);
    }

    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) {
        let metric = DirichletMetric::new(at);
        out.copy_from_slice(tangent);
        metric.apply_power(-0.5, out);
        metric.divide_by_scales(out);
        add_scaled(out, 1.0, at);
    }

    fn write_displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) {
        let metric = DirichletMetric::new(from);
        (0..self.size).for_each(|j| out[j] = (to[j] - from[j]) * metric.scales[j]);
        metric.apply_power(0.5, out);
    }

    fn write_inputs(&self, at: &[f64], noise: FactorNoise<'_>, out: &mut [f64]) {
        for (j, &log_shape) in at.iter().enumerate() {
            let variable = LogGamma::new(log_shape);
            (j..out.len())
                .step_by(self.size)
                .for_each(|index| out[index] = log_shape + variable.transform(noise, index));
        }
    }

    fn subtract_log_densities(
        &self,
        at: &[f64],
        _: FactorNoise<'_>,
        inputs: &[f64],
        out: &mut [f64],
    ) {
        let concentrations = self.get_concentrations(Some(at));
        let log_beta = compute_log_beta(&concentrations);
        for (out, logs) in out.iter_mut().zip(inputs.chunks_exact(self.size)) {
            *out += log_beta - compute_log_kernel(&concentrations, logs).0;
        }
    }

    fn accumulate(
        &self,
        at: &[f64],
        anchor: Option<&[f64]>,
        draws: Draws<'_>,
        sums: &mut [f64],
    ) -> f64 {
        let variables = Vec::from_iter(at.iter().map(|&log_shape| LogGamma::new(log_shape)));
        let control = self.get_concentrations(anchor);
        let (total_exponent, mut total) = (sum(&control) - self.size as f64, 0.0);
        for (start, logs) in (0..).step_by(self.size).zip(draws.inputs.chunks_exact(self.size)) {
            let (log_kernel, log_total) = compute_log_kernel(&control, logs);
            for (j, variable) in variables.iter().enumerate() {
                let residual = draws.gradients[start + j] - (control[j] - 1.0)
                    + total_exponent * (logs[j] - log_total).exp();
                sums[j] += residual * (1.0 + variable.differentiate(draws.noise, start + j));
            }
            total -= log_kernel;
        }
        total
    }

    fn finish_gradient(&self, at: &[f64], anchor: Option<&[f64]>, averages: &mut [f64]) -> f64 {
        let (concentrations, control) =
            (self.get_concentrations(Some(at)), self.get_concentrations(anchor));
        let (total, excess_total) = (sum(&concentrations), sum(&concentrations) - sum(&control));
        let mut value = compute_log_beta(&concentrations) + excess_total * xsf::digamma(total);
        for ((average, &alpha), control) in averages.iter_mut().zip(&concentrations).zip(control) {
            *average -= alpha
                * ((alpha - control) * xsf::trigamma(alpha) - excess_total * xsf::trigamma(total));
            value -= (alpha - control) * xsf::digamma(alpha);
        }
        let metric = DirichletMetric::new(at);
        metric.divide_by_scales(averages);
        metric.apply_power(-0.5, averages);
        value
    }
}
