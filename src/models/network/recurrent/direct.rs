//! The direct recurrent cell, which predicts a change in coordinates that cannot make a belief improper.

use smallvec::SmallVec;

use super::discount_filter::{compute_marginal, compute_mean_and_deviation};
use super::parameterization::Kind;
use super::{BeliefParameterization, StepGradients, StepInputs};
use crate::network::links::is_proper;
use crate::numeric::{Buffer, Dual, Scalar, filled, zeros};

type ScalarBuffer<S> = SmallVec<S, 24>;

/// The scaling of one belief coordinate, as an input feature of the network and as its output.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scale {
    kind: Kind,
    /// The centre and the scale of the coordinate.
    pub value: [f64; 2],
    /// The root mean square of the update (posterior minus prediction), with a lower bound.
    pub surprise: f64,
}

impl Scale {
    /// Whether a prediction is the previous posterior plus a change. A probability is predicted directly.
    fn is_residual(&self) -> bool {
        !matches!(self.kind, Kind::LogProbability | Kind::Logit)
    }

    /// The factor by which the network's output is multiplied.
    fn output_scale(&self) -> f64 {
        if self.is_residual() { 0.5 * self.surprise } else { 1.0 }
    }

    /// The prediction before it is bounded, after one discrete step or after a `duration` in continuous time.
    ///
    /// In continuous time the output for a category is the log of a flow of probability into it, since the
    /// derivative of a log-probability near zero would be unbounded.
    fn extrapolate<S: Scalar>(&self, previous: S, output: S, duration: Option<S>) -> S {
        let add_inflow =
            |log: S, log_inflow: S, duration: S| (log.exp() + log_inflow.exp() * duration).ln();
        match (self.kind, duration) {
            (Kind::LogProbability, Some(duration)) => add_inflow(previous, output, duration),
            (Kind::Logit, Some(duration)) => {
                add_inflow(-(-previous).softplus(), output, duration)
                    - add_inflow(-previous.softplus(), -output, duration)
            }
            (_, Some(duration)) => previous + output * self.output_scale() * duration,
            (_, None) => previous * f64::from(self.is_residual()) + output * self.output_scale(),
        }
    }

    /// The range that keeps the coordinate's exponential finite.
    fn get_bounds(&self) -> [f64; 2] {
        match self.kind {
            Kind::LogSpread => [-12.0, 12.0].map(|bound| self.value[0] + bound),
            Kind::LogProbability | Kind::Logit => [-40.0, 40.0],
            _ => [f64::NEG_INFINITY, f64::INFINITY],
        }
    }

    /// The prediction, and whether it is inside its bounds.
    fn predict(&self, previous: f64, output: f64, duration: Option<f64>) -> (f64, bool) {
        let (predicted, [low, high]) =
            (self.extrapolate(previous, output, duration), self.get_bounds());
        (predicted.clamp(low, high), (low..=high).contains(&predicted))
    }

    /// Calls `emit` with each input feature that the network receives for this coordinate. Without `predicted`,
    /// the last update is not a feature.
    fn emit_features<S: Scalar>(
        &self,
        predicted: Option<S>,
        posterior: S,
        mut emit: impl FnMut(S),
    ) {
        let update = predicted.map(|predicted| posterior - predicted);
        match self.kind {
            Kind::LogProbability => {
                [1.0, 0.4].into_iter().for_each(|power| emit((posterior * power).exp() * 3.0 - 1.5))
            }
            Kind::Logit => emit((posterior * 0.5).tanh()),
            Kind::Angle => {
                let (sin, cos) = (posterior - self.value[0]).sin_cos();
                emit(sin / self.value[1]);
                emit(cos);
                update.into_iter().for_each(|update| emit(update.sin() * (0.5 / self.surprise)));
            }
            _ => {
                emit((posterior - self.value[0]) / self.value[1]);
                update.into_iter().for_each(|update| emit(update * (0.5 / self.surprise)));
            }
        }
    }
}

/// The state holds the network's input features (of the posterior and of its last update), and then the
/// posterior's coordinates.
#[derive(Clone, Debug)]
pub(super) struct Direct {
    pub scales: Vec<Scale>,
    pub features: usize,
    /// In continuous time, the duration of one step. An encoding then ends with its own duration in steps, and the
    /// features depend on the posterior alone.
    pub time_scale: Option<f64>,
}

impl Direct {
    pub fn new(family: &impl BeliefParameterization, time_scale: Option<f64>) -> Self {
        let (mut kinds, mut features) = (Vec::new(), 0);
        family.kinds(&mut kinds);
        let scales: Vec<_> = kinds
            .into_iter()
            .map(|kind| Scale { kind, value: [0.0, 1.0], surprise: 1.0 })
            .collect();
        let (direct, origin) = (Self { scales, features, time_scale }, zeros(family.free_count()));
        direct.emit_features::<f64>(&origin, &origin, |_| features += 1);
        Self { features, ..direct }
    }

