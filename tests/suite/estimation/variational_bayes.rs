//! Variational Bayes for mixtures and hidden Markov models.

use std::ops::ControlFlow;

use goal::bayes::{BayesianUpdate, ConjugateFamily};
use goal::prelude::*;

use crate::support::{assert_close, assert_error, blobs, sample_standard_normal};

fn create_options() -> FitOptions<'static> {
    FitOptions::new().restarts(2)
}

fn sample_clusters(seed: u64) -> DMatrix<f64> {
    blobs(&[(&[0.0, 0.0], 1.0, 60), (&[9.0, 2.0], 0.7, 40), (&[1.0, 11.0], 1.3, 50)], seed)
}

fn create_sticky_chain<F: Estimable>(states: &[Point<Standard, F>]) -> HiddenMarkov<F> {
    let k = states.len();
    let transition =
        DMatrix::from_fn(k, k, |i, j| 0.15 / k as f64 + if i == j { 0.85 } else { 0.0 });
    Hmm::with(vec![1.0 / k as f64; k], &transition, states).unwrap()
}

#[track_caller]
fn assert_monotone<M, P>(fit: &VariationalFit<M, P>) {
    assert_eq!(fit.report.trace.last(), Some(&fit.elbo));
    for [before, after] in fit.report.trace.array_windows() {
        assert!(*after >= before - 1e-10 * before.abs(), "the ELBO fell from {before} to {after}");
    }
}

/// Checks that the ELBO never falls in a mixture or a chain, with and without acceleration.
#[track_caller]
fn check_ascent<F: ConjugateFamily>(family: F, data: &impl Observations) {
    for accelerate in [false, true] {
        let options = || FitOptions::new().restarts(1).accelerate(accelerate).max_iterations(25);
        let mixture = Mixture::of(family.clone(), 4).fit_variational_with(data, options());
        assert_monotone(&mixture.unwrap());
        assert_monotone(&Hmm::of(family.clone(), 4).fit_variational_with(data, options()).unwrap());
    }
}

#[test]
fn elbo_never_falls() {
    let mut data = blobs(&[(&[0.0, 0.0], 1.0, 40), (&[2.5, 1.0], 0.7, 40)], 1);
    let counts = data.map(|x| (1.5 * x).abs().floor().min(5.0));
    check_ascent(MultivariateNormal::new(2), &data);
    check_ascent(MultivariateNormal::isotropic(2), &data);
    check_ascent(MultivariateNormal::known(&dmatrix![1.0, 0.3; 0.3, 0.5]).unwrap(), &data);
    check_ascent(Pair(Categorical::new(6), Binomial::new(5)), &counts);

    let mut counts = counts;
    for index in (0..data.len()).filter(|index| index % 7 == 0 || index % 80 == 11) {
        (data[index], counts[index]) = (f64::NAN, f64::NAN);
    }
    check_ascent(MultivariateNormal::new(2), &data.with_missing());
    check_ascent(MultivariateNormal::diagonal(2), &data.with_missing());
    check_ascent(Replicated::new(Poisson, 2), &counts.with_missing());
}

/// Checks a mixture and a chain with one component against Bayes' rule.
#[track_caller]
fn check_exact<F>(family: F, data: &impl Observations)
where
    F: ConjugateFamily + BayesianUpdate<F::Prior>,
{
    let mixture = Mixture::of(family.clone(), 1).fit_variational(data).unwrap();
    let chain = Hmm::of(family.clone(), 1).fit_variational(data).unwrap();
    let expected = family.compute_posterior(&mixture.prior.components, data).unwrap().log_evidence;
    assert_close(&[mixture.elbo, chain.elbo], &[expected; 2], 1e-10);
}

