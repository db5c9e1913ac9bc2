//! The last layer of a network: a family, or a mixture.

use nalgebra::Dim;
use rand::RngExt;

use super::Link;
use super::links::Targets;
use crate::Result;
use crate::data::Support;
use crate::family::Standard;
use crate::geometry::{Charted, Manifold, Point};
use crate::gibbs::{Ais, Estimate};
use crate::mixture::Mixture;
use crate::numeric::special::normalize_logs;
use crate::numeric::{Buffer, Real, SeededRng, zeros};

/// What a network can end in: any [`Link`], a [`Mixture`] of one, or a [`Conditional`](super::Conditional)
/// harmonium. A mixture makes a mixture density network, which sets the weights and every component.
#[diagnostic::on_unimplemented(
    message = "a network cannot end in `{Self}`",
    note = "it can in any family that is a `Link`, in a `Mixture` of one, or in a `Conditional` harmonium"
)]
pub trait Output: Manifold {
    /// The chart that its distributions are given in.
    type Chart;

    /// The family of its distributions.
    type Family: Charted<Self::Chart>;

    /// Returns an error if, at this size, `target_loss` is a surrogate for `-log p(y)`.
    #[doc(hidden)]
    fn require_exact_loss(&self) -> Result<()> {
        Ok(())
    }

    /// `log p(y)` at `free`, even if `target_loss` is a surrogate.
    #[doc(hidden)]
    fn estimate_log_density(&self, free: &[f64], y: &[f64], _: &Ais) -> Result<Estimate> {
        Ok(Estimate::exact(-self.target_loss(free, y, &mut zeros(free.len()))))
    }

    /// The support of each column of a target.
    #[doc(hidden)]
    fn supports(&self) -> Vec<Support>;

    /// Its numbers of free coordinates.
    fn sizes(&self) -> OutputSizes;

    /// Returns `-log p(y)` at `free`, and writes its gradient with respect to `free` to `differential`.
    #[doc(hidden)]
    fn target_loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64;

    /// The Fisher metric times `v`. With latent variables it is that of the joint distribution.
    #[doc(hidden)]
    fn information_mul(&self, free: &[f64], v: &[f64], out: &mut [f64]) -> Result<()>;

    /// Writes the initial free coordinates to `free`, and the size of a typical change in each to `scales`.
    #[doc(hidden)]
    fn start(
        &self,
        targets: Targets<'_>,
        rng: &mut SeededRng,
        free: &mut [f64],
        scales: &mut [f64],
    ) -> Result<()>;

    /// The distribution with the free coordinates `free`.
    #[doc(hidden)]
    fn distribution<T: Real>(&self, free: &[f64]) -> Result<Point<Self::Chart, Self::Family, T>>;
}

#[diagnostic::do_not_recommend]
impl<F: Link> Output for F {
    type Chart = Standard;
    type Family = F;

    fn supports(&self) -> Vec<Support> {
        (0..self.width()).map(|j| self.support(j)).collect()
    }

    fn sizes(&self) -> OutputSizes {
        OutputSizes { driven: self.free_count(), shared: 0 }
    }

    #[inline]
    fn target_loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64 {
        self.loss(free, y, differential)
    }

    fn information_mul(&self, free: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        self.metric_mul(free, v, out);
        Ok(())
    }

    fn start(
        &self,
        targets: Targets<'_>,
        _: &mut SeededRng,
        free: &mut [f64],
        scales: &mut [f64],
    ) -> Result<()> {
        self.estimate_output_scales(targets, free, scales)
    }

    fn distribution<T: Real>(&self, free: &[f64]) -> Result<Point<Standard, F, T>> {
        let mut p = zeros(self.standard_count());
        self.standard_from_free(free, &mut p);
        Point::rounded(self.clone(), &p)
    }
}

