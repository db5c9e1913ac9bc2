//! What a structural model says about a series: its likelihood, forecasts, components and residuals.

use rand::Rng;

use super::StructuralModel;
use super::data::{SequenceSummary, StructuralData};
use super::posterior::{Moments, SequenceProblem, smooth};
use crate::data::{Observations, quote_list};
use crate::emission::{LikelihoodEstimate, ResponseDistribution, ResponseForecast};
use crate::regression::{GlmFamily, PredictorRows};
use crate::{Error, ErrorKind, Result};

/// The most steps that a forecast has.
const MAX_STEP_COUNT: usize = 1 << 20;

/// The posterior of one component at each step, given all the data.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ComponentTrack {
    /// Such as `level` or `seasonal`.
    pub name: String,
    /// Its mean at each step.
    pub means: Vec<f64>,
    /// Its variance at each step.
    pub variances: Vec<f64>,
}

/// The decomposition of a series, on the scale of its linear predictor.
///
/// `signal` is that predictor. It is the sum of `level`, `seasonal`, `cycle`, `arima` and `regression`, as far as the
/// model has them. `regression` includes any offset, and `slope` is the level's change at each step. Several seasons
/// or cycles have their periods as subscripts, as in `seasonal[7]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Components(Vec<ComponentTrack>);

impl Components {
    /// The component with this `name`. The error lists the names.
    pub fn get(&self, name: &str) -> Result<&ComponentTrack> {
        self.iter().find(|track| track.name == name).ok_or_else(|| {
            let names = quote_list(&Vec::from_iter(self.iter().map(|track| track.name.clone())));
            Error::new(
                ErrorKind::InvalidParameter,
                format!("no component is named {name:?}; there are {names}"),
            )
        })
    }

    /// Each component in turn, beginning with `signal`.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &ComponentTrack> {
        self.0.iter()
    }
}

/// The standardized innovations of a sequence. Those that the likelihood conditions on have none.
///
/// The diffuse states are estimated from the earlier steps alone, by recursive least squares with Givens rotations.
fn compute_residuals(problem: &SequenceProblem<'_>) -> Result<Vec<Option<f64>>> {
    /// The root of a negligible prior precision, where that from the whole sequence is 1.
    const INITIAL_PIVOT: f64 = 1e-11;
    let (pass, rank) = (problem.solve(&[], false)?.pass, problem.system.diffuse_states.len());
    let mut factor = vec![vec![0.0; rank + 1]; rank];
    factor.iter_mut().enumerate().for_each(|(i, row)| row[i] = INITIAL_PIVOT);
    let compute_residual = |step: usize| {
        let root = Some(pass.get_gain(step).precision).filter(|&precision| precision > 0.0)?.sqrt();
        let mut row: Vec<f64> = pass.get_mean(step, 0)[1..=rank].iter().map(|x| root * x).collect();
        row.push(pass.scores[step] / root);
        for (i, pivot) in factor.iter_mut().enumerate() {
            let norm = pivot[i].hypot(row[i]);
            let (cosine, sine) = (pivot[i] / norm, row[i] / norm);
            for (a, b) in pivot[i..].iter_mut().zip(&mut row[i..]) {
                (*a, *b) = (cosine * *a + sine * *b, cosine * *b - sine * *a);
            }
        }
        problem.sequence.conditioning_steps.binary_search(&step).is_err().then_some(row[rank])
    };
    Ok((0..pass.scores.len()).map(compute_residual).collect())
}

