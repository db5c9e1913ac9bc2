//! Tail probabilities and quantiles, against mpmath and against each other.

use goal::Result;
use goal::prelude::*;

use crate::support::*;

/// A distribution's `[cdf, survival]` and `[quantile, inverse_survival]`, without its type.
struct Tails {
    name: String,
    evaluate: Box<dyn Fn(f64) -> [f64; 2]>,
    invert: Box<dyn Fn(f64, usize) -> Result<f64>>,
}

macro_rules! erase_type {
    ($distribution:expr) => {{
        let first = $distribution;
        let second = first.clone();
        Tails {
            name: format!("{first:?}"),
            evaluate: Box::new(move |x| [first.cdf(x).unwrap(), first.survival(x).unwrap()]),
            invert: Box::new(move |probability, tail| match tail {
                0 => second.quantile(probability),
                _ => second.inverse_survival(probability),
            }),
        }
    }};
}

fn create_tails(family: &str, p: &[f64]) -> Result<Tails> {
    Ok(match family {
        "normal" => erase_type!(Normal::with(p[0], p[1])?),
        "exponential" => erase_type!(Exponential::with(p[0])?),
        "log_normal" => erase_type!(LogNormal::with(p[0], p[1])?),
        "gamma" => erase_type!(Gamma::with(p[0], p[1])?),
        "beta" => erase_type!(Beta::with(p[0], p[1])?),
        "inverse_gaussian" => erase_type!(InverseGaussian::with(p[0], p[1])?),
        "von_mises" => erase_type!(VonMises::with(p[0], p[1])?),
        "poisson" => erase_type!(Poisson::with(p[0])?),
        "binomial" => erase_type!(Binomial::with(p[0] as u64, p[1])?),
        "negative_binomial" => erase_type!(NegativeBinomial::with(p[0], p[1])?),
        "geometric" => erase_type!(Geometric::with(p[0])?),
        "conway_maxwell_poisson" => erase_type!(ConwayMaxwellPoisson::with(p[0], p[1])?),
        "student" => {
            erase_type!(
                NormalInverseWishart::new(&[0.0], 1.0, p[0], &dmatrix![0.5 * p[0]])?.predictive()
            )
        }
        "normal_mixture" => {
            let components = [Normal::with(p[1], p[2])?, Normal::with(p[4], p[5])?];
            erase_type!(Mixture::with([p[0], p[3]], &components)?)
        }
        _ => panic!("no family is named {family}"),
    })
}

#[test]
fn tails_and_quantiles_match_mpmath() -> Result<()> {
    for case in cases("tails.json") {
        let tails = create_tails(case["family"].as_str().unwrap(), &numbers(&case["parameters"]))?;
        for &[tail, probability, x, lower, upper] in numbers(&case["points"]).as_chunks().0 {
            // Next to an end of the range, one rounding of `x` changes the probability entirely.
            let neighbours =
                [x.next_down().next_down(), x.next_up().next_up()].map(&tails.evaluate);
            for (side, (actual, expected)) in
                (tails.evaluate)(x).into_iter().zip([lower, upper]).enumerate()
            {
                let rounding = match case["family"] == "von_mises" {
                    true => (neighbours[1][side] - neighbours[0][side]).abs().min(1e-14),
                    false => 0.0,
                };
                let is_close = (actual - expected).abs() <= 1e-10 * expected + rounding + 1e-320;
                assert!(is_close, "{} at {x:e}: {actual:e} is not {expected:e}", tails.name);
            }
            let actual = (tails.invert)(probability, tail as usize)?;
            let is_close = (actual - x).abs() <= 1e-11 * x.abs() + 1e-320;
            assert!(is_close, "{} at {probability:e}: {actual:e} is not {x:e}", tails.name);
        }
    }
    Ok(())
}

const PROBABILITIES: [f64; 10] =
    [1e-300, 1e-100, 1e-30, 1e-9, 0.01, 0.3, 0.5, 0.77, 0.999, 1.0 - 1e-12];

