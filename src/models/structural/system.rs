//! The sparse matrices of a structural model.

use std::f64::consts::TAU;
use std::ops::Range;

use nalgebra::DMatrix;

use super::terms::{Term, iter_offsets, iter_variance_flags};
use crate::linalg::sum_congruences;
use crate::simd::rows::{SparseMatrix, SparseVector, pad_row};
use crate::{Error, Result};

/// An entry `(row, column, value)` of a matrix.
pub(super) type Entry = (usize, usize, f64);

/// The stationary part of an ARIMA term, in Harvey's form: the first column of its transition is `φ`.
pub(super) struct ArmaBlock {
    pub states: Range<usize>,
    pub transition: DMatrix<f64>,
    /// `(1, θ)`, which multiplies the innovation. It is indexed by state.
    pub noise_vector: SparseVector,
    /// The stationary covariance for innovations of variance 1.
    pub unit_covariance: DMatrix<f64>,
}

/// `signal = loading · z`, where `z' = transition z + noise`.
#[derive(Default)]
pub(super) struct System {
    pub size: usize,
    /// The padded length of a row of a covariance.
    pub stride: usize,
    pub transition_entries: Vec<Entry>,
    pub transition: SparseMatrix,
    pub transposed_transition: SparseMatrix,
    pub loading: SparseVector,
    pub noise: Vec<Entry>,
    /// The covariance of the first state. That of a diffuse state is arbitrary, and is chosen for accuracy.
    pub initial: Vec<Entry>,
    pub diffuse_states: Vec<usize>,
    /// The variance of a normal response given the signal.
    pub noise_variance: f64,
    /// The columns of the transition that have parameters, with the rows that hold them.
    pub free_columns: Vec<(usize, Range<usize>)>,
    pub arma: Option<ArmaBlock>,
    /// The name and the loading of each component.
    pub components: Vec<(String, SparseVector)>,
}

impl System {
    /// The system of `terms` at their `coordinates`.
    pub fn new(terms: &[Term], coordinates: &[f64]) -> Result<Self> {
        let size = terms.iter().map(Term::count_states).sum();
        let mut system = Self { size, stride: pad_row(size), ..Self::default() };
        let variances = coordinates.iter().zip(iter_variance_flags(terms)).filter(|pair| pair.1);
        let total_variance: f64 = variances.map(|pair| pair.0).sum();
        for (term, first_coordinate, first) in iter_offsets(terms) {
            let coordinates = &coordinates[first_coordinate..][..term.count_coordinates()];
            let states = first..first + term.count_states();
            if matches!(term, Term::Trend { .. } | Term::Dummies { .. } | Term::Harmonics { .. }) {
                system.diffuse_states.extend(states.clone());
                system.initial.extend(states.clone().map(|i| (i, i, total_variance)));
            }
            let (name, loading) = system.add_term(term, coordinates, states)?;
            if !loading.is_empty() {
                let subscript =
                    term.get_subscript(terms).map_or(String::new(), |text| format!("[{text}]"));
                system.loading.extend(&loading);
                system.components.push((format!("{name}{subscript}"), loading));
            }
            if *term == (Term::Trend { has_slope: true }) {
                system.components.push(("slope".into(), vec![(first + 1, 1.0)]));
            }
        }
        let entries = || system.transition_entries.iter().copied();
        system.transposed_transition =
            SparseMatrix::new(size, entries().map(|(i, j, x)| (j, i, x)));
        system.transition = SparseMatrix::new(size, entries());
        Ok(system)
    }

    /// Adds the rotation by `angle` of the states from `first`, times `damping`.
    fn add_rotation(&mut self, first: usize, angle: f64, damping: f64) {
        let (sine, cosine) = (damping * angle.sin(), damping * angle.cos());
        let entries = [(0, 0, cosine), (0, 1, sine), (1, 0, -sine), (1, 1, cosine)];
        self.transition_entries.extend(entries.map(|(i, j, x)| (first + i, first + j, x)));
    }

    /// Adds the states that hold `coefficients · z` and its earlier values.
    fn add_delay_line(
        &mut self,
        states: Range<usize>,
        coefficients: impl Iterator<Item = (usize, f64)>,
    ) {
        self.transition_entries.extend(coefficients.map(|(j, x)| (states.start, j, x)));
        self.transition_entries.extend(states.skip(1).map(|i| (i, i - 1, 1.0)));
    }

