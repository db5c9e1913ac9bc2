use goal::population::Neuron;
use goal::prelude::*;

use super::{build_latent_state_code, directions, space_angles_evenly};
use crate::support::*;

/// At a maximum the slope is zero, and the standard errors come from the inverse of the curvature.
fn assert_maximum<N: Neuron>(neuron: N, truth: DMatrix<f64>, penalty: f64) {
    let mut rng = seeded(1);
    let x = Normal::with(3.0, 1.0).unwrap().sample(600, &mut rng).unwrap();
    let counts =
        PopulationCode::new(Normal, neuron, &truth).unwrap().respond(&x, &mut rng).unwrap();
    let fit = Tuning::of(Normal).neurons(neuron).penalty(penalty).fit(&x, &counts).unwrap();
    assert_close(&[fit.model.log_likelihood(&x, &counts).unwrap()], &[fit.log_likelihood], 1e-11);
    let (best, size) = (fit.model.coefficients(), truth.ncols());
    let objective = |moves: [(usize, f64); 2]| {
        let mut p = best.clone();
        moves.iter().for_each(|&(j, step)| p[j] += step);
        let prior = p.iter().skip(3).map(|theta| (-theta).ln() + theta).sum::<f64>()
            - 0.5 * penalty * (p[1] * p[1] + p[2] * p[2]);
        PopulationCode::new(Normal, neuron, &p).unwrap().log_likelihood(&x, &counts).unwrap()
            + prior
    };
    let h = 1e-4;
    let curvature = DMatrix::from_fn(size, size, |i, j| {
        let corner = |a: f64, b: f64| a * b * objective([(i, a * h), (j, b * h)]);
        -(corner(1.0, 1.0) + corner(1.0, -1.0) + corner(-1.0, 1.0) + corner(-1.0, -1.0))
            / (4.0 * h * h)
    });
    let covariance = curvature.try_inverse().unwrap();
    for j in 0..size {
        assert!(
            (objective([(j, 1e-6), (0, 0.0)]) - objective([(j, -1e-6), (0, 0.0)])).abs() < 2e-9
        );
        assert_relative_eq!(fit.standard_errors[j], covariance[(j, j)].sqrt(), max_relative = 0.01);
    }
}

#[test]
fn every_neuron_reaches_its_maximum() {
    assert_maximum(Poisson, dmatrix![-2.0, 2.4, -0.4], 0.0);
    assert_maximum(Poisson, dmatrix![-2.0, 2.4, -0.4], 30.0);
    assert_maximum(Bernoulli, dmatrix![-2.0, 2.4, -0.4], 0.0);
    assert_maximum(Binomial::new(9), dmatrix![-2.0, 1.4, -0.2], 1.0);
    assert_maximum(ConwayMaxwellPoisson, dmatrix![-2.0, 2.0, -0.4, -0.5], 0.0);
}

/// The family includes the Poisson, at the mode of its prior.
#[test]
fn a_dispersion_never_lowers_the_likelihood() -> goal::Result<()> {
    let angles = Vec::from_iter((0..800).map(|trial| f64::from(trial % 8) * 0.785));
    for (concentration, gain) in [(0.2, 0.3), (1.0, 2.0), (3.0, 5.0), (2.0, 30.0)] {
        let counts = PopulationCode::von_mises(&[0.0, 2.0], concentration, gain)?
            .respond(&angles, &mut seeded(3))?;
        let fit = Tuning::of(VonMises).neurons(ConwayMaxwellPoisson).fit(&angles, &counts)?;
        assert!(fit.log_likelihood >= Tuning::of(VonMises).fit(&angles, &counts)?.log_likelihood);
        assert_close(&[fit.model.log_likelihood(&angles, &counts)?], &[fit.log_likelihood], 1e-9);
    }
    Ok(())
}

#[test]
fn exposure_weights_and_missing_rows_match_equivalent_data() {
    let (classes, counts) = ([0, 0, 1, 1, 1], [[3, 0], [5, 1], [0, 2], [1, 4], [9, 7]]);
    let (durations, weights) = ([0.5, 1.5, 1.0, 2.0, 1.0], [1.0, 2.0, 1.0, 3.0, 0.0]);
    let weighted = counts.weighted(&weights);
    let fit = Tuning::of(Categorical::new(2)).fit(&classes, &weighted.exposed(&durations)).unwrap();
    assert_close(fit.model.rates(0).unwrap().as_slice(), &[13.0 / 3.5, 2.0 / 3.5], 1e-9);
    assert_close(fit.model.rates(1).unwrap().as_slice(), &[3.0 / 7.0, 2.0], 1e-9);
    let each = (0..10).map(|at| {
        let (row, i) = (at / 2, at % 2);
        let rate = durations[row] * fit.model.rates(classes[row]).unwrap()[i];
        weights[row] * Poisson::with(rate).unwrap().log_density(counts[row][i]).unwrap()
    });
    assert_close(&[fit.log_likelihood], &[each.sum()], 1e-12);

    let incomplete = [0.0, 0.0, 1.0, 1.0, f64::NAN];
    let [whole, part] = [
        Tuning::of(Categorical::new(2)).fit(&incomplete.with_missing(), &counts),
        Tuning::of(Categorical::new(2)).fit(&classes[..4], &counts[..4]),
    ];
    assert_eq!(whole.unwrap().model, part.unwrap().model);
}

