//! Factor analysis from a covariance matrix, its chi-squared test, and oblique rotations.

use goal::Result;
use goal::prelude::*;

use crate::support::{assert_close, assert_error, sample_standard_normal, table};

/// Six tests of 112 people, from Bartholomew (1987): R's `ability.cov`.
fn create_ability_matrix() -> DMatrix<f64> {
    dmatrix![
        24.641, 5.991, 33.520, 6.023, 20.755, 29.701;
        5.991, 6.700, 18.137, 1.782, 4.936, 7.204;
        33.520, 18.137, 149.831, 19.424, 31.430, 50.753;
        6.023, 1.782, 19.424, 12.711, 4.757, 9.075;
        20.755, 4.936, 31.430, 4.757, 52.604, 66.762;
        29.701, 7.204, 50.753, 9.075, 66.762, 135.292
    ]
}

fn compute_scatter(rows: &DMatrix<f64>) -> DMatrix<f64> {
    let mean = rows.row_mean();
    let centred = rows.map_with_location(|_, j, x| x - mean[j]);
    centred.tr_mul(&centred)
}

fn to_correlations(matrix: &DMatrix<f64>) -> DMatrix<f64> {
    matrix.map_with_location(|i, j, x| x / (matrix[(i, i)] * matrix[(j, j)]).sqrt())
}

/// The figures are those of R's `factanal`, `varimax(eps = 1e-12)`, `promax` and `GPArotation::oblimin`.
#[test]
fn ability_tests_match_r() -> Result<()> {
    let data = CovarianceMatrix::from_unbiased(&create_ability_matrix(), 112)?;
    let model = FactorAnalysis::of(6, 2).fit(&data)?.model;
    let uniquenesses = dvector![0.45522, 0.58933, 0.21818, 0.76942, 0.05244, 0.33359];
    assert_abs_diff_eq!(model.standardized_uniquenesses(), uniquenesses, epsilon = 1e-4);
    let fractions = model.varimax()?.variance_explained();
    assert_abs_diff_eq!(fractions, dvector![0.31068, 0.28628], epsilon = 1e-4);
    for (factor_count, statistic, degrees, p_value) in
        [(1, 75.17959, 9, 1.456385e-12), (2, 6.106617, 4, 0.1913263)]
    {
        let model = FactorAnalysis::of(6, factor_count).fit(&data)?.model;
        let test = model.test_goodness_of_fit(&data)?;
        assert_relative_eq!(test.statistic, statistic, max_relative = 1e-6);
        assert_relative_eq!(test.p_value.unwrap(), p_value, max_relative = 1e-4, epsilon = 0.0);
        assert_eq!(test.degrees_of_freedom, degrees);
    }
    let test = FactorAnalysis::of(6, 3).fit(&data)?.model.test_goodness_of_fit(&data)?;
    assert_eq!((test.degrees_of_freedom, test.p_value), (0, None));
    assert!(test.to_string().contains("no p-value"));

    let oblimin = [0.38636, -0.01101, -0.02629, -0.01802, 0.99009, 0.79057];
    let promax = [0.36422, -0.05775, -0.09148, -0.05366, 1.02337, 0.81123];
    for (rotated, pattern, correlation) in
        [(model.oblimin()?, oblimin, 0.46456), (model.promax()?, promax, 0.55692)]
    {
        let loadings = rotated.standardized_loadings();
        let verbal = loadings.column(usize::from(loadings[(4, 1)] > 0.5));
        assert_abs_diff_eq!(verbal.as_slice(), &pattern[..], epsilon = 1e-3);
        assert_abs_diff_eq!(rotated.factor_correlations()[(0, 1)], correlation, epsilon = 1e-3);
    }
    Ok(())
}

