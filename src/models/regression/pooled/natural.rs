//! Exponential families of responses, given by their cumulants.

use std::fmt;
use std::sync::Arc;

use crate::data::Support;
use crate::regression::response::{DynResponse, RowParameters, Terms, TermsRequest};

/// `ψ`, the mean of the statistic `[y, s(y)]`, and its covariance `[yy, ys, ss]`, at two natural parameters.
pub(crate) type CumulantFunction = Arc<dyn Fn([f64; 2]) -> (f64, [f64; 2], [f64; 3]) + Send + Sync>;

/// A family whose first natural parameter is the linear predictor. Any second one is `-ν`, for a shape `ν`.
pub(super) struct NaturalResponse {
    pub compute_cumulants: CumulantFunction,
    /// If there is a shape, the second statistic and the weight of the prior `ν e^-ν`, each per unit of exposure.
    pub shape_terms: Option<[f64; 2]>,
}

impl fmt::Debug for NaturalResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("NaturalResponse")
    }
}

impl DynResponse for NaturalResponse {
    fn get_support(&self) -> Support {
        Support::COUNTS
    }

    fn list_shape_names(&self) -> &'static [&'static str] {
        &["dispersion"][..usize::from(self.shape_terms.is_some())]
    }

    fn has_cross_information(&self) -> bool {
        self.shape_terms.is_some()
    }

    fn compute_log_density(&self, y: f64, row: &RowParameters) -> f64 {
        y * row.theta - (self.compute_cumulants)([row.theta, -row.shapes.iter().sum::<f64>()]).0
    }

    fn write_terms(&self, request: TermsRequest<'_>, terms: &mut Terms) {
        let (log_shape, [statistic, prior]) =
            (request.shapes.iter().sum::<f64>(), self.shape_terms.unwrap_or_default());
        let (shape, row_count) = (log_shape.exp(), terms.0.rows());
        terms.0.fill(0.0);
        for (i, &theta) in request.eta[..row_count].iter().enumerate() {
            let (psi, [mean, second_mean], [variance, covariance, second_variance]) =
                (self.compute_cumulants)([theta, -shape]);
            let values = [
                prior * (log_shape - shape + 1.0) - shape * statistic - psi,
                -mean,
                variance,
                prior * (1.0 - shape) + shape * (second_mean - statistic),
                prior + shape * shape * second_variance,
                -shape * covariance,
            ];
            terms.iter_columns_mut().zip(values).for_each(|(column, value)| column[i] = value);
        }
    }
}
