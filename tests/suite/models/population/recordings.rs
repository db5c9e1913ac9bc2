//! Real spikes, against statsmodels 0.15.0 and hmmlearn 0.3.3.

use goal::prelude::*;
use serde_json::Value;

use crate::support::*;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// The median error of the posterior mean, and the mean log posterior, for single bins, the filter and the smoother.
/// It checks the log-likelihood of the counts too.
fn scores<S: ExponentialFamily>(
    (code, grid, log_likelihood): (&PopulationCode<S>, &Grid, f64),
    kernel: impl Fn(f64) -> f64,
    x: &[f64],
    counts: &Series,
    error: impl Fn(f64) -> f64,
) -> Vec<f64> {
    let decoder = &Decoder::exact(code, grid).unwrap();
    let centres = decoder.grid().centres();
    let mut transition =
        DMatrix::from_fn(centres.len(), centres.len(), |i, j| kernel(centres[j] - centres[i]));
    transition.row_iter_mut().for_each(|mut row| row /= row.sum());
    let chain = MarkovChain::new(&transition).unwrap();
    let tracker = Tracker::new(decoder, &chain).unwrap();
    let each: Vec<_> = centres.iter().map(|&x| code.at(x).unwrap()).collect();
    let flat = DiscreteBelief::with(vec![1.0 / each.len() as f64; each.len()]).unwrap();
    let hmm = StateSpace::new(flat, chain, goal::filtering::Table::new(&each).unwrap()).unwrap();
    assert_abs_diff_eq!(hmm.log_likelihood(counts).unwrap(), log_likelihood, epsilon = 1e-3);
    let score = |actual: goal::Result<Posteriors>| {
        let actual = actual.unwrap();
        [
            median(actual.means().iter().zip(x).map(|(mean, x)| error(mean - x)).collect()),
            actual.assess(x).unwrap().mean_log_posterior,
        ]
    };
    [decoder.decode(counts), tracker.filter(counts), tracker.smooth(counts)]
        .into_iter()
        .flat_map(score)
        .collect()
}

#[test]
fn the_linear_track_matches_the_peers() {
    let data = table("data/linear_track.csv");
    let units = [0, 4, 9, 10, 12, 13, 14, 15, 16, 18, 19, 20, 21, 22, 27, 29, 30];
    let (x, counts) = (data.column(1), data.columns(2, 31).select_columns(&units));
    let ((past, truth), early, late) =
        (x.as_slice().split_at(2225), counts.rows(0, 2225), counts.rows(2225, 2225));
    let fit = Tuning::of(Normal).fit(past, &early).unwrap();
    assert_close(&[fit.log_likelihood], &[-15764.19607], 1e-9);
    assert_eq!(
        fit.model.coefficients().column(2).iter().filter(|&&square| square > 0.0).count(),
        2
    );

    let (grid, late) = (Grid::line(0.0, 430.0, 43).unwrap(), Series::new(&late).unwrap());
    let walk = |step: f64| (-0.5 * (step / 10.64).powi(2)).exp();
    let actual = scores((&fit.model, &grid, -15632.335), walk, truth, &late, f64::abs);
    assert_close(&actual, &[111.5968, -4.0928, 52.1807, -14.9144, 38.3498, -16.4017], 2e-5);
    let maps = RateMaps::of(grid.clone()).smoothing(&[0.0]).fit(past, &early).unwrap();
    let actual = scores((&maps.model, &grid, -14677.528), walk, truth, &late, f64::abs);
    assert_close(&actual, &[109.9479, -4.4851, 33.1505, -13.3842, 24.6619, -15.2023], 2e-5);
}

#[test]
fn the_default_tracker_outperforms_the_peers_and_is_calibrated() {
    let data = table("data/linear_track.csv");
    let (positions, counts) = (data.view((2225, 1), (2225, 1)), data.view((2225, 2), (2225, 31)));
    for cell_count in [30, 43] {
        let grid = Grid::spanning(&data.column(1), cell_count).unwrap();
        let tracker =
            Tracker::fit(&grid, &data.view((0, 1), (2225, 1)), &data.view((0, 2), (2225, 31)))
                .unwrap();
        for posteriors in [tracker.filter(&counts), tracker.smooth(&counts)] {
            let report = posteriors.unwrap().assess(&positions).unwrap();
            assert!(report.median_error <= 20.0 && report.mean_log_posterior > -3.0, "{report:?}");
            let coverage =
                report.coverage.iter().find(|set| (set.level - 0.9).abs() < 1e-9).unwrap();
            assert!((0.85..0.96).contains(&coverage.observed), "{report:?}");
        }
    }
}

