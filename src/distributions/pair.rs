//! The product of two independent families.

use rand::Rng;

use crate::Result;
use crate::data::Support;
use crate::distributions::geodesics::{Factor, ProductGeometry};
use crate::family::batch::{Kernel, Layout, Site, combine_kernels};
use crate::family::*;
use crate::geometry::Pair;
use crate::numeric::{Real, Scalar};

impl<A: ExponentialFamily, B: ExponentialFamily> ExponentialFamily for Pair<A, B> {
    fn width(&self) -> usize {
        self.0.width().saturating_add(self.1.width())
    }

    fn support(&self, column: usize) -> Support {
        match column.checked_sub(self.0.width()) {
            None => self.0.support(column),
            Some(column) => self.1.support(column),
        }
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        let (w, d) = (self.0.width(), self.0.dim());
        self.0.statistic(&x[..w], &mut out[..d]);
        self.1.statistic(&x[w..], &mut out[d..]);
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        let w = self.0.width();
        self.0.log_base_measure(&x[..w]) + self.1.log_base_measure(&x[w..])
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        let d = self.0.dim();
        self.0.is_natural(&theta[..d]) && self.1.is_natural(&theta[d..])
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        let d = self.0.dim();
        self.0.is_mean(&eta[..d]) && self.1.is_mean(&eta[d..])
    }

    fn reference(&self, theta: &mut [f64]) {
        let d = self.0.dim();
        self.0.reference(&mut theta[..d]);
        self.1.reference(&mut theta[d..]);
    }
}

impl<A: Legendre, B: Legendre> Legendre for Pair<A, B> {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        let d = self.0.dim();
        self.0.log_partition(&theta[..d]) + self.1.log_partition(&theta[d..])
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        let d = self.0.dim();
        self.0.forward(&theta[..d], &mut eta[..d]);
        self.1.forward(&theta[d..], &mut eta[d..]);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        let d = self.0.dim();
        self.0.fisher_mul(&theta[..d], &v[..d], &mut out[..d]);
        self.1.fisher_mul(&theta[d..], &v[d..], &mut out[d..]);
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        let d = self.0.dim();
        self.0.fisher_solve(&theta[..d], &w[..d], &mut out[..d])?;
        self.1.fisher_solve(&theta[d..], &w[d..], &mut out[d..])
    }
}

impl<A: DuallyFlat, B: DuallyFlat> DuallyFlat for Pair<A, B> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        let d = self.0.dim();
        self.0.backward(&eta[..d], &mut theta[..d])?;
        self.1.backward(&eta[d..], &mut theta[d..])
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        let d = self.0.dim();
        Ok(self.0.dual_potential(&eta[..d])? + self.1.dual_potential(&eta[d..])?)
    }
}

impl<A: Parametrized, B: Parametrized> Parametrized for Pair<A, B> {
    fn standard_count(&self) -> usize {
        self.0.standard_count().saturating_add(self.1.standard_count())
    }

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        let n = self.0.standard_count();
        self.0.check_standard(&p[..n]).map_err(|error| error.at_column(0))?;
        (self.1.check_standard(&p[n..])).map_err(|error| error.at_column(observed_width(&self.0)))
    }

    fn renormalize(&self, p: &mut [f64]) {
        let n = self.0.standard_count();
        self.0.renormalize(&mut p[..n]);
        self.1.renormalize(&mut p[n..]);
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        let (d, n) = (self.0.dim(), self.0.standard_count());
        self.0.standard_from_natural(&theta[..d], &mut p[..n]);
        self.1.standard_from_natural(&theta[d..], &mut p[n..]);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        let (d, n) = (self.0.dim(), self.0.standard_count());
        self.0.standard_to_natural(&p[..n], &mut theta[..d])?;
        self.1.standard_to_natural(&p[n..], &mut theta[d..])
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        let (d, n) = (self.0.dim(), self.0.standard_count());
        self.0.standard_from_mean(&eta[..d], &mut p[..n])?;
        self.1.standard_from_mean(&eta[d..], &mut p[n..])
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        let (d, n) = (self.0.dim(), self.0.standard_count());
        self.0.standard_to_mean(&p[..n], &mut eta[..d]);
        self.1.standard_to_mean(&p[n..], &mut eta[d..]);
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        let (d, n) = (self.0.dim(), self.0.standard_count());
        self.0.standard_fisher_mul(&p[..n], &v[..d], &mut out[..d])?;
        self.1.standard_fisher_mul(&p[n..], &v[d..], &mut out[d..])
    }

    fn latent_width(&self) -> usize {
        self.0.latent_width() + self.1.latent_width()
    }

    fn observed_column(&self, index: usize) -> usize {
        match index.checked_sub(observed_width(&self.0)) {
            None => self.0.observed_column(index),
            Some(index) => self.0.width() + self.1.observed_column(index),
        }
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let (w, n) = (observed_width(&self.0), self.0.standard_count());
        self.0.log_density(&p[..n], &x[..w]) + self.1.log_density(&p[n..], &x[w..])
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        let n = self.0.standard_count();
        Ok(self.0.entropy(&p[..n])? + self.1.entropy(&p[n..])?)
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let n = self.0.standard_count();
        self.0.relative_entropy(&p[..n], &q[..n]) + self.1.relative_entropy(&p[n..], &q[n..])
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(ProductGeometry(vec![Factor::new(&self.0, 1), Factor::new(&self.1, 1)]))
    }

    fn interpolate_mean(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        let n = self.0.standard_count();
        self.0.interpolate_mean(&p[..n], &q[..n], time, &mut out[..n])?;
        (self.1.interpolate_mean(&p[n..], &q[n..], time, &mut out[n..]))
            .map_err(|error| error.at_column(observed_width(&self.0)))
    }
}