/// Asserts that each probability lies between the tails on the two sides of its quantile: at adjacent
/// integers if `is_discrete`, and otherwise within a few roundings.
fn assert_inverts(tails: &Tails, is_discrete: bool) {
    for (probability, tail) in PROBABILITIES.into_iter().flat_map(|p| [(p, 0), (p, 1)]) {
        let x = (tails.invert)(probability, tail)
            .unwrap_or_else(|error| panic!("{}: {error}", tails.name));
        let step = 8.0 * f64::EPSILON * x.abs() + 1e-320;
        let (mut ends, tolerance) =
            if is_discrete { ([x - 1.0, x], 0.0) } else { ([x - step, x + step], 1e-10) };
        if tails.name.contains("VonMises") {
            ends = ends.map(|x| x.clamp(-std::f64::consts::PI, std::f64::consts::PI));
        }
        let masses = [ends[tail], ends[1 - tail]].map(|x| (tails.evaluate)(x)[tail]);
        let is_between = masses[0] <= probability * (1.0 + tolerance)
            && probability * (1.0 - tolerance) <= masses[1];
        assert!(
            is_between,
            "{} in tail {tail}: {probability:e} gives {x:e}, with {masses:?}",
            tails.name
        );
    }
}

#[test]
fn quantiles_invert_tails_at_extreme_parameters() -> Result<()> {
    const SCALES: [f64; 6] = [1e-9, 1e-3, 0.8, 17.0, 1e4, 1e9];
    for (a, b) in SCALES.into_iter().flat_map(|a| SCALES.map(|b| (a, b))) {
        for family in ["normal", "gamma", "beta", "inverse_gaussian", "von_mises"] {
            assert_inverts(&create_tails(family, &[a, b])?, false);
        }
        assert_inverts(&create_tails("normal_mixture", &[0.3, -a, b, 0.7, b, a])?, false);
        assert_inverts(
            &erase_type!(Mixture::with([0.9, 0.1], &[Gamma::with(a, b)?, Gamma::with(b, a)?])?),
            false,
        );
        assert_inverts(
            &erase_type!(Mixture::with([0.2, 0.8], &[Poisson::with(a)?, Poisson::with(b)?])?),
            true,
        );
        assert_inverts(&create_tails("binomial", &[a.ceil(), b / (1.0 + b)])?, true);
        assert_inverts(&create_tails("negative_binomial", &[a.min(1e4), b / (1.0 + b)])?, true);
    }
    for parameters in [[0.999, 0.0], [1e9, 1.0], [3.0, 0.1], [1e-3, 50.0]] {
        assert_inverts(&create_tails("conway_maxwell_poisson", &parameters)?, true);
    }
    assert_inverts(
        &erase_type!(Categorical::with_logits([-300.0, 0.0, -50.0, 1.0, -250.0])?),
        true,
    );
    assert_inverts(&erase_type!(Bernoulli::with(1e-50)?), true);
    Ok(())
}

#[test]
fn discrete_quantiles_recover_counts_from_their_tails() -> Result<()> {
    let p = Mixture::with([0.4, 0.6], &[Poisson::with(2.0)?, Poisson::with(30.0)?])?;
    let counts = Vec::from_iter((0..60).map(f64::from));
    let probabilities: Vec<f64> = counts.iter().map(|&x| p.cdf(x)).collect::<Result<_>>()?;
    assert_eq!(p.quantiles(&probabilities)?, counts);
    for &x in &counts {
        assert_eq!(p.quantile(p.cdf(x)?.next_up())?, x + 1.0);
        assert_eq!(p.inverse_survival(p.survival(x)?)?, x);
    }
    Ok(())
}

