//! The discrete Lyapunov equation.

use nalgebra::DMatrix;

use super::{MatrixView, add_product, multiply};

/// `Σₖ Aᵏ S (Aᵏ)ᵀ` over all `k ≥ 0`, which solves `X = A X Aᵀ + S`. It is `None` unless the powers of `A` decay.
pub(crate) fn sum_congruences(
    matrix: &DMatrix<f64>,
    mut sum: DMatrix<f64>,
) -> Option<DMatrix<f64>> {
    const MAX_DOUBLING_COUNT: usize = 48;
    let size = matrix.nrows();
    let (mut power, mut product) = (matrix.as_slice().to_vec(), vec![0.0; size * size]);
    // Each round doubles the number of terms.
    for _ in 0..MAX_DOUBLING_COUNT {
        let view = MatrixView::new(&power, size);
        multiply(&mut product, view, MatrixView::new(sum.as_slice(), size));
        add_product(sum.as_mut_slice(), 1.0, MatrixView::new(&product, size), view.transpose());
        multiply(&mut product, view, view);
        std::mem::swap(&mut power, &mut product);
        if power.iter().all(|x| x.abs() < 1e-40) {
            return Some(sum);
        }
    }
    None
}
