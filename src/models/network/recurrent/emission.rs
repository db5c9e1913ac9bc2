//! The recurrent cell that learns its emission together with the network.

use super::columns::{Coefficients, Reference};
use super::direct::Direct;
use super::discount_filter::{MAX_STEP_COUNT, select_discount};
use super::loadings::{compute_column_moments, estimate_loadings};
use super::{
    BeliefParameterization, Chains, EmissionColumn, LearnedFilter, NeuralFilter, RecurrentCell,
    Sizes, StepGradients, StepInputs,
};
use crate::data::Support;
use crate::error::in_range;
use crate::family::ExponentialFamily;
use crate::geometry::{Affine, Manifold, Point, Replicated};
use crate::harmonium::{Full, Likelihood, Rectification};
use crate::network::links::{DualBuffer, is_proper};
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::{Buffer, Dual, SeededRng, filled, require_size, zeros};
use crate::{Error, Result};

/// A recurrent cell like that of [`NeuralFilter::direct`], whose emission is among its parameters.
///
/// An observation adds its message to the prediction `p`, which gives the posterior `q`. The objective of a step is
/// `E_q log p(x | z) - KL(q ‖ p)`. That is a lower bound on the log-density of `x`, and equals it if the emission is
/// exactly rectified.
#[derive(Clone, Debug)]
pub struct EmissionCell<N, S> {
    pub(super) observable: Replicated<N>,
    pub(super) family: S,
    pub(super) direct: Direct,
    /// The centre and the scale that standardize each continuous column. They are 0 and 1 for a discrete one.
    pub(super) column_scales: Vec<[f64; 2]>,
    pub(super) reference: Reference,
    /// The bias and the weights of each standardized column, and then `ρ` and `ρ₀` of all the columns.
    pub(super) coefficients: Vec<f64>,
}

impl<N: EmissionColumn<S>, S: BeliefParameterization> NeuralFilter<EmissionCell<N, S>> {
    /// A filter that learns both its dynamics and its emission, from the families of the observations and of the state.
    /// [`EmissionColumn`] lists the pairs.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let path: Vec<f64> = (0..3000).map(|t| 2.0 * (f64::from(t) / 30.0).sin()).collect();
    /// let neurons = PopulationCode::gaussian(&[-3.0, -1.5, 0.0, 1.5, 3.0], 1.0, 1.0)?;
    /// let counts = neurons.respond(&path, &mut seeded(0))?;
    ///
    /// let filter = NeuralFilter::new(Replicated::new(Poisson, 5), Normal)?.fit(&counts)?.model;
    /// // The state is the position, up to an affine map.
    /// let means = filter.filter(&counts)?.means()?;
    /// let (state, path) = (means.add_scalar(-means.mean()), DVector::from_vec(path));
    /// assert!(state.normalize().dot(&path.normalize()).abs() > 0.9);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn new(observable: Replicated<N>, state: S) -> Result<Self> {
        EmissionCell::new(observable, state).map(Self::of)
    }
}

impl<N: EmissionColumn<S>, S: BeliefParameterization> LearnedFilter<EmissionCell<N, S>> {
    /// The learned emission, in the units of the data.
    pub fn emission(&self) -> Result<Likelihood<Replicated<N>, S, Full>> {
        let cell = &self.cell;
        let (row_count, bias_count) = (cell.observable.dim(), cell.observable.factor().dim());
        let ((rho, constant), mut coords) =
            (cell.get_rectification(), vec![0.0; row_count * (cell.family.dim() + 1)]);
        let mut rectification = Rectification { rho: rho.to_vec(), constant };
        for (i, ((bias, weights), &[centre, scale])) in
            cell.columns().zip(&cell.column_scales).enumerate()
        {
            // This substitutes `(x - centre) / scale` into the linear term and any quadratic one.
            let (shift, quadratic) = (centre / scale, bias.get(1).copied().unwrap_or(0.0));
            let natural = [(bias[0] - 2.0 * quadratic * shift) / scale, quadratic / scale / scale];
            coords[i * bias_count..][..bias_count].copy_from_slice(&natural[..bias_count]);
            let entries = coords[row_count + i * bias_count..].iter_mut().step_by(row_count);
            entries.zip(weights).for_each(|(entry, weight)| *entry = weight / scale);
            add_scaled(&mut rectification.rho, shift, weights);
            rectification.constant += (bias[0] - quadratic * shift) * shift;
        }
        in_range(
            "the rectification",
            rectification.constant + rectification.rho.iter().sum::<f64>(),
        )?;
        let map = Point::new(Affine(cell.family.clone(), cell.observable.clone()), coords)?;
        Ok(Likelihood::approximate(&map, rectification))
    }
}

