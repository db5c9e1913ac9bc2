use goal::Result;
use goal::fitting::LatentModel;
use goal::prelude::*;

use crate::support::{assert_close, assert_error, iris};

use MixturePart::{Component, Parameter, Weights};

fn create_pair(covariance: f64) -> Result<Point<Standard, Mixture<MultivariateNormal>>> {
    let create_component = |x: f64| {
        MultivariateNormal::with(&dvector![x, 0.5 * x], &dmatrix![1.0, covariance; covariance, 2.0])
    };
    Mixture::with([0.4, 0.6], &[create_component(0.0)?, create_component(3.0 + covariance)?])
}

/// Asserts that the log-likelihood has no gradient in any free coordinate, by finite differences.
fn assert_stationary<F: Estimable>(model: &HeldMixture<F>, data: &DMatrix<f64>) -> Result<()> {
    for index in model.list_free_indices() {
        let values = [-1e-5, 1e-5].map(|change| {
            let mut p = model.coordinates();
            p[index] += change;
            model
                .project_to_constraints(&mut p)
                .then(|| model.with_coordinates(&p)?.mean_log_likelihood(data))
        });
        if let [Some(below), Some(above)] = values {
            assert_abs_diff_eq!((above? - below?) / 2e-5, 0.0, epsilon = 2e-5);
        }
    }
    Ok(())
}

/// The expected values are from mclust 6.1.1, with `emControl(equalPro = TRUE)`.
#[test]
fn equal_weights_match_mclust_on_iris() -> Result<()> {
    let data = iris();
    let fit = Mixture::of(MultivariateNormal::new(4), 3).with_equal_weights().fit(&data)?;
    assert_close(&[fit.log_likelihood, fit.parameters() as f64], &[-180.6593254, 42.0], 1e-7);
    assert_close(&fit.model.weights(), &[1.0 / 3.0; 3], 1e-15);

    let fit = Mixture::of(ConstrainedNormal::new(4, CovarianceStructure::VEV), 3)
        .with_equal_weights()
        .fit(&data)?;
    assert_close(&[fit.log_likelihood, fit.parameters() as f64], &[-186.5106582, 36.0], 1e-7);
    assert!(fit.standard_errors(&data)?.get("component[0].mean[0]")?.standard_error.is_some());
    assert_error(fit.model.holding(&[Component(0)]), ErrorKind::Unsupported, &["only the weights"]);
    Ok(())
}

