//! Formulas, aliasing, invariance and lags.

use goal::Result;
use proptest::prelude::*;

use super::*;
use crate::support::{assert_close, sample_standard_normal, seeded_cases};

fn list_names(formula: &str) -> Result<Vec<String>> {
    let frame = load_reference().select_columns(["real", "x", "z", "arm", "sex"])?;
    Ok(Glm::of(Normal, formula)
        .fit(&frame)?
        .model
        .coefficients()
        .into_iter()
        .map(|entry| entry.0)
        .collect())
}

#[test]
fn terms_have_their_names() -> Result<()> {
    assert_eq!(list_names("real ~ . - z")?, ["intercept", "x", "arm[b]", "arm[c]", "sex[m]"]);
    assert_eq!(list_names("`real` ~ x * sex - 1")?, ["x", "sex[f]", "sex[m]", "x:sex[m]"]);
    assert_eq!(list_names("real ~ x:z + z:x + poly(z, 2)")?, ["intercept", "z", "z^2", "x:z"]);
    assert_eq!(
        list_names("real ~ lags(real, 2) + lag(sex, 3)")?,
        ["intercept", "lag(real,1)", "lag(real,2)", "lag(sex,3)"]
    );
    Ok(())
}

#[test]
fn aliased_columns_are_named_and_dropped() -> Result<()> {
    for (row_count, shift) in [(50, 0.0), (20_000, 1e9)] {
        let frame =
            simulate(["y", "a", "b", "sum", "constant", "zero"], (row_count, 1), |_, rng| {
                let [a, b, noise] = [(); 3].map(|()| sample_standard_normal(rng));
                [
                    a - b + noise,
                    a + shift,
                    0.1 * b + shift,
                    (a + shift) - 3.0 * (0.1 * b + shift),
                    0.1,
                    0.0,
                ]
            });
        let (fit, expected) =
            (Glm::of(Normal, "y ~ .").fit(&frame)?, Glm::of(Normal, "y ~ a + b").fit(&frame)?);
        assert_eq!(fit.aliased, ["sum", "constant", "zero"]);
        assert!(fit.to_string().contains("\"sum\"") && fit.parameters() == 4);
        assert_close(&list_values(&fit.model), &list_values(&expected.model), 1e-7);
    }
    Ok(())
}

#[test]
fn a_polynomial_in_years_is_exact() -> Result<()> {
    let frame = simulate(["y", "year"], (60, 2), |row, rng| {
        [(row as f64 / 9.0).sin() + 0.1 * sample_standard_normal(rng), 1960.0 + row as f64]
    });
    let fit = |frame: &Frame| Glm::of(Normal, "y ~ poly(year, 4)").fit(frame);
    let (raw, centred) = (fit(&frame)?, fit(&frame.map_values("year", |year| year - 1990.0)?)?);
    assert_close(&[raw.log_likelihood], &[centred.log_likelihood], 1e-7);
    assert_relative_eq!(
        raw.model.coefficient("year^4")?,
        centred.model.coefficient("year^4")?,
        max_relative = 1e-6
    );
    Ok(())
}

#[test]
fn there_is_no_limit_of_256_inputs() -> Result<()> {
    let mut rng = seeded(3);
    let table = DMatrix::from_fn(700, 301, |_, _| sample_standard_normal(&mut rng));
    let fit = Glm::of(Normal, "x0 ~ . - 1").fit(&table)?;
    let x = table.columns(1, 300);
    let expected = x.tr_mul(&x).cholesky().unwrap().solve(&x.tr_mul(&table.column(0)));
    assert_close(&list_values(&fit.model)[..300], expected.as_slice(), 1e-9);
    Ok(())
}

