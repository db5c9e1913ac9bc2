//! Saving the parts of a hidden Markov model.

use nalgebra::DMatrix;

use super::belief::{decode_log_probability, decode_probability, encode_log_probability};
use super::{ContinuousChain, DiscreteBelief, MarkovChain, Table, require_states};
use crate::distributions::Categorical;
use crate::error::require_count;
use crate::family::{Estimable, Standard};
use crate::geometry::Point;
use crate::saving::{Storable, kind, saved};
use crate::simd::states::MIN_LINEAR_PROBABILITY;
use crate::{Result, storable};

saved!([] DiscreteBelief, [] MarkovChain, [] ContinuousChain);

fn require_logs(logs: &[f64]) -> Result<()> {
    Point::<Standard, _>::new(Categorical::new(logs.len()), logs).map(drop)
}

// A negative entry is the logarithm of a probability, which may be too small for an `f64`.
storable! {
    [] DiscreteBelief = "States";
    |belief| { probabilities: Vec<f64> = belief.values[..belief.count].to_vec() }
    {
        let plain = probabilities.iter().map(|&entry| clamp_probability(decode_probability(entry)));
        Categorical::with(plain.collect::<Vec<_>>())?;
        Ok(Self::from_encoded(probabilities.len(), 1, probabilities.into_iter().map(cell), false))
    }
}

/// Rounding may take a certain state's probability just over 1.
fn clamp_probability(probability: f64) -> f64 {
    if probability <= 1.0 + 1e-9 { probability.min(1.0) } else { probability }
}

/// An entry as a belief holds it. One that a belief wrote is not touched.
fn cell(entry: f64) -> f64 {
    let is_cell = entry >= MIN_LINEAR_PROBABILITY
        || (f64::MIN..1.0 + MIN_LINEAR_PROBABILITY.ln()).contains(&entry);
    if is_cell { entry } else { encode_log_probability(decode_log_probability(entry)) }
}

storable! {
    [] MarkovChain = "MarkovChain";
    |chain| {
        log_transition: DMatrix<f64> =
            DMatrix::from_row_slice(chain.states(), chain.states(), chain.log_values()),
    }
    {
        let (states, by_row) = (log_transition.nrows(), log_transition.transpose());
        require_states(states)?;
        require_count("columns in the transition matrix", states, log_transition.ncols())?;
        for (i, logs) in by_row.as_slice().chunks_exact(states).enumerate() {
            require_logs(logs).map_err(|error| error.at_row(i))?;
        }
        Ok(Self::of_log_probabilities(by_row.as_slice()))
    }
}

storable! {
    [F: Estimable + Storable] Table<F> = kind!("Table", F);
    |table| {
        family: F = table.family,
        distributions: Vec<Vec<f64>> =
            table.distributions().iter().map(|state| state.coords().to_vec()).collect::<Vec<_>>(),
    }
    {
        let point = |(state, coordinates): (usize, Vec<f64>)| {
            Point::new(family.clone(), coordinates).map_err(|error| error.at_component(state))
        };
        Self::new(&distributions.into_iter().enumerate().map(point).collect::<Result<Vec<_>>>()?)
    }
}

storable! {
    [] ContinuousChain = "ContinuousChain";
    |chain| { generator: DMatrix<f64> = chain.generator() }
    Self::new(&generator)
}