#[test]
fn refit_keeps_held_values_and_maximizes_over_the_rest() -> Result<()> {
    let (data, start) = (create_pair(0.8)?.sample(400, &mut seeded(0))?, create_pair(0.3)?);
    let cases: [(&[MixturePart<'_>], usize, usize); 9] = [
        (&[], 11, 12),
        (&[Weights], 10, 10),
        (&[Component(0)], 6, 7),
        (&[Component(0), Component(1)], 1, 2),
        (&[Parameter("mean")], 7, 8),
        (&[Parameter("variance"), Parameter("covariance")], 5, 6),
        (&[Parameter("component[1].mean[0]"), Weights], 9, 9),
        (&[Parameter("variance[0]")], 9, 10),
        (&[Parameter("component[0].weight"), Component(1)], 5, 5),
    ];
    let free_names = start.refit(&data)?.standard_errors(&data)?;
    for (parts, parameter_count, listed_count) in cases {
        let held = start.holding(parts)?;
        let fit = held.refit(&data)?;
        assert!(
            fit.report.converged() && fit.report.trace.is_sorted_by(|a, b| *b >= a - 1e-9),
            "{parts:?}"
        );
        assert_stationary(&fit.model, &data)?;
        let errors = fit.standard_errors(&data)?;
        assert_eq!(
            (fit.parameters(), errors.parameters().len()),
            (parameter_count, listed_count),
            "{parts:?}"
        );
        assert!(errors.parameters().iter().all(|each| each.standard_error.is_some()), "{errors}");
        let (before, after) = (format!("{start:.14}"), format!("{:.14}", fit.model));
        for ((before, after), parameter) in
            before.lines().zip(after.lines()).zip(free_names.parameters())
        {
            assert_eq!(before == after, errors.get(&parameter.name).is_err(), "{parts:?}: {after}");
        }
    }
    Ok(())
}

#[test]
fn one_step_with_a_held_mean_or_variance_has_its_closed_form() -> Result<()> {
    let (values, start) = ([1.0, 2.0, 6.0], Mixture::with([1.0], &[Normal::with(1.0, 9.0)?])?);
    let known_mean = start.holding(&[Parameter("mean")])?.em_step(&values)?;
    assert_close(known_mean.components()[0].coords(), &[1.0, 26.0 / 3.0], 1e-14);
    let known_variance = start.holding(&[Parameter("variance")])?.em_step(&values)?;
    assert_close(known_variance.components()[0].coords(), &[3.0, 9.0], 1e-14);
    let errors = known_variance.standard_errors(&values)?;
    assert_close(
        &[errors.get("component[0].mean")?.standard_error.unwrap()],
        &[3.0_f64.sqrt()],
        1e-6,
    );

    let gamma = Mixture::with([1.0], &[Gamma::with(6.0, 1.0)?])?;
    let known_shape = gamma.holding(&[Parameter("shape")])?.refit(&values)?.model;
    assert_close(known_shape.components()[0].coords(), &[6.0, 2.0], 1e-5);
    assert_error(gamma.holding(&[Parameter("mean")]), ErrorKind::Unsupported, &["shape", "rate"]);
    Ok(())
}

#[test]
fn free_weights_sum_to_the_complement_of_a_held_weight() -> Result<()> {
    let rates = [Poisson::with(1.0)?, Poisson::with(100.0)?, Poisson::with(1000.0)?];
    let held =
        Mixture::with([0.5, 0.25, 0.25], &rates)?.holding(&[Parameter("component[0].weight")])?;
    let counts = [1, 100, 110, 90, 1000];
    let fit = held.refit(&counts)?;
    assert_close(&fit.model.weights(), &[0.5, 0.375, 0.125], 1e-9);
    assert_eq!(fit.parameters(), 4);
    let error = fit.standard_errors(&counts)?.get("component[2].weight")?.standard_error.unwrap();
    assert_close(&[error], &[0.5 * (0.25_f64 * 0.75 / 4.0).sqrt()], 1e-5);
    Ok(())
}

#[test]
fn held_component_may_be_narrower_than_the_variance_floor() -> Result<()> {
    let start = Mixture::with([0.5, 0.5], &[Normal::with(0.0, 1e-12)?, Normal::with(4.0, 1.0)?])?;
    let values = [0.0, 3.0, 4.0, 5.0, 6.0, 2.0, 4.0];
    for part in [Component(0), Parameter("component[0].variance")] {
        let fit = start.holding(&[part])?.refit(&values)?;
        assert_eq!(fit.model.components()[0].variance(), 1e-12);
        assert!(fit.floored_variances.is_empty() && fit.narrow.is_empty(), "{fit}");
    }
    Ok(())
}

#[test]
fn invalid_holds_are_typed_errors() -> Result<()> {
    let start = create_pair(0.0)?;
    assert_error(start.holding(&[Component(2)]), ErrorKind::InvalidParameter, &["component", "2"]);
    assert_error(
        start.holding(&[Parameter("component[5].mean")]),
        ErrorKind::InvalidParameter,
        &["5"],
    );
    assert_error(
        start.holding(&[Parameter("rate")]),
        ErrorKind::InvalidParameter,
        &["rate", "mean[0]"],
    );
    assert_error(
        start.holding(&[Parameter("variance")]),
        ErrorKind::Unsupported,
        &["covariance[0,1]"],
    );
    Ok(())
}

/// With the shape `k` held, the scale to the power `k` is the weighted mean of `xᵏ`.
#[test]
fn weibull_shape_is_held() -> Result<()> {
    for unit in [1.0, 1e-6, 1e6] {
        let create_mixture = |shapes: [f64; 2]| {
            let components =
                [Weibull::with(shapes[0], 5.0 * unit)?, Weibull::with(shapes[1], 14.0 * unit)?];
            Mixture::with([0.5, 0.5], &components)
        };
        let data = create_mixture([2.0, 6.0])?.sample(400, &mut seeded(0))?;
        let fit = create_mixture([3.0; 2])?.holding(&[Parameter("shape")])?.refit(&data)?;
        assert_eq!(fit.parameters(), 3);
        let posteriors = fit.model.posteriors(&data)?;
        for (component, weights) in fit.model.components().iter().zip(posteriors.column_iter()) {
            let total: f64 = weights.iter().zip(data.iter()).map(|(w, x)| w * x.powi(3)).sum();
            assert_eq!(component.shape(), 3.0);
            assert_close(&[(total / weights.sum()).cbrt() / component.scale()], &[1.0], 1e-3);
        }
        let errors = fit.standard_errors(&data)?;
        assert!(errors.get("component[1].scale")?.standard_error.is_some());
        assert!(errors.get("component[1].shape").is_err());

        let fit = create_mixture([3.0; 2])?.holding(&[Parameter("scale")])?.refit(&data)?;
        assert_eq!((fit.model.components()[0].scale(), fit.parameters()), (5.0 * unit, 3));
        for index in fit.model.list_free_indices().into_iter().take(2) {
            for factor in [0.99, 1.01] {
                let mut p = fit.model.coordinates();
                p[index] *= factor;
                assert!(
                    fit.model.with_coordinates(&p)?.log_likelihood(&data)? < fit.log_likelihood
                );
            }
        }
    }
    Ok(())
}

#[test]
#[cfg(feature = "csv")]
fn weibull_column_does_not_disable_holds_on_other_columns() -> Result<()> {
    let rng = &mut seeded(0);
    let mut text = String::from("time,count\n");
    for (scale, rate) in [(5.0, 2.0), (14.0, 9.0)] {
        let times = Weibull::with(4.0, scale)?.sample(100, rng)?;
        let counts = Poisson::with(rate)?.sample(100, rng)?;
        text.extend(
            times.iter().zip(counts.iter()).map(|(time, count)| format!("{time},{count}\n")),
        );
    }
    let frame = Csv::parse(&text, ',')?.table()?;
    let family = Product::new(&frame, &[ColumnFamily::Weibull, ColumnFamily::Poisson])?;
    let start = Point::<Standard, _>::new(Mixture::of(family, 2), {
        let log_weight = 0.5_f64.ln();
        [3.0, 6.0, 1.0, 3.0, 12.0, 7.0, log_weight, log_weight]
    })?;
    for (name, indices) in [("rate", [2, 5]), ("shape[time]", [0, 3])] {
        let fit = start.holding(&[Parameter(name)])?.refit(&frame)?;
        assert_eq!(indices.map(|i| fit.model.coords()[i]), indices.map(|i| start.coords()[i]));
        assert_eq!(fit.parameters(), 5);
        assert!(fit.log_likelihood > start.log_likelihood(&frame)?);
    }
    Ok(())
}

#[test]
fn result_that_changes_a_held_value_is_rejected() -> Result<()> {
    let start = create_pair(0.0)?.holding(&[Parameter("component[0].mean")])?;
    let mut p = start.coordinates();
    start.validate_result(&p)?;
    p[0] += 0.1;
    assert_error(start.validate_result(&p), ErrorKind::Unsupported, &["component[0].mean[0]"]);
    Ok(())
}
