//! The starts of a structural model, and the data that it cannot be fitted to.

use rand::RngExt;

use super::data::StructuralData;
use super::structure::{CoordinateKind, Structure};
use super::terms::{Term, iter_offsets};
use crate::data::Dataset;
use crate::emission::guess_predictor;
use crate::family::{Narrow, SearchStrategy, StartGenerator, StartPolicy};
use crate::numeric::special::logit;
use crate::numeric::{SeededRng, substream};
use crate::{Error, Result};

pub(super) struct StructuralSearch<'a, 'd> {
    pub structure: &'a Structure,
    /// The coordinates that the fixed ones keep.
    pub template: &'a [f64],
    pub data: &'a StructuralData<'d>,
    pub response_column: usize,
}

impl StructuralSearch<'_, '_> {
    /// The mean square of the differences between the predictors that consecutive responses suggest.
    fn measure_differences(&self) -> f64 {
        let (rows, mean) = (&self.data.rows, self.data.sequences[0].mean_response);
        let observed = (0..rows.responses.len()).filter(|&row| !rows.responses[row].is_nan());
        let guess = |row: usize| {
            guess_predictor(&self.structure.kind, rows.responses[row], rows.trials[row], mean)
                - rows.offsets[row]
        };
        let predictors: Vec<f64> = observed.map(guess).collect();
        predictors.array_windows().map(|[a, b]| (b - a).powi(2)).sum::<f64>()
            / predictors.len() as f64
    }

    /// Start `index` before it is scaled to the data. All but the first are random.
    fn draw_start(&self, index: usize, scale: f64, rng: &mut SeededRng) -> Vec<f64> {
        let mut p = self.template.to_vec();
        if self.structure.compute_dispersion_floor(&p).is_some() {
            p[self.structure.coefficient_count] = scale.ln();
        }
        let parts = &mut p[self.structure.get_shape_range().end..];
        for (term, first, _) in iter_offsets(&self.structure.terms) {
            let coordinates = &mut parts[first..][..term.count_coordinates()];
            let (variances, others) = coordinates.split_at_mut(term.count_variances());
            for (position, variance) in variances.iter_mut().enumerate() {
                let fraction = match term {
                    Term::Trend { .. } if position == 1 => 0.01,
                    Term::Dummies { .. } => 0.1,
                    Term::Harmonics { count, .. } => 0.01 / *count as f64,
                    _ => 1.0,
                };
                *variance = scale
                    * fraction
                    * if index == 0 { 1.0 } else { 10_f64.powf(rng.random_range(-2.5..1.0)) };
            }
            match term {
                Term::Cycle { .. } => {
                    // The frequencies follow the golden-ratio sequence, whose squares favour long periods.
                    let position =
                        (0.4 + 0.618_033_988_75 * index as f64).fract().clamp(0.03, 0.97);
                    others
                        .copy_from_slice(&[rng.random_range(1.0..3.0), logit(position * position)]);
                }
                Term::Arima(order)
                    if index % 2 == 1
                        && self.structure.terms.len() == 1
                        && order.autoregressive * order.moving_average > 0 =>
                {
                    // Roots that nearly cancel, next to the unit circle.
                    others.fill_with(|| rng.random_range(-1.0..1.0));
                    let (ar, ma) = others.split_at_mut(order.autoregressive);
                    let last = ar.len().min(order.moving_average) - 1;
                    ma[..last].copy_from_slice(&ar[..last]);
                    let sign = if index % 4 == 1 { 1.0 } else { -1.0 };
                    (ar[last], ma[last]) = (sign * rng.random_range(1.0..2.0), sign * 2.8);
                }
                _ if index > 0 => others.fill_with(|| rng.random_range(-1.6..1.6)),
                _ => {
                    others.fill(if self.structure.terms.len() > 1 || !self.structure.is_normal() {
                        0.3
                    } else {
                        0.0
                    })
                }
            }
        }
        (0..p.len())
            .filter(|&index| !self.structure.is_free[index])
            .for_each(|index| p[index] = self.template[index]);
        p
    }

