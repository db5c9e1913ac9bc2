//! Exponential family multilayer perceptrons, and the filters that are learned with them.
//!
//! Each layer of a [`Network`] is a family. An affine map takes the mean parameters of one layer to the
//! natural parameters of the next, and that family's forward map is the activation. The last layer is a
//! distribution over the target. `docs/networks.md` is the guide.
//!
//! ```
//! use goal::prelude::*;
//!
//! let (x, mut rng): (Vec<f64>, _) = ((0..2000).map(|i| f64::from(i) / 400.0).collect(), seeded(0));
//! let rate = |x: f64| 10.0 + 8.0 * x.sin();
//! let counts: Vec<f64> = x.iter().map(|&x| Ok(rng.sample(&Poisson::with(rate(x))?))).collect::<goal::Result<_>>()?;
//!
//! let fit = Network::of(Features(1), &[16], Poisson).fit(&x, &counts)?;
//! assert_relative_eq!(fit.model.at(2.0)?.rate(), rate(2.0), epsilon = 1.0);
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! Networks join only where one ends in the family that the other begins with:
//!
//! ```compile_fail,E0308
//! # use goal::prelude::*;
//! let encoder = Network::new(Features(4), Replicated::new(Bernoulli, 2));
//! encoder.then(Network::new(Replicated::new(Poisson, 2), Normal));
//! ```

mod architecture;
mod backpropagation;
mod conditional;
mod epochs;
mod estimation;
mod examples;
mod fisher;
mod fitting;
mod links;
mod options;
mod output;
mod passes;
mod prediction;
mod recurrent;
mod regression;
mod scaling;
#[cfg(feature = "serde")]
mod stored;
mod transfer;
mod units;

pub use architecture::{Layers, Network, Weights};
pub use backpropagation::Backpropagation;
pub use conditional::Conditional;
pub use examples::Examples;
pub use fisher::FisherDescent;
pub use links::Link;
pub use options::{Epochs, NetworkOptions};
pub use output::{Output, OutputSizes};
pub use recurrent::{
    BayesCell, BeliefParameterization, CellBelief, ContinuousFilter, ContinuousFit, ContinuousTime,
    EmissionCell, EmissionColumn, FilterFit, FullNormal, Gradient, LearnedFilter, LearnedTrack,
    NeuralFilter, OnlineSpikeFilter, RecurrentCell, TemporalRbm,
};
pub use units::{Features, Spin};
