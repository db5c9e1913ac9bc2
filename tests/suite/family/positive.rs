//! The inverse Gaussian and Wishart families against their definitions, and values at an open end of a support.

use std::f64::consts::PI;

use goal::Result;
use goal::prelude::*;

use crate::support::*;

#[test]
fn inverse_gaussian_fit_matches_closed_form() -> Result<()> {
    for (mean, shape) in [(2.0, 5.0), (1e6, 1e-2), (1e-6, 1e6)] {
        let data = InverseGaussian::with(mean, shape)?.sample(3000, &mut seeded(0))?;
        let (model, average) = (InverseGaussian.fit(&data)?.model, data.mean());
        let expected = data.map(|x| ((x - average) / average).powi(2) / x).mean().recip();
        assert_close(&[model.mean() / average, model.shape() / expected], &[1.0; 2], 1e-10);
    }
    assert_error(InverseGaussian.fit(&[0.3; 7]), ErrorKind::DegenerateData, &["no finite maximum"]);
    Ok(())
}

#[test]
fn wishart_density_matches_its_definition() -> Result<()> {
    let (scale, x) = (matrix![2.0, 0.3; 0.3, 0.7], matrix![9.0, -1.0; -1.0, 4.0]);
    let trace = (scale.try_inverse().unwrap() * x).trace();
    // With 5 degrees of freedom, Γ₂(5/2) = √π Γ(5/2) Γ(2) = 3π/4.
    let normalizer = f64::powf(4.0 * scale.determinant(), 2.5) * 0.75 * PI;
    let expected = (x.determinant() / normalizer).ln() - 0.5 * trace;
    let p = Wishart::with(5.0, &scale)?;
    assert_close(&[p.log_density(x)?, p.log_densities(&[x])?[0]], &[expected; 2], 1e-13);
    assert_relative_eq!(p.mode()?, 2.0 * scale, epsilon = 1e-13);
    Ok(())
}

#[test]
fn wishart_fit_recovers_the_degrees_of_scatter_matrices() -> Result<()> {
    let scale = dmatrix![1e6, 0.5, 0.0; 0.5, 1e-6, 2e-4; 0.0, 2e-4, 1.0];
    let (normal, rng) = (MultivariateNormal::with(&DVector::zeros(3), &scale)?, &mut seeded(0));
    let draws = (0..2000).map(|_| normal.sample(6, rng).map(|rows| rows.transpose() * rows));
    let matrices: Vec<DMatrix<f64>> = draws.collect::<Result<_>>()?;
    let fit = Wishart::new(3).fit(&matrices)?;
    let error = fit.standard_errors(&matrices)?.get("degrees")?.standard_error.unwrap();
    assert!(error < 0.1 && (fit.model.degrees() - 6.0).abs() < 4.5 * error, "{}", fit.model);
    assert_eq!(fit.parameters(), 7);
    let variances = matrices.iter().map(|x| (x - 6.0 * &scale).map(|x| x * x) / 2000.0);
    let ratios =
        variances.sum::<DMatrix<f64>>().component_div(&Wishart::with(6.0, &scale)?.variance());
    assert_close(ratios.as_slice(), &[1.0; 9], 0.12);
    Ok(())
}

#[test]
fn invalid_matrices_are_rejected_with_their_row() -> Result<()> {
    let (valid, p) = (dmatrix![2.0, 0.5; 0.5, 1.0], Wishart::with(3.0, &DMatrix::identity(2, 2))?);
    for (matrix, words) in [
        (dmatrix![2.0, 0.5; 0.4, 1.0], "must be symmetric"),
        (dmatrix![1.0, 2.0; 2.0, 1.0], "must be positive definite"),
        (dmatrix![0.1 * 0.1, 0.1 * 0.7; 0.1 * 0.7, 0.7 * 0.7], "must be positive definite"),
        (dmatrix![0.0, 0.0; 0.0, 0.0], "must be positive definite"),
        (dmatrix![1.0, 0.0; 0.0, -1.0], "outside the family's support"),
    ] {
        let matrices = [valid.clone(), valid.clone(), matrix];
        assert_error(Wishart::new(2).fit(&matrices), ErrorKind::OutsideSupport, &["row 2", words]);
        assert_eq!(p.log_densities(&matrices)?[2], f64::NEG_INFINITY);
    }
    assert_error(Wishart::new(2).fit(&vec![&valid * 0.1; 900]), ErrorKind::DegenerateData, &[]);
    assert_error(
        Wishart::with(1.0, &valid),
        ErrorKind::InvalidParameter,
        &["degrees of freedom", "above 1"],
    );
    assert_error(Wishart::with(-1.0, &valid), ErrorKind::InvalidParameter, &["degrees of freedom"]);
    Ok(())
}

#[test]
fn a_value_on_an_open_end_names_its_location_and_a_remedy() {
    const KIND: ErrorKind = ErrorKind::OutsideSupport;
    let words = ["row 1", "column 0", "half the smallest positive value", "`Bernoulli`"];
    assert_error(Gamma.fit(&[1.0, 0.0, 2.0]), KIND, &words);
    assert_error(LogNormal.fit(&[1.0, 0.0, 2.0]), KIND, &words);
    assert_error(InverseGaussian.fit(&[1.0, 0.0, 2.0]), KIND, &words);
    assert_error(Mixture::of(Gamma, 2).fit(&[1.0, 0.0, 2.0, 5.0]), KIND, &words);
    for end in [0.0, 1.0] {
        assert_error(Beta.fit(&[0.2, 0.4, end]), KIND, &["row 2", "(x (n - 1) + 0.5) / n"]);
    }
    let rows = [[0.2, 0.3, 0.5], [0.5, 0.5, 0.0]];
    assert_error(
        Dirichlet::new(3).fit(&rows),
        KIND,
        &["row 1", "column 2", "(x (n - 1) + 1/k) / n"],
    );
}
