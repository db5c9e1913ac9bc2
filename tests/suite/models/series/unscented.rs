//! The unscented filter and the particle smoother, against the Kalman smoother and direct formulas.

use goal::Result;
use goal::filtering::{DensityEmission, Particles};
use goal::prelude::*;

use super::{covariances_of, means_of, rows_of, with_missing_values};
use crate::support::{assert_close, assert_error};

#[test]
fn unscented_smoother_is_exact_on_a_linear_model_with_singular_covariances() -> Result<()> {
    let (noise, sensor_noise) = (matrix![0.0, 0.0; 0.0, 0.3], matrix![0.5, 0.1; 0.1, 0.2]);
    let initial = NormalBelief::with(&vector![1.0, -1.0], &matrix![1.0, 2.0; 2.0, 4.0])?;
    let dynamics = Linear::new(&matrix![0.9, 0.5; -0.2, 0.7], &noise)?;
    let exact = StateSpace::new(
        initial.clone(),
        dynamics,
        Linear::new(&matrix![1.0, 0.0; 1.0, 2.0], &sensor_noise)?,
    )?;
    let advance = |z: &[Dual], to: &mut [Dual]| {
        to.copy_from_slice(&[z[0] * 0.9 + z[1] * 0.5, z[1] * 0.7 - z[0] * 0.2])
    };
    let observe = |z: &[Dual], x: &mut [Dual]| x.copy_from_slice(&[z[0], z[0] + z[1] * 2.0]);
    let dynamics = Nonlinear::new(Const::<2>, advance, &noise)?.unscented();
    let emission =
        Nonlinear::new(Const::<2>, observe, &sensor_noise)?.unscented_with(0.1, 2.0, 0.0)?;
    let data = with_missing_values(&exact.sample(40, &mut seeded(0))?, 0.2, 1);
    let (track, expected) = (
        StateSpace::new(initial, dynamics, emission)?.smooth(&data.with_missing())?,
        exact.smooth(&data.with_missing())?,
    );
    assert_close(&[track.log_likelihood], &[expected.log_likelihood], 1e-10);
    assert_close(&means_of(&track), &means_of(&expected), 1e-10);
    assert_close(&covariances_of(&track), &covariances_of(&expected), 1e-10);
    Ok(())
}

#[test]
fn unscented_update_matches_weighted_sigma_points() -> Result<()> {
    let (mean, covariance, x) =
        (vector![0.4, -0.3], matrix![0.5, 0.2; 0.2, 0.3], vector![0.7, 1.9]);
    let noise = matrix![0.1, 0.02; 0.02, 0.2];
    let observe =
        |z: &[Dual], x: &mut [Dual]| x.copy_from_slice(&[z[0].sin() * z[1], (z[0] + z[1]).exp()]);
    for [alpha, beta, kappa] in [[1.0, 0.0, 1.0], [0.3, 2.0, 0.0], [1.0, 1.0, -1.0]] {
        let scale: f64 = alpha * alpha * (2.0 + kappa);
        let lower = (covariance * scale).cholesky().unwrap().l();
        let offsets = [
            vector![0.0, 0.0],
            lower.column(0).into(),
            lower.column(1).into(),
            -lower.column(0),
            -lower.column(1),
        ];
        let values = offsets
            .map(|offset| mean + offset)
            .map(|z| vector![f64::sin(z[0]) * z[1], f64::exp(z[0] + z[1])]);
        let mut weights = [0.5 / scale; 5];
        weights[0] = 1.0 - 2.0 / scale;
        let predicted = (0..5).fold(vector![0.0, 0.0], |sum, i| sum + values[i] * weights[i]);
        weights[0] += 1.0 - alpha * alpha + beta;
        let (mut innovation, mut cross) = (noise, noise * 0.0);
        for i in 0..5 {
            innovation +=
                (values[i] - predicted) * (values[i] - predicted).transpose() * weights[i];
            cross += offsets[i] * (values[i] - predicted).transpose() * weights[i];
        }
        let gain = cross * innovation.try_inverse().unwrap();

        let emission =
            Nonlinear::new(Const::<2>, observe, &noise)?.unscented_with(alpha, beta, kappa)?;
        let mut filter = StateSpace::new(
            NormalBelief::with(&mean, &covariance)?,
            Linear::new(&noise, &noise)?,
            emission,
        )?
        .online();
        assert_relative_eq!(filter.forecast(1)?[0].covariance(), innovation, epsilon = 1e-12);
        filter.step(x)?;
        assert_relative_eq!(filter.belief().mean(), mean + gain * (x - predicted), epsilon = 1e-12);
        assert_relative_eq!(
            filter.belief().covariance(),
            covariance - gain * cross.transpose(),
            epsilon = 1e-12
        );
    }
    assert_error(
        Nonlinear::new(Const::<2>, observe, &noise)?.unscented_with(1.0, 0.0, -1.0),
        ErrorKind::InvalidParameter,
        &["kappa"],
    );
    Ok(())
}

