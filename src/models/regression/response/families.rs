//! The families that a regression accepts, and their predictions.

use std::fmt::{self, Debug};
use std::str::FromStr;

use nalgebra::Dim;

use super::link::parse_name;
use super::{Density, ResponseKind};
use crate::distributions::{
    Bernoulli, Binomial, Categorical, ConditionalBinomial, Gamma, GammaPoisson, InverseGaussian,
    Normal, Poisson, StudentT,
};
use crate::family::Standard;
use crate::geometry::{Manifold, Point};
use crate::{Error, Result};

/// The parameters of one response in one row.
#[derive(Clone, Debug, Default)]
pub struct RowParameters {
    /// The index of the response.
    pub response: usize,
    /// The mean for one trial, before any model of the zeros.
    pub mean: f64,
    /// That mean on the scale of the family's base link.
    pub theta: f64,
    pub trials: f64,
    pub shapes: Vec<f64>,
    pub zero_probability: f64,
    /// The log-odds of each level of a categorical response against the first.
    pub logits: Vec<f64>,
}

/// The family of a [`Glm`](crate::regression::Glm)'s responses.
///
/// | Family | Default link | Shapes |
/// |---|---|---|
/// | `Normal` | identity | `variance` |
/// | `StudentT` | identity | `scale`, and `degrees` unless they are known |
/// | `Poisson` | log | |
/// | `GammaPoisson`, the negative binomial | log | `size` |
/// | `Gamma`, `InverseGaussian` | log | `shape` |
/// | `Bernoulli`, `Binomial::new(trials)`, `Binomial::successes_and_trials()` | logit | |
/// | `Categorical::new(levels)` | logit, against the first level | |
///
/// A [`ResponseFamily`] is one of these chosen at run time, and a `Vec` of those has one for each response.
/// [`ZeroInflated`](super::ZeroInflated) and [`Hurdle`](super::Hurdle) wrap a family. For your own, implement
/// [`CustomResponse`](super::CustomResponse).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a family of responses",
    note = "the negative binomial with a fitted size is `GammaPoisson`",
    note = "a family of your own implements `goal::regression::CustomResponse`"
)]
pub trait GlmFamily: Clone + Debug + Send + Sync + 'static {
    /// The distribution of one response in one row.
    type Prediction;

    /// One kind for all the responses, or one for each.
    #[doc(hidden)]
    fn list_kinds(&self) -> Result<Vec<ResponseKind>>;

    #[doc(hidden)]
    fn create_prediction(&self, row: &RowParameters) -> Result<Self::Prediction>;
}

macro_rules! impl_families {
    ($([$($generics:tt)*] $family:ty => $predicted:ty: |$this:ident, $row:ident| $density:expr, $prediction:expr;)*) => {$(
        impl<$($generics)*> GlmFamily for $family {
            type Prediction = Point<Standard, $predicted>;

            fn list_kinds(&self) -> Result<Vec<ResponseKind>> {
                let $this = self;
                $this.validate().map(|()| vec![ResponseKind::new($density)])
            }

            fn create_prediction(&self, $row: &RowParameters) -> Result<Self::Prediction> {
                let _ = self;
                $prediction
            }
        }
    )*};
}

impl_families! {
    [] Normal => Normal: |family, row| Density::Normal, Normal::with(row.mean, row.shapes[0]);
    [] Poisson => Poisson: |family, row| Density::Poisson, Poisson::with(row.mean);
    [] GammaPoisson => GammaPoisson: |family, row| Density::NegativeBinomial, GammaPoisson::with(row.mean, row.shapes[0]);
    [] Gamma => Gamma: |family, row| Density::Gamma, Gamma::with(row.shapes[0], row.shapes[0] / row.mean);
    [] InverseGaussian => InverseGaussian: |family, row| Density::InverseGaussian, InverseGaussian::with(row.mean, row.shapes[0]);
    [] StudentT => StudentT: |family, row| Density::StudentT { known_degrees: family.known_degrees },
        StudentT::with(row.mean, row.shapes[0], row.shapes[1]);
    [] Bernoulli => Bernoulli: |family, row| Density::Binomial { trials: Some(1) }, Bernoulli::with_logit(row.theta);
    [] Binomial => Binomial: |family, row| Density::Binomial { trials: Some(family.trials()) },
        Binomial::with_logit(row.trials as u64, row.theta);
    [K: Dim] Categorical<K> => Categorical: |family, row| Density::Categorical { level_count: Some(family.dim() + 1) },
        Categorical::with_logits(&row.logits);
}

