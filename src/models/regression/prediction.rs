//! Coefficients, predictions and sandwich standard errors of a single regression.

use std::ops::ControlFlow;

use nalgebra::DMatrix;

use super::design::{FixedColumn, RegressionData, RowUse};
use super::linear::RegressionKernel;
use super::response::{Density, ResponseKind, RowParameters, Zeros};
use super::system::{ModelPart, System};
use super::{GlmFamily, GlmModel};
use crate::data::{Observations, quote_list};
use crate::family::batch::{Block, Kernel};
use crate::fitting::LatentModel;
use crate::numeric::linalg::add_scaled;
use crate::simd::linear::add_weighted_gram;
use crate::uncertainty::{Uncertainty, compute_sandwich_errors};
use crate::{Error, ErrorKind, Result};

/// One response of one component in one row.
pub(super) struct RowView<'a> {
    pub row: usize,
    pub component: usize,
    pub kind: &'a ResponseKind,
    pub parameters: RowParameters,
    /// NaN unless the row is scored.
    pub y: f64,
    pub weight: f64,
}

impl RowView<'_> {
    /// The mean of the response, with its trials and any model of the zeros.
    pub fn compute_mean(&self) -> Result<f64> {
        let RowParameters { mean, trials, zero_probability, .. } = self.parameters;
        if self.kind.is_categorical() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "a categorical response has no mean: call `predict`",
            ));
        }
        crate::error::in_range(
            "the predicted mean",
            (1.0 - zero_probability) * trials * mean / self.compute_positive_probability(),
        )
    }

    /// The probability that a hurdle's family gives to a positive count, and otherwise 1.
    pub fn compute_positive_probability(&self) -> f64 {
        match self.kind.zeros == Zeros::Hurdle && self.kind.density.get_support().is_discrete() {
            true => -self.kind.density.compute_log_zero_probability(&self.parameters).exp_m1(),
            false => 1.0,
        }
    }
}

