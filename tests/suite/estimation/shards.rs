//! Data in chunks, shards and streams.

use goal::prelude::*;

use crate::support::{assert_close, assert_error, blobs, iris, table};

fn split_into_chunks(data: &DMatrix<f64>, rows: usize) -> Vec<DMatrix<f64>> {
    (0..data.nrows())
        .step_by(rows)
        .map(|first| data.rows(first, rows.min(data.nrows() - first)).into())
        .collect()
}

fn pair(first: f64, second: f64, weight: f64) -> Point<Standard, Mixture<MultivariateNormal>> {
    let part =
        |x: f64| MultivariateNormal::with(&dvector![x, -x], &dmatrix![1.0, 0.3; 0.3, 2.0]).unwrap();
    Mixture::with([weight, 1.0 - weight], &[part(first), part(second)]).unwrap()
}

fn plain_steps(count: usize) -> FitOptions<'static> {
    FitOptions::new().accelerate(false).tolerance(0.0).max_iterations(count)
}

#[test]
fn em_over_chunks_is_em_in_memory() {
    for seed in 0..20 {
        let (data, start) =
            (pair(0.0, 2.0, 0.3).sample(3000, &mut seeded(seed)).unwrap(), pair(-1.0, 1.0, 0.5));
        let whole = start.refit(&data).unwrap();
        for rows in [7, 750, 1500] {
            let chunks = split_into_chunks(&data, rows);
            let fit = start.refit_chunks(|| &chunks, FitOptions::new()).unwrap();
            assert_close(fit.model.coords(), whole.model.coords(), 1e-9);
            assert_close(&[fit.bic()], &[whole.bic()], 1e-12);
        }
    }
}

#[test]
fn chunks_may_have_weights_missing_values_offsets_and_nothing_in_them() {
    let mut data = pair(0.0, 3.0, 0.3).sample(900, &mut seeded(0)).unwrap().add_scalar(1e6);
    data.view_mut((100, 0), (100, 1)).fill(f64::NAN);
    data.rows_mut(300, 105).fill(f64::NAN);
    let weights: Vec<f64> = (0..900)
        .map(|row| f64::from(row % 3 * i32::from(row / 100 != 6) * (1 + row / 100)))
        .collect();
    let near = |x: f64| {
        MultivariateNormal::with(&dvector![1e6 + x, 1e6], &DMatrix::identity(2, 2)).unwrap()
    };
    let start = Mixture::with([0.5, 0.5], &[near(0.0), near(2.0)]).unwrap();
    let whole = start.em_steps(&data.weighted(&weights).with_missing(), 10).unwrap();

    let mut chunks = split_into_chunks(&data, 100);
    chunks.push(DMatrix::zeros(0, 2));
    let weighted: Vec<_> = chunks
        .iter()
        .zip(weights.chunks(100).chain([&[][..]]))
        .map(|(x, w)| x.weighted(w))
        .collect();
    let fit =
        start.refit_chunks(|| weighted.iter().map(Observations::with_missing), plain_steps(10));
    assert_close(fit.unwrap().model.coords(), whole.coords(), 1e-8);
}

#[test]
fn a_fit_from_scratch_finds_the_optimum_of_the_fit_in_memory() {
    let chunks = split_into_chunks(&iris(), 40);
    let fit = Mixture::of(MultivariateNormal::new(4), 3)
        .fit_chunks(|| &chunks, FitOptions::new())
        .unwrap();
    assert_abs_diff_eq!(fit.bic(), 580.839, epsilon = 1e-3);
    let chunks = split_into_chunks(&table("data/wine.csv").columns(0, 13).into(), 5);
    let fit = FactorAnalysis::of(13, 3).fit_chunks(|| &chunks, FitOptions::new()).unwrap();
    assert_abs_diff_eq!(fit.log_likelihood, -3414.136, epsilon = 1e-3);

    // Sorted, and more than the sample holds.
    let data = blobs(
        &[(&[0.0, 0.0], 1.0, 150_000), (&[3.0, 0.0], 1.0, 50_000), (&[0.0, 9.0], 0.5, 500)],
        0,
    );
    let (family, chunks) =
        (Mixture::of(MultivariateNormal::new(2), 3), split_into_chunks(&data, 30_000));
    let fit = family.fit_chunks(|| &chunks, FitOptions::new()).unwrap();
    assert_abs_diff_eq!(
        fit.log_likelihood,
        family.fit(&data).unwrap().log_likelihood,
        epsilon = 1e-4
    );
    let streamed = family.fit_stream(&chunks, FitOptions::new()).unwrap();
    assert_abs_diff_eq!(
        streamed.log_likelihood(&data).unwrap(),
        fit.log_likelihood,
        epsilon = 50.0
    );

    let truth = FactorAnalysis::with(
        &[5.0; 9],
        &DMatrix::from_fn(9, 2, |i, j| ((i + j) % 3) as f64),
        &[0.5; 9],
    );
    let data = truth.unwrap().sample(150_000, &mut seeded(0)).unwrap();
    let (family, chunks) = (FactorAnalysis::of(9, 2), split_into_chunks(&data, 40_000));
    let fit = family.fit_chunks(|| &chunks, FitOptions::new()).unwrap();
    assert_abs_diff_eq!(
        fit.log_likelihood,
        family.fit(&data).unwrap().log_likelihood,
        epsilon = 1e-4
    );
}

