//! Posterior modes, against closed forms and against the numerical M step under the same density.

use goal::Result;
use goal::fitting::{LatentModel, ModelPrior};
use goal::prelude::*;

use crate::support::{assert_close, assert_error, blobs, sample_standard_normal};

/// Checks that no coordinate of `fit` can raise the posterior, and that chunks and the bootstrap agree.
fn assert_is_mode<M: LatentModel, Kind>(
    fit: &Fit<M>,
    prior: &impl ModelPrior<M, Kind>,
    data: &Series,
) -> Result<()> {
    assert!(fit.report.converged());
    let model = &fit.model;
    let bound = model.bind(data)?;
    let evaluate = |p: &[f64]| {
        fit.observations * model.compute_mean_log_likelihood(&bound, p).unwrap()
            + prior.log_density_at(model, p)
    };
    let p = model.coordinates();
    assert_close(&[evaluate(&p)], &[fit.log_likelihood + fit.log_prior.unwrap()], 1e-9);
    for index in model.list_free_indices() {
        for change in [-1e-3, 1e-3] {
            let mut q = p.clone();
            q[index] += change;
            if model.project_to_constraints(&mut q) {
                assert!(evaluate(&q) < evaluate(&p) + 1e-6, "coordinate {index} gains");
            }
        }
    }
    let chunked = model.refit_chunks_with_prior(|| [data], prior, FitOptions::new())?;
    assert_close(&[chunked.log_likelihood], &[fit.log_likelihood], 1e-4);
    let errors = fit.standard_errors(data)?;
    assert!(errors.parameters().iter().any(|parameter| parameter.standard_error.is_some()));
    Ok(())
}

fn create_normal_prior(column_count: usize) -> NormalInverseWishart {
    let scale = DMatrix::from_fn(column_count, column_count, |i, j| if i == j { 2.0 } else { 0.3 });
    NormalInverseWishart::new(&vec![1.0; column_count], 0.5, column_count as f64 + 2.0, &scale)
        .unwrap()
}

fn create_clusters() -> Series {
    Series::new(&blobs(&[(&[0.0; 4], 1.0, 20), (&[6.0, 5.0, 7.0, 4.0], 1.0, 15)], 5)).unwrap()
}

#[test]
fn normal_mixtures_reach_their_modes() -> Result<()> {
    let data = create_clusters();
    let prior = MixturePrior { components: create_normal_prior(4), concentration: 3.0 };
    let options = FitOptions::new;
    let tied =
        TiedMixture::of(MultivariateNormal::new(4), 2).fit_with_prior(&data, &prior, options())?;
    assert_is_mode(&tied, &prior, &data)?;
    let tied = TiedMixture::of(MultivariateNormal::diagonal(4), 2).fit_with_prior(
        &data,
        &prior,
        options(),
    )?;
    assert_is_mode(&tied, &prior, &data)?;
    let mixture = Mixture::of(MultivariateNormal::isotropic(4), 2).fit_with_prior(
        &data,
        &prior,
        options(),
    )?;
    assert_is_mode(&mixture, &prior, &data)
}

#[test]
fn tied_mixture_of_one_component_has_the_conjugate_mode() -> Result<()> {
    let (data, family) = (create_clusters(), MultivariateNormal::new(4));
    let prior = MixturePrior { components: create_normal_prior(4), concentration: 1.0 };
    let tied = TiedMixture::of(family, 1).fit_with_prior(&data, &prior, FitOptions::new())?;
    let plain = family.fit_with_prior(&data, &prior.components, FitOptions::new())?;
    assert_close(tied.model.components()[0].coords(), plain.model.coords(), 1e-10);
    Ok(())
}

