//! The class of latent dynamics, which `fit` takes.

use super::LatentDynamicsModel;
use super::data::LatentDynamicsData;
use super::parameters::Structure;
use crate::data::Observations;
use crate::emission::get_single_kind;
use crate::fitting::{Initializer, create_strategy_start};
use crate::numeric::{Real, SeededRng};
use crate::regression::GlmFamily;
use crate::{Error, ErrorKind, Result};

/// The models of many columns from one family, whose linear predictors share a state with linear dynamics:
///
/// `zₜ = A zₜ₋₁ + b + B uₜ + noise`, `link(E[yₜ]) = C zₜ + d + D uₜ`,
///
/// with `B` and `D` if the series has inputs `u`. Each column has its own shapes, such as a variance. A fit maximizes
/// the evidence lower bound of a normal posterior, and its log-likelihood is corrected by importance weights.
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "PLDS", alias = "SLDS", alias = "PoissonLDS")]
pub struct LatentDynamics<F> {
    family: F,
    size: usize,
    regime_count: usize,
    is_static: bool,
}

impl<F: GlmFamily> LatentDynamics<F> {
    /// The models with a state of `size` numbers. The data give the number of columns.
    pub fn of(family: F, size: usize) -> Self {
        Self { family, size, regime_count: 1, is_static: false }
    }

    /// Those in which a Markov chain on `count` regimes chooses `A`, `b`, `B` and the noise at each step. The posterior
    /// of the regimes is independent of that of the states, and the log-likelihood is a lower bound.
    #[must_use]
    pub fn switching(self, count: usize) -> Self {
        Self { regime_count: count, ..self }
    }

    /// Those with no dynamics, in which each row has its own standard normal state: factor analysis for any family.
    #[must_use]
    #[doc(alias = "factor_analysis", alias = "GLLVM")]
    pub fn independent(self) -> Self {
        Self { is_static: true, ..self }
    }
}

impl<F: GlmFamily> Initializer for LatentDynamics<F> {
    type Model<T: Real> = LatentDynamicsModel<F>;
    const TEMPLATE_NEEDS_DATA: bool = true;

    fn create_template<T: Real>(&self, _: usize) -> Result<LatentDynamicsModel<F>> {
        let reason = "latent dynamics take their columns from their data: fit some trials, and then call `refit_chunks`";
        Err(Error::new(ErrorKind::Unsupported, reason))
    }

    fn create_template_for<T: Real>(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<LatentDynamicsModel<F>> {
        let (row_count, column_count) = data.table_shape()?;
        if row_count == 0 {
            return Err(Error::degenerate("the data have no rows"));
        }
        let (inputs, input_count) = data
            .sequence_layout()
            .map_or((&[][..], 0), |layout| (&layout.inputs, layout.input_width));
        let compute_mean = |input: usize| {
            inputs[input..].iter().step_by(input_count).sum::<f64>() / row_count as f64
        };
        let structure = Structure {
            kind: get_single_kind(&self.family)?,
            column_count,
            size: self.size,
            input_count,
            mean_inputs: (0..input_count).map(compute_mean).collect(),
            regime_count: self.regime_count,
            is_static: self.is_static,
            is_initial_free: self.is_static,
        };
        structure.validate()?;
        let schema = data.column_schema().cloned();
        Ok(LatentDynamicsModel {
            family: self.family.clone(),
            parameters: structure.create_default(),
            structure,
            schema,
        })
    }

    fn create_start<T: Real>(
        &self,
        template: &LatentDynamicsModel<F>,
        data: &LatentDynamicsData<'_>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        create_strategy_start(template, data, rng)
    }
}
