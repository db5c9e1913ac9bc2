//! The charts, densities, samples and moments of a [`Product`], from those of its columns.

use rand::Rng;

use super::{ColumnFamily, Product, ProductColumn, dispatch};
use crate::Result;
use crate::data::{Schema, Support};
use crate::distributions::geodesics::{Factor, ProductGeometry};
use crate::family::*;
use crate::geometry::Manifold;
use crate::numeric::{Real, Scalar};

impl Manifold for Product {
    fn dim(&self) -> usize {
        self.last_column().natural.end
    }
}

impl ExponentialFamily for Product {
    fn width(&self) -> usize {
        self.last_column().joint.end
    }

    fn support(&self, column: usize) -> Support {
        let c = &self.0.columns[self.0.columns.partition_point(|c| c.joint.end <= column)];
        dispatch!(c.factor, |f| f.support(column - c.joint.start))
    }

    fn column_schema(&self) -> Option<&Schema> {
        Some(self.schema())
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        for c in self.columns() {
            let (x, out) = (&x[c.joint], &mut out[c.natural]);
            dispatch!(c.factor, |f| f.statistic(x, out));
        }
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        self.columns().map(|c| dispatch!(c.factor, |f| f.log_base_measure(&x[c.joint]))).sum()
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        self.columns().all(|c| dispatch!(c.factor, |f| f.is_natural(&theta[c.natural])))
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        self.columns().all(|c| dispatch!(c.factor, |f| f.is_mean(&eta[c.natural])))
    }

    fn reference(&self, theta: &mut [f64]) {
        self.columns().for_each(|c| dispatch!(c.factor, |f| f.reference(&mut theta[c.natural])));
    }
}

impl Legendre for Product {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        let terms =
            self.columns().map(|c| dispatch!(c.factor, |f| f.log_partition(&theta[c.natural])));
        terms.fold(0.0.into(), |sum, term| sum + term)
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        for c in self.columns() {
            let (theta, eta) = (&theta[c.natural], &mut eta[c.natural]);
            dispatch!(c.factor, |f| f.forward(theta, eta));
        }
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        for c in self.columns() {
            let (theta, v, out) = (&theta[c.natural], &v[c.natural], &mut out[c.natural]);
            dispatch!(c.factor, |f| f.fisher_mul(theta, v, out));
        }
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        self.try_for_each_column(&mut |c| {
            let (theta, w, out) = (&theta[c.natural], &w[c.natural], &mut out[c.natural]);
            dispatch!(c.factor, |f| f.fisher_solve(theta, w, out))
        })
    }
}

impl DuallyFlat for Product {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        self.try_for_each_column(&mut |c| {
            let (eta, theta) = (&eta[c.natural], &mut theta[c.natural]);
            dispatch!(c.factor, |f| f.backward(eta, theta))
        })
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        self.columns().map(|c| dispatch!(c.factor, |f| f.dual_potential(&eta[c.natural]))).sum()
    }
}