impl System {
    /// Calls `visit` for each row, component and response in `responses`, in that order.
    pub(super) fn visit_rows(
        &self,
        data: &RegressionData<'_>,
        p: &[f64],
        responses: std::ops::Range<usize>,
        visit: &mut dyn FnMut(RowView<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(regressions) = self.get_regressions() else { return Ok(()) };
        let mut kernel = RegressionKernel::new(regressions, p);
        data.encoded.scan(|batch| {
            kernel.evaluate_predictors(&batch.x);
            for (i, component) in (0..batch.x.rows())
                .flat_map(|i| (0..self.component_count).map(move |component| (i, component)))
            {
                for response in responses.clone() {
                    let (row, kind) = (batch.first + i, &self.encoding.kinds[response]);
                    let parameters = kernel.get_row_parameters(&batch.x, (response, component), i);
                    let (y, weight) = (
                        batch.x.column(FixedColumn::COUNT + response)[i],
                        batch.weights.column(0)[i],
                    );
                    let result = match parameters.theta.is_nan() && weight > 0.0 {
                        true => Err(Error::new(
                            ErrorKind::OutsideSupport,
                            format!(
                                "the link `{}` gives a mean outside the family's range",
                                kind.link
                            ),
                        )),
                        false => visit(RowView { row, component, kind, parameters, y, weight }),
                    };
                    result.map_err(|error| {
                        error.at_row(row).at_column(self.encoding.responses[response])
                    })?;
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// The mean of each response in each row. `weights` has the probability of each component, row-major, unless
    /// there is only one.
    pub(super) fn predict_means(
        &self,
        data: &RegressionData<'_>,
        p: &[f64],
        weights: &[f64],
    ) -> Result<DMatrix<f64>> {
        let mut means = DMatrix::zeros(data.table.rows(), self.encoding.kinds.len());
        self.visit_rows(data, p, 0..means.ncols(), &mut |view| {
            let weight = weights
                .get(view.row * self.component_count + view.component)
                .copied()
                .unwrap_or(1.0);
            means[(view.row, view.parameters.response)] +=
                if view.weight > 0.0 { weight * view.compute_mean()? } else { f64::NAN };
            Ok(())
        })?;
        Ok(means)
    }

    /// Fails if under `p` the mean of some row is at a limit of its family's range that a finite linear predictor
    /// reaches, such as a Poisson rate of 0 under the identity link. The gradient is not zero at such a maximum.
    pub(super) fn reject_link_boundary(&self, data: &RegressionData<'_>, p: &[f64]) -> Result<()> {
        /// The distance from the limit, relative to the largest linear predictor.
        const TOLERANCE: f64 = 1e-5;
        for (index, kind) in self.encoding.kinds.iter().enumerate() {
            let (link, base) = (kind.link, kind.density.get_base_link());
            if link == base || link.needs_probability() || !kind.density.get_support().is_discrete()
            {
                continue;
            }
            let mut predictors = Vec::new();
            self.visit_rows(data, p, index..index + 1, &mut |view| {
                let is_scored = view.weight > 0.0 && !view.y.is_nan();
                predictors.extend(is_scored.then(|| (view.row, link.apply(view.parameters.mean))));
                Ok(())
            })?;
            predictors.retain(|entry| entry.1.is_finite());
            let margin =
                TOLERANCE * predictors.iter().map(|entry| entry.1.abs()).fold(0.0, f64::max);
            let is_outside = |eta: f64| link.convert(base, eta)[0].is_nan();
            if let Some(&(row, _)) = predictors
                .iter()
                .find(|entry| is_outside(entry.1 - margin) || is_outside(entry.1 + margin))
            {
                let reason = format!(
                    "under the link `{link}` the fitted mean is on the boundary of the family's range, where standard \
                     errors do not apply: use the link `{base}`"
                );
                let column = self.encoding.responses[index];
                return Err(self
                    .encoding
                    .schema
                    .create_error(ErrorKind::Unsupported, (None, column), &reason)
                    .at_row(row));
            }
        }
        Ok(())
    }

    /// The covariance of the mean score of a single regression, whose rows are independent, or with `clusters`,
    /// whose rows are independent if their values there differ.
    fn compute_score_covariance(
        &self,
        data: &RegressionData<'_>,
        p: &[f64],
        clusters: Option<&[f64]>,
    ) -> Result<DMatrix<f64>> {
        let Some(regressions) = self.get_regressions() else { return Err(Error::no_maximum()) };
        let (size, table) = (regressions.coordinate_count(), &data.table);
        crate::numeric::require_size("the size of the scores' covariance", size * size)?;
        let are_frequencies = (0..table.rows()).all(|row| table.get_row_weight(row).fract() == 0.0);
        let (mut kernel, mut sums) =
            (RegressionKernel::new(regressions, p), vec![0.0; size * size]);
        let [mut scores, mut log_densities, mut scratch] = [(); 3].map(|()| Block::default());
        let (mut cluster_sums, mut row_scores) =
            (std::collections::BTreeMap::new(), vec![0.0; size]);
        data.encoded.scan(|batch| {
            log_densities.reshape(batch.x.rows(), 1);
            kernel.score(&batch.x, &mut log_densities);
            kernel.write_row_scores(&batch.x, 0, &mut scores);
            let weights = batch.weights.column(0);
            let Some(clusters) = clusters else {
                let weights: Vec<f64> = weights
                    .iter()
                    .map(|&weight| if are_frequencies { weight } else { weight * weight })
                    .collect();
                add_weighted_gram(&scores, 0..size, &weights, &mut scratch, size, &mut sums);
                return Ok(ControlFlow::Continue(()));
            };
            for i in (0..batch.x.rows()).filter(|&i| weights[i] > 0.0) {
                scores.read_row(i, 0, &mut row_scores);
                let total = cluster_sums
                    .entry((clusters[batch.first + i] + 0.0).to_bits())
                    .or_insert_with(|| vec![0.0; size]);
                add_scaled(total, weights[i], &row_scores);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let cluster_count = cluster_sums.len() as f64;
        Error::require(
            clusters.is_none() || cluster_count > 1.0,
            "the number of clusters",
            cluster_sums.len(),
            "at least 2",
        )?;
        for total in cluster_sums.values() {
            let rows = sums.chunks_exact_mut(size).zip(total);
            rows.for_each(|(row, x)| {
                add_scaled(row, x * cluster_count / (cluster_count - 1.0), total)
            });
        }
        let get_entry = |i: usize, j: usize| {
            if i.max(j) < size {
                sums[i.min(j) * size + i.max(j)] / table.total_weight().powi(2)
            } else {
                0.0
            }
        };
        Ok(DMatrix::from_fn(p.len(), p.len(), get_entry))
    }
}

impl<F: GlmFamily> GlmModel<F> {
    /// The coefficient of the design's column `name`, such as `intercept`, `dose` or `sex[male]`. A prefix names
    /// one of several responses or a level of a categorical one, as in `y2,dose`.
    pub fn coefficient(&self, name: &str) -> Result<f64> {
        self.parameter(&format!("coefficient[{name}]"))
    }

    /// Every name that [`coefficient`](Self::coefficient) takes, with its value.
    pub fn coefficients(&self) -> Vec<(String, f64)> {
        let strip =
            |name: String| Some(name.strip_prefix("coefficient[")?.strip_suffix(']')?.to_owned());
        self.parameters()
            .iter()
            .filter_map(|parameter| Some((strip(parameter.full_name())?, parameter.value())))
            .collect()
    }

    /// The distribution of the only response in each row of `data`, which need not have that column.
    ///
    /// A row whose lag is missing or would precede its sequence is an error: see [`predict_rows`](Self::predict_rows).
    pub fn predict(&self, data: &(impl Observations + ?Sized)) -> Result<Vec<F::Prediction>> {
        let names = self.response_names();
        Error::require(
            names.len() == 1,
            "the number of responses",
            names.len(),
            "1, or a call of `predict_response`",
        )?;
        self.predict_response(names[0], data)
    }

    /// [`predict`](Self::predict) for the response with this `name`.
    pub fn predict_response(
        &self,
        name: &str,
        data: &(impl Observations + ?Sized),
    ) -> Result<Vec<F::Prediction>> {
        let reason =
            "a lag is missing or would precede the sequence: `predict_rows` skips such rows";
        let create_error = |row| {
            Error::new(ErrorKind::NonFiniteInput, reason).at_row(row).at_line(data.find_line(row))
        };
        let predictions = self.predict_rows(name, data)?.into_iter().enumerate();
        predictions.map(|(row, prediction)| prediction.ok_or_else(|| create_error(row))).collect()
    }

    /// [`predict_response`](Self::predict_response), with `None` for each row that lacks one of its lags.
    pub fn predict_rows(
        &self,
        name: &str,
        data: &(impl Observations + ?Sized),
    ) -> Result<Vec<Option<F::Prediction>>> {
        let names: Vec<String> = self.response_names().into_iter().map(str::to_owned).collect();
        let index = names.iter().position(|other| other == name).ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidParameter,
                format!("no response is named {name:?}; there are {}", quote_list(&names)),
            )
        })?;
        self.with_table(data, true, &|data| {
            let mut predictions = Vec::new();
            self.system.visit_rows(data, &self.p, index..index + 1, &mut |view| {
                let create_prediction =
                    || self.component.family.create_prediction(&view.parameters);
                predictions.push((view.weight > 0.0).then(create_prediction).transpose()?);
                Ok(())
            })?;
            Ok(predictions)
        })
    }

    /// The means of those distributions, with a column for each response. One is missing (NaN) if one of its lags is.
    #[doc(alias = "fitted")]
    pub fn predict_means(&self, data: &(impl Observations + ?Sized)) -> Result<DMatrix<f64>> {
        self.with_table(data, true, &|data| self.system.predict_means(data, &self.p, &[]))
    }

    /// Sandwich standard errors (HC0), which hold even if the family's variance is wrong.
    #[doc(alias = "HC0", alias = "sandwich")]
    pub fn robust_standard_errors(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Uncertainty> {
        let covariance = self.with_table(data, false, &|data| {
            self.system.compute_score_covariance(data, &self.p, None)
        })?;
        compute_sandwich_errors(self, data, covariance)
    }

    /// Sandwich standard errors that allow any dependence among the rows that have one value in `column`. For `G`
    /// clusters the variances have the factor `G / (G - 1)`.
    pub fn clustered_standard_errors(
        &self,
        data: &(impl Observations + ?Sized),
        column: &str,
    ) -> Result<Uncertainty> {
        let schema = data.column_schema().unwrap_or(&self.system.encoding.schema);
        let (index, (row_count, width), mut values) =
            (schema.find_column(column)?, data.coded_shape()?, Vec::new());
        let bound = self.bind(data)?;
        crate::data::append_values(data, (0..row_count, width), &mut values);
        let clusters: Vec<f64> = values.into_iter().skip(index).step_by(width).collect();
        if let Some(row) = (0..row_count)
            .find(|&row| clusters[row].is_nan() && bound.rows.has_use(row, RowUse::Scored))
        {
            return Err(schema
                .create_error(
                    ErrorKind::NonFiniteInput,
                    (data.find_line(row), index),
                    "the cluster is missing",
                )
                .at_row(row));
        }
        compute_sandwich_errors(
            self,
            data,
            self.system.compute_score_covariance(&bound, &self.p, Some(&clusters))?,
        )
    }
}

impl Density {
    /// `log p(0)` of a family of counts.
    fn compute_log_zero_probability(&self, row: &RowParameters) -> f64 {
        match self {
            Self::NegativeBinomial => -row.shapes[0] * (row.mean / row.shapes[0]).ln_1p(),
            Self::Binomial { .. } => -row.trials * crate::numeric::special::softplus(row.theta),
            Self::Custom(family) => family.compute_log_density(0.0, row),
            _ => -row.mean,
        }
    }
}