impl<A: Estimable, B: Estimable> Pair<A, B> {
    /// Splits `centre`, `sums` and `p` between the two factors, and runs the estimators `first` and `second`.
    pub(crate) fn estimate_by(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
        first: impl Estimator,
        second: impl Estimator,
    ) -> Result<EstimateStatus> {
        let Site { column, coordinate: n, sum } = Site::extent(&self.0);
        let first = first(&centre[..n], sums.part(&sums.values[..sum]), &mut p[..n]);
        let second = second(&centre[n..], sums.at_column(column, &sums.values[sum..]), &mut p[n..]);
        let first = first.map_err(|error| error.at_column(0))?;
        Ok(first.max(second.map_err(|error| error.at_column(column))?))
    }
}

/// [`Estimable::apply_floor`] for the factor of a product that begins at `first_column`.
pub(super) fn apply_floor_at(
    family: &impl Estimable,
    first_column: usize,
    floor: VarianceFloor<'_>,
    p: &mut [f64],
    floored: &mut Vec<FlooredVariance>,
) {
    let start = floored.len();
    family.apply_floor(floor.skip_columns(first_column), p, floored);
    floored[start..].iter_mut().for_each(|variance| variance.column += first_column);
}

impl<A: Estimable, B: Estimable> Estimable for Pair<A, B> {
    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        let (first, second) = p.split_at_mut(self.0.standard_count());
        match index.checked_sub(first.len()) {
            None => self.0.displace(first, index, change),
            Some(index) => self.1.displace(second, index, change),
        }
    }

    fn sum_count(&self) -> usize {
        self.0.sum_count() + self.1.sum_count()
    }

    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        let (w, n) = (observed_width(&self.0), self.0.standard_count());
        self.0.centre_at(&x[..w], &mut centre[..n]);
        self.1.centre_at(&x[w..], &mut centre[n..]);
    }

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        self.estimate_by(
            centre,
            sums,
            p,
            |centre, sums, p| self.0.estimate(centre, sums, p),
            |centre, sums, p| self.1.estimate(centre, sums, p),
        )
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        let (first, second) = p.split_at_mut(self.0.standard_count());
        self.0.apply_floor(floor, first, floored);
        apply_floor_at(&self.1, observed_width(&self.0), floor, second, floored);
    }

    fn list_couplings(&self, site: Site, couplings: &mut Couplings) {
        self.0.list_couplings(site, couplings);
        self.1.list_couplings(site.advance_by(1, Site::extent(&self.0)), couplings);
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        let (first, second) = p.split_at_mut(self.0.standard_count());
        self.0.project_to_constraints(first) && self.1.project_to_constraints(second)
    }

    fn compute_constraint_residual(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        let (n, (first, second)) =
            (self.0.standard_count(), sums.values.split_at(self.0.sum_count()));
        self.0.compute_constraint_residual(&centre[..n], sums.part(first), &maximum[..n], &q[..n])
            + self.1.compute_constraint_residual(
                &centre[n..],
                sums.part(second),
                &maximum[n..],
                &q[n..],
            )
    }

    fn expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]) {
        let (n, (first, second)) = (self.0.standard_count(), out.split_at_mut(self.0.sum_count()));
        self.0.expected_sums(&p[..n], &centre[..n], first);
        self.1.expected_sums(&p[n..], &centre[n..], second);
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        let n = self.0.standard_count();
        self.0.write_gradient(&target[..n], &p[..n], &mut gradient[..n])
            && self.1.write_gradient(&target[n..], &p[n..], &mut gradient[n..])
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        let n = self.0.standard_count();
        self.0.compute_narrowing_gain(&p[..n], &reference[..n])
            + self.1.compute_narrowing_gain(&p[n..], &reference[n..])
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        let w = observed_width(&self.0);
        self.0.write_features(&x[..w], out);
        self.1.write_features(&x[w..], out);
    }

    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        let n = self.0.standard_count();
        self.0.sort_key(&p[..n], out);
        self.1.sort_key(&p[n..], out);
    }

    fn check_normalization(&self, p: &[f64]) -> Result<()> {
        let (first, second) = p.split_at(self.0.standard_count());
        self.0.check_normalization(first)?;
        self.1.check_normalization(second)
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        let n = self.0.standard_count();
        Quantity::describe_with_offset(out, 0, |out| self.0.describe(&p[..n], out));
        Quantity::describe_with_offset(out, observed_width(&self.0), |out| {
            self.1.describe(&p[n..], out)
        });
    }

    fn align(&self, reference: &[f64], p: &mut [f64]) {
        let n = self.0.standard_count();
        self.0.align(&reference[..n], &mut p[..n]);
        self.1.align(&reference[n..], &mut p[n..]);
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        let second_layout = layout.offset_sites(1..2, Site::extent(&self.0));
        combine_kernels(vec![layout.kernel(&self.0), second_layout.kernel(&self.1)])
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        self.kernel(layout)
    }

    fn list_missing_groups(&self, sizes: &mut Vec<usize>) {
        self.0.list_missing_groups(sizes);
        self.1.list_missing_groups(sizes);
    }

    fn has_newton_step(&self) -> bool {
        self.0.has_newton_step() || self.1.has_newton_step()
    }

    fn needs_start(&self) -> bool {
        self.0.needs_start() || self.1.needs_start()
    }

    fn count_redundant_dimensions(&self) -> usize {
        self.0.count_redundant_dimensions() + self.1.count_redundant_dimensions()
    }
}

