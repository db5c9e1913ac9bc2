use goal::prelude::*;

use super::uncertainty::assert_agree;
use super::{on_threads, two_normals, two_rates};
use crate::support::assert_error;

#[test]
fn the_bootstrap_agrees_with_the_curvature_and_ignores_the_threads() {
    // Equal means, so that an order by the mean would mix the labels up.
    let data = two_normals(&[0.5, 0.0, 1.0, 0.0, 25.0]).sample(3000, &mut seeded(0)).unwrap();
    let model = Mixture::of(Normal, 2).fit(&data).unwrap().model;
    let run = || model.bootstrap(&data, 400, &mut seeded(1)).unwrap();
    let drawn = on_threads(1, run);
    assert_eq!(drawn, on_threads(3, run));
    assert_agree(&drawn, &model.standard_errors(&data).unwrap(), 0.2);
    for replicates in [0, 1, usize::MAX] {
        assert_error(
            model.bootstrap(&data, replicates, &mut seeded(1)),
            ErrorKind::InvalidParameter,
            &["replicates"],
        );
    }

    let mut counts =
        two_rates(&[2.0, 7.0, 0.1, 0.2], &[1.0, 0.0]).sample(3000, &mut seeded(0)).unwrap();
    counts.rows_mut(500, 2000).fill(f64::NAN);
    let model = Hmm::of(Poisson, 2).fit(&counts.with_missing()).unwrap().model;
    let drawn = model.bootstrap(&counts.with_missing(), 400, &mut seeded(1)).unwrap();
    assert_agree(&drawn, &model.standard_errors(&counts.with_missing()).unwrap(), 0.2);

    // The second factor's loadings sum to about zero, so its sign must be matched.
    let loadings = dmatrix![2.0, 1.0; 2.0, 1.0; 2.0, 1.0; 2.0, -1.0; 2.0, -1.0; 2.0, -1.0];
    let data = FactorAnalysis::with(&[0.0; 6], &loadings, &[1.0; 6])
        .unwrap()
        .sample(2000, &mut seeded(0))
        .unwrap();
    let model = FactorAnalysis::of(6, 2).fit(&data).unwrap().model;
    for model in [model.varimax().unwrap(), model] {
        assert_agree(
            &model.bootstrap(&data, 400, &mut seeded(1)).unwrap(),
            &model.standard_errors(&data).unwrap(),
            0.2,
        );
    }
}

#[test]
fn bootstrap_reports_infinite_replicates_without_nan() -> goal::Result<()> {
    let counts = [3, 4, 4, 5, 9, 1, 2, 7, 3, 0, 6, 4, 2, 8, 3];
    let errors = GammaPoisson.fit(&counts)?.model.bootstrap(&counts, 100, &mut seeded(0))?;
    let size = errors.get("size")?;
    let [low, high] = size.interval.unwrap();
    assert!(0.0 < low && low < size.estimate);
    assert_eq!((size.standard_error, high), (Some(f64::INFINITY), f64::INFINITY));
    assert!(errors.covariance("size", "mean").is_err());
    let table = errors.to_string();
    assert!(table.contains("to inf") && !table.contains("NaN"), "{table}");
    assert!(table.split_whitespace().all(|word| word.len() < 12), "{table}");
    Ok(())
}
