//! The harmonium as an exponential family.

use std::fmt::Debug;

use nalgebra::DMatrix;

use crate::Result;
use crate::data::Support;
use crate::distributions::NormalFamily;
use crate::error::require_count;
use crate::family::{ExponentialFamily, Natural};
use crate::geometry::{Manifold, Point};
use crate::numeric::linalg::add_scaled;
use crate::numeric::{Buffer, Real};

/// The joint family of `Obs` and `Lat`, with the interaction that `I` allows.
///
/// A row is the observable columns and then the latent ones. Natural and mean coordinates are
/// `[observable bias | interaction | latent bias]`, and the interaction is a matrix with one
/// column for each latent statistic, stored by column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Harmonium<Obs, Lat, I = Full> {
    observable: Obs,
    latent: Lat,
    coupling: I,
}

/// Which statistics of two families interact, and which natural parameters are then valid.
pub trait Coupling<Obs, Lat>: Copy + Default + PartialEq + Debug + Send + Sync + 'static {
    /// Whether every interaction matrix is allowed.
    const IS_FREE: bool = false;

    /// How many of each family's leading statistics interact.
    fn shape(observable: &Obs, latent: &Lat) -> (usize, usize);

    /// Whether the finite natural parameters `theta` are allowed.
    fn allows(harmonium: &Harmonium<Obs, Lat, Self>, theta: &[f64]) -> bool;
}

/// Every observable statistic interacts with every latent one.
///
/// Only the two biases are checked. If both families are unbounded, some interactions cannot be
/// normalized; a conditional that leaves its family is then an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Full;

impl<Obs: ExponentialFamily, Lat: ExponentialFamily> Coupling<Obs, Lat> for Full {
    const IS_FREE: bool = true;

    fn shape(observable: &Obs, latent: &Lat) -> (usize, usize) {
        (observable.dim(), latent.dim())
    }

    fn allows(harmonium: &Harmonium<Obs, Lat>, theta: &[f64]) -> bool {
        harmonium.has_natural_biases(theta)
    }
}

/// Only the mean of a normal observable depends on the latent variable, as in a Gaussian RBM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FirstOrder;

impl<Obs: NormalFamily, Lat: ExponentialFamily> Coupling<Obs, Lat> for FirstOrder {
    fn shape(observable: &Obs, latent: &Lat) -> (usize, usize) {
        (observable.width(), latent.dim())
    }

    fn allows(harmonium: &Harmonium<Obs, Lat, Self>, theta: &[f64]) -> bool {
        harmonium.has_natural_biases(theta)
    }
}

/// The three parts of a harmonium's coordinates.
pub(crate) struct Parts<X> {
    pub observable: X,
    pub interaction: X,
    pub latent: X,
}

impl<Obs: ExponentialFamily, Lat: ExponentialFamily> Harmonium<Obs, Lat> {
    /// The harmonium in which all the statistics of the two families interact.
    pub fn new(observable: Obs, latent: Lat) -> Self {
        Self::coupled(observable, latent)
    }
}

impl<Obs: ExponentialFamily, Lat: ExponentialFamily, I: Coupling<Obs, Lat>> Harmonium<Obs, Lat, I> {
    /// The harmonium with the coupling that its type names.
    pub fn coupled(observable: Obs, latent: Lat) -> Self {
        Self { observable, latent, coupling: I::default() }
    }

    /// The family of the observable variable.
    pub fn observable(&self) -> &Obs {
        &self.observable
    }

    /// The family of the latent variable.
    pub fn latent(&self) -> &Lat {
        &self.latent
    }

    /// The distribution with these biases, and an interaction with a row for each coupled
    /// observable statistic and a column for each latent one.
    pub fn with_biases(
        &self,
        observable_bias: &[f64],
        interaction: &DMatrix<f64>,
        latent_bias: &[f64],
    ) -> Result<Point<Natural, Self>> {
        require_count("observable biases", self.observable.dim(), observable_bias.len())?;
        require_count("rows in the interaction", self.shape().0, interaction.nrows())?;
        require_count("columns in the interaction", self.shape().1, interaction.ncols())?;
        require_count("latent biases", self.latent.dim(), latent_bias.len())?;
        self.natural([observable_bias, interaction.as_slice(), latent_bias].concat())
    }

    fn has_natural_biases(&self, theta: &[f64]) -> bool {
        let parts = self.parts(theta);
        self.observable.is_natural(parts.observable) && self.latent.is_natural(parts.latent)
    }

    /// The numbers of rows and columns of the interaction matrix.
    pub(crate) fn shape(&self) -> (usize, usize) {
        I::shape(&self.observable, &self.latent)
    }

