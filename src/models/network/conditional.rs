//! Harmoniums whose biases a network sets.

use nalgebra::Dim;
use rand::RngExt;

use super::links::Targets;
use super::output::OutputSizes;
use super::{Link, Output};
use crate::data::{RowMajor, Support};
use crate::family::{Natural, Standard};
use crate::geometry::{Manifold, Point};
use crate::gibbs::{Ais, Estimate};
use crate::layered::Rbm;
use crate::layered::logistic::{activate, sum_softplus};
use crate::mixture::Mixture;
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::special::{logistic, normalize_logs, softplus};
use crate::numeric::{Buffer, Real, SeededRng, filled, zeros};
use crate::{Error, ErrorKind, Result};

/// The exact loss of an RBM sums over every state of its hidden units.
pub(super) const MAX_ENUMERATED_UNIT_COUNT: usize = 16;

/// As the output of a network, a harmonium whose two biases depend on the input and whose
/// interaction does not.
///
/// It takes a [`Mixture`], whose components then move together while their weights change, or an
/// [`Rbm`]. The likelihood is exact for a mixture, and for up to 16 hidden units. A larger RBM is trained by
/// its pseudo-likelihood, and scored by `estimate_conditional_log_likelihood`.
#[derive(Clone, Debug, PartialEq)]
pub struct Conditional<H>(pub H);

impl<H: Manifold> Manifold for Conditional<H> {
    fn dim(&self) -> usize {
        self.0.dim()
    }

    fn validate(&self) -> Result<()> {
        self.0.validate()
    }
}

/// The free coordinates are the components' common part, the logits, and each component's own part.
impl<F: Link, K: Dim> Conditional<Mixture<F, K>> {
    /// Converts `free` to the free coordinates of the plain mixture: adds the common part to each component's.
    fn expand(&self, free: &[f64]) -> Buffer {
        let (common, remainder) = free.split_at(self.0.observable().free_count());
        let (logits, component_offsets) = remainder.split_at(self.0.k());
        component_offsets
            .iter()
            .zip(common.iter().cycle())
            .map(|(offset, common)| offset + common)
            .chain(logits.iter().copied())
            .collect()
    }

    /// The adjoint of `expand`.
    fn contract(&self, expanded: &[f64], out: &mut [f64]) {
        let (component_size, k) = (self.0.observable().free_count(), self.0.k());
        let (components, logits) = expanded.split_at(component_size * k);
        out[..component_size].fill(0.0);
        components
            .chunks_exact(component_size)
            .for_each(|component| add_scaled(&mut out[..component_size], 1.0, component));
        out[component_size..component_size + k].copy_from_slice(logits);
        out[component_size + k..].copy_from_slice(components);
    }
}

impl<F: Link, K: Dim> Output for Conditional<Mixture<F, K>> {
    type Chart = Standard;
    type Family = Mixture<F, K>;

    fn supports(&self) -> Vec<Support> {
        self.0.supports()
    }

    fn sizes(&self) -> OutputSizes {
        let (component_size, k) = (self.0.observable().free_count(), self.0.k());
        OutputSizes {
            driven: component_size.saturating_add(k),
            shared: component_size.saturating_mul(k),
        }
    }

    fn target_loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64 {
        let mut expanded = zeros(self.0.sizes().driven);
        let loss = self.0.target_loss(&self.expand(free), y, &mut expanded);
        self.contract(&expanded, differential);
        loss
    }

    fn information_mul(&self, free: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        let mut expanded = zeros(self.0.sizes().driven);
        self.0.information_mul(&self.expand(free), &self.expand(v), &mut expanded)?;
        self.contract(&expanded, out);
        Ok(())
    }

    fn start(
        &self,
        targets: Targets<'_>,
        rng: &mut SeededRng,
        free: &mut [f64],
        scales: &mut [f64],
    ) -> Result<()> {
        let (component_size, [mut mixture_free, mut mixture_scales]) =
            (self.0.observable().free_count(), [(); 2].map(|()| zeros(self.0.sizes().driven)));
        self.0.start(targets, rng, &mut mixture_free, &mut mixture_scales)?;
        self.contract(&mixture_free, free);
        self.contract(&mixture_scales, scales);
        free[..component_size].fill(0.0);
        scales[..component_size].copy_from_slice(&mixture_scales[..component_size]);
        Ok(())
    }

