//! The fixed noise that the draws of one stage are functions of.

use rand::{Rng, RngExt};
use rand_distr::Exp1;

use super::factor::Sizes;
use crate::linalg::vector::{add_products, add_scaled};
use crate::linalg::{MatrixView, factor_cholesky, multiply, solve_triangular};
use crate::simd::noise::fill_normal;

/// The maximum number of variables whose noise is decorrelated, and so the maximum size of a full covariance.
pub(super) const MAX_DECORRELATED_COUNT: usize = 2048;

/// The noise of antithetic pairs of draws. The second draw of a pair has the negated normals of the first.
pub(super) struct Noise {
    pub pair_count: usize,
    /// A column for each pair.
    pub normals: Vec<f64>,
    /// A column for each draw.
    pub exponentials: Vec<f64>,
}

impl Noise {
    /// Independent pairs.
    pub fn draw(sizes: Sizes, pair_count: usize, rng: &mut impl Rng) -> Self {
        let mut normals = vec![0.0; sizes.inputs * pair_count];
        fill_normal(rng, &mut normals);
        let exponentials =
            (0..2 * pair_count * sizes.exponentials).map(|_| rng.sample(Exp1)).collect();
        Self { pair_count, normals, exponentials }
    }

    /// Gives each variable its exact mean and variance, and with a pair for each normal gives those their
    /// exact covariance. The sample ELBO of a normal target is then exact.
    pub fn match_moments(mut self) -> Self {
        let (size, count) = (self.normals.len() / self.pair_count, self.pair_count as f64);
        if !(size <= self.pair_count.min(MAX_DECORRELATED_COUNT) && self.decorrelate(size)) {
            let mut squares = vec![0.0; size];
            self.normals
                .chunks_exact(size)
                .for_each(|column| add_products(&mut squares, count.recip(), column, column));
            divide_rows(&mut self.normals, &Vec::from_iter(squares.iter().map(|x| x.sqrt())));
        }
        let mut means = vec![0.0; self.exponentials.len() / (2 * self.pair_count)];
        if !means.is_empty() {
            self.exponentials
                .chunks_exact(means.len())
                .for_each(|column| add_scaled(&mut means, 0.5 / count, column));
            divide_rows(&mut self.exponentials, &means);
        }
        self
    }

    /// Whitens the normals, unless their sample covariance is singular.
    fn decorrelate(&mut self, size: usize) -> bool {
        let (normals, mut covariance) =
            (MatrixView::new(&self.normals, size), vec![0.0; size * size]);
        multiply(&mut covariance, normals, normals.transpose());
        covariance.iter_mut().for_each(|x| *x /= self.pair_count as f64);
        factor_cholesky(&mut covariance, size)
            .map(|()| solve_triangular(&covariance, size, false, &mut self.normals))
            .is_ok()
    }
}

fn divide_rows(matrix: &mut [f64], divisors: &[f64]) {
    for column in matrix.chunks_exact_mut(divisors.len()) {
        column.iter_mut().zip(divisors).for_each(|(x, divisor)| *x /= divisor);
    }
}
