//! A population code with a latent stimulus.

use std::f64::consts::TAU;

use nalgebra::{DMatrix, DVector};

use super::LatentSpace;
use super::bound::Bound;
use super::curves::Curves;
use super::space::Quadrature;
use super::spikes::Spikes;
use crate::error::{in_range, require_all_finite, require_count, require_each};
use crate::numeric::{parallel, require_size};
use crate::population::{PopulationCode, Responses};
use crate::{Error, Result};

pub(super) const MAX_CONCENTRATION: f64 = 1e6;

/// Poisson neurons that are tuned to a latent variable, with the rectification that gives its posterior.
///
/// A row of counts `n` of some `duration` gives each axis the log-potential `nᵀΘ s(z) - duration ρ(z)`. The
/// rectification `ρ` has a value at each node of the axis. With one axis, the best `ρ` is the sum of the tuning
/// curves, and the posterior is then exact on the nodes.
///
/// If the code has [`concentrations`](Self::concentrations), the rows of a [`Series`](crate::data::Series) follow a
/// Markov chain. The rows of any other table are independent.
#[derive(Clone, Debug, PartialEq)]
pub struct LatentCode {
    pub(super) code: PopulationCode<LatentSpace>,
    pub(super) rectification: DMatrix<f64>,
    pub(super) concentrations: Vec<f64>,
}

/// A lower bound on a [`LatentCode`]'s log-likelihood, and its partial derivatives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BoundGradient {
    /// The bound: the total over the rows, with every constant.
    pub lower_bound: f64,
    /// By the code's [`coefficients`](PopulationCode::coefficients).
    pub coefficients: DMatrix<f64>,
    /// By the [`rectification`](LatentCode::rectification).
    pub rectification: DMatrix<f64>,
    /// By the logarithm of each of the [`concentrations`](LatentCode::concentrations).
    pub log_concentrations: Vec<f64>,
}

/// The posterior of a latent variable at each row of some counts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LatentPosterior {
    /// The means, with a column for each axis. An angle has its mean direction, from 0 to 2π.
    pub means: DMatrix<f64>,
    /// The variances. An angle has twice its circular variance, which is near its variance if that is small.
    pub variances: DMatrix<f64>,
    /// For each axis, the probabilities, with a column for each of the [`nodes`](LatentCode::nodes).
    pub probabilities: Vec<DMatrix<f64>>,
}

impl LatentCode {
    /// The model of independent rows with these tuning curves, and `node_count` nodes on each axis: a multiple of 8
    /// from 16 to 512. Each axis's rectification is the sum of the curves, averaged over the other axes.
    pub fn new(code: PopulationCode<LatentSpace>, node_count: usize) -> Result<Self> {
        require_size("the neurons times the nodes", code.neurons().saturating_mul(node_count))?;
        let quadrature = Quadrature::new(*code.stimulus(), node_count)?;
        let rectification =
            Curves::new(&quadrature, &code.coefficients().transpose())?.sum_along_axes();
        in_range("the sum of the firing rates", rectification.sum())?;
        Ok(Self { code, rectification, concentrations: Vec::new() })
    }

    /// The same model with this `rectification`, which has a row for each node and a column for each axis.
    pub fn with_rectification(self, rectification: &DMatrix<f64>) -> Result<Self> {
        let (node_count, axis_count) = self.rectification.shape();
        require_count(
            "rows in the rectification, one for each node",
            node_count,
            rectification.nrows(),
        )?;
        require_count(
            "columns in the rectification, one for each axis",
            axis_count,
            rectification.ncols(),
        )?;
        require_all_finite("rectification", rectification.as_slice())?;
        Ok(Self { rectification: rectification.clone(), ..self })
    }

    /// The same model with a prior over time, whose steps along each axis have these `concentrations`.
    ///
    /// A step on a circle is von Mises. On a line it is normal, with the variance `1 / (1 + concentration)` and the mean
    /// that preserves the prior. With probability 1e-6, a step draws from the prior instead.
    pub fn with_concentrations(self, concentrations: impl AsRef<[f64]>) -> Result<Self> {
        let (concentrations, axis_count) = (concentrations.as_ref(), self.rectification.ncols());
        require_count("concentrations, one for each axis", axis_count, concentrations.len())?;
        require_each("concentration", concentrations, |name, value| {
            Error::require((0.0..=MAX_CONCENTRATION).contains(&value), name, value, "from 0 to 1e6")
        })?;
        Ok(Self { concentrations: concentrations.to_vec(), ..self })
    }