impl GlmFamily for ConditionalBinomial {
    type Prediction = Point<Standard, Binomial>;

    fn list_kinds(&self) -> Result<Vec<ResponseKind>> {
        let expected = "`Binomial::successes_and_trials()`, with the term `trials(column)`";
        Error::require(self.has_trials_column, "the family", "successes_and_failures", expected)?;
        Ok(vec![ResponseKind::new(Density::Binomial { trials: None })])
    }

    fn create_prediction(&self, row: &RowParameters) -> Result<Self::Prediction> {
        Binomial::with_logit(row.trials as u64, row.theta)
    }
}

macro_rules! response_families {
    ($($variant:ident($name:literal): $predicted:ident = $density:expr, $family:expr;)*) => {
        /// A family of responses that is chosen at run time. It is parsed from its name, such as `student-t`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum ResponseFamily {
            $(#[doc = concat!("`", $name, "`.")] $variant,)*
        }

        /// The distribution of one response under a [`ResponseFamily`].
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Prediction {
            $(#[doc = concat!("That of `", $name, "`.")] $variant(Point<Standard, $predicted>),)*
        }

        const NAMES: &[(ResponseFamily, &str)] = &[$((ResponseFamily::$variant, $name)),*];

        impl GlmFamily for ResponseFamily {
            type Prediction = Prediction;

            fn list_kinds(&self) -> Result<Vec<ResponseKind>> {
                Ok(vec![ResponseKind::new(match self { $(Self::$variant => $density,)* })])
            }

            fn create_prediction(&self, row: &RowParameters) -> Result<Prediction> {
                match self { $(Self::$variant => $family.create_prediction(row).map(Prediction::$variant),)* }
            }
        }
    };
}

response_families! {
    Normal("normal"): Normal = Density::Normal, Normal;
    StudentT("student-t"): StudentT = Density::StudentT { known_degrees: None }, StudentT;
    Poisson("poisson"): Poisson = Density::Poisson, Poisson;
    NegativeBinomial("negative-binomial"): GammaPoisson = Density::NegativeBinomial, GammaPoisson;
    Gamma("gamma"): Gamma = Density::Gamma, Gamma;
    InverseGaussian("inverse-gaussian"): InverseGaussian = Density::InverseGaussian, InverseGaussian;
    Bernoulli("bernoulli"): Bernoulli = Density::Binomial { trials: Some(1) }, Bernoulli;
    Binomial("binomial"): Binomial = Density::Binomial { trials: None }, Binomial::successes_and_trials();
    Categorical("categorical"): Categorical = Density::Categorical { level_count: None }, Categorical::new(2);
}

impl FromStr for ResponseFamily {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name(NAMES, "family of responses", name)
    }
}

impl fmt::Display for ResponseFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].1)
    }
}

impl GlmFamily for Vec<ResponseFamily> {
    type Prediction = Prediction;

    fn list_kinds(&self) -> Result<Vec<ResponseKind>> {
        Ok(self.iter().map(GlmFamily::list_kinds).collect::<Result<Vec<_>>>()?.concat())
    }

    fn create_prediction(&self, row: &RowParameters) -> Result<Prediction> {
        self[row.response % self.len()].create_prediction(row)
    }
}
