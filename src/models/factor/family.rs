//! A factor model's implementation of the family traits.

use nalgebra::{DMatrix, DMatrixView, DVector, Dim};
use rand::{Rng, RngExt};

use super::FactorModel;
use super::inference::Inference;
use super::kernel::FactorKernel;
use crate::data::Dataset;
use crate::distributions::normal::factor::draw as draw_normal;
use crate::distributions::{Axial, MultivariateNormal};
use crate::error::require_all_finite;
use crate::family::batch::{Kernel, Layout, combine_member_kernels};
use crate::family::*;
use crate::numeric::linalg::{add_scaled, solve_factored};
use crate::numeric::{Buffer, Real, seeded};
use crate::{Error, Result};

impl<S: Axial, D: Dim, Q: Dim> DuallyFlat for FactorModel<S, D, Q> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }
}

impl<S: Axial, D: Dim, Q: Dim> Parametrized for FactorModel<S, D, Q> {
    fn standard_count(&self) -> usize {
        let (d, q) = self.sizes();
        d.saturating_mul(q)
            .saturating_add(self.observable().standard_count())
            .saturating_add(self.latent().standard_count())
    }

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        let view = self.view(p);
        self.observable().check_standard(view.observable)?;
        require_all_finite("loadings", &p[self.loading_range()])?;
        self.latent().check_standard(view.prior)
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        let (parts, range, d) = (self.parts(theta), self.loading_range(), self.sizes().0);
        self.observable().standard_from_natural(parts.observable, &mut p[..range.start]);
        for (index, entry) in parts.interaction.iter().enumerate() {
            p[range.start + index] = entry * p[self.observable().get_variance_index(index % d)];
        }
        match self.compute_prior_parameters(theta) {
            Some((prior, _)) => self.latent().standard_from_natural(&prior, &mut p[range.end..]),
            None => p.fill(f64::NAN),
        }
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        let (view, parts) = (self.view(p), self.parts_mut(theta));
        self.observable().standard_to_natural(view.observable, parts.observable)?;
        for (index, (entry, loading)) in
            parts.interaction.iter_mut().zip(&view.loadings).enumerate()
        {
            *entry = loading / view.noise(index % self.sizes().0);
        }
        parts.latent.fill(0.0);
        let (rho, _) =
            self.compute_prior_parameters(theta).ok_or_else(|| Error::overflow("a precision"))?;
        let bias = self.parts_mut(theta).latent;
        self.latent().standard_to_natural(view.prior, bias)?;
        add_scaled(bias, -1.0, &rho);
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        let ((d, q), parts, range) = (self.sizes(), self.parts(eta), self.loading_range());
        let (head, prior) = p.split_at_mut(range.end);
        let (observable, loadings) = head.split_at_mut(range.start);
        self.latent().standard_from_mean(parts.latent, prior)?;
        let (mut unexplained, mut shifts) = (Buffer::from(parts.observable), vec![0.0; d]);
        for j in 0..d {
            let cross: Buffer =
                (0..q).map(|k| parts.interaction[k * d + j] - eta[j] * prior[k]).collect();
            let mut row = cross.clone();
            solve_factored(&prior[q..], &mut row);
            for k in 0..q {
                loadings[k * d + j] = row[k];
                unexplained[self.observable().get_variance_index(j)] -= row[k] * cross[k];
                shifts[j] += row[k] * prior[k];
            }
        }
        self.observable().standard_from_mean(&unexplained, observable)?;
        add_scaled(observable, -1.0, &shifts);
        Ok(())
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        let (view, parts) = (self.view(p), self.parts_mut(eta));
        let means = view.means();
        self.observable().statistic(&means, parts.observable);
        (view.variances().iter().enumerate()).for_each(|(j, variance)| {
            parts.observable[self.observable().get_variance_index(j)] += variance
        });
        let cross = view.loadings * view.prior_factor() * view.prior_factor().transpose()
            + DMatrixView::from_slice(&means, means.len(), 1) * view.prior_mean().transpose();
        parts.interaction.copy_from_slice(cross.as_slice());
        self.latent().standard_to_mean(view.prior, parts.latent);
    }

    fn latent_width(&self) -> usize {
        self.sizes().1
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let inference = Inference::new(&self.view(p));
        inference.infer(&inference.complete, x).1
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let (p, q) = (self.view(p), self.view(q));
        let difference = p.loadings - q.loadings;
        let mut shifted = p.observable.to_vec();
        add_scaled(&mut shifted, 1.0, (&difference * p.prior_mean()).as_slice());
        let loading_term: f64 = (difference * p.prior_factor())
            .row_iter()
            .enumerate()
            .map(|(j, row)| row.norm_squared() / q.noise(j))
            .sum();
        self.observable().relative_entropy(&shifted, q.observable)
            + 0.5 * loading_term
            + self.latent().relative_entropy(p.prior, q.prior)
    }
}

