//! Maximum likelihood for a graph harmonium, by the one training loop of sampled models.

use super::chains::Chains;
use super::family::CliqueFamily;
use super::summation::Summation;
use super::whitening::Whitening;
use crate::data::Observations;
use crate::family::{Natural, sample_size};
use crate::geometry::{Cotangent, Point, Tangent};
use crate::gibbs::{Ais, Method, Plan, Rows, TrainOptions, Trained, Trainer, train};
use crate::harmonium::{GraphHarmonium, VariableId};
use crate::numeric::special::normalize_logs;
use crate::numeric::{SeededRng, substream};
use crate::optimize::create_divergence_error;
use crate::{Error, ErrorKind, Result};

/// The number of rows, and of draws from the model, from which the whitening is estimated; and the maximum number of
/// steps between estimates.
const WHITENING_ROW_COUNT: usize = 1024;
const WHITENING_PERIOD: usize = 100;

/// One half of the learning rule: the expected statistic with some sites clamped to the data.
struct Phase<'a> {
    summation: Summation<'a>,
    /// The persistent chains, or `None` before the first step and if the phase is summed exactly.
    chains: Option<Chains>,
}

impl Phase<'_> {
    /// Adds `sign` times the expected statistic under `theta`, averaged over `rows`, to `out`.
    fn add_statistics(
        &mut self,
        theta: &[f64],
        rows: &[&[f64]],
        (sign, sweeps): (f64, usize),
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()> {
        let summation = &self.summation;
        let distinct_rows = if summation.observed.is_empty() { &rows[..1] } else { rows };
        if summation.is_cheap(distinct_rows.len()) {
            let (state_count, weight) =
                (summation.state_count as usize, sign / distinct_rows.len() as f64);
            let (chains, mut weights) =
                summation.weigh(theta, distinct_rows, 0..distinct_rows.len() * state_count)?;
            for row_weights in weights.chunks_mut(state_count) {
                normalize_logs(row_weights);
                row_weights.iter_mut().for_each(|log| *log = weight * log.exp());
            }
            chains.add_statistics(&weights, out);
            return Ok(());
        }
        let chains = match &mut self.chains {
            Some(chains) => chains,
            empty => empty.insert(summation.start_chains(theta, rows, rng)?),
        };
        summation.load_rows(chains, rows);
        (0..sweeps).try_for_each(|_| chains.sweep(theta, [1.0; 2], &summation.clamped, rng))?;
        chains.add_statistics(&vec![sign / rows.len() as f64; rows.len()], out);
        Ok(())
    }
}

struct GraphTrainer<'a> {
    rows: &'a Rows<f64>,
    free: Phase<'a>,
    clamped: Phase<'a>,
    whitening: Whitening,
    /// The step at which the whitening is next estimated, and the model's draws for it.
    whitening_step: usize,
    whitening_draws: Option<Chains>,
    plan: Plan,
    step_count: usize,
    /// The average of the parameters over the last half of the steps, which has far less noise than the last ones.
    average: Vec<f64>,
}

impl<'a> GraphTrainer<'a> {
    fn new(
        family: &'a CliqueFamily,
        (observed, rows): (&'a [usize], &'a Rows<f64>),
        plan: Plan,
    ) -> Self {
        let [free, clamped] = [&[], observed]
            .map(|observed| Phase { summation: Summation::new(family, observed), chains: None });
        Self {
            rows,
            free,
            clamped,
            whitening: Whitening::new(family),
            whitening_step: 0,
            whitening_draws: None,
            plan,
            step_count: 0,
            average: Vec::new(),
        }
    }

    /// A rough log-likelihood per row, on up to `row_count` rows.
    fn compute_score(&self, model: &Point<Natural, CliqueFamily>, row_count: usize) -> Result<f64> {
        let (rows, ais) = (self.rows.thinned(row_count), Ais::with_low_precision());
        let (family, data) = (model.manifold(), (self.clamped.summation.observed, &rows));
        let normalizer = family.compute_log_partition(model.coords(), &ais)?;
        let total = family.compute_log_likelihood((model.coords(), normalizer), data, &ais)?;
        Ok(total.value / rows.total_weight())
    }

