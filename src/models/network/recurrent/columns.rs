//! The families of observed columns whose emission a filter can learn, and the parameters of one column.

use super::BeliefParameterization;
use super::parameterization::Kind;
use crate::Result;
use crate::distributions::{Bernoulli, Normal, Poisson};
use crate::family::Generative;
use crate::harmonium::Rectifies;
use crate::network::Link;
use crate::network::links::{DualBuffer, is_proper};
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::{Buffer, Dual, Elementary as _, filled, require_size, zeros};

/// The log of a tuning curve's variance at the start of training, in the units of the reference.
const WIDE_LOG_VARIANCE: f64 = 2.5;

/// The reference distribution of the state, whose free coordinates are zero: a standard normal or a uniform
/// distribution. It sets the units of a learned emission.
#[derive(Clone, Debug)]
pub struct Reference {
    pub(super) theta: Buffer,
    eta: Buffer,
    /// The free coordinates in which the natural parameters are linear, with the standard deviation of each one's score.
    pub(super) locations: Vec<(usize, f64)>,
    /// The other free coordinates, with their values in a wide tuning curve.
    pub(super) spreads: Vec<(usize, f64)>,
}

impl Reference {
    pub(super) fn new(family: &impl BeliefParameterization) -> Result<Self> {
        let (dim, origin, mut kinds) = (family.dim(), zeros(family.free_count()), Vec::new());
        require_size(
            "the square of the number of the state's statistics",
            dim.saturating_mul(dim),
        )?;
        let (mut theta, mut eta) = (zeros(dim), zeros(dim));
        family.constrain(&origin, &mut theta);
        family.forward(&theta, &mut eta);
        family.kinds(&mut kinds);
        let (mut locations, mut spreads, mut product) = (Vec::new(), Vec::new(), origin.clone());
        for (j, kind) in kinds.iter().enumerate() {
            match kind {
                Kind::Slope(..) => spreads.push((j, 0.0)),
                // The link of a von Mises is the identity, so both of its coordinates are locations.
                Kind::LogSpread if kinds[j - 1] != Kind::Angle => {
                    spreads.push((j, WIDE_LOG_VARIANCE))
                }
                _ => {
                    let direction: Buffer = (0..origin.len()).map(|i| f64::from(i == j)).collect();
                    family.metric_mul(&origin, &direction, &mut product);
                    locations.push((j, product[j].sqrt()));
                }
            }
        }
        Ok(Self { theta, eta, locations, spreads })
    }

    /// Writes to `weights` the natural parameters whose linear part is `locations`. Their quadratic part is zero
    /// without `spreads`, and negative definite with them.
    fn write_weights(
        &self,
        family: &impl BeliefParameterization,
        (locations, spreads): (&[Dual], &[Dual]),
        weights: &mut [Dual],
    ) {
        let mut free: DualBuffer = filled(0.0.into(), family.free_count());
        self.locations.iter().zip(locations).for_each(|(&(j, _), &value)| free[j] = value);
        family.constrain(&free, weights);
        weights.iter_mut().zip(&self.theta).for_each(|(weight, &theta)| *weight -= theta);
        if !spreads.is_empty() {
            let mut quadratic: DualBuffer = filled(0.0.into(), weights.len());
            free.fill(0.0.into());
            self.spreads
                .iter()
                .zip(spreads)
                .for_each(|(&(j, wide), &value)| free[j] = value + wide);
            family.constrain(&free, &mut quadratic);
            weights.iter_mut().zip(quadratic).for_each(|(weight, term)| *weight += term);
        }
    }
}

/// The coefficients of one column. Its first natural parameter is `bias[0] + weights·s(z)`, and its log-partition
/// function is about `rho·s(z) + constant`.
#[derive(Debug)]
pub struct Coefficients<'a> {
    pub(super) bias: &'a mut [Dual],
    pub(super) weights: &'a mut [Dual],
    pub(super) rho: &'a mut [Dual],
    pub(super) constant: &'a mut Dual,
}

