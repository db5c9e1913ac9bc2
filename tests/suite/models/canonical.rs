//! Probabilistic canonical correlation analysis.

use goal::Result;
use goal::fitting::{Initializer, LatentModel};
use goal::prelude::*;

use crate::support::{assert_close, assert_error, sample_standard_normal, table};

fn read_wine() -> DMatrix<f64> {
    table("data/wine.csv").columns(0, 13).into_owned()
}

fn create_model(block_sizes: &[usize], factor_count: usize, seed: u64) -> Result<CanonicalModel> {
    let (rng, column_count) = (&mut seeded(seed), block_sizes.iter().sum());
    let mut draw =
        |rows, columns| DMatrix::from_fn(rows, columns, |_, _| sample_standard_normal(rng));
    let create_noise = |&size: &usize| {
        let root = draw(size, size);
        0.3 * &root * root.transpose() + DMatrix::identity(size, size)
    };
    let noise: Vec<_> = block_sizes.iter().map(create_noise).collect();
    CanonicalModel::with(
        draw(column_count, 1).as_slice(),
        &draw(column_count, factor_count),
        &noise,
    )
}

/// The figures are those of R's `cancor`.
#[test]
fn two_blocks_match_classical_analysis() -> Result<()> {
    let correlations = [0.818160489502, 0.605622782146, 0.423164323829, 0.243953322822];
    let direction = [0.8120194581, -0.2437801571, 1.7084007864, -0.1204262195];
    for scale in [1.0, 1e-6, 1e6] {
        let wine = read_wine().map_with_location(|_, j, x| if j % 3 == 0 { scale * x } else { x });
        let unrestricted = MultivariateNormal::new(13).fit(&wine)?;
        for q in 1..=4 {
            let fit = CanonicalCorrelation::of([4, 9], q).fit(&wine)?;
            let pairs = fit.model.canonical_pairs(0, 1)?;
            assert_close(pairs.correlations.as_slice(), &correlations[..q], 1e-10);
            assert_close(&pairs.directions[0].as_slice()[1..3], &direction[1..3], 1e-8);
            let deficit: f64 = correlations[q..].iter().map(|r| 89.0 * (1.0 - r * r).ln()).sum();
            assert_close(&[fit.log_likelihood], &[unrestricted.log_likelihood + deficit], 1e-10);
            assert_eq!(fit.parameters(), unrestricted.parameters() - (4 - q) * (9 - q));
            let first = wine.columns(0, 4) * pairs.directions[0].column(q - 1);
            let second = wine.columns(4, 9) * pairs.directions[1].column(q - 1);
            let covariance = first.dot(&second) / 178.0 - first.mean() * second.mean();
            let moments = [first.variance(), second.variance(), covariance];
            assert_close(&moments, &[1.0, 1.0, correlations[q - 1]], 1e-8);
        }
    }
    Ok(())
}

/// The asymptotic standard error of a canonical correlation is `(1 - r²) / √n`.
#[test]
fn covariance_matrix_gives_standard_errors() -> Result<()> {
    let truth = create_model(&[2, 3], 2, 1)?;
    let matrix = CovarianceMatrix::from_maximum_likelihood(&truth.covariance(), 400)?;
    let errors = CanonicalCorrelation::of([2, 3], 2).fit(&matrix)?.standard_errors(&matrix)?;
    for (k, r) in truth.canonical_pairs(0, 1)?.correlations.iter().enumerate() {
        let parameter = errors.get(&format!("correlation[{k}]"))?;
        assert_close(&[parameter.estimate], &[*r], 1e-10);
        assert_relative_eq!(
            parameter.standard_error.unwrap(),
            (1.0 - r * r) / 20.0,
            max_relative = 1e-3
        );
    }
    Ok(())
}

#[test]
fn blocks_of_one_column_are_factor_analysis() -> Result<()> {
    let wine = read_wine().columns(0, 8).into_owned();
    for q in [1, 2] {
        let fit = CanonicalCorrelation::of([1; 8], q).fit(&wine)?;
        let expected = FactorAnalysis::of(8, q).fit(&wine)?;
        assert_abs_diff_eq!(fit.log_likelihood, expected.log_likelihood, epsilon = 1e-4);
        assert_eq!(fit.parameters(), expected.parameters());
    }
    Ok(())
}

#[test]
fn three_blocks_are_recovered_and_their_dimension_is_selected() -> Result<()> {
    let truth = create_model(&[3, 2, 3], 2, 2)?;
    let matrix = CovarianceMatrix::from_maximum_likelihood(&truth.covariance(), 5000)?;
    let selection = select_size(1..=3, &matrix, |q| CanonicalCorrelation::of([3, 2, 3], q))?;
    assert_eq!(selection.size, 2);
    let model = CanonicalCorrelation::of([3, 2, 3], 2).fit(&matrix)?.model;
    assert_abs_diff_eq!(model.noise_covariance(), truth.noise_covariance(), epsilon = 1e-4);
    Ok(())
}