/// The natural parameters in one step.
struct StepBeliefs {
    message: Buffer,
    prediction: Buffer,
    /// The sum of the other two, or the prediction if `is_skipped`.
    posterior: Buffer,
    /// Whether the message would take half of the prediction's precision or more. Only an approximate `ρ` can do that,
    /// and the bound falls without limit as the posterior nears an improper one.
    is_skipped: bool,
}

impl StepBeliefs {
    /// The message that the posterior has received.
    fn get_update(&self) -> Buffer {
        if self.is_skipped { zeros(self.message.len()) } else { self.message.clone() }
    }
}

/// An encoded observation is the observation followed by a 1, or all zeros if it is missing.
impl<N: EmissionColumn<S>, S: BeliefParameterization> EmissionCell<N, S> {
    pub(super) fn new(observable: Replicated<N>, family: S) -> Result<Self> {
        observable.validate()?;
        family.validate()?;
        require_size("the number of the state's statistics", family.dim())?;
        let weight_count =
            observable.copies().saturating_mul(family.free_count().saturating_add(2));
        require_size(
            "the number of columns times the number of the state's statistics",
            weight_count,
        )?;
        let (reference, direct) = (Reference::new(&family)?, Direct::new(&family, None));
        Ok(Self {
            observable,
            family,
            direct,
            column_scales: Vec::new(),
            reference,
            coefficients: Vec::new(),
        })
    }

    /// The numbers of shared parameters and of coefficients in one column.
    fn get_column_sizes(&self) -> [usize; 2] {
        let (column, Reference { locations, spreads, .. }) =
            (self.observable.factor(), &self.reference);
        let spread_count = if N::IS_EXACT { 0 } else { spreads.len() };
        [column.free_count() + locations.len() + spread_count, column.dim() + self.family.dim()]
    }

    /// The bias and the weights of each column.
    fn columns(&self) -> impl Iterator<Item = (&[f64], &[f64])> {
        let rows = self
            .coefficients
            .chunks_exact(self.get_column_sizes()[1])
            .take(self.observable.copies());
        rows.map(|row| row.split_at(self.observable.factor().dim()))
    }

    /// `ρ` and `ρ₀`.
    fn get_rectification(&self) -> (&[f64], f64) {
        let last = self.coefficients.len() - 1;
        (&self.coefficients[last - self.family.dim()..last], self.coefficients[last])
    }

    /// The bias, the weights, `ρ` and `ρ₀` of the column with the shared parameters `free`.
    fn expand_column(&self, free: &[Dual]) -> DualBuffer {
        let (column, dim) = (self.observable.factor(), self.family.dim());
        let mut values: DualBuffer = filled(0.0.into(), column.dim() + 2 * dim + 1);
        let (bias, others) = values.split_at_mut(column.dim());
        let (weights, others) = others.split_at_mut(dim);
        let (rho, constant) = others.split_at_mut(dim);
        let out = Coefficients { bias, weights, rho, constant: &mut constant[0] };
        column.write_coefficients(&self.family, &self.reference, free, out);
        values
    }

    /// The standardized value of each column in `encoding`.
    fn standardize(&self, encoding: &[f64]) -> impl Iterator<Item = f64> {
        encoding.iter().zip(&self.column_scales).map(|(x, [centre, scale])| (x - centre) / scale)
    }

    fn is_observed(&self, encoding: &[f64]) -> bool {
        encoding[self.observable.copies()] > 0.0
    }

