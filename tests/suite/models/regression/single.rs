//! One regression, against R's fits and against the families' own densities.

use goal::Result;
use goal::regression::{GlmFamily, Prediction};
use goal::uncertainty::Uncertainty;
use serde_json::Value;

use super::*;
use crate::support::{assert_close, number, numbers, sample_standard_normal};

fn list_errors(errors: &Uncertainty, count: usize) -> Vec<f64> {
    errors.parameters()[..count].iter().map(|parameter| parameter.standard_error.unwrap()).collect()
}

#[test]
fn fits_match_r() -> Result<()> {
    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../../../reference/regression.json")).unwrap();
    let frame = load_reference();
    for case in &cases {
        let [family, link, formula] =
            ["family", "link", "formula"].map(|key| case[key].as_str().unwrap());
        println!("{family} {link} {formula}");
        let fit = Glm::of(family.parse::<ResponseFamily>()?, formula)
            .with_link(link.parse()?)
            .fit(&frame)?;
        let (model, count) = (&fit.model, numbers(&case["coefficients"]).len());
        assert!(fit.report.converged() && fit.aliased.is_empty() && fit.separated.is_empty());
        assert_close(
            &[fit.log_likelihood, model.log_likelihood(&frame)?],
            &[number(&case["log_likelihood"]); 2],
            1e-9,
        );
        assert_close(&[model.deviance(&frame)?], &[number(&case["deviance"])], 1e-5);
        assert_close(
            &model.residuals(&frame, ResidualKind::Pearson)?.as_slice()[..5],
            &numbers(&case["pearson"]),
            1e-5,
        );
        assert_close(
            &model.residuals(&frame, ResidualKind::Deviance)?.as_slice()[..5],
            &numbers(&case["residuals"]),
            1e-5,
        );
        let trials = if family == "binomial" { frame.values("total")? } else { vec![1.0; 5] };
        let means: Vec<f64> = model
            .predict_means(&frame)?
            .iter()
            .zip(&trials[..5])
            .map(|(mean, trials)| mean / trials)
            .collect();
        assert_close(&means, &numbers(&case["means"]), 1e-5);
        assert_eq!(model.coefficients().len(), count);
        // R has another basis for the spline, and the expected information for the negative binomial.
        if formula.contains("spline") {
            continue;
        }
        assert_close(&list_values(model)[..count], &numbers(&case["coefficients"]), 1e-5);
        if family != "negative-binomial" {
            assert_close(
                &list_errors(&fit.standard_errors(&frame)?, count),
                &numbers(&case["errors"]),
                1e-6,
            );
            assert_close(
                &list_errors(&model.robust_standard_errors(&frame)?, count),
                &numbers(&case["robust"]),
                1e-6,
            );
            assert_close(
                &list_errors(&model.clustered_standard_errors(&frame, "total")?, count),
                &numbers(&case["clustered"]),
                1e-6,
            );
        }
    }
    Ok(())
}

fn compute_log_density(prediction: &Prediction, y: f64) -> f64 {
    match prediction {
        Prediction::Normal(p) => p.log_density(y),
        Prediction::StudentT(p) => p.log_density(y),
        Prediction::Poisson(p) => p.log_density(y),
        Prediction::NegativeBinomial(p) => p.log_density(y),
        Prediction::Gamma(p) => p.log_density(y),
        Prediction::InverseGaussian(p) => p.log_density(y),
        Prediction::Bernoulli(p) => p.log_density(y),
        Prediction::Binomial(p) => p.log_density(y),
        Prediction::Categorical(p) => p.log_density(y),
        _ => unreachable!(),
    }
    .unwrap()
}

#[test]
fn predictions_have_the_likelihood_of_the_fit() -> Result<()> {
    let frame = load_reference().map_values("real", |y| (y - 5.0).powi(3))?;
    let cases = [
        ("normal", "real"),
        ("student-t", "real"),
        ("poisson", "count"),
        ("negative-binomial", "overdispersed"),
        ("gamma", "positive"),
        ("inverse-gaussian", "positive"),
        ("bernoulli", "sex"),
        ("binomial", "successes"),
        ("categorical", "arm"),
    ];
    for (family, response) in cases {
        let formula = format!(
            "{response} ~ x + z{}",
            if family == "binomial" { " + trials(total)" } else { "" }
        );
        let fit = Glm::of(family.parse::<ResponseFamily>()?, formula).fit(&frame)?;
        let predictions = fit.model.predict(&frame.drop_columns([response])?)?;
        let total = predictions
            .iter()
            .zip(frame.to_codes().values(response)?)
            .map(|(p, y)| compute_log_density(p, y))
            .sum();
        assert_close(&[total], &[fit.log_likelihood], 1e-11);
        assert_maximum(&fit.model, &frame);
    }
    Ok(())
}