#[test]
fn probabilities_of_zero_and_one_give_the_ends_of_the_range() -> Result<()> {
    use std::f64::consts::PI;
    const INFINITY: f64 = f64::INFINITY;
    for (tails, expected) in [
        (create_tails("normal", &[1.0, 2.0])?, [-INFINITY, INFINITY]),
        (create_tails("gamma", &[1.0, 2.0])?, [0.0, INFINITY]),
        (create_tails("beta", &[1.0, 2.0])?, [0.0, 1.0]),
        (create_tails("von_mises", &[1.0, 2.0])?, [-PI, PI]),
        (create_tails("poisson", &[3.0])?, [0.0, INFINITY]),
        (create_tails("poisson", &[0.0])?, [0.0, 0.0]),
        (create_tails("geometric", &[1.0])?, [0.0, 0.0]),
        (create_tails("conway_maxwell_poisson", &[0.0, 1.0])?, [0.0, 0.0]),
        (create_tails("binomial", &[5000.0, 0.1])?, [0.0, 5000.0]),
        (create_tails("binomial", &[7.0, 0.0])?, [0.0, 0.0]),
        (erase_type!(Categorical::with([0.5, 0.0, 0.5, 0.0])?), [0.0, 2.0]),
    ] {
        for (probability, tail, end) in [(0.0, 0, 0), (1.0, 0, 1), (1.0, 1, 0), (0.0, 1, 1)] {
            assert_eq!((tails.invert)(probability, tail)?, expected[end], "{}", tails.name);
        }
        assert_eq!([-INFINITY, INFINITY].map(&tails.evaluate), [[0.0, 1.0], [1.0, 0.0]]);
        for probability in [f64::NAN, -1e-300, 1.5, INFINITY] {
            let result = (tails.invert)(probability, 0);
            assert_error(
                result,
                ErrorKind::InvalidParameter,
                &["the probability", "between 0 and 1"],
            );
        }
    }
    assert_eq!(Binomial::with(7, 1.0)?.quantile(1e-9)?, 7.0);
    let normal = Normal::with(0.0, 1.0)?;
    assert_error(normal.quantiles(&[0.5, 2.0]), ErrorKind::InvalidParameter, &["probabilities[1]"]);
    assert_error(normal.survival(f64::NAN), ErrorKind::InvalidParameter, &["x must be a number"]);
    assert_error(LogNormal::with(700.0, 9.0)?.inverse_survival(1e-9), ErrorKind::Overflow, &[]);
    assert_error(Gamma::with(1e9, 1e-300)?.quantile(0.5), ErrorKind::Overflow, &[]);
    assert_error(Geometric::with(1e-17)?.quantile(0.5), ErrorKind::Overflow, &["2⁵³"]);
    assert_error(
        Exponential::with(1e-37)?.cast::<f32>()?.inverse_survival(1e-99),
        ErrorKind::Overflow,
        &[],
    );
    Ok(())
}

/// A Lomax distribution, or its integer part, from the required methods alone: `P(X ≥ x) = (1 + x)⁻ᶿ`.
#[derive(Clone, Debug, PartialEq)]
struct PowerLaw {
    is_discrete: bool,
}

impl Manifold for PowerLaw {
    fn dim(&self) -> usize {
        1
    }
}

impl ExponentialFamily for PowerLaw {
    fn support(&self, _: usize) -> Support {
        if self.is_discrete { Support::COUNTS } else { Support::interval(0.0, f64::INFINITY) }
    }
    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out[0] = -x[0].ln_1p();
    }
    fn log_base_measure(&self, x: &[f64]) -> f64 {
        -x[0].ln_1p()
    }
}

impl Legendre for PowerLaw {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        -theta[0].ln()
    }
}

impl DuallyFlat for PowerLaw {}

impl Parametrized for PowerLaw {
    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let hazard = match self.is_discrete {
            true => -(-p[0] * (1.0 + x[0]).recip().ln_1p()).exp_m1(),
            false => p[0] / (1.0 + x[0]),
        };
        hazard.ln() - p[0] * x[0].ln_1p()
    }
}

impl Cumulative for PowerLaw {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        -(-p[0] * (x + f64::from(self.is_discrete)).ln_1p()).exp_m1()
    }
}