    fn compute_message(&self, encoding: &[f64]) -> Buffer {
        let mut message = zeros(self.family.dim());
        if self.is_observed(encoding) {
            add_scaled(&mut message, -1.0, self.get_rectification().0);
            let columns = self.standardize(encoding).zip(self.columns());
            columns.for_each(|(x, (_, weights))| add_scaled(&mut message, x, weights));
        }
        message
    }

    fn compute_beliefs(&self, inputs: StepInputs<'_>) -> StepBeliefs {
        let (message, mut prediction) =
            (self.compute_message(inputs.encoding), zeros(self.family.dim()));
        self.direct.predict(&self.family, inputs, &mut prediction);
        let add_message = |factor: f64| -> Buffer {
            prediction
                .iter()
                .zip(&message)
                .map(|(theta, message)| theta + factor * message)
                .collect()
        };
        let is_skipped = !is_proper(&self.family, &add_message(2.0));
        let posterior = if is_skipped { prediction.clone() } else { add_message(1.0) };
        StepBeliefs { message, prediction, posterior, is_skipped }
    }

    /// Calls `visit` with each Poisson column's index, its expected rate under `posterior`, and the natural parameters
    /// of `posterior` after one of its spikes.
    fn for_each_rate(&self, posterior: &[f64], mut visit: impl FnMut(usize, f64, &[f64])) {
        let (psi, mut tilted) = (self.family.log_partition(posterior), Buffer::from(posterior));
        for (i, (bias, weights)) in self.columns().enumerate() {
            (tilted.iter_mut().zip(posterior).zip(weights))
                .for_each(|((sum, theta), weight)| *sum = theta + weight);
            visit(i, (bias[0] + self.family.log_partition(&tilted) - psi).exp(), &tilted);
        }
    }

    /// Adds the gradient of an observed step's loss in the coefficients to `out`, apart from their effect on the
    /// message. Returns its gradients in the prediction and in the message.
    fn differentiate_loss(
        &self,
        encoding: &[f64],
        beliefs: &StepBeliefs,
        out: &mut [f64],
    ) -> [Buffer; 2] {
        let (family, column, width) =
            (&self.family, self.observable.factor(), self.get_column_sizes()[1]);
        let (rows, rectification) = out.split_at_mut(self.observable.copies() * width);
        let mut statistic = zeros(column.dim());
        for (x, row) in self.standardize(encoding).zip(rows.chunks_exact_mut(width)) {
            column.statistic(&[x], &mut statistic);
            add_scaled(row, -1.0, &statistic);
        }
        let [mut eta, mut buffer, mut residual_gradient] = [(); 3].map(|()| zeros(family.dim()));
        family.forward(&beliefs.posterior, &mut eta);
        if N::IS_EXACT {
            rectification[family.dim()] += 1.0;
        } else {
            family.fisher_mul(&beliefs.posterior, self.get_rectification().0, &mut buffer);
            add_scaled(&mut residual_gradient, -1.0, &buffer);
            add_scaled(rectification, -1.0, &eta);
            self.for_each_rate(&beliefs.posterior, |i, rate, tilted| {
                family.forward(tilted, &mut buffer);
                rows[i * width] += rate;
                add_scaled(&mut rows[i * width + 1..], rate, &buffer);
                add_scaled(&mut residual_gradient, rate, &buffer);
                add_scaled(&mut residual_gradient, -rate, &eta);
            });
        }
        let mut message_gradient: Buffer = eta.iter().map(|eta| -eta).collect();
        if beliefs.is_skipped {
            family.fisher_mul(&beliefs.prediction, &beliefs.message, &mut buffer);
            add_scaled(&mut residual_gradient, -1.0, &buffer);
            return [residual_gradient, message_gradient];
        }
        add_scaled(&mut message_gradient, 1.0, &residual_gradient);
        family.forward(&beliefs.prediction, &mut buffer);
        add_scaled(&mut buffer, 1.0, &message_gradient);
        [buffer, message_gradient]
    }
}

impl<N: EmissionColumn<S>, S: BeliefParameterization> RecurrentCell for EmissionCell<N, S> {
    type Belief = S;

    const SUPPORTS_CONTRASTIVE: bool = false;

    fn belief(&self) -> &S {
        &self.family
    }

