//! A mixture's means and variances, given any of its values or none.

use nalgebra::Dim;

use super::Mixture;
use crate::family::{Imputer, Moments};
use crate::numeric::special::normalize_logs;
use crate::{Error, ErrorKind, Result};

/// The mean and variance of a mixture of `components`, each (weight, mean, variance). If `is_angle`, all
/// means and variances are circular ones.
fn combine_moments(
    components: impl Iterator<Item = (f64, f64, f64)> + Clone,
    is_angle: bool,
) -> (f64, f64) {
    let weighted_sum = |term: &dyn Fn(f64, f64) -> f64| {
        components
            .clone()
            .filter(|component| component.0 > 0.0)
            .map(|(weight, mean, variance)| weight * term(mean, variance))
            .sum::<f64>()
    };
    if is_angle {
        let centre = weighted_sum(&|mean, dispersion| (1.0 - dispersion) * mean.sin())
            .atan2(weighted_sum(&|mean, dispersion| (1.0 - dispersion) * mean.cos()));
        return (
            centre,
            weighted_sum(&|mean, dispersion| {
                dispersion + (1.0 - dispersion) * 2.0 * (0.5 * (mean - centre)).sin().powi(2)
            }),
        );
    }
    let centre = weighted_sum(&|mean, _| mean);
    (centre, weighted_sum(&|mean, variance| variance + (mean - centre).powi(2)))
}

impl<F: Moments, K: Dim> Moments for Mixture<F, K> {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out.fill(f64::NAN);
        let mut variances = vec![0.0; out.len()];
        self.imputer(p)(out, &mut variances);
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        self.imputer(p)(&mut vec![f64::NAN; out.len()], out);
    }

    fn write_mode(&self, _: &[f64], _: &mut [f64]) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "a mixture's mode has no closed form"))
    }

    fn is_angle(&self, column: usize) -> bool {
        self.observable().is_angle(column)
    }

    fn imputer<'a>(&'a self, p: &'a [f64]) -> Imputer<'a> {
        let (components, log_weights) = self.split(p);
        let mut imputers: Vec<_> =
            components.map(|p| (self.observable().imputer(p), Vec::new(), Vec::new())).collect();
        Box::new(move |x, variance| {
            let mut responsibilities = log_weights.to_vec();
            for ((impute, component_mean, dispersion), log) in
                imputers.iter_mut().zip(&mut responsibilities)
            {
                (*x).clone_into(component_mean);
                dispersion.resize(x.len(), 0.0);
                *log = (*log + impute(component_mean, dispersion)).max(f64::NEG_INFINITY);
            }
            let log_density = normalize_logs(&mut responsibilities);
            responsibilities.iter_mut().for_each(|log| *log = log.exp());
            for (j, x) in x.iter_mut().enumerate().filter(|(_, x)| x.is_nan()) {
                let values = imputers.iter().zip(&responsibilities).map(
                    |((_, component_mean, dispersion), &responsibility)| {
                        (responsibility, component_mean[j], dispersion[j])
                    },
                );
                (*x, variance[j]) = combine_moments(values, self.is_angle(j));
            }
            log_density
        })
    }
}