    /// Calls `emit` with each input feature of the network.
    pub fn emit_features<S: Scalar>(
        &self,
        predicted: &[S],
        posterior: &[S],
        mut emit: impl FnMut(S),
    ) {
        for (j, scale) in self.scales.iter().enumerate() {
            let predicted = self.time_scale.is_none().then_some(predicted[j]);
            scale.emit_features(predicted, posterior[j], &mut emit);
        }
    }

    /// In continuous time, the duration of this step in units of `time_scale`.
    fn get_duration(&self, inputs: StepInputs<'_>) -> Option<f64> {
        self.time_scale.map(|_| inputs.encoding[inputs.encoding.len() - 1])
    }

    /// Writes to `out` the time derivative of the natural parameters at `coordinates`, given the network's `output`.
    pub fn write_velocity(
        &self,
        family: &impl BeliefParameterization,
        coordinates: &[f64],
        output: &[f64],
        out: &mut [f64],
    ) {
        let duration = self.time_scale.map(|time_scale| Dual::new(0.0, time_scale.recip()));
        let create_dual = |(j, scale): (usize, &Scale)| {
            let [low, high] = scale.get_bounds();
            let value = coordinates[j].clamp(low, high);
            let derivative = scale.extrapolate(value.into(), output[j].into(), duration).eps;
            // The derivative falls to zero continuously over the last unit before a bound.
            let margin = if derivative > 0.0 { high - value } else { value - low };
            Dual::new(coordinates[j], derivative * margin.min(1.0))
        };
        let duals: ScalarBuffer<_> = self.scales.iter().enumerate().map(create_dual).collect();
        let mut theta: ScalarBuffer<_> = filled(Dual::from(0.0), out.len());
        family.natural_of(&duals, &mut theta);
        out.iter_mut().zip(&theta).for_each(|(out, theta)| *out = theta.eps);
    }

    /// Sets the scales from `[prediction, posterior]` pairs and returns the initial state. `bias` cancels
    /// the mean update of a log-scale, and advances an angle by its mean rotation if that is significant.
    pub fn fit_scales(
        &mut self,
        family: &impl BeliefParameterization,
        beliefs: &[[Buffer; 2]],
        bias: &mut [f64],
    ) -> Vec<f64> {
        let coordinates = |theta: &Buffer| {
            let mut entry = zeros(family.free_count());
            family.coordinates_of(theta, &mut entry);
            entry
        };
        let (initial_coordinates, pairs) = (
            coordinates(&compute_marginal(family, beliefs)),
            beliefs.iter().map(|pair| pair.each_ref().map(coordinates)),
        );
        let pairs: Vec<_> = pairs.collect();
        let compute_moments =
            |j: usize| compute_mean_and_deviation(pairs.iter().map(|pair| pair[1][j]));
        let deviation = |j: usize| (0.5 * compute_moments(j)[0]).exp();
        for (j, scale) in self.scales.iter_mut().enumerate() {
            let wrap = |x: f64| if scale.kind == Kind::Angle { x.sin() } else { x };
            let [mean_update, update_deviation] =
                compute_mean_and_deviation(pairs.iter().map(|pair| wrap(pair[1][j] - pair[0][j])));
            // This bounds the scales from below, for a coordinate that is constant in `beliefs`.
            let unit = match scale.kind {
                Kind::Mean(entry) => deviation(entry),
                Kind::Slope(above, below) => deviation(above) / deviation(below),
                Kind::Angle => deviation(j + 1).recip().min(1.0),
                _ => 1.0,
            };
            let [centre, width] = match scale.kind {
                Kind::Angle => [
                    initial_coordinates[j],
                    compute_mean_and_deviation(
                        pairs.iter().map(|pair| wrap(pair[1][j] - initial_coordinates[j])),
                    )[1],
                ],
                _ => compute_moments(j),
            };
            (scale.value, scale.surprise) = (
                [centre, 1.5 * width.max(0.5 * unit)],
                mean_update.hypot(update_deviation).max(0.2 * unit),
            );
            let rotations = pairs.array_windows().map(|[a, b]| (b[1][j] - a[1][j]).sin_cos());
            let (sin, cos) =
                rotations.fold((0.0, 0.0), |sums, entry| (sums.0 + entry.0, sums.1 + entry.1));
            bias[j] = match scale.kind {
                Kind::LogSpread => -mean_update,
                Kind::LogProbability if self.time_scale.is_some() => initial_coordinates[j],
                Kind::Angle if sin.abs().max(-cos) > 4.0 * (pairs.len() as f64).sqrt() => {
                    sin.atan2(cos)
                }
                _ => 0.0,
            } / scale.output_scale();
        }
        let mut state = Vec::new();
        self.emit_features(&initial_coordinates, &initial_coordinates, |x| state.push(x));
        [&state, &initial_coordinates[..]].concat()
    }

    /// Each predicted coordinate, and whether it is within its clamping range.
    fn predicted(&self, inputs: StepInputs<'_>) -> impl Iterator<Item = (f64, bool)> {
        let (previous, duration) = (&inputs.state[self.features..], self.get_duration(inputs));
        self.scales
            .iter()
            .enumerate()
            .map(move |(j, scale)| scale.predict(previous[j], inputs.output[j], duration))
    }

