//! Learning a latent code from counts alone.

use std::f64::consts::TAU;
use std::ops::ControlFlow;

use goal::ErrorKind::*;
use goal::population::{LatentCode, LatentSpace, LatentTuning, align_angles};
use goal::prelude::*;

use crate::support::*;

/// Angles and the counts of von Mises neurons with random peaks. The angles take normal steps with the standard
/// deviation `step_size`, so they are independent if that is large.
fn simulate_torus(
    [axis_count, neuron_count, row_count]: [usize; 3],
    (gain, step_size): (f64, f64),
    seed: u64,
) -> (DMatrix<f64>, DMatrix<f64>) {
    let mut rng = seeded(seed);
    let peaks = DMatrix::from_fn(neuron_count, axis_count, |_, _| rng.random_range(0.0..TAU));
    let coefficients = DMatrix::from_fn(neuron_count, 1 + 2 * axis_count, |i, j| match j {
        0 => gain.ln(),
        _ => 1.5 * (peaks[(i, (j - 1) / 2)] - TAU / 4.0 * (j % 2) as f64).cos(),
    });
    let mut angle = 0.0;
    let angles = DMatrix::from_fn(row_count, axis_count, |_, _| {
        angle = (angle + step_size * sample_standard_normal(&mut rng)).rem_euclid(TAU);
        angle
    });
    let code = PopulationCode::new(
        LatentSpace::torus_with_harmonics(axis_count, 1),
        Poisson,
        &coefficients,
    );
    let counts = code.unwrap().respond(&angles, &mut rng).unwrap();
    (angles, counts)
}

/// The least, over the true `angles`, of the mean cosine of the error of the best latent axis.
fn score_angles(
    model: &LatentCode,
    counts: &(impl Responses + ?Sized),
    angles: &DMatrix<f64>,
) -> f64 {
    let means = model.infer_latents(counts).unwrap().means;
    let scores = angles.column_iter().map(|truth| {
        let alignments =
            means.column_iter().map(|axis| align_angles(axis.as_slice(), truth.as_slice()));
        alignments.map(|alignment| alignment.unwrap().mean_cosine).fold(0.0, f64::max)
    });
    scores.fold(1.0, f64::min)
}

#[test]
fn a_torus_is_recovered_at_a_stationary_point_of_the_bound() {
    let (angles, counts) = simulate_torus([2, 30, 600], (0.7, 100.0), 0);
    let options = FitOptions::new().tolerance(1e-10);
    let fit = LatentTuning::of(LatentSpace::torus(2)).fit_with(&counts, options).unwrap();
    assert!(fit.report.converged() && fit.report.trace.is_sorted_by(|a, b| *a <= b + 1e-7));
    assert!(score_angles(&fit.model, &counts, &angles) > 0.9);
    let gradient = fit.model.compute_bound_gradient(&counts).unwrap();
    assert_relative_eq!(gradient.lower_bound, fit.log_likelihood, max_relative = 1e-12);
    assert!(gradient.rectification.amax() < 0.01, "{}", gradient.rectification.amax());

    // The gradient of the bound cancels that of the pseudo-row, which has half a spike spread over the torus.
    let (nodes, mut total) = (fit.model.nodes(), gradient.coefficients);
    for z in nodes.iter().flat_map(|&a| nodes.iter().map(move |&b| [a, b])) {
        let statistic = LatentSpace::torus(2).sufficient_statistic(z).unwrap();
        let terms = DMatrix::from_row_slice(1, 9, &[&[1.0], statistic.coords()].concat());
        total -=
            fit.model.code().rates(z).unwrap().add_scalar(-0.5) * terms / nodes.len().pow(2) as f64;
    }
    assert!(total.amax() < 0.02, "{}", total.amax());
    let unlearned = LatentCode::new(fit.model.code().clone(), nodes.len()).unwrap();
    assert!(unlearned.compute_lower_bound(&counts).unwrap() < fit.log_likelihood);
}

#[test]
fn narrow_tuning_to_a_circle_is_recovered_with_one_turn() {
    // With von Mises curves, a latent variable that turns twice has the same likelihood.
    for seed in 0..8 {
        let mut rng = seeded(seed);
        let peaks =
            Vec::from_iter((0..20).map(|i| (f64::from(i) + rng.random::<f64>()) * TAU / 20.0));
        let code = PopulationCode::von_mises(&peaks, 6.0, 0.005).unwrap();
        let angles = VonMises::with(0.0, 0.0).unwrap().sample(1000, &mut rng).unwrap();
        let counts = code.respond(&angles, &mut rng).unwrap();
        let model = LatentTuning::of(LatentSpace::circle()).fit(&counts).unwrap().model;
        assert!(score_angles(&model, &counts, &angles) > 0.95, "seed {seed}");
    }
}