#[test]
fn a_hidden_markov_model_learns_from_chunks_of_whole_sequences() {
    let model = |low: f64, stay: f64| {
        Hmm::with(
            [0.5, 0.5],
            &matrix![stay, 1.0 - stay; 0.2, 0.8],
            &[low, 8.0].map(|rate| Poisson::with(rate).unwrap()),
        )
        .unwrap()
    };
    let sequences: Vec<_> =
        (0..400).map(|seed| model(2.0, 0.9).sample(100, &mut seeded(seed)).unwrap()).collect();
    let (start, series) = (model(4.0, 0.5), Series::join(&sequences).unwrap());
    let whole = start.refit(&series).unwrap();
    let fit =
        start.refit_chunks(|| sequences.chunks(30).map(Series::join), FitOptions::new()).unwrap();
    assert_relative_eq!(fit.model.transition(), whole.model.transition(), epsilon = 1e-9);
    assert_relative_eq!(fit.bic(), whole.bic(), max_relative = 1e-12);

    let (mut merged, mut learner) = (start.statistics(&sequences[0]).unwrap(), start.online_em());
    sequences[1..]
        .iter()
        .for_each(|sequence| merged.merge(&start.statistics(sequence).unwrap()).unwrap());
    assert_relative_eq!(
        merged.maximize().unwrap().transition(),
        start.em_step(&series).unwrap().transition(),
        epsilon = 1e-12
    );
    sequences.iter().for_each(|sequence| learner.update(sequence).unwrap());
    assert_relative_eq!(
        learner.model().unwrap().transition(),
        whole.model.transition(),
        epsilon = 0.01
    );
}

#[test]
fn merged_statistics_are_one_step_of_em() {
    let (data, start) =
        (pair(0.0, 2.0, 0.3).sample(500, &mut seeded(0)).unwrap(), pair(-1.0, 1.0, 0.5));
    let mut merged = start.statistics(&DMatrix::<f64>::zeros(0, 2)).unwrap();
    assert_error(merged.maximize(), ErrorKind::DegenerateData, &["no observations"]);
    split_into_chunks(&data, 499)
        .iter()
        .for_each(|shard| merged.merge(&start.statistics(shard).unwrap()).unwrap());
    assert_close(
        merged.maximize().unwrap().coords(),
        start.em_step(&data).unwrap().coords(),
        1e-12,
    );
    assert_close(
        &[merged.log_likelihood(), merged.observations()],
        &[start.log_likelihood(&data).unwrap(), 500.0],
        1e-12,
    );
    assert_error(
        merged.merge(&pair(0.0, 1.0, 0.5).statistics(&data).unwrap()),
        ErrorKind::ShapeMismatch,
        &["one model"],
    );

    let about_zero = |offset: f64| {
        Normal::with(0.0, 1.0)
            .unwrap()
            .statistics(&[offset - 1.0, offset + 1.0])
            .unwrap()
            .maximize()
    };
    assert_relative_eq!(about_zero(1000.3).unwrap().variance(), 1.0, epsilon = 1e-9);
    assert_error(about_zero(1e7 + 0.3), ErrorKind::DegenerateData, &["too far"]);
}

