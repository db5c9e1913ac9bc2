//! The search strategy of a tied mixture: starts and split-merge proposals.
//!
//! Its components cannot be refitted separately. So proposals are computed for an ordinary mixture in the
//! coordinates that the shared parameters define, and converted back through the partitions of the rows.

use nalgebra::Dim;

use super::{TiedMixture, Tying};
use crate::data::{Dataset, Observations, OutsideRows, RowMajor, SamplePlan, Subsample, subsample};
use crate::distributions::MultivariateNormal;
use crate::family::batch::{Passes, bind};
use crate::family::*;
use crate::geometry::Manifold;
use crate::mixture::{DynMixture, Mixture};
use crate::numeric::{Real, substream};
use crate::{Error, Result};

/// Proposals are computed on about this many rows for each component.
const ROWS_PER_COMPONENT: usize = 96;
const MIN_SAMPLE_SIZE: usize = 2048;

/// Gives the label of each row under a mixture's coordinates.
trait Labeller: Fn(&[f64]) -> Result<Vec<usize>> {}

impl<L: Fn(&[f64]) -> Result<Vec<usize>>> Labeller for L {}

/// Fits `mixture` to the `features` with these `labels`, and returns its split-merge proposals, with a
/// function that converts a proposal's coordinates to labels.
fn propose_partitions<G: Estimable>(
    mixture: &Mixture<G>,
    features: &impl Observations,
    labels: &[usize],
    seed: u64,
    effort: MoveEffort,
) -> Result<(MoveProposals, impl Labeller)> {
    let data = bind::<_, f64, _>(mixture, features, OutsideRows::Reject)?.with_cache()?;
    let pooled = Passes::new(mixture.observable(), &data).estimate_initial()?;
    let erased: Box<DynMixture<f64>> = Box::new(mixture.clone());
    let start = erased.estimate_from_labels(mixture, &data, &pooled, labels, 1e-3)?;
    let proposals = erased.into_strategy().propose_moves(&start, &data, seed, effort)?;
    Ok((proposals, move |p: &[f64]| mixture.classify_rows(p, &data)))
}

impl<F: Tying, K: Dim> TiedMixture<F, K> {
    /// The split-merge proposals from `p`, computed on `sample`, whose rows `data` holds.
    fn propose_moves_on<T: Real>(
        &self,
        p: &[f64],
        sample: &Subsample,
        data: &Dataset<'_, T>,
        seed: u64,
        effort: MoveEffort,
    ) -> Result<MoveProposals> {
        let component = &p[..self.family().standard_count()];
        let (mut write_features, mut values) =
            (self.family().create_feature_writer(component), Vec::new());
        sample.values.chunks_exact(data.width()).for_each(|x| write_features(x, &mut values));
        let (width, k) = (values.len() / data.rows(), self.0.k());
        let features = RowMajor::new(&values, width);
        // The likelihood gains are those on the sample, whose mean row weight is 1.
        let features = features.weighted(&sample.weights);
        let labels = self.classify_rows(p, data)?;
        let convert = |proposals: MoveProposals,
                       classify: &dyn Fn(&[f64]) -> Result<Vec<usize>>| {
            let estimate = |proposal: Vec<f64>| {
                self.as_untied()
                    .estimate_from_labels(self, data, component, &classify(&proposal).ok()?, 1e-30)
                    .ok()
            };
            MoveProposals {
                significant: proposals.significant.into_iter().filter_map(estimate).collect(),
                speculative: proposals.speculative.into_iter().filter_map(estimate).collect(),
                ..proposals
            }
        };
        Ok(if F::NEEDS_REFINEMENT {
            let mixture = Mixture::of(MultivariateNormal::new(width), k);
            let (proposals, classify) =
                propose_partitions(&mixture, &features, &labels, seed, effort)?;
            convert(proposals, &classify)
        } else {
            let mixture = Mixture::of(MultivariateNormal::isotropic(width), k);
            let (proposals, classify) =
                propose_partitions(&mixture, &features, &labels, seed, effort)?;
            convert(proposals, &classify)
        })
    }

    fn as_untied<T: Real>(&self) -> &DynMixture<T> {
        &self.0
    }

    fn create_untied_strategy<T: Real>(&self) -> Box<dyn SearchStrategy<T>> {
        DynMixture::into_strategy(Box::new(self.0.clone()))
    }

