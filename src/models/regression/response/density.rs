//! The families of responses: their supports, shape parameters and moments.

use std::sync::Arc;

use super::custom::DynResponse;
use super::{LinkFunction, RowParameters};
use crate::data::Support;
use crate::numeric::special::{HALF_LN_TAU, ln_factorial};
use crate::regression::design::FixedColumn;
use crate::simd::Block;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Debug)]
pub enum Density {
    Normal,
    Poisson,
    /// With no fixed number of `trials`, each row has its own.
    Binomial {
        trials: Option<u64>,
    },
    NegativeBinomial,
    Gamma,
    InverseGaussian,
    StudentT {
        known_degrees: Option<f64>,
    },
    Categorical {
        level_count: Option<usize>,
    },
    Custom(Arc<dyn DynResponse>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zeros {
    Plain,
    Inflated,
    Hurdle,
}

/// The family of one response, with its link.
#[derive(Clone, Debug)]
pub struct ResponseKind {
    pub density: Density,
    pub zeros: Zeros,
    pub link: LinkFunction,
}

/// A positive parameter that the inputs do not affect. Its coordinate is `log(value) / power`.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub name: &'static str,
    pub power: f64,
    /// Whether it is the dispersion, which divides the deviance. Any other built-in shape tends to a limiting
    /// family as its coordinate falls.
    pub is_dispersion: bool,
}

impl Density {
    /// The link on whose scale its formulas are written, which is also its default.
    pub fn get_base_link(&self) -> LinkFunction {
        match self {
            Self::Normal | Self::StudentT { .. } => LinkFunction::Identity,
            Self::Binomial { .. } | Self::Categorical { .. } => LinkFunction::Logit,
            Self::Custom(family) => family.get_base_link(),
            _ => LinkFunction::Log,
        }
    }

    pub fn get_support(&self) -> Support {
        match self {
            Self::Normal | Self::StudentT { .. } => Support::REALS,
            Self::Binomial { trials: Some(trials) } => Support::up_to(*trials),
            Self::Gamma | Self::InverseGaussian => Support::POSITIVE,
            Self::Custom(family) => family.get_support(),
            _ => Support::COUNTS,
        }
    }

    pub fn has_cross_information(&self) -> bool {
        matches!(self, Self::Custom(family) if family.has_cross_information())
    }

    pub fn list_shapes(&self) -> Vec<Shape> {
        let dispersion = |name, power| Shape { name, power, is_dispersion: true };
        let shape = |name, power| Shape { name, power, is_dispersion: false };
        match self {
            Self::Normal => vec![dispersion("variance", 1.0)],
            Self::NegativeBinomial => vec![shape("size", -1.0)],
            Self::Gamma | Self::InverseGaussian => vec![dispersion("shape", -1.0)],
            Self::StudentT { known_degrees: Some(_) } => vec![dispersion("scale", 0.5)],
            Self::StudentT { known_degrees: None } => {
                vec![dispersion("scale", 0.5), shape("degrees", -1.0)]
            }
            Self::Custom(family) => {
                family.list_shape_names().iter().map(|name| shape(name, 1.0)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The values of the shapes with these `coordinates`, and then of any that are known.
    pub fn convert_shapes(&self, coordinates: &[f64]) -> Vec<f64> {
        let pairs = self.list_shapes().into_iter().zip(coordinates);
        let known = if let Self::StudentT { known_degrees } = self { *known_degrees } else { None };
        pairs.map(|(shape, log)| (shape.power * log).exp()).chain(known).collect()
    }

    /// The coordinates of the shapes for responses of this `mean` and `variance`, as a start.
    pub fn guess_shapes(&self, mean: f64, variance: f64) -> Vec<f64> {
        let values = match self {
            Self::NegativeBinomial => vec![((variance - mean) / (mean * mean)).clamp(0.05, 5.0)],
            Self::Gamma => vec![variance / (mean * mean)],
            Self::InverseGaussian => vec![variance / mean.powi(3)],
            Self::Custom(family) => family.guess_shapes(mean, variance),
            _ => vec![variance, 0.15],
        };
        values
            .into_iter()
            .chain(std::iter::repeat(1.0))
            .take(self.list_shapes().len())
            .map(f64::ln)
            .collect()
    }

    /// The number of trials in each row of the encoded block `x`, which is 1 for any other family.
    pub fn get_trials<'a>(&self, x: &'a Block<f64>) -> &'a [f64] {
        match self {
            Self::Binomial { trials } if *trials != Some(1) => FixedColumn::Trials.get(x),
            _ => FixedColumn::Ones.get(x),
        }
    }

    /// Adds the terms of the log-density that have no parameter, where `y` is not missing.
    pub fn add_base_measure(&self, y: &[f64], trials: &[f64], out: &mut [f64]) {
        fn add(y: &[f64], out: &mut [f64], term: impl Fn(usize, f64) -> f64) {
            let rows = out.iter_mut().zip(y).enumerate().filter(|(_, (_, y))| !y.is_nan());
            rows.for_each(|(i, (out, &y))| *out += term(i, y));
        }
        match self {
            Self::Normal | Self::StudentT { .. } => add(y, out, |_, _| -HALF_LN_TAU),
            Self::Poisson | Self::NegativeBinomial => add(y, out, |_, y| -ln_factorial(y)),
            Self::Binomial { trials: Some(1) } | Self::Categorical { .. } | Self::Custom(_) => {}
            Self::Binomial { .. } => add(y, out, |i, y| {
                ln_factorial(trials[i]) - ln_factorial(y) - ln_factorial((trials[i] - y).max(0.0))
            }),
            // A zero belongs to a hurdle.
            Self::Gamma => add(y, out, |_, y| if y > 0.0 { -y.ln() } else { 0.0 }),
            Self::InverseGaussian => {
                add(y, out, |_, y| if y > 0.0 { -HALF_LN_TAU - 1.5 * y.ln() } else { 0.0 })
            }
        }
    }

    /// The variance over the dispersion, which is R's variance function.
    pub fn compute_unit_variance(&self, row: &RowParameters) -> Result<f64> {
        let mean = row.mean;
        Ok(match self {
            Self::Normal | Self::StudentT { .. } => 1.0,
            Self::Poisson => mean,
            Self::Binomial { .. } => row.trials * mean * (1.0 - mean),
            Self::NegativeBinomial => mean + mean * mean / row.shapes[0],
            Self::Gamma => mean * mean,
            Self::InverseGaussian => mean.powi(3),
            Self::Categorical { .. } | Self::Custom(_) => {
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    "the family has no formula for its variance",
                ));
            }
        })
    }
}

impl ResponseKind {
    pub fn new(density: Density) -> Self {
        Self { link: density.get_base_link(), density, zeros: Zeros::Plain }
    }

