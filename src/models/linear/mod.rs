//! Linear dynamical systems, and the structural models among them.

mod expectation;
mod maximization;
mod model;
mod parameters;
mod presample;
mod refinement;
mod regression;
mod search;
mod structure;
mod symmetry;

use nalgebra::{Const, DMatrix, DVector, Dim, Dyn, Matrix1, Matrix2, matrix};

use crate::Result;
use crate::error::require_non_negative;
use crate::filtering::{Linear, NormalBelief, Part, SequenceDataset, StateSpace};
use crate::fitting::{Initializer, create_strategy_start};
use crate::numeric::{IntoDim, Real, SeededRng};
use structure::LinearStructure;

/// A linear model with normal noise, of `M` observed columns and a state of `N` numbers.
/// [`StateSpace::new`] makes one from its three parts.
#[doc(alias = "LinearGaussian", alias = "DynamicLinearModel")]
pub type Kalman<M = Dyn, N = Dyn> = StateSpace<NormalBelief<N>, Linear<N, N>, Linear<M, N>>;

/// All the linear dynamical systems of some size:
///
/// `zₜ = A zₜ₋₁ + B uₜ + noise`, `xₜ = C zₜ + D uₜ + d + noise`,
///
/// with `B` and `D` if the series has inputs `u`. A fit finds the state only up to a change of basis.
///
/// ```
/// use goal::prelude::*;
///
/// let turn = Linear::new(&matrix![0.8, -0.5; 0.5, 0.8], &matrix![0.1, 0.0; 0.0, 0.1])?;
/// let sensors = Linear::new(&matrix![1.0, 0.0; 0.5, 2.0], &matrix![0.3, 0.0; 0.0, 0.3])?;
/// let truth = StateSpace::new(turn.stationary()?, turn, sensors)?;
/// let data = truth.sample(2000, &mut seeded(0))?;
///
/// let fit = LinearSystem::of(2, 2).fit(&data)?;
/// assert!(fit.log_likelihood > truth.log_likelihood(&data)?);
/// assert_relative_eq!(fit.model.dynamics().matrix().trace(), 1.6, epsilon = 0.05);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(alias = "LDS")]
pub struct LinearSystem<M = Dyn, N = Dyn> {
    columns: M,
    size: N,
    is_diagonal: bool,
}

impl<M: Dim, N: Dim> LinearSystem<M, N> {
    /// The systems with this many observed columns, and a state of this size.
    pub fn of(columns: impl IntoDim<Dim = M>, size: impl IntoDim<Dim = N>) -> Self {
        Self { columns: columns.into_dim(), size: size.into_dim(), is_diagonal: false }
    }

    /// Those whose columns have independent noise, as in dynamic factor analysis.
    #[must_use]
    pub fn diagonal(self) -> Self {
        Self { is_diagonal: true, ..self }
    }
}

impl<M: Dim, N: Dim> Initializer for LinearSystem<M, N> {
    type Model<T: Real> = Kalman<M, N>;

    fn create_template<T: Real>(&self, inputs: usize) -> Result<Kalman<M, N>> {
        const MAX_STATE_DIMENSION: usize = 2048;
        let (m, n) = (self.columns.value(), self.size.value());
        for (name, size) in [("the number of columns", m), ("the size of the state", n)] {
            crate::Error::require(
                (1..=MAX_STATE_DIMENSION).contains(&size),
                name,
                size,
                format_args!("from 1 to {MAX_STATE_DIMENSION}"),
            )?;
        }
        let create_map = |rows: usize| {
            let map = Linear::new(&DMatrix::zeros(rows, n), &DMatrix::identity(rows, rows))?;
            if inputs > 0 { map.with_control(&DMatrix::zeros(rows, inputs)) } else { Ok(map) }
        };
        let initial = NormalBelief::of_factor(&vec![0.0; n], &DMatrix::identity(n, n), 0);
        let mut template = StateSpace::new(
            initial,
            create_map(n)?.resized(),
            create_map(m)?.with_offset(&DVector::zeros(m))?.resized(),
        )?;
        template.constraints.ties_start = true;
        template
            .constraints
            .fixed_parts
            .extend(self.is_diagonal.then_some(Part::EmissionCorrelations));
        template.constraints.fit.is_template = true;
        Ok(template)
    }

