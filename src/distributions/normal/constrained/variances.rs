//! The variances along given axes, under a constraint on their volume and shape.
//!
//! They minimize `Σₖ nₖ Σᵢ (log aₖᵢ + sₖᵢ / aₖᵢ)` subject to `aₖᵢ ≥ fₖᵢ`, for the weights `n`, the sample
//! variances `s` and the floors `f`. Each list holds one component's axes after another's.

use super::structure::{CovarianceStructure, Sharing};
use crate::numeric::{Buffer, zeros};

/// The data of that problem. The `weights` sum to 1.
#[derive(Clone, Copy)]
pub(super) struct AxisMoments<'a> {
    pub weights: &'a [f64],
    pub sample_variances: &'a [f64],
    pub floors: &'a [f64],
}

impl AxisMoments<'_> {
    fn axis_count(self) -> usize {
        self.floors.len() / self.weights.len()
    }

    /// Writes the minimum to `variances`.
    pub fn estimate(self, structure: CovarianceStructure, variances: &mut [f64]) {
        match (structure.volume(), structure.shape()) {
            (Sharing::Equal, Sharing::Varying) => self.estimate_equal_volumes(variances),
            (Sharing::Equal, _) => {
                let shape = self.estimate_shape(&vec![1.0; self.weights.len()]);
                variances.chunks_exact_mut(shape.len()).for_each(|out| out.copy_from_slice(&shape));
            }
            (_, Sharing::Equal) => self.estimate_proportional(variances),
            _ => (variances.iter_mut().zip(self.sample_variances).zip(self.floors))
                .for_each(|((out, variance), &floor)| *out = variance.max(floor)),
        }
    }

    /// Whether one of `variances` is at its floor.
    pub fn is_floored(self, variances: &[f64]) -> bool {
        variances.iter().zip(self.floors).any(|(variance, floor)| *variance <= 1.001 * floor)
    }

    /// The objective at `variances`.
    pub fn compute_cost(self, variances: &[f64]) -> f64 {
        let d = self.axis_count();
        let components = variances.chunks_exact(d).zip(self.sample_variances.chunks_exact(d));
        let costs = components.zip(self.weights).map(|((variances, samples), weight)| {
            weight * variances.iter().zip(samples).map(|(a, s)| a.ln() + s / a).sum::<f64>()
        });
        costs.sum()
    }

    /// The best common shape, unnormalized, for components with these `volumes`.
    fn estimate_shape(self, volumes: &[f64]) -> Buffer {
        let d = self.axis_count();
        let (mut shape, mut min_shape) = (zeros::<f64>(d), zeros::<f64>(d));
        for (k, (weight, volume)) in self.weights.iter().zip(volumes).enumerate() {
            let (scale, start) = (volume.recip(), k * d);
            for i in 0..d {
                shape[i] += weight * scale * self.sample_variances[start + i];
                min_shape[i] = min_shape[i].max(scale * self.floors[start + i]);
            }
        }
        shape.iter().zip(min_shape).map(|(x, min)| x.max(min)).collect()
    }

    /// Alternates between the shape and the volumes.
    fn estimate_proportional(self, variances: &mut [f64]) {
        const MAX_ITERATION_COUNT: usize = 200;
        let d = self.axis_count();
        let mut volumes = vec![1.0; self.weights.len()];
        let mut shape = self.estimate_shape(&volumes);
        for iteration in 0..MAX_ITERATION_COUNT {
            let precisions: Buffer = shape.iter().map(|x| x.recip()).collect();
            let mut max_change = 0.0_f64;
            for (k, volume) in volumes.iter_mut().enumerate() {
                let ratios = |values: &[f64], i: usize| values[k * d + i] * precisions[i];
                let mean = (0..d).map(|i| ratios(self.sample_variances, i)).sum::<f64>() / d as f64;
                let floors = (0..d).map(|i| ratios(self.floors, i));
                // The first volumes keep only to their lowest floor, since the highest would hold them all at 1.
                let floor = floors.reduce(if iteration == 0 { f64::min } else { f64::max });
                let next = mean.max(floor.unwrap_or(0.0));
                max_change = max_change.max((next / *volume - 1.0).abs());
                *volume = next;
            }
            shape = self.estimate_shape(&volumes);
            if max_change <= 1e-8 {
                break;
            }
        }
        for (out, volume) in variances.chunks_exact_mut(d).zip(volumes) {
            out.iter_mut().zip(&shape).for_each(|(out, x)| *out = volume * x);
        }
    }

    /// The solution is `max(fₖᵢ, cₖ sₖᵢ)`, for the factors `c` that equalize the volumes and have `Σ nₖ / cₖ = 1`.
    fn estimate_equal_volumes(self, variances: &mut [f64]) {
        let d = self.axis_count();
        // A component with no variance at all takes the shape of its floors.
        let positive = self.sample_variances.iter().zip(self.floors).map(|(s, f)| s.max(1e-9 * f));
        variances.iter_mut().zip(positive).for_each(|(out, variance)| *out = variance);
        let logs: Vec<f64> = variances.iter().map(|variance| variance.ln()).collect();
        let mean = |logs: &[f64]| logs.iter().sum::<f64>() / d as f64;
        let means: Buffer = logs.chunks_exact(d).map(mean).collect();
        let volume: f64 = means.iter().zip(self.weights).map(|(log, n)| n * log.exp()).sum();
        for (variances, log) in variances.chunks_exact_mut(d).zip(&means) {
            let factor = volume / log.exp();
            variances.iter_mut().for_each(|variance| *variance *= factor);
        }
        if variances.iter().zip(self.floors).all(|(variance, floor)| variance >= floor) {
            return;
        }

        let log_floors: Vec<f64> = self.floors.iter().map(|floor| floor.ln()).collect();
        let components = || logs.chunks_exact(d).zip(log_floors.chunks_exact(d));
        let mut low = log_floors.chunks_exact(d).map(mean).fold(volume.ln(), f64::max);
        let mut high = logs.iter().chain(&log_floors).copied().fold(low, f64::max);
        // A finite interval takes about 40 bisections. An infinite one, from a zero variance, may never shrink.
        const MAX_BISECTION_COUNT: usize = 64;
        let mut bisection_count = 0;
        while high - low > 1e-9 && bisection_count < MAX_BISECTION_COUNT {
            bisection_count += 1;
            let middle = 0.5 * (low + high);
            let terms = components().zip(self.weights).map(|((logs, floors), weight)| {
                weight * (-find_log_factor(logs, floors, middle)).exp()
            });
            *if terms.sum::<f64>() > 1.0 { &mut low } else { &mut high } = middle;
        }
        for (variances, (logs, floors)) in variances.chunks_exact_mut(d).zip(components()) {
            let log_factor = find_log_factor(logs, floors, high);
            (0..d).for_each(|i| variances[i] = floors[i].max(logs[i] + log_factor).exp());
        }
    }
}

/// The `x` at which the mean of `max(log_floors, logs + x)` is `log_volume`. Newton's method from above is exact
/// after a finite number of steps, since that mean is convex and piecewise linear.
fn find_log_factor(logs: &[f64], log_floors: &[f64], log_volume: f64) -> f64 {
    let total = log_volume * logs.len() as f64;
    let (mut log_factor, mut previous_count) = (f64::INFINITY, usize::MAX);
    loop {
        let (mut sum, mut free_count) = (0.0, 0);
        for (&log, &floor) in logs.iter().zip(log_floors) {
            let is_free = log + log_factor > floor;
            sum += if is_free { log } else { floor };
            free_count += usize::from(is_free);
        }
        if free_count == 0 || free_count >= previous_count {
            return log_factor;
        }
        (log_factor, previous_count) = ((total - sum) / free_count as f64, free_count);
    }
}