#[test]
fn matrix_gives_the_results_of_the_rows() -> Result<()> {
    let wine = table("data/wine.csv").columns(0, 7).into_owned();
    let repeated = DMatrix::from_fn(178 * 7, 7, |i, j| wine[(i % 178, j)]);
    for rows in [wine.clone(), 1e-6 * &wine, 1e6 * repeated] {
        let (n, scatter) = (rows.nrows(), compute_scatter(&rows));
        let unbiased = CovarianceMatrix::from_unbiased(&(&scatter / (n - 1) as f64), n)?;
        let biased = CovarianceMatrix::from_maximum_likelihood(&(&scatter / n as f64), n)?;
        let expected = FactorAnalysis::of(7, 1).fit(&rows)?;
        for matrix in [unbiased, biased] {
            let matrix = matrix.with_mean(rows.row_mean().as_slice())?;
            let fit = FactorAnalysis::of(7, 1).fit(&matrix)?;
            let likelihoods = [fit.log_likelihood, expected.model.log_likelihood(&matrix)?];
            assert_close(&likelihoods, &[expected.log_likelihood; 2], 1e-9);
            assert_close(&[fit.bic(), fit.model.bic(&matrix)?], &[expected.bic(); 2], 1e-9);
            let statistic = expected.model.test_goodness_of_fit(&rows)?.statistic;
            assert_close(&[fit.model.test_goodness_of_fit(&matrix)?.statistic], &[statistic], 1e-7);
            let errors = [fit.standard_errors(&matrix)?, expected.standard_errors(&rows)?];
            for (actual, expected) in errors[0].parameters().iter().zip(errors[1].parameters()) {
                let ratio = actual.standard_error.unwrap() / expected.standard_error.unwrap();
                assert_close(&[ratio], &[1.0], 1e-3);
            }
        }
    }
    let matrix =
        CovarianceMatrix::from_correlations(&to_correlations(&compute_scatter(&wine)), 178)?;
    let create_family = |factor_count| FactorAnalysis::of(7, factor_count);
    let expected = select_size(1..=3, &wine, create_family)?.size;
    assert_eq!(select_size(1..=3, &matrix, create_family)?.size, expected);
    create_family(1).fit(&matrix)?.bootstrap(&matrix, 20, &mut seeded(0)).map(drop)
}

/// The noise variance is the mean of the discarded eigenvalues (Tipping and Bishop, 1999).
#[test]
fn probabilistic_pca_takes_a_singular_matrix() -> Result<()> {
    let rng = &mut seeded(0);
    let covariance =
        compute_scatter(&DMatrix::from_fn(6, 9, |_, _| sample_standard_normal(rng))) / 6.0;
    let matrix = CovarianceMatrix::from_maximum_likelihood(&covariance, 6)?;
    let model = ProbabilisticPca::of(9, 1).fit(&matrix)?.model;
    let expected = (covariance.trace() - covariance.symmetric_eigenvalues().max()) / 8.0;
    assert_close(&[model.uniquenesses()[0]], &[expected], 1e-6);
    assert_error(model.test_goodness_of_fit(&matrix), ErrorKind::DegenerateData, &["unrestricted"]);
    let too_few = CovarianceMatrix::from_maximum_likelihood(&covariance, 4);
    assert_error(too_few, ErrorKind::InvalidParameter, &["rank", "observation_count"]);
    Ok(())
}

#[test]
fn rounding_to_two_decimals_is_accepted() -> Result<()> {
    let mut adjusted_count = 0;
    for seed in 0..10 {
        let rng = &mut seeded(seed);
        let rows = DMatrix::from_fn(21, 20, |_, _| sample_standard_normal(rng));
        let rounded = to_correlations(&compute_scatter(&rows)).map(|x| (100.0 * x).round() / 100.0);
        let matrix = CovarianceMatrix::from_correlations(&rounded, 21)?;
        assert_eq!(matrix.adjustment() > 0.0, rounded.symmetric_eigenvalues().min() < 0.0);
        assert!(matrix.adjustment() <= 0.01);
        adjusted_count += usize::from(matrix.adjustment() > 0.0);
        FactorAnalysis::of(20, 1).fit_with(&matrix, FitOptions::new().restarts(1))?;
    }
    assert!(adjusted_count > 0);
    Ok(())
}

