//! The distributions whose shape is fitted by Newton steps: Student's t, the negative binomial and the Weibull.

use std::f64::consts::PI;

use goal::Result;
use goal::prelude::*;

use crate::support::*;

fn read_column(path: &str, column: usize) -> DMatrix<f64> {
    table(path).columns(column, 1).into()
}

/// Checks, by finite differences of the log-likelihood in the named parameters, that a fit is at a maximum and has
/// the standard errors of the observed information. Returns the estimates.
fn check_maximum<F: Estimable>(
    family: F,
    data: &DMatrix<f64>,
    create: impl Fn(&[f64]) -> Result<Point<Standard, F>>,
) -> Result<Vec<f64>> {
    let data = data.with_missing();
    let fit = family.fit(&data)?;
    assert!(fit.report.converged());
    let table = fit.standard_errors(&data)?;
    assert!(table.parameters().iter().all(|each| each.standard_error.is_some()), "{table}");
    let (estimates, errors): (Vec<f64>, Vec<f64>) =
        table.parameters().iter().map(|each| (each.estimate, each.standard_error.unwrap())).unzip();
    assert_eq!(estimates.len(), fit.parameters());
    const STEP: f64 = 0.01;
    let evaluate = |changes: [(usize, f64); 2]| {
        let mut values = estimates.clone();
        changes.iter().for_each(|&(i, sign)| values[i] += sign * STEP * errors[i]);
        create(&values).unwrap().log_likelihood(&data).unwrap()
    };
    assert_close(&[evaluate([(0, 0.0); 2])], &[fit.log_likelihood], 1e-12);
    let information = DMatrix::from_fn(errors.len(), errors.len(), |i, j| {
        let signs = [(1.0, 1.0), (1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0)];
        let terms = signs.map(|(a, b)| -a * b * evaluate([(i, a), (j, b)]));
        terms.iter().sum::<f64>() / (4.0 * STEP * STEP)
    });
    let covariance = information.try_inverse().unwrap();
    for i in 0..errors.len() {
        let slope =
            (evaluate([(i, 1.0), (i, 0.0)]) - evaluate([(i, -1.0), (i, 0.0)])) / (2.0 * STEP);
        assert!(slope.abs() < 2e-3, "parameter {i} has the slope {slope} per standard error");
        assert_close(&[covariance[(i, i)]], &[1.0], 2e-3);
    }
    Ok(estimates)
}

fn check_student(data: &DMatrix<f64>) -> Result<Vec<f64>> {
    check_maximum(StudentT, data, |x| StudentT::with(x[0], x[1], x[2]))
}

fn check_gamma_poisson(data: &DMatrix<f64>) -> Result<Vec<f64>> {
    check_maximum(GammaPoisson, data, |x| GammaPoisson::with(x[0], x[1]))
}

fn check_weibull(data: &DMatrix<f64>) -> Result<Vec<f64>> {
    check_maximum(Weibull, data, |x| Weibull::with(x[0], x[1]))
}

fn remove_values(data: &DMatrix<f64>) -> DMatrix<f64> {
    let mut rng = seeded(0);
    data.map(|x| if rng.random_bool(0.25) { f64::NAN } else { x })
}

/// The expected values are from `fitdistr` and `glm.nb` in R's MASS.
#[test]
fn fits_match_r() -> Result<()> {
    let magnesium = read_column("data/wine.csv", 4);
    assert_close(&check_student(&magnesium)?, &[98.455615, 11.881952, 6.675302], 1e-4);
    assert_close(&[StudentT.fit(&magnesium)?.log_likelihood], &[-720.682081809], 1e-9);
    assert_close(&check_weibull(&magnesium)?, &[6.391094, 106.118914], 1e-4);
    assert_close(&[Weibull.fit(&magnesium)?.log_likelihood], &[-746.748552412], 1e-9);
    let counts = read_column("data/earthquakes.csv", 1);
    assert_close(&check_gamma_poisson(&counts)?, &[counts.mean(), 12.187097], 1e-4);
    assert_close(&[GammaPoisson.fit(&counts)?.log_likelihood], &[-357.649958267], 1e-9);
    Ok(())
}

