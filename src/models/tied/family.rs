//! A tied mixture's implementation of the family traits. In natural coordinates it is a flat slice of the untied
//! mixture, so everything except its M step delegates to that mixture.

use nalgebra::Dim;

use super::{TiedMixture, Tying};
use crate::family::batch::{Kernel, Layout};
use crate::family::*;
use crate::geometry::Manifold;
use crate::numeric::linalg::solve_factored;
use crate::numeric::{Real, Scalar};
use crate::{Error, ErrorKind, Result};

impl<F: Tying, K: Dim> TiedMixture<F, K> {
    /// Converts tied coordinates to those of the untied mixture, with zeros for the coordinates it lacks.
    fn embed<X: Scalar>(&self, theta: &[X]) -> Vec<X> {
        let mut untied = vec![X::from(0.0); self.0.dim()];
        (self.indices().zip(theta)).for_each(|(index, &x)| untied[index] = x);
        untied
    }

    /// Copies the first component's shared coordinates to every other component of `p`.
    fn copy_shared(&self, p: &mut [f64]) {
        let (component_length, shared) = (self.family().standard_count(), self.family().shared());
        (1..self.0.k())
            .for_each(|k| p.copy_within(shared.clone(), k * component_length + shared.start));
    }

    /// Calls `write` on a buffer of untied coordinates, and copies those of the tied family to `out`.
    fn project<R>(&self, out: &mut [f64], write: impl FnOnce(&mut [f64]) -> R) -> R {
        let mut untied = vec![0.0; self.0.dim()];
        let result = write(&mut untied);
        (self.indices().zip(out)).for_each(|(index, out)| *out = untied[index]);
        result
    }
}

impl<F: Tying, K: Dim> Manifold for TiedMixture<F, K> {
    fn dim(&self) -> usize {
        (self.family().varying().len() + 1)
            .saturating_mul(self.0.latent().dim())
            .saturating_add(self.family().dim())
    }

    delegate!(|tied| tied.0; validate);
}

impl<F: Tying, K: Dim> ExponentialFamily for TiedMixture<F, K> {
    delegate!(|tied| tied.0; width, support, log_base_measure);

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        self.project(out, |out| self.0.statistic(x, out));
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        self.0.is_natural(&self.embed(theta))
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        self.0.is_mean(&self.embed(eta))
    }

    fn reference(&self, theta: &mut [f64]) {
        self.project(theta, |theta| self.0.reference(theta));
    }
}

impl<F: Tying, K: Dim> Legendre for TiedMixture<F, K> {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        self.0.log_partition(&self.embed(theta))
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        self.project(eta, |eta| self.0.forward(&self.embed(theta), eta));
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        self.project(out, |out| self.0.fisher_mul(&self.embed(theta), &self.embed(v), out));
    }
}

impl<F: Tying, K: Dim> DuallyFlat for TiedMixture<F, K> {}

impl<F: Tying, K: Dim> Parametrized for TiedMixture<F, K> {
    delegate!(|tied| tied.0; standard_count, latent_width, observed_column, log_density, relative_entropy);

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        self.0.check_standard(p)?;
        let shared = self.family().shared();
        match self.0.split(p).0.position(|component| component[shared.clone()] != p[shared.clone()])
        {
            Some(k) => Err(Error::new(
                ErrorKind::InvalidParameter,
                "its tied parameters differ from the first component's",
            )
            .at_component(k)),
            None => Ok(()),
        }
    }

    fn renormalize(&self, p: &mut [f64]) {
        self.copy_shared(p);
        self.0.renormalize(p);
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        self.0.standard_from_natural(&self.embed(theta), p);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        self.project(theta, |theta| self.0.standard_to_natural(p, theta))
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        let mut theta = vec![0.0; self.dim()];
        self.backward(eta, &mut theta).map(|()| self.standard_from_natural(&theta, p))
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        self.project(eta, |eta| self.0.standard_to_mean(p, eta));
    }
}