impl<F: GlmFamily> StructuralModel<F> {
    /// The log-likelihood, with every constant, conditional on the steps that determine the diffuse states. Unless
    /// the response is normal, it is [`estimate_log_likelihood`](Self::estimate_log_likelihood) with a fixed seed.
    pub fn log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        self.with_data(data, &|data| {
            Ok(self.structure.estimate_log_likelihood(&self.p, &data, 0)?.log_likelihood)
        })
    }

    /// The log-likelihood by importance sampling, with its Monte Carlo error.
    pub fn estimate_log_likelihood(
        &self,
        data: &(impl Observations + ?Sized),
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<LikelihoodEstimate> {
        let seed = rng.next_u64();
        self.with_data(data, &|data| self.structure.estimate_log_likelihood(&self.p, &data, seed))
    }

    /// The distribution of each of the next `steps` responses after the last sequence of `data`. A model with inputs
    /// or an exposure needs [`forecast_with_inputs`](Self::forecast_with_inputs).
    #[doc(alias = "predict", alias = "get_forecast")]
    pub fn forecast(
        &self,
        data: &(impl Observations + ?Sized),
        steps: usize,
    ) -> Result<Vec<ResponseForecast>> {
        Error::require(
            steps <= MAX_STEP_COUNT,
            "the number of steps to forecast",
            steps,
            format_args!("at most {MAX_STEP_COUNT}"),
        )?;
        if self.predictor.has_known_terms() {
            let reason =
                "a forecast needs the future values of the inputs: call `forecast_with_inputs`";
            return Err(Error::new(ErrorKind::ShapeMismatch, reason));
        }
        let future = self.predictor.read_inputs(&vec![0.0; steps.max(1)])?;
        let mut forecasts = self.with_data(data, &|data| self.forecast_rows(data, &future))?;
        forecasts.truncate(steps);
        Ok(forecasts)
    }

    /// Like [`forecast`](Self::forecast), with one step for each row of `future`, which has the inputs of the formula.
    pub fn forecast_with_inputs(
        &self,
        data: &(impl Observations + ?Sized),
        future: &(impl Observations + ?Sized),
    ) -> Result<Vec<ResponseForecast>> {
        let future = self
            .predictor
            .read_inputs(future)
            .map_err(|error| error.within("the future inputs"))?;
        self.with_data(data, &|data| self.forecast_rows(data, &future))
    }

    /// Smooths the last sequence with the rows `future` appended as missing.
    fn forecast_rows(
        &self,
        StructuralData { mut rows, sequences, .. }: StructuralData<'_>,
        future: &PredictorRows,
    ) -> Result<Vec<ResponseForecast>> {
        let Some(mut sequence): Option<SequenceSummary> = sequences.into_iter().next_back() else {
            return Ok(Vec::new());
        };
        let first_step = sequence.rows.len();
        rows.append_missing(future);
        sequence.rows.end = rows.responses.len();
        let mut moments =
            self.structure.map_sequences(&self.p, (&rows, &[sequence]), |problem| {
                let predictors =
                    smooth(problem.system, &problem.solve(&[], false)?.pass, &[]).swap_remove(0);
                Ok((predictors, problem.system.noise_variance))
            })?;
        let (Moments { means, variances }, noise_variance) = moments.swap_remove(0);
        let shapes = match self.structure.is_normal() {
            true => vec![noise_variance.ln()],
            false => self.p[self.structure.get_shape_range()].to_vec(),
        };
        let create_forecast = |(step, &trials): (usize, &f64)| {
            let response = ResponseDistribution {
                kind: self.structure.kind.clone(),
                trials,
                shapes: shapes.clone(),
            };
            ResponseForecast::new(response, means[step], variances[step])
        };
        (first_step..).zip(&future.trials).map(create_forecast).collect()
    }

    /// The intercept of the design if a level or a difference has taken its place, and otherwise 0. It is not zero,
    /// because the columns are centred.
    pub(super) fn compute_absorbed_intercept(&self) -> f64 {
        let index = self.predictor.find_intercept().filter(|&index| !self.structure.is_free[index]);
        index.map_or(0.0, |index| {
            self.predictor.convert_to_design(&self.p[..self.structure.coefficient_count])[index]
        })
    }

    /// The smoothed signal and each of its parts. At a missing step `signal` is the interpolation of the series.
    #[doc(alias = "smooth", alias = "decompose")]
    pub fn components(&self, data: &(impl Observations + ?Sized)) -> Result<Components> {
        let (names, probes): (Vec<_>, Vec<_>) =
            self.structure.create_system(&self.p)?.components.into_iter().unzip();
        let sequences = self.with_data(data, &|data| {
            self.structure.map_sequences(&self.p, (&data.rows, &data.sequences), |problem| {
                let mut moments =
                    smooth(problem.system, &problem.solve(&probes, false)?.pass, &probes);
                moments.push(Moments {
                    means: problem.known_terms.clone(),
                    variances: vec![0.0; problem.known_terms.len()],
                });
                Ok(moments)
            })
        })?;
        let has_regression = self.predictor.has_known_terms()
            || self.structure.is_free[..self.structure.coefficient_count].contains(&true);
        let names = ["signal".to_owned()]
            .into_iter()
            .chain(names)
            .chain(has_regression.then(|| "regression".to_owned()));
        let intercept = self.compute_absorbed_intercept();
        let join_sequences = |(index, name): (usize, String)| {
            let shift = match &name[..] {
                "regression" => -intercept,
                _ if index == 1 => intercept,
                _ => 0.0,
            };
            let means = sequences
                .iter()
                .flat_map(|moments| &moments[index].means)
                .map(|mean| mean + shift)
                .collect();
            let variances =
                sequences.iter().flat_map(|moments| &moments[index].variances).copied().collect();
            ComponentTrack { name, means, variances }
        };
        Ok(Components(names.enumerate().map(join_sequences).collect()))
    }

    /// The error of each one-step forecast over its standard deviation. Under the model they are independent and
    /// standard normal. A step has none if it is missing, or if the likelihood is conditional on it.
    ///
    /// For a response that is not normal, they are those of the Gaussian approximation, and so are approximate.
    #[doc(alias = "residuals", alias = "innovations")]
    pub fn standardized_residuals(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Vec<Option<f64>>> {
        self.with_data(data, &|data| {
            Ok(self
                .structure
                .map_sequences(&self.p, (&data.rows, &data.sequences), compute_residuals)?
                .concat())
        })
    }
}
