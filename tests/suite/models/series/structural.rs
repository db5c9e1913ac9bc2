//! Structural and ARIMA models of normal responses, against dense covariances and the square-root Kalman filter.

use goal::Result;
use goal::fitting::{EStepRequest, Initializer, LatentModel};
use goal::prelude::*;
use goal::regression::GlmFamily;

use crate::support::{assert_close, assert_error, sample_standard_normal, table};

/// `y[t] = Σ ar[i] y[t - 1 - i] + e[t] + Σ ma[i] e[t - 1 - i]`, from rest.
fn apply_arma(ar: &[f64], ma: &[f64], noise: &[f64]) -> Vec<f64> {
    let sum_lags = |coefficients: &[f64], values: &[f64]| -> f64 {
        coefficients.iter().zip(values.iter().rev()).map(|(a, b)| a * b).sum()
    };
    (0..noise.len()).fold(Vec::new(), |mut values, t| {
        values.push(noise[t] + sum_lags(ar, &values) + sum_lags(ma, &noise[..t]));
        values
    })
}

pub fn simulate_arma(ar: &[f64], ma: &[f64], step_count: usize, seed: u64) -> Vec<f64> {
    let rng = &mut seeded(seed);
    apply_arma(ar, ma, &Vec::from_iter((0..step_count).map(|_| sample_standard_normal(rng))))
}

/// A trend, a season of 4 steps, the input `x` and noise. Every `missing_interval`th response is missing.
fn create_frame(step_count: usize, missing_interval: usize, seed: u64) -> Result<Frame> {
    let parts = [(&[1.0][..], 0.5), (&[-1.0; 3], 0.4), (&[0.6], 1.0), (&[], 1.0)];
    let parts = Vec::from_iter(
        (seed..)
            .zip(parts)
            .map(|(seed, (ar, scale))| (simulate_arma(ar, &[], step_count, seed), scale)),
    );
    let create_row = |t: usize| {
        let (x, noise) = (
            (t * t % 7) as f64,
            parts.iter().map(|(values, scale)| scale * values[t]).sum::<f64>(),
        );
        [
            if (t + 3).is_multiple_of(missing_interval) {
                f64::NAN
            } else {
                50.0 + 2.0 * x + noise
            },
            x,
        ]
    };
    Frame::new(["y", "x"], &Vec::from_iter((0..step_count).map(create_row)))
}

/// The template of `class`, with arbitrary values in its free coordinates.
fn create_model<F: GlmFamily>(
    class: &impl Initializer<Model<f64> = StructuralModel<F>>,
    data: &Frame,
) -> Result<StructuralModel<F>> {
    let model = class.create_template_for::<f64>(data)?;
    let mut p = model.coordinates();
    model
        .list_free_indices()
        .into_iter()
        .for_each(|index| p[index] += 0.15 + 0.4 * (index as f64).sin().abs());
    model.with_coordinates(&p)
}

fn list_models(data: &Frame) -> Result<Vec<StructuralModel>> {
    let class = || Structural::of(Normal, "y ~ x");
    Ok(vec![
        create_model(&class().slope().seasonal(4), data)?,
        create_model(&class().level().harmonics(4.0, 2).harmonics(9.5, 1).cycle(5.0..=20.0), data)?,
        create_model(&class().seasonal(4).autoregression(2), data)?,
        create_model(&Arima::new(2, 0, 2).with_formula("y ~ x"), data)?,
        create_model(&Arima::new(1, 1, 1).seasonal(1, 1, 1, 4).with_formula("y ~ x"), data)?,
    ])
}

/// Compares the E step's gradient with central differences of its objective.
pub fn check_gradient<F: GlmFamily>(
    model: &StructuralModel<F>,
    data: &Frame,
    tolerance: f64,
) -> Result<()> {
    let (mut bound, p) = (model.bind(data)?, model.coordinates());
    model.prepare_data(&mut bound, goal::fitting::DataUsage::ManyPasses)?;
    let sums = model.e_step(&bound, EStepRequest::at(&p))?.sums;
    for index in model.list_free_indices() {
        let evaluate = |change: f64| {
            let mut q = p.clone();
            q[index] += change;
            model.compute_mean_log_likelihood(&bound, &q)
        };
        let step = 1e-4 * p[index].abs();
        let difference =
            (evaluate(step)? - evaluate(-step)?) / (2.0 * step) * data.row_count() as f64;
        assert_close(&[sums[index]], &[difference], tolerance);
    }
    Ok(())
}

