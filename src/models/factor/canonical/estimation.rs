//! The model interface of canonical correlation analysis, and its starts.

use nalgebra::{DMatrix, DMatrixView};
use rand::RngExt;

use super::inference::CanonicalPairs;
use super::{CanonicalCorrelation, CanonicalModel};
use crate::data::{Dataset, Observations, OutsideRows, Series};
use crate::distributions::normal::factor::{inverse, log_normalizer};
use crate::family::batch::{Passes, bind_for_likelihood};
use crate::family::{
    Estimable, EstimateStatus, Parametrized, Quantity, SearchStrategy, StartGenerator, StartPolicy,
};
use crate::fitting::{
    DataUsage, EStepRequest, EStepResult, ExpectedStatistics, Initializer, LatentModel,
    create_strategy_start,
};
use crate::numeric::{Real, SeededRng, seeded, substream};
use crate::uncertainty::Bootstrap;
use crate::{Error, Result};

/// The mean and the covariance of a normal with the standard coordinates `normal`, on `d` columns.
fn compute_moments(normal: &[f64], d: usize) -> (&[f64], DMatrix<f64>) {
    let lower = DMatrixView::from_slice(&normal[d..], d, d);
    (&normal[..d], lower * lower.transpose())
}

/// The mean log-density under `normal` of rows whose `sums` about `centre` have the total `weight`.
fn compute_mean_log_density(normal: &[f64], centre: &[f64], sums: &[f64], weight: f64) -> f64 {
    let (d, precision) = (centre.len(), inverse(&normal[centre.len()..], centre.len()));
    let (average, shift) = (|i: usize| sums[i] / weight, |i: usize| normal[i] - centre[i]);
    let scatter = DMatrix::from_fn(d, d, |i, j| {
        let product = average(d + i.max(j) * (i.max(j) + 1) / 2 + i.min(j));
        product + (shift(i) - average(i)) * shift(j) - shift(i) * average(j)
    });
    -0.5 * precision.dot(&scatter) - log_normalizer(&normal[d..], d)
}

/// The sums are those of a `MultivariateNormal`.
impl LatentModel for CanonicalModel {
    type Real = f64;
    type Data<'a> = Dataset<'a>;

    fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<Dataset<'a>> {
        bind_for_likelihood(&self.class.create_normal_family(), true, data, OutsideRows::Reject)
    }

    fn coordinates(&self) -> Vec<f64> {
        self.p.clone()
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        self.create_validated(p)
    }

    fn parameter_count(&self) -> usize {
        self.parameter_count
    }

    fn sum_count(&self) -> usize {
        self.class.create_normal_family().sum_count()
    }

    fn e_step(&self, data: &Dataset<'_>, request: EStepRequest<'_>) -> Result<EStepResult> {
        let (d, normal) = (data.width(), self.class.compute_marginal(request.p)?);
        let (centre, family) = (&request.centre[..d], self.class.create_normal_family());
        let Some(sample) = &data.covariance else {
            let centre = [centre, &normal[d..]].concat();
            let (sums, mean_log_likelihood) = Passes::new(&family, data).run_e_step(
                &normal,
                &centre,
                request.needs_log_likelihood,
            )?;
            return Ok(EStepResult { mean_log_likelihood, sums });
        };
        let weight = data.rows() as f64;
        let sum_about = |centre: &[f64]| -> Vec<f64> {
            let shift = |i: usize| sample.mean[i] - centre[i];
            let pairs = (0..d).flat_map(|i| (0..=i).map(move |j| (i, j)));
            let products = pairs.map(|(i, j)| sample.matrix.column(i)[j] + shift(i) * shift(j));
            (0..d).map(shift).chain(products).map(|average| weight * average).collect()
        };
        let mean_log_likelihood =
            compute_mean_log_density(&normal, &sample.mean, &sum_about(&sample.mean), weight);
        Ok(EStepResult { mean_log_likelihood, sums: sum_about(centre) })
    }

    fn m_step(
        &self,
        ExpectedStatistics { p, centre, sums }: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        let (d, family) = (self.class.column_count(), self.class.create_normal_family());
        let mut normal = vec![0.0; family.standard_count()];
        let status = family.estimate(centre, sums, &mut normal)?;
        let (mean, covariance) = compute_moments(&normal, d);
        next.copy_from_slice(&match status {
            EstimateStatus::Done => self.class.maximize(mean, &covariance, p)?,
            EstimateStatus::Recentre => [mean, &p[d..]].concat(),
        });
        Ok(status)
    }

    fn expected_log_likelihood(
        &self,
        ExpectedStatistics { centre, sums, .. }: ExpectedStatistics<'_>,
        _: &[f64],
        q: &[f64],
    ) -> f64 {
        let centre = &centre[..self.class.column_count()];
        self.class.compute_marginal(q).map_or(f64::NEG_INFINITY, |normal| {
            sums.weight * compute_mean_log_density(&normal, centre, sums.values, sums.weight)
        })
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        p.iter().all(|x| x.is_finite()) && self.class.compute_marginal(p).is_ok()
    }

    /// The means, the variances, and the canonical correlations of each two blocks.
    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        let (d, covariance) = (self.class.column_count(), self.class.compute_covariance(p));
        let blocks: Vec<_> = self.class.list_blocks().collect();
        let means = (0..d).map(|j| Quantity::real("mean", p[j]).column(j));
        let variances =
            (0..d).map(|j| Quantity::positive("variance", covariance[(j, j)]).column(j));
        let mut quantities: Vec<Quantity> = means.chain(variances).collect();
        for (a, b) in (0..blocks.len()).flat_map(|a| (a + 1..blocks.len()).map(move |b| (a, b))) {
            let (first, second) = (blocks[a].clone(), blocks[b].clone());
            let count = self.class.factor_count.min(first.len()).min(second.len());
            let pairs = CanonicalPairs::new(&covariance, first, second, count).ok();
            for k in 0..count {
                let value = pairs.as_ref().map_or(f64::NAN, |pairs| pairs.correlations[k]);
                let quantity = Quantity::correlation("correlation", value);
                let quantity = if blocks.len() > 2 { quantity.index(a).index(b) } else { quantity };
                quantities.push(quantity.index(k));
            }
        }
        quantities
    }

    fn prepare_data(&self, data: &mut Dataset<'_>, usage: DataUsage) -> Result<()> {
        if usage != DataUsage::OnePass {
            data.summarize()?;
        }
        let needs_rows = usage != DataUsage::OnePass && data.covariance.is_none();
        if needs_rows { data.cache_if_small() } else { Ok(()) }
    }

    fn supports_covariance_input(&self) -> bool {
        true
    }

    /// The default takes differences in each coordinate, at one factorization for each.
    fn compute_gradient(&self, _: ExpectedStatistics<'_>, _: &[f64]) -> Option<Vec<f64>> {
        None
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        match [p, q].map(|p| self.class.compute_marginal(p)) {
            [Ok(p), Ok(q)] => self.class.create_normal_family().relative_entropy(&p, &q),
            _ => f64::INFINITY,
        }
    }

    fn step_cost(&self, data: &Dataset<'_>) -> usize {
        let (d, row_count) =
            (data.width(), if data.covariance.is_some() { 0 } else { data.rows() });
        row_count.saturating_add(8 * d).saturating_mul(d * d).saturating_add(20_000)
    }

    fn search_strategy<'a>(
        &'a self,
        _: &'a Dataset<'_>,
    ) -> Option<Box<dyn SearchStrategy<f64> + 'a>> {
        Some(Box::new(self.class.clone()))
    }

    fn describe_structure(&self) -> String {
        format!("{:?}", self.class)
    }
}

impl SearchStrategy<f64> for CanonicalCorrelation {
    fn state_count(&self) -> usize {
        self.factor_count
    }

