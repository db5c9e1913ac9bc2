//! Link functions: maps from unconstrained (free) coordinates to the natural parameters of a family.

mod normal;
mod products;
mod simple;

use smallvec::SmallVec;

pub(super) use products::both;

use crate::family::{ExponentialFamily, Parametrized};
use crate::network::transfer::Transfer;
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::{Dual, Scalar, filled, zeros};
use crate::{Error, Result};

pub(super) type DualBuffer = SmallVec<Dual, 12>;

/// Whether the natural parameters `theta` are finite and in the domain of `family`.
pub(super) fn is_proper(family: &impl ExponentialFamily, theta: &[f64]) -> bool {
    theta.iter().all(|x| x.is_finite()) && family.is_natural(theta)
}

/// A view of the columns from `first` on of a row-major matrix of training targets, with rows of length `stride`.
#[derive(Clone, Copy, Debug)]
pub struct Targets<'a> {
    pub(super) values: &'a [f64],
    pub(super) stride: usize,
    pub(super) first: usize,
}

impl<'a> Targets<'a> {
    /// Iterates over the rows, each as the first `column_count` values of this view.
    fn rows(self, column_count: usize) -> impl ExactSizeIterator<Item = &'a [f64]> + Clone {
        self.values.chunks_exact(self.stride).map(move |row| &row[self.first..][..column_count])
    }

    /// The same view without its first `column_count` columns: the targets of a later factor of a product.
    fn skip_columns(self, column_count: usize) -> Self {
        Self { first: self.first + column_count, ..self }
    }
}

/// A family that can be a layer of a network.
///
/// A layer's affine map gives *free* coordinates, which may be any numbers, and the link takes those to
/// natural parameters. If all natural parameters are allowed, `impl Link for Yours {}` is enough.
/// Otherwise write `constrain` and its inverse.
///
/// | Family | Free coordinates |
/// |---|---|
/// | Categorical | A logit for each category |
/// | Normal, log-normal | The mean, and the log of the variance |
/// | Full normal | The mean, and `-log D` and `L` of the precision `L D Lᵀ` |
/// | Exponential, gamma | The log of any shape, and that of the mean |
/// | Beta, Dirichlet | The logs of the concentrations |
/// | Geometric, negative binomial | The log of the mean over `r` |
/// | Conway-Maxwell-Poisson | `log(λ) / ν` and `log ν` |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a layer of a network",
    note = "a `Parametrized` family whose natural parameters are all allowed can be after `impl Link for {Self} {{}}`"
)]
pub trait Link: Parametrized {
    /// The number of free coordinates.
    fn free_count(&self) -> usize {
        self.dim()
    }

    /// Writes the natural parameters.
    fn constrain<S: Scalar>(&self, free: &[S], theta: &mut [S]) {
        theta.copy_from_slice(free);
    }

    /// Writes free coordinates that give the natural parameters `theta`.
    fn unconstrain<S: Scalar>(&self, theta: &[S], free: &mut [S]) {
        free.copy_from_slice(theta);
    }

    /// The activation function of a hidden layer of this family (its map from free coordinates to mean
    /// parameters), if that is one of the elementwise functions with a SIMD kernel: identity, logistic, `tanh`
    /// or `exp`. With `None`, the layer calls `constrain` and `forward` on each row instead.
    #[doc(hidden)]
    fn transfer(&self) -> Option<Transfer> {
        self.is_logistic().then_some(Transfer::Logistic)
    }

    /// Applies the chain rule through `constrain` at `free`: converts `differential`, a gradient with respect
    /// to the natural parameters, to the gradient `out` with respect to the free coordinates.
    #[doc(hidden)]
    fn pull_back(&self, free: &[f64], differential: &[f64], out: &mut [f64]) {
        let mut theta: DualBuffer = filled(0.0.into(), self.dim());
        let inner_product = |free: &[Dual]| {
            self.constrain(free, &mut theta);
            theta.iter().zip(differential).map(|(&theta, &derivative)| theta * derivative).sum()
        };
        crate::numeric::gradient(inner_product, free, out);
    }

    /// Returns `-log p(y)` at `free`, and writes its gradient with respect to `free` to `differential`.
    /// If the distribution is improper, this default returns infinity and does not write `differential`.
    #[doc(hidden)]
    fn loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64 {
        let [mut theta, mut residual, mut statistic] = [(); 3].map(|()| zeros(self.dim()));
        self.constrain(free, &mut theta);
        if !is_proper(self, &theta) {
            return f64::INFINITY;
        }
        self.forward(&theta, &mut residual);
        self.statistic(y, &mut statistic);
        add_scaled(&mut residual, -1.0, &statistic);
        self.pull_back(free, &residual, differential);
        self.log_partition(&theta) - dot(&theta, &statistic) - self.log_base_measure(y)
    }