#[test]
fn models_of_zeros_have_their_densities_and_parameter_counts() -> Result<()> {
    let frame = simulate(["y", "x", "z"], (600, 1), |_, rng| {
        let (x, z, noise) =
            (sample_standard_normal(rng), sample_standard_normal(rng), sample_standard_normal(rng));
        [
            (1.0 - draw_logistic(z - 1.0, rng))
                * draw_poisson((0.8 + 0.5 * x + 0.6 * noise).exp(), rng),
            x,
            z,
        ]
    });
    for (family, shape_count) in
        [(ResponseFamily::Poisson, 0), (ResponseFamily::NegativeBinomial, 1)]
    {
        let inflated = Glm::of(ZeroInflated(family), "y ~ x | z").fit(&frame)?;
        let hurdle = Glm::of(Hurdle(family), "y ~ x | z").fit(&frame)?;
        let fits = [
            (inflated.model.predict(&frame)?, inflated.model.predict_means(&frame)?, false),
            (hurdle.model.predict(&frame)?, hurdle.model.predict_means(&frame)?, true),
        ];
        for ((predictions, means, is_hurdle), expected) in
            fits.into_iter().zip([inflated.log_likelihood, hurdle.log_likelihood])
        {
            let compute_probability = |row: usize, y: f64| {
                let (zero, get) = (predictions[row].zero_probability, |y| {
                    compute_log_density(&predictions[row].distribution, y).exp()
                });
                zero * f64::from(y == 0.0)
                    + (1.0 - zero)
                        * if is_hurdle {
                            f64::from(y > 0.0) * get(y) / (1.0 - get(0.0))
                        } else {
                            get(y)
                        }
            };
            let total = frame
                .values("y")?
                .iter()
                .enumerate()
                .map(|(row, &y)| compute_probability(row, y).ln())
                .sum();
            let mean = (0..300).map(f64::from).map(|y| y * compute_probability(0, y)).sum();
            assert_close(&[total, mean], &[expected, means[0]], 1e-10);
        }
        assert_eq!([inflated.parameters(), hurdle.parameters()], [4 + shape_count; 2]);
        assert_maximum(&inflated.model, &frame);
        assert_maximum(&hurdle.model, &frame);
    }
    // A hurdle's two parts are separate regressions.
    let hurdle = Glm::of(Hurdle(Gamma), "y ~ x | z").fit(&frame)?;
    let zeros =
        Glm::of(Bernoulli, "y ~ z").fit(&frame.map_values("y", |y| f64::from(y == 0.0))?)?;
    let positives = Glm::of(Gamma, "y ~ x").fit(&frame.filter_values("y", |y| y > 0.0)?)?;
    assert_close(
        &[hurdle.log_likelihood],
        &[zeros.log_likelihood + positives.log_likelihood],
        1e-10,
    );
    assert_close(
        &[hurdle.model.parameter("zero_coefficient[z]")?],
        &[zeros.model.coefficient("z")?],
        1e-5,
    );
    Ok(())
}

#[derive(Clone, Debug)]
struct OwnGamma;

impl CustomResponse for OwnGamma {
    type Prediction = ();
    const SHAPE_NAMES: &[&str] = &["shape"];

    fn response_support(&self) -> Support {
        Support::POSITIVE
    }

    fn response_log_density<S: Scalar>(&self, y: f64, mean: S, shapes: &[S]) -> S {
        shapes[0] * (shapes[0] / mean * y).ln()
            - shapes[0] / mean * y
            - y.ln()
            - shapes[0].ln_gamma()
    }

