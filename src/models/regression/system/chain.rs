//! A regression whose component is a Markov chain, as a state-space model for the filter.

use std::borrow::Cow;
use std::sync::Arc;

use super::passes::{PassRequest, Posterior};
use super::{Gate, ModelPart, System};
use crate::filtering::{
    DiscreteBelief, Dynamics, KernelEmission, LogitChain, MarkovChain, Smoothable, StateSpace, Step,
};
use crate::hmm::{EmissionStatistics, add_stationary_counts, sum_chain_statistics};
use crate::regression::design::{DesignRole, RegressionData};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(in crate::models::regression) enum Transitions {
    Constant(Box<MarkovChain>),
    Logit(LogitChain),
}

impl Dynamics<DiscreteBelief> for Transitions {
    fn inputs(&self) -> usize {
        match self {
            Self::Constant(_) => 0,
            Self::Logit(chain) => chain.inputs(),
        }
    }

    #[inline]
    fn predict(&self, step: Step<'_>, belief: &mut DiscreteBelief) -> Result<()> {
        match self {
            Self::Constant(chain) => chain.predict(step, belief),
            Self::Logit(chain) => chain.predict(step, belief),
        }
    }

    fn supports_batches(&self) -> bool {
        true
    }
}

/// Its first state is uniform, and the emission of each sequence's first row has the true distribution as a factor.
pub(in crate::models::regression) type ChainModel =
    StateSpace<DiscreteBelief, Transitions, KernelEmission>;

impl System {
    /// `p`, with the stationary distribution as that of the first state if the model ties them.
    pub fn resolve_initial<'p>(&self, p: &'p [f64]) -> Result<Cow<'p, [f64]>> {
        if !self.is_stationary {
            return Ok(Cow::Borrowed(p));
        }
        let [components, _, transitions] = self.split(p);
        let stationary = MarkovChain::of_log_probabilities(transitions).stationary();
        let initial: Vec<f64> =
            stationary.map_err(|error| Error::degenerate(error.reason()))?.log_values().collect();
        Ok(Cow::Owned([components, &initial, transitions].concat()))
    }

    pub fn create_chain_model(&self, p: &[f64], has_missing: bool) -> Result<ChainModel> {
        let (state_count, p) = (self.component_count, self.resolve_initial(p)?.into_owned());
        let coordinates = self.split(&p)[2];
        let dynamics = match (&self.transitions, self.encoding.find_design(DesignRole::Transitions))
        {
            (Some(Gate::Logit(_)), Some((design, _))) => {
                let width = design.width();
                let rows = coordinates.chunks_exact((state_count - 1) * width);
                let coefficients = rows
                    .flat_map(|row| std::iter::repeat_n(&0.0, width).chain(row))
                    .copied()
                    .collect();
                Transitions::Logit(LogitChain { state_count, width, coefficients })
            }
            _ => Transitions::Constant(Box::new(MarkovChain::of_log_probabilities(coordinates))),
        };
        let system = self.clone();
        let emission = KernelEmission {
            create_kernel: Arc::new(move || {
                Box::new(system.create_joint_kernel(&p, &p, has_missing))
            }),
            state_count,
            width: self.encoding.width(),
        };
        StateSpace::new(
            DiscreteBelief::of_log_probabilities(&vec![-(state_count as f64).ln(); state_count]),
            dynamics,
            emission,
        )
    }

    pub(super) fn smooth_chain(&self, data: &RegressionData<'_>, p: &[f64]) -> Result<Posterior> {
        let (model, series, count) = (
            self.create_chain_model(p, data.has_unscored_responses())?,
            data.get_series()?,
            self.component_count,
        );
        let (values, log_likelihood) = match &model.dynamics {
            Transitions::Constant(chain) => {
                model.smooth_by(series, (&model.initial, count), |lanes| {
                    chain.smoother(&model.initial, lanes)
                })?
            }
            Transitions::Logit(chain) => {
                model.smooth_by(series, (&model.initial, count * (count + 1)), |lanes| {
                    chain.create_smoother(lanes)
                })?
            }
        };
        Ok(Posterior { stride: values.len() / data.table.rows(), values, log_likelihood })
    }

    /// The sums of a series, followed by its log-likelihood.
    pub(super) fn sum_chain(
        &self,
        data: &RegressionData<'_>,
        request: PassRequest<'_>,
    ) -> Result<Vec<f64>> {
        let (count, p) = (self.component_count, self.resolve_initial(request.p)?);
        let model = self.create_chain_model(request.p, request.has_missing)?;
        let Transitions::Constant(chain) = &model.dynamics else {
            let posterior = self.smooth_chain(data, &p)?;
            let mut sums = self.sum_given_posterior(&data.encoded, request, &posterior, true)?;
            sums[self.sum_count()] = posterior.log_likelihood;
            return Ok(sums);
        };
        let kernel_sum_count = self.sum_count() - count * count;
        let emission = EmissionStatistics {
            sum_count: kernel_sum_count + count,
            create_kernel: &|_| {
                Box::new(self.create_joint_kernel(&p, request.centre, request.has_missing))
            },
            must_score: true,
        };
        let mut statistics = sum_chain_statistics(&model, chain, data.get_series()?, &emission)?;
        let sums = &statistics.sums[..kernel_sum_count];
        if self.is_stationary {
            let [_, initial, transitions] = self.split(&p);
            add_stationary_counts(
                &sums[kernel_sum_count - count..],
                initial,
                transitions,
                &mut statistics.transitions,
            )
            .ok_or_else(|| Error::degenerate("the chain has no single stationary distribution"))?;
        }
        Ok([sums, &statistics.transitions, &[statistics.log_likelihood]].concat())
    }
}
