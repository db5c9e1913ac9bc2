//! Canonical correlations and directions, and the factors or a block given other columns.

use std::ops::{ControlFlow, Range};

use nalgebra::{DMatrix, DVector};

use super::CanonicalModel;
use crate::data::{Dataset, Observations, OutsideRows};
use crate::distributions::MultivariateNormal;
use crate::error::in_range;
use crate::factor::FactorScores;
use crate::family::batch::bind;
use crate::family::{Imputed, Moments};
use crate::linalg::decompose_singular;
use crate::numeric::linalg::sort_descending;
use crate::numeric::require_size;
use crate::{Error, Result};

/// The pairs of linear combinations of two blocks that are most correlated, each uncorrelated with the earlier pairs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CanonicalPairs {
    /// The correlation of each pair, largest first.
    pub correlations: DVector<f64>,
    /// For each of the two blocks, the coefficients of its columns (in rows) in each pair (in columns). Every
    /// combination has variance 1.
    pub directions: [DMatrix<f64>; 2],
}

/// The `count` largest singular values of `matrix`, and their left and right vectors.
fn compute_leading_singular_triplets(
    matrix: DMatrix<f64>,
    count: usize,
) -> Result<(DVector<f64>, [DMatrix<f64>; 2])> {
    let is_wide = matrix.nrows() < matrix.ncols();
    let mut left = if is_wide { matrix.transpose() } else { matrix };
    let (row_count, size) = left.shape();
    let (mut values, mut right) = (DVector::zeros(size), DMatrix::zeros(size, size));
    decompose_singular(left.as_mut_slice(), values.as_mut_slice(), right.as_mut_slice())?;
    let order = &sort_descending(values.as_slice())[..count];
    let (values, mut left) = (values.select_rows(order), left.select_columns(order));
    if values[count - 1] <= 1e-30 {
        // A singular value of zero determines no left vector, so any orthonormal completion serves.
        let completion = left.clone().qr().q();
        let rank = values.iter().filter(|&&value| value > 1e-30).count();
        left.view_range_mut(0..row_count, rank..).copy_from(&completion.columns_range(rank..));
    }
    let right = right.select_columns(order);
    Ok((values, if is_wide { [right, left] } else { [left, right] }))
}

impl CanonicalPairs {
    /// Up to `max_count` pairs of the columns `first` and `second` of `covariance`. Each combination of `first` has a
    /// positive sum of correlations with those columns.
    pub(super) fn new(
        covariance: &DMatrix<f64>,
        first: Range<usize>,
        second: Range<usize>,
        max_count: usize,
    ) -> Result<Self> {
        let factorize = |block: &Range<usize>| {
            let factorization = covariance.view_range(block.clone(), block.clone()).cholesky();
            let create_error = || Error::no_maximum().at_column(block.start);
            factorization.map(|factorization| factorization.unpack()).ok_or_else(create_error)
        };
        let (first_root, second_root) = (factorize(&first)?, factorize(&second)?);
        let cross = covariance.view_range(second.clone(), first.clone());
        let half_whitened = second_root.solve_lower_triangular_unchecked(&cross).transpose();
        let whitened = first_root.solve_lower_triangular_unchecked(&half_whitened);
        let count = max_count.min(first.len()).min(second.len());
        let (correlations, [mut u, mut v]) = compute_leading_singular_triplets(whitened, count)?;
        let deviations = covariance.diagonal().rows_range(first).map(f64::sqrt);
        for (mut u, mut v) in u.column_iter_mut().zip(v.column_iter_mut()) {
            let sign = (&first_root * &u).component_div(&deviations).sum().signum();
            u *= sign;
            v *= sign;
        }
        Ok(Self {
            correlations,
            directions: [
                first_root.tr_solve_lower_triangular_unchecked(&u),
                second_root.tr_solve_lower_triangular_unchecked(&v),
            ],
        })
    }
}

impl CanonicalModel {
    /// The columns of the block with this `index`, which is the argument `name`.
    fn get_block(&self, name: &str, index: usize) -> Result<Range<usize>> {
        let count = self.block_sizes().len();
        Error::require(
            index < count,
            name,
            index,
            format_args!("below {count}, the number of blocks"),
        )?;
        Ok(self.class.list_blocks().nth(index).unwrap_or_default())
    }