    fn sizes(&self) -> Sizes {
        let (observed, outputs, features) =
            (self.observable.copies(), self.family.free_count(), self.direct.features);
        let [shared, derived] = self.get_column_sizes().map(|size| size * observed);
        let (state, derived) = (features + outputs, derived + self.family.dim() + 1);
        Sizes { observed, encoding: observed + 1, state, features, outputs, shared, derived }
    }

    fn support(&self, column: usize) -> Support {
        self.observable.support(column)
    }

    fn encode_observation(&self, x: &[f64], _: &mut Vec<f64>, out: &mut [f64]) -> f64 {
        out[..x.len()].copy_from_slice(x);
        out[x.len()] = 1.0;
        self.observable.log_base_measure(x)
    }

    /// Fits each column alone, and takes its locations from the directions that the previous step best predicts.
    fn estimate_shared(&mut self, encodings: &[f64], rng: &mut SeededRng) -> Result<Vec<f64>> {
        let (column, is_discrete) = (self.observable.factor(), self.support(0).is_discrete());
        let (width, locations) = (self.get_column_sizes()[0], &self.reference.locations);
        let (moments, row_count) = compute_column_moments(encodings, self.observable.copies())?;
        let (mut shared, mut noise_scales) = (vec![0.0; moments.len() * width], moments.clone());
        for (i, (free, [mean, deviation])) in
            shared.chunks_exact_mut(width).zip(&mut noise_scales).enumerate()
        {
            if is_discrete {
                // Half a count keeps the bias of a constant column finite.
                let mut variance = [0.0];
                column
                    .backward(&[(*mean * row_count + 0.5) / (row_count + 1.0)], &mut free[..1])?;
                column.fisher_mul(&free[..1], &[1.0], &mut variance);
                *deviation = variance[0].sqrt();
            } else if *deviation <= 1e-12 * mean.abs() {
                return Err(Error::no_maximum().at_column(i));
            }
        }
        let loadings = estimate_loadings(encodings, &noise_scales, locations.len(), rng);
        for (i, free) in shared.chunks_exact_mut(width).enumerate() {
            let unit = if is_discrete { noise_scales[i][1] } else { 1.0 };
            let entries =
                free[column.free_count()..].iter_mut().zip(locations).zip(loadings.row(i));
            entries.for_each(|((free, location), loading)| {
                *free = (loading / unit / location.1).clamp(-3.0, 3.0)
            });
            if !is_discrete {
                free[1] = (1.0 - loadings.row(i).norm_squared()).max(0.05).ln();
            }
        }
        self.column_scales = if is_discrete { vec![[0.0, 1.0]; moments.len()] } else { moments };
        self.set_shared(&shared);
        Ok(shared)
    }

    fn prepare(&mut self, encodings: &[f64], bias: &mut [f64]) -> Result<Vec<f64>> {
        let rows = encodings.chunks_exact(self.observable.copies() + 1);
        let rows = rows.skip_while(|row| !self.is_observed(row)).take(MAX_STEP_COUNT);
        let messages: Vec<f64> = rows.flat_map(|row| self.compute_message(row)).collect();
        let (_, beliefs) = select_discount(&self.family, &messages, Some(&self.reference.theta))?;
        Ok(self.direct.fit_scales(&self.family, &beliefs, bias))
    }

    fn set_shared(&mut self, shared: &[f64]) {
        let ([free_count, width], mut coefficients) =
            (self.get_column_sizes(), std::mem::take(&mut self.coefficients));
        let mut rectification = zeros::<f64>(self.family.dim() + 1);
        coefficients.clear();
        for (free, [_, scale]) in shared.chunks_exact(free_count).zip(&self.column_scales) {
            let values =
                self.expand_column(&free.iter().map(|&x| x.into()).collect::<DualBuffer>());
            coefficients.extend(values[..width].iter().map(|value| value.re));
            rectification
                .iter_mut()
                .zip(&values[width..])
                .for_each(|(sum, value)| *sum += value.re);
            rectification[self.family.dim()] += scale.ln();
        }
        coefficients.extend(rectification);
        self.coefficients = coefficients;
    }

