use goal::prelude::*;

use super::{build_latent_state_code, directions};
use crate::support::*;

#[test]
fn bad_counts_are_rejected_with_their_location() {
    let x = directions(4, 40);
    let (grid, counts) = (
        Grid::among_angles(&x).unwrap(),
        build_latent_state_code(6, 0).respond(&x, &mut seeded(0)).unwrap(),
    );
    let (decoder, tracker) =
        (Decoder::fit(&grid, &x, &counts).unwrap(), Tracker::fit(&grid, &x, &counts).unwrap());
    for (value, kind) in [
        (-1.0, ErrorKind::OutsideSupport),
        (2.5, ErrorKind::OutsideSupport),
        (f64::NAN, ErrorKind::NonFiniteInput),
    ] {
        let mut bad = counts.clone();
        bad[(17, 3)] = value;
        let results = [
            Decoder::fit(&grid, &x, &bad).map(drop),
            Decoder::cross_validate(&grid, &x, &bad, 5, DecodeOptions::new()).map(drop),
            Tracker::fit(&grid, &x, &bad).map(drop),
            Tuning::of(VonMises).fit(&x, &bad).map(drop),
            RateMaps::of(grid.clone()).fit(&x, &bad).map(drop),
            FactorTuning::of(VonMises, 1).fit(&x, &bad).map(drop),
            MixtureTuning::of(VonMises, Poisson, 2).fit(&x, &bad).map(drop),
            decoder.decode(&bad).map(drop),
            tracker.filter(&bad).map(drop),
        ];
        results.into_iter().for_each(|result| assert_error(result, kind, &["row 17, column 3"]));
        if value.is_nan() {
            assert_error(
                decoder.decode(&bad.with_missing()),
                ErrorKind::Unsupported,
                &["row 17, column 3"],
            );
        }
    }
    assert_error(
        decoder.decode(&counts.columns(0, 5)),
        ErrorKind::ShapeMismatch,
        &["6 neurons", "5"],
    );
    assert_error(tracker.filter(&[[1; 7]]), ErrorKind::ShapeMismatch, &["6 neurons", "7"]);
    assert_error(
        Decoder::fit(&grid, &x[1..], &counts),
        ErrorKind::ShapeMismatch,
        &["40 stimuli", "39"],
    );
    assert_error(
        decoder.decode(&counts.exposed(&[0.0; 40])),
        ErrorKind::InvalidParameter,
        &["row 0", "duration"],
    );
    assert_error(
        Tuning::of(VonMises).neurons(Binomial::new(99)).fit(&x, &counts.exposed(&[2.0; 40])),
        ErrorKind::Unsupported,
        &["Poisson"],
    );
}

#[test]
fn bad_stimuli_and_sizes_are_rejected() {
    let (counts, invalid) = ([[1, 0], [0, 2], [3, 3]], ErrorKind::InvalidParameter);
    let (line, values) = (Grid::line(0.0, 1.0, 4).unwrap(), Grid::among(&[0.0, 1.0]).unwrap());
    assert_error(
        Decoder::fit(&line, &[0.0, 1.0, 1.5], &counts),
        ErrorKind::OutsideSupport,
        &["row 2", "stimuli"],
    );
    assert_error(
        Decoder::fit(&values, &[0.0, 0.5, 1.0], &counts),
        ErrorKind::OutsideSupport,
        &["row 1", "0.5"],
    );
    assert_error(
        Decoder::fit(&line, &[0.5], &counts[..1]),
        ErrorKind::DegenerateData,
        &["two rows"],
    );
    assert_error(
        Decoder::fit(&line, &[f64::NAN; 3].with_missing(), &counts),
        ErrorKind::DegenerateData,
        &[],
    );
    assert_error(Grid::line(1.0, 1.0, 4), invalid, &["upper end"]);
    assert_error(Grid::circle(usize::MAX), invalid, &["cells"]);
    assert_error(Grid::circle(200).unwrap().by(&Grid::circle(200).unwrap()), invalid, &["16384"]);
    assert_error(
        Tuning::of(Harmonics::new([1, 1])).fit(&[0, 1, 2], &counts),
        invalid,
        &["repeats"],
    );
    assert_error(Tuning::of(Harmonics::new(1..=200)).fit(&[0, 1, 2], &counts), invalid, &["256"]);
    assert_error(Tuning::of(Normal).penalty(-1.0).fit(&[0, 1, 2], &counts), invalid, &["penalty"]);
    assert_error(Tuning::of(Normal).fit(&[0.0, 1e200, 2.0], &counts), ErrorKind::Overflow, &[]);
    assert_error(
        MixtureTuning::of(Normal, Poisson, 0).fit(&[0, 1, 2], &counts),
        invalid,
        &["states"],
    );
    let maps = RateMaps::of(line).fit(&[0.0, 0.5, 1.0], &counts).unwrap().model;
    assert_error(maps.fisher_information(0.3), ErrorKind::Unsupported, &["derivative"]);
}

#[test]
fn odd_recordings_never_panic_or_give_nan() {
    let mut rng = seeded(0);
    for case in 0..60 {
        let (rows, neurons) = (rng.random_range(1..25), rng.random_range(1..7));
        let (height, spread) =
            ([1.0, 3.0, 1e3, 9e15][case % 4], [0.0, 1e-200, 1.0, 1e9, 1e150][case % 5]);
        let counts =
            DMatrix::from_fn(rows, neurons, |_, _| (rng.random::<f64>().powi(3) * height).floor());
        let x: Vec<f64> = (0..rows).map(|_| (4.0 * rng.random::<f64>()).floor() * spread).collect();
        let grid = if case % 3 == 0 {
            Grid::line(0.0, 4.0 * spread + 1e-300, 7)
        } else {
            Grid::spanning(&x, 5)
        }
        .unwrap();
        let decoders = [
            Decoder::fit(&grid, &x, &counts),
            Tuning::of(Normal).fit(&x, &counts).and_then(|fit| Decoder::exact(&fit.model, &grid)),
            RateMaps::of(grid.clone())
                .fit(&x, &counts)
                .and_then(|fit| Decoder::exact(&fit.model, &grid)),
            FactorTuning::of(VonMises, 1)
                .fit(&x, &counts)
                .and_then(|fit| Decoder::exact(&fit.model, &grid)),
            MixtureTuning::of(VonMises, Poisson, 2)
                .fit(&x, &counts)
                .and_then(|fit| Decoder::exact(&fit.model, &grid)),
        ];
        assert!(rows == 1 || height > 1e3 || decoders[0].is_ok(), "case {case}: {:?}", decoders[0]);
        let tracked = Tracker::fit(&grid, &x, &counts).and_then(|tracker| tracker.filter(&counts));
        for actual in
            decoders.into_iter().map(|decoder| decoder?.decode(&counts)).chain([tracked]).flatten()
        {
            assert_close(actual.probabilities().column_sum().as_slice(), &vec![1.0; rows], 1e-9);
            assert!(actual.assess(&x).unwrap().median_error.is_finite(), "case {case}");
        }
    }
}
