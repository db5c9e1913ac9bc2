//! Counts with a total for each row, against the families with a fixed total.

use goal::Result;
use goal::prelude::*;

use crate::support::*;

const TOPICS: [[f64; 4]; 2] = [[0.1, 0.2, 0.3, 0.4], [0.5, 0.3, 0.2, 0.0]];

/// Totals from 0 to 60, of which about one in seven is 0.
fn create_totals(count: u64) -> Vec<u64> {
    (0..count).map(|index| index % 7 * (index % 10 + 1)).collect()
}

/// The log-probability of the counts `x` under the multinomial with their total.
fn score_fixed_total(probabilities: &[f64], x: &[f64]) -> f64 {
    match x.iter().sum::<f64>() as u64 {
        0 => 0.0,
        total => Multinomial::with(total, probabilities).unwrap().log_density(x).unwrap(),
    }
}

fn create_topics() -> Result<[Point<Standard, ConditionalMultinomial>; 2]> {
    Ok([ConditionalMultinomial::with(TOPICS[0])?, ConditionalMultinomial::with(TOPICS[1])?])
}

#[test]
fn mixture_density_matches_fixed_totals() -> Result<()> {
    let p = Mixture::with([0.3, 0.7], &create_topics()?)?;
    let totals = [create_totals(700), vec![1000, 39_000, 1_000_000, 1 << 40]].concat();
    let data = p.sample_given_totals(&totals, &mut seeded(0))?;
    assert!(data.column_sum().iter().zip(&totals).all(|(&sum, &total)| sum == total as f64));
    let score_row = |i| {
        let logs = TOPICS.map(|topic| score_fixed_total(&topic, &row(&data, i)));
        let largest = logs[0].max(logs[1]);
        largest + (0.3 * (logs[0] - largest).exp() + 0.7 * (logs[1] - largest).exp()).ln()
    };
    let expected = Vec::from_iter((0..totals.len()).map(score_row));
    assert_close(&p.log_densities(&data)?, &expected, 1e-10);
    assert_close(
        &[p.log_likelihood(&data)?, p.log_density([0; 4])?],
        &[expected.iter().sum(), 0.0],
        1e-12,
    );
    let single = p.cast::<f32>()?.log_densities(&data.rows(0, 702))?;
    assert_close(&Vec::from_iter(single.into_iter().map(f64::from)), &expected[..702], 1e-4);
    Ok(())
}

#[test]
fn mixture_and_hmm_fits_recover_topics() -> Result<()> {
    let (totals, family) = (create_totals(1500), Multinomial::any_total(4));
    let truth = Mixture::with([0.3, 0.7], &create_topics()?)?;
    let data = truth.sample_given_totals(&totals, &mut seeded(1))?;
    let fit = Mixture::of(family, 2).fit(&data)?;
    assert_eq!(fit.parameters(), 7);
    assert!((0.0..15.0).contains(&(fit.log_likelihood - truth.log_likelihood(&data)?)));

    let truth = Hmm::with([0.5, 0.5], &matrix![0.9, 0.1; 0.2, 0.8], &create_topics()?)?;
    let data = truth.sample_given_totals(&totals, &mut seeded(2))?;
    assert!(data.column_sum().iter().zip(&totals).all(|(&sum, &total)| sum == total as f64));
    let fit = Hmm::of(family, 2).fit(&data)?;
    assert_eq!(fit.parameters(), 8);
    assert!((-1.0..16.0).contains(&(fit.log_likelihood - truth.log_likelihood(&data)?)));
    let replicate = fit.model.simulate_replicate(&data, totals.len(), &mut seeded(3))?;
    // The last coordinate is the logarithm of the mean total.
    let pooled = family.fit(&replicate)?.model;
    assert_close(&[pooled.coords()[4].exp()], &[data.sum() / 1500.0], 1e-12);
    assert_error(truth.sample(3, &mut seeded(0)), ErrorKind::Unsupported, &["sample_given_totals"]);
    Ok(())
}

