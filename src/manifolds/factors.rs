//! The algebra of `FixedRank`, on the factors of `X = L Rᵀ`.

use super::CONSTRAINT_TOLERANCE;
use super::dense::{scale, solve_sylvester, write_inner_products, write_product, write_sum};
use super::truncated_svd::factor_low_rank;
use crate::geometry::require_finite_elements;
use crate::linalg::vector::{add_scaled, compute_norm};
use crate::linalg::{MatrixView, add_product, decompose_symmetric, transpose};
use crate::numeric::linalg::{cholesky, invert_lower};
use crate::numeric::with_scratch;
use crate::{Error, ErrorKind, Result};

pub(super) const FACTOR_NAMES: [&str; 2] = ["the left factor", "the right factor"];

/// The matrix `A Bᵀ`, where `A` is the left factor in the first coordinates and `B` is the right factor in
/// the second.
pub(super) type Term<'a> = (&'a [f64], &'a [f64]);

/// The sizes of the two factors in a slice of coordinates. Side 0 is `L` and side 1 is `R`.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The number of rows of each factor.
    pub lengths: [usize; 2],
    pub rank: usize,
}

impl Layout {
    pub fn split(self, coordinates: &[f64]) -> [&[f64]; 2] {
        coordinates.split_at(self.lengths[0] * self.rank).into()
    }

    pub fn split_mut(self, coordinates: &mut [f64]) -> [&mut [f64]; 2] {
        coordinates.split_at_mut(self.lengths[0] * self.rank).into()
    }

