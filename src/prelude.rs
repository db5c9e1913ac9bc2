//! What most programs need: `use goal::prelude::*;`.

// nalgebra's macros expand to paths that begin with its name.
pub use approx::{assert_abs_diff_eq, assert_relative_eq};
pub use nalgebra;
pub use nalgebra::{
    Const, DMatrix, DVector, Dyn, RealField as _, dmatrix, dvector, matrix, vector,
};
pub use rand::{Rng, RngExt as _};

pub use crate::autodiff::{Loss, Var};
pub use crate::bayes::{Each, NoisePrior, NormalInverseGamma, NormalInverseWishart};
#[cfg(feature = "sampled")]
pub use crate::boltzmann::{Boltzmann, Graph};
pub use crate::control::{KlPolicy, QuadraticCost, Regulator};
#[cfg(feature = "csv")]
pub use crate::data::Csv;
pub use crate::data::{
    CovarianceMatrix, Frame, Observations, RowMajor, Series, SparseTable, Support,
};
pub use crate::distributions::*;
pub use crate::dynamics::{LatentDynamics, LatentDynamicsModel};
pub use crate::emission::GlmEmission;
pub use crate::factor::{
    CanonicalCorrelation, CanonicalModel, FactorAnalysis, FactorModel, FactorScores,
    ProbabilisticPca,
};
pub use crate::family::{
    Cumulative, DuallyFlat, Estimable, ExponentialFamily, FisherRao, Generative, Legendre, Mean,
    Moments, MonteCarlo, Natural, Parametrized, Quantity, Simulable, Standard, Valued,
};
pub use crate::filtering::{
    Circular, ConditionalSampler, ContinuousChain, ContinuousLinear, DensityEmission,
    DiscreteBelief, Integrator, Linear, MarkovChain, Nonlinear, NormalBelief, Part, Particles,
    StateSpace,
};
pub use crate::fitting::{Fit, FitOptions, ParameterPrior};
pub use crate::geometry::{
    Affine, Cartesian, Cotangent, Euclidean, Manifold, Map, MatrixManifold, Pair, Point, Polar,
    RandomPoint, Replicated, Tangent, Tensor,
};
#[cfg(feature = "sampled")]
pub use crate::gibbs::{Ais, Cooling, Method, TrainOptions};
pub use crate::harmonium::{
    AnyFamily, FirstOrder, GraphHarmonium, Harmonium, Likelihood, Rectification, Rectified,
};
pub use crate::hmm::{HiddenMarkov, Hmm};
#[cfg(feature = "sampled")]
pub use crate::layered::{
    BeliefNetwork, Contrast, Convolution, DeepHarmonium, HelmholtzMachine, Rbm,
};
pub use crate::linear::{Kalman, LinearSystem, LocalLevel, LocalTrend};
pub use crate::manifolds::{
    AffineInvariant, BuresWasserstein, FixedRank, Grassmann, Hyperbolic, PositiveDefinite,
    Rotations, Sphere, Stiefel, frechet_mean, weighted_frechet_mean,
};
pub use crate::mixture::{
    HeldMixture, Mixture, MixturePart, MixturePrior, NoiseRegion, NoisyMixture, VariationalFit,
    select_classes,
};
pub use crate::multistate::{Multistate, MultistateModel, SpikeModel};
#[cfg(feature = "network")]
pub use crate::network::{
    Backpropagation, Conditional, ContinuousFilter, Features, Gradient, LearnedFilter, Network,
    NetworkOptions, NeuralFilter, Spin,
};
pub use crate::numeric::{Dual, Elementary as _, Real, Scalar, seeded};
pub use crate::optimize::{
    Adam, ConjugateGradient, GradientDescent, Lbfgs, MinimizeOptions, Momentum, NaturalGradient,
    Optimizer, Schedule, Stop, TrustRegion, check_differential, minimize, minimize_in_batches,
    minimize_with,
};
#[cfg(feature = "population")]
pub use crate::population::{
    DecodeOptions, Decoder, Encoding, FactorTuning, Grid, Harmonics, LatentSpace, LatentTuning,
    MixtureCode, MixtureTuning, Noise, PopulationCode, Posteriors, RateMaps, Responses, Tracker,
    Tuning,
};
pub use crate::regression::{
    CustomResponse, Glm, GlmHmm, GlmHmmModel, GlmMixture, GlmMixtureModel, GlmModel, Hurdle,
    LinkFunction, Penalty, ResidualKind, ResponseFamily, ZeroInflated,
};
#[cfg(feature = "serde")]
pub use crate::saving::{LoadPoint, Save, Storable};
pub use crate::selection::{
    Criterion, cross_validate, select, select_by, select_held_out, select_size, select_size_with,
    select_structure, select_structure_with,
};
pub use crate::structural::{Arima, Structural, StructuralModel};
#[cfg(feature = "sampled")]
pub use crate::texture::{MinimaxEntropy, Texture};
pub use crate::tied::{HierarchicalMixture, TiedMixture};
pub use crate::uncertainty::{Bootstrap, SizeTestOptions, Standing, test_size, test_sizes};
pub use crate::variational::{Variational, VariationalOptions};
pub use crate::{ErrorKind, Fittable, FittedModel};
