//! Samples of points, likelihoods and priors.

use goal::Result;
use goal::prelude::*;

use super::{Answers, Samples, cells};

fn coordinates<C, M: Manifold, T: Real>(point: Point<C, M, T>) -> Answers {
    Ok(point.coords().iter().map(|x| x.f64()).collect())
}

/// The coordinates, and the log-density of a row.
fn density<F: Parametrized>(point: Point<Standard, F>, x: &[f64]) -> Answers {
    Ok([point.coords(), &[point.log_density(x)?]].concat())
}

pub fn add(samples: &mut Samples) -> Result<()> {
    families(samples)?;
    normals(samples)?;
    charts(samples)?;
    latent(samples)?;
    graphs(samples)?;
    priors(samples)
}

fn families(s: &mut Samples) -> Result<()> {
    s.add("bernoulli", Bernoulli::with(1.0)?, |p| density(p, &[1.0]));
    s.add("binomial", Binomial::with(7, 0.3)?, |p| density(p, &[2.0]));
    s.add("categorical", Categorical::with([0.25, 0.0, 0.75])?, |p| density(p, &[2.0]));
    s.add("multinomial", Multinomial::with(3, [0.1, 0.9])?, |p| density(p, &[1.0, 2.0]));
    s.add("poisson", Poisson::with(0.1 + 0.2)?, |p| density(p, &[3.0]));
    s.add("geometric", Geometric::with(0.2)?, |p| density(p, &[3.0]));
    s.add("negative-binomial", NegativeBinomial::with(2.5, 0.4)?, |p| density(p, &[3.0]));
    s.add("gamma-poisson", GammaPoisson::with(2.5, 0.4)?, |p| density(p, &[3.0]));
    s.add("weibull", Weibull::with(1.5, 0.4)?, |p| density(p, &[0.5]));
    let cauchy = StudentT.known_degrees(1.0).with_location(0.3, 2.0)?;
    s.add("student-t-known-degrees", cauchy, |p| density(p, &[0.5]));
    let student =
        MultivariateStudentT::with(&dvector![0.1, 0.2], &dmatrix![2.0, 0.3; 0.3, 0.7], 3.5)?;
    s.add("student-t-multivariate", student, |p| density(p, &[0.5, 1.0]));
    s.add("conway-maxwell", ConwayMaxwellPoisson::with(2.0, 1.3)?, |p| density(p, &[3.0]));
    s.add("exponential", Exponential::with(1.7)?, |p| density(p, &[0.5]));
    s.add("gamma", Gamma::with(2.2, 0.7)?, |p| density(p, &[0.5]));
    s.add("log-normal", LogNormal::with(0.3, 1.1)?, |p| density(p, &[0.5]));
    s.add("inverse-gaussian", InverseGaussian::with(0.3, 1.1)?, |p| density(p, &[0.5]));
    let wishart = Wishart::with(3.5, &dmatrix![2.0, 0.3; 0.3, 0.7])?;
    s.add("wishart", wishart, |p| density(p, &[1.0, 0.5, 0.5, 2.0]));
    let binomial = Binomial::successes_and_trials().with_probability(0.3)?;
    s.add("conditional-binomial", binomial, |p| density(p, &[2.0, 7.0]));
    let multinomial = Multinomial::any_total(2).fit(&[[1_u32, 2], [0, 7]])?.model;
    s.add("conditional-multinomial", multinomial, |p| density(p, &[1.0, 2.0]));
    s.add("beta", Beta::with(2.0, 0.6)?, |p| density(p, &[0.5]));
    s.add("dirichlet", Dirichlet::with([1.5, 2.5])?, |p| density(p, &[0.25, 0.75]));
    s.add("von-mises", VonMises::with(-2.0, 4.0)?, |p| density(p, &[0.5]));
    let direction = VonMisesFisher::with(&dvector![0.6, 0.8], 3.0)?;
    s.add("von-mises-fisher", direction, |p| density(p, &[1.0, 0.0]));
    s.add("features", Features(2).natural([0.4, 0.1])?.to()?, |p| density(p, &[-1.0, 0.5]));
    s.add("spin", Spin.natural([0.4])?.to()?, |p| density(p, &[-1.0]));
    let counts = Replicated::join(&[Poisson::with(1.0)?, Poisson::with(4.0)?])?;
    s.add("pair", Pair::join(&counts, &Gamma::with(2.0, 3.0)?), |p| density(p, &[1.0, 2.0, 0.5]));
    let frame = Frame::new(["dose", "count"], &[[10, 0], [30, 4], [10, 2]])?;
    let product = Product::new(&frame, &[ColumnFamily::Categorical, ColumnFamily::Poisson])?;
    s.add("product", product.fit(&frame)?.model, |p| density(p, &[1.0, 3.0]));
    Ok(())
}

