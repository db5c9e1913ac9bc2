//! The polynomials of a seasonal ARIMA process.

use std::fmt;

use crate::family::{Quantity, Standing};
use crate::numeric::Scalar;

/// A moving average is on the boundary of invertibility if a coordinate exceeds this: a root within 0.001 of 1.
pub(super) const UNIT_ROOT_COORDINATE: f64 = 3.8;

/// The orders `(p, d, q)(P, D, Q)[period]` of a seasonal ARIMA process.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArimaOrder {
    /// `p`, the number of autoregressive coefficients.
    pub autoregressive: usize,
    /// `d`, the number of differences.
    pub differences: usize,
    /// `q`, the number of moving-average coefficients.
    pub moving_average: usize,
    /// `P`.
    pub seasonal_autoregressive: usize,
    /// `D`.
    pub seasonal_differences: usize,
    /// `Q`.
    pub seasonal_moving_average: usize,
    /// The number of steps in a season, or 0 if there is none.
    pub period: usize,
}

impl fmt::Debug for ArimaOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for ArimaOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [p, q, seasonal_p, seasonal_q] = self.list_counts();
        let mut text = format!("({p},{},{q})", self.differences);
        if self.period > 0 {
            text += &format!(
                "({seasonal_p},{},{seasonal_q})[{}]",
                self.seasonal_differences, self.period
            );
        }
        f.pad(&text)
    }
}

/// The coefficients `φ` of the stationary `1 - Σ φᵢ Bⁱ` whose partial autocorrelations are `tanh` of `coordinates`,
/// by the Durbin-Levinson recursion.
fn convert_to_coefficients<S: Scalar>(coordinates: &[S]) -> Vec<S> {
    let mut coefficients: Vec<S> = Vec::new();
    for coordinate in coordinates {
        let (correlation, previous) = (coordinate.tanh(), coefficients.clone());
        coefficients
            .iter_mut()
            .zip(previous.iter().rev())
            .for_each(|(x, &mirror)| *x -= correlation * mirror);
        coefficients.push(correlation);
    }
    coefficients
}

/// The coefficients `c` of the product `1 - Σ cᵢ Bⁱ` of `1 - Σ aᵢ Bⁱ` and `1 - Σ bⱼ B^(j period)`.
fn multiply_polynomials<S: Scalar>(a: &[S], b: &[S], period: usize) -> Vec<S> {
    let mut product = a.to_vec();
    product.resize(a.len() + b.len() * period, S::from(0.0));
    for (j, &b) in b.iter().enumerate() {
        product[(j + 1) * period - 1] += b;
        a.iter().enumerate().for_each(|(i, &a)| product[(j + 1) * period + i] -= a * b);
    }
    product
}

impl ArimaOrder {
    /// The number of coefficients in each polynomial, in the order of the coordinates.
    pub(super) fn list_counts(&self) -> [usize; 4] {
        [
            self.autoregressive,
            self.moving_average,
            self.seasonal_autoregressive,
            self.seasonal_moving_average,
        ]
    }

    fn combine_orders(&self, regular: usize, seasonal: usize) -> usize {
        regular.saturating_add(seasonal.saturating_mul(self.period))
    }

    pub(super) fn get_autoregressive_lag(&self) -> usize {
        self.combine_orders(self.autoregressive, self.seasonal_autoregressive)
    }

    pub(super) fn get_moving_average_lag(&self) -> usize {
        self.combine_orders(self.moving_average, self.seasonal_moving_average)
    }

    /// The number of states of the differenced process.
    pub(super) fn count_stationary_states(&self) -> usize {
        self.get_autoregressive_lag().max(self.get_moving_average_lag().saturating_add(1))
    }

    /// The number of earlier values that undo the differences.
    pub(super) fn count_integration_states(&self) -> usize {
        self.combine_orders(self.differences, self.seasonal_differences)
    }

    /// The coefficients `δ` of the differences `1 - Σ δᵢ Bⁱ`.
    pub(super) fn expand_differences(&self) -> Vec<f64> {
        let periods = std::iter::repeat_n(1, self.differences)
            .chain(std::iter::repeat_n(self.period, self.seasonal_differences));
        periods.fold(Vec::new(), |product, period| multiply_polynomials(&product, &[1.0], period))
    }

    /// The coefficients `c` of each polynomial `1 - Σ cᵢ Bⁱ`, in the order of `list_counts`.
    pub(super) fn convert_each<S: Scalar>(&self, mut coordinates: &[S]) -> [Vec<S>; 4] {
        self.list_counts().map(|count| {
            convert_to_coefficients(coordinates.split_off(..count).unwrap_or_default())
        })
    }

    /// The coefficients `φ` of `1 - Σ φᵢ Bⁱ` and `θ` of `1 + Σ θᵢ Bⁱ`, with the seasonal factors multiplied in.
    pub(super) fn expand<S: Scalar>(&self, coordinates: &[S]) -> [Vec<S>; 2] {
        let [ar, ma, seasonal_ar, seasonal_ma] = self.convert_each(coordinates);
        let moving_average = multiply_polynomials(&ma, &seasonal_ma, self.period);
        [
            multiply_polynomials(&ar, &seasonal_ar, self.period),
            moving_average.into_iter().map(|x| -x).collect(),
        ]
    }

    /// For each coordinate, whether it belongs to a moving average.
    pub(super) fn iter_moving_average_flags(&self) -> impl Iterator<Item = bool> {
        let counts = self.list_counts().into_iter().enumerate();
        counts.flat_map(|(index, count)| std::iter::repeat_n(index % 2 == 1, count))
    }

    /// Appends the coefficients, which are indexed by their lags from 1.
    pub(super) fn append_quantities(&self, mut coordinates: &[f64], out: &mut Vec<Quantity>) {
        let names =
            ["ar", "ma", "seasonal_ar", "seasonal_ma"].into_iter().zip([1.0, -1.0, 1.0, -1.0]);
        for ((name, sign), coefficients) in names.zip(self.convert_each(coordinates)) {
            let own_coordinates = coordinates.split_off(..coefficients.len()).unwrap_or_default();
            let has_unit_root =
                sign < 0.0 && own_coordinates.iter().any(|x| x.abs() > UNIT_ROOT_COORDINATE);
            let standing = if has_unit_root { Standing::Boundary } else { Standing::Identified };
            let describe = |(lag, value): (usize, f64)| {
                Quantity::real(name, sign * value).index(lag).with_standing(standing)
            };
            out.extend((1..).zip(coefficients).map(describe));
        }
    }
}
