//! The steps and epochs of a learned filter's training.

use std::ops::Range;

use rand::RngExt;

use super::unrolled::{EncodedObservations, Unrolled};
use super::{Chains, Gradient, LearnedFilter, NeuralFilter, RecurrentCell};
use crate::Result;
use crate::geometry::{Cartesian, Cotangent, Euclidean};
use crate::layered::Contrast;
use crate::numeric::{SeededRng, seeded};
use crate::optimize::{
    Adam, EpochResult, Monitor, Optimizer, Schedule, Training, UNKNOWN_COST, estimate_step_cost,
};
use crate::simd::products::{blend, inner};

pub(super) struct FilterTraining<'a, C> {
    pub class: &'a NeuralFilter<C>,
    pub plan: FilterTrainingPlan,
    pub observations: &'a EncodedObservations,
    pub validation_rows: Range<usize>,
    pub epoch_count: usize,
    pub epoch: usize,
    pub filter: LearnedFilter<C>,
    pub unrolled: Unrolled,
    pub gradient: Cotangent<Cartesian, Euclidean>,
    pub adam: Adam,
    pub gibbs: Option<Chains>,
    pub rng: SeededRng,
    /// The filter and its score, before training and after each epoch.
    pub history: Vec<LearnedFilter<C>>,
    pub trace: Vec<f64>,
}

impl<C> FilterTraining<'_, C> {
    /// The number of Gibbs sweeps of contrastive divergence in this epoch.
    fn sweep_count(&self) -> usize {
        if self.class.is_classic { self.epoch } else { 3 }
    }
}

impl<C: RecurrentCell> Training for FilterTraining<'_, C> {
    fn begin_epoch(&mut self, epoch: usize) -> usize {
        self.epoch = epoch;
        let sweeps = self.sweep_count();
        self.gibbs = (self.class.gradient == Gradient::Contrastive).then(|| Chains {
            sweeps,
            contrast: Contrast::contrastive(sweeps, &mut self.rng),
            rng: seeded(self.rng.random()),
        });
        if self.class.is_classic {
            self.adam = Adam::new(self.plan.rate / 1.25_f64.powi(epoch as i32 - 1));
        }
        self.plan.steps
    }

    fn estimate_step_cost(&self) -> usize {
        let row_count =
            (self.plan.chains * self.class.window).saturating_mul(3 + self.sweep_count());
        let unit_count =
            self.filter.shapes().flatten().sum::<usize>() + self.class.cell.sizes().encoding;
        estimate_step_cost(row_count, self.gradient.coords().len(), unit_count)
    }

    fn take_step(&mut self, index: usize) -> Result<()> {
        let Self { class, plan, epoch, filter, gradient, .. } = self;
        // An untrained recurrent cell of rates is unstable, so its chains are often reset.
        let period = (*epoch - 1).pow(2).div_ceil(class.window).max(1);
        let mut resets = 0..usize::from(index.is_multiple_of(period)) * plan.chains;
        self.unrolled.forward(filter, self.observations, || match class.is_classic {
            true => resets.next().is_some(),
            false => self.rng.random_ratio(1, 500),
        });
        self.unrolled.backward(
            filter,
            self.observations,
            self.gibbs.as_mut(),
            gradient.coords_mut(),
        )?;
        let mut scale = ((plan.chains * class.window) as f64).recip();
        if !class.is_classic {
            scale = scale.min(inner(gradient.coords(), gradient.coords()).sqrt().recip());
            let step_count = ((*epoch - 1) * plan.steps + index) as f64;
            let factor =
                Schedule::Cosine.factor(step_count, (self.epoch_count * plan.steps) as f64);
            self.adam.set_rate(plan.rate * factor.max(1e-6));
        }
        blend(gradient.coords_mut(), scale, plan.decay, filter.parameters.coords());
        if plan.decay > 0.0 {
            blend(gradient.coords_mut(), 1.0, -plan.decay, self.history[0].parameters.coords());
        }
        self.adam.step(&mut filter.parameters, gradient)?;
        filter.update_cell();
        Ok(())
    }

    fn end_epoch(&mut self, _: usize, monitor: &Monitor<'_>) -> Result<EpochResult> {
        let validate = || score(&self.filter, self.observations, self.validation_rows.clone());
        let objective = monitor.run_task(UNKNOWN_COST, validate)?;
        self.trace.push(objective);
        self.history.push(self.filter.clone());
        Ok(EpochResult { objective: Some(objective), stops_early: false })
    }
}

#[derive(Clone, Copy)]
pub(super) struct FilterTrainingPlan {
    pub chains: usize,
    /// The number of steps in each epoch.
    pub steps: usize,
    pub rate: f64,
    pub decay: f64,
    /// The number of training rows. The others are held out.
    pub rows: usize,
}

/// The mean log-likelihood per row over `rows`, or the cell's surrogate for it.
pub(super) fn score<C: RecurrentCell>(
    filter: &LearnedFilter<C>,
    observations: &EncodedObservations,
    rows: Range<usize>,
) -> Result<f64> {
    let (mut unrolled, mut total) = (Unrolled::new(filter, rows.clone(), 1, 1)?, 0.0);
    for row in rows.clone() {
        unrolled.forward(filter, observations, || false);
        total += observations.constants[row]
            - unrolled.total(filter, observations, |inputs| filter.cell.loss(inputs));
    }
    Ok((total / rows.len() as f64).max(f64::NEG_INFINITY))
}
