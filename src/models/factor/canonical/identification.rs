//! The number of parameters that data can identify.

use nalgebra::DMatrix;
use rand_distr::{Distribution, StandardNormal};

use super::CanonicalCorrelation;
use crate::numeric::seeded;
use crate::{Error, Result};

/// The most loadings of which the rank of the Jacobian is computed numerically.
const MAX_LOADING_COUNT: usize = 1024;

impl CanonicalCorrelation {
    /// The means, the covariances within blocks, and the dimension of the set of covariances between blocks.
    pub(super) fn count_parameters(&self) -> Result<usize> {
        let q = self.factor_count;
        // Each column after the first `q` of its block adds `q` loadings, which the other blocks determine.
        let reduced_sizes: Vec<usize> = self.block_sizes.iter().map(|&size| size.min(q)).collect();
        let reduced = Self::of(reduced_sizes, q);
        let added_count = q * (self.column_count() - reduced.column_count());
        let within_count = self.column_count() + self.list_noise_indices().count();
        Ok(within_count + added_count + reduced.count_cross_parameters()?)
    }

    /// The dimension of the set of covariances between blocks, of which none has more columns than factors.
    fn count_cross_parameters(&self) -> Result<usize> {
        let (d, q) = (self.column_count(), self.factor_count);
        let (mut group_count, mut group_size) = (0, 0);
        for size in &self.block_sizes {
            group_size += size;
            if group_size >= q {
                (group_count, group_size) = (group_count + 1, 0);
            }
        }
        match self.block_sizes.len() {
            2 => Ok(q * q),
            // Three groups of blocks, each of rank `q`, determine the loadings up to a rotation.
            _ if group_count >= 3 => Ok(d * q - q * (q - 1) / 2),
            _ => {
                let expected =
                    "small enough that three disjoint groups of blocks each have that many columns";
                Error::require(d * q <= MAX_LOADING_COUNT, "`factor_count`", q, expected)?;
                Ok(self.compute_jacobian_rank())
            }
        }
    }

    /// The rank of the derivative of the covariances between blocks in the loadings, at random loadings.
    fn compute_jacobian_rank(&self) -> usize {
        let (d, q, rng) = (self.column_count(), self.factor_count, &mut seeded(0));
        let loadings = DMatrix::<f64>::from_fn(d, q, |_, _| StandardNormal.sample(rng));
        let blocks: Vec<_> = self
            .list_blocks()
            .flat_map(|block| std::iter::repeat_n(block.clone(), block.len()))
            .collect();
        let gram = DMatrix::from_fn(d * q, d * q, |row, column| {
            let ((i, k), (j, l)) = ((row % d, row / d), (column % d, column / d));
            let others = (0..d).filter(|m| !blocks[i].contains(m));
            match blocks[i].contains(&j) {
                true if i == j => others.map(|m| loadings[(m, k)] * loadings[(m, l)]).sum(),
                true => 0.0,
                false => loadings[(j, k)] * loadings[(i, l)],
            }
        });
        let eigenvalues = gram.symmetric_eigenvalues();
        let threshold = 1e-12 * eigenvalues.max();
        eigenvalues.iter().filter(|&&eigenvalue| eigenvalue > threshold).count()
    }
}
