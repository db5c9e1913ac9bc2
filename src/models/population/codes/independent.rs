//! Neurons that are independent given the stimulus.

use nalgebra::{DMatrix, DMatrixView, DVector};
use rand::{Rng, RngExt};

use super::{Code, Neuron, Readout, compute_log_base_measures, read_trials};
use crate::data::{Observations, Row};
use crate::distributions::Poisson;
use crate::error::{in_range, require_count, require_positive};
use crate::family::{
    ExponentialFamily, Legendre, Mean, Natural, Standard, read_supported, sample_size,
};
use crate::geometry::{Affine, AffineMap, Manifold, Point, Replicated, Transition};
use crate::harmonium::Harmonium;
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::special::times;
use crate::numeric::{MAX_SIZE, require_size};
use crate::population::Grid;
use crate::population::Responses;
use crate::population::origin::CentredCoefficients;
use crate::population::trials::{Stimuli, Trials};
use crate::{Error, ErrorKind, Result};

/// A linear probabilistic population code: given a stimulus `x` from the family `S`, independent
/// neurons from the family `N` with natural parameters `θ + Θ·s(x)`.
///
/// For Poisson neurons those are the logarithms of the tuning curves. It is the likelihood of a
/// [`Harmonium`].
///
/// ```
/// use goal::prelude::*;
///
/// let code = PopulationCode::von_mises(&[0.0, 2.0, 4.0], 1.5, 10.0)?;
/// assert_relative_eq!(code.rates(2.0)?[1], 10.0 * 1.5_f64.exp(), epsilon = 1e-12);
/// assert_eq!(code.respond(&[0.1, 0.2], &mut seeded(0))?.shape(), (2, 3));
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "LPPC", alias = "GLM", alias = "linear-nonlinear")]
pub struct PopulationCode<S, N = Poisson> {
    map: AffineMap<Mean, S, Natural, Replicated<N>>,
    /// The same tuning relative to an origin, which avoids cancellation if the stimuli are far from zero.
    pub(in crate::models::population) centred: Option<CentredCoefficients>,
}

impl<S: ExponentialFamily, N: Neuron> PartialEq for PopulationCode<S, N> {
    fn eq(&self, other: &Self) -> bool {
        self.map == other.map && self.centred == other.centred
    }
}

impl<S: ExponentialFamily, N: Neuron> PopulationCode<S, N> {
    /// The code with these `coefficients`: a row for each neuron, which holds its bias and then its
    /// weight on each statistic of the stimulus. A Conway-Maxwell-Poisson neuron has `-ν` last.
    ///
    /// Bernoulli or binomial neurons on a normal family of known covariance, whose statistic is the
    /// stimulus itself, are linear-nonlinear neurons with a logistic transfer function.
    pub fn new(stimulus: S, neuron: N, coefficients: &DMatrix<f64>) -> Result<Self> {
        stimulus.validate()?;
        let (neurons, term_count, neuron_dim) =
            (coefficients.nrows(), stimulus.dim() + 1, neuron.dim());
        require_size("the number of neurons", neurons)?;
        require_count(
            "coefficients for each neuron",
            term_count + neuron_dim - 1,
            coefficients.ncols(),
        )?;
        neuron.validate()?;
        crate::error::require_all_finite("coefficients", coefficients.as_slice())?;
        let entry = |i: usize, j: usize| match (i % neuron_dim, j) {
            (0, _) => coefficients[(i / neuron_dim, j)],
            (_, 0) => coefficients[(i / neuron_dim, term_count)],
            _ => 0.0,
        };
        let matrix = DMatrix::from_fn(neurons * neuron_dim, term_count, entry);
        let manifold = Affine(stimulus, Replicated::new(neuron, neurons));
        Ok(Self { map: Point::new_unchecked(manifold, matrix.as_slice().into()), centred: None })
    }

    pub(in crate::models::population) fn with_centred(
        self,
        centred: Option<CentredCoefficients>,
    ) -> Self {
        Self { centred, ..self }
    }

    /// The coefficients, as [`new`](Self::new) takes them.
    pub fn coefficients(&self) -> DMatrix<f64> {
        let (matrix, neuron_dim) = (self.matrix(), self.neuron().dim());
        DMatrix::from_fn(self.neurons(), matrix.ncols() + neuron_dim - 1, |i, j| {
            match j < matrix.ncols() {
                true => matrix[(i * neuron_dim, j)],
                false => matrix[(i * neuron_dim + 1, 0)],
            }
        })
    }

    /// The family of the stimulus.
    pub fn stimulus(&self) -> &S {
        &self.map.manifold().0
    }

    /// The number of neurons.
    pub fn neurons(&self) -> usize {
        self.population().copies()
    }

    pub(in crate::models::population) fn neuron(&self) -> N {
        *self.population().factor()
    }

