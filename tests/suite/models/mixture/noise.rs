use goal::Result;
use goal::prelude::*;

use crate::support::{assert_close, assert_error, iris};

type Clusters = Point<Standard, Mixture<MultivariateNormal>>;

fn create_clusters(scale: f64) -> Result<Clusters> {
    let create_component = |x: f64, y: f64, covariance: f64| {
        MultivariateNormal::with(
            &(dvector![x, y] * scale),
            &(dmatrix![1.0, covariance; covariance, 1.5] * scale * scale),
        )
    };
    let components = [
        create_component(-8.0, 0.0, 0.8)?,
        create_component(0.0, 7.0, -0.5)?,
        create_component(6.0, -4.0, 0.0)?,
    ];
    Mixture::with([0.5, 0.3, 0.2], &components)
}

fn create_square(radius: f64) -> NoiseRegion {
    NoiseRegion::with_bounds([-radius; 2], [radius; 2]).unwrap()
}

fn create_class(component_count: usize) -> goal::mixture::WithNoise<MultivariateNormal> {
    Mixture::of(MultivariateNormal::new(2), component_count).with_noise()
}

fn append_outliers_to_iris() -> DMatrix<f64> {
    let mut data = iris().insert_rows(150, 4, 0.0);
    let outliers = dmatrix![0.0, 9.0, 0.0, 9.0; 12.0, 0.0, 9.0, -3.0; 9.0, 8.0, -2.0, 4.0; 1.0, -2.0, 10.0, 6.0];
    data.rows_mut(150, 4).copy_from(&outliers);
    data
}

/// The expected values are from mclust 6.1.1: `hypvol`, and `Mclust` with `initialization = list(noise = 151:154)`.
#[test]
fn noise_fit_matches_mclust() -> Result<()> {
    assert_close(&[NoiseRegion::enclosing(&iris())?.log_volume().exp()], &[27.24119962], 1e-8);
    let data = append_outliers_to_iris();
    let fit = Mixture::of(MultivariateNormal::new(4), 2).with_noise().fit(&data)?;
    let actual = [fit.log_likelihood, fit.bic(), fit.icl()?, fit.model.noise_weight()];
    assert_close(&actual, &[-268.371392, 692.888315, 692.916687, 0.026062], 1e-6);
    assert_eq!(fit.model.classify(&data)?[149..], [Some(1), None, None, None, None]);

    let class = Mixture::of(ConstrainedNormal::new(4, CovarianceStructure::VEV), 2).with_noise();
    for (class, expected) in [(class.clone(), 680.519157), (class.with_equal_weights(), 692.465096)]
    {
        let fit = class.fit(&data)?;
        assert_close(&[fit.bic()], &[expected], 1e-6);
        assert!(fit.standard_errors(&data)?.get("noise_weight")?.standard_error.is_some());
    }
    Ok(())
}

#[test]
fn search_reaches_the_optimum_near_the_truth_at_every_noise_level() -> Result<()> {
    for (seed, (weight, scale)) in [(0.05, 1.0), (0.25, 1e-6), (0.5, 1e6)].into_iter().enumerate() {
        let truth = create_clusters(scale)?.with_noise(weight, create_square(15.0 * scale))?;
        let data = truth.sample(600, &mut seeded(seed as u64))?;
        let fit = create_class(3).fit(&data)?;
        let reference =
            truth.mixture().with_noise(weight, fit.model.region().clone())?.refit(&data)?;
        assert!(fit.log_likelihood > reference.log_likelihood - 1e-3, "{fit}");
        assert_abs_diff_eq!(fit.model.noise_weight(), weight, epsilon = 0.08);
    }
    Ok(())
}

#[test]
fn gross_outliers_do_not_change_the_components() -> Result<()> {
    let clean = create_clusters(1.0)?.sample(400, &mut seeded(0))?;
    let mut data = clean.clone().insert_rows(0, 3, 0.0);
    data.rows_mut(0, 3).copy_from(&dmatrix![1e9, -3e8; -2e7, 5e8; 4e4, 1e3]);
    let model = create_class(3).fit(&data)?.model;
    assert_close(&[model.noise_weight()], &[3.0 / 403.0], 1e-8);
    let expected = Mixture::of(MultivariateNormal::new(2), 3).fit(&clean)?.model;
    assert_close(model.mixture().coords(), expected.coords(), 1e-4);
    Ok(())
}

