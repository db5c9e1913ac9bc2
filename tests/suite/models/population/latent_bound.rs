//! The lower bound of a latent code, against quadrature, enumeration and finite differences.

use std::f64::consts::TAU;

use goal::population::{LatentCode, LatentSpace};
use goal::prelude::*;

use crate::support::*;

const COUNTS: [[f64; 3]; 4] = [[2.0, 0.0, 1.0], [0.0, 0.0, 0.0], [1.0, 4.0, 0.0], [3.0, 1.0, 2.0]];
const DURATIONS: [f64; 4] = [1.0, 0.5, 2.0, 1.5];

fn draw_code(space: LatentSpace, seed: u64) -> PopulationCode<LatentSpace> {
    let mut rng = seeded(seed);
    let mut coefficients = DMatrix::from_fn(3, 1 + space.dim(), |_, _| rng.random_range(-0.5..0.5));
    if space == LatentSpace::line() {
        coefficients.column_mut(2).add_scalar_mut(-0.6);
    }
    PopulationCode::new(space, Poisson, &coefficients).unwrap()
}

/// A smooth rectification that is not the sum of the tuning curves.
fn compute_rectification(axis: usize, z: f64) -> f64 {
    (z + axis as f64).sin() - 0.3 * (3.0 * z).cos()
}

fn build_model(code: &PopulationCode<LatentSpace>, node_count: usize) -> LatentCode {
    let model = LatentCode::new(code.clone(), node_count).unwrap();
    let nodes = model.nodes();
    let rectification = DMatrix::from_fn(node_count, code.stimulus().width(), |j, axis| {
        compute_rectification(axis, nodes[j])
    });
    model.with_rectification(&rectification).unwrap()
}

/// The log-likelihood of the row with this `index` at `z`, and the log-potential of the rectified posterior there.
fn evaluate_row(code: &PopulationCode<LatentSpace>, index: usize, z: &[f64]) -> [f64; 2] {
    let (rates, duration) = (code.rates(z).unwrap(), DURATIONS[index]);
    let pairs = || rates.iter().zip(COUNTS[index]);
    let log_likelihood =
        pairs().map(|(rate, n)| Poisson::with(rate * duration).unwrap().log_density(n).unwrap());
    let rectification: f64 =
        z.iter().enumerate().map(|(axis, &z)| compute_rectification(axis, z)).sum();
    [
        log_likelihood.sum(),
        pairs().map(|(rate, n)| n * rate.ln()).sum::<f64>() - duration * rectification,
    ]
}

/// The bound `E_q[log p(n | z)] - D(q ‖ prior)` and the log-likelihood, from each point's prior weight, log-likelihood
/// and log-potential.
fn sum_over_points(points: impl Iterator<Item = (f64, [f64; 2])>) -> [f64; 2] {
    let [mut normalizer, mut expectation, mut likelihood] = [0.0; 3];
    for (weight, [log_likelihood, potential]) in points {
        normalizer += weight * potential.exp();
        expectation += weight * potential.exp() * (log_likelihood - potential);
        likelihood += weight * log_likelihood.exp();
    }
    [expectation / normalizer + normalizer.ln(), likelihood.ln()]
}

#[test]
fn the_bound_matches_quadrature_over_the_whole_space() {
    let list_angles =
        |count: u32| (0..count).map(move |j| TAU * (f64::from(j) + 0.3) / f64::from(count));
    let line = (-900..=900)
        .map(|j| f64::from(j) / 100.0)
        .map(|z| (vec![z], (-0.5 * z * z).exp() / TAU.sqrt() / 100.0));
    let torus =
        list_angles(45).flat_map(|a| list_angles(45).map(move |b| (vec![a, b], 1.0 / 2025.0)));
    let cases: [(_, Vec<_>, f64); 3] = [
        // The nodes of a line omit 6e-7 of the prior.
        (LatentSpace::line(), line.collect(), 1e-5),
        (LatentSpace::circle(), list_angles(301).map(|z| (vec![z], 1.0 / 301.0)).collect(), 1e-11),
        (LatentSpace::torus(2), torus.collect(), 1e-11),
    ];
    let counts = COUNTS.exposed(&DURATIONS);
    for (space, points, tolerance) in cases {
        let code = draw_code(space, 0);
        let rows = (0..4).map(|index| {
            sum_over_points(
                points.iter().map(|(z, weight)| (*weight, evaluate_row(&code, index, z))),
            )
        });
        let [bound, log_likelihood] =
            rows.fold([0.0; 2], |total, row| [total[0] + row[0], total[1] + row[1]]);
        assert_close(
            &[build_model(&code, 64).compute_lower_bound(&counts).unwrap()],
            &[bound],
            tolerance,
        );
        let default_bound =
            LatentCode::new(code, 64).unwrap().compute_lower_bound(&counts).unwrap();
        match space.width() {
            1 => assert_close(&[default_bound], &[log_likelihood], tolerance),
            _ => assert!(bound < default_bound && default_bound < log_likelihood),
        }
    }
}

