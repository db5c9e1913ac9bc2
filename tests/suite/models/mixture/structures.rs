//! The 14 covariance structures.

use goal::Result;
use goal::fitting::LatentModel;
use goal::prelude::CovarianceStructure::*;
use goal::prelude::*;

use crate::support::{assert_close, assert_error, blobs, iris, sample_standard_normal, table};

type Model = Point<Standard, Mixture<ConstrainedNormal>>;

fn create_class(
    structure: CovarianceStructure,
    column_count: usize,
    k: usize,
) -> Mixture<ConstrainedNormal> {
    Mixture::of(ConstrainedNormal::new(column_count, structure), k)
}

fn read_wine() -> DMatrix<f64> {
    table("data/wine.csv").columns(0, 13).into()
}

fn list_covariances(components: &[Point<Standard, ConstrainedNormal>]) -> Vec<DMatrix<f64>> {
    components.iter().map(|component| component.covariance()).collect()
}

fn assert_structure(structure: CovarianceStructure, covariances: &[DMatrix<f64>]) {
    let factor = |covariance: &DMatrix<f64>| {
        let mut eigenvalues = Vec::from_iter(covariance.symmetric_eigenvalues().iter().copied());
        eigenvalues.sort_by(f64::total_cmp);
        let volume = covariance.determinant().powf(1.0 / eigenvalues.len() as f64);
        (volume, Vec::from_iter(eigenvalues.iter().map(|x| (x / volume).ln())))
    };
    let (code, first) = (structure.code().as_bytes(), &covariances[0]);
    let (first_volume, first_shape) = factor(first);
    for covariance in covariances {
        let (volume, shape) = factor(covariance);
        if code[0] == b'E' {
            assert_relative_eq!(volume, first_volume, max_relative = 1e-7);
        }
        match code[1..] {
            [b'I', _] => assert_close(&shape, &vec![0.0; shape.len()], 1e-9),
            [b'E', b'V'] => assert_close(&shape, &first_shape, 1e-7),
            [b'E', _] => {
                assert_relative_eq!(covariance / volume, first / first_volume, max_relative = 1e-7)
            }
            _ => {}
        }
        match code[2] {
            b'I' => assert_eq!(*covariance, DMatrix::from_diagonal(&covariance.diagonal())),
            b'E' => assert!(
                (covariance * first - first * covariance).norm()
                    < 1e-9 * first.norm() * covariance.norm()
            ),
            _ => {}
        }
    }
}

fn assert_converged_monotonically<M>(fit: &Fit<M>, structure: CovarianceStructure) {
    assert!(fit.report.converged(), "{structure}");
    let trace = &fit.report.trace;
    assert!(trace.is_sorted_by(|a, b| *b >= a - 1e-8 * a.abs()), "{structure}: {trace:?}");
}

/// From mclust 6.1.1: `me` at a tolerance of 1e-12 from several starts, and `nMclustParams`.
#[test]
fn three_components_of_wine_are_as_good_as_mclust() -> Result<()> {
    let references = [
        (EII, -11496.2837, 42),
        (VII, -11179.0099, 44),
        (EEI, -3422.7901, 54),
        (VEI, -3387.2480, 56),
        (EVI, -3309.9787, 78),
        (VVI, -3294.2619, 80),
        (EEE, -3171.2293, 132),
        (VEE, -3134.0526, 134),
        (EVE, -3037.3674, 156),
        (VVE, -3015.3328, 158),
        (EEV, -2914.1386, 288),
        (VEV, -2873.7113, 290),
        (EVV, -2830.6058, 312),
        (VVV, -2788.4285, 314),
    ];
    let wine = read_wine();
    for (structure, log_likelihood, parameter_count) in references {
        let fit = create_class(structure, 13, 3).fit(&wine)?;
        assert!(fit.log_likelihood > log_likelihood - 1e-3, "{structure}: {}", fit.log_likelihood);
        assert_eq!(fit.parameters(), parameter_count);
        assert_structure(structure, &list_covariances(&fit.model.components()));
    }
    Ok(())
}

