//! The filter over observations that the caller holds as likelihood terms.

use std::ops::Range;

use super::passes::{InitialBelief, advance};
use super::{BatchedBelief, Dynamics, Step};
use crate::Result;
use crate::data::SequenceLayout;

/// Filters each of `sequences` from `initial`, and returns the sum of the log-evidences. `update(row, sequence,
/// belief)` applies the likelihood of a row. The dynamics read the inputs of `layout`.
pub(crate) fn filter_steps<B: BatchedBelief + Clone>(
    initial: &B,
    dynamics: &impl Dynamics<B>,
    (sequences, layout): (&[Range<usize>], &SequenceLayout),
    mut update: impl FnMut(usize, &Range<usize>, &mut B) -> Result<f64>,
) -> Result<f64> {
    let (mut belief, mut total) = (initial.clone(), 0.0);
    for rows in sequences {
        for index in rows.clone() {
            let step = (Step { index, input: layout.input(index) }, u32::from(index == rows.start));
            let update = |belief: &mut B| update(index, rows, belief);
            total += advance(dynamics, step, &mut belief, InitialBelief::Whole(initial), update)
                .map_err(|error| error.at_row(index))?;
        }
    }
    Ok(total)
}
