//! Geodesics from the standard normal in `d` columns, as geodesics of positive definite matrices of size `2d + 1`.
//!
//! For a mean `m`, a covariance `Σ` and any skew-symmetric `K`, let `G = M diag(Σ⁻¹, 1, Σ) Mᵀ` with
//!
//! ```text
//!     | I           0   0 |             | -Σ'   m'    C  |
//! M = | mᵀ          1   0 |,    log G = | m'ᵀ   0  -m'ᵀ  |.
//!     | K - mmᵀ/2  -m   I |             | Cᵀ   -m'    Σ' |
//! ```
//!
//! Where `C = 0`, the powers of `G` project to the geodesic with the initial velocity `(m', Σ')`, whose length is
//! `|log G| / 2` (Eriksen's formula). `C` is also the gradient of `|log G|²` in `K`, so the logarithmic map is a
//! minimization over `K`.

use nalgebra::{DMatrix, DVector};

use crate::linalg::{MatrixView, decompose_singular, decompose_symmetric, multiply};
use crate::numeric::divide_or;
use crate::numeric::linalg::sort_descending;
use crate::{Error, ErrorKind, Result};

type Matrix = DMatrix<f64>;

const MAX_NEWTON_STEP_COUNT: usize = 200;
const MAX_CONJUGATE_GRADIENT_STEP_COUNT: usize = 100;

/// The eigendecomposition of `log G`, in descending order.
pub(super) struct Lift {
    vectors: Matrix,
    values: DVector<f64>,
}

/// `a b`, with the vector kernels.
fn compute_product(a: &Matrix, b: &Matrix) -> Matrix {
    let mut product = Matrix::zeros(a.nrows(), b.ncols());
    let [a, b] = [a, b].map(|matrix| MatrixView::new(matrix.as_slice(), matrix.nrows()));
    multiply(product.as_mut_slice(), a, b);
    product
}

/// `left middle rightᵀ`.
fn compute_congruence(left: &Matrix, middle: &Matrix, right: &Matrix) -> Matrix {
    compute_product(&compute_product(left, middle), &right.transpose())
}

impl Lift {
    /// The lift of the geodesic with these initial rates of change.
    pub fn from_velocity(mean_rate: &DVector<f64>, covariance_rate: &Matrix) -> Result<Self> {
        let d = mean_rate.len();
        let mut vectors = Matrix::zeros(2 * d + 1, 2 * d + 1);
        // The matrix is `-log G`, so that ascending eigenvalues give the descending order.
        vectors.view_mut((0, 0), (d, d)).copy_from(covariance_rate);
        vectors.view_mut((d + 1, d + 1), (d, d)).copy_from(&-covariance_rate);
        for (j, &rate) in mean_rate.iter().enumerate() {
            (vectors[(d, j)], vectors[(d + 1 + j, d)]) = (-rate, rate);
        }
        let mut values = DVector::zeros(2 * d + 1);
        decompose_symmetric(vectors.as_mut_slice(), values.as_mut_slice())?;
        Ok(Self { vectors, values: -values })
    }