#[test]
fn elbo_of_one_component_is_the_evidence() {
    let (data, counts) = (sample_clusters(2), [3, 0, 4, 1, 1, 2, 4]);
    let column: Vec<f64> = data.column(0).iter().copied().collect();
    check_exact(Poisson, &counts);
    check_exact(Binomial::new(6), &counts);
    check_exact(Categorical::new(5), &counts);
    check_exact(Bernoulli, &[true, false, true]);
    check_exact(Normal, &column);
    check_exact(Normal::known_variance(2.0).unwrap(), &column);
    check_exact(MultivariateNormal::new(2), &data);
    check_exact(MultivariateNormal::isotropic(2), &data);
    check_exact(MultivariateNormal::known(&dmatrix![1.0, 0.3; 0.3, 0.5]).unwrap(), &data);

    let diagonal = Mixture::of(MultivariateNormal::diagonal(2), 1).fit_variational(&data).unwrap();
    let product = Mixture::of(Pair(Normal, Normal), 1).fit_variational(&data).unwrap();
    let compute_evidence = |(j, prior): (usize, &NormalInverseWishart)| {
        prior.observe(&Normal, &data.column(j).into_owned()).unwrap().log_evidence
    };
    let expected = diagonal.prior.components.iter().enumerate().map(compute_evidence).sum();
    assert_close(&[diagonal.elbo, product.elbo], &[expected; 2], 1e-10);
}

#[test]
fn isotropic_evidence_is_a_student_density() {
    let prior = NormalInverseGamma::new(&[1.0, -2.0], 0.4, 1.5, 2.5).unwrap();
    let belief = MultivariateNormal::isotropic(2).compute_posterior(&prior, &[[0.3, 0.9]]).unwrap();
    // This prior has the same predictive distribution: 3 degrees of freedom, and scale `5 (1 + 1/κ) / 3`.
    let dense = NormalInverseWishart::new(&[1.0, -2.0], 0.4, 4.0, &dmatrix![5.0, 0.0; 0.0, 5.0]);
    let expected = dense.unwrap().predictive().log_density([0.3, 0.9]).unwrap();
    assert_relative_eq!(belief.log_evidence, expected, epsilon = 1e-12);
}

/// The log-probability of each labelling of `counts` with the data, where `get_row` selects the Dirichlet
/// distribution of a label from the earlier labels.
fn enumerate_log_joints(
    counts: &[u32],
    prior: &MixturePrior<Point<Standard, Gamma>>,
    k: usize,
    get_row: impl Fn(&[usize]) -> usize,
) -> Vec<f64> {
    let compute_log_joint = |code: usize| {
        let labels: Vec<usize> = (0..counts.len()).map(|i| code / k.pow(i as u32) % k).collect();
        let (mut rows, mut total) = (vec![vec![prior.concentration; k]; k + 1], 0.0);
        for (i, &label) in labels.iter().enumerate() {
            let row = &mut rows[get_row(&labels[..i])];
            total += (row[label] / row.iter().sum::<f64>()).ln();
            row[label] += 1.0;
        }
        for label in 0..k {
            let members = counts.iter().zip(&labels).filter(|entry| *entry.1 == label);
            let members: Vec<u32> = members.map(|entry| *entry.0).collect();
            total += prior.components.observe(&Poisson, &members).unwrap().log_evidence;
        }
        total
    };
    (0..k.pow(counts.len() as u32)).map(compute_log_joint).collect()
}

/// A point mass on the best labelling is a variational posterior. The evidence counts both orders of the labels,
/// and the ELBO only one.
#[test]
fn elbo_is_between_the_best_labelling_and_the_enumerated_evidence() {
    let prior = MixturePrior { components: Gamma::with(1.2, 0.1).unwrap(), concentration: 0.7 };
    for counts in [[0, 2, 1, 5, 13, 9, 16, 3], [1, 0, 2, 60, 71, 55, 1, 64]] {
        let options = create_options;
        let mixture =
            Mixture::of(Poisson, 2).fit_variational_with_prior(&counts, &prior, options()).unwrap();
        let chain = Hmm::of(Poisson, 2).fit_variational_with_prior(&counts, &prior, options());
        let chain = chain.unwrap();
        assert_eq!([mixture.component_count(), chain.component_count()], [2, 2]);
        let get_chain_row = |labels: &[usize]| labels.last().map_or(0, |label| label + 1);
        for (elbo, log_joints) in [
            (mixture.elbo, enumerate_log_joints(&counts, &prior, 2, |_| 0)),
            (chain.elbo, enumerate_log_joints(&counts, &prior, 2, get_chain_row)),
        ] {
            let evidence = log_joints.iter().map(|log| log.exp()).sum::<f64>().ln();
            let best = log_joints.into_iter().fold(f64::NEG_INFINITY, f64::max);
            let upper_bound = evidence - 2f64.ln();
            assert!((best - 1e-9..=upper_bound + 1e-9).contains(&elbo), "{best} {elbo} {evidence}");
        }
    }
}

