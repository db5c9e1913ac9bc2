//! The named parameters of a linear system.

use super::regression::{FreeParameterMask, LinearGaussianParameters};
use super::structure::{InitialMode, LinearStructure, SystemParameters};
use crate::family::Quantity;

/// The names of a map's matrix, offset, control matrix, variances and correlations.
const NAMES: [[&str; 5]; 2] = [
    [
        "transition",
        "transition_offset",
        "transition_control",
        "transition_variance",
        "transition_correlation",
    ],
    [
        "emission",
        "emission_offset",
        "emission_control",
        "emission_variance",
        "emission_correlation",
    ],
];

/// Appends the free parameters of `map` to `out`. The rows of an emission are columns of the data.
fn list_free_parameters(
    map: &LinearGaussianParameters,
    free: &FreeParameterMask,
    is_emission: bool,
    out: &mut Vec<Quantity>,
) {
    let ([matrix, offset, control, variance, correlation], (rows, n)) =
        (NAMES[usize::from(is_emission)], free.shape);
    let add_index = |quantity: Quantity, i: usize| match (rows, is_emission) {
        (1, _) => quantity,
        (_, true) => quantity.column(i),
        (_, false) => quantity.index(i),
    };
    for (i, j) in free.coefficients() {
        let entry = |name| add_index(Quantity::real(name, map.coefficients[(i, j)]), i);
        out.push(match j.checked_sub(n) {
            None if n == 1 => entry(matrix),
            None => entry(matrix).index(j),
            Some(0) => entry(offset),
            Some(input) => entry(control).index(input - 1),
        });
    }
    let (noise, free_noise_rows) =
        (&map.lower * map.lower.transpose(), if free.noise { &free.rows[..] } else { &[] });
    out.extend(
        free_noise_rows.iter().map(|&i| add_index(Quantity::positive(variance, noise[(i, i)]), i)),
    );
    for (k, &i) in free_noise_rows.iter().enumerate().filter(|_| free.correlations) {
        for &j in &free_noise_rows[k + 1..] {
            let value = noise[(i, j)]
                / (noise[(i, i)].sqrt() * noise[(j, j)].sqrt()).max(f64::MIN_POSITIVE);
            out.push(add_index(
                add_index(Quantity::correlation(correlation, value.clamp(-1.0, 1.0)), i),
                j,
            ));
        }
    }
}

impl LinearStructure {
    /// The parameters at `p` that a fit may change.
    pub fn list_parameters(&self, p: &[f64]) -> Vec<Quantity> {
        let SystemParameters { initial, dynamics, emission } = self.unpack(p);
        let mut out = Vec::new();
        list_free_parameters(&dynamics, &self.free_dynamics, false, &mut out);
        list_free_parameters(&emission, &self.free_emission, true, &mut out);
        let means = initial.coefficients.iter().filter(|_| self.initial_mode != InitialMode::Held);
        out.extend(
            means.enumerate().map(|(i, &mean)| Quantity::real("initial_mean", mean).index(i)),
        );
        out
    }
}
