//! The M step of a chain that begins in its stationary distribution `π`.
//!
//! It raises `Σ nᵢⱼ log Aᵢⱼ + Σ gᵢ log πᵢ(A)`, which has no closed form. With `Z = (I - A + 1π)⁻¹`
//! and `h = Z (g / π)`, the second sum has the derivative `πᵢ hⱼ` in `Aᵢⱼ`.

use nalgebra::{DMatrix, DVector};

use super::maximization::write_log_fractions;
use crate::filtering::MarkovChain;
use crate::numeric::special::times;

/// Adds to the transition `counts` those that have the gradient of the first states' term, at the transition
/// log-probabilities `log_values`. `None` if the chain is too nearly reducible.
pub(crate) fn add_stationary_counts(
    initial_counts: &[f64],
    log_stationary: &[f64],
    log_values: &[f64],
    counts: &mut [f64],
) -> Option<()> {
    let k = initial_counts.len();
    let system = DMatrix::from_fn(k, k, |i, j| {
        f64::from(i == j) - log_values[i * k + j].exp() + log_stationary[j].exp()
    });
    let ratios = DVector::from_fn(k, |j, _| times(initial_counts[j], (-log_stationary[j]).exp()));
    let h = system.lu().solve(&ratios)?;
    for (index, count) in counts.iter_mut().enumerate() {
        // A constant added to a row's derivatives changes no fixed point, and this one keeps them positive.
        *count += (log_stationary[index / k] + log_values[index]).exp() * (h[index % k] - h.min());
    }
    Some(())
}

/// Improves the transition log-probabilities `log_values` in place, given the expected `transitions` and
/// `initial_counts`, by fixed-point iterations with step halving.
pub(super) fn maximize_with_stationary_start(
    transitions: &[f64],
    initial_counts: &[f64],
    log_values: &mut [f64],
) {
    const ITERATION_COUNT: usize = 3;
    const MAX_HALVING_COUNT: i32 = 12;
    let k = initial_counts.len();
    let evaluate = |log_values: &[f64]| {
        let log_stationary: Vec<f64> =
            MarkovChain::of_log_probabilities(log_values).stationary().ok()?.log_values().collect();
        let terms =
            transitions.iter().zip(log_values).chain(initial_counts.iter().zip(&log_stationary));
        Some((terms.map(|(&count, &log)| times(count, log)).sum::<f64>(), log_stationary))
    };
    let iterate = |log_values: &[f64]| {
        let (old_objective, log_stationary) = evaluate(log_values)?;
        let mut counts = transitions.to_vec();
        add_stationary_counts(initial_counts, &log_stationary, log_values, &mut counts)?;
        let mut target = log_values.to_vec();
        (counts.chunks_exact(k).zip(target.chunks_exact_mut(k)))
            .for_each(|(counts, row)| write_log_fractions(counts, row));
        let interpolate_step = |halvings: i32| {
            let fraction = 0.5_f64.powi(halvings);
            let interpolate =
                |(a, b): (&f64, &f64)| ((1.0 - fraction) * a.exp() + fraction * b.exp()).ln();
            log_values.iter().zip(&target).map(interpolate).collect::<Vec<_>>()
        };
        (0..MAX_HALVING_COUNT).map(interpolate_step).find(|log_values| {
            evaluate(log_values).is_some_and(|(new_objective, _)| new_objective >= old_objective)
        })
    };
    for _ in 0..ITERATION_COUNT {
        let Some(improved) = iterate(log_values) else { break };
        log_values.copy_from_slice(&improved);
    }
}