    fn distribution<T: Real>(&self, free: &[f64]) -> Result<Point<Standard, Self::Family, T>> {
        self.0.distribution(&self.expand(free))
    }
}

/// The free coordinates are the visible bias, the hidden bias, and the interaction by column.
impl Conditional<Rbm> {
    /// The numbers of visible and of hidden units.
    pub(super) fn units(&self) -> [usize; 2] {
        [self.0.observable().copies(), self.0.latent().copies()]
    }

    /// Writes the hidden units' log-odds given `x`.
    pub(super) fn infer(&self, (bias, interaction): (&[f64], &[f64]), x: &[f64], out: &mut [f64]) {
        let columns = interaction.chunks_exact(x.len());
        out.iter_mut()
            .zip(bias.iter().zip(columns))
            .for_each(|(out, (bias, column))| *out = bias + dot(column, x));
    }

    /// Adds `weight` times the joint statistic, in the order of the free coordinates.
    pub(super) fn add_statistic(&self, weight: f64, x: &[f64], hidden: &[f64], out: &mut [f64]) {
        let (biases, interaction) = out.split_at_mut(x.len() + hidden.len());
        add_scaled(biases, weight, x);
        add_scaled(&mut biases[x.len()..], weight, hidden);
        for (column, &unit) in
            interaction.chunks_exact_mut(x.len()).zip(hidden).filter(|(_, unit)| **unit != 0.0)
        {
            add_scaled(column, weight * unit, x);
        }
    }

    /// Returns `-log p(y)` by enumerating the hidden states, and writes its gradient to any `differential`.
    pub(super) fn compute_exact_loss(
        &self,
        free: &[f64],
        y: &[f64],
        differential: Option<&mut [f64]>,
    ) -> f64 {
        let [visible, hidden] = self.units();
        let (bias, interaction) = free[visible..].split_at(hidden);
        let mut visible_logits = filled::<f64, 128>(0.0, visible.next_multiple_of(16));
        let mut hidden_values = zeros(hidden);
        let load_hidden_state =
            |state: usize, visible_logits: &mut [f64], hidden_values: &mut [f64]| {
                visible_logits[..visible].copy_from_slice(&free[..visible]);
                for (j, unit_weights) in interaction.chunks_exact(visible).enumerate() {
                    hidden_values[j] = (state >> j & 1) as f64;
                    if hidden_values[j] > 0.0 {
                        add_scaled(visible_logits, 1.0, unit_weights);
                    }
                }
            };
        let log_weight = |state: usize| {
            load_hidden_state(state, &mut visible_logits, &mut hidden_values);
            dot(bias, &hidden_values) + sum_softplus(&mut visible_logits, visible)
        };
        let mut log_densities: smallvec::SmallVec<f64, 256> =
            (0..1 << hidden).map(log_weight).collect();
        let psi = normalize_logs(&mut log_densities);
        self.infer((bias, interaction), y, &mut hidden_values);
        let loss = psi
            - dot(&free[..visible], y)
            - hidden_values.iter().map(|&log_odds| softplus(log_odds)).sum::<f64>();
        if let Some(out) = differential {
            out.fill(0.0);
            hidden_values.iter_mut().for_each(|log_odds| *log_odds = logistic(*log_odds));
            self.add_statistic(-1.0, y, &hidden_values, out);
            for (state, log) in log_densities.iter().enumerate().filter(|(_, log)| **log > -30.0) {
                load_hidden_state(state, &mut visible_logits, &mut hidden_values);
                activate(&mut visible_logits, visible);
                self.add_statistic(log.exp(), &visible_logits[..visible], &hidden_values, out);
            }
        }
        loss
    }

