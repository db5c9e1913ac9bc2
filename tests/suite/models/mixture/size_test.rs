use std::ops::ControlFlow;

use goal::Result;
use goal::prelude::*;

use crate::support::{assert_close, assert_error, iris};

fn create_options(replicate_count: usize) -> SizeTestOptions<'static> {
    SizeTestOptions::new().replicates(replicate_count)
}

fn create_class(component_count: usize) -> Mixture<Poisson> {
    Mixture::of(Poisson, component_count)
}

#[test]
fn sequential_test_matches_mclust_on_iris() -> Result<()> {
    let family = |k| Mixture::of(MultivariateNormal::new(4), k);
    let tests = test_sizes(1..=3, &iris(), family, create_options(39))?;
    // From `mclustBootstrapLRT(iris[, 1:4], "VVV")` in mclust 6.1.1.
    assert_close(
        &[tests.tests[0].statistic, tests.tests[1].statistic],
        &[331.11985, 68.33773],
        1e-4,
    );
    assert_eq!(
        (tests.size, tests.fit.model.components().len(), tests.tests[0].p_value),
        (3, 3, 0.025)
    );
    let table = tests.to_string();
    assert!(table.contains("1 vs 2") && table.contains("try larger sizes"), "{table}");
    Ok(())
}

#[test]
fn result_depends_on_the_seed_and_not_on_the_thread_count() -> Result<()> {
    let counts = Poisson::with(4.0)?.sample(100, &mut seeded(0))?;
    let run = |thread_count: usize, seed: u64| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build().unwrap();
        pool.install(|| test_size([1, 2], &counts, create_class, create_options(30).seed(seed)))
            .unwrap()
    };
    let test = run(1, 0);
    assert_eq!(test.simulated_statistics, run(3, 0).simulated_statistics);
    assert_ne!(test.simulated_statistics, run(1, 1).simulated_statistics);
    assert!(test.fits[1].log_likelihood >= test.fits[0].log_likelihood - 1e-9);
    Ok(())
}

#[test]
fn count_weights_equal_repeated_rows() -> Result<()> {
    let (values, counts) = ([0.0, 1.0, 2.0, 3.0, 4.0, 7.0], [30.0, 32.0, 20.0, 10.0, 6.0, 2.0]);
    let copies =
        values.iter().zip(counts).flat_map(|(&x, count)| std::iter::repeat_n(x, count as usize));
    let repeated = test_size([1, 2], &Vec::from_iter(copies), create_class, create_options(200))?;
    let weighted = test_size([1, 2], &values.weighted(&counts), create_class, create_options(200))?;
    assert_abs_diff_eq!(weighted.statistic, repeated.statistic, epsilon = 0.02);
    let [first, second] =
        [weighted, repeated].map(|test| test.simulated_statistics.iter().sum::<f64>() / 200.0);
    // The statistic has a standard deviation of about 1.5 under the null hypothesis.
    assert_abs_diff_eq!(first, second, epsilon = 0.5);
    Ok(())
}

#[test]
fn test_applies_to_series_with_missing_values_and_to_structured_mixtures() -> Result<()> {
    let states = [Poisson::with(2.0)?, Poisson::with(7.0)?];
    let truth = Hmm::with([0.5, 0.5], &matrix![0.9, 0.1; 0.2, 0.8], &states)?;
    let mut counts = truth.sample(120, &mut seeded(0))?;
    counts.iter_mut().step_by(5).for_each(|x| *x = f64::NAN);
    let test =
        test_size([1, 2], &counts.with_missing(), |k| Hmm::of(Poisson, k), create_options(24))?;
    assert_eq!((test.p_value, test.failed_replicates), (0.04, 0));

    let family =
        |k| Mixture::of(ConstrainedNormal::new(4, CovarianceStructure::VEV), k).with_noise();
    assert_eq!(test_size([1, 2], &iris(), family, create_options(24))?.p_value, 0.04);
    Ok(())
}