#[test]
fn binomial_fit_matches_closed_forms() -> Result<()> {
    let rows = [[3.0, 10.0], [0.0, 0.0], [27.0, 90.0], [50.0, 100.0], [f64::NAN; 2]];
    let (data, weights) = (rows.with_missing(), [2.0, 1.0, 1.0, 3.0, 1.0]);
    let data = data.weighted(&weights);
    let (fit, probability) = (Binomial::successes_and_trials().fit(&data)?, 183.0 / 410.0);
    let outcomes = Vec::from_iter(
        rows[..4].iter().map(|[successes, trials]| [*successes, trials - successes]),
    );
    let logs = outcomes.iter().map(|x| score_fixed_total(&[probability, 1.0 - probability], x));
    let expected: f64 = logs.zip(weights).map(|(log, weight)| log * weight).sum();
    let by_failures = Binomial::successes_and_failures().fit(&outcomes.weighted(&weights[..4]))?;
    assert_close(
        &[fit.model.probability(), by_failures.model.probability()],
        &[probability; 2],
        1e-12,
    );
    assert_close(&[fit.log_likelihood, by_failures.log_likelihood], &[expected; 2], 1e-12);
    assert_close(fit.model.manifold().average_statistic(&data)?.coords(), &[probability], 1e-12);
    assert_eq!(fit.parameters(), 1);

    let expected = (probability * (1.0 - probability) / 410.0_f64).sqrt();
    let get_ratio = |errors: goal::uncertainty::Uncertainty| {
        errors.get("probability").unwrap().standard_error.unwrap() / expected
    };
    assert_close(&[get_ratio(fit.standard_errors(&data)?)], &[1.0], 1e-5);
    // The standard deviation of 400 replicates has a relative standard error of 0.035.
    assert_relative_eq!(get_ratio(fit.bootstrap(&data, 400, &mut seeded(0))?), 1.0, epsilon = 0.16);
    Ok(())
}

#[test]
fn products_sample_each_factor_given_its_total() -> Result<()> {
    let create_binomial =
        |probability| Binomial::successes_and_trials().with_probability(probability);
    let sites = Replicated::join(&[create_binomial(0.2)?, create_binomial(1.0)?])?;
    let p = Pair::join(&Pair::join(&Normal::with(0.0, 1.0)?, &sites), &create_topics()?[0]);
    let totals = Vec::from_iter((0..9000).map(|index| [index % 5, index % 3, index % 11]));
    let data = p.sample_given_totals(&totals, &mut seeded(0))?;
    for (i, totals) in totals.iter().enumerate() {
        let x = row(&data, i);
        assert_eq!([x[2], x[3], x[5..].iter().sum()], totals.map(f64::from));
    }
    assert_relative_eq!(data.column(1).sum() / data.column(2).sum(), 0.2, epsilon = 0.015);
    Ok(())
}

#[test]
fn priors_add_pseudo_counts() -> Result<()> {
    let (family, data) = (Multinomial::any_total(3), [[4, 0, 0], [0, 0, 0], [1, 2, 0]]);
    let fit = family.fit_with_prior(&data, &Dirichlet::with([2.0; 3])?, FitOptions::new())?;
    assert_close(&fit.model.probabilities(), &[0.6, 0.3, 0.1], 1e-12);
    // Under a uniform prior, each number of successes in 9 trials has the probability 1/10.
    let belief = Beta::with(1.0, 1.0)?.observe(&Binomial::successes_and_trials(), &[[2, 9]])?;
    assert_close(&[belief.log_evidence, belief.posterior.beta()], &[0.1_f64.ln(), 8.0], 1e-12);
    Ok(())
}

#[test]
fn invalid_totals_are_rejected() -> Result<()> {
    let (family, rng) = (Binomial::successes_and_trials(), &mut seeded(0));
    assert_error(
        family.fit(&[[1, 2], [5, 4]]),
        ErrorKind::OutsideSupport,
        &["row 1", "5 successes exceed the 4 trials"],
    );
    assert_error(
        family.fit(&[[0, 0], [0, 0]]),
        ErrorKind::DegenerateData,
        &["total of every row is 0"],
    );
    let p = family.with_probability(0.5)?;
    assert_eq!(p.log_densities(&[[5, 4], [0, 0]])?, [f64::NEG_INFINITY, 0.0]);
    assert_error(p.sample(3, rng), ErrorKind::Unsupported, &["sample_given_totals"]);
    assert_error(
        p.sample_given_totals(&[1.0, 2.5], rng),
        ErrorKind::OutsideSupport,
        &["row 1", "the totals"],
    );
    assert_error(p.sample_given_totals(&[[1, 2]], rng), ErrorKind::ShapeMismatch, &["the totals"]);
    assert_error(Multinomial::any_total(0).fit(&[1]), ErrorKind::InvalidParameter, &[]);
    Ok(())
}