#[test]
fn unscented_bearing_is_continuous_across_the_branch_cut() -> Result<()> {
    let compute_offset = |sign: f64, angle: f64| -> Result<f64> {
        let bearing = Nonlinear::new(Const::<2>, |z, x| x[0] = z[1].atan2(z[0]), &matrix![0.01])?
            .with_angles([0])?
            .unscented();
        let covariance = matrix![0.1, 0.0; 0.0, 0.1];
        let initial = NormalBelief::with(&vector![3.0 * sign, 0.0], &covariance)?;
        Ok(sign
            * StateSpace::new(initial, Linear::new(&covariance, &covariance)?, bearing)?
                .filter(&[angle])?
                .means()[1])
    };
    assert_relative_eq!(
        compute_offset(-1.0, 0.1 - std::f64::consts::PI)?,
        compute_offset(1.0, 0.1)?,
        epsilon = 1e-12
    );
    Ok(())
}

#[test]
fn particle_smoother_with_a_custom_density_approaches_the_kalman_smoother() -> Result<()> {
    let initial = NormalBelief::with(&vector![0.0], &matrix![1.0])?;
    let matrices =
        Vec::from_iter((0..60).map(|step| matrix![if step % 3 == 0 { -0.9 } else { 0.9 }]));
    let dynamics = Linear::varying(&matrices, &[matrix![0.3]])?.with_control(&matrix![1.0])?;
    let exact = StateSpace::new(
        initial.clone(),
        dynamics.clone(),
        Linear::new(&matrix![1.0], &matrix![1.0])?,
    )?;
    let inputs = Vec::from_iter((0..60).map(|step| f64::from(step % 4)));
    let series = Series::new(&exact.sample_joint_with_inputs(&inputs, &mut seeded(0))?.column(0))?
        .with_inputs(&inputs)?;
    let log_density =
        |z: &[f64], x: &[f64]| -0.5 * ((x[0] - z[0]).powi(2) + std::f64::consts::TAU.ln());
    let emission = DensityEmission::new(1, &[Support::REALS], log_density)?;
    let model =
        StateSpace::new(Particles::new(&initial, 3000, &mut seeded(1))?, dynamics, emission)?;
    let (track, expected) = (model.smooth(&series)?, exact.smooth(&series)?);
    assert!((track.means() - expected.means()).norm() < 0.05 * 60f64.sqrt());
    assert!((track.variances() - expected.variances()).norm() < 0.04 * 60f64.sqrt());
    let paths = model.sample_paths(&series, 300, &mut seeded(2))?;
    assert!(
        (paths.iter().sum::<DMatrix<f64>>() / 300.0 - expected.means()).norm()
            < 0.08 * 60f64.sqrt()
    );
    Ok(())
}

#[test]
fn particle_smoother_handles_singular_noise_and_finite_states() -> Result<()> {
    let dynamics = Linear::new(&matrix![1.0, 1.0; 0.0, 0.8], &matrix![0.0, 0.0; 0.0, 0.2])?;
    let initial = NormalBelief::with(&vector![0.0, 0.0], &matrix![1.0, 0.0; 0.0, 1.0])?;
    let exact =
        StateSpace::new(initial, dynamics, Linear::new(&matrix![1.0, 0.0], &matrix![1.0])?)?;
    let data = [0.3, 1.0, 2.5, 2.0, 3.1];
    let track = exact.with_particles(20_000, &mut seeded(0))?.smooth(&data)?;
    assert_close(&means_of(&track), &means_of(&exact.smooth(&data)?), 0.06);

    let exact = Hmm::with(
        [0.5, 0.5],
        &matrix![0.9, 0.1; 0.3, 0.7],
        &[Poisson::with(1.0)?, Poisson::with(3.0)?],
    )?;
    let track = exact.with_particles(10_000, &mut seeded(0))?.smooth(&[1, 2, 5, 2, 0])?;
    assert_close(
        &means_of(&track),
        &rows_of(exact.smooth(&[1, 2, 5, 2, 0])?.probabilities().columns(1, 1).into()),
        0.04,
    );
    let model = exact.with_particles(10_000, &mut seeded(0))?;
    assert_error(
        model.smooth(&vec![1; 10_000]),
        ErrorKind::InvalidParameter,
        &["smoothing stores"],
    );
    Ok(())
}

#[test]
fn a_log_density_of_nan_is_an_error_at_its_step() -> Result<()> {
    let particles =
        Particles::new(&NormalBelief::with(&vector![0.0], &matrix![1.0])?, 10, &mut seeded(0))?;
    let emission = DensityEmission::new(1, &[Support::REALS], |_, x| x[0].ln())?;
    let model = StateSpace::new(particles, Linear::new(&matrix![1.0], &matrix![1.0])?, emission)?;
    assert_error(model.filter(&[1.0, -1.0]), ErrorKind::InvalidParameter, &["step 1", "NaN"]);
    Ok(())
}