impl<S: Axial, D: Dim, Q: Dim> Estimable for FactorModel<S, D, Q> {
    /// The cross-entropy of the columns only. With the factors, the smallest noise variance would dominate.
    fn mismatch(&self, reference: &[f64], p: &[f64]) -> f64 {
        let (view, inference) = (self.view(reference), Inference::new(&self.view(p)));
        let loss = |x: &[f64]| -inference.infer(&inference.complete, x).1;
        let (centre, d) = (DVector::from_column_slice(&inference.means), self.sizes().0);
        let (minimum, scaled_loadings) =
            (loss(centre.as_slice()), view.loadings * view.prior_factor());
        let noise_roots =
            (0..d).map(|j| DVector::from_fn(d, |i, _| f64::from(i == j) * view.noise(j).sqrt()));
        let roots = noise_roots.chain(scaled_loadings.column_iter().map(DVector::from));
        loss(&view.means())
            + roots.map(|root| loss((root + &centre).as_slice()) - minimum).sum::<f64>()
    }

    fn sum_count(&self) -> usize {
        let (d, q) = self.sizes();
        (2 + q) * d + self.latent().sum_count()
    }

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        self.run_shared_m_step(&[(centre, sums)], true, None, p)
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        if !floor.is_active() {
            return;
        }
        let (means, variances) = (self.view(p).means(), self.view(p).variances());
        for (column, variance) in variances.into_iter().enumerate() {
            let noise = &mut p[self.observable().get_variance_index(column)];
            let min_noise =
                self.compute_min_noise_variance(floor, &means, column, variance - *noise);
            if FlooredVariance::raise(noise, min_noise) {
                floored.push(FlooredVariance::in_column(column));
            }
        }
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        let log_volume = |p| Inference::new(&self.view(p)).complete.log_normalizer;
        (log_volume(reference) - log_volume(p)).max(0.0)
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.extend(x);
    }

    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        out.extend(self.view(p).means());
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        let (view, (d, q)) = (self.view(p), self.sizes());
        out.extend(
            view.means().into_iter().enumerate().map(|(j, x)| Quantity::real("mean", x).column(j)),
        );
        let noise_start = out.len();
        for (j, &noise) in view.observable[d..].iter().enumerate() {
            let noise = Quantity::positive("uniqueness", noise);
            out.push(if S::IS_VARIANCE_SHARED { noise } else { noise.column(j) });
        }
        (self.find_heywood_columns(p, f64::EPSILON).into_iter())
            .for_each(|j| out[noise_start + j].standing = Standing::Boundary);
        let entries = (0..d).flat_map(|j| (0..q).map(move |k| (j, k)));
        out.extend(
            entries
                .map(|(j, k)| Quantity::real("loading", view.loadings[(j, k)]).column(j).index(k)),
        );
    }

    fn align(&self, reference: &[f64], p: &mut [f64]) {
        self.orient(reference, p);
    }

    /// The added factors have loadings so small that they change the likelihood by no more than rounding does.
    fn embed_smaller(&self, smaller: &Self, p: &[f64]) -> Option<Vec<f64>> {
        let (d, q) = self.sizes();
        let view =
            (smaller.sizes().0 == d && smaller.sizes().1 <= q && q < d).then(|| smaller.view(p))?;
        let mut rng = seeded(0);
        let added = (view.columns.len()..d * q)
            .map(|i| 1e-4 * view.noise(i % d).sqrt() * (rng.random::<f64>() - 0.5));
        let loadings: Vec<f64> = view.columns.iter().copied().chain(added).collect();
        Some(self.assemble(&view.observable[..d], &view.observable[d..], &loadings))
    }

    fn search_strategy<T: Real>(&self) -> Option<Box<dyn SearchStrategy<T>>> {
        Some(Box::new(*self))
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        combine_member_kernels(layout, |column, p, centre| {
            Box::new(FactorKernel::new(
                column,
                layout.has_missing(),
                &self.view(p),
                &self.view(centre),
            ))
        })
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        self.kernel(layout)
    }

    fn list_missing_groups(&self, sizes: &mut Vec<usize>) {
        self.observable().list_missing_groups(sizes);
    }

    fn supports_covariance_input(&self) -> bool {
        true
    }

    fn e_step_from_covariance<T: Real>(
        &self,
        data: &Dataset<'_, T>,
        p: &[f64],
        centre: &[f64],
        computes_likelihood: bool,
    ) -> Option<(Vec<f64>, f64)> {
        let (sample, mut sums) = (data.covariance.as_ref()?, vec![0.0; self.sum_count()]);
        let mean_log_likelihood = super::condensed::run_e_step(
            sample,
            &self.view(p),
            &self.view(centre),
            computes_likelihood,
            &mut sums,
        );
        Some((sums, mean_log_likelihood))
    }

    /// The density is invariant under invertible affine transformations of the factors.
    fn count_redundant_dimensions(&self) -> usize {
        self.sizes().1 * (self.sizes().1 + 1)
    }
}

