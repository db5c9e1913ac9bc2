//! Sparse tables give the results of dense ones, in memory that grows with their non-zero values.

use goal::Result;
use goal::fitting::LatentModel;
use goal::prelude::*;

use crate::support::{assert_close, assert_error, compute_adjusted_rand_index};

const TOPIC_COUNT: usize = 3;

/// Document `i` has topic `i % TOPIC_COUNT`, whose own words are twice as likely as all the others together.
fn sample_words(
    (row_count, column_count): (usize, usize),
    lengths: std::ops::Range<usize>,
    seed: u64,
) -> Vec<(usize, usize, f64)> {
    let (rng, mut triplets) = (&mut seeded(seed), Vec::new());
    for row in 0..row_count {
        for _ in 0..rng.random_range(lengths.clone()) {
            let topic =
                if rng.random() { row % TOPIC_COUNT } else { rng.random_range(0..TOPIC_COUNT) };
            let rank = rng.random::<f64>().powi(4) * (column_count / TOPIC_COUNT) as f64;
            triplets.push((row, TOPIC_COUNT * rank as usize + topic, 1.0));
        }
    }
    triplets
}

fn to_dense(shape: (usize, usize), triplets: &[(usize, usize, f64)]) -> DMatrix<f64> {
    let mut dense = DMatrix::zeros(shape.0, shape.1);
    triplets.iter().for_each(|&(row, column, value)| dense[(row, column)] += value);
    dense
}

fn to_sparse(dense: &DMatrix<f64>) -> Result<SparseTable> {
    let indices = (0..dense.ncols()).flat_map(|j| (0..dense.nrows()).map(move |i| (i, j)));
    SparseTable::from_triplets(
        dense.nrows(),
        dense.ncols(),
        indices.map(|(i, j)| (i, j, dense[(i, j)])),
    )
}

fn check_equal_results<F: Estimable>(family: F, dense: &DMatrix<f64>) -> Result<()> {
    let (sparse, row_count) = (to_sparse(dense)?, dense.nrows());
    let single = family.fit(&sparse)?;
    assert_close(&[single.log_likelihood], &[family.fit(dense)?.log_likelihood], 1e-11);
    let select_rows = |topic| -> Vec<f64> {
        (0..row_count).map(|row| if row % TOPIC_COUNT == topic { 1.0 } else { 0.0 }).collect()
    };
    let fit_topic = |topic| Ok(family.fit(&sparse.weighted(&select_rows(topic)))?.model);
    let components = (0..TOPIC_COUNT).map(fit_topic).collect::<Result<Vec<_>>>()?;
    let model = Mixture::with([0.2, 0.3, 0.5], &components)?;
    assert_close(
        model.log_densities(&sparse)?.as_slice(),
        model.log_densities(dense)?.as_slice(),
        1e-10,
    );
    assert_abs_diff_eq!(model.posteriors(&sparse)?, model.posteriors(dense)?, epsilon = 1e-10);
    let weights: Vec<f64> = (0..row_count).map(|row| 0.5 + (row % 4) as f64).collect();
    let actual = model.em_steps(&sparse.weighted(&weights).with_missing(), 2)?.coordinates();
    let expected = model.em_steps(&dense.weighted(&weights), 2)?.coordinates();
    for (actual, expected) in actual.into_iter().zip(expected) {
        if actual.max(expected) == f64::INFINITY {
            // These are logits, of probabilities that are 1 to rounding error.
            assert!((-actual.min(expected)).exp() < 1e-14, "{actual} is not {expected}");
        } else {
            assert_relative_eq!(actual, expected, epsilon = 1e-9, max_relative = 1e-7);
        }
    }
    Ok(())
}

#[test]
fn sparse_kernels_equal_dense_kernels() -> Result<()> {
    // More rows than one sparse block holds. Some are empty, and some words are absent from a topic.
    let shape = (2100, 100);
    let counts = to_dense(shape, &sample_words(shape, 0..12, 0));
    check_equal_results(Multinomial::any_total(100), &counts)?;
    check_equal_results(Multinomial::new(8, 100), &to_dense(shape, &sample_words(shape, 8..9, 1)))?;
    let mut large = counts.clone();
    large.column_mut(5).add_scalar_mut(1e6);
    check_equal_results(Replicated::new(Poisson, 100), &large)?;
    let mut indicators = counts.map(|x| x.min(1.0));
    (0..shape.0).step_by(TOPIC_COUNT).for_each(|row| indicators[(row, 7)] = 1.0);
    check_equal_results(Replicated::new(Bernoulli, 100), &indicators)
}

