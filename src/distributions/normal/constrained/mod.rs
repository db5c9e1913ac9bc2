//! The normal family whose covariances are constrained between the components of a mixture.

mod coupling;
mod orientation;
mod structure;
mod variances;

use nalgebra::{DMatrix, DVector};

pub use structure::CovarianceStructure;
use structure::Sharing;

use super::{MultivariateNormal, completion, factor};
use crate::Result;
use crate::family::batch::Site;
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::Real;

/// The normal family whose covariances have a [`CovarianceStructure`] between the components of a
/// [`Mixture`](crate::mixture::Mixture), or between the states of a hidden Markov model.
///
/// One component is an isotropic, diagonal or full [`MultivariateNormal`], with the same coordinates. A fit
/// imposes the structure, also on a start that lacks it.
///
/// ```
/// use goal::prelude::*;
///
/// let near = |centre, variance| MultivariateNormal::with_variance(&dvector![centre, centre], variance);
/// let rows = Mixture::with([0.5, 0.5], &[near(0.0, 1.0)?, near(9.0, 4.0)?])?.sample(2000, &mut seeded(0))?;
///
/// // Proportional covariances.
/// let fit = Mixture::of(ConstrainedNormal::new(2, CovarianceStructure::VEE), 2).fit(&rows)?;
/// let [first, second] = [0, 1].map(|k| fit.model.components()[k].covariance());
/// assert_relative_eq!(&first / first[0], &second / second[0], epsilon = 1e-9);
/// assert_relative_eq!(second[0] / first[0], 4.0, epsilon = 0.5);
/// assert_eq!(fit.parameters(), 9);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "mclust")]
pub struct ConstrainedNormal {
    column_count: usize,
    structure: CovarianceStructure,
}

/// Evaluates `$body` with `$base` as the unconstrained family of one component of `$family`.
macro_rules! with_base {
    ($family:expr, |$base:ident| $body:expr) => {{
        let d = $family.column_count;
        match ($family.structure.shape(), $family.structure.orientation()) {
            (Sharing::Identity, _) => {
                let $base = MultivariateNormal::isotropic(d);
                $body
            }
            (_, Sharing::Identity) => {
                let $base = MultivariateNormal::diagonal(d);
                $body
            }
            _ => {
                let $base = MultivariateNormal::new(d);
                $body
            }
        }
    }};
}

impl ConstrainedNormal {
    /// The family on `column_count` columns with this `structure`.
    pub fn new(column_count: usize, structure: CovarianceStructure) -> Self {
        Self { column_count, structure }
    }

    /// The component with this `mean` and `covariance`, which must be diagonal or isotropic if `structure` is.
    pub fn with(
        mean: &DVector<f64>,
        covariance: &DMatrix<f64>,
        structure: CovarianceStructure,
    ) -> Result<Point<Standard, Self>> {
        let (family, d) = (Self::new(mean.len(), structure), mean.len());
        let full = MultivariateNormal::with(mean, covariance)?;
        if family.is_rotated() {
            return Point::new(family, full.coords());
        }
        let variances = covariance.diagonal();
        let coordinates = [mean.as_slice(), &variances.as_slice()[..family.standard_count() - d]];
        let point = Point::<Standard, _>::new(family, coordinates.concat())?;
        let form = if structure.shape() == Sharing::Identity { "isotropic" } else { "diagonal" };
        let name = format_args!("a covariance with the structure {structure}");
        crate::Error::require(
            point.covariance() == *covariance,
            name,
            covariance.as_slice(),
            form,
        )?;
        Ok(point)
    }

    /// Its structure.
    pub fn structure(&self) -> CovarianceStructure {
        self.structure
    }

    fn is_rotated(&self) -> bool {
        self.structure.orientation() != Sharing::Identity
    }

    fn is_coupled(&self) -> bool {
        self.count_shared_parameters() > 0
    }

    /// No component can collapse onto a point mass if all have the same eigenvalues.
    fn adapt_floor<'a>(&self, floor: VarianceFloor<'a>) -> VarianceFloor<'a> {
        if self.structure.has_equal_eigenvalues() { floor.without_point_masses() } else { floor }
    }
}

