//! Any distribution as a belief, updated by any rectified (conjugate) likelihood.

use nalgebra::DMatrix;

use super::{BatchedBelief, ConditionalDensity, ConditionalSampler, Emission, StateBelief, Step};
use crate::Result;
use crate::data::Support;
use crate::family::{
    ExponentialFamily, Generative, Moments, Parametrized, Standard, observed_width,
};
use crate::filtering::ConditionalWidths;
use crate::geometry::{Point, require_same};
use crate::harmonium::{Coupling, Likelihood};
use crate::numeric::linalg::add_scaled;
use crate::numeric::{Buffer, SeededRng, zeros};

/// A distribution from the family `F` at each step of a series.
#[derive(Clone, Debug)]
pub struct Track<F> {
    family: F,
    coordinates: Vec<f64>,
    /// The log-density of the observations.
    pub log_likelihood: f64,
}

impl<F: Moments> Track<F> {
    /// The belief at each step.
    pub fn beliefs(&self) -> impl ExactSizeIterator<Item = Point<Standard, F>> {
        let step_coordinates = self.coordinates.chunks_exact(self.family.standard_count());
        step_coordinates.map(|p| Point::new_unchecked(self.family.clone(), Buffer::from(p)))
    }

    /// The means, with one step in each row.
    pub fn means(&self) -> DMatrix<f64> {
        self.tabulate(F::write_mean)
    }

    /// The variances, with one step in each row.
    pub fn variances(&self) -> DMatrix<f64> {
        self.tabulate(F::write_variance)
    }

    fn tabulate(&self, write: impl Fn(&F, &[f64], &mut [f64])) -> DMatrix<f64> {
        let (step_coordinates, width) = (
            self.coordinates.chunks_exact(self.family.standard_count()),
            observed_width(&self.family),
        );
        let (steps, mut values) =
            (step_coordinates.len(), vec![0.0; step_coordinates.len() * width]);
        step_coordinates
            .zip(values.chunks_exact_mut(width))
            .for_each(|(p, row)| write(&self.family, p, row));
        DMatrix::from_row_slice(steps, width, &values)
    }
}

/// One draw of the observed columns.
pub(super) fn draw_observed(
    family: &impl Generative,
    p: &[f64],
    rng: &mut SeededRng,
    out: &mut [f64],
) {
    let mut row = zeros(family.width());
    family.draw_many(p, rng, &mut row);
    out.iter_mut().enumerate().for_each(|(j, out)| *out = row[family.observed_column(j)]);
}

impl<F> BatchedBelief for Point<Standard, F> {}

impl<F: Generative + Moments> StateBelief for Point<Standard, F> {
    type Track = Track<F>;

    fn width(&self) -> usize {
        observed_width(self.manifold())
    }

    fn is_angle(&self, column: usize) -> bool {
        self.manifold().is_angle(column)
    }

    fn draw(&self, rng: &mut SeededRng, out: &mut [f64]) -> Result<()> {
        let states = out.chunks_exact_mut(self.width());
        states.for_each(|state| draw_observed(self.manifold(), self.coords(), rng, state));
        Ok(())
    }

    fn summary_len(&self) -> usize {
        self.coords().len()
    }

    fn summarize(&mut self, out: &mut [f64]) {
        out.copy_from_slice(self.coords());
    }

    fn track(&self, coordinates: Vec<f64>, log_likelihood: f64) -> Track<F> {
        Track { family: self.manifold().clone(), coordinates, log_likelihood }
    }
}

/// Adds `message` to the natural parameters of `belief`, and returns the log-evidence. `log_likelihood(z)` is
/// the log-density of the observation at the state `z`.
pub(super) fn apply_message<F: Moments>(
    belief: &mut Point<Standard, F>,
    message: &[f64],
    log_likelihood: impl FnOnce(&[f64]) -> Result<f64>,
) -> Result<f64> {
    let (family, mut theta) = (belief.manifold(), zeros(message.len()));
    family.standard_to_natural(belief.coords(), &mut theta)?;
    add_scaled(&mut theta, 1.0, message);
    let posterior = family.natural(theta)?.to::<Standard>()?;
    let evidence = crate::harmonium::evidence(belief, &posterior, log_likelihood)?;
    *belief = posterior;
    Ok(evidence)
}

/// An observation adds `s(x)·Θ - ρ` to the natural parameters.
impl<Obs: Parametrized, Lat: Moments, I: Coupling<Obs, Lat>> Emission<Point<Standard, Lat>>
    for Likelihood<Obs, Lat, I>
{
    fn width(&self) -> usize {
        self.observable().width()
    }

    fn support(&self, column: usize) -> Support {
        self.observable().support(column)
    }

    fn check(&self, belief: &Point<Standard, Lat>) -> Result<()> {
        require_same(self.latent(), belief.manifold())
    }

    fn update(&self, _: Step<'_>, belief: &mut Point<Standard, Lat>, x: &[f64]) -> Result<f64> {
        let message = self.compute_message(self.observable().sufficient_statistic(x)?.coords());
        apply_message(belief, &message, |z| self.at(z)?.log_density(x))
    }
}

impl<Obs: Generative, Lat: ExponentialFamily, I: Coupling<Obs, Lat>> ConditionalSampler
    for Likelihood<Obs, Lat, I>
{
    fn widths(&self) -> ConditionalWidths {
        ConditionalWidths {
            state: self.latent().width(),
            input: 0,
            draw: observed_width(self.observable()),
        }
    }

    fn draw(
        &self,
        _: Step<'_>,
        states: &[f64],
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()> {
        let ConditionalWidths { state: width, draw: draw_width, .. } = self.widths();
        states.chunks_exact(width).zip(out.chunks_exact_mut(draw_width)).try_for_each(|(z, x)| {
            self.at(z)?
                .to::<Standard>()
                .map(|p| draw_observed(self.observable(), p.coords(), rng, x))
        })
    }
}

impl<Obs: Generative, Lat: ExponentialFamily, I: Coupling<Obs, Lat>> ConditionalDensity
    for Likelihood<Obs, Lat, I>
{
    fn support(&self, column: usize) -> Support {
        self.observable().support(column)
    }

    fn add_log_weights(
        &self,
        _: Step<'_>,
        states: &[f64],
        x: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let states = states.chunks_exact(self.latent().width());
        states.zip(out).try_for_each(|(z, out)| {
            self.at(z)?.log_density(x).map(|log_density| *out += log_density)
        })
    }
}