/// The number of free coordinates of one component, and the normalized log-weights from the logits that end `free`.
fn read_log_weights<F: Link>(family: &F, free: &[f64]) -> (usize, Buffer) {
    let component_size = family.free_count();
    let mut log_weights = Buffer::from(&free[free.len() / (component_size + 1) * component_size..]);
    normalize_logs(&mut log_weights);
    (component_size, log_weights)
}

/// The free coordinates are each component's, and then a logit for each.
impl<F: Link, K: Dim> Output for Mixture<F, K> {
    type Chart = Standard;
    type Family = Self;

    fn supports(&self) -> Vec<Support> {
        self.observable().supports()
    }

    fn sizes(&self) -> OutputSizes {
        OutputSizes {
            driven: (self.observable().free_count().saturating_add(1)).saturating_mul(self.k()),
            shared: 0,
        }
    }

    fn target_loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64 {
        let (component_size, log_weights) = read_log_weights(self.observable(), free);
        let (component_gradients, logits) = differential.split_at_mut(component_size * self.k());
        for (k, out) in component_gradients.chunks_exact_mut(component_size).enumerate() {
            logits[k] = log_weights[k]
                - self.observable().loss(&free[k * component_size..][..component_size], y, out);
        }
        let log_density = normalize_logs(logits);
        for (k, out) in component_gradients.chunks_exact_mut(component_size).enumerate() {
            let responsibility = if logits[k] > -40.0 { logits[k].exp() } else { 0.0 };
            out.iter_mut().for_each(|derivative| {
                *derivative = crate::numeric::special::times(responsibility, *derivative)
            });
            logits[k] = log_weights[k].exp() - responsibility;
        }
        -log_density
    }

    fn information_mul(&self, free: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        let (component_size, log_weights) = read_log_weights(self.observable(), free);
        let (component_products, logits) = out.split_at_mut(component_size * self.k());
        self.latent().metric_mul(
            &free[component_products.len()..],
            &v[component_products.len()..],
            logits,
        );
        for (k, out) in component_products.chunks_exact_mut(component_size).enumerate() {
            self.observable().metric_mul(
                &free[k * component_size..][..component_size],
                &v[k * component_size..][..component_size],
                out,
            );
            out.iter_mut().for_each(|x| *x *= log_weights[k].exp());
        }
        Ok(())
    }

    fn start(
        &self,
        targets: Targets<'_>,
        rng: &mut SeededRng,
        free: &mut [f64],
        scales: &mut [f64],
    ) -> Result<()> {
        let (component_size, k) = (self.observable().free_count(), self.k());
        let [mut centre, mut component_scales] = [(); 2].map(|()| zeros(component_size));
        self.observable().estimate_output_scales(targets, &mut centre, &mut component_scales)?;
        free.fill(0.0);
        scales.fill(1.0);
        for index in 0..k * component_size {
            // The first coordinate is evenly spaced, so that no two components start equal.
            let offset = if index % component_size == 0 {
                (2 * (index / component_size) + 1) as f64 / k as f64 - 1.0
            } else {
                0.0
            };
            scales[index] = component_scales[index % component_size];
            free[index] = centre[index % component_size]
                + scales[index] * (offset + rng.random_range(-0.2..0.2));
        }
        Ok(())
    }

    fn distribution<T: Real>(&self, free: &[f64]) -> Result<Point<Standard, Self, T>> {
        let (family, (component_size, log_weights)) =
            (self.observable(), read_log_weights(self.observable(), free));
        let mut p = zeros(self.k() * family.standard_count());
        let components =
            free.chunks_exact(component_size).zip(p.chunks_exact_mut(family.standard_count()));
        components.for_each(|(free, p)| family.standard_from_free(free, p));
        p.extend(log_weights);
        Point::rounded(self.clone(), &p)
    }
}

/// The numbers of free coordinates of an [`Output`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputSizes {
    /// Those that the last layer sets.
    pub driven: usize,
    /// Those that follow them, and are the same for every input.
    pub shared: usize,
}
