//! Fits of latent dynamics and of their regimes, against the Kalman smoother, enumeration and simulation.

use goal::Result;
use goal::fitting::{EStepRequest, FitContext, LatentModel};
use goal::prelude::*;
use goal::regression::GlmFamily;

use super::structural::simulate_arma;
use super::with_missing_values;
use crate::support::{assert_close, assert_error};

fn create_rotation(angle: f64, variance: f64) -> Result<Linear> {
    let (sine, cosine) = angle.sin_cos();
    Linear::new(
        &(dmatrix![cosine, -sine; sine, cosine] * 0.97),
        &(DMatrix::identity(2, 2) * variance),
    )
}

/// Rotations by each of `angles`, seen in `column_count` columns.
fn create_switching<F: GlmFamily>(
    family: F,
    shapes: &[f64],
    column_count: usize,
    angles: &[f64],
    leave_probability: f64,
) -> Result<LatentDynamicsModel<F>> {
    let regimes = angles
        .iter()
        .map(|&angle| create_rotation(angle, 0.04 + 0.02 * angle))
        .collect::<Result<Vec<_>>>()?;
    let count = angles.len();
    let chain = DMatrix::from_fn(count, count, |i, j| {
        (1.0 - leave_probability) * f64::from(i == j) + leave_probability / count as f64
    });
    let loadings =
        DMatrix::from_fn(column_count, 2, |column, axis| (column as f64 + 1.6 * axis as f64).cos());
    let emission = GlmEmission::new(family, &loadings)?
        .with_offset(&DVector::repeat(column_count, 0.5))?
        .with_shapes(shapes)?;
    LatentDynamicsModel::new(
        &regimes[0].stationary()?,
        &regimes,
        &MarkovChain::new(&chain)?,
        &emission,
    )
}

/// The Kalman model with the emission of `model`, and the dynamics of each step's regime in `path`.
fn create_kalman(model: &LatentDynamicsModel<Normal>, path: &[usize]) -> Result<Kalman> {
    let (regimes, emission) = (model.dynamics()?, model.emission()?);
    let (matrices, noises): (Vec<_>, Vec<_>) =
        path.iter().map(|&regime| (regimes[regime].matrix(), regimes[regime].noise())).unzip();
    let sensor = Linear::new(
        &emission.matrix(),
        &DMatrix::from_diagonal(&DVector::from_vec(emission.shapes())),
    )?;
    StateSpace::new(
        model.initial()?,
        Linear::varying(&matrices, &noises)?,
        sensor.with_offset(&emission.offset().unwrap())?,
    )
}

#[test]
fn normal_responses_give_the_kalman_smoother() -> Result<()> {
    let model = create_switching(Normal, &[0.3, 1.0, 2.0], 3, &[0.3], 0.0)?;
    let data = with_missing_values(&model.sample(1500, &mut seeded(0))?.responses, 0.3, 1);
    let series = Series::new(&data.with_missing())?.split(&[1, 1100, 399])?;
    let (actual, expected) =
        (model.smooth(&series)?, create_kalman(&model, &[0])?.smooth(&series)?);
    assert_close(
        &[actual.log_likelihood, model.to_state_space()?.log_likelihood(&series)?],
        &[expected.log_likelihood; 2],
        1e-9,
    );
    assert_close(&super::means_of(&actual), &super::means_of(&expected), 1e-8);
    assert_close(&super::covariances_of(&actual), &super::covariances_of(&expected), 1e-8);
    Ok(())
}

#[test]
fn switching_bound_is_below_the_enumerated_likelihood() -> Result<()> {
    const STEP_COUNT: usize = 8;
    let model = create_switching(Normal, &[0.05], 3, &[0.5, -0.4], 0.4)?;
    let transition = model.chain().transition();
    for seed in 0..5 {
        let (data, mut likelihood) = (model.sample(STEP_COUNT, &mut seeded(seed))?.responses, 0.0);
        for code in 0..1 << STEP_COUNT {
            let path = Vec::from_iter((0..STEP_COUNT).map(|step| code >> step & 1));
            let prior: f64 = path.windows(2).map(|pair| transition[(pair[0], pair[1])]).product();
            likelihood += 0.5 * prior * create_kalman(&model, &path)?.log_likelihood(&data)?.exp();
        }
        let difference = likelihood.ln() - model.log_likelihood(&data)?;
        assert!((0.0..0.5 * STEP_COUNT as f64).contains(&difference), "{difference}");
    }
    Ok(())
}

#[test]
fn switching_fits_label_most_steps() -> Result<()> {
    for (family, shapes, column_count) in
        [(ResponseFamily::Normal, &[0.1][..], 5), (ResponseFamily::Poisson, &[], 20)]
    {
        for seed in 0..2 {
            let run = create_switching(family, shapes, column_count, &[0.4, -0.3], 0.04)?
                .sample(1000, &mut seeded(seed))?;
            let model = LatentDynamics::of(family, 2).switching(2).fit(&run.responses)?.model;
            let labels = model.smooth_regimes(&run.responses)?.modes();
            let agreeing_count = labels.iter().zip(&run.regimes).filter(|(a, b)| a == b).count();
            assert!(
                agreeing_count.max(1000 - agreeing_count) >= 900,
                "{family}, {seed}: {agreeing_count}"
            );
            assert_eq!(
                model.sample_future(&run.responses, 5, 3, &mut seeded(0))?[2].responses.shape(),
                (5, column_count)
            );
        }
    }
    Ok(())
}

