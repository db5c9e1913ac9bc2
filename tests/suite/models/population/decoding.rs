use std::f64::consts::{PI, TAU};

use goal::prelude::*;

use super::{build_latent_state_code, directions, space_angles_evenly};
use crate::support::*;

#[test]
#[ignore = "statistical simulation"]
fn slow_the_default_is_calibrated_where_the_textbook_is_not() {
    for (seed, rows) in [(0, 160), (1, 400), (2, 1200)] {
        let (truth, mut rng) = (build_latent_state_code(30, seed), seeded(seed));
        let (x, later) = (directions(8, rows), directions(8, 4000));
        let [counts, fresh] = [&x, &later].map(|x| truth.respond(x, &mut rng).unwrap());
        let grid = Grid::among_angles(&x).unwrap();
        let assess = |decoder: &Decoder| decoder.decode(&fresh).unwrap().assess(&later).unwrap();
        let textbook =
            Decoder::exact(&Tuning::of(VonMises).fit(&x, &counts).unwrap().model, &grid).unwrap();
        let (ours, plain) = (assess(&Decoder::fit(&grid, &x, &counts).unwrap()), assess(&textbook));
        assert!(plain.mean_top_posterior > plain.accuracy + 0.1, "{plain}");
        assert!(
            ours.accuracy > plain.accuracy && ours.mean_log_posterior > plain.mean_log_posterior
        );
        assert!(
            (ours.mean_top_posterior - ours.accuracy).abs() < 1.2 / (rows as f64).sqrt(),
            "{ours}"
        );
        let tempered = assess(&textbook.calibrate(&later, &fresh).unwrap());
        assert!(
            tempered.mean_log_posterior > plain.mean_log_posterior + 0.1,
            "{tempered}\n{plain}"
        );
        assert!(
            (tempered.mean_top_posterior - tempered.accuracy).abs()
                < 0.5 * (plain.mean_top_posterior - plain.accuracy),
            "{tempered}"
        );
    }
}

#[test]
#[ignore = "statistical simulation"]
fn slow_the_true_code_has_the_coverage_that_it_claims() {
    let (code, x) =
        (PopulationCode::von_mises(&[0.0, 0.5, 3.0], 1.0, 2.0).unwrap(), directions(24, 24_000));
    let counts = code.respond(&x, &mut seeded(0)).unwrap();
    let posteriors =
        Decoder::exact(&code, &Grid::among_angles(&x).unwrap()).unwrap().decode(&counts).unwrap();
    let report = posteriors.assess(&x).unwrap();
    assert!((report.accuracy - report.mean_top_posterior).abs() < 0.01);
    assert!(
        report
            .coverage
            .iter()
            .all(|set| set.claimed >= set.level && (set.observed - set.claimed).abs() < 0.013)
    );
    let held = (0..x.len())
        .filter(|&row| posteriors.credible_set(row, 0.5).unwrap().contains(&(row % 24)));
    assert_eq!(held.count() as f64 / x.len() as f64, report.coverage[4].observed);

    let (probabilities, medians) = (posteriors.probabilities(), posteriors.medians());
    for row in 0..200 {
        let arc = |a: f64, b: f64| PI - ((a - b).abs() - PI).abs();
        let cost = |guess: f64| {
            space_angles_evenly(24)
                .iter()
                .zip(probabilities.row(row).iter())
                .map(|(&x, p)| p * arc(x, guess))
                .sum::<f64>()
        };
        assert!(
            space_angles_evenly(24)
                .into_iter()
                .all(|guess| cost(guess) >= cost(medians[row]) - 1e-12)
        );
    }
}

#[test]
fn angles_work_across_the_cut() {
    let code = PopulationCode::von_mises(&space_angles_evenly(12), 2.0, 5.0).unwrap();
    let mut rng = seeded(0);
    let x: Vec<f64> = (0..1500).map(|_| rng.random_range(-TAU..TAU)).collect();
    let decoder = Decoder::fit(
        &Grid::spanning_angles(&x, 60).unwrap(),
        &x,
        &code.respond(&x, &mut rng).unwrap(),
    )
    .unwrap();
    let near: Vec<f64> = (0..200).map(|i| [-0.01, 0.01, PI, -PI][i % 4]).collect();
    let posteriors = decoder.decode(&code.respond(&near, &mut rng).unwrap()).unwrap();
    assert!(posteriors.assess(&near).unwrap().median_error < 0.08);
    assert!(posteriors.means().iter().zip(&near).all(|(mean, x)| (mean - x).cos() > 0.9));
    assert_eq!(Grid::among_angles(&[-PI, PI, 0.0, TAU, -1e-9]).unwrap().cells(), 2);
}

