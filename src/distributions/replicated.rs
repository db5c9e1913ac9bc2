//! The product of independent copies of one family.

use nalgebra::Dim;
use rand::Rng;

use crate::Result;
use crate::data::Support;
use crate::distributions::geodesics::{Factor, ProductGeometry};
use crate::family::batch::{ColumnFormula, Kernel, Layout, Site};
use crate::family::*;
use crate::geometry::Replicated;
use crate::numeric::{Real, Scalar};

impl<F: ExponentialFamily, N: Dim> Replicated<F, N> {
    /// Calls `f` with each copy's slice of `input` and of `output`.
    fn for_each_copy(&self, input: &[f64], output: &mut [f64], f: impl Fn(&F, &[f64], &mut [f64])) {
        (self.split_factors(input).zip(self.split_factors_mut(output)))
            .for_each(|(input, output)| f(self.factor(), input, output));
    }

    /// `for_each_copy` that stops at the first error.
    fn try_for_each_copy(
        &self,
        input: &[f64],
        output: &mut [f64],
        f: impl Fn(&F, &[f64], &mut [f64]) -> Result<()>,
    ) -> Result<()> {
        (self.split_factors(input).zip(self.split_factors_mut(output)))
            .try_for_each(|(input, output)| f(self.factor(), input, output))
    }

    /// The sum of `f` over each copy's slice of `a` and of `b`.
    fn sum_over_copies(&self, a: &[f64], b: &[f64], f: impl Fn(&F, &[f64], &[f64]) -> f64) -> f64 {
        (self.split_factors(a).zip(self.split_factors(b)))
            .map(|(a, b)| f(self.factor(), a, b))
            .sum()
    }
}

impl<F: ExponentialFamily, N: Dim> ExponentialFamily for Replicated<F, N> {
    fn with_dynamic_sizes(&self) -> Box<dyn std::any::Any> {
        Box::new(Replicated::new(self.factor().clone(), self.copies()))
    }

    fn width(&self) -> usize {
        self.factor().width().saturating_mul(self.copies())
    }

    fn support(&self, column: usize) -> Support {
        self.factor().support(column % self.factor().width())
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        self.for_each_copy(x, out, F::statistic);
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        self.split_factors(x).map(|x| self.factor().log_base_measure(x)).sum()
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        self.split_factors(theta).all(|theta| self.factor().is_natural(theta))
    }

    fn is_logistic(&self) -> bool {
        self.factor().is_logistic()
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        self.split_factors(eta).all(|eta| self.factor().is_mean(eta))
    }

    fn reference(&self, theta: &mut [f64]) {
        self.split_factors_mut(theta).for_each(|theta| self.factor().reference(theta));
    }
}

impl<F: Legendre, N: Dim> Legendre for Replicated<F, N> {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        (self.split_factors(theta))
            .fold(0.0.into(), |sum, theta| sum + self.factor().log_partition(theta))
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        self.for_each_copy(theta, eta, F::forward);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        let slices =
            self.split_factors(theta).zip(self.split_factors(v)).zip(self.split_factors_mut(out));
        slices.for_each(|((theta, v), out)| self.factor().fisher_mul(theta, v, out));
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        let mut slices =
            self.split_factors(theta).zip(self.split_factors(w)).zip(self.split_factors_mut(out));
        slices.try_for_each(|((theta, w), out)| self.factor().fisher_solve(theta, w, out))
    }
}

impl<F: DuallyFlat, N: Dim> DuallyFlat for Replicated<F, N> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        self.try_for_each_copy(eta, theta, F::backward)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        self.split_factors(eta).map(|eta| self.factor().dual_potential(eta)).sum()
    }
}

