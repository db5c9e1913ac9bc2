//! The components of a mixture or a chain, and their posteriors.

use nalgebra::DMatrix;

use super::{
    Component, Glm, GlmFamily, GlmHmmModel, GlmMixtureModel, GlmModel, Latent, RegressionModel,
};
use crate::Result;
use crate::data::Observations;
use crate::family::{Estimable, Standard};
use crate::filtering::{BestPath, StateBelief, StateTrack};
use crate::geometry::Point;
use crate::numeric::special::arg_max;

impl<F: GlmFamily, L: Latent> RegressionModel<Glm<F>, L> {
    /// The regression of each component or state. After a fit from scratch they are in order of their linear
    /// predictor at typical inputs. Each reads the same columns as this model, less those that only its gates read.
    pub fn components(&self) -> Result<Vec<GlmModel<F>>> {
        let request = self.request.to_single();
        let system = self.component.specify()?.extract_component(&self.system, &request)?;
        let create_model = |component: usize| {
            let mut p = self.system.compute_sort_key(&self.p, component);
            p.push(0.0);
            GlmModel::from_parts(self.component.clone(), request.clone(), system.clone(), p)
        };
        Ok((0..self.system.component_count).map(create_model).collect())
    }
}

impl<F: Estimable, L: Latent> RegressionModel<F, L> {
    /// The distribution of each component or state.
    pub fn distributions(&self) -> Result<Vec<Point<Standard, F>>> {
        let components =
            self.p.chunks_exact(self.component.standard_count()).take(self.system.component_count);
        components.map(|p| Point::new(self.component.clone(), p)).collect()
    }
}

impl<C: Component> GlmMixtureModel<C> {
    fn to_matrix(&self, values: &[f64]) -> DMatrix<f64> {
        DMatrix::from_row_slice(
            values.len() / self.system.component_count,
            self.system.component_count,
            values,
        )
    }

    /// The probability of each component given each row's inputs alone, with a column for each component.
    pub fn weights(&self, data: &(impl Observations + ?Sized)) -> Result<DMatrix<f64>> {
        self.with_table(data, true, &|data| {
            Ok(self.to_matrix(&self.system.compute_gate_probabilities(data, &self.p, false)?))
        })
    }

    /// The probability of each component given each row's responses too, and those of its group.
    #[doc(alias = "predict_proba")]
    pub fn posteriors(&self, data: &(impl Observations + ?Sized)) -> Result<DMatrix<f64>> {
        self.with_table(data, false, &|data| {
            Ok(self.to_matrix(&self.system.compute_posterior(data, &self.p)?.values))
        })
    }

    /// The likeliest component of each row.
    pub fn classify(&self, data: &(impl Observations + ?Sized)) -> Result<Vec<usize>> {
        Ok(self.posteriors(data)?.row_iter().map(|row| arg_max(row.iter().copied())).collect())
    }
}

impl<F: GlmFamily> GlmMixtureModel<Glm<F>> {
    /// The mean of each response given each row's inputs, with a column for each response. One is missing (NaN) if one
    /// of its lags is.
    pub fn predict_means(&self, data: &(impl Observations + ?Sized)) -> Result<DMatrix<f64>> {
        self.with_table(data, true, &|data| {
            self.system.predict_means(
                data,
                &self.p,
                &self.system.compute_gate_probabilities(data, &self.p, false)?,
            )
        })
    }
}

/// In the rows that the likelihood conditions on, which precede the longest lag, every state is equally likely.
impl<C: Component> GlmHmmModel<C> {
    /// The probability of each state, given the steps up to its own.
    pub fn filter(&self, data: &(impl Observations + ?Sized)) -> Result<StateTrack> {
        self.with_table(data, false, &|data| {
            self.system
                .create_chain_model(&self.p, data.has_unscored_responses())?
                .filter_series(data.get_series()?)
        })
    }

    /// The probability of each state, given its whole sequence.
    #[doc(alias = "posteriors")]
    pub fn smooth(&self, data: &(impl Observations + ?Sized)) -> Result<StateTrack> {
        let posterior =
            self.with_table(data, false, &|data| self.system.compute_posterior(data, &self.p))?;
        let values = posterior
            .values
            .chunks_exact(posterior.stride)
            .flat_map(|row| &row[..self.system.component_count]);
        let model = self.system.create_chain_model(&self.p, false)?;
        Ok(model.initial().track(values.copied().collect(), posterior.log_likelihood))
    }

    /// The likeliest path through each sequence.
    pub fn viterbi(&self, data: &(impl Observations + ?Sized)) -> Result<BestPath> {
        self.with_table(data, false, &|data| {
            let mut path = self
                .system
                .create_chain_model(&self.p, data.has_unscored_responses())?
                .find_best_path(data.get_series()?)?;
            let presample_count = (0..data.table.rows())
                .filter(|&row| data.rows.has_use(row, super::design::RowUse::Presample))
                .count();
            path.log_joint += presample_count as f64 * (self.system.component_count as f64).ln();
            Ok(path)
        })
    }

    /// For each row of `data`, the probability of moving into it from the state of each row to that of each column.
    pub fn transitions(&self, data: &(impl Observations + ?Sized)) -> Result<Vec<DMatrix<f64>>> {
        let count = self.system.component_count;
        let values = self.with_table(data, true, &|data| {
            self.system.compute_gate_probabilities(data, &self.p, true)
        })?;
        Ok(values
            .chunks_exact(count * count)
            .map(|values| DMatrix::from_row_slice(count, count, values))
            .collect())
    }
}
