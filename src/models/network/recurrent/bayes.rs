//! Recurrent cells that apply Bayes' rule exactly, with a rectified emission.

use super::direct::Direct;
use super::discount_filter::run_discount_filter;
use super::means::Means;
use super::rates::Rates;
use super::{BeliefParameterization, Chains, RecurrentCell, Sizes, StepGradients, StepInputs};
use crate::Result;
use crate::data::Support;
use crate::family::{Generative, Standard};
use crate::harmonium::{Coupling, Full, Likelihood};
use crate::network::links::is_proper;
use crate::numeric::linalg::add_scaled;
use crate::numeric::{Buffer, zeros};

/// How a belief is represented between steps.
#[derive(Clone, Debug)]
pub(super) enum BeliefRepresentation {
    Direct(Direct),
    Means(Means),
    Rates(Rates),
}

impl BeliefRepresentation {
    /// The duration of one step, for a filter that is learned in continuous time.
    pub fn get_time_scale(&self) -> Option<f64> {
        if let Self::Direct(direct) = self { direct.time_scale } else { None }
    }
}

/// A recurrent cell in which an observation adds its message `m = s(x)·Θ - ρ` to the natural parameters `θ` of
/// the prediction. The loss of a step is `ψ(θ) - ψ(θ + m)`: its negative log-density, less a constant.
#[derive(Clone, Debug)]
pub struct BayesCell<Obs, S, I = Full> {
    pub(super) emission: Likelihood<Obs, S, I>,
    pub(super) coding: BeliefRepresentation,
}

impl<Obs: Generative, S: BeliefParameterization, I: Coupling<Obs, S>> BayesCell<Obs, S, I> {
    /// The natural parameters of the prediction and the posterior. If they are `for_training`, an
    /// improper prediction of rates is first projected into the domain, so that its gradient exists.
    fn compute_beliefs(&self, inputs: StepInputs<'_>, for_training: bool) -> [Buffer; 2] {
        let (family, mut theta) = (self.belief(), zeros(self.belief().dim()));
        match &self.coding {
            BeliefRepresentation::Direct(direct) => direct.predict(family, inputs, &mut theta),
            BeliefRepresentation::Means(means) => means.predict(family, inputs, &mut theta),
            BeliefRepresentation::Rates(rates) => {
                rates.predict(inputs, &mut theta);
                if for_training {
                    family.make_proper(&mut theta);
                }
            }
        }
        let posterior: Buffer =
            theta.iter().zip(inputs.encoding).map(|(theta, message)| theta + message).collect();
        // Only an approximate `ρ` can make the posterior improper. The observation is then skipped.
        let is_accepted =
            matches!(self.coding, BeliefRepresentation::Rates(_)) || is_proper(family, &posterior);
        let posterior = if is_accepted { posterior } else { theta.clone() };
        [theta, posterior]
    }

    /// `ψ(posterior) - ψ(prediction)`, or `None` if a belief is improper or the result is not finite.
    fn compute_log_evidence(&self, [prediction, posterior]: &[Buffer; 2]) -> Option<f64> {
        let family = self.belief();
        let is_defined = is_proper(family, prediction) && is_proper(family, posterior);
        is_defined
            .then(|| family.log_partition(posterior) - family.log_partition(prediction))
            .filter(|log_evidence| log_evidence.is_finite())
    }

    /// The posterior after some Gibbs sweeps that begin at this one. Its mean parameters estimate the prediction's.
    fn sample_contrastive_posterior(
        &self,
        [prediction, posterior]: &[Buffer; 2],
        chains: &mut Chains,
    ) -> Result<Buffer> {
        let (family, observable, mut theta) =
            (self.belief(), self.emission.observable(), posterior.clone());
        let (mut p, mut z) = (zeros(family.standard_count()), zeros(family.width()));
        let (mut x, mut statistic) = (zeros(observable.width()), zeros(observable.dim()));
        for _ in 0..chains.sweeps {
            family.standard_from_natural(&theta, &mut p);
            family.draw_many(&p, &mut chains.rng, &mut z);
            observable.draw_many(
                self.emission.at(&z[..])?.to::<Standard>()?.coords(),
                &mut chains.rng,
                &mut x,
            );
            observable.statistic(&x, &mut statistic);
            let mut next = self.emission.compute_message(&statistic);
            add_scaled(&mut next, 1.0, prediction);
            theta = if is_proper(family, &next) { next } else { theta };
        }
        Ok(theta)
    }
}