#[test]
fn one_pass_comes_close_to_the_maximum() {
    let (data, start) =
        (pair(0.0, 2.0, 0.3).sample(300_000, &mut seeded(0)).unwrap(), pair(-1.0, 1.0, 0.5));
    let best = start.refit(&data).unwrap().log_likelihood;
    let online = |rows: usize| {
        let mut learner = start.online_em();
        split_into_chunks(&data, rows).iter().for_each(|chunk| learner.update(chunk).unwrap());
        assert_error(
            learner.update(&[[0.0, 0.0], [1.0, f64::NAN]]),
            ErrorKind::NonFiniteInput,
            &["row 1"],
        );
        assert_eq!(learner.observations(), 300_000.0);
        learner.model().unwrap()
    };
    assert_close(online(100).coords(), online(300_000).coords(), 1e-9);
    // The truth itself is 5.5 nats below, on average: half the number of parameters.
    let streamed =
        start.manifold().fit_stream(split_into_chunks(&data, 7000), FitOptions::new()).unwrap();
    let gaps = [online(5000), streamed].map(|model| best - model.log_likelihood(&data).unwrap());
    assert!(gaps.iter().all(|gap| (0.0..5.5).contains(gap)), "{gaps:?}");

    let late: Vec<f64> = (0..300_000).map(|i| 1e6 + f64::from(i / 200_000 * (i % 7))).collect();
    let streamed = Normal.fit_stream(late.chunks(999), FitOptions::new()).unwrap();
    assert_close(streamed.coords(), Normal.fit(&late).unwrap().model.coords(), 1e-10);

    let counts: Vec<u32> = (0..200_000).map(|i| i / 1000).collect();
    let rate = Poisson.fit_stream(counts.chunks(999), FitOptions::new()).unwrap().rate();
    assert_relative_eq!(rate, 99.5, epsilon = 1e-10);

    let truth = FactorAnalysis::with(
        &[5.0; 6],
        &DMatrix::from_fn(6, 2, |i, j| ((i + j) % 3) as f64),
        &[0.5; 6],
    )
    .unwrap();
    let data = truth.sample(300_000, &mut seeded(0)).unwrap();
    let streamed =
        truth.manifold().fit_stream(split_into_chunks(&data, 7000), FitOptions::new()).unwrap();
    assert!(streamed.log_likelihood(&data).unwrap() > truth.log_likelihood(&data).unwrap());
}

#[test]
fn bad_chunks_are_reported() {
    let (start, options) = (Poisson::with(1.0).unwrap(), FitOptions::new);
    let chunks = [vec![1.0, 2.0], vec![], vec![3.0, -1.0]];
    assert_error(start.refit_chunks(|| &chunks, options()), ErrorKind::OutsideSupport, &["row 3"]);
    assert_error(Poisson.fit_chunks(|| &chunks, options()), ErrorKind::OutsideSupport, &["row 3"]);
    assert_error(Poisson.fit_stream(&chunks, options()), ErrorKind::OutsideSupport, &["row 3"]);
    let unreadable = || [Ok(vec![1.0]), Err(std::io::Error::other("the disk is gone"))];
    assert_error(
        Poisson.fit_chunks(unreadable, options()),
        ErrorKind::BadFile,
        &["chunk 1", "the disk is gone"],
    );
    assert_error(Poisson.fit_stream(unreadable(), options()), ErrorKind::BadFile, &["chunk 1"]);
    let ragged = [vec![vec![1.0]], vec![vec![1.0, 2.0]]];
    assert_error(
        Poisson.fit_chunks(|| &ragged, options()),
        ErrorKind::ShapeMismatch,
        &["chunk 1", "columns"],
    );
    assert_error(
        Poisson.fit_chunks(|| &chunks[..0], options()),
        ErrorKind::DegenerateData,
        &["no observations"],
    );
    assert_error(
        Poisson.fit_stream(&chunks[..0], options()),
        ErrorKind::DegenerateData,
        &["no rows"],
    );
    let mut once = Some(&chunks[0]);
    assert_error(
        start.refit_chunks(|| once.take(), options()),
        ErrorKind::ShapeMismatch,
        &["anew"],
    );
    let blank = [[[1.0, f64::NAN]], [[2.0, f64::NAN]]];
    let fit = Replicated::new(Poisson, 2)
        .fit_chunks(|| blank.iter().map(Observations::with_missing), options());
    assert_error(fit, ErrorKind::DegenerateData, &["column 1"]);
}

