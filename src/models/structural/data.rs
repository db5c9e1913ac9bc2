//! A series that is bound to a structural model.

use std::borrow::{Borrow, BorrowMut};
use std::ops::Range;

use super::differences::DifferencedProblem;
use super::system::System;
use crate::data::Dataset;
use crate::emission::Site;
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::special::HALF_LN_TAU;
use crate::regression::{Density, LinkFunction, PredictorRows, ResponseKind};
use crate::{Error, Result};

/// The standard deviation of the prior on a predictor whose response leaves its flat prior improper.
const BOUNDARY_PRIOR_DEVIATION: f64 = 4.0;

/// What the likelihood of a sequence needs that does not depend on the parameters.
#[derive(Clone)]
pub(super) struct SequenceSummary {
    pub rows: Range<usize>,
    /// The steps that determine the diffuse states. The likelihood is conditional on them.
    pub conditioning_steps: Vec<usize>,
    /// Those among them whose response is at an end of its range, such as a count of zero, each with a prior.
    priors: Vec<(usize, Site)>,
    /// The mean response per trial, which is inside its range.
    pub mean_response: f64,
    /// The base measure, and the term that makes the likelihood conditional.
    pub log_constant: f64,
}

impl SequenceSummary {
    pub fn new(
        system: &System,
        kind: &ResponseKind,
        data: &PredictorRows,
        rows: Range<usize>,
    ) -> Result<Self> {
        let observed = || rows.clone().filter(|&row| !data.responses[row].is_nan());
        let sum_column = |column: &[f64]| observed().map(|row| column[row]).sum::<f64>();
        let is_normal = matches!(kind.density, Density::Normal);
        let prior_count = 0.5 * f64::from(kind.get_support().is_discrete());
        let mean_response = (sum_column(&data.responses) + prior_count)
            / (sum_column(&data.trials) + 2.0 * prior_count);
        let (conditioning_steps, log_determinant) =
            find_conditioning_steps(system, &data.responses[rows.clone()])
                .map_err(|error| error.at_row(rows.end - 1))?;
        let mut log_constant =
            log_determinant + if is_normal { 0.0 } else { sum_column(&data.base_measures) };
        let mut priors = Vec::new();
        for &step in &conditioning_steps {
            // The reciprocal of the integral of the response's density over its predictor.
            let (y, trials) = (data.responses[rows.start + step], data.trials[rows.start + step]);
            let reciprocal = match kind.link {
                LinkFunction::Log => y,
                LinkFunction::Logit => y * (trials - y) / trials,
                _ => 1.0,
            };
            if reciprocal > 0.0 {
                log_constant += reciprocal.ln();
            } else {
                let (centre, precision) =
                    (kind.link.apply(mean_response), BOUNDARY_PRIOR_DEVIATION.powi(-2));
                priors.push((step, Site { centre, score: 0.0, precision }));
                log_constant += (2.0 / BOUNDARY_PRIOR_DEVIATION).ln() - HALF_LN_TAU;
            }
        }
        Ok(Self { rows, conditioning_steps, priors, mean_response, log_constant })
    }

    /// The prior on the predictor of `step`, which is flat at most steps.
    pub fn get_prior(&self, step: usize) -> Site {
        let position = self.priors.binary_search_by_key(&step, |prior| prior.0);
        position.map_or(Site::default(), |position| self.priors[position].1)
    }
}

/// The first observed steps whose signals are independent functions of the diffuse states, and the logarithm of the
/// determinant of those functions. It is Gram-Schmidt orthogonalization.
fn find_conditioning_steps(system: &System, responses: &[f64]) -> Result<(Vec<usize>, f64)> {
    const MIN_RESIDUAL_FRACTION: f64 = 1e-7;
    let rank = system.diffuse_states.len();
    let [mut loading, mut next] = [(); 2].map(|()| vec![0.0; system.size]);
    system.loading.iter().for_each(|&(state, z)| loading[state] = z);
    let (mut steps, mut log_determinant, mut basis) = (Vec::new(), 0.0, Vec::<Vec<f64>>::new());
    for (step, response) in responses.iter().enumerate() {
        if steps.len() == rank {
            break;
        } else if !response.is_nan() {
            let mut row: Vec<f64> =
                system.diffuse_states.iter().map(|&state| loading[state]).collect();
            let norm = dot(&row, &row).sqrt();
            for direction in basis.iter().chain(&basis) {
                let projection = dot(direction, &row);
                add_scaled(&mut row, -projection, direction);
            }
            let residual = dot(&row, &row).sqrt();
            if residual > MIN_RESIDUAL_FRACTION * norm {
                basis.push(row.iter().map(|x| x / residual).collect());
                steps.push(step);
                log_determinant += residual.ln();
            }
        }
        system.transposed_transition.multiply_vector(&loading, &mut next);
        std::mem::swap(&mut loading, &mut next);
    }
    if steps.len() < rank {
        return Err(Error::degenerate(format!(
            "the sequence that ends here determines only {} of the {rank} starting values of the level, slope, seasons or \
             differences: it is too short, some season has no observed value, or two seasons share a frequency",
            steps.len()
        )));
    }
    Ok((steps, log_determinant))
}

/// The checked data of a structural model.
pub struct StructuralData<'a> {
    pub(super) table: Dataset<'a>,
    pub(super) rows: PredictorRows,
    pub(super) sequences: Vec<SequenceSummary>,
    /// The form that the steps of a fit use, if there is one.
    pub(super) differenced: Option<DifferencedProblem>,
}

impl StructuralData<'_> {
    /// The responses that are not missing.
    pub(super) fn iter_observed(&self) -> impl Iterator<Item = f64> + Clone {
        self.rows.responses.iter().copied().filter(|y| !y.is_nan())
    }

    pub(super) fn count_conditioning_steps(&self) -> usize {
        self.sequences.iter().map(|sequence| sequence.conditioning_steps.len()).sum()
    }
}

impl<'a> Borrow<Dataset<'a>> for StructuralData<'a> {
    fn borrow(&self) -> &Dataset<'a> {
        &self.table
    }
}

impl<'a> BorrowMut<Dataset<'a>> for StructuralData<'a> {
    fn borrow_mut(&mut self) -> &mut Dataset<'a> {
        &mut self.table
    }
}