#[test]
fn silence_and_unvisited_cells_leave_a_proper_posterior() {
    let x: Vec<f64> = (0..200).map(|i| f64::from(i % 50)).collect();
    let code = PopulationCode::gaussian(&[10.0, 25.0, 40.0], 60.0, 5.0).unwrap();
    let counts = code.respond(&x, &mut seeded(0)).unwrap().insert_column(3, 0.0);
    for noise in [Noise::Poisson, Noise::Correlated] {
        let decoder = Decoder::fit_with(
            &Grid::line(0.0, 100.0, 20).unwrap(),
            &x,
            &counts,
            DecodeOptions::new().noise(noise),
        )
        .unwrap();
        let rows = [[0.0, 5.0, 1.0, 0.0], [0.0, 5.0, 1.0, 40.0], [0.0; 4], [1e6; 4], [f64::NAN; 4]];
        let actual = decoder.decode(&rows.with_missing()).unwrap().probabilities();
        assert!(actual.min() > 0.0);
        assert_close(actual.column_sum().as_slice(), &[1.0; 5], 1e-12);
        assert_close(&row(&actual, 0), &row(&actual, 1), 1e-9);
        // With no counts the posterior is the prior, which gives half a row to the ten unvisited cells.
        let expected =
            [[200.5; 10], [0.5; 10]].concat().iter().map(|x| x / 2010.0).collect::<Vec<_>>();
        assert_close(&row(&actual, 4), &expected, 1e-12);
    }
    let mute = Decoder::fit(&Grid::classes(3).unwrap(), &[0, 1], &[[0, 0], [0, 0]]).unwrap();
    assert_close(
        mute.decode(&[[2, 0]]).unwrap().probabilities().as_slice(),
        &[1.0 / 3.0; 3],
        1e-12,
    );
}

#[test]
fn windows_and_planes_are_decoded() {
    let bell = PopulationCode::gaussian(&[0.0, 0.5, 1.0], 0.1, 6.0).unwrap();
    let (code, mut rng) = (bell.times(&bell).unwrap(), seeded(0));
    let x = DMatrix::from_fn(1500, 2, |_, _| rng.random::<f64>());
    let durations: Vec<f64> = (0..1500).map(|i| [0.1, 0.5, 2.0][i % 3]).collect();
    let draw = |i: usize| {
        code.with_gains(&[durations[i]; 9])
            .unwrap()
            .respond(&x.rows(i, 1), &mut rng)
            .unwrap()
            .row(0)
            .into_owned()
    };
    let counts = DMatrix::from_rows(&(0..1500).map(draw).collect::<Vec<_>>());
    let (grid, counts) = (Grid::spanning(&x, 8).unwrap(), counts.exposed(&durations));
    let best = Decoder::exact(&code, &grid).unwrap().decode(&counts).unwrap().assess(&x).unwrap();
    let actual = Decoder::cross_validate(&grid, &x, &counts, 3, DecodeOptions::new())
        .unwrap()
        .assess(&x)
        .unwrap();
    assert!(actual.mean_log_posterior > best.mean_log_posterior - 0.2, "{actual}\n{best}");
    assert!(actual.median_error < 1.15 * best.median_error);
}

#[test]
fn a_tracker_is_the_filter_in_batches_online_and_by_sequence() {
    let chain =
        MarkovChain::new(&matrix![0.95, 0.05, 0.0; 0.0, 0.95, 0.05; 0.05, 0.0, 0.95]).unwrap();
    let (code, mut rng) =
        (PopulationCode::categorical(&dmatrix![1.0, 0.3, 0.3; 0.3, 1.0, 0.5]).unwrap(), seeded(0));
    let path: Vec<f64> =
        chain.chain(0, &mut rng).unwrap().take(4000).map(|state| state.unwrap()[0]).collect();
    let (grid, counts) = (Grid::classes(3).unwrap(), code.respond(&path, &mut rng).unwrap());
    let best = Tracker::new(&Decoder::exact(&code, &grid).unwrap(), &chain).unwrap();
    let table = goal::filtering::Table::new(&[0, 1, 2].map(|k| code.at(k).unwrap())).unwrap();
    let hmm = StateSpace::new(DiscreteBelief::with([1.0 / 3.0; 3]).unwrap(), chain, table).unwrap();
    assert_close(
        best.smooth(&counts).unwrap().probabilities().as_slice(),
        hmm.smooth(&counts).unwrap().probabilities().as_slice(),
        1e-10,
    );

    let learned = Tracker::fit(&grid, &path[..2000], &counts.rows(0, 2000)).unwrap();
    let late = counts.rows(2000, 2000);
    let score = |tracker: &Tracker| {
        tracker.filter(&late).unwrap().assess(&path[2000..]).unwrap().mean_log_posterior
    };
    assert!(score(&learned) > score(&best) - 0.05);
    let (twice, mut online) = (
        learned.filter(&Series::join(&[late, late]).unwrap()).unwrap().probabilities(),
        learned.online().unwrap(),
    );
    for step in 0..50 {
        assert_close(
            online.advance(&late.rows(step, 1)).unwrap().probabilities().as_slice(),
            &row(&twice, 2000 + step),
            1e-10,
        );
    }
}