    pub(crate) fn population(&self) -> &Replicated<N> {
        &self.map.manifold().1
    }

    /// `[θ | Θ]`.
    pub(crate) fn matrix(&self) -> DMatrixView<'_, f64> {
        DMatrixView::from_slice(
            self.map.coords(),
            self.population().dim(),
            self.stimulus().dim() + 1,
        )
    }

    /// The affine map from `s(x)` to the neurons' natural parameters.
    pub fn likelihood_map(&self) -> &AffineMap<Mean, S, Natural, Replicated<N>> {
        &self.map
    }

    /// The harmonium with this likelihood and this latent bias, which is the prior only if the
    /// tuning curves have a constant sum.
    pub fn harmonium<C>(
        &self,
        bias: &Point<C, S>,
    ) -> Result<Point<Natural, Harmonium<Replicated<N>, S>>>
    where
        S: Transition<C, Natural>,
    {
        crate::geometry::require_same(self.stimulus(), bias.manifold())?;
        let harmonium = Harmonium::new(*self.population(), self.stimulus().clone());
        harmonium.natural([self.map.coords(), bias.to::<Natural>()?.coords()].concat())
    }

    /// The natural parameters `θ + Θ·s(x)`. The stimulus `x` is not validated.
    pub(super) fn compute_natural_parameters(&self, x: &[f64]) -> Vec<f64> {
        let (mut statistic, mut theta) =
            (vec![0.0; self.stimulus().dim()], self.map.offset().to_vec());
        if let Some(centred) = &self.centred {
            let count_parameters = theta.iter_mut().step_by(self.neuron().dim());
            count_parameters
                .zip(&centred.predict(self.stimulus(), x))
                .for_each(|(theta, value)| *theta = *value);
            return theta;
        }
        self.stimulus().statistic(x, &mut statistic);
        let columns = self.map.coords().chunks_exact(theta.len()).skip(1);
        for (column, &s) in columns.zip(&statistic).filter(|(_, s)| **s != 0.0) {
            add_scaled(&mut theta, s, column);
        }
        theta
    }

    /// `ψ` of the population. For Poisson neurons it is the sum of the tuning curves.
    pub(super) fn compute_log_partition(&self, theta: &[f64]) -> Result<f64> {
        let is_finite = theta.iter().all(|x| x.is_finite());
        let psi = if is_finite { self.population().log_partition(theta) } else { f64::NAN };
        in_range("the sum of the firing rates", psi)
    }

    /// The distribution of the response to one stimulus, over a window of length 1.
    pub fn at(&self, stimulus: impl Row) -> Result<Point<Standard, Replicated<N>>> {
        let theta = self.compute_natural_parameters(&read_supported(self.stimulus(), stimulus)?);
        self.compute_log_partition(&theta)?;
        self.population().natural(theta)?.to()
    }

    /// Each neuron's mean count at one stimulus: the tuning curves.
    #[doc(alias = "tuning_curves")]
    pub fn rates(&self, stimulus: impl Row) -> Result<DVector<f64>> {
        let mean = self.at(stimulus)?.to::<Mean>()?;
        let counts = mean.coords().iter().step_by(self.neuron().dim()).copied();
        Ok(DVector::from_iterator(self.neurons(), counts))
    }

    /// Draws a response to each row of `stimuli`. With Bernoulli neurons and a stimulus for each
    /// short time bin, the columns are spike trains.
    pub fn respond(
        &self,
        stimuli: &(impl Observations + ?Sized),
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<DMatrix<f64>> {
        sample_responses(self.stimulus(), self.neurons(), stimuli, |x, out| self.draw(x, rng, out))
    }

    /// Draws one count for each neuron at the stimulus `x`, into `out`.
    pub(super) fn draw(
        &self,
        x: &[f64],
        rng: &mut (impl Rng + ?Sized),
        out: &mut [f64],
    ) -> Result<()> {
        let response = self.at(x)?;
        (response.coords().chunks_exact(self.neuron().standard_count()).zip(out))
            .for_each(|(p, out)| self.neuron().draw_many(p, rng, std::slice::from_mut(out)));
        Ok(())
    }

    /// The total log-probability of the counts given their stimuli, with every constant.
    pub fn log_likelihood(
        &self,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
    ) -> Result<f64> {
        let trials = self.read_trials(stimuli, counts)?;
        Ok(sum_log_likelihood(&trials, self.neuron(), self.compute_scores(&trials)?))
    }

    /// Validates `stimuli` and `counts` against this code, and copies them.
    pub(super) fn read_trials(
        &self,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
    ) -> Result<Trials> {
        read_trials((self.stimulus(), self.neuron(), Some(self.neurons())), stimuli, counts)
    }

    /// Each trial's log-probability without the base measure, or 0 for a trial of weight zero.
    pub(in crate::models::population) fn compute_scores(
        &self,
        trials: &Trials,
    ) -> Result<Vec<f64>> {
        let (distinct, groups) = trials.stimuli.find_distinct(|row| trials.weights[row] > 0.0);
        let (mut rows, mut scores) = (trials.list_usable_rows(), vec![0.0; trials.len()]);
        let mut statistic = vec![0.0; self.population().dim()];
        rows.sort_by_key(|&row| groups[row]);
        for (x, rows) in distinct.iter().zip(rows.chunk_by(|&a, &b| groups[a] == groups[b])) {
            let theta = self.compute_natural_parameters(x);
            let psi = self.compute_log_partition(&theta).map_err(|error| error.at_row(rows[0]))?;
            for &row in rows {
                self.population().statistic(trials.response(row), &mut statistic);
                scores[row] = dot(&theta, &statistic) - trials.durations[row] * psi;
            }
        }
        Ok(scores)
    }
}

