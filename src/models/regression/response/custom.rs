//! Response families that a user defines by their log-density.

use std::fmt::Debug;
use std::sync::Arc;

use num_dual::HyperDual64;

use super::{Density, GlmFamily, LinkFunction, ResponseKind, RowParameters, Terms, TermsRequest};
use crate::Result;
use crate::data::Support;
use crate::numeric::Scalar;

/// A family of responses of your own, for a [`Glm`](crate::regression::Glm). Its derivatives are automatic.
///
/// ```
/// use goal::prelude::*;
///
/// /// Proportions, with a mean and a precision.
/// #[derive(Clone, Debug)]
/// struct BetaResponse;
///
/// impl CustomResponse for BetaResponse {
///     type Prediction = Point<Standard, Beta>;
///     const SHAPE_NAMES: &[&str] = &["precision"];
///
///     fn response_support(&self) -> Support {
///         Support::UNIT
///     }
///
///     fn response_log_density<S: Scalar>(&self, y: f64, mean: S, shapes: &[S]) -> S {
///         let (a, b) = (mean * shapes[0], (-mean + 1.0) * shapes[0]);
///         (a - 1.0) * y.ln() + (b - 1.0) * (1.0 - y).ln() + shapes[0].ln_gamma() - a.ln_gamma() - b.ln_gamma()
///     }
///
///     fn predict_response(&self, mean: f64, shapes: &[f64]) -> goal::Result<Self::Prediction> {
///         Beta::with(mean * shapes[0], (1.0 - mean) * shapes[0])
///     }
/// }
///
/// let rows = [[0.1, 0.0], [0.3, 1.0], [0.35, 2.0], [0.7, 3.0], [0.75, 4.0], [0.9, 5.0]];
/// let frame = Frame::new(["share", "dose"], &rows)?;
/// let fit = Glm::of(BetaResponse, "share ~ dose").fit(&frame)?;
/// assert!(fit.model.coefficient("dose")? > 0.5 && fit.model.parameter("precision")? > 10.0);
/// # Ok::<(), goal::Error>(())
/// ```
pub trait CustomResponse: Clone + Debug + Send + Sync + 'static {
    /// The distribution of one response.
    type Prediction;

    /// The names of its positive parameters that the inputs do not affect.
    const SHAPE_NAMES: &[&str] = &[];

    /// The values that a response may take. They set the default link: the logit between 0 and 1, the logarithm
    /// from 0 upward, and otherwise the identity.
    fn response_support(&self) -> Support;

    /// `log p(y)`, with every constant. `mean` is the parameter that the link applies to.
    fn response_log_density<S: Scalar>(&self, y: f64, mean: S, shapes: &[S]) -> S;

    /// The distribution with these parameters.
    fn predict_response(&self, mean: f64, shapes: &[f64]) -> Result<Self::Prediction>;

    /// The shapes that a fit starts from, given the mean and the variance of the responses. The default is 1 each.
    fn guess_shapes(&self, _mean: f64, _variance: f64) -> Vec<f64> {
        Vec::new()
    }
}

impl<F: CustomResponse> GlmFamily for F {
    type Prediction = F::Prediction;

    fn list_kinds(&self) -> Result<Vec<ResponseKind>> {
        Ok(vec![ResponseKind::new(Density::Custom(Arc::new(self.clone())))])
    }

    fn create_prediction(&self, row: &RowParameters) -> Result<F::Prediction> {
        self.predict_response(row.mean, &row.shapes)
    }
}

/// A type-erased [`CustomResponse`].
pub trait DynResponse: Debug + Send + Sync {
    fn get_support(&self) -> Support;
    fn list_shape_names(&self) -> &'static [&'static str];
    fn compute_log_density(&self, y: f64, row: &RowParameters) -> f64;
    fn write_terms(&self, request: TermsRequest<'_>, terms: &mut Terms);

    fn guess_shapes(&self, _mean: f64, _variance: f64) -> Vec<f64> {
        Vec::new()
    }

    /// Whether it writes the information between the mean and its only shape, as the score of one more predictor.
    fn has_cross_information(&self) -> bool {
        false
    }

    fn get_base_link(&self) -> LinkFunction {
        match self.get_support().bounds() {
            (0.0, 1.0) => LinkFunction::Logit,
            (0.0.., _) => LinkFunction::Log,
            _ => LinkFunction::Identity,
        }
    }
}

impl<F: CustomResponse> DynResponse for F {
    fn get_support(&self) -> Support {
        self.response_support()
    }

    fn list_shape_names(&self) -> &'static [&'static str] {
        F::SHAPE_NAMES
    }

    fn guess_shapes(&self, mean: f64, variance: f64) -> Vec<f64> {
        CustomResponse::guess_shapes(self, mean, variance)
    }

    fn compute_log_density(&self, y: f64, row: &RowParameters) -> f64 {
        self.response_log_density(y, row.mean, &row.shapes)
    }

    /// A row's information is its observed one, or where that is small or negative, a part of its squared score.
    fn write_terms(&self, request: TermsRequest<'_>, terms: &mut Terms) {
        let (link, mut shapes) = (self.get_base_link(), Vec::new());
        for (i, (&y, &theta)) in request.y.iter().zip(request.eta).enumerate() {
            let [mean, slope] = link.invert(theta);
            let curvature = match link {
                LinkFunction::Log => mean,
                LinkFunction::Logit => slope * (1.0 - 2.0 * mean),
                _ => 0.0,
            };
            for predictor in (0..=request.shapes.len()).filter(|_| !y.is_nan()) {
                let seed = |index: usize, [value, first, second]: [f64; 3]| match index == predictor
                {
                    true => HyperDual64::new(value, first, first, second),
                    false => value.into(),
                };
                shapes.clear();
                shapes.extend(
                    (1..).zip(request.shapes).map(|(index, log)| seed(index, [log.exp(); 3])),
                );
                let result =
                    self.response_log_density(y, seed(0, [mean, slope, curvature]), &shapes);
                if !(result.re + result.eps1 + result.eps1eps2).is_finite() {
                    terms.clear_row(i, f64::NEG_INFINITY);
                    break;
                }
                let square = result.eps1 * result.eps1;
                let min_information = if predictor == 0 {
                    square.min(result.eps1eps2.abs())
                } else {
                    square.min(1.0)
                };
                terms.0.column_mut(0)[i] = result.re;
                terms.0.column_mut(1 + 2 * predictor)[i] = result.eps1;
                terms.0.column_mut(2 + 2 * predictor)[i] = match -result.eps1eps2 {
                    // A density with a kink, such as Laplace's, has no curvature.
                    0.0 => square,
                    observed => observed.max(0.1 * min_information),
                };
            }
        }
    }
}
