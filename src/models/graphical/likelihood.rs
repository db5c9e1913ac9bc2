//! The normalizer and the likelihood of a graph harmonium.

use super::family::CliqueFamily;
use super::summation::Summation;
use crate::data::Observations;
use crate::gibbs::{Ais, Estimate, Rows};
use crate::harmonium::{GraphHarmonium, VariableId};
use crate::numeric::parallel;
use crate::numeric::special::normalize_logs;
use crate::{Error, ErrorKind, Result};

/// The number of states or chains in one parallel task.
const BLOCK_SIZE: usize = 128;

impl Summation<'_> {
    /// The exact log of the total weight of the states that agree with each of `rows`.
    fn sum_exactly(&self, theta: &[f64], rows: &[&[f64]]) -> Result<Vec<Estimate>> {
        let state_count = self.state_count as usize;
        let sum_rows = |rows: &[&[f64]]| {
            // A task has several whole rows, or else one row in several blocks.
            let (end, mut sums) = (rows.len() * state_count, vec![Vec::new(); rows.len()]);
            let sum_block = |start: usize| {
                let (_, mut log_weights) =
                    self.weigh(theta, rows, start..end.min(start + BLOCK_SIZE))?;
                Ok(Vec::from_iter(log_weights.chunks_mut(state_count).map(sum_logs)))
            };
            for block in parallel::map::<_, Result<_>>((0..end).step_by(BLOCK_SIZE), sum_block) {
                sums.iter_mut().zip(block?).for_each(|(sums, sum)| sums.push(sum));
            }
            Ok(Vec::from_iter(sums.iter_mut().map(|sums| Estimate::exact(sum_logs(sums)))))
        };
        let groups = parallel::map(rows.chunks((BLOCK_SIZE / state_count).max(1)), sum_rows);
        Ok(groups.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    /// The same for one `row`, by annealed importance sampling from the biases alone.
    fn anneal(&self, theta: &[f64], row: &[f64], ais: &Ais) -> Result<Estimate> {
        let family = self.family;
        let mut start_log_weight = 0.0;
        for site in family.sites.iter().filter(|site| !self.clamped[site.columns.start]) {
            start_log_weight += site.family.log_normalizer(&theta[site.statistics.clone()]);
        }
        let (_, observed_terms) = self.weigh_observed(&theta[..family.bias_count], row);
        let run_block = |(block, rows): (usize, &[&[f64]])| {
            let mut rng = ais.stream(block);
            let mut chains = self.start_chains(theta, rows, &mut rng)?;
            let mut log_weights = vec![start_log_weight + observed_terms; rows.len()];
            for [from, to] in ais.path() {
                chains.add_log_weights(theta, family.bias_count, to - from, &mut log_weights);
                chains.sweep(theta, [1.0, to], &self.clamped, &mut rng)?;
            }
            Ok(log_weights)
        };
        let rows = vec![row; ais.chains];
        let blocks = parallel::map(rows.chunks(BLOCK_SIZE).enumerate(), run_block).into_iter();
        Ok(Estimate::from_log_weights(&mut blocks.collect::<Result<Vec<_>>>()?.concat()))
    }

    /// The log of the base measure of the observed sites at `row`, and their terms with `biases`.
    fn weigh_observed(&self, biases: &[f64], mut row: &[f64]) -> (f64, f64) {
        let sites = self.observed.iter().map(|&site| &self.family.sites[site]);
        sites.fold((0.0, 0.0), |(base, terms), site| {
            let x = row.split_off(..site.columns.len()).unwrap_or_default();
            let mut statistic = crate::numeric::zeros(site.statistics.len());
            site.family.describe(x, &mut statistic);
            let term = crate::numeric::linalg::dot(&statistic, &biases[site.statistics.clone()]);
            (base + site.family.log_base(x), terms + term)
        })
    }

    /// The log of the total weight of the states that agree with each of `rows`, with its base measure.
    fn compute_log_marginals(
        &self,
        theta: &[f64],
        rows: &[&[f64]],
        ais: &Ais,
    ) -> Result<Vec<Estimate>> {
        let (family, is_clamped) = (self.family, !self.observed.is_empty());
        let cost_per_state = (theta.len() + 32 * family.sites.len()) as f64;
        // Nothing is left to sample if every free site is summed.
        let sums = match self.state_count == 1.0
            || ais.sums(self.state_count * rows.len() as f64 * cost_per_state)?
        {
            true => self.sum_exactly(theta, rows)?,
            false => {
                let anneal_row = |(index, row): (usize, &&[f64])| {
                    self.anneal(theta, row, &if is_clamped { ais.for_row(index) } else { *ais })
                };
                parallel::map(rows.iter().enumerate(), anneal_row)
                    .into_iter()
                    .collect::<Result<_>>()?
            }
        };
        let add_base = |(sum, row): (Estimate, &&[f64])| {
            sum + Estimate::exact(self.weigh_observed(theta, row).0)
        };
        Ok(sums.into_iter().zip(rows).map(add_base).collect())
    }
}

/// `log Σ exp`, which is minus infinity if every term is.
fn sum_logs(log_values: &mut [f64]) -> f64 {
    let is_empty = log_values.iter().all(|&log| log == f64::NEG_INFINITY);
    if is_empty { f64::NEG_INFINITY } else { normalize_logs(log_values) }
}

impl CliqueFamily {
    /// The log-partition function of a bounded family.
    pub(super) fn compute_log_partition(&self, theta: &[f64], ais: &Ais) -> Result<Estimate> {
        self.sites.iter().try_for_each(|site| {
            let create_error =
                || Error::boundary(format!("the bias of {} is outside its family", site.id));
            site.family.admits(&theta[site.statistics.clone()]).ok_or_else(create_error)
        })?;
        Ok(Summation::new(self, &[]).compute_log_marginals(theta, &[&[]], ais)?[0])
    }

    /// The weighted sum of the log-densities of `rows`, which have the columns of the sites `observed`.
    pub(super) fn compute_log_likelihood(
        &self,
        (theta, normalizer): (&[f64], Estimate),
        (observed, rows): (&[usize], &Rows<f64>),
        ais: &Ais,
    ) -> Result<Estimate> {
        let rows = rows.distinct(rows.width);
        let row_list = Vec::from_iter(rows.values.chunks(rows.width));
        let marginals =
            Summation::new(self, observed).compute_log_marginals(theta, &row_list, ais)?;
        (normalizer * -rows.total_weight())
            .add_weighted(marginals, &rows.weights)
            .finite("the log-likelihood")
    }
}

impl GraphHarmonium {
    /// The log of the integral of the density. It is exact if a few finite variables can be enumerated so that the
    /// others are independent, and is otherwise estimated by annealed importance sampling. If two unbounded variables
    /// are coupled it may be infinite, and is found only by [`sum_out`](Self::sum_out).
    pub fn estimate_log_partition(&self) -> Result<Estimate> {
        self.estimate_log_partition_with(&Ais::new())
    }

    /// [`estimate_log_partition`](Self::estimate_log_partition) with other settings.
    pub fn estimate_log_partition_with(&self, ais: &Ais) -> Result<Estimate> {
        let (family, theta) = CliqueFamily::from_graph(self)?;
        self.compute_log_integral(&family, &theta, ais)
    }

    /// The log of the integral of the density, given this graph's `family` and parameters `theta`.
    fn compute_log_integral(
        &self,
        family: &CliqueFamily,
        theta: &[f64],
        ais: &Ais,
    ) -> Result<Estimate> {
        ais.check()?;
        if family.is_bounded() {
            let constant = Estimate::exact(self.get_term(&[])?[0]);
            return (family.compute_log_partition(theta, ais)? + constant)
                .finite("the log-partition function");
        }
        let mut ids = self.variables();
        ids.sort_by_key(|id| self.nodes[id].is_bounded());
        let reduced = ids
            .into_iter()
            .try_fold(self.clone(), |graph, id| graph.sum_out(id))
            .map_err(|error| {
                let reason = format!(
                    "with two unbounded variables coupled, the normalizer needs `sum_out`, but {}",
                    error.reason()
                );
                Error::new(ErrorKind::Unsupported, reason)
            });
        reduced?.log_value().map(Estimate::exact)
    }

    /// The log-density of the rows of `data`, in total. They have the columns of the variables `observed`, in that
    /// order, and the other variables are summed out.
    pub fn estimate_log_likelihood(
        &self,
        observed: &[VariableId],
        data: &(impl Observations + ?Sized),
    ) -> Result<Estimate> {
        self.estimate_log_likelihood_with(observed, data, &Ais::new())
    }

    /// [`estimate_log_likelihood`](Self::estimate_log_likelihood) with other settings.
    pub fn estimate_log_likelihood_with(
        &self,
        observed: &[VariableId],
        data: &(impl Observations + ?Sized),
        ais: &Ais,
    ) -> Result<Estimate> {
        let (family, theta) = CliqueFamily::from_graph(self)?;
        let (sites, rows) = family.read_data(self, observed, data)?;
        let normalizer = self.compute_log_integral(&family, &theta, ais)?
            - Estimate::exact(self.get_term(&[])?[0]);
        family.compute_log_likelihood((&theta, normalizer), (&sites, &rows), ais)
    }
}