impl<F: Parametrized, N: Dim> Parametrized for Replicated<F, N> {
    fn standard_count(&self) -> usize {
        self.factor().standard_count().saturating_mul(self.copies())
    }

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        let (factor, width) = (self.factor(), observed_width(self.factor()));
        (self.split_factors(p).enumerate()).try_for_each(|(i, p)| {
            factor.check_standard(p).map_err(|error| error.at_column(i * width))
        })
    }

    fn renormalize(&self, p: &mut [f64]) {
        self.split_factors_mut(p).for_each(|p| self.factor().renormalize(p));
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        self.for_each_copy(theta, p, F::standard_from_natural);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        self.try_for_each_copy(p, theta, F::standard_to_natural)
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        self.try_for_each_copy(eta, p, F::standard_from_mean)
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        self.for_each_copy(p, eta, F::standard_to_mean);
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        let mut slices =
            self.split_factors(p).zip(self.split_factors(v)).zip(self.split_factors_mut(out));
        slices.try_for_each(|((p, v), out)| self.factor().standard_fisher_mul(p, v, out))
    }

    fn latent_width(&self) -> usize {
        self.factor().latent_width() * self.copies()
    }

    fn observed_column(&self, index: usize) -> usize {
        let (factor, width) = (self.factor(), observed_width(self.factor()));
        index / width * factor.width() + factor.observed_column(index % width)
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        self.sum_over_copies(p, x, F::log_density)
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        self.split_factors(p).map(|p| self.factor().entropy(p)).sum()
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        self.sum_over_copies(p, q, F::relative_entropy)
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(ProductGeometry(vec![Factor::new(self.factor(), self.copies())]))
    }

    fn interpolate_mean(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        let (factor, width) = (self.factor(), observed_width(self.factor()));
        let slices =
            self.split_factors(p).zip(self.split_factors(q)).zip(self.split_factors_mut(out));
        slices.enumerate().try_for_each(|(i, ((p, q), out))| {
            factor.interpolate_mean(p, q, time, out).map_err(|error| error.at_column(i * width))
        })
    }
}

impl<F: Estimable, N: Dim> Replicated<F, N> {
    /// Calls `estimate` with each copy's slice of `centre`, `sums` and `p`, and returns the worst status.
    pub(crate) fn estimate_by(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
        estimate: impl Estimator,
    ) -> Result<EstimateStatus> {
        let slices = self
            .split_factors(centre)
            .zip(self.split_factors(sums.values))
            .zip(self.split_factors_mut(p));
        slices.enumerate().try_fold(EstimateStatus::Done, |status, (i, ((centre, values), p))| {
            let column = i * observed_width(self.factor());
            Ok(status.max(
                estimate(centre, sums.at_column(column, values), p)
                    .map_err(|error| error.at_column(column))?,
            ))
        })
    }
}