#[test]
fn student_fits_are_maxima() -> Result<()> {
    for (scale, degrees) in [(1e-6, 0.3), (1.0, 1.0), (1e6, 4.0), (3.0, 12.0)] {
        let data = StudentT::with(100.0 * scale, scale, degrees)?.sample(3000, &mut seeded(0))?;
        check_student(&data)?;
        check_student(&data.map(|x| (4.0 * x / scale).round()))?;
        let family = StudentT.known_degrees(degrees);
        check_maximum(family, &remove_values(&data), |x| family.with_location(x[0], x[1]))?;
    }
    let mut data = Normal::with(0.0, 1.0)?.sample(200, &mut seeded(0))?;
    data[0] = 1e30;
    check_student(&data).map(drop)
}

#[test]
fn multivariate_student_fits_with_missing_values_are_maxima() -> Result<()> {
    let create = |x: &[f64]| {
        let entry = x[2] * x[3] * x[4];
        let scale = dmatrix![x[2] * x[2], entry; entry, x[3] * x[3]];
        MultivariateStudentT::with(&dvector![x[0], x[1]], &scale, x[5])
    };
    let data = create(&[1.0, -2e3, 0.5, 1e3, 0.7, 2.5])?.sample(1000, &mut seeded(0))?;
    check_maximum(MultivariateStudentT::new(2), &remove_values(&data), create).map(drop)
}

#[test]
fn gamma_poisson_fits_are_maxima() -> Result<()> {
    for (mean, size) in [(5.0, 2.0), (0.3, 0.02), (50.0, 60.0), (2e3, 0.1), (1e9, 2.0), (1e9, 1e9)]
    {
        let data = GammaPoisson::with(mean, size)?.sample(1000, &mut seeded(0))?;
        check_gamma_poisson(&data)?;
        check_gamma_poisson(&remove_values(&data))?;
    }
    Ok(())
}

#[test]
fn weibull_fits_are_maxima() -> Result<()> {
    for (shape, scale) in [(0.2, 1e-6), (1.5, 3.0), (40.0, 1e6), (1e4, 2.0)] {
        let mut data = Weibull::with(shape, scale)?.sample(1000, &mut seeded(0))?;
        check_weibull(&remove_values(&data))?;
        data[0] *= 1e3;
        check_weibull(&data)?;
    }
    check_weibull(&LogNormal::with(0.0, 1.0)?.sample(1000, &mut seeded(0))?).map(drop)
}

#[test]
fn light_tails_give_the_normal_and_poisson_limits() -> Result<()> {
    let data = Binomial::with(6, 0.5)?.sample(2000, &mut seeded(0))?;
    let (student, normal) = (StudentT.fit(&data)?, Normal.fit(&data)?);
    assert!(student.report.converged() && student.model.degrees() == f64::INFINITY);
    assert_close(&[student.log_likelihood], &[normal.log_likelihood], 1e-12);
    let errors = student.standard_errors(&data)?;
    assert_eq!(errors.get("degrees")?.standing, Standing::Boundary);
    let expected = (data.variance() / 2000.0).sqrt();
    assert_close(&[errors.get("location")?.standard_error.unwrap() / expected], &[1.0], 1e-4);

    let (counts, poisson) = (GammaPoisson.fit(&data)?, Poisson.fit(&data)?);
    assert!(counts.report.converged() && counts.model.size() == f64::INFINITY);
    assert_close(&[counts.log_likelihood], &[poisson.log_likelihood], 1e-12);
    assert_eq!(counts.standard_errors(&data)?.get("size")?.standing, Standing::Boundary);
    assert_eq!(GammaPoisson.fit(&[0, 0, 0])?.log_likelihood, 0.0);
    Ok(())
}

