//! What the search for an optimum needs from a model with latent variables.

use crate::data::Dataset;
use crate::numeric::Real;
use crate::{Error, Result};

/// A spurious component: far narrower than the others, on so few rows that it is attributable to chance.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[doc(alias = "SpuriousComponent")]
pub struct Narrow {
    /// Its index.
    pub component: usize,
    /// The distinct rows that it holds.
    pub rows: Vec<usize>,
    /// Its log-likelihood gain from being narrow, in nats per row of the data. The ranking of fits excludes it.
    pub log_likelihood_gain: f64,
    /// Whether those rows are nearly impossible under the other components, so that it is not due to chance.
    pub is_outlying: bool,
}

/// A variance that is held at the floor of its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct FlooredVariance {
    /// The component or state, unless the model has none or they all share the variance.
    pub component: Option<usize>,
    /// The column of the data.
    pub column: usize,
}

impl FlooredVariance {
    /// The relative difference below which two variances count as equal. It covers rounding to `f32`.
    pub(crate) const TOLERANCE: f64 = 1e-4;

    /// The variance of this column.
    pub fn in_column(column: usize) -> Self {
        Self { component: None, column }
    }

    /// Raises `variance` to `min_variance`, and returns whether it is then at that floor.
    pub(crate) fn raise(variance: &mut f64, min_variance: f64) -> bool {
        *variance = variance.max(min_variance);
        *variance <= (1.0 + Self::TOLERANCE) * min_variance
    }
}

/// Makes the start with a given index, which depends on that index alone.
pub type StartGenerator<'a> = Box<dyn Fn(usize) -> Result<Vec<f64>> + Send + Sync + 'a>;

/// Appends a row's clustering features to a list.
pub type FeatureWriter = Box<dyn FnMut(&[f64], &mut Vec<f64>)>;

/// How many speculative moves to propose from an optimum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveEffort {
    /// None: the optimum is not the best so far.
    Minimal,
    /// Up to this number, of those that the model estimates are likely to improve the objective.
    Plausible(usize),
    /// This number, regardless of that estimate, because they are cheap.
    Exhaustive(usize),
}

impl MoveEffort {
    /// The maximum number of speculative moves.
    pub fn max_count(self) -> usize {
        match self {
            Self::Minimal => 0,
            Self::Plausible(count) | Self::Exhaustive(count) => count,
        }
    }
}

/// Starts that differ from an optimum in ways that EM cannot reach.
#[derive(Debug, Default)]
pub struct MoveProposals {
    /// Those that are expected to converge to a higher objective. They are always tried.
    pub significant: Vec<Vec<f64>>,
    /// Others, the most promising first. They are tried while the budget lasts.
    pub speculative: Vec<Vec<f64>>,
    /// Whether some component explains no more than noise would, so that the model has many
    /// optima with nearly equal objectives.
    pub has_surplus_component: bool,
    /// Whether every move is estimated to lower the objective by far, so that no further start is needed.
    pub is_decisive: bool,
}

/// How many starts a model needs on some data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartPolicy {
    /// One start, and no moves: there is one optimum, or the likelihood cannot rank the optima.
    Single,
    /// Starts until several agree, and at least this many if they are cheap. With 1, one costly start is enough.
    Adaptive(usize),
    /// At least 16 starts whatever they cost, because there are no moves, and then until several agree.
    Independent,
}

/// The starts, moves and diagnostics with which a model extends the search. `p` is the model's coordinates.
pub trait SearchStrategy<T: Real>: Sync {
    /// The number of values that the latent variable takes.
    fn state_count(&self) -> usize;

    /// How many starts these data need.
    fn start_policy(&self, data: &Dataset<'_, T>) -> StartPolicy;

    /// Whether these data typically have many optima of nearly equal objective, so that the search needs more
    /// starts and a larger budget.
    fn has_close_optima(&self, _data: &Dataset<'_, T>) -> bool {
        false
    }

    /// Whether the optimum `p` is so well determined that no further start is needed.
    fn is_only_optimum(&self, _p: &[f64]) -> bool {
        false
    }

    /// The number of rows in a representative subsample of `data`, if the search may begin on one.
    fn get_subsample_size(&self, _data: &Dataset<'_, T>) -> Option<usize> {
        None
    }

    /// Whether a collapse only discards that start. If not, it ends the fit.
    fn survives_collapse(&self) -> bool {
        true
    }

    /// A point that EM from `p` would take many steps to reach. Each accelerated iteration tries it, and
    /// continues from it if its objective is higher.
    fn propose_accelerated_step(&self, _p: &[f64], _data: &Dataset<'_, T>) -> Option<Vec<f64>> {
        None
    }

    /// Rejects data on which no start could succeed.
    fn validate_data(&self, _data: &Dataset<'_, T>) -> Result<()> {
        Ok(())
    }

    /// Does the work that all starts on `data` share.
    fn prepare_starts<'a>(
        &'a self,
        data: &'a Dataset<'_, T>,
        seed: u64,
    ) -> Result<StartGenerator<'a>>;

    /// Refines a proposed start just before it is run, with work that is too costly to do for every proposal.
    fn refine_start(&self, p: Vec<f64>, _data: &Dataset<'_, T>) -> Vec<f64> {
        p
    }

    /// The moves from the optimum `p`.
    fn propose_moves(
        &self,
        _p: &[f64],
        _data: &Dataset<'_, T>,
        _seed: u64,
        _effort: MoveEffort,
    ) -> Result<MoveProposals> {
        Ok(MoveProposals::default())
    }

    /// Points on the boundary that the optimum `p` may be approaching, with gains too small for a move.
    fn propose_boundary_points(&self, _p: &[f64]) -> Vec<Vec<f64>> {
        Vec::new()
    }

    /// Lists the spurious components of an optimum, or fails if a component is empty.
    fn find_degenerate_components(
        &self,
        _p: &[f64],
        _data: &Dataset<'_, T>,
    ) -> Result<Vec<Narrow>> {
        Ok(Vec::new())
    }

    /// Adds the index of the offending row to the `error` of an EM step from `p`.
    fn add_error_row(&self, _p: &[f64], _data: &Dataset<'_, T>, error: Error) -> Error {
        error
    }

    /// Puts the components in an order that does not depend on the start.
    fn sort_components(&self, _p: &mut [f64]) {}

    /// Calls `visit` with each point that has the likelihood of `p`, and differs from it by a swap of two
    /// labels or by the sign of one factor. A prior may distinguish them.
    fn visit_relabellings(&self, _p: &[f64], _visit: &mut dyn FnMut(Vec<f64>)) {}

    /// The mean over the rows of `-ln` of the largest posterior probability of a latent class, for
    /// [`Fit::icl`](crate::fitting::Fit::icl). `None` unless each row has one independent latent class.
    fn compute_classification_loss(
        &self,
        _p: &[f64],
        _data: &Dataset<'_, T>,
    ) -> Option<Result<f64>> {
        None
    }

    /// The columns whose noise variance is zero, to working precision.
    fn find_heywood_columns(&self, _p: &[f64]) -> Vec<usize> {
        Vec::new()
    }
}
