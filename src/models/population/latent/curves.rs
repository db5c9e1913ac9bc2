//! The tuning curves, tabulated at the nodes.

use nalgebra::{DMatrix, DVector};

use super::space::Quadrature;
use super::{iterate_columns_mut, multiply};
use crate::Result;
use crate::error::in_range;
use crate::numeric::linalg::dot;
use crate::population::kernels::scaled_exp;

/// Neuron `i` has the rate `mean_rates[i] Πₐ shapes[a][(nodeₐ, i)]`.
pub(super) struct Curves {
    pub biases: DVector<f64>,
    /// For each axis, the coefficients of its statistic, with a column for each neuron.
    pub weights: Vec<DMatrix<f64>>,
    /// The means under the prior.
    pub mean_rates: DVector<f64>,
    /// For each axis, a column for each neuron, whose mean under the prior is 1.
    pub shapes: Vec<DMatrix<f64>>,
}

/// Subtracts from `values` their maximum, and returns it.
pub(super) fn subtract_maximum(values: &mut [f64]) -> f64 {
    // Independent maxima of eight lanes compile to vector instructions. The length is a multiple of 8.
    let lanes = values.as_chunks::<8>().0.iter().fold([f64::NEG_INFINITY; 8], |maxima, x| {
        std::array::from_fn(|i| if x[i] > maxima[i] { x[i] } else { maxima[i] })
    });
    let maximum = lanes.into_iter().fold(f64::NEG_INFINITY, f64::max);
    values.iter_mut().for_each(|value| *value -= maximum);
    maximum
}

impl Curves {
    /// `coefficients` has a column for each neuron: its bias, and then its weights.
    pub fn new(quadrature: &Quadrature, coefficients: &DMatrix<f64>) -> Result<Self> {
        let (space, ones) = (quadrature.space, vec![1.0; quadrature.nodes.len()]);
        let (axis_dim, biases) = (space.get_axis_dim(), coefficients.row(0).transpose());
        let weights: Vec<DMatrix<f64>> = (0..space.axis_count)
            .map(|axis| coefficients.rows(1 + axis * axis_dim, axis_dim).into_owned())
            .collect();
        let mut shapes: Vec<_> =
            weights.iter().map(|w| multiply(&quadrature.statistics, w)).collect();
        let mut log_rates = biases.clone();
        for shape in &mut shapes {
            for (curve, log_rate) in iterate_columns_mut(shape).zip(&mut log_rates) {
                let maximum = subtract_maximum(curve);
                scaled_exp(&ones, curve);
                let mean = dot(curve, quadrature.prior.as_slice());
                curve.iter_mut().for_each(|value| *value /= mean);
                *log_rate += maximum + mean.ln();
            }
        }
        let mean_rates = log_rates.map(f64::exp);
        in_range("the sum of the firing rates", mean_rates.sum() + log_rates.sum())?;
        Ok(Self { biases, weights, mean_rates, shapes })
    }

    /// The sum of the tuning curves along each axis, averaged over the other axes. It has a column for each axis.
    pub fn sum_along_axes(&self) -> DMatrix<f64> {
        DMatrix::from_columns(&Vec::from_iter(
            self.shapes.iter().map(|shape| shape * &self.mean_rates),
        ))
    }
}
