//! Families that a user writes: with a log-partition function, and with only a sampler.

use goal::prelude::*;

use crate::family::laws::check_family_properties;
use crate::support::*;

/// The gamma family again, from its definition alone.
#[derive(Clone, Debug, PartialEq)]
struct PlainGamma;

impl Manifold for PlainGamma {
    fn dim(&self) -> usize {
        2
    }
}

impl ExponentialFamily for PlainGamma {
    fn support(&self, _: usize) -> Support {
        Support::POSITIVE
    }
    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&[x[0].ln(), x[0]]);
    }
    fn log_base_measure(&self, x: &[f64]) -> f64 {
        -x[0].ln()
    }
    fn is_natural(&self, theta: &[f64]) -> bool {
        theta[0] > 0.0 && theta[1] < 0.0
    }
}

impl Legendre for PlainGamma {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        theta[0].ln_gamma() - theta[0] * (-theta[1]).ln()
    }
}

impl DuallyFlat for PlainGamma {}
impl Parametrized for PlainGamma {}
impl Estimable for PlainGamma {}

impl Generative for PlainGamma {
    fn draw_one<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        out[0] = rng.sample(rand_distr::Gamma::new(p[0], -1.0 / p[1]).unwrap());
    }
}

#[test]
fn default_methods_satisfy_the_family_properties() {
    check_family_properties(PlainGamma);
    check_family_properties(Pair(PlainGamma, Poisson));
}

#[test]
fn the_default_backward_map_spans_many_scales() {
    for shape in [1e-3, 0.1, 1.0, 30.0, 1e4, 1e6] {
        for rate in [1e-8, 1.0, 1e8] {
            let theta = PlainGamma.natural([shape, -rate]).unwrap();
            assert_relative_eq!(
                theta.to::<Mean>().unwrap().to::<Natural>().unwrap(),
                theta,
                max_relative = 1e-7
            );
        }
    }
}

#[test]
fn it_fits_and_mixes_as_the_built_in_family_does() {
    let truth = Mixture::with(
        [0.3, 0.7],
        &[Gamma::with(2.0, 3.0).unwrap(), Gamma::with(30.0, 5.0).unwrap()],
    )
    .unwrap();
    let data = truth.sample(1000, &mut seeded(0)).unwrap();
    assert_close(
        &[PlainGamma.fit(&data).unwrap().log_likelihood],
        &[Gamma.fit(&data).unwrap().log_likelihood],
        1e-11,
    );
    let (custom, built_in) =
        (Mixture::of(PlainGamma, 2).fit(&data).unwrap(), truth.manifold().fit(&data).unwrap());
    assert_close(&[custom.log_likelihood], &[built_in.log_likelihood], 1e-9);
    assert_eq!(PlainGamma.fit(&[2.5; 9]).unwrap_err().kind(), ErrorKind::DegenerateData);
}

/// `exp(a x + b x³)` on an interval, which has no closed normalizer.
#[derive(Clone, Debug, PartialEq)]
struct Cubic;

impl Manifold for Cubic {
    fn dim(&self) -> usize {
        2
    }
}

impl ExponentialFamily for Cubic {
    fn support(&self, _: usize) -> Support {
        Support::interval(-1.0, 1.0)
    }
    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&[x[0], x[0].powi(3)]);
    }
    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }
}

impl Simulable for Cubic {
    fn simulate<R: Rng + ?Sized>(&self, theta: &[f64], rng: &mut R, out: &mut [f64]) {
        out.fill_with(|| {
            loop {
                let x: f64 = rng.random_range(-1.0..1.0);
                if rng.random::<f64>().ln()
                    < theta[0] * x + theta[1] * x.powi(3) - theta[0].abs() - theta[1].abs()
                {
                    break x;
                }
            }
        });
    }
}

/// The root mean square of the errors, each in units of its standard error.
fn typical_error(exact: &[f64], estimate: impl Fn(u64) -> (Vec<f64>, Vec<f64>)) -> f64 {
    let scores = (0..100)
        .map(estimate)
        .flat_map(|(values, errors)| [0, 1].map(|i| (values[i] - exact[i]) / errors[i]));
    (scores.map(|z| z * z).sum::<f64>() / 200.0).sqrt()
}