    /// The lift of the shortest geodesic to the normal with the mean `offset` times the first axis, and the
    /// covariance `root rootᵀ`. `inverse_root` is `root⁻ᵀ`.
    pub fn from_end(offset: f64, root: &Matrix, inverse_root: &Matrix) -> Result<Self> {
        let decompose = |skew: &Matrix| Self::decompose(offset, root, inverse_root, skew);
        let mut skew = Matrix::zeros(root.nrows(), root.nrows());
        let (mut lift, mut previous_decrement) = (decompose(&skew)?, f64::INFINITY);
        let rounding_error = (32.0 * f64::EPSILON * root.nrows() as f64).powi(2);
        for _ in 0..MAX_NEWTON_STEP_COUNT {
            let (step, decrement) = lift.solve_newton_step()?;
            let energy = lift.compute_length().powi(2);
            // Near the minimum, the rounding error of the energy exceeds its decrease.
            let is_local = decrement < 1e-8 * energy;
            let is_stalled = is_local && decrement > 0.5 * previous_decrement;
            if decrement <= 1e-22 * energy + rounding_error || is_stalled {
                return Ok(lift);
            }
            previous_decrement = decrement;
            let accepted = (0..60).map(|halvings| 0.5_f64.powi(halvings)).find_map(|size| {
                let trial_skew = &skew + &step * size;
                let trial = decompose(&trial_skew).ok()?;
                let margin = if is_local { 1e-8 * energy } else { -0.01 * size * decrement };
                (trial.compute_length().powi(2) <= energy + margin).then_some((trial_skew, trial))
            });
            let Some(accepted) = accepted else { break };
            (skew, lift) = accepted;
        }
        let reason = format!(
            "the geodesic between the normal distributions did not converge: the means are \
             {offset:e} standard deviations apart, and the length is at most {}",
            lift.compute_length()
        );
        Err(Error::new(ErrorKind::Unsupported, reason))
    }

    /// Decomposes `G` at `K = skew` by Jacobi rotations of a square root, whose rows differ widely in scale.
    fn decompose(offset: f64, root: &Matrix, inverse_root: &Matrix, skew: &Matrix) -> Result<Self> {
        let (d, mut corner) = (root.nrows(), skew.clone());
        let size = 2 * d + 1;
        corner[(0, 0)] = -0.5 * offset * offset;
        let mut factor = Matrix::zeros(size, size);
        factor.view_mut((0, 0), (d, d)).copy_from(inverse_root);
        (0..d).for_each(|j| factor[(d, j)] = offset * inverse_root[(0, j)]);
        (factor[(d, d)], factor[(d + 1, d)]) = (1.0, -offset);
        factor.view_mut((d + 1, 0), (d, d)).copy_from(&compute_product(&corner, inverse_root));
        factor.view_mut((d + 1, d + 1), (d, d)).copy_from(root);
        let (mut singular_values, mut right) = (vec![0.0; size], Matrix::zeros(size, size));
        let mut transposed = factor.transpose();
        decompose_singular(transposed.as_mut_slice(), &mut singular_values, right.as_mut_slice())?;
        // The eigenvalues of `log G` come in opposite pairs, of which the positive one is accurate.
        let order = sort_descending(&singular_values);
        let get_log = |rank: usize| 2.0 * singular_values[order[rank]].ln();
        let values = DVector::from_fn(size, |rank, _| match rank.cmp(&d) {
            std::cmp::Ordering::Less => get_log(rank),
            std::cmp::Ordering::Equal => 0.0,
            std::cmp::Ordering::Greater => -get_log(2 * d - rank),
        });
        // Exchanging the first and last blocks of an eigenvector negates its eigenvalue. Near zero the pairs
        // are not resolved, and the computed vectors are the ones that are orthogonal.
        let vectors = Matrix::from_fn(size, size, |i, rank| match values[rank] < -1.0 {
            true if i == d => right[(i, order[2 * d - rank])],
            true => right[(if i < d { i + d + 1 } else { i - d - 1 }, order[2 * d - rank])],
            false => right[(i, order[rank])],
        });
        Ok(Self { vectors, values })
    }

    fn get_column_count(&self) -> usize {
        self.values.len() / 2
    }

    /// The rows of the eigenvectors in the first block, and in the last.
    fn split_blocks(&self) -> [Matrix; 2] {
        let d = self.get_column_count();
        [0, d + 1].map(|first| self.vectors.rows(first, d).into_owned())
    }

