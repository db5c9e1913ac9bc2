//! Which parameters of a linear system are free, and how they are laid out as coordinates.

use std::sync::Arc;

use nalgebra::{DMatrix, Dim};

use super::Kalman;
use super::presample::compute_initial_factor;
use super::regression::{FreeParameterMask, LinearGaussianParameters, compute_cholesky_factor};
use super::symmetry::count_symmetries;
use crate::filtering::{Linear, NormalBelief, Part, StateSpace};
use crate::{Error, ErrorKind, Result};

/// How the starting points of EM are generated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StartStrategy {
    Given,
    /// Only variances are free.
    Variances,
    /// Everything is free.
    Subspace,
}

/// Which parameters of the initial state distribution are fitted. With few sequences a free covariance would
/// collapse to zero, and the likelihood would be unbounded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum InitialMode {
    Held,
    Mean,
    /// The mean, with the covariance that the dynamics accumulate in a few steps.
    Tied,
    Free,
}

#[derive(Clone)]
pub(super) struct SystemParameters {
    /// The initial state distribution, as a map whose only regressor is the constant.
    pub initial: LinearGaussianParameters,
    pub dynamics: LinearGaussianParameters,
    pub emission: LinearGaussianParameters,
}

impl SystemParameters {
    pub fn maps_mut(&mut self) -> [&mut LinearGaussianParameters; 3] {
        [&mut self.initial, &mut self.dynamics, &mut self.emission]
    }

    /// Concatenates the column-major matrices of the three maps into one coordinate vector.
    pub fn pack(&self) -> Vec<f64> {
        let maps = [&self.initial, &self.dynamics, &self.emission];
        maps.map(|map| {
            [&map.coefficients, &map.lower, &map.regressor_factor].map(DMatrix::as_slice)
        })
        .as_flattened()
        .concat()
    }
}

pub(super) struct LinearStructure {
    pub given: Kalman,
    pub given_parameters: SystemParameters,
    pub free_dynamics: FreeParameterMask,
    pub free_emission: FreeParameterMask,
    pub initial_mode: InitialMode,
    pub start_strategy: StartStrategy,
}

/// The mask of the free parameters of `map`. `parts` names its matrix, its noise and its noise correlations.
fn build_free_mask(model: &Kalman, map: &Linear, parts: [Part; 3]) -> FreeParameterMask {
    let [is_matrix_free, is_noise_free, correlations] =
        parts.map(|part| !model.constraints.holds(part));
    let (row_count, n) = map.shape();
    let covariance = map.noise();
    let input_count = map.control().map_or(0, |control| control.ncols());
    let matrix = (0..n).filter(|_| is_matrix_free && !map.has_varying_matrix());
    let offset = map.offset().filter(|_| !model.constraints.holds(Part::Offsets)).map(|_| n);
    let control = (n + 1..n + 1 + input_count).filter(|_| !model.constraints.holds(Part::Controls));
    FreeParameterMask {
        columns: matrix.chain(offset).chain(control).collect(),
        rows: (0..row_count).filter(|&i| covariance[(i, i)] > 0.0).collect(),
        shape: (row_count, n),
        noise: is_noise_free && !map.has_varying_noise(),
        correlations,
    }
}

impl LinearStructure {
    /// The structure of `model`, which caches it during a fit.
    pub fn of<M: Dim, N: Dim>(model: &Kalman<M, N>) -> Arc<Self> {
        let cached = model.constraints.fit.structure.clone().and_then(|any| any.downcast().ok());
        cached.unwrap_or_else(|| Arc::new(Self::new(resized(model))))
    }

    fn new(given: Kalman) -> Self {
        let (n, constraints) = (given.dynamics.shape().0, &given.constraints);
        let initial_mode = if given.initial.is_diffuse() || constraints.holds(Part::Initial) {
            InitialMode::Held
        } else if constraints.fit.data_size.sequence_count > 2.0 * n as f64 {
            InitialMode::Free
        } else if constraints.ties_start && !constraints.holds(Part::TransitionNoise) {
            InitialMode::Tied
        } else {
            InitialMode::Mean
        };
        let start_strategy =
            match (constraints.fit.is_template, constraints.holds(Part::Transition)) {
                (false, _) => StartStrategy::Given,
                (true, true) => StartStrategy::Variances,
                (true, false) => StartStrategy::Subspace,
            };
        let factor = given.initial.factor();
        let initial = LinearGaussianParameters {
            coefficients: DMatrix::from_column_slice(n, 1, given.initial.mean_values()),
            lower: compute_cholesky_factor(&(&factor * factor.transpose())),
            regressor_factor: DMatrix::identity(1, 1),
        };
        let dynamics = LinearGaussianParameters::of(&given.dynamics, given.inputs());
        let emission = LinearGaussianParameters::of(&given.emission, given.inputs());
        let dynamics_parts =
            [Part::Transition, Part::TransitionNoise, Part::TransitionCorrelations];
        let emission_parts = [Part::Emission, Part::EmissionNoise, Part::EmissionCorrelations];
        Self {
            given_parameters: SystemParameters { initial, dynamics, emission },
            free_dynamics: build_free_mask(&given, &given.dynamics, dynamics_parts),
            free_emission: build_free_mask(&given, &given.emission, emission_parts),
            initial_mode,
            start_strategy,
            given,
        }
    }