#[test]
fn the_bound_and_the_posterior_of_a_series_match_the_enumeration_of_paths() {
    let concentrations = [3.0_f64, 0.7];
    for (space, length) in
        [(LatentSpace::line(), 4), (LatentSpace::circle(), 4), (LatentSpace::torus(2), 2)]
    {
        let (code, axis_count) = (draw_code(space, 1), space.width());
        let model =
            build_model(&code, 16).with_concentrations(&concentrations[..axis_count]).unwrap();
        let (nodes, is_line) = (model.nodes(), space == LatentSpace::line());
        let normalize = |weights: DVector<f64>| &weights / weights.sum();
        let prior = normalize(nodes.map(|z| if is_line { (-0.5 * z * z).exp() } else { 1.0 }));
        let transitions = concentrations.map(|kappa| {
            let compute_density = |from: f64, to: f64| match is_line {
                true => {
                    (-0.5 * (1.0 + kappa) * (to - (kappa / (1.0 + kappa)).sqrt() * from).powi(2))
                        .exp()
                }
                false => (kappa * (to - from).cos()).exp(),
            };
            let steps =
                nodes.iter().map(|&from| normalize(nodes.map(|to| compute_density(from, to))));
            Vec::from_iter(steps.map(|step| step * (1.0 - 1e-6) + &prior * 1e-6))
        });
        // A state and a path are numbers in base 16, with a digit for each axis at each step.
        let state_count = 16_usize.pow(axis_count as u32);
        let get_digit =
            |path: usize, step: usize, axis: usize| path >> (4 * (step * axis_count + axis)) & 15;
        let rows = DMatrix::from_fn(length, state_count, |step, state| {
            evaluate_row(
                &code,
                step,
                &Vec::from_iter((0..axis_count).map(|axis| nodes[get_digit(state, 0, axis)])),
            )
        });
        let evaluate_path = |path: usize| {
            let (mut weight, mut totals) = (1.0, [0.0; 2]);
            for step in 0..length {
                for (axis, transition) in transitions.iter().enumerate().take(axis_count) {
                    let distribution = if step == 0 {
                        &prior
                    } else {
                        &transition[get_digit(path, step - 1, axis)]
                    };
                    weight *= distribution[get_digit(path, step, axis)];
                }
                let terms = rows[(step, path / state_count.pow(step as u32) % state_count)];
                totals = [totals[0] + terms[0], totals[1] + terms[1]];
            }
            (weight, totals)
        };
        let paths = Vec::from_iter((0..1 << 16).map(evaluate_path));
        let series = Series::new(&COUNTS[..length]).unwrap();
        let counts = series.exposed(&DURATIONS[..length]);
        let [bound, log_likelihood] = sum_over_points(paths.iter().copied());
        assert_close(&[model.compute_lower_bound(&counts).unwrap()], &[bound], 1e-11);
        assert!(bound < log_likelihood);

        let mut marginal = DVector::zeros(16);
        (paths.iter().enumerate()).for_each(|(path, (weight, terms))| {
            marginal[get_digit(path, 1, 0)] += weight * terms[1].exp()
        });
        let (marginal, posterior) = (normalize(marginal), model.infer_latents(&counts).unwrap());
        assert_close(&row(&posterior.probabilities[0], 1), marginal.as_slice(), 1e-12);
        let mean = match is_line {
            true => marginal.dot(&nodes),
            false => marginal
                .dot(&nodes.map(f64::sin))
                .atan2(marginal.dot(&nodes.map(f64::cos)))
                .rem_euclid(TAU),
        };
        let deviations =
            nodes.map(|z| if is_line { (z - mean).powi(2) } else { 2.0 - 2.0 * (z - mean).cos() });
        assert_close(
            &[posterior.means[(1, 0)], posterior.variances[(1, 0)]],
            &[mean, marginal.dot(&deviations)],
            1e-11,
        );
    }
}

fn check_gradient(model: &LatentCode, counts: &(impl Responses + ?Sized)) {
    const STEP: f64 = 1e-5;
    let (gradient, space) =
        (model.compute_bound_gradient(counts).unwrap(), *model.code().stimulus());
    let log_concentrations =
        DMatrix::from_iterator(space.width(), 1, model.concentrations().iter().map(|x| x.ln()));
    let parts = [model.code().coefficients(), model.rectification().clone(), log_concentrations];
    let derivatives = [
        gradient.coefficients.as_slice(),
        gradient.rectification.as_slice(),
        &gradient.log_concentrations,
    ];
    for (part, actual) in derivatives.into_iter().enumerate() {
        let compute_difference = |index: usize| {
            let [below, above] = [-STEP, STEP].map(|change| {
                let mut parts = parts.clone();
                parts[part][index] += change;
                let changed = LatentCode::new(PopulationCode::new(space, Poisson, &parts[0])?, 16)?;
                let changed = changed.with_rectification(&parts[1])?;
                changed
                    .with_concentrations(parts[2].map(f64::exp).as_slice())?
                    .compute_lower_bound(counts)
            });
            (above.unwrap() - below.unwrap()) / (2.0 * STEP)
        };
        assert_close(actual, &Vec::from_iter((0..parts[part].len()).map(compute_difference)), 1e-6);
    }
}

#[test]
fn the_gradient_matches_finite_differences() {
    let rows = [&COUNTS[..2], &[[f64::NAN; 3]], &COUNTS[..]].concat();
    let (rows, durations) = (rows.with_missing(), [1.0, 0.5, 3.0, 2.0, 1.5, 0.7, 1.0]);
    let series = Series::new(&rows).unwrap().split(&[4, 3]).unwrap();
    for space in [
        LatentSpace::line(),
        LatentSpace::circle(),
        LatentSpace::torus(2),
        LatentSpace::torus_with_harmonics(3, 1),
    ] {
        let model = build_model(&draw_code(space, 2), 16)
            .with_concentrations(&[4.0, 0.5, 20.0][..space.width()])
            .unwrap();
        check_gradient(&model, &rows.exposed(&durations));
        check_gradient(&model, &series.exposed(&durations));
    }
}