#[test]
fn latent_class_test_accepts_text_labels_with_missing_values() -> Result<()> {
    let frame = Csv::read(concat!(env!("CARGO_MANIFEST_DIR"), "/data/survey.csv"))?.table()?;
    let family = Product::infer(&frame)?;
    let create_class = |k| Mixture::of(family.clone(), k);
    let test = test_size([1, 2], &frame, create_class, create_options(24))?;
    assert_abs_diff_eq!(test.fits[1].bic(), create_class(2).fit(&frame)?.bic(), epsilon = 0.05);
    assert_eq!((test.p_value, test.failed_replicates), (0.04, 0));
    Ok(())
}

#[test]
fn invalid_settings_and_cancellation_are_typed_errors() {
    let (counts, kind) = ([1, 2, 9, 4], ErrorKind::InvalidParameter);
    assert_error(test_size([2, 2], &counts, create_class, create_options(20)), kind, &["sizes"]);
    assert_error(
        test_size([1, 2], &counts, create_class, create_options(5)),
        kind,
        &["replicates"],
    );
    assert_error(
        test_size([1, 2], &counts, create_class, create_options(20).restarts(0)),
        kind,
        &["restarts"],
    );
    assert_error(test_sizes([1], &counts, create_class, create_options(20)), kind, &["sizes"]);
    assert_error(
        test_sizes(1..=2, &counts, create_class, create_options(20).level(0.01)),
        kind,
        &["level"],
    );
    let options = create_options(20).on_progress(|_| ControlFlow::Break(()));
    assert_error(test_size([1, 2], &counts, create_class, options), ErrorKind::Cancelled, &[]);
}

#[test]
fn replicates_that_cannot_be_fitted_are_counted() -> Result<()> {
    // A replicate whose rows are all equal cannot have two components.
    let test = test_size([1, 2], &[0, 0, 0, 0, 2], create_class, create_options(200))?;
    assert_eq!(test.failed_replicates + test.simulated_statistics.len(), 200);
    assert_abs_diff_eq!(test.failed_replicates as f64, 200.0 * (-2.0_f64).exp(), epsilon = 20.0);
    Ok(())
}

#[test]
#[ignore = "a long simulation"]
fn slow_p_values_are_uniform_under_the_null_hypothesis() -> Result<()> {
    const DATASET_COUNT: u64 = 200;
    let truth = Mixture::with([0.4, 0.6], &[Normal::with(0.0, 1.0)?, Normal::with(5.0, 2.0)?])?;
    let run_test = |seed: u64| {
        let (data, options) =
            (truth.sample(150, &mut seeded(seed))?, create_options(39).seed(seed));
        Ok(test_size([2, 3], &data, |k| Mixture::of(Normal, k), options)?.p_value)
    };
    let p_values = (0..DATASET_COUNT).map(run_test).collect::<Result<Vec<f64>>>()?;
    for level in [0.05, 0.25, 0.5, 0.75] {
        let rate = p_values.iter().filter(|&&p| p <= level).count() as f64 / DATASET_COUNT as f64;
        println!("{rate} of the p-values are at most {level}");
        assert_abs_diff_eq!(
            rate,
            level,
            epsilon = 3.5 * (level * (1.0 - level) / DATASET_COUNT as f64).sqrt()
        );
    }
    Ok(())
}

#[test]
fn statistic_of_sizes_that_are_not_nested_keeps_its_sign() -> Result<()> {
    let counts = [[1, 2, 3, 2, 2].repeat(6), [38, 40, 42, 45, 35].repeat(6)].concat();
    let family = |k| create_class(k).with_equal_weights();
    let test = test_size([2, 3], &counts, family, create_options(20))?;
    // The best weights of the two separated clusters are 1/3 and 2/3, in place of 1/2 each.
    assert_close(&[test.statistic], &[2.0 * 30.0 * (8.0_f64 / 9.0).ln()], 1e-2);
    assert!(test.simulated_statistics.iter().any(|&statistic| statistic < -1.0));

    let nested = test_size([2, 4], &counts, family, create_options(20))?;
    assert!(nested.fits[1].log_likelihood > nested.fits[0].log_likelihood - 1e-9);
    assert!(nested.simulated_statistics.iter().all(|&statistic| statistic >= 0.0));
    Ok(())
}
