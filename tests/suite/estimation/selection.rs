use goal::prelude::*;

use super::{last_column, on_threads, two_normals, two_rates};
use crate::support::{assert_error, build_free_initial_options, iris, table};

#[test]
fn bic_has_the_published_values_and_choices() {
    let data = iris();
    let choice = select(1..=5, |k| Mixture::of(MultivariateNormal::new(4), k).fit(&data)).unwrap();
    let fits: Vec<_> = choice.table.iter().map(|row| row.fit.as_ref().unwrap()).collect();
    assert_abs_diff_eq!(fits[1].bic(), 574.018, epsilon = 1e-3);
    assert_abs_diff_eq!(fits[2].bic(), 580.839, epsilon = 1e-3);
    assert_abs_diff_eq!(fits[2].aic(), 2.0 * (44.0 + 180.1855), epsilon = 1e-3);
    assert_eq!((choice.size, choice.fit.parameters()), (2, 29));
    assert!(choice.to_string().lines().nth(2).unwrap().ends_with("preferred by BIC"), "{choice}");

    // Zucchini and MacDonald (2009) count m² parameters for m states.
    let counts = last_column("data/earthquakes.csv");
    let choice = select(1..=5, |k| Hmm::of(Poisson, k).fit(&counts)).unwrap();
    assert_eq!((choice.size, choice.fit.parameters()), (3, 9));
    let by_aic = select_by(Criterion::Aic, 1..=4, |k| {
        Hmm::of(Poisson, k).fit_with(&counts, build_free_initial_options())
    })
    .unwrap();
    assert_abs_diff_eq!(by_aic.fit.aic(), 2.0 * (9.0 + 328.5275), epsilon = 1e-3);
}

#[test]
fn only_identifiable_parameters_count() {
    let wine = table("data/wine.csv").columns(0, 13).into_owned();
    assert_eq!(FactorAnalysis::of(13, 3).fit(&wine).unwrap().parameters(), 13 + 13 + 39 - 3);
    let counts = Series::new(&last_column("data/earthquakes.csv")).unwrap();
    let several = Hmm::of(Poisson, 2).fit(&counts.split(&[50, 57]).unwrap()).unwrap();
    assert_eq!(several.parameters(), 5);
    let coins = Mixture::with([0.5, 0.5], &[0.2, 0.7].map(|p| Bernoulli::with(p).unwrap()));
    assert_eq!(coins.unwrap().refit(&[true, false, true]).unwrap().parameters(), 1);
}

#[test]
fn a_size_that_the_data_cannot_support_stays_in_the_table() {
    let data = iris();
    let choice = select(0..=3, |q| FactorAnalysis::of(4, q).fit(&data)).unwrap();
    assert_eq!(choice.size, 1);
    assert!(choice.table[2].fit.is_err() && choice.to_string().contains("not fitted"));

    let fit = |data: &[f64], k: usize| Mixture::of(Normal, k).fit(data);
    assert_error(
        select(1..=2, |k| fit(&[1.0, f64::NAN], k)),
        ErrorKind::NonFiniteInput,
        &["row 1"],
    );
    assert_error(select(1..=2, |k| fit(&[1.0, 1.0], k)), ErrorKind::DegenerateData, &[]);
    for sizes in [3..3, 1..usize::MAX] {
        assert_error(
            select(sizes, |k| fit(&[1.0, 2.0], k)),
            ErrorKind::InvalidParameter,
            &["sizes"],
        );
    }
}

#[test]
fn leaving_one_out_matches_its_formula() {
    let counts = [3.0, 0.0, 7.0, 2.0, 2.0, 5.0];
    let held_out = |x: f64| Poisson::with((19.0 - x) / 5.0).unwrap().log_density(x).unwrap();
    let actual = cross_validate(&counts, 6, |rest| Poisson.fit(rest)).unwrap();
    let scores = DVector::from_vec(counts.map(held_out).to_vec());
    assert_relative_eq!(actual.mean_log_likelihood, scores.mean(), epsilon = 1e-12);
    assert_relative_eq!(actual.standard_error, (scores.variance() / 5.0).sqrt(), epsilon = 1e-12);
    for folds in [0, 1, 7, usize::MAX] {
        assert_error(
            cross_validate(&counts, folds, |rest| Poisson.fit(rest)),
            ErrorKind::InvalidParameter,
            &["folds"],
        );
    }
    let ruled_out = cross_validate(&[0.0, 0.0, 4.0], 3, |rest| Poisson.fit(rest)).unwrap();
    assert_eq!(ruled_out.mean_log_likelihood, f64::NEG_INFINITY);
}

#[test]
fn the_copies_that_a_weight_stands_for_are_dealt_one_by_one() {
    let (values, copies) = ([0.0, 1.0, 2.0], [5000.0, 3000.0, 2000.0]);
    let rows = values.weighted(&copies);
    let actual = cross_validate(&rows, 5, |rest| Categorical::new(3).fit(rest)).unwrap();
    let entropy = -[0.5, 0.3, 0.2_f64].map(|p| p * p.ln()).iter().sum::<f64>();
    assert!((1e-6..2e-3).contains(&(-actual.mean_log_likelihood - entropy)), "{actual}");
    assert_eq!(actual.folds.iter().map(|fold| fold.1).sum::<f64>(), 10_000.0);
}

