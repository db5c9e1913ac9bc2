//! The `LatentModel` implementation of a multistate model.
//!
//! The coordinates and the sums are those of the hidden Markov model that holds the emission, if there is one, and then
//! those of the log-rates.

use super::MultistateModel;
use super::model::VisitFilter;
use super::rates::{Quadratic, add_step};
use super::search::MultistateSearch;
use super::visits::{Visits, create_no_interval_error};
use crate::data::{Observations, VarianceFloor};
use crate::error::require_count;
use crate::family::batch::{Block, Kernel};
use crate::family::{Estimable, EstimateStatus, FlooredVariance, Quantity, SearchStrategy};
use crate::filtering::{
    BackwardRecursion, ContinuousChain, ContinuousSmoother, backward, for_each_lane,
};
use crate::fitting::{
    DataUsage, Diagnostics, EStepRequest, EStepResult, ExpectedStatistics, FitContext, LatentModel,
};
use crate::hmm::EmissionStatistics;
use crate::numeric::linalg::add_scaled;
use crate::simd::softmax::rescale;
use crate::{Error, ErrorKind, Result};

/// The sums of one backward pass.
struct Accumulator {
    emission_sums: Vec<f64>,
    initial_counts: Vec<f64>,
    /// The sums of the log-rates, in each lane.
    rate_sums: Vec<f64>,
    kernel: Option<Box<dyn Kernel<f64>>>,
    responsibilities: Block<f64>,
}

/// The log-likelihood, and then the sums of the emission of `hidden_count` states, of their first visits, and of the
/// log-rates.
fn sum_statistics(
    filter: &VisitFilter,
    visits: &Visits<'_>,
    (hidden_count, emission): (usize, Option<&EmissionStatistics<'_>>),
) -> Result<(f64, [Vec<f64>; 3])> {
    let (chain, emission_sum_count) =
        (&filter.dynamics, emission.map_or(0, |emission| emission.sum_count));
    let width = (chain.input_count - ContinuousChain::DESIGN_START).max(1);
    let rate_sum_count = chain.transitions.len() * width * (width + 1);
    let batches = visits.series.each::<(), _>(
        &|rows| filter.select_lane_count(rows),
        &mut [],
        &|sequence, _| {
            let (history, log_likelihood) = filter.store_forward_pass(sequence, &filter.initial)?;
            let (lanes, ones) = (sequence.lanes, vec![1.0; sequence.lanes]);
            let create_accumulator = || Accumulator {
                emission_sums: vec![0.0; emission_sum_count],
                initial_counts: vec![0.0; hidden_count],
                rate_sums: vec![0.0; rate_sum_count * lanes],
                kernel: emission.map(|emission| (emission.create_kernel)(sequence.has_missing())),
                responsibilities: Block::default(),
            };
            let visit = |sums: &mut Accumulator, smoother: &ContinuousSmoother<'_>, step: usize| {
                let (smoothed, expected) = smoother.summary().split_at(chain.states() * lanes);
                let design = &smoother.next_input[ContinuousChain::DESIGN_START * lanes..];
                add_step(
                    expected,
                    if design.is_empty() { &ones } else { design },
                    lanes,
                    &mut sums.rate_sums,
                );
                let Some((kernel, emission)) = sums.kernel.as_mut().zip(emission) else { return };
                for lane in for_each_lane(sequence.edges[step][0])
                    .filter(|&lane| sequence.row(lane, step) < sequence.rows.end)
                {
                    (0..hidden_count).for_each(|state| {
                        sums.initial_counts[state] += smoothed[state * lanes + lane]
                    });
                }
                let (block, responsibilities) =
                    (sequence.load_block(step), &mut sums.responsibilities);
                if step + 1 == block.steps.end {
                    responsibilities.reshape(block.x.rows(), hidden_count);
                    responsibilities.fill(0.0);
                }
                responsibilities
                    .set_rows(block.rows(step, lanes), &smoothed[..hidden_count * lanes]);
                if step == block.steps.start {
                    let (statistics, totals) =
                        sums.emission_sums.split_at_mut(emission_sum_count - hidden_count);
                    rescale(responsibilities, &block.weights, totals);
                    kernel.load(&block.x);
                    if emission.must_score {
                        let mut scores = Block::default();
                        scores.reshape(block.x.rows(), hidden_count);
                        kernel.score(&block.x, &mut scores);
                    }
                    kernel.accumulate(&block.x, responsibilities, statistics);
                }
            };
            let sums = backward(
                (sequence, &history),
                ContinuousSmoother::new(chain, lanes),
                create_accumulator,
                visit,
            )?;
            let rate_sums =
                sums.rate_sums.chunks_exact(lanes).map(|lanes| lanes.iter().sum()).collect();
            Ok((log_likelihood, [sums.emission_sums, sums.initial_counts, rate_sums]))
        },
    )?;
    let mut total = (
        visits.log_likelihood_offset,
        [emission_sum_count, hidden_count, rate_sum_count].map(|count| vec![0.0; count]),
    );
    for (log_likelihood, parts) in batches {
        total.0 += log_likelihood;
        total.1.iter_mut().zip(parts).for_each(|(total, part)| add_scaled(total, 1.0, &part));
    }
    Ok(total)
}

