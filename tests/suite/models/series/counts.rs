//! Responses that are not normal, seen through a linear state, against quadrature.

use goal::Result;
use goal::emission::LikelihoodEstimate;
use goal::fitting::LatentModel;
use goal::prelude::*;
use goal::regression::GlmFamily;

use super::structural::{check_gradient, simulate_arma};
use super::with_missing_values;
use crate::support::{assert_close, assert_error};

/// The log-likelihood of a scalar state with the transition `N(gain z, variance)`, by a filter on a grid. With no
/// `initial_variance` the first state is flat, and the result is conditional on the first step.
fn integrate_on_grid(
    step_count: usize,
    [gain, variance]: [f64; 2],
    initial_variance: Option<f64>,
    log_density: impl Fn(usize, f64) -> f64,
) -> f64 {
    const SPACING: f64 = 0.05;
    let grid = DVector::from_fn(401, |i, _| SPACING * (i as f64 - 200.0));
    let get_mass = |x: f64, variance: f64| {
        SPACING * (-0.5 * x * x / variance).exp() / (std::f64::consts::TAU * variance).sqrt()
    };
    let transition =
        DMatrix::from_fn(401, 401, |i, j| get_mass(grid[i] - gain * grid[j], variance));
    let (mut masses, mut total) =
        (grid.map(|z| initial_variance.map_or(1.0, |variance| get_mass(z, variance))), 0.0);
    for step in 0..step_count {
        masses.zip_apply(&grid, |mass, z| *mass *= log_density(step, z).exp());
        total += if step > 0 || initial_variance.is_some() { masses.sum().ln() } else { 0.0 };
        masses = &transition * &masses / masses.sum();
    }
    total
}

/// Checks that the errors of independent `estimates` of `exact` are of their reported size.
fn check_estimates(exact: f64, estimate: impl Fn(u64) -> Result<LikelihoodEstimate>) -> Result<()> {
    let estimates = (0..8).map(estimate).collect::<Result<Vec<_>>>()?;
    let scores = Vec::from_iter(
        estimates
            .iter()
            .map(|estimate| (estimate.log_likelihood - exact) / estimate.standard_error),
    );
    assert!(
        scores.iter().map(|score| score * score).sum::<f64>() < 4.0 * 8.0,
        "{exact}: {estimates:?}"
    );
    assert!(
        estimates
            .iter()
            .all(|estimate| estimate.lower_bound < exact && estimate.standard_error < 0.3),
        "{exact}: {estimates:?}"
    );
    Ok(())
}

fn create_scalar_system<F: GlmFamily>(
    family: F,
    shapes: &[f64],
    offset: f64,
) -> Result<LatentDynamicsModel<F>> {
    let dynamics = Linear::new(&dmatrix![0.9], &dmatrix![0.19])?;
    let emission = GlmEmission::new(family, &dmatrix![1.2; -0.7])?
        .with_offset(&dvector![offset, 0.0])?
        .with_shapes(shapes)?;
    LatentDynamicsModel::new(
        &dynamics.stationary()?,
        std::slice::from_ref(&dynamics),
        &MarkovChain::new(&matrix![1.0])?,
        &emission,
    )
}

/// The Poisson family, as a user would write it.
#[derive(Clone, Debug)]
struct CustomCounts;

impl CustomResponse for CustomCounts {
    type Prediction = Point<Standard, Poisson>;

    fn response_support(&self) -> Support {
        Support::COUNTS
    }

    fn response_log_density<S: Scalar>(&self, y: f64, mean: S, _: &[S]) -> S {
        mean.ln() * y - mean - (1..=y as u32).map(|k| f64::from(k).ln()).sum::<f64>()
    }

    fn predict_response(&self, mean: f64, _: &[f64]) -> Result<Self::Prediction> {
        Poisson::with(mean)
    }
}