/// With certain states the ELBO is the log-probability of the data and those states. The series is long enough
/// to run in several lanes, and has padding.
#[test]
fn elbo_of_several_long_sequences_matches_the_known_states() {
    let truth = create_sticky_chain(&[2.0, 300.0].map(|rate| Poisson::with(rate).unwrap()));
    let sequences = [401, 333].map(|length| truth.sample(length, &mut seeded(3)).unwrap());
    let series = Series::join(&sequences).unwrap();
    let fit = Hmm::of(Poisson, 3).fit_variational_with(&series, create_options()).unwrap();
    let (mut rows, mut members, mut expected) = ([[1.0; 2]; 3], [vec![], vec![]], 0.0);
    for sequence in &sequences {
        let mut row = 0;
        for &count in sequence.iter() {
            let state = usize::from(count > 100.0);
            expected += f64::ln(rows[row][state] / (rows[row][0] + rows[row][1]));
            rows[row][state] += 1.0;
            members[state].push(count);
            row = state + 1;
        }
    }
    let beliefs = members.map(|counts| fit.prior.components.observe(&Poisson, &counts).unwrap());
    expected += beliefs[0].log_evidence + beliefs[1].log_evidence;
    assert_relative_eq!(fit.elbo, expected, max_relative = 1e-10);
    assert_close(fit.posterior.components[1].coords(), beliefs[1].posterior.coords(), 1e-10);
    assert_close(&fit.posterior.concentrations, &rows[0], 1e-10);
    let transitions = fit.posterior.transition_concentrations.unwrap().transpose();
    assert_close(transitions.as_slice(), rows[1..].as_flattened(), 1e-10);
}

#[test]
fn missing_steps_do_not_change_the_evidence_of_one_state() {
    let values = [0.3, f64::NAN, -1.2, 2.0, f64::NAN, 0.9];
    let fit = Hmm::of(Normal, 1).fit_variational(&values.with_missing()).unwrap();
    let belief = fit.prior.components.observe(&Normal, &[0.3, -1.2, 2.0, 0.9]).unwrap();
    assert_relative_eq!(fit.elbo, belief.log_evidence, epsilon = 1e-10);
}

#[test]
fn units_change_only_the_jacobian() {
    let (data, scales, shifts) = (sample_clusters(4), [1e-6, 1e5], [3e-3, -7e8]);
    let converted = data.map_with_location(|_, j, x| shifts[j] + scales[j] * x);
    let log_jacobian = data.nrows() as f64 * f64::ln(scales[0] * scales[1]);
    let family = MultivariateNormal::new(2);
    let [original, rescaled] = [&data, &converted]
        .map(|data| Mixture::of(family, 6).fit_variational_with(data, create_options()).unwrap());
    assert_eq!(original.component_count(), 3);
    assert_relative_eq!(rescaled.elbo + log_jacobian, original.elbo, max_relative = 1e-8);
    assert_close(&rescaled.model.weights(), &original.model.weights(), 1e-6);
    let [original, rescaled] = [&data, &converted]
        .map(|data| Hmm::of(family, 5).fit_variational_with(data, create_options()).unwrap());
    assert_relative_eq!(rescaled.elbo + log_jacobian, original.elbo, max_relative = 1e-8);
}

#[test]
fn elbo_does_not_depend_on_the_number_of_pruned_components() {
    let (data, family) = (sample_clusters(5), MultivariateNormal::diagonal(2));
    let [exact, pruned] = [3, 10].map(|count| {
        Mixture::of(family, count).fit_variational_with(&data, create_options()).unwrap()
    });
    assert_relative_eq!(pruned.elbo, exact.elbo, max_relative = 1e-9);
    assert_eq!(pruned.model.classify(&data).unwrap(), exact.model.classify(&data).unwrap());
    assert_close(&[pruned.posterior.concentrations.iter().sum()], &[150.0 + 3.0], 1e-10);
}

#[test]
#[cfg(feature = "serde")]
fn pruned_model_and_posterior_can_be_saved() {
    let (data, family) = (sample_clusters(9), MultivariateNormal::isotropic(2));
    let fit = Hmm::of(family, 5).fit_variational_with(&data, create_options()).unwrap();
    let model = Hmm::<MultivariateNormal<Dyn, Isotropic>>::from_json(&fit.model.to_json().unwrap());
    assert_eq!(model.unwrap().components(), fit.model.components());
    let posterior = &fit.posterior.components[0];
    assert_eq!(&NormalInverseGamma::from_json(&posterior.to_json().unwrap()).unwrap(), posterior);
}

