//! The learning rule of Ackley, Hinton and Sejnowski (1985): the statistics with the machine running
//! free, less those with the data clamped.

use rand::Rng;

use super::Boltzmann;
use super::conditioning::ClampedMachine;
use super::family::{InferenceMode, UnitValues};
use super::mean_field::IndependentUnits;
use super::sites::Sites;
use crate::data::Observations;
use crate::family::{ExponentialFamily, Legendre, Natural};
use crate::geometry::{Cotangent, Manifold, Point};
use crate::gibbs::{Ais, Method, Plan, Rows, Sweeper, TrainOptions, Trained, Trainer, train};
use crate::numeric::linalg::add_scaled;
use crate::numeric::{SeededRng, parallel, seeded, substream, zeros};
use crate::optimize::UNKNOWN_COST;
use crate::{Error, ErrorKind, Result};

/// Up to this many terms, exact summation is faster than sampling.
const MAX_EXACT_TERM_COUNT: f64 = 2048.0;

/// One half of the rule: the expected statistic with some leading units clamped to the data.
struct Phase<'a, K> {
    conditional: ClampedMachine<'a, K>,
    family: &'a Boltzmann<K>,
    /// The Gibbs chains, or `None` if the phase is summed exactly.
    chains: Option<Sites<'a, K, f64>>,
    /// The number of leading units of a chain that are set from its row. The other units persist.
    reset_count: usize,
    sweeps: usize,
}

impl<'a, K: InferenceMode> Phase<'a, K> {
    fn new(
        family: &'a Boltzmann<K>,
        [clamped_count, reset_count]: [usize; 2],
        [chains, sweeps]: [usize; 2],
        rng: &mut SeededRng,
    ) -> Result<Self> {
        let conditional = ClampedMachine::new(family, clamped_count);
        let is_summed = conditional.terms()
            <= MAX_EXACT_TERM_COUNT * if clamped_count == 0 { 16.0 } else { 1.0 };
        let mut chains =
            (!is_summed).then(|| Sites::start(family, &vec![0.0; family.dim()], chains, rng));
        chains.iter_mut().try_for_each(|chains| chains.set_clamped(&vec![true; clamped_count]))?;
        Ok(Self { conditional, family, chains, reset_count, sweeps })
    }

    /// The expected statistics under `theta`, averaged over `batch`, which has one row for each chain.
    fn compute_mean_statistics(
        &mut self,
        theta: &[f64],
        batch: &Rows<f64>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        let (mut sums, total) = (vec![0.0; theta.len()], batch.total_weight());
        let Some(chains) = &mut self.chains else {
            let rows = batch.distinct(self.conditional.given);
            let expect = |index: usize| {
                let Some(exact) = &self.conditional.exact else { return Vec::new() };
                let (theta, mut eta) =
                    (self.conditional.at(theta, rows.row(index)).0, vec![0.0; exact.dim()]);
                exact.forward(&theta, &mut eta);
                eta
            };
            let means: Vec<_> = parallel::map(0..rows.len(), expect);
            for (index, eta) in means.iter().enumerate() {
                self.conditional.add_expected(
                    rows.row(index),
                    eta,
                    rows.weights[index] / total,
                    &mut sums,
                );
            }
            return Ok(sums);
        };
        let mut x = vec![0.0; self.family.width()];
        chains.set_parameters(theta);
        for chain in (0..batch.len()).filter(|_| self.reset_count > 0) {
            chains.write_state(chain, &mut x);
            x[..self.reset_count].copy_from_slice(&batch.row(chain)[..self.reset_count]);
            chains.set_state(chain, &x);
        }
        (0..self.sweeps).try_for_each(|_| chains.sweep(1.0, rng))?;
        for (chain, weight) in batch.weights.iter().enumerate() {
            chains.write_state(chain, &mut x);
            self.family.add_statistic(&x, weight / total, &mut sums);
        }
        Ok(sums)
    }