impl<S: ExponentialFamily> PopulationCode<S> {
    /// Each neuron's spike times in order, when each row of `stimuli` lasts for `duration`: a
    /// Poisson process whose rate follows the stimulus.
    pub fn spike_times(
        &self,
        stimuli: &(impl Observations + ?Sized),
        duration: f64,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<Vec<Vec<f64>>> {
        require_positive("the duration", duration)?;
        let counts = self.with_gains(&vec![duration; self.neurons()])?.respond(stimuli, rng)?;
        let limit = format_args!("at most {MAX_SIZE}");
        Error::require(
            counts.sum() <= MAX_SIZE as f64,
            "the number of spikes",
            counts.sum(),
            limit,
        )?;
        in_range("the last spike's time", duration * counts.nrows() as f64)?;
        let draw_spike_train = |counts: &[f64]| {
            let bins =
                (0..counts.len()).flat_map(|bin| std::iter::repeat_n(bin, counts[bin] as usize));
            let mut times: Vec<f64> =
                bins.map(|bin| (bin as f64 + rng.random::<f64>()) * duration).collect();
            times.sort_unstable_by(f64::total_cmp);
            times
        };
        Ok(counts.as_slice().chunks_exact(counts.nrows()).map(draw_spike_train).collect())
    }
}

impl<S: ExponentialFamily, N: Neuron> Code for PopulationCode<S, N> {
    fn neuron_count(&self) -> usize {
        self.neurons()
    }

    fn readout(&self, grid: &Grid) -> Result<Readout> {
        let mut readout = Readout::new(self.neurons(), grid.cells(), self.neuron())?;
        let mut weights = DMatrix::zeros(grid.cells(), self.neurons());
        for (cell, per_time) in readout.per_time.iter_mut().enumerate() {
            let centre = read_supported(self.stimulus(), grid.centre(cell)?);
            let theta =
                self.compute_natural_parameters(&centre.map_err(|error| error.within("the grid"))?);
            *per_time = -self.compute_log_partition(&theta)?;
            let count_parameters = theta.iter().step_by(self.neuron().dim());
            weights
                .row_mut(cell)
                .iter_mut()
                .zip(count_parameters)
                .for_each(|(out, theta)| *out = *theta);
        }
        readout.on_counts = Some(weights);
        Ok(readout)
    }
}

/// A matrix with a row for each stimulus and `neurons` columns. `draw(x, out)` writes each row.
pub(super) fn sample_responses(
    family: &impl ExponentialFamily,
    neurons: usize,
    stimuli: &(impl Observations + ?Sized),
    mut draw: impl FnMut(&[f64], &mut [f64]) -> Result<()>,
) -> Result<DMatrix<f64>> {
    let stimuli = Stimuli::of(family, stimuli)?;
    let mut values = vec![0.0; sample_size(stimuli.rows().len(), neurons)?];
    for (row, (x, out)) in stimuli.rows().zip(values.chunks_exact_mut(neurons)).enumerate() {
        let missing =
            || Error::new(ErrorKind::NonFiniteInput, "a missing stimulus has no response");
        x.ok_or_else(missing).and_then(|x| draw(x, out)).map_err(|error| error.at_row(row))?;
    }
    Ok(DMatrix::from_row_slice(stimuli.rows().len(), neurons, &values))
}

/// The weighted sum over `trials` of their `scores` plus their log base measures.
pub(super) fn sum_log_likelihood(trials: &Trials, neuron: impl Neuron, scores: Vec<f64>) -> f64 {
    let terms = scores.into_iter().zip(compute_log_base_measures(neuron, trials));
    terms
        .zip(&trials.weights)
        .map(|((score, base), &weight)| times(weight, score + base))
        .sum::<f64>()
        * trials.weight_unit
}