#[test]
fn latent_dynamics_likelihoods_match_quadrature() -> Result<()> {
    fn check<F: GlmFamily>(
        model: &LatentDynamicsModel<F>,
        data: &DMatrix<f64>,
        log_density: impl Fn(&F::Prediction, f64) -> Result<f64>,
    ) -> Result<()> {
        let emission = model.emission()?;
        let exact = integrate_on_grid(data.nrows(), [0.9, 0.19], Some(1.0), |step, z| {
            let terms = emission
                .at(&[z], &[])
                .unwrap()
                .into_iter()
                .zip(data.row(step).iter().copied().collect::<Vec<_>>());
            terms
                .filter(|term| !term.1.is_nan())
                .map(|(distribution, y)| log_density(&distribution, y).unwrap())
                .sum()
        });
        check_estimates(exact, |seed| {
            model.estimate_log_likelihood(&data.with_missing(), &mut seeded(seed))
        })
    }
    for offset in [-2.0, 2.0] {
        let model = create_scalar_system(Poisson, &[], offset)?;
        let data = with_missing_values(&model.sample(150, &mut seeded(1))?.responses, 0.1, 2);
        check(&model, &data, |distribution, y| distribution.log_density(y))?;
        let custom =
            create_scalar_system(CustomCounts, &[], offset)?.smooth(&data.with_missing())?;
        assert_close(
            &[custom.log_likelihood],
            &[model.smooth(&data.with_missing())?.log_likelihood],
            1e-6,
        );
    }
    let model = create_scalar_system(Bernoulli, &[], 0.5)?;
    check(&model, &model.sample(150, &mut seeded(3))?.responses, |distribution, y| {
        distribution.log_density(y)
    })?;
    let model = create_scalar_system(GammaPoisson, &[2.0, 0.7], 1.0)?;
    check(&model, &model.sample(150, &mut seeded(4))?.responses, |distribution, y| {
        distribution.log_density(y)
    })
}

/// Counts with the `exposure` 1 or 3 and the binary input `x`, whose first is positive.
fn create_counts(step_count: usize, log_rate: f64, seed: u64) -> Result<Frame> {
    let (rng, mut rows) = (&mut seeded(seed), Vec::new());
    for (t, level) in simulate_arma(&[0.98], &[], step_count, seed).iter().enumerate() {
        let (x, exposure) = (f64::from(t / 5 % 2 == 1), if t % 3 == 0 { 3.0 } else { 1.0 });
        let count =
            Poisson::with(exposure * (log_rate + 0.25 * level - 0.5 * x).exp())?.sample(1, rng)?[0];
        rows.push([
            if t % 17 == 5 { f64::NAN } else { count.max(2.0 * f64::from(t == 0)) },
            x,
            exposure,
        ]);
    }
    Frame::new(["y", "x", "exposure"], &rows)
}

#[test]
fn structural_count_likelihoods_match_quadrature() -> Result<()> {
    for (log_rate, seed) in [(-1.0, 0), (2.0, 1)] {
        let data = create_counts(200, log_rate, seed)?;
        let fit = Structural::of(Poisson, "y ~ x + exposure(exposure)").level().fit(&data)?;
        let (coefficient, variance) =
            (fit.model.coefficient("x")?, fit.model.parameter("level_variance")?);
        let exact = integrate_on_grid(200, [1.0, variance], None, |step, level| {
            match data.cells()[3 * step..][..3] {
                [y, x, exposure] if !y.is_nan() => {
                    Poisson::with(exposure * (level + coefficient * x).exp())
                        .unwrap()
                        .log_density(y)
                        .unwrap()
                }
                _ => 0.0,
            }
        });
        check_estimates(exact, |seed| fit.model.estimate_log_likelihood(&data, &mut seeded(seed)))?;
        assert!((fit.log_likelihood - exact).abs() < 5.0 * fit.log_likelihood_error.unwrap());
    }
    Ok(())
}

#[test]
fn structural_bound_gradients_match_finite_differences() -> Result<()> {
    let data = create_counts(80, 1.0, 5)?;
    let options = || FitOptions::new().max_iterations(1).accelerate(false).restarts(1);
    for family in
        [ResponseFamily::Poisson, ResponseFamily::NegativeBinomial, ResponseFamily::StudentT]
    {
        let class = Structural::of(family, "y ~ x").level().seasonal(3).autoregression(1);
        let model = class.fit_with(&data, options())?.model;
        let p =
            Vec::from_iter(model.coordinates().iter().map(|&x| if x == 0.0 { 0.01 } else { x }));
        check_gradient(&model.with_coordinates(&p)?, &data, 1e-3)?;
    }
    Ok(())
}

#[test]
fn count_forecasts_are_consistent_distributions() -> Result<()> {
    let counts = create_counts(120, 2.0, 2)?.select_columns(["y"])?;
    let model = Structural::with_family(GammaPoisson).level().fit(&counts)?.model;
    let forecast = &model.forecast(&counts, 6)?[5];
    let masses = (0..600)
        .map(|y| Ok(forecast.log_density(f64::from(y))?.exp()))
        .collect::<Result<Vec<f64>>>()?;
    let sum_moment = |power: i32| {
        masses.iter().zip(0..).map(|(mass, y)| mass * f64::from(y).powi(power)).sum::<f64>()
    };
    let expected =
        [1.0, sum_moment(1), sum_moment(2) - sum_moment(1).powi(2), masses[..=7].iter().sum()];
    assert_close(
        &[sum_moment(0), forecast.mean(), forecast.variance()?, forecast.cdf(7.0)?],
        &expected,
        1e-5,
    );
    let high = forecast.interval(0.9)?[1];
    assert!(forecast.cdf(high - 1.0)? < 0.95 && forecast.cdf(high)? >= 0.95);

    let filtered = &model.to_state_space()?.forecast(&model.to_series(&counts)?, 6)?[5][0];
    assert_relative_eq!(filtered.mean(), forecast.mean(), max_relative = 0.05);
    Ok(())
}