#[test]
fn units_and_sharp_fields_do_not_matter() {
    let x: Vec<f64> = (0..4000).map(|i| f64::from(i) / 40.0).collect();
    let counts = PopulationCode::gaussian(&[3.0, 50.0, 99.0], 1.0, 6.0)
        .unwrap()
        .respond(&x, &mut seeded(0))
        .unwrap();
    let fit = Tuning::of(Normal).fit(&x, &counts).unwrap();
    assert!(fit.unbounded.is_empty());
    assert_close(fit.model.coefficients().column(2).as_slice(), &[-0.5; 3], 0.08);
    for (scale, shift) in [(1e-9, 0.0), (1e6, 0.0), (1.0, 1e4)] {
        let moved: Vec<f64> = x.iter().map(|x| scale * x + shift).collect();
        assert_close(
            &[Tuning::of(Normal).fit(&moved, &counts).unwrap().log_likelihood],
            &[fit.log_likelihood],
            1e-8,
        );
    }
}

#[test]
fn unbounded_neurons_are_reported_and_still_decode() {
    let counts = [[0, 4, 2], [0, 5, 1], [0, 0, 3], [0, 0, 2], [0, 1, 1]];
    let fit = Tuning::of(Categorical::new(4)).fit(&[0, 0, 2, 2, 3], &counts).unwrap();
    assert_eq!((&fit.unbounded[..], &fit.undetermined[..]), (&[0, 1][..], &[1][..]));
    assert!(fit.standard_errors[(2, 2)].is_infinite());
    let posterior = Decoder::exact(&fit.model, &Grid::classes(4).unwrap())
        .unwrap()
        .decode(&[[3, 3, 3]])
        .unwrap();
    assert_close(&[posterior.probabilities().sum()], &[1.0], 1e-12);
    assert!(posterior.log_probabilities().min() > -50.0);
    // At eight directions, the sine of the fourth harmonic is always zero.
    let counts = build_latent_state_code(3, 0).respond(&directions(8, 80), &mut seeded(0)).unwrap();
    assert_eq!(
        Tuning::of(Harmonics::new(1..=4)).fit(&directions(8, 80), &counts).unwrap().undetermined,
        [7]
    );
}

#[test]
fn rate_maps_are_local_averages_with_honest_errors() {
    let (x, grid) = (directions(360, 7200), Grid::circle(36).unwrap());
    let truth = PopulationCode::von_mises(&[0.0; 60], 1.0, 2.0).unwrap();
    let counts = truth.respond(&x, &mut seeded(0)).unwrap();
    let fit = RateMaps::of(grid.clone()).smoothing(&[0.2]).fit(&x, &counts).unwrap();
    let logs = fit.model.coefficients();
    assert_relative_eq!(
        logs.columns(1, 36).row_variance().mean().sqrt(),
        fit.standard_errors.columns(1, 36).norm() / (36.0 * 60.0_f64).sqrt(),
        max_relative = 0.1
    );
    assert_close(&[logs.column(1).mean(), logs.column(36).mean()], &[2.0_f64.ln() + 0.97; 2], 0.01);
    assert_close(&[fit.model.log_likelihood(&x, &counts).unwrap()], &[fit.log_likelihood], 1e-11);

    let held_out = |maps: RateMaps| {
        let model = maps.fit(&x[..720], &counts.rows(0, 720)).unwrap().model;
        model.log_likelihood(&x[720..], &counts.rows_range(720..)).unwrap()
    };
    let chosen = held_out(RateMaps::of(grid.clone()));
    assert!(
        [0.0, 1.0]
            .iter()
            .all(|&width| chosen > held_out(RateMaps::of(grid.clone()).smoothing(&[width])))
    );
}

#[test]
fn a_mixture_finds_the_hidden_states() {
    let (truth, x) = (build_latent_state_code(20, 0), directions(8, 1600));
    let counts = truth.respond(&x, &mut seeded(0)).unwrap();
    let options = FitOptions::new().tolerance(1e-8).restarts(3).accelerate(false);
    let plain = MixtureTuning::of(VonMises, Poisson, 3).fit_with(&x, &counts, options).unwrap();
    assert!(plain.report.trace.windows(2).all(|pair| pair[1] >= pair[0] - 1e-6));
    let fit = MixtureTuning::of(VonMises, Poisson, 3).fit(&x, &counts).unwrap();
    assert_close(fit.model.weights(), truth.weights(), 0.03);
    assert!(
        fit.report.converged() && fit.log_likelihood > truth.log_likelihood(&x, &counts).unwrap()
    );
    let rows = (0..1600).map(|i| fit.model.at(x[i]).unwrap().log_density(counts.row(i)).unwrap());
    assert_close(
        &[fit.log_likelihood, fit.model.log_likelihood(&x, &counts).unwrap()],
        &[rows.sum(); 2],
        1e-10,
    );

    let actual = Decoder::exact(&fit.model, &Grid::among_angles(&x).unwrap())
        .unwrap()
        .decode(&counts.rows(0, 1))
        .unwrap();
    let each: Vec<_> = space_angles_evenly(8).iter().map(|&x| fit.model.at(x).unwrap()).collect();
    let exact = Categorical::with([0.125; 8])
        .unwrap()
        .observe(&each, &counts.rows(0, 1))
        .unwrap()
        .posterior;
    assert_close(actual.log_probabilities().as_slice(), exact.coords(), 1e-10);
}