/// The table, and the peers' figures for it.
fn recording(name: &str) -> (DMatrix<f64>, Value) {
    let directory = std::env::var("GOAL_RECORDINGS").expect("GOAL_RECORDINGS names the directory");
    let expected: Value = serde_json::from_str(
        &std::fs::read_to_string(format!("{directory}/expected.json")).unwrap(),
    )
    .unwrap();
    (table(&format!("{directory}/{name}")), expected[name].clone())
}

/// The held-out log-posteriors of the Poisson fit, and its held-out log-likelihood.
fn folds(
    family: &Harmonics,
    grid: &Grid,
    x: &DVector<f64>,
    counts: &DMatrix<f64>,
) -> Vec<(Vec<usize>, PopulationCode<Harmonics>, Posteriors)> {
    let fold = |fold: usize| {
        let (test_rows, others): (Vec<_>, Vec<_>) = (0..x.len()).partition(|row| row % 5 == fold);
        let code = Tuning::of(family.clone())
            .fit(&x.select_rows(&others), &counts.select_rows(&others))
            .unwrap()
            .model;
        let actual =
            Decoder::exact(&code, grid).unwrap().decode(&counts.select_rows(&test_rows)).unwrap();
        (test_rows, code, actual)
    };
    (0..5).map(fold).collect()
}

/// Checks the number right, the mean log posterior and the mean top posterior.
fn check_decoding(rows: &[(Vec<f64>, usize)], expected: &Value) {
    let total = |logs: &[f64]| {
        let top = logs.iter().copied().fold(f64::MIN, f64::max);
        (top, top + logs.iter().map(|log| (log - top).exp()).sum::<f64>().ln())
    };
    let correct = rows.iter().filter(|(logs, cell)| logs[*cell] == total(logs).0).count();
    let log: f64 = rows.iter().map(|(logs, cell)| logs[*cell] - total(logs).1).sum();
    let top: f64 = rows.iter().map(|(logs, _)| (total(logs).0 - total(logs).1).exp()).sum();
    assert_eq!(correct as f64, number(&expected["correct"]));
    assert_abs_diff_eq!(
        log / rows.len() as f64,
        number(&expected["mean_log_posterior"]),
        epsilon = 6e-5
    );
    assert_abs_diff_eq!(
        top / rows.len() as f64,
        number(&expected["mean_top_posterior"]),
        epsilon = 6e-5
    );
}

#[test]
#[ignore = "needs recordings that may not be passed on: see docs/populations.md"]
fn cortex_matches_the_peers() {
    for (name, least) in [("v1_gratings.csv", [0.992, -0.025]), ("m1_reach.csv", [0.83, -0.52])] {
        let (data, expected) = recording(name);
        let (x, counts) =
            (data.column(0).map(f64::to_radians), data.columns_range(1..).into_owned());
        for case in
            expected["fits"].as_array().unwrap().iter().filter(|case| case["harmonics"].is_array())
        {
            let orders = numbers(&case["harmonics"]);
            let family = Harmonics::new(orders.iter().map(|&order| order as u16));
            let fit = Tuning::of(family.clone()).fit(&x, &counts).unwrap();
            assert_close(&[fit.log_likelihood], &numbers(&case["log_likelihood"]), 1e-9);
            assert_close(
                &row(&fit.model.coefficients(), 0),
                &numbers(&case["n0_coefficients"]),
                3e-6,
            );
            assert_close(
                &row(&fit.standard_errors, 0),
                &numbers(&case["n0_standard_errors"]),
                6e-6,
            );

            let x = data.column(0).map(|degrees| (degrees % (360.0 / orders[0])).to_radians());
            let grid = Grid::among_angles(x.as_slice()).unwrap();
            let (centres, mut held_out, mut rows) =
                (grid.centres(), 0.0, [(); 3].map(|()| Vec::new()));
            for (test_rows, code, actual) in folds(&family, &grid, &x, &counts) {
                held_out += code
                    .log_likelihood(&x.select_rows(&test_rows), &counts.select_rows(&test_rows))
                    .unwrap();
                let rho = code.rectify(&centres).unwrap().likelihood.rectification().rho.clone();
                for (i, &index) in test_rows.iter().enumerate() {
                    let (exact, cell) =
                        (row(actual.log_probabilities(), i), grid.cell(x[index]).unwrap());
                    let constant: Vec<f64> = exact
                        .iter()
                        .zip(&centres)
                        .map(|(log, &x)| log + code.rates(x).unwrap().sum())
                        .collect();
                    let slope = |x: f64| {
                        family
                            .sufficient_statistic(x)
                            .unwrap()
                            .coords()
                            .iter()
                            .zip(&rho)
                            .map(|(s, rho)| s * rho)
                            .sum::<f64>()
                    };
                    let fitted =
                        constant.iter().zip(&centres).map(|(log, &x)| log - slope(x)).collect();
                    rows.iter_mut()
                        .zip([exact, constant, fitted])
                        .for_each(|(rows, logs)| rows.push((logs, cell)));
                }
            }
            assert_close(
                &[held_out],
                &numbers(&case["cross_validated"]["held_out_log_likelihood"]),
                2e-8,
            );
            let keys =
                case.as_object().unwrap().keys().filter(|key| key.starts_with("cross_validated"));
            keys.zip(&rows).for_each(|(key, rows)| check_decoding(rows, &case[key]));
        }
        let grid = Grid::among_angles(x.as_slice()).unwrap();
        let report = Decoder::cross_validate(&grid, &x, &counts, 5, DecodeOptions::new())
            .unwrap()
            .assess(&x)
            .unwrap();
        assert!(report.accuracy >= least[0] && report.mean_log_posterior >= least[1], "{report}");
        assert!((report.mean_top_posterior - report.accuracy).abs() < 0.05);
    }
}