#[test]
fn arima_likelihood_matches_the_dense_covariance_of_the_differences() -> Result<()> {
    let y = simulate_arma(&[1.0], &[0.3], 50, 1);
    let model = create_model(&Arima::new(1, 1, 1).seasonal(1, 0, 1, 3), &Frame::new(["y"], &y)?)?;
    let [ar, ma, seasonal_ar, seasonal_ma, variance] =
        ["ar[1]", "ma[1]", "seasonal_ar[1]", "seasonal_ma[1]", "innovation_variance"]
            .map(|name| model.parameter(name).unwrap());
    let impulse = Vec::from_iter((0..600).map(|t| f64::from(t == 0)));
    let weights = apply_arma(
        &[0.0, 0.0, seasonal_ar],
        &[0.0, 0.0, seasonal_ma],
        &apply_arma(&[ar], &[ma], &impulse),
    );
    let covariance = DMatrix::from_fn(49, 49, |i, j| {
        variance * weights.iter().zip(&weights[i.abs_diff(j)..]).map(|(a, b)| a * b).sum::<f64>()
    });
    let differences = Vec::from_iter(y.windows(2).map(|pair| pair[1] - pair[0]));
    let expected = MultivariateNormal::with(&DVector::zeros(49), &covariance)?
        .log_density(&differences[..])?;
    // The first is from the integrated state, and the second from the differenced series.
    assert_close(
        &[model.log_likelihood(&y)?, model.statistics(&y)?.log_likelihood()],
        &[expected; 2],
        1e-10,
    );
    Ok(())
}

#[test]
fn inference_matches_the_square_root_kalman_filter() -> Result<()> {
    for (step_count, missing_interval) in [(60, 5), (700, 450)] {
        let data = create_frame(step_count, missing_interval, 3)?;
        for model in list_models(&data)? {
            let (kalman, series) = (model.to_kalman()?, model.to_series(&data)?);
            assert_close(&[model.log_likelihood(&data)?], &[kalman.log_likelihood(&series)?], 1e-9);

            let (components, loading) = (model.components(&data)?, kalman.emission().matrix());
            let (signal, regression) = (components.get("signal")?, components.get("regression")?);
            for (t, (mean, covariance)) in kalman.smooth(&series)?.steps().enumerate() {
                let expected = [
                    (&loading * mean)[0] + regression.means[t],
                    (&loading * covariance * loading.transpose())[0],
                ];
                assert_close(&[signal.means[t], signal.variances[t]], &expected, 1e-7);
                let parts =
                    components.iter().filter(|track| !["signal", "slope"].contains(&&*track.name));
                assert_close(&[parts.map(|track| track.means[t]).sum()], &[signal.means[t]], 1e-9);
                if let Ok(level) = components.get("level") {
                    assert_close(
                        &[level.means[t], level.variances[t]],
                        &[mean[0], covariance[0]],
                        1e-7,
                    );
                }
            }

            let (mut filter, coefficient) = (kalman.online(), model.coefficient("x")?);
            for (row, residual) in data.cells().chunks(2).zip(model.standardized_residuals(&data)?)
            {
                filter.set_input(coefficient * row[1])?;
                let forecast = &filter.forecast(1)?[0];
                let expected = (row[0] - forecast.mean()[0]) / forecast.covariance()[0].sqrt();
                assert_eq!(residual.is_some(), !row[0].is_nan() && !forecast.is_diffuse());
                residual
                    .into_iter()
                    .for_each(|residual| assert_close(&[residual], &[expected], 1e-6));
                filter.step_with_missing(row[0])?;
            }
            let forecasts = model.forecast_with_inputs(&data, &Frame::new(["x"], &[1.0, -4.0])?)?;
            for (forecast, expected) in forecasts
                .iter()
                .zip(filter.forecast_with_inputs(&[coefficient, -4.0 * coefficient])?)
            {
                let actual = [forecast.mean(), forecast.variance()?, forecast.interval(0.9)?[1]];
                assert_close(
                    &actual,
                    &[expected.mean()[0], expected.covariance()[0], expected.quantile(0.95)?],
                    1e-8,
                );
            }
        }
    }
    Ok(())
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    let trials = Series::join(&[create_frame(40, 1000, 5)?, create_frame(25, 1000, 9)?])?;
    for data in
        [create_frame(50, 6, 4)?, create_frame(900, 500, 4)?, Frame::new(["y", "x"], &trials)?]
    {
        list_models(&data)?.iter().try_for_each(|model| check_gradient(model, &data, 1e-5))?;
    }
    Ok(())
}

