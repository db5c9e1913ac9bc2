//! Probabilistic canonical correlation analysis (Bach and Jordan, 2005): a factor model whose noise is correlated
//! within each block of columns.
//!
//! The columns are jointly normal, so the E step is that of [`MultivariateNormal`], in which only the missing
//! values are latent. The M step maximizes the likelihood of the expected covariance.

mod estimation;
mod identification;
mod inference;
mod maximization;
#[cfg(feature = "serde")]
mod stored;

use std::ops::Range;

use nalgebra::{DMatrix, DMatrixView, DVector};

pub use inference::CanonicalPairs;

use crate::distributions::MultivariateNormal;
use crate::distributions::normal::factor::compute_validated_cholesky;
use crate::error::{require_all_finite, require_count};
use crate::family::{Natural, Standard};
use crate::geometry::Point;
use crate::harmonium::{Likelihood, Rectified};
use crate::numeric::linalg::cholesky;
use crate::{Error, Result};

/// The most columns in all the blocks. Each step of a fit factorizes their covariance.
const MAX_COLUMN_COUNT: usize = 2048;

/// The class of models `x = μ + W z + noise` whose noise is independent between consecutive blocks of columns, and
/// has any covariance within each. The standard normal factors `z` explain only what the blocks share.
///
/// ```
/// use goal::prelude::*;
///
/// let loadings = dmatrix![1.0; 0.5; 2.0; -1.0];
/// let noise = [dmatrix![1.0, 0.8; 0.8, 1.0], dmatrix![1.0, 0.0; 0.0, 2.0]];
/// let truth = CanonicalModel::with(&[0.0; 4], &loadings, &noise)?;
/// let data = truth.marginal()?.sample(20_000, &mut seeded(0))?;
///
/// let model = CanonicalCorrelation::of([2, 2], 1).fit(&data)?.model;
/// let correlation = model.canonical_pairs(0, 1)?.correlations[0];
/// assert_relative_eq!(correlation, truth.canonical_pairs(0, 1)?.correlations[0], epsilon = 0.02);
/// assert_eq!(model.predict_block(0, &[[1.0, 0.5]], 1)?.mean.shape(), (1, 2));
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "CCA", alias = "cancor")]
pub struct CanonicalCorrelation {
    block_sizes: Vec<usize>,
    factor_count: usize,
}

/// A model of the class [`CanonicalCorrelation`].
///
/// Its coordinates are `μ`, `W` by column, and for each block the lower triangle by column of an `L` whose `L Lᵀ`
/// is the noise covariance. That may be singular.
#[derive(Clone, Debug, PartialEq)]
pub struct CanonicalModel {
    class: CanonicalCorrelation,
    parameter_count: usize,
    p: Vec<f64>,
}

impl CanonicalCorrelation {
    /// The class with this many columns in each of two or more blocks, and `factor_count` factors.
    pub fn of(block_sizes: impl AsRef<[usize]>, factor_count: usize) -> Self {
        Self { block_sizes: block_sizes.as_ref().to_vec(), factor_count }
    }

    fn validate(&self) -> Result<()> {
        let sizes = &self.block_sizes;
        Error::require(sizes.len() >= 2, "the number of blocks", sizes.len(), "at least 2")?;
        if let Some(block) = sizes.iter().position(|&size| size == 0) {
            Error::require(false, format_args!("`block_sizes[{block}]`"), 0, "at least 1")?;
        }
        let column_count = sizes.iter().fold(0, |sum: usize, &size| sum.saturating_add(size));
        Error::require(
            column_count <= MAX_COLUMN_COUNT,
            "the sum of `block_sizes`",
            column_count,
            format_args!("at most {MAX_COLUMN_COUNT}"),
        )?;
        let maximum = column_count - sizes.iter().max().unwrap_or(&0);
        Error::require(
            (1..=maximum).contains(&self.factor_count),
            "`factor_count`",
            self.factor_count,
            format_args!("from 1 to {maximum}, the number of columns outside the largest block"),
        )
    }

    fn column_count(&self) -> usize {
        self.block_sizes.iter().sum()
    }

    /// The family of the marginal distribution of the columns.
    fn create_normal_family(&self) -> MultivariateNormal {
        MultivariateNormal::new(self.column_count())
    }

    /// The columns of each block.
    fn list_blocks(&self) -> impl Iterator<Item = Range<usize>> {
        self.block_sizes.iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end))
    }

    /// The (row, column) of each noise coordinate in the block-diagonal `L`.
    fn list_noise_indices(&self) -> impl Iterator<Item = (usize, usize)> {
        (self.list_blocks())
            .flat_map(|block| block.clone().flat_map(move |j| (j..block.end).map(move |i| (i, j))))
    }

    /// `W` and the block-diagonal `L` of the coordinates `p`.
    fn unpack(&self, p: &[f64]) -> (DMatrix<f64>, DMatrix<f64>) {
        let (d, q) = (self.column_count(), self.factor_count);
        let mut noise_root = DMatrix::zeros(d, d);
        (self.list_noise_indices().zip(&p[d + d * q..]))
            .for_each(|(index, &x)| noise_root[index] = x);
        (DMatrix::from_column_slice(d, q, &p[d..d + d * q]), noise_root)
    }

    /// The inverse of `unpack`, which reads only the lower triangle of each block of `noise_root`.
    fn pack(&self, mean: &[f64], loadings: &DMatrix<f64>, noise_root: &DMatrix<f64>) -> Vec<f64> {
        let noise = self.list_noise_indices().map(|index| noise_root[index]);
        mean.iter().chain(loadings).copied().chain(noise).collect()
    }

    /// `W Wᵀ + L Lᵀ`.
    fn compute_covariance(&self, p: &[f64]) -> DMatrix<f64> {
        let (loadings, noise_root) = self.unpack(p);
        let mut covariance = &loadings * loadings.transpose();
        for block in self.list_blocks() {
            let root = noise_root.view_range(block.clone(), block.clone());
            covariance.view_range_mut(block.clone(), block).gemm(
                1.0,
                &root,
                &root.transpose(),
                1.0,
            );
        }
        covariance
    }

    /// The standard coordinates of the columns' normal distribution at `p`.
    fn compute_marginal(&self, p: &[f64]) -> Result<Vec<f64>> {
        let (d, mut lower) = (self.column_count(), self.compute_covariance(p));
        cholesky(lower.as_mut_slice(), d, f64::EPSILON).map_err(|column| {
            Error::degenerate("the model makes it a linear function of the earlier columns")
                .at_column(column)
        })?;
        Ok([&p[..d], lower.as_slice()].concat())
    }
}