    /// Rejects constraints that EM cannot keep.
    pub fn validate(&self) -> Result<()> {
        let given = &self.given;
        if let Some(part) =
            given.constraints.fixed_parts.iter().find(|part| matches!(part, Part::State(_)))
        {
            return Err(part.create_unknown_error("a linear model"));
        }
        for (map, free) in
            [(&given.dynamics, &self.free_dynamics), (&given.emission, &self.free_emission)]
        {
            let covariance = map.noise();
            let is_correlated = covariance != DMatrix::from_diagonal(&covariance.diagonal());
            let reason = if map.has_varying_noise() && !free.columns.is_empty() {
                "where the noise varies in time, the rest of that map must be held"
            } else if given.initial.is_diffuse() && free.columns.contains(&0) {
                "a diffuse start needs `Part::Transition` and `Part::Emission` held"
            } else if free.noise && !free.correlations && is_correlated {
                "correlations can only be held at zero"
            } else {
                continue;
            };
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        Ok(())
    }

    /// The inverse of `SystemParameters::pack`.
    pub fn unpack(&self, mut p: &[f64]) -> SystemParameters {
        let mut parameters = self.given_parameters.clone();
        for part in parameters.maps_mut().into_iter().flat_map(LinearGaussianParameters::parts) {
            let length = part.len();
            part.copy_from_slice(p.split_off(..length).unwrap_or_default());
        }
        parameters
    }

    /// Builds the model with the free values of `parameters`, and the given values elsewhere.
    pub fn assemble(&self, parameters: &SystemParameters) -> Kalman {
        let SystemParameters { initial, dynamics, emission } = parameters;
        StateSpace {
            initial: match self.initial_mode {
                InitialMode::Held => self.given.initial.clone(),
                _ => NormalBelief::of_factor(initial.coefficients.as_slice(), &initial.lower, 0),
            },
            dynamics: dynamics.map(&self.given.dynamics, &self.free_dynamics),
            emission: emission.map(&self.given.emission, &self.free_emission),
            constraints: self.given.constraints.without_fit(),
        }
    }

    /// Gives the first state the covariance that follows from the dynamics, if it is tied to them.
    pub fn tie_initial_factor(&self, parameters: &mut SystemParameters) {
        if self.initial_mode == InitialMode::Tied {
            parameters.initial.lower = compute_initial_factor(&parameters.dynamics);
        }
    }

    /// Applies `tie_initial_factor` to `p`. Returns whether every noise factor is valid: each column has a
    /// positive diagonal entry or is all zeros.
    pub fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        let is_factor = |lower: &DMatrix<f64>| {
            (0..lower.ncols())
                .all(|j| lower[(j, j)] > 0.0 || lower.column(j).iter().all(|&x| x == 0.0))
        };
        let mut parameters = self.unpack(p);
        self.tie_initial_factor(&mut parameters);
        p.copy_from_slice(&parameters.pack());
        parameters.maps_mut().iter().all(|map| is_factor(&map.lower))
    }

    pub fn count_initial_parameters(&self) -> usize {
        let n = self.given.dynamics.shape().0;
        match self.initial_mode {
            InitialMode::Held => 0,
            InitialMode::Mean | InitialMode::Tied => n,
            InitialMode::Free => n * (n + 3) / 2,
        }
    }

    /// The number of free parameters, less the changes of basis that keep the model's structure.
    pub fn count_identifiable(&self) -> usize {
        let SystemParameters { dynamics, emission, .. } = &self.given_parameters;
        let is_varying =
            self.given.dynamics.is_time_varying() || self.given.emission.has_varying_matrix();
        let symmetry_count = match is_varying {
            true => 0,
            false => {
                count_symmetries([dynamics, emission], [&self.free_dynamics, &self.free_emission])
            }
        };
        self.count_initial_parameters()
            + (self.free_dynamics.count() + self.free_emission.count())
                .saturating_sub(symmetry_count)
    }
}

/// A copy of `model` with other dimension types, static or dynamic.
pub(super) fn resized<M: Dim, N: Dim, A: Dim, B: Dim>(model: &Kalman<M, N>) -> Kalman<A, B> {
    let StateSpace { initial, dynamics, emission, constraints } = model.clone();
    StateSpace {
        initial: initial.resized(),
        dynamics: dynamics.resized(),
        emission: emission.resized(),
        constraints,
    }
}
