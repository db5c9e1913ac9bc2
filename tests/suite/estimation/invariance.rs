//! Criteria, folds and standard errors depend neither on units nor on the scale of relative weights.

use goal::prelude::*;

use super::{last_column, two_normals};
use crate::support::*;

#[test]
fn the_scale_of_relative_weights_changes_no_finding() {
    let data = two_normals(&[0.4, 0.0, 1.0, 5.0, 2.0]).sample(400, &mut seeded(0)).unwrap();
    let list_findings = |scale: f64| {
        let weights: Vec<f64> =
            (0..400).map(|row| scale * (0.3 + 0.17 * f64::from(row % 7))).collect();
        let (rows, family) = (data.weighted(&weights), Mixture::of(Normal, 2));
        let fit = family.fit(&rows).unwrap();
        let kish = weights.iter().sum::<f64>().powi(2) / weights.iter().map(|w| w * w).sum::<f64>();
        assert_relative_eq!(fit.effective_observations, kish, max_relative = 1e-12);
        assert_eq!(select(1..=3, |k| Mixture::of(Normal, k).fit(&rows)).unwrap().size, 2);
        let chunked = fit.model.refit_chunks(|| [&rows], FitOptions::new()).unwrap();
        let errors = fit.model.standard_errors(&rows).unwrap();
        let resampled = fit.model.bootstrap(&rows, 20, &mut seeded(0)).unwrap();
        let errors = errors.parameters().iter().chain(resampled.parameters());
        let criteria = [fit.aic(), fit.bic(), chunked.bic(), fit.model.bic(&rows).unwrap()];
        assert_close(&criteria[2..], &[fit.bic(); 2], 1e-8);
        Vec::from_iter(errors.map(|x| x.standard_error.unwrap()).chain(criteria))
    };
    let expected = list_findings(1.0);
    for scale in [1e-9, 1.0 / 324.0, 1e6 + 0.123] {
        assert_close(&list_findings(scale), &expected, 1e-4);
    }
}

#[test]
fn whole_weights_are_counts() {
    let (values, counts) = ([1.0, 2.0, 6.0], [2.0, 1.0, 3.0]);
    let expected = Poisson.fit(&[1, 1, 2, 6, 6, 6]).unwrap().bic();
    assert_relative_eq!(
        Poisson.fit(&values.weighted(&counts)).unwrap().bic(),
        expected,
        max_relative = 1e-12
    );
}

#[test]
fn differences_of_diffuse_criteria_have_no_units() {
    let flows = last_column("data/nile.csv");
    let compute_differences = |scale: f64| {
        let scaled: Vec<f64> = flows.iter().map(|flow| scale * flow).collect();
        let (level, trend) = (LocalLevel.fit(&scaled).unwrap(), LocalTrend.fit(&scaled).unwrap());
        [level.bic() - trend.bic(), level.bic() - Normal.fit(&scaled).unwrap().bic()]
    };
    for scale in [1e-6, 1e9] {
        assert_close(&compute_differences(scale), &compute_differences(1.0), 1e-4);
    }
}

#[test]
fn an_autoregression_counts_its_coefficients_and_its_noise() {
    let dynamics = Linear::new(&matrix![0.5, 0.3; 1.0, 0.0], &matrix![1.0, 0.0; 0.0, 0.0]).unwrap();
    let emission = Linear::new(&matrix![1.0, 0.0], &matrix![0.0]).unwrap();
    let model = StateSpace::new(dynamics.stationary().unwrap(), dynamics, emission).unwrap();
    let data = model.sample(300, &mut seeded(0)).unwrap();
    assert_eq!(model.refit(&data).unwrap().parameters(), 3);
    assert_eq!(model.holding(&[Part::Emission]).refit(&data).unwrap().parameters(), 3);
}