    fn view(self, coordinates: &[f64], side: usize) -> MatrixView<'_> {
        MatrixView::new(self.split(coordinates)[side], self.lengths[side])
    }

    /// The norm of each column of both factors.
    pub fn compute_column_norms(self, coordinates: &[f64]) -> Vec<f64> {
        let factors = self.split(coordinates).into_iter().zip(self.lengths);
        factors.flat_map(|(factor, length)| factor.chunks_exact(length)).map(compute_norm).collect()
    }

    /// `out = Aᵀ B`, for the factors on one `side` of `a` and `b`.
    fn write_gram(self, out: &mut [f64], a: &[f64], b: &[f64], side: usize) {
        write_inner_products(out, self.split(a)[side], self.split(b)[side], self.lengths[side]);
    }

    /// Writes the `gram` matrix of one factor, and its Cholesky factor `out`. Fails if it is rank-deficient.
    fn factor_gram(self, at: &[f64], side: usize, gram: &mut [f64], out: &mut [f64]) -> Result<()> {
        /// The smallest squared sine between a column and the earlier ones that the Gram matrix resolves.
        const MIN_PIVOT: f64 = 1e-14;
        self.write_gram(gram, at, at, side);
        out.copy_from_slice(gram);
        let Err(column) = cholesky(out, self.rank, MIN_PIVOT) else { return Ok(()) };
        let name = FACTOR_NAMES[side];
        require_finite_elements(name, self.split(at)[side], self.lengths[side])?;
        crate::error::in_range(name, compute_norm(self.split(at)[side]).powi(2))?;
        let reason = format!(
            "{name} is rank-deficient: column {column} is zero or a combination of the earlier ones"
        );
        Err(Error::new(ErrorKind::InvalidParameter, reason))
    }

    pub fn check(self, x: &[f64]) -> Result<()> {
        with_scratch([self.rank * self.rank; 2], |[gram, factor]| {
            (0..2).try_for_each(|side| self.factor_gram(x, side, gram, factor))
        })
    }

    /// Adds the sum of `terms` to the dense matrix `out`.
    pub fn add_dense(self, terms: &[Term<'_>], out: &mut [f64]) {
        for (a, b) in terms {
            add_product(out, 1.0, self.view(a, 0), self.view(b, 1).transpose());
        }
    }

    /// Writes the factors of the dense `matrix`. Fails unless it has this rank.
    pub fn factor_exactly(self, matrix: &[f64], out: &mut [f64]) -> Result<()> {
        factor_low_rank(matrix, self.lengths[0], self.rank, out)?;
        let mut residual: Vec<f64> = matrix.iter().map(|x| -x).collect();
        self.add_dense(&[(out, out)], &mut residual);
        let error = compute_norm(&residual) / compute_norm(matrix);
        let name = format_args!("the relative distance from the matrix to rank {}", self.rank);
        Error::require(error <= CONSTRAINT_TOLERANCE, name, error, "0")
    }

    /// Replaces `Lᵀ dL - dRᵀ R` by the `Λ` for which `(L Λ, -R Λᵀ)` is nearest to `(dL, dR)`. Those directions
    /// change the factors but not `X`. `grams` are `Lᵀ L` and `Rᵀ R`, and are overwritten.
    fn solve_gauge(self, grams: [&mut [f64]; 2], matrix: &mut [f64]) -> Result<()> {
        with_scratch([self.rank; 2], |[left_values, right_values]| {
            decompose_symmetric(grams[0], left_values)?;
            decompose_symmetric(grams[1], right_values)?;
            solve_sylvester((grams[0], left_values), (grams[1], right_values), matrix);
            Ok(())
        })
    }

    /// Subtracts the nearest `(L Λ, -R Λᵀ)` from `vector`.
    pub fn remove_gauge(self, at: &[f64], vector: &mut [f64]) {
        with_scratch([self.rank * self.rank; 3], |[gauge, left_gram, right_gram]| {
            self.write_gram(gauge, at, vector, 0);
            self.write_gram(right_gram, vector, at, 1);
            add_scaled(gauge, -1.0, right_gram);
            self.write_gram(left_gram, at, at, 0);
            self.write_gram(right_gram, at, at, 1);
            // `check` has shown that the Gram matrices are finite.
            if self.solve_gauge([left_gram, right_gram], gauge).is_ok() {
                let (gauge, out) = (MatrixView::new(gauge, self.rank), self.split_mut(vector));
                add_product(out[0], -1.0, self.view(at, 0), gauge);
                add_product(out[1], 1.0, self.view(at, 1), gauge.transpose());
            }
        });
    }

    /// Writes the cotangent `(Z R, Zᵀ L)` of the matrix `Z` that is the sum of `terms`.
    pub fn pull_back(self, at: &[f64], terms: &[Term<'_>], out: &mut [f64]) {
        out.fill(0.0);
        with_scratch([self.rank * self.rank], |[gram]| {
            for (side, out) in self.split_mut(out).into_iter().enumerate() {
                for term in terms.iter().map(|&(a, b)| [a, b]) {
                    self.write_gram(gram, term[1 - side], at, 1 - side);
                    let weights = MatrixView::new(gram, self.rank);
                    add_product(out, 1.0, self.view(term[side], side), weights);
                }
            }
        });
    }

    /// Replaces the cotangent of a matrix `Z` by a tangent whose matrix is the projection of `Z`:
    /// `((I - P_L / 2) G_L (Rᵀ R)⁻¹, (I - P_R / 2) G_R (Lᵀ L)⁻¹)`, where `P` projects onto the columns.
    /// If `removes_gauge`, the result is also that of `remove_gauge`, at no cost in the size of the factors.
    pub fn apply_inverse_metric(
        self,
        at: &[f64],
        cotangent: &mut [f64],
        removes_gauge: bool,
    ) -> Result<()> {
        let (rank, square) = (self.rank, self.rank * self.rank);
        let lengths = [2 * square, 2 * square, 2 * square, 2 * square, square, at.len()];
        with_scratch(lengths, |[grams, inverses, overlaps, weights, work, product]| {
            let [grams, inverses, overlaps, weights] = [grams, inverses, overlaps, weights]
                .map(|pair| <[_; 2]>::from(pair.split_at_mut(square)));
            for side in 0..2 {
                self.factor_gram(at, side, grams[side], overlaps[side])?;
                invert_lower(overlaps[side], rank, work);
                write_inner_products(inverses[side], work, work, rank);
            }
            // `dL = G_L (Rᵀ R)⁻¹ + L weights[0]`, and `overlaps[0] = Lᵀ dL`. The other side is alike.
            for side in 0..2 {
                self.write_gram(work, at, cotangent, side);
                write_product(overlaps[side], work, inverses[1 - side], rank);
                scale(overlaps[side], 0.5);
                write_product(weights[side], inverses[side], overlaps[side], rank);
                scale(weights[side], -1.0);
            }
            if removes_gauge {
                transpose(overlaps[1], rank, work);
                add_scaled(overlaps[0], -1.0, work);
                self.solve_gauge(grams, overlaps[0])?;
                transpose(overlaps[0], rank, work);
                add_scaled(weights[0], -1.0, overlaps[0]);
                add_scaled(weights[1], 1.0, work);
            }
            for (side, out) in self.split_mut(cotangent).into_iter().enumerate() {
                let (product, length) = (&mut product[..out.len()], self.lengths[side]);
                write_product(product, out, inverses[1 - side], length);
                write_product(out, self.split(at)[side], weights[side], length);
                add_scaled(out, 1.0, product);
            }
            Ok(())
        })
    }

    /// Writes the projection of the matrix `to - from` onto the tangent space at `from`.
    pub fn project_difference(self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        with_scratch([from.len()], |[change]| {
            // `L' R'ᵀ - L Rᵀ = (L' - L) R'ᵀ + L (R' - R)ᵀ` does not cancel after a short step.
            write_sum(change, to, -1.0, from);
            self.pull_back(from, &[(change, to), (from, change)], out);
        });
        self.apply_inverse_metric(from, out, true)
    }
}
