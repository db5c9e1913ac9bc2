//! The variational E step: it alternates the smoother of the states with that of the regimes, and refits the sites.

use nalgebra::DMatrix;

use super::data::{Batch, LatentDynamicsData, WarmStart};
use super::labels::score_regimes;
use super::parameters::{Parameters, Potential, Structure};
use super::regimes::{PairMoments, RegimePosterior};
use super::responses::{ResponseKernel, ResponseSums};
use super::smoother::{StateRecords, Transitions};
use crate::emission::{SiteOptions, SiteStep, maximize_bound};
use crate::fitting::DataUsage;
use crate::numeric::parallel::{self, lock};
use crate::numeric::special::arg_max;
use crate::{Error, Result};

/// The expected sufficient statistics.
#[derive(Clone)]
pub(super) struct Sums {
    pub responses: ResponseSums,
    /// The second moments of each Gaussian map's regressors and state: the first state's, and then each regime's.
    pub moments: Vec<DMatrix<f64>>,
    pub chain_counts: DMatrix<f64>,
}

impl Sums {
    pub fn new(structure: &Structure) -> Self {
        let (count, create_square) =
            (structure.regime_count, |size: usize| DMatrix::zeros(size, size));
        let mut moments =
            vec![create_square(structure.regressor_count() + structure.size); 1 + count];
        moments[0] = create_square(1 + structure.size);
        Self {
            responses: ResponseSums::new(structure),
            moments,
            chain_counts: DMatrix::zeros(count, 1 + count),
        }
    }

    fn iter_values(&mut self) -> impl Iterator<Item = &mut f64> {
        let ResponseSums { scores, information, shapes } = &mut self.responses;
        [scores, information, shapes, &mut self.chain_counts]
            .into_iter()
            .chain(&mut self.moments)
            .flat_map(DMatrix::as_mut_slice)
    }

    pub fn into_values(mut self) -> Vec<f64> {
        self.iter_values().map(|value| *value).collect()
    }

    /// Adds `values`, which are in the order of `into_values`.
    pub fn add_values(mut self, values: &[f64]) -> Self {
        self.iter_values().zip(values).for_each(|(sum, value)| *sum += value);
        self
    }
}

/// What one evaluation of the sites of a batch gives, besides its bound.
pub(super) struct BatchPosterior {
    pub sums: Sums,
    /// The expected log-density of the responses.
    pub expected_log_density: f64,
}

/// A model, arranged for its E step.
pub(super) struct Expectation<'a> {
    pub structure: &'a Structure,
    pub parameters: &'a Parameters,
    pub kernel: ResponseKernel<'a>,
    pub transitions: Transitions,
    initial: Potential,
    regimes: Vec<Potential>,
}

impl<'a> Expectation<'a> {
    pub fn new(structure: &'a Structure, parameters: &'a Parameters) -> Result<Self> {
        let initial = parameters.initial.to_potential()?;
        let regimes =
            parameters.regimes.iter().map(|map| map.to_potential()).collect::<Result<Vec<_>>>()?;
        let transitions = Transitions::new(structure, &initial, &regimes);
        Ok(Self {
            structure,
            parameters,
            kernel: ResponseKernel::new(structure, parameters),
            transitions,
            initial,
            regimes,
        })
    }

    /// The posterior of the states under `sites`. It reuses the `memory`.
    pub fn smooth_states(
        &self,
        batch: &Batch,
        sites: &[f64],
        memory: Vec<f64>,
    ) -> Result<StateRecords> {
        let mut records = StateRecords::filter(&self.transitions, batch, sites, memory)?;
        records.smooth(batch);
        Ok(records)
    }

