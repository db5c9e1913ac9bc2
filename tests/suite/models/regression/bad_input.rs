//! Errors with their locations, and separation.

use goal::Result;

use super::*;
use crate::support::{assert_close, assert_error, sample_standard_normal};

fn parse(text: &str) -> Frame {
    Csv::parse(text, ',').unwrap().table().unwrap()
}

#[test]
fn bad_values_name_their_row_and_column() -> Result<()> {
    let frame = parse("y,n,arm,x\n1,4,a,0.5\n2,3,b,1\n0,2,a,NA\n5,4,b,2\n1,1,a,3\n");
    let fit = |family: ResponseFamily, formula: &str| Glm::of(family, formula).fit(&frame);
    assert_error(
        fit(ResponseFamily::Poisson, "y ~ x"),
        ErrorKind::NonFiniteInput,
        &["line 4", "'x'", "missing"],
    );
    assert_error(
        fit(ResponseFamily::Binomial, "y ~ arm + trials(n)"),
        ErrorKind::OutsideSupport,
        &["line 5", "'y'", "5 successes in 4"],
    );
    assert_error(
        fit(ResponseFamily::Gamma, "y ~ arm"),
        ErrorKind::OutsideSupport,
        &["line 4", "'y'"],
    );
    assert_error(
        fit(ResponseFamily::Normal, "n ~ log(y)"),
        ErrorKind::OutsideSupport,
        &["line 4", "'y'"],
    );
    assert_error(fit(ResponseFamily::Normal, "arm ~ n"), ErrorKind::BadFile, &["'arm'", "labels"]);
    let model = fit(ResponseFamily::Poisson, "y ~ arm + n")?.model;
    assert_error(
        model.predict(&parse("arm,n\na,1\nc,1\n")),
        ErrorKind::OutsideSupport,
        &["line 3", "'arm'", "\"c\""],
    );
    assert_error(
        model.predict(&parse("arm,n\na,1\nb,NA\n")),
        ErrorKind::NonFiniteInput,
        &["line 3", "'n'"],
    );
    assert_error(model.predict(&parse("arm,m\na,1\n")), ErrorKind::ShapeMismatch, &["'n'"]);
    // A level that only the frame's other rows have was not seen in training.
    let (training, test) = parse("y,arm\n1,a\n2,b\n4,a\n3,b\n3,c\n").split_at(4)?;
    assert_error(
        Glm::of(Normal, "y ~ arm").fit(&training)?.model.predict(&test),
        ErrorKind::OutsideSupport,
        &["line 6", "'arm'"],
    );
    Ok(())
}

#[test]
fn bad_formulas_name_their_fault() {
    let frame = load_reference();
    let cases = [
        ("", "name of a column"),
        ("count x", "`~`"),
        ("count ~ x +", "at its end"),
        ("count ~ dose", "'dose'"),
        ("count ~ sqrt(x)", "no function `sqrt`"),
        ("count ~ poly(x, 0)", "degree from 1"),
        ("count ~ `x", "backtick"),
        ("count ~ x^2", "\"^2\""),
        ("count ~ count", "response"),
        ("count ~ x | z", "ZeroInflated"),
        ("count ~ x:offset(z)", "offset"),
        ("count ~ trials(total)", "trials"),
        ("count ~ 0", "at least one term"),
        ("count ~ . * . * . * . * . * . * . * .", "at most 4096"),
        (&format!("count ~ {}x", "(".repeat(10_000)), "depth"),
    ];
    for (formula, words) in cases {
        assert_error(Glm::of(Poisson, formula).fit(&frame), ErrorKind::InvalidParameter, &[words]);
    }
    assert_error(
        Glm::of(Poisson, "count ~ x").with_link(LinkFunction::Probit).fit(&frame),
        ErrorKind::InvalidParameter,
        &["probit"],
    );
    assert_error(
        Glm::of(Normal, "real ~ exposure(time)").fit(&frame),
        ErrorKind::InvalidParameter,
        &["exposure"],
    );
    assert_error(
        Glm::of(ZeroInflated(Normal), "real ~ x").fit(&frame),
        ErrorKind::InvalidParameter,
        &["zeros"],
    );
    assert_error(
        Glm::of(Poisson, "count ~ lag(x, 150)").fit(&frame),
        ErrorKind::DegenerateData,
        &["no row"],
    );
    assert_error(
        GlmMixture::of(Glm::of(Poisson, "count ~ x"), 0).fit(&frame),
        ErrorKind::InvalidParameter,
        &["0"],
    );
    assert_error(
        GlmMixture::of(Glm::of(Poisson, "count ~ x").with_shared_terms("z"), 2).fit(&frame),
        ErrorKind::InvalidParameter,
        &["shared"],
    );
}