/// The family of an observed column whose emission can be learned, given a state in `S`.
///
/// | Column | States | What is learned |
/// |---|---|---|
/// | `Poisson` | Any | A log-rate that is linear in the state's statistic, and concave in a normal state |
/// | `Normal` | Categorical, or normal with a full covariance | A mean that is linear in the state, and one variance |
/// | `Bernoulli` | Categorical | A probability for each state |
#[diagnostic::on_unimplemented(
    message = "a filter cannot learn the emission of `{Self}` columns from a `{S}` state"
)]
pub trait EmissionColumn<S>: Link + Generative {
    /// Whether the column is exactly rectified. If not, its log-partition function is the exponential.
    #[doc(hidden)]
    const IS_EXACT: bool;

    /// Converts `free`, which holds the column's free coordinates, its locations and any spreads, to `out`.
    #[doc(hidden)]
    fn write_coefficients(
        &self,
        state: &S,
        reference: &Reference,
        free: &[Dual],
        out: Coefficients<'_>,
    );
}

/// `free[0]` is the log of the mean rate under the reference, and `rho` is the least-squares fit to the rate there.
impl<S: BeliefParameterization> EmissionColumn<S> for Poisson {
    const IS_EXACT: bool = false;

    fn write_coefficients(
        &self,
        state: &S,
        reference: &Reference,
        free: &[Dual],
        out: Coefficients<'_>,
    ) {
        reference.write_weights(state, free[1..].split_at(reference.locations.len()), out.weights);
        let tilted: Buffer = out
            .weights
            .iter()
            .zip(&reference.theta)
            .map(|(weight, theta)| weight.re + theta)
            .collect();
        let tangent: Buffer = out.weights.iter().map(|weight| weight.eps).collect();
        let [mut eta, mut eta_tangent, mut coefficients, mut coefficient_tangents] =
            [(); 4].map(|()| zeros(tilted.len()));
        if !is_proper(state, &tilted) {
            return out.bias.fill(f64::NAN.into());
        }
        state.forward(&tilted, &mut eta);
        state.fisher_mul(&tilted, &tangent, &mut eta_tangent);
        let log_moment = state.log_partition(&tilted) - state.log_partition(&reference.theta);
        out.bias[0] = free[0] - Dual::new(log_moment, dot(&eta, &tangent));
        let rate = free[0].exp();
        *out.constant = rate;
        add_scaled(&mut eta, -1.0, &reference.eta);
        for (covariance, coefficients) in
            [(&eta, &mut coefficients), (&eta_tangent, &mut coefficient_tangents)]
        {
            if state.fisher_solve(&reference.theta, covariance, coefficients).is_err() {
                coefficients.fill(f64::NAN);
            }
        }
        for j in 0..eta.len() {
            out.rho[j] = rate * Dual::new(coefficients[j], coefficient_tangents[j]);
            *out.constant -= out.rho[j] * reference.eta[j];
        }
    }
}

/// The locations are in the units of the mean.
impl<S: BeliefParameterization + Rectifies<Normal>> EmissionColumn<S> for Normal {
    const IS_EXACT: bool = true;

    fn write_coefficients(
        &self,
        state: &S,
        reference: &Reference,
        free: &[Dual],
        out: Coefficients<'_>,
    ) {
        reference.write_weights(state, (&free[2..], &[]), out.weights);
        out.weights.iter_mut().for_each(|weight| *weight *= (-free[1]).exp());
        rectify_column(self, state, &free[..2], out);
    }
}

impl<S: BeliefParameterization + Rectifies<Bernoulli>> EmissionColumn<S> for Bernoulli {
    const IS_EXACT: bool = true;

    fn write_coefficients(
        &self,
        state: &S,
        reference: &Reference,
        free: &[Dual],
        out: Coefficients<'_>,
    ) {
        reference.write_weights(state, (&free[1..], &[]), out.weights);
        rectify_column(self, state, &free[..1], out);
    }
}

/// Writes the bias of `out` from the column's `free` coordinates, and the exact rectification of its weights.
fn rectify_column<N: Link + Generative>(
    column: &N,
    state: &impl Rectifies<N>,
    free: &[Dual],
    out: Coefficients<'_>,
) {
    let (row_count, column_count) = state.coupled(column);
    let mut interaction: DualBuffer = filled(0.0.into(), row_count * column_count);
    interaction
        .iter_mut()
        .step_by(row_count)
        .zip(&*out.weights)
        .for_each(|(entry, &weight)| *entry = weight);
    column.constrain(free, out.bias);
    *out.constant =
        state.rectify(column, out.bias, &interaction, out.rho).unwrap_or(f64::NAN.into());
}