impl CanonicalModel {
    /// The model with this mean, these loadings (a column for each factor), and a positive definite noise covariance
    /// for each block.
    pub fn with(
        mean: &[f64],
        loadings: &DMatrix<f64>,
        noise_covariances: &[DMatrix<f64>],
    ) -> Result<Self> {
        let factorize = |(block, covariance): (usize, &DMatrix<f64>)| {
            let size = covariance.nrows();
            let lower = compute_validated_cholesky(covariance)
                .map_err(|error| error.within(format_args!("`noise_covariances[{block}]`")))?;
            Ok(DMatrix::from_iterator(size, size, lower))
        };
        let roots: Vec<_> =
            noise_covariances.iter().enumerate().map(factorize).collect::<Result<_>>()?;
        Self::from_roots(mean, loadings, &roots)
    }

    /// The model whose noise covariances have these lower triangular `roots`.
    fn from_roots(mean: &[f64], loadings: &DMatrix<f64>, roots: &[DMatrix<f64>]) -> Result<Self> {
        let block_sizes: Vec<usize> = roots.iter().map(DMatrix::nrows).collect();
        let class = CanonicalCorrelation::of(block_sizes, loadings.ncols());
        class.validate()?;
        require_count("means", class.column_count(), mean.len())?;
        require_count("rows in the loadings", mean.len(), loadings.nrows())?;
        let mut noise_root = DMatrix::zeros(mean.len(), mean.len());
        for (block, root) in class.list_blocks().zip(roots) {
            require_count("columns in a noise factor", block.len(), root.ncols())?;
            let is_lower = root.lower_triangle() == *root;
            Error::require(is_lower, "a noise factor", root.as_slice(), "0 above the diagonal")?;
            noise_root.view_range_mut(block.clone(), block).copy_from(root);
        }
        let p = class.pack(mean, loadings, &noise_root);
        Self { parameter_count: class.count_parameters()?, class, p: Vec::new() }
            .create_validated(&p)
    }

    /// The model of the same class with the coordinates `p`.
    fn create_validated(&self, p: &[f64]) -> Result<Self> {
        let (class, d) = (self.class.clone(), self.class.column_count());
        let expected_count = d * (1 + class.factor_count) + class.list_noise_indices().count();
        require_count("coordinates", expected_count, p.len())?;
        require_all_finite("coordinates", p)?;
        class.compute_marginal(p)?;
        Ok(Self { class, parameter_count: self.parameter_count, p: p.to_vec() })
    }

    /// The number of columns in each block.
    pub fn block_sizes(&self) -> &[usize] {
        &self.class.block_sizes
    }

    /// `μ`.
    pub fn mean(&self) -> DVector<f64> {
        DVector::from_column_slice(&self.p[..self.class.column_count()])
    }

    /// `W`: a row for each column, and a column for each factor, with the strongest first after a fit.
    ///
    /// Two blocks determine only the product `W₁ W₂ᵀ` of their rows. A fit divides each canonical correlation
    /// evenly between them.
    pub fn loadings(&self) -> DMatrix<f64> {
        let (d, q) = (self.class.column_count(), self.class.factor_count);
        DMatrixView::from_slice(&self.p[d..], d, q).into()
    }

    /// The covariance of the noise, which is zero between blocks.
    pub fn noise_covariance(&self) -> DMatrix<f64> {
        let noise_root = self.class.unpack(&self.p).1;
        &noise_root * noise_root.transpose()
    }

    /// The covariance of an observation: `W Wᵀ` plus that of the noise.
    pub fn covariance(&self) -> DMatrix<f64> {
        self.class.compute_covariance(&self.p)
    }

    /// The distribution of an observation, which has `sample`, `log_densities` and `impute`.
    pub fn marginal(&self) -> Result<Point<Standard, MultivariateNormal>> {
        Point::new(self.class.create_normal_family(), self.class.compute_marginal(&self.p)?)
    }

    /// The joint distribution of the columns and the factors: a linear Gaussian harmonium whose observable bias
    /// couples no two blocks. Singular noise has no natural parameters, and is an error.
    pub fn to_harmonium(
        &self,
    ) -> Result<Point<Natural, Rectified<MultivariateNormal, MultivariateNormal>>> {
        let q = self.class.factor_count;
        let noise = MultivariateNormal::with(&self.mean(), &self.noise_covariance())
            .map_err(|_| Error::boundary("the noise covariance of a block is singular"))?;
        let prior = MultivariateNormal::with(&DVector::zeros(q), &DMatrix::identity(q, q))?;
        Likelihood::linear(&noise, *prior.manifold(), &self.loadings())?.join(&prior)
    }
}