    /// Writes the natural parameters of the prediction to `theta`.
    pub fn predict(
        &self,
        family: &impl BeliefParameterization,
        inputs: StepInputs<'_>,
        theta: &mut [f64],
    ) {
        family.natural_of(&self.predicted(inputs).map(|entry| entry.0).collect::<Buffer>(), theta);
    }

    /// From the predicted coordinates, writes their natural parameters and emits the next state.
    fn update<S: Scalar>(
        &self,
        family: &impl BeliefParameterization,
        predicted: &[S],
        message: impl Fn(usize) -> S,
        theta: &mut [S],
        mut emit: impl FnMut(S),
    ) {
        family.natural_of(predicted, theta);
        let sum: ScalarBuffer<S> =
            theta.iter().enumerate().map(|(j, &theta)| theta + message(j)).collect();
        let mut posterior = ScalarBuffer::from(predicted);
        if is_proper(family, &sum.iter().map(|x| x.value()).collect::<Buffer>()) {
            family.coordinates_of(&sum, &mut posterior);
        }
        self.emit_features(predicted, &posterior, &mut emit);
        posterior.into_iter().for_each(emit);
    }

    /// The derivative of the later losses along the tangents of `predicted` and `message`. It writes `theta` as
    /// `update` does.
    fn differentiate_update(
        &self,
        family: &impl BeliefParameterization,
        predicted: &[Dual],
        message: impl Fn(usize) -> Dual,
        theta: &mut [Dual],
        next_state_gradient: &[f64],
    ) -> f64 {
        let (mut derivative, mut partials) = (0.0, next_state_gradient.iter());
        self.update(family, predicted, message, theta, |x| {
            derivative += partials.next().map_or(0.0, |partial| partial * x.eps)
        });
        derivative
    }

    /// Adds to `out` the gradient of the later losses with respect to this step's message.
    pub fn add_message_gradient(
        &self,
        family: &impl BeliefParameterization,
        inputs: StepInputs<'_>,
        next_state_gradient: &[f64],
        out: &mut [f64],
    ) {
        let predicted: ScalarBuffer<Dual> =
            self.predicted(inputs).map(|entry| entry.0.into()).collect();
        let mut theta: ScalarBuffer<_> = filled(Dual::from(0.0), family.dim());
        for (index, out) in out.iter_mut().enumerate() {
            let message = |j: usize| Dual::new(inputs.encoding[j], f64::from(j == index));
            *out += self.differentiate_update(
                family,
                &predicted,
                message,
                &mut theta,
                next_state_gradient,
            );
        }
    }

    /// Writes the state after this step's observation to `next`.
    pub fn advance(
        &self,
        family: &impl BeliefParameterization,
        inputs: StepInputs<'_>,
        next: &mut [f64],
    ) {
        let (predicted, mut next): (Buffer, _) =
            (self.predicted(inputs).map(|entry| entry.0).collect(), next.iter_mut());
        self.update(
            family,
            &predicted,
            |j| inputs.encoding[j],
            &mut zeros(family.dim()),
            |x| next.next().into_iter().for_each(|out| *out = x),
        );
    }

    /// Adds this step's gradients to `gradients`. `residual` is the gradient of its loss with respect to the
    /// prediction's natural parameters.
    pub fn descend(
        &self,
        family: &impl BeliefParameterization,
        inputs: StepInputs<'_>,
        residual: &[f64],
        next_state_gradient: &[f64],
        gradients: StepGradients<'_>,
    ) {
        let mut predicted: ScalarBuffer<Dual> =
            self.predicted(inputs).map(|entry| entry.0.into()).collect();
        let mut theta: ScalarBuffer<_> = filled(Dual::from(0.0), family.dim());
        for (j, (scale, _)) in self
            .scales
            .iter()
            .zip(self.predicted(inputs))
            .enumerate()
            .filter(|(_, (_, entry))| entry.1)
        {
            predicted[j].eps = 1.0;
            let message = |index: usize| inputs.encoding[index].into();
            let mut derivative = self.differentiate_update(
                family,
                &predicted,
                message,
                &mut theta,
                next_state_gradient,
            );
            predicted[j].eps = 0.0;
            derivative += theta
                .iter()
                .zip(residual)
                .map(|(theta, residual)| theta.eps * residual)
                .sum::<f64>();
            let differentiate = |previous_tangent: f64, output_tangent: f64| {
                let previous = Dual::new(inputs.state[self.features + j], previous_tangent);
                let duration = self.get_duration(inputs).map(Dual::from);
                scale
                    .extrapolate(previous, Dual::new(inputs.output[j], output_tangent), duration)
                    .eps
            };
            gradients.output[j] += differentiate(0.0, derivative);
            gradients.state[self.features + j] += differentiate(derivative, 0.0);
        }
    }
}
