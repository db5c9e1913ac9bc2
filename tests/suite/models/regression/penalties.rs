//! Ridge and the lasso, against their optimality conditions.

use goal::Result;

use super::*;
use crate::support::{assert_close, assert_error, sample_standard_normal};

/// A response on three of `input_count` correlated inputs of various scales.
fn simulate_sparse(row_count: usize, input_count: usize, is_binary: bool) -> DMatrix<f64> {
    let mut rng = seeded(7);
    let mut table =
        DMatrix::from_fn(row_count, input_count + 1, |_, _| sample_standard_normal(&mut rng));
    for mut row in table.row_iter_mut() {
        (2..=input_count).for_each(|j| row[j] += 0.5 * row[j - 1]);
        let eta = 2.0 * row[1] - 1.5 * row[4] + row[9];
        row[0] = if is_binary { draw_logistic(eta, &mut rng) } else { row[0] + eta };
        (1..=input_count).for_each(|j| row[j] = 5.0 + row[j] * j as f64);
    }
    table
}

#[test]
fn penalized_fits_satisfy_their_optimality_conditions() -> Result<()> {
    for (row_count, input_count, is_binary) in
        [(200, 12, false), (200, 12, true), (40, 90, false), (60, 90, true)]
    {
        let table = simulate_sparse(row_count, input_count, is_binary);
        let family = if is_binary { ResponseFamily::Bernoulli } else { ResponseFamily::Normal };
        for penalty in [Penalty::ridge(0.1), Penalty::lasso(0.05), Penalty::elastic_net(0.08, 0.4)]
        {
            let fit = Glm::of(family, "x0 ~ .").with_penalty(penalty).fit(&table)?;
            let (residuals, coefficients) =
                (fit.model.residuals(&table, ResidualKind::Response)?, list_values(&fit.model));
            assert_close(
                &[residuals.mean(), fit.log_likelihood],
                &[0.0, fit.model.log_likelihood(&table)?],
                1e-5,
            );
            for (column, coefficient) in table.column_iter().zip(&coefficients).skip(1) {
                let scale = column.variance().sqrt();
                let gradient =
                    column.add_scalar(-column.mean()).dot(&residuals) / row_count as f64 / scale
                        - penalty.strength * (1.0 - penalty.lasso_fraction) * coefficient * scale;
                let threshold = penalty.strength * penalty.lasso_fraction;
                let expected = if *coefficient == 0.0 {
                    gradient.clamp(-threshold, threshold)
                } else {
                    threshold.copysign(*coefficient)
                };
                assert_close(&[gradient], &[expected], 1e-5);
            }
            assert_eq!(fit.parameters(), coefficients.iter().filter(|&&x| x != 0.0).count());
            assert_eq!(fit.standard_errors(&table).is_ok(), penalty.lasso_fraction == 0.0);
        }
    }
    Ok(())
}

#[test]
fn cross_validation_finds_the_inputs_among_more_than_the_rows() -> Result<()> {
    let table = simulate_sparse(80, 120, false);
    let path = Glm::of(Normal, "x0 ~ .").select_penalty(Penalty::lasso, &table, 5)?;
    assert!(
        path.table[0].0 > path.penalty.strength
            && path.penalty.strength > path.table.last().unwrap().0,
        "{path}"
    );
    assert!(["x1", "x4", "x9"].iter().all(|name| path.fit.model.coefficient(name).unwrap() != 0.0));
    assert!(path.fit.parameters() < 40);
    let first = Glm::of(Normal, "x0 ~ .")
        .with_penalty(Penalty::lasso(1.001 * path.table[0].0))
        .fit(&table)?;
    assert_eq!(first.parameters(), 2);

    let table = simulate_sparse(150, 30, true);
    let path = Glm::of(Bernoulli, "x0 ~ .").select_penalty(Penalty::ridge, &table, 5)?;
    assert!(
        path.table[0].0 > path.penalty.strength
            && path.penalty.strength > path.table.last().unwrap().0,
        "{path}"
    );
    assert_error(
        Glm::of(Normal, "x0 ~ .").with_penalty(Penalty::ridge(-1.0)).fit(&table),
        ErrorKind::InvalidParameter,
        &["strength"],
    );
    Ok(())
}
