//! The normalizer and the likelihood of any Boltzmann machine.

use super::Boltzmann;
use super::conditioning::ClampedMachine;
use super::family::InferenceMode;
use super::sites::Sites;
use super::torus::Torus;
use crate::Result;
use crate::data::Observations;
use crate::error::require_count;
use crate::family::{ExponentialFamily, Legendre};
use crate::gibbs::{Ais, Estimate, Rows, Sampled, Sweeper};
use crate::numeric::{Real, SeededRng, parallel};

/// The cost of one term of variable elimination, relative to one term of a layer's enumeration.
const TABLE_TERM_COST: f64 = 32.0;

impl<K: InferenceMode> ClampedMachine<'_, K> {
    /// The logarithm of the sum of `exp(θ·s)` over the states that begin with `x`.
    fn log_marginal(&self, theta: &[f64], x: &[f64], ais: &Ais) -> Result<Estimate> {
        let (theta, constant) = self.at(theta, x);
        let free_log_partition = match (&self.rest, &self.exact) {
            (None, _) => Estimate::exact(0.0),
            (Some(_), Some(exact)) if ais.sums(TABLE_TERM_COST * self.terms())? => {
                Estimate::exact(exact.log_partition(&theta))
            }
            (Some(free_machine), _) => {
                let log_weight = |x: &[f64]| free_machine.log_weight(&theta, x);
                ais.anneal_from_uniform(
                    free_machine,
                    &theta,
                    free_machine.alphabet.count(),
                    &log_weight,
                )?
            }
        };
        Ok(free_log_partition + Estimate::exact(constant))
    }

    /// The weighted sum of `log_marginal` over `rows`, of which only the first `self.given` columns are used.
    pub(super) fn total(&self, theta: &[f64], rows: &Rows<f64>, ais: &Ais) -> Result<Estimate> {
        if self.given == 0 {
            return Ok(self.log_marginal(theta, &[], ais)? * rows.total_weight());
        }
        let rows = rows.distinct(self.given);
        ais.sums(TABLE_TERM_COST * self.terms() * rows.len() as f64)?;
        let row = |index: usize| {
            Ok(self.log_marginal(theta, rows.row(index), &ais.for_row(index))?
                * rows.weights[index])
        };
        let row_estimates: Result<Vec<_>> = parallel::map(0..rows.len(), row).into_iter().collect();
        Ok(row_estimates?.into_iter().fold(Estimate::exact(0.0), |total, row| total + row))
    }
}

impl<K: InferenceMode> Boltzmann<K> {
    /// Reads and validates `data`, whose columns are the values of the leading units.
    pub(super) fn read(&self, data: &(impl Observations + ?Sized)) -> Result<Rows<f64>> {
        let columns = match data.table_shape()? {
            (0, _) => 1,
            (_, columns) => columns,
        };
        require_count(
            "columns, one for each visible unit",
            columns.clamp(1, self.width()),
            columns,
        )?;
        Rows::read(data, columns, |column| self.support(column), None)
    }
}

impl<K: InferenceMode> Sampled for Boltzmann<K> {
    fn sweeper<'a, T: Real>(
        &'a self,
        theta: &'a [T],
        chains: usize,
        rng: &mut SeededRng,
    ) -> Result<Box<dyn Sweeper + 'a>> {
        crate::gibbs::require_summable(theta)?;
        Ok(match Torus::start(self, theta, chains, rng) {
            Some(torus) => Box::new(torus),
            None => Box::new(Sites::start(self, theta, chains, rng)),
        })
    }

    fn normalizer<T: Real>(&self, theta: &[T], ais: &Ais) -> Result<Estimate> {
        T::widened(theta, |theta| ClampedMachine::new(self, 0).log_marginal(theta, &[], ais))
    }

    fn score<T: Real>(
        &self,
        theta: &[T],
        data: &(impl Observations + ?Sized),
        ais: &Ais,
    ) -> Result<Estimate> {
        let rows = self.read(data)?;
        let total = |given| {
            T::widened(theta, |theta| ClampedMachine::new(self, given).total(theta, &rows, ais))
        };
        Ok(total(rows.width)? - total(0)?)
    }
}