#[test]
fn fit_to_clean_data_has_little_noise_and_still_detects_outliers() -> Result<()> {
    let data = create_clusters(1.0)?.sample(2000, &mut seeded(0))?;
    let fit = create_class(3).fit(&data)?;
    assert!(fit.report.converged() && fit.model.noise_weight() < 0.005, "{}", fit.model);
    assert_eq!(
        fit.model.classify(&[[-8.0, 0.0], [40.0, 40.0], [1e300, -1e300]])?,
        [Some(0), None, None]
    );

    let fit = create_class(3).in_region(create_square(1e3)).fit(&data)?;
    let errors = fit.standard_errors(&data)?;
    assert_eq!(errors.get("noise_weight")?.standing, Standing::Boundary);
    assert!(errors.get("component[0].weight")?.standard_error.is_some());
    Ok(())
}

#[test]
fn densities_and_posteriors_match_their_formulas_with_missing_values() -> Result<()> {
    let clusters = create_clusters(1.0)?;
    let model =
        clusters.with_noise(0.2, NoiseRegion::with_bounds([-10.0, -20.0], [10.0, 20.0])?)?;
    let rows = [[0.0, 3.0], [f64::NAN, 2.0], [-4.0, f64::NAN], [f64::NAN; 2], [500.0, 0.0]];
    let rows = rows.with_missing();
    let (log_densities, posteriors) = (model.log_densities(&rows)?, model.posteriors(&rows)?);
    let (cluster_logs, cluster_posteriors) =
        (clusters.log_densities(&rows)?, clusters.posteriors(&rows)?);
    for (row, volume) in [800.0, 40.0, 20.0, 1.0, 800.0].into_iter().enumerate() {
        let density = 0.8 * cluster_logs[row].exp() + 0.2 / volume;
        let noise = 0.2 / volume / density;
        assert_close(&[log_densities[row], posteriors.noise[row]], &[density.ln(), noise], 1e-12);
        assert_abs_diff_eq!(
            posteriors.components.row(row).into_owned(),
            cluster_posteriors.row(row) * (1.0 - noise),
            epsilon = 1e-12
        );
    }
    assert_close(&[model.log_likelihood(&rows)?], &[log_densities.iter().sum()], 1e-12);
    assert_close(&model.weights(), &[0.4, 0.24, 0.16], 1e-12);
    Ok(())
}

#[test]
fn fit_with_missing_values_recovers_the_noise_weight() -> Result<()> {
    let truth = create_clusters(1.0)?.with_noise(0.3, create_square(15.0))?;
    let mut data = truth.sample(1500, &mut seeded(0))?;
    data.iter_mut().step_by(7).for_each(|x| *x = f64::NAN);
    let data = data.with_missing();
    let fit = create_class(3).fit(&data)?;
    assert_abs_diff_eq!(fit.model.noise_weight(), 0.3, epsilon = 0.05);
    assert!(fit.log_likelihood > truth.log_likelihood(&data)?);
    Ok(())
}

#[test]
fn rotated_region_encloses_its_data_and_its_samples() -> Result<()> {
    let data = iris();
    let region = NoiseRegion::enclosing(&data)?;
    let compute_extent = |rows: &DMatrix<f64>| {
        let centred = DMatrix::from_fn(rows.nrows(), 4, |i, j| rows[(i, j)] - region.centre()[j]);
        Vec::from_iter((centred * region.axes()).column_iter().map(|column| 2.0 * column.amax()))
    };
    assert_close(&compute_extent(&data), region.widths(), 1e-12);
    let clusters = Mixture::of(MultivariateNormal::new(4), 1).fit(&data)?.model;
    let model = clusters.with_noise(1.0 - 1e-12, region.clone())?;
    assert_close(&compute_extent(&model.sample(5000, &mut seeded(0))?), region.widths(), 3e-3);
    // One column of a box has the variance of a uniform distribution whose width is the norm of its edges.
    let edges = (0..4).map(|k| region.axes()[(0, k)] * region.widths()[k]);
    let log_density = model.log_densities(&[[1e3, f64::NAN, f64::NAN, f64::NAN]].with_missing())?;
    assert_close(&log_density, &[-edges.fold(0.0, f64::hypot).ln()], 1e-9);
    Ok(())
}

#[test]
fn standard_errors_agree_with_the_bootstrap_and_bic_finds_the_size() -> Result<()> {
    let data =
        create_clusters(1.0)?.with_noise(0.3, create_square(15.0))?.sample(800, &mut seeded(0))?;
    let choice = select_size(1..=4, &data, create_class)?;
    assert_eq!(choice.size, 3);
    let (errors, simulated) =
        (choice.fit.standard_errors(&data)?, choice.fit.bootstrap(&data, 200, &mut seeded(1))?);
    for (analytic, simulated) in errors.parameters().iter().zip(simulated.parameters()) {
        assert_relative_eq!(
            analytic.standard_error.unwrap(),
            simulated.standard_error.unwrap(),
            max_relative = 0.25
        );
    }
    Ok(())
}