    /// The canonical correlations and directions of the blocks with the indices `first` and `second`. For two blocks
    /// of complete rows they are those of classical canonical correlation analysis.
    pub fn canonical_pairs(&self, first: usize, second: usize) -> Result<CanonicalPairs> {
        let blocks = (self.get_block("`first`", first)?, self.get_block("`second`", second)?);
        Error::require(first != second, "`second`", second, "different from `first`")?;
        CanonicalPairs::new(&self.covariance(), blocks.0, blocks.1, self.class.factor_count)
    }

    /// The posterior of the factors given each row of `data`, which has the columns of all the blocks.
    #[doc(alias = "transform")]
    pub fn scores(&self, data: &(impl Observations + ?Sized)) -> Result<FactorScores> {
        self.infer_factors(0..self.class.column_count(), data)
    }

    /// The posterior of the factors given each row of `data`, which has only the columns of `block`.
    pub fn scores_given(
        &self,
        block: usize,
        data: &(impl Observations + ?Sized),
    ) -> Result<FactorScores> {
        self.infer_factors(self.get_block("`block`", block)?, data)
    }

    /// The mean and variance of each column of the block `predicted`, given each row of `data`, which has only the
    /// columns of the block `given`. [`marginal`](Self::marginal)`.impute` conditions on any other columns.
    pub fn predict_block(
        &self,
        given: usize,
        data: &(impl Observations + ?Sized),
        predicted: usize,
    ) -> Result<Imputed> {
        let blocks = (self.get_block("`given`", given)?, self.get_block("`predicted`", predicted)?);
        Error::require(given != predicted, "`predicted`", predicted, "different from `given`")?;
        self.compute_conditional(&bind_block(blocks.0.len(), data)?, blocks.0, blocks.1)
    }

    fn infer_factors(
        &self,
        given: Range<usize>,
        data: &(impl Observations + ?Sized),
    ) -> Result<FactorScores> {
        let (d, data) = (self.class.column_count(), bind_block(given.len(), data)?);
        let Imputed { mean, variance } =
            self.compute_conditional(&data, given, d..d + self.class.factor_count)?;
        Ok(FactorScores { mean, variance: variance.map(|x| (x - 1.0).max(0.0)) })
    }

    /// The variables `predicted` given the columns `given`, which `data` holds. After the columns, the variables are
    /// the factors plus independent noise of variance 1, which keeps their joint covariance positive definite.
    fn compute_conditional(
        &self,
        data: &Dataset<'_>,
        given: Range<usize>,
        predicted: Range<usize>,
    ) -> Result<Imputed> {
        let (d, row_count, given_count) = (self.class.column_count(), data.rows(), given.len());
        require_size("the number of predicted values", row_count.saturating_mul(predicted.len()))?;
        let zero_matrix = DMatrix::zeros(row_count, predicted.len());
        let mut out = Imputed { mean: zero_matrix.clone(), variance: zero_matrix };
        let (covariance, loadings) = (self.covariance(), self.loadings());
        let variables: Vec<usize> = given.chain(predicted).collect();
        let size = variables.len();
        let mean =
            DVector::from_fn(
                size,
                |i, _| if variables[i] < d { self.p[variables[i]] } else { 0.0 },
            );
        let covariance = DMatrix::from_fn(size, size, |i, j| {
            match (variables[i].min(variables[j]), variables[i].max(variables[j])) {
                (i, j) if j < d => covariance[(i, j)],
                (i, j) if i < d => loadings[(i, j - d)],
                (i, j) => 2.0 * f64::from(i == j),
            }
        });
        let joint = MultivariateNormal::with(&mean, &covariance)?;
        let mut impute = joint.manifold().imputer(joint.coords());
        let (mut x, mut variances) = (vec![0.0; size], vec![0.0; size]);
        data.scan(|batch| {
            for (i, row) in (batch.first..).take(batch.x.rows()).enumerate() {
                batch.x.read_row(i, 0, &mut x[..given_count]);
                x[given_count..].fill(f64::NAN);
                impute(&mut x, &mut variances);
                for (k, j) in (given_count..size).enumerate() {
                    let mean =
                        in_range("a conditional mean", x[j]).map_err(|error| error.at_row(row))?;
                    (out.mean[(row, k)], out.variance[(row, k)]) = (mean, variances[j]);
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(out)
    }
}

fn bind_block(column_count: usize, data: &(impl Observations + ?Sized)) -> Result<Dataset<'_>> {
    bind(&MultivariateNormal::new(column_count), data, OutsideRows::Reject)
}
