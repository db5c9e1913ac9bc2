//! Descent on the energy.

use nalgebra::{DMatrix, DVector};
use rand::Rng;

use super::Boltzmann;
use super::family::{InferenceMode, UnitValues};
use crate::Result;
use crate::data::{Row, RowMajor};
use crate::error::in_range;
use crate::family::{Natural, read_supported};
use crate::geometry::Point;
use crate::gibbs::{Cooling, Gibbs};
use crate::numeric::special::arg_max;
use crate::numeric::{Real, seeded};

/// Hopfield's rule never raises the energy, so only rounding could prevent convergence.
const MAX_SWEEP_COUNT: usize = 10_000;

/// Sweeps at zero temperature until no state changes. Returns the states, one chain per row.
fn descend_to_minima(gibbs: &mut Gibbs<'_>) -> Result<DMatrix<f64>> {
    let mut states = gibbs.states();
    for _ in 0..MAX_SWEEP_COUNT {
        gibbs.sweep_at_zero_temperature()?;
        if std::mem::replace(&mut states, gibbs.states()) == states {
            break;
        }
    }
    Ok(states)
}

impl<K: InferenceMode, T: Real> Point<Natural, Boltzmann<K>, T> {
    /// The local minimum of the energy that Hopfield's rule leads to from `start`: each unit in turn takes
    /// its best value, until none changes. A tie between two goes to 1, and between labels to the lowest.
    #[doc(alias = "recall")]
    pub fn settle(&self, start: impl Row) -> Result<DVector<f64>> {
        let (start, mut gibbs) =
            (read_supported(self.manifold(), start)?, self.gibbs(1, &mut seeded(0))?);
        gibbs.set_states(&RowMajor::new(&start, start.len()))?;
        Ok(descend_to_minima(&mut gibbs)?.row(0).transpose())
    }

    /// A geometric schedule that suits this machine. It falls from where its units are nearly
    /// independent to well below its typical bias and coupling.
    pub fn cooling(&self, sweeps: usize) -> Result<Cooling> {
        let family = self.manifold();
        let squares = |values: &[T]| values.iter().map(|x| x.f64().powi(2)).sum::<f64>();
        let field = ((squares(self.biases()) + 2.0 * squares(self.couplings()))
            / family.graph.units() as f64)
            .sqrt();
        let temperature_factor = if family.alphabet == UnitValues::Spins { 2.0 } else { 0.75 };
        let field = in_range("a unit's field", field)?.max(1e-300);
        // Biases may be far smaller than the couplings that encode constraints, or the reverse.
        let median = |values: &[T]| {
            let mut magnitudes: Vec<f64> =
                values.iter().map(|x| x.f64().abs()).filter(|&x| x > 1e-300).collect();
            magnitudes.sort_by(f64::total_cmp);
            magnitudes.get(magnitudes.len() / 2).map_or(field, |median| 2.0 * median)
        };
        Cooling::geometric(
            temperature_factor * field,
            temperature_factor * field.min(median(self.biases())).min(median(self.couplings()))
                / 20.0,
            sweeps,
        )
    }

    /// The lowest state that simulated annealing finds, in 8 runs of 2,000 sweeps from random starts. For a
    /// longer search or for clamps, use [`Gibbs::anneal`].
    pub fn ground_state(&self, rng: &mut (impl Rng + ?Sized)) -> Result<DVector<f64>> {
        let mut gibbs = self.gibbs(8, rng)?;
        gibbs.anneal(self.cooling(2000)?)?;
        let states = descend_to_minima(&mut gibbs)?.transpose();
        let find_best_chain = |theta: &[f64]| {
            arg_max(states.column_iter().map(|x| self.manifold().log_weight(theta, x.as_slice())))
        };
        Ok(states.column(self.read(find_best_chain)).into_owned())
    }
}
