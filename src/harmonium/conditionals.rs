//! What every harmonium can compute exactly: each side given the other.

use std::ops::ControlFlow;

use super::{Coupling, Harmonium};
use crate::Result;
use crate::data::{Dataset, Observations, OutsideRows, Row};
use crate::error::in_range;
use crate::family::batch::bind;
use crate::family::{Estimable, ExponentialFamily, Legendre, Mean, Natural, read_supported};
use crate::geometry::{Affine, AffineMap, Charted, Cotangent, Evaluation, Manifold, Point};
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::{Buffer, Real, zeros};

impl<Obs: ExponentialFamily, Lat: ExponentialFamily, I: Coupling<Obs, Lat>> Harmonium<Obs, Lat, I> {
    /// `θ_z + s(x)·Θ`, which must be in the latent family's domain.
    fn posterior_parameters(&self, theta: &[f64], statistic: &[f64]) -> Result<Buffer> {
        let parts = self.parts(theta);
        let mut posterior = Buffer::from(parts.latent);
        for (out, column) in
            posterior.iter_mut().zip(parts.interaction.chunks_exact(self.shape().0.max(1)))
        {
            *out += dot(column, statistic);
        }
        Charted::<Natural>::check(self.latent(), &posterior).map(|()| posterior)
    }
}

/// The affine map from mean parameters of `From` to natural parameters of `To`: a harmonium's conditional.
type ConditionalPoint<From, To, T> = AffineMap<Mean, From, Natural, To, T>;

impl<Obs: ExponentialFamily, Lat: ExponentialFamily, I: Coupling<Obs, Lat>, T: Real>
    Point<Natural, Harmonium<Obs, Lat, I>, T>
{
    /// `p(x | z)`, with parameters `θ_x + Θ·s(z)`.
    pub fn likelihood(&self, z: impl Row) -> Result<Point<Natural, Obs, T>> {
        self.likelihood_map().apply(&self.manifold().latent().sufficient_statistic(z)?.cast()?)
    }

    /// `p(z | x)`, with parameters `θ_z + s(x)·Θ`.
    pub fn posterior(&self, x: impl Row) -> Result<Point<Natural, Lat, T>> {
        let harmonium = self.manifold();
        let statistic = harmonium.observable().sufficient_statistic(x)?;
        let posterior =
            self.read(|theta| harmonium.posterior_parameters(theta, statistic.coords()))?;
        Point::rounded(harmonium.latent().clone(), &posterior)
    }

    /// The likelihood as an affine map from `s(z)`, or from its expectation.
    pub fn likelihood_map(&self) -> ConditionalPoint<Lat, Obs, T> {
        let (harmonium, interaction) = (self.manifold(), self.interaction());
        let entry = |i: usize, j: usize| interaction.get((i, j)).copied();
        build_conditional_map(
            harmonium.latent(),
            harmonium.observable(),
            self.observable_bias(),
            entry,
        )
    }

    /// The posterior as an affine map from `s(x)`, or from its expectation.
    pub fn posterior_map(&self) -> ConditionalPoint<Obs, Lat, T> {
        let (harmonium, interaction) = (self.manifold(), self.interaction());
        let entry = |i: usize, j: usize| interaction.get((j, i)).copied();
        build_conditional_map(harmonium.observable(), harmonium.latent(), self.latent_bias(), entry)
    }

    /// `log p(x) + ψ`, with `z` summed out: the negative free energy. It needs no normalizer.
    pub fn unnormalized_log_density(&self, x: impl Row) -> Result<T>
    where
        Lat: Legendre,
    {
        let harmonium = self.manifold();
        let x = read_supported(harmonium.observable(), x)?;
        let mut statistic = zeros(harmonium.observable().dim());
        harmonium.observable().statistic(&x, &mut statistic);
        let value = self.read(|theta| {
            let latent_log_partition = harmonium
                .latent()
                .log_partition(&harmonium.posterior_parameters(theta, &statistic)?);
            in_range(
                "the log-density",
                dot(theta, &statistic)
                    + latent_log_partition
                    + harmonium.observable().log_base_measure(&x),
            )
        });
        value.map(T::of)
    }

    /// The average of the joint statistic over the rows, with `z` drawn from its posterior: the
    /// E step, in mean coordinates.
    pub fn expected_statistic(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Point<Mean, Harmonium<Obs, Lat, I>, T>>
    where
        Lat: Legendre,
    {
        let (harmonium, observable) = (self.manifold(), self.manifold().observable());
        let data = Dataset::<f64>::with_schema(
            data,
            observable.column_schema(),
            observable.width(),
            |j| observable.support(j),
            OutsideRows::Reject,
            data.declares_missing().then(|| vec![observable.width()]),
        )?;
        data.require_every_column()?;
        let mut joint = zeros(harmonium.dim());
        let mut add_rows = |theta: &[f64], average: &mut [f64]| {
            data.scan_rows(|row, x, weight| {
                let parts = harmonium.parts_mut(&mut joint);
                observable.statistic(x, parts.observable);
                let posterior = harmonium.posterior_parameters(theta, parts.observable);
                harmonium
                    .latent()
                    .forward(&posterior.map_err(|error| error.at_row(row))?, parts.latent);
                harmonium.multiply_out(&mut joint);
                add_scaled(average, weight / data.rows() as f64, &joint);
                Ok(ControlFlow::Continue(()))
            })
        };
        Point::computed(harmonium.clone(), |_, average| self.read(|theta| add_rows(theta, average)))
    }

    /// The average negative log-likelihood of `data` with its differential: the pair that
    /// [`minimize`](crate::optimize::minimize) takes.
    pub fn likelihood_loss(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Evaluation<Natural, Harmonium<Obs, Lat, I>, T>>
    where
        Lat: Legendre,
        Harmonium<Obs, Lat, I>: Estimable,
    {
        let df = self.loss_differential(data)?;
        let weight = bind::<_, f64, _>(self.manifold(), data, OutsideRows::Reject)?.total_weight();
        Ok((-self.log_likelihood(data)? / weight, df))
    }

    /// The differential of the average negative log-likelihood of `data`, for fitting by gradient:
    /// the model's expected statistic less that of the data.
    pub fn loss_differential(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Cotangent<Natural, Harmonium<Obs, Lat, I>, T>>
    where
        Lat: Legendre,
        Harmonium<Obs, Lat, I>: Legendre,
    {
        self.cross_entropy_differential(&self.expected_statistic(data)?)
    }
}

/// The affine map with offset `bias` and matrix entries `entry(row, column)`, where `None` means zero.
fn build_conditional_map<From: Manifold, To: Manifold, T: Real>(
    from: &From,
    to: &To,
    bias: &[T],
    entry: impl Fn(usize, usize) -> Option<T>,
) -> ConditionalPoint<From, To, T> {
    let indices = (0..from.dim()).flat_map(|j| (0..to.dim()).map(move |i| (i, j)));
    let matrix = indices.map(|(i, j)| entry(i, j).unwrap_or(T::of(0.0)));
    Point::new_unchecked(
        Affine(from.clone(), to.clone()),
        bias.iter().copied().chain(matrix).collect(),
    )
}
