//! Estimation of overdispersion: the variance of the counts relative to that of their family.

use crate::numeric::parallel;
use crate::population::trials::Trials;

const ROWS_PER_TASK: usize = 1024;

/// Each neuron's sum of squared residuals over the sum of its model's variances, corrected for
/// `parameter_count` fitted coefficients, and at least 1.
///
/// `write_moments` writes every neuron's mean and variance in a unit of time, for the stimulus of a row.
/// Its slices are padded to whole vectors.
pub(super) fn estimate_dispersions(
    trials: &Trials,
    parameter_count: f64,
    write_moments: impl Fn(usize, &mut [f64], &mut [f64]) + Sync,
) -> Vec<f64> {
    let (neuron_count, rows) = (trials.neurons(), trials.list_usable_rows());
    let sum_rows = |rows: &[usize]| {
        let [mut means, mut variances, mut squares, mut expected] = [(); 4]
            .map(|()| vec![0.0; neuron_count.next_multiple_of(crate::simd::Block::<f64>::TILE)]);
        for &row in rows {
            write_moments(row, &mut means, &mut variances);
            let (weight, duration) = (trials.weights[row], trials.durations[row]);
            for ((square, count), mean) in squares.iter_mut().zip(trials.response(row)).zip(&means)
            {
                *square += weight * (count - duration * mean).powi(2);
            }
            crate::numeric::linalg::add_scaled(&mut expected, weight * duration, &variances);
        }
        (squares, expected)
    };
    let sums: Vec<_> = parallel::map(rows.chunks(ROWS_PER_TASK), sum_rows);
    let observation_count: f64 = trials.weights.iter().sum();
    let correction = observation_count / (observation_count - parameter_count).max(1.0);
    let estimate = |neuron: usize| {
        let squares: f64 = sums.iter().map(|sums| sums.0[neuron]).sum();
        (correction * squares / sums.iter().map(|sums| sums.1[neuron]).sum::<f64>()).max(1.0)
    };
    (0..neuron_count).map(estimate).collect()
}