#[test]
fn rounding_does_not_add_components() {
    let values = Normal::with(40.0, 9.0).unwrap().sample(1000, &mut seeded(7)).unwrap();
    let fit =
        Mixture::of(Normal, 10).fit_variational_with(&values.map(f64::round), create_options());
    assert_eq!(fit.unwrap().component_count(), 1);
}

/// The search begins on a subsample, where the third component has too little weight to be kept.
#[test]
#[ignore]
fn slow_large_data_keep_a_rare_component() {
    let parts: [(&[f64], _, _); 3] =
        [(&[0.0, 0.0], 1.0, 60_000), (&[8.0, 0.0], 1.0, 40_000), (&[0.0, 12.0], 1.0, 30)];
    let fit = Mixture::of(MultivariateNormal::new(2), 10).fit_variational(&blobs(&parts, 8));
    assert_eq!(fit.unwrap().component_count(), 3);
}

#[test]
fn weights_equal_repeated_rows() {
    let prior = MixturePrior { components: Gamma::with(1e-3, 1e-3).unwrap(), concentration: 1.0 };
    let (values, weights) = ([0, 9, 14, 20], [6.0, 2.0, 3.0, 1.0]);
    let repeated = [0, 0, 0, 0, 0, 0, 9, 9, 14, 14, 14, 20];
    let mixture = Mixture::of(Poisson, 10);
    let weighted =
        mixture.fit_variational_with_prior(&values.weighted(&weights), &prior, create_options());
    let expected = mixture.fit_variational_with_prior(&repeated, &prior, create_options()).unwrap();
    assert_eq!(expected.component_count(), 2);
    assert_relative_eq!(weighted.unwrap().elbo, expected.elbo, max_relative = 1e-9);
}

#[test]
fn cancellation_returns_the_current_posterior() {
    let options = FitOptions::new().on_progress(|_| ControlFlow::Break(()));
    let mixture = Mixture::of(MultivariateNormal::new(2), 10);
    let fit = mixture.fit_variational_with(&sample_clusters(6), options).unwrap();
    assert_eq!(fit.report.stop, Stop::Cancelled);
    assert!(fit.elbo.is_finite());
}

#[test]
fn bad_input_is_rejected() {
    let (values, mixture) = ([0.5, 1.0, 4.0], Mixture::of(Normal, 2));
    let stationary = Hmm::of(Normal, 2).stationary().fit_variational(&values);
    assert_error(stationary, ErrorKind::Unsupported, &["stationary"]);
    let too_large = Mixture::of(Normal, 1000).fit_variational(&values);
    assert_error(too_large, ErrorKind::InvalidParameter, &["at most 256"]);
    assert_error(mixture.fit_variational(&[2.0; 30]), ErrorKind::DegenerateData, &["not vary"]);
    assert_error(mixture.fit_variational(&[0.0, f64::NAN]), ErrorKind::NonFiniteInput, &["row 1"]);
    let fit_with_prior = |width: usize, concentration: f64| {
        let scale = DMatrix::identity(width, width);
        let components = NormalInverseWishart::new(&vec![0.0; width], 1.0, 3.0, &scale).unwrap();
        let prior = MixturePrior { components, concentration };
        mixture.fit_variational_with_prior(&values, &prior, create_options())
    };
    assert_error(fit_with_prior(1, 0.0), ErrorKind::InvalidParameter, &["concentration"]);
    assert_error(fit_with_prior(2, 1.0), ErrorKind::ShapeMismatch, &["columns in the prior"]);
}

/// `count` normals with random covariances, whose means are at least 7 apart.
fn create_separated_normals(
    count: usize,
    width: usize,
    rng: &mut impl Rng,
) -> Vec<Point<Standard, MultivariateNormal>> {
    let (mut means, mut radius): (Vec<DVector<f64>>, f64) = (Vec::new(), 2.0);
    while means.len() < count {
        let mean = DVector::from_fn(width, |_, _| radius * sample_standard_normal(rng));
        if means.iter().all(|other| (other - &mean).norm() >= 7.0) {
            means.push(mean);
        }
        radius *= 1.02;
    }
    let create_normal = |mean: &DVector<f64>| {
        let factor = DMatrix::from_fn(width, 2 * width, |_, _| sample_standard_normal(rng));
        let covariance = &factor * factor.transpose() / (4 * width) as f64
            + DMatrix::identity(width, width) * 0.4;
        MultivariateNormal::with(mean, &covariance).unwrap()
    };
    means.iter().map(create_normal).collect()
}