impl<T: Real> Point<Standard, ConstrainedNormal, T> {
    /// The covariance matrix.
    pub fn covariance(&self) -> DMatrix<T> {
        let ConstrainedNormal { column_count: d, structure } = *self.manifold();
        self.read(|p| {
            DMatrix::from_fn(d, d, |i, j| match structure.orientation() {
                Sharing::Identity => T::of(if i == j { p[d + i % (p.len() - d)] } else { 0.0 }),
                _ => T::of(factor::covariance_entry(&p[d..], d, i, j)),
            })
        })
    }
}

impl Manifold for ConstrainedNormal {
    delegate!(with_base; dim, validate);
}

impl ExponentialFamily for ConstrainedNormal {
    delegate!(with_base; width, support, statistic, log_base_measure, is_natural, is_mean, reference);
}

impl Legendre for ConstrainedNormal {
    delegate!(with_base; log_partition, forward, fisher_mul, fisher_solve);
}

impl DuallyFlat for ConstrainedNormal {
    delegate!(with_base; backward, dual_potential);
}

impl Parametrized for ConstrainedNormal {
    delegate!(with_base; standard_count, check_standard, standard_from_natural, standard_to_natural);
    delegate!(with_base; standard_from_mean, standard_to_mean, standard_fisher_mul, is_normal);
    delegate!(with_base; log_density, entropy, relative_entropy, create_fisher_rao_geometry, interpolate_mean);
}

impl Estimable for ConstrainedNormal {
    crate::family::verified_normalization!();
    delegate!(with_base; sum_count, centre_at, write_gradient, write_features, describe, displace);
    delegate!(with_base; kernel, missing_data_kernel, list_missing_groups, expected_sums);

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        match sums.skips_coupled && self.is_coupled() {
            true => Ok(EstimateStatus::Done),
            false => with_base!(self, |base| base.estimate(centre, sums, p)),
        }
    }

    /// A coupled component is only reported here, since the mixture raises all of them together.
    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        let mut copy = self.is_coupled().then(|| p.to_vec());
        let p = copy.as_deref_mut().unwrap_or(p);
        with_base!(self, |base| base.apply_floor(self.adapt_floor(floor), p, floored));
    }

    /// Takes the covariance of a component with another structure, or its nearest diagonal or isotropic one.
    fn embed_smaller(&self, other: &Self, p: &[f64]) -> Option<Vec<f64>> {
        let d = Some(self.column_count).filter(|&d| d == other.column_count)?;
        let mut embedded = p[..d].to_vec();
        let mut variances = vec![0.0; d];
        other.write_variance(p, &mut variances);
        match (self.structure.shape(), self.is_rotated()) {
            (Sharing::Identity, _) => embedded.push(variances.iter().sum::<f64>() / d as f64),
            (_, false) => embedded.extend(variances),
            _ if other.is_rotated() => embedded.extend(&p[d..]),
            _ => embedded.extend(&DMatrix::from_diagonal(&DVector::from(variances).map(f64::sqrt))),
        }
        Some(embedded)
    }

    fn list_couplings(&self, site: Site, couplings: &mut Couplings) {
        if self.is_coupled() {
            couplings.push((site, Box::new(*self)));
        }
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        with_base!(self, |base| match self.structure.shape() {
            Sharing::Varying => base.compute_narrowing_gain(p, reference),
            // With an equal shape only the volume can be smaller, whatever the orientation.
            _ =>
                base.compute_narrowing_gain(p, reference)
                    - base.compute_narrowing_gain(reference, p),
        })
        .max(0.0)
    }
}

impl Generative for ConstrainedNormal {
    delegate!(with_base; draw_one, draw_many);
}

impl Valued for ConstrainedNormal {
    type Value<T: Real> = DVector<T>;

    fn value<T: Real>(&self, values: &[f64]) -> DVector<T> {
        MultivariateNormal::new(self.column_count).value(values)
    }
}

impl Marginal for ConstrainedNormal {
    type Column = super::Normal;

    fn marginalize(&self, p: &[f64], column: usize, out: &mut Vec<f64>) -> Result<Self::Column> {
        with_base!(self, |base| base.marginalize(p, column, out))
    }
}

impl Moments for ConstrainedNormal {
    delegate!(with_base; write_mean, write_variance, write_mode);

    fn imputer<'a>(&'a self, p: &'a [f64]) -> Imputer<'a> {
        let (mean, scale) = p.split_at(self.column_count);
        match self.structure.orientation() {
            Sharing::Identity => {
                Box::new(move |x, variances| with_base!(self, |base| base.imputer(p)(x, variances)))
            }
            _ => completion::imputer(mean, scale),
        }
    }
}