    /// The probabilities of the regimes in each of `sites`.
    pub fn iter_probabilities<'s>(
        &self,
        sites: &'s mut [f64],
    ) -> impl Iterator<Item = &'s mut f64> + use<'s> {
        let (length, count) = (self.structure.site_length(), self.structure.regime_count);
        sites.chunks_exact_mut(length).flat_map(move |site| &mut site[length - count..])
    }

    fn evaluate(
        &self,
        batch: &Batch,
        sites: Vec<f64>,
        memory: &mut Vec<f64>,
    ) -> Result<SiteStep<BatchPosterior>> {
        let records = self.smooth_states(batch, &sites, std::mem::take(memory))?;
        let pairs = PairMoments { structure: self.structure, batch, records: &records };
        let (regimes, mut target) =
            (pairs.smooth_regimes(self.parameters, &self.regimes)?, sites.clone());
        self.iter_probabilities(&mut target)
            .zip(&regimes.probabilities)
            .for_each(|(out, probability)| *out = *probability);
        let (expected_log_density, responses) =
            self.kernel.update_sites(batch, Some(&records), &mut target);
        let mut moments = vec![pairs.sum_initial_moments()];
        moments.extend(pairs.sum_moments(&regimes.probabilities));
        let mut bound = expected_log_density + records.entropy + regimes.log_ratio;
        bound += self.initial.compute_expectation(&moments[0], batch.sequences.len() as f64);
        for (regime, moments) in self.regimes.iter().zip(&moments[1..]) {
            bound += regime
                .compute_expectation(moments, moments[(self.structure.size, self.structure.size)]);
        }
        *memory = records.values;
        let posterior = BatchPosterior {
            sums: Sums { responses, moments, chain_counts: regimes.counts },
            expected_log_density,
        };
        if bound.is_finite() {
            Ok(SiteStep { bound, sites, target, posterior })
        } else {
            Err(Error::impossible())
        }
    }

    /// Fits the sites of `batch`, from `start` if there is one and it is valid.
    pub fn fit_sites(
        &self,
        batch: &Batch,
        start: Option<Vec<f64>>,
        usage: DataUsage,
    ) -> Result<SiteStep<BatchPosterior>> {
        let (tolerance, mut memory) = (1e-9 * batch.step_count() as f64, Vec::new());
        let mut evaluate = |sites| self.evaluate(batch, sites, &mut memory);
        // A step of EM needs only most of the gain, and a trial point that gains slowly is rejected anyway.
        let options = SiteOptions { tolerance, min_gain_fraction: 0.1, max_evaluation_count: 12 };
        if let Some(Ok(result)) = start.map(|start| maximize_bound(start, options, &mut evaluate)) {
            return Ok(result);
        }
        let count = self.structure.regime_count;
        let mut fit = |mut sites: Vec<f64>, get_regime: &dyn Fn(usize) -> usize, tolerance: f64| {
            let probabilities = self.iter_probabilities(&mut sites).enumerate();
            probabilities.for_each(|(index, out)| {
                *out = f64::from(index % count == get_regime(index / count))
            });
            maximize_bound(sites, SiteOptions::new(tolerance), &mut evaluate)
                .map_err(|error| error.map_row(|step| batch.first_row + step))
        };
        let mut sites = vec![0.0; batch.step_count() * self.structure.site_length()];
        self.kernel.update_sites(batch, None, &mut sites);
        // The regime with the most noise lets the states follow the responses.
        let noisiest = arg_max(self.regimes.iter().map(|regime| -regime.constant));
        let tolerance = if usage == DataUsage::OnePass { tolerance } else { 1e4 * tolerance };
        let first = fit(sites, &|_| noisiest, tolerance)?;
        let guess_regimes = || {
            let scores =
                score_regimes(self.structure, self.parameters, batch, &first.sites).ok()?;
            let probabilities =
                RegimePosterior::new(self.parameters, batch, &scores).ok()?.probabilities;
            fit(
                first.sites.clone(),
                &|step| arg_max(probabilities[step * count..][..count].iter().copied()),
                tolerance,
            )
            .ok()
        };
        let second = (count > 1).then(guess_regimes).flatten();
        Ok(second.filter(|second| second.bound > first.bound).unwrap_or(first))
    }

    /// The bound and the sums of all the `data`. In a fit, it starts from the sites of the run's best point so far.
    pub fn run(&self, data: &LatentDynamicsData<'_>) -> Result<(f64, Sums)> {
        let key = self.parameters.start_index.to_bits();
        let results = parallel::map(data.batches.iter().enumerate(), |(index, batch)| {
            let start = lock(&data.warm_starts).get(&key).map(|start| start.sites[index].clone());
            self.fit_sites(batch, start, data.usage)
        });
        let (mut sums, mut start) =
            (Sums::new(self.structure), WarmStart { bound: 0.0, sites: Vec::new() });
        for result in results {
            let SiteStep { bound, target, posterior, .. } = result?;
            sums = sums.add_values(&posterior.sums.into_values());
            start.bound += bound;
            start.sites.push(target);
        }
        let (bound, mut starts) = (start.bound, lock(&data.warm_starts));
        if data.usage == DataUsage::ManyPasses
            && starts.get(&key).is_none_or(|best| bound >= best.bound)
        {
            starts.insert(key, start);
        }
        Ok((bound, sums))
    }

    /// Calls `task` on each batch of `data` in parallel, with its sites, which are fitted from scratch.
    pub fn map_batches<R: Send>(
        &self,
        data: &LatentDynamicsData<'_>,
        task: impl Fn(&Batch, SiteStep<BatchPosterior>) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        parallel::map(&data.batches, |batch| {
            task(batch, self.fit_sites(batch, None, DataUsage::OnePass)?)
        })
        .into_iter()
        .collect()
    }
}
