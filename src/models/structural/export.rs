//! A structural model as a `StateSpace`, for filtering as data arrive.

use nalgebra::{DMatrix, DVector};

use super::StructuralModel;
use super::system::{Entry, System};
use crate::Result;
use crate::data::{Observations, RowMajor, Series};
use crate::distributions::Normal;
use crate::emission::GlmEmission;
use crate::filtering::{Linear, NormalBelief, StateSpace};
use crate::linear::Kalman;
use crate::regression::GlmFamily;

impl System {
    fn to_matrix(&self, entries: &[Entry]) -> DMatrix<f64> {
        let mut matrix = DMatrix::zeros(self.size, self.size);
        entries.iter().for_each(|&(i, j, x)| matrix[(i, j)] = x);
        matrix
    }

    /// The first belief, the dynamics, and the loading as a row.
    fn to_dense(&self) -> Result<(NormalBelief, Linear, DMatrix<f64>)> {
        let initial =
            NormalBelief::with(&DVector::zeros(self.size), &self.to_matrix(&self.initial))?;
        let dynamics =
            Linear::new(&self.to_matrix(&self.transition_entries), &self.to_matrix(&self.noise))?;
        let mut loading = DMatrix::zeros(1, self.size);
        self.loading.iter().for_each(|&(state, z)| loading[state] = z);
        Ok((initial.forgetting(self.diffuse_states.iter().copied())?, dynamics, loading))
    }
}

impl<F: GlmFamily> StructuralModel<F> {
    /// The response of `data` as the models of [`to_state_space`](Self::to_state_space) and
    /// [`to_kalman`](Self::to_kalman) read it. If the formula has inputs, its one control input is their term.
    pub fn to_series(&self, data: &(impl Observations + ?Sized)) -> Result<Series> {
        let (table, rows) = self.predictor.bind(data)?;
        let lengths: Vec<usize> = table.list_sequences().iter().map(|rows| rows.len()).collect();
        let series =
            Series::new(&RowMajor::new(&rows.responses, 1).with_missing())?.split(&lengths)?;
        if !self.predictor.has_known_terms() {
            return Ok(series);
        }
        let (known_terms, intercept) = (
            self.structure.compute_known_terms(&self.p, &rows, 0..table.rows()),
            self.compute_intercept(),
        );
        let absorbed = self.compute_absorbed_intercept();
        series.with_inputs(&Vec::from_iter(
            known_terms.iter().map(|term| term - intercept - absorbed),
        ))
    }

    fn compute_intercept(&self) -> f64 {
        self.coefficient("intercept").unwrap_or(0.0)
    }

    /// The same model as a [`StateSpace`], which has `filter`, `online` and `forecast`. The states are those of each
    /// part in turn, with any level and slope first.
    ///
    /// If the formula has inputs, a step has one control input: the sum of each input times its coefficient, plus any
    /// offset. [`to_series`](Self::to_series) computes it.
    pub fn to_state_space(&self) -> Result<StateSpace<NormalBelief, Linear, GlmEmission<F>>> {
        let system = self.structure.create_system(&self.p)?;
        let (initial, dynamics, loading) = system.to_dense()?;
        let mut emission = GlmEmission::new(self.predictor.family().clone(), &loading)?;
        emission = emission.with_offset(&DVector::from_element(1, self.compute_intercept()))?;
        emission = match self.structure.is_normal() {
            true => emission.with_shapes(&[system.noise_variance]).map_err(|error| {
                error.append_reason(": `to_kalman` allows a noise variance of 0")
            })?,
            false => emission.with_shape_coordinates(&self.p[self.structure.get_shape_range()]),
        };
        if self.predictor.has_known_terms() {
            emission = emission.with_control(&DMatrix::identity(1, 1))?;
        }
        StateSpace::new(initial, dynamics, emission)
    }
}

impl StructuralModel<Normal> {
    /// [`to_state_space`](Self::to_state_space) with a [`Linear`] emission, whose filter is exact.
    pub fn to_kalman(&self) -> Result<Kalman> {
        let system = self.structure.create_system(&self.p)?;
        let (initial, dynamics, loading) = system.to_dense()?;
        let mut emission =
            Linear::new(&loading, &DMatrix::from_element(1, 1, system.noise_variance))?;
        emission = emission.with_offset(&DVector::from_element(1, self.compute_intercept()))?;
        if self.predictor.has_known_terms() {
            emission = emission.with_control(&DMatrix::identity(1, 1))?;
        }
        StateSpace::new(initial, dynamics, emission)
    }
}