#[test]
fn parameter_count_is_the_rank_of_the_jacobian() -> Result<()> {
    let cases: [(&[usize], usize); 7] = [
        (&[2, 4], 2),
        (&[3, 3, 3], 2),
        (&[1, 1, 5], 2),
        (&[1, 3, 3], 2),
        (&[2, 2, 2], 3),
        (&[1, 1, 3, 3], 3),
        (&[1; 5], 3),
    ];
    for (block_sizes, q) in cases {
        let model = create_model(block_sizes, q, 3)?;
        let (p, d) = (model.coordinates(), model.mean().len());
        let differentiate = |index: usize| {
            let [above, below] = [0.01, -0.01].map(|change| {
                let mut displaced = p.clone();
                displaced[index] += change;
                model.with_coordinates(&displaced).unwrap().covariance()
            });
            DVector::from_column_slice((above - below).as_slice())
        };
        let jacobian = DMatrix::from_columns(&Vec::from_iter((d..p.len()).map(differentiate)));
        assert_eq!(model.parameter_count(), d + jacobian.rank(1e-9), "{block_sizes:?}");
    }
    Ok(())
}

#[test]
fn conditionals_match_the_partitioned_normal() -> Result<()> {
    let model = create_model(&[2, 3], 2, 4)?;
    let rows = model.marginal()?.sample(5, &mut seeded(0))?;
    let (mean, covariance, loadings) = (model.mean(), model.covariance(), model.loadings());
    let centred = rows.map_with_location(|_, j, x| x - mean[j]);
    let precision = covariance.view((0, 0), (2, 2)).try_inverse().unwrap();

    let (cross, predicted) =
        (covariance.view((0, 2), (2, 3)), model.predict_block(0, &rows.columns(0, 2), 1)?);
    let expected =
        (centred.columns(0, 2) * &precision * cross).map_with_location(|_, j, x| x + mean[2 + j]);
    assert_abs_diff_eq!(predicted.mean, expected, epsilon = 1e-10);
    let residual = covariance.view((2, 2), (3, 3)) - cross.transpose() * &precision * cross;
    assert_abs_diff_eq!(
        predicted.variance.row(0).transpose(),
        residual.diagonal(),
        epsilon = 1e-10
    );

    let (scores, gain) =
        (model.scores_given(0, &rows.columns(0, 2))?, precision * loadings.rows(0, 2));
    assert_abs_diff_eq!(scores.mean, centred.columns(0, 2) * &gain, epsilon = 1e-10);
    let expected = (loadings.rows(0, 2).transpose() * gain).diagonal().map(|x| 1.0 - x);
    assert_abs_diff_eq!(scores.variance.row(0).transpose(), expected, epsilon = 1e-10);
    let masked = rows.map_with_location(|_, j, x| if j < 2 { x } else { f64::NAN });
    assert_abs_diff_eq!(model.scores(&masked.with_missing())?.mean, scores.mean, epsilon = 1e-10);
    let expected = centred * covariance.try_inverse().unwrap() * loadings;
    assert_abs_diff_eq!(model.scores(&rows)?.mean, expected, epsilon = 1e-10);

    let joint = model.to_harmonium()?.marginal_log_density(rows.row(0))?;
    assert_close(&[joint], &[model.mean_log_likelihood(&rows.rows(0, 1))?], 1e-10);
    Ok(())
}

#[test]
fn fit_with_missing_values_is_a_maximum() -> Result<()> {
    for block_sizes in [&[2, 3][..], &[2, 2, 2]] {
        let (truth, rng) = (create_model(block_sizes, 1, 5)?, &mut seeded(0));
        let rows = truth.marginal()?.sample(200, rng)?;
        let rows = rows.map(|x| if rng.random::<f64>() < 0.2 { f64::NAN } else { x + 1e4 });
        let data = rows.with_missing();
        let fit = CanonicalCorrelation::of(block_sizes, 1).fit(&data)?;
        assert!(fit.report.converged());
        for index in 0..fit.model.coordinates().len() {
            for change in [-1e-3, 1e-3] {
                let mut p = fit.model.coordinates();
                p[index] += change;
                let displaced = fit.model.with_coordinates(&p)?.marginal()?;
                assert!(displaced.log_likelihood(&data)? < fit.log_likelihood + 1e-7);
            }
        }
    }
    Ok(())
}

#[test]
fn invalid_input_is_a_typed_error() -> Result<()> {
    let invalid = ErrorKind::InvalidParameter;
    let cases: [(&[usize], usize, &str); 5] = [
        (&[13], 1, "blocks"),
        (&[13, 0], 1, "block_sizes[1]"),
        (&[4, 9], 0, "factor_count"),
        (&[4, 9], 5, "from 1 to 4"),
        (&[usize::MAX, 9], 1, "at most"),
    ];
    for (block_sizes, q, word) in cases {
        assert_error(
            CanonicalCorrelation::of(block_sizes, q).create_template::<f64>(0),
            invalid,
            &[word],
        );
    }
    let (class, wine) = (CanonicalCorrelation::of([4, 9], 1), read_wine());
    assert_error(class.fit(&wine.columns(0, 12)), ErrorKind::ShapeMismatch, &["columns"]);
    assert_error(class.fit(&wine.rows(0, 10)), ErrorKind::DegenerateData, &["rows"]);
    for replacement in [2.0 * wine.column(1), DVector::repeat(178, 3.0)] {
        let mut degenerate = wine.clone();
        degenerate.set_column(7, &replacement);
        let error = class.fit(&degenerate).unwrap_err();
        assert_eq!((error.kind(), error.column()), (ErrorKind::DegenerateData, Some(7)));
    }
    let model = class.fit(&wine)?.model;
    assert_error(model.canonical_pairs(0, 2), invalid, &["second"]);
    assert_error(model.predict_block(1, &wine.columns(4, 9), 1), invalid, &["predicted"]);
    assert_error(model.scores_given(0, &wine), ErrorKind::ShapeMismatch, &["columns"]);
    Ok(())
}