    /// Estimates the whitening from some rows, with their hidden variables drawn under `theta`, and from draws of the
    /// model. A step is then short in the metrics of both.
    fn update_whitening(&mut self, theta: &[f64], rng: &mut SeededRng) -> Result<()> {
        let (summation, order) =
            (&self.clamped.summation, self.rows.shuffled(substream(0, self.step_count)));
        let rows =
            Vec::from_iter(order.take(WHITENING_ROW_COUNT).map(|index| self.rows.row(index)));
        let mut chains = summation.start_chains(theta, &rows, rng)?;
        (0..self.plan.sweeps)
            .try_for_each(|_| chains.sweep(theta, [1.0; 2], &summation.clamped, rng))?;
        let free = &self.free.summation;
        let mut draws = match self.whitening_draws.take() {
            _ if free.is_cheap(1) => free.draw_exactly(theta, rows.len(), rng)?,
            Some(draws) => draws,
            None => free.start_chains(theta, &rows, rng)?,
        };
        (0..self.plan.sweeps)
            .filter(|_| !free.is_cheap(1))
            .try_for_each(|_| draws.sweep(theta, [1.0; 2], &free.clamped, rng))?;
        self.whitening.update(free.family, [&chains, &draws]);
        self.whitening_draws = Some(draws);
        Ok(())
    }

    /// Adds noise to the interactions of the hidden variables, which breaks the symmetry between their values.
    fn perturb(
        &mut self,
        model: &mut Point<Natural, CliqueFamily>,
        rng: &mut SeededRng,
    ) -> Result<()> {
        let (family, mut step) = (model.manifold().clone(), vec![0.0; model.coords().len()]);
        self.update_whitening(model.coords(), rng)?;
        for site in
            family.sites.iter().filter(|site| !self.clamped.summation.clamped[site.columns.start])
        {
            let mut noise = vec![0.0; site.interactions.len()];
            crate::simd::noise::fill_normal(rng, &mut noise);
            let deviation = 0.3 / (noise.len() as f64).sqrt();
            site.interactions
                .iter()
                .zip(noise)
                .for_each(|(&(index, _), x)| step[index] = deviation * x);
        }
        self.whitening.undo(&mut step);
        model.retract(&Tangent::new(family, step)?, 1.0).map(drop)
    }
}

impl Trainer<CliqueFamily, f64> for GraphTrainer<'_> {
    fn differential(
        &mut self,
        model: &Point<Natural, CliqueFamily>,
        batch: &[usize],
        _: f64,
        rng: &mut SeededRng,
    ) -> Result<Cotangent<Natural, CliqueFamily>> {
        let (theta, sweeps) = (model.coords(), self.plan.sweeps);
        if self.step_count == self.whitening_step {
            // The model changes fastest at the start.
            self.whitening_step += (self.step_count / 2).clamp(10, WHITENING_PERIOD);
            self.update_whitening(theta, rng)?;
        }
        self.step_count += 1;
        let averaged_count = self.step_count.saturating_sub(self.plan.steps / 2).max(1);
        self.average.resize(theta.len(), 0.0);
        self.average
            .iter_mut()
            .zip(theta)
            .for_each(|(mean, x)| *mean += (x - *mean) / averaged_count as f64);
        let rows = Vec::from_iter(batch.iter().map(|&index| self.rows.row(index)));
        let mut df = Vec::from_iter(theta.iter().map(|weight| self.plan.weight_decay * weight));
        self.free.add_statistics(theta, &rows, (1.0, sweeps), rng, &mut df)?;
        self.clamped.add_statistics(theta, &rows, (-1.0, sweeps), rng, &mut df)?;
        Cotangent::finite(model.manifold(), self.whitening.whiten(&df).into())
    }

    fn undo_centring(&self, step: &mut [f64]) {
        self.whitening.undo(step);
    }

    fn score(&self, model: &Point<Natural, CliqueFamily>) -> Result<f64> {
        if model.manifold().is_bounded() { self.compute_score(model, 64) } else { Ok(0.0) }
    }
}

