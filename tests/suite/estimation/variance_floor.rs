//! The variance floor: tables on which the likelihood is unbounded without it.

use goal::prelude::*;

use crate::support::*;

const ROW_COUNT: usize = 360;

/// Row `i` is in cluster `i % 3`, whose mean in each column is 0, 1 or 2 times `separation`.
fn draw_clusters(shape: (usize, usize), separation: f64, seed: u64) -> DMatrix<f64> {
    let (rng, noise) = (&mut seeded(seed), Normal::with(0.0, 1.0).unwrap());
    DMatrix::from_fn(shape.0, shape.1, |i, j| {
        separation * ((i + 2 * j) % 3) as f64 + rng.sample(&noise)
    })
}

fn append_column(data: &DMatrix<f64>, cell: impl FnMut(usize, usize) -> f64) -> DMatrix<f64> {
    let mut wider = data.clone().insert_column(data.ncols(), 0.0);
    wider.set_column(data.ncols(), &DVector::from_fn(data.nrows(), cell));
    wider
}

/// The name, the rows and the component count of each table.
fn build_degenerate_tables(separation: f64, seed: u64) -> Vec<(&'static str, DMatrix<f64>, usize)> {
    let (base, rng) = (draw_clusters((ROW_COUNT, 5), separation, seed), &mut seeded(seed + 100));
    let binary = append_column(&base, |i, _| f64::from(rng.random_bool([0.0, 0.4, 0.8][i % 3])));
    let one_hot = (0..3)
        .fold(base.clone(), |data, level| append_column(&data, |i, _| f64::from(i % 3 == level)));
    let mut shares = base.map(|x| (x / separation).exp());
    for mut row in shares.row_iter_mut() {
        row /= row.sum();
    }
    let mut outlier = base.clone();
    outlier[(7, 1)] = -9999.0;
    let ratings = base.map(|x| (3.0 + 0.5 * (x - separation)).round().clamp(1.0, 5.0));
    vec![
        ("binary column", binary, 3),
        ("one-hot columns", one_hot, 3),
        ("shares", shares, 3),
        ("outlier", outlier, 4),
        ("ratings", ratings, 3),
        ("clipped", base.map(|x| (x - 1.0).max(0.0)), 3),
        ("constant column", append_column(&base, |_, _| 7.0), 3),
    ]
}

fn fit_labels(data: &DMatrix<f64>, component_count: usize) -> [Vec<usize>; 2] {
    let full = Mixture::of(MultivariateNormal::new(data.ncols()), component_count);
    let diagonal = Mixture::of(MultivariateNormal::diagonal(data.ncols()), component_count);
    [
        full.fit(data).unwrap().model.classify(data).unwrap(),
        diagonal.fit(data).unwrap().model.classify(data).unwrap(),
    ]
}

#[test]
fn degenerate_tables_are_clustered_in_any_units() {
    let mut tables = build_degenerate_tables(30.0, 1);
    tables.extend(build_degenerate_tables(3.5, 2));
    tables.push(("more columns than rows", draw_clusters((45, 120), 30.0, 3), 3));
    for (name, data, component_count) in tables {
        let expected: Vec<usize> = (0..data.nrows()).map(|row| row % 3).collect();
        let mut scaled = data.clone();
        scaled.column_mut(data.ncols() - 1).scale_mut(1e-5);
        let scaled_labels = fit_labels(&scaled, component_count);
        for (labels, scaled_labels) in fit_labels(&data, component_count).iter().zip(scaled_labels)
        {
            let index = compute_adjusted_rand_index(labels, &expected);
            assert!(index > 0.85, "{name}: {index}");
            assert!(compute_adjusted_rand_index(labels, &scaled_labels) > 1.0 - 1e-9, "{name}");
        }
    }
}

#[test]
fn the_digits_are_clustered() {
    let digits = table("data/digits.csv");
    let expected: Vec<usize> = digits.column(64).iter().map(|&digit| digit as usize).collect();
    let [full, diagonal] = fit_labels(&digits.columns(0, 64).into(), 10);
    assert!(compute_adjusted_rand_index(&full, &expected) > 0.5);
    assert!(compute_adjusted_rand_index(&diagonal, &expected) > 0.4);
}