    /// The mean-field statistics of this phase (zero unless `includes_self`) and those given the rows of `batch`,
    /// from which this phase starts. Both are averaged over the rows.
    fn approximate_statistics(
        &self,
        theta: &[f64],
        batch: &Rows<f64>,
        includes_self: bool,
    ) -> [Vec<f64>; 2] {
        const MAX_SWEEP_COUNT: usize = 30;
        let (rows, total) = (batch.distinct(batch.width), batch.total_weight());
        let [mut free, mut clamped] = [(); 2].map(|()| vec![0.0; theta.len()]);
        for (index, weight) in rows.weights.iter().enumerate() {
            let mut units = IndependentUnits::new(self.family, rows.row(index));
            // Independent visible units could never match the correlations of the data.
            units.is_corrected = includes_self;
            (0..MAX_SWEEP_COUNT).find(|_| units.sweep(theta, rows.width) < 1e-3);
            units.add_statistic(theta, weight / total, &mut clamped);
            if includes_self {
                (0..self.sweeps).find(|_| units.sweep(theta, self.conditional.given) == 0.0);
                units.add_statistic(theta, weight / total, &mut free);
            }
        }
        [free, clamped]
    }
}

struct BoltzmannTrainer<'a, K> {
    rows: &'a Rows<f64>,
    /// The free phase and the clamped one.
    phases: [Phase<'a, K>; 2],
    method: Method,
    weight_decay: f64,
    /// The moving average of each two-valued unit in the clamped phase, on which steps are centred.
    centres: Vec<f64>,
}

impl<'a, K: InferenceMode> BoltzmannTrainer<'a, K> {
    fn new(
        family: &'a Boltzmann<K>,
        rows: &'a Rows<f64>,
        inputs: usize,
        (plan, method): (Plan, Method),
        rng: &mut SeededRng,
    ) -> Result<Self> {
        let visible = rows.width;
        Error::require(
            inputs < visible,
            "the number of inputs",
            inputs,
            format_args!("below the data's {visible} columns"),
        )?;
        crate::family::sample_size(plan.batch_size, family.width().max(64))?;
        let sizes = [plan.batch_size, plan.sweeps];
        let reset_count = match method {
            Method::Persistent | Method::Variational | Method::MeanField => inputs,
            Method::Contrastive => visible,
            Method::Rectified => {
                return Err(Error::new(ErrorKind::Unsupported, "only harmoniums are rectified"));
            }
        };
        let phases = [
            Phase::new(family, [inputs, reset_count], sizes, rng)?,
            Phase::new(family, [visible; 2], sizes, rng)?,
        ];
        Ok(Self {
            rows,
            phases,
            method,
            weight_decay: plan.weight_decay,
            centres: vec![0.0; family.width()],
        })
    }

    /// Returns the free phase's statistics minus the clamped phase's (the differential), and the latter.
    fn compute_phase_difference(
        &mut self,
        theta: &[f64],
        batch: &Rows<f64>,
        rng: &mut SeededRng,
    ) -> Result<[Vec<f64>; 2]> {
        crate::gibbs::require_summable(theta)?;
        let [free_phase, clamped_phase] = &mut self.phases;
        let [mut df, clamped] = match self.method {
            Method::MeanField => free_phase.approximate_statistics(theta, batch, true),
            Method::Variational => {
                let [_, clamped] = free_phase.approximate_statistics(theta, batch, false);
                [free_phase.compute_mean_statistics(theta, batch, rng)?, clamped]
            }
            _ => [
                free_phase.compute_mean_statistics(theta, batch, rng)?,
                clamped_phase.compute_mean_statistics(theta, batch, rng)?,
            ],
        };
        add_scaled(&mut df, -1.0, &clamped);
        Ok([df, clamped])
    }
}