#[test]
fn a_line_is_recovered_from_rows_of_unequal_durations() {
    let mut rng = seeded(1);
    let peaks = Vec::from_iter((-10..=10).map(|i| f64::from(i) / 4.0));
    let code = PopulationCode::gaussian(&peaks, 0.4, 2.0).unwrap();
    let positions = Normal::with(0.0, 1.0).unwrap().sample(800, &mut rng).unwrap();
    let durations = Vec::from_iter((0..800).map(|row| [0.02, 0.06][row % 2]));
    let [short, long] = [1.0, 3.0]
        .map(|gain| code.with_gains(&[gain; 21]).unwrap().respond(&positions, &mut rng).unwrap());
    let counts = DMatrix::from_fn(800, 21, |row, i| [&short, &long][row % 2][(row, i)]);
    let counts = counts.exposed(&durations);
    let model = LatentTuning::of(LatentSpace::line()).fit(&counts).unwrap().model;
    let means = model.infer_latents(&counts).unwrap().means;
    assert!((means.dot(&positions) / means.norm() / positions.norm()).abs() > 0.97);
    assert_relative_eq!(model.code().rates(0.0).unwrap()[10], 100.0, max_relative = 0.15);
}

#[test]
fn a_prior_over_time_learns_the_step_size_and_lowers_the_error() {
    let (angles, mut counts) = simulate_torus([1, 12, 1500], (0.15, 0.25), 2);
    counts.rows_mut(700, 3).fill(f64::NAN);
    let (rows, class) = (counts.with_missing(), LatentTuning::of(LatentSpace::circle()));
    let series = Series::new(&rows).unwrap().split(&[900, 600]).unwrap();
    let (independent, chain) = (class.fit(&rows).unwrap(), class.fit(&series).unwrap());
    assert!(independent.model.concentrations().is_empty());
    assert_relative_eq!(chain.model.concentrations()[0].powf(-0.5), 0.25, max_relative = 0.15);
    let score = score_angles(&chain.model, &series, &angles);
    assert!(score > 0.93 && score > score_angles(&independent.model, &rows, &angles) + 0.1);
    assert_relative_eq!(
        chain.model.compute_lower_bound(&series).unwrap(),
        chain.log_likelihood,
        max_relative = 1e-12
    );
}

#[test]
fn a_fit_does_not_depend_on_the_thread_count_and_can_be_cancelled() {
    let (_, mut counts) = simulate_torus([1, 8, 700], (1.0, 100.0), 3);
    counts.column_mut(0).fill(0.0);
    let class = LatentTuning::of(LatentSpace::circle());
    let [serial, parallel] = [1, 3].map(|thread_count| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
        pool.install(|| class.fit_with(&counts, FitOptions::new().restarts(2)).unwrap().model)
    });
    assert_eq!(serial, parallel);
    assert_relative_eq!(serial.code().rates(1.0).unwrap()[0], 0.5 / 701.0, max_relative = 0.3);
    let options = FitOptions::new().on_progress(|_| ControlFlow::Break(()));
    assert_eq!(class.fit_with(&counts, options).unwrap().report.stop, Stop::Cancelled);
}

#[test]
fn alignment_finds_the_rotation_and_the_reflection() {
    let angles = [0.1, 2.0, 2.5, 5.0];
    let references = angles.map(|angle: f64| (1.0 - angle).rem_euclid(TAU));
    let alignment = align_angles(&angles, &references).unwrap();
    assert!(alignment.is_reflected);
    assert_close(&[alignment.rotation, alignment.mean_cosine], &[1.0, 1.0], 1e-14);
    assert_close(&angles.map(|angle| alignment.transform_angle(angle)), &references, 1e-14);
    assert_error(align_angles(&angles, &[0.0]), ShapeMismatch, &["references"]);
    assert_error(align_angles(&[0.0, f64::NAN], &[0.0; 2]), InvalidParameter, &["angles[1]"]);
}

