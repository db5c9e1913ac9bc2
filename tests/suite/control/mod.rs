//! Controllers.

mod bad_input;
mod kl;
mod linear;
mod nonlinear;

use goal::control::{QuadraticCost, Regulator};
use goal::prelude::*;

use crate::support::*;

/// `x' = A x + B u + b`, with the weights `Q` and `R`.
struct LinearProblem {
    matrix: DMatrix<f64>,
    control: DMatrix<f64>,
    offset: DVector<f64>,
    state_weight: DMatrix<f64>,
    control_weight: DMatrix<f64>,
}

fn draw_matrix(row_count: usize, column_count: usize, rng: &mut impl Rng) -> DMatrix<f64> {
    DMatrix::from_fn(row_count, column_count, |_, _| sample_standard_normal(rng))
}

impl LinearProblem {
    /// A problem whose matrix is usually unstable. If `n > 1`, its state weight is singular.
    fn draw(n: usize, m: usize, rng: &mut impl Rng) -> Self {
        let (state_root, control_root) =
            (draw_matrix(n, (n - 1).max(1), rng), draw_matrix(m, m, rng));
        Self {
            matrix: draw_matrix(n, n, rng) * (1.2 / (n as f64).sqrt()),
            control: draw_matrix(n, m, rng),
            offset: draw_matrix(n, 1, rng).column(0).into(),
            state_weight: &state_root * state_root.transpose(),
            control_weight: &control_root * control_root.transpose()
                + DMatrix::identity(m, m) * 0.1,
        }
    }

    fn build_dynamics(&self) -> Linear {
        let map = Linear::new(&self.matrix, &(&self.matrix * 0.0)).unwrap();
        map.with_control(&self.control).unwrap().with_offset(&self.offset).unwrap()
    }

    fn build_cost(&self) -> QuadraticCost {
        QuadraticCost::new(&self.state_weight, &self.control_weight).unwrap()
    }

    fn build_regulator(&self) -> Regulator<Linear> {
        Regulator::new(self.build_dynamics(), self.build_cost()).unwrap()
    }

    /// The gain and the cost matrix one step before the cost matrix `next`, by the textbook recursion.
    fn step_riccati(&self, next: &DMatrix<f64>) -> (DMatrix<f64>, DMatrix<f64>) {
        let (a, b) = (&self.matrix, &self.control);
        let hessian = &self.control_weight + b.transpose() * next * b;
        let gain = hessian.lu().solve(&(b.transpose() * next * a)).unwrap();
        let matrix = &self.state_weight + a.transpose() * next * (a - b * &gain);
        (gain, (&matrix + matrix.transpose()) * 0.5)
    }
}