/// Sets `theta` to independent variables, of which those `observed` have their maximum likelihood on `rows`.
/// A hidden variable is reset if it is finite, since its bias may have offset its interactions.
fn match_marginals(
    family: &CliqueFamily,
    observed: &[usize],
    rows: &Rows<f64>,
    theta: &mut [f64],
) -> Result<()> {
    let (mut first_column, total_weight) = (0, rows.total_weight());
    theta[family.bias_count..].fill(0.0);
    for site in family.sites.iter().filter(|site| site.state_count.is_finite()) {
        site.family.write_reference(&mut theta[site.statistics.clone()]);
    }
    for site in observed.iter().map(|&site| &family.sites[site]) {
        let [mut means, mut statistic] = [(); 2].map(|()| vec![0.0; site.statistics.len()]);
        let get_values = |index: usize| &rows.row(index)[first_column..][..site.columns.len()];
        for (index, weight) in rows.weights.iter().enumerate() {
            site.family.describe(get_values(index), &mut statistic);
            crate::numeric::linalg::add_scaled(&mut means, weight / total_weight, &statistic);
        }
        let is_constant =
            |j: usize| (0..rows.len()).all(|index| get_values(index)[j] == get_values(0)[j]);
        let mut continuous =
            (0..site.columns.len()).filter(|&j| !site.family.range(j).is_discrete());
        if let Some(column) = continuous.find(|&j| is_constant(j)) {
            return Err(Error::no_maximum().at_column(first_column + column));
        }
        let [bias, _] = site.family.matched(&means).map_err(|error| error.within(site.id))?;
        theta[site.statistics.clone()].copy_from_slice(&bias);
        first_column += site.columns.len();
    }
    Ok(())
}

/// Trains from the parameters of `graph` if `is_warm_start`, and otherwise from independent variables.
fn train_graph(
    graph: &GraphHarmonium,
    (observed, data): (&[VariableId], &(impl Observations + ?Sized)),
    is_warm_start: bool,
    options: &TrainOptions<'_>,
) -> Result<Trained<GraphHarmonium>> {
    let (family, mut theta) = CliqueFamily::from_graph(graph)?;
    let (observed, rows) = family.read_data(graph, observed, data)?;
    let settings = options.method.model_options;
    if settings.has_intensities
        || settings.method.is_some_and(|method| method != Method::Persistent)
    {
        let reason = "a graph harmonium takes only `Method::Persistent`, and no intensities";
        return Err(Error::new(ErrorKind::Unsupported, reason));
    }
    let max_degree = family
        .sites
        .iter()
        .map(|site| site.interactions.len() / site.statistics.len().max(1))
        .max();
    // With any infinite variable, a decay would depend on its units and origin.
    let is_finite = family.sites.iter().all(|site| site.state_count.is_finite());
    let plan = options.plan(Plan {
        steps: 4000,
        batch_size: (rows.total_weight() as usize / 32).clamp(64, 256),
        sweeps: 5,
        rate: 0.05 / (max_degree.unwrap_or(1).max(1) as f64).sqrt(),
        weight_decay: f64::from(is_finite) * (0.01 / rows.total_weight()).min(1e-4),
    })?;
    sample_size(plan.batch_size.saturating_mul(16).max(WHITENING_ROW_COUNT), family.bias_count)?;
    if !is_warm_start {
        match_marginals(&family, &observed, &rows, &mut theta)?;
    }
    let create_trainer = |plan| GraphTrainer::new(&family, (&observed, &rows), plan);
    let start = Point::new(family.clone(), theta)?;
    options.retry_at_lower_rates(plan, |plan| {
        let model = match is_warm_start || observed.len() == family.sites.len() {
            true => start.clone(),
            false => select_start(&start, &create_trainer, (plan, options))?,
        };
        let mut trainer = create_trainer(plan);
        let mut trained = train(model, &rows, &mut trainer, (plan, options))?;
        if trained.steps == plan.steps {
            trained.model = Point::new(family.clone(), &trainer.average)?;
        }
        trained.map_models(|model| Ok(family.write_graph(graph, model.coords())))
    })
}