impl<S: Axial, D: Dim, Q: Dim> Generative for FactorModel<S, D, Q> {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let ((d, q), view, rows) = (self.sizes(), self.view(p), out.len() / self.width());
        let (values, factors) = out.split_at_mut(rows * d);
        draw_normal(&view.prior[q..], &view.prior[..q], rng, factors);
        self.observable().draw_many(view.observable, rng, values);
        let loadings: DMatrix<f64> = view.loadings.transpose();
        nalgebra::DMatrixViewMut::from_slice(values, rows, d).gemm(
            1.0,
            &DMatrixView::from_slice(factors, rows, q),
            &loadings,
            1.0,
        );
    }
}

impl<S: Axial, D: Dim, Q: Dim> Valued for FactorModel<S, D, Q>
where
    MultivariateNormal<D, S>: Valued,
{
    type Value<T: Real> = <MultivariateNormal<D, S> as Valued>::Value<T>;

    fn value<T: Real>(&self, values: &[f64]) -> Self::Value<T> {
        self.observable().value(values)
    }
}

impl<S: Axial, D: Dim, Q: Dim> Moments for FactorModel<S, D, Q>
where
    Self: Valued,
{
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&self.view(p).means());
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&self.view(p).variances());
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        self.write_mean(p, out);
        Ok(())
    }

    fn imputer<'a>(&'a self, p: &'a [f64]) -> Imputer<'a> {
        Inference::new(&self.view(p)).into_imputer()
    }
}

impl<S: Axial, D: Dim, Q: Dim> Marginal for FactorModel<S, D, Q>
where
    Self: Moments,
{
    type Column = crate::distributions::Normal;

    fn marginalize(&self, p: &[f64], column: usize, out: &mut Vec<f64>) -> Result<Self::Column> {
        let mut values = vec![0.0; observed_width(self)];
        for write in [Self::write_mean, Self::write_variance] {
            write(self, p, &mut values);
            out.push(values[column]);
        }
        Ok(crate::distributions::Normal)
    }
}