#[test]
fn a_custom_family_gets_both_tails_from_its_cdf() -> Result<()> {
    for (is_discrete, exponent) in
        [(false, 0.5), (false, 3.0), (false, 1e6), (true, 9.0), (true, 40.0)]
    {
        let p = PowerLaw { is_discrete }.standard([exponent])?;
        for probability in [0.2, 1e-5, 1e-20, 1e-100] {
            let exact = (-f64::ln(probability) / exponent).exp_m1();
            let expected = if is_discrete { exact.floor() } else { exact };
            assert_close(&[p.inverse_survival(probability)? / exact], &[expected / exact], 1e-11);
            let survival = (-exponent * (expected + f64::from(is_discrete)).ln_1p()).exp();
            assert_close(&[p.survival(expected)? / survival], &[1.0], 1e-11);
            if !is_discrete {
                let expected = (-(-probability).ln_1p() / exponent).exp_m1();
                assert_close(&[p.quantile(probability)? / expected], &[1.0], 1e-11);
            }
        }
    }
    Ok(())
}

/// The standard normal quantile of 0.975, from published tables.
const NORMAL_QUANTILE: f64 = 1.959_963_984_540_054;

#[test]
fn kalman_forecasts_have_quantiles() -> Result<()> {
    let dynamics = Linear::new(&dmatrix![0.8], &dmatrix![1.0])?;
    let emission = Linear::new(&dmatrix![1.0; -0.5], &dmatrix![0.5, 0.1; 0.1, 0.3])?;
    let model = StateSpace::new(dynamics.stationary()?, dynamics, emission)?;
    let forecast = &model.forecast(&[[1.0, 0.2], [2.0, -1.0]], 2)?[1];
    for column in 0..2 {
        let deviation = forecast.covariance()[(column, column)].sqrt();
        let (marginal, expected) =
            (forecast.marginal(column)?, forecast.mean()[column] + NORMAL_QUANTILE * deviation);
        assert_close(
            &[marginal.quantile(0.975)?, marginal.survival(expected)?],
            &[expected, 0.025],
            1e-13,
        );
    }
    assert_error(forecast.quantile(0.5), ErrorKind::ShapeMismatch, &["has 2", "marginal(column)"]);
    assert_error(forecast.marginal(2), ErrorKind::InvalidParameter, &["below 2"]);

    let belief = NormalBelief::with(
        &vector![1.0, 2.0, 3.0],
        &DMatrix::from_diagonal(&dvector![0.0, 4.0, 1.0]).fixed_view::<3, 3>(0, 0),
    )?;
    let belief = belief.forgetting([2])?;
    let certain = belief.marginal(0)?;
    assert_eq!([certain.cdf(0.9)?, certain.cdf(1.0)?, certain.quantile(0.1)?], [0.0, 1.0, 1.0]);
    assert_close(&[belief.marginal(1)?.quantile(0.975)?], &[2.0 + 2.0 * NORMAL_QUANTILE], 1e-13);
    assert_error(belief.marginal(2)?.cdf(0.0), ErrorKind::Boundary, &["diffuse"]);
    Ok(())
}

#[test]
fn mixtures_and_hmm_forecasts_have_marginal_quantiles() -> Result<()> {
    let create_normal =
        |mean: f64| MultivariateNormal::with(&dvector![0.0, mean], &dmatrix![1.0, 0.5; 0.5, 4.0]);
    let states = [create_normal(-1.0)?, create_normal(6.0)?];
    let model = Hmm::with([0.5, 0.5], &matrix![0.9, 0.1; 0.2, 0.8], &states)?;
    let forecast = &model.forecast(&[[0.0, 5.0]], 1)?[0];
    let components = [Normal::with(-1.0, 4.0)?, Normal::with(6.0, 4.0)?];
    let expected = Mixture::with(forecast.weights(), &components)?.inverse_survival(1e-40)?;
    let tied = TiedMixture::with(forecast.weights(), &states)?.marginal(1)?;
    let scalar_tied = TiedMixture::with(forecast.weights(), &components)?;
    let actual = [
        forecast.marginal(1)?.inverse_survival(1e-40)?,
        tied.inverse_survival(1e-40)?,
        scalar_tied.inverse_survival(1e-40)?,
    ];
    assert_close(&actual, &[expected; 3], 1e-13);
    assert_error(forecast.cdf(0.0), ErrorKind::ShapeMismatch, &["marginal(column)"]);
    let one_column = MultivariateNormal::with(&vector![1.0], &matrix![4.0])?;
    assert_close(&[one_column.quantile(0.975)?], &[1.0 + 2.0 * NORMAL_QUANTILE], 1e-13);
    Ok(())
}

