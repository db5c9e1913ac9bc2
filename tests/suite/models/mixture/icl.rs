use goal::prelude::*;

use crate::support::{assert_close, assert_error, iris};

#[test]
fn icl_matches_mclust_on_iris() -> goal::Result<()> {
    let data = iris();
    let family = |k| Mixture::of(MultivariateNormal::new(4), k);
    let choice = select_size_with(Criterion::Icl, 1..=3, &data, family, FitOptions::new())?;
    // Minus `Mclust(iris[, 1:4], k, "VVV", control = emControl(tol = 1e-12))$icl` in mclust 6.1.1.
    for (row, expected) in choice.table.iter().zip([829.97815, 574.01910, 584.04546]) {
        let fit = row.fit.clone()?;
        assert_abs_diff_eq!(fit.icl()?, expected, epsilon = 2e-3);
        assert_close(&[fit.model.icl(&data)?], &[fit.icl()?], 1e-12);
    }
    let table = choice.to_string();
    assert!(table.contains("584.04") && table.contains("preferred by ICL"), "{table}");
    Ok(())
}

#[test]
fn icl_sums_the_log_posteriors_of_weighted_rows() -> goal::Result<()> {
    let counts: Vec<f64> = (0..40).map(f64::from).collect();
    let weights: Vec<f64> = (0..40).map(|row| f64::from(1 + row / 25 * (row % 3))).collect();
    let fit = Mixture::of(Poisson, 3).fit(&counts.weighted(&weights))?;
    let posteriors = fit.model.posteriors(&counts)?;
    let terms = posteriors.row_iter().zip(&weights).map(|(row, weight)| weight * row.max().ln());
    assert_close(&[fit.icl()?], &[fit.bic() - 2.0 * terms.sum::<f64>()], 1e-12);
    Ok(())
}

#[test]
fn icl_merges_overlapping_components_that_bic_separates() -> goal::Result<()> {
    let truth = Mixture::with([0.5, 0.5], &[Poisson::with(10.0)?, Poisson::with(15.0)?])?;
    let counts = truth.sample(3000, &mut seeded(0))?;
    for (criterion, expected) in [(Criterion::Bic, 2), (Criterion::Icl, 1)] {
        let choice = select_by(criterion, 1..=2, |k| Mixture::of(Poisson, k).fit(&counts))?;
        assert_eq!(choice.size, expected);
    }
    Ok(())
}

#[test]
fn icl_is_an_error_without_independent_latent_classes() -> goal::Result<()> {
    let counts = [1, 2, 0, 9, 12, 8, 1, 2];
    assert_error(Poisson.fit(&counts)?.icl(), ErrorKind::Unsupported, &["ICL", "mixture"]);
    let choice = select_by(Criterion::Icl, 1..=2, |k| Hmm::of(Poisson, k).fit(&counts));
    assert_error(choice, ErrorKind::Unsupported, &["ICL"]);
    Ok(())
}