    /// Splits `coordinates` into `[observable | interaction | latent]`.
    pub(crate) fn parts<'a, X>(&self, coordinates: &'a [X]) -> Parts<&'a [X]> {
        let (observable, tail) = coordinates.split_at(self.observable.dim());
        let (interaction, latent) = tail.split_at(tail.len() - self.latent.dim());
        Parts { observable, interaction, latent }
    }

    pub(crate) fn parts_mut<'a, X>(&self, coordinates: &'a mut [X]) -> Parts<&'a mut [X]> {
        let (observable, tail) = coordinates.split_at_mut(self.observable.dim());
        let (interaction, latent) = tail.split_at_mut(tail.len() - self.latent.dim());
        Parts { observable, interaction, latent }
    }

    /// `θ_x + Θ·s(z)`, given `s(z)`.
    pub(super) fn compute_likelihood_parameters(
        &self,
        bias: &[f64],
        interaction: &[f64],
        statistic: &[f64],
    ) -> Buffer {
        let (mut theta, columns) =
            (Buffer::from(bias), interaction.chunks_exact(self.shape().0.max(1)));
        (columns.zip(statistic)).for_each(|(column, &s)| add_scaled(&mut theta, s, column));
        theta
    }

    /// Sets the interaction part of `statistic` to the outer product of its observable and latent parts.
    pub(super) fn multiply_out(&self, statistic: &mut [f64]) {
        let parts = self.parts_mut(statistic);
        for (column, z) in
            parts.interaction.chunks_exact_mut(self.shape().0.max(1)).zip(&*parts.latent)
        {
            (column.iter_mut().zip(&*parts.observable)).for_each(|(out, x)| *out = x * z);
        }
    }
}

impl<Obs: ExponentialFamily, Lat: ExponentialFamily, I: Coupling<Obs, Lat>> Manifold
    for Harmonium<Obs, Lat, I>
{
    fn dim(&self) -> usize {
        let (rows, columns) = self.shape();
        (rows.saturating_mul(columns))
            .saturating_add(self.observable.dim())
            .saturating_add(self.latent.dim())
    }

    fn validate(&self) -> Result<()> {
        self.observable.validate()?;
        self.latent.validate().map_err(|error| {
            error.with_reason(format!("in the latent family, {}", error.reason()), true)
        })
    }
}

impl<Obs: ExponentialFamily, Lat: ExponentialFamily, I: Coupling<Obs, Lat>> ExponentialFamily
    for Harmonium<Obs, Lat, I>
{
    fn width(&self) -> usize {
        self.observable.width().saturating_add(self.latent.width())
    }

    fn column_schema(&self) -> Option<&crate::data::Schema> {
        self.observable.column_schema()
    }

    fn support(&self, column: usize) -> Support {
        match column.checked_sub(self.observable.width()) {
            None => self.observable.support(column),
            Some(column) => self.latent.support(column),
        }
    }

    fn statistic(&self, row: &[f64], out: &mut [f64]) {
        let ((x, z), parts) = (row.split_at(self.observable.width()), self.parts_mut(out));
        self.observable.statistic(x, parts.observable);
        self.latent.statistic(z, parts.latent);
        self.multiply_out(out);
    }

    fn log_base_measure(&self, row: &[f64]) -> f64 {
        let (x, z) = row.split_at(self.observable.width());
        self.observable.log_base_measure(x) + self.latent.log_base_measure(z)
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        I::allows(self, theta)
    }

    fn is_unconstrained(&self) -> bool {
        self.observable.is_unconstrained() && self.latent.is_unconstrained() && I::IS_FREE
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        let parts = self.parts(eta);
        self.observable.is_mean(parts.observable) && self.latent.is_mean(parts.latent)
    }

    fn reference(&self, theta: &mut [f64]) {
        let parts = self.parts_mut(theta);
        self.observable.reference(parts.observable);
        parts.interaction.fill(0.0);
        self.latent.reference(parts.latent);
    }
}

impl<Obs: ExponentialFamily, Lat: ExponentialFamily, I: Coupling<Obs, Lat>, T: Real>
    Point<Natural, Harmonium<Obs, Lat, I>, T>
{
    /// The observable bias `θ_x`.
    pub fn observable_bias(&self) -> &[T] {
        self.manifold().parts(self.coords()).observable
    }

    /// The interaction `Θ`.
    pub fn interaction(&self) -> nalgebra::DMatrixView<'_, T> {
        let (rows, columns) = self.manifold().shape();
        nalgebra::DMatrixView::from_slice(
            self.manifold().parts(self.coords()).interaction,
            rows,
            columns,
        )
    }

    /// The latent bias `θ_z`, which is not the prior's parameters.
    pub fn latent_bias(&self) -> &[T] {
        self.manifold().parts(self.coords()).latent
    }
}
