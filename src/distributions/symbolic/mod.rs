//! Distributions whose parameters are [`Var`]s, for writing a log-joint or a loss.
//!
//! `log_density` is the total over its argument, with every constant. For a one-column family, the argument
//! and each parameter are either one number or a matrix of one common size. For a family of vectors, each
//! *column* of the argument is one observation. A value outside its domain is an error.
//!
//! These are also what a [`Loss`](crate::autodiff::Loss) on a family sees:
//!
//! ```
//! use goal::prelude::*;
//!
//! let start = Gamma::with(1.0, 1.0)?.to::<Natural>()?;
//! let data = [0.8, 2.5, 1.1, 4.0];
//! let found = start.minimize(|p| -p.log_density(&data) - symbolic::Exponential::new(0.1).log_density(p.shape))?;
//! assert_relative_eq!(found.point.to::<Standard>()?.mean(), 2.1, epsilon = 1e-6);
//! # Ok::<(), goal::Error>(())
//! ```

mod continuous;
mod counts;
mod natural;
mod parts;
mod vectors;

pub use continuous::{Beta, Exponential, Gamma, InverseGaussian, LogNormal, Normal, VonMises};
pub use counts::{Bernoulli, Binomial, Categorical, NegativeBinomial, Poisson};
pub use natural::NaturalMember;
pub use vectors::{Dirichlet, MultivariateNormal};

use crate::ErrorKind;
use crate::autodiff::Var;

/// Defines a struct of parameters, and its constructor.
macro_rules! distribution {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: Var,)*
        }

        impl $name {
            /// The distribution with these parameters.
            #[track_caller]
            pub fn new($($field: impl Into<Var>),*) -> Self {
                Self { $($field: $field.into()),* }
            }
        }
    };
}

use distribution;

/// The total of `terms`, each of which is repeated to the common size of `operands`.
#[track_caller]
fn sum_terms<const N: usize>(operands: &[Var], terms: [Var; N]) -> Var {
    let count = Var::count_broadcast_elements("a log-density", operands);
    terms.into_iter().map(|term| term.sum() * (count / term.length() as f64)).sum()
}

/// A set of numbers that a parameter or an observation must be in.
#[derive(Clone, Copy)]
enum Domain {
    Positive,
    NonNegative,
    /// Between 0 and 1, without the ends.
    Unit,
    /// The whole numbers from 0 to a maximum.
    Counts(f64),
}

impl Domain {
    const COUNTS: Self = Self::Counts(f64::INFINITY);

    #[track_caller]
    fn check_parameter(self, name: &'static str, value: Var) -> Var {
        self.check(name, value, ErrorKind::InvalidParameter)
    }

    #[track_caller]
    fn check_observation(self, value: impl Into<Var>) -> Var {
        self.check("an observation", value.into(), ErrorKind::OutsideSupport)
    }

    /// The same values, with a check unless their construction guarantees them.
    #[track_caller]
    fn check(self, name: &'static str, value: Var, kind: ErrorKind) -> Var {
        let expected = match self {
            Self::Positive | Self::NonNegative if value.is_non_negative() => return value,
            Self::Unit if value.match_logit().is_some() => return value,
            Self::Positive => "positive".into(),
            Self::NonNegative => "at least 0".into(),
            Self::Unit => "strictly between 0 and 1".into(),
            Self::Counts(f64::INFINITY) => "a whole number of at least 0".into(),
            Self::Counts(maximum) => format!("a whole number from 0 to {maximum}"),
        };
        value.require((name, expected), kind, move |x| match self {
            Self::Positive => x > 0.0,
            Self::NonNegative => x >= 0.0,
            Self::Unit => x > 0.0 && x < 1.0,
            Self::Counts(maximum) => (0.0..=maximum).contains(&x) && x.fract() == 0.0,
        })
    }
}