impl Parametrized for Product {
    fn standard_count(&self) -> usize {
        self.last_column().standard.end
    }

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        self.try_for_each_column(&mut |c| dispatch!(c.factor, |f| f.check_standard(&p[c.standard])))
    }

    fn renormalize(&self, p: &mut [f64]) {
        self.columns().for_each(|c| dispatch!(c.factor, |f| f.renormalize(&mut p[c.standard])));
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        for c in self.columns() {
            let (theta, p) = (&theta[c.natural], &mut p[c.standard]);
            dispatch!(c.factor, |f| f.standard_from_natural(theta, p));
        }
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        self.try_for_each_column(&mut |c| {
            let (p, theta) = (&p[c.standard], &mut theta[c.natural]);
            dispatch!(c.factor, |f| f.standard_to_natural(p, theta))
        })
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        self.try_for_each_column(&mut |c| {
            let (eta, p) = (&eta[c.natural], &mut p[c.standard]);
            dispatch!(c.factor, |f| f.standard_from_mean(eta, p))
        })
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        for c in self.columns() {
            let (p, eta) = (&p[c.standard], &mut eta[c.natural]);
            dispatch!(c.factor, |f| f.standard_to_mean(p, eta));
        }
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        self.try_for_each_column(&mut |c| {
            let (p, v, out) = (&p[c.standard], &v[c.natural], &mut out[c.natural]);
            dispatch!(c.factor, |f| f.standard_fisher_mul(p, v, out))
        })
    }

    fn latent_width(&self) -> usize {
        self.width() - self.0.columns.len()
    }

    fn observed_column(&self, index: usize) -> usize {
        let c = &self.0.columns[index];
        c.joint.start + dispatch!(c.factor, |f| f.observed_column(0))
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let compute_term = |(c, &x): (&ProductColumn, &f64)| {
            let p = &p[c.standard];
            dispatch!(c.factor, |f| f.log_density(p, &[x]))
        };
        self.columns().zip(x).map(compute_term).sum()
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        self.columns().map(|c| dispatch!(c.factor, |f| f.entropy(&p[c.standard]))).sum()
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let compute_term = |c: &ProductColumn| {
            let (p, q) = (&p[c.standard], &q[c.standard]);
            dispatch!(c.factor, |f| f.relative_entropy(p, q))
        };
        self.columns().map(compute_term).sum()
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        let factors = self.columns().map(|c| dispatch!(c.factor, |f| Factor::new(f, 1)));
        Box::new(ProductGeometry(factors.collect()))
    }

    fn interpolate_mean(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        self.try_for_each_column(&mut |c| {
            let (p, q, out) = (&p[c.standard], &q[c.standard], &mut out[c.standard]);
            dispatch!(c.factor, |f| f.interpolate_mean(p, q, time, out))
        })
    }
}

impl Generative for Product {
    one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let row_count = out.len() / self.width();
        for c in self.columns() {
            let (p, out) =
                (&p[c.standard], &mut out[c.joint.start * row_count..c.joint.end * row_count]);
            dispatch!(c.factor, |f| f.draw_many(p, rng, out));
        }
    }
}

/// A value for each column, which is a code if the column is categorical.
impl Valued for Product {
    type Value<T: Real> = Vec<T>;

    fn value<T: Real>(&self, values: &[f64]) -> Vec<T> {
        values.iter().map(|&value| T::of(value)).collect()
    }
}

impl Moments for Product {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        for (c, out) in self.columns().zip(out.as_chunks_mut::<1>().0) {
            dispatch!(c.factor, |f| f.write_mean(&p[c.standard], out));
        }
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        for (c, out) in self.columns().zip(out.as_chunks_mut::<1>().0) {
            dispatch!(c.factor, |f| f.write_variance(&p[c.standard], out));
        }
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        self.try_for_each_column(&mut |c| {
            let (p, out) = (&p[c.standard], &mut out[c.index..=c.index]);
            dispatch!(c.factor, |f| f.write_mode(p, out))
        })
    }

    fn is_angle(&self, column: usize) -> bool {
        dispatch!(self.0.columns[column].factor, |f| f.is_angle(0))
    }

    fn imputer<'a>(&'a self, p: &'a [f64]) -> Imputer<'a> {
        let (mut means, mut variances) =
            (vec![0.0; self.0.columns.len()], vec![0.0; self.0.columns.len()]);
        self.write_mean(p, &mut means);
        self.write_variance(p, &mut variances);
        Box::new(move |x, variance| {
            let mut log_density = 0.0;
            for (c, x) in self.columns().zip(x) {
                if x.is_nan() {
                    (*x, variance[c.index]) = (means[c.index], variances[c.index]);
                } else {
                    log_density += dispatch!(c.factor, |f| f.log_density(&p[c.standard], &[*x]));
                }
            }
            log_density
        })
    }
}