    /// Multiplies the free variances of a normal model by the factor that maximizes the likelihood.
    fn scale_variances(&self, p: &mut [f64]) -> Result<()> {
        let (sums, count) = (self.structure.compute_sums(p, self.data)?.1, p.len());
        let sum_terms = |terms: &[f64]| {
            self.structure.iter_variances().map(|index| p[index] * terms[index]).sum::<f64>()
        };
        let factor = (1.0 + 2.0 * sum_terms(&sums) / sum_terms(&sums[count..])).max(1e-12);
        self.structure
            .iter_variances()
            .filter(|&index| self.structure.is_free[index])
            .for_each(|index| p[index] *= factor);
        Ok(())
    }

    /// Rejects a normal model whose variances at `p` are within the rounding error of the responses.
    fn reject_exact_fit(&self, p: &[f64]) -> Result<()> {
        let magnitude = self.data.iter_observed().fold(0.0, |max: f64, y| max.max(y.abs()));
        let total: f64 = self.structure.iter_variances().map(|index| p[index]).sum();
        match self.structure.is_normal() && total < (1e-13 * magnitude).powi(2) {
            true => Err(self.create_exact_fit_error()),
            false => Ok(()),
        }
    }

    fn create_exact_fit_error(&self) -> Error {
        let reason = "the model predicts the values exactly, as in a constant series, so the likelihood has no finite maximum";
        Error::degenerate(reason).at_column(self.response_column)
    }

    /// The number of free coordinates that make the likelihood multimodal.
    fn count_nonlinear_coordinates(&self) -> usize {
        let parts = &self.structure.coordinate_kinds[self.structure.get_shape_range().end..];
        parts.iter().filter(|kind| matches!(kind, CoordinateKind::Bounded(_))).count()
    }

    /// Whether it has a cycle, or an autoregression that a moving average or another part can cancel.
    fn has_competing_parts(&self) -> bool {
        self.structure.terms.iter().any(|term| match term {
            Term::Cycle { .. } => true,
            Term::Arima(order) => {
                let [p, q, seasonal_p, seasonal_q] = order.list_counts();
                p * q + seasonal_p * seasonal_q > 0
                    || q.max(seasonal_q) > 1
                    || self.structure.terms.len() > 1
            }
            _ => false,
        })
    }
}

impl SearchStrategy<f64> for StructuralSearch<'_, '_> {
    fn state_count(&self) -> usize {
        1
    }

    fn start_policy(&self, _: &Dataset<'_, f64>) -> StartPolicy {
        match self.has_competing_parts() {
            true => StartPolicy::Adaptive(2 + 2 * self.count_nonlinear_coordinates()),
            false => StartPolicy::Adaptive(1),
        }
    }

    /// Other optima of an ARIMA model have a unit root in a moving average, or roots that nearly cancel. So one is
    /// enough if it is far from both, in standard errors, and has no moving average of a higher order than 1.
    fn is_only_optimum(&self, p: &[f64]) -> bool {
        const MIN_ROOT_DISTANCE: f64 = 3.0;
        const MIN_CANCELLATION_DISTANCE: f64 = 6.0;
        let [Term::Arima(order)] = self.structure.terms[..] else { return false };
        let scale = (self.data.iter_observed().count() as f64).sqrt();
        let [ar, ma, seasonal_ar, seasonal_ma] =
            order.convert_each(&p[self.structure.get_shape_range().end + 1..]);
        let is_decisive = |ar: &[f64], ma: &[f64]| match (ar, ma) {
            (_, []) => true,
            ([], [ma]) => scale * (1.0 - ma.abs()) > MIN_ROOT_DISTANCE,
            ([ar], [ma]) => {
                scale * (1.0 - ma.abs()) > MIN_ROOT_DISTANCE
                    && scale * (ar - ma).abs() > MIN_CANCELLATION_DISTANCE
            }
            _ => false,
        };
        self.structure.is_normal()
            && is_decisive(&ar, &ma)
            && is_decisive(&seasonal_ar, &seasonal_ma)
    }