    fn predict_response(&self, _: f64, _: &[f64]) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_custom_family_equals_the_built_in_one() -> Result<()> {
    let frame = load_reference();
    for link in [LinkFunction::Log, LinkFunction::Inverse] {
        let own = Glm::of(OwnGamma, "positive ~ x + arm").with_link(link).fit(&frame)?;
        let built_in = Glm::of(Gamma, "positive ~ x + arm").with_link(link).fit(&frame)?;
        assert_close(&list_values(&own.model), &list_values(&built_in.model), 1e-5);
        // The observed information is the expected one only under the canonical link.
        let tolerance = if link == LinkFunction::Inverse { 1e-5 } else { 1e-2 };
        assert_close(
            &list_errors(&own.standard_errors(&frame)?, 5),
            &list_errors(&built_in.standard_errors(&frame)?, 5),
            tolerance,
        );
    }
    Ok(())
}

#[test]
fn several_responses_equal_separate_fits_with_missing_values() -> Result<()> {
    let frame = load_reference().to_codes();
    let mut rows = DMatrix::from_row_slice(frame.row_count(), frame.names().len(), frame.cells());
    for (name, step) in [("real", 7), ("count", 3)] {
        rows.column_mut(frame.schema().find_column(name)?)
            .iter_mut()
            .step_by(step)
            .for_each(|y| *y = f64::NAN);
    }
    let frame = Frame::new(frame.names(), &rows)?;
    let joint = Glm::of(vec![ResponseFamily::Normal, ResponseFamily::Poisson], "real + count ~ x")
        .fit(&frame)?;
    let real = Glm::of(Normal, "real ~ x").fit(&frame.filter_values("real", |_| true)?)?;
    let count = Glm::of(Poisson, "count ~ x").fit(&frame)?;
    assert_eq!([joint.observations, count.observations], [142.0, 100.0]);
    assert_close(&[joint.log_likelihood], &[real.log_likelihood + count.log_likelihood], 1e-11);
    assert_close(&[joint.model.coefficient("count,x")?], &[count.model.coefficient("x")?], 1e-6);
    let errors = [
        joint.standard_errors(&frame)?.get("coefficient[count,x]")?.standard_error,
        count.standard_errors(&frame)?.get("coefficient[x]")?.standard_error,
    ];
    assert_close(&[errors[0].unwrap()], &[errors[1].unwrap()], 1e-7);
    assert!(count.model.residuals(&frame, ResidualKind::Response)?[0].is_nan());
    Ok(())
}

#[test]
fn weights_equal_repeated_rows() -> Result<()> {
    let frame = load_reference();
    let weights: Vec<f64> = (0..frame.row_count()).map(|row| (row % 3) as f64).collect();
    let repeated = frame
        .select_rows((0..frame.row_count()).flat_map(|row| std::iter::repeat_n(row, row % 3)))?;
    let glm = Glm::of(Poisson, "count ~ x + arm");
    let (weighted, expected) = (glm.fit(&frame.weighted(&weights))?, glm.fit(&repeated)?);
    assert_close(
        &[weighted.log_likelihood, weighted.bic()],
        &[expected.log_likelihood, expected.bic()],
        1e-10,
    );
    assert_close(
        &[weighted.model.deviance(&frame.weighted(&weights))?],
        &[expected.model.deviance(&repeated)?],
        1e-9,
    );
    assert_close(
        &list_errors(&weighted.model.robust_standard_errors(&frame.weighted(&weights))?, 4),
        &list_errors(&expected.model.robust_standard_errors(&repeated)?, 4),
        1e-7,
    );
    let tiny: Vec<f64> = weights.iter().map(|weight| weight * 1e-12).collect();
    let scaled = glm.fit(&frame.weighted(&tiny))?;
    assert_close(&list_values(&scaled.model), &list_values(&expected.model), 1e-6);
    assert!(scaled.separated.is_empty());
    Ok(())
}

fn check_limit<F: GlmFamily>(family: F, shape: &str, frame: &Frame, expected: f64) -> Result<()> {
    let fit = Glm::of(family, "y ~ x").fit(frame)?;
    assert_close(&[fit.log_likelihood], &[expected], 1e-8);
    assert_eq!(fit.model.parameter(shape)?, f64::INFINITY);
    let errors = fit.standard_errors(frame)?;
    assert_eq!(errors.get(shape)?.standing, Standing::Boundary);
    assert!(errors.get("coefficient[x]")?.standard_error.is_some());
    Ok(())
}

#[test]
fn light_tails_give_the_limiting_family() -> Result<()> {
    let frame = simulate(["y", "x"], (300, 2), |row, rng| {
        [(row % 3 * 2 + rng.random_range(4..7)) as f64, (row % 3) as f64]
    });
    check_limit(
        GammaPoisson,
        "size",
        &frame,
        Glm::of(Poisson, "y ~ x").fit(&frame)?.log_likelihood,
    )?;
    check_limit(StudentT, "degrees", &frame, Glm::of(Normal, "y ~ x").fit(&frame)?.log_likelihood)
}

#[test]
fn many_rows_give_the_maximum_in_memory_and_in_chunks() -> Result<()> {
    let frame = simulate(["y", "x", "rare"], (60_000, 3), |row, rng| {
        let (x, rare) = (sample_standard_normal(rng), f64::from((41_000..41_020).contains(&row)));
        [draw_poisson((x + rare).exp(), rng), x, rare]
    });
    let glm = Glm::of(Poisson, "y ~ x + rare");
    let fit = glm.fit(&frame)?;
    assert!(fit.aliased.is_empty());
    assert_maximum(&fit.model, &frame);
    let chunks = || (0..6).map(|chunk| frame.select_rows(chunk * 10_000..(chunk + 1) * 10_000));
    assert_close(
        &list_values(&glm.fit_chunks(chunks, FitOptions::new())?.model),
        &list_values(&fit.model),
        1e-4,
    );
    Ok(())
}

#[test]
fn cross_validation_prefers_the_true_terms() -> Result<()> {
    let frame = load_reference();
    let score = |formula: &str| {
        cross_validate(&frame, 5, |rows| Glm::of(Normal, formula).fit(rows))
            .map(|score| score.mean_log_likelihood)
    };
    assert!(score("real ~ x + arm + spline(z, 4)")? > score("real ~ x + arm")? + 0.05);
    Ok(())
}

/// From the least-squares line, the likelihood climbs to a local maximum with normal tails.
#[test]
fn a_student_t_response_resists_outliers_of_high_leverage() -> Result<()> {
    for seed in 0..8 {
        let frame = simulate(["y", "x"], (200, seed), |row, rng| {
            let [x, noise] = [(); 2].map(|()| sample_standard_normal(rng));
            if row < 40 { [20.0 + noise, 6.0 + 0.5 * x] } else { [x + 0.2 * noise, x] }
        });
        assert_close(
            &[Glm::of(StudentT, "y ~ x").fit(&frame)?.model.coefficient("x")?],
            &[1.0],
            0.1,
        );
    }
    Ok(())
}