/// The covariances of `model` after a random change of the given `size` in each volume, shape and orientation
/// that the structure leaves free.
fn perturb_model(model: &Model, size: f64, seed: u64) -> Result<Model> {
    let structure = model.manifold().observable().structure();
    let code = structure.code().as_bytes();
    let components = model.components().into_iter().enumerate().map(|(k, component)| {
        let draw = |factor: usize| {
            let mut rng = seeded(
                100 * seed + 10 * factor as u64 + k as u64 * u64::from(code[factor] == b'V'),
            );
            DMatrix::from_fn(4, 4, |_, _| {
                f64::from(code[factor] != b'I') * size * sample_standard_normal(&mut rng)
            })
        };
        let covariance = component.covariance();
        let eigen = covariance.clone().symmetric_eigen();
        let mut order = [0, 1, 2, 3];
        order.sort_by(|&a, &b| eigen.eigenvalues[a].total_cmp(&eigen.eigenvalues[b]));
        let (volume, shape, generator) = (draw(0)[0], draw(1), draw(2));
        let mut eigenvalues = eigen.eigenvalues.clone();
        (0..4).for_each(|i| {
            eigenvalues[order[i]] *= (volume + shape[i] - shape.column(0).mean()).exp()
        });
        let axes = (&generator - generator.transpose()).exp() * &eigen.eigenvectors;
        let changed = &axes * DMatrix::from_diagonal(&eigenvalues) * axes.transpose();
        ConstrainedNormal::with(&component.mean(), &changed, structure)
    });
    Mixture::with(model.weights(), &components.collect::<Result<Vec<_>>>()?)
}

#[test]
fn no_change_within_the_structure_raises_the_likelihood() -> Result<()> {
    let iris = iris();
    for structure in CovarianceStructure::ALL {
        let fit = create_class(structure, 4, 3).fit_with(&iris, FitOptions::new().restarts(2))?;
        assert_converged_monotonically(&fit, structure);
        for (seed, size) in (0..10).flat_map(|seed| [(seed, 1e-3), (seed, -1e-3)]) {
            let changed = perturb_model(&fit.model, size, seed)?;
            assert_structure(structure, &list_covariances(&changed.components()));
            assert!(changed.log_likelihood(&iris)? < fit.log_likelihood, "{structure}");
        }
    }
    Ok(())
}

#[test]
fn equal_covariances_match_the_tied_mixture_and_its_standard_errors() -> Result<()> {
    let iris = iris();
    let tied = TiedMixture::of(MultivariateNormal::new(4), 3).fit(&iris)?;
    let fit = create_class(EEE, 4, 3).fit(&iris)?;
    assert_close(&[fit.log_likelihood, fit.bic()], &[tied.log_likelihood, tied.bic()], 1e-9);
    let (errors, expected) = (fit.standard_errors(&iris)?, tied.standard_errors(&iris)?);
    for parameter in expected.parameters() {
        let is_match =
            |other: &&goal::uncertainty::Parameter| other.name.ends_with(&parameter.name);
        let other = errors.parameters().iter().find(is_match).unwrap();
        assert_relative_eq!(
            other.standard_error.unwrap(),
            parameter.standard_error.unwrap(),
            max_relative = 1e-3
        );
    }
    Ok(())
}

#[test]
fn the_units_of_the_columns_do_not_limit_the_accuracy() -> Result<()> {
    let iris = iris();
    let scales = [1e-7, 1.0, 1e7, 1e3];
    let scaled = iris.map_with_location(|_, j, x| x * scales[j]);
    let options = || FitOptions::new().restarts(2);
    for structure in CovarianceStructure::ALL {
        let fit = create_class(structure, 4, 2).fit_with(&scaled, options())?;
        assert_converged_monotonically(&fit, structure);
        if [EEI, VEI, EVI, VVI, EEE, VEE, EVV, VVV].contains(&structure) {
            let expected = create_class(structure, 4, 2).fit_with(&iris, options())?.log_likelihood;
            assert_close(&[fit.log_likelihood + 150.0 * 1e3_f64.ln()], &[expected], 1e-8);
        }
    }
    Ok(())
}

