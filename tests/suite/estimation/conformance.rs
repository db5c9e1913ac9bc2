//! The laws that every `LatentModel` obeys, run on one model of each kind.

use std::borrow::Borrow;

use goal::Result;
use goal::data::Dataset;
use goal::fitting::{EStepRequest, ExpectedStatistics, Initializer, LatentModel};
use goal::prelude::*;

use super::regression_mixture::{LineCount, sample_lines};
use crate::support::{assert_close, blobs};

fn compute_log_likelihood(model: &impl LatentModel, data: &Series) -> f64 {
    model.statistics(data).unwrap().log_likelihood()
}

fn assert_never_falls(objectives: &[f64]) {
    assert!(objectives.is_sorted_by(|a, b| *b >= a - 1e-9 * a.abs()), "{objectives:?}");
}

fn check_em_steps<M: LatentModel>(start: &M, chunks: &[Series], data: &Series) -> Result<()> {
    let models: Vec<M> = (0..4).map(|count| start.em_steps(data, count)).collect::<Result<_>>()?;
    assert_never_falls(&Vec::from_iter(
        models.iter().map(|model| compute_log_likelihood(model, data)),
    ));

    let mut statistics = start.statistics(&chunks[0])?;
    chunks[1..].iter().try_for_each(|chunk| statistics.merge(&start.statistics(chunk)?))?;
    assert_close(&[statistics.log_likelihood()], &[compute_log_likelihood(start, data)], 1e-12);
    assert_close(&statistics.maximize()?.coordinates(), &models[1].coordinates(), 1e-8);
    Ok(())
}

fn check_weights_equal_repeated_rows<M: LatentModel>(start: &M, chunks: &[Series]) -> Result<()> {
    let data = Series::join(&chunks[..2])?;
    let first_count = chunks[0].table_shape()?.0;
    let weights: Vec<f64> =
        (0..data.table_shape()?.0).map(|row| if row < first_count { 2.0 } else { 1.0 }).collect();
    let weighted = start.em_step(&data.weighted(&weights));
    if M::IS_SERIES {
        assert_eq!(weighted.err().map(|error| error.kind()), Some(ErrorKind::Unsupported));
        return Ok(());
    }
    let repeated = start.em_step(&Series::join(&[&chunks[0], &data])?)?;
    assert_close(&weighted?.coordinates(), &repeated.coordinates(), 1e-9);
    Ok(())
}

/// Fisher's identity: the expected log-likelihood has the gradient of the log-likelihood.
fn check_score<M: LatentModel>(model: &M, data: &Series) -> Result<()> {
    let bound = model.bind(data)?;
    let dataset: &Dataset<'_, M::Real> = bound.borrow();
    let model = model.configure(goal::fitting::FitContext::new(dataset))?;
    let p = model.coordinates();
    let result = model.e_step(&bound, EStepRequest::at(&p))?;
    let statistics = ExpectedStatistics::new(&p, &result, dataset);
    let mut maximum = p.clone();
    model.m_step(statistics, &mut maximum)?;
    for index in model.list_free_indices() {
        let points = [-1e-5, 1e-5].map(|change| {
            let mut q = p.clone();
            q[index] += change;
            model.project_to_constraints(&mut q).then_some(q)
        });
        let [Some(below), Some(above)] = points else { continue };
        let differentiate = |f: &dyn Fn(&[f64]) -> f64| (f(&above) - f(&below)) / 2e-5;
        let score = differentiate(&|q| {
            model.expected_log_likelihood(statistics, &maximum, q) / statistics.sums.weight
        });
        let expected = differentiate(&|q| model.compute_mean_log_likelihood(&bound, q).unwrap());
        assert!((score - expected).abs() < 1e-6, "coordinate {index}: {score} is not {expected}");
    }
    Ok(())
}