impl<K: InferenceMode> Trainer<Boltzmann<K>, f64> for BoltzmannTrainer<'_, K> {
    fn differential(
        &mut self,
        model: &Point<Natural, Boltzmann<K>>,
        batch: &[usize],
        learning_rate_factor: f64,
        rng: &mut SeededRng,
    ) -> Result<Cotangent<Natural, Boltzmann<K>>> {
        let batch = Rows::of(
            batch.iter().flat_map(|&index| self.rows.row(index)).copied().collect(),
            self.rows.width,
        );
        let (family, [mut df, clamped]) =
            (model.manifold(), self.compute_phase_difference(model.coords(), &batch, rng)?);
        let (bias_gradient, coupling_gradient) = df.split_at_mut(model.biases().len());
        if !matches!(family.alphabet, UnitValues::Labels(_)) {
            let decay = if learning_rate_factor == 1.0 { 0.0 } else { 0.99 };
            crate::simd::products::blend(&mut self.centres, decay, 1.0 - decay, &clamped);
        }
        for ((df, (i, j)), weight) in
            coupling_gradient.iter_mut().zip(family.graph.edges()).zip(model.couplings())
        {
            *df += self.weight_decay * weight
                - self.centres[i] * bias_gradient[j]
                - self.centres[j] * bias_gradient[i];
        }
        Cotangent::finite(family, df.into())
    }

    fn undo_centring(&self, step: &mut [f64]) {
        let graph = &self.phases[0].family.graph;
        let (bias_step, coupling_step) = step.split_at_mut(step.len() - graph.edges().len());
        for ((i, j), change) in graph.edges().zip(coupling_step) {
            bias_step[i] -= *change * self.centres[j];
            bias_step[j] -= *change * self.centres[i];
        }
    }

    fn score(&self, model: &Point<Natural, Boltzmann<K>>) -> Result<f64> {
        let rows = self.rows.thinned(64);
        let [free, clamped] = self.phases.each_ref().map(|phase| {
            phase.conditional.total(model.coords(), &rows, &Ais::with_low_precision())
        });
        Ok((clamped? - free?).finite("the log-likelihood")?.value / rows.total_weight())
    }
}

impl Boltzmann {
    /// Trains by the learning rule. The columns of `data` are the leading units, and the rest are hidden.
    ///
    /// Each phase is summed exactly if it is small, and otherwise sampled by persistent chains.
    pub fn fit(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Trained<Point<Natural, Self>>> {
        self.fit_with(data, TrainOptions::new())
    }

    /// [`fit`](Self::fit) with other settings.
    pub fn fit_with(
        &self,
        data: &(impl Observations + ?Sized),
        options: TrainOptions<'_>,
    ) -> Result<Trained<Point<Natural, Self>>> {
        self.fit_supervised(data, 0, options)
    }

    /// Trains the distribution of the other columns given the first `inputs`, which stay clamped in both phases.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let exclusive_or = [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]].repeat(100);
    /// let family = Boltzmann::binary(Graph::complete(6)?);
    /// let machine = family.fit_supervised(&exclusive_or, 2, TrainOptions::new())?.model;
    ///
    /// let mut gibbs = machine.gibbs(100, &mut seeded(0))?;
    /// gibbs.clamp([(0, 1.0), (1, 0.0)])?;
    /// gibbs.anneal(Cooling::geometric(10.0, 1.0, 500)?)?;
    /// assert!(gibbs.states().column(2).mean() > 0.9);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn fit_supervised(
        &self,
        data: &(impl Observations + ?Sized),
        inputs: usize,
        options: TrainOptions<'_>,
    ) -> Result<Trained<Point<Natural, Self>>> {
        let mut rng = substream(options.seed, 0);
        let (start, rows) =
            options.monitor.run_task(UNKNOWN_COST, || self.prepare_training(data, &mut rng))?;
        self.train_from(start, (&rows, inputs), &mut rng, options)
    }