#[test]
fn invalid_matrices_are_located_errors() -> Result<()> {
    let locate = |matrix: DMatrix<f64>| {
        let error = CovarianceMatrix::from_correlations(&matrix, 50).unwrap_err();
        (error.kind(), error.row(), error.column())
    };
    let invalid = ErrorKind::InvalidParameter;
    assert_eq!(locate(dmatrix![1.0, 0.5; 0.4, 1.0]), (invalid, Some(0), Some(1)));
    assert_eq!(locate(dmatrix![1.0, 1.5; 1.5, 1.0]), (invalid, Some(0), Some(1)));
    assert_eq!(locate(dmatrix![1.0, 0.5; 0.5, 2.0]), (invalid, Some(1), Some(1)));
    let indefinite = dmatrix![1.0, 0.9, 0.9; 0.9, 1.0, 0.1; 0.9, 0.1, 1.0];
    assert_eq!(locate(indefinite), (invalid, None, Some(2)));
    assert_eq!(
        locate(dmatrix![1.0, 0.5; f64::NAN, 1.0]),
        (ErrorKind::NonFiniteInput, Some(1), Some(0))
    );
    assert_eq!(locate(DMatrix::zeros(2, 3)).0, ErrorKind::ShapeMismatch);
    assert_eq!(locate(DMatrix::zeros(0, 0)).0, invalid);
    assert_error(CovarianceMatrix::from_unbiased(&dmatrix![0.0], 9), invalid, &["variance"]);
    assert_error(
        CovarianceMatrix::from_unbiased(&dmatrix![1.0], 1),
        invalid,
        &["observation_count"],
    );

    let matrix = CovarianceMatrix::from_unbiased(&create_ability_matrix(), 112)?;
    assert_error(FactorAnalysis::of(5, 1).fit(&matrix), ErrorKind::ShapeMismatch, &["columns"]);
    let (family, unsupported) = (FactorAnalysis::of(6, 1), ErrorKind::Unsupported);
    assert_error(family.fit(&matrix)?.model.scores(&matrix), unsupported, &["rows"]);
    assert_error(family.fit(&matrix.weighted(&[1.0; 6])), unsupported, &["rows"]);
    assert_error(Mixture::of(family, 2).fit(&matrix), unsupported, &["rows"]);
    Ok(())
}

#[test]
fn rotations_keep_the_distribution_and_recover_simple_structure() -> Result<()> {
    for seed in 0..6 {
        let (rng, q) = (&mut seeded(seed), 2 + seed as usize);
        let pattern =
            DMatrix::from_fn(3 * q, q, |j, k| f64::from(j % q == k) * rng.random_range(0.4..0.9));
        let correlations = DMatrix::from_fn(q, q, |k, l| if k == l { 1.0 } else { 0.4 });
        let rotation = DMatrix::from_fn(q, q, |_, _| sample_standard_normal(rng)).qr().q();
        let loadings = &pattern * correlations.clone().cholesky().unwrap().unpack() * rotation;
        let noise: Vec<f64> = loadings.row_iter().map(|row| 1.0 - row.norm_squared()).collect();
        let model = FactorAnalysis::with(&vec![1.0; 3 * q], &loadings, &noise)?;

        let oblimin = model.oblimin()?;
        assert_abs_diff_eq!(oblimin.factor_correlations(), correlations, epsilon = 1e-6);
        assert_abs_diff_eq!(oblimin.loadings().column_sum(), pattern.column_sum(), epsilon = 1e-6);
        assert_abs_diff_eq!(
            oblimin.varimax()?.loadings(),
            model.varimax()?.loadings(),
            epsilon = 1e-6
        );
        for rotated in [oblimin, model.promax()?, model.oblimin_with(-1.0, true)?, model.varimax()?]
        {
            assert_abs_diff_eq!(rotated.covariance()?, model.covariance()?, epsilon = 1e-12);
            let common = rotated.structure() * rotated.standardized_loadings().transpose();
            assert_abs_diff_eq!(common, &loadings * loadings.transpose(), epsilon = 1e-12);
            let fractions = rotated.variance_explained();
            assert!(fractions.iter().is_sorted_by(|a, b| a >= b));
            assert_close(&[fractions.sum()], &[loadings.norm_squared() / (3 * q) as f64], 1e-12);
        }
    }
    Ok(())
}