#[test]
fn marginals_have_the_moments_of_their_column() -> Result<()> {
    macro_rules! check_marginals {
        ($($distribution:expr),*) => {$(
            let (p, marginal) = ($distribution, $distribution.marginal(1)?);
            assert_close(&[marginal.mean(), marginal.variance()], &[p.mean()[1], p.variance()[1]], 1e-13);
        )*};
    }
    check_marginals!(
        Dirichlet::with([0.5, 2.0, 7.0])?,
        Multinomial::with(9, [0.2, 0.3, 0.5])?,
        Replicated::join(&[Gamma::with(1.0, 2.0)?, Gamma::with(3.0, 4.0)?])?,
        MultivariateNormal::with_variances(&vector![1.0, 2.0], &vector![3.0, 4.0])?,
        FactorAnalysis::with(&[1.0, 2.0, 3.0], &dmatrix![1.0; 0.5; -0.7], &[0.3, 0.2, 0.1])?
    );
    let prior = NormalInverseWishart::new(&[0.1, 0.2], 2.0, 4.5, &dmatrix![2.0, 0.3; 0.3, 0.7])?;
    let expected =
        NormalInverseWishart::new(&[0.2], 2.0, 3.5, &dmatrix![0.7])?.predictive().quantile(0.01)?;
    assert_close(&[prior.predictive().marginal(1)?.quantile(0.01)?], &[expected], 1e-13);
    Ok(())
}

#[test]
fn a_large_batch_matches_single_quantiles() -> Result<()> {
    let mut probabilities = Vec::from_iter((0..=1500).map(|index| f64::from(index) / 1500.0));
    probabilities.extend(PROBABILITIES);
    macro_rules! check_batches {
        ($($distribution:expr),*) => {$(
            let p = $distribution;
            for (x, &probability) in p.quantiles(&probabilities)?.into_iter().zip(&probabilities) {
                assert_relative_eq!(x, p.quantile(probability)?, max_relative = 1e-11, epsilon = 1e-300);
            }
        )*};
    }
    let components = [Normal::with(20.0, 1.0)?, Normal::with(50.0, 1e-6)?];
    check_batches!(
        Gamma::with(1e-3, 2.0)?,
        Gamma::with(3.5, 1e9)?,
        Beta::with(2.0, 0.1)?,
        Mixture::with([0.3141, 0.6859], &components)?
    );
    Ok(())
}

#[test]
fn run_time_families_have_marginal_quantiles() -> Result<()> {
    let frame = Csv::parse("height,count\n1.5,0\n2.5,4\n1.5,1\n2.5,3\n", ',')?.table()?;
    let product =
        Product::new(&frame, &[ColumnFamily::Normal, ColumnFamily::Poisson])?.fit(&frame)?.model;
    let constrained = ConstrainedNormal::new(2, CovarianceStructure::VVV).fit(&frame)?.model;
    let actual = [product.marginal(0)?.quantile(0.975)?, constrained.marginal(0)?.quantile(0.975)?];
    assert_close(&actual, &[2.0 + 0.5 * NORMAL_QUANTILE; 2], 1e-12);
    assert_close(&[product.marginal(1)?.cdf(0.0)?], &[f64::exp(-2.0)], 1e-12);
    Ok(())
}