#[test]
fn a_block_of_a_series_is_scored_given_the_rest() {
    let flows = last_column("data/nile.csv");
    let actual = cross_validate(&flows, 4, |rest| LocalLevel.fit(rest)).unwrap();
    let mut rest = flows.clone();
    rest[25..50].fill(f64::NAN);
    let fit = LocalLevel.fit(&rest.with_missing()).unwrap();
    assert_relative_eq!(
        actual.folds[1].0,
        fit.model.log_likelihood(&flows).unwrap() - fit.log_likelihood,
        epsilon = 1e-8
    );
    assert_eq!(actual.folds[1].1, 25.0);

    let counts = two_rates(&[2.0, 9.0, 0.1, 0.2], &[1.0, 0.0]).sample(600, &mut seeded(0)).unwrap();
    let choice =
        select_held_out(1..=2, &counts, 5, |k, rest| Hmm::of(Poisson, k).fit(rest)).unwrap();
    assert_eq!((choice.size, choice.fit.observations), (2, 600.0));
    let mut undeclared = flows;
    undeclared[3] = f64::NAN;
    assert_error(
        cross_validate(&undeclared, 4, |rest| LocalLevel.fit(rest)),
        ErrorKind::NonFiniteInput,
        &["step 3"],
    );
}

#[test]
fn selection_accepts_weights_and_missing_values_on_any_thread_count() {
    let mut data = two_normals(&[0.4, 0.0, 1.0, 6.0, 2.0]).sample(300, &mut seeded(0)).unwrap();
    (0..300).step_by(7).for_each(|row| data[row] = f64::NAN);
    let weights: Vec<f64> = (0..300).map(|row| 0.5 + f64::from(row % 3) * 0.4).collect();
    let rows = data.weighted(&weights);
    let run = || {
        let options = || FitOptions::new().restarts(5);
        let choice = select_held_out(1..=3, &rows.with_missing(), 4, |k, rest| {
            Mixture::of(Normal, k).fit_with(rest, options())
        });
        let choice = choice.unwrap();
        assert_eq!(choice.fit.restarts.started, 5);
        choice.table.into_iter().map(|row| row.held_out.unwrap()).collect::<Vec<_>>()
    };
    let scores = on_threads(1, run);
    assert_eq!(scores, on_threads(3, run));
    assert!(scores[1].mean_log_likelihood > scores[0].mean_log_likelihood + 0.2);
    let seen: f64 = (0..300).filter(|row| row % 7 > 0).map(|row| weights[row]).sum();
    assert_relative_eq!(
        scores[0].folds.iter().map(|fold| fold.1).sum::<f64>(),
        seen,
        epsilon = 1e-9
    );
}

#[test]
fn cross_validation_leaves_out_a_symbol_that_only_one_fold_has() {
    for (seed, rare_step) in [(0, 3), (1, 100), (2, 199)] {
        let mut rng = seeded(seed);
        let mut symbols: Vec<usize> =
            (0..200).map(|step| step / 10 % 2 * 2 + rng.random_range(0..2)).collect();
        symbols[rare_step] = 4;
        let family = Categorical::new(5);
        let choice =
            select_held_out(1..=2, &symbols, 5, |k, rest| Hmm::of(family, k).fit(rest)).unwrap();
        assert_eq!(choice.size, 2);
        let score = cross_validate(&symbols, 5, |rest| family.fit(rest)).unwrap();
        assert_eq!(score.folds.iter().map(|fold| fold.1).sum::<f64>(), 199.0);
        assert_abs_diff_eq!(score.mean_log_likelihood, -4_f64.ln(), epsilon = 0.05);
    }
}

#[test]
fn cross_validation_scores_an_unseen_value_of_positive_probability() -> goal::Result<()> {
    let rows = Vec::from_iter((0..20).map(|i| [if i == 0 { 2 } else { i % 2 }, i]));
    let family = Pair(Categorical::new(3), Binomial::new(20));
    let actual = cross_validate(&rows, 4, |training| family.fit(training))?;
    assert_eq!(actual.folds.iter().map(|fold| fold.1).sum::<f64>(), 19.0);
    assert_eq!(actual.unscored_row_count, 1);
    Ok(())
}

#[test]
fn the_table_explains_a_held_out_score_of_minus_infinity() -> goal::Result<()> {
    let counts = [0.0, 0.0, 4.0];
    let choice = select_held_out([true, false], &counts, 3, |uses_all_rows, training| {
        if uses_all_rows { Poisson.fit(&counts) } else { Poisson.fit(training) }
    })?;
    let text = choice.to_string();
    assert!(text.ends_with("-inf  (a held-out row has probability zero)"), "{text}");
    Ok(())
}