/// Two clusters, with a column of zeros and ones that is constant in the first.
fn draw_binary_table() -> DMatrix<f64> {
    let data = blobs(&[(&[0.0], 1.0, 3000), (&[12.0], 1.0, 3000)], 0);
    append_column(&data, |i, _| f64::from(i >= 3000 && i % 2 == 0))
}

#[test]
fn a_floored_variance_is_reported_and_is_a_boundary() {
    let (data, family) = (draw_binary_table(), Mixture::of(MultivariateNormal::diagonal(2), 2));
    let fit = family.fit(&data).unwrap();
    let floored: Vec<_> = fit
        .floored_variances
        .iter()
        .map(|variance| (variance.component, variance.column))
        .collect();
    assert_eq!(floored, [(Some(0), 1)]);
    assert!(fit.to_string().contains("component 0 is at its floor in columns [1]"), "{fit}");
    let floor = fit.model.components()[0].covariance()[(1, 1)];
    assert!((0.05..=1.0 / 12.0).contains(&floor), "{floor}");

    let errors = fit.model.standard_errors(&data).unwrap();
    let boundaries: Vec<f64> = (errors.parameters().iter())
        .filter(|parameter| parameter.standing == Standing::Boundary)
        .map(|parameter| parameter.estimate)
        .collect();
    assert_close(&boundaries, &[floor], 1e-9);
    assert_error(family.fit_with(&data, build_strict_options()), ErrorKind::DegenerateData, &[]);
}

#[test]
fn chunks_have_the_floor_of_data_in_memory() {
    let (data, family) = (draw_binary_table(), Mixture::of(MultivariateNormal::diagonal(2), 2));
    let expected = family.fit(&data).unwrap();
    for row_count in [250, 2000] {
        let chunks: Vec<DMatrix<f64>> =
            (0..6000).step_by(row_count).map(|first| data.rows(first, row_count).into()).collect();
        let fit = family.fit_chunks(|| &chunks, FitOptions::new()).unwrap();
        assert_eq!(fit.floored_variances, expected.floored_variances);
        assert_close(&[fit.log_likelihood], &[expected.log_likelihood], 1e-10);
    }
}

#[test]
fn the_floor_changes_no_optimum_above_it() {
    let family = Mixture::of(MultivariateNormal::new(4), 3);
    let fit = family.fit(&iris()).unwrap();
    let strict = family.fit_with(&iris(), build_strict_options()).unwrap();
    assert!(fit.floored_variances.is_empty());
    assert_close(&[fit.log_likelihood], &[strict.log_likelihood], 1e-9);
}

#[test]
fn a_state_with_a_constant_reading_is_fitted() {
    let expected: Vec<usize> = (0..600).map(|step| usize::from(step % 50 >= 30)).collect();
    let readings: Vec<f64> =
        (0..600).map(|step| (expected[step] * (90 + step * 5 % 11)) as f64).collect();
    let fit = Hmm::of(Normal, 2).fit(&readings).unwrap();
    assert_eq!(fit.model.viterbi(&readings).unwrap().states, expected);
    assert_eq!(fit.floored_variances[0].component, Some(0));
    let strict = Hmm::of(Normal, 2).fit_with(&readings, build_strict_options());
    assert_error(strict, ErrorKind::DegenerateData, &[]);
}

#[test]
fn factor_models_and_linear_systems_fit_constant_and_repeated_columns() {
    let base = draw_clusters((ROW_COUNT, 5), 2.0, 4);
    let (constant, repeated) =
        (append_column(&base, |_, _| 3.0), append_column(&base, |i, _| base[(i, 0)]));
    for data in [constant, repeated] {
        let factors = FactorAnalysis::of(6, 2).fit(&data).unwrap();
        let system = LinearSystem::of(6, 2).fit(&data).unwrap();
        assert!(factors.log_likelihood.is_finite() && system.log_likelihood.is_finite());
        for floored in [factors.floored_variances, system.floored_variances] {
            assert!(floored.iter().any(|variance| variance.column == 5), "{floored:?}");
        }
    }
}