#[test]
fn factor_models_reach_their_modes() -> Result<()> {
    let data = create_clusters();
    let prior = NoisePrior::new(6.0, &[0.5, 1.0, 2.0, 0.7])?;
    let fit = FactorAnalysis::of(4, 1).fit_with_prior(&data, &prior, FitOptions::new())?;
    assert_is_mode(&fit, &prior, &data)?;
    let fit = ProbabilisticPca::of(4, 2).fit_with_prior(&data, &prior, FitOptions::new())?;
    assert_is_mode(&fit, &prior, &data)?;

    let ridge = ParameterPrior::new().with("loading", &Normal::with(0.0, 1.0)?)?;
    let shrunk = FactorAnalysis::of(4, 1).fit_with_prior(&data, &ridge, FitOptions::new())?;
    let loadings = shrunk.model.loadings();
    let expected: f64 =
        loadings.iter().map(|&x| Normal::with(0.0, 1.0)?.log_density(x)).sum::<Result<_>>()?;
    assert_close(&[shrunk.log_prior.unwrap()], &[expected], 1e-9);
    assert!(loadings.norm() < 0.9 * FactorAnalysis::of(4, 1).fit(&data)?.model.loadings().norm());

    let prior = MixturePrior { components: prior, concentration: 2.0 };
    let class = HierarchicalMixture::of(FactorAnalysis::of(4, 1), 2);
    let fit = class.fit_with_prior(&data, &prior, FitOptions::new())?;
    let next = fit.model.refit_with_prior(&data, &prior, FitOptions::new())?;
    assert_close(&[next.log_likelihood], &[fit.log_likelihood], 1e-3);
    assert!(fit.noiseless_columns.is_empty());
    Ok(())
}

#[test]
fn hidden_markov_model_reaches_its_mode_and_allows_unseen_symbols() -> Result<()> {
    let symbols: Vec<usize> =
        (0..120).map(|step| 2 * (step / 15 % 2) + step * step / 3 % 2).collect();
    let data = Series::new(&symbols)?;
    let prior = MixturePrior { components: Dirichlet::with([1.5; 5])?, concentration: 2.0 };
    let class = Hmm::of(Categorical::new(5), 2).stationary();
    let fit = class.fit_with_prior(&data, &prior, FitOptions::new())?;
    assert_is_mode(&fit, &prior, &data)?;
    assert!(fit.model.log_likelihood(&[4, 0, 3])?.is_finite());
    let errors = fit.bootstrap(&data, 20, &mut seeded(0))?;
    assert!(errors.get("transition[0,1]")?.standard_error.is_some());
    Ok(())
}

#[test]
fn linear_systems_reach_their_modes() -> Result<()> {
    let mut rng = seeded(2);
    let noise: Vec<f64> = (0..40).map(|_| sample_standard_normal(&mut rng)).collect();
    let data = Series::new(&noise)?;
    let prior = NoisePrior::new(3.0, &[0.8])?.with_state_variances(&[0.1, 0.01])?;
    let fit = LocalTrend.fit_with_prior(&data, &prior, FitOptions::new())?;
    assert_is_mode(&fit, &prior, &data)?;
    assert!(fit.model.dynamics().noise()[(1, 1)] > 1e-3);
    let mismatched = LocalLevel.fit_with_prior(&data, &prior, FitOptions::new());
    assert_error(mismatched, ErrorKind::ShapeMismatch, &["state variances"]);
    Ok(())
}

#[test]
fn standard_error_at_a_mode_is_that_of_the_laplace_approximation() -> Result<()> {
    let counts = [0, 0, 0];
    let conjugate = Gamma::with(5.0, 2.0)?;
    let named = ParameterPrior::new().with("rate", &conjugate)?;
    for fit in [
        Poisson.fit_with_prior(&counts, &conjugate, FitOptions::new())?,
        Poisson.fit_with_prior(&counts, &named, FitOptions::new())?,
    ] {
        let errors = fit.standard_errors(&counts)?;
        let rate = errors.get("rate")?;
        assert_close(&[rate.estimate, rate.standard_error.unwrap()], &[0.8, 0.4], 1e-4);
    }
    let unknown = ParameterPrior::new().with("mean", &conjugate)?;
    let result = Poisson.fit_with_prior(&counts, &unknown, FitOptions::new());
    assert_error(result, ErrorKind::InvalidParameter, &["\"mean\"", "rate"]);
    Ok(())
}

