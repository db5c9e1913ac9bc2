//! The methods of a distribution: densities, entropies and potentials.

use super::batch::{self, Passes};
use super::{
    DuallyFlat, Estimable, ExponentialFamily, Legendre, Mean, Natural, Parametrized, Standard,
    observed_width,
};
use crate::data::{Observations, OutsideRows, Row, find_violation, read_row};
use crate::error::{in_range, require_count};
use crate::geometry::{Cotangent, Manifold, Point, Transition, compute_dense_metric, require_same};
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::special::times;
use crate::numeric::{Buffer, Real, zeros};
use crate::{Error, ErrorKind, Result};

/// Reads the row `x`, with any latent columns. Fails if it is outside the support of `family`.
pub(crate) fn read_supported(family: &impl ExponentialFamily, x: impl Row) -> Result<Buffer> {
    let values = read_row(x, family.width())?;
    find_violation(&values, |j| family.support(j), true)
        .map_or(Ok(values), |violation| Err(violation.error()))
}

/// The log-density under `p` of the observed columns `x`, or minus infinity outside the support.
#[inline]
pub(crate) fn log_density_or_minus_infinity(
    family: &impl Parametrized,
    p: &[f64],
    x: &[f64],
) -> f64 {
    match find_violation(x, |j| family.support(family.observed_column(j)), false) {
        // NaN comes only from overflow, far out in a tail.
        None => family.log_density(p, x).max(f64::NEG_INFINITY),
        Some(_) => f64::NEG_INFINITY,
    }
}

/// Rounds `value` to `T`. If the result is not finite, the error names the quantity `name`.
fn round_checked<T: Real>(name: &str, value: f64) -> Result<T> {
    in_range(name, T::of(value).f64()).map(T::of)
}

impl<F: ExponentialFamily, T: Real> Point<Natural, F, T> {
    /// The log-partition function `ψ(θ)`.
    pub fn log_partition(&self) -> Result<T>
    where
        F: Legendre,
    {
        round_checked(
            "the log-partition function",
            self.read(|theta| self.manifold().log_partition(theta)),
        )
    }

    /// The cross-entropy from `target`, less a constant, with its differential: `ψ(θ) - θ·target`.
    /// This pair is what [`minimize`](crate::optimize::minimize) takes.
    pub fn cross_entropy_loss(
        &self,
        target: &Point<Mean, F, T>,
    ) -> Result<(f64, Cotangent<Natural, F, T>)>
    where
        F: Legendre,
    {
        let df = self.cross_entropy_differential(target)?;
        let loss = self.read(|theta| {
            self.manifold().log_partition(theta) - target.read(|eta| dot(theta, eta))
        });
        Ok((in_range("the cross-entropy", loss)?, df))
    }

    /// The differential of the cross-entropy from `target` to this point: `E[s] - target`.
    pub fn cross_entropy_differential(
        &self,
        target: &Point<Mean, F, T>,
    ) -> Result<Cotangent<Natural, F, T>>
    where
        F: Legendre,
    {
        require_same(self.manifold(), target.manifold())?;
        Cotangent::computed(self.manifold(), |out| {
            self.read(|theta| self.manifold().forward(theta, out));
            target.read(|target| add_scaled(out, -1.0, target));
            Ok(())
        })
    }
}

impl<F: DuallyFlat, T: Real> Point<Mean, F, T> {
    /// The convex dual `φ(η)` of the log-partition function.
    pub fn dual_potential(&self) -> Result<T> {
        round_checked("the dual potential", self.read(|eta| self.manifold().dual_potential(eta))?)
    }

    /// The differential of the cross-entropy from `target` to this point, in mean coordinates.
    pub fn cross_entropy_differential(&self, target: &Self) -> Result<Cotangent<Mean, F, T>> {
        self.flat(&target.displacement(self)?)
    }
}

impl<C, F: Manifold, T: Real> Point<C, F, T> {
    /// Calls `read` with the standard coordinates, in full precision.
    #[inline]
    pub(crate) fn read_standard<R>(&self, read: impl FnOnce(&[f64]) -> Result<R>) -> Result<R>
    where
        F: Parametrized + Transition<C, Standard>,
    {
        let family = self.manifold();
        if <F as Transition<C, Standard>>::IS_IDENTITY {
            return self.read(read);
        }
        let mut p = zeros(family.standard_count());
        self.read(|x| family.transition(x, &mut p))?;
        family
            .check_standard(&p)
            .map_err(|error| Error::overflow(&format!("a parameter ({error})")))?;
        read(&p)
    }