#[test]
fn priors_reach_the_posterior_mode_from_the_normal_limit() -> Result<()> {
    let data = Binomial::with(6, 0.5)?.sample(200, &mut seeded(0))?;
    for (index, name, prior) in
        [(2, "degrees", Gamma::with(2.0, 0.1)?), (1, "scale", Gamma::with(20.0, 10.0)?)]
    {
        let priors = ParameterPrior::new().with(name, &prior)?;
        let mode = StudentT.fit_with_prior(&data, &priors, FitOptions::new())?.model;
        let evaluate = |changed: usize, factor: f64| -> Result<f64> {
            let mut x = [mode.location(), mode.scale(), mode.degrees()];
            x[changed] *= factor;
            Ok(StudentT::with(x[0], x[1], x[2])?.log_likelihood(&data)?
                + prior.log_density(x[index])?)
        };
        for (changed, factor) in (0..3).flat_map(|i| [(i, 0.99), (i, 1.01)]) {
            assert!(evaluate(changed, factor)? < evaluate(0, 1.0)? + 1e-5, "{name}: {mode}");
        }
    }
    Ok(())
}

#[test]
fn ties_are_held_at_the_variance_floor() -> Result<()> {
    let data = StudentT::with(0.0, 0.3, 3.0)?.sample(500, &mut seeded(0))?.map(f64::round);
    let fit = StudentT.fit(&data)?;
    assert!(fit.report.converged() && fit.floored_variances.len() == 1);
    assert_close(&[fit.model.scale().powi(2)], &[1.0 / 12.0], 1e-6);
    Ok(())
}

#[test]
fn student_mixtures_recover_clusters_among_outliers() -> Result<()> {
    for seed in 0..3 {
        let clusters: [(&[f64], _, _); 4] = [
            (&[0.0, 0.0], 1.0, 150),
            (&[9.0, 0.0], 1.0, 150),
            (&[0.0, 9.0], 1.0, 100),
            (&[3.0, 3.0], 40.0, 12),
        ];
        let data = blobs(&clusters, seed);
        let fit = Mixture::of(MultivariateStudentT::new(2), 3).fit(&data)?;
        let expected = Vec::from_iter((0..400).map(|row| row / 150));
        assert!(compute_adjusted_rand_index(&fit.model.classify(&data)?[..400], &expected) > 0.97);
    }
    Ok(())
}

#[test]
fn densities_match_closed_forms() -> Result<()> {
    let (cauchy, normal) = (StudentT::with(0.0, 1.0, 1.0)?, Normal::with(0.0, 1.0)?);
    let values = [0.0, -0.3, 7.0, 1e9, -1e200];
    let expected = values.map(|x: f64| -PI.ln() - 2.0 * x.hypot(1.0).ln());
    assert_close(&cauchy.log_densities(&values)?, &expected, 1e-13);
    for degrees in [1e18, f64::INFINITY] {
        let scores = StudentT::with(0.0, 1.0, degrees)?.log_densities(&values[..3])?;
        assert_close(&scores, &normal.log_densities(&values[..3])?, 1e-13);
    }
    let counts = [0.0, 1.0, 30.0, 1023.0, 1024.0, 7e4, 1e9];
    for (mean, size) in [(3.0, 0.5), (900.0, 20.0), (1e9, 3.0)] {
        let expected =
            NegativeBinomial::with(size, size / (size + mean))?.log_densities(&counts)?;
        assert_close(&GammaPoisson::with(mean, size)?.log_densities(&counts)?, &expected, 1e-11);
    }
    let expected = Exponential::with(0.5)?.log_densities(&counts)?;
    assert_close(&Weibull::with(1.0, 2.0)?.log_densities(&counts)?, &expected, 1e-13);
    Ok(())
}