    pub fn get_support(&self) -> Support {
        match self.density.get_support() {
            Support::POSITIVE if self.zeros != Zeros::Plain => {
                Support::interval(0.0, f64::INFINITY)
            }
            support => support,
        }
    }

    pub fn is_categorical(&self) -> bool {
        matches!(self.density, Density::Categorical { .. })
    }

    /// Whether one linear predictor and the shapes determine it.
    pub fn is_plain(&self) -> bool {
        self.zeros == Zeros::Plain && !self.is_categorical()
    }

    /// The number of trials, which is 1 unless the family fixes another.
    pub fn get_fixed_trials(&self) -> f64 {
        if let Density::Binomial { trials: Some(trials) } = self.density {
            trials as f64
        } else {
            1.0
        }
    }

    /// Whether the kernel's information is the Fisher information of all the parameters.
    pub fn has_exact_information(&self) -> bool {
        self.zeros == Zeros::Plain
            && !matches!(
                self.density,
                Density::NegativeBinomial | Density::StudentT { .. } | Density::Custom(_)
            )
    }

    /// Rejects a link, or a model of the zeros, that does not suit the family.
    pub fn validate(&self, has_offset: bool, has_exposure: bool) -> Result<()> {
        let (link, support) = (self.link, self.density.get_support());
        let is_count =
            support.is_discrete() && support.bounds().0 == 0.0 && support.bounds().1 > 1.0;
        if let Density::StudentT { known_degrees: Some(degrees) } = self.density {
            crate::error::require_positive("the degrees of freedom", degrees)?;
        }
        let reason = if self.is_categorical()
            && (link != LinkFunction::Logit || has_offset || self.zeros != Zeros::Plain)
        {
            "a categorical response takes only the logit link, with no offset and no model of zeros"
                .to_owned()
        } else if link.needs_probability() && self.density.get_base_link() != LinkFunction::Logit {
            format!("the link `{link}` needs a response whose mean is a probability")
        } else if has_exposure
            && !matches!(link, LinkFunction::Log | LinkFunction::ComplementaryLogLog)
        {
            format!("an exposure needs the link `log` or `cloglog`, but the link is `{link}`")
        } else if self.zeros != Zeros::Plain && !is_count && support != Support::POSITIVE {
            "a model of zeros needs a family of counts or of positive numbers".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidParameter, reason))
    }
}