#[test]
fn events_too_rare_for_the_sample_do_not_end_a_fit() {
    let mut rows = Mixture::with(
        [0.5, 0.5],
        &[1.0, 9.0].map(|rate| Point::new(Replicated::new(Poisson, 2), [rate, 0.0]).unwrap()),
    )
    .unwrap()
    .sample(3_000_000, &mut seeded(0))
    .unwrap();
    rows[(2_999_001, 1)] = 1.0;
    let (family, chunks) =
        (Mixture::of(Replicated::new(Poisson, 2), 2), split_into_chunks(&rows, 100_000));
    let best = family.fit_chunks(|| &chunks, FitOptions::new()).unwrap().log_likelihood;
    assert_abs_diff_eq!(family.fit(&rows).unwrap().log_likelihood, best, epsilon = 1e-3);
    let streamed = family.fit_stream(&chunks, FitOptions::new()).unwrap();
    assert_abs_diff_eq!(streamed.log_likelihood(&rows).unwrap(), best, epsilon = 3.0);

    let family = MultivariateNormal::diagonal(2);
    let fit = family.fit_chunks(|| &chunks, FitOptions::new()).unwrap();
    assert_close(fit.model.coords(), family.fit(&rows).unwrap().model.coords(), 1e-12);

    // Each column is rare in one cluster, so a sample has no row with both.
    let cell = |i: usize, j: usize| {
        f64::from(if j < 24 {
            (j < 12) == i.is_multiple_of(2)
        } else {
            i % 2 == j % 2 && i % 6 < 2 || i == 77
        })
    };
    let bits = DMatrix::from_fn(200_000, 26, cell);
    let fit = Mixture::of(Replicated::new(Bernoulli, 26), 2).fit(&bits).unwrap();
    assert_eq!(fit.model.classify(&bits.rows(76, 2)).unwrap(), [1, 0]);
}

#[test]
fn a_sorted_stream_keeps_a_good_start() {
    let truth = Mixture::with([0.3, 0.7], &[0.0, 3.0].map(|mean| Normal::with(mean, 1.0).unwrap()))
        .unwrap();
    let mut values = truth.sample(30_000, &mut seeded(0)).unwrap().as_slice().to_vec();
    values.sort_by(f64::total_cmp);
    let mut learner = truth.online_em();
    values.chunks(700).for_each(|chunk| learner.update(chunk).unwrap());
    assert!(
        learner.model().unwrap().log_likelihood(&values).unwrap()
            > truth.log_likelihood(&values).unwrap() - 5.0
    );

    let states = [2.0, 6.0].map(|rate| Poisson::with(rate).unwrap());
    let truth = Hmm::with([0.5, 0.5], &matrix![0.97, 0.03; 0.03, 0.97], &states).unwrap();
    let mut sequences: Vec<_> =
        (0..1500).map(|seed| truth.sample(12, &mut seeded(seed)).unwrap()).collect();
    sequences.sort_by(|a, b| a.sum().total_cmp(&b.sum()));
    let (mut learner, series) = (truth.online_em(), Series::join(&sequences).unwrap());
    sequences.iter().for_each(|sequence| learner.update(sequence).unwrap());
    assert!(
        learner.model().unwrap().log_likelihood(&series).unwrap()
            > truth.log_likelihood(&series).unwrap() - 20.0
    );
}

#[test]
fn chunks_of_weight_zero_are_ignored_in_any_position() -> goal::Result<()> {
    let values = [0.5, 1.0, 2.0, 1.5, 0.7, 9.0, 11.0, 10.0, 9.5, 3.0, 12.0, 10.5];
    let family = Mixture::of(Gamma, 2);
    for zeros in [0..3, 3..6, 9..12] {
        let mut weights = [5.0; 12];
        weights[zeros].fill(0.0);
        let chunks = || values.chunks(3).zip(weights.chunks(3)).map(|(x, w)| x.weighted(w));
        let expected = family.fit(&values.weighted(&weights))?.log_likelihood;
        let actual = family.fit_chunks(chunks, FitOptions::new())?.log_likelihood;
        assert_relative_eq!(actual, expected, epsilon = 1e-6);
    }
    Ok(())
}