#[test]
fn filter_of_counts_is_near_the_particle_filter() -> Result<()> {
    let model = create_scalar_system(Poisson, &[], 0.5)?.to_state_space()?;
    let data = with_missing_values(&model.sample(100, &mut seeded(0))?, 0.1, 1);
    let (approximate, exact) = (
        model.filter(&data.with_missing())?,
        model.with_particles(20_000, &mut seeded(2))?.filter(&data.with_missing())?,
    );
    assert!((approximate.means() - exact.means()).abs().mean() < 0.02);
    assert!((approximate.variances() - exact.variances()).abs().mean() < 0.02);
    assert!((approximate.log_likelihood - exact.log_likelihood).abs() < 1.0);
    Ok(())
}

#[test]
fn runs_of_zeros_give_proper_fits() -> Result<()> {
    let mut counts = create_counts(210, 1.5, 3)?.values("y")?;
    counts[..30].fill(0.0);
    counts[100..160].fill(0.0);
    counts.iter_mut().step_by(7).for_each(|count| *count = 0.0);
    let fit = Structural::with_family(Poisson).level().seasonal(7).fit(&counts.with_missing())?;
    let forecasts = fit.model.forecast(&counts.with_missing(), 7)?;
    assert!(fit.report.converged() && fit.log_likelihood_error.unwrap() < 1.0, "{fit}");
    assert!(forecasts[0].mean() < 0.2 && forecasts[1].mean() > 0.5, "{forecasts:?}");
    Ok(())
}

#[test]
fn bad_counts_are_errors_that_name_their_location() {
    let counts = DMatrix::from_fn(30, 3, |step, column| ((step * 7 + column) % 4) as f64);
    let mut fractional = counts.clone();
    fractional[(4, 2)] = 0.5;
    assert_error(
        LatentDynamics::of(Poisson, 1).fit(&fractional),
        ErrorKind::OutsideSupport,
        &["step 4", "column 2"],
    );
    assert_error(
        LatentDynamics::of(Bernoulli, 1).fit(&counts),
        ErrorKind::OutsideSupport,
        &["step"],
    );
    assert_error(
        LatentDynamics::of(Poisson, 0).fit(&counts),
        ErrorKind::InvalidParameter,
        &["size of the state"],
    );
    assert_error(
        LatentDynamics::of(Poisson, 20).fit(&counts),
        ErrorKind::DegenerateData,
        &["at least"],
    );
    assert_error(
        LatentDynamics::of(Poisson, 1).switching(2).independent().fit(&counts),
        ErrorKind::InvalidParameter,
        &["regimes"],
    );
    assert_error(
        LatentDynamics::of(Poisson, 1).fit(&(&counts * 0.0)),
        ErrorKind::DegenerateData,
        &["constant"],
    );
    assert_error(
        LatentDynamics::of(Hurdle(Poisson), 1).fit(&counts),
        ErrorKind::Unsupported,
        &["zeros"],
    );
    assert_error(
        Structural::with_family(Poisson).level().fit(&[0; 30]),
        ErrorKind::DegenerateData,
        &["every value is 0"],
    );
    assert_error(
        Structural::with_family(Poisson).level().fit(&[3, 2, -1, 4, 2]),
        ErrorKind::OutsideSupport,
        &["2"],
    );
}

#[test]
fn vanishing_noise_gives_the_likelihood_of_a_normal_walk() -> Result<()> {
    let smooth = simulate_arma(&[1.8, -0.8], &[], 150, 0);
    let expected = Structural::new().level().fit(&smooth)?.log_likelihood;
    for family in [StudentT, StudentT.known_degrees(4.0)] {
        let fit = Structural::with_family(family).level().fit(&smooth)?;
        assert!((fit.log_likelihood - expected).abs() < 5.0, "{expected}: {fit}");
    }
    let positive = Vec::from_iter(smooth.iter().map(|x| (0.02 * x).exp()));
    let log_jacobian: f64 = positive[1..].iter().map(|y| (0.02 * y).ln()).sum();
    for family in [ResponseFamily::Gamma, ResponseFamily::InverseGaussian] {
        let fit = Structural::with_family(family).level().fit(&positive)?;
        assert!((fit.log_likelihood + log_jacobian - expected).abs() < 0.1, "{expected}: {fit}");
    }
    Ok(())
}