fn sample_weights(count: usize, rng: &mut impl Rng) -> Vec<f64> {
    let weights: Vec<f64> = (0..count).map(|_| rng.random_range(1.0..3.0)).collect();
    weights.iter().map(|weight| weight / weights.iter().sum::<f64>()).collect()
}

/// Checks that `fit(true_count, width, row_count, seed)` returns the true count on at least 18 of 20 data sets.
#[track_caller]
fn check_recovery(fit: impl Fn(usize, usize, usize, u64) -> usize) {
    let find_failure = |index: usize| {
        let (count, width) = (1 + index % 6, [1, 2, 3, 5, 10][index % 5]);
        let row_count = count * [60, 150, 400, 1500][index % 4];
        let kept_count = fit(count, width, row_count, index as u64);
        (kept_count != count).then_some((count, width, row_count, kept_count))
    };
    let failures: Vec<_> = (0..20).filter_map(find_failure).collect();
    assert!(failures.len() <= 2, "(true count, width, rows, kept count): {failures:?}");
}

#[test]
#[ignore]
fn slow_normal_models_keep_the_true_count() {
    check_recovery(|count, width, row_count, seed| {
        let rng = &mut seeded(seed);
        let components = create_separated_normals(count, width, rng);
        let truth = Mixture::with(sample_weights(count, rng), &components).unwrap();
        let data = truth.sample(row_count, rng).unwrap();
        let fit = Mixture::of(MultivariateNormal::new(width), 10).fit_variational(&data);
        fit.unwrap().component_count()
    });
    check_recovery(|count, width, row_count, seed| {
        let rng = &mut seeded(seed);
        let truth = create_sticky_chain(&create_separated_normals(count, width, rng));
        let data = truth.sample(row_count, rng).unwrap();
        let fit = Hmm::of(MultivariateNormal::new(width), 10).fit_variational(&data);
        fit.unwrap().component_count()
    });
}

#[test]
#[ignore]
fn slow_poisson_models_keep_the_true_count() {
    // The square roots of the rates differ by 3, which is 6 standard deviations.
    let create_components = |count: usize, width: usize| -> Vec<_> {
        let create_factor = |level: usize| Poisson::with((1.0 + 3.0 * level as f64).powi(2));
        let create_component = |c: usize| {
            let factors = (0..width).map(|j| create_factor((c + j) % count).unwrap());
            Replicated::join(&factors.collect::<Vec<_>>()).unwrap()
        };
        (0..count).map(create_component).collect()
    };
    check_recovery(|count, width, row_count, seed| {
        let rng = &mut seeded(seed);
        let truth = Mixture::with(sample_weights(count, rng), &create_components(count, width));
        let data = truth.unwrap().sample(row_count, rng).unwrap();
        let fit = Mixture::of(Replicated::new(Poisson, width), 10).fit_variational(&data);
        fit.unwrap().component_count()
    });
    check_recovery(|count, width, row_count, seed| {
        let truth = create_sticky_chain(&create_components(count, width));
        let data = truth.sample(row_count, &mut seeded(seed)).unwrap();
        let fit = Hmm::of(Replicated::new(Poisson, width), 10).fit_variational(&data);
        fit.unwrap().component_count()
    });
}

#[test]
fn narrow_clusters_beside_a_wide_one_are_kept() {
    let components = [(0.0, 1e-4), (0.2, 1e-4), (0.4, 1e-4), (100.0, 100.0)]
        .map(|(mean, variance)| Normal::with(mean, variance).unwrap());
    for seed in 0..3 {
        let data =
            Mixture::with([0.25; 4], &components).unwrap().sample(400, &mut seeded(seed)).unwrap();
        let fit = Mixture::of(Normal, 10).fit_variational(&data).unwrap();
        assert_eq!(fit.component_count(), 4, "{fit}");
        assert_relative_eq!(fit.model.components()[1].variance(), 1e-4, max_relative = 0.7);
    }
}