impl<F: Estimable, N: Dim> Estimable for Replicated<F, N> {
    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        let factor_length = self.factor().standard_count();
        self.factor().displace(
            &mut p[index / factor_length * factor_length..][..factor_length],
            index % factor_length,
            change,
        );
    }

    fn sum_count(&self) -> usize {
        self.factor().sum_count() * self.copies()
    }

    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        self.for_each_copy(x, centre, F::centre_at);
    }

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        self.estimate_by(centre, sums, p, |centre, sums, p| self.factor().estimate(centre, sums, p))
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        for (index, p) in self.split_factors_mut(p).enumerate().filter(|_| floor.is_active()) {
            let first_column = index * observed_width(self.factor());
            super::pair::apply_floor_at(self.factor(), first_column, floor, p, floored);
        }
    }

    fn list_couplings(&self, site: Site, couplings: &mut Couplings) {
        let step = Site::extent(self.factor());
        (0..self.copies())
            .for_each(|i| self.factor().list_couplings(site.advance_by(i, step), couplings));
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        self.split_factors_mut(p).all(|p| self.factor().project_to_constraints(p))
    }

    fn compute_constraint_residual(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        let parts = self.split_factors(centre).zip(self.split_factors(sums.values));
        let points = self.split_factors(maximum).zip(self.split_factors(q));
        let residuals = parts.zip(points).map(|((centre, values), (maximum, q))| {
            self.factor().compute_constraint_residual(centre, sums.part(values), maximum, q)
        });
        residuals.sum()
    }

    fn expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]) {
        (self.split_factors(p).zip(self.split_factors(centre)).zip(self.split_factors_mut(out)))
            .for_each(|((p, centre), out)| self.factor().expected_sums(p, centre, out));
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        let mut slices = self
            .split_factors(target)
            .zip(self.split_factors(p))
            .zip(self.split_factors_mut(gradient));
        slices.all(|((target, p), gradient)| self.factor().write_gradient(target, p, gradient))
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        self.sum_over_copies(p, reference, F::compute_narrowing_gain)
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        self.split_factors(x).for_each(|x| self.factor().write_features(x, out));
    }

    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        self.split_factors(p).for_each(|p| self.factor().sort_key(p, out));
    }

    fn check_normalization(&self, p: &[f64]) -> Result<()> {
        self.split_factors(p).take(2).try_for_each(|p| self.factor().check_normalization(p))
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        for (i, p) in self.split_factors(p).enumerate() {
            Quantity::describe_with_offset(out, i * observed_width(self.factor()), |out| {
                self.factor().describe(p, out)
            });
        }
    }

    fn align(&self, reference: &[f64], p: &mut [f64]) {
        self.for_each_copy(reference, p, F::align);
    }

    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        (self.copies() == 1).then(|| self.factor().column_formula(p))?
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        layout.offset_sites(0..self.copies(), Site::extent(self.factor())).kernel(self.factor())
    }

    fn supports_sparse_input(&self) -> bool {
        self.factor().width() == 1 && self.factor().supports_sparse_input()
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        self.kernel(layout)
    }

    fn list_missing_groups(&self, sizes: &mut Vec<usize>) {
        (0..self.copies()).for_each(|_| self.factor().list_missing_groups(sizes));
    }

    fn has_newton_step(&self) -> bool {
        self.factor().has_newton_step()
    }

    fn needs_start(&self) -> bool {
        self.factor().needs_start()
    }

    fn count_redundant_dimensions(&self) -> usize {
        self.factor().count_redundant_dimensions() * self.copies()
    }
}

impl<F: Generative, N: Dim> Generative for Replicated<F, N> {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        (self.split_factors(p).zip(self.split_factors_mut(out)))
            .for_each(|(p, out)| self.factor().draw_many(p, rng, out))
    }

    fn count_totals(&self) -> usize {
        self.factor().count_totals().saturating_mul(self.copies())
    }

    fn append_totals(&self, x: &[f64], out: &mut Vec<f64>) {
        self.split_factors(x).for_each(|x| self.factor().append_totals(x, out));
    }

    fn draw_given_totals<R: Rng + ?Sized>(
        &self,
        p: &[f64],
        totals: &[f64],
        rng: &mut R,
        out: &mut [f64],
    ) {
        let factors = self.split_factors(p).zip(self.split_factors(totals));
        (factors.zip(self.split_factors_mut(out)))
            .for_each(|((p, totals), out)| self.factor().draw_given_totals(p, totals, rng, out));
    }
}

impl<F: Valued, N: Dim> Valued for Replicated<F, N> {
    type Value<T: Real> = Vec<F::Value<T>>;

    fn value<T: Real>(&self, values: &[f64]) -> Self::Value<T> {
        self.split_factors(values).map(|values| self.factor().value(values)).collect()
    }
}

impl<F: Moments, N: Dim> Moments for Replicated<F, N> {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        self.for_each_copy(p, out, F::write_mean);
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        self.for_each_copy(p, out, F::write_variance);
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        self.try_for_each_copy(p, out, F::write_mode)
    }

    fn is_angle(&self, column: usize) -> bool {
        self.factor().is_angle(column % observed_width(self.factor()))
    }

    fn imputer<'a>(&'a self, p: &'a [f64]) -> Imputer<'a> {
        let factor = self.factor();
        concatenate_imputers(
            p.chunks_exact(factor.standard_count())
                .map(|p| (observed_width(factor), factor.imputer(p)))
                .collect(),
        )
    }
}