    /// The initial machine, and a checked copy of `data`.
    fn prepare_training(
        &self,
        data: &(impl Observations + ?Sized),
        rng: &mut SeededRng,
    ) -> Result<(Point<Natural, Self>, Rows<f64>)> {
        let mut theta = zeros::<f64>(Point::<Natural, _>::count_validated_coordinates(self)?);
        let rows = self.read(data)?;
        for (j, biases) in theta.chunks_exact_mut(self.features()).enumerate().take(rows.width) {
            let mut counts =
                vec![0.5 * rows.total_weight() / rows.len() as f64; self.alphabet.count()];
            rows.weights
                .iter()
                .enumerate()
                .for_each(|(i, weight)| counts[self.alphabet.number(rows.row(i)[j])] += weight);
            self.alphabet.tilt(biases, |number| counts[number].ln());
        }
        // Random couplings break the symmetry between the hidden units.
        let couplings = &mut theta[self.width() * self.features()..];
        crate::simd::noise::fill_normal(rng, couplings);
        let root_degree = self.compute_mean_degree().sqrt();
        couplings
            .iter_mut()
            .zip(self.graph.edges())
            .for_each(|(w, (_, j))| *w *= f64::from(j >= rows.width) / root_degree);
        Ok((self.natural(theta)?, rows))
    }

    /// The average number of neighbours, or 1 if that is less.
    fn compute_mean_degree(&self) -> f64 {
        (2.0 * (self.dim() - self.width() * self.features()) as f64 / self.width() as f64).max(1.0)
    }

    fn train_from(
        &self,
        start: Point<Natural, Self>,
        (rows, inputs): (&Rows<f64>, usize),
        rng: &mut SeededRng,
        options: TrainOptions<'_>,
    ) -> Result<Trained<Point<Natural, Self>>> {
        Error::require(
            !options.method.model_options.has_intensities,
            "intensities",
            true,
            "off for a Boltzmann machine",
        )?;
        let rate = 0.1
            / self.compute_mean_degree().sqrt()
            / if self.alphabet == UnitValues::Spins { 4.0 } else { 1.0 };
        let method = options.method.model_options.method.unwrap_or(Method::Persistent);
        let default_plan = Plan {
            steps: 5000,
            batch_size: 64,
            sweeps: if method == Method::MeanField { 1 } else { 5 },
            rate,
            weight_decay: (0.01 / rows.total_weight()).min(1e-4),
        };
        let plan = options.plan(default_plan)?;
        let mut trainer = options.monitor.run_task(UNKNOWN_COST, || {
            BoltzmannTrainer::new(self, rows, inputs, (plan, method), rng)
        })?;
        train(start, rows, &mut trainer, (plan, &options))
    }
}

impl Point<Natural, Boltzmann> {
    /// Trains by the learning rule from this machine.
    pub fn refit(&self, data: &(impl Observations + ?Sized)) -> Result<Trained<Self>> {
        self.refit_with(data, TrainOptions::new())
    }

    /// [`refit`](Self::refit) with other settings.
    pub fn refit_with(
        &self,
        data: &(impl Observations + ?Sized),
        options: TrainOptions<'_>,
    ) -> Result<Trained<Self>> {
        let (family, mut rng) = (self.manifold(), substream(options.seed, 0));
        let rows = options.monitor.run_task(UNKNOWN_COST, || family.read(data))?;
        family.train_from(self.clone(), (&rows, 0), &mut rng, options)
    }
}

impl<K: InferenceMode> Point<Natural, Boltzmann<K>> {
    /// The learning rule as the differential of the negative log-likelihood of an average row of `batch`,
    /// given its first `inputs` columns. A phase that is too large to sum has a chain for each row, which
    /// takes `sweeps` sweeps from a random state.
    pub fn learning_rule(
        &self,
        batch: &(impl Observations + ?Sized),
        inputs: usize,
        sweeps: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<Cotangent<Natural, Boltzmann<K>>> {
        let (family, mut rng) = (self.manifold(), seeded(rng.next_u64()));
        let rows = family.read(batch)?;
        let plan = TrainOptions::new().plan(Plan {
            steps: 1,
            batch_size: rows.len(),
            sweeps,
            rate: 1.0,
            weight_decay: 0.0,
        })?;
        let [df, _] =
            BoltzmannTrainer::new(family, &rows, inputs, (plan, Method::Persistent), &mut rng)?
                .compute_phase_difference(self.coords(), &rows, &mut rng)?;
        Cotangent::finite(family, df.into())
    }
}