/// Given one of `d` columns, the others are t with `ν + 1` degrees of freedom and an inflated scale.
#[test]
fn student_imputation_matches_the_conditional_distribution() -> Result<()> {
    let p = MultivariateStudentT::with(&dvector![0.0, 0.0], &dmatrix![1.0, 0.5; 0.5, 1.0], 4.0)?;
    let rows = [[2.0, f64::NAN]];
    let filled = p.impute(&rows.with_missing())?;
    let expected = [1.0, 0.75 * (4.0 + 4.0) / 3.0];
    assert_close(&[filled.mean[(0, 1)], filled.variance[(0, 1)]], &expected, 1e-12);
    assert_close(
        &p.log_densities(&rows.with_missing())?,
        &[p.marginal(0)?.log_density(2.0)?],
        1e-12,
    );
    assert_close(p.variance().as_slice(), &[2.0, 2.0], 1e-12);
    Ok(())
}

#[test]
fn tails_match_references_and_quantiles_invert_them() -> Result<()> {
    // From SciPy's `t.cdf`, and the last from the closed form of Cauchy's.
    for (degrees, x, expected) in [
        (3.0, -1e33, 1.102657790843584e-99),
        (30.0, -1e4, 1.0364489469774057e-99),
        (1e3, -24.0, 3.4714628829174714e-101),
        (1e9, -21.0, 3.2794381844360283e-98),
        (2.5, -0.3, 0.39367118574759863),
        (1.0, -1e200, 1e-200 / PI),
    ] {
        let p = StudentT::with(0.0, 1.0, degrees)?;
        assert_close(&[p.cdf(x)? / expected, p.survival(-x)? / expected], &[1.0; 2], 1e-11);
    }
    for probability in [1e-100, 1e-9, 0.3, 0.5] {
        for shape in [0.5, 2.0, 50.0, 1e7, f64::INFINITY] {
            let p = StudentT::with(1.0, 3.0, shape)?;
            let tails =
                [p.cdf(p.quantile(probability)?)?, p.survival(p.inverse_survival(probability)?)?];
            assert_close(&tails.map(|tail| tail / probability), &[1.0; 2], 1e-10);
            let p = Weibull::with(shape.min(100.0), 3.0)?;
            let tails =
                [p.cdf(p.quantile(probability)?)?, p.survival(p.inverse_survival(probability)?)?];
            assert_close(&tails.map(|tail| tail / probability), &[1.0; 2], 1e-10);

            let p = GammaPoisson::with(400.0, shape)?;
            let [low, high] = [p.quantile(probability)?, p.inverse_survival(probability)?];
            assert!(p.cdf(low - 1.0)? < probability && p.cdf(low)? >= probability);
            assert!(p.survival(high - 1.0)? > probability && p.survival(high)? <= probability);
            let mass = p.survival(high - 1.0)? - p.survival(high)?;
            assert_close(&[mass / p.density(high)?], &[1.0], 1e-7);
        }
    }
    Ok(())
}

#[test]
fn bad_input_is_rejected() {
    use ErrorKind::{DegenerateData, InvalidParameter};
    for value in [0.0, -1.0, f64::NAN] {
        assert_error(StudentT::with(0.0, 1.0, value), InvalidParameter, &["degrees"]);
        assert_error(StudentT::with(0.0, value, 1.0), InvalidParameter, &["scale"]);
        assert_error(
            StudentT.known_degrees(value).fit(&[1.0, 2.0]),
            InvalidParameter,
            &["degrees"],
        );
        assert_error(GammaPoisson::with(1.0, value), InvalidParameter, &["size"]);
        assert_error(Weibull::with(value, 1.0), InvalidParameter, &["shape"]);
    }
    assert_error(StudentT.with_location(0.0, 1.0), InvalidParameter, &["known_degrees"]);
    assert_error(StudentT.fit(&[2.0, 2.0]), DegenerateData, &["column 0"]);
    assert_error(Weibull.fit(&[2.0, 2.0]), DegenerateData, &["column 0"]);
    assert_error(
        Weibull.fit_with(&[2.0, 2.0], build_strict_options()),
        DegenerateData,
        &["column 0"],
    );
}