#[test]
fn an_exact_fit_is_an_error() {
    for frame in [
        parse("y,x\n3,1\n5,2\n7,3\n9,4\n"),
        parse("y,x\n3,1\n3,2\n3,3\n"),
        parse("y,x\n1,1\n5,2\n"),
    ] {
        assert_error(
            Glm::of(Normal, "y ~ x").fit(&frame),
            ErrorKind::DegenerateData,
            &["'y'", "exactly"],
        );
    }
}

#[test]
fn complete_separation_gives_no_standard_error() -> Result<()> {
    for (row_count, link) in [
        (8, LinkFunction::Logit),
        (200, LinkFunction::Probit),
        (30_000, LinkFunction::Logit),
        (200, LinkFunction::ComplementaryLogLog),
    ] {
        let frame = simulate(["y", "x"], (row_count, 1), |row, rng| {
            let y = (row % 2) as f64;
            [y, 3.0 + (2.0 * y - 1.0) * rng.random_range(0.01..2.0)]
        });
        let fit = Glm::of(Bernoulli, "y ~ x").with_link(link).fit(&frame)?;
        assert_eq!(fit.separated, ["coefficient[intercept]", "coefficient[x]"]);
        assert!(fit.log_likelihood > -0.1 && fit.to_string().contains("separate"));
        assert!(
            fit.standard_errors(&frame)?
                .parameters()
                .iter()
                .all(|x| x.standing == Standing::Boundary && x.standard_error.is_none())
        );
    }
    Ok(())
}

#[test]
fn a_level_with_no_events_leaves_the_other_coefficients() -> Result<()> {
    for (row_count, family) in [
        (200, ResponseFamily::Bernoulli),
        (50_000, ResponseFamily::Bernoulli),
        (200, ResponseFamily::Poisson),
        (200, ResponseFamily::NegativeBinomial),
    ] {
        let frame = simulate(["y", "x", "silent"], (row_count, 2), |row, rng| {
            let x = sample_standard_normal(rng);
            let y = if family == ResponseFamily::Bernoulli {
                draw_logistic(x, rng)
            } else {
                draw_poisson((x + sample_standard_normal(rng)).exp(), rng)
            };
            [f64::from(row >= 5) * y, x, f64::from(row < 5)]
        });
        let rest = frame.split_at(5)?.1;
        let (fit, expected) =
            (Glm::of(family, "y ~ x + silent").fit(&frame)?, Glm::of(family, "y ~ x").fit(&rest)?);
        assert_eq!(fit.separated, ["coefficient[silent]"]);
        let (errors, expected) = (fit.standard_errors(&frame)?, expected.standard_errors(&rest)?);
        assert_eq!(errors.get("coefficient[silent]")?.standard_error, None);
        for expected in expected.parameters() {
            let found = errors.get(&expected.name)?;
            assert_close(
                &[found.estimate, found.standard_error.unwrap()],
                &[expected.estimate, expected.standard_error.unwrap()],
                1e-4,
            );
        }
    }
    Ok(())
}

/// With one input, the classes are separated exactly if their ranges do not overlap.
#[test]
fn separation_is_reported_exactly_when_it_occurs() -> Result<()> {
    let mut separated_count = 0;
    for seed in 0..300 {
        let frame = simulate(["y", "x"], (12, seed), |row, rng| {
            [
                (row % 2) as f64,
                2.5 * (row % 2) as f64 + (4.0 * sample_standard_normal(rng)).round() / 4.0,
            ]
        });
        let x = frame.values("x")?;
        let is_separated =
            x.iter().step_by(2).all(|low| x.iter().skip(1).step_by(2).all(|high| low <= high));
        assert_eq!(
            !Glm::of(Bernoulli, "y ~ x").fit(&frame)?.separated.is_empty(),
            is_separated,
            "seed {seed}"
        );
        separated_count += usize::from(is_separated);
    }
    assert!((50..250).contains(&separated_count));
    Ok(())
}

/// A row far out on the side that the fit predicts anyway changes nothing.
#[test]
fn an_outlying_input_is_not_separation() -> Result<()> {
    let mut rng = seeded(3);
    let rows = Vec::from_iter((0..100).map(|_| {
        let x = sample_standard_normal(&mut rng);
        [draw_logistic(x, &mut rng), x]
    }));
    let glm = Glm::of(Bernoulli, "x0 ~ x1");
    let expected = glm.fit(&rows)?.standard_errors(&rows)?;
    for outlier in [1e2, 1e4, 1e7] {
        let rows = [&rows[..], &[[1.0, outlier]]].concat();
        let fit = glm.fit(&rows)?;
        assert!(fit.separated.is_empty());
        for (found, expected) in
            fit.standard_errors(&rows)?.parameters().iter().zip(expected.parameters())
        {
            assert_close(
                &[found.estimate, found.standard_error.unwrap()],
                &[expected.estimate, expected.standard_error.unwrap()],
                1e-5,
            );
        }
    }
    Ok(())
}

