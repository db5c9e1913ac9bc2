//! The families that can approximate a density.

use std::sync::Arc;

use nalgebra::Dim;

use super::factor::{Factor, Factorization};
use super::gamma::{DirichletFactor, GammaFactor};
use super::normal::{AxialFactor, DenseFactor};
use super::stages::{MAX_LATENT_COUNT, run_stages};
use super::{Approximation, VariationalOptions};
use crate::autodiff::{Program, Var};
use crate::distributions::*;
use crate::family::{ExponentialFamily, Parametrized, Standard};
use crate::geometry::{Pair, Point, Replicated, require_same};
use crate::{Error, Result};

/// A family that can approximate an unnormalized density.
///
/// | Family | The argument of `log_joint` |
/// |---|---|
/// | `Normal`, `LogNormal`, `Gamma`, `Exponential`, `Beta` | A number |
/// | `MultivariateNormal` (full, diagonal or isotropic), `Dirichlet` | A column vector |
/// | `Pair` | A tuple |
/// | `Replicated` | That of the factor, with a vector for each number and a stack for each vector |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a variational approximation",
    note = "use a normal, log-normal, gamma, exponential, beta or Dirichlet family, or a product of them"
)]
pub trait Variational: Parametrized {
    /// The argument of the log-joint.
    type Latent;

    /// Appends the independent factors, in the order of the standard coordinates.
    #[doc(hidden)]
    fn push_factors(&self, factors: &mut Vec<Arc<dyn Factor>>);

    /// The number of unconstrained values in a draw.
    #[doc(hidden)]
    fn count_inputs(&self) -> usize {
        self.width()
    }

    /// The latent variables, from a stack with one column of unconstrained `inputs` for each copy.
    #[doc(hidden)]
    fn to_latent(&self, inputs: Var) -> Self::Latent;

    /// The member of this family that is nearest to the density proportional to `exp(log_joint)`.
    ///
    /// `log_joint` is called once, on symbolic values, as for a [`Loss`](crate::autodiff::Loss). It must be
    /// continuous, and finite on the family's whole support. It includes no Jacobian.
    #[track_caller]
    fn approximate(
        &self,
        log_joint: impl FnOnce(Self::Latent) -> Var,
    ) -> Result<Approximation<Self>> {
        self.approximate_with(log_joint, VariationalOptions::new())
    }

    /// [`approximate`](Self::approximate) with other settings.
    #[track_caller]
    fn approximate_with(
        &self,
        log_joint: impl FnOnce(Self::Latent) -> Var,
        options: VariationalOptions<'_>,
    ) -> Result<Approximation<Self>> {
        approximate_density(self, None, log_joint, &options)
    }

    /// [`approximate_with`](Self::approximate_with) from `start`, which selects a mode of the density.
    #[track_caller]
    fn approximate_from(
        &self,
        start: &Point<Standard, Self>,
        log_joint: impl FnOnce(Self::Latent) -> Var,
        options: VariationalOptions<'_>,
    ) -> Result<Approximation<Self>> {
        require_same(self, start.manifold())?;
        approximate_density(self, Some(start.coords()), log_joint, &options)
    }
}

#[track_caller]
fn approximate_density<F: Variational>(
    family: &F,
    start: Option<&[f64]>,
    log_joint: impl FnOnce(F::Latent) -> Var,
    options: &VariationalOptions<'_>,
) -> Result<Approximation<F>> {
    family.validate()?;
    let (count, limit) = (family.width(), format_args!("at most {MAX_LATENT_COUNT}"));
    Error::require(count <= MAX_LATENT_COUNT, "the number of latent variables", count, limit)?;
    let mut factors = Vec::new();
    family.push_factors(&mut factors);
    let log_joint =
        Program::compile(family.count_inputs(), |inputs| log_joint(family.to_latent(inputs)))?;
    let (standard, diagnostics, report) =
        run_stages(&log_joint, &Factorization::new(factors), start, options)?;
    Ok(Approximation {
        distribution: Point::rounded(family.clone(), &standard)?,
        elbo: diagnostics.elbo,
        standard_error: diagnostics.standard_error,
        log_evidence: diagnostics.log_evidence,
        pareto_shape: diagnostics.pareto_shape,
        effective_fraction: diagnostics.effective_fraction,
        report,
    })
}

macro_rules! single_factors {
    ($([$($generics:tt)*] $family:ty: |$this:pat_param| $factor:expr, |$inputs:ident| $latent:expr;)*) => {$(
        impl<$($generics)*> Variational for $family {
            type Latent = Var;

            fn push_factors(&self, factors: &mut Vec<Arc<dyn Factor>>) {
                let $this = self;
                factors.push(Arc::new($factor));
            }

            fn count_inputs(&self) -> usize {
                let $this = self;
                $factor.get_sizes().inputs
            }

            fn to_latent(&self, $inputs: Var) -> Var {
                $latent
            }
        }
    )*};
}

single_factors! {
    [] Normal: |_| AxialFactor::diagonal(1), |inputs| inputs.flatten();
    [] LogNormal: |_| AxialFactor { is_log_normal: true, ..AxialFactor::diagonal(1) }, |logs| logs.flatten().exp();
    [D: Dim, S: Axial] MultivariateNormal<D, S>:
        |family| AxialFactor { is_variance_shared: S::IS_VARIANCE_SHARED, ..AxialFactor::diagonal(family.d()) },
        |inputs| inputs;
    [D: Dim] MultivariateNormal<D, Dense>: |family| DenseFactor { size: family.d() }, |inputs| inputs;
    [] Gamma: |_| GammaFactor { is_exponential: false }, |logs| logs.flatten().exp();
    [] Exponential: |_| GammaFactor { is_exponential: true }, |logs| logs.flatten().exp();
    [] Beta: |_| DirichletFactor { size: 2 }, |logs| (logs.element(0) - logs.element(1)).flatten().logistic();
    [D: Dim] Dirichlet<D>: |family| DirichletFactor { size: family.width() }, |logs| (logs - logs.log_sum_exp()).exp();
}

impl<A: Variational, B: Variational> Variational for Pair<A, B> {
    type Latent = (A::Latent, B::Latent);

    fn push_factors(&self, factors: &mut Vec<Arc<dyn Factor>>) {
        self.0.push_factors(factors);
        self.1.push_factors(factors);
    }

    fn count_inputs(&self) -> usize {
        self.0.count_inputs() + self.1.count_inputs()
    }

    fn to_latent(&self, inputs: Var) -> Self::Latent {
        let (first, second) = inputs.split_rows(self.0.count_inputs());
        (self.0.to_latent(first), self.1.to_latent(second))
    }
}

impl<F: Variational, N: Dim> Variational for Replicated<F, N> {
    type Latent = F::Latent;

    fn push_factors(&self, factors: &mut Vec<Arc<dyn Factor>>) {
        (0..self.copies()).for_each(|_| self.factor().push_factors(factors));
    }

    fn count_inputs(&self) -> usize {
        self.factor().count_inputs() * self.copies()
    }

    fn to_latent(&self, inputs: Var) -> F::Latent {
        self.factor().to_latent(inputs.split_into_stack(self.copies()))
    }
}