/// Durbin and Koopman (2012) give the variances 15099 and 1469.1.
#[test]
fn local_level_and_its_arima_form_reach_the_nile_optimum_in_any_units() -> Result<()> {
    for (scale, shift) in [(1.0, 0.0), (1e-30, 0.0), (1e20, 0.0), (1.0, 1e10)] {
        let flows = table("data/nile.csv").column(1).map(|flow| scale * flow + shift);
        let fit = Structural::new().level().fit(&flows)?;
        let variances = ["noise_variance", "level_variance"]
            .map(|name| fit.model.parameter(name).unwrap() / scale / scale);
        assert_close(&variances, &[15099.0, 1469.1], 1e-3);
        assert_close(
            &[Arima::new(0, 1, 1).fit(&flows)?.log_likelihood],
            &[fit.log_likelihood],
            1e-7,
        );
    }
    let flows = table("data/nile.csv").column(1).into_owned();
    let expected = LocalLevel
        .fit(&flows)?
        .model
        .standard_errors(&flows)?
        .get("transition_variance")?
        .standard_error;
    let actual = Structural::new()
        .level()
        .fit(&flows)?
        .standard_errors(&flows)?
        .get("level_variance")?
        .standard_error;
    assert_relative_eq!(actual.unwrap(), expected.unwrap(), max_relative = 0.01);
    Ok(())
}

#[test]
fn intervals_cover_coefficients_and_future_values() -> Result<()> {
    let (replicate_count, mut counts) = (200, [0, 0]);
    for seed in 0..replicate_count {
        let y = simulate_arma(&[1.5, -0.5], &[], 203, seed);
        let fit = Arima::new(1, 1, 0).fit(&y[..200])?;
        let intervals = [
            fit.standard_errors(&y[..200])?.get("ar[1]")?.interval.unwrap(),
            fit.model.forecast(&y[..200], 3)?[2].interval(0.95)?,
        ];
        for ((count, [low, high]), truth) in counts.iter_mut().zip(intervals).zip([0.5, y[202]]) {
            *count += usize::from((low..high).contains(&truth));
        }
    }
    assert!(counts.iter().all(|count| (180..=198).contains(count)), "{counts:?}");
    Ok(())
}

#[test]
fn order_selection_finds_the_generating_order() -> Result<()> {
    let y = simulate_arma(&[1.6, -1.1, 0.5], &[], 1500, 2);
    assert_eq!(Arima::new(3, 2, 1).select_order(&y)?.size.to_string(), "(2,1,0)");
    assert_eq!(
        Arima::new(1, 2, 2).select_order(&simulate_arma(&[], &[0.7], 1500, 2))?.size.to_string(),
        "(0,0,1)"
    );
    Ok(())
}

#[test]
fn long_harmonic_season_is_recovered() -> Result<()> {
    let get_season = |t: usize| {
        (1..=4)
            .map(|k| (k as f64 * (t as f64 * std::f64::consts::TAU / 365.25 + 1.0)).cos())
            .sum::<f64>()
    };
    let y = Vec::from_iter(
        simulate_arma(&[], &[], 1100, 0)
            .iter()
            .enumerate()
            .map(|(t, noise)| 1e4 + get_season(t) + 0.2 * noise),
    );
    let model = Structural::new().slope().harmonics(365.25, 4).fit(&y)?.model;
    for (step, forecast) in model.forecast(&y, 100)?.iter().enumerate() {
        assert!(
            (forecast.mean() - 1e4 - get_season(1100 + step)).abs() < 0.3,
            "{step}: {forecast:?}"
        );
    }
    Ok(())
}

#[test]
fn unit_roots_and_zero_variances_give_proper_fits() -> Result<()> {
    let (walk, noise) = (simulate_arma(&[1.0], &[], 3000, 7), simulate_arma(&[], &[], 300, 7));
    let fit = Arima::new(1, 0, 0).fit(&walk)?;
    assert!(fit.report.converged() && (0.99..1.0).contains(&fit.model.parameter("ar[1]")?));
    assert!(Arima::new(2, 0, 0).fit(&simulate_arma(&[2.0, -1.0], &[], 500, 7))?.report.converged());

    // Differenced white noise has the likelihood of a constant level.
    let constant = Structural::new().level().with_variance("level_variance", 0.0).fit(&noise)?;
    let overdifferenced = Arima::new(0, 1, 1).fit(&noise)?;
    assert!(
        overdifferenced.log_likelihood > constant.log_likelihood - 1e-4
            && overdifferenced.model.parameter("ma[1]")? < -0.95
    );
    assert_eq!(
        constant.standard_errors(&noise)?.get("level_variance")?.standing,
        Standing::Boundary
    );

    let alternating =
        Vec::from_iter(noise.iter().zip([3.0, -3.0].iter().cycle()).map(|(a, b)| a + b));
    let model = Structural::new().level().fit(&alternating)?.model;
    assert_eq!(model.parameter("level_variance")?, 0.0);
    assert!(model.refit(&walk)?.model.parameter("level_variance")? > 0.8);
    Ok(())
}