#[test]
fn stimuli_in_step_with_the_folds_are_still_decoded() {
    let x = directions(10, 300);
    let counts = PopulationCode::von_mises(&space_angles_evenly(20), 1.5, 3.0)
        .unwrap()
        .respond(&x, &mut seeded(0))
        .unwrap();
    let grid = Grid::among_angles(&x).unwrap();
    assert!(
        Decoder::cross_validate(&grid, &x, &counts, 5, DecodeOptions::new())
            .unwrap()
            .assess(&x)
            .unwrap()
            .accuracy
            > 0.9
    );

    let decoder = Decoder::fit(&grid, &x, &counts.exposed(&[0.5; 300])).unwrap();
    assert_error(decoder.decode(&counts), ErrorKind::InvalidParameter, &["exposed"]);
    let masked = decoder.with_prior(&[0.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]).unwrap();
    let actual = masked.decode(&counts.exposed(&[0.5; 300])).unwrap().probabilities();
    assert_close(&[actual.column(0).sum(), actual.sum()], &[0.0, 300.0], 1e-12);
    assert_error(Grid::among_angles(&[0.0, 90.0, 180.0]), ErrorKind::OutsideSupport, &["degrees"]);
}

#[test]
fn unvisited_cells_get_little_of_the_posterior() {
    let angles: Vec<f64> = (0..1500).map(|row| 0.07 * f64::from(row)).collect();
    let positions: Vec<[f64; 2]> = angles.iter().map(|angle| [angle.cos(), angle.sin()]).collect();
    let code = PopulationCode::von_mises(&space_angles_evenly(16), 4.0, 0.02).unwrap();
    let [training, test] = [0, 1].map(|seed| code.respond(&angles, &mut seeded(seed)).unwrap());
    let grid = Grid::spanning(&positions, 9).unwrap();
    let visited: std::collections::BTreeSet<_> =
        positions.iter().map(|&x| grid.cell(x).unwrap()).collect();
    let posteriors = Decoder::fit(&grid, &positions, &training).unwrap().decode(&test).unwrap();
    let probabilities = posteriors.probabilities();
    assert!(visited.iter().map(|&cell| probabilities.column(cell).mean()).sum::<f64>() > 0.99);
}

#[test]
fn a_few_stimuli_off_the_grid_are_assessed_and_counted() {
    let code = PopulationCode::gaussian(&[0.0, 3.0, 6.0, 9.0], 4.0, 8.0).unwrap();
    let mut x: Vec<f64> = (0..200).map(|row| f64::from(row % 100) / 11.0).collect();
    let counts = code.respond(&x, &mut seeded(0)).unwrap();
    let decoder = Decoder::fit(&Grid::spanning(&x, 10).unwrap(), &x, &counts).unwrap();
    let posteriors = decoder.decode(&counts).unwrap();
    let expected = posteriors.assess(&x).unwrap();
    (x[0], x[99]) = (-0.05, 9.1);
    let observed = posteriors.assess(&x).unwrap();
    assert_eq!((expected.off_grid_count, observed.off_grid_count), (0, 2));
    assert_eq!(observed.mean_log_posterior, expected.mean_log_posterior);
    let rescaled: Vec<f64> = x.iter().map(|x| 100.0 * x).collect();
    assert_error(posteriors.assess(&rescaled), ErrorKind::OutsideSupport, &[]);
}

#[test]
fn weights_keep_the_order_of_a_series() {
    let angles: Vec<f64> = (0..300).map(|row| 0.04 * f64::from(row)).collect();
    let counts = build_latent_state_code(8, 0).respond(&angles, &mut seeded(0)).unwrap();
    let (grid, series) = (Grid::circle(12).unwrap(), Series::new(&counts).unwrap());
    let decode =
        |decoder: goal::Result<Decoder>| decoder.unwrap().decode(&counts).unwrap().probabilities();
    let expected = decode(Decoder::fit(&grid, &angles, &series));
    for weight in [1.0, 1.0 / 300.0] {
        let observed = decode(Decoder::fit(&grid, &angles, &series.weighted(&[weight; 300])));
        assert_close(observed.as_slice(), expected.as_slice(), 1e-6);
    }
}
