//! Ordinary differential equations, by the extrapolated midpoint rule (Gragg, Bulirsch and Stoer).

use super::linalg::add_scaled;
use super::{Buffer, zeros};

/// Given a state and the step size, writes the time derivative, and returns whether the state is in the domain.
type VectorField<'a> = &'a dyn Fn(&[f64], f64, &mut [f64]) -> bool;

/// Given the end of a step, its estimated error and its size, returns the ratio of the error to the tolerance.
type ErrorMeasure<'a> = &'a dyn Fn(&[f64], &[f64], f64) -> f64;

/// An autonomous equation, and the settings of its adaptive step size.
pub(crate) struct Integrator<'a> {
    pub field: VectorField<'a>,
    pub measure_error: ErrorMeasure<'a>,
    /// The rows of the extrapolation table, at least 2. The method's order is twice this.
    pub level_count: u32,
    pub initial_step_size: f64,
    pub min_step_size: f64,
    pub max_step_count: usize,
}

/// An integration that stopped at `time`, before time 1.
pub(crate) struct Failure {
    pub time: f64,
    /// Whether the cause is `min_step_size`, rather than `max_step_count`.
    pub is_step_too_small: bool,
}

impl Integrator<'_> {
    /// Advances `state` from time 0 to time 1.
    pub fn integrate(&self, state: &mut [f64]) -> Result<(), Failure> {
        let (mut time, mut step_size) = (0.0, self.initial_step_size);
        for _ in 0..self.max_step_count {
            let is_last = step_size >= 1.0 - time;
            step_size = step_size.min(1.0 - time);
            let mut error_ratio = f64::NAN;
            if let Some([end, error]) = self.extrapolate_step(state, step_size) {
                error_ratio = (self.measure_error)(&end, &error, step_size);
                if error_ratio <= 1.0 {
                    state.copy_from_slice(&end);
                    time += step_size;
                    if is_last {
                        return Ok(());
                    }
                }
            }
            let factor = 0.8 * error_ratio.powf(-1.0 / f64::from(2 * self.level_count - 1));
            step_size *= if factor.is_nan() { 0.25 } else { factor.clamp(0.1, 4.0) };
            if step_size <= self.min_step_size {
                return Err(Failure { time, is_step_too_small: true });
            }
        }
        Err(Failure { time, is_step_too_small: false })
    }

    /// The state after one step and an estimate of its error, or `None` if a substep leaves the domain.
    fn extrapolate_step(&self, start: &[f64], size: f64) -> Option<[Buffer; 2]> {
        let [mut initial_slope, mut slope, mut state] = [(); 3].map(|()| zeros(start.len()));
        (self.field)(start, size, &mut initial_slope).then_some(())?;
        let mut row = Vec::new();
        for level in 1..=self.level_count {
            let substep = size / f64::from(2 * level);
            // These are offsets from `start`, which keeps its rounding errors out of the error estimate.
            let (mut previous, mut current) = (zeros(start.len()), zeros(start.len()));
            add_scaled(&mut current, substep, &initial_slope);
            for _ in 1..2 * level {
                state.copy_from_slice(start);
                add_scaled(&mut state, 1.0, &current);
                (self.field)(&state, size, &mut slope).then_some(())?;
                add_scaled(&mut previous, 2.0 * substep, &slope);
                std::mem::swap(&mut previous, &mut current);
            }
            let ratios = (1..level).rev().map(|coarse| f64::from(level) / f64::from(coarse));
            row = extend_extrapolation(&row, current, ratios);
        }
        let (mut end, mut error) = (row.pop()?, row.pop()?);
        add_scaled(&mut error, -1.0, &end);
        add_scaled(&mut end, 1.0, start);
        Some([end, error])
    }
}

/// The next row of a Richardson table whose error is even in the step size. `ratios` are the earlier step
/// sizes over that of `estimate`, latest first. The last entry of a row has the highest order.
pub(crate) fn extend_extrapolation(
    previous_row: &[Buffer],
    estimate: Buffer,
    ratios: impl IntoIterator<Item = f64>,
) -> Vec<Buffer> {
    let mut row = vec![estimate];
    for (coarse, ratio) in previous_row.iter().zip(ratios) {
        let pairs = row[row.len() - 1].iter().zip(coarse);
        row.push(
            pairs.map(|(fine, coarse)| fine + (fine - coarse) / (ratio * ratio - 1.0)).collect(),
        );
    }
    row
}
