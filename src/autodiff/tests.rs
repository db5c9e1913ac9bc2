//! Random expressions, which combine the rewrites, the adjoint aliases and the batch instructions.

use nalgebra::DMatrix;
use rand::{Rng, RngExt};

use super::{Program, Var};
use crate::numeric::{Scalar, seeded};

type Matrix = DMatrix<f64>;

/// One formula of two matrices of one size and a constant square matrix, on `Var`s and on numbers.
type Formula = (fn(Var, Var, &Matrix) -> Var, fn(&Matrix, &Matrix, &Matrix) -> Matrix);

const FORMULAS: [Formula; 19] = [
    (|a, b, _| a + b, |a, b, _| a + b),
    (|a, b, _| 0.5 * a - b, |a, b, _| a * 0.5 - b),
    (|a, _, _| 1.0 - a, |a, _, _| a.map(|x| 1.0 - x)),
    (|a, _, _| a * -0.7, |a, _, _| a * -0.7),
    (|a, b, _| a.component_mul(b), |a, b, _| a.component_mul(b)),
    (|a, _, _| a.tanh().square(), |a, _, _| a.map(|x| x.tanh().powi(2))),
    (|a, _, _| a.softplus(), |a, _, _| a.map(Scalar::softplus)),
    (|a, _, _| a.logistic().ln(), |a, _, _| a.map(|x| -Scalar::softplus(-x))),
    (|a, _, c| c * a, |a, _, c| c * a),
    (|a, _, c| Var::from(c).transpose() * a, |a, _, c| c.tr_mul(a)),
    (|a, b, _| b * a.mean(), |a, b, _| b * a.mean()),
    (|a, b, _| b + a.element(1), |a, b, _| b.add_scalar(a[1])),
    (|a, b, _| b - 0.1 * a.dot(b), |a, b, _| b.add_scalar(-0.1 * a.dot(b))),
    (|a, b, c| b + 0.1 * a.dot(c * a), |a, b, c| b.add_scalar(0.1 * a.dot(&(c * a)))),
    (
        |a, b, c| b + (c * a).softplus().mean(),
        |a, b, c| b.add_scalar((c * a).map(Scalar::softplus).mean()),
    ),
    (
        |a, b, c| b + (c * a.sin()).exp().mean(),
        |a, b, c| b.add_scalar((c * a.map(f64::sin)).map(f64::exp).mean()),
    ),
    (
        |a, b, c| b + a.column(0).dot(c.column(0)),
        |a, b, c| b.add_scalar(a.column(0).dot(&c.column(0))),
    ),
    (
        |a, b, _| a.rows(1, 1).repeat_rows(b.nrows()),
        |a, b, _| Matrix::from_fn(b.nrows(), b.ncols(), |_, j| a[(1, j)]),
    ),
    (|a, b, _| a.flatten().reshape(b.nrows(), b.ncols()) - b, |a, b, _| a - b),
];

/// Functions from a matrix to a number.
type Reduction = (fn(Var) -> Var, fn(&Matrix) -> f64);

const REDUCTIONS: [Reduction; 4] = [
    (Var::sum, Matrix::sum),
    (Var::norm_squared, Matrix::norm_squared),
    (|a| a.softplus().sum(), |a| a.map(Scalar::softplus).sum()),
    (|a| a.element(0), |a| a[0]),
];

fn draw_matrix(rows: usize, columns: usize, scale: f64, rng: &mut impl Rng) -> Matrix {
    Matrix::from_fn(rows, columns, |_, _| rng.random_range(-scale..scale))
}

#[test]
fn random_expressions_match_their_direct_evaluation_singly_and_in_batches() {
    for seed in 0..400 {
        let rng = &mut seeded(seed);
        let (rows, columns) = [(2, 1), (3, 3), (17, 1), (17, 3)][seed as usize % 4];
        let (square, constant) =
            (draw_matrix(rows, rows, 0.3, rng), draw_matrix(rows, columns, 1.0, rng));
        // Nodes 0 and 1 are the constant and the input. Most steps use the newest node.
        let steps = Vec::from_iter((2..rng.random_range(3..9)).map(|count: usize| {
            let mut operands = [count - 1, rng.random_range(0..count)];
            operands.rotate_left(rng.random_range(0..2));
            (FORMULAS[rng.random_range(0..FORMULAS.len())], operands)
        }));
        let reduction = REDUCTIONS[rng.random_range(0..REDUCTIONS.len())];
        let program = Program::compile(rows * columns, |input| {
            let mut nodes = vec![Var::from(&constant), input.reshape(rows, columns)];
            steps
                .iter()
                .for_each(|&(formula, [a, b])| nodes.push(formula.0(nodes[a], nodes[b], &square)));
            reduction.0(nodes[nodes.len() - 1])
        });
        let evaluate_directly = |input: Matrix| {
            let mut nodes = vec![constant.clone(), input];
            steps.iter().for_each(|&(formula, [a, b])| {
                nodes.push(formula.1(&nodes[a], &nodes[b], &square))
            });
            reduction.1(&nodes[nodes.len() - 1])
        };
        let (program, inputs) = (program.unwrap(), draw_matrix(rows * columns, 5, 1.0, rng));
        let (mut values, mut gradients) = ([0.0; 5], inputs.clone());
        program
            .evaluate_batch(inputs.as_slice(), &mut values, Some(gradients.as_mut_slice()))
            .unwrap();
        for (index, input) in inputs.column_iter().enumerate() {
            let (point, direction) = (
                Matrix::from_column_slice(rows, columns, input.as_slice()),
                draw_matrix(rows, columns, 1e-5, rng),
            );
            let (mut gradient, expected) = (point.clone(), evaluate_directly(point.clone()));
            let value = program.evaluate(point.as_slice(), Some(gradient.as_mut_slice())).unwrap();
            let change = 0.5
                * (evaluate_directly(&point + &direction) - evaluate_directly(&point - &direction));
            let tolerance = 1e-11 * (1.0 + expected.abs() + gradient.amax());
            for actual in [value, values[index], program.evaluate(point.as_slice(), None).unwrap()]
            {
                assert!(
                    (actual - expected).abs() <= tolerance,
                    "seed {seed}: {actual} is not {expected}"
                );
            }
            assert!((gradient.dot(&direction) - change).abs() <= tolerance, "seed {seed}");
            assert!(
                gradient
                    .iter()
                    .zip(gradients.column(index))
                    .all(|(a, b)| (a - b).abs() <= tolerance),
                "seed {seed}"
            );
        }
    }
}
