//! Student's t distribution: a normal whose precision is multiplied by a latent gamma variable.

mod delegation;
mod estimation;
mod family;
mod kernel;
mod moments;
mod univariate;

use nalgebra::allocator::Allocator;
use nalgebra::{DefaultAllocator, Dim, Dyn, Matrix, OMatrix, OVector, Storage, U1, Vector};

pub use univariate::StudentT;

use super::MultivariateNormal;
use super::latent_scale::LatentScale;
use super::normal::factor::covariance_entry;
use crate::family::Standard;
use crate::geometry::Point;
use crate::numeric::{Buffer, IntoDim, Real};
use crate::{Error, Result};

/// Student's t on `D` columns, with location `μ`, scale matrix `Σ` and `ν` degrees of freedom.
///
/// A fit estimates all three, unless `ν` is [known](Self::known_degrees). If no t fits better than a normal,
/// its `ν` is infinite. Like a mixture, it has a [variance floor](crate::fitting::FitOptions::variance_floor).
///
/// ```
/// use goal::prelude::*;
///
/// let p = MultivariateStudentT::with(&vector![1.0, -2.0], &matrix![2.0, 0.5; 0.5, 1.0], 3.0)?;
/// let fit = MultivariateStudentT::new(Const::<2>).fit(&p.sample(20_000, &mut seeded(0))?)?;
/// assert_relative_eq!(fit.model.scale(), p.scale(), epsilon = 0.1);
/// assert_relative_eq!(fit.model.degrees(), 3.0, epsilon = 0.2);
/// # Ok::<(), goal::Error>(())
/// ```
///
/// The exponential family is that of `(x, w)`. The latent `w` is gamma with shape `a = ν/2` and mean `c`, and
/// `x` is then normal with covariance `cΣ/w`. The statistic is `w` times that of a [`Dense`](super::Dense)
/// normal, then `w`, then `log w` unless `ν` is known. The standard coordinates are `μ`, the Cholesky factor
/// of `Σ`, `c`, and `1/a` unless `ν` is known. The distribution of `x` does not depend on `c`.
///
/// For `ν ≤ 1` there is no mean, and `mean` returns the location. For `ν ≤ 2` the variance is infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MultivariateStudentT<D = Dyn> {
    pub(crate) columns: D,
    pub(crate) known_degrees: Option<f64>,
}

/// The family that has the formulas. The public ones delegate to it, so those are compiled once.
#[derive(Clone, Copy, Debug, PartialEq)]
struct DynamicStudentT {
    column_count: usize,
    known_degrees: Option<f64>,
}

impl<D: Dim> MultivariateStudentT<D> {
    /// The family on this many columns.
    pub fn new(columns: impl IntoDim<Dim = D>) -> Self {
        Self { columns: columns.into_dim(), known_degrees: None }
    }

    /// The family in which the degrees of freedom are fixed at this finite number.
    #[must_use]
    pub fn known_degrees(self, degrees: f64) -> Self {
        Self { known_degrees: Some(degrees), ..self }
    }

    /// The distribution with this location, positive definite scale matrix and degrees of freedom, which may
    /// be infinite.
    pub fn with(
        location: &Vector<f64, D, impl Storage<f64, D>>,
        scale: &Matrix<f64, D, D, impl Storage<f64, D, D>>,
        degrees: f64,
    ) -> Result<Point<Standard, Self>> {
        let normal = MultivariateNormal::with(location, scale)?;
        let family = Self { columns: location.shape_generic().0, known_degrees: None };
        Point::new(family, append_degrees(normal.coords(), degrees)?)
    }

    /// The distribution with this location and scale matrix, in a family whose degrees of freedom are known.
    pub fn with_location(
        &self,
        location: &Vector<f64, D, impl Storage<f64, D>>,
        scale: &Matrix<f64, D, D, impl Storage<f64, D, D>>,
    ) -> Result<Point<Standard, Self>> {
        require_known_degrees(self.known_degrees)?;
        Point::new(*self, [MultivariateNormal::with(location, scale)?.coords(), &[1.0]].concat())
    }

    /// The number of observed columns.
    pub(crate) fn d(&self) -> usize {
        self.columns.value()
    }

    fn to_dynamic(self) -> DynamicStudentT {
        DynamicStudentT { column_count: self.d(), known_degrees: self.known_degrees }
    }
}

/// The standard coordinates with those of `normal`, and with these `degrees` of freedom.
pub(crate) fn append_degrees(normal: &[f64], degrees: f64) -> Result<Buffer> {
    Error::require(degrees > 0.0, "the degrees of freedom", degrees, "positive")?;
    Ok(normal.iter().copied().chain([1.0, 2.0 / degrees]).collect())
}

fn require_known_degrees(known_degrees: Option<f64>) -> Result<()> {
    let expected = "set by `known_degrees`, or passed to `with`";
    Error::require(known_degrees.is_some(), "the degrees of freedom", "unknown", expected)
}

impl DynamicStudentT {
    fn d(&self) -> usize {
        self.column_count
    }

    fn normal(&self) -> MultivariateNormal {
        MultivariateNormal::new(self.d())
    }

    /// The number of coordinates of the latent scale, in any chart.
    fn count_scale_coordinates(&self) -> usize {
        1 + usize::from(self.known_degrees.is_none())
    }

    /// The location and the Cholesky factor, which are the coordinates of a normal, and the latent scale.
    fn split<'a>(&self, p: &'a [f64]) -> (&'a [f64], LatentScale) {
        let (normal, rest) = p.split_at(self.d() * (self.d() + 1));
        let dispersion = self.known_degrees.map_or_else(|| rest[1], |degrees| 2.0 / degrees);
        (normal, LatentScale { mean: rest[0], dispersion })
    }

    fn write_scale(&self, scale: LatentScale, p: &mut [f64]) {
        let count = self.count_scale_coordinates();
        p[self.d() * (self.d() + 1)..][..count]
            .copy_from_slice(&[scale.mean, scale.dispersion][..count]);
    }

    fn get_degrees(&self, p: &[f64]) -> f64 {
        self.known_degrees.unwrap_or_else(|| 2.0 / self.split(p).1.dispersion)
    }

    /// Entry `(i, j)` of the scale matrix.
    fn compute_scale_entry(&self, p: &[f64], i: usize, j: usize) -> f64 {
        covariance_entry(&self.split(p).0[self.d()..], self.d(), i, j)
    }
}

impl<D: Dim, T: Real> Point<Standard, MultivariateStudentT<D>, T> {
    /// The centre, which is the mean if there is more than one degree of freedom.
    pub fn location(&self) -> OVector<T, D>
    where
        DefaultAllocator: Allocator<D>,
    {
        OVector::from_fn_generic(self.manifold().columns, U1, |i, _| self.coords()[i])
    }

    /// The scale matrix. The covariance is `ν / (ν - 2)` times it.
    pub fn scale(&self) -> OMatrix<T, D, D>
    where
        DefaultAllocator: Allocator<D, D>,
    {
        let (columns, family) = (self.manifold().columns, self.manifold().to_dynamic());
        self.read(|p| {
            let compute_entry = |i, j| T::of(family.compute_scale_entry(p, i, j));
            OMatrix::from_fn_generic(columns, columns, compute_entry)
        })
    }

    /// The degrees of freedom `ν`. They are infinite for a normal distribution.
    pub fn degrees(&self) -> T {
        T::of(self.read(|p| self.manifold().to_dynamic().get_degrees(p)))
    }
}

super::vector_valued!([D: Dim] MultivariateStudentT<D>);
