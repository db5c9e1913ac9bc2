//! An emission that is given by its log-density alone.

use std::fmt;
use std::sync::Arc;

use super::{ConditionalDensity, ConditionalSampler, ConditionalWidths, Step};
use crate::data::Support;
use crate::numeric::{SeededRng, require_size};
use crate::{Error, ErrorKind, Result};

type LogDensity = Arc<dyn Fn(&[f64], &[f64]) -> f64 + Send + Sync>;

/// The emission of a particle filter, from a function for `log p(x | state)`. It cannot be simulated.
///
/// ```
/// use goal::filtering::{DensityEmission, Particles};
/// use goal::prelude::*;
///
/// // A random walk, observed with Laplace noise.
/// let emission = DensityEmission::new(1, &[Support::REALS], |z, x| -(x[0] - z[0]).abs() - 2f64.ln())?;
/// let start = Particles::new(&NormalBelief::with(&vector![0.0], &matrix![1.0])?, 2000, &mut seeded(0))?;
/// let model = StateSpace::new(start, Linear::new(&matrix![1.0], &matrix![0.01])?, emission)?;
/// assert!(model.smooth(&[0.1, -0.2, 50.0, 0.0])?.means()[2] < 1.0);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone)]
pub struct DensityEmission {
    log_density: LogDensity,
    state_width: usize,
    supports: Vec<Support>,
}

impl fmt::Debug for DensityEmission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DensityEmission").field("supports", &self.supports).finish_non_exhaustive()
    }
}

impl DensityEmission {
    /// The emission from a state of `state_width` numbers to columns with these `supports`. `log_density(state, x)`
    /// may be minus infinity. It is not called for a missing row, and a row cannot be missing in part.
    pub fn new(
        state_width: usize,
        supports: &[Support],
        log_density: impl Fn(&[f64], &[f64]) -> f64 + Send + Sync + 'static,
    ) -> Result<Self> {
        require_size("state_width", state_width)?;
        require_size("the number of supports", supports.len())?;
        Ok(Self { log_density: Arc::new(log_density), state_width, supports: supports.to_vec() })
    }
}

impl ConditionalSampler for DensityEmission {
    fn widths(&self) -> ConditionalWidths {
        ConditionalWidths { state: self.state_width, input: 0, draw: self.supports.len() }
    }

    fn draw(&self, _: Step<'_>, _: &[f64], _: &mut SeededRng, _: &mut [f64]) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "a `DensityEmission` cannot be simulated"))
    }
}

impl ConditionalDensity for DensityEmission {
    fn support(&self, column: usize) -> Support {
        self.supports[column]
    }

    fn add_log_weights(
        &self,
        _: Step<'_>,
        states: &[f64],
        x: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        states.chunks_exact(self.state_width).zip(out).try_for_each(|(state, out)| {
            let log_density = (self.log_density)(state, x);
            *out += log_density;
            let name = format_args!("the log-density at the state {state:?}");
            Error::require(
                log_density < f64::INFINITY,
                name,
                log_density,
                "finite or minus infinity",
            )
        })
    }
}