#[test]
#[ignore = "needs recordings that may not be passed on: see docs/populations.md"]
fn head_direction_matches_the_peers() {
    let (data, expected) = recording("head_direction.csv");
    let (x, counts, case) =
        (data.column(1).into_owned(), data.columns_range(2..).into_owned(), &expected["fits"][0]);
    let (fit, grid) = (Tuning::of(VonMises).fit(&x, &counts).unwrap(), Grid::circle(60).unwrap());
    let p = fit.model.coefficients();
    assert_close(&[fit.log_likelihood], &numbers(&case["log_likelihood"]), 1e-9);
    let peaks = p.row_iter().map(|p| p[2].atan2(p[1]).rem_euclid(std::f64::consts::TAU));
    assert_close(&peaks.collect::<Vec<_>>(), &numbers(&case["preferred_rad"]), 3e-4);
    assert_close(
        &p.row_iter().map(|p| p[1].hypot(p[2])).collect::<Vec<_>>(),
        &numbers(&case["concentration"]),
        3e-4,
    );

    let degrees = |error: f64| error.sin().atan2(error.cos()).abs().to_degrees();
    let (mut errors, mut sectors) = (Vec::new(), Vec::new());
    for (test_rows, _, actual) in folds(&Harmonics::new([1]), &grid, &x, &counts) {
        errors.extend(
            actual.means().iter().zip(&test_rows).map(|(mean, &row)| degrees(mean - x[row])),
        );
        let probabilities = actual.probabilities();
        let sector = |i: usize| {
            row(&probabilities, i).chunks(5).map(|cells| cells.iter().sum::<f64>().ln()).collect()
        };
        sectors.extend(
            test_rows
                .iter()
                .enumerate()
                .map(|(i, &row)| (sector(i), grid.cell(x[row]).unwrap() / 5)),
        );
    }
    assert_close(
        &[median(errors)],
        &numbers(&case["cross_validated"]["median_abs_error_deg"]),
        1e-5,
    );
    check_decoding(&sectors, &case["cross_validated"]["twelve_sectors"]);

    let segments = data.column(0);
    let cut = segments.as_slice().partition_point(|&segment| segment < 79.0);
    let lengths: Vec<_> =
        segments.as_slice()[cut..].chunk_by(|a, b| a == b).map(<[f64]>::len).collect();
    let code = Tuning::of(VonMises).fit(&x.rows(0, cut), &counts.rows(0, cut)).unwrap().model;
    let late = Series::new(&counts.rows_range(cut..)).unwrap().split(&lengths).unwrap();
    let actual = scores(
        (&code, &grid, number(&expected["tracking"]["log_likelihood"])),
        |step| (11.71 * step.cos()).exp(),
        &x.as_slice()[cut..],
        &late,
        degrees,
    );
    let peers = ["single_bin", "filter", "smoother"].map(|key| &expected["tracking"][key]);
    let peers = peers.iter().flat_map(|test_rows| {
        [
            number(&test_rows["median_abs_error_deg"]),
            number(&test_rows["mean_log_posterior_of_true_cell"]),
        ]
    });
    assert_close(&actual, &peers.collect::<Vec<_>>(), 2e-5);
}