    fn create_start<T: Real>(
        &self,
        template: &Kalman<M, N>,
        data: &SequenceDataset<'_>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        create_strategy_start(template, data, rng)
    }

    fn embed<T: Real>(&self, template: &Kalman<M, N>, smaller: &Kalman<M, N>) -> Option<Vec<f64>> {
        LinearStructure::of(template).embed(&LinearStructure::of(smaller))
    }
}

/// The parameter groups that are fixed in a structural model.
const STRUCTURAL_FIXED_PARTS: [Part; 3] =
    [Part::Transition, Part::Emission, Part::TransitionCorrelations];

/// A level that follows a random walk, observed with noise. Its start is diffuse, so the log-likelihood
/// is that of the later values given the first.
///
/// ```
/// use goal::prelude::*;
///
/// let flows = [1120, 1160, 963, 1210, 1160, 1160, 813, 1230, 1370, 1140, 995, 935, 1110, 994];
/// let fit = LocalLevel.fit(&flows)?;
/// let next = &fit.model.forecast(&flows, 1)?[0];
/// assert!(next.covariance()[0] > fit.model.emission().noise()[0]);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalLevel;

impl LocalLevel {
    /// The model with these variances of the observation's noise and of the level's steps.
    pub fn with(observation: f64, level: f64) -> Result<Kalman<Const<1>, Const<1>>> {
        require_non_negative("the observation's variance", observation)?;
        require_non_negative("the level's variance", level)?;
        let walk = |variance| Linear::new(&Matrix1::identity(), &Matrix1::new(variance));
        Ok(StateSpace::new(NormalBelief::diffuse(Const::<1>)?, walk(level)?, walk(observation)?)?
            .holding(&STRUCTURAL_FIXED_PARTS))
    }
}

/// A level and its slope, which both follow random walks; the level is observed with noise. Its start
/// is diffuse, so the log-likelihood is that of the later values given the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalTrend;

impl LocalTrend {
    /// The model with these variances of the observation's noise, and of the level's and the slope's steps.
    pub fn with(observation: f64, level: f64, slope: f64) -> Result<Kalman<Const<1>, Const<2>>> {
        require_non_negative("the observation's variance", observation)?;
        require_non_negative("the level's variance", level)?;
        require_non_negative("the slope's variance", slope)?;
        let dynamics =
            Linear::new(&matrix![1.0, 1.0; 0.0, 1.0], &Matrix2::new(level, 0.0, 0.0, slope))?;
        let emission = Linear::new(&matrix![1.0, 0.0], &Matrix1::new(observation))?;
        Ok(StateSpace::new(NormalBelief::diffuse(Const::<2>)?, dynamics, emission)?
            .holding(&STRUCTURAL_FIXED_PARTS))
    }
}

/// Implements [`Initializer`] for a structural model, of which only the variances are fitted.
macro_rules! structural_model {
    ($class:ty, $size:literal, $template:expr) => {
        impl Initializer for $class {
            type Model<T: Real> = Kalman<Const<1>, Const<$size>>;
            const MAY_HAVE_INPUTS: bool = false;

            fn create_template<T: Real>(&self, _: usize) -> Result<Self::Model<T>> {
                let mut template = $template?;
                template.constraints.fit.is_template = true;
                Ok(template)
            }

            fn create_start<T: Real>(
                &self,
                template: &Self::Model<T>,
                data: &SequenceDataset<'_>,
                rng: &mut SeededRng,
            ) -> Result<Vec<f64>> {
                create_strategy_start(template, data, rng)
            }
        }
    };
}

structural_model!(LocalLevel, 1, LocalLevel::with(1.0, 1.0));
structural_model!(LocalTrend, 2, LocalTrend::with(1.0, 1.0, 1.0));