    /// Converts the free coordinates `free` to the standard coordinates `p`.
    #[doc(hidden)]
    fn standard_from_free(&self, free: &[f64], p: &mut [f64]) {
        let mut theta = zeros(self.dim());
        self.constrain(free, &mut theta);
        self.standard_from_natural(&theta, p);
    }

    /// Fits one distribution to all the `targets`, ignoring the network's inputs, and writes its free
    /// coordinates to `free`. By default it matches the mean of the sufficient statistic.
    #[doc(hidden)]
    fn centre(&self, targets: Targets<'_>, free: &mut [f64]) -> Result<()> {
        let (rows, [mut eta, mut theta]) =
            (targets.rows(self.width()), [(); 2].map(|()| zeros(self.dim())));
        let row_count = rows.len() as f64;
        for y in rows {
            self.statistic(y, &mut theta);
            add_scaled(&mut eta, row_count.recip(), &theta);
        }
        // Add one pseudo-observation of the reference distribution, so that no discrete value has probability 0.
        if (0..self.width()).all(|j| self.support(j).is_discrete()) {
            let mut baseline = zeros(self.dim());
            self.reference(&mut theta);
            self.forward(&theta, &mut baseline);
            eta.iter_mut()
                .zip(&baseline)
                .for_each(|(eta, baseline)| *eta += (baseline - *eta) / (row_count + 1.0));
        }
        self.backward(&eta, &mut theta)
            .map_err(|_| Error::no_maximum().at_column(targets.first))?;
        self.unconstrain(&theta, free);
        Ok(())
    }

    /// Computes the offset and scale that standardize each output of a network for training.
    ///
    /// `free` receives the offsets: the fit of `centre` to all the `targets`. `scales[j]` receives the root mean
    /// square over the targets of the loss gradient in `free[j]`, divided by the Fisher information of `free[j]`.
    /// For the mean of a normal, that is the standard deviation of the targets. The scale is 1 if every column
    /// is discrete, or if that ratio is zero, subnormal or not finite.
    #[doc(hidden)]
    fn estimate_output_scales(
        &self,
        targets: Targets<'_>,
        free: &mut [f64],
        scales: &mut [f64],
    ) -> Result<()> {
        self.centre(targets, free)?;
        scales.fill(1.0);
        if (0..self.width()).all(|j| self.support(j).is_discrete()) {
            return Ok(());
        }
        let [mut mean_squared_gradients, mut derivative, mut basis_vector] =
            [(); 3].map(|()| zeros::<f64>(free.len()));
        let rows = targets.rows(self.width());
        for y in rows.clone() {
            self.loss(free, y, &mut derivative);
            mean_squared_gradients
                .iter_mut()
                .zip(&derivative)
                .for_each(|(sum, derivative)| *sum += derivative * derivative / rows.len() as f64);
        }
        for (j, scale) in scales.iter_mut().enumerate() {
            // Afterwards `derivative[j]` is diagonal entry `j` of the Fisher information.
            basis_vector[j] = 1.0;
            self.metric_mul(free, &basis_vector, &mut derivative);
            basis_vector[j] = 0.0;
            *scale = Some(mean_squared_gradients[j].sqrt() / derivative[j])
                .filter(|scale| scale.is_normal())
                .unwrap_or(1.0);
        }
        Ok(())
    }

    /// Writes to `out` the product of `v` and the Fisher information matrix in the free coordinates, at `free`.
    #[doc(hidden)]
    fn metric_mul(&self, free: &[f64], v: &[f64], out: &mut [f64]) {
        let mut mean_change = zeros(self.dim());
        push_forward(self, free, v, &mut mean_change);
        self.pull_back(free, &mean_change, out);
    }
}

/// Writes to `out` the directional derivative of the mean parameters at `free`, along `v`.
pub(super) fn push_forward(family: &impl Link, free: &[f64], v: &[f64], out: &mut [f64]) {
    let dual_free: DualBuffer = free.iter().zip(v).map(|(&free, &v)| Dual::new(free, v)).collect();
    let mut theta: DualBuffer = filled(0.0.into(), family.dim());
    family.constrain(&dual_free, &mut theta);
    let [theta_values, theta_tangent]: [crate::numeric::Buffer; 2] =
        [theta.iter().map(|x| x.re).collect(), theta.iter().map(|x| x.eps).collect()];
    family.fisher_mul(&theta_values, &theta_tangent, out);
}
