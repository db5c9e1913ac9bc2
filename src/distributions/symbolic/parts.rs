//! The named parameters that a loss on a family sees, as functions of the natural parameters.

use nalgebra::Dim;

use super::super::*;
use crate::autodiff::{Differentiable, Var};
use crate::distributions::symbolic::{self, NaturalMember};
use crate::family::{ExponentialFamily, FisherRao, Natural};
use crate::geometry::Cartesian;

macro_rules! parts {
    ($([$($generics:tt)*] $family:ty => $parts:ty, |$this:pat_param, $theta:ident| $build:expr;)*) => {$(
        impl<$($generics)*> Differentiable<Natural> for $family {
            type Parts = $parts;

            fn to_parts(&self, $theta: Var) -> $parts {
                let $this = self;
                $build
            }
        }
    )*};
}

/// The vector of coordinate `index` of each copy of a family.
fn get_coordinate(theta: Var, index: usize) -> Var {
    theta.element(index).flatten()
}

/// The independent normals with the natural parameters `linear` and `quadratic`.
fn create_normal(linear: Var, quadratic: Var) -> symbolic::Normal {
    let variance = -0.5 * quadratic.recip();
    symbolic::Normal::new(linear.component_mul(variance), variance)
}

fn create_dense_normal(theta: Var, d: usize) -> symbolic::MultivariateNormal {
    let get_position = |index: usize| {
        let (row, column) = ((index % d).min(index / d), (index % d).max(index / d));
        (d + row * d - row * (row + 1) / 2 + column, 0)
    };
    let unpacked =
        theta.select_elements(&Vec::from_iter((0..d * d).map(get_position))).reshape(d, d);
    let covariance = unpacked
        .component_mul(Var::from_fn(d, d, |i, j| if i == j { -2.0 } else { -1.0 }))
        .inverse();
    symbolic::MultivariateNormal::new(covariance * theta.rows(0, d), covariance)
}

parts! {
    [] Normal => symbolic::Normal, |_, theta| create_normal(get_coordinate(theta, 0), get_coordinate(theta, 1));
    [] KnownVarianceNormal => symbolic::Normal, |family, theta| {
        let variance = family.0.factor()[0].powi(2);
        symbolic::Normal::new(theta.flatten() * variance, variance)
    };
    [] LogNormal => symbolic::LogNormal, |_, theta| {
        let normal = Normal.to_parts(theta);
        symbolic::LogNormal::new(normal.mean, normal.variance)
    };
    [D: Dim, S: Axial] MultivariateNormal<D, S> => symbolic::Normal, |family, theta| {
        let (linear, quadratic) = theta.split_rows(family.d());
        create_normal(linear, quadratic)
    };
    [D: Dim] MultivariateNormal<D, Dense> => symbolic::MultivariateNormal, |family, theta| {
        create_dense_normal(theta, family.d())
    };
    [D: Dim] MultivariateNormal<D, Known> => symbolic::MultivariateNormal, |family, theta| {
        let cholesky = Var::from(family.factor()).reshape(family.d(), family.d());
        symbolic::MultivariateNormal { mean: cholesky * cholesky.transpose() * theta, cholesky }
    };
    [] Exponential => symbolic::Exponential, |_, theta| symbolic::Exponential::new(-theta.flatten());
    [] Gamma => symbolic::Gamma, |_, theta| {
        symbolic::Gamma::new(get_coordinate(theta, 0) + 1.0, -get_coordinate(theta, 1))
    };
    [] InverseGaussian => symbolic::InverseGaussian, |_, theta| {
        let (linear, reciprocal) = (get_coordinate(theta, 0), get_coordinate(theta, 1));
        symbolic::InverseGaussian::new(reciprocal.component_div(linear).sqrt(), -2.0 * reciprocal)
    };
    [] Beta => symbolic::Beta, |_, theta| {
        symbolic::Beta::new(get_coordinate(theta, 0) + 1.0, get_coordinate(theta, 1) + 1.0)
    };
    [D: Dim] Dirichlet<D> => symbolic::Dirichlet, |_, theta| symbolic::Dirichlet::new(theta + 1.0);
    [] Bernoulli => symbolic::Bernoulli, |_, theta| symbolic::Bernoulli::new(theta.flatten().logistic());
    [] Binomial => symbolic::Binomial, |family, theta| {
        symbolic::Binomial::new(family.trials() as f64, theta.flatten().logistic())
    };
    [] Poisson => symbolic::Poisson, |_, theta| symbolic::Poisson::new(theta.flatten().exp());
    [] NegativeBinomial => symbolic::NegativeBinomial, |family, theta| {
        symbolic::NegativeBinomial::new(family.successes(), -theta.flatten().exp_m1())
    };
    [] Geometric => symbolic::NegativeBinomial, |_, theta| NegativeBinomial::new(1.0).to_parts(theta);
    [K: Dim] Categorical<K> => symbolic::Categorical, |_, theta| symbolic::Categorical::new(Var::vstack(&[theta, 0.0.into()]));
    [D: Dim] Multinomial<D> => NaturalMember<Self>, |family, theta| NaturalMember::new(*family, theta);
    [] ConwayMaxwellPoisson => NaturalMember<Self>, |family, theta| NaturalMember::new(*family, theta);
    [D: Dim] Wishart<D> => NaturalMember<Self>, |family, theta| NaturalMember::new(*family, theta);
    [] VonMises => NaturalMember<Self>, |family, theta| NaturalMember::new(*family, theta);
    [D: Dim] VonMisesFisher<D> => NaturalMember<Self>, |family, theta| NaturalMember::new(*family, theta);
}

impl<F: ExponentialFamily + Differentiable<Natural>> Differentiable<Cartesian> for FisherRao<F> {
    type Parts = F::Parts;

    fn to_parts(&self, coordinates: Var) -> F::Parts {
        self.0.to_parts(coordinates)
    }
}