    /// The log-density of one observation, with every constant; minus infinity outside the
    /// support. Latent variables are summed out.
    #[inline]
    pub fn log_density(&self, x: impl Row) -> Result<T>
    where
        F: Parametrized + Transition<C, Standard>,
    {
        let family = self.manifold();
        let x = read_row(x, observed_width(family))?;
        self.read_standard(|p| Ok(T::of(log_density_or_minus_infinity(family, p, &x))))
    }

    /// The density, or the probability if the family is discrete, of one observation.
    pub fn density(&self, x: impl Row) -> Result<T>
    where
        F: Parametrized + Transition<C, Standard>,
    {
        Ok(self.log_density(x)?.exp())
    }

    /// The log-density of each row. Row weights play no part.
    pub fn log_densities(&self, data: &(impl Observations + ?Sized)) -> Result<Vec<T>>
    where
        F: Estimable + Transition<C, Standard>,
    {
        let mut out = vec![T::of(0.0); data.coded_shape()?.0];
        self.log_densities_into(data, &mut out).map(|()| out)
    }

    /// [`log_densities`](Self::log_densities) into a slice with one value for each row.
    pub fn log_densities_into(
        &self,
        data: &(impl Observations + ?Sized),
        out: &mut [T],
    ) -> Result<()>
    where
        F: Estimable + Transition<C, Standard>,
    {
        let (family, dataset) =
            (self.manifold(), batch::bind(self.manifold(), data, OutsideRows::List)?);
        require_count("values for the result", dataset.rows(), out.len())?;
        self.read_standard(|p| {
            let column_result =
                data.with_column(|values| batch::score_column(family, p, values, out));
            column_result.unwrap_or_else(|| Passes::new(family, &dataset).log_densities(p, out))
        })
    }

    /// The total log-density of the rows, each counted by its weight.
    pub fn log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<f64>
    where
        F: Estimable + Transition<C, Standard>,
    {
        let (family, outside) = (self.manifold(), OutsideRows::List);
        let accepts_covariance = family.supports_covariance_input();
        let data =
            batch::bind_for_likelihood::<_, T, _>(family, accepts_covariance, data, outside)?;
        let average =
            self.read_standard(|p| Passes::new(self.manifold(), &data).average_log_density(p))?;
        Ok(times(data.total_weight(), average))
    }

    /// The Fisher information `Cov[s]`: the metric of the natural chart, without the rounding of a
    /// conversion to that chart.
    pub fn fisher_information(&self) -> Result<nalgebra::DMatrix<T>>
    where
        F: Parametrized + Transition<C, Standard>,
    {
        let family = self.manifold();
        self.read_standard(|p| {
            compute_dense_metric(family.dim(), |v, out| family.standard_fisher_mul(p, v, out))
        })
    }

    /// The entropy `-E[log p(x)]`, in nats, base measure included.
    pub fn entropy(&self) -> Result<T>
    where
        F: Parametrized + Transition<C, Standard>,
    {
        require_fully_observed(self.manifold())?;
        round_checked("the entropy", self.read_standard(|p| self.manifold().entropy(p))?)
    }

    /// The relative entropy `D(self ‖ other)`, in nats. It is infinite if `other` rules out
    /// something that `self` allows.
    #[doc(alias = "kl_divergence")]
    pub fn relative_entropy<D>(&self, other: &Point<D, F, T>) -> Result<T>
    where
        F: Parametrized + Transition<C, Standard> + Transition<D, Standard>,
    {
        require_fully_observed(self.manifold())?;
        self.joint_relative_entropy(other)
    }

    /// The relative entropy over the observed and latent variables together. For two mixtures it
    /// depends on the order of their components, and bounds that of the observations from above.
    pub fn joint_relative_entropy<D>(&self, other: &Point<D, F, T>) -> Result<T>
    where
        F: Parametrized + Transition<C, Standard> + Transition<D, Standard>,
    {
        let family = self.manifold();
        require_same(family, other.manifold())?;
        let value =
            self.read_standard(|p| other.read_standard(|q| Ok(family.relative_entropy(p, q))))?;
        if value.is_nan() {
            return Err(Error::overflow("the relative entropy"));
        }
        Ok(T::of(value))
    }

    /// The cross-entropy `-E[log other(x)]`, with `x` drawn from `self`.
    pub fn cross_entropy<D>(&self, other: &Point<D, F, T>) -> Result<T>
    where
        F: Parametrized + Transition<C, Standard> + Transition<D, Standard>,
    {
        Ok(self.entropy()? + self.relative_entropy(other)?)
    }
}

/// Fails if `family` has latent columns.
fn require_fully_observed(family: &impl Parametrized) -> Result<()> {
    if family.latent_width() == 0 {
        return Ok(());
    }
    let reason = "entropies have no closed form once latent variables are summed out: \
                  average `log_densities` over a sample, or use `joint_relative_entropy`";
    Err(Error::new(ErrorKind::Unsupported, reason))
}