/// A start for a graph with hidden variables, near the `independent` model. If its likelihood is cheap, it is the
/// best of several short runs.
fn select_start<'a>(
    independent: &Point<Natural, CliqueFamily>,
    create_trainer: &dyn Fn(Plan) -> GraphTrainer<'a>,
    (plan, options): (Plan, &TrainOptions<'_>),
) -> Result<Point<Natural, CliqueFamily>> {
    const START_COUNT: usize = 16;
    let (mut rng, mut best) = (substream(options.seed, 0), None);
    let plan = Plan { steps: plan.steps.div_ceil(8), batch_size: plan.batch_size.min(64), ..plan };
    for _ in 0..START_COUNT {
        let (mut start, mut trainer) = (independent.clone(), create_trainer(plan));
        trainer.perturb(&mut start, &mut rng)?;
        if !trainer.free.summation.is_cheap(16) || !start.manifold().is_bounded() {
            return Ok(start);
        }
        let Ok(Trained { model, .. }) = train(start, trainer.rows, &mut trainer, (plan, options))
        else {
            continue;
        };
        let score = trainer.compute_score(&model, 2048)?;
        best = best.filter(|&(_, best_score)| best_score >= score).or(Some((model, score)));
        if options.monitor.is_cancelled() {
            break;
        }
    }
    best.map(|(model, _)| model)
        .ok_or_else(|| create_divergence_error("step", plan.steps, "every start diverged"))
}

impl GraphHarmonium {
    /// Fits the biases and the tensors by maximum likelihood, and returns a graph with the same variables. The rows
    /// of `data` have the columns of the variables `observed`, in that order, and the others are hidden.
    ///
    /// [`connect`](Self::connect) says which entries are fitted. Each half of the gradient is summed exactly if that
    /// is cheap, and otherwise sampled by Gibbs chains.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// // A count that is high only when both switches are on.
    /// let rows = [[2, 0, 0], [1, 0, 1], [3, 1, 0], [9, 1, 1]].repeat(50);
    /// let mut graph = GraphHarmonium::new();
    /// let count = graph.variable(&Poisson::with(1.0)?)?;
    /// let (a, b) = (graph.variable(&Bernoulli::with(0.5)?)?, graph.variable(&Bernoulli::with(0.5)?)?);
    /// graph.connect(&[a.id(), b.id()])?;
    /// graph.connect(&[count.id(), a.id(), b.id()])?;
    ///
    /// let model = graph.fit(&[count.id(), a.id(), b.id()], &rows)?.model;
    /// let rate = model.given(&a, true)?.given(&b, true)?.conditional(&count)?;
    /// assert_relative_eq!(rate.to::<Standard>()?.rate(), 9.0, epsilon = 0.1);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn fit(
        &self,
        observed: &[VariableId],
        data: &(impl Observations + ?Sized),
    ) -> Result<Trained<Self>> {
        self.fit_with(observed, data, TrainOptions::new())
    }

    /// [`fit`](Self::fit) with other settings.
    pub fn fit_with(
        &self,
        observed: &[VariableId],
        data: &(impl Observations + ?Sized),
        options: TrainOptions<'_>,
    ) -> Result<Trained<Self>> {
        train_graph(self, (observed, data), false, &options)
    }

    /// [`fit_with`](Self::fit_with) from this graph's biases and tensors.
    pub fn refit_with(
        &self,
        observed: &[VariableId],
        data: &(impl Observations + ?Sized),
        options: TrainOptions<'_>,
    ) -> Result<Trained<Self>> {
        train_graph(self, (observed, data), true, &options)
    }
}