impl<F: Tying, K: Dim> Estimable for TiedMixture<F, K> {
    delegate!(|tied| tied.0; sum_count, displace, compute_narrowing_gain, write_features, missing_data_kernel, list_missing_groups);

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        self.0.kernel(&layout.clone().with_tied_covariance(true))
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        let component_length = self.family().standard_count();
        self.family().apply_floor(
            floor.without_point_masses(),
            &mut p[..component_length],
            floored,
        );
        self.copy_shared(p);
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        let (d, k) = (self.family().width(), self.0.k());
        if !self.family().is_normal() || self.family().standard_count() <= 2 * d {
            return self.0.write_gradient(target, p, gradient);
        }
        // A full covariance's gradient is expensive, so it is computed once, for the first component.
        let ((targets, target_weights), (components, log_weights)) =
            (self.0.split(target), self.0.split(p));
        let component_length = self.family().standard_count();
        gradient.fill(0.0);
        self.family().write_gradient(
            &[&p[..d], &target[d..component_length]].concat(),
            &p[..component_length],
            &mut gradient[..component_length],
        );
        self.0.latent().write_gradient(
            target_weights,
            log_weights,
            &mut gradient[k * component_length..],
        );
        for (((target, p), gradient), log_weight) in targets
            .zip(components)
            .zip(gradient.chunks_exact_mut(component_length))
            .zip(target_weights)
        {
            (0..d).for_each(|j| gradient[j] = log_weight.exp() * (target[j] - p[j]));
            solve_factored(&p[d..], &mut gradient[..d]);
        }
        true
    }

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let (parts, totals) = self.0.split_sums(
            centre,
            SufficientStatistics { floor: sums.floor.without_point_masses(), ..sums },
        );
        let (components, log_weights) = p.split_at_mut(p.len() - self.0.k());
        self.0.latent().estimate(&[], totals, log_weights)?;
        self.family().pool(&parts.collect::<Vec<_>>(), components)
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        let (mut quantities, mut first_component_quantities) = (Vec::new(), Vec::new());
        self.0.describe(p, &mut quantities);
        self.family()
            .describe(&p[..self.family().standard_count()], &mut first_component_quantities);
        out.extend(
            quantities.into_iter().filter(|quantity| !F::SHARED_NAMES.contains(&quantity.name)),
        );
        out.extend(
            first_component_quantities
                .into_iter()
                .filter(|quantity| F::SHARED_NAMES.contains(&quantity.name)),
        );
    }

    fn align(&self, reference: &[f64], p: &mut [f64]) {
        self.0.match_labels(reference, p);
    }

    fn embed_smaller(&self, smaller: &Self, p: &[f64]) -> Option<Vec<f64>> {
        self.0.embed_smaller(&smaller.0, p)
    }

    fn search_strategy<T: Real>(&self) -> Option<Box<dyn SearchStrategy<T>>> {
        Some(Box::new(self.clone()))
    }

    fn count_redundant_dimensions(&self) -> usize {
        self.family().count_redundant_dimensions()
    }
}

impl<F: Tying + Generative, K: Dim> Generative for TiedMixture<F, K> {
    delegate!(|tied| tied.0; draw_one, draw_many);
}

impl<F: Tying + Valued, K: Dim> Valued for TiedMixture<F, K> {
    type Value<T: Real> = F::Value<T>;

    fn value<T: Real>(&self, values: &[f64]) -> F::Value<T> {
        self.0.value(values)
    }
}

impl<F: Tying + Moments, K: Dim> Moments for TiedMixture<F, K> {
    delegate!(|tied| tied.0; write_mean, write_variance, write_mode);

    fn imputer<'a>(&'a self, p: &'a [f64]) -> Imputer<'a> {
        self.0.imputer(p)
    }
}

impl<F: Tying + Cumulative, K: Dim> Cumulative for TiedMixture<F, K> {
    delegate!(|tied| tied.0; cumulative, upper_cumulative, approximate_quantile);
}

impl<F: Tying + Marginal, K: Dim> Marginal for TiedMixture<F, K> {
    type Column = crate::mixture::Mixture<F::Column, K>;

    fn marginalize(&self, p: &[f64], column: usize, out: &mut Vec<f64>) -> Result<Self::Column> {
        self.0.marginalize(p, column, out)
    }
}