#[test]
fn a_mixture_finds_each_neurons_dispersion() {
    let state = |gain: f64| {
        let coefficients = dmatrix![0.4 + 0.3 * gain, 0.3, 0.0, -0.5; 3.0 + 2.0 * gain, 0.0, 1.0, -2.0; 1.0 + gain, -0.5, 0.5, -1.0];
        PopulationCode::new(VonMises, ConwayMaxwellPoisson, &coefficients).unwrap()
    };
    let (truth, x) =
        (MixtureCode::new(&[0.6, 0.4], &[state(0.0), state(1.0)]).unwrap(), directions(6, 3000));
    let counts = truth.respond(&x, &mut seeded(0)).unwrap();
    let fit = MixtureTuning::of(VonMises, ConwayMaxwellPoisson, 2).fit(&x, &counts).unwrap();
    assert_close(
        fit.model.components()[0].coefficients().column(3).as_slice(),
        &[-0.5, -2.0, -1.0],
        0.06,
    );
    assert!(fit.log_likelihood > truth.log_likelihood(&x, &counts).unwrap());
    assert_close(&[fit.model.log_likelihood(&x, &counts).unwrap()], &[fit.log_likelihood], 1e-10);
}

#[test]
fn shared_factors_give_the_covariance_and_its_posterior() {
    let x = directions(8, 4000);
    let counts = build_latent_state_code(12, 1).respond(&x, &mut seeded(0)).unwrap();
    let fit = FactorTuning::of(Harmonics::new([1, 2]), 2).fit(&x, &counts).unwrap();
    let code = fit.model;
    let density = |i| code.at(x[i]).unwrap().log_density(counts.row(i).map(f64::sqrt)).unwrap();
    assert_relative_eq!(
        fit.log_likelihood,
        (0..x.len()).map(density).sum::<f64>(),
        max_relative = 1e-10
    );
    let (each, roots): (Vec<_>, _) = (
        space_angles_evenly(8).iter().map(|&x| code.at(x).unwrap()).collect(),
        counts.map(f64::sqrt),
    );
    let residuals = DMatrix::from_fn(4000, 12, |row, i| roots[(row, i)] - each[row % 8].mean()[i]);
    assert!(residuals.row_mean().amax() < 1e-10);
    assert!(
        (residuals.transpose() * residuals / 4000.0 - each[0].covariance().unwrap()).amax() < 0.02
    );
    let actual = Decoder::exact(&code, &Grid::among_angles(&x).unwrap())
        .unwrap()
        .decode(&counts.rows(0, 1))
        .unwrap();
    let exact =
        Categorical::with([0.125; 8]).unwrap().observe(&each, &roots.rows(0, 1)).unwrap().posterior;
    assert_close(actual.log_probabilities().as_slice(), exact.coords(), 1e-9);
}

#[test]
fn overdispersed_counts_keep_the_level_of_a_test() {
    let (angles, mut rng) = (super::directions(8, 320), seeded(0));
    let untuned = NegativeBinomial::with(3.0, 0.25).unwrap();
    let counts = DMatrix::<f64>::from_fn(320, 600, |_, _| rng.sample(&untuned));
    let fit = Tuning::of(VonMises).fit(&angles, &counts).unwrap();
    assert_relative_eq!(fit.dispersions.iter().sum::<f64>() / 600.0, 4.0, max_relative = 0.03);
    let scores =
        fit.model.coefficients().columns(1, 2).component_div(&fit.standard_errors.columns(1, 2));
    assert_relative_eq!(scores.map(|z| f64::from(z.abs() > 1.96)).mean(), 0.05, epsilon = 0.02);
}

#[test]
fn an_offset_of_the_stimulus_changes_no_rate() {
    let x: Vec<f64> = (0..300).map(|row| 2.0 * f64::from(row)).collect();
    let counts = PopulationCode::gaussian(&[200.0, 350.0], 9000.0, 4.0)
        .unwrap()
        .respond(&x, &mut seeded(0))
        .unwrap();
    let expected = Tuning::of(Normal).fit(&x, &counts).unwrap();
    for offset in [1e5, -1.8e9, 1.8e12] {
        let shifted: Vec<f64> = x.iter().map(|x| x + offset).collect();
        let observed = Tuning::of(Normal).fit(&shifted, &counts).unwrap();
        assert_close(&[observed.log_likelihood], &[expected.log_likelihood], 1e-9);
        let rates =
            [observed.model.rates(offset + 260.0), expected.model.rates(260.0)].map(Result::unwrap);
        assert_close(rates[0].as_slice(), rates[1].as_slice(), 1e-6);
    }
}
