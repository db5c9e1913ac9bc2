//! The distribution of a response given its linear predictor.

use crate::distributions::{
    Binomial, Gamma, GammaPoisson, InverseGaussian, Normal, Poisson, StudentT,
};
use crate::family::{Cumulative, Generative, Moments, Standard, Tail};
use crate::geometry::Point;
use crate::numeric::SeededRng;
use crate::regression::{Density, GlmFamily, ResponseKind, RowParameters};
use crate::{Error, ErrorKind, Result};

/// A type-erased distribution of a built-in family.
pub(crate) trait BuiltInDistribution {
    fn compute_tail(&self, y: f64, tail: Tail) -> Result<f64>;

    fn compute_variance(&self) -> f64;

    fn draw(&self, rng: &mut SeededRng) -> f64;
}

impl<F: Cumulative + Moments + Generative> BuiltInDistribution for Point<Standard, F> {
    fn compute_tail(&self, y: f64, tail: Tail) -> Result<f64> {
        self.read_univariate(|distribution| distribution.evaluate_tail(y, tail))
    }

    fn compute_variance(&self) -> f64 {
        let mut variance = [0.0];
        self.manifold().write_variance(self.coords(), &mut variance);
        variance[0]
    }

    fn draw(&self, rng: &mut SeededRng) -> f64 {
        let (family, mut row) = (self.manifold(), crate::numeric::zeros(self.manifold().width()));
        family.draw_many(self.coords(), rng, &mut row);
        row[family.observed_column(0)]
    }
}

/// A response's family, with all its parameters but the linear predictor.
#[derive(Clone, Debug)]
pub(crate) struct ResponseDistribution {
    pub kind: ResponseKind,
    pub trials: f64,
    /// The coordinates of the shapes.
    pub shapes: Vec<f64>,
}

impl ResponseDistribution {
    pub fn get_parameters(&self, predictor: f64) -> RowParameters {
        RowParameters {
            mean: self.kind.link.invert(predictor)[0],
            theta: predictor,
            trials: self.trials,
            shapes: self.kind.density.convert_shapes(&self.shapes),
            ..RowParameters::default()
        }
    }

    /// The distribution at `predictor`. It fails for a family of the user's.
    pub fn create_built_in(&self, predictor: f64) -> Result<Box<dyn BuiltInDistribution>> {
        let row = &self.get_parameters(predictor);
        Ok(match self.kind.density {
            Density::Normal => Box::new(Normal.create_prediction(row)?),
            Density::Poisson => Box::new(Poisson.create_prediction(row)?),
            Density::Binomial { .. } => {
                Box::new(Binomial::successes_and_trials().create_prediction(row)?)
            }
            Density::NegativeBinomial => Box::new(GammaPoisson.create_prediction(row)?),
            Density::Gamma => Box::new(Gamma.create_prediction(row)?),
            Density::InverseGaussian => Box::new(InverseGaussian.create_prediction(row)?),
            Density::StudentT { .. } => Box::new(StudentT.create_prediction(row)?),
            Density::Categorical { .. } | Density::Custom(_) => {
                let reason =
                    "a custom family has a density, but no tail probabilities, variance or sampler";
                return Err(Error::new(ErrorKind::Unsupported, reason));
            }
        })
    }

    /// The mean, where the predictor is normal with this `mean` and `variance`.
    pub fn compute_mean(&self, mean: f64, variance: f64) -> f64 {
        use crate::regression::LinkFunction::{Identity, Log};
        self.trials
            * match self.kind.link {
                Identity => mean,
                Log => (mean + 0.5 * variance).exp(),
                link => {
                    iter_nodes(mean, variance).map(|(x, weight)| weight * link.invert(x)[0]).sum()
                }
            }
    }
}

/// The nodes and weights of the trapezoid rule for a normal variable, which resolves a function of unit scale.
pub(super) fn iter_nodes(mean: f64, variance: f64) -> impl Iterator<Item = (f64, f64)> {
    const RADIUS: f64 = 8.0;
    let deviation = variance.sqrt();
    let count = (2.0 * RADIUS * deviation).clamp(12.0, 2000.0) as i32;
    let spacing = RADIUS / f64::from(count);
    (-count..=count).map(move |index| {
        let x = spacing * f64::from(index);
        (mean + deviation * x, spacing * (-0.5 * x * x).exp() / std::f64::consts::TAU.sqrt())
    })
}