#[test]
fn monte_carlo_maps_have_honest_standard_errors() {
    let (theta, sampler) = (Cubic.natural([1.5, -0.8]).unwrap(), MonteCarlo::new(2000));
    let integral = |power: i32| {
        (0..20_000)
            .map(|i| f64::from(i) / 1e4 - 0.99995)
            .map(|x| x.powi(power) * (1.5 * x - 0.8 * x.powi(3)).exp())
            .sum::<f64>()
    };
    let eta = Cubic.mean([integral(1) / integral(0), integral(3) / integral(0)]).unwrap();
    let forward = typical_error(eta.coords(), |seed| {
        let actual = sampler.forward(&theta, &mut seeded(seed)).unwrap();
        (actual.value.coords().to_vec(), actual.standard_errors)
    });
    let backward = typical_error(theta.coords(), |seed| {
        let actual = sampler.backward(&eta, &mut seeded(seed)).unwrap();
        (actual.value.coords().to_vec(), actual.standard_errors)
    });
    let gradient = typical_error(&[0.0; 2], |seed| {
        let actual = sampler.cross_entropy_differential(&theta, &eta, &mut seeded(seed)).unwrap();
        (actual.value.coords().to_vec(), actual.standard_errors)
    });
    assert!(
        [forward, backward, gradient].iter().all(|error| (0.75..1.25).contains(error)),
        "{forward} {backward} {gradient}"
    );
}

#[test]
fn monte_carlo_converges_from_afar_and_rejects_the_boundary() {
    let (sampler, rng) = (MonteCarlo::new(4000), &mut seeded(0));
    let far = Normal::with(30.0, 0.01).unwrap();
    let actual = sampler.backward(&far.to::<Mean>().unwrap(), rng).unwrap().value;
    assert!(far.relative_entropy(&actual).unwrap() < 1e-3);
    assert_eq!(
        sampler.backward(&Bernoulli.mean([1.0]).unwrap(), rng).unwrap_err().kind(),
        ErrorKind::Boundary
    );
    assert_eq!(
        MonteCarlo::new(1).forward(&actual, rng).unwrap_err().kind(),
        ErrorKind::InvalidParameter
    );
}

/// A family with the statistic `x`, whose log-partition function is off by `error`.
#[derive(Clone, Debug, PartialEq)]
struct Decaying {
    is_discrete: bool,
    error: f64,
}

impl Manifold for Decaying {
    fn dim(&self) -> usize {
        1
    }
}

impl ExponentialFamily for Decaying {
    fn support(&self, _: usize) -> Support {
        if self.is_discrete { Support::COUNTS } else { Support::POSITIVE }
    }
    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out[0] = x[0];
    }
    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }
    fn is_natural(&self, theta: &[f64]) -> bool {
        theta[0] < 0.0
    }
}

impl Legendre for Decaying {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        -(-if self.is_discrete { theta[0].exp_m1() } else { theta[0] }).ln() + self.error
    }
}

impl DuallyFlat for Decaying {}
impl Parametrized for Decaying {}
impl Estimable for Decaying {}

#[test]
fn a_wrong_normalizer_is_rejected_by_every_fit() {
    for (is_discrete, scale) in [(true, 1.0), (true, 300.0), (false, 1e-8), (false, 1e8)] {
        let data = [1.0, 1.0, 2.0, 3.0, 40.0, 25.0, 60.0, 2.0].map(|x| scale * x);
        let list_results = |error: f64| {
            let family = Decaying { is_discrete, error };
            [
                family.fit(&data).map(drop),
                family.fit_chunks(|| [&data], FitOptions::new()).map(drop),
                Pair(Normal, family.clone()).fit(&data.map(|x| [x, x])).map(drop),
                Mixture::of(family.clone(), 2).fit(&data).map(drop),
                Hmm::of(family, 2).fit(&data).map(drop),
            ]
        };
        list_results(0.0).into_iter().for_each(Result::unwrap);
        for result in [-0.5, 0.001].into_iter().flat_map(list_results) {
            assert_error(
                result,
                ErrorKind::InvalidParameter,
                &["total probability", "log_partition"],
            );
        }
    }
}