#[test]
fn lags_equal_shifted_columns_within_each_sequence() -> Result<()> {
    let mut frame = simulate(["y", "x"], (1500, 4), |_, rng| {
        [draw_poisson(2.0, rng), sample_standard_normal(rng)]
    });
    frame = Frame::new(
        ["y", "x"],
        &Vec::from_iter(
            frame
                .cells()
                .chunks(2)
                .enumerate()
                .map(|(row, x)| [if row == 40 { f64::NAN } else { x[0] }, x[1]]),
        ),
    )?;
    let series = Series::new(&frame)?.split(&[700, 2, 798])?;
    let (y, x) = (frame.values("y")?, frame.values("x")?);
    let rows = (3..700).chain(705..1500).map(|t| [y[t], y[t - 1], y[t - 2], x[t - 3]]);
    let shifted =
        Frame::new(["y", "y1", "y2", "x3"], &Vec::from_iter(rows))?.drop_incomplete_rows();
    let (fit, expected) = (
        Glm::of(Poisson, "y ~ lags(y, 2) + lag(x, 3)").fit(&series)?,
        Glm::of(Poisson, "y ~ .").fit(&shifted)?,
    );
    assert_close(
        &[fit.log_likelihood, fit.bic()],
        &[expected.log_likelihood, expected.bic()],
        1e-10,
    );
    assert_close(&list_values(&fit.model), &list_values(&expected.model), 1e-6);
    assert_close(
        &[fit.model.predict_means(&series)?[3]],
        &[expected.model.predict_means(&shifted)?[0]],
        1e-6,
    );
    Ok(())
}

#[test]
fn history_filters_span_a_constant_and_at_most_all_lags() -> Result<()> {
    let frame = simulate(["y", "x"], (900, 5), |_, rng| {
        [sample_standard_normal(rng), sample_standard_normal(rng)]
    });
    let fit = |terms: &str| Glm::of(Normal, format!("y ~ {terms}")).fit(&frame);
    assert_close(
        &[fit("history(x, 6, 6)")?.log_likelihood],
        &[fit("lags(x, 6)")?.log_likelihood],
        1e-10,
    );
    let x = frame.values("x")?;
    let window_sums = simulate(["y", "x"], (900, 6), |t, rng| {
        [x[t.saturating_sub(30)..t].iter().sum::<f64>() + 1e-3 * sample_standard_normal(rng), x[t]]
    });
    let model = Glm::of(Normal, "y ~ history(x, 30, 5)").fit(&window_sums)?.model;
    assert_close(&list_values(&model)[1..6], &[1.0; 5], 1e-4);
    Ok(())
}

#[test]
fn new_data_need_no_recoding() -> Result<()> {
    let frame = load_reference();
    let model = Glm::of(Normal, "real ~ arm * x + spline(z, 3)").fit(&frame)?.model;
    let row = frame.labels("arm")?.iter().position(|&arm| arm == Some("c")).unwrap();
    let (x, z) = (frame.values("x")?[row], frame.values("z")?[row]);
    let new =
        Csv::parse(&format!("z,note,arm,x\n{z},hello,c,{x}\n50,,c,0\n60,,c,0\n70,,c,0"), ',')?
            .table()?;
    let means = model.predict_means(&new)?;
    assert_close(
        &[means[0], means[3] - means[2]],
        &[model.predict_means(&frame)?[row], means[2] - means[1]],
        1e-10,
    );
    Ok(())
}

proptest! {
    #![proptest_config(seeded_cases(12))]

    #[test]
    fn an_affine_change_of_an_input_changes_only_its_coefficient_and_the_intercept(
        exponent in -40..40,
        shift in -1e7..1e7,
        index in 0..4_usize,
    ) {
        let (family, response) = [("normal", "real"), ("bernoulli", "binary"), ("negative-binomial", "overdispersed"), ("gamma", "positive")][index];
        let (frame, scale) = (load_reference(), 10_f64.powi(exponent));
        let changed = frame.map_values("x", |x| (x + shift) * scale).unwrap();
        let glm = Glm::of(family.parse::<ResponseFamily>().unwrap(), format!("{response} ~ x + z + arm"));
        let summarize = |frame: &Frame, scale: f64| {
            let errors = glm.fit(frame).unwrap().standard_errors(frame).unwrap();
            let scales = [scale].into_iter().chain([1.0; 4]);
            Vec::from_iter(errors.parameters()[1..].iter().zip(scales).flat_map(|(x, scale)| [x.estimate * scale, x.standard_error.unwrap() * scale]))
        };
        assert_close(&summarize(&changed, scale), &summarize(&frame, 1.0), 1e-6);
    }
}