#[test]
fn formula_without_terms_has_no_mean() -> Result<()> {
    let y = Vec::from_iter(simulate_arma(&[], &[], 40, 1).iter().map(|y| y + 3.0));
    let fit = Arima::new(0, 0, 0).with_formula("x0 ~ 0").fit(&y)?;
    let mean_square = y.iter().map(|y| y * y).sum::<f64>() / 40.0;
    let actual =
        [fit.model.parameter("innovation_variance")?, fit.model.forecast(&y, 1)?[0].mean()];
    assert_close(&actual, &[mean_square, 0.0], 1e-9);
    assert_eq!(fit.parameters(), 1);
    Ok(())
}

#[test]
fn inputs_that_the_trend_absorbs_are_reported() -> Result<()> {
    let rows = Vec::from_iter(
        simulate_arma(&[1.0], &[], 80, 1)
            .iter()
            .zip(0..)
            .map(|(y, t)| [y + 0.5 * f64::from(t), f64::from(1950 + t)]),
    );
    let frame = Frame::new(["y", "year"], &rows)?;
    assert_eq!(Structural::of(Normal, "y ~ year").slope().fit(&frame)?.aliased, ["year"]);
    let drift = Arima::new(0, 1, 0).with_formula("y ~ year").fit(&frame)?.model;
    assert_close(&[drift.coefficient("year")?], &[(rows[79][0] - rows[0][0]) / 79.0], 1e-9);
    assert_eq!(drift.coefficients().len(), 1);
    Ok(())
}

#[test]
fn bad_input_is_an_error_that_names_its_cause() -> Result<()> {
    let (y, frame) = (simulate_arma(&[0.5], &[], 20, 0), create_frame(30, 1000, 0)?);
    let degenerate = ErrorKind::DegenerateData;
    assert_error(
        Structural::new().level().seasonal(24).fit(&y),
        degenerate,
        &["period of 24", "20"],
    );
    assert_error(Structural::new().harmonics(52.2, 1).fit(&y), degenerate, &["period of 52.2"]);
    assert_error(Arima::new(0, 0, 0).seasonal(1, 0, 0, 21).fit(&y), degenerate, &["period of 21"]);
    assert_error(Arima::new(10, 1, 9).fit(&y), degenerate, &["cannot identify", "20 parameters"]);
    assert_error(
        Arima::new(0, 0, 0).seasonal(1, 1, 0, 12).fit(&y),
        degenerate,
        &["cannot identify the order"],
    );
    assert_error(Arima::new(1, 0, 0).fit(&[4.0; 30]), degenerate, &["every value is 4"]);
    assert_error(Structural::new().slope().fit(&Vec::from_iter(0..30)), degenerate, &["exactly"]);
    assert_error(
        Arima::new(0, 2, 0).fit(&y)?.model.refit(&Vec::from_iter(0..30)),
        degenerate,
        &["exactly"],
    );
    let incomplete =
        Vec::from_iter(y.iter().enumerate().map(|(t, &y)| if t % 4 == 1 { f64::NAN } else { y }));
    assert_error(
        Structural::new().level().seasonal(4).fit(&incomplete.with_missing()),
        degenerate,
        &["no observed value"],
    );
    assert_error(Structural::new().level().fit(&incomplete), ErrorKind::NonFiniteInput, &["row 1"]);
    assert_error(Structural::new().level().fit(&frame), ErrorKind::ShapeMismatch, &["formula"]);
    assert_error(
        Structural::of(Normal, "y ~ lag(x, 1)").level().fit(&frame),
        ErrorKind::Unsupported,
        &["lags"],
    );
    assert_error(
        Structural::of(Normal, "y ~ x").level().fit(&frame)?.model.forecast(&frame, 2),
        ErrorKind::ShapeMismatch,
        &["future"],
    );

    let invalid = ErrorKind::InvalidParameter;
    assert_error(Structural::new().fit(&y), invalid, &["needs a part"]);
    assert_error(Structural::new().seasonal(1).fit(&y), invalid, &["period"]);
    assert_error(Structural::new().harmonics(7.0, 4).fit(&y), invalid, &["harmonics"]);
    assert_error(Structural::new().seasonal(4).seasonal(4).fit(&y), invalid, &["at most one"]);
    assert_error(
        Structural::new().level().with_variance("slope_variance", 0.0).fit(&y),
        invalid,
        &["level_variance"],
    );
    assert_error(
        Arima::new(usize::MAX, usize::MAX, usize::MAX).fit(&y),
        invalid,
        &["size of the state"],
    );
    Ok(())
}