/// A search from one start ends at different local optima for different orientations of the same loadings.
#[test]
fn rotations_do_not_depend_on_the_initial_orientation() -> Result<()> {
    for seed in 0..4 {
        let rng = &mut seeded(seed);
        let loadings = DMatrix::from_fn(12, 4, |_, _| sample_standard_normal(rng));
        let rotation = DMatrix::from_fn(4, 4, |_, _| sample_standard_normal(rng)).qr().q();
        let first = FactorAnalysis::with(&[0.0; 12], &loadings, &[1.0; 12])?;
        let second = FactorAnalysis::with(&[0.0; 12], &(loadings * rotation), &[1.0; 12])?;
        assert_abs_diff_eq!(
            first.oblimin()?.loadings(),
            second.oblimin()?.loadings(),
            epsilon = 1e-5
        );
        assert_abs_diff_eq!(
            first.promax()?.loadings(),
            second.promax()?.loadings(),
            epsilon = 1e-5
        );
    }
    let redundant =
        FactorAnalysis::with(&[0.0; 3], &dmatrix![1.0, 0.0; 2.0, 0.0; 0.0, 0.0], &[1.0; 3])?;
    assert_error(redundant.promax(), ErrorKind::DegenerateData, &["dependent"]);
    assert_abs_diff_eq!(
        redundant.oblimin()?.covariance()?,
        redundant.covariance()?,
        epsilon = 1e-12
    );
    assert_error(redundant.promax_with(f64::NAN), ErrorKind::InvalidParameter, &["power"]);
    assert_error(redundant.oblimin_with(1.0, false), ErrorKind::InvalidParameter, &["gamma"]);
    Ok(())
}

/// Under the model, the statistic's mean is its degrees of freedom, even with few rows.
#[test]
#[ignore]
fn slow_chi_squared_statistic_has_its_nominal_mean() -> Result<()> {
    let loadings = DMatrix::from_fn(8, 2, |j, k| if j % 2 == k { 2.0 } else { 0.3 });
    let truth = FactorAnalysis::with(&[0.0; 8], &loadings, &[1.0; 8])?;
    let (count, mut totals) = (1000, [0.0; 2]);
    for seed in 0..count {
        let (rows, options) =
            (truth.sample(60, &mut seeded(seed))?, || FitOptions::new().restarts(1));
        let tests = [
            FactorAnalysis::of(8, 2)
                .fit_with(&rows, options())?
                .model
                .test_goodness_of_fit(&rows)?,
            ProbabilisticPca::of(8, 2).fit(&rows)?.model.test_goodness_of_fit(&rows)?,
        ];
        for (total, test) in totals.iter_mut().zip(tests) {
            let degrees = test.degrees_of_freedom as f64;
            *total += (test.statistic - degrees) / (2.0 * degrees * count as f64).sqrt();
        }
    }
    assert!(totals.iter().all(|z_score| z_score.abs() < 4.0), "{totals:?}");
    Ok(())
}

#[test]
fn chi_squared_test_needs_the_fitted_data() -> Result<()> {
    let loadings = dmatrix![1.0, 0.0; 2.0, 0.0; 1.5, 0.0; 0.6, 0.8; 1.2, 1.6; 0.3, 1.0];
    let rows =
        FactorAnalysis::with(&[0.0; 6], &loadings, &[0.5; 6])?.sample(200, &mut seeded(0))?;
    let model = FactorAnalysis::of(6, 2).fit(&rows)?.model;
    let reversed = DMatrix::from_fn(200, 6, |i, j| rows[(i, 5 - j)]);
    for data in [rows.rows(0, 100).into_owned(), reversed] {
        assert_error(model.test_goodness_of_fit(&data), ErrorKind::InvalidParameter, &["maximum"]);
    }
    let expected = model.test_goodness_of_fit(&rows)?.statistic;
    for rotated in [model.varimax()?, model.oblimin()?, model.promax()?] {
        assert_close(&[rotated.test_goodness_of_fit(&rows)?.statistic], &[expected], 1e-6);
    }
    Ok(())
}

#[test]
fn chi_squared_test_accepts_a_heywood_case() -> Result<()> {
    // One factor would need the squared loading 0.8 · 0.8 / 0.5 in column 0, which is above 1.
    let correlations =
        dmatrix![1.0, 0.8, 0.8, 0.4; 0.8, 1.0, 0.5, 0.3; 0.8, 0.5, 1.0, 0.3; 0.4, 0.3, 0.3, 1.0];
    let matrix = CovarianceMatrix::from_correlations(&correlations, 500)?;
    FactorAnalysis::of(4, 1).fit(&matrix)?.model.test_goodness_of_fit(&matrix)?;
    let rows = MultivariateNormal::with(&dvector![0.0, 0.0, 0.0, 0.0], &correlations)?
        .sample(500, &mut seeded(0))?;
    for has_floor in [true, false] {
        let options = FitOptions::new().variance_floor(has_floor);
        let model = FactorAnalysis::of(4, 1).fit_with(&rows, options)?.model;
        assert!(model.standardized_uniquenesses()[0] < 1e-3);
        model.test_goodness_of_fit(&rows)?;
    }
    Ok(())
}