#[test]
fn starts_exist_where_only_the_prior_gives_a_maximum() -> Result<()> {
    let mut data = blobs(&[(&[0.0; 12], 1.0, 5), (&[9.0; 12], 1.0, 4)], 1);
    data.column_mut(3).fill(1.0);
    let prior = MixturePrior { components: create_normal_prior(12), concentration: 2.0 };
    let fit = Mixture::of(MultivariateNormal::new(12), 2).fit_with_prior(
        &data,
        &prior,
        FitOptions::new(),
    )?;
    assert_eq!(fit.model.classify(&data)?, [0, 0, 0, 0, 0, 1, 1, 1, 1]);
    assert!(fit.floored_variances.is_empty());
    Ok(())
}

#[test]
fn prior_on_one_component_determines_the_labels() -> Result<()> {
    let components = [Poisson::with(2.0)?, Poisson::with(9.0)?, Poisson::with(25.0)?];
    let data =
        Series::new(&Mixture::with([0.3, 0.3, 0.4], &components)?.sample(300, &mut seeded(1))?)?;
    let (mixture, hmm) = (Mixture::of(Poisson, 3), Hmm::of(Poisson, 3));
    let plain = [mixture.fit(&data)?.log_likelihood, hmm.fit(&data)?.log_likelihood];
    for (index, rate) in [(0, 25.0), (0, 9.0), (2, 2.0)] {
        let create_prior = |owner| {
            ParameterPrior::new()
                .with(&format!("{owner}[{index}].rate"), &Gamma::with(100.0, 100.0 / rate)?)
        };
        let fit = mixture.fit_with_prior(&data, &create_prior("component")?, FitOptions::new())?;
        assert_is_mode(&fit, &create_prior("component")?, &data)?;
        assert_relative_eq!(fit.model.components()[index].rate(), rate, max_relative = 0.15);
        assert!(fit.log_likelihood > plain[0] - 2.0);
        let fit = hmm.fit_with_prior(&data, &create_prior("state")?, FitOptions::new())?;
        assert_relative_eq!(fit.model.components()[index].rate(), rate, max_relative = 0.15);
        assert!(fit.log_likelihood > plain[1] - 2.0);
    }
    Ok(())
}

#[test]
fn prior_on_a_loading_determines_its_sign() -> Result<()> {
    let loadings = DMatrix::from_column_slice(4, 1, &[1.0, -0.8, 0.6, 0.9]);
    let data =
        FactorAnalysis::with(&[0.0; 4], &loadings, &[0.5; 4])?.sample(300, &mut seeded(2))?;
    let plain = FactorAnalysis::of(4, 1).fit(&data)?;
    for column in 0..4 {
        let label = format!("loading[{column},0]");
        let prior = ParameterPrior::new().with(&label, &Gamma::with(2.0, 1.0)?)?;
        let fit = FactorAnalysis::of(4, 1).fit_with_prior(&data, &prior, FitOptions::new())?;
        assert!(fit.model.loadings()[(column, 0)] > 0.4);
        assert!(fit.log_likelihood > plain.log_likelihood - 0.1);
    }
    Ok(())
}

#[test]
fn fractional_weights_count_as_rows_against_a_prior() -> Result<()> {
    let data = [3, 5, 7, 9].weighted(&[0.25; 4]);
    let fit = Poisson.fit_with_prior(&data, &Gamma::with(20.0, 10.0)?, FitOptions::new())?;
    let error = fit.standard_errors(&data)?.get("rate")?.standard_error.unwrap();
    // The posterior is a gamma distribution with shape 26 and rate 11.
    assert_close(&[fit.model.rate(), error], &[25.0 / 11.0, 5.0 / 11.0], 1e-4);
    Ok(())
}