/// Checks every law for the models of `class`, of whose parameters `name` is one that is positive.
fn check_conformance<I: Initializer>(
    class: I,
    chunks: &[Series],
    name: &str,
) -> Result<I::Model<f64>> {
    let data = Series::join(chunks)?;
    let fit = class.fit(&data)?;
    assert!(fit.report.converged());
    assert_never_falls(&fit.report.trace);
    assert_close(&[fit.bic()], &[fit.model.bic(&data)?], 1e-9);
    let start = class.fit(&chunks[0])?.model;
    check_em_steps(&start, chunks, &data)?;
    check_weights_equal_repeated_rows(&start, chunks)?;
    check_score(&start, &data)?;

    let chunked = class.fit_chunks(|| chunks, FitOptions::new())?;
    assert_close(&[chunked.log_likelihood, chunked.bic()], &[fit.log_likelihood, fit.bic()], 1e-7);
    let refitted = start.refit_chunks(|| chunks, FitOptions::new())?;
    assert_close(&[refitted.log_likelihood], &[start.refit(&data)?.log_likelihood], 1e-7);
    let mut online = start.online_em();
    chunks.iter().try_for_each(|chunk| online.update(chunk))?;
    let streamed = class.fit_stream(chunks, FitOptions::new());
    assert_eq!(streamed.is_err(), I::TEMPLATE_NEEDS_DATA);
    for model in streamed.into_iter().chain([online.model()?]) {
        let deficit = fit.log_likelihood - compute_log_likelihood(&model, &data);
        assert!(deficit < 3.0 * fit.parameters() as f64 + 10.0, "{deficit}");
    }

    let prior = ParameterPrior::new().with(name, &Gamma::with(20.0, 10.0)?)?;
    let mode = fit.model.refit_with_prior(&data, &prior, FitOptions::new())?;
    assert!(mode.report.converged() && mode.log_likelihood < fit.log_likelihood - 1e-3);
    assert_never_falls(&mode.report.trace);
    let chunked = fit.model.refit_chunks_with_prior(|| chunks, &prior, FitOptions::new())?;
    let get_objective = |fit: &Fit<_>| fit.log_likelihood + fit.log_prior.unwrap();
    assert_close(&[get_objective(&chunked)], &[get_objective(&mode)], 1e-7);
    for errors in [fit.standard_errors(&data)?, mode.standard_errors(&data)?] {
        let mut parameters = errors.parameters().iter().filter(|each| each.name.contains(name));
        assert!(parameters.any(|parameter| parameter.standard_error.is_some()), "{errors}");
    }
    Ok(fit.model)
}

/// The same for a model of the crate, which also survives saving.
fn check_saved_conformance<I: Initializer<Model<f64>: Save>>(
    class: I,
    chunks: &[Series],
    name: &str,
) -> Result<()> {
    let model = check_conformance(class, chunks, name)?;
    assert_eq!(<I::Model<f64>>::from_json(&model.to_json()?)?.coordinates(), model.coordinates());
    Ok(())
}

fn create_chunks(draw: impl Fn(u64) -> Result<DMatrix<f64>>) -> Vec<Series> {
    (1..=3).map(|seed| Series::new(&draw(seed).unwrap()).unwrap()).collect()
}

fn create_cluster_chunks() -> Vec<Series> {
    create_chunks(|seed| Ok(blobs(&[(&[0.0, 0.0], 1.0, 70), (&[3.0, 2.0], 1.0, 50)], seed)))
}

#[test]
fn mixture_conforms() -> Result<()> {
    let class = Mixture::of(MultivariateNormal::diagonal(2), 2);
    check_saved_conformance(class, &create_cluster_chunks(), "variance")
}

#[test]
fn regressions_conform() -> Result<()> {
    let chunks =
        create_chunks(|seed| Ok(blobs(&[(&[0.0; 3], 1.0, 70), (&[5.0, 1.0, 0.5], 1.0, 50)], seed)));
    let glm = Glm::of(Normal, "x0 ~ x1");
    check_saved_conformance(glm.clone(), &chunks, "variance")?;
    check_saved_conformance(
        Glm::of(StudentT.known_degrees(4.0), "x0 ~ x1 + lag(x0, 1)"),
        &chunks,
        "scale",
    )?;
    check_saved_conformance(
        GlmMixture::of(glm.clone(), 2).with_weight_inputs("x2"),
        &chunks,
        "variance",
    )?;
    check_saved_conformance(
        GlmMixture::of(MultivariateNormal::diagonal(2), 2).with_weight_inputs("x2"),
        &chunks,
        "variance",
    )?;
    check_saved_conformance(
        GlmHmm::of(glm.clone().with_shared_dispersion(), 2).stationary(),
        &chunks,
        "variance",
    )?;
    check_saved_conformance(GlmHmm::of(glm, 2).with_transition_inputs("x2"), &chunks, "variance")
}

