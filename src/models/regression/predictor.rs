//! A formula's design, for a model that adds latent terms to the linear predictor.

use std::ops::ControlFlow;

use super::design::{Design, DesignRole, FixedColumn, Plan, PlanRequest, RegressionData};
use super::response::ResponseKind;
use super::system::ModelPart;
use super::{Glm, GlmFamily, GlmModel};
use crate::data::{Dataset, Observations, Schema, quote_list};
use crate::family::Quantity;
use crate::{Error, ErrorKind, Result};

/// The formula of one response, with the levels, knots and basis that it took from a table.
///
/// Its coordinates are the coefficients of the well-conditioned basis, and then the logarithms of the shapes.
#[derive(Clone)]
pub(crate) struct LinearPredictor<F>(pub(super) GlmModel<F>);

/// The rows of a table under a [`LinearPredictor`]. A row without a response has NaN as its response, and may have
/// arbitrary values elsewhere.
#[derive(Clone, Default)]
pub(crate) struct PredictorRows {
    pub responses: Vec<f64>,
    pub offsets: Vec<f64>,
    pub trials: Vec<f64>,
    /// The terms of the log-density that have no parameter.
    pub base_measures: Vec<f64>,
    /// The basis, row-major with `width` columns.
    pub design: Vec<f64>,
    pub width: usize,
}

impl PredictorRows {
    fn read(data: &RegressionData<'_>, width: usize) -> Result<Self> {
        let mut rows = Self { width, ..Self::default() };
        data.encoded.scan(|batch| {
            let (x, count) = (&batch.x, batch.x.rows());
            rows.responses.extend(&x.column(FixedColumn::COUNT)[..count]);
            rows.offsets.extend(&FixedColumn::Offset.get(x)[..count]);
            rows.trials.extend(&FixedColumn::Trials.get(x)[..count]);
            rows.base_measures.extend(&FixedColumn::BaseMeasure.get(x)[..count]);
            for i in 0..count {
                rows.design.extend((0..width).map(|j| x.column(FixedColumn::COUNT + 1 + j)[i]));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(rows)
    }

    /// Appends the rows of `other`, with missing responses.
    pub fn append_missing(&mut self, other: &Self) {
        self.responses.extend(other.responses.iter().map(|_| f64::NAN));
        self.offsets.extend(&other.offsets);
        self.trials.extend(&other.trials);
        self.base_measures.extend(&other.base_measures);
        self.design.extend(&other.design);
    }

    /// The basis in one row.
    pub fn get_design(&self, row: usize) -> &[f64] {
        &self.design[row * self.width..][..self.width]
    }
}

impl<F: GlmFamily> LinearPredictor<F> {
    /// The predictor of `glm` on `data`. Its coordinates are those of a constant mean.
    pub fn new(glm: Glm<F>, data: &(impl Observations + ?Sized)) -> Result<Self> {
        Self::from_model(GlmModel::create_template(glm, PlanRequest::new(1), data)?)
    }

    /// The formula of a constant mean for the only column of `data`.
    pub fn create_constant_formula(data: &(impl Observations + ?Sized)) -> Result<String> {
        match &Plan::list_table_names(data)?.0[..] {
            [name] => Ok(format!("{} ~ 1", super::quote_name(name))),
            names => {
                let reason = format!(
                    "the model is of one series, but the table has the columns {}: name the response and any inputs in \
                     a formula, such as \"y ~ 1\" or \"y ~ x\"",
                    quote_list(names)
                );
                Err(Error::new(ErrorKind::ShapeMismatch, reason))
            }
        }
    }

    pub(super) fn from_model(model: GlmModel<F>) -> Result<Self> {
        if model.system.encoding.get_max_lag() > 0 {
            let reason =
                "the formula of this model cannot have lags: add the lagged column to the table";
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        match &*model.system.encoding.kinds {
            [kind] if kind.is_plain() => Ok(Self(model)),
            _ => {
                let reason = "the model needs one response, which is not categorical and has no model of zeros";
                Err(Error::new(ErrorKind::Unsupported, reason))
            }
        }
    }

    fn get_design(&self) -> Option<&Design> {
        self.0.system.encoding.find_design(DesignRole::Mean).map(|found| found.0)
    }

    /// The number of columns in the basis.
    pub fn width(&self) -> usize {
        self.get_design().map_or(0, Design::width)
    }

    /// The index of the intercept in the basis.
    pub fn find_intercept(&self) -> Option<usize> {
        let design = self.get_design()?;
        (0..design.width()).find(|&index| design.get_column(index).is_intercept())
    }

    /// The name of the design's column behind column `index` of the basis.
    pub fn get_column_name(&self, index: usize) -> &str {
        self.get_design().map_or("", |design| &design.get_column(index).name)
    }

    /// The coefficients of the design's own columns, in the order of the basis, from those of the basis.
    pub fn convert_to_design(&self, coefficients: &[f64]) -> Vec<f64> {
        let mut converted = coefficients.to_vec();
        if let Some(design) = self.get_design() {
            design.basis.convert_to_design(&design.columns, &mut converted);
        }
        converted
    }

    /// The columns of the design that are not in the basis.
    pub fn list_aliased(&self) -> Vec<String> {
        self.0.aliased()
    }

    /// Whether it reads any column besides the response.
    pub fn has_known_terms(&self) -> bool {
        self.schema().column_count() > 1
    }

    /// The index of the response among the columns that it reads.
    pub fn get_response_column(&self) -> usize {
        self.0.system.encoding.responses[0]
    }

    pub fn family(&self) -> &F {
        &self.0.component.family
    }

    pub fn kind(&self) -> &ResponseKind {
        &self.0.system.encoding.kinds[0]
    }

    /// The columns that it reads.
    pub fn schema(&self) -> &Schema {
        &self.0.system.encoding.schema
    }

    /// The coordinates of a constant mean.
    pub fn get_constant_start(&self) -> &[f64] {
        self.0.system.split(&self.0.p)[0]
    }

    /// The named coefficients and shapes at `coordinates`.
    pub fn describe(&self, coordinates: &[f64]) -> Vec<Quantity> {
        let mut p = self.0.p.clone();
        p[..coordinates.len()].copy_from_slice(coordinates);
        let mut quantities = Vec::new();
        self.0.system.describe(&p, &mut quantities);
        quantities
    }

    /// The columns of `data` that it reads, with their sequences, and their design.
    pub fn bind<'a>(
        &self,
        data: &'a (impl Observations + ?Sized),
    ) -> Result<(Dataset<'a>, PredictorRows)> {
        let data = RegressionData::bind(&self.0.system.encoding, data, false)?;
        let rows = PredictorRows::read(&data, self.width());
        let rows = rows.map_err(|error| data.table.locate_error(error))?;
        Ok((data.table, rows))
    }

    /// The design of `data`, which needs every input and no response.
    pub fn read_inputs(&self, data: &(impl Observations + ?Sized)) -> Result<PredictorRows> {
        self.0.with_table(data, true, &|data| PredictorRows::read(data, self.width()))
    }
}