impl<F: Estimable> MultistateModel<F> {
    /// The index of the first coefficient among the coordinates `p`.
    pub(super) fn get_rate_start(&self, p: &[f64]) -> usize {
        p.len() - self.coefficients.len()
    }

    /// The statistics of the hidden Markov model, and each log-rate's approximation with the range of its coordinates.
    fn split_statistics<'a>(
        &self,
        ExpectedStatistics { p, centre, sums }: ExpectedStatistics<'a>,
    ) -> (
        ExpectedStatistics<'a>,
        impl Iterator<Item = (Quadratic<'a>, std::ops::Range<usize>)> + use<'a, F>,
    ) {
        let (start, width) = (self.get_rate_start(p), self.structure.width());
        let (hidden_sums, rate_sums) =
            sums.values.split_at(self.hidden.as_ref().map_or(0, LatentModel::sum_count));
        let ranges = (start..).step_by(width).map(move |first| first..first + width);
        let hidden = ExpectedStatistics {
            p: &p[..start],
            centre: &centre[..start],
            sums: sums.part(hidden_sums),
        };
        (hidden, Quadratic::list(rate_sums, width).zip(ranges))
    }
}

impl<F: Estimable> LatentModel for MultistateModel<F> {
    type Real = f64;
    type Data<'a> = Visits<'a>;
    const IS_SERIES: bool = true;

    fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<Visits<'a>> {
        self.structure.bind(data, self.hidden.as_ref().map(|hidden| &hidden.emission))
    }

    fn coordinates(&self) -> Vec<f64> {
        self.hidden
            .iter()
            .flat_map(LatentModel::coordinates)
            .chain(self.coefficients.iter().copied())
            .collect()
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        require_count("coordinates", self.coordinates().len(), p.len())?;
        let (hidden_p, coefficients) = p.split_at(self.get_rate_start(p));
        let hidden =
            self.hidden.as_ref().map(|hidden| hidden.with_coordinates(hidden_p)).transpose()?;
        Ok(Self { structure: self.structure.clone(), hidden, coefficients: coefficients.to_vec() })
    }

    fn parameter_count(&self) -> usize {
        self.hidden.as_ref().map_or(0, LatentModel::parameter_count) + self.coefficients.len()
    }

    fn sum_count(&self) -> usize {
        self.hidden.as_ref().map_or(0, LatentModel::sum_count)
            + self.coefficients.len() * (self.structure.width() + 1)
    }

    fn e_step(&self, visits: &Visits<'_>, request: EStepRequest<'_>) -> Result<EStepResult> {
        let (filter, start) = (
            self.with_coordinates(request.p)?.create_filter(visits),
            self.get_rate_start(request.p),
        );
        let result = match &self.hidden {
            Some(hidden) => {
                let (family, count) = (&hidden.emission.family, hidden.emission.states());
                let emission = EmissionStatistics {
                    sum_count: (family.sum_count() + 1) * count,
                    create_kernel: &|has_missing| {
                        let coordinates = request.p[..count * family.standard_count()].to_vec();
                        crate::filtering::Table::from_coordinates(family.clone(), coordinates)
                            .kernel(&request.centre[..start], has_missing)
                    },
                    must_score: family.latent_width() > 0,
                };
                sum_statistics(&filter, visits, (count, Some(&emission)))
            }
            None => sum_statistics(&filter, visits, (0, None)),
        };
        // EM shortens a step to an impossible point, as it must one to rates that overflow.
        let (log_likelihood, [mut sums, initial_counts, rate_sums]) =
            result.map_err(|error| match error.kind() {
                ErrorKind::Overflow => {
                    Error::new(ErrorKind::ImpossibleObservation, error.to_string())
                }
                _ => error,
            })?;
        let (data, width) = (&visits.series.data, self.structure.width());
        let (total_weight, first_count) = (data.total_weight().max(1.0), sums.len());
        sums.extend(initial_counts);
        sums.resize(self.sum_count() - rate_sums.len(), 0.0);
        let points =
            request.p[start..].chunks_exact(width).zip(request.centre[start..].chunks_exact(width));
        for ((quadratic, (p, centre)), rate_sums) in Quadratic::list(&rate_sums, width)
            .zip(points)
            .zip(rate_sums.chunks_exact(width * (width + 1)))
        {
            sums.extend(quadratic.compute_gradient(p, centre));
            sums.extend(&rate_sums[width..]);
        }
        sums[first_count..].iter_mut().for_each(|sum| *sum *= data.rows() as f64 / total_weight);
        Ok(EStepResult { mean_log_likelihood: log_likelihood / total_weight, sums })
    }

    fn m_step(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        let (hidden_statistics, rates) = self.split_statistics(statistics);
        for (quadratic, range) in rates {
            next[range.clone()].copy_from_slice(&statistics.centre[range.clone()]);
            add_scaled(&mut next[range], 1.0, &quadratic.compute_step());
        }
        let hidden_next = &mut next[..hidden_statistics.p.len()];
        self.hidden.as_ref().map_or(Ok(EstimateStatus::Done), |hidden| {
            hidden.m_step(hidden_statistics, hidden_next)
        })
    }

    fn expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        let ((hidden_statistics, rates), start) =
            (self.split_statistics(statistics), self.get_rate_start(q));
        let terms = rates.map(|(quadratic, range)| {
            quadratic.evaluate(&statistics.centre[range.clone()], &q[range])
        });
        terms.sum::<f64>()
            + self.hidden.as_ref().map_or(0.0, |hidden| {
                hidden.expected_log_likelihood(hidden_statistics, &maximum[..start], &q[..start])
            })
    }

    fn compute_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
    ) -> Option<Vec<f64>> {
        let (hidden_statistics, rates) = self.split_statistics(statistics);
        let hidden_next = &next[..hidden_statistics.p.len()];
        let mut gradient = self.hidden.as_ref().map_or(Some(Vec::new()), |hidden| {
            hidden.compute_gradient(hidden_statistics, hidden_next)
        })?;
        for (quadratic, range) in rates {
            // A prior's M step ends where the gradient is minus the prior's, and the plain one where it is zero.
            let [at_p, at_next] = [statistics.p, next].map(|point| {
                quadratic.compute_gradient(&statistics.centre[range.clone()], &point[range.clone()])
            });
            gradient.extend(
                at_p.iter()
                    .zip(at_next)
                    .map(|(at_p, at_next)| (at_p - at_next) / statistics.sums.weight),
            );
        }
        Some(gradient)
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        let (hidden_p, coefficients) = p.split_at_mut(self.get_rate_start(p));
        coefficients.iter().all(|x| x.is_finite())
            && self.hidden.as_ref().is_none_or(|hidden| hidden.project_to_constraints(hidden_p))
    }

    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        let (hidden_p, coefficients) = p.split_at(self.get_rate_start(p));
        let mut quantities = self.structure.describe_rates(coefficients);
        quantities.extend(self.hidden.iter().flat_map(|hidden| hidden.describe(hidden_p)));
        quantities
    }

    fn compute_mean_log_likelihood(&self, visits: &Visits<'_>, p: &[f64]) -> Result<f64> {
        Ok(self.with_coordinates(p)?.score(visits)? / visits.series.data.total_weight().max(1.0))
    }

    fn prepare_data(&self, _: &mut Visits<'_>, _: DataUsage) -> Result<()> {
        Ok(())
    }

    fn configure(&self, context: FitContext) -> Result<Self> {
        if context.data_size.total_weight == 0.0
            || context.data_size.row_count == context.data_size.sequence_count
        {
            return Err(create_no_interval_error());
        }
        Ok(Self {
            hidden: self.hidden.as_ref().map(|hidden| hidden.configure(context)).transpose()?,
            ..self.clone()
        })
    }

    fn compute_default_log_prior(&self, p: &[f64]) -> f64 {
        self.hidden
            .as_ref()
            .map_or(0.0, |hidden| hidden.compute_default_log_prior(&p[..self.get_rate_start(p)]))
    }

    fn has_newton_step(&self) -> bool {
        true
    }

    fn needs_floor(&self) -> bool {
        self.hidden.as_ref().is_some_and(LatentModel::needs_floor)
    }

    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]) -> Vec<FlooredVariance> {
        let start = self.get_rate_start(p);
        self.hidden
            .as_ref()
            .map_or_else(Vec::new, |hidden| hidden.apply_floor(floor, &mut p[..start]))
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        let start = self.get_rate_start(p);
        self.hidden.as_ref().map_or(0.0, |hidden| hidden.divergence(&p[..start], &q[..start]))
    }

    fn step_cost(&self, visits: &Visits<'_>) -> usize {
        let (structure, series) = (&self.structure, &visits.series);
        let row_cost = (60 + structure.width().pow(2))
            * (structure.transitions.len() + structure.states.len());
        series
            .data
            .rows()
            .saturating_mul(row_cost)
            .saturating_add(self.hidden.as_ref().map_or(20_000, |hidden| hidden.step_cost(series)))
    }

    fn search_strategy<'a>(
        &'a self,
        visits: &'a Visits<'_>,
    ) -> Option<Box<dyn SearchStrategy<f64> + 'a>> {
        Some(Box::new(MultistateSearch::new(self, visits)))
    }

    fn validate_result(&self, p: &[f64]) -> Result<()> {
        self.hidden
            .as_ref()
            .map_or(Ok(()), |hidden| hidden.validate_result(&p[..self.get_rate_start(p)]))
    }

    fn diagnose(
        &self,
        p: &[f64],
        compute_sums: &dyn Fn(&[f64]) -> Result<Vec<f64>>,
    ) -> Result<Diagnostics> {
        let first_sum = self.hidden.as_ref().map_or(0, LatentModel::sum_count);
        let mut diagnostics = self.structure.diagnose_rates(&compute_sums(p)?[first_sum..]);
        diagnostics
            .uninformed_indices
            .iter_mut()
            .for_each(|index| *index += self.get_rate_start(p));
        Ok(diagnostics)
    }

    fn can_merge_chunks(&self) -> bool {
        false
    }

    fn list_free_indices(&self) -> Vec<usize> {
        let p = self.coordinates();
        self.hidden
            .iter()
            .flat_map(LatentModel::list_free_indices)
            .chain(self.get_rate_start(&p)..p.len())
            .collect()
    }

    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        let start = self.get_rate_start(p);
        match self.hidden.as_ref().filter(|_| index < start) {
            Some(hidden) => hidden.displace(&mut p[..start], index, change),
            None => p[index] += change,
        }
    }

    fn describe_structure(&self) -> String {
        let names = Vec::from_iter(self.parameters().iter().map(Quantity::full_name));
        format!(
            "a multistate model with the parameters {names:?} and the exact states {:?}",
            self.structure.exact_states
        )
    }
}