#[test]
fn mixture_of_a_run_time_product_conforms() -> Result<()> {
    let chunks = create_chunks(|seed| {
        let mut rows = blobs(&[(&[0.0; 3], 1.0, 70), (&[3.0, 1.0, 2.0], 1.0, 50)], seed);
        rows.column_mut(1).apply(|x| *x = x.round().clamp(0.0, 2.0));
        rows.iter_mut().step_by(13).for_each(|x| *x = f64::NAN);
        Ok(rows)
    });
    let declare_missing = |chunk: &Series| Series::new(&chunk.with_missing());
    let chunks = chunks.iter().map(declare_missing).collect::<Result<Vec<_>>>()?;
    let frame = Frame::new(["a", "b", "c"], &chunks[0])?.with_categorical(["b"])?;
    check_saved_conformance(Mixture::of(Product::infer(&frame)?, 2), &chunks, "variance")
}

#[test]
fn held_mixture_conforms() -> Result<()> {
    let class = Mixture::of(MultivariateNormal::diagonal(2), 2).with_equal_weights();
    check_saved_conformance(class, &create_cluster_chunks(), "variance")
}

#[test]
fn noisy_mixture_conforms() -> Result<()> {
    let create_component =
        |x: f64| MultivariateNormal::with_variances(&dvector![x, x], &dvector![1.0, 1.0]);
    let clusters = Mixture::with([0.6, 0.4], &[create_component(0.0)?, create_component(3.0)?])?;
    let truth = clusters.with_noise(0.2, NoiseRegion::with_bounds([-10.0; 2], [10.0; 2])?)?;
    let class = clusters.manifold().with_noise().in_region(truth.region().clone());
    let chunks = create_chunks(|seed| truth.sample(150, &mut seeded(seed)));
    check_saved_conformance(class, &chunks, "variance")
}

#[test]
fn tied_mixture_conforms() -> Result<()> {
    let class = TiedMixture::of(MultivariateNormal::diagonal(2), 2);
    check_saved_conformance(class, &create_cluster_chunks(), "variance")
}

#[test]
fn mixtures_with_a_covariance_structure_conform() -> Result<()> {
    let shear = dmatrix![1.0, 0.0; 0.6, 0.5];
    let chunks = create_chunks(|seed| {
        Ok(blobs(&[(&[0.0, 0.0], 1.0, 70), (&[4.0, 3.0], 1.5, 50)], seed) * &shear)
    });
    CovarianceStructure::ALL.into_iter().try_for_each(|structure| {
        println!("{structure}");
        check_saved_conformance(
            Mixture::of(ConstrainedNormal::new(2, structure), 2),
            &chunks,
            "variance",
        )
    })
}

#[test]
fn mixture_with_row_totals_conforms() -> Result<()> {
    let family = Binomial::successes_and_trials();
    let truth =
        Mixture::with([0.4, 0.6], &[family.with_probability(0.2)?, family.with_probability(0.6)?])?;
    let totals = Vec::from_iter((0..150).map(|index| index % 25));
    let chunks = create_chunks(|seed| truth.sample_given_totals(&totals, &mut seeded(seed)));
    check_saved_conformance(Mixture::of(family, 2), &chunks, "probability")
}

#[test]
fn factor_model_conforms() -> Result<()> {
    let truth =
        FactorAnalysis::with(&[1.0; 4], &dmatrix![1.0; 1.0; -1.0; 0.8], &[0.5, 1.0, 0.6, 0.7])?;
    let chunks = create_chunks(|seed| truth.sample(150, &mut seeded(seed)));
    check_saved_conformance(FactorAnalysis::of(4, 1), &chunks, "uniqueness")
}