    fn pull_back_shared(&self, shared: &[f64], derived_gradient: &[f64], out: &mut [f64]) {
        let [free_count, width] = self.get_column_sizes();
        let (rows, rectification) = derived_gradient.split_at(self.observable.copies() * width);
        let columns = shared.chunks_exact(free_count).zip(out.chunks_exact_mut(free_count));
        for ((free, out), row) in columns.zip(rows.chunks_exact(width)) {
            let compute_inner_product = |free: &[Dual]| {
                let terms =
                    self.expand_column(free).into_iter().zip(row.iter().chain(rectification));
                terms.map(|(value, &partial)| value * partial).sum()
            };
            crate::numeric::gradient(compute_inner_product, free, out);
        }
    }

    fn posterior(&self, inputs: StepInputs<'_>, theta: &mut [f64]) {
        theta.copy_from_slice(&self.compute_beliefs(inputs).posterior);
    }

    fn evidence(&self, inputs: StepInputs<'_>) -> Option<f64> {
        if !self.is_observed(inputs.encoding) {
            return Some(0.0);
        }
        let (family, column, beliefs) =
            (&self.family, self.observable.factor(), self.compute_beliefs(inputs));
        let is_finite = beliefs.message.iter().all(|x| x.is_finite());
        (is_finite && is_proper(family, &beliefs.prediction)).then_some(())?;
        let (mut statistic, mut eta) = (zeros(column.dim()), zeros(family.dim()));
        family.forward(&beliefs.posterior, &mut eta);
        let mut bound = match beliefs.is_skipped {
            true => dot(&beliefs.message, &eta),
            false => {
                family.log_partition(&beliefs.posterior) - family.log_partition(&beliefs.prediction)
            }
        };
        for (x, (bias, _)) in self.standardize(inputs.encoding).zip(self.columns()) {
            column.statistic(&[x], &mut statistic);
            bound += dot(bias, &statistic);
        }
        let (rho, constant) = self.get_rectification();
        if N::IS_EXACT {
            bound -= constant;
        } else {
            bound += dot(rho, &eta);
            self.for_each_rate(&beliefs.posterior, |_, rate, _| bound -= rate);
        }
        bound.is_finite().then_some(bound)
    }

    fn loss(&self, inputs: StepInputs<'_>) -> f64 {
        self.evidence(inputs).map_or(f64::INFINITY, |evidence| -evidence)
    }

    fn advance(&self, inputs: StepInputs<'_>, next: &mut [f64]) {
        let update = self.compute_beliefs(inputs).get_update();
        self.direct.advance(&self.family, StepInputs { encoding: &update, ..inputs }, next);
    }

    fn descend(
        &self,
        inputs: StepInputs<'_>,
        next_state_gradient: &[f64],
        _: Option<&mut Chains>,
        gradients: StepGradients<'_>,
    ) -> Result<()> {
        let (family, beliefs) = (&self.family, self.compute_beliefs(inputs));
        let update = beliefs.get_update();
        let (direct_inputs, mut prediction_gradient) =
            (StepInputs { encoding: &update, ..inputs }, zeros(family.dim()));
        if self.is_observed(inputs.encoding) && is_proper(family, &beliefs.prediction) {
            let mut message_gradient;
            [prediction_gradient, message_gradient] =
                self.differentiate_loss(inputs.encoding, &beliefs, gradients.shared);
            if !beliefs.is_skipped {
                self.direct.add_message_gradient(
                    family,
                    direct_inputs,
                    next_state_gradient,
                    &mut message_gradient,
                );
            }
            let width = self.get_column_sizes()[1];
            let (rows, rho) = gradients.shared.split_at_mut(self.observable.copies() * width);
            add_scaled(rho, -1.0, &message_gradient);
            for (x, row) in self.standardize(inputs.encoding).zip(rows.chunks_exact_mut(width)) {
                add_scaled(&mut row[width - family.dim()..], x, &message_gradient);
            }
        }
        self.direct.descend(
            family,
            direct_inputs,
            &prediction_gradient,
            next_state_gradient,
            gradients,
        );
        Ok(())
    }
}