#[test]
fn noise_of_a_positive_family_stays_in_its_support() -> Result<()> {
    let clusters =
        Mixture::with([0.5, 0.5], &[Gamma::with(20.0, 10.0)?, Gamma::with(200.0, 20.0)?])?;
    let truth = clusters.with_noise(0.2, NoiseRegion::with_bounds([0.0], [50.0])?)?;
    let model = Mixture::of(Gamma, 2).with_noise().fit(&truth.sample(1000, &mut seeded(0))?)?.model;
    assert_abs_diff_eq!(model.noise_weight(), 0.2, epsilon = 0.05);
    assert_eq!(model.classify(&[2.0, 10.0, -1.0])?, [Some(0), Some(1), None]);
    let expected = 0.8 * clusters.density(2.5)? + 0.2 / 50.0;
    assert_close(&truth.log_densities(&[2.5])?, &[expected.ln()], 1e-12);
    assert_close(&[truth.log_likelihood(&[2.5])?], &[expected.ln()], 1e-12);
    let outside = clusters.with_noise(0.2, NoiseRegion::with_bounds([-1.0], [50.0])?);
    assert_error(outside, ErrorKind::InvalidParameter, &["support", "column 0"]);
    Ok(())
}

#[test]
fn student_t_components_take_noise_and_held_degrees() -> Result<()> {
    let clusters = Mixture::with(
        [0.5, 0.5],
        &[StudentT::with(0.0, 1.0, 4.0)?, StudentT::with(12.0, 0.5, 6.0)?],
    )?;
    let truth = clusters.with_noise(0.2, NoiseRegion::with_bounds([-80.0], [80.0])?)?;
    let data = truth.sample(1500, &mut seeded(0))?;
    let fit = clusters.manifold().with_noise().in_region(truth.region().clone()).fit(&data)?;
    assert!(
        fit.report.converged() && fit.log_likelihood > truth.refit(&data)?.log_likelihood - 1e-3
    );
    assert!(fit.standard_errors(&data)?.get("noise_weight")?.standard_error.is_some());

    // Holding the degrees of freedom is the same as fitting the family in which they are known.
    let family = clusters.manifold().observable().known_degrees(4.0);
    let known = Mixture::of(family, 2).with_noise().in_region(truth.region().clone()).fit(&data)?;
    let start = Mixture::with(
        [0.5, 0.5],
        &[StudentT::with(1.0, 1.0, 4.0)?, StudentT::with(11.0, 1.0, 4.0)?],
    )?;
    let start = start.with_noise(0.1, truth.region().clone())?;
    let held = start.holding(&[MixturePart::Parameter("degrees")])?.refit(&data)?;
    assert_abs_diff_eq!(held.bic(), known.bic(), epsilon = 1e-4);
    let [held_error, known_error] = [held, known].map(|fit| {
        fit.standard_errors(&data)
            .unwrap()
            .get("component[1].scale")
            .unwrap()
            .standard_error
            .unwrap()
    });
    assert_relative_eq!(held_error, known_error, max_relative = 1e-3);
    Ok(())
}

#[test]
fn invalid_noise_input_is_a_typed_error() -> Result<()> {
    assert_error(
        Mixture::of(Poisson, 2).with_noise().fit(&[1, 2, 9]),
        ErrorKind::Unsupported,
        &["continuous"],
    );
    let rows = [[1.0, 2.0], [3.0, 2.0], [4.0, 2.0]];
    assert_error(create_class(1).fit(&rows), ErrorKind::DegenerateData, &["constant", "column 1"]);
    assert_error(
        create_class(1).fit(&[[1.0, 2.0], [f64::NAN, 3.0]]),
        ErrorKind::NonFiniteInput,
        &["row 1"],
    );
    assert_error(create_class(0).fit(&rows), ErrorKind::InvalidParameter, &[]);
    let chunked = create_class(1).fit_chunks(|| [&rows], FitOptions::new());
    assert_error(chunked, ErrorKind::Unsupported, &["in_region"]);
    assert_error(
        NoiseRegion::with_bounds([0.0, 1.0], [1.0, 1.0]),
        ErrorKind::InvalidParameter,
        &["column 1"],
    );
    let clusters = create_clusters(1.0)?;
    for weight in [0.0, 1.0, -0.5, f64::NAN] {
        assert_error(
            clusters.with_noise(weight, create_square(1.0)),
            ErrorKind::InvalidParameter,
            &["noise weight"],
        );
    }
    assert!(clusters.with_noise(0.1, NoiseRegion::with_bounds([0.0], [1.0])?).is_err());
    Ok(())
}