#[test]
fn canonical_correlation_conforms() -> Result<()> {
    let noise = [dmatrix![1.0, 0.4; 0.4, 0.8], dmatrix![0.6, -0.2; -0.2, 0.7]];
    let truth = CanonicalModel::with(&[1.0; 4], &dmatrix![1.0; 1.0; -1.0; 0.8], &noise)?;
    let chunks = create_chunks(|seed| truth.marginal()?.sample(150, &mut seeded(seed)));
    check_saved_conformance(CanonicalCorrelation::of([2, 2], 1), &chunks, "variance")
}

#[test]
fn hidden_markov_model_conforms() -> Result<()> {
    let states = [Poisson::with(2.0)?, Poisson::with(7.0)?];
    let truth = Hmm::with([0.5, 0.5], &matrix![0.9, 0.1; 0.2, 0.8], &states)?;
    let chunks = create_chunks(|seed| truth.sample(200, &mut seeded(seed)));
    check_saved_conformance(Hmm::of(Poisson, 2), &chunks, "rate")?;
    check_saved_conformance(Hmm::of(Poisson, 2).stationary(), &chunks, "rate")
}

#[test]
fn fitted_shapes_conform() -> Result<()> {
    let create_state = |x: f64| -> Result<_> {
        let positive =
            Pair::join(&GammaPoisson::with(3.0 + x, 2.0)?, &Weibull::with(1.5, 1.0 + x)?);
        Ok(Pair::join(&StudentT::with(x, 1.0, 3.0)?, &positive))
    };
    let states = [create_state(0.0)?, create_state(4.0)?];
    let truth = Hmm::with([0.5, 0.5], &matrix![0.9, 0.1; 0.2, 0.8], &states)?;
    let chunks = create_chunks(|seed| truth.sample(200, &mut seeded(seed)));
    let family = *states[0].manifold();
    let state_chunks = create_chunks(|seed| states[0].sample(200, &mut seeded(seed)));
    check_saved_conformance(family, &state_chunks, "shape")?;
    check_saved_conformance(Hmm::of(family, 2), &chunks, "degrees")
}

#[test]
fn linear_system_conforms() -> Result<()> {
    let dynamics = Linear::new(&matrix![0.8], &matrix![1.0])?;
    let emission = Linear::new(&matrix![1.0; -0.5], &matrix![0.5, 0.0; 0.0, 0.3])?;
    let truth = StateSpace::new(dynamics.stationary()?, dynamics, emission)?;
    let chunks = create_chunks(|seed| {
        let draws = (0..6).map(|index| truth.sample(25, &mut seeded(10 * seed + index)));
        Ok(DMatrix::from_rows(&Vec::from_iter(
            draws
                .flatten()
                .flat_map(|draw| Vec::from_iter(draw.row_iter().map(|row| row.add_scalar(50.0)))),
        )))
    });
    let chunks: Vec<Series> = chunks.into_iter().flat_map(|chunk| chunk.split(&[25; 6])).collect();
    check_saved_conformance(LinearSystem::of(2, 1), &chunks, "emission_variance")
}

#[test]
fn local_level_conforms() -> Result<()> {
    let walk = Linear::new(&matrix![1.0], &matrix![0.3])?;
    let initial = NormalBelief::with(&vector![5.0], &matrix![1.0])?;
    let truth = StateSpace::new(initial, walk, Linear::new(&matrix![1.0], &matrix![1.0])?)?;
    let chunks = create_chunks(|seed| truth.sample(100, &mut seeded(seed)));
    check_saved_conformance(LocalLevel, &chunks, "transition_variance")
}

#[test]
fn model_from_another_crate_conforms() -> Result<()> {
    let chunks = [1, 2, 3].map(|seed| sample_lines(150, seed));
    check_conformance(LineCount(2), &chunks, "variance").map(drop)
}