#[test]
fn default_fit_finds_planted_topics() -> Result<()> {
    for seed in 0..3 {
        let table = SparseTable::from_triplets(300, 900, sample_words((300, 900), 30..90, seed))?;
        let family = Mixture::of(Multinomial::any_total(900), TOPIC_COUNT);
        let labels =
            family.fit_with(&table, FitOptions::new().seed(seed))?.model.classify(&table)?;
        let topics: Vec<usize> = (0..300).map(|row| row % TOPIC_COUNT).collect();
        assert!(compute_adjusted_rand_index(&labels, &topics) > 0.95);
    }
    Ok(())
}

/// A dense copy would take 40 GB.
#[test]
fn wide_table_is_never_dense() -> Result<()> {
    let shape = (50_000, 100_000);
    let table = SparseTable::from_triplets(shape.0, shape.1, sample_words(shape, 2..3, 0))?;
    let fit = Multinomial::any_total(shape.1).fit(&table)?;
    let mixture = Mixture::with([0.5, 0.5], &[fit.model.clone(), fit.model])?.em_step(&table)?;
    assert_close(&[mixture.log_likelihood(&table)?], &[fit.log_likelihood], 1e-10);
    Ok(())
}

#[test]
fn other_families_read_dense_blocks() -> Result<()> {
    let table = SparseTable::from_csr(
        2,
        &[0_i32, 3, 3, 5],
        &[1_i64, 0, 1, 0, 1],
        &[1.5, -2.0, 1.0, 0.0, 4.0],
    )?;
    assert_eq!((table.row_count(), table.column_count(), table.nonzero_count()), (3, 2, 3));
    let (family, dense) = (MultivariateNormal::diagonal(2), [[-2.0, 2.5], [0.0, 0.0], [0.0, 4.0]]);
    assert_eq!(family.fit(&table)?.model, family.fit(&dense)?.model);
    Ok(())
}

#[test]
fn invalid_tables_are_located_errors() -> Result<()> {
    let locate = |indptr: &[i32], indices: &[i32], values: &[f64]| {
        let error = SparseTable::from_csr(3, indptr, indices, values).unwrap_err();
        (error.kind(), error.row(), error.column())
    };
    let mismatch = ErrorKind::ShapeMismatch;
    assert_eq!(locate(&[1, 2], &[0, 1], &[1.0; 2]), (mismatch, Some(0), None));
    assert_eq!(locate(&[0, 2, 1], &[0, 1], &[1.0; 2]), (mismatch, Some(1), None));
    assert_eq!(locate(&[0, 1, 3], &[0, 1], &[1.0; 2]), (mismatch, Some(1), None));
    assert_eq!(locate(&[0, 1], &[0, 1], &[1.0; 2]), (mismatch, Some(0), None));
    assert_eq!(locate(&[0, 1, 2], &[0, 3], &[1.0; 2]), (mismatch, Some(1), None));
    assert_eq!(locate(&[0, 1, 2], &[0, -1], &[1.0; 2]), (mismatch, Some(1), None));
    assert_eq!(locate(&[0, 2], &[0, 1], &[1.0]).0, mismatch);
    assert_eq!(locate(&[], &[], &[]).0, ErrorKind::InvalidParameter);
    assert_eq!(
        locate(&[0, 0, 1], &[2], &[f64::NAN]),
        (ErrorKind::NonFiniteInput, Some(1), Some(2))
    );
    assert_error(
        SparseTable::from_triplets(2, 2, [(0, 0, 1), (2, 0, 1)]),
        mismatch,
        &["triplet 1"],
    );
    assert_error(
        SparseTable::from_triplets(usize::MAX, 2, [(0, 0, 1)]),
        ErrorKind::InvalidParameter,
        &["row_count"],
    );

    let table = SparseTable::from_triplets(3, 50, [(0, 1, 2.0), (1, 4, 2.0), (2, 40, 0.5)])?;
    let error = Multinomial::any_total(50).fit(&table).unwrap_err();
    assert_eq!(
        (error.kind(), error.row(), error.column()),
        (ErrorKind::OutsideSupport, Some(2), Some(40))
    );
    let table = SparseTable::from_triplets(2, 50, [(0, 1, 2), (1, 4, 3)])?;
    assert_eq!(Multinomial::new(2, 50).fit(&table).unwrap_err().row(), Some(1));
    Ok(())
}