    /// The tuning curves.
    pub fn code(&self) -> &PopulationCode<LatentSpace> {
        &self.code
    }

    /// `ρ`, with a row for each node and a column for each axis.
    pub fn rectification(&self) -> &DMatrix<f64> {
        &self.rectification
    }

    /// The concentration of a step in time along each axis. It is empty if there is no prior over time.
    pub fn concentrations(&self) -> &[f64] {
        &self.concentrations
    }

    /// The equally spaced nodes of every axis: from 0 to 2π on a circle, and within ±5 on a line.
    pub fn nodes(&self) -> DVector<f64> {
        self.create_quadrature().nodes
    }

    fn create_quadrature(&self) -> Quadrature {
        Quadrature::new(*self.code.stimulus(), self.rectification.nrows())
            .expect("the constructors validate the number of nodes")
    }

    /// Validates `counts`, and tabulates the model for them.
    fn bind<'a>(
        &self,
        quadrature: &'a Quadrature,
        counts: &(impl Responses + ?Sized),
    ) -> Result<(Bound<'a>, Spikes)> {
        let spikes = Spikes::read(counts, Some(self.code.neurons()))?;
        let curves = Curves::new(quadrature, &self.code.coefficients().transpose())?;
        let concentrations = if spikes.is_series { &self.concentrations[..] } else { &[] };
        Ok((
            Bound::new(quadrature, curves, Some(self.rectification.clone()), concentrations)?,
            spikes,
        ))
    }

    /// The variational lower bound on the log-likelihood of `counts`: the total over the rows, with every constant.
    #[doc(alias = "elbo")]
    pub fn compute_lower_bound(&self, counts: &(impl Responses + ?Sized)) -> Result<f64> {
        Ok(self.compute_bound_gradient(counts)?.lower_bound)
    }

    /// The lower bound with its gradient.
    pub fn compute_bound_gradient(
        &self,
        counts: &(impl Responses + ?Sized),
    ) -> Result<BoundGradient> {
        let quadrature = self.create_quadrature();
        let (bound, spikes) = self.bind(&quadrature, counts)?;
        let (lower_bound, sums) = bound.evaluate(&spikes)?;
        let coefficients = bound.compute_coefficient_gradient(&spikes.totals, &sums).transpose();
        in_range("the gradient", coefficients.sum())?;
        let log_concentrations = sums.iter().map(|sums| sums.concentration_gradient);
        let log_concentrations = log_concentrations.take(self.concentrations.len()).collect();
        let columns = Vec::from_iter(sums.into_iter().map(|sums| sums.rectification_gradient));
        let rectification = DMatrix::from_columns(&columns);
        Ok(BoundGradient { lower_bound, coefficients, rectification, log_concentrations })
    }

    /// The posterior at each row of `counts`. Under a prior over time, it is given all the rows of that sequence.
    #[doc(alias = "transform", alias = "decode")]
    pub fn infer_latents(&self, counts: &(impl Responses + ?Sized)) -> Result<LatentPosterior> {
        let quadrature = self.create_quadrature();
        let (bound, spikes) = self.bind(&quadrature, counts)?;
        let (row_count, (node_count, axis_count)) =
            (spikes.count_rows(), self.rectification.shape());
        let size = row_count.saturating_mul(self.rectification.len());
        require_size("the rows times the nodes of all axes", size)?;
        let [mut means, mut variances] = [(); 2].map(|()| DMatrix::zeros(row_count, axis_count));
        let mut probabilities = vec![DMatrix::zeros(row_count, node_count); axis_count];
        for (axis, probabilities) in probabilities.iter_mut().enumerate() {
            let mut first_row = 0;
            for posterior in parallel::map(&spikes.blocks, |block| bound.infer_axis(axis, block)) {
                let block = posterior?.probabilities;
                probabilities.rows_mut(first_row, block.ncols()).tr_copy_from(&block);
                first_row += block.ncols();
            }
            let moments = &*probabilities * quadrature.statistics.columns(0, 2);
            for row in 0..row_count {
                let (first, second) = (moments[(row, 0)], moments[(row, 1)]);
                let (mean, variance) = match quadrature.space.is_line() {
                    true => (first, second - first * first),
                    false => (second.atan2(first).rem_euclid(TAU), 2.0 - 2.0 * first.hypot(second)),
                };
                (means[(row, axis)], variances[(row, axis)]) = (mean, variance.max(0.0));
            }
        }
        Ok(LatentPosterior { means, variances, probabilities })
    }
}