    /// Returns the negative log pseudo-likelihood, `-Σᵢ log p(yᵢ | the other visible units)`, and writes its gradient
    /// to any `differential`. It is a consistent objective that needs no normalizer.
    pub(super) fn compute_pseudo_loss(
        &self,
        free: &[f64],
        y: &[f64],
        mut differential: Option<&mut [f64]>,
    ) -> f64 {
        let [visible, hidden] = self.units();
        let (bias, interaction) = free[visible..].split_at(hidden);
        let [mut logits, mut means, mut flipped, mut bias_gradient] =
            [(); 4].map(|()| filled::<f64, 128>(0.0, hidden.next_multiple_of(16)));
        self.infer((bias, interaction), y, &mut logits[..hidden]);
        means.copy_from_slice(&logits);
        let (log_normalizer, mut loss) = (sum_softplus(&mut means, hidden), 0.0);
        activate(&mut means, hidden);
        for i in 0..visible {
            let (flip, weights) = (1.0 - 2.0 * y[i], interaction[i..].iter().step_by(visible));
            flipped
                .iter_mut()
                .zip(&logits)
                .zip(weights)
                .for_each(|((out, logit), weight)| *out = logit + flip * weight);
            let flip_log_odds =
                flip * free[i] + sum_softplus(&mut flipped, hidden) - log_normalizer;
            loss += softplus(flip_log_odds);
            let Some(out) = &mut differential else { continue };
            let flip_probability = logistic(flip_log_odds);
            activate(&mut flipped, hidden);
            out[i] = flip * flip_probability;
            for (out, mean) in out[visible + hidden + i..].iter_mut().step_by(visible).zip(&flipped)
            {
                *out = flip * flip_probability * mean;
            }
            let differences = flipped.iter().zip(&means).map(|(flipped, mean)| flipped - mean);
            bias_gradient
                .iter_mut()
                .zip(differences)
                .for_each(|(sum, x)| *sum += flip_probability * x);
        }
        if let Some(out) = differential {
            let (out_bias, out_interaction) = out[visible..].split_at_mut(hidden);
            out_bias.copy_from_slice(&bias_gradient[..hidden]);
            out_interaction
                .chunks_mut(visible)
                .zip(&bias_gradient)
                .for_each(|(column, &partial)| add_scaled(column, partial, y));
        }
        loss
    }

    pub(super) fn require_enumerable(&self) -> Result<()> {
        if self.units()[1] <= MAX_ENUMERATED_UNIT_COUNT {
            return Ok(());
        }
        let reason = format!(
            "the likelihood of an RBM is exact only up to {MAX_ENUMERATED_UNIT_COUNT} hidden units"
        );
        Err(Error::new(ErrorKind::Unsupported, reason))
    }
}

impl Output for Conditional<Rbm> {
    type Chart = Natural;
    type Family = Rbm;

    fn require_exact_loss(&self) -> Result<()> {
        self.require_enumerable()
            .map_err(|error| error.append_reason("; call `estimate_conditional_log_likelihood`"))
    }

    fn estimate_log_density(&self, free: &[f64], y: &[f64], ais: &Ais) -> Result<Estimate> {
        self.distribution::<f64>(free)?
            .estimate_log_likelihood_with(&RowMajor::new(y, y.len()), ais)
    }

    fn supports(&self) -> Vec<Support> {
        self.0.observable().supports()
    }

    fn sizes(&self) -> OutputSizes {
        let [visible, hidden] = self.units();
        OutputSizes {
            driven: visible.saturating_add(hidden),
            shared: visible.saturating_mul(hidden),
        }
    }

    fn target_loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64 {
        match self.units()[1] <= MAX_ENUMERATED_UNIT_COUNT {
            true => self.compute_exact_loss(free, y, Some(differential)),
            false => self.compute_pseudo_loss(free, y, Some(differential)),
        }
    }

    fn information_mul(&self, _: &[f64], _: &[f64], _: &mut [f64]) -> Result<()> {
        Err(Error::new(ErrorKind::Unsupported, "an RBM has no tractable metric"))
    }

    fn start(
        &self,
        targets: Targets<'_>,
        rng: &mut SeededRng,
        free: &mut [f64],
        scales: &mut [f64],
    ) -> Result<()> {
        let visible = self.units()[0];
        free.iter_mut().for_each(|free| *free = rng.random_range(-0.2..0.2));
        scales.fill(1.0);
        self.0.observable().estimate_output_scales(
            targets,
            &mut free[..visible],
            &mut scales[..visible],
        )
    }

    fn distribution<T: Real>(&self, free: &[f64]) -> Result<Point<Natural, Rbm, T>> {
        let [visible, hidden] = self.units();
        Point::rounded(
            self.0,
            &[&free[..visible], &free[visible + hidden..], &free[visible..][..hidden]].concat(),
        )
    }
}