#[test]
fn bad_input_gets_a_typed_error() {
    let (_, counts) = simulate_torus([1, 4, 40], (1.0, 100.0), 4);
    let class = LatentTuning::of(LatentSpace::circle());
    for space in [
        LatentSpace::torus(0),
        LatentSpace::torus(5),
        LatentSpace::torus_with_harmonics(1, usize::MAX),
    ] {
        assert_error(LatentTuning::of(space).fit(&counts), InvalidParameter, &["the number of"]);
    }
    assert_error(class.clone().with_node_count(20).fit(&counts), InvalidParameter, &["nodes"]);
    assert_error(
        class.fit_with(&counts, FitOptions::new().restarts(0)),
        InvalidParameter,
        &["restarts"],
    );
    for (value, kind) in [
        (-1.0, OutsideSupport),
        (0.5, OutsideSupport),
        (1e15, OutsideSupport),
        (f64::NAN, NonFiniteInput),
    ] {
        let mut damaged = counts.clone();
        damaged[(7, 2)] = value;
        assert_error(class.fit(&damaged), kind, &["row 7, column 2"]);
    }
    assert_error(class.fit(&(&counts * 0.0)), DegenerateData, &["neurons that fire"]);
    assert_error(class.fit(&counts.rows(0, 5)), DegenerateData, &["at least 6 rows"]);
    assert_error(class.fit(&(&counts * f64::NAN).with_missing()), DegenerateData, &["missing"]);
    assert_error(class.fit(&counts.weighted(&[1.0; 40])), Unsupported, &["weighted"]);
    let model = class.fit(&counts).unwrap().model;
    assert_error(model.infer_latents(&counts.columns(0, 3)), ShapeMismatch, &["neurons"]);
    assert_error(model.clone().with_concentrations([-1.0]), InvalidParameter, &["concentration"]);
    assert_error(
        model.with_rectification(&DMatrix::zeros(3, 1)),
        ShapeMismatch,
        &["rectification"],
    );
}

#[test]
#[ignore = "statistical simulation"]
fn slow_a_torus_is_recovered_on_every_seed() {
    for seed in 100..102 {
        let (angles, counts) = simulate_torus([2, 60, 2000], (0.5, 0.3), seed);
        let (class, series) =
            (LatentTuning::of(LatentSpace::torus(2)), Series::new(&counts).unwrap());
        let scores = [
            score_angles(&class.fit(&counts).unwrap().model, &counts, &angles),
            score_angles(&class.fit(&series).unwrap().model, &series, &angles),
        ];
        println!("seed {seed}: {scores:.3?}");
        assert!(scores[0] > 0.95 && scores[1] > scores[0]);
    }
}

/// The angle of the two leading principal components of the standardized roots of `counts`, after Gaussian smoothing
/// with a standard deviation of 3 rows.
fn compute_principal_angles(counts: &DMatrix<f64>) -> Vec<f64> {
    let last_row = counts.nrows() - 1;
    let mut smoothed = DMatrix::from_fn(counts.nrows(), counts.ncols(), |row, i| {
        let get_root =
            |lag: isize| counts[(row.saturating_add_signed(lag).min(last_row), i)].sqrt();
        (-12..=12).map(|lag| get_root(lag) * (-(lag * lag) as f64 / 18.0).exp()).sum::<f64>()
    });
    for mut column in smoothed.column_iter_mut() {
        column.add_scalar_mut(-column.mean());
        column.normalize_mut();
    }
    let scores = smoothed.svd(true, false).u.unwrap();
    scores.row_iter().map(|row| row[1].atan2(row[0])).collect()
}

#[test]
#[ignore = "needs recordings that may not be passed on: see docs/populations.md"]
fn the_latent_angle_of_head_direction_cells_beats_principal_components() {
    let directory = std::env::var("GOAL_RECORDINGS").expect("GOAL_RECORDINGS names the directory");
    let data = table(&format!("{directory}/head_direction.csv"));
    let (angles, counts) = (data.columns(1, 1).into_owned(), data.columns(2, 19).into_owned());
    let baseline = align_angles(&compute_principal_angles(&counts), angles.as_slice()).unwrap();
    println!("principal components: {:.3}", baseline.mean_cosine);
    assert_abs_diff_eq!(baseline.mean_cosine, 0.83, epsilon = 0.005);
    let lengths =
        Vec::from_iter(data.column(0).as_slice().chunk_by(|a, b| a == b).map(<[f64]>::len));
    let (class, series) = (
        LatentTuning::of(LatentSpace::circle()),
        Series::new(&counts).unwrap().split(&lengths).unwrap(),
    );
    for seed in 10..15 {
        let create_options = || FitOptions::new().seed(seed);
        let scores = [
            score_angles(
                &class.fit_with(&counts, create_options()).unwrap().model,
                &counts,
                &angles,
            ),
            score_angles(
                &class.fit_with(&series, create_options()).unwrap().model,
                &series,
                &angles,
            ),
        ];
        println!("seed {seed}: {scores:.3?}");
        assert!(scores.iter().all(|&score| score >= 0.85));
    }
}
