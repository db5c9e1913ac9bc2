//! Schedules for simulated annealing.

use crate::Result;
use crate::error::require_positive;

/// A temperature for each sweep of [`Gibbs::anneal`](super::Gibbs::anneal).
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cooling {
    kind: ScheduleKind,
    endpoints: [f64; 2],
    sweeps: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ScheduleKind {
    Geometric,
    Linear,
    Logarithmic,
}

impl Cooling {
    fn new(kind: ScheduleKind, endpoints: [f64; 2], sweeps: usize) -> Result<Self> {
        require_positive("the first temperature", endpoints[0])?;
        require_positive("the last temperature", endpoints[1])?;
        Ok(Self { kind, endpoints, sweeps })
    }

    /// From `first` to `last` by equal ratios. This is the usual choice.
    pub fn geometric(first: f64, last: f64, sweeps: usize) -> Result<Self> {
        Self::new(ScheduleKind::Geometric, [first, last], sweeps)
    }

    /// From `first` to `last` by equal steps.
    pub fn linear(first: f64, last: f64, sweeps: usize) -> Result<Self> {
        Self::new(ScheduleKind::Linear, [first, last], sweeps)
    }

    /// `c / log(1 + t)` at sweep `t = 1, 2, ...`. With unlimited sweeps, it converges to the ground state if
    /// `c` is at least the depth of the deepest non-global minimum.
    pub fn logarithmic(c: f64, sweeps: usize) -> Result<Self> {
        require_positive("the constant of the schedule", c)?;
        Self::new(ScheduleKind::Logarithmic, [c; 2], sweeps)
    }

    /// The temperature of each sweep.
    pub fn temperatures(self) -> impl ExactSizeIterator<Item = f64> {
        let [first, last] = self.endpoints;
        (0..self.sweeps).map(move |t| {
            let fraction = 1.0 - (self.sweeps - 1 - t) as f64 / (self.sweeps - 1).max(1) as f64;
            match self.kind {
                ScheduleKind::Geometric => first.powf(1.0 - fraction) * last.powf(fraction),
                ScheduleKind::Linear => first * (1.0 - fraction) + last * fraction,
                ScheduleKind::Logarithmic => first / (2.0 + t as f64).ln(),
            }
        })
    }
}