fn normals(s: &mut Samples) -> Result<()> {
    const X: &[f64] = &[0.5, 1.0];
    let (mean, covariance) = (dvector![-0.0, 1e-310], dmatrix![2.0, 0.3; 0.3, 0.7]);
    s.add("normal", Normal::with(-0.0, 0.3)?, |p| density(p, &[0.5]));
    let known = Normal::known_variance(0.3)?.with_mean(1.0)?;
    s.add("normal-known-variance", known, |p| density(p, &[0.5]));
    s.add("normal-dense", MultivariateNormal::with(&mean, &covariance)?, |p| density(p, X));
    let diagonal = MultivariateNormal::with_variances(&mean, &dvector![0.1, 3.0])?;
    s.add("normal-diagonal", diagonal, |p| density(p, X));
    s.add("normal-isotropic", MultivariateNormal::with_variance(&mean, 0.1)?, |p| density(p, X));
    let known = MultivariateNormal::known(&covariance)?.with_mean(&mean)?;
    s.add("normal-known", known, |p| density(p, X));
    Ok(())
}

fn charts(s: &mut Samples) -> Result<()> {
    let (gamma, plane) = (Gamma::with(2.2, 0.7)?, Euclidean::new(Const::<2>));
    s.add("chart-natural", gamma.to::<Natural>()?, |p| coordinates(p.to::<Mean>()?));
    s.add("chart-mean", gamma.to::<Mean>()?, coordinates);
    s.add("single-precision", Categorical::with([0.1, 0.0, 0.9])?.cast::<f32>()?, coordinates);
    s.add("cartesian", plane.cartesian([f64::MAX, 2e18])?, coordinates);
    s.add("polar", plane.polar(2.0, 0.1)?, coordinates);
    let map = Tensor(plane, plane).linear::<Cartesian, Cartesian>(&dmatrix![1.0, 0.2; 3.0, 0.4])?;
    s.add("affine-map", map.offset_by(&plane.cartesian([0.5, 0.6])?)?, |map| {
        coordinates(map.apply(&map.manifold().0.cartesian([1.0, 2.0])?)?)
    });
    s.add("linear-map", map, |map| coordinates(map.transpose()));
    Ok(())
}