#[test]
fn latent_dynamics_gradient_matches_finite_differences() -> Result<()> {
    let counts = create_switching(GammaPoisson, &[4.0], 3, &[0.4, -0.3], 0.1)?
        .sample(120, &mut seeded(0))?
        .responses;
    for lengths in [vec![120], vec![8; 15]] {
        let series =
            Series::new(&counts)?.with_inputs(&simulate_arma(&[], &[], 120, 1))?.split(&lengths)?;
        let options = FitOptions::new().max_iterations(1).accelerate(false).restarts(1);
        let model =
            LatentDynamics::of(GammaPoisson, 2).switching(2).fit_with(&series, options)?.model;
        let data = model.bind(&series)?;
        let table = std::borrow::Borrow::<goal::data::Dataset<'_>>::borrow(&data);
        let (model, p) = (model.configure(FitContext::new(table))?, model.coordinates());
        let result = model.e_step(&data, EStepRequest::at(&p))?;
        let next = Vec::from_iter(p.iter().map(|x| x + 1.0));
        let gradient = model
            .compute_gradient(goal::fitting::ExpectedStatistics::new(&p, &result, table), &next)
            .unwrap();
        for index in model.list_free_indices() {
            let evaluate = |change: f64| {
                let mut q = p.clone();
                q[index] += change;
                assert!(model.project_to_constraints(&mut q));
                model
                    .compute_mean_log_likelihood(&data, &q)
                    .map(|bound| 120.0 * bound + model.compute_default_log_prior(&q))
            };
            assert_close(
                &[120.0 * gradient[index]],
                &[(evaluate(1e-5)? - evaluate(-1e-5)?) / 2e-5],
                1e-2,
            );
        }
    }
    Ok(())
}

#[test]
fn poisson_system_is_recovered_from_trials_with_a_silent_neuron() -> Result<()> {
    let truth = create_switching(Poisson, &[], 10, &[0.3], 0.0)?;
    let trials = (0..40)
        .map(|seed| Ok(truth.sample(50, &mut seeded(seed))?.responses.insert_column(10, 0.0)));
    let series = Series::join(&trials.collect::<Result<Vec<_>>>()?)?;
    let fit = LatentDynamics::of(Poisson, 2).fit(&series)?;
    let matrix = fit.model.dynamics()?[0].matrix();
    assert_close(
        &[matrix.trace(), matrix.determinant()],
        &[1.94 * 0.3_f64.cos(), 0.97 * 0.97],
        0.01,
    );
    let rates = fit.model.predict_means(&series)?;
    assert!(fit.report.converged() && rates.column(10).sum() < 0.1);
    Ok(())
}

#[test]
fn factor_analysis_of_counts_recovers_the_covariance_of_log_rates() -> Result<()> {
    let loadings =
        DMatrix::from_fn(8, 2, |column, axis| 0.6 * (column as f64 + 1.6 * axis as f64).cos());
    let noise = Linear::new(&DMatrix::zeros(2, 2), &DMatrix::identity(2, 2))?;
    let truth = StateSpace::new(
        noise.stationary()?,
        noise,
        GlmEmission::new(Poisson, &loadings)?.with_offset(&DVector::repeat(8, 1.0))?,
    )?;
    let fit =
        LatentDynamics::of(Poisson, 2).independent().fit(&truth.sample(3000, &mut seeded(0))?)?;
    let emission = fit.model.emission()?;
    assert!(
        (emission.matrix() * emission.matrix().transpose() - &loadings * loadings.transpose())
            .amax()
            < 0.06
    );
    assert!(emission.offset().unwrap().add_scalar(-1.0).amax() < 0.06);
    assert_eq!(fit.parameters(), 8 * 3 - 1);
    Ok(())
}

#[test]
fn missing_first_steps_leave_the_first_state_finite() -> Result<()> {
    let mut counts =
        create_switching(Poisson, &[], 10, &[0.3], 0.0)?.sample(500, &mut seeded(0))?.responses;
    let max_count = counts.max();
    counts.rows_mut(0, 250).fill(f64::NAN);
    let model = LatentDynamics::of(Poisson, 2).fit(&counts.with_missing())?.model;
    assert!(model.predict_means(&counts.with_missing())?.max() < 2.0 * max_count);
    assert_error(model.standard_errors(&counts.with_missing()), ErrorKind::Unsupported, &["basis"]);
    Ok(())
}

#[test]
fn regimes_with_very_different_noises_are_recovered() -> Result<()> {
    let template = create_switching(Poisson, &[], 20, &[0.0, 0.0], 0.04)?;
    let regimes = [create_rotation(0.0, 1e-4)?, create_rotation(0.0, 0.2)?];
    let model = LatentDynamicsModel::new(
        &template.initial()?,
        &regimes,
        &template.chain(),
        &template.emission()?,
    )?;
    let run = model.sample(1500, &mut seeded(0))?;
    let labels = model.smooth_regimes(&run.responses)?.modes();
    assert!(labels.iter().zip(&run.regimes).filter(|(a, b)| a == b).count() >= 1350);
    Ok(())
}

#[test]
fn silent_neuron_has_a_negative_binomial_fit() -> Result<()> {
    let counts = create_switching(Poisson, &[], 4, &[0.3], 0.0)?
        .sample(200, &mut seeded(0))?
        .responses
        .insert_column(2, 0.0);
    assert!(
        LatentDynamics::of(GammaPoisson, 1)
            .fit(&counts)?
            .model
            .predict_means(&counts)?
            .column(2)
            .sum()
            < 0.1
    );
    Ok(())
}