    /// Adds the matrices of `term`, and returns the name and the loading of its component.
    fn add_term(
        &mut self,
        term: &Term,
        coordinates: &[f64],
        states: Range<usize>,
    ) -> Result<(&'static str, SparseVector)> {
        let (first, variance) = (states.start, coordinates[0]);
        Ok(match *term {
            Term::Noise => {
                self.noise_variance = variance;
                ("noise", Vec::new())
            }
            Term::Trend { has_slope } => {
                self.transition_entries.extend(states.clone().map(|i| (i, i, 1.0)));
                self.transition_entries.extend(has_slope.then_some((first, first + 1, 1.0)));
                self.noise.extend(states.zip(coordinates).map(|(i, &variance)| (i, i, variance)));
                ("level", vec![(first, 1.0)])
            }
            Term::Dummies { .. } => {
                self.add_delay_line(states.clone(), states.map(|j| (j, -1.0)));
                self.noise.push((first, first, variance));
                ("seasonal", vec![(first, 1.0)])
            }
            Term::Harmonics { period, .. } => {
                for (harmonic, state) in (1..).zip(states.clone().step_by(2)) {
                    match state + 1 < states.end {
                        true => self.add_rotation(state, TAU * f64::from(harmonic) / period, 1.0),
                        false => self.transition_entries.push((state, state, -1.0)),
                    }
                }
                self.noise.extend(states.clone().map(|i| (i, i, variance)));
                ("seasonal", states.step_by(2).map(|i| (i, 1.0)).collect())
            }
            Term::Cycle { periods } => {
                let [damping, frequency] = Term::get_rotation(periods, coordinates);
                self.add_rotation(first, frequency, damping);
                self.noise
                    .extend(states.clone().map(|i| (i, i, variance * (1.0 - damping * damping))));
                self.initial.extend(states.clone().map(|i| (i, i, variance)));
                self.free_columns.extend(states.clone().map(|j| (j, states.clone())));
                ("cycle", vec![(first, 1.0)])
            }
            Term::Arima(order) => {
                let integration_states = states.end - order.count_integration_states()..states.end;
                self.add_arma(
                    order.expand(&coordinates[1..]),
                    variance,
                    first..integration_states.start,
                )?;
                let differences = integration_states.clone().zip(order.expand_differences());
                let loading: SparseVector = [(first, 1.0)]
                    .into_iter()
                    .chain(differences.filter(|entry| entry.1 != 0.0))
                    .collect();
                if !integration_states.is_empty() {
                    self.add_delay_line(integration_states.clone(), loading.iter().copied());
                }
                self.diffuse_states.extend(integration_states);
                ("arima", loading)
            }
        })
    }

    fn add_arma(
        &mut self,
        [phi, theta]: [Vec<f64>; 2],
        variance: f64,
        states: Range<usize>,
    ) -> Result<()> {
        let (first, size) = (states.start, states.len());
        let mut transition = DMatrix::from_fn(size, size, |i, j| f64::from(j == i + 1));
        transition.view_mut((0, 0), (phi.len(), 1)).copy_from_slice(&phi);
        let mut vector = DMatrix::zeros(size, 1);
        vector.iter_mut().zip([1.0].iter().chain(&theta)).for_each(|(out, x)| *out = *x);
        let noise = &vector * vector.transpose();
        let unit_covariance =
            sum_congruences(&transition, noise.clone()).ok_or_else(Error::impossible)?;
        let list_entries = |matrix: &DMatrix<f64>, scale: f64| -> Vec<Entry> {
            let entries = matrix.iter().enumerate().filter(|entry| *entry.1 != 0.0);
            entries
                .map(|(index, x)| (first + index % size, first + index / size, scale * x))
                .collect()
        };
        self.transition_entries.extend(list_entries(&transition, 1.0));
        self.noise.extend(list_entries(&noise, variance));
        self.initial.extend(list_entries(&unit_covariance, variance));
        self.free_columns.extend((!phi.is_empty()).then(|| (first, first..first + phi.len())));
        let noise_vector = list_entries(&vector, 1.0).into_iter().map(|(i, _, x)| (i, x)).collect();
        self.arma = Some(ArmaBlock { states, transition, noise_vector, unit_covariance });
        Ok(())
    }
}