    /// The Newton step in `K` by preconditioned conjugate gradients, and its product with minus the gradient.
    fn solve_newton_step(&self) -> Result<(Matrix, f64)> {
        let (d, size) = (self.get_column_count(), self.values.len());
        let [first, last] = self.split_blocks();
        // The Hessian is nearly diagonal in the eigenvectors of the last block of `(I + G)⁻¹`.
        let shrinkage = Matrix::from_diagonal(&self.values.map(|x| (1.0 + x.exp()).recip()));
        let mut basis = compute_congruence(&last, &shrinkage, &last);
        decompose_symmetric(basis.as_mut_slice(), &mut vec![0.0; d])?;
        let [first, last] = [first, last].map(|block| compute_product(&basis.transpose(), &block));
        let (first_transposed, last_transposed) = (first.transpose(), last.transpose());
        let weights = Matrix::from_fn(size, size, |i, j| {
            let difference = self.values[i] - self.values[j];
            divide_or(difference, difference.exp_m1(), 1.0)
        });
        let extract_corner = |matrix: &Matrix| {
            let corner = compute_congruence(&last, matrix, &first);
            (&corner - corner.transpose()) * 0.5
        };
        let multiply_hessian = |direction: &Matrix| {
            let change = compute_congruence(&last_transposed, direction, &first_transposed)
                .component_mul(&weights);
            extract_corner(&(&change + change.transpose()))
        };
        let diagonal = compute_congruence(&last.map(|x| x * x), &weights, &first.map(|x| x * x));
        let diagonal = (&diagonal + diagonal.transpose()).map(|x| x.max(f64::MIN_POSITIVE));
        let descent = -extract_corner(&Matrix::from_diagonal(&self.values));
        let (mut step, mut residual) = (Matrix::zeros(d, d), descent.clone());
        let mut direction = residual.component_div(&diagonal);
        let mut residual_norm = residual.dot(&direction);
        let target_norm = residual_norm * residual_norm.clamp(1e-8, 1e-2);
        for index in 0..MAX_CONJUGATE_GRADIENT_STEP_COUNT {
            let product = multiply_hessian(&direction);
            let curvature = direction.dot(&product);
            if curvature <= 0.0 {
                step = if index == 0 { direction } else { step };
                break;
            }
            step += &direction * (residual_norm / curvature);
            residual -= product * (residual_norm / curvature);
            let preconditioned = residual.component_div(&diagonal);
            let next_norm = residual.dot(&preconditioned);
            if next_norm <= target_norm {
                break;
            }
            direction = preconditioned + direction * (next_norm / residual_norm);
            residual_norm = next_norm;
        }
        let rotated = compute_congruence(&basis, &step, &basis);
        Ok(((&rotated - rotated.transpose()) * 0.5, step.dot(&descent)))
    }

    pub fn compute_length(&self) -> f64 {
        0.5 * self.values.norm()
    }

    /// The initial rates of change of the mean and of the covariance.
    pub fn compute_velocity(&self) -> (DVector<f64>, Matrix) {
        let d = self.get_column_count();
        let log =
            compute_congruence(&self.vectors, &Matrix::from_diagonal(&self.values), &self.vectors);
        (DVector::from_fn(d, |i, _| log[(i, d)]), -log.view((0, 0), (d, d)).into_owned())
    }

    /// The mean and a square root of the covariance at `time`.
    pub fn project(&self, time: f64) -> Result<(DVector<f64>, Matrix)> {
        let (d, size) = (self.get_column_count(), self.values.len());
        // `RᵀR` is the leading block of `G^time`. Householder QR needs the largest rows first.
        let factor = Matrix::from_fn(size, d + 1, |row, j| {
            let rank = if time < 0.0 { size - 1 - row } else { row };
            self.vectors[(j, rank)] * (0.5 * time * self.values[rank]).exp()
        });
        let upper = factor.qr().unpack_r();
        let root = (upper.view((0, 0), (d, d)).into_owned())
            .solve_upper_triangular(&Matrix::identity(d, d))
            .ok_or_else(|| Error::overflow("the covariance"))?;
        Ok((&root * DVector::from_fn(d, |i, _| upper[(i, d)]), root))
    }
}
