//! Sampling a hidden Markov model given the total of each step, and its bootstrap.

use nalgebra::DMatrix;
use rand::Rng;

use super::HiddenMarkov;
use crate::Result;
use crate::data::{Observations, Series};
use crate::family::{Estimable, Generative, extract_totals, observed_width, read_totals};
use crate::filtering::{
    ConditionalSampler, ConditionalWidths, DiscreteBelief, MarkovChain, StateSpace, Step, Table,
};
use crate::numeric::{Buffer, SeededRng, seeded, zeros};
use crate::uncertainty::{Bootstrap, simulate_series};

/// An emission with a row of `totals` for each step, which has no columns if the family needs none.
struct EmissionGivenTotals<'a, F> {
    table: &'a Table<F>,
    totals: DMatrix<f64>,
}

impl<F: Estimable + Generative> ConditionalSampler for EmissionGivenTotals<'_, F> {
    fn widths(&self) -> ConditionalWidths {
        ConditionalSampler::widths(self.table)
    }

    fn draw(
        &self,
        step: Step<'_>,
        states: &[f64],
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()> {
        let (family, length) = (&self.table.family, self.table.family.standard_count());
        let totals: Buffer = self.totals.row(step.index).iter().copied().collect();
        let mut row = zeros(family.width());
        for (&state, x) in states.iter().zip(out.chunks_exact_mut(observed_width(family))) {
            let p = &self.table.coordinates[state as usize * length..][..length];
            family.draw_given_totals(p, &totals, rng, &mut row);
            x.iter_mut().enumerate().for_each(|(j, x)| *x = row[family.observed_column(j)]);
        }
        Ok(())
    }
}

impl<F: Estimable + Generative> HiddenMarkov<F> {
    fn with_totals(
        &self,
        totals: DMatrix<f64>,
    ) -> StateSpace<DiscreteBelief, MarkovChain, EmissionGivenTotals<'_, F>> {
        StateSpace {
            initial: self.initial.clone(),
            dynamics: self.dynamics.clone(),
            emission: EmissionGivenTotals { table: &self.emission, totals },
            constraints: self.constraints.without_fit(),
        }
    }

    /// The observations of one run, with one step for each row of `totals`, for a family that is conditional on
    /// them, such as [`Multinomial::any_total`](crate::distributions::Multinomial::any_total).
    pub fn sample_given_totals(
        &self,
        totals: &(impl Observations + ?Sized),
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<DMatrix<f64>> {
        let totals = read_totals(totals, self.emission.family.count_totals())?;
        let step_count = totals.nrows();
        self.with_totals(totals).sample(step_count, &mut seeded(rng.next_u64()))
    }
}

impl<F: Estimable + Generative> Bootstrap for HiddenMarkov<F> {
    fn simulate_replicate(
        &self,
        data: &(impl Observations + ?Sized),
        _: usize,
        rng: &mut SeededRng,
    ) -> Result<Series> {
        let layout = self.bind(data)?.sequence_layout;
        let totals = extract_totals(&self.emission.family, data, data.coded_shape()?.0)?;
        simulate_series(&self.with_totals(totals), layout, |_| self.initial.clone(), rng)
    }
}
