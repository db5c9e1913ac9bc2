//! Saving policies.

use nalgebra::DMatrix;

use super::cost::require_angles;
use super::kl::require_cost;
use super::limits::Limits;
use super::{FeedbackPolicy, KlPolicy, require_horizon};
use crate::error::require_count;
use crate::filtering::MarkovChain;
use crate::numeric::require_size;
use crate::saving::{require_shape, saved};
use crate::storable;

saved!([] FeedbackPolicy, [] KlPolicy);

// Each matrix but the last has a row for each step. A row of `gains` is a column-major gain.
storable! {
    [] FeedbackPolicy = "FeedbackPolicy";
    |policy| {
        states: DMatrix<f64> = policy.states.transpose(),
        controls: DMatrix<f64> = policy.controls.transpose(),
        gains: DMatrix<f64> = policy.gains.transpose(),
        cost_matrix: DMatrix<f64> = policy.cost_matrix,
        lower_limits: Vec<f64> = policy.limits.lower,
        upper_limits: Vec<f64> = policy.limits.upper,
        angles: Vec<usize> = policy.angles,
        is_stationary: bool = policy.is_stationary,
    }
    {
        let (horizon, state_size, control_size) = (states.nrows(), states.ncols(), controls.ncols());
        let gain_size = state_size.saturating_mul(control_size);
        require_size("the size of a gain", gain_size)?;
        require_horizon(horizon, gain_size)?;
        let row_count = if is_stationary { 1 } else { horizon };
        require_shape("states", &states, [row_count, state_size])?;
        require_shape("controls", &controls, [row_count, control_size])?;
        require_shape("gains", &gains, [row_count, gain_size])?;
        require_shape("cost matrix", &cost_matrix, [state_size; 2])?;
        require_angles(&angles, state_size)?;
        let limits = Limits::new(&lower_limits, &upper_limits, control_size)?;
        let [states, controls, gains] = [states, controls, gains].map(|rows| rows.transpose());
        Ok(Self { states, controls, gains, cost_matrix, limits, angles, is_stationary })
    }
}

storable! {
    [] KlPolicy = "KlPolicy";
    |policy| {
        passive: MarkovChain = policy.passive,
        costs_to_go: DMatrix<f64> = policy.costs_to_go(),
    }
    {
        require_count("columns of costs, one for each state", passive.states(), costs_to_go.ncols())?;
        require_horizon(costs_to_go.nrows().saturating_sub(1), passive.states())?;
        costs_to_go.iter().try_for_each(|&cost| require_cost(cost, f64::MAX))?;
        Ok(Self { passive, values: costs_to_go.transpose() })
    }
}
