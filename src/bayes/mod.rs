//! Bayes' rule where it is exact, and the priors that a fit can take.
//!
//! A prior's [`observe`](crate::geometry::Point::observe) takes a likelihood and any number of
//! rows, and gives the posterior with the evidence.
//!
//! | Prior | Likelihood | Predictive distribution |
//! |---|---|---|
//! | any family that rectifies it | [`Likelihood`](crate::harmonium::Likelihood) | the joined harmonium |
//! | `Categorical` | a slice of distributions, one for each category | `Mixture` |
//! | `Gamma` | `Poisson` | `NegativeBinomial` |
//! | `Beta` | `Bernoulli`, `Binomial` | `Bernoulli`; beta-binomial, as a `Categorical` |
//! | `Dirichlet` | `Categorical` | `Categorical` |
//! | `Beta`, `Dirichlet` | `ConditionalBinomial`, `ConditionalMultinomial` | that of a `Binomial` or a `Categorical` |
//! | `Normal`, `MultivariateNormal` | the same with a known variance | the prior's family |
//! | [`NormalInverseWishart`] | `MultivariateNormal`, `Normal` | [`StudentT`] |
//!
//! ```
//! use goal::prelude::*;
//!
//! let belief = Gamma::with(2.0, 1.0)?.observe(&Poisson, &[3, 5, 4])?;
//! assert_eq!((belief.posterior.shape(), belief.posterior.rate()), (14.0, 4.0));
//! assert_relative_eq!(belief.posterior.predictive(&Poisson)?.mean(), 3.5, epsilon = 1e-12);
//!
//! // Two observations from different families, given one of two causes.
//! let sight = [Normal::with(0.0, 1.0)?, Normal::with(2.0, 1.0)?];
//! let spikes = [Poisson::with(1.0)?, Poisson::with(6.0)?];
//! let belief = Categorical::with([0.5, 0.5])?.observe(&sight, &[1.0])?.observe(&spikes, &[4])?;
//! assert!(belief.posterior.probabilities()[1] > 0.85);
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! The priors from the third row on are also [`Prior`](crate::family::Prior)s, for
//! [`fit_with_prior`](crate::Fittable::fit_with_prior). [`Each`], a pair and
//! [`MixturePrior`](crate::mixture::MixturePrior) extend them to products and mixtures. [`NormalInverseGamma`]
//! is the prior of an isotropic normal. [`ConjugateFamily`] gives the priors of variational Bayes.

mod conjugate;
mod counts;
mod expectations;
mod factors;
mod isotropic;
mod means;
mod noise;
mod predictive;
mod products;
mod rule;
#[cfg(feature = "serde")]
mod stored;
mod totals;
mod variational;
mod wishart;

pub use conjugate::PosteriorPredictive;
pub(crate) use counts::{log_dirichlet, log_fractions};
pub use isotropic::NormalInverseGamma;
pub use noise::NoisePrior;
pub use predictive::StudentT;
pub use products::Each;
pub use rule::{BayesianUpdate, Belief};
pub(crate) use variational::write_label_surrogate;
pub use variational::{ColumnSummary, ConjugateFamily, VariationalTerms};
pub use wishart::NormalInverseWishart;
