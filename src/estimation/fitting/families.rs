//! A distribution as a model of independent rows.

use super::{
    DataUsage, EStepRequest, EStepResult, ExpectedStatistics, Initializer, LatentModel,
    create_strategy_start,
};
use crate::Result;
use crate::data::{Dataset, Observations, OutsideRows};
use crate::family::batch::{Passes, bind_for_likelihood, prepare_for_passes};
use crate::family::{
    Estimable, EstimateStatus, FlooredVariance, Quantity, SearchStrategy, Standard, VarianceFloor,
    count_identifiable_parameters, is_discrete,
};
use crate::geometry::Point;
use crate::numeric::{Real, SeededRng, zeros};

/// The minimum step cost, in operations, at which `f32` saves more time than copying the data takes.
const MIN_SINGLE_PRECISION_COST: usize = 1 << 18;

impl<F: Estimable, T: Real> LatentModel for Point<Standard, F, T> {
    type Real = T;
    type Data<'a> = Dataset<'a, T>;

    fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<Dataset<'a, T>> {
        bind_for_likelihood(
            self.manifold(),
            self.supports_covariance_input(),
            data,
            OutsideRows::Reject,
        )
    }

    fn column_schema(&self) -> Option<&crate::data::Schema> {
        self.manifold().column_schema()
    }

    fn coordinates(&self) -> Vec<f64> {
        self.read(<[f64]>::to_vec)
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        Self::rounded(self.manifold().clone(), p)
    }

    fn parameter_count(&self) -> usize {
        count_identifiable_parameters(self.manifold())
    }

    fn sum_count(&self) -> usize {
        self.manifold().sum_count()
    }

    fn e_step(&self, data: &Dataset<'_, T>, request: EStepRequest<'_>) -> Result<EStepResult> {
        let EStepRequest { p, centre, needs_log_likelihood, is_single_precision } = request;
        let family = self.manifold();
        let single_precision = is_single_precision.then(|| data.get_single_precision()).flatten();
        let (sums, mean_log_likelihood) = match (single_precision, &data.double_precision) {
            (Some(copy), _) => {
                Passes::new(family, copy).run_e_step(p, centre, needs_log_likelihood)
            }
            (_, Some(copy)) => {
                Passes::new(family, copy).run_e_step(p, centre, needs_log_likelihood)
            }
            _ => Passes::new(family, data).run_e_step(p, centre, needs_log_likelihood),
        }?;
        Ok(EStepResult { mean_log_likelihood, sums })
    }

    fn m_step(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        self.manifold().estimate(statistics.centre, statistics.sums, next)
    }

    /// In an exponential family, this is its maximum minus the total weight times the relative entropy.
    fn expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        let (family, ExpectedStatistics { centre, sums, .. }) = (self.manifold(), statistics);
        family.compute_constraint_residual(centre, sums, maximum, q)
            - sums.weight * family.relative_entropy(maximum, q)
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        self.manifold().project_to_constraints(p)
    }

    fn project_for_e_step(&self, p: &mut [f64]) -> bool {
        self.manifold().project_to_domain(p)
    }

    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        let mut quantities = Vec::new();
        self.manifold().describe(p, &mut quantities);
        quantities
    }

    fn compute_mean_log_likelihood(&self, data: &Dataset<'_, T>, p: &[f64]) -> Result<f64> {
        match &data.double_precision {
            Some(copy) => Passes::new(self.manifold(), copy).average_log_density(p),
            None => Passes::new(self.manifold(), data).average_log_density(p),
        }
    }

    fn bind_for_scoring<'a>(
        &self,
        data: &'a (impl Observations + ?Sized),
    ) -> Result<Dataset<'a, T>> {
        bind_for_likelihood(
            self.manifold(),
            self.supports_covariance_input(),
            data,
            OutsideRows::List,
        )
    }

    fn prepare_data(&self, data: &mut Dataset<'_, T>, usage: DataUsage) -> Result<()> {
        let needs_copy = usage == DataUsage::Differences && T::PRECISION > f64::PRECISION;
        prepare_for_passes(self.manifold(), data, usage != DataUsage::OnePass && !needs_copy)?;
        if needs_copy {
            let mut copy = data.to_double_precision()?;
            prepare_for_passes(self.manifold(), &mut copy, true)?;
            data.double_precision = Some(Box::new(copy));
        }
        Ok(())
    }

    fn supports_covariance_input(&self) -> bool {
        self.manifold().supports_covariance_input()
    }

    fn has_latent_variables(&self) -> bool {
        self.manifold().latent_width() > 0 || self.manifold().has_newton_step()
    }

    fn has_newton_step(&self) -> bool {
        self.manifold().has_newton_step()
    }

    fn needs_floor(&self) -> bool {
        self.has_latent_variables() && !is_discrete(self.manifold())
    }

    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]) -> Vec<FlooredVariance> {
        let mut floored = Vec::new();
        self.manifold().apply_floor(floor, p, &mut floored);
        floored
    }

    fn compute_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
    ) -> Option<Vec<f64>> {
        let mut gradient = vec![0.0; next.len()];
        self.manifold().write_gradient(next, statistics.p, &mut gradient).then_some(gradient)
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        self.manifold().relative_entropy(p, q)
    }

    fn supports_single_precision(&self, data: &Dataset<'_, T>) -> bool {
        self.step_cost(data) >= MIN_SINGLE_PRECISION_COST
            && data.covariance.is_none()
            && data.distinct_rows.is_none()
            && data.get_single_precision().is_some()
    }

    fn step_cost(&self, data: &Dataset<'_, T>) -> usize {
        let family = self.manifold();
        let state_count =
            family.search_strategy::<T>().map_or(1, |strategy| strategy.state_count());
        let row_count = match &data.distinct_rows {
            _ if data.covariance.is_some() => data.width(),
            // Starts and moves still read every row.
            Some(distinct) => distinct.rows() + data.rows() / 16,
            None => data.rows(),
        };
        let nonzero_count = data.get_sparse_rows().map(|rows| rows.value_count());
        let sparse_cost = nonzero_count.map(|count| count.div_ceil(row_count) * state_count);
        let row_cost = sparse_cost.unwrap_or(family.dim()) + 6 * state_count;
        row_count.saturating_mul(row_cost).saturating_add(100 * family.standard_count() + 4000)
    }

    fn search_strategy<'a>(
        &'a self,
        _: &'a Dataset<'_, T>,
    ) -> Option<Box<dyn SearchStrategy<T> + 'a>> {
        self.manifold().search_strategy()
    }

    fn validate_result(&self, p: &[f64]) -> Result<()> {
        self.manifold().check_normalization(p)
    }

    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        self.manifold().displace(p, index, change);
    }

    fn align(&self, reference: &[f64], p: &mut [f64]) {
        self.manifold().align(reference, p);
    }

    fn describe_structure(&self) -> String {
        format!("{:?} in {}", self.manifold(), std::any::type_name::<T>())
    }
}