    fn classify_rows<T: Real>(&self, p: &[f64], data: &Dataset<'_, T>) -> Result<Vec<usize>> {
        self.0.classify_tied_rows(p, data, true)
    }
}

impl<F: Tying, K: Dim, T: Real> SearchStrategy<T> for TiedMixture<F, K> {
    fn state_count(&self) -> usize {
        self.0.k()
    }

    fn start_policy(&self, data: &Dataset<'_, T>) -> StartPolicy {
        let is_singular = self.family().is_normal() && data.rows() <= data.width() + self.0.k();
        match self.create_untied_strategy().start_policy(data) {
            StartPolicy::Single if self.0.k() > 1 && !is_singular => StartPolicy::Adaptive(3),
            policy => policy,
        }
    }

    fn get_subsample_size(&self, data: &Dataset<'_, T>) -> Option<usize> {
        data.get_subsample_size(self.dim(), self.0.k())
    }

    fn propose_accelerated_step(&self, p: &[f64], data: &Dataset<'_, T>) -> Option<Vec<f64>> {
        let sums = F::NEEDS_REFINEMENT.then(|| Passes::new(self, data).sums(p))?.ok()?;
        let mut next = p.to_vec();
        let parts = self
            .0
            .split_sums(p, SufficientStatistics::over(data, &sums))
            .0
            .zip(self.0.split_mut(&mut next).0);
        parts
            .map(|((_, sums), component)| self.family().refine(sums, component))
            .collect::<Option<()>>()?;
        Some(next)
    }

    fn validate_data(&self, data: &Dataset<'_, T>) -> Result<()> {
        self.create_untied_strategy().validate_data(data)
    }

    fn prepare_starts<'a>(
        &'a self,
        data: &'a Dataset<'_, T>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        self.as_untied().prepare_partitioned_starts(
            data,
            seed,
            move |pooled, labels, smoothing, _| {
                self.as_untied().estimate_from_labels(self, data, pooled, labels, smoothing)
            },
        )
    }

    fn propose_moves(
        &self,
        p: &[f64],
        data: &Dataset<'_, T>,
        seed: u64,
        effort: MoveEffort,
    ) -> Result<MoveProposals> {
        let size = (ROWS_PER_COMPONENT * self.0.k()).max(MIN_SAMPLE_SIZE);
        let mut sample = Subsample::default();
        // A uniform sample of a much larger table would miss a rare cluster.
        if data.rows() > 8 * size {
            let passes = Passes::new(self, data);
            let priority = passes.priority_by_log_density(p, passes.average_log_density(p)?);
            sample = subsample(data, size, &mut substream(seed, 2), priority)?;
        } else {
            let plan = SamplePlan::new(size, data.rows(), seed as u32);
            for (index, record) in
                plan.read_records(data, 0, false)?.values.chunks_exact(data.width() + 1).enumerate()
            {
                if record[0] > 0.0 {
                    sample.push(plan.get_row(index), record[1..].iter().copied(), record[0]);
                }
            }
        }
        let proposals =
            sample.with_dataset(data, |rows| self.propose_moves_on(p, &sample, rows, seed, effort));
        Ok(proposals.unwrap_or_default())
    }

    fn find_degenerate_components(&self, p: &[f64], data: &Dataset<'_, T>) -> Result<Vec<Narrow>> {
        self.create_untied_strategy().find_degenerate_components(p, data)
    }

    fn add_error_row(&self, p: &[f64], data: &Dataset<'_, T>, error: Error) -> Error {
        self.create_untied_strategy().add_error_row(p, data, error)
    }

    fn sort_components(&self, p: &mut [f64]) {
        let end = p.len() - self.0.k();
        self.as_untied::<T>().order(p);
        self.family().standardize(&mut p[..end]);
    }

    fn visit_relabellings(&self, p: &[f64], visit: &mut dyn FnMut(Vec<f64>)) {
        self.as_untied::<T>().visit_swaps(p, &mut |swapped, _| visit(swapped));
    }

    fn compute_classification_loss(&self, p: &[f64], data: &Dataset<'_, T>) -> Option<Result<f64>> {
        Some(self.as_untied().measure_classification_loss(p, data, true))
    }

    fn find_heywood_columns(&self, p: &[f64]) -> Vec<usize> {
        self.create_untied_strategy::<T>().find_heywood_columns(p)
    }
}
