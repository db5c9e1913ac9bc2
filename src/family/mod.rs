//! Exponential families: `log p(x) = θ·s(x) - ψ(θ) + log h(x)`.
//!
//! Each trait requires few methods and has defaults for the others, which a faster closed form can override.
//!
//! | Trait | The author writes | It unlocks |
//! |---|---|---|
//! | [`ExponentialFamily`] | the support, `s`, `log h` | the [`Natural`] and [`Mean`] charts |
//! | [`Legendre`] | `ψ` | the forward map, the Fisher metric |
//! | [`DuallyFlat`] | nothing | the backward map, the dual potential |
//! | [`Parametrized`] | nothing | the [`Standard`] chart, densities, relative entropy, geodesics |
//! | [`Estimable`] | nothing | batches, `fit`, a place in products and mixtures |
//! | [`Generative`] | a sampler | `sample` |
//! | [`Moments`], [`Cumulative`] | the formulas | `mean`, `variance`, `mode`; `cdf`, `survival`, `quantile` |
//! | [`Simulable`] | a sampler, in place of `ψ` | both maps by [`MonteCarlo`] |
//!
//! The traits' methods work on slices and trust their input. Programs call the methods of
//! [`Point`](crate::geometry::Point), which check it.

pub mod batch;
mod charts;
mod coupling;
mod delegate;
mod estimable;
mod fisher_rao;
mod geodesics;
mod impute;
mod moments;
mod monte_carlo;
pub(crate) mod newton;
mod normalization;
mod parametrized;
mod point;
mod quantity;
mod sampling;
mod search;
mod tails;
mod totals;
mod traits;

pub use crate::data::VarianceFloor;
pub use charts::{Mean, Natural, Standard};
pub use coupling::{Coupling, Couplings};
pub(crate) use coupling::{collect_couplings, count_shared_parameters};
pub(crate) use delegate::{delegate, delegate_family, signature};
pub use estimable::{Estimable, EstimateStatus, Prior, SufficientStatistics};
pub(crate) use estimable::{Estimator, count_identifiable_parameters};
pub use fisher_rao::FisherRao;
pub use geodesics::FisherRaoGeometry;
pub(crate) use geodesics::{NumericalGeometry, create_domain_exit_error, interpolate_linearly};
pub(crate) use impute::concatenate_imputers;
pub use impute::{Imputed, Imputer};
pub(crate) use moments::scalar_valued;
pub use moments::{Moments, Valued};
pub use monte_carlo::{Estimated, MonteCarlo, Simulable};
pub(crate) use normalization::verified_normalization;
pub use parametrized::Parametrized;
pub(crate) use parametrized::{
    backward_via_standard, dual_potential_via_entropy, forward_via_standard, is_discrete,
    observed_width,
};
pub(crate) use point::{log_density_or_minus_infinity, read_supported};
pub(crate) use quantity::Range;
pub(crate) use quantity::list;
pub use quantity::{Quantity, Standing};
pub use sampling::Generative;
pub(crate) use sampling::one_of_many;
pub(crate) use sampling::sample_size;
pub use search::{
    FeatureWriter, FlooredVariance, MoveEffort, MoveProposals, Narrow, SearchStrategy,
    StartGenerator, StartPolicy,
};
pub use tails::{Cumulative, Marginal, Tail};
pub(crate) use tails::{
    Univariate, require_column, require_one_column, round_quantile, tail_methods,
};
pub(crate) use totals::{extract_totals, read_totals, require_no_totals};
pub use traits::{DuallyFlat, ExponentialFamily, Legendre};