#[test]
fn constant_copied_and_missing_columns_give_a_proper_fit() -> Result<()> {
    let rows = blobs(&[(&[0.0; 3], 1.0, 60), (&[6.0; 3], 2.0, 40)], 3);
    let constant = rows.map_with_location(|_, j, x| if j == 1 { 5.0 } else { x });
    let copied = rows.map_with_location(|i, j, x| if j == 1 { rows[(i, 0)] } else { x });
    let missing = rows.map_with_location(|i, j, x| if i % 7 == j { f64::NAN } else { x });
    for (structure, rows) in CovarianceStructure::ALL
        .into_iter()
        .flat_map(|s| [(s, &constant), (s, &copied), (s, &missing)])
    {
        let fit = create_class(structure, 3, 2)
            .fit_with(&rows.with_missing(), FitOptions::new().restarts(3))?;
        assert_converged_monotonically(&fit, structure);
        assert_abs_diff_eq!(fit.model.weights()[0], 0.6, epsilon = 0.05);
    }
    let strict = create_class(EVE, 3, 2).fit_with(&copied, FitOptions::new().variance_floor(false));
    assert_error(strict, ErrorKind::DegenerateData, &["column 1"]);
    Ok(())
}

#[test]
fn a_refit_imposes_the_structure_on_its_start() -> Result<()> {
    let iris = iris();
    let free = create_class(VVV, 4, 3).fit(&iris)?.model;
    let start = Point::<Standard, _>::new(create_class(EEV, 4, 3), free.coordinates())?;
    let fit = start.refit(&iris)?;
    assert_converged_monotonically(&fit, EEV);
    assert_structure(EEV, &list_covariances(&fit.model.components()));
    Ok(())
}

#[test]
fn the_structure_holds_in_a_product_and_between_hidden_states() -> Result<()> {
    let iris = iris();
    let family = Pair(Normal, ConstrainedNormal::new(3, VEE));
    let fit = Mixture::of(family, 2).fit(&iris)?;
    assert_eq!(fit.parameters(), 1 + 2 * (2 + 3 + 1) + 5);
    assert_structure(
        VEE,
        &Vec::from_iter(fit.model.components().iter().map(|p| p.split().1.covariance())),
    );

    let fit = Hmm::of(ConstrainedNormal::new(4, EVE), 3).fit(&iris)?;
    assert_eq!(fit.parameters(), 6 + 3 * (4 + 3) + 7);
    assert_structure(EVE, &list_covariances(&fit.model.components()));
    assert_error(
        fit.model.holding(&[Part::State(1)]).refit(&iris),
        ErrorKind::Unsupported,
        &["state 1"],
    );
    Ok(())
}

#[test]
fn invalid_structures_and_components_are_errors() {
    assert_error(
        "VIV".parse::<CovarianceStructure>(),
        ErrorKind::InvalidParameter,
        &["VIV", "EII"],
    );
    let component =
        ConstrainedNormal::with(&dvector![0.0, 0.0], &dmatrix![1.0, 0.0; 0.0, 2.0], VII);
    assert_error(component, ErrorKind::InvalidParameter, &["isotropic"]);
    for column_count in [0, usize::MAX] {
        assert!(create_class(EEV, column_count, 2).fit(&iris()).is_err());
    }
}

#[test]
fn selection_of_a_structure_matches_the_search_of_every_candidate() -> Result<()> {
    let iris = iris();
    let choice =
        select_structure(CovarianceStructure::ALL, 1..=3, &iris, |s, k| create_class(s, 4, k))?;
    // mclust 6.1.1 prefers VEV with two components, at a BIC of 561.7285.
    assert_eq!(choice.size, (VEV, 2));
    assert_abs_diff_eq!(choice.fit.bic(), 561.7285, epsilon = 1e-2);
    for candidate in choice.table.iter().filter(|candidate| candidate.is_screened) {
        let (structure, k) = candidate.size;
        assert!(create_class(structure, 4, k).fit(&iris)?.bic() > choice.fit.bic());
    }
    Ok(())
}

/// mclust 6.1.1 prefers VVE with three components, at a BIC of 6849.387.
#[test]
#[ignore = "ten searches of 126 models"]
fn slow_selection_on_wine_is_as_good_as_mclust() -> Result<()> {
    let wine = read_wine();
    for seed in 0..10 {
        let options = FitOptions::new().seed(seed);
        let family = |structure, k| create_class(structure, 13, k);
        let choice = select_structure_with(
            Criterion::Bic,
            CovarianceStructure::ALL,
            1..=9,
            &wine,
            family,
            options,
        )?;
        assert!(choice.fit.bic() < 6849.387 && choice.fit.narrow.is_empty());
    }
    Ok(())
}