impl<A: Generative, B: Generative> Generative for Pair<A, B> {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let (n, first_length) =
            (self.0.standard_count(), out.len() / self.width() * self.0.width());
        self.0.draw_many(&p[..n], rng, &mut out[..first_length]);
        self.1.draw_many(&p[n..], rng, &mut out[first_length..])
    }

    fn count_totals(&self) -> usize {
        self.0.count_totals() + self.1.count_totals()
    }

    fn append_totals(&self, x: &[f64], out: &mut Vec<f64>) {
        let (first, second) = x.split_at(observed_width(&self.0));
        self.0.append_totals(first, out);
        self.1.append_totals(second, out);
    }

    fn draw_given_totals<R: Rng + ?Sized>(
        &self,
        p: &[f64],
        totals: &[f64],
        rng: &mut R,
        out: &mut [f64],
    ) {
        let row_count = out.len() / self.width();
        let (p, totals) = (
            p.split_at(self.0.standard_count()),
            totals.split_at(row_count * self.0.count_totals()),
        );
        let (first, second) = out.split_at_mut(row_count * self.0.width());
        self.0.draw_given_totals(p.0, totals.0, rng, first);
        self.1.draw_given_totals(p.1, totals.1, rng, second);
    }
}

impl<A: Valued, B: Valued> Valued for Pair<A, B> {
    type Value<T: Real> = (A::Value<T>, B::Value<T>);

    fn value<T: Real>(&self, values: &[f64]) -> Self::Value<T> {
        let w = observed_width(&self.0);
        (self.0.value(&values[..w]), self.1.value(&values[w..]))
    }
}

impl<A: Moments, B: Moments> Moments for Pair<A, B> {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        let (w, n) = (observed_width(&self.0), self.0.standard_count());
        self.0.write_mean(&p[..n], &mut out[..w]);
        self.1.write_mean(&p[n..], &mut out[w..]);
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        let (w, n) = (observed_width(&self.0), self.0.standard_count());
        self.0.write_variance(&p[..n], &mut out[..w]);
        self.1.write_variance(&p[n..], &mut out[w..]);
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        let (w, n) = (observed_width(&self.0), self.0.standard_count());
        self.0.write_mode(&p[..n], &mut out[..w])?;
        self.1.write_mode(&p[n..], &mut out[w..])
    }

    fn is_angle(&self, column: usize) -> bool {
        column
            .checked_sub(observed_width(&self.0))
            .map_or_else(|| self.0.is_angle(column), |j| self.1.is_angle(j))
    }

    fn imputer<'a>(&'a self, p: &'a [f64]) -> Imputer<'a> {
        let (first, second) = p.split_at(self.0.standard_count());
        concatenate_imputers(vec![
            (observed_width(&self.0), self.0.imputer(first)),
            (observed_width(&self.1), self.1.imputer(second)),
        ])
    }
}