#[diagnostic::do_not_recommend]
impl<F: Estimable> Initializer for F {
    type Model<T: Real> = Point<Standard, F, T>;
    const MAY_HAVE_INPUTS: bool = false;

    fn create_template<T: Real>(&self, _: usize) -> Result<Point<Standard, F, T>> {
        Ok(Point::new_unchecked(
            self.clone(),
            zeros(Point::<Standard, F>::count_validated_coordinates(self)?),
        ))
    }

    fn create_start<T: Real>(
        &self,
        template: &Point<Standard, F, T>,
        data: &Dataset<'_, T>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        match self.search_strategy::<T>() {
            Some(_) => create_strategy_start(template, data, rng),
            None => Passes::new(self, data).estimate_initial(),
        }
    }

    fn embed<T: Real>(
        &self,
        _: &Point<Standard, F, T>,
        smaller: &Point<Standard, F, T>,
    ) -> Option<Vec<f64>> {
        self.embed_smaller(smaller.manifold(), &smaller.coordinates())
    }

    /// The family's reference distribution, centred at the first row if it can be.
    fn create_fallback_start<T: Real>(&self, data: &Dataset<'_, T>) -> Option<Vec<f64>> {
        let mut theta = zeros(self.dim());
        self.reference(&mut theta);
        let mut p = vec![0.0; self.standard_count()];
        self.standard_from_natural(&theta, &mut p);
        let mut centred = p.clone();
        self.centre_at(&data.first_row().ok()?, &mut centred);
        Some(if self.check_standard(&centred).is_ok() { centred } else { p })
    }
}