fn latent(s: &mut Samples) -> Result<()> {
    const X: &[f64] = &[0.5, 1.0, -1.0];
    let normal = |x: f64| MultivariateNormal::with(&dvector![x, 1.0], &dmatrix![2.0, x; x, 0.7]);
    let mixture = Mixture::with([0.3, 0.0, 0.7], &[normal(0.1)?, normal(0.2)?, normal(-0.4)?])?;
    let parts =
        [MixturePart::Weights, MixturePart::Component(0), MixturePart::Parameter("mean[1]")];
    let held = Mixture::with([0.3, 0.7], &[normal(0.1)?, normal(-0.4)?])?.holding(&parts)?;
    let region = NoiseRegion::enclosing(&[[0.0, 0.1], [1.0, 1.3], [2.0, 1.9], [4.0, 4.2]])?;
    s.add("noisy-mixture", held.mixture().with_noise(0.2, region)?.holding(&parts)?, |model| {
        model.log_densities(&[[0.5, 1.0]])
    });
    s.add("held-mixture", held, |model| {
        let parameter_count = goal::fitting::LatentModel::parameter_count(&model);
        Ok(vec![model.log_density(&X[..2])?, parameter_count as f64])
    });
    s.add("mixture", mixture, |p| density(p, &X[..2]));
    let tied = TiedMixture::with([0.4, 0.6], &[Normal::with(0.0, 0.3)?, Normal::with(2.0, 0.3)?])?;
    s.add("tied-mixture", tied, |p| density(p, &[0.5]));
    let proportional = |mean: f64, volume: f64| {
        ConstrainedNormal::with(
            &dvector![mean, 0.5],
            &(dmatrix![2.0, 0.3; 0.3, 1.0] * volume),
            CovarianceStructure::VEE,
        )
    };
    let constrained =
        Mixture::with([0.4, 0.6], &[proportional(0.0, 1.0)?, proportional(2.0, 4.0)?])?;
    s.add("constrained-mixture", constrained, |p| density(p, &X[..2]));

    let (mean, loadings) = ([0.1, 0.2, 0.3], dmatrix![1.0; 0.5; -0.7]);
    let (analysis, pca) = (
        FactorAnalysis::with(&mean, &loadings, &[0.3, 0.2, 0.1])?,
        ProbabilisticPca::with(&mean, &loadings, 0.2)?,
    );
    let analyzers = Mixture::with([0.5, 0.5], &[analysis.clone(), analysis.clone()])?;
    s.add("mixture-of-factor-analyzers", analyzers, |p| density(p, X));
    let hierarchy = TiedMixture::with([0.2, 0.8], &[pca.clone(), pca.clone()])?;
    s.add("hierarchical-mixture", hierarchy, |p| density(p, X));
    s.add("factor-analysis", analysis, |p| density(p, X));
    s.add("probabilistic-pca", pca, |p| density(p, X));
    let noise = [dmatrix![1.0, 0.4; 0.4, 0.8], dmatrix![0.6]];
    s.add("canonical-correlation", CanonicalModel::with(&mean, &loadings, &noise)?, |model| {
        Ok([cells(&model.covariance()), cells(&model.scores(&[X])?.mean)].concat())
    });

    let clusters = Likelihood::table(&[Normal::with(-3.0, 1.0)?, Normal::with(3.0, 1.1)?])?;
    let top = clusters.join(&Categorical::with([0.25, 0.75])?)?;
    let sense = Likelihood::linear(&Normal::with(0.0, 0.5)?, Normal, &dmatrix![1.3])?;
    s.add("rectified-chain", sense.under(top.manifold())?.join(&top)?, |p| {
        Ok([p.coords(), &[p.log_partition()?]].concat())
    });
    s.add("likelihood", sense, |sense| {
        Ok([sense.message(0.7)?, sense.at(0.2)?.coords().to_vec()].concat())
    });

    let rbm = |visible: usize, hidden: usize| {
        let family = Rbm::of(visible, hidden);
        family.natural(ramp(family.dim()))
    };
    s.add("rbm", rbm(3, 2)?, |p| coordinates(p.posterior([1, 0, 1])?));
    let gaussian = Harmonium::<_, _, FirstOrder>::coupled(Normal, Bernoulli);
    s.add("gaussian-rbm", gaussian.natural([0.1, -0.5, 0.7, 0.2])?, |p| {
        coordinates(p.posterior(0.3)?)
    });
    let deep = DeepHarmonium::of(2, &[2, 1]);
    s.add("deep-harmonium", deep.natural(ramp(deep.dim()))?, |p| Ok(p.biases().concat()));
    s.add("belief-network", BeliefNetwork::new(vec![rbm(3, 2)?, rbm(2, 1)?])?, |network| {
        Ok(cells(&network.features(&[[1, 0, 1]])?))
    });
    Ok(())
}

pub fn ramp(count: usize) -> Vec<f64> {
    (0..count).map(|i| 0.3 - 0.7 * i as f64 / count as f64).collect()
}

fn graphs(s: &mut Samples) -> Result<()> {
    let settled = |p: Point<Natural, Boltzmann>| {
        let rest = p.settle(vec![1.0; p.manifold().width()])?;
        Ok([p.coords(), rest.as_slice()].concat())
    };
    let path = Graph::new(3, [(2, 1), (0, 1)])?;
    s.add("boltzmann-torus", Boltzmann::spins(Graph::torus(3, 3)?).uniform(0.1, 0.4)?, settled);
    s.add("boltzmann-potts", Boltzmann::potts(path.clone(), 3).natural(ramp(8))?, settled);
    let exact = Boltzmann::binary(path.clone()).natural(ramp(5))?.exact()?;
    s.add("boltzmann-exact", exact, |p| Ok(vec![p.log_partition()?]));
    s.add("graph", path, |graph| {
        Ok(graph.edges().flat_map(|(i, j)| [i as f64, j as f64]).collect())
    });
    Ok(())
}

fn priors(s: &mut Samples) -> Result<()> {
    let prior = NormalInverseWishart::new(&[0.1, 0.2], 2.0, 4.5, &dmatrix![2.0, 0.3; 0.3, 0.7])?;
    s.add("student-t", prior.predictive(), |law| Ok(vec![law.log_density([0.5, 1.0])?]));
    s.add("normal-inverse-wishart", prior, |prior| {
        Ok(vec![prior.strength(), prior.predictive().log_density([0.5, 1.0])?])
    });
    let rates = Gamma::with(2.0, 0.5)?;
    s.add("belief", rates.observe(&Poisson, &[3, 4])?, |belief| {
        Ok([belief.posterior.coords(), &[belief.log_evidence]].concat())
    });
    s.add("mixture-prior", MixturePrior { components: Each(rates), concentration: 2.0 }, |prior| {
        Ok([prior.components.0.coords(), &[prior.concentration]].concat())
    });
    Ok(())
}