#[test]
fn a_level_without_a_response_has_no_coefficient_or_prediction() -> Result<()> {
    let (missing, complete) =
        (parse("g,y\na,NA\nb,1\nb,3\nc,5\nc,9\n"), parse("g,y\na,4\nb,1\nb,3\nc,5\nc,9\n"));
    let glm = Glm::of(Poisson, "y ~ g");
    for fit in [glm.fit(&missing)?, glm.fit(&complete.weighted(&[0.0, 1.0, 1.0, 1.0, 1.0]))?] {
        assert_eq!(fit.aliased, ["g[a]"]);
        assert_close(fit.model.predict_means(&parse("g\nb\nc\n"))?.as_slice(), &[2.0, 7.0], 1e-6);
        assert_error(
            fit.model.predict(&parse("g\nb\na\n")),
            ErrorKind::OutsideSupport,
            &["line 3", "'g'", "\"a\""],
        );
    }
    Ok(())
}

#[test]
fn a_row_without_its_lags_has_no_prediction() -> Result<()> {
    let model = Glm::of(Normal, "y ~ lag(y, 1)").fit(&parse("y\n1\n3\n2\n5\n4\n7\n"))?.model;
    let new = parse("y,other\n10,0\nNA,0\n20,0\n30,0\n");
    let (means, predictions) = (model.predict_means(&new)?, model.predict_rows("y", &new)?);
    assert_eq!(Vec::from_iter(means.iter().map(|mean| mean.is_nan())), [true, false, true, false]);
    assert_eq!(Vec::from_iter(predictions.iter().map(Option::is_none)), [true, false, true, false]);
    assert_close(
        &[means[3]],
        &[model.coefficient("intercept")? + 20.0 * model.coefficient("lag(y,1)")?],
        1e-12,
    );
    assert_error(model.predict(&new), ErrorKind::NonFiniteInput, &["line 2", "predict_rows"]);
    Ok(())
}

#[test]
fn a_mean_on_the_boundary_of_its_link_has_no_standard_errors() -> Result<()> {
    let frame = parse("x,y\n0,0\n1,0\n2,0\n3,2\n4,5\n5,9\n");
    let fit = Glm::of(Poisson, "y ~ x").with_link(LinkFunction::Identity).fit(&frame)?;
    // With an intercept of 0, the slope is the ratio of the totals.
    assert_close(&[fit.model.coefficient("x")?], &[16.0 / 15.0], 1e-4);
    assert_error(
        fit.standard_errors(&frame),
        ErrorKind::Unsupported,
        &["row 0", "'y'", "boundary"],
    );
    Ok(())
}

#[test]
fn a_bernoulli_response_counts_the_labels_that_occur() -> Result<()> {
    let frame = parse("y\na\nb\nc\nc\n");
    let glm = Glm::of(Bernoulli, "y ~ 1");
    assert_error(glm.fit(&frame), ErrorKind::DegenerateData, &["'y'", "needs 2 levels, but has 3"]);
    assert_close(
        &[glm.fit(&frame.select_rows(1..4)?)?.model.coefficient("intercept")?],
        &[2_f64.ln()],
        1e-6,
    );
    Ok(())
}

#[test]
fn a_misused_logarithm_names_its_cause() {
    let fit = |formula: &str| Glm::of(Poisson, formula).fit(&parse("x,y\n0,0\n2,1\n3,6\n"));
    assert_error(fit("y ~ offset(log(x))"), ErrorKind::InvalidParameter, &["`exposure(t)`"]);
    assert_error(fit("log(y) ~ x"), ErrorKind::InvalidParameter, &["`map_values`"]);
    assert_error(
        fit("y ~ exposure(x)"),
        ErrorKind::OutsideSupport,
        &["line 2", "'x'", "must be positive"],
    );
}

#[test]
fn a_group_must_be_within_one_chunk() -> Result<()> {
    let frame = simulate(["y", "group"], (120, 0), |row, rng| {
        [(row / 10 % 2 * 4) as f64 + sample_standard_normal(rng), (row / 10) as f64]
    });
    let class = GlmMixture::of(Glm::of(Normal, "y ~ 1"), 2).with_groups("group");
    let fit_split = |row: usize| {
        class.fit_chunks(
            || [frame.select_rows(0..row), frame.select_rows(row..120)],
            FitOptions::new(),
        )
    };
    assert_close(&[fit_split(60)?.log_likelihood], &[class.fit(&frame)?.log_likelihood], 1e-6);
    assert_error(fit_split(65), ErrorKind::InvalidParameter, &["chunk 1", "'group'", "\"6\""]);
    Ok(())
}