    fn start_policy(&self, _: &Dataset<'_>) -> StartPolicy {
        if self.block_sizes.len() == 2 { StartPolicy::Single } else { StartPolicy::Independent }
    }

    /// A singular covariance is a property of the data, and not of a start.
    fn survives_collapse(&self) -> bool {
        false
    }

    fn prepare_starts<'a>(
        &'a self,
        data: &'a Dataset<'_>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        let (d, family) = (data.width(), self.create_normal_family());
        if data.rows() <= d {
            let reason =
                format!("{d} columns need {} rows, but the data have {}", d + 1, data.rows());
            return Err(Error::degenerate(reason));
        }
        let (mean, covariance) = match &data.covariance {
            Some(sample) => {
                // The normal's estimate rejects a constant or dependent column, with its index.
                let pairs = (0..d).flat_map(|i| &sample.matrix.column(i)[..=i]);
                let sums: Vec<f64> = vec![0.0; d].iter().chain(pairs).copied().collect();
                let context =
                    crate::family::SufficientStatistics::with_total_weight::<f64>(1.0, false);
                family.estimate(
                    &sample.mean,
                    context.part(&sums),
                    &mut vec![0.0; family.standard_count()],
                )?;
                (sample.mean.clone(), DMatrix::from_fn(d, d, |i, j| sample.matrix.column(j)[i]))
            }
            None => {
                let normal = Passes::new(&family, data).estimate_initial()?;
                (normal[..d].to_vec(), compute_moments(&normal, d).1)
            }
        };
        Ok(Box::new(move |index| {
            let start =
                self.create_random_point(&mean, &covariance, &mut substream(seed, index))?;
            self.maximize(&mean, &covariance, &start)
        }))
    }

    fn sort_components(&self, p: &mut [f64]) {
        if self.block_sizes.len() > 2 {
            self.orient_factors(p);
        }
    }
}

impl Initializer for CanonicalCorrelation {
    type Model<T: Real> = CanonicalModel;
    const MAY_HAVE_INPUTS: bool = false;

    fn create_template<T: Real>(&self, _: usize) -> Result<CanonicalModel> {
        self.validate()?;
        let (d, q) = (self.column_count(), self.factor_count);
        let p = self.pack(&vec![0.0; d], &DMatrix::zeros(d, q), &DMatrix::identity(d, d));
        Ok(CanonicalModel { class: self.clone(), parameter_count: self.count_parameters()?, p })
    }

    fn create_start<T: Real>(
        &self,
        template: &CanonicalModel,
        data: &Dataset<'_>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        create_strategy_start(template, data, rng)
    }

    /// The added factors have loadings so small that they change the likelihood by no more than rounding does. Two
    /// blocks have one maximum, and need no such start.
    fn embed<T: Real>(&self, _: &CanonicalModel, smaller: &CanonicalModel) -> Option<Vec<f64>> {
        let is_nested = smaller.block_sizes() == self.block_sizes
            && smaller.class.factor_count <= self.factor_count;
        let (d, rng, covariance) = (self.column_count(), &mut seeded(0), smaller.covariance());
        (is_nested && self.block_sizes.len() > 2).then(|| {
            let (loadings, noise_root) = smaller.class.unpack(&smaller.p);
            let loadings =
                DMatrix::from_fn(d, self.factor_count, |j, k| match loadings.get((j, k)) {
                    Some(&loading) => loading,
                    None => 1e-4 * covariance[(j, j)].sqrt() * (rng.random::<f64>() - 0.5),
                });
            self.pack(&smaller.p[..d], &loadings, &noise_root)
        })
    }
}

impl Bootstrap for CanonicalModel {
    fn simulate_replicate(
        &self,
        data: &(impl Observations + ?Sized),
        row_count: usize,
        rng: &mut SeededRng,
    ) -> Result<Series> {
        self.marginal()?.simulate_replicate(data, row_count, rng)
    }
}