impl<Obs: Generative, S: BeliefParameterization, I: Coupling<Obs, S>> RecurrentCell
    for BayesCell<Obs, S, I>
{
    type Belief = S;

    fn belief(&self) -> &S {
        self.emission.latent()
    }

    fn sizes(&self) -> Sizes {
        let (dim, free) = (self.belief().dim(), self.belief().free_count());
        let [encoding, state, features, outputs] = match &self.coding {
            BeliefRepresentation::Direct(direct) => {
                let encoding = dim + usize::from(direct.time_scale.is_some());
                [encoding, direct.features + free, direct.features, free]
            }
            BeliefRepresentation::Means(_) => [dim, dim, dim, free],
            BeliefRepresentation::Rates(rates) => {
                [dim + rates.neurons(), rates.features(), rates.features(), rates.neurons()]
            }
        };
        Sizes {
            observed: self.emission.observable().width(),
            encoding,
            state,
            features,
            outputs,
            shared: 0,
            derived: 0,
        }
    }

    fn support(&self, column: usize) -> Support {
        self.emission.observable().support(column)
    }

    fn encode_observation(&self, x: &[f64], statistic: &mut Vec<f64>, out: &mut [f64]) -> f64 {
        let (observable, (message, rate_encoding)) =
            (self.emission.observable(), out.split_at_mut(self.belief().dim()));
        statistic.resize(observable.dim(), 0.0);
        observable.statistic(x, statistic);
        message.copy_from_slice(&self.emission.compute_message(statistic));
        if let BeliefRepresentation::Rates(rates) = &self.coding {
            rates.recode(statistic, rate_encoding);
        }
        self.emission.compute_constant_log_density(statistic) + observable.log_base_measure(x)
    }

    fn prepare(&mut self, encodings: &[f64], bias: &mut [f64]) -> Result<Vec<f64>> {
        let (family, sizes) = (self.emission.latent().clone(), self.sizes());
        Ok(match &mut self.coding {
            BeliefRepresentation::Direct(direct) => {
                direct.fit_scales(&family, &run_discount_filter(&family, encodings)?, bias)
            }
            BeliefRepresentation::Means(means) => {
                means.fit_scales(&family, &run_discount_filter(&family, encodings)?)
            }
            BeliefRepresentation::Rates(_) => {
                let (mut average, mut state) = (vec![0.0; sizes.encoding], vec![0.0; sizes.state]);
                let fraction = sizes.encoding as f64 / encodings.len() as f64;
                encodings
                    .chunks_exact(sizes.encoding)
                    .for_each(|encoding| add_scaled(&mut average, fraction, encoding));
                self.restart(&average, &mut state);
                state
            }
        })
    }

    fn restart(&self, last: &[f64], state: &mut [f64]) {
        if let BeliefRepresentation::Rates(rates) = &self.coding {
            rates.hold(last[self.belief().dim()..].iter().copied(), state);
        }
    }

    fn posterior(&self, inputs: StepInputs<'_>, theta: &mut [f64]) {
        theta.copy_from_slice(&self.compute_beliefs(inputs, false)[1]);
    }

    fn evidence(&self, inputs: StepInputs<'_>) -> Option<f64> {
        self.compute_log_evidence(&self.compute_beliefs(inputs, false))
    }

    /// As in the other filters, Bayes' rule at the posterior's mode gives the evidence from the true likelihood.
    fn compute_evidence_correction(&self, inputs: StepInputs<'_>, scratch: &mut Vec<f64>) -> f64 {
        if !I::IS_FREE {
            return 0.0;
        }
        let (family, [prediction, posterior]) =
            (self.belief(), self.compute_beliefs(inputs, false));
        let [mut p, mut z, mut statistic] =
            [family.standard_count(), family.width(), family.dim()].map(zeros);
        family.standard_from_natural(&posterior, &mut p);
        family.write_likeliest(&p, &mut z);
        family.statistic(&z, &mut statistic);
        // This is zero unless the observation was skipped.
        let skipped = (0..family.dim())
            .map(|j| (prediction[j] + inputs.encoding[j] - posterior[j]) * statistic[j]);
        skipped.sum::<f64>() - self.emission.compute_residual(&statistic, scratch)
    }

    fn loss(&self, inputs: StepInputs<'_>) -> f64 {
        self.compute_log_evidence(&self.compute_beliefs(inputs, true))
            .map_or(f64::INFINITY, |log_evidence| -log_evidence)
    }

    fn advance(&self, inputs: StepInputs<'_>, next: &mut [f64]) {
        match &self.coding {
            BeliefRepresentation::Direct(direct) => direct.advance(self.belief(), inputs, next),
            BeliefRepresentation::Means(means) => {
                means.advance(self.belief(), &self.compute_beliefs(inputs, false)[1], next)
            }
            BeliefRepresentation::Rates(rates) => rates.hold(rates.posterior(inputs), next),
        }
    }

    fn descend(
        &self,
        inputs: StepInputs<'_>,
        next_state_gradient: &[f64],
        chains: Option<&mut Chains>,
        gradients: StepGradients<'_>,
    ) -> Result<()> {
        let (family, beliefs) = (self.belief(), self.compute_beliefs(inputs, true));
        let [mut residual, mut posterior_mean] = [(); 2].map(|()| zeros(family.dim()));
        if beliefs.iter().all(|theta| is_proper(family, theta)) {
            match chains {
                Some(chains) => family
                    .forward(&self.sample_contrastive_posterior(&beliefs, chains)?, &mut residual),
                None => family.forward(&beliefs[0], &mut residual),
            }
            family.forward(&beliefs[1], &mut posterior_mean);
            add_scaled(&mut residual, -1.0, &posterior_mean);
        }
        match &self.coding {
            BeliefRepresentation::Direct(direct) => {
                direct.descend(family, inputs, &residual, next_state_gradient, gradients)
            }
            BeliefRepresentation::Means(means) => means.descend(
                family,
                inputs,
                [&beliefs[1], &residual],
                next_state_gradient,
                gradients,
            ),
            BeliefRepresentation::Rates(rates) => {
                rates.descend(inputs, &residual, next_state_gradient, gradients)
            }
        }
        Ok(())
    }
}