    fn has_close_optima(&self, _: &Dataset<'_, f64>) -> bool {
        self.has_competing_parts()
    }

    fn validate_data(&self, _: &Dataset<'_, f64>) -> Result<()> {
        let (observed_count, conditioned_count) =
            (self.data.iter_observed().count(), self.data.count_conditioning_steps());
        let parameter_count = self.structure.is_free.iter().filter(|is_free| **is_free).count();
        if observed_count <= conditioned_count + parameter_count {
            return Err(Error::degenerate(format!(
                "the data cannot identify the model: it has {parameter_count} parameters and {conditioned_count} starting \
                 values, but the series has only {observed_count} values"
            )));
        }
        let length =
            self.data.sequences.iter().map(|sequence| sequence.rows.len()).max().unwrap_or(0);
        for term in &self.structure.terms {
            if let Term::Arima(order) = term
                && let lag = order.get_autoregressive_lag().max(order.get_moving_average_lag())
                && lag + order.count_integration_states() >= length
            {
                return Err(Error::degenerate(format!(
                    "the data cannot identify the order {order}: its longest lag is {lag}, but the differenced series has only {} steps",
                    length.saturating_sub(order.count_integration_states())
                )));
            }
        }
        let (first, support) =
            (self.data.iter_observed().next().unwrap_or(0.0), self.structure.kind.get_support());
        let is_extreme =
            !support.is_discrete() || first == support.bounds().0 || first == support.bounds().1;
        if is_extreme && self.data.iter_observed().all(|y| y == first) {
            let reason = format!("every value is {first}, so the likelihood has no finite maximum");
            return Err(Error::degenerate(reason).at_column(self.response_column));
        }
        Ok(())
    }

    /// A fit from a given model has not validated its data.
    fn find_degenerate_components(
        &self,
        p: &[f64],
        data: &Dataset<'_, f64>,
    ) -> Result<Vec<Narrow>> {
        self.validate_data(data).and_then(|()| self.reject_exact_fit(p)).map(|()| Vec::new())
    }

    fn prepare_starts<'a>(
        &'a self,
        _: &'a Dataset<'_, f64>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        let (structure, count) = (self.structure, self.structure.coefficient_count);
        let scale = self.measure_differences();
        if !structure.kind.get_support().is_discrete() && !(1e-140..1e140).contains(&scale) {
            return Err(if scale == 0.0 {
                self.create_exact_fit_error()
            } else {
                Error::overflow("the fourth power of the series")
            });
        }
        let scale =
            if structure.kind.get_support().is_discrete() { 0.05 * scale } else { 0.5 * scale };
        let mut first = self.draw_start(0, scale, &mut substream(seed, 0));
        if structure.is_free[..count].contains(&true) {
            structure
                .update_coefficients(&structure.compute_sums(&first, self.data)?.1, &mut first);
        }
        if structure.is_normal() && structure.iter_variances().any(|index| structure.is_free[index])
        {
            let sum_variances =
                |p: &[f64]| structure.iter_variances().map(|index| p[index]).sum::<f64>();
            // A large factor is imprecise, and is then repeated.
            loop {
                let previous = sum_variances(&first);
                self.scale_variances(&mut first)?;
                self.reject_exact_fit(&first)?;
                if sum_variances(&first) > 1e-6 * previous {
                    break;
                }
            }
        }
        Ok(Box::new(move |index| {
            if index == 0 {
                return Ok(first.clone());
            }
            let mut p = self.draw_start(index, scale, &mut substream(seed, index));
            p[..count].copy_from_slice(&first[..count]);
            if structure.is_normal() {
                self.scale_variances(&mut p)
                    .map_err(|_| Error::degenerate("a random start has a singular covariance"))?;
            }
            Ok(p)
        }))
    }
}
